"""The machine's GPU, as its driver tells of it. This needs the standard library alone."""

import platform
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

Version = tuple[int, int]
_DISCRETE_MEMORY = 3 << 30


@dataclass(frozen=True)
class Gpu:
    name: str
    backend: str
    cuda: Version = (0, 0)
    """The newest CUDA that its driver runs."""
    capability: Version | None = None
    """NVIDIA's compute capability. Of several cards, the oldest one's."""


def _output(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, timeout=20)
    except OSError, subprocess.TimeoutExpired:
        return ""
    return done.stdout.decode(errors="replace").replace("\r", "")


def _versions(pattern: str, text: str) -> list[Version]:
    found = re.findall(pattern + r"(\d+)\.(\d+)", text, re.M)
    return [(int(major), int(minor)) for major, minor in found]


def _nvidia() -> Gpu | None:
    if not (
        card := re.search(r"^GPU \d+: (.+?)(?: \(UUID.*)?$", _output("nvidia-smi", "-L"), re.M)
    ):
        return None
    cuda = _versions(r"CUDA (?:UMD )?Version *: *", _output("nvidia-smi"))
    query = _output("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    return Gpu(card[1], "cuda", max(cuda, default=(0, 0)), min(_versions("^", query), default=None))


def _rocm() -> Gpu | None:
    card = re.search(r"Name: +(gfx\w+)", _output("rocminfo"))
    return Gpu(f"AMD {card[1]}", "rocm") if card else None


def _vulkan() -> Gpu | None:
    summary = _output("vulkaninfo", "--summary")
    card = re.search(r"_DISCRETE_GPU\s+deviceName\s*= (.+)", summary)
    return Gpu(card[1], "vulkan") if card else None


def _radeon(root: Path) -> Gpu | None:
    """Most Linux desktops have a Vulkan driver for it, but neither ROCm nor vulkaninfo."""
    sizes = root.glob("sys/class/drm/card*/device/mem_info_vram_total")
    has_card = any(int(size.read_text()) >= _DISCRETE_MEMORY for size in sizes)
    return Gpu("AMD Radeon", "vulkan") if has_card else None


def find(root: Path = Path("/")) -> Gpu | None:
    """Drivers are asked, since a compiler proves no GPU."""
    if sys.platform == "darwin" and platform.machine() == "arm64":
        return Gpu("Apple silicon", "metal")
    return _nvidia() or _rocm() or _vulkan() or _radeon(root)
