"""`--time`: ending a search when its time is up."""

import time

from gguf_bleu.events import Event, Listener, Note, OnNode, Stage, Translating


class OutOfTimeError(Exception):
    pass


class TimeBudget:
    """Listens to the work's events, and ends translating when the time is up.

    Downloads and tuning are not counted. Quantizing is, but is not cut off, since all of it would be lost.
    """

    def __init__(self, seconds: float, emit: Listener) -> None:
        self._emit, self._last = emit, time.monotonic()
        self._deadline = self._last + seconds
        self._is_paused = False
        self._said: set[Note] = set()

    @property
    def left(self) -> float:
        return self._deadline - time.monotonic()

    def require(self, seconds: float = 0) -> None:
        if self.left < seconds:
            raise OutOfTimeError

    def listen(self, event: Event) -> None:
        now, progress = time.monotonic(), event.event if isinstance(event, OnNode) else event
        if self._is_paused:
            self._deadline += now - self._last
        self._last = now
        self._is_paused = isinstance(progress, Stage) and progress.name in ("download", "tune")
        if isinstance(event, Note):
            if event in self._said:  # a model is loaded again for each analysis
                return
            self._said.add(event)
        self._emit(event)
        if isinstance(progress, Translating) and progress.done < progress.total:
            self.require()
