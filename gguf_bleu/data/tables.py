"""Test sets in one file: TSV, CSV, JSON, JSON Lines, parquet or xlsx."""

import io
import json
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from statistics import median
from typing import Any

from gguf_bleu.data import columns, delimited, files
from gguf_bleu.data.columns import ColumnOptions, FoundColumns
from gguf_bleu.data.files import DataFile
from gguf_bleu.data.testset import MAX_PAIRS, Table, collect, too_many
from gguf_bleu.errors import InputError
from gguf_bleu.text import counted, listed

Row = tuple[int, Sequence[object]]
_TITLE_ROWS = 20
_MOST_FIELDS = 6  # in a JSON object that is a table of one row


def _looks_like_header(top: Sequence[Sequence[object]]) -> bool:
    """Single words above sentences."""
    words = [max((len(str(cell).split()) for cell in row), default=0) for row in top]
    return words[0] == 1 and median(words[1:] or [0]) > 2


def _find_header(
    top: Sequence[Sequence[object]], asked: ColumnOptions
) -> tuple[int, FoundColumns, bool] | None:
    """The first row of the table below any title, the columns, and whether that row is a header."""
    for n, row in enumerate(top):
        if found := columns.find(row, asked):
            is_header = not asked.by_number or columns.find(row, ColumnOptions(asked.pair))
            if not is_header and _looks_like_header(top[n:]):
                raise InputError(
                    f"The row {listed(map(str, row))} looks like a header, and columns by number "
                    "would score it.\nGive the columns by name, or delete that row."
                )
            return n, found, bool(is_header)
    return None


def _widest(rows: Iterable[Sequence[object]]) -> Sequence[object]:
    return max(rows, key=lambda row: sum(bool(cell) for cell in row), default=[])


def _has_text(cell: object) -> bool:
    return bool(str(cell).strip())


def _from_rows(
    rows: Iterator[Row], found: FoundColumns, has_header: bool, where: str, unit: str
) -> Table:
    first = next(rows)
    width = len(first[1])

    def picked() -> Iterator[Row]:
        for number, cells in rows if has_header else chain([first], rows):
            if unit == "line" and any(map(_has_text, cells[width:])):
                raise InputError(
                    f"{where}, line {number} has {len(cells)} cells, not {width}.\n"
                    "A separator within a sentence needs quotes around the cell."
                )
            # A cell that is not even there is rather a broken line than an untranslated entry.
            if unit == "line" and len(cells) <= max(found.indices) and any(map(_has_text, cells)):
                raise InputError(
                    f"{where}, line {number} has {counted(len(cells), 'cell')}, not {width}.\n"
                    "Add the missing cell, or put quotes around a sentence that has a line break."
                )
            if not has_header or cells != first[1]:  # joined files repeat their header
                yield number, [cells[n] if n < len(cells) else None for n in found.read]

    labels = [str(first[1][n]).strip() if has_header else n + 1 for n in found.indices]
    table = collect(picked(), [f"{where}, column {label}" for label in labels], unit)
    return table._replace(pair=found.pair)


def _read_delimited(file: DataFile, asked: ColumnOptions) -> Table:
    path, lines = file.path, file.take_lines()
    tops = {d: [delimited.cells(line, d) for line in lines[:_TITLE_ROWS]] for d in "\t,;|"}
    # The true separator is in nearly every line. A tab is rarely there by chance.
    order = sorted(tops, key=lambda d: -sum(len(row) > 1 for row in tops[d]))
    if asked.source_only:  # a single column has no separator to go by
        order.sort(key=lambda delimiter: delimiter != ("\t" if file.ending == ".tsv" else ","))
    for delimiter in order:
        if found := _find_header(tops[delimiter], asked):
            rows = delimited.rows(lines, delimiter, path, found[0])
            return _from_rows(rows, *found[1:], str(path), "line")
    raise columns.unclear(str(path), _widest(tops[order[0]]), asked)


def _read_xlsx(file: DataFile, asked: ColumnOptions) -> Table:
    import warnings

    import openpyxl

    path, content = file.path, io.BytesIO(file.data)
    with zipfile.ZipFile(content) as archive:
        files.check_bytes(path, sum(entry.file_size for entry in archive.infolist()))
    with warnings.catch_warnings(action="ignore"):
        sheets = openpyxl.load_workbook(content, read_only=True, data_only=True).worksheets
        for sheet in sheets:
            sheet.reset_dimensions()  # some writers state them wrongly, which would cut rows off
        tops = {sheet: list(islice(sheet.values, _TITLE_ROWS)) for sheet in sheets}
        usable = [(s, found) for s, top in tops.items() if (found := _find_header(top, asked))]
        if not usable:
            raise columns.unclear(str(path), _widest(chain(*tops.values())), asked)
        if len(usable) > 1:
            names = listed(sheet.title for sheet, _ in usable)
            raise InputError(f"{path} has several sheets of pairs: {names}.\nSave one by itself.")
        sheet, (start, chosen, has_header) = usable[0]
        rows = islice(enumerate(sheet.values, 1), start, None)
        return _from_rows(rows, chosen, has_header, str(path), "row")


def _flat(record: dict[str, Any]) -> dict[str, object]:
    """`translation: {en, de}` and `references: [a, b]` as columns of their own."""
    flat: dict[str, object] = {}
    for key, value in record.items():
        if isinstance(value, dict) and set(value) == {"language", "translation"}:
            value = dict(zip(value["language"], value["translation"], strict=False))
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": cell for inner, cell in value.items()}
        elif isinstance(value, list) and key.lower().startswith(("ref", "target", "translation")):
            flat |= {f"{key.removesuffix('s')} {n}": cell for n, cell in enumerate(value, 1)}
        else:
            flat[key] = value
    return flat


def from_records(
    records: Iterable[tuple[int, Any]], asked: ColumnOptions, where: str, unit: str
) -> Table:
    def flattened() -> Iterator[tuple[int, dict[str, object]]]:
        for number, record in records:
            if isinstance(record, list):
                record = {str(n): cell for n, cell in enumerate(record, 1)}
            if not isinstance(record, dict):
                raise InputError(
                    f"{where}, {unit} {number} is not an object.\nGive one for each pair."
                )
            yield number, _flat(record)

    rest = flattened()
    top = list(islice(rest, _TITLE_ROWS))
    header = list(dict.fromkeys(key for _, record in top for key in record))
    if not (found := columns.find(header, asked)):
        raise columns.unclear(where, header, asked)
    keys, read = [header[n] for n in found.indices], [header[n] for n in found.read]

    def picked() -> Iterator[Row]:
        for number, record in chain(top, rest):
            if any(record.values()) and not any(key in record for key in keys):
                raise InputError(
                    f"{where}, {unit} {number} has no {keys[0]}.\nName all fields alike."
                )
            yield number, [record.get(key) for key in read]

    table = collect(picked(), [f"{where}, field {key}" for key in keys], unit)
    return table._replace(pair=found.pair)


def _json_values(file: DataFile) -> Iterator[tuple[int, Any]]:
    """One value after another, each with its line."""
    # Numbers keep their spelling.
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)
    text, at, line, counted_to = file.text, 0, 1, 0
    while (at := json.decoder.WHITESPACE.match(text, at).end()) < len(text):  # type: ignore[attr-defined]
        line, counted_to = line + text.count("\n", counted_to, at), at
        try:
            value, at = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{file.path}, line {error.lineno} is not valid JSON: {error.msg}.\nCorrect it."
            ) from None
        yield line, value


def _rows_of_object(whole: dict[str, Any]) -> list[Any] | None:
    """If it holds one list of rows, or a list for each column."""
    lists = {key: value for key, value in whole.items() if isinstance(value, list) and value}
    tables = [value for value in lists.values() if isinstance(value[0], dict)]
    if whole and all(isinstance(v, dict) and "0" in v for v in whole.values()):  # pandas' way
        lists = {key: list(value.values()) for key, value in whole.items()}
    if len(tables) == 1:
        return tables[0]
    if len(lists) > 1 and not tables:
        count = max(map(len, lists.values()))
        return [{k: v[n] for k, v in lists.items() if n < len(v)} for n in range(count)]
    return None


def is_json_table(file: DataFile, asked: ColumnOptions) -> bool:
    """Of a file that begins with a JSON object, as a catalog of messages does too."""
    file.check_json_size()
    try:
        with _parsing(file):
            (_, whole), *more = islice(_json_values(file), 2)
    except InputError:  # a catalog can have comments, and its reader names any other fault
        return False
    rows = _rows_of_object(whole)
    if more or asked.source or (rows and all(isinstance(v, list) for v in whole.values())):
        return True
    if rows:
        return isinstance(rows[0], dict) and bool(columns.find(list(_flat(rows[0])), asked))
    is_one_row = len(whole) <= _MOST_FIELDS and not any(isinstance(v, dict) for v in whole.values())
    return is_one_row and bool(columns.find(list(whole), asked))


def _read_json(file: DataFile, asked: ColumnOptions) -> Table:
    """A list, an object of lists, or one value after another."""
    path = file.path
    if file.ending == ".json":
        file.check_json_size()
    rest = _json_values(file)
    top = list(islice(rest, 2))
    whole = top[0][1] if len(top) == 1 else None
    if isinstance(whole, dict):
        whole = _rows_of_object(whole)
    if isinstance(whole, list):
        return from_records(enumerate(whole, 1), asked, str(path), "item")
    return from_records(chain(top, rest), asked, str(path), "line")


def _parquet_rows(file: DataFile) -> Iterator[Any]:
    from pyarrow import BufferReader, parquet

    with parquet.ParquetFile(BufferReader(file.data)) as table:
        if table.metadata.num_rows > MAX_PAIRS:
            raise too_many(str(file.path))
        count = 0
        for batch in table.iter_batches(256):
            files.check_bytes(file.path, count := count + batch.nbytes)
            yield from batch.to_pylist()


@contextmanager
def _parsing(file: DataFile) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, RecursionError) as error:
        raise InputError(
            f"{file.path} is not a valid {file.ending[1:]} file: {str(error)[:120]}\nSave it again."
        ) from None


def records(file: DataFile) -> Iterator[tuple[int, Any]]:
    """The numbered rows of a parquet or JSON Lines file."""
    with _parsing(file):
        is_parquet = file.ending == ".parquet"
        yield from enumerate(_parquet_rows(file), 1) if is_parquet else _json_values(file)


def read(file: DataFile, asked: ColumnOptions) -> Table:
    with _parsing(file):
        if file.ending in (".xlsx", ".xlsm"):
            return _read_xlsx(file, asked)
        if file.ending == ".parquet":
            return from_records(records(file), asked, str(file.path), "row")
        if file.ending in (".json", ".jsonl", ".ndjson"):
            return _read_json(file, asked)
    return _read_delimited(file, asked)
