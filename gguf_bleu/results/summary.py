"""From translations to a result."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gguf_bleu.results import caveats, diagnosis
from gguf_bleu.results.result import Result, Scored, Sentences, Verdict
from gguf_bleu.results.scoring import Scoring, as_scored
from gguf_bleu.results.standing import Rival, Standing
from gguf_bleu.scoring import verdict
from gguf_bleu.scoring.assessment import Comparison, Score, assess
from gguf_bleu.scoring.bounds import Losses
from gguf_bleu.scoring.evidence import Evidence
from gguf_bleu.scoring.looks import Looks
from gguf_bleu.scoring.metrics import Corpus

_READINGS = (
    "almost useless",
    "hard to get the gist",
    "the gist is clear, with many errors",
    "understandable to good",
    "high quality",
    "very high quality",
    "often above human agreement",
)


@dataclass(frozen=True)
class Procedure:
    """How the candidates came to be tried, and what is said of them. By default, all on everything."""

    looks: Looks | None = None
    shares: Mapping[str, float] = field(default_factory=dict)
    """Of the risk, by id, if they are not equal."""
    advise: Callable[[Standing], Verdict] = Standing.of_comparison


def reading(bleu: float) -> str:
    """The article's rough guide."""
    return _READINGS[min(int(round(bleu, 1) // 10), len(_READINGS) - 1)]


def _weighed(
    ids: Sequence[str], texts: Sequence[list[str]], corpus: Corpus, scoring: Scoring
) -> tuple[list[dict[str, Score]], list[Comparison], list[Losses]]:
    """A candidate with fewer sentences than the baseline is compared with it on those."""
    scores: dict[int, dict[str, Score]] = {}
    comparisons: dict[int, list[Comparison]] = {}
    losses: dict[int, Losses] = {}
    metrics, candidates = scoring.metrics, range(1, len(texts))
    for count in sorted(set(map(len, texts))):
        part = corpus if count == len(texts[0]) else corpus.select(range(count))
        own = [n for n in candidates if len(texts[n]) == count]
        systems = [texts[n][:count] for n in (0, *own)]
        statistics = {metric.name: metric.statistics(part, systems) for metric in metrics}
        found, compared = assess(
            [ids[n] for n in (0, *own)], statistics, metrics, part.groups, len(candidates)
        )
        scores |= dict(zip((0, *own), found, strict=True))
        comparisons |= dict(zip(own, compared, strict=True))
        if own:
            baseline, *others = statistics[scoring.deciding.name]
            evidence = Evidence(scoring.deciding, part, baseline)
            losses |= dict(zip(own, map(evidence.losses, others), strict=True))
    return (
        [scores[n] for n in range(len(texts))],
        [comparison for n in candidates for comparison in comparisons[n]],
        [losses[n] for n in candidates],
    )


def _standing(
    runs: Sequence[Scored],
    losses: Sequence[Losses],
    scoring: Scoring,
    unlike: Collection[str],
    procedure: Procedure,
) -> Standing:
    baseline, *others = runs
    candidates = [
        verdict.Candidate(
            id=run.id,
            size=None if run.id in unlike else run.size,
            losses=own,
            share=procedure.shares.get(run.id, 1 / len(others)),
            looks=procedure.looks or (run.n,),
        )
        for run, own in zip(others, losses, strict=True)
    ]
    findings = [finding for finding, _ in verdict.judge(candidates, scoring.margin)]
    rivals = []
    for run, candidate, finding in zip(others, candidates, findings, strict=True):
        ratio = candidate.size / baseline.size if candidate.size and baseline.size else 1
        rivals.append(Rival(run, finding, saving=1 - ratio if ratio < 1 else None))
    return Standing(baseline, rivals, scoring.margin, scoring.deciding.title)


def _objection(baseline: Scored, test_set: Sentences, scoring: Scoring) -> list[str]:
    """Why nothing can be recommended against this baseline, if that is so."""
    label, bleu, metric = baseline.label, baseline.bleu.score, scoring.deciding
    if cause := diagnosis.cause(baseline.translations, bleu, test_set, baseline.prompt):
        return [
            f"No recommendation: the baseline {label} does not translate ({bleu:.1f} BLEU).",
            cause,
        ]
    if (score := baseline.scores[metric.name].score) <= scoring.margin:
        problem = (
            f"{label} scores {score:.1f} {metric.title}, so that even silence is within the margin"
        )
        return [f"No recommendation: {problem}.", "Lower --margin."]
    return []


def summarize(
    systems: Sequence[Scored],
    test_set: Sentences,
    scoring: Scoring,
    unlike: Collection[str] = (),
    procedure: Procedure | None = None,
) -> Result:
    """`unlike` are the ids of the systems that differ from the first in more than the model."""
    procedure = procedure or Procedure()
    corpus, texts = as_scored(test_set, [system.translations for system in systems])
    scores, comparisons, losses = _weighed([s.id for s in systems], texts, corpus, scoring)
    runs = [
        replace(
            system,
            n=len(lines),
            scores=own,
            reading=reading(own["bleu"].score),
            empty=lines.count(""),
            identical=sum(a == b for a, b in zip(lines, texts[0], strict=False)) / len(lines),
        )
        for system, lines, own in zip(systems, texts, scores, strict=True)
    ]
    notes = list(caveats.on_outputs(runs))
    notes += caveats.on_text(test_set, runs, corpus)
    baseline, decided = runs[0], None
    if len(runs) > 1 or procedure.looks:
        standing = _standing(runs, losses, scoring, unlike, procedure)
        if objection := _objection(baseline, test_set, scoring):
            decided = replace(standing.verdict(objection, None), likely=None)
        else:
            decided = procedure.advise(standing)
            if baseline.bleu.score < diagnosis.DOUBTFUL_BLEU:
                notes.append(
                    f"{baseline.label} barely translates, so a small loss against it says little."
                )
    titles = {metric.name: metric.title for metric in scoring.metrics}
    return Result(
        test_set=test_set,
        runs=runs,
        comparisons=comparisons,
        verdict=decided,
        tokenize=scoring.tokenize,
        metric=scoring.deciding.name,
        titles=titles,
        notes=notes,
    )
