"""Options: those that follow from the settings, and the few that only commands have."""

from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import option

if TYPE_CHECKING:
    from gguf_bleu.settings.declaration import Option

FILE = click.Path(path_type=Path, dir_okay=False)
_FEWEST_FOR_GROUPS = 10
_PATHS: dict[object, click.Path] = {
    "file": FILE,
    "folder": click.Path(file_okay=False),
    "name or path": click.Path(),
}


class Command(click.Command):
    """It has an option for each field of a class of `gguf_bleu.settings`, before those of its own."""

    def __init__(self, *arguments: Any, settings: str, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._settings = settings

    @cached_property
    def _declared(self) -> dict[click.Parameter, Option]:
        """Made on demand, so that the list of commands comes at once."""
        settings = getattr(import_module("gguf_bleu.settings"), self._settings)
        return {
            _click_option(name, declared, default): declared
            for name, declared, default in settings.options()
        }

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [*self._declared, *super().get_params(ctx)]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """In groups, if there are many."""
        from gguf_bleu.settings.declaration import Group

        if len(self._declared) < _FEWEST_FOR_GROUPS:
            super().format_options(ctx, formatter)
            return
        rows: dict[Group, list[tuple[str, str]]] = {group: [] for group in Group}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                usual = Group.COMMON if parameter.name == "report" else Group.OTHER
                declared = self._declared.get(parameter)
                rows[declared.group if declared else usual].append(row)
        for group in filter(rows.__getitem__, Group):
            with formatter.section(group.value):
                formatter.write_dl(rows[group])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """click would keep only the last value of a repeated option."""
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for parameter in given:
            takes_one = isinstance(parameter, click.Option) and not parameter.is_flag
            if takes_one and not parameter.multiple and given.count(parameter) > 1:
                ctx.fail(f"{max(parameter.opts, key=len)} is given twice, and takes one value.")
        return super().parse_args(ctx, args)


class Group(Command, click.Group):
    pass


def _joined(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> str | None:
    return ",".join(values) if values else None


def _click_option(name: str, declared: Option, default: object) -> click.Option:
    from gguf_bleu.settings.declaration import flag

    details: dict[str, Any] = {"help": declared.help, "metavar": declared.metavar}
    if declared.kind is bool:
        details |= {"is_flag": True}
    else:
        details |= {
            "type": _PATHS.get(declared.kind, declared.kind),
            "multiple": bool(declared.many),
        }
        if default not in (None, ()):
            details |= {"default": [default] if declared.many else default, "show_default": True}
    if declared.many == "grid":
        details |= {"callback": _joined}
    return click.Option(list(filter(None, [name, flag(name), declared.short])), **details)


def complete_model(ctx: click.Context, param: click.Parameter, typed: str) -> list[Any]:
    from click.shell_completion import CompletionItem

    from gguf_bleu.weights import catalogue

    files = (catalogue.file_name(m, level) for m in catalogue.MODELS for level in catalogue.LEVELS)
    names = [n for n in (*catalogue.SIZES_OF, *catalogue.MODELS, *files) if n.startswith(typed)]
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
check = option(
    "--check",
    is_flag=True,
    help="Exit with status 3 unless the loss is shown to be within the margin.",
)
report = option("--report", type=FILE, help="Also write a report: .html or .md.")
