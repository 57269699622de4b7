"""Several graphs side by side as one, and exact parts of that for minibatches."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph, side_by_side
from probgraph.neural.cells import Network
from probgraph.neural.snapshots import EdgeList, Snapshots


def _edge_table(graph: TemporalGraph, timed: bool) -> tuple[Array, Array]:
    """[4, E]: sender, receiver, step and number; and the weights. Only edges between present nodes that weigh."""
    flat = graph.flat_edges
    numbers = np.arange(flat.pairs.shape[1])
    if flat.offsets is not None:
        steps = np.arange(len(graph)).repeat(np.diff(flat.offsets))
    else:
        steps, numbers = np.indices((len(graph) if timed else 1, len(numbers))).reshape(2, -1)
    table = np.vstack([flat.pairs[:, numbers], steps, numbers])
    kept = graph.present[steps, table[:2]].all(0)
    return table[:, kept], np.ones(kept.sum()) if flat.weights is None else flat.weights[numbers[kept]]


@dataclass(frozen=True)
class Union:
    x: Tensor  # [T, N, F]
    present: Array  # [T, N]
    table: Array  # [4, E], as `_edge_table`, in order of steps
    weights: Array
    timed: bool
    sizes: list[int]  # each graph's nodes

    @classmethod
    def of(cls, graphs: Sequence[TemporalGraph], x: Tensor, weight_unit: float | None) -> "Union":
        """Weights are divided by `weight_unit`, or ignored if that is None."""
        timed = any(graph.flat_edges.offsets is not None or not graph.present.all() for graph in graphs)
        tables, weights = zip(*(_edge_table(graph, timed) for graph in graphs), strict=True)
        sizes, table = [graph.n_nodes for graph in graphs], np.hstack(tables)
        table[:2] += np.cumsum([0, *sizes[:-1]]).repeat([len(part) for part in weights])
        scaled = np.ones(table.shape[1]) if weight_unit is None else np.concatenate(weights) / weight_unit
        order = table[2].argsort(stable=True)
        order = order[scaled[order].astype(np.float32) > 0]
        present = side_by_side([graph.present for graph in graphs], False)
        return cls(x, present, table[:, order], scaled[order], timed, sizes)

    @cached_property
    def _incoming(self) -> csr_array:
        """Row v lists the edges into v."""
        edges = np.arange(len(self.weights))
        return csr_array((np.ones(len(edges), bool), (self.table[1], edges)), (self.present.shape[1], len(edges)))

    def _groups(self, network: Network) -> Array:
        """For each node, a number that it shares with those that it cannot be computed without."""
        if network.couples_nodes:
            return np.arange(len(self.sizes)).repeat(self.sizes)
        if network.hops is not None:
            return np.arange(sum(self.sizes))
        return connected_components(csr_array((self.weights, tuple(self.table[:2])), (sum(self.sizes),) * 2))[1]

    def partition(self, network: Network, wanted: Array, size: int, rng: np.random.Generator | None) -> list[Array]:
        """The nodes of each batch. They hold about `size` of the `wanted` nodes, and whatever those need."""
        groups = self._groups(network)
        counts = np.bincount(groups, wanted).astype(int)
        order = np.flatnonzero(counts) if rng is None else rng.permutation(np.flatnonzero(counts))
        batch_of = np.full(len(counts), -1)
        batch_of[order] = np.arange(len(order)) if network.couples_nodes else (counts[order].cumsum() - 1) // size
        nodes = batch_of[groups].argsort(stable=True)
        batches = np.split(nodes, np.flatnonzero(np.diff(batch_of[groups[nodes]])) + 1)
        return [batch for batch in batches if batch_of[groups[batch[0]]] >= 0]

    def snapshots(self, nodes: Array, device: torch.device, *, with_edges: bool = True) -> Snapshots:
        """These sorted nodes first, then those that send to them."""
        edges = np.sort(self._incoming[nodes].indices) if with_edges else np.zeros(0, int)
        senders, receivers, steps, numbers = self.table[:, edges]
        everyone = np.concatenate([nodes, np.setdiff1d(senders, nodes)])
        order, present = everyone.argsort(), self.present[:, everyone]
        ends = (order[everyone.searchsorted(end, sorter=order)] for end in (senders, receivers))
        columns = (*ends, self.weights[edges], numbers)
        moved = [torch.tensor(column, device=device) for column in columns]
        return Snapshots(
            self.x[:, everyone].to(device),
            None if present.all() else torch.tensor(present[..., None], device=device),
            EdgeList(moved[0], moved[1], moved[2].to(self.x.dtype), moved[3]),
            torch.tensor(steps, device=device) if self.timed else None,
            len(nodes),
        )
