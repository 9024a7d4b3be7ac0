"""When a search looks at its evidence, and how sure each look must be for all to hold together."""

from functools import cache
from statistics import NormalDist

import numpy as np

from gguf_bleu.engine.work import BLOCK
from gguf_bleu.scoring.metrics import Array
from gguf_bleu.scoring.significance import quantile

Looks = tuple[int, ...]
"""Counts of sentences, rising. A fixed design has one."""
_GROWTH = 1.3
_EARLY_CAUTION = 0.25  # Wang and Tsiatis's family: 0 is Pocock's design, 0.5 O'Brien and Fleming's
_PATHS = 200_000


def schedule(count: int) -> Looks:
    """At the edges of blocks, ever further apart, and at the end."""
    looks = [BLOCK]
    while looks[-1] < count:
        looks.append(max(looks[-1] + BLOCK, round(looks[-1] * _GROWTH / BLOCK) * BLOCK))
    return (*(n for n in looks if n * 1.1 < count), count)


@cache
def _extremes(looks: Looks) -> Array:
    """How far chance alone carries the evidence at any look, in many simulated searches."""
    shares = np.array(looks) / looks[-1]
    steps = np.random.default_rng(0).standard_normal((_PATHS, len(looks)))
    scores = (steps * np.sqrt(np.diff(shares, prepend=0))).cumsum(axis=1) / np.sqrt(shares)
    return np.asarray((scores * shares**_EARLY_CAUTION).max(axis=1))


@cache
def threshold(looks: Looks, sentences: int, risk: float) -> float:
    """In standard errors, at the look with so many sentences. `risk` is that of all looks together."""
    if len(looks) == 1:
        return NormalDist().inv_cdf(1 - risk)
    return float(quantile(_extremes(looks), 1 - risk) / (sentences / looks[-1]) ** _EARLY_CAUTION)
