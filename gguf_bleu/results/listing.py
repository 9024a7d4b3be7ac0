"""`runs`: the stored runs in brief, and one of them in full."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import msgspec

from gguf_bleu import storage
from gguf_bleu.errors import InputError
from gguf_bleu.results import of_runs, repeating
from gguf_bleu.results.provenance import Provenance
from gguf_bleu.results.result import Result, Sentences
from gguf_bleu.results.scoring import Scoring, as_scored
from gguf_bleu.runs import codec, store
from gguf_bleu.runs.run import Run
from gguf_bleu.settings import ScoringSettings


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
    if run.look and not run.is_finished:
        return f"searched {run.look.sentences}/{run.count}"
    return "finished" if run.is_finished else f"partial {len(run.rows)}/{run.count}"


def _usual_scoring(run: Run) -> Scoring:
    return Scoring.of(ScoringSettings(), Sentences.of(run.test_set))


def _bleu(run: Run) -> float | None:
    try:
        bleu = _usual_scoring(run).bleu
    except InputError:  # a missing tokenizer is no fault of the run
        return None
    (statistics,) = bleu.statistics(*as_scored(Sentences.of(run.test_set), [run.translations]))
    return bleu.score(statistics)


def _listed(path: Path) -> ListedRun:
    try:
        run = codec.read(path)
    except (InputError, OSError) as error:
        return ListedRun(store.id_of(path), "unreadable", problem=str(error))
    info, test_set = run.info, run.test_set
    scored = f"{run.look.sentences:,} of " if run.look else ""
    return ListedRun(
        id=run.id,
        status=_status(run),
        created=run.head.created,
        model=f"{info.model} {info.quant}",
        test_set=f"{test_set.name} {test_set.pair}, {scored}{run.count:,} sentences",
        settings=f"{info.prompt} prompt, {info.shots} shots, {info.preset}",
        bleu=_bleu(run.first(run.scorable)) if run.scorable else None,
    )


def _remembered(path: Path) -> ListedRun:
    """Reading and scoring a run takes a hundred times as long."""
    try:
        key = storage.stamp([path])
    except OSError:  # it was just finished, and renamed
        return _listed(path)
    if stored := storage.recall("listed runs", key):
        return ListedRun(**stored)
    if (listed := _listed(path)).bleu is not None:
        storage.remember("listed runs", key, asdict(listed))
    return listed


def stored_runs() -> list[ListedRun]:
    return sorted(map(_remembered, store.paths()), key=lambda listed: listed.created)


def describe(name: str) -> tuple[Result | None, Provenance, dict[str, Any]]:
    """A run's result, which a partial one lacks, and how it was made: in words, and as stored."""
    path = store.locate(name)
    run = codec.read(path)
    details = {
        "status": _status(run),
        "file": str(path),
        "created": run.head.created,
        "command": run.head.command and repeating.command(run.head.command, ()),
        "versions": run.head.versions,
        "placements": list(map(msgspec.structs.asdict, run.placements)),
        "spec": run.spec,
    }
    result = of_runs.stored_result([[run]], [_usual_scoring(run)]) if run.scorable else None
    return result, Provenance.of(run), msgspec.to_builtins(details)
