"""The page's line charts, as coordinates for its SVG template. Each line is named where it ends."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gguf_bleu.report.axes import Axis
from gguf_bleu.report.table import quality
from gguf_bleu.results.result import Result

WIDTH, LEFT, RIGHT, TOP = 460, 52, 300, 12
_LINE = 17  # of a name
_BANDS, _FEWEST_IN_BAND = 5, 10
_LONGEST_NAME = 18


@dataclass(frozen=True)
class Series:
    label: str
    points: list[tuple[float, float]]

    @property
    def short_label(self) -> str:
        """A label's end tells more than its start."""
        return (
            self.label
            if len(self.label) <= _LONGEST_NAME
            else f"…{self.label[1 - _LONGEST_NAME :]}"
        )


@dataclass(frozen=True)
class LineChart:
    title: str
    x_title: str
    series: list[Series]
    has_whole_x: bool = True

    @cached_property
    def x(self) -> Axis:
        return Axis.over((x for series in self.series for x, _ in series.points), self.has_whole_x)

    @cached_property
    def y(self) -> Axis:
        return Axis.over(y for series in self.series for _, y in series.points)

    @property
    def bottom(self) -> int:
        return TOP + max(200, _LINE * len(self.series))

    def across(self, x: float) -> float:
        return self.x.at(x, LEFT, RIGHT)

    def down(self, y: float) -> float:
        return self.y.at(y, self.bottom, TOP)

    @cached_property
    def label_heights(self) -> list[float]:
        """Beside each line's end, or as near as the others allow."""
        heights = [self.down(series.points[-1][1]) for series in self.series]
        order = sorted(range(len(heights)), key=heights.__getitem__)
        lowest = float(TOP)
        for rank, n in enumerate(order):
            highest = self.bottom - _LINE * (len(order) - 1 - rank)
            heights[n] = min(max(heights[n], lowest), highest)
            lowest = heights[n] + _LINE
        return heights


def _by_shots(result: Result) -> list[Series]:
    groups: dict[str, list[tuple[float, float]]] = {}
    for run in sorted(result.runs, key=lambda run: run.shots or 0):
        label = run.label.replace(f"{run.shots}-shot", "").strip() or f"{run.model} {run.quant}"
        groups.setdefault(label, []).append((run.shots or 0, run.scores[result.metric].score))
    return [Series(label, points) for label, points in groups.items() if points[1:]]


def _by_memory(pair: Result) -> list[Series]:
    """A line for each model. A server's memory is unknown."""
    models: dict[str, list[tuple[float, float]]] = {}
    for run in sorted(pair.runs, key=lambda run: run.memory or 0):
        if run.memory:
            models.setdefault(str(run.model), []).append((run.memory / 1e9, quality(pair, run)))
    return [Series(model, points) for model, points in models.items()]


def _by_length(result: Result) -> list[Series]:
    """Bands of equally many sentences, each drawn at its median length."""
    test_set, count = result.test_set, min(run.n for run in result.runs)
    lengths = np.array([len(text) for text in (test_set.sources or test_set.references[0])[:count]])
    if (band_count := min(_BANDS, count // _FEWEST_IN_BAND)) < 3 or not np.ptp(lengths):
        return []
    bands = np.array_split(np.argsort(lengths, kind="stable"), band_count)

    def points(scores: list[float]) -> list[tuple[float, float]]:
        return [(float(np.median(lengths[b])), float(np.take(scores, b).mean())) for b in bands]

    return [Series(run.label, points(run.sentence_scores)) for run in result.runs]


def _where(result: Result, pair: Result) -> str:
    return f", {pair.test_set.pair}" if result.pairs else ""


def against_memory(result: Result) -> list[LineChart]:
    """Those that lead the page of a search across models."""
    title = f"{result.titles[result.metric]} against memory"
    return [
        LineChart(title + _where(result, pair), "Memory, in GB", series, has_whole_x=False)
        for pair in result.by_pair
        if result.across_models and (series := _by_memory(pair))
    ]


def charts(result: Result) -> list[LineChart]:
    found = []
    for pair in (pair for pair in result.by_pair if pair.shows_scores):
        where = _where(result, pair)
        side = "Source" if pair.test_set.sources else "Reference"
        unit, sentence_unit = result.titles[result.metric], result.titles[result.sentence_metric]

        found += [
            LineChart(f"{unit} by number of examples{where}", "Examples", _by_shots(pair)),
            LineChart(
                f"{sentence_unit} by sentence length{where}",
                f"{side}, in characters",
                _by_length(pair),
            ),
        ]
    return [chart for chart in found if chart.series]
