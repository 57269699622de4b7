"""Graphs from other libraries' objects. None of those libraries is imported."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph


def from_scipy(x: ArrayLike, adjacency: Any, **labels: Any) -> TemporalGraph:
    """Make a graph from values and adjacency matrices.

    Parameters
    ----------
    x : array_like of shape [T, N] or [T, N, F]
        The values.
    adjacency : sparse or dense matrix of shape [N, N], or a list of T
        Entry [u, v] weighs the edge from u to v; a zero is no edge.
    **labels
        Passed on to `TemporalGraph`, such as `nodes`, `times` and `features`.

    Returns
    -------
    TemporalGraph
        With fixed edges for one matrix, and edges per step for a list.

    Examples
    --------
    >>> pg.from_scipy(np.zeros((5, 2)), np.array([[0, 3], [0, 0]])).edges.tolist()
    [[0], [1]]
    """
    per_step = isinstance(adjacency, list | tuple) and np.ndim(adjacency[0]) == 2
    shape = list(np.shape(x))
    edges, weights = [], []
    for matrix in map(coo_array, adjacency if per_step else [adjacency]):
        if len(shape) < 2 or matrix.shape != (shape[1], shape[1]):
            raise ValueError(f"x has shape {shape}, so a matrix of {list(matrix.shape)} does not fit its nodes.")
        is_edge = matrix.data != 0  # a sparse matrix may store zeros
        edges.append(np.stack(matrix.coords)[:, is_edge])
        weights.append(matrix.data[is_edge] * 1.0)  # truth values and integers become floats
    if per_step:
        return TemporalGraph(x, edges, weights, **labels)
    return TemporalGraph(x, edges[0], weights[0], **labels)


def from_networkx(x: ArrayLike | str, network: Any, weight: str = "weight", **labels: Any) -> TemporalGraph:
    """Make a graph from networkx graphs. An undirected edge runs both ways.

    Parameters
    ----------
    x : array_like of shape [T, N] or [T, N, F], or str
        The values, with the nodes in order of first appearance. Or the name of a node attribute, which holds a whole
        series in one network, or one step's values in each of a list.
    network : networkx.Graph, or a list of T
        In a list, a node that a step lacks is absent then.
    weight : str, default "weight"
        The edge attribute that holds weights. An edge without it weighs 1.
    **labels
        Passed on to `TemporalGraph`, such as `times` and `features`.

    Returns
    -------
    TemporalGraph
        With the networks' node labels.

    Examples
    --------
    >>> import networkx
    >>> pg.from_networkx(np.zeros((5, 2)), networkx.Graph([("a", "b")])).nodes.tolist()
    ['a', 'b']
    """
    per_step = isinstance(network, list | tuple)
    snapshots = list(network) if per_step else [network]
    nodes = list(dict.fromkeys(node for snapshot in snapshots for node in snapshot))
    numbers = {node: number for number, node in enumerate(nodes)}
    edges, weights = [], []
    for snapshot in snapshots:
        links = [(numbers[u], numbers[v], value) for u, v, value in snapshot.edges(data=weight, default=1)]
        if not snapshot.is_directed():
            links += [(v, u, value) for u, v, value in links if u != v]
        edges.append(np.array([(u, v) for u, v, _ in links], int).reshape(-1, 2).T)
        weights.append([value for _, _, value in links])
    if isinstance(x, str):
        values = _node_attribute(snapshots, nodes, x)
        x = values if per_step else values[0].swapaxes(0, 1)
    if not per_step:
        return TemporalGraph(x, edges[0], weights[0], nodes=nodes, **labels)
    present = [[node in snapshot for node in nodes] for snapshot in snapshots]
    return TemporalGraph(x, edges, weights, present=present, nodes=nodes, **labels)


def _node_attribute(snapshots: Sequence[Any], nodes: Sequence[Hashable], name: str) -> Array:
    """[snapshots, N, ...]: NaN where a node lacks the attribute, or a snapshot the node."""
    found = [{node: value for node, value in item.nodes(data=name) if value is not None} for item in snapshots]
    example = next((value for values in found for value in values.values()), None)
    if example is None:
        raise ValueError(f"No node has the attribute {name!r}.")
    missing = np.full(np.shape(example), np.nan)
    return np.array([[values.get(node, missing) for node in nodes] for values in found])


def from_pyg(snapshots: Iterable[Any], **labels: Any) -> TemporalGraph:
    """Make a graph from PyTorch Geometric's objects.

    Parameters
    ----------
    snapshots : iterable of torch_geometric.data.Data
        One per step, all with the same nodes; a signal of PyTorch Geometric Temporal yields them. Each gives `x`
        [N, F], `edge_index` [2, E], `y`, and `edge_weight` or else an `edge_attr` of one column. Only `x` is needed.
    **labels
        Passed on to `TemporalGraph`, such as `nodes`, `times` and `features`.

    Returns
    -------
    TemporalGraph
        With fixed edges if every step has the same.

    Examples
    --------
    >>> import torch
    >>> from types import SimpleNamespace as Data  # in place of torch_geometric.data.Data
    >>> step = Data(x=torch.zeros(3, 2), edge_index=torch.tensor([[0, 1], [1, 2]]))
    >>> pg.from_pyg([step] * 5).x.shape
    (5, 3, 2)
    """
    steps = list(snapshots)

    def gathered(name: str) -> list[Array] | None:
        """An attribute of every step; None if any lacks it."""
        if any(getattr(step, name, None) is None for step in steps):
            return None
        return [getattr(step, name).detach().cpu().numpy() for step in steps]

    x, edges, y = gathered("x"), gathered("edge_index"), gathered("y")
    if not x:
        raise ValueError("Every snapshot needs x, and there must be at least one.")
    weights = gathered("edge_weight") or gathered("edge_attr")
    if weights:
        if any(array.size != len(array) for array in weights):
            raise ValueError("edge_attr has several columns. Set edge_weight to the one that weighs the edges.")
        weights = [array.ravel() for array in weights]
    if _is_constant(edges) and _is_constant(weights):
        return TemporalGraph(x, edges[0] if edges else None, weights[0] if weights else None, y, **labels)
    return TemporalGraph(x, edges, weights, y, **labels)


def _is_constant(arrays: list[Array] | None) -> bool:
    return arrays is None or all(np.array_equal(array, arrays[0]) for array in arrays)
