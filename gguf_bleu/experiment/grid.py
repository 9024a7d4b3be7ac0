"""Running a grid's cells in turn. All that can be checked is checked before any download."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from gguf_bleu import events, forecast, storage
from gguf_bleu.errors import Error, RunError, TooLargeError
from gguf_bleu.events import Note
from gguf_bleu.experiment.job import Job
from gguf_bleu.experiment.loader import Loader
from gguf_bleu.experiment.preflight import Preflight
from gguf_bleu.experiment.recipe import Cell
from gguf_bleu.experiment.recorder import Recorder
from gguf_bleu.experiment.runner import Baseline
from gguf_bleu.results.labels import labels, pair_label
from gguf_bleu.results.result import Failure, Preview
from gguf_bleu.results.scoring import Scoring
from gguf_bleu.runs import store
from gguf_bleu.runs.run import Run
from gguf_bleu.settings import EvalSettings
from gguf_bleu.text import roughly
from gguf_bleu.weights import supply
from gguf_bleu.weights.prefetch import Prefetch


class Grid:
    """Each entrant, which is a model with a recipe, has a cell for each language pair."""

    def __init__(self, pairs: Sequence[list[Cell]], settings: EvalSettings) -> None:
        self.settings, self.emit, self.pair_count = settings, settings.on_event, len(pairs)
        self.cells = [cell for entrant in zip(*pairs, strict=True) for cell in entrant]
        numbers = [f"#{n + 1}" for n in range(len(pairs[0]))]
        self.entrants = labels([cell.info for cell in pairs[0]], numbers)
        self.labels = [
            pair_label(self.entrants[n // len(pairs)], cell.test_set, len(pairs))
            for n, cell in enumerate(self.cells)
        ]
        self.preflight = Preflight(settings)
        self.errors: dict[int, Error] = {}

    @property
    def failures(self) -> list[Failure]:
        errors = sorted(self.errors.items())
        return [Failure(self.labels[n], str(e)) for n, e in errors if not self._is_excused(e)]

    def _is_excused(self, error: Error) -> bool:
        return self.settings.only_fitting and isinstance(error, TooLargeError)

    def _open(self) -> list[tuple[int, Cell]]:
        return [(n, cell) for n, cell in enumerate(self.cells) if self._is_open(n)]

    def _remaining(self) -> Iterator[tuple[int, Cell]]:
        """Those that are still open when their turn comes."""
        return ((n, cell) for n, cell in self._open() if self._is_open(n))

    def _is_open(self, n: int) -> bool:
        """An entrant that fails in one pair cannot hold for all."""
        return all(n // self.pair_count != other // self.pair_count for other in self.errors)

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
        if not self._open():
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
        for n, cell in self._remaining():
            with self._contained(n):
                if not (job := self.preflight.ready(cell)):
                    self.preflight.check_before_download(cell)
                if not job or self.settings.fresh or not store.path(job.run_id).exists():
                    work.append((cell, job))
        if work:
            self.preflight.warn_of_idle_gpu()
        supply.announce([cell.source for cell, _ in work], weights, self.emit)
        # A single model that is here gets a better forecast from its own plan.
        if len(work) > 1 or any(job is None for _, job in work):
            seconds = sum(self._seconds(cell, job) for cell, job in work)
            if seconds > forecast.WORTH_SAYING:
                self.emit(Note(f"Translating will take {roughly(seconds)} in all."))

    def run(self, scorings: Sequence[Scoring]) -> dict[int, list[Run]]:
        """The finished entrants by their numbers, each with its run of every pair."""
        runs: dict[int, Run] = {}
        settings, count = self.settings, len(self._open())
        # When a fresh grid is stopped and repeated, the cells that it has renewed are not redone.
        key = [self.labels, self.cells[0].test_set.digest()] if settings.fresh else None
        renewed = (storage.recall("fresh", key) if key else None) or []
        jobs: dict[int, Job] = {}
        with Loader() as loader, Prefetch() as prefetch:
            for number, (n, cell) in enumerate(self._remaining(), 1):
                self.emit(events.Cell(number, count, self.labels[n]))
                with self._contained(n):
                    job = jobs[n] = self._job(cell, loader, prefetch)
                    later = (
                        own for m, own in self._open() if m > n and not supply.is_known(own.source)
                    )
                    if following := next(later, None):
                        prefetch.start(following.source, following.weights)
                    fresh = settings.fresh and job.run_id not in renewed
                    with Recorder(job, loader, fresh) as recorder:
                        recorder.translate(scorings[n % self.pair_count].bleu)
                        if fresh:
                            renewed.append(job.run_id)
                            storage.remember("fresh", key, renewed)
                        if settings.likelihood:
                            self._measure(recorder, self._baseline_for(n, jobs))
                        runs[n] = recorder.run
                if settings.discard:
                    self._discard(n, loader)
        if settings.fresh:
            storage.remember("fresh", key, [])
        entrants: dict[int, list[Run]] = {}
        for n, _ in self._open():
            entrants.setdefault(n // self.pair_count, []).append(runs[n])
        return entrants

    def _job(self, cell: Cell, loader: Loader, prefetch: Prefetch) -> Job:
        job = self.preflight.ready(cell)
        if job and (job.has_file or (store.path(job.run_id).exists() and not self.settings.fresh)):
            return job
        prefetch.stop()
        loader.unload()  # making a level takes memory too
        return Job.obtain(cell, self.emit, self.settings.verbose)

    def _discard(self, done: int, loader: Loader) -> None:
        needed = [cell.source for n, cell in self._open() if n > done]
        if self.cells[done].source not in needed:
            loader.unload()
            finished = (cell.source for cell in self.cells[: done + 1])
            supply.discard(finished, needed, self.cells[0].weights, self.emit)

    def _baseline_for(self, n: int, jobs: Mapping[int, Job]) -> Job | None:
        """None if there is nothing to compare."""
        same_pair = [own for own, _ in self._open() if (own - n) % self.pair_count == 0]
        return jobs[same_pair[0]] if same_pair[1:] else None

    def _measure(self, recorder: Recorder, first: Job | None) -> None:
        baseline = Baseline.of(first) if first else None
        if first and baseline and first.run_id != recorder.job.run_id:
            lacking = recorder.unmeasured(baseline) - baseline.sketches.sentences()
            with Recorder(first, recorder.loader) as earlier:
                # A reference with no tokens has no sketch.
                measured = earlier.run.likelihoods
                earlier.measure(baseline, {n for n in lacking if measured[n].target})
        recorder.measure(baseline)

    def previews(self) -> list[Preview]:
        found = []
        for n, cell in self._remaining():
            with self._contained(n):
                found.append(self.preflight.preview(cell, self.labels[n]))
        return found
