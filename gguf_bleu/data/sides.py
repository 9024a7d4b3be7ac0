"""Sources, references and translations that come apart, as files or as lists, and their alignment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gguf_bleu.data import catalogs, file_names, formats, plain, subtitles, wmt
from gguf_bleu.data.catalogs.catalog import SOURCE, Catalog
from gguf_bleu.data.columns import ColumnOptions
from gguf_bleu.data.files import DataFile
from gguf_bleu.data.formats import Format
from gguf_bleu.data.languages import DEFAULT_PAIR, Language, Pair
from gguf_bleu.data.subtitles import Span
from gguf_bleu.data.testset import check_size
from gguf_bleu.data.wmt import Role, SegmentId
from gguf_bleu.errors import InputError
from gguf_bleu.text import counted, one_line

_ROLES = {"src": "source", "ref": "reference", "hyp": "system output"}


@dataclass(frozen=True)
class Side:
    where: str
    """Its path, or what else to call it."""
    lines: list[str]
    language: Language | None = None
    """As its file states it."""
    segment_ids: list[SegmentId] | None = None
    keys: list[str] | None = None
    """Those of a catalog's messages."""
    times: list[Span] | None = None
    """Those of subtitles."""

    def __post_init__(self) -> None:
        unit = "entry" if self.keys else "cue" if self.times else "line"
        for number, line in enumerate(self.lines, 1):
            check_size(len(line), self.where, unit, number)

    @property
    def name(self) -> str:
        return Path(self.where).name


Given = Path | Side


@dataclass(frozen=True)
class ReadOptions:
    encoding: str | None = None
    force: bool = False
    """Take a text file as one sentence a line, and a catalog's sources as text, whatever they look like."""
    pair: Pair | None = None
    """It chooses among the languages of a file that has several."""


def from_segments(file: DataFile, texts: Sequence[wmt.Text], role: Role) -> list[Side]:
    """A file with one kind of text gives that, whatever it is given as."""
    if len({text.role for text in texts}) > 1:
        texts = [text for text in texts if text.role == role]
    if not texts:
        raise InputError(f"{file.path} has no {_ROLES[role]}.\nCheck that it is the right file.")
    if role == "ref":  # a translator who did only some documents cannot be a column
        most = max(len(text.segments) for text in texts)
        texts = [text for text in texts if len(text.segments) == most]
    return [
        Side(
            f"{file.path} {text.author}" if len(texts) > 1 else str(file.path),
            [" ".join(content.split()) for _, content in text.segments],
            Language.named(text.language) or file_names.language(file.path),
            [key for key, _ in text.segments],
        )
        for text in texts
    ]


def flores_file(file: DataFile) -> Side | None:
    """FLORES+ has a table for each language, named after it, with the sentences as `text`."""
    from gguf_bleu.data import tables

    language = file_names.language(file.path)
    if not (language and language.script and file.ending in (".jsonl", ".parquet")):
        return None
    rows = [row for _, row in tables.records(file)]
    has_texts = all(isinstance(row, dict) and isinstance(row.get("text"), str) for row in rows)
    if not has_texts:
        return None
    keys = [(str(row.get("url") or ""), str(row.get("id", n))) for n, row in enumerate(rows)]
    return Side(str(file.path), [one_line(row["text"]) for row in rows], language, keys)


def from_catalog(catalog: Catalog, codes: list[str], wanted: Language | None, force: bool) -> Side:
    language = catalog.languages[codes[0]]
    texts = catalog.texts(codes, language or wanted, keeps_keys=force)
    return Side(str(catalog.path), list(texts.values()), language, keys=list(texts))


def _codes_for_role(catalog: Catalog, role: Role, wanted: Language | None) -> list[str]:
    """Which of a catalog's languages is meant, when the file is given as one side."""
    first, *_, last = catalog.codes[0], *catalog.codes
    matching = catalog.codes_for(wanted)
    if len(catalog.codes) > 2 and not matching:
        raise catalog.too_many_languages()
    if role != "src":
        return [code for code in matching if code != first] or matching[:1] or [last]
    # gettext's sources name no language, and are English by convention.
    is_english = wanted and wanted.base == DEFAULT_PAIR.source.base
    if matching:
        return [*matching, SOURCE] if first == SOURCE and is_english else matching
    has_translations = any(messages.get(last) for _, messages in catalog.entries)
    is_source_wanted = wanted and (catalog.languages[last] or not catalog.keys_as_sources)
    return [first] if is_source_wanted or not has_translations else [last]


def read(given: Given, role: Role, options: ReadOptions) -> list[Side]:
    """One side, or one for each translator or system that the file holds."""
    if isinstance(given, Side):
        return [given]
    file = DataFile(given, options.encoding)
    file_format = formats.detect(file, ColumnOptions(options.pair))
    if file_format in catalogs.READERS:
        catalog = catalogs.read(file, file_format)
        wanted = options.pair and (options.pair.source if role == "src" else options.pair.target)
        return [
            from_catalog(catalog, _codes_for_role(catalog, role, wanted), wanted, options.force)
        ]
    if file_format in subtitles.FORMATS:
        times, lines = map(list, zip(*subtitles.read(file, file_format), strict=True))
        return [Side(str(given), lines, file_names.language(given), times=times)]
    if file_format in (Format.SGML, Format.WMT):
        return from_segments(file, wmt.read(file, file_format), role)
    if file_format is Format.TEXT:
        lines = file.lines
        if not options.force:
            plain.check(lines, given)
        return [Side(str(given), list(map(one_line, lines)), file_names.language(given))]
    if side := flores_file(file):
        return [side]
    raise InputError(
        f"{given} is a table, and the sentences of one language are needed here.\n"
        "Give a test set as --data, and translations as a .txt file."
    )


def read_all(given: Sequence[Given], role: Role, options: ReadOptions) -> list[Side]:
    return [side for one in given for side in read(one, role, options)]


def read_source(given: Given, options: ReadOptions) -> Side:
    source, *others = read(given, "src", options)
    if others:
        raise InputError(f"{given} holds several texts.\nGive a file with the source alone.")
    return source


def trimmed(lines: Sequence[str], least: int = 0) -> list[str]:
    """Without the blank lines at the end, as long as `least` lines are left."""
    end = len(lines)
    while end > least and not lines[end - 1]:
        end -= 1
    return list(lines[:end])


def check_aligned(name: str, count: int, other: str, expected: int, advice: str = "") -> None:
    if count != expected:
        raise InputError(
            f"{name} has {counted(count, 'line')}, and {other} has {expected:,}.\n"
            + (advice or f"Line {min(count, expected) + 1} has no counterpart. Make them match.")
        )


def in_order_of(side: Side, ids: Sequence[SegmentId] | None, other: str) -> Side:
    """WMT's files can list the same documents in different orders."""
    if not (ids and side.segment_ids) or len(set(side.segment_ids)) < len(side.segment_ids):
        return side
    by_id = dict(zip(side.segment_ids, side.lines, strict=True))
    if missing := next((segment for segment in ids if segment not in by_id), None):
        raise InputError(
            f"{side.where} lacks segment {missing[1]} of the document {missing[0]}, which {other} "
            "has.\nGive files of the same test set."
        )
    return replace(side, lines=[by_id[segment] for segment in ids], segment_ids=list(ids))


def aligned(sides: Sequence[Side]) -> list[Side]:
    """All with as many lines as the first. Blank lines at the end do not count against that."""
    first = sides[0]
    count, found = len(trimmed(first.lines)), []
    for side in (in_order_of(side, first.segment_ids, first.where) for side in sides):
        lines = trimmed(side.lines, count)
        check_aligned(side.where, len(lines), first.where, count)
        found.append(replace(side, lines=lines + first.lines[count:]))
    return found
