"""Intervals by the paired bootstrap, and p-values by approximate randomization."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gguf_bleu.scoring.metrics import Array

ALPHA = 0.05
RESAMPLES = 5000
TRIALS = 10000
_BUNDLES = 10_000
_SEED = 12345
_WEIGHTS_AT_ONCE = 1 << 19

Sample = tuple[Callable[[Array], Array], Array]
"""A metric's formula, and one system's statistics."""


def _batches(count: int, sentences: int) -> Iterator[int]:
    rows = max(32, _WEIGHTS_AT_ONCE // sentences)
    return (min(rows, count - done) for done in range(0, count, rows))


def _bundled(rows: Array) -> Array:
    """Sums of rows that are dealt at random vary as the rows do, and are quicker to resample."""
    if len(rows) <= 2 * _BUNDLES:
        return rows
    starts = np.arange(_BUNDLES) * len(rows) // _BUNDLES
    return np.add.reduceat(np.random.default_rng(_SEED).permutation(rows), starts)


def _apart(sums: Array, matrices: Sequence[Array]) -> list[Array]:
    return np.split(sums, np.cumsum([matrix.shape[1] for matrix in matrices])[:-1], axis=1)


def bootstrap(series: Sequence[Sample], resamples: int = RESAMPLES) -> list[Array]:
    """Each series' scores on resampled test sets. All see the same sets, so differences pair up."""
    matrices = [statistics for _, statistics in series]
    n = len(joined := _bundled(np.hstack(matrices)))
    random, sums = np.random.default_rng(_SEED), []
    for rows in _batches(resamples, n):
        picks = random.integers(0, n, (rows, n), np.int32)
        sums.append(np.array([np.bincount(row, minlength=n) for row in picks], np.float64) @ joined)
    parts = _apart(np.vstack(sums), matrices)
    return [formula(part) for (formula, _), part in zip(series, parts, strict=True)]


def quantile(samples: Array, share: float) -> float:
    """As numpy's, whose first call imports a module that a short command would notice."""
    return float(np.interp(share, np.linspace(0, 1, len(samples)), np.sort(samples)))


def interval(samples: Array, alpha: float = ALPHA) -> tuple[float, float]:
    return quantile(samples, alpha / 2), quantile(samples, 1 - alpha / 2)


def p_values(pairs: Sequence[tuple[Sample, Array]], trials: int = TRIALS) -> list[float]:
    """For each series against its baseline's statistics: how often swapping the two systems'
    sentences at random gives a difference at least as large. Ties count, so equal systems get 1.
    """
    if not pairs:
        return []
    changes = [statistics - baseline for (_, statistics), baseline in pairs]
    n = len(joined := _bundled(np.hstack(changes)))
    random, moved = np.random.default_rng(_SEED), []
    for rows in _batches(trials, n):
        bits = random.integers(0, 256, (rows, -(-n // 8)), np.uint8)
        moved.append(np.unpackbits(bits, axis=1, count=n).astype(np.float64) @ joined)
    found = []
    for ((formula, statistics), baseline), shift in zip(
        pairs, _apart(np.vstack(moved), changes), strict=True
    ):
        ours, theirs = statistics.sum(axis=0, keepdims=True), baseline.sum(axis=0, keepdims=True)
        observed = np.abs(formula(ours) - formula(theirs))
        by_chance = np.abs(formula(ours - shift) - formula(theirs + shift))
        found.append(float(((by_chance >= observed - 1e-9).sum() + 1) / (trials + 1)))
    return found
