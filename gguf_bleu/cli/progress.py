"""Progress on standard error: live in a terminal, sparse plain lines anywhere else."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.live import Live

from gguf_bleu.cli import gauge
from gguf_bleu.cli.activity import Activity
from gguf_bleu.cli.board import Board
from gguf_bleu.cli.output import plain
from gguf_bleu.events import Bounds, Cell, Event, Listener, Log, Note, OnNode
from gguf_bleu.text import printable


@contextmanager
def _live(console: Console) -> Iterator[Listener]:
    activity, board = Activity(), Board()

    def listen(event: Event) -> None:
        if isinstance(event, Note | Log):
            console.print(plain(event.text.rstrip("\n")), soft_wrap=True)
        elif isinstance(event, Cell):
            activity.begin(event)
        elif isinstance(event, Bounds):
            activity.take_bounds(event)
        elif isinstance(event, OnNode):
            board.news(event)
        else:
            activity.take(event)

    with Live(
        get_renderable=lambda: board if board.is_in_use else activity,
        console=console,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    ):
        yield listen


@contextmanager
def _lines() -> Iterator[Listener]:
    activity, board = Activity(), Board()

    def listen(event: Event) -> None:
        if isinstance(event, Note | Log):
            text = event.text.rstrip("\n")
        elif isinstance(event, Cell):
            activity.begin(event)
            text = activity.grid
        elif isinstance(event, Bounds):
            text = gauge.latest(event)
        elif isinstance(event, OnNode):
            text = board.news(event)
        else:
            text = activity.news(event)
        if text:
            with suppress(OSError):  # hours of work do not end because nobody reads the progress
                print(printable(text), file=sys.stderr, flush=True)  # noqa: T201

    yield listen


@contextmanager
def display() -> Iterator[Listener]:
    console = Console(stderr=True)
    with _live(console) if console.is_interactive and sys.stderr.isatty() else _lines() as listener:
        yield listener
