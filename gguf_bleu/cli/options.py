"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click
from click import option

F = TypeVar("F", bound=Callable[..., Any])
FILE = click.Path(path_type=Path, dir_okay=False)


class Command(click.Command):
    """click would keep only the last value of a repeated option."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for parameter in given:
            takes_one = isinstance(parameter, click.Option) and not parameter.is_flag
            if takes_one and not parameter.multiple and given.count(parameter) > 1:
                ctx.fail(f"{max(parameter.opts, key=len)} is given twice, and takes one value.")
        return super().parse_args(ctx, args)


def _joined(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> str | None:
    return ",".join(values) if values else None


def grid(name: str, default: str | None = None, **more: Any) -> Callable[[F], F]:
    """An option that takes several values, with commas or by being repeated."""
    defaults = [default] if default else []
    return option(
        name, multiple=True, callback=_joined, default=defaults, show_default=True, **more
    )


def _together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def complete_model(ctx: click.Context, param: click.Parameter, typed: str) -> list[Any]:
    from click.shell_completion import CompletionItem

    from gguf_bleu.weights import catalogue

    files = (catalogue.file_name(m, level) for m in catalogue.MODELS for level in catalogue.LEVELS)
    names = [n for n in (*catalogue.MODELS, *files) if n.startswith(typed)]
    return names if typed and names else [CompletionItem(typed, type="file")]


def complete_run(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    from gguf_bleu.runs import store

    return [name for name in map(store.id_of, store.paths()) if name.startswith(typed)]


models = click.argument(
    "models", metavar="MODEL...", nargs=-1, required=True, shell_complete=complete_model
)
runs = click.argument(
    "runs", metavar="RUN...", nargs=-1, required=True, shell_complete=complete_run
)
as_json = option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
report = option("--report", type=FILE, help="Also write a report: .html or .md.")
models_dir = option(
    "--models-dir", type=click.Path(file_okay=False), help="Where models are looked for and put."
)
weights = _together(
    grid("--quants", metavar="LEVELS", help="Levels to get or make, such as F16,Q8_0,Q4_K_M."),
    option("--imatrix", type=FILE, help="An importance matrix for the levels made here."),
    option("--requantize", is_flag=True, help="Allow making a level from a quantized file."),
    models_dir,
)
data = _together(
    option(
        "--data",
        metavar="NAME|HUB_ID|PATH",
        type=click.Path(),
        help="The test set: mlqe (the default of eval), wmt14, wmt16, wmt19, wmt24++, flores+, "
        "sample (model-written), sacrebleu:NAME, a Hub id, a folder, a table, TMX, XLIFF or PO.",
    ),
    option("--split", metavar="NAME", help="The split of a Hub set."),
    option("--pair", metavar="SRC-TGT", help="The languages, such as en-de or en:pt-BR."),
    option("--source", type=FILE, help="Source sentences, one a line."),
    option("--reference", type=FILE, multiple=True, help="References, one a line. Repeatable."),
    option("--source-column", metavar="NAME", help="A table's source column, by name or number."),
    option(
        "--reference-column",
        metavar="NAME",
        multiple=True,
        help="Its reference column. Repeatable.",
    ),
    option("--encoding", metavar="NAME", help="For text that is not Unicode, such as cp1252."),
    option(
        "--limit",
        type=int,
        metavar="N",
        help="Score only the first N sentences after the examples.",
    ),
    option(
        "--force", is_flag=True, help="Go on although the inputs seem to contradict each other."
    ),
)
scoring = _together(
    option(
        "--tokenize", metavar="NAME", help="sacreBLEU's tokenizer. Default: by target language."
    ),
    option("--ter", is_flag=True, help="Add TER."),
    option(
        "--margin", default=1.0, metavar="BLEU", show_default=True, help="The loss that you accept."
    ),
)
