"""Round numbers along an axis."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

_MOST_STEPS = 5


@dataclass(frozen=True)
class Axis:
    ticks: list[float]

    @classmethod
    def over(cls, values: Iterable[float], is_whole: bool = False) -> Self:
        low, *_, high = sorted([*values] * 2)
        high = high if high - low > 1e-9 else low + 1
        least_step = max((high - low) / _MOST_STEPS, is_whole)
        unit = 10.0 ** math.floor(math.log10(least_step))
        step = next(unit * k for k in (1, 2, 5, 10) if unit * k >= least_step)
        steps = range(math.floor(low / step), math.ceil(high / step) + 1)
        return cls([round(n * step, 9) for n in steps])

    def at(self, value: float, start: float = 0, end: float = 100) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(start + share * (end - start), 2)
