"""Where one piece of work is, by its events."""

import time
from collections import deque
from datetime import timedelta

from rich.console import Group
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from gguf_bleu import forecast
from gguf_bleu.cli import gauge
from gguf_bleu.events import Bounds, Cell, Stage, Translating
from gguf_bleu.text import printable, roughly

_PLAIN_SECONDS = 20


def line(text: str, style: str = "") -> Text:
    return Text(printable(text), style, no_wrap=True, overflow="ellipsis")


def bar(fraction: float | None, text: str, width: int = 44) -> Table:
    row = Table.grid(padding=(0, 1))
    row.add_column(min_width=width)
    row.add_row(
        ProgressBar(None if fraction is None else 1, fraction or 0, width=width), line(text)
    )
    return row


class Activity:
    """Where the work is, and how long its stage will still take."""

    def __init__(self) -> None:
        self.job: Cell | None = None
        self._bounds: Bounds | None = None
        self._search_end = 0.0
        self.stage = Stage("start", "")
        self.latest: deque[str] = deque(maxlen=3)
        self._translating: Translating | None = None
        self._first: tuple[float, float] | None = None
        """The time and the fraction of this stage's first report."""
        self._last = 0.0, 0.0
        self._told = 0.0

    def begin(self, job: Cell) -> None:
        self.job, self.stage, self._translating = job, Stage("start", ""), None

    def take_bounds(self, bounds: Bounds) -> None:
        self._bounds, self._search_end = bounds, time.monotonic() + bounds.seconds_left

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

    def news(self, event: Stage | Translating) -> str:
        """For a log: a line when a stage begins, and then now and again."""
        if not self.take(event) and time.monotonic() - self._told < _PLAIN_SECONDS:
            return ""
        self._told = time.monotonic()
        return ", ".join(filter(None, [self.title, self.outlook]))

    @property
    def share_done(self) -> float:
        """The share of the job that is done."""
        return {"translate": self.stage.fraction or 0, "likelihood": 1}.get(self.stage.name, 0)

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
        job = self.job
        if not job or job.count == 1:
            return ""
        return f"[{job.number}/{job.count}] {job.label}" if job.count else f"[{job.label}]"

    def __rich__(self) -> Group:
        rows: list[Table | Text] = [gauge.drawn(self._bounds)] if self._bounds else []
        if left := gauge.time_left(self._search_end - time.monotonic()):
            rows.append(line(left.capitalize(), "dim"))
        if self.job and not self.job.count:
            rows.append(line(self.grid))
        elif self.job and self.grid:
            rows.append(bar((self.job.number - 1 + self.share_done) / self.job.count, self.grid))
        rows += [line(self.title, "bold"), bar(self.stage.fraction, self.outlook)]
        # The margin on the right leaves a terminal room to echo Ctrl-C.
        latest = [line(text, "dim") for text in tuple(self.latest)]
        return Group(*rows, *(Padding(text, (0, 3, 0, 2), expand=False) for text in latest))
