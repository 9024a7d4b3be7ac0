"""Running a grid's cells in turn. All that can be checked is checked before any download."""

from collections.abc import Iterator
from contextlib import contextmanager

from gguf_bleu import events, forecast, storage
from gguf_bleu.errors import Error, RunError, TooLargeError
from gguf_bleu.events import Note
from gguf_bleu.experiment.job import Job
from gguf_bleu.experiment.preflight import Preflight
from gguf_bleu.experiment.recipe import Cell
from gguf_bleu.experiment.recorder import Recorder
from gguf_bleu.results.labels import labels
from gguf_bleu.results.result import Failure, Preview
from gguf_bleu.runs import store
from gguf_bleu.runs.run import Run
from gguf_bleu.scoring.sacre import SacreMetric
from gguf_bleu.settings import EvalSettings
from gguf_bleu.text import roughly
from gguf_bleu.weights import supply


class Grid:
    def __init__(self, cells: list[Cell], settings: EvalSettings) -> None:
        self.cells, self.settings, self.emit = cells, settings, settings.on_event
        self.labels = labels([c.info for c in cells], [f"#{n + 1}" for n in range(len(cells))])
        self.preflight = Preflight(settings)
        self.errors: dict[int, Error] = {}

    @property
    def failures(self) -> list[Failure]:
        errors = sorted(self.errors.items())
        return [Failure(self.labels[n], str(e)) for n, e in errors if not self._is_excused(e)]

    def _is_excused(self, error: Error) -> bool:
        return self.settings.only_fitting and isinstance(error, TooLargeError)

    def _open(self) -> list[tuple[int, Cell]]:
        return [(n, cell) for n, cell in enumerate(self.cells) if n not in self.errors]

    @contextmanager
    def _contained(self, n: int) -> Iterator[None]:
        """A cell's failure is its own, until no cell is left."""
        try:
            yield
        except Error as error:
            self.errors[n] = error
        except OSError as error:
            self.errors[n] = RunError(
                f"{error}\nRun the same command again: finished work is kept."
            )
        if len(self.errors) == len(self.cells):
            raise next((e for e in self.errors.values() if not self._is_excused(e)), self.errors[n])
        if failure := self.errors.get(n):
            outcome = "is left out" if self._is_excused(failure) else "failed"
            self.emit(Note(f"{self.labels[n]} {outcome}: {failure}"))

    def _seconds(self, cell: Cell, job: Job | None) -> float:
        sized = self.preflight.rough_plan(cell, job)
        return forecast.run_seconds(sized.backend, sized.typical_seconds) if sized else 0

    def check(self) -> None:
        weights = self.cells[0].weights
        storage.sweep(weights.models)
        work: list[tuple[Cell, Job | None]] = []
        for n, cell in self._open():
            with self._contained(n):
                if not (job := self.preflight.ready(cell)):
                    self.preflight.check_before_download(cell)
                if not job or self.settings.fresh or not store.path(job.run_id).exists():
                    work.append((cell, job))
        if work:
            self.preflight.warn_of_idle_gpu()
        supply.announce([cell.source for _, cell in self._open()], weights, self.emit)
        # A single model that is here gets a better forecast from its own plan.
        if len(work) > 1 or any(job is None for _, job in work):
            seconds = sum(self._seconds(cell, job) for cell, job in work)
            if seconds > forecast.WORTH_SAYING:
                self.emit(Note(f"Translating will take {roughly(seconds)} in all."))

    def run(self, bleu: SacreMetric) -> dict[int, Run]:
        """The finished runs, by their cells' numbers."""
        runs: dict[int, Run] = {}
        settings, todo = self.settings, self._open()
        # When a fresh grid is stopped and repeated, the cells that it has renewed are not redone.
        key = [self.labels, self.cells[0].test_set.digest()] if settings.fresh else None
        renewed = (storage.recall("fresh", key) if key else None) or []
        for number, (n, cell) in enumerate(todo, 1):
            self.emit(events.Cell(number, len(todo), self.labels[n]))
            with self._contained(n):
                job = Job.obtain(cell, self.emit, settings.verbose)
                fresh = settings.fresh and job.run_id not in renewed
                with Recorder(job, fresh) as recorder:
                    recorder.translate(bleu)
                    if fresh:
                        renewed.append(job.run_id)
                        storage.remember("fresh", key, renewed)
                    if settings.likelihood:
                        recorder.measure()
                    runs[n] = recorder.run
        if settings.fresh:
            storage.remember("fresh", key, [])
        return runs

    def previews(self) -> list[Preview]:
        found = []
        for n, cell in self._open():
            with self._contained(n):
                found.append(self.preflight.preview(cell, self.labels[n]))
        return found
