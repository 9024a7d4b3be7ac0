"""`gguf-bleu pick`."""

import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

import click

from gguf_bleu.cli import options


@click.command(
    cls=options.Command,
    settings="PickSettings",
    short_help="Find which model and quantization level to run.",
)
@click.argument("model", metavar="[MODEL]...", nargs=-1, shell_complete=options.complete_model)
@options.check
@options.report
@options.as_json
def pick(
    model: tuple[str, ...], check: bool, report: Path | None, as_json: bool, **given: Any
) -> None:
    """Find the smallest file that is shown to lose less than the margin against the best.

    With one MODEL it picks a level. With several, it also picks the model, among the files that
    fit this machine. With none, it compares the models that are already here. MODEL is as in eval,
    and llama-2 or llama-2-chat means all three sizes.

    It downloads and runs only the levels and sentences that the answer needs. Ctrl-C shows what is
    known so far, and the same command continues from there.

    \b
    Examples:
      gguf-bleu pick llama-2 --fit gpu
      gguf-bleu pick qwen3:8b gemma3:12b --min-speed 15
      gguf-bleu pick ./my-finetune --pair en-fr --time 10m
    """
    from dataclasses import replace

    import gguf_bleu
    from gguf_bleu.cli import presenting, progress
    from gguf_bleu.engine import builds

    show = presenting.presenter(report, as_json, check, given["output"])

    def present(result: gguf_bleu.Result) -> None:
        """Going on must renew the report, and keep the gate."""
        flags = [*(["--report", str(report)] if report else []), *(["--check"] if check else [])]
        if flags and (end := result.search) and end.command:
            command = f"{end.command} {builds.typed(flags)}"
            result = replace(result, search=replace(end, command=command))
        show(result)

    try:
        with progress.display() as listener, redirect_stdout(sys.stderr):  # as in eval
            result = gguf_bleu.pick(model, on_event=listener, also_writes=report or (), **given)
    except gguf_bleu.Interrupted as stop:
        with suppress(SystemExit):  # the exit status is the interruption's
            present(stop.result)
        raise stop.__cause__ or stop from None
    present(result)
