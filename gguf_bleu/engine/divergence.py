"""KL divergence between two models that are never loaded together.

The baseline leaves a summary of each token's distribution: its likeliest tokens, the mass of all the
others, and a sample of those others by probability. A candidate's divergence is then exact on the
first two, and estimated without bias on the third.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gguf_bleu import storage
from gguf_bleu.engine.sampling import Logits, require_finite
from gguf_bleu.errors import RunError

Doubles = NDArray[np.float64]
_ENTRIES_FOR_SENTENCE = 5800  # of 8 bytes each
_MOST_ENTRIES, _FEWEST_ENTRIES = 96, 2
_LEAST_MASS = 1e-30
_FAR_APART = 0.05
_GOLDEN = 0.6180339887
_LOCK_SECONDS = 60


class Distributions:
    """Those of some tokens in a row, each over the whole vocabulary. The logits are overwritten."""

    def __init__(self, logits: Logits) -> None:
        self._rows = np.arange(len(logits))[:, None]
        self.top = logits.argmax(axis=1)
        require_finite(highest := logits[self._rows, self.top[:, None]])
        logits -= highest
        self.logits, self.weights = logits, np.exp(logits)
        self._log_totals = np.log(self.weights.sum(axis=1).astype(np.float64))

    def log_probabilities(self, tokens: NDArray[np.integer]) -> Doubles:
        """Of a row of tokens for each."""
        return np.asarray(self.logits[self._rows, tokens] - self._log_totals[:, None])

    def without(self, tokens: NDArray[np.integer]) -> Doubles:
        """Take those out of `weights`, and give the logarithms of the probability that is left."""
        self.weights[self._rows, tokens] = 0
        left = self.weights.sum(axis=1).astype(np.float64).clip(_LEAST_MASS)
        return np.asarray(np.log(left) - self._log_totals)

    def quantiles(self, shares: Doubles) -> NDArray[np.intp]:
        """The tokens at which each row's `weights` reach those shares of their sum."""
        through = self.weights.cumsum(axis=1, dtype=np.float64)
        wanted = shares * through[:, -1:]
        return np.array([row.searchsorted(at) for row, at in zip(through, wanted, strict=True)])


class LogitSummary(NamedTuple):
    """A sentence's, with a row for each token of its reference."""

    vocabulary: int
    rows: NDArray[np.void]
    """`tokens` has the likeliest in its first half, and the sample in the second."""

    @staticmethod
    def _row_type(length: int, vocabulary: int) -> np.dtype[np.void]:
        most = min(_MOST_ENTRIES, _ENTRIES_FOR_SENTENCE // length - 1, vocabulary)
        entries = max(_FEWEST_ENTRIES, most // 2 * 2)
        of_entries = [("tokens", "<i4", entries), ("log_probabilities", "<f4", entries)]
        return np.dtype([("target", "<i4"), ("log_rest", "<f4"), *of_entries])

    @classmethod
    def blank(cls, target: list[int], vocabulary: int) -> LogitSummary:
        rows = np.zeros(len(target), cls._row_type(len(target), vocabulary))
        rows["target"] = target
        return cls(vocabulary, rows)

    @classmethod
    def unpacked(cls, content: bytes) -> LogitSummary:
        length, vocabulary = np.frombuffer(content, "<i4", 2).tolist()
        return cls(vocabulary, np.frombuffer(content, cls._row_type(length, vocabulary), offset=8))

    def packed(self) -> bytes:
        return np.array([len(self.rows), self.vocabulary], "<i4").tobytes() + self.rows.tobytes()

    def suits(self, target: list[int], vocabulary: int) -> bool:
        return self.rows["target"].tolist() == target and self.vocabulary == vocabulary

    def record(self, places: range, baseline: Distributions, sentence: int) -> None:
        rows = self.rows[places.start : places.stop]
        half = rows["tokens"].shape[1] // 2
        likeliest = np.argpartition(baseline.logits, -half)[:, -half:]
        rows["log_rest"] = baseline.without(likeliest)
        # Evenly spaced draws, from a start that differs for every token.
        starts = (sentence * 1009 + np.array(places) + 1) * _GOLDEN % 1
        sample = baseline.quantiles((np.arange(half) + starts[:, None]) / half)
        rows["tokens"] = tokens = np.hstack([likeliest, sample])
        rows["log_probabilities"] = baseline.log_probabilities(tokens)

    def divergences(self, places: range, candidate: Distributions) -> Doubles:
        rows = self.rows[places.start : places.stop]
        tokens, half = rows["tokens"], rows["tokens"].shape[1] // 2
        log_p = rows["log_probabilities"].astype(np.float64).clip(np.log(_LEAST_MASS))
        log_q = candidate.log_probabilities(tokens).clip(2 * np.log(_LEAST_MASS))
        p_rest, q_rest = rows["log_rest"].astype(np.float64), candidate.without(tokens[:, :half])
        ours = np.column_stack([log_q[:, :half], q_rest])
        theirs = np.column_stack([log_p[:, :half], p_rest])
        # With their plain differences, which sum to nothing, rounding errors do not count.
        exact = (np.exp(theirs) * (theirs - ours - 1) + np.exp(ours)).sum(axis=1)
        log_ratios = log_q[:, half:] - log_p[:, half:] + (p_rest - q_rest)[:, None]
        # The ratios less 1 have a mean of 0. Adding them cancels the sample's noise where the
        # models are close, and adds rare huge values where they are not.
        weights = _FAR_APART / (_FAR_APART + exact)
        sampled = (weights[:, None] * np.expm1(log_ratios) - log_ratios).mean(axis=1)
        return np.asarray((exact + np.exp(p_rest) * sampled).clip(0))


@dataclass(frozen=True)
class LogitSummaries:
    """Those of one run, by sentence. They are a cache, which that run's model can fill again."""

    folder: Path

    @classmethod
    def of(cls, run_id: str) -> LogitSummaries:
        return cls(storage.home() / "cache" / "distributions" / run_id)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            path = self.folder / "summaries.sqlite"
            with closing(sqlite3.connect(path, timeout=_LOCK_SECONDS)) as database, database:
                database.execute(
                    "CREATE TABLE IF NOT EXISTS t (n INTEGER PRIMARY KEY, packed BLOB)"
                )
                yield database
        except sqlite3.Error as error:
            raise RunError(
                f"The cache in {self.folder} cannot be used: {error}.\n"
                "Make room on that disk, or delete the folder, and run the same command again."
            ) from None

    def sentences(self) -> set[int]:
        with self._transaction() as database:
            return {n for (n,) in database.execute("SELECT n FROM t")}

    def packed(self, sentences: Iterable[int]) -> dict[int, bytes]:
        """Those that it has."""
        with self._transaction() as database:
            found = (database.execute("SELECT * FROM t WHERE n = ?", [n]) for n in sentences)
            return dict(row for rows in found for row in rows)

    def add(self, packed: Mapping[int, bytes]) -> None:
        with self._transaction() as database:
            database.executemany("REPLACE INTO t VALUES (?, ?)", packed.items())
