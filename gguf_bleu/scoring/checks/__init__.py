"""Faults that a score hardly shows, found without a model."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import NamedTuple

from gguf_bleu import storage
from gguf_bleu.scoring.checks import markup, numbers, placeholders, prose
from gguf_bleu.scoring.metrics import Corpus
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
Failed = Mapping[int, tuple[str, ...]]
"""The checks that each broken output fails, by its sentence's number."""
_HAS_MARKUP = re.compile(r"[%{<]|://|www\.")
_RISK = 0.005  # for each check, since there are several, and a search looks often


def _prose(text: str) -> str:
    return placeholders.removed(markup.URL.sub(" ", markup.TAG.sub(" ", text)))


def _markup_faults(source: str, text: str) -> Iterator[str]:
    if not placeholders.are_kept(markup.URL.sub(" ", source), markup.URL.sub(" ", text)):
        yield "placeholder"
    if not markup.keeps_tags(source, text):
        yield "tag"
    if not markup.keeps_urls(source, text):
        yield "url"


class _Source:
    """What the checks need of a source, worked out once for all its translations."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.has_markup = _HAS_MARKUP.search(text) is not None
        self.prose = _prose(text) if self.has_markup else text
        self.words = set(words(self.prose))
        self.numbers = numbers.as_written(self.prose)


class Checker:
    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus
        self._key = storage.digest([corpus.sources, corpus.references[0]])

    @cached_property
    def vocabulary(self) -> prose.Vocabulary:
        return prose.Vocabulary(self.corpus.references[0], self.corpus.sources or ())

    def failed(self, translations: Sequence[str], cut: Collection[int] = ()) -> Failed:
        return self.failed_by_each([translations], [cut])[0]

    def failed_by_each(
        self, systems: Sequence[Sequence[str]], cuts: Sequence[Collection[int]]
    ) -> list[Failed]:
        """The systems have equally many translations."""
        keys = [[self._key, storage.digest(list(lines))] for lines in systems]
        stored = [storage.recall("checks", key) for key in keys]
        if missing := [n for n, own in enumerate(stored) if own is None]:
            for n, own in zip(missing, self._checked([systems[n] for n in missing]), strict=True):
                stored[n] = list(own.items())
                storage.remember("checks", keys[n], stored[n])
        return [
            _with_cut({n: tuple(faults) for n, faults in own}, cut, len(systems[0]))
            for own, cut in zip(stored, cuts, strict=True)
        ]

    def _checked(self, systems: Sequence[Sequence[str]]) -> Sequence[Failed]:
        """An output that several systems share is checked once."""
        found: list[dict[int, tuple[str, ...]]] = [{} for _ in systems]
        sources = map(_Source, self.corpus.sources or repeat(""))
        for n, (source, *texts) in enumerate(zip(sources, *systems, strict=False)):
            faults = {text: tuple(self._faults(source, text)) for text in set(texts)}
            for own, text in zip(found, texts, strict=True):
                if faults[text]:
                    own[n] = faults[text]
        return found

    def _faults(self, source: _Source, text: str) -> Iterator[str]:
        if not (own_words := words(text)):
            yield "empty"
            return
        if source.has_markup:
            yield from _markup_faults(source.text, text)
            if placeholders.has_choice(source.text):  # its branches repeat, between keywords
                return
            text = _prose(text)
            own_words = words(text)
        if own_words and prose.loops(text, own_words, source.prose):
            yield "loop"
        if prose.copies(own_words, source.words):
            yield "untranslated"
        elif self.vocabulary.lacks(own_words):
            yield "language"
        is_rewritten = source.numbers and not source.numbers <= numbers.as_written(text)
        if is_rewritten and not numbers.are_kept(source.prose, text):
            yield "number"


def _with_cut(failed: Failed, cut: Collection[int], count: int) -> Failed:
    return {**failed, **{n: ("cut", *failed.get(n, ())) for n in cut if n < count}}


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


def clearly_more(found: Mapping[str, Tally]) -> list[str]:
    return [check for check, tally in found.items() if tally.is_clearly_more]


def tallies(own: Failed, baseline: Failed, groups: Sequence[int]) -> dict[str, Tally]:
    """For each check that either system fails, and for any. A group is one piece of evidence."""
    found = {}
    for check in (*CHECKS, ANY):
        ours, theirs = (
            {n for n, checks in failed.items() if check in checks or check == ANY}
            for failed in (own, baseline)
        )
        balance = Counter(groups[n] for n in ours)
        balance.subtract(groups[n] for n in theirs)
        worse, better = sum(n > 0 for n in balance.values()), sum(n < 0 for n in balance.values())
        if ours or theirs:
            more, fewer = len(ours - theirs), len(theirs - ours)
            found[check] = Tally(len(ours), more, fewer, _is_clear(worse, better))
    return found
