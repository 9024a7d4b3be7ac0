"""The child process: it runs tasks for a `Worker`, and ends the moment its parent is gone."""

import os
import pickle
import pkgutil
import queue
import signal
import threading
import traceback
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO

from gguf_bleu.errors import AllocationError, Error

_requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
_drafts: list[Path] = []


def _leave() -> None:
    for draft in _drafts:
        draft.unlink(missing_ok=True)
    os._exit(0)


def _listen(requests: BinaryIO) -> None:
    # llama.cpp's calls release the interpreter's lock, so this thread sees the pipe close at once.
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            _requests.put(pickle.load(requests))
    _leave()


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # On Windows, loading numpy's libraries hangs while a thread waits on standard input.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # native code prints
    sending = threading.Lock()

    def send(message: object, last: bool = False) -> None:
        try:
            with sending:
                pickle.dump((last, message), replies)
                replies.flush()
        except OSError:  # Windows does not call it a broken pipe
            _leave()

    threading.Thread(target=_listen, args=[requests], daemon=True).start()
    from gguf_bleu.engine import tasks

    while True:
        name, arguments, verbose, _drafts[:] = _requests.get()
        try:
            with tasks.logging_to(send) if verbose else nullcontext():
                send(pkgutil.resolve_name(name)(send, *arguments), last=True)
        except MemoryError:
            send(AllocationError("The worker process ran out of memory."), last=True)
        except (Error, OSError) as error:
            send(error, last=True)


if __name__ == "__main__":
    try:
        main()
    finally:
        # An orderly exit would abort on the listening thread, and hide the cause.
        traceback.print_exc()
        os._exit(1)
