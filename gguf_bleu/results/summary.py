"""From translations to a result."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

from gguf_bleu.data.languages import Pair
from gguf_bleu.data.testset import composed, is_official
from gguf_bleu.results import caveats
from gguf_bleu.results.result import Result, Scored, Sentences
from gguf_bleu.scoring import sacre, tokenizers, verdict
from gguf_bleu.scoring.assessment import assess
from gguf_bleu.scoring.metrics import Corpus, Metric
from gguf_bleu.settings import ScoringSettings


@dataclass(frozen=True)
class Scoring:
    """How translations of one test set are scored."""

    tokenize: str
    bleu: sacre.SacreMetric
    """Always among the metrics: it tells whether a model translates at all."""
    metrics: list[Metric]
    deciding: Metric
    margin: float

    @classmethod
    def of(cls, settings: ScoringSettings, test_set: Sentences) -> Self:
        target = Pair.parse(test_set.pair).target if test_set.pair else None
        tokenize = settings.tokenize or tokenizers.for_target(target, test_set.references[0])
        count = len(test_set.references)
        bleu = sacre.bleu(tokenize, count)
        metrics: list[Metric] = [bleu, sacre.chrf(count)]
        if settings.ter:
            metrics.append(sacre.ter(tokenize, count))
        return cls(tokenize, bleu, metrics, bleu, settings.margin)


def as_scored(test_set: Sentences, systems: Sequence[list[str]]) -> tuple[Corpus, list[list[str]]]:
    """The texts in the form in which metrics see them."""
    official = is_official(test_set.name, test_set.kind)
    references = [composed(column, official) for column in test_set.references]
    return Corpus(test_set.sources, references), [composed(lines, official) for lines in systems]


def _repeats(test_set: Sentences) -> list[int]:
    """For each pair, a number that its repeats share."""
    numbers: dict[tuple[str, ...], int] = {}
    rows = zip(*filter(None, [test_set.sources, *test_set.references]), strict=True)
    return [numbers.setdefault(row, len(numbers)) for row in rows]


def summarize(
    systems: Sequence[Scored], test_set: Sentences, scoring: Scoring, unlike: Collection[str] = ()
) -> Result:
    """`unlike` are the ids of the systems that differ from the first in more than the model."""
    corpus, texts = as_scored(test_set, [system.translations for system in systems])
    n, repeats = len(texts[0]), _repeats(test_set)
    scores, comparisons = assess([s.id for s in systems], texts, corpus, scoring.metrics, repeats)
    runs = [
        replace(
            system,
            n=n,
            scores=own,
            reading=verdict.reading(own["bleu"].score),
            empty=lines.count(""),
            identical=sum(a == b for a, b in zip(lines, texts[0], strict=True)) / n,
        )
        for system, lines, own in zip(systems, texts, scores, strict=True)
    ]
    distinct = max(repeats) + 1
    notes = [note for run in runs for note in caveats.on_outputs(run)]
    notes += caveats.on_text(test_set, runs, distinct)
    deciding, titles = scoring.deciding, {metric.name: metric.title for metric in scoring.metrics}
    result = Result(
        test_set, runs, comparisons, None, scoring.tokenize, deciding.name, titles, notes
    )
    if len(runs) == 1:
        return result
    rivals = [verdict.System(r.id, r.label, None if r.id in unlike else r.size) for r in runs]
    differences = [comparison for comparison in comparisons if comparison.metric == deciding.name]
    decided = verdict.decide(rivals, differences, scoring.margin, deciding.title, distinct)
    baseline = runs[0]
    if (
        baseline.bleu.score < verdict.LEAST_BASELINE
        or baseline.scores[deciding.name].score < scoring.margin
    ):
        decided = verdict.withheld(decided, baseline.label, baseline.bleu.score)
    elif baseline.bleu.score < 10:
        notes.append(f"{baseline.label} barely translates, so a small loss against it says little.")
    return replace(result, verdict=decided)
