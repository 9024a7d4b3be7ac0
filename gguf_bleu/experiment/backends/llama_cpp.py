"""The back end that runs llama.cpp in a worker process, block after block."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path

from gguf_bleu import forecast, prompts, storage
from gguf_bleu.engine import driver_check, tasks
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.contention import Contention
from gguf_bleu.engine.placement import SizedPlan
from gguf_bleu.engine.work import (
    Block,
    Completion,
    Lengths,
    Likelihood,
    Outcome,
    Part,
    Progress,
    Usage,
)
from gguf_bleu.errors import AllocationError, TooLargeError
from gguf_bleu.events import Note, Stage
from gguf_bleu.experiment import machine, run_time
from gguf_bleu.experiment.backends import Backend, Description, KlBaseline, Update, translation_of
from gguf_bleu.experiment.backends.blocks import Blocks, spans
from gguf_bleu.experiment.backends.loader import Loader, Placer
from gguf_bleu.experiment.backends.prepared import PreparedJob
from gguf_bleu.runs import store
from gguf_bleu.runs.run import Run
from gguf_bleu.runs.schema import (
    Placement,
    Record,
    SentenceDivergence,
    SentenceLikelihood,
    Translation,
    devices,
)
from gguf_bleu.text import roughly
from gguf_bleu.weights.hub import ModelChangedError

_SPEED_TRIES = 2
_CHAT_QUESTION = (Part("Tell me about the sea."),)


class LlamaCppBackend(Backend):
    def __init__(self, prepared: PreparedJob, loader: Loader) -> None:
        self.prepared, self.emit = prepared, prepared.emit
        self._placement: Placement | None = None
        """The one under which the run's last rows were made."""
        self._loader, self.blocks = loader, Blocks(prepared, loader)
        self._sized: SizedPlan | None = None

    @property
    def _worker(self) -> Worker:
        return self._loader.worker(self.prepared)

    @property
    def sized(self) -> SizedPlan:
        self._sized = self._sized or self._placer.plan(self._loader)
        return self._sized

    def preview(self) -> SizedPlan:
        """The plan, once every prompt is known to fit."""
        self._open_blocks(Blocks.to_translate, self.prepared.job.count, set())
        return self.sized

    def describe(self) -> Description:
        return self.prepared.description

    def translate(self, run: Run, count: int) -> Iterator[Update]:
        self._take_up(run)
        if not run.has_first(count):
            usage, contention = Usage(), None
            for update in self._retried(partial(self._translate, run), count, set(run.rows)):
                if update.progress:  # the model has been loaded
                    usage, contention = update.progress.usage, contention or Contention()
                yield update
            store.remove_checkpoints(run.id)
            yield Update([run.cost_with(usage, bool(contention and contention.was_busy))])
        if not run.unknown_letters:
            yield Update([self.blocks.unknown_letters()])

    def measure(self, run: Run, wanted: Set[int], baseline: KlBaseline | None) -> Iterator[Update]:
        self._take_up(run)
        is_baseline = baseline is not None and baseline.series == run.series
        done = set(range(run.count)) - wanted
        work = partial(self._measure, run.test_set.references[0], baseline, is_baseline)
        return self._retried(work, run.count, done)

    def _take_up(self, run: Run) -> None:
        """Another machine may have begun it, with the file that the Hub had then."""
        if run.spec.model != self.prepared.spec.model:
            raise ModelChangedError(self.prepared.job.candidate.label)
        self._placement = run.placements[-1] if run.rows else None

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

    def _translate(self, run: Run, count: int, done: set[int]) -> Iterator[Update]:
        if not (blocks := self._open_blocks(Blocks.to_translate, count, done)):
            return
        is_resumed = any(n in done for block in blocks for n in block.requests)
        is_resumed |= store.checkpoints(run.id).exists()
        self._check_drivers()
        yield Update(self._new_placements(after=len(done)))
        expected_seconds = self._announce("Translating", blocks, done)
        self._load()
        sampling = self.prepared.job.recipe.sampling
        ending = self.prepared.chat_answers or prompts.STOP
        folder = self._checkpoint_folder(run)
        for progress in self._worker.stream(tasks.generate, blocks, done, sampling, ending, folder):
            rows = [self._row(new) for new in progress.finished if new.index not in done]
            done.update(row.n for row in rows)
            yield Update(rows, _overall(progress, blocks), _end(blocks), expected_seconds)
        if not is_resumed:
            lengths = [Lengths.of(block, self.prepared.shape.encoder) for block in blocks]
            run_time.learn(self.sized, lengths, progress.usage)

    def _measure(
        self,
        references: Sequence[str],
        baseline: KlBaseline | None,
        is_baseline: bool,
        count: int,
        done: set[int],
    ) -> Iterator[Update]:
        def records(measured: Iterable[Likelihood]) -> Iterator[Record]:
            for sentence in measured:
                yield SentenceLikelihood(
                    sentence.index, sentence.nll, sentence.target, sentence.top
                )
                if baseline and not is_baseline:
                    yield SentenceDivergence(sentence.index, baseline.series, sentence.kl)

        blocks = self._open_blocks(partial(Blocks.to_measure, references=references), count, done)
        with_tokens = {n for block in blocks for n in block.requests}
        without = {n for span in self._spans(count) for n in span} - done - with_tokens
        yield Update(list(records(Likelihood(n, 0.0, [], [], []) for n in sorted(without))))
        done |= without
        if not blocks:
            return
        self._check_drivers()
        self._announce("Measuring the likelihood", blocks, done)
        self._load()
        summaries = baseline.summaries if baseline else None
        for progress in self._worker.stream(tasks.measure, blocks, done, summaries, is_baseline):
            new = [sentence for sentence in progress.finished if sentence.index not in done]
            done.update(sentence.index for sentence in new)
            yield Update(list(records(new)), _overall(progress, blocks))

    def _checkpoint_folder(self, run: Run) -> Path:
        """A checkpoint holds only for one attempt at a run, with one plan on the same devices."""
        assert self._placement
        key = [
            machine.release(),
            run.head.created,
            asdict(self.sized.plan),
            self._placement.devices,
        ]
        return store.checkpoints(run.id) / storage.digest(key)[:12]

    def _restart_worker(self) -> None:
        self._loader.unload()
        self._sized = None

    @cached_property
    def _placer(self) -> Placer:
        stored = self._placement.plan if self._placement else self.prepared.job.plan
        return Placer(
            self.prepared,
            self._loader.machine(self.prepared),
            self.blocks.planned_lengths(),
            stored,
        )

    def _spans(self, count: int) -> list[range]:
        every = spans(self.prepared.job.count, self.sized.plan.block)
        return [span for span in every if span.start < count]

    def _open_blocks(
        self, build: Callable[[Blocks, range], Block], count: int, done: set[int]
    ) -> list[Block]:
        """Those with work left. Afterwards the plan holds each of them."""
        while True:
            built = (build(self.blocks, s) for s in self._spans(count) if not done.issuperset(s))
            blocks = [block for block in built if block.requests]
            lengths = (Lengths.of(block, self.prepared.shape.encoder) for block in blocks)
            if not (
                too_long := [needed for needed in lengths if not self.sized.plan.holds(needed)]
            ):
                return blocks
            for needed in too_long:
                self._placer.widen(needed)
            self._restart_worker()

    def _check_drivers(self) -> None:
        types, kind = self.prepared.model.tensor_types, driver_check.kind_of(self.prepared.shape)
        for device in map(self.sized.machine.device, self.sized.plan.layers):
            driver_check.require(self._worker, device, types, self.emit, kind)

    def _load(self) -> None:
        prepared, sized = self.prepared, self.sized
        if (setup := prepared.setup(sized)) == self._loader.setup:
            return
        self.emit(Note(f"Plan: {sized.describe()}"))
        if sized.is_tight:
            self.emit(
                Note("That is more memory than is free now. Close other programs if it is slow.")
            )
        self._loader.load(prepared, setup)

    def _new_placements(self, after: int) -> list[Placement]:
        sized, last = self.sized, self._placement
        hardware = machine.hardware(sized.machine)
        if last and (last.plan, last.devices) == (sized.plan, devices(sized.backend, hardware)):
            return []
        is_same_plan = last and last.plan == sized.plan
        reason = "the devices are different" if is_same_plan else self._placer.reason
        if after:
            self.emit(Note(f"The plan changes, as {reason}. The run records this."))
        self._placement = Placement(sized.plan, sized.backend, hardware, after, reason)
        return [self._placement]

    def _announce(self, activity: str, blocks: Sequence[Block], done: set[int]) -> float:
        """Gives the seconds that it expects."""
        seconds = 0.0
        for block in blocks:
            lengths = Lengths.of(block, self.prepared.shape.encoder)
            share_left = len(block.requests.keys() - done) / lengths.count
            seconds += share_left * run_time.expected(replace(self.sized, lengths=lengths))
        if seconds > forecast.WORTH_SAYING:
            self.emit(Note(f"{activity} will take {roughly(seconds)}."))
        return seconds

    def _row(self, done: Completion) -> Translation:
        answers = self.prepared.chat_answers
        return translation_of(done.index, done.text, done.tokens, done.cut, answers)


def _end(blocks: Sequence[Block]) -> int:
    return max(blocks[-1].requests) + 1


def _overall[T: Outcome](progress: Progress[T], blocks: Sequence[Block]) -> Progress[T]:
    """With the finished blocks before the last of these, which the engine has not been given."""
    total = _end(blocks)
    skipped = total - sum(len(block.requests) for block in blocks)
    fraction = (skipped + progress.fraction * (total - skipped)) / total
    read = None if progress.prompts_read is None else skipped + progress.prompts_read
    return replace(progress, fraction=fraction, prompts_read=read)


def _measured_chat_speed(prepared: PreparedJob, context: int) -> tuple[float, bool]:
    """With it, whether other programs kept the machine busy."""
    job, shape = prepared.job, prepared.shape
    prepared.emit(Stage("measure", f"the speed of {job.candidate.label}"))
    with Worker(prepared.emit, prepared.verbose) as worker:
        simulate = machine.simulator(worker, prepared.model.files[0], shape)
        sized = machine.chat_plan(
            job.candidate, shape, worker.machine(), context, job.recipe.placement, simulate
        )
        # llama.cpp's own programs repack whatever they can, which suits a single sequence.
        plan = replace(sized.plan, repack=not sized.plan.layers)
        worker.call(tasks.load, replace(prepared.setup(sized), plan=plan, pinned=False))
        best = 0.0
        for _ in range(_SPEED_TRIES):
            contention = Contention()
            best = max(best, worker.call(tasks.chat_speed, _CHAT_QUESTION))
            if not contention.was_busy:
                return best, False
    return best, True


def chat_speed(
    prepared: PreparedJob, context: int, is_needed: bool, obtain: Callable[[], object]
) -> float | None:
    """Tokens a second for one sequence. None if it does not fit.

    Unless it `is_needed`, it is also None if the file has been removed, or if other programs keep
    the machine busy. A speed from a busy machine is never remembered.
    """
    spec, options = prepared.spec, asdict(prepared.job.recipe.placement)
    key = [spec.model, spec.lora, options, machine.fingerprint(), context]
    if known := storage.recall("chat speeds", key):
        return float(known)
    if not (prepared.has_file or is_needed):
        return None
    obtain()
    try:
        speed, was_busy = _measured_chat_speed(prepared, context)
    except TooLargeError, AllocationError:
        return None
    if not was_busy:
        storage.remember("chat speeds", key, speed)
    elif is_needed:
        prepared.emit(Note("Other programs are keeping this machine busy, so speeds are too low."))
    return speed if is_needed or not was_busy else None
