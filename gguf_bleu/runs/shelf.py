"""Where a run is taken from to be worked on, and where its records go."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

from gguf_bleu import storage
from gguf_bleu.events import Listener, Note
from gguf_bleu.runs import series, store
from gguf_bleu.runs.journal import Journal
from gguf_bleu.runs.run import Run
from gguf_bleu.runs.schema import Record


class OpenRun(Protocol):
    run: Run

    def add(self, records: Sequence[Record]) -> None: ...

    def finish(self) -> None: ...


class Shelf(Protocol):
    def finished(self, run_id: str) -> Run | None: ...

    def opened(self, new: Run, emit: Listener) -> AbstractContextManager[OpenRun]:
        """The stored run of that id, or else the new one. Nobody else adds to it meanwhile."""


class OwnShelf:
    """This machine's store."""

    def __init__(self, waits: bool = True, tells_of_resuming: bool = True) -> None:
        self._waits, self._tells_of_resuming = waits, tells_of_resuming

    def finished(self, run_id: str) -> Run | None:
        return store.finished(run_id)

    @contextmanager
    def opened(self, new: Run, emit: Listener) -> Iterator[Journal]:
        """Another command may have worked on the run while this one waited for it."""
        with storage.locked(store.path(new.id), emit, self._waits):
            journal = Journal.open(new)
            run = journal.run
            if run.rows and not run.is_finished and self._tells_of_resuming:
                emit(Note(f"Resuming run {run.id}: {len(run.rows):,} of {run.count:,} are done."))
            if not (run.rows or new.head.fresh) and (inherited := series.inheritance(run)):
                journal.add(inherited)
                emit(Note(f"{len(run.rows):,} of {run.count:,} are taken from a stored run."))
            yield journal
