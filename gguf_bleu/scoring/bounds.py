"""One-sided bounds on a mean loss, which allow for a failure that the sample has missed.

The bound is a quantile of the mean under exponential weights, with one imagined worst-case output
among the real ones. Where every loss is nothing or that worst case, it is the exact binomial bound.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gguf_bleu.scoring.metrics import Array

_FEWEST_GROUPS = 3
_MOST_STEPS = 40
_TOLERANCE = 1e-4  # standard errors


def _tilted(gaps: Array, distance: float) -> tuple[float, Array]:
    """Weights of 1 / (pole - value), and how unlikely their mean is, as a normal quantile.

    `gaps` are those from the values to their top, and the pole is `distance` above that.
    """
    weights = 1 / (gaps + distance)
    weights *= len(gaps) / weights.sum()
    signed_root = math.sqrt(-2 * np.log(weights).sum())
    changes = weights - 1
    standardized = math.sqrt(changes @ changes)
    return signed_root + math.log(standardized / signed_root) / signed_root, weights


def _upper_quantile(values: Array, z: float) -> float:
    """By the saddlepoint approximation, where `z` is the normal quantile of the same share."""
    top = values.max()
    if (spread := top - values.min()) < 1e-9:
        return float(top)
    gaps = (top - values) / spread
    # The secant method finds the logarithm of the pole's distance. It halves where that would stray.
    near, far = math.log(1e-6), math.log(100 * math.sqrt(len(values)))
    place, last_place, last_excess = -1.0, 0.0, None
    for _ in range(_MOST_STEPS):
        reached, weights = _tilted(gaps, math.exp(place))
        if abs(excess := reached - z) < _TOLERANCE or far - near < _TOLERANCE:
            break
        near, far = (place, far) if excess > 0 else (near, place)
        slope = (excess - last_excess) / (place - last_place) if last_excess else -1.0
        last_place, last_excess = place, excess
        place -= excess / slope if slope < 0 else math.inf
        if not near < place < far:
            place = (near + far) / 2
    return float(weights @ values) / len(values)


def _student_factor(z: float, freedom: float) -> float:
    """How much wider than a normal one Student's quantile is, near enough."""
    # The first formula has a pole at 1, so the second serves near it.
    rate = (freedom - 1.5) / (freedom - 1) ** 2 if freedom > 2.5 else 1.2 / freedom
    return math.sqrt(freedom * math.expm1(z**2 * rate)) / z


@dataclass(frozen=True)
class MeanLoss:
    """A loss that is a mean over independent groups of sentences."""

    values: Array
    worst_case: float
    """The value of a group that has one worst-case output."""
    freedom: float
    """Degrees of freedom, which are fewer than the groups if those are uneven."""

    @cached_property
    def mean(self) -> float:
        return float(self.values.mean())

    @cached_property
    def deviation(self) -> float:
        return float(self.values.std())

    def _reach(self, values: Array, imagined: float, z: float) -> float:
        """How far above the values' mean their bound lies."""
        if len(values) < _FEWEST_GROUPS:
            return math.inf
        reach = _upper_quantile(np.append(values, imagined), z) - float(values.mean())
        return max(0.0, reach) * max(1.0, _student_factor(z, self.freedom))

    def at_most(self, z: float) -> float:
        return self.mean + self._reach(self.values, self.worst_case, z)

    def at_least(self, z: float) -> float:
        """It allows for a missed gain as large as the largest change that was seen."""
        return self.mean - self._reach(-self.values, float(np.abs(self.values).max()), z)

    def foreseen(self, growth: float, z: float, luck: float) -> float:
        groups = growth * len(self.values)
        error, worst_case = self.deviation / math.sqrt(groups), self.worst_case / groups
        drift = error * math.sqrt(growth - 1)
        # Good luck is a drift of the loss. Bad luck is noise around the loss as it is.
        chance = -luck * (drift if luck > 0 else error)
        return self.mean + chance + worst_case + z * math.hypot(error, worst_case)


@dataclass(frozen=True, eq=False)
class Losses:
    """What a candidate loses against the baseline.

    Each system's score is the least of its metric's smooth pieces. So the loss is the greatest,
    over the candidate's pieces, of the least over the baseline's, and so is each bound.
    """

    pieces: list[list[MeanLoss]]
    ceiling: float
    """All that can be lost: the baseline's score, if the metric begins at 0."""
    sentences: int

    def _combined(self, figure: Callable[[MeanLoss], float]) -> float:
        return max(min(map(figure, row)) for row in self.pieces)

    @property
    def loss(self) -> float:
        return self._combined(lambda piece: piece.mean)

    def at_most(self, z: float) -> float:
        return min(self._combined(lambda piece: piece.at_most(z)), max(self.ceiling, self.loss))

    def at_least(self, z: float) -> float:
        return max(self._combined(lambda piece: piece.at_least(z)), min(self.loss, -self.ceiling))

    def foreseen(self, sentences: int, z: float, luck: float) -> float:
        """Roughly `at_most` with so many sentences, and so many standard errors of good or bad luck."""
        return self._combined(lambda piece: piece.foreseen(sentences / self.sentences, z, luck))

    def rescaled(self, sentences: int, z: float) -> float:
        """Roughly `at_most` with so many sentences and the same loss."""
        # A bound's width falls with the number of sentences, or only with its square root.
        ratio = self.sentences / sentences
        return self.loss + (self.at_most(z) - self.loss) * max(ratio, math.sqrt(ratio))

    def one_worst_case(self, sentences: int) -> float:
        """What one worst-case output among so many would lose."""
        share = self.sentences / sentences
        return self._combined(
            lambda piece: (
                min(0, piece.mean - self.loss) + share * piece.worst_case / len(piece.values)
            )
        )
