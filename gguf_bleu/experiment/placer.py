"""Which plan a job runs with: its stored one while that works, and else the best that is left."""

from dataclasses import replace

from gguf_bleu.engine import placement
from gguf_bleu.engine.machine import Machine
from gguf_bleu.engine.placement import Simulate, SizedPlan
from gguf_bleu.engine.work import Lengths, Plan, Setup
from gguf_bleu.errors import AllocationError, TooLargeError
from gguf_bleu.experiment import plans
from gguf_bleu.experiment.job import Job
from gguf_bleu.experiment.loader import Loader

_MOST_FAILURES = 12
_TOLERABLE = 1.25


class Placer:
    def __init__(self, job: Job, machine: Machine, lengths: Lengths, stored: Plan | None) -> None:
        self.job, self.machine, self.lengths, self.stored = job, machine, lengths, stored
        self.reason = "the stored plan no longer fits" if stored else "start"
        """Why a new plan is taken, if one is."""
        self._failures: list[AllocationError] = []

    def plan(self, loader: Loader) -> SizedPlan:
        job, machine, stored = self.job, self.machine, self.stored
        simulate = plans.simulator(loader.worker(job), job.model.files[0], job.shape)
        if stored and set(stored.layers) <= {device.name for device in machine.devices}:
            sized = SizedPlan(job.shape, machine, self.lengths, stored, simulate(stored))
            if sized.still_fits:
                return sized
        source, options = job.cell.source, job.cell.recipe.placement
        try:
            best = plans.require_plan(source, job.shape, machine, self.lengths, options, simulate)
        except TooLargeError:
            if not self._failures:
                raise
            raise self._exhaustion() from None
        return self._as_loaded(best, loader.setup, simulate) if loader.setup else best

    def _as_loaded(self, best: SizedPlan, loaded: Setup, simulate: Simulate) -> SizedPlan:
        """A plan that leaves the weights where they are, unless that is much slower."""
        job, plan = self.job, loaded.plan
        if job.setup(best).weights == loaded.weights:
            return best
        options = replace(job.cell.recipe.placement, gpu_layers=sum(plan.layers.values()))
        kept = placement.best_plan(job.shape, self.machine, self.lengths, options, simulate)
        if not kept or job.setup(kept).weights != loaded.weights:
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
