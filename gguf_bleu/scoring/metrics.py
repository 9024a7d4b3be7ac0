"""What a metric is: statistics for each sentence, whose sums give a score. So it can be resampled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Corpus:
    sources: Sequence[str] | None
    references: list[list[str]]
    """A list for each set of them."""


class Metric(Protocol):
    name: str
    """Its key in a result."""
    title: str
    signature: str

    def statistics(self, corpus: Corpus, systems: Sequence[Sequence[str]]) -> list[Array]:
        """For each system's translations, a row for each sentence."""

    def scores(self, sums: Array) -> Array:
        """One for each row of summed statistics. Higher is better in a metric that decides."""

    def score(self, statistics: Array) -> float:
        return float(self.scores(statistics.sum(axis=0, keepdims=True))[0])
