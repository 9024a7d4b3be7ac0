"""Bringing a cell's run to its end: from the store, from where it stopped, or from the start."""

import platform
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from gguf_bleu import forecast, prompts, storage
from gguf_bleu.api import plans
from gguf_bleu.api.cell import Loaded
from gguf_bleu.engine import driver_check
from gguf_bleu.engine.client import Worker
from gguf_bleu.engine.machine import Machine
from gguf_bleu.engine.placement import SizedPlan
from gguf_bleu.engine.processor import processor_name
from gguf_bleu.engine.work import Completion, Job, Lengths, Likelihood, Plan, Step, Workload
from gguf_bleu.errors import AllocationError, TooLargeError
from gguf_bleu.events import Listener, Note, Stage, Translating
from gguf_bleu.runs import record, store
from gguf_bleu.runs.record import Likelihoods, Placement, Row, Run, RunSpec
from gguf_bleu.runs.store import Journal
from gguf_bleu.scoring.metrics import Metric
from gguf_bleu.text import roughly

_ATTEMPTS = 12


class Runner:
    def __init__(self, loaded: Loaded, bleu: Metric, emit: Listener, verbose: bool) -> None:
        self.loaded, self.bleu, self.emit, self.verbose = loaded, bleu, emit, verbose
        self.cell, self.shape = loaded.cell, loaded.shape

    def run(self, spec: RunSpec, fresh: bool) -> Run:
        if fresh or not (run := store.finished(spec.id)):
            with storage.locked(store.path(spec.id), self.emit):
                # Another command may have finished it while this one waited.
                run = None if fresh else store.finished(spec.id)
                run = run or self._translate(Journal.resume(self.loaded.new_run(spec, fresh)))
        return replace(run, about=self.loaded.about, test_set=self.cell.test_set)

    def add_likelihoods(self, run: Run) -> None:
        path = store.path(run.spec.id)
        with storage.locked(path, self.emit):
            if not (stored := record.read(path)).likelihoods:
                self._measure(Journal(stored, path))
        run.likelihoods = stored.likelihoods

    def _choose(
        self, worker: Worker, machine: Machine, workload: Workload, stored: Plan | None
    ) -> SizedPlan:
        """The stored plan as long as it fits, and else the best one."""
        lengths = Lengths.of(workload, self.shape.encoder)
        simulate = plans.simulator(worker, self.loaded.model.files[0], self.shape)
        if stored and set(stored.layers) <= {device.name for device in machine.devices}:
            choice = SizedPlan(self.shape, machine, lengths, stored, simulate(stored))
            if choice.still_fits:
                return choice
        source, options = self.cell.source, self.cell.placement
        return plans.plan(source, self.shape, machine, lengths, options, simulate)

    def _attempt(
        self,
        prepare: Callable[[Worker], Workload],
        work: Callable[[Worker, Job, SizedPlan, str], Any],
        stored: Plan | None = None,
    ) -> Any:
        """Do the work in a worker, and again with a smaller plan whenever memory runs out."""
        model, workload, machine = self.loaded.model, None, None
        kind = driver_check.kind_of(self.shape)
        reason, failure = "the stored plan no longer fits" if stored else "start", None
        for _ in range(_ATTEMPTS):
            self.emit(Stage("load", model.files[0].name))
            with Worker(self.emit, self.verbose) as worker:
                workload, machine = workload or prepare(worker), machine or worker.machine()
                try:
                    choice = self._choose(worker, machine, workload, stored)
                except TooLargeError:
                    if failure is None:
                        raise
                    break
                path, plan = model.files[0], choice.plan
                job = Job(path, self.cell.lora, plan, workload, model.logit_scale, choice.pinned)
                try:
                    for name in plan.layers:
                        driver_check.require(
                            worker, machine.device(name), model.tensor_types, self.emit, kind
                        )
                    return work(worker, job, choice, reason)
                except AllocationError as error:
                    failure, reason, stored = error, "memory ran out", None
                    machine = choice.smaller_machine(error.on_host)
                    self.emit(Note("Memory ran out. Trying a smaller plan."))
        raise AllocationError(
            f"{failure}\nNo smaller plan helps. Free some memory, or use a smaller level."
        )

    def _translate(self, journal: Journal) -> Run:
        run = journal.run
        if run.rows:
            total = len(run.test_set.sources)
            self.emit(Note(f"Resuming run {run.spec.id}: {len(run.rows):,} of {total:,} are done."))

        def work(worker: Worker, job: Job, choice: SizedPlan, reason: str) -> None:
            self._record_plan(journal, choice, reason)
            is_whole = not run.rows
            share = 1 - len(run.rows) / len(run.test_set.sources)
            seconds = self._announce("Translating", choice, share)
            if not run.unknown_letters:
                journal.add("unknown_letters", [asdict(self.loaded.unknown_letters(worker))])
            ending = self.loaded.chat_answers or prompts.STOP
            arguments = (job, self.cell.sampling, ending, set(run.rows))
            usage = worker.call("generate", *arguments, on_step=self._recorder(journal, seconds))
            journal.add("end", [asdict(usage)])
            if is_whole:
                forecast.learn_run(choice.backend, choice.typical_seconds, usage.seconds)

        if not run.usage:
            stored = run.placements[-1].plan if run.rows else None
            self._attempt(self.loaded.translation_work, work, stored)
        journal.close()
        return run

    def _announce(self, activity: str, choice: SizedPlan, share: float = 1.0) -> float:
        seconds = forecast.run_seconds(choice.backend, share * choice.typical_seconds)
        if seconds > forecast.WORTH_SAYING:
            self.emit(Note(f"{activity} will take {roughly(seconds)}."))
        return seconds

    def _record_plan(self, journal: Journal, choice: SizedPlan, reason: str) -> None:
        run, plan, backend = journal.run, choice.plan, choice.backend
        last = run.placements[-1] if run.placements else None
        if not last or (last.plan, last.backend) != (plan, backend):
            reason = "the devices are different" if last and last.plan == plan else reason
            if run.rows:
                self.emit(Note(f"The plan changes, as {reason}. The run records this."))
            system = {"processor": processor_name(), "system": platform.platform()}
            hardware = asdict(choice.machine) | system
            journal.add(
                "placement", [asdict(Placement(plan, backend, hardware, len(run.rows), reason))]
            )
        self.emit(Note(f"Plan: {choice.describe()}"))
        if choice.is_tight:
            self.emit(
                Note("That is more memory than is free now. Close other programs if it is slow.")
            )

    def _row(self, done: Completion) -> Row:
        if not (answers := self.loaded.chat_answers):
            return Row(prompts.translation(done.text), done.tokens, done.cut)
        raw = done.text.decode(errors="replace")
        return Row(answers.translation(done.index, done.text), done.tokens, done.cut, raw)

    def _recorder(self, journal: Journal, expected_seconds: float) -> Callable[[Step], None]:
        run, references = journal.run, self.cell.test_set.references

        def statistics(n: int) -> list[float]:
            return self.bleu.sentence(run.rows[n].translation, [column[n] for column in references])

        sums = sum((np.array([statistics(n)]) for n in run.rows), np.zeros((1, 10)))

        def take(step: Step) -> None:
            nonlocal sums
            rows = {
                done.index: self._row(done)
                for done in step.finished
                if isinstance(done, Completion) and done.index not in run.rows
            }
            journal.add("row", ({"n": n, **vars(row)} for n, row in rows.items()))
            sums = sum((np.array([statistics(n)]) for n in rows), sums)
            self.emit(
                Translating(
                    done=len(run.rows),
                    total=len(references[0]),
                    fraction=step.fraction,
                    tokens_per_second=step.speed,
                    bleu=self.bleu.score(sums) if run.rows else None,
                    latest=tuple(row.translation for row in rows.values()),
                    prompts_read=step.prompts_read,
                    expected_seconds=expected_seconds,
                )
            )

        return take

    def _measure(self, journal: Journal) -> None:
        found: dict[int, Likelihood] = {}

        def take(step: Step) -> None:
            found.update(
                {item.index: item for item in step.finished if isinstance(item, Likelihood)}
            )
            self.emit(Stage("likelihood", self.cell.source.label, step.fraction))

        def work(worker: Worker, job: Job, choice: SizedPlan, reason: str) -> None:
            self._announce("Measuring the likelihood", choice)
            worker.call("measure", job, on_step=take)

        self._attempt(self.loaded.likelihood_work, work)
        items = [found[n] for n in sorted(found)]
        top = [token for item in items for token in item.top]
        targets = storage.digest([item.target for item in items])
        result = Likelihoods(sum(item.nll for item in items), len(top), targets, top)
        journal.add("likelihood", [asdict(result)])
