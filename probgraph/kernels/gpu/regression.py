"""Per-state linear regressions on a GPU, as matrix products. `kernels.cpu.regression` describes the arrays.

The products are in float64, which keeps nearly collinear regressors apart and which torch never rounds to TF32.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from probgraph._core.tensors import block_rows, moved
from probgraph.kernels.contract import LANES


def _blocks(columns: Tensor, n_copies: int) -> Iterator[tuple[slice, Tensor]]:
    """Some rows at a time, in float64: so few that `n_copies` of them fit in a block."""
    size = block_rows(columns, n_copies * columns[:, 0].numel())
    for start in range(0, columns.shape[1], size):
        yield slice(start, start + size), columns[:, start : start + size].double()


def log_densities(columns: Tensor, table: Tensor, offset: Tensor) -> Tensor:
    """[rows, states, LANES]: `offset` [rows, LANES], plus the log-density of each observed feature."""
    table = moved(table, columns.device)[:, None]
    weights, peaks = table[..., :-1], table[..., -1:]
    result = columns.new_empty(len(offset), table.shape[2], LANES)
    for rows, block in _blocks(columns, 1 + table.shape[2] // columns.shape[2]):
        distances, is_observed = weights @ block, block[:, :, :1] != 0
        terms = torch.addcmul(peaks * is_observed, distances, distances, value=-1)
        torch.add(terms.sum(0), offset[rows, None], out=result[rows])
    return result


def moments(columns: Tensor, smoothed: Tensor) -> tuple[Tensor, Tensor]:
    """Sums weighted by `smoothed`: the mass [states, features], and the columns' products [states, features, K, K]."""
    (n_features, _, width, _), n_states = columns.shape, smoothed.shape[1]
    mass = columns.new_zeros(n_features, n_states, dtype=torch.float64)
    products = mass.new_zeros(n_features, n_states * width, width)
    for rows, block in _blocks(columns, n_states):
        shares = smoothed[rows] * (block[:, :, :1] != 0)
        mass += shares.sum((1, 3), dtype=torch.float64)
        weighted = (shares[:, :, :, None] * block[:, :, None]).flatten(2, 3)
        products += (weighted @ block.mT).sum(1)
    return mass.T, products.unflatten(1, (n_states, width)).transpose(0, 1)
