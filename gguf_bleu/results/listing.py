"""`runs`: a list of the stored runs, and the details of one."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from gguf_bleu import storage
from gguf_bleu.errors import InputError
from gguf_bleu.results import of_runs, provenance
from gguf_bleu.results.provenance import Provenance
from gguf_bleu.results.result import Result
from gguf_bleu.results.scoring import Scoring, as_scored
from gguf_bleu.runs import codec, store
from gguf_bleu.runs.run import Run
from gguf_bleu.settings import ScoringSettings

_ENTRIES = "listed runs"


@dataclass(frozen=True)
class ListedRun:
    id: str
    status: str
    created: str = ""
    model: str = ""
    test_set: str = ""
    settings: str = ""
    bleu: float | None = None
    problem: str | None = None


def _status(run: Run) -> str:
    if run.analysis and not run.is_finished:
        return f"searched {run.analysis.sentences}/{run.count}"
    return "finished" if run.is_finished else f"partial {len(run.rows)}/{run.count}"


def _usual_scoring(run: Run) -> Scoring:
    return Scoring.of(ScoringSettings(), run.test_set)


def _bleu(run: Run) -> float:
    bleu = _usual_scoring(run).bleu
    (statistics,) = bleu.statistics(*as_scored(run.test_set, [run.translations]))
    return bleu.score(statistics)


def _unscored(run: Run) -> ListedRun:
    info, test_set = run.info, run.test_set
    scored = f"{run.analysis.sentences:,} of " if run.analysis else ""
    return ListedRun(
        id=run.id,
        status=_status(run),
        created=run.head.created,
        model=f"{info.model} {info.quant}",
        test_set=f"{test_set.name} {test_set.pair}, {scored}{run.count:,} sentences",
        settings=f"{info.prompt} prompt, {info.shots} shots, {info.preset}",
    )


def _listing_key(path: Path) -> object:
    with suppress(OSError):
        return storage.stamp([path])
    return None  # it was just finished, and renamed


def _listed_and_remembered(path: Path, key: object) -> ListedRun:
    """An entry is not remembered if what it lacks could be put right without changing the file."""
    try:
        run = codec.read(path)
    except (InputError, OSError) as error:
        return ListedRun(store.id_of(path), "unreadable", problem=str(error))
    listed = _unscored(run)
    if run.scorable and not (scorable := run.first(run.scorable)).test_set.lacks_references:
        try:
            listed = replace(listed, bleu=_bleu(scorable))
        except InputError:  # its tokenizer is not installed
            return listed
    if key:
        storage.remember(_ENTRIES, key, asdict(listed))
    return listed


def prepare(run_ids: Iterable[str]) -> None:
    """Make those runs' entries now, so that no later listing has many to make."""
    for run_id in run_ids:
        for path in filter(Path.exists, (store.path(run_id), store.path(run_id, partial=True))):
            if not storage.recall(_ENTRIES, key := _listing_key(path)):
                _listed_and_remembered(path, key)


def stored_runs() -> list[ListedRun]:
    """Reading and scoring a run takes a hundred times as long as recalling its entry."""
    from gguf_bleu.engine import parallel

    keys = {path: _listing_key(path) for path in store.paths()}
    recalled = {path: storage.recall(_ENTRIES, key) for path, key in keys.items()}
    entries = [ListedRun(**entry) for entry in recalled.values() if entry]
    lacking = [(path, key) for path, key in keys.items() if not recalled[path]]
    entries += parallel.starmap(_listed_and_remembered, lacking, calls_per_worker=40)
    return sorted(entries, key=lambda listed: (listed.created, listed.id))


def describe(name: str) -> tuple[Result | None, Provenance, dict[str, Any]]:
    """A run's result, which a partial one lacks, and how it was made: in words, and as stored."""
    path = store.locate(name)
    run = codec.read(path)
    details = {
        "status": _status(run),
        "file": str(path),
        "created": run.head.created,
        "command": run.head.command and provenance.command(run.head.command, ()),
        "versions": run.head.versions,
        "placements": list(map(msgspec.structs.asdict, run.placements)),
        "spec": run.spec,
    }
    is_scorable = run.scorable and run.has_references
    result = of_runs.stored_result([[run]], [_usual_scoring(run)]) if is_scorable else None
    return result, Provenance.of(run), msgspec.to_builtins(details)
