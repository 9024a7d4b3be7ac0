"""Text and tables for standard output. Foreign text is only ever printed as `Text`, never as markup."""

import json
from collections.abc import Iterable, Sequence

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gguf_bleu.report import table
from gguf_bleu.text import printable


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _drawn(thing: Text | Table) -> list[str]:
    console = Console()
    with console.capture() as captured:
        console.print(thing)
    return [line.rstrip() for line in captured.get().removesuffix("\n").split("\n")]


def show(lines: Iterable[str]) -> None:
    click.echo("\n".join(lines), color=Console().is_terminal)


def text_lines(text: str, style: str = "") -> list[str]:
    return _drawn(plain(text, style))


def say(text: str, style: str = "") -> None:
    show(text_lines(text, style))


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def table_lines(
    titles: Sequence[str],
    rows: Sequence[Sequence[str]],
    numeric: bool = False,
    bold: int | None = None,
) -> list[str]:
    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for n, title in enumerate(titles):
        is_figure = numeric and n and title
        drawn.add_column(plain(title), justify="right" if is_figure else "left", overflow="fold")
    for n, row in enumerate(rows):
        drawn.add_row(*map(plain, row), style="bold green" if n == bold else None)
    return _drawn(drawn)


def fact_lines(facts: Sequence[tuple[str, str]]) -> list[str]:
    grid = Table.grid(padding=(0, table.GAP))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, text in facts:
        grid.add_row(plain(name), plain(text))
    return _drawn(grid)
