"""Graphs from other libraries' objects. None of those libraries is imported."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph


def from_scipy(x: ArrayLike, adjacency: Any, **labels: Any) -> TemporalGraph:
    """`adjacency` is one [N, N] matrix, sparse or dense, or a list of T. Entry [u, v] weighs the edge from u to v."""
    timed, n_nodes = isinstance(adjacency, list | tuple) and np.ndim(adjacency[0]) == 2, np.shape(x)[1:2]
    matrices = [coo_array(matrix) for matrix in (adjacency if timed else [adjacency])]
    for matrix in matrices:
        if matrix.shape != n_nodes * 2:
            raise ValueError(
                f"x has shape {list(np.shape(x))}, so a matrix of {list(matrix.shape)} does not fit its nodes."
            )
    edges, weights = (
        [np.stack(m.coords)[:, m.data != 0] for m in matrices],
        [m.data[m.data != 0] * 1.0 for m in matrices],
    )
    return TemporalGraph(x, edges if timed else edges[0], weights if timed else weights[0], **labels)


def from_networkx(x: ArrayLike | str, network: Any, weight: str = "weight", **labels: Any) -> TemporalGraph:
    """`network` is one networkx graph, or a list of T, in which a node that a step lacks is absent.

    `x` is an array with the nodes in order of first appearance, or the name of a node attribute: a whole series in
    one graph, or one step's values in each of a list. An undirected edge runs both ways.
    """
    timed = isinstance(network, list | tuple)
    networks = list(network) if timed else [network]
    numbers = {node: number for number, node in enumerate(dict.fromkeys(node for item in networks for node in item))}
    edges, weights = [], []
    for item in networks:
        links = list(item.edges(data=weight, default=1))
        links += [(v, u, w) for u, v, w in links if u != v and not item.is_directed()]
        edges.append(np.array([[numbers[link[end]] for link in links] for end in (0, 1)], int))
        weights.append([link[2] for link in links])
    if isinstance(x, str):
        found = [dict(item.nodes(data=x)) for item in networks]
        example = next((value for values in found for value in values.values() if value is not None), None)
        if example is None:
            raise ValueError(f"No node has the attribute {x!r}.")
        gap = np.full(np.shape(example), np.nan)
        rows = np.array([[gap if values.get(node) is None else values[node] for node in numbers] for values in found])
        x = rows if timed else rows[0].swapaxes(0, 1)
    if not timed:
        return TemporalGraph(x, edges[0], weights[0], nodes=list(numbers), **labels)
    present = [[node in item for node in numbers] for item in networks]
    return TemporalGraph(x, edges, weights, present=present, nodes=list(numbers), **labels)


def from_pyg(snapshots: Iterable[Any], **labels: Any) -> TemporalGraph:
    """From PyTorch Geometric `Data` objects with the same nodes, one per step, or a Temporal signal, which yields them.

    It reads `x`, `edge_index`, `y`, and `edge_weight` or else an `edge_attr` of one column.
    """
    items = list(snapshots)

    def gathered(name: str) -> list[Array] | None:
        values: list[Any] = [getattr(item, name, None) for item in items]
        return None if any(value is None for value in values) else [value.detach().cpu().numpy() for value in values]

    x, edges, weights = gathered("x"), gathered("edge_index"), gathered("edge_weight") or gathered("edge_attr")
    if not x:
        raise ValueError("Every snapshot needs x, and there must be at least one.")
    if weights and any(array.size != len(array) for array in weights):
        raise ValueError("edge_attr has several columns. Set edge_weight to the one that weighs the edges.")
    links: list[Any] = [edges, weights and [array.ravel() for array in weights]]
    if all(np.array_equal(array, arrays[0]) for arrays in links for array in arrays or ()):
        links = [arrays and arrays[0] for arrays in links]
    return TemporalGraph(x, links[0], links[1], gathered("y"), **labels)
