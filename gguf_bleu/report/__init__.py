"""Results as words, tables and pages."""

from dataclasses import dataclass
from pathlib import Path

from gguf_bleu import outputs, storage
from gguf_bleu.errors import InputError
from gguf_bleu.paths import PathLike, as_path
from gguf_bleu.report import section
from gguf_bleu.results.result import Result
from gguf_bleu.settings.declaration import Settings, takes

_HTML, _MARKDOWN = (".html", ".htm"), (".md", ".markdown")


def _is_file(path: Path) -> bool:
    return path.is_file() and not storage.standard_stream(path)


def check(path: Path) -> None:
    is_stream = path.exists() and not path.is_dir() and not _is_file(path)
    if path.suffix.lower() not in _HTML + _MARKDOWN and not is_stream:
        raise InputError(f"A report cannot be called {path.name}.\nEnd its name in .html or .md.")
    if path.suffix.lower() in _MARKDOWN and _is_file(path):
        section.around(path)


@dataclass(frozen=True)
class _Report(Settings):
    result: Result
    path: PathLike


@takes(_Report)
def write(report: _Report) -> None:
    """Write one self-contained HTML page or, by the path's ending, a section of a Markdown file."""
    from gguf_bleu.report import markdown, page

    result, path = report.result, as_path(report.path)
    if not result.by_pair:
        raise InputError(
            "This result has no runs to report.\nLeave out dry_run, or allow more time."
        )
    check(path)
    outputs.check([path], result.inputs)
    if path.suffix.lower() in _HTML:
        storage.write(path, page.render(result).encode())
    else:
        before, after = section.around(path) if _is_file(path) else (b"", b"")
        storage.write(path, section.between(before, markdown.render(result), after))
