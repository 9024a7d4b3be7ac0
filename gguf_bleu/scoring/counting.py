"""Each sentence's statistics, exactly as sacreBLEU's scorers give them. The tokenizers are its own."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

from gguf_bleu.errors import InputError
from gguf_bleu.scoring.ngrams import Counts, Symbols

Columns = Sequence[Sequence[str]]
_CACHED_WORDS = 1 << 18
_TOKENIZER_13A = Tokenizer13a()
TER_WORDS = 400


@lru_cache(_CACHED_WORDS)
def _split_13a(word: str) -> list[str]:
    return [word] if word.isalnum() else str(_TOKENIZER_13A(word)).split()


def _tokens(scorer: Any, line: str) -> list[str]:
    # That tokenizer looks at no more than a word, so a word that comes again is not looked at.
    if isinstance(scorer.tokenizer, Tokenizer13a):
        return [*chain.from_iterable(map(_split_13a, line.rstrip().split(" ")))]
    return str(scorer._preprocess_segment(line)).split()


def bleu(scorer: Any, references: Columns, systems: Columns) -> list[Counts]:
    sides = [[_tokens(scorer, line) for line in side] for side in (*references, *systems)]
    symbols, first = Symbols.of_words(sides), len(references)
    orders = list(symbols.orders(scorer.max_ngram_order))
    wanted = [order.occurrences[:first].max(axis=0) for order in orders]
    shortest_first = np.sort(symbols.lengths[:first], axis=0)
    found = []
    for side in range(first, len(sides)):
        length = symbols.lengths[side]
        nearest = np.abs(shortest_first - length).argmin(axis=0)
        matched = [
            counts.shared(counts.occurrences[side], w)
            for counts, w in zip(orders, wanted, strict=True)
        ]
        totals = [order.totals[side] for order in orders]
        reference_length = shortest_first[nearest, np.arange(len(length))]
        found.append(np.stack([length, reference_length, *matched, *totals], axis=1))
    return found


def chrf(scorer: Any, references: Columns, systems: Columns) -> list[Counts]:
    sides = [*references, *systems]
    characters = Symbols.of_characters([["".join(line.split()) for line in part] for part in sides])
    words = Symbols.of_words([list(map(scorer._remove_punctuation, part)) for part in sides])
    orders = [*characters.orders(scorer.char_order), *words.orders(scorer.word_order)]

    def against(side: int, reference: int) -> Counts:
        columns = []
        for order in orders:
            given, wanted = order.totals[side], order.totals[reference]
            shared = order.shared(order.occurrences[side], order.occurrences[reference])
            columns += [np.where(wanted > 0, given, 0), wanted, shared]
        return np.stack(columns, axis=1)

    def against_best(side: int) -> Counts:
        each = [against(side, reference) for reference in range(len(references))]
        if len(each) == 1:
            return each[0]
        rows = zip(*(part.tolist() for part in each), strict=True)
        return np.array([max(part, key=scorer._compute_f_score) for part in rows])

    return [against_best(side) for side in range(len(references), len(sides))]


def check_for_ter(scorer: Any, lines: Sequence[str]) -> None:
    """Its search for shifts takes seconds for one long line."""
    long_lines = (line for line in lines if len(line) > TER_WORDS)
    most = max((len(scorer._preprocess_segment(line).split()) for line in long_lines), default=0)
    if most > TER_WORDS:
        raise InputError(
            f"A reference has {most:,} words, and --ter takes up to {TER_WORDS}.\n"
            "Leave out --ter, or split the text into sentences."
        )


def ter(scorer: Any, references: Columns, systems: Columns) -> list[Counts]:
    scorer._ref_cache = scorer._cache_references(references)
    return [np.array(scorer._extract_corpus_statistics(lines, None)) for lines in systems]
