"""Where each node lies in the network. Shared states cannot say that: two school classes behave alike.

Each training node gets an *anchor* from the leading eigenvectors of the summed graph. Its position then moves with its
recent partners, which also places a node that is first seen later. Positions never enter the rates.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_array
from torch import Tensor

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.data.labels import storable
from probgraph.links import kernels
from probgraph.links.events import Step
from probgraph.links.memory import with_rows
from probgraph.preprocessing.aggregation import csr_product

_EXTRA_VECTORS = 8  # beyond those wanted, so that the last ones converge too
_ROUNDS, _PRODUCTS_PER_ROUND = 4, 4  # of subspace iteration
_SHIFT = 0.4  # added to the eigenvalues, so that large negative ones do not lead
_PULL_RATE = 0.3  # the share of a node's latest step with partners in its pull


@dataclass(frozen=True)
class Anchors:
    nodes: pd.Index  # those of the training data
    vectors: Array  # [nodes, D] float32: of length 1, or zeros for a node that had no edge

    @classmethod
    def learn(
        cls, graphs: Sequence[TemporalGraph], steps: Sequence[Sequence[Step]], width: int, rng: np.random.Generator
    ) -> "Anchors":
        """From each graph's `steps`. Nodes of several graphs are matched by label."""
        labels = [storable(graph.nodes) for graph in graphs]
        nodes = labels[0].append(labels[1:]).unique()
        adjacency = _summed([nodes.get_indexer(own).astype(np.int32) for own in labels], steps, len(nodes))
        linked = np.flatnonzero(np.diff(adjacency.indptr))
        if len(linked) < len(nodes):
            adjacency = adjacency[linked][:, linked]
        vectors = _leading_eigenvectors(adjacency, min(width, len(linked)), rng)
        # Eigenvectors are largest on dense clusters. Averaging carries their directions out to everyone else.
        for _ in range(_typical_distance(adjacency) + 2):
            vectors = torch.nn.functional.normalize(vectors, eps=1e-30)
            vectors += _product(adjacency, vectors)
        anchors = np.zeros((len(nodes), vectors.shape[1]), np.float32)
        anchors[linked] = torch.nn.functional.normalize(vectors, eps=1e-30).numpy()
        return cls(nodes, anchors)

    def of(self, nodes: pd.Index) -> Array:
        """[N, D]; zeros for a node that had no edge in training."""
        rows = self.nodes.get_indexer(storable(nodes))
        vectors = self.vectors[rows]
        vectors[rows < 0] = 0
        return vectors


def _summed(numbers: Sequence[Array], steps: Sequence[Sequence[Step]], n_nodes: int) -> csr_array:
    """The square roots of all steps' summed strengths, in both directions. `numbers` renumber each graph's nodes."""
    edges = [
        (own_numbers[step.senders], own_numbers[step.receivers], step.strengths)
        for own_numbers, own_steps in zip(numbers, steps, strict=True)
        for step in own_steps
    ]
    senders, receivers, strengths = map(np.concatenate, zip(*edges, strict=True))
    one_way = csr_array((strengths, (senders, receivers)), (n_nodes, n_nodes))
    return (one_way + one_way.T).tocsr().sqrt()


def _typical_distance(adjacency: csr_array) -> int:
    """In edges between two nodes, were the graph random."""
    return math.ceil(math.log(adjacency.shape[0]) / math.log(1 + adjacency.nnz / adjacency.shape[0]))


def _product(matrix: csr_array, vectors: Tensor) -> Tensor:
    if not vectors.shape[1]:
        return vectors
    return csr_product(vectors.contiguous(), *map(torch.from_numpy, (matrix.indices, matrix.indptr, matrix.data)))


def _leading_eigenvectors(adjacency: csr_array, width: int, rng: np.random.Generator) -> Tensor:
    """[N, width], of the adjacency normalised by degrees. Their mean is added, or every tiny component would lead."""
    degrees = adjacency.sum(1)
    scales = torch.from_numpy(degrees + degrees.mean()).rsqrt()[:, None]
    # Dealt out by the nodes' degrees and their partners', so that the order of nodes hardly matters.
    ranks = np.lexsort((adjacency @ degrees.astype(float), degrees.round(3))).argsort()
    noise = rng.standard_normal((len(degrees), min(width + _EXTRA_VECTORS, len(degrees))), np.float32)
    vectors = torch.from_numpy(noise[ranks])

    def shifted_product(vectors: Tensor) -> Tensor:
        return _product(adjacency, vectors * scales).mul_(scales).add_(vectors, alpha=_SHIFT)

    for _ in range(_ROUNDS):
        for _ in range(_PRODUCTS_PER_ROUND):
            vectors = shifted_product(vectors)
        vectors = torch.linalg.qr(vectors).Q.contiguous()
    _, rotation = torch.linalg.eigh(vectors.T @ shifted_product(vectors))
    vectors = vectors @ rotation.flip(1)[:, :width]
    return vectors.mul_(torch.where(vectors.pow(3).sum(0) < 0, -1, 1))


@dataclass
class MovingPositions:
    """A position is the node's anchor plus its pull, scaled to length 1.

    The pull is a decayed average, over the steps at which the node had partners, of their mean position.
    """

    anchors: Array  # [N, D]
    pulls: Array
    positions: Array

    @classmethod
    def at(cls, anchors: Array) -> "MovingPositions":
        return cls(anchors, np.zeros_like(anchors), anchors.copy())

    def advance(self, step: Step) -> Array:
        """[N, D] after this step. The array is changed in place by the next."""
        sent, received = step.per_node(step.strengths)
        edges = step.senders, step.receivers, step.strengths
        kernels.move_positions(
            self.anchors, self.pulls, self.positions, (sent + received).astype(float), edges, _PULL_RATE
        )
        return self.positions

    def add_nodes(self, anchors: Array) -> None:
        self.pulls = with_rows(self.pulls, len(self.pulls) + len(anchors))
        self.anchors, self.positions = (np.concatenate([rows, anchors]) for rows in (self.anchors, self.positions))


def pooled_positions(anchors: Array, steps: Sequence[Step], pool: str) -> Array:
    """[N, D]: the mean over each node's present steps, or the last of them; zeros if it has none."""
    moving, n_steps, sums = MovingPositions.at(anchors), np.zeros(len(anchors), np.float32), np.zeros_like(anchors)
    for step in steps:
        positions = moving.advance(step)
        n_steps += step.present
        if pool == "mean":
            np.add(sums, positions, out=sums, where=True if step.present.all() else step.present[:, None])
    # An absent node does not move, so its last position is the final one.
    return sums / n_steps.clip(1)[:, None] if pool == "mean" else moving.positions * (n_steps > 0)[:, None]
