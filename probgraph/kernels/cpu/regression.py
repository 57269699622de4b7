"""Per-state linear regressions on the CPU, in the kernels' layout: their densities and their moments.

`columns` is [features, rows, K, LANES] float64: regressors and then the value. The first regressor is 0 exactly
where the value is missing, and then so are the others. Sums stay in float64, because lags are nearly collinear.
"""

import numpy as np
import torch
from torch import Tensor

from probgraph._core.memory import aligned_empty, allocate
from probgraph._core.typing import Array
from probgraph.kernels.contract import LANES
from probgraph.kernels.cpu.compiling import entry, in_parallel, row_bounds
from probgraph.kernels.cpu.products import PAIR_BLOCK, REGISTER_BYTES, add_pairs
from probgraph.kernels.cpu.simd import equal, full, load, store, where

_CHUNK = 8  # rows that stay in the first-level cache


@entry
def _log_densities(columns: Array, offset: Array, table: Array, first: int, stop: int, out: Array) -> None:
    width = columns.shape[2]
    for row in range(first, stop):
        for state in range(table.shape[1]):
            total = load(offset, (row,))
            for feature in range(len(columns)):
                residual = full(columns, 0)
                for column in range(width):
                    residual = residual + load(columns, (feature, row, column)) * table[feature, state, column]
                missing = equal(load(columns, (feature, row, 0)), 0)
                total = where(missing, total, total + table[feature, state, width] - residual * residual)
            store(out, (row, state), total)


@entry
def _moments(columns: Array, weights: Array, shares: Array, masses: Array, sums: Array) -> None:
    for start in range(0, len(columns), _CHUNK):
        chunk = columns[start : start + _CHUNK]
        for row in range(len(chunk)):
            missing = equal(load(chunk, (row, 0)), 0)
            for state in range(len(sums)):
                share = where(missing, full(shares, 0), load(weights, (start + row, state)))
                store(shares, (row, state), share)
                store(masses, (state,), load(masses, (state,)) + share)
        add_pairs(sums, shares, chunk, chunk, len(chunk), chunk.shape[1], True)


def log_densities(columns: Tensor, offset: Tensor, table: Tensor, dtype: torch.dtype) -> Tensor:
    """[rows, states, LANES]: `offset` [rows, LANES], plus peak - (weights . columns)**2 for each observed feature.

    `table[feature, state]` is the K weights, then the peak.
    """
    out = allocate((len(offset), table.shape[1], LANES), dtype, columns.device)
    inputs, result = [tensor.contiguous().numpy() for tensor in (columns, offset, table)], out.numpy()
    in_parallel(row_bounds(len(offset), table.numel()), lambda *rows: _log_densities(*inputs, *rows, result))
    return out


def moments(columns: Tensor, weights: Tensor) -> Tensor:
    """[states, features, 1 + pairs] under `weights` [rows, states, LANES]: the mass, then each product of columns."""
    (_, n_rows, width, _), n_states = columns.shape, weights.shape[1]
    padded = -(-width // PAIR_BLOCK) * PAIR_BLOCK

    def one_feature(values: Array, shares: Array) -> Array:
        shapes = (_CHUNK, n_states, LANES), (n_states, LANES), (n_states, padded, padded, REGISTER_BYTES // 8)
        scratch, masses, sums = (aligned_empty(shape, values.dtype) for shape in shapes)
        masses[:] = sums[:] = 0
        _moments(values, shares, scratch, masses, sums)
        return np.column_stack([masses.sum(1), sums[:, *np.triu_indices(width)].sum(2)])

    def run(first: int, stop: int) -> Array:
        return np.stack([one_feature(values[first:stop], weights.numpy()[first:stop]) for values in columns.numpy()], 1)

    return torch.from_numpy(np.sum(in_parallel(row_bounds(n_rows, len(columns) * n_states * width**2), run), 0))
