"""Values made from edges, for models that need an x."""

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array
from sklearn.utils.extmath import randomized_svd

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.links.activity import Activity, activity_graph
from probgraph.links.events import EdgeRules


def normalised(adjacency: csr_array) -> csr_array:
    """Divided on both sides by the root of each node's degree."""
    scales = diags_array(adjacency.sum(1).clip(1e-300) ** -0.5)
    return csr_array(scales @ adjacency @ scales)


def spectral_positions(graph: TemporalGraph, n_positions: int = 16) -> Array:
    """[N, D]: the leading eigenvectors of the normalised adjacency, summed over the steps, in rows of length 1."""
    edges, size = graph.flat_edges, graph.n_nodes
    weights = np.ones(edges.pairs.shape[1]) if edges.weights is None else edges.weights
    summed = csr_array((weights, tuple(edges.pairs)), (size, size))
    summed = summed + summed.T
    # Adding I makes every eigenvalue positive, so the largest are the singular ones.
    vectors = randomized_svd(normalised(summed) + eye_array(size), min(n_positions, size), n_iter=30, random_state=0)[0]
    vectors[summed.sum(1) == 0] = 0
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)


class EdgeFeatures:
    """Adds to x each node's activity up to the step, and its position in the training steps."""

    def __init__(self, training: TemporalGraph) -> None:
        self.rules = EdgeRules.learn([training], directed=None, use_weights=False)
        self.positions = spectral_positions(training).astype(np.float32)

    def added_to(self, graph: TemporalGraph) -> TemporalGraph:
        activity = Activity.empty(graph.n_nodes, self.rules.directed)
        active = activity_graph(graph, self.rules.steps(graph), self.rules, activity)
        positions = np.broadcast_to(self.positions, (len(graph), *self.positions.shape))
        return active.replace(x=np.concatenate([graph.x, active.x, positions], 2), features=None)
