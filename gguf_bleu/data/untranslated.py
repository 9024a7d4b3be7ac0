"""`--source` with no `--reference`: the sentences of one language, from a file of any format."""

from dataclasses import replace
from itertools import chain
from pathlib import Path

from gguf_bleu.data import formats, running_text, sides, tables
from gguf_bleu.data.columns import ColumnOptions
from gguf_bleu.data.files import DataFile
from gguf_bleu.data.formats import Format
from gguf_bleu.data.languages import Language
from gguf_bleu.data.sides import Given, ReadOptions, Side
from gguf_bleu.text import counted


def _of_file(
    path: Path, language: Language, columns: ColumnOptions, options: ReadOptions
) -> tuple[Side, bool]:
    """With it, whether its text was split into sentences."""
    file = DataFile(path, options.encoding)
    if file.ending in running_text.MARKDOWN_ENDINGS:
        blocks = running_text.markdown_blocks("\n".join(file.lines))
        split = running_text.sentences(blocks, language, str(path))
        return Side(str(path), list(chain.from_iterable(split))), True
    file_format = formats.detect(file, columns)
    if file_format is Format.TABLE and not sides.flores_file(file):
        table = tables.read(file, columns)
        return Side(str(path), list(table.without_reference)), False
    side = sides.read_source(path, options)
    if (
        file_format is Format.TEXT
        and not options.force
        and (lines := running_text.split(side.lines, language, str(path)))
    ):
        return replace(side, lines=lines), True
    return side, False


def read(
    given: Given, language: Language, columns: ColumnOptions, options: ReadOptions
) -> tuple[Side, list[str]]:
    """With notes on how it was read."""
    if isinstance(given, Side):
        return given, []
    side, was_split = _of_file(given, language, replace(columns, source_only=True), options)
    note = (
        f"{side.name} is running text, and was split into {counted(len(side.lines), 'sentence')}."
    )
    return side, [note] if was_split else []
