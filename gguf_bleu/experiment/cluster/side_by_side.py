"""Handing a grid's cells to Ray, and answering their tasks until all have ended."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import ray

from gguf_bleu import events
from gguf_bleu.engine.placement import SizedPlan
from gguf_bleu.errors import Error, InputError, RunError
from gguf_bleu.events import Event, Note, OnNode, Stage, Translating
from gguf_bleu.experiment import environment
from gguf_bleu.experiment.cluster import connection, tasks
from gguf_bleu.experiment.cluster.desk import Desk
from gguf_bleu.experiment.cluster.exchange import Exchange, Question
from gguf_bleu.experiment.cluster.luggage import Luggage
from gguf_bleu.experiment.cluster.slots import Slot
from gguf_bleu.experiment.cluster.tasks import Measuring, Order
from gguf_bleu.experiment.grid import Grid, Renewal, lacking_sketches
from gguf_bleu.experiment.preflight import Preflight, first_prompt
from gguf_bleu.experiment.recipe import Cell
from gguf_bleu.results.result import Preview
from gguf_bleu.results.scoring import Scoring
from gguf_bleu.runs.run import Run
from gguf_bleu.text import counted

_RETRIES = 5
Work = Mapping[int, Measuring | None]
"""Cells by their places in the grid, each with what it measures once it is translated."""


class SideBySide:
    """It connects only once a cell has work to do."""

    def __init__(self, grid: Grid) -> None:
        self.grid, self.settings, self.emit = grid, grid.settings, grid.emit
        self.address = str(grid.settings.ray)
        self.desks: dict[int, Desk] = {}
        self.runs: dict[int, Run] = {}
        self._held = ExitStack()
        self._running: dict[int, Any] = {}
        self._finished = self._count = 0
        self._visited: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._held:
            for n in list(self._running):
                self._cancel(n)

    @cached_property
    def _slot(self) -> Slot:
        self.emit(Stage("wait", "for Ray"))
        self._held.enter_context(connection.connected(self.address))
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        slot = Slot.of(nodes, self.grid.cells[0].recipe.placement)
        self.emit(Note(f"Ray has {counted(len(nodes), 'node')}. A cell gets {slot.describe()}."))
        return slot

    @cached_property
    def _preflight(self) -> Preflight:
        """For a cell's part of some node, with the most memory that any node could give it."""
        slot, preflight = self._slot, Preflight(self.settings)
        self.emit(Stage("wait", "for a node"))
        survey = ray.remote(tasks.survey).options(**slot.declared).remote(slot.share)
        found = connection.result(survey)
        preflight.machine = replace(found, capacity=max(found.capacity, slot.most_memory))
        return preflight

    @cached_property
    def _exchange(self) -> Any:
        here = connection.on_node(connection.this_node())
        actor: Any = ray.remote(Exchange).options(num_cpus=0, scheduling_strategy=here).remote()
        self._held.callback(ray.kill, actor)
        return actor

    def _estimate(self, cell: Cell) -> SizedPlan | None:
        """A cell that is too large, or has a damaged file, is left to fail on its node."""
        preflight = self._preflight
        with suppress(InputError):
            return preflight.rough_plan(cell, preflight.ready(cell))
        return None

    def check(self) -> None:
        """Each node checks its own disk, memory and drivers, before it downloads."""

    def previews(self) -> list[Preview]:
        found, preflight = [], self._preflight
        for n, cell in self.grid.remaining():
            with self.grid.contained(n):
                sized = self._estimate(cell)
                plan = sized.describe() if sized else "None fits"
                plan += f" (estimated, on {self._slot.for_plan(sized).describe()})"
                prompt = first_prompt(cell, preflight.ready(cell))
                found.append(Preview(self.grid.labels[n], prompt, plan))
        return found

    def run(self, scorings: Sequence[Scoring]) -> dict[int, Run]:
        """It shows no scores on the way, so that nodes need no tokenizers."""
        renewal = Renewal(self.grid)
        for n, cell in self.grid.remaining():
            with self.grid.contained(n):
                luggage = Luggage.of(cell, self.emit)
                self.desks[n] = Desk(luggage, self.address, renewal, partial(self._relay, n))
                if run := self.desks[n].finished_run():
                    self.runs[n] = run
        self._do({n: None for n, _ in self.grid.open() if n not in self.runs})
        while self.settings.likelihood and (work := self._to_measure()):
            self._do(work)
        if self.settings.discard:
            self._discard(needed=())
        renewal.end()
        return self.runs

    def _to_measure(self) -> Work:
        """Baselines come before the candidates that need their sketches."""
        baselines: dict[int, Measuring] = {}
        candidates: dict[int, Measuring] = {}
        for n, _ in self.grid.open():
            run, first = self.runs[n], self.grid.baseline_for(n)
            if first is None:
                baselines |= {n: Measuring()} if run.unmeasured(None) else {}
                continue
            baseline = self.runs[first]
            measuring = Measuring((baseline.id, baseline.series))
            if lacking := lacking_sketches(baseline, run):
                also = baselines.get(first, measuring).also | lacking
                baselines[first] = replace(measuring, also=also)
            if run.unmeasured(baseline.series):
                candidates[n] = measuring
        return baselines or candidates

    def _do(self, work: Work) -> None:
        self._finished, self._count = 0, len(work)
        for n, measuring in work.items():
            self._running[n] = self._submit(n, measuring)
        answers: dict[int, object] = {}
        while self._running:
            questions = connection.result(self._exchange.trade.remote(answers))
            answers = {key: self._answer(own) for key, own in questions.items()}
            ended, _ = ray.wait(list(self._running.values()), timeout=0)
            for n in [n for n, task in self._running.items() if task in ended]:
                self._collect(n)

    def _answer(self, question: Question) -> object:
        if question.cell not in self._running:
            return RunError("This cell has been cancelled.")
        return self.desks[question.cell].answer(question)

    def _submit(self, n: int, measuring: Measuring | None) -> Any:
        desk = self.desks[n]
        slot = self._slot.for_plan(self._estimate(desk.luggage.cell))
        order = Order(
            number=n,
            luggage=desk.luggage,
            share=slot.share,
            verbose=self.settings.verbose,
            measuring=measuring,
            callers_node=connection.this_node(),
            callers_release=environment.release(),
        )
        # The node that has translated a cell has its weights.
        where = connection.on_node(desk.node.id, if_alive=True) if desk.node else "DEFAULT"
        options = {"name": "gguf-bleu cell", "max_retries": _RETRIES, "scheduling_strategy": where}
        return (
            ray.remote(tasks.work).options(**slot.declared, **options).remote(order, self._exchange)
        )

    def _collect(self, n: int) -> None:
        task = self._running.pop(n)
        self._leave(n)
        with self.grid.contained(n):
            connection.result(task)
            if not (run := self.desks[n].finished_run()):
                raise RunError("Its run was removed meanwhile.\nRun the same command again.")
            self.runs[n] = run
        for other in [other for other in self._running if not self.grid.is_open(other)]:
            self._cancel(other)
        if self.settings.discard and not self.settings.likelihood and self._running:
            self._discard(needed=self._running)

    def _cancel(self, n: int) -> None:
        ray.cancel(self._running.pop(n), force=True)
        self._leave(n)

    def _leave(self, n: int) -> None:
        self.desks[n].vacate()
        self._finished += 1
        self._relay(n, None)

    def _relay(self, n: int, event: Event | None) -> None:
        node, label = self.desks[n].node, self.grid.labels[n]
        self._visited.update([node.id] if node else [])
        if event is None or isinstance(event, Stage | Translating):
            cell = events.Cell(n + 1, self._count, label)
            self.emit(OnNode(cell, node.name if node else "", event, self._finished))
        else:
            self.emit(Note(f"{label}: {event.text}") if isinstance(event, Note) else event)

    def _discard(self, needed: Collection[int]) -> None:
        """On every node that has had a cell. One that is lost keeps its files."""
        finished = [desk.luggage for n, desk in self.desks.items() if n not in needed]
        kept = [self.desks[n].luggage for n in needed]
        for node in self._visited:
            there = ray.remote(tasks.discard).options(
                num_cpus=0, scheduling_strategy=connection.on_node(node)
            )
            with suppress(Error, OSError):
                connection.result(there.remote(finished, kept, connection.this_node()))
