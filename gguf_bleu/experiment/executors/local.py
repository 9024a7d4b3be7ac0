"""Running jobs on this machine, one after another, with one model loaded at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property

from gguf_bleu import forecast, storage
from gguf_bleu.engine import builds, driver_check
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.machine import Machine, Share
from gguf_bleu.engine.placement import SizedPlan
from gguf_bleu.errors import AllocationError
from gguf_bleu.events import Event, Note
from gguf_bleu.experiment import kernels, run_time
from gguf_bleu.experiment.backends import Backend, Description, llama_cpp
from gguf_bleu.experiment.backends.llama_cpp import LlamaCppBackend
from gguf_bleu.experiment.backends.loader import Loader
from gguf_bleu.experiment.backends.prepared import PreparedJob, first_prompt, rough_plan
from gguf_bleu.experiment.executors import Executor, Task
from gguf_bleu.experiment.jobs import Job
from gguf_bleu.results.result import Preview
from gguf_bleu.runs import store
from gguf_bleu.settings import ExperimentSettings
from gguf_bleu.text import roughly
from gguf_bleu.weights import receipts, supply
from gguf_bleu.weights.candidates import Candidate
from gguf_bleu.weights.hub import ModelChangedError
from gguf_bleu.weights.prefetch import Prefetch
from gguf_bleu.weights.requirements import Requirements


class LocalExecutor(Executor):
    def __init__(
        self, settings: ExperimentSettings, fresh: bool, share: Share | None = None
    ) -> None:
        """`share` is the part of the machine that it may use, on a node of a cluster."""
        self._settings, self._fresh, self._share = settings, fresh, share
        self._loader, self._prefetch = Loader(share, self._before_use), Prefetch()
        self._prepared: dict[Job, PreparedJob] = {}
        self._announced: set[Candidate] = set()
        self._has_checked_gpu = False
        storage.sweep(storage.models_dir(settings.models_dir))
        storage.sweep(store.checkpoints_dir())

    @cached_property
    def machine(self) -> Machine:
        return self._loader.started(self.emit, self._settings.verbose).machine(self._share)

    def emit(self, event: Event) -> None:
        self._settings.on_event(event)

    def known(self, job: Job) -> Description | None:
        return prepared.description if (prepared := self._if_known(job)) else None

    @contextmanager
    def backend(self, job: Job) -> Iterator[Backend]:
        try:
            yield LlamaCppBackend(self._if_known(job) or self._obtain(job), self._loader)
        except BaseException:
            self.unload()  # its worker may be in the middle of a task
            raise

    def run_all(self, tasks: Sequence[Task]) -> None:
        for _, work in tasks:
            work()

    def preview(self, job: Job, label: str) -> Preview:
        self._warn_of_idle_gpu()
        if (prepared := self._if_known(job)) and prepared.has_file:
            with self._loader as loader:
                plan = LlamaCppBackend(prepared, loader).preview().describe()
        else:
            estimate = rough_plan(job, None, self.machine)
            plan = f"{estimate and estimate.describe()} (estimated, as the model is not here yet)"
        return Preview(label, first_prompt(job, prepared), plan)

    def discard(self, finished: Sequence[Job], needed: Sequence[Job]) -> None:
        self.unload()
        done, kept = ([job.candidate for job in jobs] for jobs in (finished, needed))
        supply.discard(done, kept, finished[0].weights, self.emit)

    def close(self) -> None:
        self.unload()
        self._prefetch.abandon()

    def check(self, job: Job) -> None:
        """A GPU that is too full for its check now gets it when a plan comes to use it."""
        if prepared := self._if_known(job):
            _ = prepared.layout  # it refuses a prompt that does not suit the file
            return
        estimate = rough_plan(job, None, self.machine)
        for name in estimate.plan.layers if estimate else ():
            with Worker(self.emit, self._settings.verbose) as worker, suppress(AllocationError):
                driver_check.require(worker, self.machine.device(name), emit=self.emit)

    def announce(self, jobs: Sequence[Job]) -> None:
        work = [job for job in jobs if self._fresh or not self._is_stored(job)]
        if not work:
            return
        self._warn_of_idle_gpu()
        self._requirements(work).announce()
        self._announced.update(job.candidate for job in work)
        # A single model that is here gets a better forecast from its own plan.
        if len(work) > 1 or not self._if_known(work[0]):
            plans = {job: rough_plan(job, self._if_known(job), self.machine) for job in work}
            seconds = sum(
                run_time.before_tokenizing(job, plan) for job, plan in plans.items() if plan
            )
            if seconds > forecast.WORTH_SAYING:
                self.emit(Note(f"Translating will take {roughly(seconds)} in all."))

    def seconds_to_obtain(self, jobs: Sequence[Job]) -> float:
        return self._requirements(jobs).seconds if jobs else 0

    def prefetch(self, upcoming: Sequence[Job]) -> None:
        if job := next(filter(self._is_worth_prefetching, upcoming), None):
            self._prefetch.start(job.candidate, job.weights)

    def unload(self) -> None:
        self._loader.unload()

    def runs_bf16_faster(self) -> bool:
        return not self._uses_gpu and kernels.is_bf16_faster()

    def seconds_for(self, sized: SizedPlan) -> float:
        return run_time.with_own_kernels(sized)

    def chat_speed(self, job: Job, context: int, is_needed: bool) -> float | None:
        self.unload()
        self._prefetch.stop()  # a download would slow the model
        prepared = self._prepared[job]
        return llama_cpp.chat_speed(
            prepared, context, is_needed, lambda: self._before_use(prepared)
        )

    @property
    def _uses_gpu(self) -> bool:
        return self._settings.gpu_layers != 0 and bool(self.machine.devices)

    def _requirements(self, jobs: Sequence[Job]) -> Requirements:
        return Requirements([job.candidate for job in jobs], jobs[0].weights, self.emit)

    def _if_known(self, job: Job) -> PreparedJob | None:
        if job not in self._prepared:
            if not (prepared := PreparedJob.if_known(job, self.emit, self._settings.verbose)):
                return None
            self._prepared[job] = prepared
        return self._prepared[job]

    def _is_stored(self, job: Job) -> bool:
        """As far as is known. A file is hashed only when its turn comes, just before it is loaded."""
        prepared = self._if_known(job)
        if not (prepared and receipts.are_hashed(prepared.model.files)):
            return False
        return store.path(prepared.description.run_id).exists()

    def _is_worth_prefetching(self, job: Job) -> bool:
        """Without a GPU, hashing would take a core from the model that is translating."""
        if not supply.is_known(job.candidate):
            return True
        is_hashed = receipts.are_hashed(file.path for file in job.candidate.files)
        return not is_hashed and self._uses_gpu

    def _obtain(self, job: Job) -> PreparedJob:
        self._prefetch.stop()
        self.unload()  # making a level takes memory too
        if job.candidate not in self._announced:
            self._warn_of_idle_gpu()
            self.check(job)
            self._requirements([job]).announce()
        self._prepared[job] = PreparedJob.obtain(job, self.emit, self._settings.verbose)
        return self._prepared[job]

    def _before_use(self, prepared: PreparedJob) -> None:
        """A file that has been removed is known by its receipt, and got again only now."""
        self._warn_of_idle_gpu()
        if not prepared.has_file and self._obtain(prepared.job).spec.model != prepared.spec.model:
            raise ModelChangedError(prepared.job.candidate.label)

    def _warn_of_idle_gpu(self) -> None:
        if not self._has_checked_gpu and self._settings.gpu_layers != 0:
            self._has_checked_gpu = True
            if warning := builds.idle_gpu(lambda: bool(self.machine.devices)):
                self.emit(Note(warning))
