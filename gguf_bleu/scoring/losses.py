"""From a metric's statistics to the losses that bounds are put on."""

from collections.abc import Sequence

import numpy as np

from gguf_bleu.data.testset import TestSet
from gguf_bleu.scoring.bounds import Losses, MeanLoss
from gguf_bleu.scoring.metrics import Array, Metric

_LOOP_CHARACTERS = 500  # about 100 tokens, the least limit on an output
_LOOPED_SENTENCES = 10
_LONGEST_SHARE = 0.01
_NUDGE = 0.01  # of a sentence, so that even a small sample gives a slope


def pooled(statistics: Array, groups: Sequence[int]) -> Array:
    """A row for each group."""
    numbers = np.array(groups)
    return np.stack([np.bincount(numbers, column) for column in statistics.T], axis=1, dtype=float)


def _loop(reference: str) -> str:
    """Nonsense in the reference's own script, two to four times as long."""
    times = min(4, max(2, round(_LOOP_CHARACTERS / max(len(reference), 1))))
    return " ".join([reference[::-1]] * times)


class LossEstimator:
    """A baseline on some sentences, against which candidates' losses are estimated."""

    def __init__(self, metric: Metric, test_set: TestSet, baseline: Array) -> None:
        self.metric, self.baseline, self.groups = metric, baseline, test_set.groups
        references = test_set.sources if test_set.kind == "none" else test_set.references[0]
        by_length = sorted(range(len(references)), key=lambda n: len(references[n]))
        longest = by_length[-max(1, round(_LONGEST_SHARE * len(by_length))) :]
        step = max(1, len(by_length) // _LOOPED_SENTENCES)
        usual = by_length[step // 2 :: step]
        worst_cases = [
            (longest, self._with_outputs(test_set, longest, [""] * len(longest))),
            (usual, self._with_outputs(test_set, usual, [_loop(references[n]) for n in usual])),
        ]
        changes = [(rows - baseline[sentences]).mean(axis=0) for sentences, rows in worst_cases]
        floor = metric.floor(np.vstack([baseline, *(rows for _, rows in worst_cases)]))
        self._ceiling = metric.score(baseline) - floor
        sizes = np.bincount(self.groups)
        copies = len(references) / test_set.distinct  # a pair fails in each of its repeats
        self._worst_case_values = self._worst_case_costs(changes).clip(0) * copies * len(sizes)
        self._freedom = max(1.0, float(sizes.sum() ** 2 / (sizes**2).sum()) - 1)
        self._theirs = self._contributions(baseline)

    def _with_outputs(self, test_set: TestSet, sentences: list[int], outputs: list[str]) -> Array:
        return self.metric.statistics(test_set.select(sentences), [outputs])[0]

    def losses(self, candidate: Array) -> Losses:
        pieces = [
            [MeanLoss(their - ours, float(worst_case), self._freedom) for their in self._theirs]
            for ours, worst_case in zip(
                self._contributions(candidate), self._worst_case_values, strict=True
            )
        ]
        return Losses(pieces, self._ceiling, len(candidate))

    def _contributions(self, statistics: Array) -> Array:
        """For each piece, a value for each group, by leaving it out. Their mean is the piece."""
        groups = pooled(statistics, self.groups)
        whole = groups.sum(axis=0, keepdims=True)
        without = self.metric.pieces(whole - groups)
        effects = (len(groups) - 1) * (without.mean(axis=1, keepdims=True) - without)
        return np.asarray(self.metric.pieces(whole) + effects)

    def _worst_case_costs(self, changes: list[Array]) -> Array:
        """What the worse kind of failure, in one pair, takes from each piece."""
        whole = self.baseline.sum(axis=0, keepdims=True)
        worsened = self.metric.pieces(whole + _NUDGE * np.array(changes)).min(axis=1)
        return np.asarray((self.metric.pieces(whole)[:, 0] - worsened) / _NUDGE)
