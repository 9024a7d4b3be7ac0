"""A search's bounds, as they narrow against the margin."""

from rich.table import Table
from rich.text import Text

from gguf_bleu import forecast
from gguf_bleu.events import Bound, Bounds
from gguf_bleu.report.phrases import brief_change
from gguf_bleu.text import roughly

_MARGIN_AT, _WIDTH = 8, 25  # characters from no loss to the margin, and in all
_OUTCOMES = {
    "within": ("within", "green"),
    "beyond": ("beyond", "red"),
    "breaks": ("breaks more", "red"),
    "undecided": ("", "yellow"),
}


def _words(level: Bound, margin: float) -> str:
    return brief_change(level.loss, level.at_most, margin)


def _bar(level: Bound, margin: float) -> Text:
    """From the loss to its bound, with the margin as a line."""

    def place(loss: float) -> int:
        return min(max(round(loss / margin * _MARGIN_AT), 0), _WIDTH - 1)

    start, end = place(level.loss), place(level.at_most)
    marks = ["=" if start <= n <= end else " " for n in range(_WIDTH)]
    marks[_MARGIN_AT] = "|"
    marks[-1] = ">" if end == _WIDTH - 1 else marks[-1]
    return Text("".join(marks), _OUTCOMES[level.outcome][1])


def time_left(seconds: float) -> str:
    return f"{roughly(seconds)} left in all" if seconds > forecast.WORTH_SAYING else ""


def drawn(bounds: Bounds) -> Table:
    table = Table.grid(padding=(0, 1))
    margin = bounds.margin
    table.add_row("", Text(f"{'0':<{_MARGIN_AT}}| {margin:g} {bounds.unit}", "dim"))
    for level in bounds.levels:
        words = f"{_words(level, margin)}, on {level.sentences:,} {_OUTCOMES[level.outcome][0]}"
        table.add_row(Text(level.label), _bar(level, margin), Text(words, no_wrap=True))
    return table


def latest(bounds: Bounds) -> str:
    level = next(entry for entry in bounds.levels if entry.label == bounds.latest)
    found = f"{level.label} on {level.sentences:,} sentences {_words(level, bounds.margin)}"
    return "; ".join(filter(None, [found, time_left(bounds.seconds_left)]))
