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
        [N, F], `y`, and its edges: `edge_index` [2, E] with `edge_weight` or else an `edge_attr` of one column, or
        a sparse `adj_t` or `adj`. Only `x` is needed. Where a step lacks the others, it has no edges, edges that
        weigh 1, or missing targets.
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
    x, y = ([_array(getattr(step, name, None)) for step in steps] for name in ("x", "y"))
    if not steps or any(values is None for values in x):
        raise ValueError("Every snapshot needs x, and there must be at least one.")
    example = next((targets for targets in y if targets is not None), None)
    targets = None if example is None else [np.full(example.shape, np.nan) if item is None else item for item in y]
    links = [_snapshot_edges(step, number) for number, step in enumerate(steps)]
    edges = [pairs for pairs, _ in links]
    weights = [np.ones(pairs.shape[1]) if own is None else own for pairs, own in links]
    is_weighted = any(own is not None for _, own in links)
    if _is_constant(edges) and _is_constant(weights):
        return TemporalGraph(x, edges[0], weights[0] if is_weighted else None, targets, **labels)
    return TemporalGraph(x, edges, weights if is_weighted else None, targets, **labels)


def _array(tensor: Any) -> Any:
    return tensor.detach().cpu().numpy() if hasattr(tensor, "detach") else tensor


def _snapshot_edges(snapshot: Any, step: int) -> tuple[Array, Array | None]:
    """Its pairs [2, E], and its weights [E] if it has any."""
    pairs, adj_t, adj, weights, attributes = (
        getattr(snapshot, name, None) for name in ("edge_index", "adj_t", "adj", "edge_weight", "edge_attr")
    )
    weights = attributes if weights is None else weights
    if pairs is None and adj_t is not None:
        pairs, weights = _entries(adj_t)
        pairs = pairs.flip(0)  # its rows are the receivers
    elif pairs is None and adj is not None:
        pairs, weights = _entries(adj)
    if pairs is None:
        return np.empty((2, 0), np.int64), None
    if weights is None:
        return _array(pairs), None
    weights = _array(weights)
    if weights.size != len(weights):
        raise ValueError(
            f"edge_attr has several columns at step {step}. Set edge_weight to the one that weighs the edges."
        )
    return _array(pairs), weights.ravel()


def _entries(matrix: Any) -> tuple[Any, Any]:
    """The places [2, E] and values of a torch matrix in any layout, or of torch_sparse's."""
    if hasattr(matrix, "to_torch_sparse_coo_tensor"):
        matrix = matrix.to_torch_sparse_coo_tensor()
    entries = matrix.to_sparse_coo().coalesce()
    return entries.indices(), entries.values()


def _is_constant(arrays: list[Array]) -> bool:
    return all(np.array_equal(array, arrays[0]) for array in arrays)
