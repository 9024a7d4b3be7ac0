"""What the comparisons allow one to say. "Not significant" is never taken for "equal"."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Literal

from gguf_bleu.scoring.assessment import Comparison
from gguf_bleu.scoring.significance import ALPHA
from gguf_bleu.text import counted, listed, size

FEWEST_SENTENCES = 100
"""Below this the bootstrap is too sure of itself: a rare failure may not be in the sample."""
LEAST_BASELINE = 2.0
"""Below this BLEU, or the margin, a model that writes nothing at all would pass."""
_MOST_SENTENCES = 1_000_000
_POWER = 0.8
_READINGS = (
    "almost useless",
    "hard to get the gist",
    "the gist is clear, with many errors",
    "understandable to good",
    "high quality",
    "very high quality",
    "often above human agreement",
)


def reading(bleu: float) -> str:
    """The article's rough guide."""
    return _READINGS[min(int(round(bleu, 1) // 10), len(_READINGS) - 1)]


@dataclass(frozen=True)
class System:
    id: str
    label: str
    size: int | None
    """Its file's size, if it differs from the baseline in the model alone."""


@dataclass(frozen=True)
class Finding:
    candidate: str
    outcome: Literal["within", "beyond", "undecided"]
    """Where the loss is shown to lie, against the margin."""
    sentences_needed: int | None = None


@dataclass(frozen=True)
class Verdict:
    margin: float
    recommended: str | None
    findings: list[Finding]
    lines: list[str]


def _sentences_needed(comparison: Comparison, margin: float, n: int, count: int) -> int | None:
    """For a decision four times in five, if the measured difference is the true one."""
    z = NormalDist().inv_cdf(1 - ALPHA / count / 2)
    low, high = comparison.ci_adjusted
    reach = (high - low) / 2 * (z + NormalDist().inv_cdf(_POWER)) / z
    needed = max(
        n * (reach / max(abs(comparison.delta + margin), 1e-9)) ** 2, FEWEST_SENTENCES, n + 1
    )
    step = 10 ** (int(math.log10(needed)) - 1)
    return int(math.ceil(needed / step) * step) if needed <= _MOST_SENTENCES else None


def _find(comparison: Comparison, margin: float, n: int, count: int) -> Finding:
    low, high = comparison.ci_adjusted
    if low > -margin and n >= FEWEST_SENTENCES:
        return Finding(comparison.candidate, "within")
    if high < -margin and comparison.p_adjusted < ALPHA:
        return Finding(comparison.candidate, "beyond")
    return Finding(
        comparison.candidate, "undecided", _sentences_needed(comparison, margin, n, count)
    )


def _undecided(label: str, finding: Finding, question: str, n: int) -> str:
    needed = finding.sentences_needed
    remedy = f"About {needed:,} would" if needed else "It is too close to that margin"
    if needed == FEWEST_SENTENCES:
        remedy = f"At least {needed} are needed"
    return f"{label}: {counted(n, 'sentence')} cannot tell if it is {question}. {remedy}."


def withheld(verdict: Verdict, baseline: str, bleu: float) -> Verdict:
    lines = [
        f"No recommendation: {baseline} scores only {bleu:.1f} BLEU, too little to measure a loss from.",
        "Check the pair, the prompt and the model.",
    ]
    return replace(verdict, recommended=None, lines=lines)


def decide(
    systems: Sequence[System], comparisons: Sequence[Comparison], margin: float, unit: str, n: int
) -> Verdict:
    """`comparisons` are the differences of the other systems from the first."""
    baseline, bound = systems[0], f"{margin:g} {unit}"
    findings = [_find(comparison, margin, n, len(comparisons)) for comparison in comparisons]
    judged = list(zip(systems[1:], findings, strict=True))
    within = [s for s, f in judged if f.outcome == "within"]
    beyond = [s for s, f in judged if f.outcome == "beyond"]
    better = [
        s
        for s, c in zip(systems[1:], comparisons, strict=True)
        if c.delta > 0 and c.p_adjusted < ALPHA
    ]
    smaller = [s for s in systems if s.size and baseline.size and s.size < baseline.size]
    best = min((s for s in smaller if s in within), key=lambda s: s.size or 0, default=None)
    lines = []
    if best:
        lines.append(
            f"Run {best.label} ({size(best.size or 0)}): the smallest shown to be within "
            f"{bound} of {baseline.label}."
        )
    elif smaller:
        lines.append(
            f"Stay with {baseline.label}: nothing smaller is shown to be within {bound} of it."
        )
    groups = (
        (f"Better than {baseline.label}", better),
        (
            f"Within {bound} of {baseline.label}",
            [s for s in within if s != best and s not in better],
        ),
        (f"More than {bound} below {baseline.label}", beyond),
    )
    lines += [f"{title}: {listed(s.label for s in group)}." for title, group in groups if group]
    question = f"within {bound}" if lines else f"within {bound} of {baseline.label}"
    lines += [_undecided(s.label, f, question, n) for s, f in judged if f.outcome == "undecided"]
    return Verdict(margin, (best or baseline).id if smaller else None, findings, lines)
