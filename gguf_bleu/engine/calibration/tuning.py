"""A tuned file, made in two passes over the calibration text.

The first runs the original model, and records what each matrix should give. The second runs the new
file, and quantizes each matrix just before it is used. So a matrix is fitted to the inputs that the
quantized ones before it really give.

A tensor's record is deleted once that tensor is on disk, so the records also say what is left to do.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

from gguf_bleu import storage
from gguf_bleu.engine import quantizing
from gguf_bleu.engine.calibration import rounding
from gguf_bleu.engine.calibration.observing import Observer, Product, observe
from gguf_bleu.engine.calibration.rounding import Hessian
from gguf_bleu.engine.calibration.tensors import GgufFile, Metadata, StoredTensor, Tensor
from gguf_bleu.engine.quantizing import Packed, Weights
from gguf_bleu.engine.work import Block

_FEWEST_TOKENS = 32
_LARGEST_TOKEN = 8.0  # times the median's norm: a sequence's first token has enormous activations
_ROWS_AT_ONCE = 4096
_RECORDING_SHARE = 0.25  # of the time
_NO_RESIDUAL = -1


@dataclass(frozen=True)
class _Records:
    folder: Path

    def path(self, name: str) -> Path:
        return self.folder / f"{storage.digest(name)[:16]}.npz"

    def save(self, name: str, residual: int = _NO_RESIDUAL, **rows: Weights) -> None:
        """`rows` has the original model's `inputs` or its `outputs`, or neither.

        With `residual`, the number of a node, the outputs include that node's values.
        """
        halved = {kind: values.astype(bfloat16).view(np.uint16) for kind, values in rows.items()}
        np.savez(self.path(name), residual=residual, allow_pickle=False, **halved)

    def load(self, name: str) -> tuple[int, dict[str, Weights]]:
        with np.load(self.path(name)) as stored:
            kinds = set(stored) - {"residual"}
            rows = {kind: stored[kind].view(bfloat16).astype(np.float32) for kind in kinds}
            return int(stored["residual"]), rows


class _Recorder(Observer):
    def __init__(
        self, records: _Records, wanted: set[str], on_tensor: Callable[[str], None]
    ) -> None:
        super().__init__()
        self._records, self._wanted, self._on_tensor = records, wanted, on_tensor
        self._last: Product | None = None
        """One whose outputs are recorded."""

    def before(self, product: Product) -> None:
        if (name := product.weights.name) not in self._wanted:
            return
        self._wanted.remove(name)  # a tensor that is used again is fitted to its first use
        self._on_tensor(name)
        *matrices, height, width = product.weights.shape
        self._last = None
        if matrices != [1, 1]:  # the new file may route a token to other experts
            self._records.save(name)
        elif height > width:
            self._records.save(name, inputs=product.inputs.rows())
        else:
            self._last = product

    def after(self, node: Tensor) -> None:
        if not (last := self._last):
            return
        if node.address == last.node.address:
            self._records.save(last.weights.name, outputs=node.rows())
        elif node.operation == "ADD" and last.node.address in node.src[:2]:
            # Aiming at the sum also corrects the errors that the residual stream has gathered.
            addresses = [earlier.address for earlier in self.nodes]
            for number in range(addresses.index(last.node.address)):
                if addresses[number] in node.src[:2] and self.nodes[number].shape == node.shape:
                    self._records.save(last.weights.name, number, outputs=node.rows())
            self._last = None


def _token_weights(rows: Weights) -> Weights:
    norms = np.sqrt(np.einsum("tc,tc->t", rows, rows))[:, None]
    limit = _LARGEST_TOKEN * np.median(norms) + 1e-20
    return np.asarray(limit / np.maximum(norms, limit), np.float32)


class _SharedInputs:
    """What the matrices that multiply the same inputs, such as Q, K and V, have in common."""

    def __init__(self, inputs: Weights, token_weights: Weights, block_size: int) -> None:
        self._token_weights = token_weights
        self.hessian = Hessian(inputs * token_weights, block_size)
        self._with_original: Weights | None = None

    def correlation_with(self, rows: Weights) -> Weights:
        correlation: Weights = self.hessian.inputs.T @ (rows * self._token_weights)
        return correlation

    def correlation_through(self, original_inputs: Weights, weights: Weights) -> Weights:
        if self._with_original is None:
            self._with_original = self.correlation_with(original_inputs)
        correlation: Weights = self._with_original @ weights.T
        return correlation


class _Fitter(Observer):
    def __init__(self, tuning: Tuning, draft: GgufFile, on_tensor: Callable[[str], None]) -> None:
        super().__init__()
        self._origin, self._records, self._threads = tuning.origin, tuning.records, tuning.threads
        self._draft, self._on_tensor = draft, on_tensor
        self._shared: dict[tuple[int, int], _SharedInputs] = {}
        self._in_use: Packed | None = None

    def begin_graph(self) -> None:
        super().begin_graph()
        self._shared = {}

    def before(self, product: Product) -> None:
        name = product.weights.name
        new, record = self._draft.tensors[name], self._records.path(name)
        if record.exists():
            original, height = self._origin.tensors[name], product.weights.shape[-2]
            for n, inputs in enumerate(product.inputs_by_matrix()):
                weights = original.weights(range(n * height, (n + 1) * height))
                new.write(self._fitted(product, weights, inputs), n * height)
            storage.sync(new.path)
            record.unlink()
        # Not every system shows what has been written in a mapping that was made before.
        self._in_use = new.packed()
        product.weights.data = self._in_use.ctypes.data
        self._on_tensor(name)

    def _fitted(self, product: Product, weights: Weights, inputs: Weights) -> Packed:
        tensor_type = product.weights.type
        if len(inputs) < _FEWEST_TOKENS:
            return quantizing.quantize_matrix(weights, tensor_type, threads=self._threads)
        residual, recorded = self._records.load(product.weights.name)
        token_weights = _token_weights(inputs)
        if residual != _NO_RESIDUAL:
            so_far = self.nodes[residual].rows()
            recorded["outputs"] -= so_far
            token_weights = np.minimum(token_weights, _token_weights(so_far))
        block_size = quantizing.traits(tensor_type).block_size
        key = product.inputs.address, block_size
        if key not in self._shared or not recorded:
            self._shared = {}  # its memory is freed first
            self._shared[key] = _SharedInputs(inputs, token_weights, block_size)
        shared, correlation = self._shared[key], None
        if "outputs" in recorded:
            correlation = shared.correlation_with(recorded["outputs"])
        elif "inputs" in recorded:
            correlation = shared.correlation_through(recorded["inputs"], weights)
        if not recorded:
            self._shared = {}
        return rounding.quantize(weights, shared.hessian, correlation, tensor_type, self._threads)


class Tuning:
    """All of its files are in `folder`, and it goes on from whatever it finds there."""

    def __init__(
        self, origin: Sequence[Path], types: Mapping[str, int], folder: Path, threads: int
    ) -> None:
        """`types` has the new type of each tensor that changes."""
        self.origin, self._types = GgufFile(origin), types
        self.records, self.threads = _Records(folder), threads
        quantized = (name for name, kind in types.items() if quantizing.traits(kind).is_quantized)
        self._to_fit = set(quantized)

    def run(
        self,
        blocks: Sequence[Block],
        draft: Path,
        metadata: Metadata,
        report: Callable[[float], None],
    ) -> None:
        if not draft.exists():
            progress = self.origin.progress(lambda done: report(_RECORDING_SHARE * done))
            recorder = _Recorder(self.records, set(self._to_fit), progress)
            observe(self.origin.path, blocks, recorder, self.threads)
            for record in self.records.folder.glob("*.npz"):
                storage.sync(record)
            with storage.drafting(draft) as begun:
                self._begin(begun, metadata)
        if any(self.records.path(name).exists() for name in self._to_fit):
            progress = self.origin.progress(lambda n: report(1 - (1 - _RECORDING_SHARE) * (1 - n)))
            observe(draft, blocks, _Fitter(self, GgufFile([draft]), progress), self.threads)

    def _begin(self, path: Path, metadata: Metadata) -> None:
        """Write the header, and the tensors that are not fitted, such as the embedding."""
        path.write_bytes(self.origin.header_with(self._types, metadata))
        tensors = GgufFile([path]).tensors
        end = max(stored.offset + stored.size for stored in tensors.values())
        os.truncate(path, end + -end % 32)
        for name, new in tensors.items():
            if not self.records.path(name).exists():
                self._copy(self.origin.tensors[name], new)

    def _copy(self, original: StoredTensor, new: StoredTensor) -> None:
        kind = new.tensor.type
        for start in range(0, original.row_count, _ROWS_AT_ONCE):
            rows = range(start, min(start + _ROWS_AT_ONCE, original.row_count))
            if kind == original.tensor.type:
                new.write(original.packed(rows), start)
            else:
                packed = quantizing.quantize_matrix(
                    original.weights(rows), kind, None, self.threads
                )
                new.write(packed, start)
