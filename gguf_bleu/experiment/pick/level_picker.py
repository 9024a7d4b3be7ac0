"""Picking among the levels of one model, against a precise level as the baseline."""

from collections.abc import Iterator
from contextlib import suppress

from gguf_bleu.engine.footprint import Shape
from gguf_bleu.errors import TooLargeError
from gguf_bleu.events import Note
from gguf_bleu.experiment import machine
from gguf_bleu.experiment.backends import Description
from gguf_bleu.experiment.pick import baselines
from gguf_bleu.experiment.pick.memory import exact_shape, nothing_fits, scaled_shape
from gguf_bleu.experiment.pick.picker import NOT_REACHED, TOO_LARGE, Picker, SearchSetup
from gguf_bleu.experiment.pick.search import Search, Step
from gguf_bleu.results import caveats
from gguf_bleu.results.result import Preview, Stop, Untried
from gguf_bleu.results.verdict import MemoryBudget, SearchState
from gguf_bleu.runs.schema import InterimAnalysis
from gguf_bleu.text import listed, size_up
from gguf_bleu.weights import ladder
from gguf_bleu.weights.candidates import Candidate


class _CannotTranslateError(Exception):
    pass


class LevelPicker(Picker):
    def __init__(self, setup: SearchSetup, model: str, memory: MemoryBudget | None) -> None:
        prefers_bf16 = setup.session.executor.runs_bf16_faster()
        self._candidates, self._named = baselines.available(
            model, setup.settings, setup.experiment.weights, prefers_bf16
        )
        super().__init__(setup, {candidate: str(candidate.level) for candidate in self._candidates})
        self.memory = memory
        self._baseline, self._baseline_sentences = self._candidates[0], 0
        self._search: Search[Candidate] = Search([], self.margin, self.schedule)
        if not memory and (warning := caveats.on_small_set(self.schedule.limit, self.scorings[0])):
            self._emit(Note(warning))

    def run(self) -> None:
        self._refuse_if_nothing_can_fit()
        with suppress(_CannotTranslateError):  # the verdict says why
            self._start_with_baseline()
            while step := self._search.next_step():
                self._take(step)

    def previews(self) -> list[Preview]:
        self._refuse_if_nothing_can_fit()
        baseline = next(self._baselines())
        description = self._executor.known(self._new_jobs(baseline)[0])
        self._settle_prompt(baseline, description, self._candidates)
        self._plan_search(baseline, description)
        # What fits depends on the baseline's file.
        first = self._search.start if description or not self.memory else None
        return list(map(self._preview, filter(None, [baseline, first])))

    def analyses(self) -> dict[Candidate, InterimAnalysis]:
        if not self._baseline_sentences:
            return {}
        total = self.schedule.total
        found = {self._baseline: InterimAnalysis(self._baseline_sentences, None, total)}
        for candidate in self._search.tried:
            evidence = self._search.evidence[candidate]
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
        return SearchState(stopped_by, self.memory, self.settings.context, start)

    def notes(self) -> list[str]:
        if baselines.is_nearly_lossless(self._baseline):
            return []
        name = self.labels[self._baseline]
        return [f"The baseline {name} has a loss of its own, which these figures leave out."]

    def _is_indispensable(self, candidate: Candidate) -> bool:
        return candidate == self._baseline

    # Choosing the baseline and the candidates

    def _baselines(self) -> Iterator[Candidate]:
        placement = self.experiment.pairs[0].recipes[0].placement
        room = self.memory.size if self.memory else None
        return baselines.in_order(
            self._candidates, self._named, self._executor.machine, placement, room
        )

    def _start_with_baseline(self) -> None:
        for baseline in self._baselines():
            try:
                description = self._describe(self._new_jobs(baseline)[0])
                self._settle_prompt(baseline, description, self._candidates)
                self._plan_search(baseline, self._obtain(baseline))
                if first := self._search.next_step():
                    self._executor.prefetch(self._new_jobs(first.candidate))
                self._advance([baseline], self.schedule.counts[0])
                self._check_baseline(self.schedule.counts[0])
                return
            except TooLargeError:
                if baseline == self._candidates[-1]:
                    raise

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
        self._search = Search(below, self.margin, self.schedule, start, named, not memory)
        others = listed(self.labels[candidate] for candidate in below) or "nothing"
        self._emit(Note(f"Baseline: {self.labels[baseline]}. Candidates: {others}"))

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
        candidate, count, search = step.candidate, step.sentences, self._search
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
        search.record(candidate, self._descriptions[candidate].info.size, evidence)
        found = ((c, search.evidence[c].sentences, search.findings[c]) for c in search.tried)
        self._report(found, candidate)

    def _admit(self, candidate: Candidate) -> None:
        """Get its file, which tells for certain whether it fits."""
        if candidate in self.jobs:
            return
        self.keep_only([self._baseline, candidate, *self._search.still_needed()])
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
