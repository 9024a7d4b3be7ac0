"""Running a grid's cells on this machine, one after another."""

from collections.abc import Mapping, Sequence

from gguf_bleu import events, forecast, storage
from gguf_bleu.events import Note
from gguf_bleu.experiment.grid import Grid, Renewal, lacking_sketches
from gguf_bleu.experiment.job import Job
from gguf_bleu.experiment.loader import Loader
from gguf_bleu.experiment.preflight import Preflight
from gguf_bleu.experiment.recipe import Cell
from gguf_bleu.experiment.recorder import Recorder
from gguf_bleu.experiment.runner import Baseline
from gguf_bleu.results.result import Preview
from gguf_bleu.results.scoring import Scoring
from gguf_bleu.runs import store
from gguf_bleu.runs.run import Run
from gguf_bleu.runs.shelf import OwnShelf
from gguf_bleu.text import roughly
from gguf_bleu.weights import supply
from gguf_bleu.weights.prefetch import Prefetch


class InTurn:
    def __init__(self, grid: Grid) -> None:
        self.grid, self.settings, self.emit = grid, grid.settings, grid.emit
        self.preflight, self.shelf = Preflight(grid.settings), OwnShelf()

    def _seconds(self, cell: Cell, job: Job | None) -> float:
        sized = self.preflight.rough_plan(cell, job)
        return forecast.run_seconds(sized.backend, sized.typical_seconds) if sized else 0

    def check(self) -> None:
        weights = self.grid.cells[0].weights
        storage.sweep(weights.models)
        work: list[tuple[Cell, Job | None]] = []
        for n, cell in self.grid.remaining():
            with self.grid.contained(n):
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

    def run(self, scorings: Sequence[Scoring]) -> dict[int, Run]:
        grid, count, renewal = self.grid, len(self.grid.open()), Renewal(self.grid)
        runs: dict[int, Run] = {}
        jobs: dict[int, Job] = {}
        with Loader() as loader, Prefetch() as prefetch:
            for number, (n, cell) in enumerate(grid.remaining(), 1):
                self.emit(events.Cell(number, count, grid.labels[n]))
                with grid.contained(n):
                    job = jobs[n] = self._job(cell, loader, prefetch)
                    self._fetch_following(n, prefetch)
                    with Recorder(job, loader, self.shelf, renewal.is_due(job.run_id)) as recorder:
                        recorder.translate(scorings[n % grid.pair_count].bleu)
                        renewal.mark(job.run_id)
                        if self.settings.likelihood:
                            self._measure(recorder, grid.baseline_for(n), jobs)
                        runs[n] = recorder.run
                if self.settings.discard:
                    self._discard(n, loader)
        renewal.end()
        return runs

    def _fetch_following(self, present: int, prefetch: Prefetch) -> None:
        later = (cell for n, cell in self.grid.open() if n > present)
        if following := next((cell for cell in later if not supply.is_known(cell.source)), None):
            prefetch.start(following.source, following.weights)

    def _job(self, cell: Cell, loader: Loader, prefetch: Prefetch) -> Job:
        job = self.preflight.ready(cell)
        if job and (job.has_file or (store.path(job.run_id).exists() and not self.settings.fresh)):
            return job
        prefetch.stop()
        loader.unload()  # making a level takes memory too
        return Job.obtain(cell, self.emit, self.settings.verbose)

    def _discard(self, done: int, loader: Loader) -> None:
        needed = [cell.source for n, cell in self.grid.open() if n > done]
        if self.grid.cells[done].source not in needed:
            loader.unload()
            finished = (cell.source for cell in self.grid.cells[: done + 1])
            supply.discard(finished, needed, self.grid.cells[0].weights, self.emit)

    def _measure(self, recorder: Recorder, first: int | None, jobs: Mapping[int, Job]) -> None:
        if first is None:
            recorder.measure(None)
        elif jobs[first].run_id == recorder.job.run_id:
            recorder.measure(Baseline.of(recorder.run))
        else:
            with Recorder(jobs[first], recorder.loader, self.shelf) as earlier:
                baseline = Baseline.of(earlier.run)
                earlier.measure(baseline, lacking_sketches(earlier.run, recorder.run))
            recorder.measure(baseline)

    def previews(self) -> list[Preview]:
        found = []
        for n, cell in self.grid.remaining():
            with self.grid.contained(n):
                found.append(self.preflight.preview(cell, self.grid.labels[n]))
        return found
