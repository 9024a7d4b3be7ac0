"""Translations as files, for `--output`."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from gguf_bleu import outputs, storage
from gguf_bleu.data.testset import TestSet, with_gaps
from gguf_bleu.errors import InputError
from gguf_bleu.events import Listener, Note
from gguf_bleu.paths import as_path, as_paths
from gguf_bleu.results.result import Scored
from gguf_bleu.settings import ExperimentSettings
from gguf_bleu.text import listed, printable

_TABLES = (".csv", ".tsv", ".jsonl")


class Output(NamedTuple):
    """One run's part of the file."""

    test_set: TestSet
    run: Scored
    order: Sequence[int]
    """Where in the set each of the run's sentences is. A search draws them at random."""

    def places(self) -> list[int | None]:
        """For each sentence of the set, its number in the run, if it has one."""
        by_place = {place: n for n, place in enumerate(self.order[: self.run.n])}
        return [by_place.get(place) for place in range(len(self.test_set.sources))]


Translations = Mapping[str, Output]
"""By label."""


class Export:
    """One table for all runs, or a text file for each."""

    def __init__(self, path: Path, labels: Sequence[str]) -> None:
        self.path, self.ending, self.is_grid = path, path.suffix.lower(), len(labels) > 1
        if self.ending in (".xlsx", ".json", ".parquet", ".html", ".gguf"):
            raise InputError(
                f"--output does not write {path.suffix}.\nUse .txt, .jsonl, .csv or .tsv."
            )
        is_stream = storage.standard_stream(path) or (path.exists() and not path.is_file())
        self._files: dict[str, Path] = {}
        if self.is_grid and self.ending not in _TABLES and not is_stream:
            names = {label: re.sub(r"[^\w.-]+", "-", label) for label in labels}
            self._files = {
                k: path.with_name(f"{path.stem}.{v}{path.suffix}") for k, v in names.items()
            }

    @property
    def paths(self) -> list[Path]:
        return list(self._files.values()) or [self.path]

    def _records(self, runs: Translations) -> Iterator[dict[str, Any]]:
        count = max(len(output.test_set.references) for output in runs.values())
        names = ["reference", *(f"reference{n + 1}" for n in range(1, count))]
        for label, output in runs.items():
            test_set, run = output.test_set, output.run
            for place, n in enumerate(output.places()):
                if n is None:
                    continue
                given = [test_set.given_references] if test_set.given_references else None
                references = (column[place] for column in given or test_set.references)
                record: dict[str, Any] = {"run": label} if self.is_grid else {}
                record["source"] = test_set.sources[place]
                record.update(zip_longest(names, references, fillvalue=""))
                record["translation"] = run.translations[n]
                if self.ending == ".jsonl":
                    record["position"] = place
                    record["score"] = run.sentence_scores[n]
                    record["failed"] = run.faults.get(n, {})
                yield record

    def write(self, runs: Translations, emit: Listener) -> None:
        emit(Note(f"Wrote {listed(map(str, self._write_files(runs)))}"))

    def _write_files(self, runs: Translations) -> list[Path]:
        if self.ending in _TABLES:
            storage.write(self.path, _table(list(self._records(runs)), self.ending))
            return [self.path]
        lines: dict[Path, list[str]] = {}
        for label, output in runs.items():
            texts = ["" if n is None else output.run.translations[n] for n in output.places()]
            path = self._files.get(label, self.path)
            lines.setdefault(path, []).extend(with_gaps(texts, output.test_set.gaps))
        for path, texts in lines.items():
            storage.write(path, "".join(f"{line}\n" for line in texts).encode())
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


def _table(records: list[dict[str, Any]], ending: str) -> bytes:
    if ending == ".jsonl":
        return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()
    text = io.StringIO()
    writer = csv.writer(text, "excel" if ending == ".csv" else "excel-tab", quoting=csv.QUOTE_ALL)
    writer.writerows(
        [list(records[0]), *(map(_for_spreadsheet, record.values()) for record in records)]
    )
    return text.getvalue().encode("utf-8-sig")  # Excel needs the mark to read UTF-8
