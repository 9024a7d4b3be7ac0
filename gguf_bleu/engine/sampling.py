"""The protocol's sampler, for a whole batch at once: penalty, temperature, top-k, top-p, draw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gguf_bleu.errors import RunError

Logits = NDArray[np.float32]
Tokens = NDArray[np.intp]
_GROUPS = 512
_BITS_WITHIN_BIN = 19  # of a float's 23, which gives 16 bins for each power of two
_CACHED = 1 << 17  # logits that stay in the processor's cache between two sweeps


@dataclass(frozen=True)
class Sampling:
    """A further field needs a default that means off. Runs then keep their ids."""

    temperature: float
    top_k: int
    top_p: float
    repeat_penalty: float

    @property
    def values(self) -> dict[str, float]:
        """All but those that are at their default."""
        settings = ((field, getattr(self, field.name)) for field in fields(self))
        return {field.name: value for field, value in settings if value != field.default}

    def for_llama_server(self, context: int) -> dict[str, object]:
        """The fields of a request that make it sample in this way, up to so many tokens."""
        order = ["penalties", "temperature", "top_k", "top_p"]
        return {"samplers": order, "repeat_last_n": context, **self.values}

    def effective(self) -> Self:
        """With the settings that alter nothing switched off."""
        return replace(self, top_k=0, top_p=1.0) if self.temperature == 0 else self


def require_finite(values: NDArray[np.floating]) -> None:
    if not np.isfinite(values).all():
        raise RunError(
            "The model gave NaN or infinite logits, so nothing was scored.\n"
            "Its weights are damaged or overflow: get the file again, or try another level."
        )


def in_parts(logits: Logits) -> Iterator[Logits]:
    """A few rows at a time, so that they stay in the processor's cache."""
    step = max(1, _CACHED // logits.shape[1])
    return (logits[start : start + step] for start in range(0, len(logits), step))


def penalize(logits: Logits, seen: Sequence[Tokens], penalty: float) -> None:
    """In place. A token that occurs twice is assigned the same value twice, so it counts once."""
    starts = np.arange(len(seen)) * logits.shape[1]
    places = np.concatenate(seen) + np.repeat(starts, [len(tokens) for tokens in seen])
    flat = logits.reshape(-1)
    values, factor = flat[places], np.float32(penalty)
    flat[places] = np.where(values < 0, values * factor, values / factor)


def _shortlist(logits: Logits, k: int) -> Iterator[Tokens]:
    """The flat places of a few logits that surely include each row's best `k`, ties and NaN.

    The vocabulary is dealt into groups. At least `k` logits reach the k-th highest of the groups'
    maxima, so nothing below that is needed.
    """
    vocabulary = logits.shape[1]
    groups, start = min(vocabulary, max(_GROUPS, 4 * k)), 0
    for rows in in_parts(logits):
        dealt = rows[:, : vocabulary - vocabulary % groups].reshape(len(rows), -1, groups)
        floor = np.partition(dealt.max(axis=1), -k, axis=1)[:, -k, None]
        yield np.flatnonzero(~(rows < floor)) + start
        start += rows.size


def _best(logits: Logits, k: int) -> tuple[Tokens, Logits]:
    """Each row's shortlisted tokens and their logits, from the highest down, padded with -inf."""
    places = np.concatenate(list(_shortlist(logits, k)))
    rows, found = np.divmod(places, logits.shape[1])
    columns = np.arange(len(rows)) - np.searchsorted(rows, np.arange(len(logits)))[rows]
    values = np.full((len(logits), columns.max() + 1), -np.inf, np.float32)
    tokens = np.zeros(values.shape, np.intp)
    values[rows, columns], tokens[rows, columns] = logits.reshape(-1)[places], found
    require_finite(values.max(axis=1))
    order = np.argsort(-values, axis=1, kind="stable")
    return np.take_along_axis(tokens, order, 1), np.take_along_axis(values, order, 1)


def _keep_nucleus(weights: Logits, top_p: float) -> None:
    """In place, for one row. Only the bin of weights in which it ends is sorted."""
    bins = weights.view(np.int32) >> _BITS_WITHIN_BIN  # a positive float's bits are in its order
    from_top = np.bincount(bins, weights)[::-1].cumsum()
    place = from_top.searchsorted(mass := top_p * from_top[-1])
    last_bin, above = len(from_top) - 1 - place, from_top[place - 1] if place else 0
    tokens = np.flatnonzero(bins == last_bin)
    tokens = tokens[np.argsort(-weights[tokens], kind="stable")]
    before = above + weights[tokens].cumsum(dtype=np.float64) - weights[tokens]
    weights[tokens[before >= mass]] = 0
    weights *= bins >= last_bin


def _weights_without_top_k(logits: Logits, sampling: Sampling) -> Logits:
    require_finite(highest := logits.max(axis=1, keepdims=True))
    weights: Logits = np.exp((logits - highest) / np.float32(max(sampling.temperature, 1e-30)))
    for row in weights if sampling.top_p < 1 else ():
        _keep_nucleus(row, sampling.top_p)
    return weights


def distribution(logits: Logits, sampling: Sampling) -> tuple[Tokens, NDArray[np.floating]]:
    """Each row's candidates, and their probabilities, which are 0 if cut off."""
    if not 0 < (k := sampling.top_k) < logits.shape[1]:
        every = np.broadcast_to(np.arange(logits.shape[1]), logits.shape)
        unsorted = _weights_without_top_k(logits, sampling)
        return every, unsorted / unsorted.sum(axis=1, keepdims=True)
    tokens, values = _best(logits, k)
    weights = np.exp((values.astype(np.float64) - values[:, :1]) / sampling.temperature)
    weights[values < values[:, k - 1 : k]] = 0  # ties with the k-th are kept
    if sampling.top_p < 1:
        through = weights.cumsum(axis=1)
        weights[through - weights >= sampling.top_p * through[:, -1:]] = 0
    return tokens, weights / weights.sum(axis=1, keepdims=True)


def sample(
    logits: Logits, seen: Sequence[Tokens], draws: Sequence[float], sampling: Sampling
) -> list[int]:
    """One token for each row, given its uniform draw. The logits are overwritten."""
    if sampling.repeat_penalty != 1:
        penalize(logits, seen, sampling.repeat_penalty)
    if sampling.temperature == 0:
        best = logits.argmax(axis=1)
        require_finite(logits[np.arange(len(logits)), best])
        return list(best.tolist())
    chosen: list[int] = []
    for rows in [logits] if sampling.top_k else in_parts(logits):
        tokens, probabilities = distribution(rows, sampling)
        through = probabilities.cumsum(axis=1, dtype=np.float64)
        own_draws = np.array(draws[len(chosen) : len(chosen) + len(rows)])
        passed = through <= own_draws[:, None] * through[:, -1:]
        chosen += tokens[np.arange(len(rows)), passed.argmin(axis=1)].tolist()
    return chosen
