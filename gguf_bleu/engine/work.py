"""What crosses the pipe between a command and its worker process."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Literal, NamedTuple, Protocol, Self


class Part(NamedTuple):
    """A piece of a prompt. Special tokens such as `</s>` are recognised only in markup."""

    text: str
    markup: bool = False


Prompt = tuple[Part, ...]


class Ending(Protocol):
    """Tells from an output's text when it is long enough."""

    @property
    def shown_controls(self) -> str:
        """A pattern for the control tokens that show in that text."""

    def is_complete(self, index: int, output: bytes) -> bool:
        """Asked after each line break in the output for request `index`."""

    def is_reasoning(self, index: int, output: bytes) -> bool: ...


@dataclass(frozen=True)
class StopAt:
    pattern: bytes
    shown_controls: str = "(?!)"

    def is_complete(self, index: int, output: bytes) -> bool:
        return re.search(self.pattern, output) is not None

    def is_reasoning(self, index: int, output: bytes) -> bool:
        return False


@dataclass(frozen=True)
class Request:
    """One sequence, less the prefix that all of them share."""

    tokens: Sequence[int]
    limit: int = 0
    """The most tokens to generate."""
    expected: int = 0
    """An estimate of how many it will be. It orders and packs the work."""
    stream: str = ""
    """The seed of its random stream."""
    target: Sequence[int] = ()
    """Given tokens whose likelihood is wanted, in place of generated ones."""
    reasoning: int = 0
    """The most tokens to reason for first. They do not count towards `limit`."""

    @property
    def length(self) -> int:
        """Its probable length at the end."""
        return len(self.tokens) + len(self.target) + self.expected


@dataclass(frozen=True)
class Block:
    """The unit of work. Its batches depend on nothing but the plan and its own tokens."""

    prefix: Sequence[int]
    requests: Mapping[int, Request]
    """By their sentences' numbers."""

    @cached_property
    def prefix_vocabulary(self) -> list[int]:
        return sorted(set(self.prefix))


@dataclass(frozen=True)
class Lengths:
    """What planning needs to know of some sentences, in tokens. All but the longest are means."""

    count: int
    prefix: int
    prompt: float
    output: float
    likely_cells: float
    """What a sequence adds to the KV cache."""
    limit_cells: float
    """The same, if it runs to its limit."""
    longest_cells: int
    longest_source: int = 0
    """For an encoder, which needs it in one batch."""

    @classmethod
    def of(cls, block: Block, encoder: bool) -> Self:
        requests = block.requests.values()
        # An encoder's prompt stays out of the KV cache, and its decoder starts with one token.
        given = [(1 if encoder else len(r.tokens)) + len(r.target) for r in requests]
        at_limit = [n + request.limit for n, request in zip(given, requests, strict=True)]
        output = fmean(request.expected for request in requests)
        return cls(
            count=len(requests),
            prefix=len(block.prefix),
            prompt=fmean(len(request.tokens) + len(request.target) for request in requests),
            output=output,
            likely_cells=fmean(given) + output,
            limit_cells=fmean(at_limit),
            longest_cells=max(n + r.reasoning for n, r in zip(at_limit, requests, strict=True)),
            longest_source=max(len(request.tokens) for request in requests) if encoder else 0,
        )

    def covering(self, other: Self) -> Self:
        """With room for the longest sequence of `other` too."""
        cells = max(self.longest_cells, other.prefix + other.longest_cells - self.prefix)
        source = max(self.longest_source, other.longest_source)
        return replace(self, longest_cells=cells, longest_source=source)


# Round numbers, so that the limits which people choose fall on a block's edge.
BLOCK, LARGE_BLOCK = 200, 500
_WIDEST_FOR_BLOCK = 128
PROTOCOL_LENGTHS = Lengths(995, 287, 32, 36, 68, 132, 132)
"""Like those of the default test set and prompt, for Llama 2."""


USUAL_CACHE = "f16"
CACHE_BITS = {"f16": 16, "bf16": 16, "q8_0": 8.5, "q5_1": 6, "q5_0": 5.5, "q4_1": 5, "q4_0": 4.5}
"""For each value of a cache, by its type."""


@dataclass(frozen=True)
class Plan:
    """All that decides which batches llama.cpp sees, and where it computes them."""

    layers: dict[str, int]
    """Layers on each device, by name. The output layer counts as one."""
    parallel: int
    wave: int
    """Sequences between two points at which the KV cache holds only the prefix."""
    cells: int
    batch: int
    threads: int
    repack: bool
    lanes: int = 1
    """Waves that run side by side, each with a cache and `threads` of its own."""
    host_experts: int = 0
    """This many of the first layers keep their experts on the host, wherever the rest of them is."""
    kv_cache: str = USUAL_CACHE

    @property
    def refills(self) -> bool:
        """A sentence takes the slot of one that has ended, so that fewer passes are thin."""
        return self.wave > self.parallel

    @property
    def mixes(self) -> bool:
        """Prompts join the passes that generate, as each pass pays for copying the host's weights."""
        return self.refills and bool(self.layers)

    @property
    def block(self) -> int:
        """Sentences in a block: enough to sort by length, and to fill the widest waves."""
        widest = _WIDEST_FOR_BLOCK if self.layers else BLOCK
        together = self.wave * self.lanes
        is_filled = together <= widest or together == BLOCK
        return BLOCK if is_filled else LARGE_BLOCK

    def holds(self, lengths: Lengths) -> bool:
        """Its longest sequence fits, if only alone."""
        fits_cache = lengths.prefix + lengths.longest_cells <= self.cells
        return fits_cache and lengths.longest_source <= self.batch


@dataclass(frozen=True)
class Setup:
    """A model, and how to load it."""

    model: Path
    plan: Plan
    lora: Path | None = None
    logit_scale: float = 1.0
    pinned: bool = False
    """The host's weights are in pinned memory. That alters speed, and no result."""

    @property
    def weights(self) -> tuple[object, ...]:
        """Two setups with the same can share one load of the model."""
        plan = self.plan
        return self.model, [*plan.layers.items()], plan.host_experts, plan.repack, self.pinned


@dataclass(frozen=True)
class Completion:
    index: int
    text: bytes
    tokens: int
    cut: bool


@dataclass(frozen=True)
class Likelihood:
    index: int
    nll: float
    target: list[int]
    top: list[int]
    kl: list[float]
    """Empty unless it is measured against a baseline that has the same tokens."""


type Outcome = Completion | Likelihood


@dataclass(frozen=True)
class Usage:
    tokens: int = 0
    seconds: float = 0.0
    passes: int = 0
    host_memory: int = 0
    device_memory: int = 0


@dataclass(frozen=True)
class Progress[T: Outcome]:
    fraction: float
    usage: Usage
    finished: Sequence[T]
    prompts_read: int | None = None
    """Set while the passes hold mostly prompts."""
    speed: float = 0.0
    """Tokens a second, since prompts were last read."""


class KernelSpeeds(NamedTuple):
    """Of one core on one type of weights, in a full pass."""

    f16_operations: float
    """A second, with F16 weights."""
    plain: float
    repacked: float
    """These two are multiples of that."""


ProbeKind = Literal["dense", "experts", "encoder"]
"""Models that differ in the kernels that they need."""
MAX_PARALLEL = 255  # llama.cpp has 256 sequences, and the prefix takes one
MAX_OUTPUTS = 256  # rows of logits in one pass
CALIBRATION_LOGITS = 200_000_000  # the most values to keep room for
EXPERT_TENSORS = r"\.ffn_(up|down|gate|gate_up)_(ch)?exps"  # what follows a layer's number
