"""The folder of runs: `ID.partial.jsonl` while one is under way, and then `ID.jsonl`."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gguf_bleu import storage
from gguf_bleu.errors import InputError, RunError
from gguf_bleu.runs import record
from gguf_bleu.runs.record import Run
from gguf_bleu.text import listed


def path(run_id: str, partial: bool = False) -> Path:
    return storage.runs_dir() / f"{run_id}{'.partial' if partial else ''}.jsonl"


def paths() -> list[Path]:
    return sorted(storage.runs_dir().glob("[!.]*.jsonl"))


def id_of(file: Path) -> str:
    return file.name.partition(".")[0]


def find(prefix: str) -> list[Path]:
    """The files of the one run whose id starts so, the finished one first."""
    found = [file for file in paths() if prefix and id_of(file).startswith(prefix.lower())]
    ids = sorted(set(map(id_of, found)))
    if not ids:
        raise InputError(f"No stored run or file is called {prefix}.\nList them: gguf-bleu runs")
    if len(ids) > 1:
        raise InputError(f"{prefix} could be {listed(ids)}.\nGive more of the id.")
    return found


def locate(name: str) -> Path:
    """A run's file, by id, prefix or path."""
    return Path(name) if os.path.isfile(name) else find(name)[0]


def finished(run_id: str) -> Run | None:
    run = record.read(path(run_id)) if path(run_id).exists() else None
    return run if run and run.usage else None


class Journal:
    """Appends to a run's file. The caller holds the run's lock."""

    def __init__(self, run: Run, file: Path) -> None:
        self.run, self.file = run, file
        if file.exists():
            self._mend()

    @classmethod
    def resume(cls, new: Run) -> "Journal":
        """Go on with the partial run of this spec, or begin it. A finished one stays meanwhile."""
        whole, file = path(new.spec.id), path(new.spec.id, partial=True)
        if whole.exists() and not file.exists() and not new.fresh:
            whole.replace(file)  # it has lost its end
        if file.exists() and (not new.fresh or _began_fresh(file)):
            return cls(record.read(file), file)
        file.unlink(missing_ok=True)
        return cls(new, file)

    def _mend(self) -> None:
        """Leave the file ending in a whole line, and keep just what `record.read` accepts."""
        data = self.file.read_bytes().rstrip()
        try:
            json.loads(data[data.rfind(b"\n") + 1 :])
        except ValueError:
            data = data[: data.rfind(b"\n")]
        os.truncate(self.file, len(data))
        self._append(b"\n")

    def _append(self, data: bytes) -> None:
        try:
            if not self.file.exists():
                with storage.drafting(self.file) as draft:
                    draft.write_bytes(self.run.opening())
            with self.file.open("ab") as out:
                out.write(data)
                out.flush()
                os.fsync(out.fileno())
        except OSError as error:
            raise RunError(
                f"The run cannot be saved in {storage.runs_dir()}: {error.strerror}.\n"
                "Make room there and run the same command again: finished work is kept."
            ) from None

    def add(self, kind: str, records: Iterable[dict[str, Any]]) -> None:
        if lines := [record.line(kind, fields) for fields in records]:
            self._append(b"".join(lines))
        for line in lines:
            fields = json.loads(line)
            self.run.apply(fields.pop("type"), fields)

    def close(self) -> None:
        """Give a run that has its end the name of a finished one."""
        self.file = self.file.replace(path(self.run.spec.id))


def _began_fresh(file: Path) -> bool:
    try:
        return record.read(file).fresh
    except InputError:
        return False
