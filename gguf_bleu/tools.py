"""Programs that need torch. Each has a Python environment of its own, which uv makes on first use."""

import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gguf_bleu import storage
from gguf_bleu.errors import RunError
from gguf_bleu.events import Listener, Note, Stage

_TORCH = "torch==2.13.0"


def last_error(log: str) -> str:
    """What a Python program's traceback ends in."""
    return log.strip().rpartition("\n")[2].strip()[:300]


def _uv(*arguments: str | Path) -> str | None:
    """What went wrong, if anything."""
    from uv import find_uv_bin

    command = [find_uv_bin(), "--quiet", *arguments]
    # Not in the user's folder, whose project may have settings for uv.
    done = subprocess.run(
        command, cwd=storage.home(), capture_output=True, text=True, errors="replace"
    )
    return " ".join(done.stderr.split())[:300] if done.returncode else None


@dataclass(frozen=True)
class Tool:
    name: str
    requirements: Sequence[str]
    uses_gpu: bool = False
    python_versions: str = ">=3.11,<3.15"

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

    def _install(self, emit: Listener) -> None:
        amount = "0.4 GB, or 3 GB with CUDA" if self.uses_gpu else "0.3 GB"
        emit(
            Note(
                f"{self.name} needs PyTorch. To download once: about {amount}, into {self._folder}"
            )
        )
        emit(Stage("download", self.name))
        install = ["pip", "install", "--python", str(self._folder), _TORCH, *self.requirements]
        problem = _uv("venv", "--clear", "--python", self.python_versions, self._folder)
        # PyTorch's own index has a build for each kind of GPU. A mirror of PyPI has one for all.
        if not problem and _uv(*install, "--torch-backend", "auto" if self.uses_gpu else "cpu"):
            problem = _uv(*install)
        if problem:
            raise RunError(
                f"{self.name} could not be installed: {problem}\n"
                "Check the connection and the disk, or name your index in UV_DEFAULT_INDEX."
            )
