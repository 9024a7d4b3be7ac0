"""The models that Ollama has installed. Their blobs are used where they are."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from gguf_bleu.errors import Error, InputError
from gguf_bleu.text import listed
from gguf_bleu.weights import levels, model
from gguf_bleu.weights.hub import File
from gguf_bleu.weights.sources import Source, WeightOptions

_DEFAULTS = ["registry.ollama.ai", "library"]
_LAYER = "application/vnd.ollama.image."
_SERVICE_HOMES = ("/usr/share/ollama/.ollama/models", "/var/lib/ollama/models", "/var/lib/ollama")


def _stores() -> list[Path]:
    if given := os.environ.get("OLLAMA_MODELS"):
        return [Path(given.strip("\"' ")).expanduser()]
    return [Path.home() / ".ollama/models", *map(Path, _SERVICE_HOMES)]


@dataclass(frozen=True)
class Installed:
    manifest: Path
    """At manifests/HOST/NAMESPACE/MODEL/TAG."""

    @property
    def full_name(self) -> str:
        """As `ollama list` gives it."""
        *parts, tag = self.manifest.parts[-4:]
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

    @cached_property
    def _blobs(self) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        try:
            for layer in json.loads(self.manifest.read_bytes())["layers"] or ():
                blob = re.sub(r"\W", "-", layer["digest"])
                kind = layer["mediaType"].removeprefix(_LAYER)
                found.setdefault(kind, []).append(self.manifest.parents[4] / "blobs" / blob)
        except (ValueError, LookupError, TypeError, AttributeError):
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

    def source(self) -> Source:
        if adapters := self._blobs.get("adapter"):
            raise InputError(
                f"Ollama's {self.full_name} is a model with an adapter.\n"
                f"Give them apart: {self.blob} --lora {adapters[0]}"
            )
        tagged = levels.split_name(f"-{self.manifest.name}")[1]
        level = tagged if levels.is_publishers_own(tagged) else model.inspect(self.blob).level
        return Source(
            self.name,
            level,
            (File(self.blob),),
            publisher="ollama",
            has_foreign_template="template" in self._blobs,
        )

    def is_level_of(self, other: "Installed") -> bool:
        """A tag such as 3b stands for a longer one, which only the files tell."""
        if self.manifest.parent != other.manifest.parent:
            return False
        if self.name == other.name:
            return True
        if self.name != self.full_name and other.name != other.full_name:
            return False
        is_same_model = model.inspect(self.blob).identity == model.inspect(other.blob).identity
        return is_same_model and self._blobs.get("template") == other._blobs.get("template")


def installed() -> Iterator[Installed]:
    for store in _stores():
        if os.path.isdir(store / "manifests"):
            manifests = sorted(store.glob("manifests/*/*/*/[!.]*"))
            yield from (Installed(path) for path in manifests if os.path.isfile(path))


def find(name: str) -> Installed | None:
    """By Ollama's own rules: in any case, and with `latest` as the tag that goes unsaid."""
    repository, _, tag = name.rpartition(":") if ":" in name else (name, "", "latest")
    parts = repository.lower().split("/")
    wanted = (*_DEFAULTS[: max(0, 3 - len(parts))], *parts, tag.lower())
    exact = (
        own for own in installed() if tuple(p.lower() for p in own.manifest.parts[-4:]) == wanted
    )
    return next(exact, None)


@dataclass(frozen=True)
class InOllama:
    asked: Installed
    options: WeightOptions

    @cached_property
    def _levels(self) -> dict[str, Source]:
        own = self.asked.source()
        found = {str(own.level): own}
        for other in installed():
            try:
                if other.is_level_of(self.asked):
                    source = replace(other.source(), name=own.name)
                    found.setdefault(str(source.level), source)
            except Error:  # another tag's fault is not this one's
                continue
        return found

    def published(self) -> list[str]:
        return list(self._levels)

    def source(self, level: str | None) -> Source:
        if level is None:
            return self.asked.source()
        if level in self._levels:
            return self._levels[level]
        best = max(self._levels.values(), key=lambda own: own.bits)
        if best.level in levels.UNQUANTIZED or self.options.requantize:
            return best.quantized(level, self.options)
        raise InputError(
            f"Ollama has {best.name} only as {listed(self._levels)}, not as {level}.\n"
            "Get that level's tag, or the fp16 one, with ollama pull."
        )
