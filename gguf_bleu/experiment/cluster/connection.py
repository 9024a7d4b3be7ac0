"""Being connected to a cluster, and what becomes of its tasks."""

import logging
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray
from ray import exceptions
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from gguf_bleu.errors import Error, InputError, RunError
from gguf_bleu.experiment.cluster import LOCAL

_ANSWER_SECONDS = 5
_OBJECT_STORE = 500_000_000  # Ray would set aside 30% of the memory, which the models need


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
            f"--ray cannot be {address!r}.\nGive the head's HOST:PORT, auto or {LOCAL}."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), _ANSWER_SECONDS).close()
    except (OSError, UnicodeError):
        raise RunError(f"No Ray cluster answers at {address}.\nCheck it with ray status.") from None


def _last_line(error: BaseException) -> str:
    return str(error).strip().rpartition("\n")[2].strip()[:240] or type(error).__name__


@contextmanager
def connected(address: str) -> Iterator[None]:
    """A program that is connected already stays so, to its own cluster."""
    if ray.is_initialized():
        yield
        return
    if address not in (LOCAL, "auto"):
        _require_answer(address)
    own = {"include_dashboard": False, "object_store_memory": _OBJECT_STORE}
    options: dict[str, Any] = own if address == LOCAL else {}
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


def on_node(node: str, if_alive: bool = False) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=if_alive)


def result(task: "ray.ObjectRef[Any]") -> Any:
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
        raise RunError(
            f"Ray gave up ({type(error).__name__}). Check the cluster with ray status.\n"
            "Then run the same command again: finished work is kept."
        ) from None
