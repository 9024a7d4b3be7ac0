"""sacreBLEU's metrics."""

import logging
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, starmap
from typing import Any

import numpy as np
from sacrebleu.metrics import BLEU, CHRF, TER  # type: ignore[attr-defined]

from gguf_bleu import storage
from gguf_bleu.data.testset import TestSet
from gguf_bleu.engine import builds
from gguf_bleu.errors import InputError
from gguf_bleu.events import Listener, Stage, ignore
from gguf_bleu.scoring import arrays, counting
from gguf_bleu.scoring.metrics import Array, Metric
from gguf_bleu.scoring.ngrams import Counts
from gguf_bleu.text import listed

_WORTH_SHOWING = 30  # slices
Call = tuple[Any, counting.Columns, counting.Columns]
Count = Callable[[Any, counting.Columns, counting.Columns], list[Counts]]


def _bleu(sums: Array) -> Array:
    """Without the brevity penalty and with it. Short of that kink, a loop costs nothing."""
    length, reference, matched, total = sums[:, 0], sums[:, 1], sums[:, 2:6], sums[:, 6:]
    matched = np.where(matched > 0, matched, 0.5 ** (matched <= 0).cumsum(axis=1))
    precision = np.exp(np.log(matched / np.maximum(total, 1)).mean(axis=1))
    precision = np.where((sums[:, 2] > 0) & (total[:, -1] > 0), 100 * precision, 0)
    return np.array([precision, precision * np.exp(1 - reference / np.maximum(length, 1))])


def _chrf(sums: Array) -> Array:
    given, wanted, matched = sums[:, 0::3], sums[:, 1::3], sums[:, 2::3]
    orders = np.maximum(((given > 0) & (wanted > 0)).sum(axis=1), 1)
    precision = (matched / np.maximum(given, 1)).sum(axis=1) / orders
    recall = (matched / np.maximum(wanted, 1)).sum(axis=1) / orders
    return np.asarray(500 * precision * recall / np.maximum(4 * precision + recall, 1e-300))


def _ter(sums: Array) -> Array:
    edits, length = sums[:, 0], sums[:, 1]
    return 100 * np.where(length > 0, edits / np.maximum(length, 1e-300), edits > 0)


def _slices(sides: counting.Columns, characters: int) -> Iterator[slice]:
    through = np.sum([list(map(len, side)) for side in sides], axis=0).cumsum()
    ends = np.flatnonzero(np.diff(through // characters)) + 1
    return starmap(slice, pairwise([0, *ends, len(through)]))


class SacreMetric(Metric):
    _slice_characters = 100_000  # so that the counting stays within the processor's cache

    def __init__(
        self,
        title: str,
        scorer: Any,
        count: Count,
        formula: Callable[[Array], Array],
        reference_count: int,
    ) -> None:
        """`formula` gives the pieces of the scorer's own, for thousands of sums at once."""
        scorer.num_refs = reference_count
        self.name, self.title, self.signature = title.lower(), title, str(scorer.get_signature())
        self.scorer, self._count, self._formula = scorer, count, formula
        self.emit: Listener = ignore

    def scores(self, sums: Array) -> Array:
        return np.asarray(self.pieces(sums).min(axis=0))

    def pieces(self, sums: Array) -> Array:
        return np.atleast_2d(self._formula(sums))

    def score(self, statistics: Array) -> float:
        return float(self.scorer._compute_score_from_stats(statistics.sum(axis=0).tolist()).score)

    def sentence(self, translation: str, references: Sequence[str]) -> list[float]:
        return list(
            self.scorer._extract_corpus_statistics([translation], [[r] for r in references])[0]
        )

    def statistics(self, test_set: TestSet, systems: Sequence[Sequence[str]]) -> list[Array]:
        """Results are kept, since this is the slow part."""
        references = test_set.references
        common = [self.name, self.signature, storage.digest(references)]
        keys = [[*common, storage.digest(list(system))] for system in systems]
        found = [arrays.recall("statistics", key) for key in keys]
        if missing := [n for n, rows in enumerate(found) if rows is None]:
            counted = self._counted(references, [systems[n] for n in missing])
            for n, rows in zip(missing, counted, strict=True):
                compact = rows if rows.dtype.kind == "f" else rows.astype(np.int32)
                arrays.remember("statistics", keys[n], compact)
                found[n] = rows
        return [np.asarray(rows, np.float64) for rows in found]

    def _counted(self, references: counting.Columns, systems: counting.Columns) -> list[Counts]:
        slices = list(_slices([*references, *systems], self._slice_characters))
        calls: list[Call] = [
            (self.scorer, [side[part] for side in references], [side[part] for side in systems])
            for part in slices
        ]
        parts: list[list[Counts]] = []
        for counted in self._count_each(calls):
            parts.append(counted)
            if len(slices) > _WORTH_SHOWING:
                self.emit(Stage("score", self.title, len(parts) / len(slices)))
        return [np.concatenate(columns) for columns in zip(*parts, strict=True)]

    def _count_each(self, calls: list[Call]) -> Iterator[list[Counts]]:
        return starmap(self._count, calls)


class _Ter(SacreMetric):
    """It takes twenty times as long as the others."""

    _slice_characters = 20_000

    def _count_each(self, calls: list[Call]) -> Iterator[list[Counts]]:
        from gguf_bleu.engine import parallel

        return parallel.starmap(self._count, calls, calls_per_worker=4)


def _bleu_scorer(tokenize: str) -> BLEU:
    if tokenize not in BLEU.TOKENIZERS:
        raise InputError(
            f"--tokenize {tokenize} is unknown.\nChoose from {listed(BLEU.TOKENIZERS)}."
        )
    logging.getLogger("sacrebleu").setLevel(logging.ERROR)
    try:
        return BLEU(tokenize=tokenize, force=True)
    except ImportError, RuntimeError:
        raise InputError(
            f"The tokenizer {tokenize} needs an extra package. Install it:\n"
            + builds.typed([*builds.installer(), f"sacrebleu[{tokenize[:2]}]"])
        ) from None
    except OSError, SystemExit:
        raise InputError(
            f"The model of the tokenizer {tokenize} cannot be downloaded.\n"
            "Check the connection, or choose another --tokenize."
        ) from None


def bleu(tokenize: str, reference_count: int) -> SacreMetric:
    return SacreMetric("BLEU", _bleu_scorer(tokenize), counting.bleu, _bleu, reference_count)


def chrf(reference_count: int) -> SacreMetric:
    return SacreMetric("chrF++", CHRF(word_order=2), counting.chrf, _chrf, reference_count)


def ter(tokenize: str, references: counting.Columns) -> SacreMetric:
    unspaced = tokenize in ("zh", "ja-mecab")
    scorer = TER(normalized=unspaced, asian_support=unspaced)
    counting.check_for_ter(scorer, [line for side in references for line in side])
    return _Ter("TER", scorer, counting.ter, _ter, len(references))
