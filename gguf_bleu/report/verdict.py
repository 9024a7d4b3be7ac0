"""A verdict in words."""

from collections.abc import Iterable
from dataclasses import replace

from gguf_bleu.report import across_models
from gguf_bleu.report.phrases import (
    GO_ON,
    STOPS,
    bound,
    breaking,
    change_in_words,
    figure,
    unfinished,
    where,
)
from gguf_bleu.results import diagnosis
from gguf_bleu.results.result import Result
from gguf_bleu.results.verdict import (
    Grounds,
    MemoryBudget,
    Procedure,
    RankedRun,
    Ranking,
    SearchState,
    UnsoundBaseline,
)
from gguf_bleu.text import listed, size_up

_FEASIBLE_SENTENCES = 20_000
_TOLERABLE_MARGINS = 3  # a wider bound is not offered as a margin
_TUNABLE_MARGINS = 3  # tuning seldom removes more than two thirds of a loss


def _about(candidate: RankedRun, ranking: Ranking) -> str:
    label, finding, margin = candidate.run.label, candidate.finding, ranking.margin
    if candidate.is_copy:
        return f"{label} has exactly the translations of {ranking.baseline.label}."
    if finding.outcome == "breaks":
        return f"{label} {breaking(candidate)}."
    change = change_in_words(finding, ranking)
    if finding.at_most < 0:
        return f"{label} is better: it {change} (95% sure)."
    if finding.outcome == "within":
        return f"{label} is within the margin: it {change} (95% sure)."
    if finding.loss < margin and finding.is_clearly_worse:
        return f"{label} is clearly worse, though perhaps within the margin: it {change}."
    if finding.loss < margin:
        return f"{label} is not shown to be within the margin: it {change}."
    loss = f"loses about {figure(finding.loss, margin)} {ranking.unit}{where(finding.pair)}"
    more = f"more than the {margin:g} that you allow"
    if finding.outcome == "beyond":
        return f"{label} {loss}, {more}."
    if finding.is_clearly_worse:
        return f"{label} is clearly worse: it {loss}, probably {more}."
    return f"{label} {loss}, probably {more}."


def _answer(ranking: Ranking) -> str:
    """Where there are smaller files to choose from."""
    baseline = ranking.baseline.label
    if best := ranking.best:
        return (
            f"Use {best.run.label}: {best.saving:.0%} smaller than {baseline}. "
            f"It {change_in_words(best.finding, ranking)} (95% sure)."
        )
    some_break = any(candidate.finding.outcome == "breaks" for candidate in ranking.open)
    intact = " and break no more outputs" if some_break else ""
    return (
        f"Stay with {baseline}{' for now' if ranking.likely else ''}: nothing smaller "
        f"is shown to lose less than {ranking.margin:g} {ranking.unit}{intact}."
    )


def _choice(ranking: Ranking) -> str:
    """Where size does not come into it."""
    good = [candidate for candidate in ranking.candidates if candidate.passes]
    if not (top := min(good, key=lambda candidate: candidate.finding.loss, default=None)):
        return f"Keep {ranking.baseline.label}."
    if top.finding.at_most < 0:
        return f"Take {top.run.label}."
    labels = [ranking.baseline.label, *(candidate.run.label for candidate in good)]
    return f"Take whichever costs least of {listed(labels)}."


def _way_to_settle(candidate: RankedRun, ranking: Ranking, procedure: Procedure) -> str:
    label, finding = candidate.run.label, candidate.finding
    needed = finding.sentences_needed
    if needed and needed <= procedure.available:
        if procedure.schedule:
            return f"To settle {label}, run pick with this margin."
        return f"To settle {label}, raise --limit to about {needed:,}."
    if needed and needed <= _FEASIBLE_SENTENCES:
        step = f"To settle {label}, use a test set of about {needed:,} sentences"
    else:
        step = f"{label} is too near the margin to settle: keep {ranking.safe.label}"
    if finding.at_most > _TOLERABLE_MARGINS * ranking.margin:
        return f"{step}."
    return f"{step}, or accept its bound with --margin {bound(finding.at_most, ranking.margin)}."


def _of_comparison(ranking: Ranking, procedure: Procedure) -> list[str]:
    lines = [_answer(ranking)] if ranking.smaller else []
    # The table has those that the best makes needless, unless they are worse than it.
    harmless = (c for c in ranking.smaller if c.finding.outcome in ("within", "undecided"))
    needless = [candidate for candidate in harmless if candidate not in ranking.open]
    lines += [_about(other, ranking) for other in ranking.candidates if other not in needless]
    if ranking.likely:
        lines.append(_way_to_settle(ranking.likely, ranking, procedure))
    elif not ranking.smaller:
        lines.append(_choice(ranking))
    elif not all(candidate.finding.is_clearly_worse for candidate in ranking.open):
        lines.append("To be surer, score more sentences.")
    return lines


def _without_evidence(search: SearchState) -> list[str]:
    usual = f" Untested, the usual choice is {search.start}." if search.start else ""
    return [f"{STOPS[str(search.stopped_by)]} before any level was tested.{usual}", GO_ON]


def _on_tuning(candidates: Iterable[RankedRun], search: SearchState) -> list[str]:
    """For the first of them that could be tuned."""
    labels = (other.run.label for other in candidates if other.run.label in search.tunable)
    if not (label := next(labels, None)):
        return []
    return [f"A {label} that is tuned to this text may lose less. To try that, add --tune."]


def _of_search(ranking: Ranking, search: SearchState, procedure: Procedure) -> list[str]:
    if not ranking.candidates and search.stopped_by:
        return _without_evidence(search)
    likely, lines = ranking.likely, [_answer(ranking)]
    if likely:
        change = change_in_words(likely.finding, ranking)
        lines.append(f"{likely.run.label} is the likely answer, but not shown to be: it {change}.")
    others = [candidate for candidate in ranking.open if candidate is not likely]
    lines += [_about(other, ranking) for other in others[: 1 if likely else 2]]  # the table has all
    reach = _TUNABLE_MARGINS * ranking.margin
    near = (c for c in ranking.open if c.finding.is_clearly_worse and c.finding.loss < reach)
    lines += _on_tuning(near, search)
    if search.stopped_by or not likely:
        return lines + unfinished(search)
    if procedure.can_raise_limit:
        return [*lines, "The sentences ran out. Raise --limit, and it goes on from here."]
    return [*lines, _way_to_settle(likely, ranking, procedure)]


def _of_fit(ranking: Ranking, search: SearchState, memory: MemoryBudget) -> list[str]:
    baseline, best = ranking.baseline.label, ranking.best_fitting
    if memory.holds(baseline):
        need = size_up(memory.needs[baseline])
        return [f"Use {baseline}, the baseline itself: it fits {memory}, taking {need}."]
    if not best and search.stopped_by:
        return _without_evidence(search)
    if not best:
        return [
            f"No level that runs here fits {memory}.",
            "Lower --context, or choose a smaller model.",
        ]
    label, allowed = best.run.label, f"the {ranking.margin:g} {ranking.unit} that you allow"
    fitting = f"the best that fits {memory}, taking {size_up(memory.needs[label])}"
    change = f"Against {baseline} it {change_in_words(best.finding, ranking)} (95% sure)."
    if best.finding.breaks:
        refusal = f"No recommendation: {label} is {fitting}, but it {breaking(best)}."
        advice = ["Consider more memory, or a smaller model.", *_on_tuning([best], search)]
        return [refusal, change, *advice, *unfinished(search)]
    judgement = {
        "within": f"That is within {allowed}.",
        "beyond": f"That is more than {allowed}: consider more memory, or a smaller model.",
        "undecided": f"That may be more than {allowed}.",
    }[best.finding.outcome]
    lines = [f"Use {label}: {fitting}.", change, judgement]
    lines += [
        f"{other.run.label} is not shown to be better: it {change_in_words(other.finding, ranking)}."
        for other in ranking.candidates
        if other.run.tuned_for and not best.run.tuned_for
    ]
    return [*lines, *_on_tuning([] if best.passes else [best], search), *unfinished(search)]


def _of_unsound(unsound: UnsoundBaseline, result: Result) -> list[str]:
    baseline, in_pair = unsound.baseline, where(unsound.pair)
    if unsound.cause:
        problem = diagnosis.failure(baseline, result.by_pair[0].test_set, in_pair)
        return [f"No recommendation: the baseline {baseline.label} {problem}.", unsound.cause]
    score = f"{baseline.scores[result.metric].score:.{result.decimals}f}"
    problem = f"the margin is larger than the score of {baseline.label}{in_pair}"
    return [
        f"No recommendation: {problem}, which is {score} {result.titles[result.metric]}.",
        "Even empty output would pass. Lower --margin.",
    ]


def _lines(grounds: Grounds, result: Result) -> list[str]:
    ranking, procedure, search = grounds.ranking, grounds.procedure, grounds.procedure.search
    if grounds.unsound:
        return _of_unsound(grounds.unsound, result)
    if procedure.across_models:
        return across_models.lines(grounds, result)
    if search and not ranking:
        return _without_evidence(search)
    if not ranking:
        return [f"Every candidate is the same as the baseline, {result.by_pair[0].runs[0].label}."]
    if search and search.memory:
        return _of_fit(ranking, search, search.memory)
    return _of_search(ranking, search, procedure) if search else _of_comparison(ranking, procedure)


def _advice(grounds: Grounds) -> str | None:
    """What to do, where the lines do not begin with that."""
    ranking = grounds.ranking
    if not ranking or ranking.smaller or grounds.unsound or grounds.procedure.search:
        return None
    return _choice(ranking).removesuffix(".") + (", for now." if ranking.likely else ".")


def _on_lost_baseline(procedure: Procedure, result: Result) -> list[str]:
    if not procedure.lost_baseline:
        return []
    outcome = "does not fit" if procedure.was_too_large else "failed"
    substitute = result.by_pair[0].runs[0].label
    return [f"The baseline {procedure.lost_baseline} {outcome}, so {substitute} takes its place."]


def _on_sampled_references(grounds: Grounds, result: Result) -> list[str]:
    if (
        result.shows_scores
        or grounds.unsound
        or not (grounds.ranking and grounds.ranking.candidates)
    ):
        return []
    return [
        "The losses are estimates made without references, on translations sampled from the model."
    ]


def worded(result: Result, is_one_of_several: bool = False) -> Result:
    """With the lines of its verdict, and those of each language pair's."""
    result = replace(result, pairs=[worded(pair, is_one_of_several=True) for pair in result.pairs])
    if not (result.verdict and (grounds := result.verdict.grounds)):
        return result
    lines = [] if is_one_of_several else _on_lost_baseline(grounds.procedure, result)
    lines += _lines(grounds, result) + _on_sampled_references(grounds, result)
    return replace(result, verdict=replace(result.verdict, lines=lines, advice=_advice(grounds)))
