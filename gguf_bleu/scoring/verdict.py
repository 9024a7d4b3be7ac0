"""What the losses allow one to say. "Not significant" is never taken for "equal"."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from gguf_bleu.scoring.bounds import Losses
from gguf_bleu.scoring.sequential import Schedule, single_threshold

RISK = 0.04
"""Of calling any candidate within the margin that is not. 5% is promised, and bounds are inexact."""
_ROUND_COUNTS = [digits * 10**power for power in range(5) for digits in range(10, 100)]
_BAD_LUCK = -0.84  # standard errors, which are exceeded one time in five


Outcome = Literal["within", "undecided", "breaks", "beyond"]
"""From the best to the worst."""


@dataclass(frozen=True)
class Evidence:
    """How a candidate does in one language pair."""

    losses: Losses
    breaks: tuple[str, ...] = ()
    """The checks that it clearly fails more often than the baseline."""
    pair: str | None = None
    """Set only if there are several."""


@dataclass(frozen=True)
class CandidateEvidence:
    """How a candidate does in every language pair, and how that is to be tested.

    In a search across models it has such evidence against each rival, and must pass all of it.
    """

    id: str
    size: int | None
    """Its file's size, if it differs from the baseline in the model alone."""
    evidence: Sequence[Evidence]
    share: float
    """Its own part of the risk, which is fixed before any translation is seen."""
    schedule: Schedule | None = None
    """None if all its sentences are seen at once."""
    is_tuned: bool = False

    @property
    def sentences(self) -> int:
        """In a search, where every pair has as many."""
        return self.evidence[0].losses.sentences

    def threshold(self, sentences: int, risk: float) -> float:
        return self.schedule.threshold(sentences, risk) if self.schedule else single_threshold(risk)


@dataclass(frozen=True)
class Finding:
    candidate: str
    outcome: Outcome
    """Where the loss is shown to lie, against the margin. Short of beyond it, breaking comes first."""
    loss: float
    at_most: float
    at_least: float
    sentences_needed: int | None = None
    breaks: list[str] = field(default_factory=list)
    pair: str | None = None

    @property
    def is_clearly_worse(self) -> bool:
        return self.at_least > 0 or bool(self.breaks)


@dataclass(frozen=True)
class Findings:
    """What is found of one candidate."""

    by_pair: list[Finding]
    worst: Finding
    risk: float
    """The one that its bounds take."""


def decimals(margin: float) -> int:
    """Enough to tell a loss from the margin."""
    return min(6, max(1, math.ceil(-math.log10(margin / 4))))


def _sentences_needed(losses: Losses, margin: float, z: float) -> int | None:
    """To be shown within the margin four times in five, if the measured loss is the true one."""
    counts = [count for count in _ROUND_COUNTS if count > losses.sentences]
    place = bisect_left(
        counts, True, key=lambda count: losses.foreseen(count, z, _BAD_LUCK) < margin
    )
    return counts[place] if place < len(counts) else None


def _finding(
    candidate: CandidateEvidence, evidence: Evidence, margin: float, risk: float
) -> Finding:
    losses = evidence.losses
    at_most = losses.at_most(candidate.threshold(losses.sentences, risk))
    # Being within the margin takes every pair, so they share no risk. Being beyond it takes one.
    own_risk = RISK * candidate.share / len(candidate.evidence)
    at_least = losses.at_least(candidate.threshold(losses.sentences, own_risk))
    needed = None
    if at_least > margin:
        outcome: Outcome = "beyond"
    elif evidence.breaks:
        outcome = "breaks"
    elif at_most < margin:
        outcome = "within"
    else:
        outcome = "undecided"
        last = (
            candidate.schedule.lowest_threshold(risk)
            if candidate.schedule
            else single_threshold(risk)
        )
        needed = _sentences_needed(losses, margin, last)
    breaks, loss = list(evidence.breaks), losses.loss
    return Finding(candidate.id, outcome, loss, at_most, at_least, needed, breaks, evidence.pair)


def worst(findings: Sequence[Finding], margin: float) -> Finding:
    def badness(finding: Finding) -> tuple[int, bool, float]:
        return get_args(Outcome).index(finding.outcome), finding.loss >= margin, finding.at_most

    return max(findings, key=badness)


def judge(candidates: Sequence[CandidateEvidence], margin: float) -> list[Findings]:
    """A candidate that is shown to be within the margin hands its risk on to the next smaller.

    That holds whether or not size orders quality, and is strongest where it does. Tuned levels
    have the sizes of stock ones, so each kind hands its risk on to its own.
    """
    judged: dict[int, Findings] = {}
    handed_on = {False: 0.0, True: 0.0}
    for n in sorted(range(len(candidates)), key=lambda n: -(candidates[n].size or 0)):
        candidate = candidates[n]
        risk = handed_on[candidate.is_tuned] + RISK * candidate.share
        findings = [_finding(candidate, evidence, margin, risk) for evidence in candidate.evidence]
        judged[n] = Findings(findings, worst(findings, margin), risk)
        handed_on[candidate.is_tuned] = risk if judged[n].worst.outcome == "within" else 0.0
    return [judged[n] for n in range(len(candidates))]
