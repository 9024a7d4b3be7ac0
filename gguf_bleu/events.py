"""What long work reports while it runs."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Cell:
    """Work on one cell of a grid begins."""

    number: int
    count: int
    label: str


@dataclass(frozen=True)
class Stage:
    """Progress of one of: data, download, verify, join, convert, quantize, check, load, likelihood."""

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
class Note:
    text: str


@dataclass(frozen=True)
class Log:
    """A line of llama.cpp's own log."""

    text: str


Event = Cell | Stage | Translating | Note | Log
Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The listener of callers who want no progress."""
