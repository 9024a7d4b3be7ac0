"""Slow Python code on every core, in worker processes that do not load llama.cpp."""

import itertools
import queue
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.machine import Machine
from gguf_bleu.events import Listener


def _apply[R](emit: Listener, function: Callable[..., R], arguments: Sequence[Any]) -> R:
    return function(*arguments)


def starmap[R](
    function: Callable[..., R], calls: Sequence[Sequence[Any]], calls_per_worker: int
) -> Iterator[R]:
    """The results in order. It takes `calls_per_worker` calls to make up for starting a worker."""
    worthwhile = len(calls) // calls_per_worker
    if worthwhile < 2 or (count := min(worthwhile, Machine.measure(()).cores)) < 2:
        yield from itertools.starmap(function, calls)
        return
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()

    def call(arguments: Sequence[Any]) -> R:
        worker = idle.get()
        try:
            return worker.call(_apply, function, arguments)
        finally:
            idle.put(worker)

    with ExitStack() as stack:
        for _ in range(count):
            idle.put(stack.enter_context(Worker(loads_llama=False)))
        pool = ThreadPoolExecutor(count)
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        yield from pool.map(call, calls)
