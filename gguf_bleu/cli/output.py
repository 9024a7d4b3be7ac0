"""Results on standard output. Foreign text is only ever printed as `Text`, never as markup."""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gguf_bleu import report, storage
from gguf_bleu.errors import InputError
from gguf_bleu.report import table, wording
from gguf_bleu.results.result import Result, SearchEnd
from gguf_bleu.text import printable


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _print(thing: Text | Table) -> None:
    console = Console()
    with console.capture() as captured:
        console.print(thing)
    click.echo(
        "\n".join(line.rstrip() for line in captured.get().removesuffix("\n").split("\n")),
        color=console.is_terminal,
    )


def say(text: str, style: str = "") -> None:
    _print(plain(text, style))


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def print_table(
    titles: Sequence[str],
    rows: Sequence[Sequence[str]],
    numeric: bool = False,
    bold: int | None = None,
) -> None:
    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for n, title in enumerate(titles):
        is_figure = numeric and n and title
        drawn.add_column(plain(title), justify="right" if is_figure else "left", overflow="fold")
    for n, row in enumerate(rows):
        drawn.add_row(*map(plain, row), style="bold green" if n == bold else None)
    _print(drawn)


def print_facts(facts: Sequence[tuple[str, str]]) -> None:
    grid = Table.grid(padding=(0, table.GAP))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, text in facts:
        grid.add_row(plain(name), plain(text))
    _print(grid)


def print_details(details: dict[str, Any]) -> None:
    facts = [(name, value) for name, value in details.items() if name != "spec"]
    facts += details["spec"].items()
    print_facts(
        [(n, v if isinstance(v, str) else json.dumps(v, ensure_ascii=False)) for n, v in facts]
    )


def _print_columns(result: Result) -> None:
    """What matters most comes first. Columns that the width cannot hold follow in another table."""
    names, *left = table.columns(result)
    chosen = table.chosen_row(result)
    while left:
        room = Console().width - names.width
        fitting: set[str] = set()
        for column in sorted(left, key=lambda column: column.rank):
            if (room := room - column.width - table.GAP) < 0 and fitting:
                break
            fitting.add(column.title)
        shown = [names, *(column for column in left if column.title in fitting)]
        rows = list(zip(*(column.cells for column in shown), strict=True))
        print_table([column.title for column in shown], rows, numeric=True, bold=chosen)
        say("")
        left = [column for column in left if column.title not in fitting]


def _print_remarks(result: Result, end: str) -> None:
    remarks = [f"{failure.label} failed: {failure.error}" for failure in result.failures]
    for remark in [*remarks, *result.notes]:
        say(remark + end, "yellow")


def _print_answer(result: Result) -> None:
    for n, line in enumerate(wording.answer(result)):
        say(line, "" if n else "bold")


def _print_search(result: Result, end: SearchEnd) -> None:
    """It ends in what to do. Commands and paths are not wrapped, so that they can be copied."""
    if result.runs:
        _print_columns(result)
    _print_remarks(result, "")
    _print_answer(result)
    click.echo()
    pointers = {"File": end.file, "Go on": end.command}
    if result.runs:
        say(f"Tested on {wording.sentences(result)}.", "dim")
        shown = (result.verdict and result.verdict.recommended) or result.runs[0].id
        pointers = {"Details": f"gguf-bleu runs show {shown[:6]}"} | pointers
    for name, text in pointers.items():
        if text:
            click.echo(printable(f"{name + ':':<9}{text}"))


def print_result(result: Result) -> None:
    if result.search:
        _print_search(result, result.search)
        return
    for preview in result.previews:
        say(f"{preview.label}\nPlan: {preview.plan}", "bold")
        click.echo(printable(f"\n{preview.prompt or 'The prompt depends on the file.'}\n"))
    if result.runs:
        _print_answer(result)
        say("")
        _print_columns(result)
    _print_remarks(result, "\n")
    if result.runs:
        legend = wording.legend(result)
        print_facts([*([("Table", legend)] if legend else []), *wording.facts(result)])


def write_report(result: Result, path: Path) -> None:
    report.write(result, path)
    click.echo(printable(f"Wrote {path}"), err=True)


def presenter(
    page: Path | None, as_json: bool, output: Path | None = None
) -> Callable[[Result], None]:
    """Check the report's path before the work, and give the function that shows its result."""
    piped = [path for path in (page, output) if path and storage.standard_stream(path) == 1]
    if piped and as_json:
        raise InputError(
            f"--json and {piped[0]} both go to standard output.\nGive a file for that."
        )

    def present(result: Result) -> None:
        try:
            # What is sent to standard output by name has it to itself.
            with redirect_stdout(sys.stderr) if piped else nullcontext():
                print_json(result.to_dict()) if as_json else print_result(result)
        finally:
            if page and result.runs:
                write_report(result, page)
        if result.failures:
            sys.exit(1)

    if page:
        report.check(page)
    return present
