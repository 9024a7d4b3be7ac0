"""`gguf-bleu eval`."""

from pathlib import Path
from typing import Any

import click
from click import option

from gguf_bleu.cli import options
from gguf_bleu.cli.options import FILE


def _layers(ctx: click.Context, param: click.Parameter, value: str) -> int | str:
    if value.lower() not in ("auto", "all") and not value.isdecimal():
        raise click.BadParameter("give auto, all or a number from 0 up.")
    return int(value) if value.isdecimal() else value.lower()


@click.command(
    "eval",
    cls=options.Command,
    short_help="Translate and score. Several models or levels give a comparison.",
)
@options.models
@options.weights
@option("--lora", type=FILE, help="A GGUF LoRA adapter to apply.")
@options.data
@option(
    "--examples",
    type=click.Path(),
    multiple=True,
    help="Take the shots from this set, or from a source and a reference file.",
)
@options.grid("--shots", default="5", metavar="N,...", help="Examples in the prompt.")
@options.grid(
    "--prompt",
    default="auto",
    metavar="STYLE,...",
    help="few-shot, chat, alma, t5, madlad or a template file.",
)
@options.grid(
    "--preset",
    default="llama-precise",
    metavar="NAME,...",
    help="llama-precise or greedy.",
)
@option("--temperature", type=float, help="0 is greedy after the penalty.")
@option("--top-k", type=int, help="0 is off.")
@option("--top-p", type=float, help="1 is off.")
@option("--repeat-penalty", type=float, help="1 is off.")
@option("--max-tokens", type=int, help="Default: 100 on the article's set, else by source length.")
@option("--seed", default=0, show_default=True, help="Of each sentence's random stream.")
@option(
    "--gpu-layers",
    default="auto",
    metavar="auto|all|N",
    callback=_layers,
    help="Layers to offload.",
)
@option("--threads", type=int, help="Default: the physical cores.")
@option("--parallel", type=int, help="Sentences at once. Default: by memory.")
@option(
    "--only-fitting", is_flag=True, help="Leave out levels that are too large for this machine."
)
@option(
    "--likelihood", is_flag=True, help="Add the references' perplexity and top-token agreement."
)
@options.scoring
@option("--output", "-o", type=FILE, help="Write the translations: .txt, .jsonl, .csv or .tsv.")
@options.report
@option("--fresh", is_flag=True, help="Translate again although a stored run matches.")
@option("--dry-run", is_flag=True, help="Print the first prompt and the plan, and stop.")
@options.as_json
@option("--verbose", "-v", is_flag=True, help="Show llama.cpp's log.")
def evaluate(models: tuple[str, ...], report: Path | None, as_json: bool, **given: Any) -> None:
    """Translate a test set and score it. Lists make a grid, every cell on the same sentences.

    MODEL is a path, a name from `gguf-bleu models`, owner/repo, owner/repo/file.gguf or a
    huggingface.co URL, with :LEVEL if you like. A stopped run goes on where it was.

    \b
    Examples:
      gguf-bleu eval llama-2-70b.Q4_K_M.gguf
      gguf-bleu eval google-t5/t5-small --quants F16,Q4_K_M,Q2_K --data sample
      gguf-bleu eval my.gguf --source test.en --reference test.fr --prompt chat
    """
    import gguf_bleu
    from gguf_bleu.cli import output, progress

    present = output.presenter(report, as_json, given["output"])
    with progress.display() as listener:
        result = gguf_bleu.evaluate(models, on_event=listener, also_writes=report or (), **given)
    present(result)
