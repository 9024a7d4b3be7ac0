"""A Ray cluster: connecting to it, what a job asks of it, and what becomes of a call."""

import logging
import signal
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import ray
from ray import exceptions
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from gguf_bleu.engine import placement
from gguf_bleu.engine.footprint import HOST
from gguf_bleu.engine.machine import Share
from gguf_bleu.engine.placement import SizedPlan
from gguf_bleu.errors import Error, InputError, RunError
from gguf_bleu.experiment.executors import LOCAL_CLUSTER
from gguf_bleu.text import counted, size

_ANSWER_SECONDS = 5
_OBJECT_STORE = 500_000_000  # Ray would set aside 30% of the memory, which the models need
_LOSSES = (exceptions.RayActorError, exceptions.ObjectLostError, exceptions.NodeDiedError)
Resources = Mapping[str, float]
"""A node's, by Ray's names."""


class NodeLostError(RunError):
    """Another node can go on."""


def _require_answer(address: str) -> None:
    """Ray would keep trying for minutes."""
    host, _, port = address.rpartition(":")
    if "://" in address:
        raise InputError(
            f"--ray cannot be {address}.\n"
            "Join this machine to the cluster with ray start --address HOST:PORT --num-cpus 0."
        )
    if not (host and port.isdecimal() and int(port) < 1 << 16):
        raise InputError(
            f"--ray cannot be {address!r}.\nGive the head's HOST:PORT, auto or {LOCAL_CLUSTER}."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), _ANSWER_SECONDS).close()
    except OSError, UnicodeError:
        raise RunError(f"No Ray cluster answers at {address}.\nCheck it with ray status.") from None


def _last_line(error: BaseException) -> str:
    return str(error).strip().rpartition("\n")[2].strip()[:240] or type(error).__name__


@contextmanager
def connected(address: str) -> Iterator[None]:
    """A program that is connected already stays so, to its own cluster."""
    if ray.is_initialized():
        yield
        return
    if address not in (LOCAL_CLUSTER, "auto"):
        _require_answer(address)
    local = {"include_dashboard": False, "object_store_memory": _OBJECT_STORE}
    options: dict[str, Any] = local if address == LOCAL_CLUSTER else {}
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL, **options)
        except Exception as error:
            raise RunError(
                f"Ray cannot connect to {address}: {_last_line(error)}\n"
                "This machine must be a node of that cluster, with its token and its version of Ray."
            ) from None
        finally:
            with suppress(ValueError, TypeError):  # only the main thread has signals
                signal.signal(signal.SIGTERM, on_terminate)
        yield
    finally:
        ray.shutdown()


def this_node() -> str:
    return str(ray.get_runtime_context().get_node_id())


def on_node(node: str, if_free: bool = False) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=if_free, _spill_on_unavailable=if_free)


def result(task: ray.ObjectRef[Any]) -> Any:
    """Raises only our own errors."""
    try:
        return ray.get(task)
    except exceptions.RayTaskError as error:
        if isinstance(error.cause, Error | OSError):
            raise error.cause from None
        raise RunError(
            f"A node failed: {_last_line(error.cause)}\n"
            "Install this version of gguf-bleu, with Ray, on every node."
        ) from None
    except exceptions.RayError as error:
        raise (NodeLostError if isinstance(error, _LOSSES) else RunError)(
            f"Ray gave up ({type(error).__name__}). Check the cluster with ray status.\n"
            "Then run the same command again: finished work is kept."
        ) from None


@dataclass(frozen=True)
class Slot:
    """What a job asks Ray for: a GPU, or else a node, with its part of the processors and memory."""

    gpus: int
    share: Share
    most_memory: int
    """That of the largest node which has such a slot."""

    @classmethod
    def of(cls, nodes: Sequence[Resources], wants_gpu: bool, threads: int | None) -> Self:
        """The smallest node decides, so that every node has a slot. Larger ones have several."""
        if not (able := [node for node in nodes if node.get("CPU", 0) >= 1]):
            raise RunError("No node of the cluster has a CPU to give.\nAdd one with ray start.")
        with_gpus = [node for node in able if node.get("GPU", 0) >= 1 and wants_gpu]
        able = with_gpus or able
        even = min(node["CPU"] / (node["GPU"] if with_gpus else 1) for node in able)
        cpus = max(1, int(min(threads or even, max(node["CPU"] for node in able))))
        able = [node for node in able if node["CPU"] >= cpus]
        memory = min(node["memory"] * cpus // node["CPU"] for node in able)
        most = max(node["memory"] for node in able)
        return cls(int(bool(with_gpus)), Share(cpus, int(memory)), int(most))

    def for_plan(self, sized: SizedPlan | None) -> Self:
        """With more memory if that plan needs it, and with all if no plan was found."""
        needed = sized.footprint.totals[HOST] / placement.HOST_SHARE if sized else self.most_memory
        memory = min(max(self.share.memory, int(needed)), self.most_memory)
        return replace(self, share=replace(self.share, memory=memory))

    @property
    def declared(self) -> dict[str, int]:
        return {
            "num_gpus": self.gpus,
            "num_cpus": self.share.processors,
            "memory": self.share.memory,
        }

    def describe(self) -> str:
        cpus = counted(self.share.processors, "CPU")
        return f"{'a GPU, ' if self.gpus else ''}{cpus} and {size(self.share.memory)} of RAM"
