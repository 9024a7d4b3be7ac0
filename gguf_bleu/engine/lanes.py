"""A loaded model that runs blocks, wave by wave, in one lane or in several side by side."""

import queue
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

from gguf_bleu.engine import devices, native, scheduler
from gguf_bleu.engine.agenda import Agenda
from gguf_bleu.engine.checkpoints import Checkpoints
from gguf_bleu.engine.decoding import Decoder, decoder_prompt
from gguf_bleu.engine.sampling import Logits
from gguf_bleu.engine.scheduler import Scheduler
from gguf_bleu.engine.work import Block, Outcome, Progress, Request, Setup

_FEWEST_TIMED, _MOST_TIMED = 3, 48
_LEAST_SECONDS, _TIMED_SECONDS = 0.25, 1.5


def _free_on_devices() -> int:
    return sum(device.free for device in devices.measure())


class _Work[S: scheduler.Sequence, T: Outcome]:
    """One agenda, which each lane takes waves from in a thread of its own."""

    def __init__(
        self,
        decoder: Decoder[S, T],
        agenda: Agenda,
        logit_scale: float,
        checkpoint_folder: Path | None,
    ) -> None:
        self._decoder: Decoder[S, T] = decoder
        self._agenda, self._logit_scale, self._folder = agenda, logit_scale, checkpoint_folder
        self.news: queue.SimpleQueue[Progress[T] | Future[None]] = queue.SimpleQueue()
        self._unreported: list[T] = []
        self._lock = threading.Lock()

    def run_lane(self, lane: Scheduler[S]) -> None:
        """Which lane takes a wave does not matter: each starts from the prefix alone."""
        while True:
            with self._lock:
                if not (wave := self._agenda.next_wave()):
                    return
            self._run_wave(lane, *wave)

    def _run_wave(self, lane: Scheduler[S], block: Block, numbers: list[int]) -> None:
        checkpoints = Checkpoints(self._folder / str(numbers[0]), lane) if self._folder else None
        if (restored := checkpoints.restore() if checkpoints else None) is None:
            lane.begin(block.prefix, self._decoder.start(block, numbers))
        with self._lock:
            self._agenda.count_start(lane)
            self._unreported += restored or []
        while step := lane.step():
            finished, tokens = self._consume(*step)
            with self._lock:
                self._agenda.count_pass(tokens)
                self._unreported += finished
                if self._agenda.is_report_due:
                    self._report()
            if checkpoints:
                checkpoints.after_pass(finished)
        with self._lock:
            self._agenda.count_end(lane)
            self._report()
        if checkpoints:
            checkpoints.discard()

    def _consume(self, owners: list[S], logits: Logits) -> tuple[list[T], int]:
        """With the count of tokens that were generated or measured. Rejected draft tokens are neither."""
        if self._logit_scale != 1:
            logits *= self._logit_scale
        lengths = {s: len(s.tokens) for s in owners}
        finished = self._decoder.consume(owners, logits) if owners else []
        generated = sum([len(s.tokens) - length for s, length in lengths.items()])
        return finished, generated or len(owners)

    def _report(self) -> None:
        """Not after every pass, since each report is written to the disk."""
        self._decoder.before_report(self._unreported)
        self.news.put(self._agenda.report(self._unreported))
        self._unreported = []


class Engine:
    def __init__(self, setup: Setup, on_loading: Callable[[float], None]) -> None:
        self._free_before = _free_on_devices()
        self.model = native.Model(setup.model, setup.plan, on_loading, pinned=setup.pinned)
        self.lanes: list[Scheduler[Any]] = []
        self.rearrange(setup)

    def rearrange(self, setup: Setup) -> None:
        """New caches, for the same weights."""
        while self.lanes:
            self.lanes.pop().context.close()
        self.setup, plan = setup, setup.plan
        contexts = [native.Context(self.model, plan, setup.lora) for _ in range(plan.lanes)]
        self.lanes = list(map(Scheduler, contexts))
        self.device_memory = max(0, self._free_before - _free_on_devices()) if plan.layers else 0

    def run[S: scheduler.Sequence, T: Outcome](
        self,
        decoder: Decoder[S, T],
        blocks: Sequence[Block],
        done: Collection[int],
        checkpoint_folder: Path | None = None,
    ) -> Iterator[Progress[T]]:
        """Run every wave that has a sentence left to do. The folder must be for this work alone."""
        agenda = Agenda(self.lanes, blocks, done, self.device_memory)
        work = _Work(decoder, agenda, self.setup.logit_scale, checkpoint_folder)
        yield agenda.report([])
        # Not closed: after a failure the other lane must not be waited for, and the process is ended.
        pool = ThreadPoolExecutor(len(self.lanes))
        for lane in self.lanes:
            pool.submit(work.run_lane, lane).add_done_callback(work.news.put)
        for _ in self.lanes:
            while isinstance(item := work.news.get(), Progress):
                yield item
            item.result()

    def chat_speed(self, prompt: Sequence[int]) -> float:
        """Tokens a second for one sequence alone, by the median of its first tokens.

        A fast model does that several times, so that one hiccup of the machine cannot decide it.
        """
        began, seconds = time.perf_counter(), self._token_seconds(prompt)
        while time.perf_counter() - began < _LEAST_SECONDS:
            seconds += self._token_seconds(prompt)
        return 1 / max(median(seconds), 1e-9)

    def _token_seconds(self, prompt: Sequence[int]) -> list[float]:
        lane, request = self.lanes[0], Request(prompt)
        sequence = scheduler.Sequence(0, request, decoder_prompt(self.model, request))
        lane.begin([], [sequence])
        times: list[float] = []
        while lane.step():
            times.append(time.perf_counter())
            sequence.tokens.append(prompt[-1])
            is_long_enough = len(times) > _FEWEST_TIMED and times[-1] - times[0] > _TIMED_SECONDS
            sequence.done = is_long_enough or len(times) > _MOST_TIMED
        return [later - earlier for earlier, later in pairwise(times)]
