"""The stored runs: listing, describing and removing them."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gguf_bleu import storage
from gguf_bleu.api import summarizing
from gguf_bleu.api.results import Result
from gguf_bleu.api.settings import Scoring
from gguf_bleu.data.testset import composed, is_official
from gguf_bleu.errors import InputError
from gguf_bleu.runs import record, store
from gguf_bleu.runs.record import Run
from gguf_bleu.scoring import metrics

_SHORTEST_PREFIX = 4


@dataclass(frozen=True)
class Entry:
    id: str
    status: str
    created: str = ""
    model: str = ""
    test_set: str = ""
    settings: str = ""
    bleu: float | None = None
    problem: str | None = None


def _status(run: Run) -> str:
    return "finished" if run.usage else f"partial {len(run.rows)}/{len(run.test_set.sources)}"


def _bleu(run: Run) -> float | None:
    references = run.test_set.references
    try:
        tokenize = summarizing.tokenizer(summarizing.sentences(run.test_set), Scoring())
        metric = metrics.build(tokenize, len(references))[0]
    except InputError:  # a missing tokenizer is no fault of the run
        return None
    official = is_official(run.test_set.name, run.test_set.kind)
    translations, *references = (composed(c, official) for c in (run.translations, *references))
    return metric.score(metric.statistics([translations], references)[0])


def _entry(path: Path) -> Entry:
    try:
        run = record.read(path)
    except (InputError, OSError) as error:
        return Entry(store.id_of(path), "unreadable", problem=str(error))
    about, test_set = run.about, run.test_set
    return Entry(
        id=run.spec.id,
        status=_status(run),
        created=run.created,
        model=f"{about.model} {about.quant}",
        test_set=f"{test_set.name} {test_set.pair}, {len(test_set.sources):,} sentences",
        settings=f"{about.prompt} prompt, {about.shots} shots, {summarizing.preset(run)}",
        bleu=_bleu(run) if run.usage else None,
    )


def entries() -> list[Entry]:
    return sorted(map(_entry, store.paths()), key=lambda entry: entry.created)


def describe(name: str) -> tuple[Result | None, dict[str, Any]]:
    """A run's result, which a partial one lacks, and how it was made."""
    path = store.locate(name)
    run = record.read(path)
    details = {
        "status": _status(run),
        "file": str(path),
        "created": run.created,
        "versions": run.versions,
        "placements": [asdict(placement) for placement in run.placements],
        "spec": asdict(run.spec),
    }
    return summarizing.from_runs([run], Scoring()) if run.usage else None, details


def remove(prefixes: Iterable[str]) -> list[str]:
    """Delete nothing unless every name is right."""
    found = {}
    for prefix in prefixes:
        files = store.find(prefix)
        if len(prefix) < _SHORTEST_PREFIX and prefix != store.id_of(files[0]):
            raise InputError(
                f"{prefix} is too little of an id to delete by.\n"
                f"Give at least {_SHORTEST_PREFIX} of its characters. List them: gguf-bleu runs"
            )
        found[store.id_of(files[0])] = files
    for run_id, files in found.items():
        with storage.locked(store.path(run_id), wait=False):
            for file in files:
                file.unlink(missing_ok=True)
    return list(found)
