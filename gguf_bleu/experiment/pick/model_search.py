"""The search across models. Like that among one model's levels, it sees nothing but the evidence."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache, partial
from itertools import islice

from gguf_bleu.experiment.pick.rivals import Comparison, Rivals, SearchRules
from gguf_bleu.experiment.pick.search import (
    LevelOrder,
    Step,
    could_be_shown,
    is_hopeless,
    likely_end,
)
from gguf_bleu.scoring import verdict
from gguf_bleu.scoring.sequential import Schedule
from gguf_bleu.scoring.verdict import Evidence


class ModelSearch[C: Hashable]:
    """For the smallest candidate that is within the margin of the best one tried."""

    def __init__(
        self,
        margin: float,
        schedule: Schedule,
        size: Callable[[C], tuple[float, ...]],
        compare: Callable[[C, C, int], Sequence[Evidence]],
    ) -> None:
        self._margin, self._schedule, self._size = margin, schedule, size
        # A step changes the evidence on few candidates, so most are judged again on the same.
        judge = cache(partial(verdict.judge, margin=margin))
        self._rules = SearchRules(margin, schedule, size, cache(compare), judge)
        self._failed: set[C] = set()
        self.tried: Rivals[C] = Rivals(self._rules, {}, {})
        """It is replaced as a whole, so Ctrl-C during scoring leaves it as it was."""

    def add_model(self, first: C, smaller: Sequence[C], start: C | None) -> None:
        """Its first level has reached the first analysis. `start` is the level to try next."""
        models = {**self.tried.models, first: LevelOrder(smaller, start)}
        sentences = self.tried.sentences | {first: self._schedule.counts[0]}
        self.tried = Rivals(self._rules, models, sentences)

    def record(self, candidates: Sequence[C], count: int) -> None:
        before = self.tried.sentences
        sentences = before | {each: max(count, before.get(each, 0)) for each in candidates}
        self.tried = Rivals(self._rules, self.tried.models, sentences)

    def drop(self, candidate: C) -> None:
        """It cannot be run. A first level takes its model with it."""
        models = dict(self.tried.models)
        order = models.pop(candidate, None)
        self._failed |= {candidate, *(order.candidates if order else ())}
        sentences = {c: n for c, n in self.tried.sentences.items() if c not in self._failed}
        self.tried = Rivals(self._rules, models, sentences)

    # The answer

    @property
    def recommended(self) -> C | None:
        return min(self._with_outcome("within"), key=self._size, default=None)

    @property
    def likely(self) -> C | None:
        """The smallest that seems to be a better answer or, if there is no answer, the best."""
        if self.recommended is None:
            sound = (c for c in self.tried.findings if not self.tried.findings[c].worst.breaks)
            return min(sound, key=self._greatest_loss, default=None)
        undecided = filter(self._is_wanted, self._with_outcome("undecided"))
        return min(filter(self._seems_within, undecided), key=self._size, default=None)

    def still_needed(self) -> list[C]:
        """Those whose files may be used again, or for the first time."""
        needed = list(filter(None, [self.tried.baseline, self.recommended]))
        needed += self._with_outcome("undecided")
        for first, order in self.tried.models.items():
            untried = (level for level in order.candidates if level not in self.tried.sentences)
            needed += () if self.is_behind(first) else untried
        rivals = (
            each.rival for c in needed if c in self.tried.sentences for each in self._unsettled(c)
        )
        return [*needed, *rivals]

    def is_behind(self, candidate: C) -> bool:
        """It is shown not to be the answer, or more sentences would hardly make it that."""
        found = self.tried.findings[candidate]
        return found.worst.outcome in ("beyond", "breaks") or any(
            is_hopeless(each.evidence.losses, self._schedule, found.risk, self._margin)
            for each in self._unsettled(candidate)
        )

    def _with_outcome(self, outcome: verdict.Outcome) -> list[C]:
        return [c for c, found in self.tried.findings.items() if found.worst.outcome == outcome]

    def _greatest_loss(self, candidate: C) -> float:
        return max((each.finding.loss for each in self.tried.comparisons[candidate]), default=0)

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
        if candidate is None or self.tried.baseline is None:
            return None
        if candidate not in self.tried.sentences:
            return Step(candidate, self._schedule.counts[0])
        strongest = max(self._unsettled(candidate), key=lambda each: each.finding.loss)
        rivals = (other for other in (self.tried.baseline, strongest.rival) if other != candidate)
        count = self._schedule.after(strongest.sentences)
        return Step(candidate, count, tuple(dict.fromkeys(rivals)))

    def expected_sentences(self) -> dict[C, int]:
        """How many each of those that have work left will probably have had in the end."""
        if not (step := self.next_step()):
            return {}
        found = self.tried.findings.get(step.candidate)
        count = likely_end(
            found.worst if found else None, step.sentences, self._schedule, self._margin
        )
        rivals = step.rivals or filter(None, [self.tried.baseline])
        return dict.fromkeys([step.candidate, *rivals], count)

    def _unsettled(self, candidate: C) -> list[Comparison[C]]:
        return [
            each for each in self.tried.comparisons[candidate] if each.finding.outcome != "within"
        ]

    def _contenders(self) -> list[C]:
        """First some answer is needed, and only then a smaller one."""
        if self.recommended is None:
            return sorted(self.tried.findings, key=self._greatest_loss)
        return sorted(self._smaller_contenders(), key=self._size)

    def _smaller_contenders(self) -> Iterator[C]:
        """Each model's next one."""
        shown = self._with_outcome("within")
        for first, order in self.tried.models.items():
            if self._is_wanted(first):
                yield first
            elif not self.is_behind(first) and self.could_show_a_level(first):
                to_try = order.to_try(shown, self._is_wanted, misses=1)
                yield from islice(filter(self._is_open, to_try), 1)

    def _is_open(self, candidate: C) -> bool:
        if candidate not in self.tried.sentences:
            return True
        counts = [each.sentences for each in self._unsettled(candidate)]
        if not counts or self._schedule.limit in counts:
            return False
        # With nothing shown, the bound of the likely answer is what there is to give.
        is_likely = self.recommended is None and self._seems_within(candidate)
        return self.tried.findings[candidate].worst.outcome == "undecided" and (
            is_likely or not self.is_behind(candidate)
        )

    def could_show_a_level(self, first: C) -> bool:
        """Not if the set is too small even for translations that equal the first level's."""
        same = self._rules.compare(first, first, self._schedule.counts[0])
        return could_be_shown(same, self._schedule, self.tried.findings[first].risk, self._margin)
