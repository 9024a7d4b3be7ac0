"""The waves that are still to run, and how far the work is."""

import time
from collections import deque
from collections.abc import Collection, Sequence
from typing import Any

import psutil

from gguf_bleu.engine import scheduler
from gguf_bleu.engine.scheduler import Scheduler
from gguf_bleu.engine.work import Block, Outcome, Progress, Usage

_REPORT_SECONDS = 0.25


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
        self._under_way: list[Scheduler[Any]] = []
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

    def next_wave(self) -> tuple[Block, list[int]] | None:
        return self._waves.popleft() if self._waves else None

    def count_start(self, lane: Scheduler[Any]) -> None:
        """The lane has begun a wave, or has restored one."""
        sequences = lane.state.sequences
        self._unstarted_count -= len(sequences)
        self._unstarted_length -= sum(s.request.length for s in sequences)
        self._under_way.append(lane)

    def count_end(self, lane: Scheduler[Any]) -> None:
        self._under_way.remove(lane)

    def count_pass(self, tokens: int) -> None:
        self._tokens += tokens
        self._passes += 1
        self._is_reading = any(lane.is_reading for lane in self._under_way)
        if self._is_reading:
            self._reading_ended = time.perf_counter(), self._tokens

    @property
    def is_report_due(self) -> bool:
        return time.perf_counter() - self._reported > _REPORT_SECONDS

    def report[T: Outcome](self, finished: list[T]) -> Progress[T]:
        self._reported = time.perf_counter()
        self._peak = max(self._peak, self._process.memory_info().rss)
        seconds = self._reported - self._began
        usage = Usage(self._tokens, seconds, self._passes, self._peak, self._device_memory)
        left = sum(lane.state.length_left for lane in self._under_way)
        fraction = 1 - (self._unstarted_length + left) / self._length
        if self._is_reading:
            sequences = (s for lane in self._under_way for s in lane.state.sequences)
            unread = self._unstarted_count + sum(s.cached < s.given for s in sequences)
            return Progress(fraction, usage, finished, prompts_read=self._count - unread)
        since, tokens = self._reading_ended
        speed = (self._tokens - tokens) / max(self._reported - since, 1e-6)
        return Progress(fraction, usage, finished, speed=speed)
