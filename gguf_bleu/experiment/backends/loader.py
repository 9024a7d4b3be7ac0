"""Loading a model: the worker that keeps it from one job to the next, and the plan that it gets."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

from gguf_bleu.engine import placement, tasks
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.machine import Machine, Share
from gguf_bleu.engine.placement import Simulate, SizedPlan
from gguf_bleu.engine.work import Lengths, Plan, Setup
from gguf_bleu.errors import AllocationError, TooLargeError
from gguf_bleu.events import Listener, Stage
from gguf_bleu.experiment import kernels
from gguf_bleu.experiment.backends.prepared import PreparedJob
from gguf_bleu.experiment.machine import require_plan, simulator

_MOST_FAILURES = 12
_TOLERABLE = 1.25


class Loader:
    """It holds one model at most, and starts no process until one is needed."""

    def __init__(
        self,
        share: Share | None = None,
        before_use: Callable[[PreparedJob], None] = lambda prepared: None,
    ) -> None:
        """`before_use` is called whenever a job is about to need its file."""
        self._share, self._before_use = share, before_use
        self.setup: Setup | None = None
        self._worker: Worker | None = None
        self._machine: Machine | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.unload()

    def unload(self) -> None:
        if self._worker:
            self._worker.close()
        self.setup = self._worker = self._machine = None

    def worker(self, prepared: PreparedJob) -> Worker:
        if self.setup and self.setup.model != prepared.model.files[0]:
            self.unload()
        self._before_use(prepared)
        return self.started(prepared.emit, prepared.verbose)

    def started(self, emit: Listener, verbose: bool) -> Worker:
        """Its worker, whether or not that holds a model."""
        self._worker = self._worker or Worker(emit, verbose)
        return self._worker

    def machine(self, prepared: PreparedJob) -> Machine:
        """As it is without the loaded model."""
        worker = self.worker(prepared)
        self._machine = self._machine or worker.machine(self._share)
        return self._machine

    def load(self, prepared: PreparedJob, setup: Setup) -> None:
        if self.setup and self.setup.weights != setup.weights:
            self.unload()
        self.machine(prepared)
        if not self.setup:
            prepared.emit(Stage("load", setup.model.name))
        self.worker(prepared).call(tasks.load, setup)
        self.setup = setup


class Placer:
    """A job keeps its stored plan while that works, and else gets the best that is left."""

    def __init__(
        self, prepared: PreparedJob, machine: Machine, lengths: Lengths, stored: Plan | None
    ) -> None:
        self.prepared, self.machine, self.lengths, self.stored = prepared, machine, lengths, stored
        if kernel := kernels.of(prepared.shape):
            self.machine = replace(machine, repacks=kernel.is_repacked)
        self.reason = "the stored plan no longer fits" if stored else "start"
        """Why a new plan is taken, if one is."""
        self._failures: list[AllocationError] = []

    def plan(self, loader: Loader) -> SizedPlan:
        prepared, machine, stored = self.prepared, self.machine, self.stored
        simulate = simulator(loader.worker(prepared), prepared.model.files[0], prepared.shape)
        if stored and set(stored.layers) <= {device.name for device in machine.devices}:
            sized = SizedPlan(prepared.shape, machine, self.lengths, stored, simulate(stored))
            if sized.still_fits:
                return sized
        candidate, options = prepared.job.candidate, prepared.job.recipe.placement
        try:
            best = require_plan(candidate, prepared.shape, machine, self.lengths, options, simulate)
        except TooLargeError:
            if not self._failures:
                raise
            raise self._exhaustion() from None
        return self._as_loaded(best, loader.setup, simulate) if loader.setup else best

    def _as_loaded(self, best: SizedPlan, loaded: Setup, simulate: Simulate) -> SizedPlan:
        """A plan that leaves the weights where they are, unless that is much slower."""
        prepared, plan = self.prepared, loaded.plan
        if prepared.setup(best).weights == loaded.weights:
            return best
        options = replace(prepared.job.recipe.placement, gpu_layers=sum(plan.layers.values()))
        kept = placement.best_plan(prepared.shape, self.machine, self.lengths, options, simulate)
        if not kept or prepared.setup(kept).weights != loaded.weights:
            return best
        return kept if kept.typical_seconds < _TOLERABLE * best.typical_seconds else best

    def widen(self, needed: Lengths) -> None:
        """After meeting a sentence that the plan cannot hold."""
        self.lengths = self.lengths.covering(needed)
        self.stored, self.reason = None, "a sentence needs more room"

    def step_down(self, failed: SizedPlan, error: AllocationError) -> None:
        self._failures.append(error)
        if len(self._failures) == _MOST_FAILURES:
            raise self._exhaustion() from None
        self.machine = failed.smaller_machine(error.on_host)
        self.stored, self.reason = None, "memory ran out"

    def _exhaustion(self) -> AllocationError:
        return AllocationError(
            f"{self._failures[-1]}\nNo smaller plan helps. Free some memory, or use a smaller level."
        )
