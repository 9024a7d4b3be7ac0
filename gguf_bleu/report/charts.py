"""The page's charts, as coordinates for its SVG template."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from gguf_bleu.results.result import Result, Scored
from gguf_bleu.scoring import sacre
from gguf_bleu.scoring.metrics import Corpus

WIDTH, HEIGHT = 440, 280
LEFT, RIGHT, TOP, BOTTOM = 40, 430, 12, 238
_BANDS = 5


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    ci: tuple[float, float] | None = None


@dataclass(frozen=True)
class Series:
    label: str
    colour: int
    points: list[Point]


@dataclass(frozen=True)
class Axis:
    ticks: list[float]
    start: float
    end: float

    @classmethod
    def over(cls, values: list[float], start: float, end: float, most: float = math.inf) -> "Axis":
        low, high = min(values), max(values)
        margin = round(high - low, 6) * 0.04 or abs(high) * 0.1 or 1
        low, high = max(0, low - margin), min(high + margin, most)
        unit = 10 ** math.floor(math.log10((high - low) / 6))
        step = next(unit * k for k in (1, 2, 5, 10) if unit * k >= (high - low) / 6)
        steps = range(math.floor(low / step), math.ceil(high / step) + 1)
        return cls([round(n * step, 9) for n in steps], start, end)

    def at(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)


@dataclass
class Chart:
    title: str
    x_title: str
    series: list[Series]
    x: Axis = field(init=False)
    y: Axis = field(init=False)

    def __post_init__(self) -> None:
        points = [point for series in self.series for point in series.points]
        self.x = Axis.over([point.x for point in points], LEFT, RIGHT - 10)
        self.y = Axis.over(
            [y for point in points for y in (point.y, *(point.ci or ()))], BOTTOM, TOP, 100
        )


def _point(x: float, run: Scored, result: Result) -> Point:
    """A run on fewer sentences than the baseline is placed by its difference from that."""
    baseline, comparison = result.runs[0], result.against_baseline(run, "bleu")
    shift = 0.0
    if comparison and run.n < baseline.n:
        shift = baseline.bleu.score + comparison.delta - run.bleu.score
    low, high = run.bleu.ci
    return Point(x, run.bleu.score + shift, (low + shift, high + shift))


def _scatter(result: Result, value: Callable[[Scored], float | None]) -> list[Series]:
    runs = enumerate(result.runs)
    return [Series(run.label, n, [_point(x, run, result)]) for n, run in runs if (x := value(run))]


def _by_shots(result: Result) -> list[Series]:
    groups: dict[str, list[Point]] = {}
    for run in sorted(result.runs, key=lambda run: run.shots or 0):
        label = run.label.replace(f"{run.shots}-shot", "").strip() or f"{run.model} {run.quant}"
        groups.setdefault(label, []).append(_point(run.shots or 0, run, result))
    return [Series(label, n, points) for n, (label, points) in enumerate(groups.items())]


def _by_length(result: Result) -> list[Series]:
    """Bands of equally many sentences, each drawn at its median length."""
    count = min(run.n for run in result.runs)
    references = [column[:count] for column in result.test_set.references]
    lengths = np.array([len(text) for text in (result.test_set.sources or references[0])[:count]])
    bands = np.array_split(np.argsort(lengths, kind="stable"), min(_BANDS, len(lengths)))
    bleu = sacre.bleu(str(result.tokenize), len(references))
    statistics = bleu.statistics(
        Corpus(None, references), [run.translations[:count] for run in result.runs]
    )
    return [
        Series(
            run.label,
            n,
            [Point(float(np.median(lengths[b])), bleu.score(statistics[n][b])) for b in bands],
        )
        for n, run in enumerate(result.runs)
    ]


def charts(result: Result) -> list[Chart]:
    factor, unit = (1e9, "GB") if (result.runs[0].size or 0) >= 1e9 else (1e6, "MB")
    shots_vary = len({run.shots for run in result.runs}) > 1
    side = "Source" if result.test_set.sources else "Reference"
    drafts = [
        (
            "BLEU against size",
            f"File size, {unit}",
            _scatter(result, lambda r: (r.size or 0) / factor),
        ),
        (
            "BLEU against speed",
            "Tokens a second",
            _scatter(
                result, lambda r: r.chat_tokens_per_second if result.search else r.tokens_per_second
            ),
        ),
        (
            "BLEU by number of examples",
            "Examples in the prompt",
            _by_shots(result) if shots_vary else [],
        ),
        ("BLEU by sentence length", f"{side} length, characters", _by_length(result)),
    ]
    return [Chart(*draft) for draft in drafts if draft[2]]
