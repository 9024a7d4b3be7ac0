"""Picking among several models, each at the levels that fit."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

from gguf_bleu.engine.placement import SizedPlan
from gguf_bleu.events import Note
from gguf_bleu.experiment import machine
from gguf_bleu.experiment.jobs import with_files
from gguf_bleu.experiment.pick import announcement
from gguf_bleu.experiment.pick.memory import nothing_fits
from gguf_bleu.experiment.pick.model_levels import ModelLevels
from gguf_bleu.experiment.pick.model_search import ModelSearch
from gguf_bleu.experiment.pick.picker import FAILED, NOT_REACHED, TOO_LARGE, Picker, SearchSetup
from gguf_bleu.experiment.pick.search import Step
from gguf_bleu.experiment.pick.speed import SpeedForecast
from gguf_bleu.results import caveats
from gguf_bleu.results.result import Preview, Stop, Untried
from gguf_bleu.results.verdict import AcrossModels, MemoryBudget, SearchState
from gguf_bleu.runs.labels import full_labels
from gguf_bleu.runs.schema import InterimAnalysis
from gguf_bleu.text import size_up
from gguf_bleu.weights import ladder
from gguf_bleu.weights.candidates import Candidate

_TOO_SLOW, _NO_TRANSLATOR = "too slow", "does not translate"
_MOST_FAILURES = 2  # one file may be damaged, but a second failure is the model's


class ModelPicker(Picker):
    memory: MemoryBudget

    def __init__(
        self, setup: SearchSetup, ladders: Sequence[list[Candidate]], memory: MemoryBudget
    ) -> None:
        every = [candidate for candidates in ladders for candidate in candidates]
        infos = [setup.experiment.jobs(candidate)[0][0].info for candidate in every]
        super().__init__(setup, dict(zip(every, full_labels(infos), strict=True)))
        self.memory = memory
        self._placement = self.experiment.pairs[0].recipes[0].placement
        cache, weights = self._placement.kv_cache, self.experiment.weights
        self._models = [ModelLevels(each, memory, cache, weights, self._emit) for each in ladders]
        self._model_of = {c: model for model in self._models for c in model.candidates}
        self._search = ModelSearch(self.margin, self.schedule, self._size, self._compare)
        self._forecast = SpeedForecast()
        self._diagnoses: dict[Candidate, str] = {}
        self._planned: dict[ModelLevels, list[Candidate]] = {}
        """The models that are still to be started, with the levels that each may be tried at."""

    def run(self) -> None:
        self._plan()
        self._executor.run_all([(m.name, partial(self._start, m)) for m in self._planned])
        while step := self._search.next_step():
            self._take(step)

    def previews(self) -> list[Preview]:
        self._plan()
        for model, (first, *_) in self._planned.items():
            job = self._new_jobs(first.uncalibrated)[0]
            self._settle_prompt(first, self.session.source_of(job).known(job), model.candidates)
        return [self._preview(first) for first, *_ in self._planned.values()]

    # Before any download

    def _plan(self) -> None:
        """The smallest models go first, so that a search which is stopped has some answer."""
        planned = {}
        for model in self._models:
            with self._containing_failure(model.candidates[-1], model.name):
                model.read_published_outline()
                if first := model.best_fitting:
                    planned[model] = [first, *self._below(first)]
        if not planned and not self.excluded:
            smallest = min((model.candidates[-1] for model in self._models), key=self._need)
            raise nothing_fits(self.memory, self.labels[smallest], self._need(smallest))
        self._planned = dict(sorted(planned.items(), key=lambda item: item[1][0].size))
        self._announce()

    def _below(self, first: Candidate) -> list[Candidate]:
        return self._model_of[first].below(first, keeps_all=bool(self.settings.quants))

    def _announce(self) -> None:
        notes = list(announcement.lines(self._planned, self.memory))
        if self.settings.min_speed and any(candidate.server for candidate in self.labels):
            notes.append("A server's speed is not measured, so --min-speed does not apply to it.")
        if warning := caveats.on_small_set(self.schedule.limit, self.scorings[0]):
            notes.append(f"{warning} Models that are far apart can still be told apart.")
        for note in notes:
            self._emit(Note(note))

    # Each model's first level

    def _start(self, model: ModelLevels) -> None:
        """Have the best of its levels that fits and works translate. On a cluster, in a thread."""
        if self._has_shape(model):
            working = filter(self._translates_first_sentences, self._to_start(model))
            model.first = next(working, None)
        with self._scoring_lock:
            if model.first:
                self._enter(model.first)
            del self._planned[model]
            self._discard_unneeded()

    def _has_shape(self, model: ModelLevels) -> bool:
        """A checkpoint is downloaded and converted for that, which can fail."""
        if origin := model.origin:
            with self._containing_failure(model.candidates[-1], model.name):
                model.outline = self._describe(self._new_jobs(origin)[0]).outline
        return not model.origin

    def _enter(self, first: Candidate) -> None:
        """Its model joins the search, if it translates."""
        if diagnosis := self._why_no_translator(first, self.schedule.counts[0]):
            self.excluded[first], self._diagnoses[first] = _NO_TRANSLATOR, diagnosis
            self._emit(Note(f"{self.labels[first]} {diagnosis}"))
            return
        smaller = self._below(first)
        self._search.add_model(first, smaller, ladder.nearest_to_usual(smaller))
        self._report_bounds(first)

    def _to_start(self, model: ModelLevels) -> Iterator[Candidate]:
        """Its best level that fits. If that is too slow or fails, then the usual smaller ones."""
        first = model.best_fitting
        for level in (first, *self._below(first)) if first else ():
            if [*map(self.excluded.get, model.candidates)].count(FAILED) < _MOST_FAILURES:
                yield level

    def _translates_first_sentences(self, candidate: Candidate) -> bool:
        if self._admit(candidate):
            self._prefetch_next_model(self._model_of[candidate])
            for _, translate in self._tasks(candidate, self.schedule.counts[0]):
                translate()
            self._measure_speed(candidate)
        return candidate not in self.excluded

    def _prefetch_next_model(self, present: ModelLevels) -> None:
        """Not with `--min-speed`, which may yet spare its download."""
        if not self.settings.min_speed:
            waiting = (first for m, (first, *_) in list(self._planned.items()) if m is not present)
            self._executor.prefetch(with_files(self._new_jobs(first)[0] for first in waiting))

    # Admitting a candidate

    def _admit(self, candidate: Candidate) -> bool:
        """Get its file, which tells for certain whether it fits, and how fast it is."""
        if candidate not in self.jobs and candidate not in self.excluded:
            with self._containing_failure(candidate):
                self._require_speed(candidate, self._speed_at_best(candidate))
                if candidate not in self.excluded:
                    self._obtain_within_budgets(candidate)
        return candidate not in self.excluded

    def _obtain_within_budgets(self, candidate: Candidate) -> None:
        model, label = self._model_of[candidate], self.labels[candidate]
        self._discard_unneeded(candidate)
        if not model.first:
            description = self._describe(self._new_jobs(candidate.uncalibrated)[0])
            self._settle_prompt(candidate, description, model.candidates)
        if not (obtained := self._obtain(candidate)) or candidate.server:
            return
        self.memory.needs[label] = machine.chat_memory(obtained.shape, self.memory.context)
        if not self.memory.holds(label):
            self.excluded[candidate] = TOO_LARGE
        elif self.settings.min_speed:
            self._measure_speed(candidate)
            if (speed := self.speeds.get(label)) and (sized := self._chat_plan(candidate)):
                self._forecast.learn(model, sized, speed)
            self._require_speed(candidate, speed or 0)

    def _chat_plan(self, candidate: Candidate) -> SizedPlan | None:
        if not (shape := self._model_of[candidate].shape(candidate)):
            return None
        here, context = self._executor.machine, self.memory.context
        return machine.chat_plan(candidate, shape, here, context, self._placement)

    def _speed_at_best(self, candidate: Candidate) -> float:
        if not (self.settings.min_speed and (sized := self._chat_plan(candidate))):
            return math.inf
        return self._forecast.at_best(self._model_of[candidate], sized)

    def _require_speed(self, candidate: Candidate, tokens_per_second: float) -> None:
        if tokens_per_second < (self.settings.min_speed or 0):
            self.excluded.setdefault(candidate, _TOO_SLOW)

    def _need(self, candidate: Candidate) -> int:
        needs, label = self.memory.needs, self.labels[candidate]
        return needs.get(label) or self._model_of[candidate].need(candidate)

    def _size(self, candidate: Candidate) -> tuple[float, ...]:
        """A file is preferred to a server, whose size is unknown."""
        return (math.inf,) if candidate.server else (self._need(candidate), candidate.size)

    def _discard_unneeded(self, *next_needed: Candidate) -> None:
        if self.settings.discard:
            with self._scoring_lock:
                waiting = (
                    candidate
                    for levels in list(self._planned.values())
                    for candidate in levels
                    if candidate not in self.excluded
                )
                self.keep_only([*next_needed, *self._search.still_needed(), *waiting])

    # The later steps

    def _take(self, step: Step[Candidate]) -> None:
        candidates = [step.candidate, *step.rivals]
        self._advance(list(filter(self._admit, candidates)), step.sentences)
        if failed := [candidate for candidate in candidates if candidate in self.excluded]:
            for candidate in failed:
                self._search.drop(candidate)
        else:
            self._search.record(candidates, step.sentences)
            self._report_bounds(step.candidate)

    def _report_bounds(self, latest: Candidate) -> None:
        tried = self._search.tried
        if len(tried.findings) > 1:
            found = ((c, tried.sentences[c], f.worst) for c, f in tried.findings.items())
            unstarted = {levels[0]: self.schedule.counts[0] for levels in self._planned.values()}
            self._report(found, latest, unstarted | self._search.expected_sentences())

    # What it has found

    def analyses(self) -> dict[Candidate, InterimAnalysis]:
        tried = self._search.tried
        if not (baseline := tried.baseline):
            return {}
        others = (c for c in self.labels if c in tried.findings and c != baseline)
        shares = {baseline: None, **{other: tried.shares[other] for other in others}}
        return {
            candidate: InterimAnalysis(tried.sentences[candidate], share, self.schedule.total)
            for candidate, share in shares.items()
        }

    def untried(self, stopped_by: Stop | None) -> list[Untried]:
        return [
            Untried(
                label=label,
                size=candidate.size,
                reason=self._reason(candidate, is_stopped=stopped_by is not None),
                model=candidate.name,
                quant=candidate.level,
                memory=self._known_need(candidate),
            )
            for candidate, label in self.labels.items()
            if candidate not in self._search.tried.findings
        ]

    def _known_need(self, candidate: Candidate) -> int | None:
        return self._need(candidate) if self._model_of[candidate].shape(candidate) else None

    def _reason(self, candidate: Candidate, is_stopped: bool = False) -> str:
        model = self._model_of[candidate]
        if candidate in self.excluded:
            return self.excluded[candidate]
        if self._need(candidate) > self.memory.size:
            return TOO_LARGE
        if model in self._planned:
            return NOT_REACHED
        first, search = model.first, self._search
        if not first or first not in search.tried.findings:
            return self.excluded.get(first or model.candidates[-1], FAILED)
        if search.is_behind(first):
            return "behind"
        if is_stopped:
            return NOT_REACHED
        is_possible = search.recommended and search.could_show_a_level(first)
        return "not needed" if is_possible else "too few sentences"

    def _why_left_out(self, model: ModelLevels) -> str:
        """For a model that has no level in the result."""
        smallest = model.candidates[-1]
        if model in self._planned:
            return f"{model.name} was not reached."
        if model.first in self._diagnoses:
            diagnosis = self._diagnoses[model.first]
            if self._search.tried.findings:  # its advice is needed only if no model translates
                diagnosis = diagnosis.partition(". ")[0] + "."
            return f"{self.labels[model.first]} {diagnosis}"
        reasons = {self._reason(candidate) for candidate in model.candidates}
        if _TOO_SLOW in reasons:
            fastest = max(self.speeds.get(self.labels[level]) or 0 for level in model.candidates)
            if not fastest:
                return f"{model.name} would be too slow here, and was not measured."
            return (
                f"{model.name} is too slow: it writes at most {fastest:.1f} tokens a second here."
            )
        if reasons == {TOO_LARGE}:
            need = ("" if self._known_need(smallest) else "over ") + size_up(self._need(smallest))
            return f"{model.name} does not fit: its smallest level needs {need}."
        if copies := [reason for reason in reasons if reason.startswith("same as")]:
            return f"{model.name} is the {min(copies)}."
        return f"{model.name} could not be run."

    def state(self, stopped_by: Stop | None) -> SearchState:
        search, labels = self._search, self.labels
        left_out = (m for m in self._models if m.first not in search.tried.findings)
        across = AcrossModels(
            findings={
                labels[candidate]: found for candidate, found in search.tried.findings.items()
            },
            recommended=labels[search.recommended] if search.recommended else None,
            likely=labels[search.likely] if search.likely else None,
            has_reached_all=not self._planned,
            left_out=list(map(self._why_left_out, left_out)),
        )
        return SearchState(stopped_by, self.memory, self.settings.context, across_models=across)
