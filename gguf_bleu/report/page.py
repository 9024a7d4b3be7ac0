"""A result as one HTML page that needs nothing else."""

import base64
import hashlib
from importlib.resources import files
from pathlib import Path

from gguf_bleu.report import glossary, line_charts, loss_chart, sentences, table, wording
from gguf_bleu.results.result import Result
from gguf_bleu.text import printable
from gguf_bleu.version import __version__


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def render(result: Result) -> str:
    from jinja2 import Environment, StrictUndefined
    from markupsafe import Markup

    def harmless(value: object) -> object:
        return printable(value) if type(value) is str else value

    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        finalize=harmless,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script = _asset("differences.js") + _asset("page.js")
    columns = table.columns(result)
    names, *figures = columns
    groups = (
        [shown for shown in figures if not (shown.is_optional or shown.is_extra)],
        [shown for shown in figures if shown.is_optional],
        [shown for shown in figures if shown.is_extra],
    )
    return environment.from_string(_asset("page.html")).render(
        result=result,
        wording=wording,
        glossary=glossary,
        tables=[[names, *group] for group in groups if group],
        column_terms=glossary.column_terms([column.title for column in columns]),
        chosen=table.chosen_row(result),
        loss_charts=loss_chart.charts(result),
        memory_charts=line_charts.against_memory(result),
        line_charts=line_charts.charts(result),
        frame=line_charts,
        checks=sentences.checks_failed(result),
        data=Markup(sentences.as_json(result)),
        home=str(Path.home()).rstrip("/") or "~",
        version=__version__,
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
