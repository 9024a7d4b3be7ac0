"""`evaluate`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Literal

from gguf_bleu import events, prompts, storage
from gguf_bleu.api import export, settings, summarizing
from gguf_bleu.api.cell import Cell
from gguf_bleu.api.comparing import Paths, paths
from gguf_bleu.api.grid import Grid
from gguf_bleu.api.results import Result
from gguf_bleu.api.weights import Models, find_sources
from gguf_bleu.data import loading
from gguf_bleu.data.testset import TestSet
from gguf_bleu.engine.candidates import PlacementOptions
from gguf_bleu.errors import InputError
from gguf_bleu.scoring import metrics
from gguf_bleu.storage import PathLike
from gguf_bleu.text import counted, listed
from gguf_bleu.weights import model
from gguf_bleu.weights.sources import Options


def _divide(
    options: loading.DataOptions, examples: Paths, shots: int, limit: int | None
) -> tuple[prompts.Examples, TestSet]:
    """The examples, and the sentences that every cell scores."""
    whole = pool = loading.load(options)
    if given := paths(examples):
        own = loading.DataOptions(pair=str(whole.pair), encoding=options.encoding)
        if len(given) > 1:
            own = replace(own, source=given[0], references=given[1:])
        else:
            own = replace(
                own,
                data=str(given[0]),
                source_column=options.source_column,
                reference_columns=options.reference_columns,
            )
        pool = loading.load(own)
    if len(pool.sources) < shots + (pool is whole):
        raise InputError(
            f"{pool.name} has {counted(len(pool.sources), 'pair')}, too few for {shots} examples"
            + (
                " and one to score.\nLower --shots, or give --examples."
                if pool is whole
                else ".\nLower --shots."
            )
        )
    shown = list(zip(pool.sources[:shots], pool.references[0], strict=False))
    scored = whole.part(shots if pool is whole else 0, limit)
    if pool is not whole and set(shown) & set(
        zip(scored.sources, scored.references[0], strict=True)
    ):
        raise InputError(
            f"Examples from {pool.name} are in the test set too, so the model would see "
            "answers.\nLeave out --examples, or take them from other sentences."
        )
    return shown, scored


def evaluate(
    models: Models,
    *,
    quants: str | Sequence[str] | None = None,
    data: PathLike | None = None,
    split: str | None = None,
    pair: str | None = None,
    source: PathLike | None = None,
    reference: Paths = (),
    source_column: str | None = None,
    reference_column: str | Sequence[str] = (),
    encoding: str | None = None,
    examples: Paths = (),
    shots: int | str | Sequence[int] = settings.ARTICLE_SHOTS,
    limit: int | None = None,
    prompt: str | Sequence[str] = "auto",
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
    fresh: bool = False,
    dry_run: bool = False,
    verbose: bool = False,
    on_event: events.Listener = events.ignore,
) -> Result:
    """Translate and score, as `gguf-bleu eval` does. Each argument is the option of its name.

    A failed cell of a grid is listed in `Result.failures`. If no cell is left, its error is raised.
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
    adapter, matrix, target = (paths(p)[0] if p else None for p in (lora, imatrix, output))
    if adapter:
        model.check_adapter(adapter)
    if matrix and not matrix.is_file():
        raise InputError(f"--imatrix {matrix} is not a file.\nMake one with llama-imatrix.")
    if target:
        inputs = [Path(p) for p in (data, source, lora, imatrix, *(s.name for s in styles)) if p]
        export.check_output(target, [*inputs, *paths(models), *paths(reference), *paths(examples)])

    on_event(events.Stage("data", os.fspath(data or source or "mlqe")))
    wanted = loading.DataOptions.of(
        data, split, pair, source, paths(reference), source_column, reference_column, encoding
    )
    shown, test_set = _divide(wanted, examples, max(counts), limit)
    sentences = summarizing.sentences(test_set)
    bleu = metrics.build(summarizing.tokenizer(sentences, scoring), len(test_set.references))[0]
    options = Options(storage.models_dir(models_dir), matrix, requantize)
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
    grid.check(fresh)
    if dry_run:
        return Result(sentences, previews=grid.previews(), failures=grid.failures)
    runs = grid.run(bleu, fresh, likelihood)
    labels = [grid.labels[n] for n in runs] if len(cells) > 1 else []
    result = replace(
        summarizing.from_runs(list(runs.values()), scoring, labels), failures=grid.failures
    )
    if target:
        on_event(events.Note(f"Wrote {listed(map(str, export.write(result, target)))}"))
    return result
