"""The parent's side of a worker process. An abort there is an error here."""

import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Concatenate, Self, cast

from gguf_bleu.engine import builds, tasks, worker
from gguf_bleu.engine.machine import Machine, Share
from gguf_bleu.errors import AllocationError, IllegalInstructionError, RunError
from gguf_bleu.events import Event, Listener, ignore

_WINDOWS_ILLEGAL_INSTRUCTION = 0xC000001D
_DEFAULT_SETTINGS = {
    # Otherwise OpenMP's threads spin for so long that one busy core stalls them all.
    "GOMP_SPINCOUNT": "1000",
    # On Linux, a KV cache of gigabytes is allocated much sooner in huge pages.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


class Worker:
    """It deletes `drafts` if this process is killed while it works."""

    def __init__(
        self,
        emit: Listener = ignore,
        verbose: bool = False,
        drafts: Sequence[Path] = (),
        blas_threads: int = 1,
        loads_llama: bool = True,
    ) -> None:
        self._emit, self._verbose, self._drafts = emit, verbose, drafts
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the worker)
        settings = {
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
            "GGML_NO_BACKTRACE": "1",
            # numpy's idle threads would compete with llama.cpp's.
            "OPENBLAS_NUM_THREADS": str(blas_threads),
            "OPENBLAS_THREAD_TIMEOUT": "14",
        }
        # Not multiprocessing, which would run the caller's script a second time.
        self._process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                worker.__name__,
                *([] if loads_llama else [worker.WITHOUT_LLAMA]),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=_DEFAULT_SETTINGS | os.environ | settings | builds.library_path(),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._process.kill()
        # On Windows that ends a launcher, and the pipe closes once the worker itself has let go.
        assert self._process.stdout
        self._process.stdout.read()
        with suppress(OSError):
            self._process.__exit__(None, None, None)
        self._process.wait()
        self._log.close()

    def call[**P, R](
        self,
        task: Callable[Concatenate[Listener, P], R],
        /,
        *arguments: P.args,
        **keywords: P.kwargs,
    ) -> R:
        """Run a function of `engine.tasks`, or any other of that form."""
        self._request(task, arguments, keywords)
        return cast(R, self._reply())

    def stream[**P, R](
        self,
        task: Callable[Concatenate[Listener, P], Iterator[R]],
        /,
        *arguments: P.args,
        **keywords: P.kwargs,
    ) -> Iterator[R]:
        """Run a generator. After leaving it early, the worker can only be closed."""
        self._request(task, arguments, keywords)
        while (item := self._reply()) is not None:
            yield cast(R, item)

    def machine(self, share: Share | None = None) -> Machine:
        whole = Machine.measure(self.call(tasks.devices))
        return share.of(whole) if share else whole

    def _request(self, task: object, arguments: object, keywords: object) -> None:
        assert self._process.stdin
        # Wrapped, so that the worker's listening thread imports nothing.
        request = pickle.dumps((task, arguments, keywords, self._verbose, self._drafts))
        with suppress(OSError):  # the reply tells why
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()

    def _reply(self) -> object:
        assert self._process.stdout
        while True:
            try:
                message = pickle.load(self._process.stdout)
            except EOFError, pickle.UnpicklingError:
                raise self._death() from None
            if isinstance(message, Exception):
                raise message
            if not isinstance(message, Event):
                return message
            self._emit(message)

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
        if status in (-signal.SIGILL, _WINDOWS_ILLEGAL_INSTRUCTION):
            return IllegalInstructionError(
                f"{IllegalInstructionError.CAUSE}\nTo compile one for it, set "
                f"CMAKE_ARGS=-DGGML_NATIVE=on and run: {builds.reinstall_command('auto')}"
            )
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
