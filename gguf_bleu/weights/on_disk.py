"""A model that is named by its path."""

import os
from dataclasses import dataclass
from pathlib import Path

from gguf_bleu import storage
from gguf_bleu.weights import checkpoint_files, levels, model, published
from gguf_bleu.weights.candidates import (
    BYTE_SPLIT,
    Candidate,
    Place,
    Quantization,
    WeightOptions,
    stem,
    unless_here,
)
from gguf_bleu.weights.hub import File
from gguf_bleu.weights.listing import Listing


def _names_in(folder: Path) -> list[str]:
    """Publishers put the shards of each level into a folder of its name, or all files into `model`."""
    names = os.listdir(folder)
    by_level = (name for name in names if levels.type_in(name) and (folder / name).is_dir())
    names += [f"{name}/{entry}" for name in list(by_level) for entry in os.listdir(folder / name)]
    if published.models(names) or checkpoint_files.is_among(names):
        return names
    deeper = (path for depth in (1, 2) for path in folder.glob(depth * "[!.]*/" + "[!.]*"))
    return list(dict.fromkeys(names + [path.relative_to(folder).as_posix() for path in deeper]))


def _folder(folder: Path, options: WeightOptions, file: str | None = None) -> Listing:
    def locate(name: str, parts: list[str]) -> File:
        if parts == [name]:
            return File(folder / name)
        paths = tuple(folder / part for part in parts)
        # Other splits can have the same name and size, so each set is joined apart.
        apart = f"joined-{storage.digest(storage.stamp(paths))[:8]}"
        place = folder if folder == options.models else options.models / apart
        return unless_here(File(place / name, paths))

    return Listing(folder.resolve().name, _names_in(folder), locate, options, file)


@dataclass(frozen=True)
class _GgufFile:
    """Its header tells its level, if its name does not."""

    path: Path
    options: WeightOptions

    @property
    def _name(self) -> str:
        return levels.split_name(stem(self.path.name))[0]

    def _siblings(self) -> dict[str, Path]:
        found = published.models(path.name for path in self.path.parent.glob("*.gguf"))
        of_model = (file for file in found if file.name == self._name and file.level)
        return {str(file.level): self.path.parent / min(file.files) for file in of_model}

    def _at(self, level: str | None) -> Candidate:
        files = tuple(map(File, model.shards(self.path)))
        return Candidate(
            self._name, Quantization(level), files, publisher=self.path.absolute().parent.name
        )

    def published(self) -> list[str]:
        return list({model.inspect(self.path).level: self.path} | self._siblings())

    def candidate(self, level: str | None) -> Candidate:
        if level is None:
            return self._at(levels.split_name(stem(self.path.name))[1])
        candidate = self._at(model.inspect(self.path).level)
        if level != candidate.level and level in self._siblings():
            return _GgufFile(self._siblings()[level], self.options)._at(level)
        if levels.is_tuned(level) and level != candidate.level:
            origins = (other for other in self.published() if levels.can_make(level, other))
            origin = max(origins, key=levels.bits, default=candidate.level)
            return self.candidate(origin).quantized(level, self.options)
        return candidate.quantized(level, self.options)


def place(path: Path, options: WeightOptions) -> Place:
    is_part_of_checkpoint = path.suffix == ".safetensors" or path.name == checkpoint_files.CONFIG
    if is_part_of_checkpoint or path.name.startswith("pytorch_model"):
        path = path.parent
    if path.is_dir():
        return _folder(path, options)
    if BYTE_SPLIT.search(path.name):
        return _folder(path.parent, options, path.name)
    return _GgufFile(path, options)
