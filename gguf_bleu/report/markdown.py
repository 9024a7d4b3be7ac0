"""A result as Markdown, for a model card."""

import re

from gguf_bleu.report import table, wording
from gguf_bleu.results.result import Result
from gguf_bleu.text import printable


def _text(text: str) -> str:
    marks = r"[\\`*\[\]<>|&#~$]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(marks, r"\\\g<0>", printable(text.strip())).replace("\n", "; ")


def render(result: Result) -> str:
    columns = table.columns(result)
    rows = zip(*([column.title, *column.cells] for column in columns), strict=True)
    lines = [f"| {' | '.join(map(_text, row))} |" for row in rows]
    lines.insert(1, "|---|" + "---:|" * (len(columns) - 1))
    remarks = [wording.legend(result), *result.notes]
    remarks += [f"{failure.label} failed: {failure.error}" for failure in result.failures]
    blocks = [
        f"## {_text(wording.title(result))}",
        *map(_text, wording.answer(result)),
        "\n".join(lines),
        *(_text(remark) for remark in remarks if remark),
        *(
            "\n".join(f"- **{name}:** {_text(text)}" for name, text in wording.facts(own))
            for own in result.by_pair
        ),
    ]
    return "\n\n".join(blocks) + "\n"
