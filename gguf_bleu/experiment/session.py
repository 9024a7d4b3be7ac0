"""The one mechanism under `eval` and `pick`: from a job to its stored run."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import Self

import numpy as np

from gguf_bleu import storage
from gguf_bleu.data.testset import TestSet
from gguf_bleu.events import Listener, Stage, Translating
from gguf_bleu.experiment import executors, machine
from gguf_bleu.experiment.backends import Backend, Description, KlBaseline, Update
from gguf_bleu.experiment.executors import BackendSource
from gguf_bleu.experiment.executors.servers import Servers
from gguf_bleu.experiment.jobs import Job, with_files
from gguf_bleu.results import listing
from gguf_bleu.runs import journal, store
from gguf_bleu.runs.journal import Journal
from gguf_bleu.runs.run import Run
from gguf_bleu.runs.schema import Head, InterimAnalysis, Record, Translation
from gguf_bleu.scoring.metrics import Array
from gguf_bleu.scoring.sacre import SacreMetric
from gguf_bleu.settings import ExperimentSettings


class _Renewals:
    """The runs that `--fresh` has made again, so that a command which was stopped can go on."""

    def __init__(self, key: object | None) -> None:
        self._key, self._lock = key, threading.Lock()
        self._done: list[str] = (storage.recall("fresh", key) if key else None) or []

    def is_due(self, run_id: str) -> bool:
        return self._key is not None and run_id not in self._done

    def add(self, run_id: str) -> None:
        with self._lock:
            if self.is_due(run_id):
                self._done.append(run_id)
                storage.remember("fresh", self._key, self._done)

    def forget(self) -> None:
        if self._key:
            storage.remember("fresh", self._key, [])


class _Progress:
    """Turns a back end's updates into events, with the score so far."""

    def __init__(self, run: Run, bleu: SacreMetric | None, emit: Listener) -> None:
        self._run, self._bleu, self._emit = run, bleu, emit
        self._sums: Array | None = None
        self._add(run.rows.values())

    def _add(self, rows: Iterable[Translation]) -> None:
        if not self._bleu or self._run.test_set.lacks_references:
            return
        for row in rows:
            references = [column[row.n] for column in self._run.test_set.references]
            statistics = np.array([self._bleu.sentence(row.translation, references)])
            self._sums = statistics if self._sums is None else self._sums + statistics

    def report(self, update: Update) -> None:
        if not (progress := update.progress):
            return
        rows = [record for record in update.records if isinstance(record, Translation)]
        self._add(rows)
        event = Translating(
            done=len(self._run.rows),
            total=update.total,
            fraction=progress.fraction,
            tokens_per_second=progress.speed,
            bleu=self._bleu.score(self._sums) if self._bleu and self._sums is not None else None,
            latest=tuple(row.translation for row in rows),
            prompts_read=progress.prompts_read,
            expected_seconds=update.expected_seconds,
        )
        self._emit(event)


def _lacking_summaries(baseline: Run, candidate: Run) -> Set[int]:
    """The sentences that the baseline must measure again before the candidate can be measured."""
    stored = KlBaseline.of(baseline).summaries.sentences()
    lacking, measured = candidate.unmeasured(baseline.series) - stored, baseline.likelihoods
    # A reference with no tokens has no summary.
    return {n for n in lacking if n not in measured or measured[n].target}


class Session:
    """It downloads, makes and loads models, and records their work, as far as the store lacks that.

    Tasks that `executor.run_all` runs at the same time may share it.
    """

    def __init__(self, settings: ExperimentSettings, fresh_key: object | None = None) -> None:
        """With `fresh_key`, which identifies the command, stored runs are made again."""
        self.executor = executors.create(settings, fresh=fresh_key is not None)
        self.emit = self.executor.emit
        self._servers = Servers(self.emit, is_fresh=fresh_key is not None)
        self._discards, self._renewals = settings.discard, _Renewals(fresh_key)
        self._runs: dict[Job, Run] = {}
        self._used: dict[Job, None] = {}
        self._in_use: list[Job] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *exception: object) -> None:
        self._servers.close()
        self.executor.close()
        if not exception_type:
            listing.prepare({run.id for run in self._runs.values()})

    def source_of(self, job: Job) -> BackendSource:
        return self._servers if job.candidate.server else self.executor

    def describe(self, job: Job) -> Description:
        with self._backend(job) as backend:
            return backend.describe()

    def run(
        self,
        job: Job,
        bleu: SacreMetric | None,
        count: int | None = None,
        before_work: Callable[[Run], None] = lambda run: None,
    ) -> Run:
        """The job's run, whole or with at least its first `count` sentences.

        `bleu` is for the progress events. `before_work` is called if there is any translating to do.
        """
        if (run := self._runs.get(job)) and run.has_first(count or job.count):
            return run
        with self._backend(job) as backend:
            description = backend.describe()
            fresh = self._renewals.is_due(description.run_id)
            if not fresh and (run := store.finished(description.run_id)):
                return self._keep(job, description, run)
            with self._journal(job, backend, fresh, tells_of_resuming=not count) as recording:
                self._translate(backend, recording, count or job.count, bleu, before_work)
                self._renewals.add(description.run_id)
                return self._keep(job, description, recording.run)

    def measure(self, job: Job, baseline: Job | None) -> Run:
        """Its run with the references' likelihood, and its divergence from that baseline's.

        Both jobs have been run.
        """
        if not baseline:
            return self._measure(job, None, lambda run: run.unmeasured(None))
        against = KlBaseline.of(self._runs[baseline])
        if self._runs[baseline].id != self._runs[job].id:
            self._measure(baseline, against, lambda run: _lacking_summaries(run, self._runs[job]))
        return self._measure(job, against, lambda run: run.unmeasured(against.series))

    def mark(self, job: Job, analysis: InterimAnalysis) -> None:
        """A search that stops sooner leaves the evidence of an earlier one as it is."""
        last = self._runs[job].analysis
        if not last or last.sentences < analysis.sentences:
            self.add(job, [analysis])

    def add(self, job: Job, records: Sequence[Record]) -> Run:
        """To the stored run of a job that has been run."""
        if not records:
            return self._runs[job]
        with self._backend(job) as backend, self._journal(job, backend) as recording:
            recording.add(records)
            return self._keep(job, backend.describe(), recording.run)

    def translate_apart(
        self, job: Job, test_set: TestSet, like: Run, purpose: str
    ) -> list[Translation]:
        """A few other sentences, with the plan of the run `like`. They are not stored."""
        plan = like.placements[-1].plan if like.placements else None
        job = replace(job, test_set=test_set, plan=plan)
        with self._backend(job) as backend:
            run = self._new_run(job, backend)
            for update in backend.translate(run, job.count):
                for record in update.records:
                    run.apply(record)
                if update.progress:
                    self.emit(Stage("sample", purpose, update.progress.fraction))
        return [run.rows[n] for n in range(job.count)]

    def keep_only(self, needed: Sequence[Job]) -> None:
        """Under `--discard`, remove the files of all other jobs that it has worked on."""
        used, needed = with_files(self._used), with_files([*needed, *self._in_use])
        wanted = {job.candidate for job in needed}
        if self._discards and any(job.candidate not in wanted for job in used):
            self.executor.discard(used, needed)

    def finish(self) -> None:
        """All the work has been done, so the next `--fresh` begins anew."""
        self._renewals.forget()

    @contextmanager
    def _backend(self, job: Job) -> Iterator[Backend]:
        self._used[job] = None
        self._in_use.append(job)
        try:
            with self.source_of(job).backend(job) as backend:
                yield backend
        finally:
            self._in_use.remove(job)

    @contextmanager
    def _journal(
        self,
        job: Job,
        backend: Backend,
        fresh: bool = False,
        tells_of_resuming: bool = False,
    ) -> Iterator[Journal]:
        # The task that holds the run may be waiting for the node that this back end has.
        new = self._new_run(job, backend, fresh)
        with journal.opened(new, self.emit, tells_of_resuming, backend.pause) as recording:
            yield recording

    def _new_run(self, job: Job, backend: Backend, fresh: bool = False) -> Run:
        description = backend.describe()
        head = Head(
            id=description.run_id,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            fresh=fresh,
            versions=machine.versions(),
            info=description.info,
            spec=description.spec,
            command=job.command,
        )
        return Run(head, job.test_set)

    def _keep(self, job: Job, description: Description, run: Run) -> Run:
        """Under the names that this command gives it, whichever made it."""
        self._runs[job] = run.named(description.info, job.command, job.test_set)
        return self._runs[job]

    def _translate(
        self,
        backend: Backend,
        recording: Journal,
        count: int,
        bleu: SacreMetric | None,
        before_work: Callable[[Run], None],
    ) -> None:
        run = recording.run
        if not run.has_first(count):
            before_work(run)
        if not (run.has_first(count) and run.unknown_letters):
            progress = _Progress(run, bleu, self.emit)
            for update in backend.translate(run, count):
                recording.add(update.records)
                progress.report(update)
        if len(run.rows) == run.count:
            recording.finish()

    def _measure(
        self, job: Job, baseline: KlBaseline | None, wanted: Callable[[Run], Set[int]]
    ) -> Run:
        if not wanted(self._runs[job]):
            return self._runs[job]
        with self._backend(job) as backend, self._journal(job, backend) as recording:
            # Another task or command may have done it meanwhile.
            sentences = wanted(run := recording.run)
            for update in backend.measure(run, sentences, baseline) if sentences else ():
                recording.add(update.records)
                if update.progress:
                    self.emit(Stage("likelihood", job.candidate.label, update.progress.fraction))
            return self._keep(job, backend.describe(), run)
