"""The caller's side of one cell: its stored run, its files and its progress.

A task asks for the methods from `arrive` on.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from gguf_bleu import storage
from gguf_bleu.engine.divergence import Sketches
from gguf_bleu.errors import Error, RunError
from gguf_bleu.events import Event, Listener, Note
from gguf_bleu.experiment import environment
from gguf_bleu.experiment.cluster.exchange import Question
from gguf_bleu.experiment.cluster.luggage import Luggage
from gguf_bleu.experiment.grid import Renewal
from gguf_bleu.runs import store
from gguf_bleu.runs.journal import Journal
from gguf_bleu.runs.run import Run
from gguf_bleu.runs.schema import Head, Record
from gguf_bleu.runs.shelf import OwnShelf

_CHUNK = 16 << 20


@dataclass(frozen=True)
class Node:
    id: str
    name: str


class Desk:
    def __init__(self, luggage: Luggage, address: str, renewal: Renewal, emit: Listener) -> None:
        self.luggage, self._renewal, self._emit = luggage, renewal, emit
        self.node: Node | None = None
        """The last one that took the cell."""
        self._attempts: list[str] = []
        self._is_attended = False
        self._shelf = OwnShelf(waits=False)  # the other cells would wait too
        self._held = ExitStack()
        self._journal: Journal | None = None
        cell = luggage.cell
        asked = repr((cell.source.files, cell.info, cell.recipe, cell.weights.imatrix))
        data = (
            cell.test_set.digest(),
            cell.test_set.first,
            str(cell.test_set.pair),
            cell.profile.digest(),
        )
        self._key = [address, environment.fingerprint(), asked, data, [*luggage.folders.values()]]
        remembered = storage.recall("cluster", self._key)
        self._head = msgspec.convert(remembered, Head) if remembered else None
        """Only a node that has the weights can tell a run's id, so it is remembered."""

    def finished_run(self) -> Run | None:
        head, cell = self._head, self.luggage.cell
        if not head or self._renewal.is_due(head.id) or not (run := self.finished(head.id)):
            return None
        return run.named(head.info, cell.command, cell.test_set)

    def answer(self, question: Question) -> object:
        """A node that Ray has given up may still be asking."""
        if question.attempt not in self._attempts:
            self._attempts.append(question.attempt)
        if question.attempt != self._attempts[-1]:
            return RunError("Another node has taken over this cell.")
        try:
            return question.method(self, *question.arguments)
        except (Error, OSError) as error:
            return error

    def vacate(self) -> None:
        """Its task has ended."""
        self._is_attended = False
        self.close()

    def arrive(self, node: Node) -> dict[str, Any] | None:
        """Gives the engine under which its run was begun, if that run is to go on."""
        if self._is_attended and self.node:
            self._emit(Note(f"{self.node.name} was lost, and {node.name} goes on."))
        self.close()
        self.node, self._is_attended = node, True
        head = self._head
        goes_on = head and (store.path(head.id, partial=True).exists() or self.finished_run())
        return head.spec.engine if head and goes_on else None

    def report(self, event: Event) -> None:
        self._emit(event)

    def read(self, path: Path, start: int) -> bytes:
        if path not in self.luggage.sizes:
            raise RunError(f"{path.name} is not a file of this cell.")
        with path.open("rb") as file:
            file.seek(start)
            return file.read(_CHUNK)

    def identify(self, head: Head) -> bool:
        """True if the run is to be made afresh."""
        self._head = head
        storage.remember("cluster", self._key, msgspec.to_builtins(head))
        return self._renewal.is_due(head.id)

    def finished(self, run_id: str) -> Run | None:
        return self._shelf.finished(run_id)

    def open(self, new: Run) -> Run:
        self._journal = self._held.enter_context(self._shelf.opened(new, self._emit))
        return self._journal.run

    def add(self, records: Sequence[Record], sketches: Mapping[int, bytes]) -> None:
        assert self._journal
        Sketches.of(self._journal.run.id).unpack(sketches)
        self._journal.add(records)

    def finish(self) -> None:
        assert self._journal
        self._journal.finish()
        self._renewal.mark(self._journal.run.id)

    def close(self) -> None:
        self._journal = None
        self._held.close()

    def sketches(self, run_id: str, sentences: Iterable[int]) -> dict[int, bytes]:
        return Sketches.of(run_id).packed(sentences)
