"""What translates a job's blocks. A back end gives records, and knows nothing of where they go."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from typing import Any, Protocol, Self

from gguf_bleu import prompts
from gguf_bleu.engine.divergence import LogitSummaries
from gguf_bleu.engine.footprint import Shape
from gguf_bleu.engine.work import Progress
from gguf_bleu.runs import codec
from gguf_bleu.runs.run import Run
from gguf_bleu.runs.schema import Record, RunInfo, Spec, Translation
from gguf_bleu.weights.model import Outline

REASONING_TOKENS = 2048
"""The most that a chat model may reason for. They do not count towards the token limit."""


def translation_of(
    n: int, output: bytes, tokens: int, is_cut: bool, chat_answers: prompts.ChatAnswers | None
) -> Translation:
    if not chat_answers:
        return Translation(n, prompts.translation(output), tokens, is_cut)
    raw = output.decode(errors="replace")
    return Translation(n, chat_answers.translation(n, output), tokens, is_cut, raw)


@dataclass(frozen=True)
class Description:
    """What only a job's model can tell."""

    spec: Spec
    info: RunInfo
    file_shape: Shape | None
    """None for a server's model."""
    adapter_size: int
    has_chat_template: bool

    @property
    def run_id(self) -> str:
        return codec.run_id(self.spec)

    @property
    def is_for_chat(self) -> bool:
        return self.has_chat_template and not (self.file_shape and self.file_shape.encoder)

    @property
    def outline(self) -> Outline:
        assert self.file_shape
        return Outline(self.info.size, self.file_shape)

    @property
    def shape(self) -> Shape:
        return self.as_run(self.outline.shape)

    def as_run(self, shape: Shape) -> Shape:
        """A file's shape, with this job's type of KV cache and its adapter."""
        return shape.with_cache_type(self.spec.kv_cache).with_adapter(self.adapter_size)


@dataclass(frozen=True)
class Update:
    records: Sequence[Record]
    progress: Progress[Any] | None = None
    """Of all the sentences asked for, those that were done before included."""
    total: int = 0
    """Of those sentences, up to the end of their last block."""
    expected_seconds: float = 0.0


@dataclass(frozen=True)
class KlBaseline:
    """The run that divergences are measured against."""

    series: str
    summaries: LogitSummaries

    @classmethod
    def of(cls, run: Run) -> Self:
        return cls(run.series, LogitSummaries.of(run.id))


class Backend(Protocol):
    """For one job. The caller adds each update's records to the run before it asks for the next."""

    def describe(self) -> Description: ...

    def translate(self, run: Run, count: int) -> Iterator[Update]:
        """What the run lacks of the blocks that hold its first `count` sentences."""

    def measure(self, run: Run, wanted: Set[int], baseline: KlBaseline | None) -> Iterator[Update]:
        """The likelihoods of those sentences' references, and their divergences."""

    def pause(self) -> None:
        """While its job waits: give up what other jobs may need, and raise if it is cancelled."""
        return
