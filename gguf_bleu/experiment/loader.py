"""A worker that keeps its model from one run to the next."""

from typing import Self

from gguf_bleu.engine import tasks
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.machine import Machine, Share
from gguf_bleu.engine.work import Setup
from gguf_bleu.events import Stage
from gguf_bleu.experiment.job import Job


class Loader:
    """It holds one model at most, and starts no process until one is needed."""

    def __init__(self, share: Share | None = None) -> None:
        self._share = share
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

    def worker(self, job: Job) -> Worker:
        if self.setup and self.setup.model != job.model.files[0]:
            self.unload()
        job.restore()
        self._worker = self._worker or Worker(job.emit, job.verbose)
        return self._worker

    def machine(self, job: Job) -> Machine:
        """As it is without the loaded model."""
        worker = self.worker(job)
        self._machine = self._machine or worker.machine(self._share)
        return self._machine

    def load(self, job: Job, setup: Setup) -> None:
        if self.setup and self.setup.weights != setup.weights:
            self.unload()
        self.machine(job)
        if not self.setup:
            job.emit(Stage("load", setup.model.name))
        self.worker(job).call(tasks.load, setup)
        self.setup = setup
