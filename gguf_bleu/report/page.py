"""A result as one HTML page that needs nothing else."""

import base64
import hashlib
from importlib.resources import files

from gguf_bleu.report import changes, charts, table, wording
from gguf_bleu.results.result import Result
from gguf_bleu.text import printable
from gguf_bleu.version import __version__


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def render(result: Result) -> str:
    from jinja2 import Environment, StrictUndefined

    def harmless(value: object) -> object:
        return printable(value) if type(value) is str else value

    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        finalize=harmless,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script = _asset("page.js")
    return environment.from_string(_asset("page.html")).render(
        result=result,
        wording=wording,
        columns=table.columns(result),
        chosen=table.chosen_row(result),
        charts=charts.charts(result),
        frame=charts,
        changes=changes.changes(result),
        version=__version__,
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
