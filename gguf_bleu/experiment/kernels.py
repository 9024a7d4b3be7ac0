"""How fast this processor multiplies each type of weights. That is measured once, and stored.

The order of the types, and whether repacking pays, differ from one processor to the next.
"""

from typing import NamedTuple

from gguf_bleu import storage
from gguf_bleu.engine import tasks
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.driver_check import CHECKED_TYPES
from gguf_bleu.engine.footprint import Shape
from gguf_bleu.engine.work import KernelSpeeds
from gguf_bleu.experiment.machine import fingerprint

_CLEARLY = 1.15  # times as fast. A smaller lead may be noise.
_FEWEST_WEIGHTS = 30_000_000  # a smaller model's time goes into other things


class Kernel(NamedTuple):
    operations: float
    """A second, on one core."""
    is_repacked: bool


def _speeds(tensor_type: str) -> KernelSpeeds:
    def measure() -> KernelSpeeds:
        with Worker() as worker:
            return worker.call(tasks.kernel_speeds, tensor_type)

    return KernelSpeeds(*storage.cached("kernels", [fingerprint(), tensor_type], measure))


def fastest(tensor_type: str) -> Kernel:
    speeds = _speeds(tensor_type)
    # All types are scaled by one figure, since a machine's speed changes from moment to moment.
    f16_operations = storage.cached("kernels", fingerprint(), lambda: speeds.f16_operations)
    is_repacked = speeds.repacked > _CLEARLY * speeds.plain
    return Kernel(f16_operations * (speeds.repacked if is_repacked else speeds.plain), is_repacked)


def is_small(shape: Shape) -> bool:
    return 8 * (sum(shape.weights) + shape.output) / shape.bits < _FEWEST_WEIGHTS


def of(shape: Shape) -> Kernel | None:
    """That for most of its weights. None if it hardly matters, or cannot be measured."""
    is_measured = CHECKED_TYPES.fullmatch(shape.main_type) and not is_small(shape)
    return fastest(shape.main_type) if is_measured else None


def is_bf16_faster() -> bool:
    return _speeds("BF16").plain > _CLEARLY
