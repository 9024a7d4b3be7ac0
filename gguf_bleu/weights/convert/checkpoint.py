"""A checkpoint's files."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (teaches numpy bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from gguf_bleu.errors import InputError

Values = NDArray[np.float32]


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    load: Callable[[], Values]

    def changed(self, change: Callable[[Values], Values]) -> Tensor:
        return Tensor(self.shape, lambda: change(self.load()))


class NotLightError(InputError):
    """Our own converter leaves this checkpoint to llama.cpp's."""


class Checkpoint:
    def __init__(self, name: str, files: Mapping[str, Path]) -> None:
        self.name, self.files = name, files
        self.config = self.json("config.json")

    def not_light(self, what: str) -> NotLightError:
        return NotLightError(f"{self.name}: {what}")

    def cannot_run(self, why: str) -> InputError:
        return InputError(
            f"llama.cpp cannot run {self.name}: {why}.\n"
            "Translate with its own software, and give the output to gguf-bleu score."
        )

    def damaged(self, what: str) -> InputError:
        return InputError(f"{self.name} is damaged: {what}.\nSave or download it again.")

    def json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self.files[name].read_bytes())) if name in self.files else {}
        except ValueError, TypeError:
            raise self.damaged(f"{name} is not a JSON object") from None

    def _entries(self) -> Iterator[tuple[str, str, Any]]:
        """Each tensor's file, name and description."""
        for name in sorted(name for name in self.files if name.endswith(".safetensors")):
            try:
                with safe_open(self.files[name], "np") as file:
                    yield from ((name, key, file.get_slice(key)) for key in file.keys())  # noqa: SIM118
            except SafetensorError:
                raise self.damaged(f"{name} is cut short, or only a Git LFS pointer") from None

    def tensor_names(self) -> list[str]:
        """As far as they can be read without torch."""
        indexed = self.json("pytorch_model.bin.index.json").get("weight_map", {})
        return [*indexed, *(key for _, key, _ in self._entries())]

    def tensors(self) -> dict[str, Tensor]:
        if not (
            found := {key: self._tensor(name, key, view) for name, key, view in self._entries()}
        ):
            raise self.not_light("it has no safetensors")
        return found

    def _tensor(self, name: str, key: str, view: Any) -> Tensor:
        if view.get_dtype() not in ("F32", "F16", "BF16"):
            raise self.not_light(f"{key} is stored as {view.get_dtype()}")

        def load() -> Values:
            # Opened for each tensor, so that a whole shard is never mapped in.
            with safe_open(self.files[name], "np") as file:
                return np.asarray(file.get_tensor(key), np.float32)

        return Tensor(tuple(view.get_shape()), load)
