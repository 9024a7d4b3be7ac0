"""The folder of runs: `ID.partial.jsonl` while one is under way, and then `ID.jsonl`."""

import os
from collections.abc import Iterable
from pathlib import Path

from gguf_bleu import storage
from gguf_bleu.errors import InputError
from gguf_bleu.runs import codec
from gguf_bleu.runs.run import Run
from gguf_bleu.text import listed

_SHORTEST_PREFIX = 4


def path(run_id: str, partial: bool = False) -> Path:
    return storage.runs_dir() / f"{run_id}{'.partial' if partial else ''}.jsonl"


def checkpoints_dir() -> Path:
    return storage.home() / "checkpoints"


def checkpoints(run_id: str) -> Path:
    """The folder for the waves of that run that are under way."""
    return storage.work_folder_of(checkpoints_dir() / run_id)


def remove_checkpoints(run_id: str) -> None:
    storage.remove_work_folder_of(checkpoints_dir() / run_id)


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
    run = codec.read(path(run_id)) if path(run_id).exists() else None
    return run if run and run.is_finished else None


def remove(prefixes: Iterable[str]) -> list[str]:
    """Delete nothing unless every name is right."""
    found = {}
    for prefix in prefixes:
        files = find(prefix)
        if len(prefix) < _SHORTEST_PREFIX and prefix != id_of(files[0]):
            raise InputError(
                f"{prefix} is too little of an id to delete by.\n"
                f"Give at least {_SHORTEST_PREFIX} of its characters. List them: gguf-bleu runs"
            )
        found[id_of(files[0])] = files
    for run_id, files in found.items():
        with storage.locked(path(run_id), wait=False):
            for file in files:
                file.unlink(missing_ok=True)
            remove_checkpoints(run_id)
    return list(found)
