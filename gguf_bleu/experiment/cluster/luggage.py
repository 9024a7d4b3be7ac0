"""A cell's files on a node that shares no disk with the caller.

The node downloads what the caller would have had to, and copies what the caller has.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

from gguf_bleu import storage
from gguf_bleu.events import Listener
from gguf_bleu.experiment.recipe import Cell
from gguf_bleu.weights import download
from gguf_bleu.weights.hub import File, Lent, Part, Remote
from gguf_bleu.weights.sources import unless_here

Reader = Callable[[Path, int], bytes]
"""Gives some bytes of a file of the caller's, from an offset on."""


def _absolute(file: File) -> File:
    parts = (part.absolute() if isinstance(part, Path) else part for part in file.parts)
    return File(file.path.absolute(), tuple(parts))


def _own_parts(file: File) -> list[Path]:
    return [part for part in file.parts or [file.path] if isinstance(part, Path)]


def _extras(cell: Cell) -> list[Path]:
    """Its adapter and its importance matrix."""
    lora = cell.recipe.lora
    return list(filter(None, [lora.path if lora else None, cell.weights.imatrix]))


def _with_extras(cell: Cell, move: Callable[[Path], Path]) -> Cell:
    lora, imatrix = cell.recipe.lora, cell.weights.imatrix
    recipe = replace(cell.recipe, lora=lora and replace(lora, path=move(lora.path)))
    return replace(
        cell, recipe=recipe, weights=replace(cell.weights, imatrix=imatrix and move(imatrix))
    )


@dataclass(frozen=True)
class Luggage:
    cell: Cell
    """With the caller's paths."""
    sizes: Mapping[Path, int]
    """Of the files that the caller lends."""
    folders: Mapping[Path, str]
    """Where a node keeps each copy. The name changes whenever the caller's file does."""

    @classmethod
    def of(cls, cell: Cell, emit: Listener) -> Self:
        if lora := cell.recipe.lora:  # a PEFT folder is converted once, here
            converted = replace(lora, path=lora.obtain(cell.source, cell.weights, emit))
            cell = replace(cell, recipe=replace(cell.recipe, lora=converted))
        source = replace(cell.source, files=tuple(map(_absolute, cell.source.files)))
        weights = replace(cell.weights, models=cell.weights.models.absolute(), listings={})
        cell = _with_extras(replace(cell, source=source, weights=weights), Path.absolute)
        # Shards must stay together.
        groups = [[path for file in source.files for path in _own_parts(file)]]
        groups += [[path] for path in _extras(cell)]
        names = {storage.digest(storage.stamp(group))[:12]: group for group in groups}
        folders = {path: f"copy-{name}" for name, group in names.items() for path in group}
        return cls(cell, {path: path.stat().st_size for path in folders}, folders)


class Unpacked:
    """The same, in a node's models folder. Its model is fetched like any other, when needed."""

    def __init__(self, luggage: Luggage, models: Path, read: Reader) -> None:
        self._luggage, self._models, self._read = luggage, models, read
        cell = luggage.cell
        source = replace(cell.source, files=tuple(map(self._moved, cell.source.files)))
        cell = replace(cell, source=source, weights=replace(cell.weights, models=models))
        self.cell = _with_extras(cell, lambda path: self._moved(File(path)).path)

    def fetch_extras(self, emit: Listener) -> None:
        for path in _extras(self._luggage.cell):
            download.fetch(self._moved(File(path)), emit)

    def _lent(self, part: Part) -> Part:
        if not isinstance(part, Path):
            return part
        return Lent(part.name, self._luggage.sizes[part], partial(self._read, part))

    def _moved(self, file: File) -> File:
        cell, parts = self._luggage.cell, tuple(map(self._lent, file.parts or [file.path]))
        is_published = cell.source.repository and file in cell.source.files
        if isinstance(parts[0], Remote) or (
            is_published and file.path.is_relative_to(cell.weights.models)
        ):
            place = file.path.relative_to(cell.weights.models)
        else:
            place = Path(self._luggage.folders[_own_parts(file)[0]], file.path.name)
        return unless_here(File(self._models / place, parts))
