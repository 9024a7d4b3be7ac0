"""`compare` and `runs`: stored runs, by their names."""

from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from gguf_bleu import outputs, storage
from gguf_bleu.errors import InputError
from gguf_bleu.paths import as_paths
from gguf_bleu.results import caveats, of_runs, provenance
from gguf_bleu.results.provenance import Provenance
from gguf_bleu.results.result import Result
from gguf_bleu.results.scoring import Scoring, as_scored
from gguf_bleu.runs import codec, store
from gguf_bleu.runs.run import Run
from gguf_bleu.settings import CompareSettings, ScoringSettings
from gguf_bleu.text import counted
from gguf_bleu.weights import levels


def _places_in(run: Run, baseline: Run) -> dict[int, int]:
    """For each sentence of the baseline that the run has too, its number there."""
    places: dict[tuple[str, ...], deque[int]] = defaultdict(deque)
    for n, row in enumerate(run.test_set.head(run.scorable).rows):
        places[row].append(n)
    rows = enumerate(baseline.test_set.head(baseline.scorable).rows)
    return {n: places[row].popleft() for n, row in rows if places.get(row)}


def _describe_sentences(run: Run) -> str:
    test_set = run.test_set
    references = counted(0 if test_set.lacks_references else len(test_set.references), "reference")
    return (
        f"{run.id} has {run.scorable:,} of {test_set.name} {test_set.pair}, with {references} each"
    )


def _on_shared_sentences(runs: list[Run]) -> tuple[list[Run], list[str]]:
    """In the baseline's order, with a note if some are left out."""
    baseline = runs[0]
    if all(run.spec.data == baseline.spec.data for run in runs):
        return runs, []
    places = [_places_in(run, baseline) for run in runs]
    shared = list(places[0])
    for run, in_run in zip(runs, places, strict=True):
        if not (shared := [n for n in shared if n in in_run]):
            raise InputError(
                f"These runs are on different sentences: {_describe_sentences(baseline)}, and "
                f"{_describe_sentences(run)}.\nPut them into one eval command."
            )
    is_whole = all(run.scorable == len(shared) for run in runs)
    note = f"The runs are compared on the {counted(len(shared), 'sentence')} that they all have."
    selected = [run.select([at[n] for n in shared]) for run, at in zip(runs, places, strict=True)]
    return selected, [] if is_whole else [note]


def _by_pair(runs: Sequence[Run]) -> list[list[Run]]:
    """Runs of several pairs make one comparison if every pair has the same models."""
    pairs: dict[str | None, list[Run]] = {}
    for run in runs:
        pairs.setdefault(run.test_set.pair, []).append(run)
    models = [[(run.spec.model, run.spec.lora) for run in pair] for pair in pairs.values()]
    return list(pairs.values()) if models.count(models[0]) == len(models) else [list(runs)]


def _are_whole_grid(runs: Sequence[Run], commands: Sequence[str]) -> bool:
    """One command surely makes just these runs, in this order. Any others would change the bounds."""
    words = [word for run in runs for word in run.head.command or ()]
    has_list = any("," in word or word.lower() in (levels.ALL, "--quants") for word in words)
    has_levels = len({run.info.model.lower() for run in runs}) < len(runs)
    return len(commands) == 1 and not (has_list or has_levels)


def _require_fair_samples(runs: Sequence[Run]) -> None:
    """The first run's references are the ones that are used."""
    if not runs[0].has_references:
        raise InputError(
            f"Run {runs[0].id} has no references, not even sampled ones.\n"
            "Run its command again, or give the --metric that it was made with."
        )
    kinds: dict[str, set[object]] = {
        "models": {run.info.model.lower() for run in runs},
        "adapters": {run.spec.lora for run in runs},
        "prompts": {str(run.spec.prompt) for run in runs},
        "samplers": {str(sorted(run.spec.sampling.items())) for run in runs},
    }
    if unlike := [kind for kind, values in kinds.items() if len(values) > 1]:
        raise caveats.cannot_be_ranked(unlike)


def result(settings: CompareSettings) -> Result:
    files = [store.locate(str(name)) for name in as_paths(settings.runs)]
    outputs.check(as_paths(settings.also_writes), files)
    if not (runs := list(map(codec.read, files))):
        raise InputError("Give at least one run.\nList them: gguf-bleu runs")
    for run in runs:
        if not run.scorable:
            raise InputError(
                f"Run {run.id} is partial: it has {len(run.rows):,} of {run.count:,} "
                "translations.\nRun its command again to finish it."
            )
    pairs, notes = zip(*map(_on_shared_sentences, _by_pair(runs)), strict=True)
    scorings = Scoring.of_each(settings, [pair[0].test_set for pair in pairs])
    for pair, scoring in zip(pairs, scorings, strict=True):
        if scoring.samples_references(pair[0].test_set):
            _require_fair_samples(pair)
    found = of_runs.stored_result(pairs, scorings)
    commands = found.commands
    if commands and runs[1:] and not _are_whole_grid(runs, commands):
        ids = [run.id for run in runs]
        commands = [*commands, provenance.command(["compare", *ids], scorings[0].words)]
    said = dict.fromkeys(note for of_pair in notes for note in of_pair)
    return replace(found, inputs=files, commands=commands, notes=[*said, *found.notes])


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


def _bleu(run: Run) -> float | None:
    if run.test_set.lacks_references:
        return None
    try:
        bleu = _usual_scoring(run).bleu
    except InputError:  # a missing tokenizer is no fault of the run
        return None
    (statistics,) = bleu.statistics(*as_scored(run.test_set, [run.translations]))
    return bleu.score(statistics)


def _listed(path: Path) -> ListedRun:
    try:
        run = codec.read(path)
    except (InputError, OSError) as error:
        return ListedRun(store.id_of(path), "unreadable", problem=str(error))
    info, test_set = run.info, run.test_set
    scored = f"{run.analysis.sentences:,} of " if run.analysis else ""
    return ListedRun(
        id=run.id,
        status=_status(run),
        created=run.head.created,
        model=f"{info.model} {info.quant}",
        test_set=f"{test_set.name} {test_set.pair}, {scored}{run.count:,} sentences",
        settings=f"{info.prompt} prompt, {info.shots} shots, {info.preset}",
        bleu=_bleu(run.first(run.scorable)) if run.scorable else None,
    )


def _listing_key(path: Path) -> object:
    with suppress(OSError):
        return storage.stamp([path])
    return None  # it was just finished, and renamed


def _listed_and_remembered(path: Path, key: object) -> ListedRun:
    if (listed := _listed(path)).bleu is not None and key:
        storage.remember("listed runs", key, asdict(listed))
    return listed


def stored_runs() -> list[ListedRun]:
    """Reading and scoring a run takes a hundred times as long as recalling its entry."""
    from gguf_bleu.engine import parallel

    keys = {path: _listing_key(path) for path in store.paths()}
    recalled = {path: storage.recall("listed runs", key) for path, key in keys.items()}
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
