"""Downloading or hashing the next model while the present one translates."""

import threading
from contextlib import suppress
from typing import Self

from gguf_bleu.errors import Error
from gguf_bleu.events import Event
from gguf_bleu.weights import receipts, supply
from gguf_bleu.weights.candidates import Candidate, WeightOptions
from gguf_bleu.weights.requirements import Requirements


class _StoppedError(Exception):
    pass


class Prefetch:
    """It is silent. What it leaves undone, or fails at, is done and shown when the model is needed."""

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None
        self._candidate: Candidate | None = None
        self._stop = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.abandon()

    def abandon(self) -> None:
        """Without waiting for it."""
        self._stop.set()

    def start(self, candidate: Candidate, options: WeightOptions) -> None:
        """Not under `--discard`, which promises room for one level only."""
        if candidate == self._candidate or options.discarded_by:
            return
        self.stop()
        self._candidate, self._stop = candidate, threading.Event()
        self._thread = threading.Thread(
            target=_fetch, args=[candidate, options, self._stop], daemon=True
        )
        self._thread.start()

    def stop(self) -> None:
        self.abandon()
        if self._thread:
            self._thread.join()


def _fetch(candidate: Candidate, options: WeightOptions, stop: threading.Event) -> None:
    def listen(event: Event) -> None:
        if stop.is_set():
            raise _StoppedError

    with suppress(_StoppedError, Error, OSError):
        if not supply.is_known(candidate):
            Requirements([candidate], options, listen).announce()
            supply.fetch(candidate, options, listen)
        for file in candidate.files:
            receipts.sha256(file.path, listen)
