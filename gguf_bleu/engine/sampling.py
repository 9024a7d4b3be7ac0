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
    groups = min(vocabulary, max(_GROUPS, 4 * k))
    step = max(1, _CACHED // vocabulary)
    for start in range(0, len(logits), step):
        rows = logits[start : start + step]
        dealt = rows[:, : vocabulary - vocabulary % groups].reshape(len(rows), -1, groups)
        floor = np.partition(dealt.max(axis=1), -k, axis=1)[:, -k, None]
        yield np.flatnonzero(~(rows < floor)) + start * vocabulary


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


def distribution(logits: Logits, sampling: Sampling) -> tuple[Tokens, NDArray[np.float64]]:
    """Candidates from the likeliest down, and their probabilities, which are 0 if cut off."""
    k = min(sampling.top_k or logits.shape[1], logits.shape[1])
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
    rows = np.arange(len(logits))
    if sampling.repeat_penalty != 1:
        penalize(logits, seen, sampling.repeat_penalty)
    if sampling.temperature == 0:
        chosen = logits.argmax(axis=1)
        require_finite(logits[rows, chosen])
    else:
        tokens, probabilities = distribution(logits, sampling)
        through = probabilities.cumsum(axis=1)
        passed = through <= np.array(draws)[:, None] * through[:, -1:]
        chosen = tokens[rows, passed.sum(axis=1)]
    return list(chosen.tolist())
