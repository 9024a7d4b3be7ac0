"""The models that Ollama has installed. Their blobs are used where they are."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from gguf_bleu import other_tools
from gguf_bleu.errors import Error, InputError
from gguf_bleu.text import listed
from gguf_bleu.weights import levels, model
from gguf_bleu.weights.candidates import Candidate, Quantization, WeightOptions
from gguf_bleu.weights.hub import File

_DEFAULTS = ["registry.ollama.ai", "library"]
_LAYER = "application/vnd.ollama.image."
_TREES = ("manifests-v2", "manifests")  # Ollama prefers the first, where a name is in both
_RUNNERS = (
    "llamacpp",
    "ggml",
)  # those that read GGUF. The first has files as llama.cpp wants them.


def _host(name: str) -> str:
    """The default registry has two names, and the newer tree escapes the colon before a port."""
    return _DEFAULTS[0] if name.lower() == "ollama.com" else name.replace("%3A", ":")


@dataclass(frozen=True)
class Installed:
    manifest: Path
    """At TREE/HOST/NAMESPACE/MODEL/TAG."""

    @property
    def parts(self) -> list[str]:
        """Its host, namespace, model and tag."""
        host, *rest = self.manifest.parts[-4:]
        return [_host(host), *rest]

    @property
    def full_name(self) -> str:
        """As `ollama list` gives it."""
        *parts, tag = self.parts
        if parts[0] == _DEFAULTS[0]:
            parts = parts[2:] if parts[:2] == _DEFAULTS else parts[1:]
        return f"{'/'.join(parts)}:{tag}"

    @property
    def name(self) -> str:
        """Without the level in its tag."""
        repository, _, tag = self.full_name.rpartition(":")
        rest, level = levels.split_name(f"-{tag}")
        is_bare = level and rest == f"-{tag}"
        return repository if is_bare else f"{repository}:{rest[1:]}"

    def _blob_of(self, entry: dict[str, Any]) -> Path:
        name: str = re.sub(r"\W", "-", entry["digest"])
        return self.manifest.parents[4] / "blobs" / name

    def _layers(self) -> list[dict[str, Any]]:
        """A tag can be a list with a manifest for each runner, of which only some are pulled."""
        manifest = json.loads(self.manifest.read_bytes())
        if "manifests" not in manifest:
            return list(manifest["layers"] or ())
        children = {child.get("runner", "").lower(): child for child in manifest["manifests"]}
        for child in filter(None, map(children.get, _RUNNERS)):
            if child.get("layers"):
                return list(child["layers"])
            if (blob := self._blob_of(child)).is_file():
                return list(json.loads(blob.read_bytes())["layers"] or ())
        return []

    @cached_property
    def _blobs(self) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        try:
            for layer in self._layers():
                kind = layer["mediaType"].removeprefix(_LAYER)
                found.setdefault(kind, []).append(self._blob_of(layer))
        except ValueError, LookupError, TypeError, AttributeError:
            raise self._broken("its manifest is damaged") from None
        return found

    def _broken(self, problem: str) -> InputError:
        return InputError(
            f"Ollama's {self.full_name} cannot be read: {problem}.\n"
            f"Get it again: ollama pull {self.full_name}"
        )

    @property
    def blob(self) -> Path:
        if len(blobs := self._blobs.get("model", [])) != 1:
            raise InputError(
                f"Ollama's {self.full_name} is not one GGUF file: it runs in the cloud, or has "
                "another format.\nGive that model's GGUF repo on the Hub."
            )
        if not blobs[0].is_file():
            raise self._broken(f"{blobs[0].name} is missing")
        return blobs[0]

    def candidate(self) -> Candidate:
        adapters = self._blobs.get("adapter", [])
        if len(adapters) > 1:
            raise InputError(
                f"Ollama's {self.full_name} is a model with {len(adapters)} adapters, and gguf-bleu "
                "applies one at a time.\nMerge them into the model with llama.cpp's "
                "llama-export-lora, and give that file as MODEL."
            )
        if adapters:
            raise InputError(
                f"Ollama's {self.full_name} is a model with an adapter.\n"
                f"Give them apart: {self.blob} --lora {adapters[0]}"
            )
        tagged = levels.split_name(f"-{self.manifest.name}")[1]
        level = tagged if levels.is_publishers_own(tagged) else model.inspect(self.blob).level
        return Candidate(
            self.name,
            Quantization(level),
            (File(self.blob),),
            publisher="ollama",
            has_foreign_template="template" in self._blobs,
        )

    def is_level_of(self, other: Installed) -> bool:
        """A tag such as 3b stands for a longer one, which only the files tell."""
        if self.parts[:-1] != other.parts[:-1]:
            return False
        if self.name == other.name:
            return True
        if self.name != self.full_name and other.name != other.full_name:
            return False
        is_same_model = model.inspect(self.blob).identity == model.inspect(other.blob).identity
        return is_same_model and self._blobs.get("template") == other._blobs.get("template")


def installed() -> Iterator[Installed]:
    for store in other_tools.ollama():
        by_name: dict[str, Installed] = {}
        for tree in (store / name for name in _TREES if os.path.isdir(store / name)):
            for path in filter(os.path.isfile, sorted(tree.glob("*/*/*/[!.]*"))):
                found = Installed(path)
                by_name.setdefault(found.full_name.lower(), found)
        yield from by_name.values()


def find(name: str) -> Installed | None:
    """By Ollama's own rules: in any case, and with `latest` as the tag that goes unsaid."""
    repository, _, tag = name.rpartition(":") if ":" in name else (name, "", "latest")
    parts = repository.lower().split("/")
    host, *rest = *_DEFAULTS[: max(0, 3 - len(parts))], *parts, tag.lower()
    wanted = [_host(host), *rest]
    return next(
        (entry for entry in installed() if list(map(str.lower, entry.parts)) == wanted), None
    )


@dataclass(frozen=True)
class InOllama:
    asked: Installed
    options: WeightOptions

    @cached_property
    def _levels(self) -> dict[str, Candidate]:
        asked_for = self.asked.candidate()
        found = {str(asked_for.level): asked_for}
        for other in installed():
            try:
                if other.is_level_of(self.asked):
                    candidate = replace(other.candidate(), name=asked_for.name)
                    found.setdefault(str(candidate.level), candidate)
            except Error:  # another tag's fault is not this one's
                continue
        return found

    def published(self) -> list[str]:
        return list(self._levels)

    def candidate(self, level: str | None) -> Candidate:
        if level is None:
            return self.asked.candidate()
        if level in self._levels:
            return self._levels[level]
        best = max(self._levels.values(), key=lambda other: other.bits)
        if best.level in levels.UNQUANTIZED or self.options.requantize:
            return best.quantized(level, self.options)
        raise InputError(
            f"Ollama has {best.name} only as {listed(self._levels)}, not as {level}.\n"
            "Get that level's tag, or the fp16 one, with ollama pull."
        )
