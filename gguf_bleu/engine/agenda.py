"""The waves that are still to run, and how far the work is."""

import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from typing import Any

import psutil

from gguf_bleu.engine import scheduler
from gguf_bleu.engine.scheduler import S, Scheduler
from gguf_bleu.engine.work import Block, Outcome, Progress, Usage

_REPORT_SECONDS = 0.25


def _share_done(sequence: scheduler.Sequence) -> float:
    """It keeps rising when an output turns out longer than expected."""
    if sequence.done:
        return 1.0
    request = sequence.request
    generated = len(sequence.tokens) - sequence.given - sequence.reasoned
    probably_left = max(request.expected - generated, 0) + generated / 3
    left = min(request.limit - generated, probably_left)
    return sequence.cached / (len(sequence.tokens) + left)


class Agenda:
    def __init__(
        self,
        lanes: Sequence[Scheduler[Any]],
        blocks: Sequence[Block],
        done: Collection[int],
        device_memory: int,
    ) -> None:
        self._waves = deque(
            (block, wave)
            for block in blocks
            for wave in scheduler.waves(block, lanes[0].plan)
            if any(n not in done for n in wave)
        )
        self._under_way: dict[Scheduler[Any], list[Any]] = {lane: [] for lane in lanes}
        self._count = sum(len(block.requests) for block in blocks)
        self._length = sum(r.length for block in blocks for r in block.requests.values())
        self._unstarted_count = sum(len(wave) for _, wave in self._waves)
        self._unstarted_length = sum(b.requests[n].length for b, wave in self._waves for n in wave)
        self._tokens = self._passes = self._peak = 0
        self._device_memory = device_memory
        self._began = self._reported = time.perf_counter()
        self._is_reading = True
        self._reading_ended = self._began, 0
        """The time and the count of tokens after the last pass of prompts."""
        self._process = psutil.Process()

    def next_wave(
        self, lane: Scheduler[S], start: Callable[[Block, int], S]
    ) -> tuple[Sequence[int], list[S]] | None:
        """Its prefix and its sequences."""
        if not self._waves:
            return None
        block, numbers = self._waves.popleft()
        self._unstarted_count -= len(numbers)
        self._unstarted_length -= sum(block.requests[n].length for n in numbers)
        self._under_way[lane] = [start(block, n) for n in numbers]
        return block.prefix, self._under_way[lane]

    def count_pass(self, tokens: int) -> None:
        self._tokens += tokens
        self._passes += 1
        self._is_reading = any(lane.is_reading and wave for lane, wave in self._under_way.items())
        if self._is_reading:
            self._reading_ended = time.perf_counter(), self._tokens

    @property
    def is_report_due(self) -> bool:
        return time.perf_counter() - self._reported > _REPORT_SECONDS

    def report(self, finished: list[Outcome]) -> Progress[Outcome]:
        self._reported = time.perf_counter()
        self._peak = max(self._peak, self._process.memory_info().rss)
        seconds = self._reported - self._began
        usage = Usage(self._tokens, seconds, self._passes, self._peak, self._device_memory)
        sequences = [sequence for wave in self._under_way.values() for sequence in wave]
        left = sum([s.request.length * (1 - _share_done(s)) for s in sequences])
        fraction = 1 - (self._unstarted_length + left) / self._length
        if self._is_reading:
            unread = self._unstarted_count + sum(s.cached < s.given for s in sequences)
            return Progress(fraction, usage, finished, prompts_read=self._count - unread)
        since, tokens = self._reading_ended
        speed = (self._tokens - tokens) / max(self._reported - since, 1e-6)
        return Progress(fraction, usage, finished, speed=speed)
