"""What long work reports while it runs."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Cell:
    """Work on one job begins. A search does not know its numbers, and gives 0 for both."""

    number: int
    count: int
    label: str


@dataclass(frozen=True)
class Stage:
    """One of: data, wait, download, copy, verify, join, convert, calibrate, quantize, tune, check, load,
    likelihood, measure, sample, score.
    """

    name: str
    subject: str
    fraction: float | None = None


@dataclass(frozen=True)
class Translating:
    done: int
    total: int
    fraction: float
    tokens_per_second: float
    bleu: float | None
    latest: tuple[str, ...]
    prompts_read: int | None = None
    """Set while the model reads prompts, and so generates next to nothing."""
    expected_seconds: float | None = None
    """The forecast from before the first pass."""


@dataclass(frozen=True)
class OnNode:
    """On a cluster, where jobs run at the same time, this takes the place of the three above."""

    cell: Cell
    node: str
    event: Stage | Translating | None
    """None when the job leaves its node."""
    finished: int
    """How many of `cell.count` are done."""


@dataclass(frozen=True)
class Bound:
    label: str
    sentences: int
    loss: float
    at_most: float
    outcome: str


@dataclass(frozen=True)
class Bounds:
    """Where a search stands, after each interim analysis. `latest` is the label of that level."""

    margin: float
    unit: str
    levels: tuple[Bound, ...]
    latest: str
    seconds_left: float = 0.0
    """A forecast for the rest of the search, without downloading or making files."""


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Log:
    """A line of llama.cpp's own log."""

    text: str


Event = Cell | Stage | Translating | OnNode | Bounds | Note | Log
Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The listener of callers who want no progress."""
