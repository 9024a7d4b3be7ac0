"""Scores with intervals for several systems, and each one's difference from the first."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from gguf_bleu.scoring import significance
from gguf_bleu.scoring.metrics import Array, Corpus, Metric

Interval = tuple[float, float]


@dataclass(frozen=True)
class Score:
    score: float
    ci: Interval
    signature: str


@dataclass(frozen=True)
class Comparison:
    baseline: str
    candidate: str
    metric: str
    delta: float
    ci: Interval
    p: float
    ci_adjusted: Interval
    """Widened by Bonferroni's rule, so that those of all candidates hold together at 95%."""
    p_adjusted: float


def _pooled(statistics: Array, groups: Sequence[int]) -> Array:
    numbers = np.array(groups)
    return np.stack([np.bincount(numbers, column) for column in statistics.T], axis=1, dtype=float)


def assess(
    ids: Sequence[str],
    systems: Sequence[Sequence[str]],
    corpus: Corpus,
    metrics: Sequence[Metric],
    repeats: Sequence[int],
) -> tuple[list[dict[str, Score]], list[Comparison]]:
    """Sentences with the same number in `repeats` are drawn and swapped together."""
    statistics = {
        metric.name: [_pooled(rows, repeats) for rows in metric.statistics(corpus, systems)]
        for metric in metrics
    }
    every = list(product(range(len(systems)), metrics))
    resampled = significance.bootstrap([(m.scores, statistics[m.name][n]) for n, m in every])
    samples = {(n, m.name): values for (n, m), values in zip(every, resampled, strict=True)}
    scores: list[dict[str, Score]] = [{} for _ in systems]
    for n, m in every:
        ci = significance.interval(samples[n, m.name])
        scores[n][m.name] = Score(m.score(statistics[m.name][n]), ci, m.signature)
    candidates, count = every[len(metrics) :], len(systems) - 1
    pairs = [((m.scores, statistics[m.name][n]), statistics[m.name][0]) for n, m in candidates]
    comparisons = []
    for (n, m), p in zip(candidates, significance.p_values(pairs), strict=True):
        deltas = samples[n, m.name] - samples[0, m.name]
        comparisons.append(
            Comparison(
                baseline=ids[0],
                candidate=ids[n],
                metric=m.name,
                delta=scores[n][m.name].score - scores[0][m.name].score,
                ci=significance.interval(deltas),
                p=p,
                ci_adjusted=significance.interval(deltas, significance.ALPHA / count),
                p_adjusted=min(1.0, p * count),
            )
        )
    return scores, comparisons
