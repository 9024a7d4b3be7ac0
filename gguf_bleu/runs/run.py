"""A run in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from msgspec import structs, to_builtins

from gguf_bleu import storage
from gguf_bleu.data.testset import TestSet
from gguf_bleu.engine.work import Usage
from gguf_bleu.runs.schema import (
    Cost,
    End,
    Head,
    InterimAnalysis,
    Placement,
    Record,
    RunInfo,
    SampledReference,
    SentenceDivergence,
    SentenceLikelihood,
    Spec,
    TotalLikelihood,
    Translation,
    UnknownLetters,
)


def series_of(spec: Spec) -> str:
    """A name that runs share if they differ only in their sentences."""
    return storage.digest(to_builtins(structs.replace(spec, data="")))[:12]


@dataclass
class Run:
    head: Head
    test_set: TestSet
    placements: list[Placement] = field(default_factory=list)
    rows: dict[int, Translation] = field(default_factory=dict)
    cost: Cost = field(default_factory=Cost)
    is_finished: bool = False
    likelihoods: dict[int, SentenceLikelihood] = field(default_factory=dict)
    divergences: dict[str, dict[int, SentenceDivergence]] = field(default_factory=dict)
    """By the baseline's series, and then by sentence."""
    stored_total: TotalLikelihood | None = None
    unknown_letters: UnknownLetters | None = None
    analysis: InterimAnalysis | None = None
    sampled: dict[int, str] = field(default_factory=dict)
    """The references that it has been given, by sentence. They are in its test set too."""

    def __post_init__(self) -> None:
        if self.test_set.lacks_references:
            column = [self.sampled.get(n, "") for n in range(self.count)]
            self.test_set = replace(self.test_set, references=[column])

    @property
    def id(self) -> str:
        return self.head.id

    @property
    def spec(self) -> Spec:
        return self.head.spec

    @property
    def info(self) -> RunInfo:
        return self.head.info

    @property
    def series(self) -> str:
        return series_of(self.spec)

    @property
    def count(self) -> int:
        """Of its sentences, translated or not."""
        return self.test_set.count

    @property
    def translations(self) -> list[str]:
        return [self.rows[n].translation for n in range(self.count)]

    @property
    def cut(self) -> set[int]:
        return {n for n, row in self.rows.items() if row.cut}

    @property
    def is_measured(self) -> bool:
        return len(self.likelihoods) >= self.count

    @property
    def scorable(self) -> int:
        """How many of its first sentences can be scored. None of a run that was cut off."""
        if self.analysis:
            return self.analysis.sentences
        return self.count if self.is_finished else 0

    @property
    def has_references(self) -> bool:
        """For all the sentences that can be scored."""
        lacking = self.test_set.lacks_references
        return not lacking or all(n in self.sampled for n in range(self.scorable))

    def unmeasured(self, baseline: str | None) -> set[int]:
        """The sentences that lack their likelihood, or their divergence from that series."""
        if baseline and baseline != self.series:
            return set(range(self.count)) - self.divergences.get(baseline, {}).keys()
        return set(range(self.count)) - self.likelihoods.keys()

    def named(self, info: RunInfo, command: list[str] | None, test_set: TestSet) -> Self:
        """As one command calls it, whichever made it."""
        head = structs.replace(self.head, info=info, command=command)
        return replace(self, head=head, test_set=test_set)

    def has_first(self, count: int) -> bool:
        return all(n in self.rows for n in range(count))

    def first(self, count: int) -> Self:
        """As if it had only those sentences."""
        rows = {n: self.rows[n] for n in range(count)}
        return replace(self, test_set=self.test_set.head(count), rows=rows)

    def select(self, numbers: Sequence[int]) -> Self:
        """As if it had only those sentences, in that order."""

        def renumbered[T: (Translation, SentenceLikelihood, SentenceDivergence)](
            records: Mapping[int, T],
        ) -> dict[int, T]:
            kept = ((new, records[old]) for new, old in enumerate(numbers) if old in records)
            return {new: structs.replace(record, n=new) for new, record in kept}

        return replace(
            self,
            test_set=self.test_set.select(numbers),
            rows=renumbered(self.rows),
            likelihoods=renumbered(self.likelihoods),
            divergences={series: renumbered(found) for series, found in self.divergences.items()},
            sampled={
                new: self.sampled[old] for new, old in enumerate(numbers) if old in self.sampled
            },
            stored_total=None,
            analysis=None,
        )

    @property
    def total_likelihood(self) -> TotalLikelihood | None:
        """None until every sentence has been measured."""
        if not self.is_measured:
            return self.stored_total
        measured = [self.likelihoods[n] for n in range(self.count)]
        top = [token for sentence in measured for token in sentence.top]
        targets = storage.digest([sentence.target for sentence in measured if sentence.target])
        return TotalLikelihood(sum(sentence.nll for sentence in measured), len(top), targets, top)

    def cost_with(self, usage: Usage, was_busy: bool) -> Cost:
        """After a further stretch of translating."""
        return Cost(
            tokens=self.cost.tokens + usage.tokens,
            seconds=self.cost.seconds + usage.seconds,
            passes=self.cost.passes + usage.passes,
            host_memory=max(self.cost.host_memory, usage.host_memory),
            device_memory=max(self.cost.device_memory, usage.device_memory),
            was_busy=self.cost.was_busy or was_busy,
        )

    def _take_reference(self, n: int, text: str) -> None:
        """What was measured on another reference no longer holds."""
        if self.sampled.get(n) != text:
            self.likelihoods.pop(n, None)
            for measured in self.divergences.values():
                measured.pop(n, None)
        self.sampled[n] = self.test_set.references[0][n] = text

    def apply(self, record: Record) -> None:
        """Raises ValueError for one that this run cannot have."""
        match record:
            case Translation() if record.n < self.count:
                self.rows[record.n] = record
            case SampledReference() if record.n < self.count and self.test_set.lacks_references:
                self._take_reference(record.n, record.text)
            case SentenceLikelihood() if record.n < self.count:
                self.likelihoods[record.n] = record
            case SentenceDivergence() if record.n in self.likelihoods:
                self.divergences.setdefault(record.baseline, {})[record.n] = record
            case Placement():
                self.placements.append(record)
            case InterimAnalysis() if record.sentences and self.has_first(record.sentences):
                self.analysis = record
            case UnknownLetters():
                self.unknown_letters = record
            case TotalLikelihood():
                self.stored_total = record
            case End():
                if len(self.rows) < self.count or not (self.placements or self.info.server):
                    raise ValueError("an early end")
                self.cost, self.is_finished = Cost(*structs.astuple(record)), True
            case Cost():
                self.cost = record
            case _:
                raise ValueError("beyond its sentences")
