"""What a network reads: a run of steps as tensors, with its graph operators built once."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from probgraph._core.tensors import sorting_order
from probgraph.preprocessing.aggregation import csr_product

_DENSE_NODES = 128  # up to here, a dense product is faster than a sparse one


class EdgeList(NamedTuple):
    senders: Tensor
    receivers: Tensor
    weights: Tensor  # positive
    numbers: Tensor  # each edge's position in the user's list

    def select(self, index: Any) -> "EdgeList":
        return EdgeList(*(column[index] for column in self))


def total_by(index: Tensor, values: Tensor, size: int) -> Tensor:
    """[size, ...]: the sum of the rows of `values` that have each index."""
    return values.new_zeros(size, *values.shape[1:]).index_add_(0, index, values)


@dataclass(frozen=True)
class Snapshots:
    """Only the first `n_outputs` nodes need results; the others are there as their neighbours."""

    x: Tensor  # [T, N, F], finite
    present: Tensor | None  # [T, N, 1]; None if all are
    edges: EdgeList  # between present nodes
    steps: Tensor | None  # [E], sorted: each edge's step; None if they hold at every step
    n_outputs: int
    _operators: dict[str, "Operator"] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def _bounds(self) -> list[int]:
        """Where each step's edges begin, and the last one's end."""
        assert self.steps is not None
        return torch.searchsorted(self.steps, torch.arange(len(self.x) + 1, device=self.x.device)).tolist()

    def edges_at(self, step: int) -> EdgeList:
        return self.edges if self.steps is None else self.edges.select(slice(*self._bounds[step : step + 2]))

    def during(self, start: int, stop: int) -> "Snapshots":
        """The steps from `start` to `stop`, sharing this run's memory."""
        part = replace(self, x=self.x[start:stop], present=None if self.present is None else self.present[start:stop])
        if self.steps is None:
            return part
        kept = slice(self._bounds[start], self._bounds[start + len(part.x)])
        return replace(part, edges=self.edges.select(kept), steps=self.steps[kept] - start)

    @cached_property
    def joined(self) -> tuple[Tensor, Tensor, int]:
        """Senders, receivers and the number of nodes, in one graph. Changing edges get a copy of the nodes per step."""
        n_steps, n_nodes, _ = self.x.shape
        if self.steps is None:
            return self.edges.senders, self.edges.receivers, n_nodes
        return self.edges.senders + self.steps * n_nodes, self.edges.receivers + self.steps * n_nodes, n_steps * n_nodes

    def by_node(self, values: Tensor) -> Tensor:
        """[T, N, ...] as [nodes of `joined`, steps that share their edges, ...]."""
        return values.transpose(0, 1) if self.steps is None else values.flatten(0, 1)[:, None]

    def by_step(self, values: Tensor) -> Tensor:
        """The inverse of `by_node`."""
        return values.transpose(0, 1) if self.steps is None else values[:, 0].unflatten(0, self.x.shape[:2])

    def operator(self, kind: str) -> "Operator":
        """A matrix on the nodes of each step, built once.

        Parameters
        ----------
        kind : {"sum", "mean", "reverse_mean", "gcn", "chebyshev"}
            With A[receiver, sender] the weights, and D their sums by receiver (in) or by sender (out), "sum" is A,
            "mean" is A / D_in, and "reverse_mean" is A' / D_out. "gcn" is A + I over the root of both its D.
            "chebyshev" is minus the same of A without self-loops, which is the scaled Laplacian if its radius is 2.

        Returns
        -------
        Operator
            Call it on values [T, N, D], or on one step's [N, D] and that step.
        """
        if kind not in self._operators:
            self._operators[kind] = Operator(self, *self._entries(kind))
        return self._operators[kind]

    def _entries(self, kind: str) -> tuple[Tensor, Tensor, Tensor]:
        """The senders, receivers and weights of that operator, in the nodes of `joined`."""
        senders, receivers, size = self.joined
        weights = self.edges.weights
        if kind == "sum":
            return senders, receivers, weights
        if kind == "reverse_mean":
            senders, receivers = receivers, senders
        elif kind == "chebyshev":
            senders, receivers, weights = (column[senders != receivers] for column in (senders, receivers, weights))
        elif kind == "gcn":
            loops = torch.arange(size, device=weights.device)
            senders, receivers = torch.cat([senders, loops]), torch.cat([receivers, loops])
            weights = torch.cat([weights, weights.new_ones(size)])
        incoming = total_by(receivers, weights, size)[receivers]
        if kind in ("mean", "reverse_mean"):
            return senders, receivers, weights / incoming
        outgoing = total_by(senders, weights, size)[senders]
        normalised = weights / incoming.sqrt() / outgoing.sqrt()
        return senders, receivers, -normalised if kind == "chebyshev" else normalised


class _Rows(NamedTuple):
    """A CSR matrix."""

    columns: Tensor
    offsets: Tensor
    entries: Tensor

    @classmethod
    def of(cls, rows: Tensor, columns: Tensor, entries: Tensor, size: int) -> "_Rows":
        order = sorting_order(rows, size)
        return cls(columns[order], torch.bincount(rows + 1, minlength=size + 1).cumsum_(0), entries[order])

    def blocks(self, size: int) -> list["_Rows"]:
        """Those along the diagonal."""
        blocks = []
        for index, (start, stop) in enumerate(pairwise(self.offsets[::size].tolist())):
            first_row = index * size
            offsets = self.offsets[first_row : first_row + size + 1] - start
            blocks.append(_Rows(self.columns[start:stop] - first_row, offsets, self.entries[start:stop]))
        return blocks


class _Product(torch.autograd.Function):
    """With the transpose stored too, the gradient is one more product, and nothing is kept for it."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, matrix: _Rows, transposed: _Rows) -> Tensor:
        ctx.transposed = transposed
        return csr_product(values.detach().contiguous(), *matrix)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        return csr_product(upstream.contiguous(), *ctx.transposed), None, None


class Operator:
    """A matrix on the nodes of each step."""

    def __init__(self, data: Snapshots, senders: Tensor, receivers: Tensor, weights: Tensor) -> None:
        _, _, size = data.joined
        self._n_nodes, self._is_static = data.x.shape[1], data.steps is None
        self._dense = None
        if self._is_static and size <= _DENSE_NODES:
            self._dense = weights.new_zeros(size, size).index_put_((receivers, senders), weights, accumulate=True)
        else:
            self._pair = _Rows.of(receivers, senders, weights, size), _Rows.of(senders, receivers, weights, size)

    @cached_property
    def _by_step(self) -> list[tuple[_Rows, ...]]:
        return list(zip(*(matrix.blocks(self._n_nodes) for matrix in self._pair), strict=True))

    def __call__(self, values: Tensor, step: int | None = None) -> Tensor:
        """On one step's [N, D], or on all steps' [T, N, D]."""
        if self._dense is not None:
            return self._dense @ values
        if step is not None:
            return _Product.apply(values, *(self._pair if self._is_static else self._by_step[step]))
        if not self._is_static:
            return _Product.apply(values.flatten(0, 1), *self._pair).view(values.shape)
        product = _Product.apply(values.transpose(0, 1).flatten(1), *self._pair)
        return product.unflatten(1, (len(values), -1)).transpose(0, 1)
