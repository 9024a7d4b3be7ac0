"""A result as Markdown, for a model card. It has nothing that only this machine would know."""

import re

from gguf_bleu.report import table, wording
from gguf_bleu.report.table import Column
from gguf_bleu.results.result import Result, Scored
from gguf_bleu.text import printable
from gguf_bleu.version import __version__

_LEFT_OUT = ("", "Speed", "KL median", "KL 99%", "Perplexity", "Top token")


def _text(text: str) -> str:
    marks = r"[\\`*\[\]<>|&#~$]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(marks, r"\\\g<0>", printable(text.strip())).replace("\n", "; ")


def _imatrix(run: Scored | None) -> str:
    if not (run and run.provenance):
        return ""
    return run.imatrix or ("none" if run.provenance.records_imatrix else "not recorded")


def _of_files(result: Result, names: Column) -> list[Column]:
    """The names stay only where the files do not tell the rows apart."""
    rows = [row if isinstance(row, Scored) else None for row in table.rows(result)]
    files = [
        row.provenance.file if row and row.provenance else name
        for row, name in zip(rows, names.cells, strict=True)
    ]
    matrices = list(map(_imatrix, rows))
    first = [Column("File", files, 0), *([names] if len(set(files)) < len(files) else [])]
    return [*first, Column("Importance matrix", matrices, 0)]


def _table(result: Result) -> str:
    names, *figures = table.columns(result)
    *files, matrices = _of_files(result, names)
    kept = [column for column in figures if not column.is_extra and column.title not in _LEFT_OUT]
    columns = [column for column in (*files, *kept, matrices) if any(column.cells)]
    rows = [
        list(map(_text, row)) for row in zip(*([c.title, *c.cells] for c in columns), strict=True)
    ]
    if (chosen := table.chosen_row(result)) is not None:
        rows[chosen + 1][0] = f"**{rows[chosen + 1][0]}**"
    rows.insert(1, ["---" if column in (*files, matrices) else "---:" for column in columns])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _method(pair: Result) -> str:
    return "\n".join(f"- **{name}:** {_text(text)}" for name, text in wording.method(pair))


def render(result: Result) -> str:
    unit = result.titles[result.metric]
    baseline = result.by_pair[0].runs[0]
    legend = (
        f"Higher {unit} is better."
        if result.shows_scores
        else f"Losses are in {unit}, and are estimates made without references."
    )
    if result.by_pair[0].runs[1:]:
        legend += (
            f" Loss is against {baseline.label}, on the same sentences, and its bound is 95% sure."
        )
    remarks = [legend, wording.legend(result) if result.pairs else None, wording.weakness(result)]
    remarks += [
        *result.notes,
        *(f"{failure.label} could not be run." for failure in result.failures),
    ]
    blocks = [
        f"## {_text(wording.title(result))}",
        _text(wording.advice_first(result)[0]),
        _table(result),
        *(_text(remark) for remark in remarks if remark),
        *map(_method, result.by_pair),
        f"Measured with gguf-bleu {__version__}.",
    ]
    return "\n\n".join(blocks) + "\n"
