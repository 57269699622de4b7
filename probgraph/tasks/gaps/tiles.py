"""Graphs cut into tiles of nodes and steps, which bound the memory and the pairs of series that are compared."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph

_MOST_SERIES, _FEWEST_NODES = 768, 32  # in a tile
_FEWEST_STEPS = 64
_MARGIN_SHARE = 8  # a tile reads this part of its steps on each side, for its own steps' sake


class Piece(NamedTuple):
    """Consecutive steps of one graph."""

    run: int  # the number of the graph
    steps: slice  # those that are read
    own: slice  # those that are filled, counted within `steps`


class Tile(NamedTuple):
    nodes: Array  # [n]: the numbers of those that are read
    is_own: Array  # [n]: whether a node is filled, or is only read as a neighbour
    links: csr_array  # [n, n]: an edge either way, at any step
    pieces: Sequence[Piece]


def runs_of_one_series(graphs: Sequence[TemporalGraph]) -> list[list[int]]:
    """The graphs' numbers in groups. One joins the graph before it if it has the same nodes and later times."""
    groups = [[0]]
    for index, (earlier, later) in enumerate(pairwise(graphs), 1):
        follows = earlier.times.dtype == later.times.dtype and earlier.times[-1] < later.times[0]
        if follows and earlier.nodes.equals(later.nodes):
            groups[-1].append(index)
        else:
            groups.append([index])
    return groups


def tiles_of(graphs: Sequence[TemporalGraph], room: int) -> list[Tile]:
    """For runs with the same nodes. A tile has about `room` node-steps at most."""
    n_nodes, n_steps = graphs[0].n_nodes, sum(map(len, graphs))
    size = max(_FEWEST_NODES, min(_MOST_SERIES // graphs[0].n_features, room // n_steps))
    links: Any = csr_array((n_nodes, n_nodes))
    for graph in graphs:
        edges = graph.flat_edges
        pairs = edges.pairs if edges.weights is None else edges.pairs[:, edges.weights > 0]
        links += csr_array((np.ones(pairs.shape[1]), tuple(pairs)), links.shape)
    links = links + links.T
    spans = list(_spans(graphs, max(_FEWEST_STEPS, room // min(size, n_nodes))))
    return [
        Tile(nodes, is_own, links[nodes][:, nodes], pieces)
        for nodes, is_own in _node_blocks(links, size)
        for pieces in spans
    ]


def _node_blocks(links: csr_array, size: int) -> Iterator[tuple[Array, Array]]:
    """Nodes that lie close together, with as many again of their neighbours; and which are the block's own."""
    n_nodes = links.shape[0]
    if n_nodes <= size:
        yield np.arange(n_nodes), np.ones(n_nodes, bool)
        return
    for own in np.array_split(reverse_cuthill_mckee(links, symmetric_mode=True), -(-2 * n_nodes // size)):
        n_links = pd.Series(links[own].indices).value_counts().drop(own, errors="ignore")
        nodes = np.concatenate([own, n_links.index[: size - len(own)]])
        yield nodes, np.arange(len(nodes)) < len(own)


def _spans(graphs: Sequence[TemporalGraph], length: int) -> Iterator[list[Piece]]:
    """The steps of all the runs, in stretches of about equal length."""
    firsts = np.cumsum([0, *map(len, graphs)]).tolist()
    margin = 0 if firsts[-1] <= length else length // _MARGIN_SHARE
    bounds = np.linspace(0, firsts[-1], 1 - (-firsts[-1] // (length - 2 * margin))).astype(int).tolist()
    for start, stop in pairwise(bounds):
        pieces = []
        for index, (first, graph) in enumerate(zip(firsts, graphs, strict=False)):
            begin, end = max(start - margin - first, 0), min(stop + margin - first, len(graph))
            if begin < end:
                own = slice(max(start - first - begin, 0), max(stop - first - begin, 0))
                pieces.append(Piece(index, slice(begin, end), own))
        yield pieces
