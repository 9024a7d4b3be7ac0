"""What runs on a node of a Ray cluster, which shares no disk with the caller.

A node downloads what the caller would have had to, and copies what the caller has.
"""

import queue
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import ray

from gguf_bleu import events, storage
from gguf_bleu.engine.divergence import LogitSummaries
from gguf_bleu.engine.machine import Share
from gguf_bleu.errors import RunError
from gguf_bleu.events import Event, Listener, Stage
from gguf_bleu.experiment import machine
from gguf_bleu.experiment.backends import Backend, KlBaseline
from gguf_bleu.experiment.executors import ray_cluster
from gguf_bleu.experiment.executors.local import LocalExecutor
from gguf_bleu.experiment.jobs import Job
from gguf_bleu.runs.run import Run
from gguf_bleu.runs.schema import SentenceLikelihood
from gguf_bleu.settings import ExperimentSettings
from gguf_bleu.weights import download, supply
from gguf_bleu.weights.candidates import unless_here
from gguf_bleu.weights.hub import File, Lent, Part, Remote

_CHUNK = 16 << 20
_CHUNKS_AHEAD = 4
_PROGRESS_SECONDS = 0.5


def _read_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):  # Ray needs a generator's `send`, which `iter` lacks
            yield chunk


def _chunks_from(node: str, path: Path) -> Iterator[bytes]:
    """A file of that node, through the object store."""
    task: Any = ray.remote(_read_chunks).options(
        num_cpus=0,
        scheduling_strategy=ray_cluster.on_node(node),
        _generator_backpressure_num_objects=_CHUNKS_AHEAD,
    )
    return map(ray_cluster.result, task.remote(path))


def _absolute(file: File) -> File:
    parts = (part.absolute() if isinstance(part, Path) else part for part in file.parts)
    return File(file.path.absolute(), tuple(parts))


def _local_parts(file: File) -> list[Path]:
    return [part for part in file.parts or [file.path] if isinstance(part, Path)]


def _extras(job: Job) -> list[Path]:
    """Its adapter and its importance matrix."""
    lora, imatrix = job.recipe.lora, job.candidate.quantization.imatrix_file
    return list(filter(None, [lora.path if lora else None, imatrix]))


def _relocated(job: Job, models: Path, move: Callable[[File], File]) -> Job:
    lora, imatrix = job.recipe.lora, job.candidate.quantization.imatrix_file
    candidate = replace(job.candidate, files=tuple(map(move, job.candidate.files)))
    return replace(
        job,
        candidate=candidate.with_imatrix(move(File(imatrix)).path) if imatrix else candidate,
        recipe=replace(job.recipe, lora=lora and replace(lora, path=move(File(lora.path)).path)),
        weights=replace(job.weights, models=models, listings={}),
    )


@dataclass(frozen=True)
class PortableJob:
    """A job, with all that a node needs to get its files."""

    job: Job
    """With the caller's paths."""
    sizes: Mapping[Path, int]
    """Of the files that the caller has."""
    folders: Mapping[Path, str]
    """Where a node keeps each copy. The name changes whenever the caller's file does."""

    @classmethod
    def of(cls, job: Job, emit: Listener) -> Self:
        if lora := job.recipe.lora:  # a PEFT folder is converted once, by the caller
            converted = replace(lora, path=lora.obtain(job.candidate, job.weights, emit))
            job = replace(job, recipe=replace(job.recipe, lora=converted))
        job = _relocated(job, job.weights.models.absolute(), _absolute)
        # Shards must stay together.
        groups = [[path for file in job.candidate.files for path in _local_parts(file)]]
        groups += [[path] for path in _extras(job)]
        names = {storage.digest(storage.stamp(group))[:12]: group for group in groups}
        folders = {path: f"copy-{name}" for name, group in names.items() for path in group}
        return cls(job, {path: path.stat().st_size for path in folders}, folders)

    def on_this_node(self, caller: str) -> Job:
        """Its model is then fetched like any other, when it is needed."""
        if ray_cluster.this_node() == caller:
            return self.job
        return _relocated(self.job, storage.models_dir(), partial(self._moved, caller))

    def copy_extras(self, caller: str, emit: Listener) -> None:
        for path in _extras(self.job) if ray_cluster.this_node() != caller else ():
            download.fetch(self._moved(caller, File(path)), emit)

    def _moved(self, caller: str, file: File) -> File:
        def lent(part: Part) -> Part:
            if not isinstance(part, Path):
                return part
            return Lent(part.name, self.sizes[part], partial(_chunks_from, caller, part))

        candidate, models = self.job.candidate, self.job.weights.models
        parts = tuple(map(lent, file.parts or [file.path]))
        is_published = candidate.repository and file in candidate.files
        if isinstance(parts[0], Remote) or (is_published and file.path.is_relative_to(models)):
            place = file.path.relative_to(models)
        else:
            place = Path(self.folders[_local_parts(file)[0]], file.path.name)
        return unless_here(File(storage.models_dir() / place, parts))


@dataclass(frozen=True)
class Node:
    id: str
    name: str


@dataclass(frozen=True)
class Caller:
    node: str
    release: str
    verbose: bool


class BackendActor:
    """The usual back end of one job, as a Ray actor.

    Each method is a streaming generator. It gives its `Node`, and then its results among its events.
    """

    def __init__(self, portable: PortableJob, share: Share, caller: Caller) -> None:
        self._portable, self._share, self._caller = portable, share, caller
        self._outbox: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._stage, self._reported = ("", ""), 0.0

    def describe(self) -> Iterator[object]:
        yield from self._stream(lambda backend: [backend.describe()])

    def translate(self, run: Run, count: int) -> Iterator[object]:
        yield from self._stream(lambda backend: backend.translate(run, count))

    def measure(
        self, run: Run, wanted: Set[int], series: str | None, packed: Sequence[Any]
    ) -> Iterator[object]:
        """A candidate gets the baseline's logit summaries as objects, and a baseline gives its own."""

        def work(backend: Backend) -> Iterator[object]:
            with tempfile.TemporaryDirectory() as folder:
                summaries = LogitSummaries(Path(folder))
                for block in packed:
                    summaries.add(ray_cluster.result(block))
                baseline = KlBaseline(series, summaries) if series else None
                for update in backend.measure(run, wanted, baseline):
                    new = [r.n for r in update.records if isinstance(r, SentenceLikelihood)]
                    if new and series == run.series:
                        yield summaries.packed(new)
                    yield update

        yield from self._stream(work)

    @cached_property
    def _job(self) -> Job:
        self._portable.copy_extras(self._caller.node, self._emit)
        return self._portable.on_this_node(self._caller.node)

    @cached_property
    def _executor(self) -> LocalExecutor:
        settings = ExperimentSettings(
            on_event=self._emit,
            verbose=self._caller.verbose,
            gpu_layers=self._job.recipe.placement.gpu_layers,
            models_dir=self._job.weights.models,
        )
        return LocalExecutor(settings, fresh=False, share=self._share)

    def _emit(self, event: Event) -> None:
        """Progress within a stage is sent only now and then."""
        if isinstance(event, Stage):
            stage, now = (event.name, event.subject), time.monotonic()
            if stage == self._stage and now - self._reported < _PROGRESS_SECONDS:
                return
            self._stage, self._reported = stage, now
        self._outbox.put(event)

    def _stream(self, work: Callable[[Backend], Iterable[object]]) -> Iterator[object]:
        """The work has a thread of its own, because its events come through a callback."""

        def produce() -> None:
            try:
                with self._executor.backend(self._job) as backend:
                    for item in work(backend):
                        self._outbox.put(item)
                self._outbox.put(None)
            except BaseException as error:
                self._outbox.put(error)

        node_id = ray_cluster.this_node()
        # One machine can hold several nodes.
        yield (node := Node(node_id, f"{socket.gethostname()}:{node_id[:4]}"))
        if machine.release() != self._caller.release:
            raise RunError(
                f"{node.name} has {machine.release()}, and this machine {self._caller.release}.\n"
                "Install the same on every node."
            )
        threading.Thread(target=produce, daemon=True).start()
        while (item := self._outbox.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            yield item


def discard(finished: Sequence[PortableJob], needed: Sequence[PortableJob], caller: str) -> None:
    done, kept = ([job.on_this_node(caller) for job in jobs] for jobs in (finished, needed))
    candidates = [job.candidate for job in done]
    supply.discard(candidates, (job.candidate for job in kept), done[0].weights, events.ignore)
