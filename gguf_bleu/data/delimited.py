"""CSV and TSV text to numbered rows."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from gguf_bleu.errors import InputError

Row = tuple[int, list[str]]
_CELL = re.compile(r'"(?:[^"]|"")*+"|[^\t\n"]*+')


def quoted_rows(lines: list[str], delimiter: str, path: Path, start: int = 0) -> Iterator[Row]:
    # The csv module would end a row at a lone CR.
    text = (f"{line}\n".replace("\r", " ") for line in _taken(lines, start))
    reader = csv.reader(text, delimiter=delimiter, strict=True, skipinitialspace=True)
    number = start + 1
    try:
        for cells in reader:
            yield number, cells
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {number} is not valid CSV: {error}.\n"
            "Check its quotes and its length, or save the table as TSV or xlsx."
        ) from None


def _quoted_cells(text: str) -> tuple[list[str], list[str]] | None:
    """The quoted and the bare cells of TSV text, or None if a quote breaks CSV's rules."""
    quoted: list[str] = []
    bare: list[str] = []
    at = 0
    while at < len(text) and (match := _CELL.match(text, at)):
        at = match.end() + 1
        if text[match.end() : at] not in ("\t", "\n", ""):
            return None
        if match[0]:
            quoted.append(match[0][1:-1]) if match[0][0] == '"' else bare.append(match[0])
    return quoted, bare


def _records(lines: list[str]) -> Iterator[str]:
    """As CSV's rules would join the lines. One that could only break them stays alone."""
    record: list[str] = []
    is_open = False
    for line in lines:
        record.append(line)
        is_open ^= line.count('"') % 2 == 1
        if not is_open or (len(record) == 1 and not _quoted_cells(f'{line}"')):
            yield "\n".join(record)
            record, is_open = [], False
    if record:
        yield record[0]


def _uses_quoting(lines: list[str], path: Path) -> bool:
    """Corpora write quotes as they are, while spreadsheets and pandas follow CSV's rules."""
    if not any('"' in line for line in lines):
        return False
    count, example = 0, ""
    has_separator = has_doubled_quote = is_unlike_excel = False
    for record in _records(lines):
        if not (found := _quoted_cells(record) if '"' in record else ([], [record])):
            return False
        quoted, bare = found
        is_unlike_excel = is_unlike_excel or any("," in cell for cell in bare)
        for cell in quoted:
            count, example = count + 1, example or cell
            has_separator |= "\n" in cell or "\t" in cell
            has_doubled_quote |= '""' in cell
            is_unlike_excel |= "," not in cell
    if has_separator:
        # If every line is a whole row, an opening and a closing quote only happen to match.
        return len({line.count("\t") for line in lines if line.strip()}) > 1
    if lines[0].startswith('"') or has_doubled_quote:
        return True
    if is_unlike_excel:
        return False
    if count > 2:  # Excel quotes exactly the cells with a comma
        return True
    raise InputError(
        f'It is unclear whether the quotes around "{example[:40]}" in {path} belong to the text.\n'
        "Save the table as CSV or xlsx."
    )


def _taken(lines: list[str], start: int) -> Iterator[str]:
    """Each line's memory is freed for its cells."""
    for n in range(start, len(lines)):
        line, lines[n] = lines[n], ""
        yield line


def rows(lines: list[str], delimiter: str, path: Path, start: int) -> Iterator[Row]:
    """The rows from line `start` on, counted from 0. This empties the lines."""
    if delimiter == "\t" and not _uses_quoting(lines[start:], path):
        return enumerate((line.split("\t") for line in _taken(lines, start)), start + 1)
    return quoted_rows(lines, delimiter, path, start)


def cells(line: str, delimiter: str) -> list[str]:
    """One line that may be a header."""
    return next(
        csv.reader([line.replace("\r", " ")[:20000]], delimiter=delimiter, skipinitialspace=True)
    )
