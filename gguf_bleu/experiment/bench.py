"""The runs of a search: each level is obtained when it is first needed, and one is loaded at a time."""

from typing import Self

from gguf_bleu import events
from gguf_bleu.experiment import chatting
from gguf_bleu.experiment.budget import Budget
from gguf_bleu.experiment.job import Job
from gguf_bleu.experiment.preflight import Preflight
from gguf_bleu.experiment.recipe import Cell
from gguf_bleu.experiment.recorder import Recorder
from gguf_bleu.runs.run import Run
from gguf_bleu.runs.schema import Look
from gguf_bleu.scoring.sacre import SacreMetric
from gguf_bleu.weights import supply


class Bench:
    def __init__(
        self, preflight: Preflight, budget: Budget, bleu: SacreMetric, context: int
    ) -> None:
        self.preflight, self.budget, self.bleu, self.context = preflight, budget, bleu, context
        self.jobs: dict[str, Job] = {}
        self.runs: dict[str, Run] = {}
        self.speeds: dict[str, float | None] = {}
        self.loaded: str | None = None
        self._recorder: Recorder | None = None
        self._has_worked = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._unload()

    def obtain(self, cell: Cell) -> Job:
        if job := self.preflight.ready(cell):
            return job
        self.budget.require()
        self._unload()
        self.preflight.check_before_download(cell)
        supply.announce([cell.source], cell.weights, self.budget.listen)
        return Job.obtain(cell, self.budget.listen, self.preflight.settings.verbose)

    def translations(self, level: str, count: int) -> list[str]:
        """The first so many of a level that is among `jobs`."""
        if level not in self.runs or not self.runs[level].has_first(count):
            try:
                self._translate(level, count)
            except BaseException:
                self._unload()
                raise
        return self.runs[level].first(count).translations

    def mark(self, level: str, look: Look) -> None:
        self._unload()
        with Recorder(self.jobs[level]) as recorder:
            recorder.mark(look)

    def _translate(self, level: str, count: int) -> None:
        job = self.jobs[level]
        if self.loaded != level or not self._recorder:
            self._unload()
            self.loaded, self._recorder = level, Recorder(job)
        run = self._recorder.run
        if not run.has_first(count):
            # Work that cannot be finished would be kept, but would not change this answer.
            self.budget.require(_seconds_to(run, count) if self._has_worked else 0)
            self._has_worked = True
            self.budget.listen(events.Cell(0, 0, level))
        self._recorder.translate(self.bleu, count)
        self.runs[level] = self._recorder.run
        if level not in self.speeds:
            self._unload()
            self.speeds[level] = chatting.speed(job, self.context)

    def _unload(self) -> None:
        if self._recorder:
            self._recorder.close()
        self.loaded = self._recorder = None


def _seconds_to(run: Run, count: int) -> float:
    """At the pace that it has had."""
    tokens = sum(row.tokens for row in run.rows.values())
    if not (tokens and run.cost.tokens):
        return 0
    return (count / len(run.rows) - 1) * tokens * run.cost.seconds / run.cost.tokens
