"""What each system tells of its processor."""

import ctypes
import platform
import struct
import subprocess
import sys
from pathlib import Path


def _linux_fact(key: str) -> str | None:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(key)), None)


def processor_name() -> str:
    return _linux_fact("model name") or platform.machine()


def has_amx() -> bool:
    """Intel's matrix instructions, which recent Xeons have. It is known only on Linux."""
    return "amx_int8" in (_linux_fact("flags") or "").split()


def performance_cores(root: Path) -> int:
    """0 if the system does not tell. A pass waits for its slowest thread, so the others only harm."""
    if sys.platform == "darwin":
        command = ["/usr/sbin/sysctl", "-n", "hw.perflevel0.physicalcpu"]
        return int(subprocess.run(command, capture_output=True).stdout or 0)
    elif sys.platform == "win32":  # noqa: RET505 (mypy skips other systems' code only by branch)
        relation_core, length = 0, ctypes.c_ulong()
        ask = ctypes.windll.kernel32.GetLogicalProcessorInformationEx
        ask(relation_core, None, ctypes.byref(length))
        records = ctypes.create_string_buffer(length.value)
        is_known = ask(relation_core, records, ctypes.byref(length))
        return fastest_in_records(records.raw) if is_known else 0
    else:
        return _intel_performance_cores(root / "sys/devices")


def fastest_in_records(records: bytes) -> int:
    """Windows gives a record for each core, with a class that is higher for faster ones."""
    classes, start = [], 0
    while start < len(records):
        _, length, _, efficiency_class = struct.unpack_from("<IIBB", records, start)
        classes.append(efficiency_class)
        start += length
    return classes.count(max(classes, default=0))


def _intel_performance_cores(devices: Path) -> int:
    """Linux lists the performance cores' threads as `0-11,16`, on hybrid processors only."""
    listing = devices / "cpu_core/cpus"
    cores = set()
    for span in listing.read_text().strip().split(",") if listing.exists() else []:
        first, _, last = span.partition("-")
        for thread in range(int(first), int(last or first) + 1) if first else []:
            siblings = devices / f"system/cpu/cpu{thread}/topology/thread_siblings_list"
            if siblings.exists():
                cores.add(siblings.read_text())
    return len(cores)
