"""The sentences that changed most, with their word differences."""

import heapq
import re
from collections import Counter
from dataclasses import dataclass
from difflib import SequenceMatcher

from gguf_bleu.results.result import Result

PER_RUN = 100
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u9fff\uff00-\uffef"
_WORD = re.compile(rf"[{_UNSPACED}]\s*|[^\s{_UNSPACED}]+\s*")
Marked = list[tuple[str, bool]]
"""Stretches of a sentence, and whether each differs."""


@dataclass(frozen=True)
class Change:
    number: int
    source: str | None
    reference: str
    before: Marked
    after: Marked


@dataclass(frozen=True)
class Changes:
    before: str
    after: str
    count: int
    total: int
    shown: list[Change]


def _distance(before: str, after: str) -> int:
    a, b = (Counter(word.strip() for word in _WORD.findall(text)) for text in (before, after))
    return (a - b).total() + (b - a).total()


def _marked(before: str, after: str) -> tuple[Marked, Marked]:
    a, b = _WORD.findall(before), _WORD.findall(after)
    steps = SequenceMatcher(None, [w.strip() for w in a], [w.strip() for w in b]).get_opcodes()
    return (
        [("".join(a[i:j]), kind != "equal") for kind, i, j, _, _ in steps if j > i],
        [("".join(b[i:j]), kind != "equal") for kind, _, _, i, j in steps if j > i],
    )


def _changes(
    result: Result, names: tuple[str, str], before: list[str], after: list[str]
) -> Changes:
    sources, references = result.test_set.sources, result.test_set.references[0]
    differing = [n for n, text in enumerate(after) if text != before[n]]
    most = heapq.nlargest(PER_RUN, differing, key=lambda n: _distance(before[n], after[n]))
    shown = [
        Change(n + 1, sources[n] if sources else None, references[n], *_marked(before[n], after[n]))
        for n in most
    ]
    return Changes(*names, len(differing), len(after), shown)


def changes(result: Result) -> list[Changes]:
    """Each run against the baseline, or a single run against the references."""
    first, *others = result.runs
    if not others:
        return [
            _changes(
                result,
                ("Reference", first.label),
                result.test_set.references[0],
                first.translations,
            )
        ]
    return [
        _changes(result, (first.label, r.label), first.translations, r.translations) for r in others
    ]
