"""Which candidate to try next, and on how many sentences. It sees nothing but the evidence.

So a search that is started again takes the same steps, and stored translations can be replayed.
"""

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass

from gguf_bleu.engine.work import BLOCK
from gguf_bleu.scoring import verdict
from gguf_bleu.scoring.bounds import Losses
from gguf_bleu.scoring.sequential import Schedule
from gguf_bleu.scoring.verdict import CandidateEvidence, Evidence, Finding

_START_SHARE = 0.6
_FALL = 0.4  # of a candidate's share against its neighbour's, away from the start
_LARGER_SHARE = 0.7  # of the rest: a smaller candidate is handed the start's risk too
_GOOD_LUCK = 2.0  # standard errors: about one chance in 40 is given up
_MISSES = 2  # size does not order quality exactly, so one narrow miss does not end the way down


@dataclass(frozen=True)
class Step[C: Hashable]:
    candidate: C
    sentences: int
    rivals: tuple[C, ...] = ()
    """In a search across models, the others that must have as many sentences."""


class LevelOrder[C: Hashable]:
    """The order in which one model's levels are tried, and each one's share of the risk."""

    def __init__(self, candidates: Sequence[C], start: C | None) -> None:
        """`candidates` go from the largest down."""
        self.candidates = list(candidates)
        self.start_place = 0 if start is None else self.candidates.index(start)
        self.shares = self._shares() if candidates else {}

    def _shares(self) -> dict[C, float]:
        """Most of the risk goes to where the answer is likeliest."""
        candidates, start, weights = self.candidates, self.start_place, {}
        larger, smaller = candidates[:start][::-1], candidates[start + 1 :]
        for side, part in ((larger, _LARGER_SHARE), (smaller, 1 - _LARGER_SHARE)):
            for distance, candidate in enumerate(side):
                weights[candidate] = (1 - _START_SHARE) * part * (1 - _FALL) * _FALL**distance
        weights[candidates[start]] = _START_SHARE
        return {candidate: weights[candidate] / sum(weights.values()) for candidate in candidates}

    def to_try(
        self, shown: Collection[C], is_usable: Callable[[C], bool], misses: int = _MISSES
    ) -> list[C]:
        """Those that could beat the ones `shown` to be within the margin, the most urgent first.

        The way down ends after so many `misses` in a row.
        """
        places = [n for n, candidate in enumerate(self.candidates) if candidate in shown]
        place = places[-1] + 1 if places else self.start_place
        smaller = list(filter(is_usable, self.candidates[place:]))
        larger = [] if places else list(filter(is_usable, self.candidates[:place][::-1]))
        return [*smaller[:1], *larger, *smaller[1:misses]]


def is_hopeless(losses: Losses, schedule: Schedule, risk: float, margin: float) -> bool:
    """All the sentences that are left would hardly bring it within the margin."""
    count = schedule.limit
    return losses.foreseen(count, schedule.threshold(count, risk), _GOOD_LUCK) > margin


def could_be_shown(
    pairs: Sequence[Evidence], schedule: Schedule, risk: float, margin: float
) -> bool:
    """Not if the set is too small even for translations that equal the baseline's."""
    worst = max(pair.losses.one_worst_case(schedule.limit) for pair in pairs)
    return worst * -math.log(risk) < margin


def likely_end(finding: Finding | None, next_count: int, schedule: Schedule, margin: float) -> int:
    """The sentences at which the testing of an open candidate will probably end."""
    if not finding or finding.loss >= margin:  # its next analysis may be its last, or not quite
        return min(next_count + BLOCK // 2, schedule.limit)
    return max(next_count, min(finding.sentences_needed or schedule.limit, schedule.limit))


class Search[C: Hashable]:
    """For the smallest candidate within the margin or, with `seeks_smallest` off, for any."""

    def __init__(
        self,
        candidates: Sequence[C],
        margin: float,
        schedule: Schedule,
        start: C | None = None,
        named: Collection[C] = (),
        seeks_smallest: bool = True,
        share: float = 1.0,
        misses: int = _MISSES,
    ) -> None:
        """`candidates` go from the largest down. Those `named` are tried whatever else is found.

        It has that `share` of the risk, and the way down ends after so many `misses` in a row.
        """
        self.candidates, self.margin, self.schedule = list(candidates), margin, schedule
        self.start, self.named, self.seeks_smallest = start, named, seeks_smallest
        self._order, self._misses = LevelOrder(candidates, start), misses
        self.shares = {candidate: share * part for candidate, part in self._order.shares.items()}
        self.evidence: dict[C, CandidateEvidence] = {}
        self.findings: dict[C, Finding] = {}
        self._risks: dict[C, float] = {}
        self._failed: set[C] = set()

    @property
    def tried(self) -> list[C]:
        return [candidate for candidate in self.candidates if candidate in self.evidence]

    @property
    def usable(self) -> list[C]:
        """Those that have been tried, and have not failed since."""
        return [candidate for candidate in self.tried if candidate not in self._failed]

    def below_best(self) -> list[C]:
        """Those after the smallest that is shown to be within the margin."""
        shown = self._with_outcome("within")
        return self.candidates[self.candidates.index(shown[-1]) + 1 if shown else 0 :]

    def record(
        self, candidate: C, size: int, by_pair: Sequence[Evidence], is_tuned: bool = False
    ) -> None:
        name, share = str(self.candidates.index(candidate)), self.shares[candidate]
        evidence = CandidateEvidence(name, size, by_pair, share, self.schedule, is_tuned)
        self.evidence[candidate] = evidence
        judged = verdict.judge([self.evidence[other] for other in self.tried], self.margin)
        for other, findings in zip(self.tried, judged, strict=True):
            self.findings[other], self._risks[other] = findings.worst, findings.risk

    def drop(self, candidate: C) -> None:
        """It cannot be run."""
        self._failed.add(candidate)

    def next_step(self) -> Step[C] | None:
        in_order = [*self.candidates[self._order.start_place :][:1], *self.candidates]
        owed = [other for other in in_order if other in self.named and other not in self.evidence]
        for candidate in (*owed, *self._contenders()):
            if candidate not in self._failed:
                seen = self.evidence[candidate].sentences if candidate in self.evidence else 0
                return Step(candidate, self.schedule.after(seen))
        return None

    def expected_sentences(self) -> dict[C, int]:
        """How many each of those that have work left will probably have had in the end."""
        if not (step := self.next_step()):
            return {}
        finding, first_count = self.findings.get(step.candidate), self.schedule.counts[0]
        expected = {other: first_count for other in self.candidates if other in self.named}
        if finding and self.seeks_smallest:  # a neighbour follows, whether or not it passes
            place = self.candidates.index(step.candidate) + (
                1 if finding.loss < self.margin else -1
            )
            for other in self.candidates[max(place, 0) : place + 1]:
                if other not in self.evidence and not self._with_outcome("within"):
                    expected[other] = likely_end(None, first_count, self.schedule, self.margin)
        count = likely_end(finding, step.sentences, self.schedule, self.margin)
        return expected | {step.candidate: count}

    def would_hold(self, schedule: Schedule, share: float) -> bool:
        """What it has shown would probably be shown again by that schedule, with that share of its risk."""
        count = schedule.limit
        for shown in self._with_outcome("within"):
            z = schedule.threshold(count, share * self._risks[shown])
            bounds = (pair.losses.rescaled(count, z) for pair in self.evidence[shown].evidence)
            if max(bounds) >= self.margin:
                return False
        return True

    def still_needed(self) -> list[C]:
        """The best so far, and those that may be given more sentences."""
        return [*self._with_outcome("within")[-1:], *self._with_outcome("undecided")]

    def _with_outcome(self, outcome: verdict.Outcome) -> list[C]:
        return [other for other in self.tried if self.findings[other].outcome == outcome]

    def _contenders(self) -> Iterator[C]:
        """The open candidates that could still change the answer, the most urgent first."""
        shown = self._with_outcome("within")
        if self.seeks_smallest or not shown:
            to_try = self._order.to_try(shown, lambda c: c not in self._failed, self._misses)
            yield from (c for c in to_try if self._is_open(c) and not self._is_ruled_out(c))

    def _is_ruled_out(self, candidate: C) -> bool:
        """It is untried, and the one above it has lost too much. Dropping it needs no proof."""
        above = [c for c in self.usable if c in self.candidates[: self.candidates.index(candidate)]]
        if candidate in self.evidence or not (above and self.seeks_smallest):
            return False
        finding = self.findings[above[-1]]
        return finding.loss >= self.margin or finding.outcome == "breaks"

    def _is_open(self, candidate: C) -> bool:
        if candidate not in self.evidence:
            has_likely_answer = any(found.loss < self.margin for found in self.findings.values())
            return not (self.seeks_smallest and has_likely_answer) or self._could_be_shown(
                candidate
            )
        tested, finding = self.evidence[candidate], self.findings[candidate]
        if finding.outcome != "undecided" or tested.sentences == self.schedule.limit:
            return False
        # With nothing shown, the likely answer's bound is what there is to give.
        is_likely = finding.loss < self.margin and not self._with_outcome("within")
        risk = self._risks[candidate]
        return is_likely or not any(
            is_hopeless(pair.losses, self.schedule, risk, self.margin) for pair in tested.evidence
        )

    def _could_be_shown(self, candidate: C) -> bool:
        first = next(iter(self.evidence.values()))
        is_larger = self.candidates.index(candidate) < self._order.start_place
        risk = verdict.RISK * (self.shares[candidate] if is_larger else 1)
        return could_be_shown(first.evidence, self.schedule, risk, self.margin)
