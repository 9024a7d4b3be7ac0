"""The page's first chart: each candidate's loss with its bounds, from the largest file down."""

import math
from dataclasses import dataclass
from itertools import pairwise

from gguf_bleu.report.axes import Axis
from gguf_bleu.report.phrases import brief_change
from gguf_bleu.results.result import Result, Scored
from gguf_bleu.scoring.verdict import Finding
from gguf_bleu.text import size

_SPREAD = 5  # lines of text, over which the range of sizes is spread
_OUTCOMES = {
    "within": "within",
    "undecided": "undecided",
    "breaks": "breaks more",
    "beyond": "too much",
}


def outcome_word(finding: Finding) -> str:
    """The glossary explains each."""
    is_worse = finding.outcome == "undecided" and finding.is_clearly_worse
    return "clearly worse" if is_worse else _OUTCOMES[finding.outcome]


@dataclass(frozen=True)
class Row:
    label: str
    size: str
    outcome: str
    words: str
    is_recommended: bool
    gap: float
    """Above it, in proportion to how much smaller its file is."""
    loss: float = 0
    low: float = 0
    high: float = 0


@dataclass(frozen=True)
class LossChart:
    title: str
    unit: str
    margin: float
    axis: Axis
    rows: list[Row]


def _gaps(runs: list[Scored]) -> list[float]:
    sizes = [math.log(run.size or 1) for run in runs]
    whole = sizes[0] - sizes[-1] or 1
    return [0, *(round(_SPREAD * (above - below) / whole, 2) for above, below in pairwise(sizes))]


def _chart(whole: Result, pair: Result, margin: float) -> LossChart:
    chosen = whole.recommended_run
    runs = sorted(pair.runs, key=lambda run: -(run.size or 0))
    rows = []
    for run, gap in zip(runs, _gaps(runs), strict=True):
        is_recommended = chosen is not None and run.label == chosen.label
        name = run.label, size(run.size) if run.size else ""
        if found := pair.finding(run):
            figures = brief_change(found.loss, found.at_most, margin)
            words = f"{figures}: {outcome_word(found)}"
            place = found.loss, found.at_least, found.at_most
            rows.append(Row(*name, found.outcome, words, is_recommended, gap, *place))
        else:
            rows.append(Row(*name, "baseline", "the baseline", is_recommended, gap))
    axis = Axis.over([0, margin * 1.2, *(end for row in rows for end in (row.low, row.high))])
    title = "Loss against size" if runs[0].size != runs[-1].size else "Loss"
    where = f", {pair.test_set.pair}" if whole.pairs else ""
    return LossChart(title + where, whole.titles[whole.metric], margin, axis, rows)


def charts(result: Result) -> list[LossChart]:
    if not (result.verdict and result.verdict.findings and result.verdict.has_sound_baseline):
        return []
    return [_chart(result, pair, result.verdict.margin) for pair in result.by_pair]
