"""`gguf-bleu score`, `compare` and `report`."""

from pathlib import Path
from typing import Any

import click

import gguf_bleu
from gguf_bleu.cli import options


@click.command(cls=options.Command, settings="ScoreSettings")
@click.argument("hypotheses", nargs=-1, required=True, type=options.FILE)
@options.report
@options.as_json
def score(hypotheses: tuple[Path, ...], report: Path | None, as_json: bool, **given: Any) -> None:
    """Score translations made elsewhere, one a line.

    Several files give a comparison, with the first as the baseline.

    \b
    Example:
      gguf-bleu score old.de new.de --reference test.de
    """
    from gguf_bleu.cli import output

    present = output.presenter(report, as_json)
    present(gguf_bleu.score(hypotheses, also_writes=report or (), **given))


@click.command(cls=options.Command, settings="CompareSettings")
@options.runs
@options.report
@options.as_json
def compare(runs: tuple[str, ...], report: Path | None, as_json: bool, **given: Any) -> None:
    """Compare stored runs. The first is the baseline.

    RUN is an id, the start of one, or a run file.

    \b
    Example:
      gguf-bleu compare 3f9a b71e from-laptop.jsonl --margin 0.5
    """
    from gguf_bleu.cli import output

    present = output.presenter(report, as_json)
    present(gguf_bleu.compare(runs, also_writes=report or (), **given))


@click.command(cls=options.Command, settings="CompareSettings")
@options.runs
@click.option("--output", "-o", type=options.FILE, required=True, help="Ending in .html or .md.")
def report(runs: tuple[str, ...], output: Path, **given: Any) -> None:
    """Write a comparison as one HTML page, or as Markdown.

    \b
    Example:
      gguf-bleu report 3f9a b71e -o levels.html
    """
    from gguf_bleu.cli.output import write_report

    write_report(gguf_bleu.compare(runs, **given), output)
