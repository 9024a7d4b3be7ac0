"""`compare`: the result of stored runs, by their names."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace

from gguf_bleu import outputs
from gguf_bleu.errors import InputError
from gguf_bleu.paths import as_paths
from gguf_bleu.results import caveats, of_runs, provenance
from gguf_bleu.results.result import Result
from gguf_bleu.results.scoring import Scoring
from gguf_bleu.runs import codec, store
from gguf_bleu.runs.run import Run
from gguf_bleu.settings import CompareSettings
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
