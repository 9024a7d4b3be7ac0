"""A job's model in a worker process, which translates or measures block after block.

It gives records, and knows nothing of where they are stored.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

from gguf_bleu import forecast, prompts
from gguf_bleu.engine import driver_check, tasks
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.divergence import Sketches
from gguf_bleu.engine.placement import SizedPlan
from gguf_bleu.engine.work import Block, Completion, Lengths, Likelihood, Outcome, Progress
from gguf_bleu.errors import AllocationError
from gguf_bleu.events import Note
from gguf_bleu.experiment import environment
from gguf_bleu.experiment.blocks import Blocks, spans
from gguf_bleu.experiment.job import Job
from gguf_bleu.experiment.loader import Loader
from gguf_bleu.experiment.placer import Placer
from gguf_bleu.runs.run import Run, series_of
from gguf_bleu.runs.schema import (
    Placement,
    Record,
    SentenceDivergence,
    SentenceLikelihood,
    Translation,
    devices,
)
from gguf_bleu.text import roughly


@dataclass(frozen=True)
class Update:
    records: Sequence[Record]
    progress: Progress[Any] | None = None
    """Of all the sentences asked for, those that were done before included."""
    total: int = 0
    """Of those sentences, up to the end of their last block."""
    expected_seconds: float = 0.0


@dataclass(frozen=True)
class Baseline:
    """The run that divergences are measured against."""

    series: str
    sketches: Sketches

    @classmethod
    def of(cls, run: Run) -> Self:
        return cls(run.series, Sketches.of(run.id))


class Runner:
    def __init__(self, job: Job, loader: Loader, placement: Placement | None = None) -> None:
        """`placement` is the one under which the run's last rows were made."""
        self.job, self.emit, self._placement = job, job.emit, placement
        self._loader, self.blocks = loader, Blocks(job, loader)
        self._sized: SizedPlan | None = None

    @property
    def _worker(self) -> Worker:
        return self._loader.worker(self.job)

    @property
    def sized(self) -> SizedPlan:
        self._sized = self._sized or self._placer.plan(self._loader)
        return self._sized

    def preview(self) -> SizedPlan:
        """The plan, once every prompt is known to fit."""
        self._open_blocks(Blocks.to_translate, self.job.cell.count, set())
        return self.sized

    def translate(self, count: int, done: Set[int]) -> Iterator[Update]:
        """The blocks that hold the first `count` sentences."""
        return self._retried(self._translate, count, set(done))

    def measure(self, count: int, done: Set[int], baseline: Baseline | None) -> Iterator[Update]:
        """The likelihoods of the references, in those same blocks."""
        return self._retried(partial(self._measure, baseline), count, set(done))

    def _retried(
        self, work: Callable[[int, set[int]], Iterator[Update]], count: int, done: set[int]
    ) -> Iterator[Update]:
        """Go on with a smaller plan whenever memory runs out."""
        while True:
            sized = self.sized
            try:
                yield from work(count, done)
                return
            except AllocationError as error:
                self._placer.step_down(self._sized or sized, error)
                self.emit(Note("Memory ran out. Trying a smaller plan."))
                self._restart_worker()

    def _translate(self, count: int, done: set[int]) -> Iterator[Update]:
        if not (blocks := self._open_blocks(Blocks.to_translate, count, done)):
            return
        is_resumed = any(n in done for block in blocks for n in block.requests)
        self._check_drivers()
        yield Update(self._new_placements(after=len(done)))
        typical_seconds = self._typical_seconds(blocks, done)
        expected_seconds = self._announce("Translating", typical_seconds)
        self._load()
        sampling, ending = self.job.cell.recipe.sampling, self.job.chat_answers or prompts.STOP
        for progress in self._worker.stream(tasks.generate, blocks, done, sampling, ending):
            rows = [self._row(new) for new in progress.finished if new.index not in done]
            done.update(row.n for row in rows)
            yield Update(rows, _overall(progress, blocks), _end(blocks), expected_seconds)
        if not is_resumed:
            forecast.learn_run(self.sized.backend, typical_seconds, progress.usage.seconds)

    def _measure(self, baseline: Baseline | None, count: int, done: set[int]) -> Iterator[Update]:
        is_baseline = baseline is not None and baseline.series == series_of(self.job.spec)

        def records(measured: Iterable[Likelihood]) -> Iterator[Record]:
            for own in measured:
                yield SentenceLikelihood(own.index, own.nll, own.target, own.top)
                if baseline and not is_baseline:
                    yield SentenceDivergence(own.index, baseline.series, own.kl)

        blocks = self._open_blocks(Blocks.to_measure, count, done)
        with_tokens = {n for block in blocks for n in block.requests}
        without = {n for span in self._spans(count) for n in span} - done - with_tokens
        yield Update(list(records(Likelihood(n, 0.0, [], [], []) for n in sorted(without))))
        done |= without
        if not blocks:
            return
        self._check_drivers()
        self._announce("Measuring the likelihood", self._typical_seconds(blocks, done))
        self._load()
        sketches = baseline.sketches if baseline else None
        for progress in self._worker.stream(tasks.measure, blocks, done, sketches, is_baseline):
            new = [own for own in progress.finished if own.index not in done]
            done.update(own.index for own in new)
            yield Update(list(records(new)), _overall(progress, blocks))

    def _restart_worker(self) -> None:
        self._loader.unload()
        self._sized = None

    @cached_property
    def _placer(self) -> Placer:
        stored = self._placement.plan if self._placement else None
        return Placer(
            self.job, self._loader.machine(self.job), self.blocks.planned_lengths(), stored
        )

    def _spans(self, count: int) -> list[range]:
        every = spans(self.job.cell.count, self.sized.plan.block)
        return [span for span in every if span.start < count]

    def _open_blocks(
        self, build: Callable[[Blocks, range], Block], count: int, done: set[int]
    ) -> list[Block]:
        """Those with work left. Afterwards the plan holds each of them."""
        while True:
            built = (build(self.blocks, s) for s in self._spans(count) if not done.issuperset(s))
            blocks = [block for block in built if block.requests]
            lengths = (Lengths.of(block, self.job.shape.encoder) for block in blocks)
            if not (too_long := [own for own in lengths if not self.sized.plan.holds(own)]):
                return blocks
            for own in too_long:
                self._placer.widen(own)
            self._restart_worker()

    def _check_drivers(self) -> None:
        types, kind = self.job.model.tensor_types, driver_check.kind_of(self.job.shape)
        for device in map(self.sized.machine.device, self.sized.plan.layers):
            driver_check.require(self._worker, device, types, self.emit, kind)

    def _load(self) -> None:
        job, sized = self.job, self.sized
        if (setup := job.setup(sized)) == self._loader.setup:
            return
        self.emit(Note(f"Plan: {sized.describe()}"))
        if sized.is_tight:
            self.emit(
                Note("That is more memory than is free now. Close other programs if it is slow.")
            )
        self._loader.load(job, setup)

    def _new_placements(self, after: int) -> list[Placement]:
        sized, last = self.sized, self._placement
        hardware = environment.hardware(sized.machine)
        if last and (last.plan, last.devices) == (sized.plan, devices(sized.backend, hardware)):
            return []
        is_same_plan = last and last.plan == sized.plan
        reason = "the devices are different" if is_same_plan else self._placer.reason
        if after:
            self.emit(Note(f"The plan changes, as {reason}. The run records this."))
        self._placement = Placement(sized.plan, sized.backend, hardware, after, reason)
        return [self._placement]

    def _typical_seconds(self, blocks: Sequence[Block], done: set[int]) -> float:
        seconds = 0.0
        for block in blocks:
            lengths = Lengths.of(block, self.job.shape.encoder)
            share_left = len(block.requests.keys() - done) / lengths.count
            seconds += share_left * replace(self.sized, lengths=lengths).typical_seconds
        return seconds

    def _announce(self, activity: str, typical_seconds: float) -> float:
        seconds = forecast.run_seconds(self.sized.backend, typical_seconds)
        if seconds > forecast.WORTH_SAYING:
            self.emit(Note(f"{activity} will take {roughly(seconds)}."))
        return seconds

    def _row(self, done: Completion) -> Translation:
        n = done.index
        if not (answers := self.job.chat_answers):
            return Translation(n, prompts.translation(done.text), done.tokens, done.cut)
        raw = done.text.decode(errors="replace")
        return Translation(n, answers.translation(n, done.text), done.tokens, done.cut, raw)


def _end(blocks: Sequence[Block]) -> int:
    return max(blocks[-1].requests) + 1


def _overall(progress: Progress[Outcome], blocks: Sequence[Block]) -> Progress[Outcome]:
    """With the finished blocks before the last of these, which the engine has not been given."""
    total = _end(blocks)
    skipped = total - sum(len(block.requests) for block in blocks)
    fraction = (skipped + progress.fraction * (total - skipped)) / total
    read = None if progress.prompts_read is None else skipped + progress.prompts_read
    return replace(progress, fraction=fraction, prompts_read=read)
