"""Programs that need torch. Each has a Python environment of its own, which uv makes on first use."""

import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gguf_bleu import storage
from gguf_bleu.errors import RunError
from gguf_bleu.events import Listener, Note, Stage

_TORCH = "torch==2.16.0"
_GPU_LIBRARIES = re.compile(r"\+ nvidia-cublas|\+ torch==[\d.]+\+(cu|rocm|xpu)")


def last_error(log: str) -> str:
    """What a Python program's traceback ends in."""
    return log.strip().rpartition("\n")[2].strip()[:300]


def _uv(*arguments: str | Path) -> tuple[bool, str]:
    """Whether it worked, and its messages."""
    from uv import find_uv_bin

    command = [find_uv_bin(), "--color", "never", *arguments]
    # Not in the user's folder, whose project may have settings for uv.
    done = subprocess.run(
        command, cwd=storage.home(), capture_output=True, text=True, errors="replace"
    )
    return done.returncode == 0, " ".join(done.stderr.split())


@dataclass(frozen=True)
class Tool:
    name: str
    requirements: Sequence[str]
    uses_gpu: bool = False
    python_versions: str = ">=3.14,<3.16"

    @property
    def _folder(self) -> Path:
        version = storage.digest([_TORCH, self.requirements])[:8]
        return (storage.home() / "cache" / "tools" / version).resolve()

    def python(self, emit: Listener) -> list[str]:
        """The command that runs a script there, blind to the caller's own packages."""
        python = self._folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
        mark = self._folder / "installed"
        if not (mark.exists() and python.exists()):
            with storage.locked(self._folder, emit):
                if not (mark.exists() and python.exists()):
                    self._install(emit)
                    mark.touch()
        return [str(python), "-I", "-X", "utf8"]

    def _require(self, *arguments: str | Path) -> str:
        has_worked, messages = _uv(*arguments)
        if not has_worked:
            raise RunError(
                f"{self.name} could not be installed: {messages[-300:]}\n"
                "Check the connection and the disk, or name your index in UV_DEFAULT_INDEX."
            )
        return messages

    def _install(self, emit: Listener) -> None:
        """The packages are resolved first, since they tell how large the download is."""
        emit(Stage("download", self.name))
        self._require("venv", "--clear", "--python", self.python_versions, self._folder)
        install = ["pip", "install", "--python", str(self._folder), _TORCH, *self.requirements]
        # PyTorch's own index has a build for each kind of GPU. PyPI has one for all.
        build = ["--torch-backend", "auto" if self.uses_gpu else "cpu"]
        has_own_index, packages = _uv(*install, *build, "--dry-run")
        if not has_own_index:
            build, packages = [], self._require(*install, "--dry-run")
        emit(Note(self._announcement(packages, has_own_index)))
        self._require(*install, *build, "--quiet")

    def _announcement(self, packages: str, has_own_index: bool) -> str:
        has_gpu_libraries = bool(_GPU_LIBRARIES.search(packages))
        amount = "3 GB, which takes 5 GB" if has_gpu_libraries else "0.4 GB, which takes 1 GB"
        text = f"{self.name} needs PyTorch. To download once: about {amount} in {self._folder}"
        if has_gpu_libraries and not has_own_index:
            text += "\nPyTorch's own index cannot be reached, so this is PyPI's build, with CUDA."
        return text
