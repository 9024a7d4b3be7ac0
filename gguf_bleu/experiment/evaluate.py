"""`eval`: every job, on every sentence."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from gguf_bleu import events
from gguf_bleu.errors import Error, InputError, RunError, TooLargeError
from gguf_bleu.events import Listener, Note
from gguf_bleu.experiment import without_references
from gguf_bleu.experiment.design import Experiment
from gguf_bleu.experiment.executors import CancelledJobError
from gguf_bleu.experiment.jobs import Job, with_files
from gguf_bleu.experiment.sampled_references import ReferenceSampler
from gguf_bleu.experiment.session import Session
from gguf_bleu.results import caveats, of_runs, provenance
from gguf_bleu.results.export import Output, Translations, checked_export
from gguf_bleu.results.result import Failure, Preview, Result
from gguf_bleu.results.scoring import Scoring
from gguf_bleu.results.verdict import Procedure
from gguf_bleu.runs.labels import labels, pair_label
from gguf_bleu.runs.run import Run
from gguf_bleu.settings import EvalSettings
from gguf_bleu.weights import hub, selection
from gguf_bleu.weights.candidates import Candidate


class _Grid:
    """A row for each candidate and recipe, with a job for each language pair.

    A row that fails in one pair cannot hold for all, so it is left out. The other rows go on.
    """

    def __init__(self, rows: list[list[Job]], only_fitting: bool) -> None:
        self.rows, self._only_fitting = rows, only_fitting
        numbers = [f"#{n + 1}" for n in range(len(rows))]
        self.row_labels = labels([row[0].info for row in rows], numbers)
        self.labels = {
            job: pair_label(label, job.test_set, len(row))
            for row, label in zip(rows, self.row_labels, strict=True)
            for job in row
        }
        self.errors: dict[Job, Error] = {}

    @property
    def open_rows(self) -> list[list[Job]]:
        return [row for row in self.rows if not any(job in self.errors for job in row)]

    @property
    def open_labels(self) -> list[str]:
        return [self.row_labels[self.rows.index(row)] for row in self.open_rows]

    @property
    def open_jobs(self) -> list[Job]:
        return [job for row in self.open_rows for job in row]

    @property
    def closed_jobs(self) -> list[Job]:
        return list(self.labels.keys() - self.open_jobs)

    def remaining(self) -> Iterator[Job]:
        """The jobs that are still open when their turn comes."""
        return (job for job in self.open_jobs if job in self.open_jobs)

    @property
    def failures(self) -> list[Failure]:
        errors = ((label, self.errors.get(job)) for job, label in self.labels.items())
        return [Failure(label, str(e)) for label, e in errors if e and not self._is_excused(e)]

    def _is_excused(self, error: Error) -> bool:
        return self._only_fitting and isinstance(error, TooLargeError)

    @contextmanager
    def containing_failure(self, job: Job, emit: Listener) -> Iterator[None]:
        """It raises only once no row is left."""
        try:
            yield
            return
        except hub.ModelChangedError:
            raise  # all models are looked up again
        except Error as error:
            failure = error
        except OSError as error:
            failure = RunError(f"{error}\nRun the same command again: finished work is kept.")
        self.errors[job] = failure
        if not self.open_rows:
            raise next((e for e in self.errors.values() if not self._is_excused(e)), failure)
        outcome = "is left out" if self._is_excused(failure) else "failed"
        emit(Note(f"{self.labels[job]} {outcome}: {failure}"))


class _Evaluation:
    def __init__(
        self, grid: _Grid, session: Session, scorings: Sequence[Scoring], likelihood: bool
    ) -> None:
        self._grid, self._session, self._executor = grid, session, session.executor
        self._scorings, self._likelihood = scorings, likelihood
        self._runs: dict[Job, Run] = {}
        self._ended = {job: threading.Event() for job in grid.labels}
        self._pairs = {job: pair for row in grid.rows for pair, job in enumerate(row)}
        self._sampler = ReferenceSampler(session)
        self._compared_with: dict[Job, Job | None] = {}

    def check(self) -> None:
        for job in self._grid.remaining():
            with self._grid.containing_failure(job, self._session.emit):
                self._session.source_of(job).check(job)
        self._executor.announce(with_files(self._grid.open_jobs))

    def previews(self) -> list[Preview]:
        found = []
        for job in self._grid.remaining():
            with self._grid.containing_failure(job, self._session.emit):
                found.append(self._session.source_of(job).preview(job, self._grid.labels[job]))
        return found

    def run(self) -> list[list[Run]]:
        """For each language pair, the runs of the rows that have not failed."""
        jobs = self._grid.open_jobs
        while jobs:
            self._run_jobs(jobs)
            jobs = list(filter(self._has_new_baseline, self._grid.open_jobs))
        self._session.finish()
        pairs = zip(*self._grid.open_rows, strict=True)
        return [[self._runs[job] for job in pair] for pair in pairs]

    def _run_jobs(self, jobs: Sequence[Job]) -> None:
        tasks = []
        for number, job in enumerate(jobs, 1):
            begun = events.Cell(number, len(jobs), self._grid.labels[job])
            tasks.append((begun.label, partial(self._run_job, job, begun)))
            self._ended[job].clear()
        self._executor.run_all(tasks)

    def _has_new_baseline(self, job: Job) -> bool:
        """When jobs run at the same time, a baseline can fail after it has been used."""
        if not self._needs_baseline(job):
            return False
        if job not in self._compared_with:
            return True
        return self._baseline(job) not in (None, self._compared_with[job])

    def _needs_baseline(self, job: Job) -> bool:
        return self._likelihood or self._scorings[self._pairs[job]].samples_references(job.test_set)

    def _compare_with_baseline(self, job: Job) -> None:
        """Give its run the baseline's samples, and its divergence from the baseline."""
        baseline, scoring = self._baseline(job), self._scorings[self._pairs[job]]
        if scoring.samples_references(job.test_set):
            self._runs[job] = self._sampler.add_to(job, baseline or job, scoring, job.count)
        if self._likelihood and not job.candidate.server:
            has_logits = baseline and not baseline.candidate.server
            self._runs[job] = self._session.measure(job, baseline if has_logits else None)
        self._compared_with[job] = baseline

    def _upcoming(self) -> list[Job]:
        return [job for job in self._grid.open_jobs if not self._ended[job].is_set()]

    def _run_job(self, job: Job, begun: events.Cell) -> None:
        session, bleu = self._session, self._scorings[self._pairs[job]].bleu

        def prefetch(run: Run) -> None:
            self._executor.prefetch(with_files(self._upcoming()))

        try:
            if job not in self._grid.open_jobs:
                return
            session.emit(begun)
            with self._grid.containing_failure(job, session.emit), suppress(CancelledJobError):
                self._runs[job] = session.run(job, bleu, before_work=prefetch)
                if self._needs_baseline(job):
                    self._compare_with_baseline(job)
            self._executor.cancel(self._grid.closed_jobs)
        finally:
            self._ended[job].set()
        if job.candidate not in [other.candidate for other in self._upcoming()]:
            session.keep_only(self._upcoming())

    def _baseline(self, job: Job) -> Job | None:
        """The first open job of its pair, once that has ended. None if there is nothing to compare."""
        while len(rows := self._grid.open_rows) > 1 and job in self._grid.open_jobs:
            first = rows[0][self._pairs[job]]
            if first is job or (self._ended[first].is_set() and first in self._runs):
                return first
            if self._ended[first].is_set():  # it was cancelled
                break
            self._ended[first].wait()
        return None


def _procedure(grid: _Grid, available: int) -> Procedure:
    error = next((grid.errors[job] for job in grid.rows[0] if job in grid.errors), None)
    return Procedure(
        available=available,
        lost_baseline=grid.row_labels[0] if error else None,
        was_too_large=isinstance(error, TooLargeError),
    )


def _translations(grid: _Grid, pairs: Sequence[Sequence[Run]], result: Result) -> Translations:
    """Jobs that have turned out to be one run are in the result once, so it is searched by id."""
    scored = {run.id: run for pair in result.by_pair for run in pair.runs}
    return {
        grid.labels[job]: Output(job.test_set, scored[run.id], range(job.count))
        for row, runs in zip(grid.open_rows, zip(*pairs, strict=True), strict=True)
        for job, run in zip(row, runs, strict=True)
    }


def _grid(experiment: Experiment, candidates: Sequence[Candidate], only_fitting: bool) -> _Grid:
    return _Grid([row for each in candidates for row in experiment.jobs(each)], only_fitting)


def _with_needed_examples(
    experiment: Experiment, baseline: Candidate, session: Session, dry_run: bool
) -> Experiment:
    """Only the model's file tells whether `auto` means the few-shot prompt."""
    if not any(pair.lacks_examples for pair in experiment.pairs):
        return experiment
    jobs = [row[0] for row in experiment.jobs(baseline.uncalibrated)]
    describe = session.source_of(jobs[0]).known if dry_run else session.describe
    prompts = {found.info.prompt for job in jobs if (found := describe(job))}
    is_needed = "few-shot" in prompts
    return without_references.with_examples(experiment, session.emit) if is_needed else experiment


def run(settings: EvalSettings) -> Result:
    return hub.following_changes(lambda: _run(settings), settings.on_event)


def _scorings(settings: EvalSettings, experiment: Experiment) -> list[Scoring]:
    scorings = Scoring.of_each(settings, experiment.test_sets)
    if settings.likelihood and any(scoring.bleu not in scoring.metrics for scoring in scorings):
        raise InputError(
            "--likelihood needs references, and this metric samples none.\nLeave out one of the two."
        )
    return scorings


def _run(settings: EvalSettings) -> Result:
    experiment = Experiment.of(settings, provenance.work_words("eval", [], settings))
    quants = selection.named_levels(settings)
    candidates = selection.find_candidates(settings.models, quants, experiment.weights)
    unlike = experiment.differences(candidates)
    has_candidates = len(candidates) * len(experiment.pairs[0].recipes) > 1
    experiment = without_references.settled(experiment, settings, unlike, has_candidates)
    experiment = experiment.holding_out(candidates, settings.limit)
    test_sets, scorings = experiment.test_sets, _scorings(settings, experiment)
    inputs = experiment.inputs_with(candidates)
    grid = _grid(experiment, candidates, settings.only_fitting)
    export = checked_export(settings, list(grid.labels.values()), inputs)
    fewest = min(test_set.count for test_set in test_sets)
    if has_candidates and (warning := caveats.on_small_set(fewest, scorings[0])):
        settings.on_event(Note(warning))

    fresh_key = [[*grid.labels.values()], test_sets[0].digest()] if settings.fresh else None
    with Session(settings, fresh_key) as session:
        with suppress(InputError):  # a baseline that cannot run fails as its own job
            experiment = _with_needed_examples(experiment, candidates[0], session, settings.dry_run)
        if not settings.dry_run:
            translators = [candidate.uncalibrated for candidate in candidates]
            experiment = without_references.with_calibration(experiment, translators, session)
        grid = _grid(experiment, candidates, settings.only_fitting)
        evaluation = _Evaluation(grid, session, scorings, settings.likelihood)
        evaluation.check()
        if settings.dry_run:
            notes = [note for test_set in test_sets for note in test_set.notes]
            previews = evaluation.previews()
            return Result(test_sets[0], notes=notes, previews=previews, failures=grid.failures)
        scorings[0].deciding.prepare()
        pairs = evaluation.run()

    names = grid.open_labels if has_candidates else []
    result = of_runs.result(pairs, scorings, names, _procedure(grid, experiment.available))
    if export:
        export.write(_translations(grid, pairs, result), settings.on_event)
    return replace(result, failures=grid.failures, inputs=inputs)
