"""Faults that a score hardly shows, found without a model."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, repeat
from typing import NamedTuple

from gguf_bleu import storage
from gguf_bleu.data import placeholders as syntax
from gguf_bleu.data.testset import TestSet
from gguf_bleu.scoring.checks import amounts, icu, markup, notation, numerals, placeholders, prose
from gguf_bleu.text import words


class Check(NamedTuple):
    title: str
    fault: str
    """What the outputs that fail it do."""


CHECKS = {
    "empty": Check("empty", "are empty"),
    "cut": Check("cut", "are cut at the token limit"),
    "loop": Check("looping", "loop"),
    "untranslated": Check("untranslated", "are left untranslated"),
    "language": Check("wrong language", "are in another language"),
    "number": Check("wrong number", "lose or change a number"),
    "placeholder": Check("wrong placeholder", "lose or change a placeholder"),
    "tag": Check("wrong tag", "lose or change a tag"),
    "url": Check("wrong URL", "lose or change a URL"),
}
ANY = "any"
Faults = Mapping[int, Mapping[str, str]]
"""By the number of each broken output: the checks that it fails, each with what is wrong."""
_MAY_HAVE_MARKUP = re.compile(r"[%{<$\]]|:[\w/]|www\.")
_MOST_DETAILS = 5
_RISK = 0.005  # for each check, since there are several, and a search looks often


class _Source:
    """What the checks need of a source, worked out once for all its translations."""

    def __init__(self, text: str, source_notation: notation.Notation) -> None:
        self.text = self.prose = text
        self.placeholders: list[str] = []
        self.may_have_markup = _MAY_HAVE_MARKUP.search(text) is not None
        if self.may_have_markup:
            percent_first = source_notation.puts_percent_first
            self.placeholders = placeholders.of_source(markup.without(text), percent_first)
            self.prose = syntax.without(
                markup.without(markup.without_tags(text)), self.placeholders
            )
        self.words = set(words(self.prose))
        self.bare_numbers = numerals.bare_numbers(self.prose, source_notation)
        """Empty if it has no digits."""


class Checker:
    def __init__(self, test_set: TestSet) -> None:
        self.test_set = test_set
        self._key = storage.digest([test_set.sources, test_set.references[0], str(test_set.pair)])

    @cached_property
    def vocabulary(self) -> prose.Vocabulary:
        return prose.Vocabulary(self.test_set.references[0], self.test_set.sources or ())

    @cached_property
    def _source_notation(self) -> notation.Notation:
        return notation.of(self.test_set.languages.source if self.test_set.pair else None)

    @cached_property
    def _notation(self) -> notation.Notation:
        return notation.of(self.test_set.languages.target if self.test_set.pair else None)

    def faults(self, translations: Sequence[str], cut: Collection[int] = ()) -> Faults:
        return self.faults_of_each([translations], [cut])[0]

    def faults_of_each(
        self, systems: Sequence[Sequence[str]], cuts: Sequence[Collection[int]]
    ) -> list[Faults]:
        """The systems have equally many translations."""
        keys = [[self._key, storage.digest(list(lines))] for lines in systems]
        stored = [storage.recall("faults", key) for key in keys]
        if missing := [n for n, faults in enumerate(stored) if faults is None]:
            checked = self._checked([systems[n] for n in missing])
            for n, faults in zip(missing, checked, strict=True):
                stored[n] = list(faults.items())
                storage.remember("faults", keys[n], stored[n])
        return [
            _with_cut(dict(faults), cut, len(systems[0]))
            for faults, cut in zip(stored, cuts, strict=True)
        ]

    def _checked(self, systems: Sequence[Sequence[str]]) -> Sequence[Faults]:
        """An output that several systems share is checked once."""
        found: list[dict[int, dict[str, str]]] = [{} for _ in systems]
        sources: Iterable[_Source | None] = repeat(None)
        if self.test_set.sources:
            sources = (_Source(text, self._source_notation) for text in self.test_set.sources)
        for n, (source, *texts) in enumerate(zip(sources, *systems, strict=False)):
            by_text = {text: self._of_output(source, text) for text in set(texts)}
            for faults, text in zip(found, texts, strict=True):
                if by_text[text]:
                    faults[n] = by_text[text]
        return found

    def _of_output(self, source: _Source | None, text: str) -> dict[str, str]:
        if not text.strip():
            return {"empty": "has no text"}
        if not source:
            return dict(self._of_prose(text, "", set()))
        faults = {}
        if source.may_have_markup or _MAY_HAVE_MARKUP.search(text):
            faults = self._of_markup(source, text)
            if icu.has_choice(source.text):  # its branches repeat, between keywords
                return faults
            text = self._prose_of_output(source, text)
        if prose.lacks_words(text, source.prose, source.prose != source.text):
            return {"empty": "has no words"} | faults
        faults.update(self._of_prose(text, source.prose, source.words))
        if not self._has_same_bare_numbers(source, text):
            wrong = amounts.faults(source.prose, text, self._source_notation, self._notation)
            faults |= _described({"number": wrong})
        return faults

    def _of_markup(self, source: _Source, text: str) -> dict[str, str]:
        original, translation = markup.without(source.text), markup.without(text)
        percent_first = self._notation.puts_percent_first
        wrong = placeholders.faults(original, source.placeholders, translation, percent_first)
        return _described(
            {
                "placeholder": wrong,
                "tag": markup.tag_faults(source.text, text),
                "url": markup.url_faults(source.text, text),
            }
        )

    def _prose_of_output(self, source: _Source, text: str) -> str:
        """%5 and $1 are amounts, unless the source has them as placeholders."""
        text = markup.without(markup.without_tags(text))
        found = (p for p in syntax.find(text) if p in source.placeholders or not p[1:].isdigit())
        return syntax.without(text, list(found))

    def _of_prose(
        self, text: str, source: str, source_words: set[str]
    ) -> Iterator[tuple[str, str]]:
        text_words = words(text)
        if text_words and prose.loops(text, text_words, source):
            yield "loop", "repeats itself"
        if prose.copies(text_words, source_words):
            yield "untranslated", "copies its source"
        elif self.vocabulary.lacks(text_words):
            yield "language", "has hardly any words of the references' language"

    def _has_same_bare_numbers(self, source: _Source, text: str) -> bool:
        """Most outputs do, and need no closer look."""
        if not source.bare_numbers:
            return source.bare_numbers is not None
        return source.bare_numbers <= (numerals.bare_numbers(text, self._notation) or set())


def _described(found: Mapping[str, Iterable[str]]) -> dict[str, str]:
    """The checks that have found something, each with its first few findings."""
    details = {
        check: list(dict.fromkeys(islice(texts, _MOST_DETAILS))) for check, texts in found.items()
    }
    return {check: "; ".join(texts) for check, texts in details.items() if texts}


def _with_cut(faults: Faults, cut: Collection[int], count: int) -> Faults:
    ended = {"cut": "was cut at the token limit"}
    return {**faults, **{n: {**ended, **faults.get(n, {})} for n in cut if n < count}}


@dataclass(frozen=True)
class Tally:
    """One check, on one system's outputs."""

    count: int
    more: int = 0
    """Sentences on which it fails, and the baseline does not."""
    fewer: int = 0
    is_clearly_more: bool = False


def _is_clear(worse: int, better: int) -> bool:
    """By the sign test."""
    total = worse + better
    if worse <= better:
        return False
    log_orders = math.lgamma(total + 1) - total * math.log(2)
    chances = (
        math.exp(log_orders - math.lgamma(n + 1) - math.lgamma(total - n + 1))
        for n in range(better + 1)
    )
    return sum(chances) < _RISK


def clearly_more(found: Mapping[str, Tally]) -> tuple[str, ...]:
    return tuple(check for check, tally in found.items() if tally.is_clearly_more)


def tallies(faults: Faults, baseline: Faults, groups: Sequence[int]) -> dict[str, Tally]:
    """For each check that either system fails, and for any. A group is one piece of evidence."""
    found = {}
    for check in (*CHECKS, ANY):
        ours, theirs = (
            {n for n, checks in failed.items() if check in checks or check == ANY}
            for failed in (faults, baseline)
        )
        balance = Counter(groups[n] for n in ours)
        balance.subtract(groups[n] for n in theirs)
        worse, better = sum(n > 0 for n in balance.values()), sum(n < 0 for n in balance.values())
        if ours or theirs:
            more, fewer = len(ours - theirs), len(theirs - ours)
            found[check] = Tally(len(ours), more, fewer, _is_clear(worse, better))
    return found
