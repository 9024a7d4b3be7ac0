"""The ways to get llama.cpp for a GPU: the maker's prebuilt wheels, and compiling."""

import os
import platform
import shlex
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from gguf_bleu.engine import builds, processor
from gguf_bleu.engine.graphics import Gpu, Version

_INDEX = "https://abetlen.github.io/llama-cpp-python/whl"
# The pinned release's wheels, from the newest down, and the compute capabilities that they serve.
_CUDA_WHEELS: tuple[Version, ...] = (
    (13, 2), (13, 0), (12, 5), (12, 4), (12, 3), (12, 2), (12, 1), (11, 8),
)  # fmt: skip
_CAPABILITIES = {13: ((7, 5), (99, 0)), 12: ((6, 0), (99, 0)), 11: ((6, 0), (8, 9))}
_NEWEST_COMPILED = (9, 0)  # for later cards, such as the RTX 50 series, the wheels have only PTX
_COMPILING_NOTICE = (
    "This card is newer than the wheel, so its driver compiles llama.cpp's kernels when they are "
    "first used. The first check and the first run can each pause for several minutes."
)
_NOT_FOR_WINDOWS = ((12, 3), (12, 2), (12, 1))
TOOLKITS = {
    "cuda": ("nvcc", "/usr/local/cuda/bin", "NVIDIA's CUDA toolkit"),
    "rocm": ("hipcc", "/opt/rocm/bin", "AMD's ROCm"),
    "vulkan": ("glslc", "", "the Vulkan SDK"),
}
# GCC 12 drops the setup of llama.cpp's AMX kernels, which then die of an illegal instruction.
_WITHOUT_AMX = [f"-DCMAKE_{language}_FLAGS_INIT=-U__AMX_INT8__" for language in ("C", "CXX")]
_LIBRARIES_ONLY = Path(__file__).with_name("libraries_only.cmake")
# A cached wheel would be taken for any other of its name, whatever it was built for.
_ANEW = ("--force-reinstall", "--no-cache-dir", "--no-deps")


@dataclass(frozen=True)
class Way:
    backend: str
    title: str
    arguments: tuple[str, ...]
    """For `pip install`."""
    cmake_args: str = ""
    runtime: tuple[str, ...] = ()
    """Packages with the libraries that the wheel leaves out."""
    notice: str = ""


def _wheel(backend: str, tag: str, runtime: tuple[str, ...] = ()) -> Way:
    page = f"{os.environ.get('GGUF_BLEU_WHEELS', _INDEX).rstrip('/')}/{tag}/llama-cpp-python/"
    only_there = ("--only-binary", ":all:", "--no-index", "--find-links", page)
    arguments = (*_ANEW, *only_there, builds.REQUIREMENT)
    return Way(backend, f"the prebuilt {tag} wheel", arguments, runtime=runtime)


def _cuda_wheel(gpu: Gpu | None) -> list[Way]:
    """The newest that the driver runs and that has code for the card."""
    for major, minor in _CUDA_WHEELS:
        oldest, newest = _CAPABILITIES[major]
        suits = (
            gpu and (major, minor) <= gpu.cuda and oldest <= (gpu.capability or oldest) <= newest
        )
        if suits and not (sys.platform == "win32" and (major, minor) in _NOT_FOR_WINDOWS):
            suffix = f"-cu{major}" if major < 13 else ""
            versions = f">={major}.{minor},<{major + 1}"
            runtime = (f"nvidia-{name}{suffix}{versions}" for name in ("cuda-runtime", "cublas"))
            way = _wheel("cuda", f"cu{major}{minor}", tuple(runtime))
            is_newer = gpu and (gpu.capability or oldest) > _NEWEST_COMPILED
            return [replace(way, notice=_COMPILING_NOTICE) if is_newer else way]
    return []


def _wheels(backend: str, gpu: Gpu | None) -> list[Way]:
    if backend == "cuda":
        return _cuda_wheel(gpu)
    if backend == "rocm":
        return [_wheel(backend, "hip-radeon" if sys.platform == "win32" else "rocm72")]
    return [_wheel(backend, backend)]


def toolkit_compiler(backend: str) -> str | None:
    program, usual, _ = TOOLKITS[backend]
    return shutil.which(program) or shutil.which(program, path=usual)


def cmake_args(backend: str) -> str:
    flags = ["-DGGML_RPC=on", "-DLLAVA_BUILD=off"]
    if backend != "cpu":
        flags.insert(0, f"-DGGML_{builds.LIBRARY[backend].upper()}=on")
    if backend == "cuda" and not shutil.which("nvcc") and (nvcc := toolkit_compiler(backend)):
        flags.append(f"-DCMAKE_CUDA_COMPILER={nvcc}")
    if processor.has_amx():
        flags += _WITHOUT_AMX
    return " ".join([*flags, os.environ.get("CMAKE_ARGS", "")]).strip()


def _compiling(backend: str) -> list[Way]:
    if backend in TOOLKITS and not toolkit_compiler(backend):
        return []
    arguments = (*_ANEW, "--no-binary", "llama-cpp-python", builds.REQUIREMENT)
    title = f"a build for {backend}, which takes some minutes to compile"
    included = shlex.quote(f"-DCMAKE_PROJECT_llama.cpp_INCLUDE={_LIBRARIES_ONLY.as_posix()}")
    return [Way(backend, title, arguments, f"{included} {cmake_args(backend)}")]


def for_backend(backend: str, gpu: Gpu | None) -> list[Way]:
    """From the best down."""
    if os.environ.get("CMAKE_ARGS"):  # no wheel has these flags
        return _compiling(backend)
    # A build for this very processor is faster than one for all, and ROCm's wheels lack even AVX.
    if backend in ("cpu", "rocm"):
        return _compiling(backend) + _wheels(backend, gpu)
    return _wheels(backend, gpu) + _compiling(backend)


def for_machine(gpu: Gpu | None) -> list[Way]:
    """The GPU's own back end, then Vulkan, which most drivers include, and last the CPU."""
    if gpu and platform.system() == "Darwin":
        return for_backend(gpu.backend, gpu)
    backends = dict.fromkeys([gpu.backend, "vulkan", "cpu"] if gpu else ["cpu"])
    return [way for backend in backends for way in for_backend(backend, gpu)]
