"""Quantizing a matrix so that its outputs, and not its weights, stay close to what they should be.

Columns are rounded in turn, and those that are still free make up for the errors so far. That is
LDLQ (QuIP, arXiv 2307.13304), a form of GPTQ. They also make up for the errors that earlier matrices
have left in the inputs. llama.cpp's quantizer packs every block.

Matrices are transposed here, so that a column is contiguous, and are rounded from the last one back.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas, cholesky, solve_triangular

from gguf_bleu.engine import quantizing
from gguf_bleu.engine.quantizing import Packed, Weights

# Damping draws the weights towards the original ones. The fewer tokens, the more it takes.
_LEAST_DAMPING, _DAMPING_PER_COLUMN = 0.02, 0.6
_UNUSED_COLUMN = 1.0  # of the median column's energy, which any column is taken to have
_CORRECTION = 0.35  # of the errors in the inputs: correcting all of them would fit chance too
_LAZY_COLUMNS = 32
_SCALE_GROUPS = {"q2_K": 16, "q3_K": 16, "q4_K": 32, "q4_0": 32, "q4_1": 32}
"""The types whose values are evenly spaced, with the number of weights that share a scale."""


class Hessian:
    """That of a matrix's squared output error on some inputs, as its Cholesky factor."""

    def __init__(self, inputs: Weights, block_size: int) -> None:
        """`inputs` has a row for each token."""
        energy = np.einsum("tc,tc->c", inputs, inputs)
        by_block = energy.reshape(-1, block_size)
        # The columns with the largest inputs are rounded first, while most others are still free.
        blocks = np.argsort(by_block.sum(1), kind="stable")
        within = np.argsort(by_block[blocks], kind="stable")
        self.order = (blocks[:, None] * block_size + within).ravel()
        self.inputs, self.block_size = inputs.take(self.order, axis=1), block_size
        share = _LEAST_DAMPING + _DAMPING_PER_COLUMN * len(energy) / len(inputs)
        floor = _UNUSED_COLUMN * np.median(energy) + 1e-6 * energy.mean() + 1e-20
        self.damping: Weights = (share * (energy[self.order] + floor)).astype(np.float32)
        matrix = blas.ssyrk(1.0, self.inputs.T)
        matrix[np.diag_indices_from(matrix)] += self.damping
        self.factor: Weights = cholesky(matrix, overwrite_a=True, check_finite=False)
        """U, where the damped Hessian is UᵀU."""


class _Grid:
    """The values that each weight of a block may take, read off the block as it was quantized."""

    def __init__(self, quantized: Weights, group: int) -> None:
        values = np.sort(quantized.reshape(len(quantized), -1, group))
        gaps = np.diff(values)
        step = np.where(gaps > 0, gaps, np.inf).min(axis=2)
        step[np.isinf(step)] = 1
        self.low, self.step, self._group = values[..., 0].T.copy(), step.T.copy(), group
        self.steps = np.rint((values[..., -1].T - self.low) / self.step)

    def nearest(self, column: int, values: Weights) -> Weights:
        n = column // self._group
        steps = np.rint((values - self.low[n]) / self.step[n])
        return np.asarray(self.low[n] + self.step[n] * np.clip(steps, 0, self.steps[n]))


def _on_grid(ideal: Weights, factor: Weights, grid: _Grid, columns: NDArray[np.intp]) -> Weights:
    """The columns of one block, rounded one at a time."""
    feedback = factor / factor.diagonal()[:, None]
    rounded, errors = np.empty_like(ideal), np.empty_like(ideal)
    for end in range(len(ideal), 0, -_LAZY_COLUMNS):
        start = end - _LAZY_COLUMNS
        wanted = ideal[start:end] + feedback[start:end, end:] @ errors[end:]
        for n in reversed(range(start, end)):
            column = wanted[n - start] + feedback[n, n + 1 : end] @ errors[n + 1 : end]
            rounded[n] = grid.nearest(columns[n], column)
            errors[n] = ideal[n] - rounded[n]
    return rounded


def _block(
    ideal: Weights, factor: Weights, columns: NDArray[np.intp], tensor_type: int, threads: int
) -> tuple[Packed, Weights]:
    """Its bytes and its values. `columns` has the place of each of its columns in the block."""
    in_file_order = np.argsort(columns)

    def pack(values: Weights, importance: Weights) -> tuple[Packed, Weights]:
        rows = np.ascontiguousarray(values[in_file_order].T)
        packed = quantizing.quantize_matrix(rows, tensor_type, importance[in_file_order], threads)
        return packed, quantizing.dequantize_matrix(packed, tensor_type, len(columns))

    if group := _SCALE_GROUPS.get(quantizing.traits(tensor_type).name.decode()):
        # The quantizer chooses the scales, and finds them again in values that lie on their grid.
        grid = _Grid(pack(ideal, factor.diagonal() ** 2)[1], group)
        ideal = _on_grid(ideal, factor, grid, columns)
    packed, values = pack(ideal, (factor**2).sum(axis=0))
    return packed, values.T[columns]


def quantize(
    weights: Weights,
    hessian: Hessian,
    correlation: Weights | None,
    tensor_type: int,
    threads: int,
) -> Packed:
    """`correlation` is XᵀY, for the Hessian's inputs X and the outputs Y that are wanted of them.

    Without it, those are what the original weights give.
    """
    factor, size = hessian.factor, hessian.block_size
    columns = np.ascontiguousarray(weights.take(hessian.order, axis=1).T)
    if correlation is None:
        aim = np.zeros_like(columns)
    else:
        correlation += hessian.damping[:, None] * columns
        # This solves Uᵀ aim = correlation, in place.
        aim = blas.strsm(_CORRECTION, factor, correlation.T, side=1, overwrite_b=True).T
        columns *= 1 - _CORRECTION
    blocks = {}
    for end in range(len(columns), 0, -size):
        block = slice(end - size, end)
        # Each column that has been rounded holds its error by now.
        shift = aim[block] + factor[block, end:] @ columns[end:]
        own = np.ascontiguousarray(factor[block, block])
        ideal = columns[block] + solve_triangular(own, np.eye(size, dtype=np.float32)) @ shift
        number, places = divmod(hessian.order[block], size)
        blocks[number[0]], values = _block(ideal, own, places, tensor_type, threads)
        columns[block] -= values
    return np.concatenate([blocks[n] for n in sorted(blocks)], axis=1)
