"""The pieces that verdicts are worded from."""

import math

from gguf_bleu.results.verdict import RankedRun, Ranking, SearchState
from gguf_bleu.scoring.checks import CHECKS
from gguf_bleu.scoring.verdict import Finding, decimals

STOPS = {"time": "The time ran out", "interrupt": "It was stopped"}
GO_ON = "Finished work is kept, and running it again goes on from here."


def figure(value: float, margin: float) -> str:
    return f"{value:z.{decimals(margin)}f}"


def bound(value: float, margin: float) -> str:
    """Rounded up, so that it stays a bound."""
    scale = 10 ** decimals(margin)
    return figure(math.ceil(value * scale) / scale, margin)


def _estimate_and_bound(loss: float, at_most: float, margin: float, unit: str) -> tuple[str, str]:
    amount, most = figure(abs(loss), margin) + unit, bound(at_most, margin)
    if loss >= 0:
        return f"loses {amount}", f"at most {most}"
    if most.startswith("-"):
        return f"gains {amount}", f"at least {most[1:]}"
    return f"gains {amount}", f"loses at most {most}"


def brief_change(loss: float, at_most: float, margin: float) -> str:
    """As in `loses 0.3, at most 0.8`."""
    return ", ".join(_estimate_and_bound(loss, at_most, margin, ""))


def where(pair: str | None) -> str:
    return f" in {pair}" if pair else ""


def change_in_words(finding: Finding, ranking: Ranking) -> str:
    """As in `loses 0.3 BLEU, and at most 0.8`."""
    unit = f" {ranking.unit}{where(finding.pair)}"
    return ", and ".join(_estimate_and_bound(finding.loss, finding.at_most, ranking.margin, unit))


def breaking(candidate: RankedRun) -> str:
    """As in `breaks clearly more outputs: 33 loop, 14 more than the baseline's`."""
    check = candidate.finding.breaks[0]
    tally = candidate.run.checks[check]
    fault = CHECKS[check].fault if check in CHECKS else "fail a check"
    return (
        f"breaks clearly more outputs{where(candidate.finding.pair)}: {tally.count:,} "
        f"{fault}, {tally.more - tally.fewer:,} more than the baseline's"
    )


def unfinished(search: SearchState) -> list[str]:
    return [f"{STOPS[search.stopped_by]}. {GO_ON}"] if search.stopped_by else []
