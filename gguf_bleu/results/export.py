"""Translations as files, for `--output`."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

from gguf_bleu import outputs, storage
from gguf_bleu.data.testset import TestSet, with_gaps
from gguf_bleu.errors import InputError
from gguf_bleu.events import Listener, Note
from gguf_bleu.paths import as_path, as_paths
from gguf_bleu.settings import ExperimentSettings
from gguf_bleu.text import listed, printable

_TABLES = (".csv", ".tsv", ".jsonl")
Translations = Mapping[str, tuple[TestSet, Sequence[str | None]]]
"""Those of each cell with its test set, by its label. A search leaves some sentences out."""


class Export:
    """One table for all cells of a grid, or a text file for each."""

    def __init__(self, path: Path, labels: Sequence[str]) -> None:
        self.path, self.ending, self.is_grid = path, path.suffix.lower(), len(labels) > 1
        if self.ending in (".xlsx", ".json", ".parquet", ".html", ".gguf"):
            raise InputError(
                f"--output does not write {path.suffix}.\nUse .txt, .jsonl, .csv or .tsv."
            )
        is_stream = storage.standard_stream(path) or (path.exists() and not path.is_file())
        self._own: dict[str, Path] = {}
        if self.is_grid and self.ending not in _TABLES and not is_stream:
            names = {label: re.sub(r"[^\w.-]+", "-", label) for label in labels}
            self._own = {
                k: path.with_name(f"{path.stem}.{v}{path.suffix}") for k, v in names.items()
            }

    @property
    def paths(self) -> list[Path]:
        return list(self._own.values()) or [self.path]

    def _records(self, cells: Translations) -> Iterator[dict[str, str]]:
        count = max(len(test_set.references) for test_set, _ in cells.values())
        names = ["reference", *(f"reference{n + 1}" for n in range(1, count))]
        for label, (test_set, translations) in cells.items():
            references = test_set.references
            for source, text, *own in zip(test_set.sources, translations, *references, strict=True):
                if text is None:
                    continue
                record = {"source": source, **dict(zip_longest(names, own, fillvalue=""))}
                yield ({"run": label} if self.is_grid else {}) | record | {"translation": text}

    def write(self, cells: Translations, emit: Listener) -> None:
        emit(Note(f"Wrote {listed(map(str, self._write_files(cells)))}"))

    def _write_files(self, cells: Translations) -> list[Path]:
        if self.ending in _TABLES:
            storage.write(self.path, _table(list(self._records(cells)), self.ending))
            return [self.path]
        lines: dict[Path, list[str]] = {}
        for label, (test_set, translations) in cells.items():
            lines.setdefault(self._own.get(label, self.path), []).extend(
                with_gaps([text or "" for text in translations], test_set.gaps)
            )
        for path, own in lines.items():
            storage.write(path, "".join(f"{line}\n" for line in own).encode())
        return list(lines)


def checked_export(
    settings: ExperimentSettings, labels: Sequence[str], inputs: Sequence[Path]
) -> Export | None:
    """That of `--output`, once it and the caller's own outputs are known to be safe."""
    export = Export(as_path(settings.output), labels) if settings.output else None
    outputs.check([*(export.paths if export else ()), *as_paths(settings.also_writes)], inputs)
    return export


def _for_spreadsheet(text: str) -> str:
    """A spreadsheet would take a cell that starts like a formula for one."""
    guard = "'" if text.startswith(("=", "+", "-", "@")) else ""
    return guard + printable(text)


def _table(records: list[dict[str, str]], ending: str) -> bytes:
    if ending == ".jsonl":
        return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()
    text = io.StringIO()
    writer = csv.writer(text, "excel" if ending == ".csv" else "excel-tab", quoting=csv.QUOTE_ALL)
    writer.writerows(
        [list(records[0]), *(map(_for_spreadsheet, record.values()) for record in records)]
    )
    return text.getvalue().encode("utf-8-sig")  # Excel needs the mark to read UTF-8
