"""`eval`: every cell on every sentence."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from gguf_bleu.errors import TooLargeError
from gguf_bleu.experiment.design import design
from gguf_bleu.experiment.grid import Grid
from gguf_bleu.results import of_runs
from gguf_bleu.results.export import checked_export
from gguf_bleu.results.result import Result, Sentences
from gguf_bleu.results.scoring import Scoring
from gguf_bleu.results.standing import Standing
from gguf_bleu.results.summary import Procedure
from gguf_bleu.settings import EvalSettings
from gguf_bleu.weights import selection


def _with_baseline_named(result: Result, grid: Grid, finished: Collection[int]) -> Result:
    """A verdict against another baseline than the one asked for begins by saying so."""
    if 0 in finished or not result.verdict:
        return result
    outcome = "does not fit" if isinstance(grid.errors[0], TooLargeError) else "failed"
    first = f"The baseline {grid.labels[0]} {outcome}, so {result.runs[0].label} takes its place."
    return replace(result, verdict=replace(result.verdict, lines=[first, *result.verdict.lines]))


def run(settings: EvalSettings) -> Result:
    asked = design(settings)
    test_set, sentences = asked.test_set, Sentences.of(asked.test_set)
    scoring = Scoring.of(settings, sentences)
    quants = selection.named_levels(settings)
    sources = selection.find_sources(settings.models, quants, asked.weights)
    grid = Grid(asked.cells(sources), settings)
    inputs = asked.inputs_with(sources)
    export = checked_export(settings, grid.labels, inputs)
    grid.check()
    if settings.dry_run:
        notes = list(test_set.notes)
        return Result(sentences, notes=notes, previews=grid.previews(), failures=grid.failures)

    runs = grid.run(scoring.bleu)
    if export:
        translations = {grid.labels[n]: run.translations for n, run in runs.items()}
        export.write(test_set, translations, settings.on_event)
    labels = [grid.labels[n] for n in runs] if len(grid.cells) > 1 else []
    procedure = Procedure(advise=partial(Standing.of_comparison, available=asked.profile.count))
    result = of_runs.result(list(runs.values()), scoring, labels, procedure)
    result = _with_baseline_named(result, grid, runs)
    notes = [*test_set.notes, *result.notes]
    return replace(result, failures=grid.failures, notes=notes, inputs=inputs)
