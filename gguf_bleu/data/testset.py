"""Aligned sentences, and the one place where every reader's rows are checked."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import filterfalse
from typing import Literal, NamedTuple, Self

from gguf_bleu import storage
from gguf_bleu.data.languages import Pair
from gguf_bleu.errors import InputError
from gguf_bleu.text import counted, one_line

MAX_PAIRS = 1_000_000
MAX_CHARACTERS = 20_000
_CANARY = re.compile(r"(?i:canary) GUID:? [0-9a-fA-F]{8}-")
References = Literal["human", "machine", "model-written", "unknown", "sampled", "none"]
"""The last two are for text without references. It has `none` if the metric needs none."""
Columns = list[list[str]]
"""The sources, then each set of references."""
Gaps = Mapping[int, str]
"""The lines that are no pair, by their number from 0, with what a file of translations has there."""
_OFFICIAL_NAME = re.compile(r"newstest|\bdevtest\b|_[A-Z][a-z]{3}\b")


class Table(NamedTuple):
    columns: Columns
    pair: Pair | None = None
    """The languages that the file itself names."""
    untranslated: int = 0
    documents: list[str] | None = None
    notes: Sequence[str] = ()
    keys: list[str] | None = None
    without_reference: Sequence[str] = ()
    """The sources that the columns lack for want of a translation."""


def is_canary(line: str) -> bool:
    """A line by which a published set can be found in training data. It is no sentence."""
    return "GUID" in line and bool(_CANARY.search(line))


def with_gaps(lines: Sequence[str], gaps: Gaps) -> list[str]:
    rest = iter(lines)
    return [gaps[n] if n in gaps else next(rest) for n in range(len(lines) + len(gaps))]


def scored_lines(
    texts: Sequence[str | None], shots: int, limit: int | None, shown: Iterable[str] = ()
) -> tuple[range, list[int]]:
    """The lines that a file of translations covers, and those of them that are scored.

    A text is None where a line is no pair. The first `shots` pairs are examples. A pair that
    repeats one of them, or one of `shown`, is not scored, since the prompt holds its answer.
    """
    pairs = [n for n, text in enumerate(texts) if text is not None]
    examples = {*shown, *(texts[n] for n in pairs[:shots])}
    scored = [n for n in pairs[shots:] if texts[n] not in examples]
    start = pairs[:shots][-1] + 1 if pairs[:shots] else 0
    is_cut = limit is not None and limit < len(scored)
    scored = scored[:limit]
    return range(start, scored[-1] + 1 if is_cut else len(texts)), scored


def limit_notes(name: str, limit: int | None, count: int) -> list[str]:
    if limit is None or limit <= count:
        return []
    return [f"--limit is {limit:,}, but {name} has only {counted(count, 'sentence')} to score."]


@dataclass(frozen=True)
class TestSet:
    __test__ = False  # not for pytest to collect

    sources: list[str] = field(repr=False)
    """Empty if translations are scored without them."""
    references: list[list[str]] = field(repr=False)
    """A list for each set of them."""
    documents: list[str] | None = field(default=None, repr=False)
    """Each pair's, where the set names them."""
    pair: str | None = None
    """The languages, as in en-de. Only translations that were made elsewhere can do without."""
    name: str = ""
    kind: References = "unknown"
    held_out: int = 0
    """How many pairs of the whole set come before these."""
    article: bool = False
    """It is, or is cut from, the article's own test set."""
    at_random: bool = False
    """Its sentences are drawn from the whole set, as in a search."""
    gaps: Gaps = field(default_factory=dict, compare=False)
    notes: tuple[str, ...] = field(default=(), compare=False)
    """What was left out in reading it."""
    keys: list[str] | None = field(default=None, compare=False)
    """Each pair's, in a catalog. A run stores neither these, nor `gaps`, `notes` or the following."""
    without_reference: Sequence[str] = field(default=(), compare=False, repr=False)
    """The sources in its file that have no translation, and so are not among its pairs."""
    given_references: list[str] | None = field(default=None, repr=False)
    """If its references are sampled because its file has too few: those, and blanks for the rest."""

    @classmethod
    def lacking_references(cls, sources: list[str], name: str, pair: str | None) -> Self:
        """Its references are blank until they have been sampled."""
        return cls(sources, [[""] * len(sources)], name=name, pair=pair, kind="sampled")

    @property
    def lacks_references(self) -> bool:
        return self.kind in ("sampled", "none")

    @property
    def has_untranslated(self) -> bool:
        return self.lacks_references or bool(self.without_reference)

    @cached_property
    def languages(self) -> Pair:
        assert self.pair
        return Pair.parse(self.pair)

    @property
    def count(self) -> int:
        return len(self.references[0])

    @property
    def rows(self) -> Iterator[tuple[str, ...]]:
        """Each sentence's source and references. Sampled ones do not make it another sentence."""
        references = [] if self.lacks_references else self.references
        return zip(*filter(None, [self.sources, *references]), strict=True)

    @cached_property
    def _first_places(self) -> list[int]:
        """For each pair, the place where it first occurs."""
        places: dict[tuple[str, ...], int] = {}
        return [places.setdefault(row, n) for n, row in enumerate(self.rows)]

    @cached_property
    def distinct(self) -> int:
        return len(set(self._first_places))

    @cached_property
    def groups(self) -> list[int]:
        """Numbers from 0 up, shared by the repeats of a pair and by the sentences of a document."""
        documents, keys = self.documents or (), list[str | int](self._first_places)
        if len(set(documents)) > 1:
            keys = [documents[n] or n for n in self._first_places]
        numbers: dict[str | int, int] = {}
        return [numbers.setdefault(key, len(numbers)) for key in keys]

    def part(self, shots: int, limit: int | None = None, shown: Iterable[str] = ()) -> Self:
        """The pairs to score, when its first pairs and the sources `shown` are examples."""
        return self._part(shots, limit, shown, "Left out for repeating an example")

    def without(self, calibration: Iterable[str], limit: int | None) -> Self:
        """The pairs to score, when files are calibrated on those sources."""
        part = self._part(0, limit, calibration, "Held out for calibration, and not scored")
        return replace(part, held_out=self.held_out)

    def _part(self, shots: int, limit: int | None, shown: Iterable[str], reason: str) -> Self:
        lines = with_gaps(self.sources, self.gaps)
        texts = [None if n in self.gaps else text for n, text in enumerate(lines)]
        covered, scored = scored_lines(texts, shots, limit, shown)
        unscored = list(filterfalse(set(scored).__contains__, covered))
        gaps = sorted(self.gaps)
        notes = self.notes
        if repeats := sum(n not in self.gaps for n in unscored):
            notes += (f"{reason}: {counted(repeats, 'pair')}.",)
        return replace(
            self.select([n - bisect_left(gaps, n) for n in scored]),
            held_out=shots,
            gaps={n - covered.start: self.gaps.get(n, "") for n in unscored},
            notes=(*notes, *limit_notes(self.name, limit, len(scored))),
        )

    def select(self, numbers: Sequence[int]) -> Self:
        return replace(
            self,
            sources=self.sources and [self.sources[n] for n in numbers],
            references=[[column[n] for n in numbers] for column in self.references],
            documents=self.documents and [self.documents[n] for n in numbers],
            keys=self.keys and [self.keys[n] for n in numbers],
            given_references=self.given_references and [self.given_references[n] for n in numbers],
        )

    def head(self, count: int) -> Self:
        return self.select(range(count))

    def digest(self) -> str:
        references = self.given_references if self.lacks_references else self.references
        return storage.digest([self.sources, references])


def is_official(name: str, kind: References) -> bool:
    """A published set, by its name or its files' names."""
    return kind in ("human", "machine") or bool(_OFFICIAL_NAME.search(name))


def composed(lines: list[str], official: bool) -> list[str]:
    """In Unicode's composed form, if the text was saved in another.

    Published scores are of an official set as it is, stray characters and all. So that is
    composed only if it is wholly decomposed.
    """
    if official and not all(unicodedata.is_normalized("NFD", line) for line in lines):
        return lines
    return [unicodedata.normalize("NFC", line) for line in lines]


def check_size(length: int, where: str, unit: str, number: int) -> None:
    if length > MAX_CHARACTERS:
        raise InputError(
            f"{where}, {unit} {number} has {length:,} characters, and the limit is "
            f"{MAX_CHARACTERS:,}.\nSplit the text into sentences or paragraphs."
        )


def too_many(where: str) -> InputError:
    return InputError(f"{where} has more than {MAX_PAIRS:,} rows.\nGive a part of it.")


def cell_text(cell: object) -> str | None:
    """None if it is no text."""
    if isinstance(cell, str):
        if cell.isprintable():  # nearly always, and many times quicker to tell
            return cell.strip()
        return one_line(cell.encode(errors="replace").decode())
    if isinstance(cell, int | float) and not isinstance(cell, bool):
        return "" if cell != cell else str(cell)
    return "" if cell is None else None


def collect(
    rows: Iterable[tuple[int, Sequence[object]]],
    names: Sequence[str],
    unit: str,
    allows_untranslated: bool = True,
) -> Table:
    """Gather numbered rows. `names` say where each cell is from. Wholly blank rows are skipped.

    A row that lacks a side is untranslated, whichever way its pair is read. Where that is not
    allowed, as in text files, the references after the first may still have blank lines.
    A cell beyond those that `names` are for names the row's document.
    """
    columns: Columns = [[] for _ in names]
    documents = []
    untranslated, without_reference = 0, []
    for number, cells in rows:
        texts = [cell_text(cell) for cell in cells]
        document = (texts.pop() or "") if len(texts) > len(names) else None
        if texts.count("") == len(texts):
            continue
        if allows_untranslated and (texts[0] == "" or texts.count("") == len(texts) - 1):
            untranslated += 1
            if source := texts[0]:
                check_size(len(source), names[0], unit, number)
                without_reference.append(source)
            if untranslated > MAX_PAIRS:
                raise too_many(names[0])
            continue
        for column, name, text, cell in zip(columns, names, texts, cells, strict=False):
            if text is None:
                raise InputError(
                    f"{name}, {unit} {number} holds a {type(cell).__name__}, not text.\n"
                    "Store it as text."
                )
            if not text and (allows_untranslated or name in names[:2]):
                raise InputError(
                    f"{name}, {unit} {number} is empty, and its counterpart is not.\n"
                    "Fill it in, or remove the pair."
                )
            check_size(len(text), name, unit, number)
            column.append(text)
        if document is not None:
            documents.append(document)
        if len(columns[0]) > MAX_PAIRS:
            raise too_many(names[0])
    if not (columns[0] or without_reference):
        empty = (
            f"No row has both {names[0]} and {names[1]}"
            if untranslated and names[1:]
            else f"{names[0]} has no sentences"
        )
        raise InputError(f"{empty}.\nCheck that it is the right file.")
    return Table(
        columns, None, untranslated, documents or None, without_reference=without_reference
    )
