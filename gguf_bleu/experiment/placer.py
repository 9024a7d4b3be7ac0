"""Which plan a job runs with: its stored one while that works, and else the best that is left."""

from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.machine import Machine
from gguf_bleu.engine.placement import SizedPlan
from gguf_bleu.engine.work import Lengths, Plan
from gguf_bleu.errors import AllocationError, TooLargeError
from gguf_bleu.experiment import plans
from gguf_bleu.experiment.job import Job

_MOST_FAILURES = 12


class Placer:
    def __init__(self, job: Job, machine: Machine, lengths: Lengths, stored: Plan | None) -> None:
        self.job, self.machine, self.lengths, self.stored = job, machine, lengths, stored
        self.reason = "the stored plan no longer fits" if stored else "start"
        """Why a new plan is taken, if one is."""
        self._failures: list[AllocationError] = []

    def plan(self, worker: Worker) -> SizedPlan:
        job, machine, stored = self.job, self.machine, self.stored
        simulate = plans.simulator(worker, job.model.files[0], job.shape)
        if stored and set(stored.layers) <= {device.name for device in machine.devices}:
            sized = SizedPlan(job.shape, machine, self.lengths, stored, simulate(stored))
            if sized.still_fits:
                return sized
        source, options = job.cell.source, job.cell.recipe.placement
        try:
            return plans.require_plan(source, job.shape, machine, self.lengths, options, simulate)
        except TooLargeError:
            if not self._failures:
                raise
            raise self._exhaustion() from None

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
