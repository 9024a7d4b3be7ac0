"""No device is trusted with a score until it has agreed with the CPU.

A faulty driver does not fail: it computes wrong numbers, which read as a bad model.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from gguf_bleu import storage
from gguf_bleu.engine import backends, builds, tasks
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.footprint import Shape
from gguf_bleu.engine.machine import Device
from gguf_bleu.engine.work import ProbeKind
from gguf_bleu.errors import AllocationError, IllegalInstructionError, RunError
from gguf_bleu.events import Listener, Stage, ignore

CHECKED_TYPES = re.compile(r"B?F16|F32|[IT]?Q[1-6]_\w+|Q8_0|MXFP4|NVFP4")
"""The types that llama.cpp can make weights of."""
_TOLERANCE = 0.15  # sound devices round differently, by a few hundredths; garbage is off by 1
_SETTINGS = ("GGML_", "LLAMA_", "VK_", "CUDA_", "HIP_", "HSA_", "ROCR_", "GGUF_BLEU_RPC")


def kind_of(shape: Shape) -> ProbeKind:
    return "encoder" if shape.encoder else "experts" if any(shape.experts) else "dense"


def _key(device: Device) -> list[object]:
    import psutil

    settings = {name: value for name, value in os.environ.items() if name.startswith(_SETTINGS)}
    # llama.cpp does not give a driver's version, but a new driver mostly comes with a restart.
    booted = round(psutil.boot_time(), -2)
    return [device.name, device.description, builds.libraries(), settings, booted]


def _refusal(device: Device, problem: str) -> RunError:
    backend = backends.of(device.name)
    ways = [
        "Update its driver",
        backend.workaround and f"set {backend.workaround}",
        backend.visibility and f"choose another device with {backend.visibility}",
        "or use the CPU with --gpu-layers 0.",
    ]
    cause = f"{device.name} ({device.description}) {problem}"
    return RunError(f"{cause}\n{', '.join(filter(None, ways))}")


def _check(worker: Worker, device: Device, tensor_type: str, kind: ProbeKind) -> None:
    # Windows cannot delete the model while a worker that was interrupted still has it open.
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        try:
            deviation = worker.call(tasks.deviation, Path(folder), device.name, tensor_type, kind)
        except AllocationError, IllegalInstructionError:
            raise
        except RunError as error:
            cause = str(error).partition("\n")[0]
            raise _refusal(device, f"fails on a tiny {tensor_type} model: {cause}") from None
    if not deviation <= _TOLERANCE:  # NaN fails too
        problem = f"computes wrongly: it disagrees with the CPU on a tiny {tensor_type} model."
        raise _refusal(device, problem)


def require(
    worker: Worker,
    device: Device,
    tensor_types: Iterable[str] = (),
    emit: Listener = ignore,
    kind: ProbeKind = "dense",
) -> None:
    """Raise unless the device has agreed with the CPU on F16, and on each of these types.

    Each type has kernels of its own, and a fault in one would read as the loss of a level.
    """
    passed = storage.recall("drivers", key := _key(device)) or []
    probes: list[tuple[str, ProbeKind]] = [("F16", "dense")]
    for tensor_type, own_kind in probes + [(name, kind) for name in tensor_types]:
        if [tensor_type, own_kind] not in passed and CHECKED_TYPES.fullmatch(tensor_type):
            emit(Stage("check", device.name))
            _check(worker, device, tensor_type, own_kind)
            storage.remember("drivers", key, passed := [*passed, [tensor_type, own_kind]])


def require_anew(worker: Worker, device: Device) -> None:
    storage.remember("drivers", _key(device), [])
    require(worker, device, ["Q4_K"])
