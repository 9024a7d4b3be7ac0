"""A search's interim analyses: when they come, and how strict each must be for all to hold together.

The thresholds are planned for the whole test set. `--limit` only ends a search early, so going on
with a larger one takes no further risk.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from statistics import NormalDist

import numpy as np

from gguf_bleu.engine.work import BLOCK
from gguf_bleu.scoring.metrics import Array
from gguf_bleu.scoring.significance import quantile

USUAL_LIMIT = 10_000
_GROWTH = 1.3
_EARLY_CAUTION = 0.25  # Wang and Tsiatis's family: 0 is Pocock's design, 0.5 O'Brien and Fleming's
_MOST_CAUTION = 2  # times the lowest threshold
# A limit can fall on any sentence. With this share each, all such analyses together add at most
# a tenth to the risk.
_UNPLANNED_SHARE = 1 / 10
_PATHS = 200_000


def single_threshold(risk: float) -> float:
    """In standard errors, where the evidence is checked only once."""
    return NormalDist().inv_cdf(1 - risk)


def _spaced(first: int, last: int) -> tuple[int, ...]:
    """At the edges of blocks, ever further apart, and at the end."""
    counts = [first]
    while counts[-1] < last:
        counts.append(max(counts[-1] + BLOCK, round(counts[-1] * _GROWTH / BLOCK) * BLOCK))
    return (*(count for count in counts if count * 1.1 < last), last)


@cache
def _planned(total: int) -> tuple[int, ...]:
    if total <= USUAL_LIMIT:
        return _spaced(BLOCK, total)
    return tuple(sorted({*_planned(USUAL_LIMIT), *_spaced(USUAL_LIMIT, total)}))


def _caution(sentences: int, total: int) -> float:
    """Thresholds are lowest where a search ends by default."""
    share = sentences / min(total, USUAL_LIMIT)
    return float(min(max(share, 1 / share) ** _EARLY_CAUTION, _MOST_CAUTION))


@cache
def _extremes(total: int) -> Array:
    """How far chance alone carries the evidence at any planned analysis, in many simulated searches."""
    counts = np.array(_planned(total))
    steps = np.random.default_rng(0).standard_normal((_PATHS, len(counts)))
    scores = (steps * np.sqrt(np.diff(counts, prepend=0))).cumsum(axis=1) / np.sqrt(counts)
    return np.asarray((scores / [_caution(count, total) for count in counts]).max(axis=1))


@cache
def _lowest_threshold(total: int, risk: float) -> float:
    if len(_planned(total)) == 1:
        return single_threshold(risk)
    return float(quantile(_extremes(total), 1 - risk))


@dataclass(frozen=True)
class Schedule:
    total: int
    """The sentences that the test set has."""
    limit: int
    """Those that this search may use."""

    @cached_property
    def counts(self) -> tuple[int, ...]:
        return (*(count for count in _planned(self.total) if count < self.limit), self.limit)

    def after(self, sentences: int) -> int:
        """The sentences of the next analysis."""
        return next(count for count in self.counts if count > sentences)

    def threshold(self, sentences: int, risk: float) -> float:
        """In standard errors, at the analysis of so many sentences. `risk` is that of all analyses."""
        if sentences in _planned(self.total):
            return _lowest_threshold(self.total, risk) * _caution(sentences, self.total)
        return single_threshold(risk * _UNPLANNED_SHARE) * _caution(sentences, self.total)

    def lowest_threshold(self, risk: float) -> float:
        return _lowest_threshold(self.total, risk)
