"""Running jobs at the same time on a Ray cluster.

Each job's back end is an actor, which streams its records to a thread of the caller. So runs are
stored as usual, and a node holds nothing that its loss could take with it.
"""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence, Set
from concurrent import futures
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import msgspec
import ray

from gguf_bleu import events, storage
from gguf_bleu.engine.machine import Machine
from gguf_bleu.engine.placement import SizedPlan
from gguf_bleu.engine.work import BLOCK
from gguf_bleu.errors import Error, InputError
from gguf_bleu.events import Event, Note, OnNode, Stage, Translating
from gguf_bleu.experiment import machine
from gguf_bleu.experiment.backends import Backend, Description, KlBaseline, Update
from gguf_bleu.experiment.backends.blocks import spans
from gguf_bleu.experiment.backends.prepared import PreparedJob, first_prompt, rough_plan
from gguf_bleu.experiment.executors import CancelledJobError, Executor, Task, ray_cluster, ray_node
from gguf_bleu.experiment.executors.ray_cluster import NodeLostError, Slot
from gguf_bleu.experiment.executors.ray_node import BackendActor, Caller, Node, PortableJob
from gguf_bleu.experiment.jobs import Job
from gguf_bleu.results.result import Preview
from gguf_bleu.runs import store
from gguf_bleu.runs.run import Run
from gguf_bleu.settings import ExperimentSettings
from gguf_bleu.text import counted
from gguf_bleu.weights.candidates import Candidate
from gguf_bleu.weights.hub import ModelChangedError

_RETRIES = 5
_POLL_SECONDS = 0.2


class _Threads:
    """Runs tasks at the same time, while the calling thread passes on their events."""

    def __init__(self, listener: events.Listener) -> None:
        self._listener = listener
        self._inbox: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._task = threading.local()
        self._finished = 0
        self._has_shown = self._is_cancelled = False

    def run_all(self, tasks: Sequence[Task], cancel: Callable[[], None]) -> None:
        self._inbox, self._finished = queue.SimpleQueue(), 0
        self._has_shown = self._is_cancelled = False
        with futures.ThreadPoolExecutor(max(1, len(tasks))) as pool:
            try:
                for number, (label, work) in enumerate(tasks, 1):
                    pool.submit(self._run, events.Cell(number, len(tasks), label), work)
                while self._finished < len(tasks):
                    with suppress(queue.Empty):
                        self._inbox.get(timeout=_POLL_SECONDS)()
            except BaseException:
                self._is_cancelled = True
                cancel()
                raise

    @property
    def _is_in_task(self) -> bool:
        """It also ends a task that has been cancelled."""
        if (is_in_task := hasattr(self._task, "begun")) and self._is_cancelled:
            raise futures.CancelledError
        return is_in_task

    def emit(self, event: Event) -> None:
        if not self._is_in_task:
            self._listener(event)
        elif not isinstance(event, events.Cell):
            self._inbox.put(partial(self._show, self._task.begun, self._task.node, event))

    def set_node(self, name: str) -> None:
        self._task.node = name

    def in_calling_thread[R](self, function: Callable[[], R]) -> R:
        """Ray must be started there: a local cluster ends with the thread that started it."""
        if not self._is_in_task:
            return function()
        answer: futures.Future[R] = futures.Future()
        self._inbox.put(lambda: answer.set_result(function()))
        while self._is_in_task and not futures.wait([answer], _POLL_SECONDS).done:
            continue
        return answer.result()

    def _run(self, begun: events.Cell, work: Callable[[], None]) -> None:
        self._task.begun, self._task.node = begun, "this machine"
        try:
            work()
            self._inbox.put(partial(self._end, begun, None))
        except BaseException as error:
            self._inbox.put(partial(self._end, begun, error))

    def _show(self, begun: events.Cell, node: str, event: Event) -> None:
        if isinstance(event, Stage | Translating):
            self._has_shown, event = True, OnNode(begun, node, event, self._finished)
        elif isinstance(event, Note):
            event = Note(
                event.text if event.text.startswith(begun.label) else f"{begun.label}: {event.text}"
            )
        self._listener(event)

    def _end(self, begun: events.Cell, error: BaseException | None) -> None:
        if error:
            raise error
        self._finished += 1
        if self._has_shown:
            self._listener(OnNode(begun, "", None, self._finished))


class RayExecutor(Executor):
    """It connects only once a job has work to do."""

    def __init__(self, settings: ExperimentSettings, fresh: bool) -> None:
        self._settings, self._fresh = settings, fresh
        self._threads, self._connection = _Threads(settings.on_event), ExitStack()
        self._portable_jobs: dict[Job, PortableJob] = {}
        self._descriptions: dict[Job, Description] = {}
        self._actors: dict[Any, Job] = {}
        self._cancelled: set[Job] = set()
        self._holders: dict[Candidate, str] = {}
        """The node that has last had each model's weights."""
        self._visited: set[str] = set()

    @cached_property
    def _slot(self) -> Slot:
        self.emit(Stage("wait", "for Ray"))
        self._connection.enter_context(ray_cluster.connected(str(self._settings.ray)))
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        slot = Slot.of(nodes, self._settings.gpu_layers != 0, self._settings.threads)
        self.emit(Note(f"Ray has {counted(len(nodes), 'node')}. A job gets {slot.describe()}."))
        return slot

    @cached_property
    def machine(self) -> Machine:
        """A job's part of some node, with the most memory that any node could give it."""
        slot = self._slot
        self.emit(Stage("wait", "for a node"))
        survey: Any = ray.remote(machine.this_machine).options(**slot.declared)
        found: Machine = ray_cluster.result(survey.remote(slot.share))
        return replace(found, capacity=max(found.capacity, slot.most_memory))

    def emit(self, event: Event) -> None:
        self._threads.emit(event)

    def known(self, job: Job) -> Description | None:
        """Only a node can describe a job, so that is remembered for as long as its run is stored."""
        if job not in self._descriptions and (stored := storage.recall("cluster", self._key(job))):
            description = msgspec.convert(stored, Description)
            is_finished = store.path(description.run_id).exists() and not self._fresh
            if is_finished or store.path(description.run_id, partial=True).exists():
                self._descriptions[job] = description
        return self._descriptions.get(job)

    def remember(self, job: Job, description: Description | None) -> None:
        storage.remember("cluster", self._key(job), msgspec.to_builtins(description))
        if description:
            self._descriptions[job] = description

    @contextmanager
    def backend(self, job: Job) -> Iterator[Backend]:
        backend = _RemoteBackend(job, self)
        try:
            yield backend
        except ModelChangedError:
            self.remember(job, None)
            raise
        finally:
            backend.release()

    def run_all(self, tasks: Sequence[Task]) -> None:
        self._threads.run_all(tasks, self._stop_actors)

    def preview(self, job: Job, label: str) -> Preview:
        estimate = self._estimate(job)
        plan = estimate.describe() if estimate else "None fits"
        plan += f" (estimated, on {self._slot.for_plan(estimate).describe()})"
        return Preview(label, first_prompt(job, PreparedJob.if_known(job, self.emit)), plan)

    def discard(self, finished: Sequence[Job], needed: Sequence[Job]) -> None:
        """On every node that has had a job. One that is lost keeps its files."""
        done = [self._portable_jobs[job] for job in finished if job in self._portable_jobs]
        with suppress(Error, OSError):
            kept = list(map(self._portable, needed))
            for node in list(self._visited) if done else ():
                where = ray_cluster.on_node(node)
                task = ray.remote(ray_node.discard).options(num_cpus=0, scheduling_strategy=where)
                with suppress(Error, OSError):
                    ray_cluster.result(task.remote(done, kept, ray_cluster.this_node()))

    def cancel(self, jobs: Sequence[Job]) -> None:
        self._cancelled.update(jobs)
        for actor, job in list(self._actors.items()):
            if job in self._cancelled:
                self.stop_actor(actor)

    def close(self) -> None:
        with self._connection:
            self._stop_actors()

    def start_actor(self, job: Job) -> Any:
        portable = self._portable(job)
        actor = self._threads.in_calling_thread(partial(self._new_actor, job, portable))
        self.end_if_cancelled(job)  # last, since that may happen at any moment
        return actor

    def end_if_cancelled(self, job: Job) -> None:
        if job in self._cancelled:
            self.cancel([job])
            raise CancelledJobError

    def stop_actor(self, actor: Any) -> None:
        with suppress(KeyError):
            del self._actors[actor]
            ray.kill(actor)

    def arrive(self, job: Job, node: Node) -> None:
        self._threads.set_node(node.name)
        self._holders[job.candidate] = node.id
        self._visited.add(node.id)

    def _new_actor(self, job: Job, portable: PortableJob) -> Any:
        slot = self._slot.for_plan(self._estimate(job))
        holder = self._holders.get(job.candidate)
        where = ray_cluster.on_node(holder, if_free=True) if holder else "SPREAD"
        caller = Caller(ray_cluster.this_node(), machine.release(), self._settings.verbose)
        placed = ray.remote(BackendActor).options(**slot.declared, scheduling_strategy=where)
        actor = placed.remote(portable, slot.share, caller)
        self._actors[actor] = job
        return actor

    def _stop_actors(self) -> None:
        for actor in list(self._actors):
            self.stop_actor(actor)

    def _portable(self, job: Job) -> PortableJob:
        if job not in self._portable_jobs:
            self._portable_jobs[job] = PortableJob.of(job, self.emit)
        return self._portable_jobs[job]

    def _key(self, job: Job) -> object:
        portable, test_set = self._portable(job), job.test_set
        candidate, recipe = portable.job.candidate, portable.job.recipe
        asked = repr((candidate.files, candidate.quantization, job.info, recipe))
        data = test_set.digest(), test_set.held_out, test_set.pair, job.profile.digest()
        return [
            self._settings.ray,
            machine.fingerprint(),
            asked,
            data,
            [*portable.folders.values()],
        ]

    def _estimate(self, job: Job) -> SizedPlan | None:
        """A job that is too large, or has a damaged file, is left to fail on its node."""
        node = self.machine
        with suppress(InputError):
            return rough_plan(job, PreparedJob.if_known(job, self.emit), node)
        return None


class _RemoteBackend(Backend):
    """A job's actor. If its node is lost, another goes on from the records that have arrived."""

    def __init__(self, job: Job, executor: RayExecutor) -> None:
        self._job, self._executor = job, executor
        self._actor: Any = None

    def describe(self) -> Description:
        if not (description := self._executor.known(self._job)):
            (description,) = self._results(lambda actor: actor.describe.remote())
            self._executor.remember(self._job, description)
        return description

    def translate(self, run: Run, count: int) -> Iterator[Update]:
        return self._results(lambda actor: actor.translate.remote(run, count))

    def measure(self, run: Run, wanted: Set[int], baseline: KlBaseline | None) -> Iterator[Update]:
        series, left = baseline and baseline.series, set(wanted)

        def call(actor: Any) -> Any:
            blocks = spans(run.count, BLOCK) if series != run.series else ()
            packed = [ray.put(baseline.summaries.packed(span)) for span in blocks if baseline]
            return actor.measure.remote(run, left, series, packed)

        for item in self._results(call):
            if isinstance(item, Update):
                yield item
                left.difference_update(getattr(record, "n", None) for record in item.records)
            elif baseline:
                baseline.summaries.add(item)

    def pause(self) -> None:
        self.release()
        self._executor.end_if_cancelled(self._job)

    def release(self) -> None:
        self._executor.stop_actor(self._actor)
        self._actor = None

    def _results(self, call: Callable[[Any], Any]) -> Iterator[Any]:
        """What the call streams, less its events. It is made again after each loss."""
        executor, node = self._executor, None
        for retries_left in range(_RETRIES, -1, -1):
            self._actor = self._actor or executor.start_actor(self._job)
            try:
                for item in map(ray_cluster.result, call(self._actor)):
                    if isinstance(item, Node):
                        executor.arrive(self._job, item)
                        if node:
                            executor.emit(Note(f"{node.name} was lost, and {item.name} goes on."))
                        node = item
                    elif isinstance(item, Event):
                        executor.emit(item)
                    else:
                        yield item
                return
            except NodeLostError:
                self.release()
                if not retries_left:
                    raise
