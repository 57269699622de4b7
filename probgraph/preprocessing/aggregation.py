"""Sums over each node's in-neighbours, as one sparse product for all steps."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import embedding_bag

from probgraph._core.collectives import ALONE, Halo, ProcessGroup
from probgraph._core.memory import allocate
from probgraph._core.tensors import is_observed, sorting_order, to_tensor
from probgraph._core.threads import n_threads
from probgraph.data.edges import Edges

_BLOCK = 1 << 20  # values per CPU call; see `allocate` for why torch should not make large arrays


@dataclass(frozen=True)
class Neighbours:
    edges: Edges
    n_nodes: int
    use_weights: bool
    device: torch.device
    ranks: ProcessGroup = ALONE  # with several, senders are numbered through all of them

    @property
    def has_weights(self) -> bool:
        return self.use_weights and self.edges.weights is not None

    def at(self, step: int) -> "Neighbours":
        return self if self.edges.offsets is None else replace(self, edges=self.edges.at(step))

    @cached_property
    def _local(self) -> tuple[Halo | None, Tensor, Tensor]:
        senders, receivers = to_tensor(self.edges.pairs, self.device)
        halo, senders = self.ranks.halo(senders) if self.ranks else (None, senders)
        return halo, senders, receivers

    @cached_property
    def _by_receiver(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """Senders, offsets and weights of a CSR matrix. With per-step edges, each (node, step) is a row."""
        halo, senders, receivers = self._local
        n_rows, n_senders, tie_break = self.n_nodes, self.n_nodes + sum(halo.n_needed if halo else ()), senders
        if self.edges.offsets is not None:
            n_steps = len(self.edges.offsets) - 1
            steps = torch.repeat_interleave(to_tensor(self.edges.offsets, self.device).diff())
            senders, receivers, n_rows = senders * n_steps + steps, receivers * n_steps + steps, n_rows * n_steps
        order = sorting_order(receivers * n_senders + tie_break, n_rows * n_senders)
        weights = None
        if self.use_weights and self.edges.weights is not None:
            weights = to_tensor(self.edges.weights, self.device)
            order = order[weights[order] > 0]
            # Only ratios matter, and these fit float32 whatever the user's units.
            largest = weights.new_zeros(n_rows).scatter_reduce_(0, receivers, weights, "amax")
            weights = (weights / largest[receivers])[order]
            receivers = receivers[order]
        return senders.index_select(0, order), torch.bincount(receivers + 1, minlength=n_rows + 1).cumsum_(0), weights

    def sum(self, values: Tensor, *, weighted: bool) -> Tensor:
        """[T, N, K] to [T, N, K]. Fastest when `values` is node-major, as the result is.

        One step may hold several independent copies of the graph, with each node's copies side by side.
        """
        n_steps, n_chains, width = values.shape
        senders, offsets, weights = self._by_receiver
        weights = weights.to(values.dtype) if weighted and weights is not None else None
        table, n_sums = values.transpose(0, 1).reshape(self.n_nodes, -1).contiguous(), len(offsets) - 1
        row_width = table.numel() // n_sums
        table = (halo.extended(table) if (halo := self._local[0]) else table).view(-1, row_width)
        if table.is_cuda or n_sums * row_width <= _BLOCK:
            sums = csr_product(table, senders, offsets, weights)
        else:
            sums = allocate((n_sums, row_width), table.dtype, table.device)
            n_rows = max(_BLOCK // row_width, n_threads())
            for start in range(0, n_sums, n_rows):
                bounds = offsets[start : start + n_rows + 1]
                edges = slice(int(bounds[0]), int(bounds[-1]))
                shares = None if weights is None else weights[edges]
                sums[start : start + n_rows] = csr_product(table, senders[edges], bounds - edges.start, shares)
        return sums.view(n_chains, n_steps, width).transpose(0, 1)

    def mean(self, x: Tensor) -> Tensor:
        """The weighted mean of the neighbours' values that are not NaN; NaN if there is none."""
        total, weight = self.sum(torch.cat([x.nan_to_num(0), is_observed(x)], 2), weighted=True).chunk(2, 2)
        return total / weight


def csr_product(table: Tensor, rows: Tensor, offsets: Tensor, weights: Tensor | None) -> Tensor:
    """A CSR matrix times `table`. Unlike torch.sparse.mm, it adds in a fixed order on every device."""
    if table.dtype == torch.float64 and not table.is_cuda:  # torch has no fast path for this
        entries = np.ones(len(rows)) if weights is None else weights.numpy()
        matrix = csr_array((entries, rows.numpy(), offsets.numpy()), (len(offsets) - 1, len(table)))
        return torch.from_numpy(matrix @ table.numpy())
    return embedding_bag(rows, table, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True)
