"""The verdict of a search across models, in words."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from gguf_bleu.report.phrases import GO_ON, STOPS, bound, breaking, unfinished, where
from gguf_bleu.results.result import Result, Untried
from gguf_bleu.results.verdict import AcrossModels, Grounds, Ranking, SearchState
from gguf_bleu.scoring.verdict import Finding
from gguf_bleu.text import listed, size

_NOT_TRIED = {
    "too large": "too large",
    "too slow": "too slow",
    "behind": "the model is behind",
    "too few sentences": "too few sentences to test them",
    "not reached": "not reached",
}


def _highest(across: AcrossModels, label: str) -> Finding:
    return max(across.findings[label].by_pair, key=lambda finding: finding.at_most)


def _gap(finding: Finding, ranking: Ranking) -> str:
    return f"{bound(finding.at_most, ranking.margin)} {ranking.unit}"


def _recommendation(label: str, across: AcrossModels, ranking: Ranking, budget: str) -> str:
    finding = _highest(across, label)
    runs = [ranking.baseline, *(candidate.run for candidate in ranking.candidates)]
    # A server's size is unknown.
    tried = "tried" if any(run.server for run in runs) else f"tried that fit {budget}"
    label += "" if across.has_reached_all else " for now"
    if len(runs) == 1:
        return f"Use {label}. There was nothing to compare it with."
    if finding.at_most <= 0 and len({run.model for run in runs}) == len(runs):
        return f"Use {label}. It is the best of those {tried} (95% sure)."
    if finding.at_most <= 0:  # it has no bound against its own smaller levels
        return f"Use {label}. Nothing scores higher among those {tried}."
    return f"Use {label}. It is within {_gap(finding, ranking)} of the best of those {tried} (95% sure)."


def _answer(across: AcrossModels, ranking: Ranking, budget: str) -> Iterator[str]:
    if across.recommended:
        yield _recommendation(across.recommended, across, ranking, budget)
    if not across.likely:
        return
    finding = _highest(across, across.likely)
    gap = f"it may be up to {_gap(finding, ranking)} behind the best{where(finding.pair)}"
    if across.recommended:
        yield f"{across.likely} is smaller and may do as well, but {gap}."
    else:
        yield f"{across.likely} is the likely answer for {budget}, but {gap}."


def _way_to_settle(across: AcrossModels, grounds: Grounds, search: SearchState) -> list[str]:
    if search.stopped_by or not across.likely:
        return unfinished(search)
    finding = across.findings[across.likely].worst
    if finding.pair and not finding.sentences_needed:
        return ["No one file may suit all of these pairs. Try pick on one pair at a time."]
    if grounds.procedure.can_raise_limit:
        return ["The sentences ran out. Raise --limit, and it goes on from here."]
    return ["To settle that, use a larger test set or a wider --margin."]


def _on_breaking(ranking: Ranking) -> list[str]:
    """Only where the score does not explain why a file is passed over."""
    close = (other for other in ranking.candidates if other.finding.loss < ranking.margin)
    return [f"{other.run.label} {breaking(other)}." for other in close if other.finding.breaks]


def _levels(untried: Sequence[Untried]) -> Iterator[str]:
    """As in `llama-2-13b Q8_0 to Q5_0`."""
    for _, of_model in groupby(untried, key=lambda level: level.model):
        first, *others = of_model
        link = "to" if others[1:] else "and"
        yield f"{first.label} {link} {others[-1].quant}" if others else first.label


def _on_untried(result: Result) -> list[str]:
    """Of the models that are in the result."""
    models = {run.model for run in result.by_pair[0].runs}
    every = result.search.untried if result.search else []  # one pair's result has no search
    untried = [level for level in every if level.model in models]
    clauses = []
    for reason, words in _NOT_TRIED.items():
        if levels := listed(_levels([level for level in untried if level.reason == reason])):
            clauses.append(f"{levels} ({words})")
    return [f"Not tried: {'; '.join(clauses)}."] if clauses else []


def lines(grounds: Grounds, result: Result) -> list[str]:
    search, across = grounds.procedure.search, grounds.procedure.across_models
    assert search and search.memory and across
    if not (ranking := grounds.ranking):
        if search.stopped_by:
            return [f"{STOPS[search.stopped_by]} before any model was tested.", GO_ON]
        return ["No recommendation: none of these models can be used.", *across.left_out]
    return [
        *_answer(across, ranking, size(search.memory.size)),
        *_on_breaking(ranking),
        *across.left_out,
        *_on_untried(result),
        *_way_to_settle(across, grounds, search),
    ]
