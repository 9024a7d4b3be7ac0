"""The records of a run's file. A field that is added needs a default, and then no migration."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from gguf_bleu.data.testset import References
from gguf_bleu.engine.work import USUAL_CACHE, Plan

FORMAT = 3
Count = Annotated[int, Meta(ge=0)]


class Spec(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A recipe by content, with its sentences and environment. The run's id is its digest."""

    model: str
    lora: str | None
    data: str
    first: Count
    profile: str | None = None
    prompt: list[tuple[str, bool] | None]
    sampling: dict[str, int | float]
    seed: int | None
    max_tokens: int | None
    kv_cache: str = USUAL_CACHE
    placement: dict[str, Any]
    engine: dict[str, Any]


class RunInfo(Struct, frozen=True, kw_only=True):
    """How to call a run. None of this alters it."""

    model: str
    quant: str
    file: str = ""
    size: Count = 0
    bits: float = 0.0
    lora: str | None
    prompt: str
    shots: Count
    preset: str
    imatrix: str | None = None
    requantized_from: str | None = None
    tuned_for: str | None = None
    """The language pairs of a tuned file."""
    general_kl: float | None = None
    stock_general_kl: float | None = None
    """These two are a tuned file's KL divergence on general text, and its stock level's."""
    kv_cache: str = USUAL_CACHE
    publisher: str | None = None
    repository: str | None = None
    server: str | None = None
    """The address of the server that translated. Nothing is then known of the file or its plan."""


class Head(Struct, frozen=True, kw_only=True, tag="run", rename={"info": "about"}):
    format: int = FORMAT
    id: str
    created: str
    fresh: bool
    versions: dict[str, str]
    info: RunInfo
    spec: Spec
    command: list[str] | None = None
    """The arguments that made it, but for those of scoring."""


class StoredSet(Struct, frozen=True, tag="test_set", rename={"held_out": "first"}):
    """The fields of a `TestSet` that a run keeps."""

    name: str
    pair: str
    sources: list[str]
    references: list[list[str]]
    kind: References
    held_out: Count
    article: bool
    documents: list[str] | None = None
    given_references: list[str] | None = None


def devices(backend: str, hardware: dict[str, Any]) -> tuple[str, object]:
    """What does the arithmetic. Each processor has kernels of its own too."""
    return backend, hardware.get("processor") if backend == "CPU" else None


class Placement(Struct, frozen=True, tag="placement"):
    plan: Plan
    backend: str
    hardware: dict[str, Any]
    after: Count
    """How many translations were done when this plan took over."""
    reason: str

    @property
    def devices(self) -> tuple[str, object]:
        return devices(self.backend, self.hardware)


class Translation(Struct, frozen=True, tag="row"):
    n: Count
    translation: str
    tokens: Count
    cut: bool
    raw: str | None = None
    """The whole output, after a chat prompt."""


class SampledReference(Struct, frozen=True, tag="reference"):
    """The baseline's sample for a sentence that has no reference. A later one replaces it."""

    n: Count
    text: str


class UnknownLetters(Struct, frozen=True, tag="unknown_letters"):
    """The shares of the letters that the model's vocabulary cannot spell."""

    sources: float
    references: float


class Cost(Struct, frozen=True, tag="cost"):
    """Of all translating so far."""

    tokens: Count = 0
    seconds: float = 0.0
    passes: Count = 0
    host_memory: Count = 0
    device_memory: Count = 0
    was_busy: bool = False
    """Other programs were using the processor, so `seconds` is too high."""


class End(Cost, frozen=True, tag="end"):
    pass


class SentenceLikelihood(Struct, frozen=True, tag="sentence_likelihood"):
    n: Count
    nll: float
    target: list[int]
    top: list[int]
    """The likeliest token at each of the target's places."""


class SentenceDivergence(Struct, frozen=True, tag="sentence_divergence"):
    n: Count
    baseline: str
    """The series of the run that it is measured against."""
    kl: list[float]
    """At each of the target's places. Empty if that run has other tokens."""


class TotalLikelihood(Struct, frozen=True, tag="likelihood"):
    """Stored by format 1, which has none for single sentences."""

    nll: float
    tokens: Count
    targets: str
    """A digest of the references' tokens. Top tokens compare only where it is the same."""
    top: list[int]


class InterimAnalysis(Struct, frozen=True, tag="look"):
    """Where a search has left the run. Its sentences are in random order, so these can be scored."""

    sentences: Count
    share: Annotated[float, Meta(gt=0, le=1)] | None
    """A candidate's part of the search's risk."""
    total: Count | None = None
    """The sentences of the whole set, which its thresholds were planned for."""


Record = (
    Placement
    | Translation
    | SampledReference
    | UnknownLetters
    | Cost
    | End
    | SentenceLikelihood
    | SentenceDivergence
    | TotalLikelihood
    | InterimAnalysis
)
"""What follows the first two lines."""
