"""A graph's edges as the link model reads them: for each step, the distinct pairs of different, present nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probgraph._core.typing import Array
from probgraph.data.edges import Edges
from probgraph.data.graph import TemporalGraph

# A weight enters by its logarithm, and within bounds, so that one huge payment does not drown all other edges.
_WEAKEST, _STRONGEST = 0.25, 6.0
_MOST_NODES_FOR_CIRCLES = 10_000  # they add little to the likelihood, and can triple the cost of a step


class Step(NamedTuple):
    """One step's edges, sorted by sender and then receiver. An undirected one is listed once, from its lower node."""

    senders: Array  # [E] int32
    receivers: Array
    strengths: Array  # [E] float32; 1 for an edge of the typical weight
    present: Array  # [N] booleans

    @property
    def keys(self) -> Array:
        """[E]: one sortable number per pair, whatever the number of nodes."""
        return pair_keys(self.senders, self.receivers)

    def per_node(self, values: Array | None = None) -> tuple[Array, Array]:
        """[N] twice: the sums of `values` [E], or the counts, over each node's edges out and its edges in."""
        n_nodes = len(self.present)
        return np.bincount(self.senders, values, n_nodes), np.bincount(self.receivers, values, n_nodes)


def pair_keys(senders: Array, receivers: Array) -> Array:
    return senders.astype(np.int64) << 32 | receivers


def key_pairs(keys: Array) -> tuple[Array, Array]:
    """The inverse of `pair_keys`."""
    return (keys >> 32).astype(np.int32), keys.astype(np.int32)


def _merged(keys: Array, weights: Array, merge: np.ufunc) -> tuple[Array, Array]:
    """The distinct keys in order, each with its weights merged."""
    if (keys[1:] > keys[:-1]).all():
        return keys, weights
    order = keys.argsort()
    keys = keys[order]
    firsts = np.flatnonzero(np.concatenate([[True], keys[1:] > keys[:-1]]))
    return keys[firsts], merge.reduceat(weights[order], firsts)


def _directed_edges(graph: TemporalGraph, step: int) -> tuple[Array, Array]:
    """Keys and weights. As everywhere, repeats add up, and an edge counts only if it weighs and both ends are there."""
    edges, present = graph.flat_edges.during(step, step + 1), graph.present[step]
    senders, receivers = edges.pairs
    weights = np.ones(len(senders)) if edges.weights is None else edges.weights
    kept = (senders != receivers) & (weights > 0) & present[senders] & present[receivers]
    return _merged(pair_keys(senders, receivers)[kept], weights[kept], np.add)


@dataclass(frozen=True)
class EdgeRules:
    """How edges are read, and which signals are made of them, as fixed at training time."""

    directed: bool
    typical_weight: float | None  # None if weights are ignored
    has_circles: bool

    @classmethod
    def learn(cls, graphs: Sequence[TemporalGraph], directed: bool | None, use_weights: bool) -> "EdgeRules":
        """Unless told, the graphs are undirected if every edge has its reverse in the same step."""
        weights, is_symmetric = [], True
        for graph in graphs:
            for step in range(len(graph)):
                keys, own_weights = _directed_edges(graph, step)
                senders, receivers = key_pairs(keys)
                is_symmetric = is_symmetric and np.array_equal(keys, np.sort(pair_keys(receivers, senders)))
                weights.append(own_weights)
        if not any(map(len, weights)):
            raise ValueError("No edge joins two different nodes that are present, so there is nothing to learn from.")
        typical = float(np.median(np.concatenate(weights), overwrite_input=True)) if use_weights else None
        has_circles = max(graph.n_nodes for graph in graphs) <= _MOST_NODES_FOR_CIRCLES
        return cls(not is_symmetric if directed is None else bool(directed), typical, has_circles)

    def steps(self, graph: TemporalGraph) -> list[Step]:
        return [self._step(graph, step) for step in range(len(graph))]

    def _step(self, graph: TemporalGraph, step: int) -> Step:
        keys, weights = _directed_edges(graph, step)
        if not self.directed:  # the pair may be listed one way or both
            keys, weights = _merged(self.keys_of(*key_pairs(keys)), weights, np.maximum)
        strengths = np.ones(len(keys))
        if self.typical_weight is not None:
            strengths = np.log2(1 + weights / self.typical_weight).clip(_WEAKEST, _STRONGEST)
        return Step(*key_pairs(keys), strengths.astype(np.float32), graph.present[step])

    def keys_of(self, senders: Array, receivers: Array) -> Array:
        """The keys under which a `Step` lists these pairs."""
        if self.directed:
            return pair_keys(senders, receivers)
        return pair_keys(np.minimum(senders, receivers), np.maximum(senders, receivers))

    def as_edges(self, steps: Sequence[Step]) -> Edges:
        """The steps in a graph's form, unweighted. Undirected edges run both ways."""
        pairs = [np.stack([step.senders, step.receivers]) for step in steps]
        if not self.directed:
            pairs = [np.concatenate([own, own[::-1]], 1) for own in pairs]
        offsets = np.cumsum([0] + [own.shape[1] for own in pairs])
        return Edges(np.concatenate(pairs, 1, dtype=np.int64), None, offsets)
