"""What a command does with its result: print it, write its report, and choose the exit status."""

import sys
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout
from pathlib import Path

import click

from gguf_bleu import report, storage
from gguf_bleu.cli import output, screen
from gguf_bleu.errors import InputError
from gguf_bleu.results.result import Result
from gguf_bleu.text import printable

_CHECK_FAILED = 3


def write_report(result: Result, path: Path) -> None:
    report.write(result, path)
    click.echo(printable(f"Wrote {path}"), err=True)


def gate(result: Result) -> None:
    """For `--check`."""
    if result.previews:
        return
    if not result.verdict:
        raise InputError("--check has nothing to compare.\nGive a baseline and a candidate.")
    if not result.verdict.passes:
        sys.exit(_CHECK_FAILED)


def presenter(
    page: Path | None, as_json: bool, check: bool, translations: Path | None = None
) -> Callable[[Result], None]:
    """Check the report's path before the work, and give the function that shows its result."""
    piped = [path for path in (page, translations) if path and storage.standard_stream(path) == 1]
    if piped and as_json:
        raise InputError(
            f"--json and {piped[0]} both go to standard output.\nGive a file for that."
        )

    def present(result: Result) -> None:
        try:
            # What is sent to standard output by name has it to itself.
            with redirect_stdout(sys.stderr) if piped else nullcontext():
                if as_json:
                    output.print_json(result.to_dict())
                else:
                    output.show(screen.lines(result))
        finally:
            if page and result.by_pair:
                write_report(result, page)
        if result.failures:
            sys.exit(1)
        if check:
            gate(result)

    if page:
        report.check(page)
    return present
