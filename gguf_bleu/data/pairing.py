"""Pairing catalogs by key and subtitles by time. Their order and their line numbers mean nothing."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median

from gguf_bleu.data import placeholders
from gguf_bleu.data.catalogs.catalog import SINGULAR
from gguf_bleu.data.sides import Side
from gguf_bleu.data.subtitles import Span
from gguf_bleu.errors import InputError
from gguf_bleu.text import listed

Row = list[list[int]]
"""For each side, the numbers of its lines that belong together."""
_NEIGHBOURS = 8  # cues before and after a time, among which its partner is looked for
_LEAST_AGREEMENT = 0.7


@dataclass(frozen=True)
class Paired:
    sides: list[Side]
    """All with equally many lines."""
    left_out: list[int]
    """How many entries of each were."""
    without_partner: Sequence[str] = ()
    """Those of the first side."""

    @property
    def notes(self) -> list[str]:
        counts = zip(self.left_out, self.sides, strict=True)
        parts = [
            f"{count:,} of the {'cues' if side.times else 'entries'} in {side.where}"
            for count, side in counts
            if count
        ]
        return [f"Left out for having no partner: {listed(parts)}."] if parts else []


def _rows_by_key(sides: Sequence[Side]) -> Iterator[Row]:
    places = [{key: n for n, key in enumerate(side.keys or ())} for side in sides]
    for key in places[0]:
        yield [[place[key]] if key in place else [] for place in places]


def _partners(spans: Sequence[Span], others: Sequence[Span]) -> Iterator[tuple[int, int]]:
    """Each cue with the one that agrees best, if they share most of the shorter one's time."""
    for n, span in enumerate(spans):
        middle = bisect_left(others, span)
        if others[middle : middle + 1] == [span]:
            yield n, middle
            continue
        near = range(max(0, middle - _NEIGHBOURS), min(len(others), middle + _NEIGHBOURS))
        best = max(near, key=lambda k: span.agreement(others[k]))
        shorter = min(span.duration, others[best].duration)
        if 2 * span.overlap(others[best]) > shorter > 0:
            yield n, best


def _rows_by_time(sides: Sequence[Side]) -> list[Row]:
    """Where one language has two cues for another's one, they are joined."""
    first, *others = (side.times or [] for side in sides)
    leaders: dict[tuple[int, int], tuple[int, int]] = {}

    def leader(cue: tuple[int, int]) -> tuple[int, int]:
        while (above := leaders.get(cue, cue)) != cue:
            leaders[cue] = leaders.get(above, above)  # which shortens the way for the next time
            cue = above
        return cue

    for place, spans in enumerate(others, 1):
        backwards = ((n, k) for k, n in _partners(spans, first))
        for n, k in (*_partners(first, spans), *backwards):
            leaders[leader((place, k))] = leader((0, n))
    rows: dict[tuple[int, int], Row] = {}
    for place, spans in enumerate((first, *others)):
        for n in range(len(spans)):
            rows.setdefault(leader((place, n)), [[] for _ in sides])[place].append(n)
    return list(rows.values())


def _joined(side: Side, numbers: list[int]) -> str:
    return " ".join([side.lines[n] for n in numbers])


def _span(side: Side, numbers: list[int]) -> Span:
    spans = [(side.times or [])[n] for n in numbers]
    return Span(spans[0].start, max(span.end for span in spans))


def _check_timing(sides: Sequence[Side], rows: Sequence[Row]) -> None:
    """Subtitles for another cut or frame rate overlap too, with the wrong cues."""
    first = sides[0]
    for place, side in enumerate(sides[1:], 1):
        shared = [row for row in rows if row[0] and row[place]]
        agreements = [_span(first, row[0]).agreement(_span(side, row[place])) for row in shared]
        if agreements and median(agreements) < _LEAST_AGREEMENT:
            raise InputError(
                f"{side.where} is timed differently from {first.where}, so cues would get the wrong "
                "partners.\nSynchronize them, or add --force if they are right as they are."
            )


def _is_usable_singular(texts: Sequence[str]) -> bool:
    """Russian's is also for 21 things, and needs a count that English "One file" does not have."""
    return len({frozenset(placeholders.find(text)) for text in texts}) == 1


def is_needed(side: Side) -> bool:
    return side.keys is not None or side.times is not None


def _kind(side: Side) -> str:
    return "subtitles" if side.times else "a catalog" if side.keys else "one sentence a line"


def pair(required: Sequence[Side], optional: Sequence[Side] = (), force: bool = False) -> Paired:
    """Keeps what all the required sides have, and at least one of the optional ones, if any."""
    first, *_ = sides = [*required, *optional]
    if other := next((side for side in sides if _kind(side) != _kind(first)), None):
        raise InputError(
            f"{first.where} holds {_kind(first)}, and {other.where} {_kind(other)}, so they cannot "
            "be paired.\nGive files of one kind."
        )
    rows = _rows_by_time(sides) if first.times else list(_rows_by_key(sides))
    if first.times and not force:
        _check_timing(sides, rows)
    kept: list[tuple[Row, list[str]]] = []
    for row in rows:
        texts = list(map(_joined, sides, row, strict=True))
        needed, rest = texts[: len(required)], texts[len(required) :]
        is_singular = first.keys and first.keys[row[0][0]].endswith(SINGULAR)
        is_whole = all(needed) and (any(rest) or not optional)
        if is_whole and (not is_singular or _is_usable_singular(needed)):
            kept.append((row, texts))
    if not kept:
        shared = "time" if first.times else "translated key"
        raise InputError(
            f"{listed(side.where for side in sides)} have no {shared} in common.\n"
            "Check that they are the right files."
        )
    keys = first.keys and [first.keys[row[0][0]] for row, _ in kept]
    times = first.times and [_span(first, row[0]) for row, _ in kept]
    left_out = [
        _left_out(side, {n for row, _ in kept for n in row[place]})
        for place, side in enumerate(sides)
    ]
    return Paired(
        [
            replace(side, lines=[texts[place] for _, texts in kept], keys=keys, times=times)
            for place, side in enumerate(sides)
        ],
        list(map(len, left_out)),
        left_out[0],
    )


def _left_out(side: Side, used: set[int]) -> list[str]:
    """A singular is not missed, since many languages have none."""
    keys = side.keys or [""] * len(side.lines)
    return [
        line
        for n, (key, line) in enumerate(zip(keys, side.lines, strict=True))
        if line and n not in used and not key.endswith(SINGULAR)
    ]
