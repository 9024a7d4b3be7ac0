"""Where jobs run: on this machine, or on the nodes of a Ray cluster."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from importlib.util import find_spec
from typing import Protocol

from gguf_bleu.engine import builds
from gguf_bleu.engine.machine import Machine
from gguf_bleu.engine.placement import SizedPlan
from gguf_bleu.errors import InputError
from gguf_bleu.events import Event
from gguf_bleu.experiment.backends import Backend, Description
from gguf_bleu.experiment.jobs import Job
from gguf_bleu.results.result import Preview
from gguf_bleu.settings import ExperimentSettings

LOCAL_CLUSTER = "local"
_RAY = "ray>=2.61,<3"
Task = tuple[str, Callable[[], None]]
"""A job's label, and the work to do on it."""


class CancelledJobError(Exception):
    """What a back end raises once its job has been cancelled."""


class BackendSource(Protocol):
    """What can translate a job: an executor for a file, or else the job's server."""

    def known(self, job: Job) -> Description | None:
        """None if the model would first have to be downloaded or made."""

    def backend(self, job: Job) -> AbstractContextManager[Backend]:
        """It downloads or makes the model, if need be."""

    def preview(self, job: Job, label: str) -> Preview: ...

    def check(self, job: Job) -> None:
        """Refuse, before any download, a job that cannot run."""
        return

    def chat_speed(self, job: Job, context: int, is_needed: bool) -> float | None:
        """The tokens a second that one person gets here, if that can be measured."""
        return None


class Executor(BackendSource, Protocol):
    """The methods that have a body apply to only one kind of executor."""

    @property
    def machine(self) -> Machine:
        """What one job has to run on."""

    def emit(self, event: Event) -> None:
        """The listener for all work, which a task may call from any thread."""

    def run_all(self, tasks: Sequence[Task]) -> None:
        """In order, or at the same time. An error in one ends them all."""

    def discard(self, finished: Sequence[Job], needed: Sequence[Job]) -> None:
        """Remove the files that this command has got for the former, unless the latter need them."""

    def close(self) -> None: ...

    def cancel(self, jobs: Sequence[Job]) -> None:
        """End the work that other tasks are doing on these jobs, and allow no more."""
        return

    def announce(self, jobs: Sequence[Job]) -> None:
        """Say what these jobs will download, and how long they will take."""
        return

    def seconds_to_obtain(self, jobs: Sequence[Job]) -> float:
        """To download or make the files that they lack."""
        return 0

    def prefetch(self, upcoming: Sequence[Job]) -> None:
        """Begin to download or to hash the next file, in the background."""
        return

    def unload(self) -> None:
        """Free the memory of any loaded model."""
        return

    def runs_bf16_faster(self) -> bool:
        return False

    def seconds_for(self, sized: SizedPlan) -> float:
        """To compare plans by. It does not change from one command to the next."""
        return sized.typical_seconds


def create(settings: ExperimentSettings, fresh: bool) -> Executor:
    if settings.ray is None:
        from gguf_bleu.experiment.executors.local import LocalExecutor

        return LocalExecutor(settings, fresh)
    if not find_spec("ray"):
        command = builds.typed([*builds.installer(), _RAY])
        raise InputError(
            f"--ray needs Ray, which is not installed. It has no build for Python 3.15.\nRun {command}"
        )
    # Under `uv run`, Ray would copy the working folder and make a new environment for its workers.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    if settings.ray == LOCAL_CLUSTER:
        # Ray reads this on import. Despite its name, it keeps the ports to loopback on Linux too.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    from gguf_bleu.experiment.executors.ray_executor import RayExecutor

    return RayExecutor(settings, fresh)
