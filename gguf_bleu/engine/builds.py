"""Which llama.cpp is installed, and whether it can use this machine's GPU.

Setting up runs this before anything is installed, so it needs the standard library alone.
"""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from gguf_bleu.engine import graphics

REQUIREMENT = "llama-cpp-python==0.3.38"
LIBRARY = {"cuda": "cuda", "metal": "metal", "rocm": "hip", "vulkan": "vulkan", "cpu": "cpu"}
"""What ggml calls each back end."""


def library_folder() -> Path | None:
    package = find_spec("llama_cpp")
    return Path(package.origin).parent / "lib" if package and package.origin else None


def libraries() -> dict[str, int]:
    """The installed llama.cpp's libraries with their sizes, found without loading them."""
    files = folder.glob("*") if (folder := library_folder()) else []
    names = ((re.fullmatch(r"(?:lib)?(ggml.*|llama)\.(so|dylib|dll)", f.name), f) for f in files)
    return dict(sorted((match[1], file.stat().st_size) for match, file in names if match))


def built() -> str:
    present = libraries()
    return next((name for name, lib in LIBRARY.items() if f"ggml-{lib}" in present), "cpu")


def library_path() -> dict[str, str]:
    """The setting by which a prebuilt CUDA wheel finds NVIDIA's libraries from PyPI."""
    if not (nvidia := find_spec("nvidia")):
        return {}
    from importlib.metadata import distribution

    # A build compiled here has its toolkit's, which older ones that came with torch must not hide.
    if "Tag: py3-none-linux_" in (distribution("llama-cpp-python").read_text("WHEEL") or ""):
        return {}
    roots = map(Path, nvidia.submodule_search_locations or ())
    files = (file for root in roots for file in root.rglob("*cu*.*"))
    runtime = re.compile(r"libcu(dart|blas)\.so.*|cu(dart|blas)64.*\.dll")
    folders = sorted({str(file.parent) for file in files if runtime.fullmatch(file.name)})
    variable = "PATH" if sys.platform == "win32" else "LD_LIBRARY_PATH"
    return {variable: os.pathsep.join(filter(None, [*folders, os.environ.get(variable)]))}


def installer() -> list[str]:
    """The command that adds a package here. An environment made by uv has no pip."""
    if find_spec("pip"):
        return [sys.executable, "-m", "pip", "install"]
    return ["uv", "pip", "install", "--python", sys.executable]


def typed(command: list[str]) -> str:
    """A command as it is typed into this system's shell."""
    return subprocess.list2cmdline(command) if sys.platform == "win32" else shlex.join(command)


def reinstall_command(backend: str) -> str:
    return typed([sys.executable, "-m", "gguf_bleu.install", backend])


def idle_gpu(sees_device: Callable[[], bool]) -> str | None:
    """If a GPU would go unused, say so, with the way out."""
    if sees_device():
        return None
    if built() != "cpu":
        return (
            f"llama.cpp was built for {built()} but sees no such device, so it runs on the CPU.\n"
            "Check the driver, and variables such as CUDA_VISIBLE_DEVICES."
        )
    if not (gpu := graphics.find()):
        return None
    return (
        f"This machine has a GPU ({gpu.name}), but llama.cpp was built for the CPU only. Run:\n"
        + reinstall_command(gpu.backend)
    )
