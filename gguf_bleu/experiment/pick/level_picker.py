"""Picking among the levels of one model, against a precise level as the baseline."""

from collections.abc import Iterator
from contextlib import suppress

from gguf_bleu.engine.footprint import Shape
from gguf_bleu.errors import InputError, TooLargeError
from gguf_bleu.events import Note
from gguf_bleu.experiment import machine
from gguf_bleu.experiment.backends import Description
from gguf_bleu.experiment.pick import baselines, tuned_levels
from gguf_bleu.experiment.pick.memory import exact_shape, nothing_fits, scaled_shape
from gguf_bleu.experiment.pick.picker import NOT_REACHED, TOO_LARGE, Picker, SearchSetup
from gguf_bleu.experiment.pick.search import Search, Step
from gguf_bleu.results import caveats
from gguf_bleu.results.result import Preview, Stop, Untried
from gguf_bleu.results.verdict import MemoryBudget, SearchState
from gguf_bleu.runs.labels import level_label
from gguf_bleu.runs.schema import InterimAnalysis
from gguf_bleu.text import listed, roughly, size_up
from gguf_bleu.weights import calibration, ladder, supply
from gguf_bleu.weights.candidates import Candidate
from gguf_bleu.weights.requirements import Requirements, tuning_seconds


class _CannotTranslateError(Exception):
    pass


class LevelPicker(Picker):
    def __init__(
        self, setup: SearchSetup, available: baselines.Levels, memory: MemoryBudget | None
    ) -> None:
        self._candidates, self._named = available.candidates, available.named
        self._tuned = available.tuned
        every = available.every(setup.settings.tune)
        infos = [setup.experiment.jobs(candidate)[0][0].info for candidate in every]
        labels = [level_label(str(c.level), i.tuned_for) for c, i in zip(every, infos, strict=True)]
        super().__init__(setup, dict(zip(every, labels, strict=True)))
        self.memory = memory
        self._baseline, self._baseline_sentences = self._candidates[0], 0
        self._search: Search[Candidate] = Search([], self.margin, self.schedule)
        self._tuned_search: Search[Candidate] = Search([], self.margin, self.schedule)
        self._has_nothing_to_tune = False
        if not memory and (warning := caveats.on_small_set(self.schedule.limit, self.scorings[0])):
            self._emit(Note(warning))

    def run(self) -> None:
        self._refuse_if_nothing_can_fit()
        with suppress(_CannotTranslateError):  # the verdict says why
            self._start_with_baseline()
            while step := self._search.next_step():
                self._take(step)
            if self.settings.tune:
                self._try_tuned_levels()

    def previews(self) -> list[Preview]:
        self._refuse_if_nothing_can_fit()
        baseline = next(self._baselines())
        description = self._executor.known(self._new_jobs(baseline.uncalibrated)[0])
        self._settle_prompt(baseline, description, self.labels)
        self._plan_search(baseline, description)
        # What fits depends on the baseline's file.
        first = self._search.start if description or not self.memory else None
        return list(map(self._preview, filter(None, [baseline, first])))

    def analyses(self) -> dict[Candidate, InterimAnalysis]:
        if not self._baseline_sentences:
            return {}
        total = self.schedule.total
        found = {self._baseline: InterimAnalysis(self._baseline_sentences, None, total)}
        for candidate, search in self._tried.items():
            evidence = search.evidence[candidate]
            found[candidate] = InterimAnalysis(evidence.sentences, evidence.share, total)
        return found

    def untried(self, stopped_by: Stop | None) -> list[Untried]:
        """Those that were named, or that turned out to be out of the question."""
        tried = self.analyses()
        return [
            Untried(label, self._file_size(other), self.excluded.get(other, NOT_REACHED))
            for other, label in self.labels.items()
            if other not in tried and (other in self._named or other in self.excluded)
        ]

    def state(self, stopped_by: Stop | None) -> SearchState:
        start = self.labels[self._search.start] if self._search.start else ""
        suggests = not stopped_by and self._may_suggest_tuning
        tunable = [self.labels[stock] for stock in self._tuned] if suggests else []
        return SearchState(stopped_by, self.memory, self.settings.context, start, tunable=tunable)

    def notes(self) -> list[str]:
        notes, name = [], self.labels[self._baseline]
        if not baselines.is_nearly_lossless(self._baseline):
            notes.append(
                f"The baseline {name} has a loss of its own, which these figures leave out."
            )
        if self._has_nothing_to_tune:
            notes.append("No level was tuned, as none could have been shown to be a better answer.")
        return notes

    def _is_indispensable(self, candidate: Candidate) -> bool:
        return candidate == self._baseline

    def _calibration_translator(self, candidate: Candidate) -> Candidate:
        return self._baseline

    @property
    def _tried(self) -> dict[Candidate, Search[Candidate]]:
        """From the largest down, each with its search. A tuned level follows its stock one."""
        found = {c: search for search in (self._search, self._tuned_search) for c in search.tried}
        return {candidate: found[candidate] for candidate in self.labels if candidate in found}

    # Choosing the baseline and the candidates

    def _baselines(self) -> Iterator[Candidate]:
        placement = self.experiment.pairs[0].recipes[0].placement
        room = self.memory.size if self.memory else None
        return baselines.in_order(self._candidates, self._named, self._executor, placement, room)

    def _start_with_baseline(self) -> None:
        for baseline in self._baselines():
            try:
                self._baseline = baseline
                self._settle_prompt(baseline, self._describe_origin(baseline), self.labels)
                self._plan_search(baseline, self._obtain(baseline))
                if first := self._search.next_step():
                    self._executor.prefetch(self._new_jobs(first.candidate))
                self._advance([baseline], self.schedule.counts[0])
                self._check_baseline(self.schedule.counts[0])
                return
            except TooLargeError:
                if baseline == self._candidates[-1]:
                    raise

    def _describe_origin(self, baseline: Candidate) -> Description:
        """A calibrated file needs the prompt, so that is read off the one that it is made from."""
        origin = baseline.uncalibrated
        if origin != baseline and not self.settings.ray:  # it need not fit, as it is not run
            Requirements([origin], self.experiment.weights, self._emit).announce()
            supply.obtain(origin, self.experiment.weights, self._emit)
        return self._describe(self._new_jobs(origin)[0])

    def _plan_search(self, baseline: Candidate, description: Description | None) -> None:
        self._baseline, memory = baseline, self.memory
        above = self._candidates[: self._candidates.index(baseline)]
        self.excluded = {candidate: TOO_LARGE for candidate in above if candidate in self._named}
        below = baselines.below(baseline, self._candidates, self._named, keeps_all=bool(memory))
        start = ladder.nearest_to_usual(below)
        if memory and description:
            below = self._fitting(below, description, memory)
            start = next(iter(below), None)
        named = [candidate for candidate in below if candidate in self._named]
        tuned = [self._tuned[c] for c in below if c in self._tuned and self.settings.tune]
        share = tuned_levels.SHARE if tuned else 1.0
        self._search = Search(below, self.margin, self.schedule, start, named, not memory, share)
        others = listed(self.labels[candidate] for candidate in below) or "nothing"
        self._emit(Note(f"Baseline: {self.labels[baseline]}. Candidates: {others}"))
        if tuned:
            if description and not self.settings.ray:
                self._require_memory_to_tune(description)
            time = roughly(tuning_seconds(tuned[0]))
            self._emit(Note(f"Tuned levels follow. Each will take {time} to make."))

    def _require_memory_to_tune(self, baseline: Description) -> None:
        try:
            calibration.require_memory(self._baseline.name, baseline.outline.shape, True)
        except TooLargeError as error:  # a smaller baseline would not help
            raise InputError(str(error)) from None

    @property
    def _may_suggest_tuning(self) -> bool:
        if self.settings.tune or self._tuned.keys().isdisjoint(self._search.tried):
            return False
        return tuned_levels.are_worth_suggesting(self._search, self.experiment.calibration_count)

    def _try_tuned_levels(self) -> None:
        stock = self._search
        self._tuned_search = tuned = tuned_levels.search_after(stock, self._tuned)
        self._has_nothing_to_tune = not tuned.candidates
        while step := tuned.next_step() or tuned_levels.step_to_tell_apart(stock, tuned):
            self._take(step)

    # The memory budget

    def _refuse_if_nothing_can_fit(self) -> None:
        smallest = min(self._candidates, key=lambda candidate: candidate.size)
        # The size of a level that is made from a checkpoint is only an estimate.
        if self.memory and not smallest.is_made and smallest.size > self.memory.size:
            raise nothing_fits(self.memory, self.labels[smallest], smallest.size)

    def _expected_shape(self, candidate: Candidate, baseline: Description) -> Shape:
        shape = exact_shape(candidate, self.experiment.weights, self._emit)
        return baseline.as_run(shape or scaled_shape(candidate, baseline.outline))

    def _fits(self, candidate: Candidate, shape: Shape, memory: MemoryBudget) -> bool:
        memory.needs[self.labels[candidate]] = machine.chat_memory(shape, memory.context)
        return memory.holds(self.labels[candidate])

    def _exclude_for_size(self, candidate: Candidate, memory: MemoryBudget) -> None:
        self.excluded[candidate] = f"needs {size_up(memory.needs[self.labels[candidate]])}"

    def _fitting(
        self, candidates: list[Candidate], baseline: Description, memory: MemoryBudget
    ) -> list[Candidate]:
        """If the baseline fits, only the named ones matter."""
        if self._fits(self._baseline, baseline.shape, memory):
            candidates = [candidate for candidate in candidates if candidate in self._named]
        fitting = []
        for candidate in candidates:
            if self._fits(candidate, self._expected_shape(candidate, baseline), memory):
                fitting.append(candidate)
            elif candidate in self._named:
                self._exclude_for_size(candidate, memory)
        if not any(map(memory.holds, memory.needs)):
            raise nothing_fits(memory, *min(memory.needs.items(), key=lambda item: item[1]))
        return fitting

    # A step of the search

    def _take(self, step: Step[Candidate]) -> None:
        candidate, count = step.candidate, step.sentences
        search = self._search if candidate in self._search.candidates else self._tuned_search
        with self._containing_failure(candidate):
            self._admit(candidate)
        if candidate not in self.excluded:
            self._advance([self._baseline, candidate], count)
        if candidate in self.excluded:
            search.drop(candidate)
            return
        self._check_baseline(count)
        self._add_references(self._baseline, candidate, count)
        evidence = self._compare(self._baseline, candidate, count)
        info = self._descriptions[candidate].info
        search.record(candidate, info.size, evidence, bool(info.tuned_for))
        found = ((c, s.evidence[c].sentences, s.findings[c]) for c, s in self._tried.items())
        expected = search.expected_sentences()
        expected[self._baseline] = max(expected.values(), default=0)
        self._report(found, candidate, expected)

    def _admit(self, candidate: Candidate) -> None:
        """Get its file, which tells for certain whether it fits."""
        if candidate in self.jobs:
            return
        needed = [*self._search.still_needed(), *self._tuned_search.still_needed()]
        self.keep_only([self._baseline, candidate, *needed])
        description = self._obtain(candidate)
        if (
            description
            and self.memory
            and not self._fits(candidate, description.shape, self.memory)
        ):
            self._exclude_for_size(candidate, self.memory)

    def _check_baseline(self, count: int) -> None:
        """One that does translate gets its references, if those are sampled."""
        if count <= self._baseline_sentences:
            return
        if translates := not self._why_no_translator(self._baseline, count):
            self._add_references(self._baseline, self._baseline, count)
        self._baseline_sentences = count
        if not translates:
            raise _CannotTranslateError
