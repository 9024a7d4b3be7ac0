"""Saving a wave that is under way, so that a stop loses only a part of it.

Saving alters no batch. So it may follow the clock, and it may fail.
"""

import pickle
import shutil
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gguf_bleu import storage
from gguf_bleu.engine.scheduler import Scheduler, WaveState

_LEAST_SECONDS = 3.0
_SHARE_AT_RISK = (
    0.25  # of the time so far. Ever longer intervals limit what is written to the disk.
)
_WORK_PER_SAVE = 25  # seconds of work for each second of saving
_USUAL_WRITING = 1.5e9  # bytes a second, into the system's cache
_SPARE_DISK = 2e9


@dataclass(frozen=True)
class _Saved:
    state: WaveState[Any]
    finished: list[Any]
    """The outcomes so far. The run may lack the last of them."""
    cache_file: str


class Checkpoints:
    """Those of one wave. Only the last is kept."""

    def __init__(self, path: Path, lane: Scheduler[Any]) -> None:
        self._path, self._lane = path, lane
        self._finished: list[Any] = []
        self._began = self._last = time.monotonic()
        self._writing_speed = _USUAL_WRITING
        self._background = ThreadPoolExecutor(1)
        self._publishing: Future[None] | None = None

    def restore(self) -> list[Any] | None:
        """Bring the lane to the last one, and give the outcomes up to there. None if there is none."""
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            saved: _Saved = pickle.loads(self._path.read_bytes())
            if self._lane.restore(saved.state, self._path.with_name(saved.cache_file)):
                self._finished = saved.finished
                return list(saved.finished)
        return None

    def after_pass(self, finished: list[Any]) -> None:
        self._finished += finished
        with suppress(OSError):
            if self._is_due():
                self._save()

    def discard(self) -> None:
        self._background.shutdown()
        self._delete_all_but()

    def _is_due(self) -> bool:
        now, lane = time.monotonic(), self._lane
        if (seconds := now - self._last) < max(
            _LEAST_SECONDS, _SHARE_AT_RISK * (now - self._began)
        ):
            return False
        if not lane.can_be_saved or (self._publishing and not self._publishing.done()):
            return False
        return seconds >= _WORK_PER_SAVE * lane.context.saved_size() / self._writing_speed

    def _save(self) -> None:
        self._last = began = time.monotonic()
        context = self._lane.context
        size = context.saved_size()
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # it has the user's text
        if shutil.disk_usage(self._path.parent).free < size + _SPARE_DISK:
            return
        cache_file = self._path.with_name(f"{self._path.name}.{time.time_ns()}")
        if not context.save(cache_file):
            cache_file.unlink(missing_ok=True)
            return
        record = pickle.dumps(_Saved(self._lane.state, self._finished, cache_file.name))
        self._publishing = self._background.submit(self._publish, record, cache_file)
        self._last = time.monotonic()
        self._writing_speed = size / max(self._last - began, 1e-3)

    def _publish(self, record: bytes, cache_file: Path) -> None:
        """Only once the cache is on the disk, so that a loss of power leaves no partial one in use."""
        storage.sync(cache_file)
        storage.write(self._path, record)
        self._delete_all_but(self._path, cache_file)

    def _delete_all_but(self, *kept: Path) -> None:
        for path in {self._path, *self._path.parent.glob(f"{self._path.name}.*")} - set(kept):
            with suppress(OSError):
                path.unlink()
