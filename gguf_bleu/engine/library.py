"""The one module that imports llama.cpp. Only a worker process loads it: llama.cpp aborts."""

import os
import re
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import llama_cpp
from llama_cpp._ctypes_extensions import load_shared_library

from gguf_bleu.errors import AllocationError, RunError

llama: Any = llama_cpp.llama_cpp
errors: deque[str] = deque(maxlen=8)
"""What llama.cpp has logged as errors since this was last cleared."""

capabilities: dict[str, tuple[int, int]] = {}
"""Each CUDA device's compute capability, which llama.cpp tells only in its log."""

_LOG_ERROR = 4
_CAPABILITY = re.compile(r"  Device (\d+): .*, compute capability (\d+)\.(\d+)")
_watchers: list[Callable[[str], None]] = []


def _on_log(level: int, message: bytes, _: object) -> None:
    line = message.decode(errors="replace")
    if match := _CAPABILITY.match(line):
        capabilities[f"CUDA{match[1]}"] = int(match[2]), int(match[3])
    if level == _LOG_ERROR:
        errors.append(line.strip())
        os.write(sys.stderr.fileno(), message)  # where the parent looks after an abort
    for watcher in _watchers:
        watcher(line)


_log_callback = llama.llama_log_callback(_on_log)
llama.llama_log_set(_log_callback, None)
llama.llama_backend_init()

can_repack = b"AMX_INT8 = 1" not in llama.llama_print_system_info()
"""A build with AMX kernels would repack for those. Compiled by GCC 12, they crash."""


@contextmanager
def watching(watcher: Callable[[str], None]) -> Iterator[None]:
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.remove(watcher)


def failure(action: str, advice: str) -> RunError:
    # An error can begin with a line of = or * alone.
    cause = next((line[:300] for line in errors if line.strip("=* ")), "no reason given")
    if AllocationError.SIGNS.search(" ".join(errors)):
        return AllocationError(f"llama.cpp ran out of memory: {cause}")
    return RunError(f"llama.cpp could not {action}: {cause}\n{advice}")


@cache
def ggml(library: str, name: str, result: Any, *arguments: Any) -> Any:
    """A function that llama-cpp-python does not bind. Windows finds it only in its own library."""
    # Elsewhere that file can be a second copy, with state of its own, beside the one in use.
    holder = (
        load_shared_library(library, llama._base_path) if sys.platform == "win32" else llama._lib
    )
    function = holder[name]
    function.restype, function.argtypes = result, arguments
    return function
