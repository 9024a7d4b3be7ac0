"""The caller's store and screen, as a task reaches them."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from gguf_bleu.engine.divergence import Sketches
from gguf_bleu.errors import BusyError
from gguf_bleu.events import Event, Listener, Stage, Translating
from gguf_bleu.experiment.cluster.desk import Desk
from gguf_bleu.experiment.cluster.exchange import Caller
from gguf_bleu.runs.run import Run
from gguf_bleu.runs.schema import Record, SentenceLikelihood

_REPORT_SECONDS = 0.5
_LOCK_SECONDS = 1


class Relay:
    """Passes on events, but progress within a stage only now and then."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._stage: object = None
        self._sent = 0.0

    def __call__(self, event: Event) -> None:
        if isinstance(event, Stage | Translating):
            stage = (
                (event.name, event.subject)
                if isinstance(event, Stage)
                else event.done == event.total
            )
            if stage == self._stage and time.monotonic() - self._sent < _REPORT_SECONDS:
                return
            self._stage, self._sent = stage, time.monotonic()
        self._caller.ask(Desk.report, event)


class _MirroredRun:
    def __init__(self, caller: Caller, run: Run, sketches: Sketches | None) -> None:
        self._caller, self.run, self._sketches = caller, run, sketches

    def add(self, records: Sequence[Record]) -> None:
        if not records:
            return
        measured = [own.n for own in records if isinstance(own, SentenceLikelihood)]
        self._caller.ask(
            Desk.add, records, self._sketches.packed(measured) if self._sketches else {}
        )
        for record in records:
            self.run.apply(record)

    def finish(self) -> None:
        self._caller.ask(Desk.finish)


class CallersShelf:
    """A baseline's `sketches` go back with its likelihoods."""

    def __init__(self, caller: Caller, sketches: Sketches | None) -> None:
        self._caller, self._sketches = caller, sketches

    def finished(self, run_id: str) -> Run | None:
        return self._caller.ask(Desk.finished, run_id)

    def _open(self, new: Run, emit: Listener) -> Run:
        while True:
            with suppress(BusyError):
                return self._caller.ask(Desk.open, new)
            emit(Stage("wait", f"for other work on run {new.id}"))
            time.sleep(_LOCK_SECONDS)

    @contextmanager
    def opened(self, new: Run, emit: Listener) -> Iterator[_MirroredRun]:
        yield _MirroredRun(self._caller, self._open(new, emit), self._sketches)
        self._caller.ask(Desk.close)
