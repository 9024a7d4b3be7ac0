"""How llama.cpp's back ends differ, as far as that bears on a plan."""

import os
from dataclasses import dataclass

_TAKEOVER_BATCH = 32


@dataclass(frozen=True)
class Backend:
    prefix: str
    """How the names of its devices begin."""
    visibility: str | None = None
    """The variable that chooses among its devices."""
    per_sequence: bool = False
    """A token attends to its own sequence's cells. Otherwise it pays for the whole cache."""
    takes_over: bool = True
    """It computes with the host's weights too, by copying them, in passes of `takeover_batch`."""
    pins: bool = True
    """It copies faster from host memory that it has pinned."""
    runs_lanes: bool = False
    """Two threads may each have a pass under way on one device."""
    workaround: str | None = None
    """A setting that avoids the kernels which drivers most often get wrong."""


CUDA = Backend("CUDA", "CUDA_VISIBLE_DEVICES", per_sequence=True, runs_lanes=True)
METAL = Backend("MTL", pins=False)
_KNOWN = (
    CUDA,
    METAL,
    Backend("ROCm", "HIP_VISIBLE_DEVICES"),
    Backend("Vulkan", "GGML_VK_VISIBLE_DEVICES", workaround="GGML_VK_DISABLE_COOPMAT=1"),
    Backend("RPC", "GGUF_BLEU_RPC", per_sequence=True, takes_over=False, pins=False),
)
_OTHER = Backend("")


def of(device_name: str) -> Backend:
    return next((known for known in _KNOWN if device_name.startswith(known.prefix)), _OTHER)


def takeover_batch() -> int:
    """In a pass of fewer tokens, the CPU computes the host's layers while the GPU waits."""
    text = os.environ.get("GGML_OP_OFFLOAD_MIN_BATCH", "")
    return int(text) if text.isdecimal() else _TAKEOVER_BATCH
