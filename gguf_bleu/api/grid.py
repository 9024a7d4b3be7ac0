"""Running a grid's cells in turn. All that can be checked is checked before any download."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from gguf_bleu import events, forecast, prompts, storage
from gguf_bleu.api import plans, settings, summarizing
from gguf_bleu.api.cell import Cell, Loaded
from gguf_bleu.api.results import Failure, Preview
from gguf_bleu.api.running import Runner
from gguf_bleu.api.weights import this_machine
from gguf_bleu.engine import builds, driver_check, placement
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.machine import Machine
from gguf_bleu.engine.placement import SizedPlan
from gguf_bleu.engine.work import PROTOCOL_LENGTHS, Lengths
from gguf_bleu.errors import AllocationError, Error, RunError, TooLargeError
from gguf_bleu.events import Listener, Note
from gguf_bleu.runs import store
from gguf_bleu.runs.record import Run
from gguf_bleu.scoring.metrics import Metric
from gguf_bleu.text import roughly
from gguf_bleu.weights import catalogue, model, supply
from gguf_bleu.weights.sources import WeightOptions


@dataclass
class Grid:
    cells: list[Cell]
    options: WeightOptions
    emit: Listener
    verbose: bool
    only_fitting: bool
    errors: dict[int, Error] = field(default_factory=dict)

    @cached_property
    def labels(self) -> list[str]:
        parts = [
            (
                c.source.name,
                c.source.level or "",
                f"{len(c.examples)}-shot",
                settings.preset_name(c.preset, vars(c.sampling)),
                c.style.name,
            )
            for c in self.cells
        ]
        return summarizing.labels(parts, [f"#{n + 1}" for n in range(len(parts))])

    @cached_property
    def machine(self) -> Machine:
        return this_machine()

    @property
    def failures(self) -> list[Failure]:
        errors = sorted(self.errors.items())
        return [Failure(self.labels[n], str(e)) for n, e in errors if not self._is_excused(e)]

    def _is_excused(self, error: Error) -> bool:
        return self.only_fitting and isinstance(error, TooLargeError)

    def _open(self) -> list[tuple[int, Cell]]:
        return [(n, cell) for n, cell in enumerate(self.cells) if n not in self.errors]

    @contextmanager
    def _contained(self, n: int) -> Iterator[None]:
        """A cell's failure is its own, until no cell is left."""
        try:
            yield
        except Error as error:
            self.errors[n] = error
        except OSError as error:
            self.errors[n] = RunError(
                f"{error}\nRun the same command again: finished work is kept."
            )
        if len(self.errors) == len(self.cells):
            raise next((e for e in self.errors.values() if not self._is_excused(e)), self.errors[n])
        if failure := self.errors.get(n):
            outcome = "is left out" if self._is_excused(failure) else "failed"
            self.emit(Note(f"{self.labels[n]} {outcome}: {failure}"))

    def _loaded(self, cell: Cell) -> Loaded | None:
        path = supply.ready(cell.source, self.options, self.emit)
        return Loaded(cell, model.inspect(path)) if path else None

    def _estimate(self, cell: Cell) -> SizedPlan:
        sentences = len(cell.test_set.sources)
        return plans.estimate_plan(cell.source, self.machine, cell.placement, sentences)

    def _check_drivers(self, sized: SizedPlan) -> None:
        """A GPU that is too full for the check now gets it when a plan comes to use it."""
        for name in sized.plan.layers:
            with Worker(self.emit, self.verbose) as worker, suppress(AllocationError):
                driver_check.require(worker, self.machine.device(name), emit=self.emit)

    def _seconds(self, cell: Cell, loaded: Loaded | None) -> float:
        """A forecast from formulas alone."""
        lengths = replace(PROTOCOL_LENGTHS, count=len(cell.test_set.sources))
        if loaded:
            sized = placement.best_plan(loaded.shape, self.machine, lengths, cell.placement)
        else:
            sized = self._estimate(cell)
        return forecast.run_seconds(sized.backend, sized.typical_seconds) if sized else 0

    def check(self, fresh: bool) -> None:
        storage.sweep(self.options.models)
        work: list[tuple[Cell, Loaded | None]] = []
        for n, cell in self._open():
            with self._contained(n):
                loaded = self._loaded(cell)
                if not loaded:
                    self._check_drivers(self._estimate(cell))
                if not loaded or fresh or not store.path(loaded.spec(self.emit).id).exists():
                    work.append((cell, loaded))
        wants_gpu = work and self.cells[0].placement.gpu_layers != 0
        if wants_gpu and (warning := builds.idle_gpu(lambda: bool(self.machine.devices))):
            self.emit(Note(warning))
        supply.announce([cell.source for _, cell in self._open()], self.options, self.emit)
        # A single model that is here gets a better forecast from its own plan.
        if len(work) > 1 or (work and not work[0][1]):
            seconds = sum(self._seconds(*item) for item in work)
            if seconds > forecast.WORTH_SAYING:
                self.emit(Note(f"Translating will take {roughly(seconds)} in all."))

    def run(self, bleu: Metric, fresh: bool, likelihood: bool) -> dict[int, Run]:
        """The finished runs, by their cells' numbers."""
        runs: dict[int, Run] = {}
        todo = self._open()
        # When a fresh grid is stopped and repeated, the cells that it has renewed are not redone.
        key = [self.labels, self.cells[0].test_set.digest()]
        renewed = (fresh and storage.recall("fresh", key)) or []
        for number, (n, cell) in enumerate(todo, 1):
            self.emit(events.Cell(number, len(todo), self.labels[n]))
            with self._contained(n):
                loaded = Loaded(
                    cell, supply.obtain(cell.source, self.options, self.emit, self.verbose)
                )
                runner, spec = Runner(loaded, bleu, self.emit, self.verbose), loaded.spec(self.emit)
                runs[n] = runner.run(spec, fresh and spec.id not in renewed)
                if fresh:
                    storage.remember("fresh", key, renewed := [*renewed, spec.id])
                if likelihood and not runs[n].likelihoods:
                    runner.add_likelihoods(runs[n])
        if fresh:
            storage.remember("fresh", key, [])
        return runs

    def _preview(self, cell: Cell, label: str) -> Preview:
        if loaded := self._loaded(cell):
            with Worker(self.emit, self.verbose) as worker:
                shape = loaded.shape
                lengths = Lengths.of(loaded.translation_work(worker), shape.encoder)
                simulate = plans.simulator(worker, loaded.model.files[0], shape)
                machine = worker.machine()
                sized = plans.plan(cell.source, shape, machine, lengths, cell.placement, simulate)
            layout, planned = loaded.layout, sized.describe()
        else:
            # Only its file tells how an unknown model is prompted.
            needs_file = cell.style.name in ("auto", "chat", "madlad")
            is_known = cell.source.name in catalogue.MODELS or not needs_file
            layout = cell.layout(prompts.PromptFormat()) if is_known else ()
            planned = f"{self._estimate(cell).describe()} (estimated, as the model is not here yet)"
        prompt = "".join(part.text for part in prompts.fill(layout, cell.test_set.sources[0]))
        return Preview(label, prompt or None, planned)

    def previews(self) -> list[Preview]:
        found = []
        for n, cell in self._open():
            with self._contained(n):
                found.append(self._preview(cell, self.labels[n]))
        return found
