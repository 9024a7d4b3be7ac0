"""The search across models. Like that among one model's levels, it sees nothing but the evidence.

A model is first tried at its best level, and the best of these first levels is the baseline. But a
candidate is within the margin only if it is so against every rival, that is, against every other
candidate that has been tried.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import Generic

from gguf_bleu.experiment.pick.search import C, LevelOrder, Step, could_be_shown, is_hopeless
from gguf_bleu.scoring import verdict
from gguf_bleu.scoring.sequential import Schedule
from gguf_bleu.scoring.verdict import CandidateEvidence, Evidence, Finding, Findings

_FIRST_SHARE = 0.5  # of a model's risk. Once its first level has passed, the next gets that too.
_PLAINLY = 1.65  # standard errors. A model at the margin seldom seems that far beyond it.


@dataclass(frozen=True)
class _Comparison(Generic[C]):
    """Of a candidate with one rival, in one language pair."""

    rival: C
    evidence: Evidence
    finding: Finding

    @property
    def sentences(self) -> int:
        return self.evidence.losses.sentences


class ModelSearch(Generic[C]):
    """For the smallest candidate that is within the margin of the best one tried."""

    def __init__(
        self,
        margin: float,
        schedule: Schedule,
        size: Callable[[C], tuple[float, ...]],
        compare: Callable[[C, C, int], Sequence[Evidence]],
    ) -> None:
        """`compare` gives what its second candidate loses against its first, in each language pair."""
        self._margin, self._schedule = margin, schedule
        self._size, self._compare = size, cache(compare)
        self._judge = cache(lambda *candidates: verdict.judge(candidates, margin))
        self._smaller_levels: dict[C, LevelOrder[C]] = {}
        """Those of each model, by its first level."""
        self._comparisons: dict[C, list[_Comparison[C]]] = {}
        self._failed: set[C] = set()
        self.baseline: C | None = None
        self.sentences: dict[C, int] = {}
        """Of each candidate that has been tried. None has more than the baseline."""
        self.shares: dict[C, float] = {}
        self.findings: dict[C, Findings] = {}
        """A loss is against the baseline. A bound is the highest against any rival."""

    def add_model(self, first: C, smaller: Sequence[C], start: C | None) -> None:
        """Its first level has reached the first analysis. `start` is the level to try next."""
        with self._changing():
            self._smaller_levels[first] = LevelOrder(smaller, start)
            self.sentences[first] = self._schedule.counts[0]

    def record(self, candidates: Sequence[C], sentences: int) -> None:
        with self._changing():
            for candidate in candidates:
                self.sentences[candidate] = max(sentences, self.sentences.get(candidate, 0))

    def drop(self, candidate: C) -> None:
        """It cannot be run. A first level takes its model with it."""
        with self._changing():
            order = self._smaller_levels.pop(candidate, None)
            for level in (candidate, *(order.candidates if order else ())):
                self._failed.add(level)
                self.sentences.pop(level, None)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """The findings follow a change. Scoring takes time, and Ctrl-C leaves all as it was."""
        before = dict(vars(self))
        self._smaller_levels, self.sentences = dict(self._smaller_levels), dict(self.sentences)
        try:
            yield
            self._update()
        except BaseException:
            vars(self).update(before)
            raise

    # The answer

    @property
    def recommended(self) -> C | None:
        return min(self._with_outcome("within"), key=self._size, default=None)

    @property
    def likely(self) -> C | None:
        """The smallest that seems to be a better answer or, if there is no answer, the best."""
        if self.recommended is None:
            sound = (c for c in self.findings if not self.findings[c].worst.breaks)
            return min(sound, key=self._greatest_loss, default=None)
        undecided = filter(self._is_wanted, self._with_outcome("undecided"))
        return min(filter(self._seems_within, undecided), key=self._size, default=None)

    def still_needed(self) -> list[C]:
        """Those whose files may be used again, or for the first time."""
        needed = list(filter(None, [self.baseline, self.recommended]))
        needed += self._with_outcome("undecided")
        for first, order in self._smaller_levels.items():
            untried = (level for level in order.candidates if level not in self.sentences)
            needed += () if self.is_behind(first) else untried
        rivals = (each.rival for c in needed if c in self.sentences for each in self._unsettled(c))
        return [*needed, *rivals]

    def is_behind(self, candidate: C) -> bool:
        """It is shown not to be the answer, or more sentences would hardly make it that."""
        found = self.findings[candidate]
        return found.worst.outcome in ("beyond", "breaks") or any(
            is_hopeless(each.evidence.losses, self._schedule, found.risk, self._margin)
            for each in self._unsettled(candidate)
        )

    def _with_outcome(self, outcome: verdict.Outcome) -> list[C]:
        return [c for c, found in self.findings.items() if found.worst.outcome == outcome]

    def _greatest_loss(self, candidate: C) -> float:
        return max((each.finding.loss for each in self._comparisons[candidate]), default=0)

    def _seems_within(self, candidate: C) -> bool:
        return self._greatest_loss(candidate) < self._margin

    def _is_wanted(self, candidate: C) -> bool:
        """It would be a better answer than the present one."""
        answer = self.recommended
        is_smaller = answer is None or self._size(candidate) < self._size(answer)
        return is_smaller and candidate not in self._failed

    # The next step

    def next_step(self) -> Step[C] | None:
        candidate = next(filter(self._is_open, self._contenders()), None)
        if candidate is None or self.baseline is None:
            return None
        if candidate not in self.sentences:
            return Step(candidate, self._schedule.counts[0])
        strongest = max(self._unsettled(candidate), key=lambda each: each.finding.loss)
        rivals = (other for other in (self.baseline, strongest.rival) if other != candidate)
        count = self._schedule.after(strongest.sentences)
        return Step(candidate, count, tuple(dict.fromkeys(rivals)))

    def _unsettled(self, candidate: C) -> list[_Comparison[C]]:
        return [each for each in self._comparisons[candidate] if each.finding.outcome != "within"]

    def _contenders(self) -> list[C]:
        """First some answer is needed, and only then a smaller one."""
        if self.recommended is None:
            return sorted(self.findings, key=self._greatest_loss)
        return sorted(self._smaller_contenders(), key=self._size)

    def _smaller_contenders(self) -> Iterator[C]:
        """Each model's next one."""
        shown = self._with_outcome("within")
        for first, order in self._smaller_levels.items():
            if self._is_wanted(first):
                yield first
            elif not self.is_behind(first) and self.could_show_a_level(first):
                to_try = order.to_try(shown, self._is_wanted, misses=1)
                yield from islice(filter(self._is_open, to_try), 1)

    def _is_open(self, candidate: C) -> bool:
        if candidate not in self.sentences:
            return True
        counts = [each.sentences for each in self._unsettled(candidate)]
        if not counts or self._schedule.limit in counts:
            return False
        # With nothing shown, the bound of the likely answer is what there is to give.
        is_likely = self.recommended is None and self._seems_within(candidate)
        return self.findings[candidate].worst.outcome == "undecided" and (
            is_likely or not self.is_behind(candidate)
        )

    def could_show_a_level(self, first: C) -> bool:
        """Not if the set is too small even for translations that equal the first level's."""
        same = self._compare(first, first, self._schedule.counts[0])
        return could_be_shown(same, self._schedule, self.findings[first].risk, self._margin)

    # From the evidence to the findings

    def _against(self, rival: C, candidate: C) -> Sequence[Evidence]:
        count = min(self.sentences[rival], self.sentences[candidate])
        return self._compare(rival, candidate, count)

    def _leader(self) -> C | None:
        """Of the first levels with the most sentences, the one whose greatest loss is least."""
        most = max((self.sentences[first] for first in self._smaller_levels), default=0)
        ahead = [first for first in self._smaller_levels if self.sentences[first] == most]

        def rank(candidate: C) -> tuple[float, ...]:
            losses = (pair.losses.loss for c in ahead for pair in self._against(c, candidate))
            return max(losses), *self._size(candidate)

        return min(ahead, key=rank, default=None)

    def _update(self) -> None:
        self.baseline = baseline = self._leader()
        self.findings, self._comparisons, self.shares = {}, {}, {}
        if baseline is None:
            return
        most = self.sentences[baseline]
        self.sentences = {c: min(count, most) for c, count in self.sentences.items()}
        # The risk is divided among the models that could still be the answer.
        contending = sum(not self._is_beyond(first, baseline) for first in self._smaller_levels)
        for first, order in self._smaller_levels.items():
            shares = {level: share * (1 - _FIRST_SHARE) for level, share in order.shares.items()}
            shares = {first: _FIRST_SHARE if shares else 1.0} | shares
            tried = {c: share / contending for c, share in shares.items() if c in self.sentences}
            self._judge_model(tried, baseline)
            self.shares |= tried

    def _is_beyond(self, first: C, baseline: C) -> bool:
        if first == baseline or self.sentences.keys() & self._smaller_levels[first].candidates:
            return False
        pairs = self._against(baseline, first)
        return any(pair.losses.at_least(_PLAINLY) > self._margin for pair in pairs)

    def _is_rival(self, other: C, candidate: C, baseline: C) -> bool:
        if any(pair.breaks for pair in self._against(baseline, other)):
            return False
        # As with one model, a first level need not be proved against smaller ones that score lower.
        own_levels = self._smaller_levels.get(candidate)
        if own_levels and other in own_levels.candidates:
            return any(pair.losses.loss > 0 for pair in self._against(other, candidate))
        return True

    def _evidence(self, candidate: C, baseline: C) -> list[tuple[C, Evidence]]:
        """Against each rival, the baseline first. Broken outputs are counted only against that."""
        own = [(baseline, pair) for pair in self._against(baseline, candidate)]
        if any(pair.breaks or pair.losses.loss >= self._margin for _, pair in own):
            return own  # no other rival can change the outcome
        rivals = [
            other
            for other in self.sentences
            if other not in (baseline, candidate) and self._is_rival(other, candidate, baseline)
        ]
        further = [
            (rival, replace(pair, breaks=()))
            for rival in rivals
            for pair in self._against(rival, candidate)
        ]
        return further if candidate == baseline else own + further

    def _judge_model(self, shares: Mapping[C, float], baseline: C) -> None:
        """`shares` has its levels that have been tried, from the largest down."""
        evidence = {level: self._evidence(level, baseline) for level in shares}
        if not all(evidence.values()):
            self._pass_unopposed(baseline, shares[baseline])
        tested = {
            level: CandidateEvidence(
                "", None, tuple(e for _, e in found), shares[level], self._schedule
            )
            for level, found in evidence.items()
            if found
        }
        for level, found in zip(tested, self._judge(*tested.values()), strict=True):
            self._comparisons[level] = [
                _Comparison(rival, pair, finding)
                for (rival, pair), finding in zip(evidence[level], found.by_pair, strict=True)
            ]
            against_baseline = self._against(baseline, level)
            by_pair = []
            for n, pair in enumerate(against_baseline):
                in_pair = found.by_pair[n :: len(against_baseline)]
                worst, at_most = (
                    verdict.worst(in_pair, self._margin),
                    max(f.at_most for f in in_pair),
                )
                by_pair.append(replace(worst, loss=pair.losses.loss, at_most=at_most))
            self.findings[level] = Findings(
                by_pair, verdict.worst(by_pair, self._margin), found.risk
            )

    def _pass_unopposed(self, baseline: C, share: float) -> None:
        pairs = self._against(baseline, baseline)
        by_pair = [Finding("", "within", 0, 0, 0, pair=pair.pair) for pair in pairs]
        self.findings[baseline] = Findings(by_pair, by_pair[0], verdict.RISK * share)
        self._comparisons[baseline] = []
