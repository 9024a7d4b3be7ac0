"""An importance matrix: the sum of the squared inputs of each column of each matrix."""

from collections.abc import Callable, Sequence

import numpy as np

from gguf_bleu.engine.calibration.observing import Observer, Product, observe
from gguf_bleu.engine.calibration.tensors import GgufFile
from gguf_bleu.engine.quantizing import Weights
from gguf_bleu.engine.work import Block


class _Collector(Observer):
    def __init__(self, on_tensor: Callable[[str], None]) -> None:
        super().__init__()
        self._on_tensor = on_tensor
        self.sums: dict[str, Weights] = {}
        self.counts: dict[str, Weights] = {}

    def before(self, product: Product) -> None:
        sums, counts = [], []
        for inputs in product.inputs_by_matrix():
            sums.append(np.einsum("tc,tc->c", inputs, inputs))
            counts.append([len(inputs)])
        name, counts = product.weights.name, counts if product.has_experts else counts[:1]
        self.sums[name] = self.sums.get(name, 0) + np.array(sums, np.float32)
        self.counts[name] = self.counts.get(name, 0) + np.array(counts, np.float32)
        self._on_tensor(name)


def collect(
    model: GgufFile, blocks: Sequence[Block], threads: int, report: Callable[[float], None]
) -> tuple[dict[str, Weights], dict[str, Weights]]:
    """By tensor: a row of sums for each of its matrices, and the count of tokens in them.

    Each expert has a count of its own. Any other tensor has one in all.
    """
    collector = _Collector(model.progress(report))
    observe(model.path, blocks, collector, threads)
    return collector.sums, collector.counts
