"""Running a job's waves, and reporting how far they are."""

import threading
import time
from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from typing import Any

import psutil

from gguf_bleu.engine import devices, native, scheduler
from gguf_bleu.engine.work import Job, Step, Usage
from gguf_bleu.events import Stage

_REPORT_SECONDS = 0.25


def _progress(sequence: scheduler.Sequence) -> float:
    """A share that keeps rising when an output turns out longer than expected."""
    if sequence.done:
        return 1.0
    request, generated = sequence.request, len(sequence.tokens) - sequence.given
    generated -= sequence.reasoned
    left = min(request.limit - generated, max(request.expected - generated, 0) + generated / 3)
    return sequence.cached / (len(sequence.tokens) + left)


class _Driver:
    def __init__(
        self, send: Callable[[Step], None], job: Job, reader: Any, done: Collection[int]
    ) -> None:
        self.send, self.job, self.reader = send, job, reader
        self.waves = deque(
            w for w in scheduler.waves(job.workload, job.plan) if any(n not in done for n in w)
        )
        self.total = sum(request.length for request in job.workload.requests)
        self.behind = self.total - sum(map(self._length, self.waves))
        self.unstarted = sum(map(len, self.waves))
        self.under_way: dict[native.Context, list[scheduler.Sequence]] = {}
        self.lanes: list[scheduler.Scheduler[Any]] = []
        self.tokens = self.peak = 0
        self.began = self.reported = time.perf_counter()
        self.is_reading = True
        self.reading_ended = self.began, 0
        """The time and the count of tokens after the last pass of prompts."""
        self.process, self.lock = psutil.Process(), threading.Lock()

    def _length(self, wave: list[int]) -> int:
        return sum(self.job.workload.requests[n].length for n in wave)

    @property
    def usage(self) -> Usage:
        passes = sum(context.passes for context in self.under_way)
        return Usage(self.tokens, self.reported - self.began, passes, self.peak)

    def report(self, finished: list[Any]) -> None:
        self.reported = time.perf_counter()
        self.peak = max(self.peak, self.process.memory_info().rss)
        sequences = [sequence for wave in self.under_way.values() for sequence in wave]
        ahead = sum([s.request.length * _progress(s) for s in sequences])
        fraction = (self.behind + ahead) / self.total
        if self.is_reading:
            unread = self.unstarted + sum(s.cached < s.given for s in sequences)
            read = len(self.job.workload.requests) - unread
            self.send(Step(fraction, self.usage, finished, prompts_read=read))
        else:
            since, tokens = self.reading_ended
            speed = (self.tokens - tokens) / max(self.reported - since, 1e-6)
            self.send(Step(fraction, self.usage, finished, speed=speed))

    def _next_wave(self, context: native.Context) -> list[scheduler.Sequence]:
        with self.lock:
            self.behind += self._length([s.index for s in self.under_way.get(context, [])])
            numbers = self.waves.popleft() if self.waves else []
            self.unstarted -= len(numbers)
            self.under_way[context] = [self.reader.start(n) for n in numbers]
            return self.under_way[context]

    def run_lane(self, context: native.Context) -> None:
        """Which lane takes a wave does not matter: each starts from the prefix alone."""
        engine: scheduler.Scheduler[Any] = scheduler.Scheduler(context, self.job.workload)
        self.lanes.append(engine)
        while wave := self._next_wave(context):
            for owners, logits in engine.run(wave):
                if self.job.logit_scale != 1:
                    logits *= self.job.logit_scale
                finished = self.reader.consume(owners, logits) if owners else []
                with self.lock:
                    self.tokens += len(owners)
                    self.is_reading = any(lane.is_reading for lane in self.lanes)
                    if self.is_reading:
                        self.reading_ended = time.perf_counter(), self.tokens
                    if finished or time.perf_counter() - self.reported > _REPORT_SECONDS:
                        self.report(finished)
        engine.is_reading = False


def drive(
    send: Callable[[Any], None],
    job: Job,
    reader: Callable[[native.Model], Any],
    done: Collection[int] = (),
) -> Usage:
    """Load the model and run every wave that has a sequence left to do."""
    free = sum(device.free for device in devices.measure())

    def report_loading(fraction: float) -> None:
        send(Stage("load", job.model.name, fraction))

    model = native.Model(job.model, job.plan, report_loading, pinned=job.pinned)
    contexts = [native.Context(model, job.plan, job.lora) for _ in range(job.plan.lanes)]
    taken = max(0, free - sum(d.free for d in devices.measure())) if job.plan.layers else 0
    driver = _Driver(send, job, reader(model), done)
    driver.report([])
    # Not closed: after a failure the other lane must not be waited for, and the process is ended.
    pool = ThreadPoolExecutor(len(contexts))
    for lane in as_completed([pool.submit(driver.run_lane, context) for context in contexts]):
        lane.result()
    return replace(driver.usage, device_memory=taken)
