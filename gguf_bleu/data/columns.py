"""Which column is the source, and which are references."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from gguf_bleu.data.languages import DEFAULT_PAIR, Language, Pair
from gguf_bleu.errors import InputError
from gguf_bleu.text import listed

_SUFFIX = r"( ?(text|sentence))?"
_SOURCE = re.compile(f"(source|src|original){_SUFFIX}")
# In order of trust: beside a "reference", a "translation" is some system's output.
_REFERENCES = [
    re.compile(f"({words}){_SUFFIX}( ?(\\d+|[a-d]))?")
    for words in ("reference|ref|reference translation", "target|tgt|trg", "translation")
]
_TEXTS = {"text", "sentence"}
_DOCUMENT = re.compile("doc(ument)?[ -]?(id|name)?")
_NOT_LANGUAGES = ("id", "no", "nr", "mt", "to", "doc", "tag", "num", "lang")


@dataclass(frozen=True)
class ColumnOptions:
    """What the user said about the columns."""

    pair: Pair | None = None
    source: str | None = None
    references: tuple[str, ...] = ()
    backwards: bool = False
    """The column called source is in the target language."""
    source_only: bool = False
    """No reference column is wanted."""

    @property
    def by_number(self) -> bool:
        return bool(self.source and (self.references or self.source_only)) and all(
            str(name).isdecimal() for name in (self.source, *self.references)
        )


@dataclass(frozen=True)
class FoundColumns:
    indices: list[int]
    """The source's, then each reference's."""
    pair: Pair | None
    """The languages that the columns are named after."""
    document: int | None = None
    """The column that names each pair's document."""

    @property
    def read(self) -> list[int]:
        return self.indices if self.document is None else [*self.indices, self.document]


def _plain(name: object) -> str:
    return " ".join(re.split(r"[\s_]+", str("" if name is None else name).strip())).casefold()


def _language(name: object, asked: ColumnOptions) -> Language | None:
    text = re.sub(
        r"(?i)^(translation\.|(sentence|text)[ _])|[ _](sentence|text)$", "", str(name).strip()
    )
    meant = asked.pair and text.casefold() in (str(language) for language in asked.pair)
    if meant:
        return Language.parse(text, certain=True)
    return None if text.casefold() in _NOT_LANGUAGES else Language.named(text)


def _closest(language: Language, columns: list[Language | None]) -> list[int]:
    likeness = [language.likeness(column) for column in columns]
    return [n for n, value in enumerate(likeness) if value and value == max(likeness)]


def _given(name: str, names: list[str]) -> list[int]:
    if name.isdecimal() and _plain(name) not in names:
        return [int(name) - 1] if 0 < int(name) <= len(names) else []
    return [
        n
        for n, header in enumerate(names)
        if _plain(name) in (header, header.removeprefix("translation."))
    ]


def _find_source(
    names: list[str], languages: list[Language | None], asked: ColumnOptions
) -> FoundColumns | None:
    if asked.source:
        found = _given(asked.source, names)
    else:
        by_language = _closest(asked.pair.source, languages) if asked.pair else []
        texts = [n for n, name in enumerate(names) if name in _TEXTS]
        found = (
            by_language or texts or [n for n, name in enumerate(names) if _SOURCE.fullmatch(name)]
        )
    return FoundColumns(found, None) if len(found) == 1 else None


def find(header: Sequence[object], asked: ColumnOptions) -> FoundColumns | None:
    """None if this row does not make it clear, or is no header at all."""
    names = [_plain(name) for name in header]
    languages = [_language(name, asked) if name else None for name in header]
    if asked.source_only:
        return _find_source(names, languages, asked)
    pair, present = asked.pair, [language for language in languages if language]
    if pair is None and all(_closest(language, languages) for language in DEFAULT_PAIR):
        pair = DEFAULT_PAIR
    elif pair is None and len(present) == 2:
        pair = Pair(*present)
    sources, references = [_closest(language, languages) for language in pair] if pair else ([], [])
    if not (sources and references):
        sources = [n for n, name in enumerate(names) if _SOURCE.fullmatch(name)] or sources
        usual = [
            [n for n, name in enumerate(names) if kind.fullmatch(name)] for kind in _REFERENCES
        ]
        references = next(filter(None, usual), references)
        # "Ref" may be an id beside a target, and "source" a provenance beside a text.
        references = [] if usual[0] and usual[1] else references
        sources = [] if _TEXTS & set(names) else sources
        if asked.backwards:
            sources, references = references[:1], sources
    if len({names[n] for n in references}) < len(references):
        references = []
    if asked.source:
        sources = _given(asked.source, names)
    if asked.references:
        found = [_given(name, names) for name in asked.references]
        references = [n for (n,) in found] if all(len(f) == 1 for f in found) else []
    if len(sources) != 1 or not references or sources[0] in references:
        return None
    source, target = languages[sources[0]], languages[references[0]]
    named = Pair(source, target) if source and target else None
    document = next((n for n, name in enumerate(names) if _DOCUMENT.fullmatch(name)), None)
    return FoundColumns([*sources, *references], named, document)


def unclear(where: str, header: Sequence[object], asked: ColumnOptions) -> InputError:
    if not any(header):
        return InputError(f"{where} has no sentences.\nCheck that it is the right file.")
    names = listed(f"{n} {str(name or '')[:30]!r}" for n, name in enumerate(header, 1))
    given = filter(None, (asked.source, *asked.references))
    if absent := [name for name in given if not _given(name, list(map(_plain, header)))]:
        return InputError(f"{where} has no column {absent[0]}.\nIts columns are: {names}.")
    if asked.source_only:
        return InputError(
            f"It is unclear which column of {where} to translate. They are: {names}.\n"
            "Give --source-column (by number if there is no header)."
        )
    by_pair = "" if asked.pair else "--pair if they are languages, or else "
    return InputError(
        f"It is unclear which columns of {where} to use. They are: {names}.\n"
        f"Give {by_pair}--source-column and --reference-column (by number if there is no header). "
        "Plain text, or a table with no translations, goes into --source."
    )
