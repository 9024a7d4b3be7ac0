"""What the losses allow one to say. "Not significant" is never taken for "equal"."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from gguf_bleu.scoring.bounds import Losses
from gguf_bleu.scoring.looks import Looks, threshold

RISK = 0.04
"""Of calling any candidate within the margin that is not. 5% is promised, and bounds are inexact."""
_ROUND_COUNTS = [digits * 10**power for power in range(5) for digits in range(10, 100)]
_BAD_LUCK = -0.84  # standard errors, which are exceeded one time in five


@dataclass(frozen=True)
class Candidate:
    id: str
    size: int | None
    """Its file's size, if it differs from the baseline in the model alone."""
    losses: Losses
    share: float
    """Its own part of the risk, which is fixed before any translation is seen."""
    looks: Looks


@dataclass(frozen=True)
class Finding:
    candidate: str
    outcome: Literal["within", "beyond", "undecided"]
    """Where the loss is shown to lie, against the margin."""
    loss: float
    at_most: float
    at_least: float
    sentences_needed: int | None = None

    @property
    def is_clearly_worse(self) -> bool:
        return self.at_least > 0


def _sentences_needed(losses: Losses, margin: float, z: float) -> int | None:
    """To be shown within the margin four times in five, if the measured loss is the true one."""
    counts = [count for count in _ROUND_COUNTS if count > losses.sentences]
    place = bisect_left(
        counts, True, key=lambda count: losses.foreseen(count, z, _BAD_LUCK) < margin
    )
    return counts[place] if place < len(counts) else None


def _finding(candidate: Candidate, margin: float, risk: float) -> Finding:
    losses, looks = candidate.losses, candidate.looks
    z = threshold(looks, losses.sentences, risk)
    at_most = losses.at_most(z)
    at_least = losses.at_least(threshold(looks, losses.sentences, RISK * candidate.share))
    figures = losses.loss, at_most, at_least
    if at_most < margin:
        return Finding(candidate.id, "within", *figures)
    if at_least > margin:
        return Finding(candidate.id, "beyond", *figures)
    needed = _sentences_needed(losses, margin, threshold(looks, looks[-1], risk))
    return Finding(candidate.id, "undecided", *figures, needed)


def judge(candidates: Sequence[Candidate], margin: float) -> list[tuple[Finding, float]]:
    """Each one's finding, and the risk that its bound takes.

    A candidate that is shown to be within the margin hands its risk on to the next smaller. That
    holds whether or not size orders quality, and is strongest where it does.
    """
    judged: dict[int, tuple[Finding, float]] = {}
    handed_on = 0.0
    for n in sorted(range(len(candidates)), key=lambda n: -(candidates[n].size or 0)):
        risk = handed_on + RISK * candidates[n].share
        judged[n] = _finding(candidates[n], margin, risk), risk
        handed_on = risk if judged[n][0].outcome == "within" else 0.0
    return [judged[n] for n in range(len(candidates))]
