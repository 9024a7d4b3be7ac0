"""LoRA adapters: GGUF files, and PEFT's folders, which are converted once."""

import json
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from gguf_bleu import storage
from gguf_bleu.errors import InputError
from gguf_bleu.events import Listener
from gguf_bleu.weights import download, header, receipts
from gguf_bleu.weights.candidates import Candidate, WeightOptions
from gguf_bleu.weights.checkpoint_files import ADAPTER_CONFIG, CONFIG
from gguf_bleu.weights.hub import File, Remote, Repo

NONE = "none"
_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
# llama.cpp would leave these out, or apply them wrongly.
_NOT_PLAIN = (
    "use_dora", "modules_to_save", "alpha_pattern", "lora_bias", "fan_in_fan_out",
    "layer_replication", "trainable_token_indices", "alora_invocation_tokens", "target_parameters",
)  # fmt: skip
_ALTER_THE_BASE = ("pissa", "olora", "corda", "loftq")


def _obstacle(settings: dict[str, Any]) -> str | None:
    if (kind := settings.get("peft_type", "LORA")) != "LORA":
        return str(kind)[:40]
    if settings.get("bias", "none") != "none":
        return "trained biases"
    if str(start := settings.get("init_lora_weights")).startswith(_ALTER_THE_BASE):
        return str(start)[:40]
    if settings.get("use_rslora") and settings.get("rank_pattern"):
        return "use_rslora with a rank_pattern"
    return next((key for key in _NOT_PLAIN if settings.get(key)), None)


def _peft_settings(folder: Path) -> dict[str, Any]:
    try:
        settings = dict(json.loads((folder / ADAPTER_CONFIG).read_bytes()))
        obstacle = _obstacle(settings)
        if not obstacle:
            # llama.cpp divides by the rank, and rank-stabilized LoRA by its root.
            factor = math.sqrt(settings["r"]) if settings.get("use_rslora") else 1
            return settings | {"lora_alpha": float(settings["lora_alpha"]) * factor}
    except ValueError, TypeError, LookupError:
        raise InputError(
            f"{folder / ADAPTER_CONFIG} is damaged.\nSave the adapter again."
        ) from None
    raise InputError(
        f"The adapter {folder} uses {obstacle}, which llama.cpp cannot apply.\n"
        "Merge it with merge_and_unload(), and give the saved model as MODEL."
    )


@dataclass(frozen=True)
class Adapter:
    name: str
    path: Path
    """A GGUF file, or the weights in a PEFT folder."""

    @classmethod
    def parse(cls, text: str) -> Self | None:
        if text.lower() == NONE:
            return None
        path = Path(text).expanduser()
        if path.name in (ADAPTER_CONFIG, *_WEIGHTS):
            path = path.parent
        if path.is_file() and path.suffix != ".safetensors":
            if header.read(path).metadata.get("general.type") != "adapter":
                raise InputError(
                    f"--lora {path.name} is not a LoRA adapter.\nGive a model as MODEL."
                )
            return cls(path.name, path)
        weights = next((path / name for name in _WEIGHTS if (path / name).is_file()), None)
        if not (weights and (path / ADAPTER_CONFIG).is_file()):
            raise InputError(
                f"--lora {text} is neither a GGUF file nor a PEFT folder.\n"
                f"Give a folder with {ADAPTER_CONFIG} and {_WEIGHTS[0]}, or {NONE}."
            )
        _peft_settings(path)
        return cls(path.resolve().name, weights)

    def with_folder(self) -> Self:
        """To tell it from a namesake."""
        folder = self.path.absolute().parents[self.is_peft]
        return replace(self, name=f"{folder.name}-{self.name}")

    @property
    def is_peft(self) -> bool:
        return self.path.name in _WEIGHTS

    @property
    def inputs(self) -> list[Path]:
        return [self.path, self.path.with_name(ADAPTER_CONFIG)] if self.is_peft else [self.path]

    def _gguf(self, models: Path, emit: Listener) -> Path:
        if not self.is_peft:
            return self.path
        content = storage.digest([storage.sha256(path, emit) for path in self.inputs])
        return models / f"{self.name}-{content[:8]}.lora.gguf"

    def ready(self, models: Path, emit: Listener) -> Path | None:
        return path if (path := self._gguf(models, emit)).exists() else None

    def obtain(self, candidate: Candidate, options: WeightOptions, emit: Listener) -> Path:
        if (path := self._gguf(options.models, emit)).exists():
            return path
        from gguf_bleu.weights.convert import official
        from gguf_bleu.weights.convert.checkpoint import Checkpoint

        settings = _peft_settings(self.path.parent)
        config = self._base_config(settings, candidate, options, emit)
        with storage.locked(path, emit), storage.draft_of(path) as draft:
            base = Checkpoint(candidate.name, {CONFIG: config})
            official.convert_adapter(self.path, settings, base, draft, emit)
            receipts.install(draft, path)
        return path

    def _base_config(
        self, settings: dict[str, Any], candidate: Candidate, options: WeightOptions, emit: Listener
    ) -> Path:
        """That of the model, if it is a checkpoint, and else of the base that the adapter names."""
        if candidate.checkpoint:
            download.fetch(candidate.files[0], emit)
            return candidate.files[0].path
        base = str(settings.get("base_model_name_or_path"))
        repo = Repo(base)
        target = repo.folder(options.models) / CONFIG
        nearby = [self.path.with_name(CONFIG), Path(base, CONFIG), target, *repo.copies(CONFIG)]
        if found := next(filter(Path.is_file, nearby), None):
            return found
        try:
            size = repo.files()[CONFIG]
        except InputError, KeyError:
            raise InputError(
                f"Converting the adapter {self.name} needs the {CONFIG} of {base}, which cannot be "
                "had.\nPut that file into the adapter's folder."
            ) from None
        download.fetch(File(target, (Remote(repo, CONFIG, size),)), emit)
        return target
