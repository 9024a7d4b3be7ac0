"""What both kinds of search do with real models: get a file, translate with it, and compare it."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

from gguf_bleu import events
from gguf_bleu.errors import Error, TooLargeError
from gguf_bleu.events import Bound, Bounds, Note
from gguf_bleu.experiment import prompt_choice, without_references
from gguf_bleu.experiment.backends import Description
from gguf_bleu.experiment.design import Experiment
from gguf_bleu.experiment.executors import Task
from gguf_bleu.experiment.jobs import Job
from gguf_bleu.experiment.pick.time_budget import TimeBudget
from gguf_bleu.experiment.sampled_references import ReferenceSampler
from gguf_bleu.experiment.session import Session
from gguf_bleu.results import of_runs
from gguf_bleu.results.result import Failure, Preview, Stop, Untried
from gguf_bleu.results.scoring import Scoring
from gguf_bleu.results.verdict import MemoryBudget, SearchState
from gguf_bleu.runs.labels import pair_label
from gguf_bleu.runs.run import Run
from gguf_bleu.runs.schema import InterimAnalysis
from gguf_bleu.scoring.sequential import Schedule
from gguf_bleu.scoring.verdict import Evidence, Finding
from gguf_bleu.settings import PickSettings
from gguf_bleu.weights import supply
from gguf_bleu.weights.candidates import Candidate
from gguf_bleu.weights.hub import ModelChangedError

TOO_LARGE, FAILED, NOT_REACHED = "too large", "failed", "not reached"


@dataclass(frozen=True, kw_only=True)
class SearchSetup:
    """All that a search has to work with, but its candidates."""

    settings: PickSettings
    experiment: Experiment
    session: Session
    scorings: Sequence[Scoring]
    schedule: Schedule
    time_budget: TimeBudget


def _seconds_for_sentence(run: Run) -> float:
    """At the pace that it has had. 0 if that is not known."""
    tokens = sum(row.tokens for row in run.rows.values())
    if not (tokens and run.cost.tokens):
        return 0
    return tokens / len(run.rows) * run.cost.seconds / run.cost.tokens


class Picker(ABC):
    """It carries out a search. All that it has found stays in its attributes, however it is stopped."""

    memory: MemoryBudget | None

    def __init__(self, setup: SearchSetup, labels: dict[Candidate, str]) -> None:
        """`labels` has every candidate."""
        self.settings, self.experiment = setup.settings, setup.experiment
        self.session, self.scorings, self.schedule = setup.session, setup.scorings, setup.schedule
        self._time_budget, self.labels = setup.time_budget, labels
        self._executor, self._emit = setup.session.executor, setup.session.emit
        self.margin = setup.scorings[0].margin
        self.jobs: dict[Candidate, list[Job]] = {}
        """Those that have been obtained, each with a job for every language pair."""
        self.runs: dict[Job, Run] = {}
        self.speeds: dict[str, float | None] = {}
        self.failures: list[Failure] = []
        self.excluded: dict[Candidate, str] = {}
        """Why each is out of the question."""
        self._descriptions: dict[Candidate, Description] = {}
        self._experiments: dict[Candidate, Experiment] = {}
        """For each whose prompt has been settled."""
        self._sampler = ReferenceSampler(self.session)
        self._loaded: Candidate | None = None
        self._has_worked = False
        self._scoring_lock = threading.RLock()
        """On a cluster, one task may score while others translate."""

    @abstractmethod
    def run(self) -> None: ...

    @abstractmethod
    def previews(self) -> list[Preview]:
        """Of the candidates that would be tried first."""

    @abstractmethod
    def analyses(self) -> dict[Candidate, InterimAnalysis]:
        """The last of each candidate that has been tried, with the baseline first."""

    @abstractmethod
    def untried(self, stopped_by: Stop | None) -> list[Untried]: ...

    @abstractmethod
    def state(self, stopped_by: Stop | None) -> SearchState: ...

    def notes(self) -> list[str]:
        return []

    def _is_indispensable(self, candidate: Candidate) -> bool:
        return False

    def _calibration_translator(self, candidate: Candidate) -> Candidate:
        """The one that translates its calibration text, if that has no references."""
        return candidate

    def keep_only(self, candidates: Iterable[Candidate]) -> None:
        self.session.keep_only([self._new_jobs(candidate)[0] for candidate in candidates])

    def _file_size(self, candidate: Candidate) -> int:
        """An estimate only if it is to be made from a file that has not been here."""
        outline = supply.foreseen(candidate, self.experiment.weights, self._emit)
        return outline.size if outline else candidate.size

    def _new_jobs(self, candidate: Candidate) -> list[Job]:
        (jobs,) = self._experiments.get(candidate, self.experiment).jobs(candidate)
        return jobs

    def _describe(self, job: Job) -> Description:
        if not self.session.source_of(job).known(job):
            self._time_budget.require()
        return self.session.describe(job)

    def _settle_prompt(
        self, candidate: Candidate, description: Description | None, levels: Iterable[Candidate]
    ) -> None:
        """All those levels get the prompt that suits this one."""
        experiment = prompt_choice.suited_to(candidate, description, self.experiment, self._emit)
        self._experiments |= dict.fromkeys(levels, experiment)

    def _preview(self, candidate: Candidate) -> Preview:
        job = self._new_jobs(candidate)[0]
        return self.session.source_of(job).preview(job, self.labels[candidate])

    @contextmanager
    def _containing_failure(self, candidate: Candidate, name: str = "") -> Iterator[None]:
        """The search goes on without a candidate that fails. `name` takes the place of its label."""
        try:
            yield
        except Error as error:
            if self._is_indispensable(candidate) or isinstance(error, ModelChangedError):
                raise
            if isinstance(error, TooLargeError):
                self.excluded[candidate] = TOO_LARGE
            elif candidate not in self.excluded:
                self.excluded[candidate] = FAILED
                self.failures.append(failure := Failure(name or self.labels[candidate], str(error)))
                self._emit(Note(f"{failure.label} failed: {error}"))

    def _obtain(self, candidate: Candidate) -> Description | None:
        """Get its file. None if that turns out to be another candidate's."""
        if candidate.is_calibrated:
            experiment = self._experiments.get(candidate, self.experiment)
            translators = [self._calibration_translator(candidate).uncalibrated]
            experiment = without_references.with_calibration(experiment, translators, self.session)
            self._experiments[candidate] = experiment
        jobs = self._new_jobs(candidate)
        description = self._describe(jobs[0])
        for other, of_other in list(self._descriptions.items()):
            if other != candidate and of_other.run_id == description.run_id:
                self.excluded[candidate] = f"same as {self.labels[other]}"
                return None
        self.jobs[candidate], self._descriptions[candidate] = jobs, description
        return description

    def _tasks(self, candidate: Candidate, count: int) -> Iterator[Task]:
        """Those that translate what it lacks of the first so many sentences, in every pair."""
        jobs = self.jobs[candidate]
        for pair, job in enumerate(jobs):
            if not (job in self.runs and self.runs[job].has_first(count)):
                name = pair_label(self.labels[candidate], job.test_set, len(jobs))
                yield name, partial(self._run_job, job, pair, count, name)

    def _advance(self, candidates: Iterable[Candidate], count: int) -> None:
        """On a cluster they all translate at once. Here, whichever is loaded goes first."""
        in_order = sorted(candidates, key=lambda candidate: candidate != self._loaded)
        self._executor.run_all([task for each in in_order for task in self._tasks(each, count)])
        for candidate in in_order:
            self._measure_speed(candidate)

    def _measure_speed(self, candidate: Candidate) -> None:
        if self.labels[candidate] in self.speeds or candidate in self.excluded:
            return
        job, is_needed = self.jobs[candidate][0], self.settings.min_speed is not None
        with self._containing_failure(candidate):
            speed = self.session.source_of(job).chat_speed(job, self.settings.context, is_needed)
            self.speeds[self.labels[candidate]] = speed

    def _run_job(self, job: Job, pair: int, count: int, name: str) -> None:
        def before_work(run: Run) -> None:
            # Work that cannot be finished would be kept, but would not change this answer.
            seconds = (
                _seconds_for_sentence(run) * (count - len(run.rows)) * (len(self.scorings) - pair)
            )
            self._time_budget.require(seconds if self._has_worked else 0)
            self._has_worked = True
            self._emit(events.Cell(0, 0, name))
            with self._scoring_lock:
                self.scorings[pair].deciding.release()

        if job.candidate not in self.excluded:
            self._loaded = job.candidate
            with self._containing_failure(job.candidate):
                self.runs[job] = self.session.run(job, self.scorings[pair].bleu, count, before_work)

    def _add_references(self, baseline: Candidate, candidate: Candidate, count: int) -> None:
        """Where a pair has none, give the candidate's run those that the baseline samples."""
        jobs = zip(self.jobs[baseline], self.jobs[candidate], self.scorings, strict=True)
        for of_baseline, job, scoring in jobs:
            if scoring.samples_references(job.test_set):
                if candidate == baseline:
                    name = pair_label("references", job.test_set, len(self.scorings))
                    self._emit(events.Cell(0, 0, name))
                    self._loaded = baseline
                self.runs[job] = self._sampler.add_to(job, of_baseline, scoring, count)

    def runs_of(self, candidate: Candidate, count: int) -> list[Run]:
        """Its run in each pair, as if that had only so many sentences."""
        return [self.runs[job].first(count) for job in self.jobs[candidate]]

    def _why_no_translator(self, candidate: Candidate, count: int) -> str | None:
        runs = zip(self.runs_of(candidate, count), self.scorings, strict=True)
        return next(filter(None, (of_runs.why_no_translator(*pair) for pair in runs)), None)

    def _compare(self, baseline: Candidate, candidate: Candidate, count: int) -> list[Evidence]:
        if self.scorings[0].deciding.is_model:
            self._executor.unload()
        runs = self.runs_of(baseline, count), self.runs_of(candidate, count)
        evidence = list(map(of_runs.evidence, *runs, self.scorings, strict=True))
        if not evidence[1:]:
            return evidence
        pairs = zip(evidence, self.experiment.test_sets, strict=True)
        return [replace(found, pair=test_set.pair) for found, test_set in pairs]

    def _seconds_to(self, expected: Mapping[Candidate, int]) -> float:
        """Until each has so many sentences. One that has not begun gets the others' mean pace."""
        paces = {job: _seconds_for_sentence(run) for job, run in list(self.runs.items())}
        usual, seconds = fmean([pace for pace in paces.values() if pace] or [0]), 0.0
        for candidate, count in expected.items():
            for job in self.jobs.get(candidate) or self._new_jobs(candidate):
                done = len(self.runs[job].rows) if job in self.runs else 0
                seconds += max(0, count - done) * (paces.get(job) or usual)
        return seconds

    def _report(
        self,
        found: Iterable[tuple[Candidate, int, Finding]],
        latest: Candidate,
        expected: Mapping[Candidate, int],
    ) -> None:
        """Each candidate comes with its number of sentences. `expected` has those at the end."""
        bounds = tuple(
            Bound(self.labels[candidate], count, finding.loss, finding.at_most, finding.outcome)
            for candidate, count, finding in found
        )
        unit = self.scorings[0].deciding.title
        seconds_left = max(0, min(self._seconds_to(expected), self._time_budget.left))
        if seconds_left:
            new = [self._new_jobs(each)[0] for each in expected if each not in self.jobs]
            seconds_left += self._executor.seconds_to_obtain(new)
        self._emit(Bounds(self.margin, unit, bounds, self.labels[latest], seconds_left))
