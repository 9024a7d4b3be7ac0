"""Counting the n-grams that sentences share, for many sentences at once.

sacreBLEU counts them one at a time, which takes most of a large test's time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]
_LARGEST_KEY = 2**62


@dataclass(frozen=True)
class Order:
    """The different n-grams of one length, sentence by sentence."""

    occurrences: Counts
    """Of each n-gram, in a row for each side."""
    sentences: Counts
    """The one that each n-gram is in."""
    totals: Counts
    """For each side and sentence."""

    def shared(self, first: Counts, second: Counts) -> Counts:
        """For each sentence, from two rows like those of `occurrences`."""
        count = self.totals.shape[1]
        return np.bincount(self.sentences, np.minimum(first, second), count).astype(np.int64)


@dataclass(frozen=True)
class Symbols:
    """Some sides of the same sentences, such as references and translations, as small numbers."""

    codes: Counts
    lengths: Counts
    """For each side and sentence, in the order of `codes`."""

    @classmethod
    def of_words(cls, sides: Sequence[Sequence[Sequence[str]]]) -> Self:
        words = list(chain.from_iterable(chain.from_iterable(sides)))
        numbers = {word: n for n, word in enumerate(dict.fromkeys(words))}
        codes = np.fromiter(map(numbers.__getitem__, words), np.int64, len(words))
        return cls(codes, np.array([list(map(len, side)) for side in sides]))

    @classmethod
    def of_characters(cls, sides: Sequence[Sequence[str]]) -> Self:
        text = "".join(chain.from_iterable(sides)).encode("utf-32-le", "surrogatepass")
        points = np.frombuffer(text, np.uint32)
        numbers = np.cumsum(np.bincount(points) > 0) - 1
        return cls(numbers[points], np.array([list(map(len, side)) for side in sides]))

    def orders(self, most: int) -> Iterator[Order]:
        side_count, count = self.lengths.shape
        lengths, base = self.lengths.ravel(), int(self.codes.max(initial=0)) + 1
        sides = np.repeat(np.arange(side_count), self.lengths.sum(axis=1))
        left = np.repeat(lengths.cumsum(), lengths) - np.arange(len(self.codes))
        # A key begins with its sentence's number, so sorted keys are in the order of sentences.
        keys = np.repeat(np.tile(np.arange(count), side_count), lengths)
        sorted_sentences = np.repeat(np.arange(count), self.lengths.sum(axis=0))
        side_bits = side_count.bit_length()
        for order in range(1, most + 1):
            if int(keys.max(initial=0) + 1) * base << side_bits > _LARGEST_KEY:
                keys = np.unique(keys, return_inverse=True)[1]
            keys = keys * base + np.roll(self.codes, 1 - order)
            # What runs over a sentence's end goes to a side of its own.
            ordered = np.sort(keys << side_bits | np.where(left >= order, sides, side_count))
            is_new = np.diff(ordered >> side_bits, prepend=-1) != 0
            sentences = sorted_sentences[is_new]
            places = (ordered & (1 << side_bits) - 1) * len(sentences) + is_new.cumsum() - 1
            occurrences = np.bincount(places, minlength=(side_count + 1) * len(sentences))
            totals = np.maximum(self.lengths - order + 1, 0)
            yield Order(occurrences.reshape(side_count + 1, len(sentences)), sentences, totals)
