"""From the options that name a test set to the set itself."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gguf_bleu import storage
from gguf_bleu.data import (
    catalogs,
    file_names,
    formats,
    known,
    pairing,
    sacre,
    sides,
    subtitles,
    tables,
    untranslated,
    wmt,
)
from gguf_bleu.data.catalogs.catalog import SINGULAR, SOURCE
from gguf_bleu.data.columns import ColumnOptions
from gguf_bleu.data.files import DataFile
from gguf_bleu.data.formats import Format
from gguf_bleu.data.languages import DEFAULT_PAIR, Pair
from gguf_bleu.data.sides import Given, Side
from gguf_bleu.data.testset import (
    MAX_PAIRS,
    References,
    Table,
    TestSet,
    collect,
    composed,
    is_canary,
    is_official,
    too_many,
    with_gaps,
)
from gguf_bleu.errors import InputError
from gguf_bleu.text import listed, nearest

SAMPLE = "sample"


@dataclass(frozen=True)
class DataOptions:
    data: str | None = None
    split: str | None = None
    pair: str | None = None
    source: Given | None = None
    references: Sequence[Given] = ()
    source_column: str | None = None
    reference_columns: Sequence[str] = ()
    encoding: str | None = None
    force: bool = False

    @property
    def columns(self) -> ColumnOptions:
        pair = Pair.parse(self.pair) if self.pair else None
        return ColumnOptions(pair, self.source_column, tuple(self.reference_columns))

    @property
    def reading(self) -> sides.ReadOptions:
        return sides.ReadOptions(self.encoding, self.force, self.columns.pair)

    @property
    def is_named(self) -> bool:
        """A short name means the same in every folder. `./mlqe` is the way to a folder of that name."""
        name = self.data or known.DEFAULT
        return name == SAMPLE or name.partition(":")[0].lower() in known.SETS

    @property
    def paths(self) -> list[Path]:
        """The user's files and folders that it may read."""
        found = [given for given in (self.source, *self.references) if isinstance(given, Path)]
        if self.data and not self.is_named:
            name = os.path.expanduser(self.data)
            found.append(Path(name if os.path.exists(name) else name.rpartition(":")[0] or name))
        return found

    def check_consistency(
        self, pair: Pair | None, source: Side | None, references: Sequence[Side]
    ) -> None:
        if not self.force and (pair or source):
            from gguf_bleu.data import consistency

            consistency.check(pair, source, references)


def _unclear_languages(name: str) -> InputError:
    """A wrong guess would put the wrong language into every prompt."""
    return InputError(f"The languages of {name} are not clear.\nName them, as in --pair en-de.")


def _finish(
    name: str, table: Table, pair: Pair | None, kind: References, blank: Sequence[int] = ()
) -> TestSet:
    """`blank` are the lines of its files that the table lacks."""
    if not table.columns[0]:
        unpaired = list(table.without_reference)
        table, kind = Table([unpaired, [""] * len(unpaired)], notes=table.notes), "sampled"
    sources, *references = table.columns
    found = TestSet(sources, references, name=name, kind=kind)
    if len(sources) == 1000 and (mlqe_pair := known.MLQE_DIGESTS.get(found.digest()[:16])):
        pair = pair or Pair.parse(mlqe_pair)
        found = replace(found, kind="machine", article=mlqe_pair == str(DEFAULT_PAIR))
    if pair is None:
        raise _unclear_languages(name)
    lines = with_gaps(sources, dict.fromkeys(blank, ""))
    gaps = {n: line for n, line in enumerate(lines) if not line or is_canary(line)}
    kept = [n for n, source in enumerate(sources) if not is_canary(source)]
    official = is_official(name, found.kind)
    sources, *references = (composed([c[n] for n in kept], official) for c in table.columns)
    note = f"Left out as untranslated: {table.untranslated:,} of the entries in {name}."
    notes = (*table.notes, *([note] if table.untranslated else []))
    return replace(
        found,
        pair=str(pair),
        sources=sources,
        references=references,
        documents=table.documents and [table.documents[n] for n in kept],
        keys=table.keys and [table.keys[n] for n in kept],
        without_reference=composed(list(table.without_reference), official),
        gaps=gaps,
        notes=notes,
    )


def matched(given: Sequence[Side], force: bool) -> pairing.Paired:
    """The sides line for line."""
    if not any(map(pairing.is_needed, given)):
        return pairing.Paired(sides.aligned(given), [0] * len(given))
    return pairing.pair(given, force=force)


def _from_source(given: Given, options: DataOptions) -> TestSet:
    name = given.name
    if not (pair := options.columns.pair or file_names.pair(Path(name))):
        raise _unclear_languages(name)
    reading = replace(options.reading, pair=pair)
    source, notes = untranslated.read(
        given, pair.source, replace(options.columns, pair=pair), reading
    )
    if not (sentences := list(filter(None, source.lines))):
        raise InputError(f"{source.where} has no sentences.\nCheck that it is the right file.")
    if len(sentences) > MAX_PAIRS:
        raise too_many(source.where)
    ids = zip(source.segment_ids or (), source.lines, strict=False)
    documents = [document for (document, _), line in ids if line] or None
    table = Table([sentences, [""] * len(sentences)], documents=documents, notes=notes)
    blank = [n for n, line in enumerate(source.lines) if not (line or source.keys)]
    options.check_consistency(pair, source, [])
    return _finish(name, table, pair, "sampled", blank)


def _from_sides(given: Sequence[Side], options: DataOptions) -> TestSet:
    paired = matched(given, options.force)
    source, *references = every = paired.sides
    rows = list(zip(*(side.lines for side in every), strict=True))
    names = [side.where for side in every]
    table = collect(enumerate(rows, 1), names, "line", allows_untranslated=False)
    table = table._replace(notes=paired.notes, without_reference=paired.without_partner)
    if ids := next((side.segment_ids for side in every if side.segment_ids), None):
        documents = [document for (document, _), row in zip(ids, rows, strict=False) if any(row)]
        table = table._replace(documents=documents)
    first, second = source.language, references[0].language
    named = Pair(first, second) if first and second else file_names.pair(Path(source.name))
    blank = [n for n, row in enumerate(rows) if not any(row)]
    found = _finish(source.name, table, options.columns.pair or named, "unknown", blank)
    options.check_consistency(found.languages, source, references)
    return found


def _from_table(name: str, table: Table, options: DataOptions) -> TestSet:
    """One of the user's own, which may contradict its pair."""
    found = _finish(name, table, options.columns.pair or table.pair, "unknown")
    source_language, target_language = table.pair or (None, None)
    source = Side(f"the source of {name}", found.sources, source_language)
    references = [Side(f"the reference of {name}", c, target_language) for c in found.references]
    options.check_consistency(found.languages, source, [] if found.lacks_references else references)
    return found


def _from_wmt(file: DataFile, texts: Sequence[wmt.Text], options: DataOptions) -> TestSet:
    if {text.role for text in texts} == {"src"}:
        return _from_source(sides.from_segments(file, texts, "src")[0], options)
    if not {"src", "ref"} <= {text.role for text in texts}:
        raise InputError(
            f"{file.path} holds one side of a test set.\nGive the sides as --source and --reference."
        )
    source = sides.from_segments(file, texts, "src")[0]
    references = sides.from_segments(file, texts, "ref")
    if pair := options.columns.pair:
        references = [
            side for side in references if pair.target.likeness(side.language)
        ] or references
    # As in sacreBLEU, a segment that has no reference is left out.
    first = references[0]
    ids = [id_ for id_, line in zip(first.segment_ids or (), first.lines, strict=True) if line]
    chosen = [sides.in_order_of(side, ids, first.where) for side in (source, *references)]
    return _from_sides(chosen, options)


def _needs_partner(path: Path, problem: str) -> InputError:
    return InputError(
        f"{path} {problem}.\n"
        "Give the source language's file as --source, and any translated one as --reference."
    )


def _table_of_catalog(file: DataFile, file_format: Format, options: DataOptions) -> Table:
    catalog, pair = catalogs.read(file, file_format), options.columns.pair
    if len(catalog.codes) == 1:
        raise _needs_partner(
            file.path, f"has only one language, as is usual in {file_format.value}"
        )
    keys_as_sources = 0 if options.force else len(catalog.keys_as_sources)
    if 2 * keys_as_sources > len(catalog.entries):
        raise _needs_partner(file.path, "has message keys in place of the source texts")
    both = zip(catalog.codes_of_pair(pair), pair or (None, None), strict=True)
    source, target = (sides.from_catalog(catalog, *side, options.force) for side in both)
    language = source.language
    if not language and catalog.codes[0] == SOURCE and file_format in (Format.PO, Format.QT):
        language = pair.source if pair else DEFAULT_PAIR.source  # by convention
    named = Pair(language, target.language) if language and target.language else None
    if not any(source.lines):
        raise InputError(f"{file.path} has no sentences.\nCheck that it is the right file.")
    if not any(target.lines):
        return Table([[], []], named, without_reference=list(filter(None, source.lines)))
    paired = pairing.pair([source, target])
    keys = paired.sides[0].keys or []
    translated = sum(not key.endswith(SINGULAR) for key in keys)
    note = f"Left out for having a key as their source: {keys_as_sources:,} of the entries."
    return Table(
        [side.lines for side in paired.sides],
        named,
        untranslated=max(0, len(catalog.entries) - translated - keys_as_sources),
        notes=[note] if keys_as_sources else [],
        keys=keys,
        without_reference=paired.without_partner,
    )


def _from_file(path: Path, options: DataOptions) -> TestSet:
    file = DataFile(path, options.encoding)
    file_format = formats.detect(file, options.columns)
    if file_format in (Format.WMT, Format.SGML):
        return _from_wmt(file, wmt.read(file, file_format), options)
    if file_format in subtitles.FORMATS:
        raise _needs_partner(path, f"holds {file_format.value} in one language")
    if file_format in catalogs.READERS:
        table = _table_of_catalog(file, file_format, options)
    else:
        table = tables.read(file, options.columns)
    return _from_table(path.name, table._replace(pair=table.pair or file_names.pair(path)), options)


def _from_sample(asked: ColumnOptions) -> TestSet:
    pair = asked.pair or DEFAULT_PAIR
    if {language.base for language in pair} != {"en", "de"}:
        raise InputError("The sample set is English and German only.\nUse --pair en-de or de-en.")
    table = tables.read(DataFile(Path(__file__).with_name("sample.tsv")), ColumnOptions(pair))
    return _finish("sample (model-written)", table, pair, "model-written")


def _from_datasets(name: str, options: DataOptions) -> TestSet:
    from gguf_bleu.data import hub

    place, config = name, None
    if not os.path.isdir(name) and ":" in name:
        place, config = name.rsplit(":", 1)
    is_local = os.path.isdir(place)
    entry = next((k for k in known.SETS.values() if k.id == place), None)
    split = options.split or (entry.split if entry else None)

    def read() -> list[object]:
        table = hub.read(place, config, split, options.columns)
        return [table.columns, table.pair and str(table.pair), *table[2:]]

    # Importing `datasets` takes longer than all the rest of a stored result. Only a set that is
    # settled, or whose files can be watched, is kept.
    watched = sorted(p for p in Path(place).rglob("[!.]*") if p.is_file()) if is_local else []
    key = [place, config, split, repr(options.columns), storage.stamp(watched)]
    stored: Any = storage.cached("data", key, read) if entry or is_local else read()
    table = Table(stored[0], Pair.parse(stored[1]) if stored[1] else None, *stored[2:])
    if not entry:
        return _from_table(Path(place).resolve().name if is_local else place, table, options)
    kind, pair = entry.kind, options.columns.pair or table.pair
    if entry == known.MLQE and pair and str(pair) not in known.MLQE_DIGESTS.values():
        kind = "human"  # backwards, the references are the original sentences
    return _finish(place, table, pair, kind)


def load_pairs(options: DataOptions, purpose: str) -> TestSet:
    """A set that must have references."""
    if (found := load(options)).lacks_references:
        raise InputError(
            f"{found.name} has no translations.\nGive a file that has some, {purpose}."
        )
    return found


def load(options: DataOptions) -> TestSet:
    if options.source or options.references:
        if options.data or not options.source:
            raise InputError("A test set is either --data, or --source with any --reference.")
        if not options.references:
            return _from_source(options.source, options)
        source = sides.read_source(options.source, options.reading)
        references = sides.read_all(options.references, "ref", options.reading)
        return _from_sides([source, *references], options)
    name, asked = options.data or known.DEFAULT, options.columns
    path = Path(os.path.expanduser(name))
    if name == SAMPLE:
        return _from_sample(asked)
    if options.is_named:
        short, colon, config = name.partition(":")
        return _from_datasets(known.SETS[short.lower()].id + colon + config, options)
    if os.path.exists(path) and not path.is_dir():
        return _from_file(path, options)
    if os.path.isdir(path) or os.path.isdir(str(path).rpartition(":")[0]):
        return _from_datasets(str(path), options)
    if name.startswith(sacre.PREFIX) or name in sacre.names():
        name, pair = name.removeprefix(sacre.PREFIX), asked.pair or DEFAULT_PAIR
        return _finish(sacre.PREFIX + name, sacre.read(name, pair), pair, "human")
    is_file_name = path.suffix.lower() in formats.ENDINGS
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+(:.+)?", name) and not is_file_name:
        return _from_datasets(name, options)
    names = [SAMPLE, *known.SETS]
    advice = nearest(name, names) or f"Give a path, a Hub id, or one of {listed(names)}."
    raise InputError(f"--data {name} is neither a file nor a known test set.\n{advice}")
