"""Several graphs side by side as one, and exact parts of that for minibatches."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.data.joining import side_by_side
from probgraph.neural.cells import Network
from probgraph.neural.snapshots import EdgeList, Snapshots


def _edge_table(graph: TemporalGraph, timed: bool) -> tuple[Array, Array]:
    """[4, E]: sender, receiver, step and number; and the weights. Only edges between present nodes are kept."""
    flat = graph.flat_edges
    numbers = np.arange(flat.pairs.shape[1])
    if flat.offsets is not None:
        steps = np.arange(len(graph)).repeat(np.diff(flat.offsets))
    else:
        n_copies = len(graph) if timed else 1
        steps, numbers = np.arange(n_copies).repeat(len(numbers)), np.tile(numbers, n_copies)
    table = np.vstack([flat.pairs[:, numbers], steps, numbers])
    kept = graph.present[steps, table[:2]].all(0)
    weights = np.ones(kept.sum()) if flat.weights is None else flat.weights[numbers[kept]]
    return table[:, kept], weights


@dataclass(frozen=True)
class Union:
    """Graphs side by side, with one table of edges."""

    x: Tensor  # [T, N, F]
    present: Array  # [T, N]
    table: Array  # [4, E], as `_edge_table`, in order of steps
    weights: Array
    timed: bool  # whether each edge holds at its own step only
    sizes: list[int]  # each graph's nodes

    @classmethod
    def of(cls, graphs: Sequence[TemporalGraph], x: Tensor, weight_unit: float | None) -> "Union":
        """Weights are divided by `weight_unit`, or ignored if that is None."""
        timed = any(graph.flat_edges.offsets is not None or not graph.present.all() for graph in graphs)
        tables, weights = zip(*(_edge_table(graph, timed) for graph in graphs), strict=True)
        sizes, table = [graph.n_nodes for graph in graphs], np.hstack(tables)
        first_nodes = np.cumsum([0, *sizes[:-1]])
        table[:2] += first_nodes.repeat([len(part) for part in weights])
        scaled = np.ones(table.shape[1]) if weight_unit is None else np.concatenate(weights) / weight_unit
        order = table[2].argsort(stable=True)
        order = order[scaled[order].astype(np.float32) > 0]  # an edge of no weight is no edge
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
        senders, receivers = self.table[:2]
        adjacency = csr_array((self.weights, (senders, receivers)), (sum(self.sizes), sum(self.sizes)))
        return connected_components(adjacency)[1]

    def partition(self, network: Network, wanted: Array, size: int, rng: np.random.Generator | None) -> list[Array]:
        """The nodes of each batch. They hold about `size` of the `wanted` nodes, and whatever those need."""
        groups = self._groups(network)
        counts = np.bincount(groups, wanted).astype(int)
        needed = np.flatnonzero(counts)
        if rng is not None:
            needed = rng.permutation(needed)
        batch_of_group = np.full(len(counts), -1)
        if network.couples_nodes:  # two graphs in one batch would affect each other
            batch_of_group[needed] = np.arange(len(needed))
        else:
            batch_of_group[needed] = (counts[needed].cumsum() - 1) // size
        batch_of_node = batch_of_group[groups]
        nodes = batch_of_node.argsort(stable=True)
        batches = np.split(nodes, np.flatnonzero(np.diff(batch_of_node[nodes])) + 1)
        return [batch for batch in batches if batch_of_node[batch[0]] >= 0]

    def snapshots(self, nodes: Array, device: torch.device, *, with_edges: bool = True) -> Snapshots:
        """These sorted nodes first, then those that send to them."""
        edges = np.sort(self._incoming[nodes].indices) if with_edges else np.zeros(0, int)
        senders, receivers, steps, numbers = self.table[:, edges]
        everyone = np.concatenate([nodes, np.setdiff1d(senders, nodes)])
        order, present = everyone.argsort(), self.present[:, everyone]
        on_device = partial(torch.tensor, device=device)

        def renumbered(ends: Array) -> Tensor:
            return on_device(order[everyone.searchsorted(ends, sorter=order)])

        weights = on_device(self.weights[edges]).to(self.x.dtype)
        return Snapshots(
            x=self.x[:, everyone].to(device),
            present=None if present.all() else on_device(present[..., None]),
            edges=EdgeList(renumbered(senders), renumbered(receivers), weights, on_device(numbers)),
            steps=on_device(steps) if self.timed else None,
            n_outputs=len(nodes),
        )
