"""The memory, cores and devices that this process may use."""

import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from gguf_bleu.engine.processor import performance_cores
from gguf_bleu.errors import InputError

_SYSTEM_RESERVE = 3e9


@dataclass(frozen=True)
class Device:
    name: str
    description: str
    free: int
    total: int
    shared: bool = False
    """Its memory is the host's, as on Apple silicon."""
    predates_turing: bool = False
    """Such a card of NVIDIA's has no kernel that attends per sequence."""


@dataclass(frozen=True)
class Machine:
    devices: tuple[Device, ...]
    free: int
    capacity: int
    """The host memory that a run could get by pushing other programs aside."""
    cores: int
    total: int = 0
    """All of its RAM."""
    repacks: bool = False
    """Its processor is faster on the weights at hand if llama.cpp repacks them."""

    def device(self, name: str) -> Device:
        return next(device for device in self.devices if device.name == name)

    @classmethod
    def measure(cls, devices: tuple[Device, ...], root: Path = Path("/")) -> Self:
        import psutil

        memory = psutil.virtual_memory()
        free, capacity = memory.available, max(memory.available, memory.total - _SYSTEM_RESERVE)
        cores = performance_cores(root) or psutil.cpu_count(logical=False) or os.cpu_count() or 1
        if hasattr(os, "sched_getaffinity"):
            cores = min(cores, len(os.sched_getaffinity(0)))
        for folder in _control_groups(root):
            room, quota = _memory_room(folder), _cpu_quota(folder)
            free, capacity, cores = min(free, room), min(capacity, room), min(cores, quota)
        cap = _memory_cap()
        free, capacity = int(min(free, cap)), int(min(capacity, cap))
        return cls(devices, free, capacity, max(1, int(cores)), memory.total)


@dataclass(frozen=True)
class Share:
    """What one of several cells on a machine has been given of it."""

    processors: int
    """Logical ones, as schedulers count them."""
    memory: int

    def of(self, machine: Machine) -> Machine:
        import psutil

        logical = psutil.cpu_count()
        for_each_core = max(1, logical // (psutil.cpu_count(logical=False) or logical))
        cores = min(machine.cores, max(1, self.processors // for_each_core))
        return replace(machine, cores=cores, free=min(machine.free, self.memory))


def _memory_cap() -> float:
    text = os.environ.get("GGUF_BLEU_MEMORY_GB") or "inf"
    if not (text == "inf" or text.replace(".", "", 1).isdecimal()):
        raise InputError(f"GGUF_BLEU_MEMORY_GB is {text!r}.\nSet it to a number, such as 12.")
    return float(text) * 1e9


def _words(*paths: Path) -> list[str]:
    """The words of the first file that exists: control groups have two layouts."""
    return next((path.read_text().split() for path in paths if path.exists()), [])


def _control_groups(root: Path) -> set[Path]:
    """The folders of this process's control groups and of all groups above them."""
    folders = set()
    for entry in _words(root / "proc/self/cgroup"):
        controllers, _, group = entry.partition(":")[2].partition(":")
        path = Path(group.lstrip("/"))
        folders |= {root / "sys/fs/cgroup" / controllers / part for part in (path, *path.parents)}
    return folders


def _memory_room(folder: Path) -> float:
    limit = _words(folder / "memory.max", folder / "memory.limit_in_bytes")
    if not limit or limit == ["max"]:
        return math.inf
    # Cached files count as used, but the system gives that memory back.
    words = _words(folder / "memory.stat")
    stat = dict(zip(words[::2], words[1::2], strict=True))
    return int(limit[0]) - int(stat.get("anon", stat.get("total_rss", 0)))


def _cpu_quota(folder: Path) -> float:
    words = _words(folder / "cpu.max", folder / "cpu.cfs_quota_us")
    if not words or words[0] in ("max", "-1"):
        return math.inf
    period = (words[1:] or _words(folder / "cpu.cfs_period_us"))[0]
    return int(words[0]) / int(period)


def device_settings() -> dict[str, int]:
    """How many devices each variable lets llama.cpp see. Schedulers change which ones they are."""
    adding = ("GGUF_BLEU_RPC", "GGML_BACKEND_PATH")
    chosen = (n for n in os.environ if n.endswith("_VISIBLE_DEVICES") or n in adding)
    return {n: sum(part not in ("", "-1") for part in os.environ[n].split(",")) for n in chosen}
