"""The parent's side of a worker process. An abort there is an error here."""

import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from gguf_bleu.engine import builds
from gguf_bleu.engine.machine import Machine
from gguf_bleu.engine.work import Step
from gguf_bleu.errors import AllocationError, RunError
from gguf_bleu.events import Listener, ignore


class Worker:
    def __init__(self, emit: Listener = ignore, verbose: bool = False) -> None:
        self._emit, self._verbose = emit, verbose
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the worker)
        settings = {
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
            "GGML_NO_BACKTRACE": "1",
            "OPENBLAS_NUM_THREADS": "1",  # numpy's idle threads would compete with llama.cpp's
        }
        # Not multiprocessing, which would run the caller's script a second time.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "gguf_bleu.engine.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            # By default OpenMP's threads spin for so long that one busy core stalls them all.
            env={"GOMP_SPINCOUNT": "1000"} | os.environ | settings | builds.library_path(),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.kill()
        # On Windows that ends a launcher, and the pipe closes once the worker itself has let go.
        assert self._process.stdout
        self._process.stdout.read()
        with suppress(OSError):
            self._process.__exit__(None, None, None)
        self._process.wait()
        self._log.close()

    def call(
        self,
        task: str,
        *arguments: object,
        on_step: Callable[[Step], None] = lambda step: None,
        drafts: Sequence[Path] = (),
    ) -> Any:
        """Run a function of `engine.tasks`, or any `module:function` of the same form.

        The worker deletes `drafts` if this process is killed meanwhile.
        """
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        name = task if ":" in task else f"gguf_bleu.engine.tasks:{task}"
        with suppress(OSError):  # the read below finds out why
            pickle.dump((name, arguments, self._verbose, drafts), requests)
            requests.flush()
        while True:
            try:
                last, message = pickle.load(replies)
            except (EOFError, pickle.UnpicklingError):
                raise self._death() from None
            if isinstance(message, Exception):
                raise message
            if last:
                return message
            if isinstance(message, Step):
                on_step(message)
            else:
                self._emit(message)

    def machine(self) -> Machine:
        return Machine.measure(self.call("devices"))

    def _death(self) -> RunError:
        status = self._process.wait()
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 4096))
        log = self._log.read().decode(errors="replace").strip()
        last_line = log.rpartition("\n")[2].strip()
        last = re.sub(r"^\S*[/\\]", "", last_line)[-240:]  # less the build's folder
        if AllocationError.SIGNS.search(log):
            return AllocationError(f"llama.cpp ran out of memory: {last}")
        if status == 1:
            return RunError(f"The worker process failed: {last}\nRun gguf-bleu doctor.")
        # Windows has no signals: a crash is an exit status there.
        cause = signal.strsignal(-status) if status < 0 else f"status {status:#x}"
        if cause and cause.startswith(("Killed", "Terminated")):
            return RunError(
                "The model's process was killed, probably because memory ran out.\n"
                "Free some memory and run the same command again: finished work is kept."
            )
        return RunError(
            f"llama.cpp crashed ({cause}){': ' + last if last else '.'}\n"
            "The model file may be damaged. If it is not, the same command goes on from here."
        )
