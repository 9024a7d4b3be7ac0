"""Progress on standard error: live in a terminal, sparse plain lines anywhere else."""

import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from rich.console import Console, Group
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from gguf_bleu import forecast
from gguf_bleu.cli import gauge
from gguf_bleu.cli.output import plain
from gguf_bleu.events import Bounds, Cell, Event, Listener, Log, Note, Stage, Translating
from gguf_bleu.text import printable, roughly

_PLAIN_SECONDS = 20


class _State:
    """Where the work is, and how long its stage will still take."""

    def __init__(self) -> None:
        self.cell: Cell | None = None
        self.bounds: Bounds | None = None
        self.stage = Stage("start", "")
        self.latest: deque[str] = deque(maxlen=3)
        self._translating: Translating | None = None
        self._first: tuple[float, float] | None = None
        """The time and the fraction of this stage's first report."""
        self._last = 0.0, 0.0

    def begin(self, cell: Cell) -> None:
        self.cell, self.stage, self._translating = cell, Stage("start", ""), None

    def take(self, event: Stage | Translating) -> bool:
        """True if a new stage begins."""
        self._translating = event if isinstance(event, Translating) else None
        if isinstance(event, Translating):
            before = self.stage.fraction if self.stage.name == "translate" else 0
            event = Stage("translate", "", max(event.fraction, before or 0))
        is_new = (event.name, event.subject) != (self.stage.name, self.stage.subject)
        if is_new:
            self._first = None
            self.latest.clear()
        self.latest.extend(self._translating.latest if self._translating else ())
        if event.fraction is not None:
            self._last = time.monotonic(), event.fraction
            self._first = self._first or self._last
        self.stage = event
        return is_new

    @property
    def title(self) -> str:
        if not (now := self._translating):
            return f"{self.stage.name.capitalize()} {self.stage.subject}".strip()
        if now.prompts_read is None:
            title = f"Translate {now.done:,}/{now.total:,}, {now.tokens_per_second:,.0f} tokens/s"
        else:
            title = f"Read prompts {now.prompts_read:,}/{now.total:,}"
            title += f", {now.done:,} translated" if now.done else ""
        return title if now.bleu is None else f"{title}, BLEU so far {now.bleu:.1f}"

    @property
    def outlook(self) -> str:
        """By the pace up to the last report, since a large model's passes take minutes."""
        if self._first is None or (fraction := self.stage.fraction) is None:
            return ""
        (began, first), (reported, last) = self._first, self._last
        if reported - began >= 1 and last > first:
            left = (reported - began) * (1 - last) / (last - first) - (time.monotonic() - reported)
            return f"{fraction:.0%}, {timedelta(seconds=max(0, round(left)))} left"
        expected = self._translating and self._translating.expected_seconds
        if expected and expected > forecast.WORTH_SAYING:
            return f"{fraction:.0%}, {roughly(expected)} left"
        return f"{fraction:.0%}"

    @property
    def grid(self) -> str:
        cell = self.cell
        if not cell or cell.count == 1:
            return ""
        return f"[{cell.number}/{cell.count}] {cell.label}" if cell.count else f"[{cell.label}]"

    def __rich__(self) -> Group:
        def bar(fraction: float | None, text: str) -> Table:
            row = Table.grid(padding=(0, 1))
            row.add_row(
                ProgressBar(None if fraction is None else 1, fraction or 0, width=44), line(text)
            )
            return row

        def line(text: str, style: str = "") -> Text:
            return Text(printable(text), style, no_wrap=True, overflow="ellipsis")

        rows: list[Table | Text] = [gauge.drawn(self.bounds)] if self.bounds else []
        if self.cell and not self.cell.count:
            rows.append(line(self.grid))
        elif self.cell and self.grid:
            own = {"translate": self.stage.fraction or 0, "likelihood": 1}.get(self.stage.name, 0)
            rows.append(bar((self.cell.number - 1 + own) / self.cell.count, self.grid))
        rows += [line(self.title, "bold"), bar(self.stage.fraction, self.outlook)]
        # The margin on the right leaves a terminal room to echo Ctrl-C.
        latest = [line(text, "dim") for text in tuple(self.latest)]
        return Group(*rows, *(Padding(text, (0, 3, 0, 2), expand=False) for text in latest))


@contextmanager
def _live(console: Console) -> Iterator[Listener]:
    state = _State()

    def listen(event: Event) -> None:
        if isinstance(event, Note | Log):
            console.print(plain(event.text.rstrip("\n")), soft_wrap=True)
        elif isinstance(event, Cell):
            state.begin(event)
        elif isinstance(event, Bounds):
            state.bounds = event
        else:
            state.take(event)

    with Live(state, console=console, transient=True, refresh_per_second=4, redirect_stdout=False):
        yield listen


@contextmanager
def _lines() -> Iterator[Listener]:
    state, printed = _State(), 0.0

    def listen(event: Event) -> None:
        nonlocal printed
        if isinstance(event, Note | Log):
            text = event.text.rstrip("\n")
        elif isinstance(event, Cell):
            state.begin(event)
            text = state.grid
        elif isinstance(event, Bounds):
            text = gauge.latest(event)
        elif state.take(event) or time.monotonic() - printed > _PLAIN_SECONDS:
            printed = time.monotonic()
            text = ", ".join(filter(None, [state.title, state.outlook]))
        else:
            return
        if text:
            with suppress(OSError):  # hours of work do not end because nobody reads the progress
                print(printable(text), file=sys.stderr, flush=True)  # noqa: T201

    yield listen


@contextmanager
def display() -> Iterator[Listener]:
    console = Console(stderr=True)
    with _live(console) if console.is_interactive and sys.stderr.isatty() else _lines() as listener:
        yield listener
