"""The child process: it runs tasks for a `Worker`, and ends the moment its parent is gone."""

import gc
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from gguf_bleu.errors import AllocationError, Error
from gguf_bleu.events import Log

WITHOUT_LLAMA = "--without-llama"
_requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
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
    gc.set_threshold(50_000)  # collecting garbage among the imports would slow every start
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # On Windows, loading numpy's libraries hangs while a thread waits on standard input.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # native code prints
    sending = threading.Lock()

    def send(message: object) -> None:
        try:
            with sending:
                pickle.dump(message, replies)
                replies.flush()
        except OSError:  # Windows does not call it a broken pipe
            _leave()

    threading.Thread(target=_listen, args=[requests], daemon=True).start()
    if WITHOUT_LLAMA not in sys.argv:
        from gguf_bleu.engine import library

    def log(line: str) -> None:
        send(Log(line))

    while True:
        task, arguments, keywords, verbose, _drafts[:] = pickle.loads(_requests.get())
        try:
            with library.watching(log) if verbose else nullcontext():
                result = task(send, *arguments, **keywords)
                # None ends a stream.
                results = chain(result, [None]) if isinstance(result, Iterator) else [result]
                for reply in results:
                    send(reply)
        except MemoryError:
            send(AllocationError("The worker process ran out of memory."))
        except (Error, OSError) as error:
            send(error)


if __name__ == "__main__":
    try:
        main()
    finally:
        # An orderly exit would abort on the listening thread, and hide the cause.
        traceback.print_exc()
        os._exit(1)
