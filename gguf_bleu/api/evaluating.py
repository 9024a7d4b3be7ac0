"""`evaluate`."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Literal

from gguf_bleu import events, prompts, storage
from gguf_bleu.api import arguments, outputs, settings, summarizing
from gguf_bleu.api.arguments import Paths, Texts
from gguf_bleu.api.cell import Cell
from gguf_bleu.api.export import Export
from gguf_bleu.api.grid import Grid
from gguf_bleu.api.results import Result
from gguf_bleu.api.weights import Models, find_sources
from gguf_bleu.data import loading
from gguf_bleu.data.loading import DataOptions
from gguf_bleu.data.sides import Given
from gguf_bleu.data.testset import TestSet
from gguf_bleu.engine.candidates import PlacementOptions
from gguf_bleu.errors import InputError, TooLargeError
from gguf_bleu.scoring import metrics
from gguf_bleu.storage import PathLike
from gguf_bleu.text import counted, listed
from gguf_bleu.weights import model
from gguf_bleu.weights.sources import WeightOptions


def _example_options(options: DataOptions, given: Sequence[Given]) -> DataOptions | None:
    own = DataOptions(encoding=options.encoding, force=options.force)
    if len(given) > 1:
        return replace(own, source=given[0], references=given[1:])
    if given and not isinstance(given[0], Path):
        raise InputError(
            "examples is one list of sentences.\nGive sources and references: two lists."
        )
    own = replace(
        own, source_column=options.source_column, reference_columns=options.reference_columns
    )
    return replace(own, data=str(given[0])) if given else None


def _divide(
    options: DataOptions, examples: DataOptions | None, shots: int, limit: int | None
) -> tuple[prompts.Examples, TestSet]:
    """The examples, and the sentences that every cell scores."""
    whole = loading.load(options)
    pool = loading.load(replace(examples, pair=str(whole.pair))) if examples else whole
    shown = list(zip(pool.sources[:shots], pool.references[0], strict=False))
    if examples and set(shown) & set(zip(whole.sources[:limit], whole.references[0], strict=False)):
        raise InputError(
            f"Examples from {pool.name} are in the test set too, so the model would see "
            "answers.\nLeave out --examples, or take them from other sentences."
        )
    scored = whole.part(0 if examples else shots, limit, pool.sources[:shots])
    if len(shown) < shots or not scored.sources:
        advice = (
            ".\nLower --shots."
            if examples
            else " and one to score.\nLower --shots, or give --examples."
        )
        different = counted(len(set(pool.sources)), "different pair")
        raise InputError(f"{pool.name} has {different}, too few for {shots} examples{advice}")
    return shown, scored


def _with_baseline_named(result: Result, grid: Grid, finished: Collection[int]) -> Result:
    """A verdict against another baseline than the one asked for begins by saying so."""
    if 0 in finished or not result.verdict:
        return result
    outcome = "does not fit" if isinstance(grid.errors[0], TooLargeError) else "failed"
    first = f"The baseline {grid.labels[0]} {outcome}, so {result.runs[0].label} takes its place."
    return replace(result, verdict=replace(result.verdict, lines=[first, *result.verdict.lines]))


@arguments.public
def evaluate(
    models: Models,
    *,
    quants: str | Sequence[str] | None = None,
    data: PathLike | None = None,
    split: str | None = None,
    pair: str | None = None,
    source: Texts | None = None,
    reference: Texts = (),
    source_column: str | int | None = None,
    reference_column: str | int | Iterable[str | int] = (),
    encoding: str | None = None,
    examples: Texts = (),
    shots: int | str | Sequence[int] = settings.ARTICLE_SHOTS,
    limit: int | None = None,
    force: bool = False,
    prompt: PathLike | Sequence[PathLike] = "auto",
    preset: str | Sequence[str] = "llama-precise",
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    repeat_penalty: float | None = None,
    max_tokens: int | None = None,
    seed: int = 0,
    lora: PathLike | None = None,
    imatrix: PathLike | None = None,
    requantize: bool = False,
    models_dir: PathLike | None = None,
    gpu_layers: int | Literal["auto", "all"] = "auto",
    threads: int | None = None,
    parallel: int | None = None,
    only_fitting: bool = False,
    likelihood: bool = False,
    tokenize: str | None = None,
    ter: bool = False,
    margin: float = 1.0,
    output: PathLike | None = None,
    also_writes: Paths = (),
    fresh: bool = False,
    dry_run: bool = False,
    verbose: bool = False,
    on_event: events.Listener = events.ignore,
) -> Result:
    """Translate and score, as `gguf-bleu eval` does. Each argument is the option of its name.

    A failed cell of a grid is listed in `Result.failures`. If no cell is left, its error is raised.
    `also_writes` are files that the caller means to write afterwards, such as a report. Like
    `output`, they are refused before any work if they would land on an input.
    """
    scoring = settings.Scoring(tokenize, ter, margin)
    counts = settings.several("shots", shots, int)
    for count in counts:
        settings.check(shots=count)
    settings.check(
        limit=limit, max_tokens=max_tokens, seed=seed, threads=threads, parallel=parallel
    )
    settings.check(gpu_layers=None if gpu_layers in ("auto", "all") else gpu_layers)
    overrides = {
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "repeat_penalty": repeat_penalty,
    }
    presets = {
        name: settings.sampling(name, **overrides)
        for name in settings.several("preset", preset, str)
    }
    styles = settings.several("prompt", prompt, prompts.Style.parse)
    adapter, matrix, target = (arguments.path(p) if p else None for p in (lora, imatrix, output))
    if adapter:
        model.check_adapter(adapter)
    if matrix and not matrix.is_file():
        raise InputError(f"--imatrix {matrix} is not a file.\nMake one with llama-imatrix.")
    wanted = arguments.data_options(
        data, split, pair, source, reference, source_column, reference_column, encoding, force
    )
    example_set = _example_options(wanted, arguments.example_texts(examples))
    inputs = [*wanted.paths, *(example_set.paths if example_set else ())]
    inputs += [Path(style.name) for style in styles if style.template is not None]
    inputs += filter(None, (adapter, matrix))
    later = arguments.paths(also_writes)
    outputs.check(later, inputs)

    name = wanted.data or (wanted.source if isinstance(wanted.source, Path) else "")
    on_event(events.Stage("data", str(name) if name or wanted.source else "mlqe"))
    shown, test_set = _divide(wanted, example_set, max(counts), limit)
    sentences = summarizing.sentences(test_set)
    bleu = metrics.build(summarizing.tokenizer(sentences, scoring), len(test_set.references))[0]
    options = WeightOptions(storage.models_dir(models_dir), matrix, requantize)
    max_tokens = max_tokens or (settings.ARTICLE_TOKENS if test_set.article else None)
    placement = PlacementOptions(gpu_layers, parallel, threads)
    cells = [
        Cell(
            found,
            style,
            shown[:count],
            name,
            presets[name],
            seed,
            max_tokens,
            adapter,
            placement,
            test_set,
        )
        for found, style, count, name in product(
            find_sources(models, quants, options), styles, counts, presets
        )
    ]

    grid = Grid(cells, options, on_event, verbose, only_fitting)
    inputs += [path for cell in cells for path in cell.source.paths]
    export = Export(target, grid.labels) if target else None
    outputs.check([*(export.paths if export else ()), *later], inputs)
    grid.check(fresh)
    if dry_run:
        notes = list(test_set.notes)
        return Result(sentences, notes=notes, previews=grid.previews(), failures=grid.failures)
    runs = grid.run(bleu, fresh, likelihood)
    if export:
        written = export.write(
            test_set, {grid.labels[n]: run.translations for n, run in runs.items()}
        )
        on_event(events.Note(f"Wrote {listed(map(str, written))}"))
    labels = [grid.labels[n] for n in runs] if len(cells) > 1 else []
    result = _with_baseline_named(
        summarizing.from_runs(list(runs.values()), scoring, labels), grid, runs
    )
    notes = [*test_set.notes, *result.notes]
    return replace(result, failures=grid.failures, notes=notes, inputs=inputs)
