"""The edges of a graph of values, from a list, an adjacency matrix, or coordinates."""

import numpy as np
import pandas as pd

from probgraph._core.typing import Array
from probgraph.data.edges import Edges
from probgraph.data.frames import check_weights, lack_reverse
from probgraph.data.graph import TemporalGraph
from probgraph.reading import clocks, columns, places, roles
from probgraph.reading.events import load_edges, summed_edges
from probgraph.reading.request import as_list
from probgraph.reading.steps import steps_on_grid
from probgraph.reading.tables import Table


def _lasting(pairs: Array, weights: Array | None, directed: bool) -> Edges:
    if not directed:
        one_way = lack_reverse(pairs, np.zeros(pairs.shape[1], int))
        pairs = np.hstack([pairs, pairs[::-1, one_way]])
        weights = None if weights is None else np.concatenate([weights, weights[one_way]])
    return Edges(pairs, weights, None)


def _list_time(table: Table, graph: TemporalGraph, others: list[str]) -> list[str]:
    """The columns of times, which may have the names of those of the values."""
    request = table.request
    alike = [columns.matching(table, name) for name in as_list(request.time) if not str(name).isdecimal()]
    if request.edge_time is None and alike and all(name in others for name in alike):
        return list(map(str, alike))
    time = roles.find_time(table, others, request.edge_time, "edge_time")
    if time or request.edge_time is not None or table.has_header or graph.times.dtype.kind not in "iuf":
        return time
    for name in others:
        numbers = pd.to_numeric(table.sample[name], errors="coerce")
        is_within = numbers >= graph.times[0] if request.step else numbers.isin(graph.times)
        if is_within.all() and numbers.nunique() > 1:
            raise ValueError(
                f"{name!r} of {table.name} could hold the edges' times. Give edge_time={name[-1]}, or edge_time='none' "
                "for edges that always hold."
            )
    return []


def _from_list(table: Table, graph: TemporalGraph, ends: list[str]) -> Edges:
    request = table.request
    weight = roles.find_weight(table, table.columns)
    others = [name for name in table.columns if name not in [*ends, weight]]
    time = _list_time(table, graph, others)
    others = [name for name in others if name not in time]
    if time:  # with no time, a third column may as well hold distances
        weight = weight or roles.find_weight(table, others)
    frame, cells, weights = load_edges(table, roles.Roles(ends, time, weight))
    pairs = columns.node_numbers(table, frame.index, cells, graph.nodes).reshape(2, -1)
    if time and len(frame):
        times = clocks.read_times(table, frame, time, graph.times)
        steps = steps_on_grid(times, graph.times, request.step)[times.codes]
        return summed_edges(pairs, steps, weights, (graph.n_steps, graph.n_nodes), request.directed)
    # A table of distances puts each node at 0 from itself, which is no edge.
    is_loop = pairs[0] == pairs[1]
    may_hold_distances = weight is None and len(others) == 1 and is_loop.any()
    if may_hold_distances and (table.load(numbers=others)[others[0]][is_loop] == 0).all():
        request.note(f"Left out the rows of {table.name} that put a node at 0 from itself.")
        pairs = pairs[:, ~is_loop]
    return _lasting(pairs, weights, request.directed)


def _from_matrix(table: Table, nodes: pd.Index, labels: list[str], entries: list[str]) -> Edges:
    """Each row sends to each column. Where only one of the two has labels, the other is in the same order."""
    columns.note_unused(table, labels + entries)
    frame = table.load(labels, entries)
    if not (labels and table.has_header) and len(frame) != len(entries):
        raise ValueError(
            f"{table.name} has {len(frame)} rows for {len(entries)} nodes, and no labels to match them by."
        )
    senders = receivers = np.arange(len(nodes))
    if table.has_header:
        header = columns.as_labels(pd.Series(entries))
        senders = receivers = columns.node_numbers(table, pd.Index([1] * len(entries)), header, nodes)
    if labels:
        senders = columns.node_numbers(table, frame.index, columns.as_labels(frame[labels[0]]), nodes)
        receivers = receivers if table.has_header else senders
    weights = np.nan_to_num(table.numbers_of(frame, entries))
    check_weights(frame, weights.min(axis=1))
    rows, cells = weights.nonzero()
    return _lasting(np.stack([senders[rows], receivers[cells]]), weights[rows, cells], table.request.directed)


def _labelled_matrix(table: Table, nodes: pd.Index) -> tuple[list[str], list[str]] | None:
    """If the header has the nodes' labels: the column of the rows' labels, if there is one, and those of entries."""
    is_known = columns.positions_among(pd.Index(table.columns), nodes) >= 0
    others = [name for name, known in zip(table.columns, is_known, strict=True) if not known]
    if np.count_nonzero(is_known) < max(len(others), min(len(nodes), 3)):
        return None
    labels = [name for name in others if columns.share_known(table.cells[name], nodes) > 0.5][:1]
    labels = labels or [name for name in others if name == table.columns[0]]
    remarks = [name for name in others if not (any(table.cells[name]) and columns.holds_numbers(table.cells[name]))]
    entries = [name for name in table.columns if name not in labels + remarks]
    # The first row of a list with no header may be all labels, too.
    is_square = len(table.sample) == len(entries) and (bool(labels) or len(entries) == len(nodes))
    is_shaped = is_square or len(entries) > roles.WIDEST_LIST
    is_shaped |= labels == table.columns[:1] and len(entries) > 2
    return (labels, entries) if is_shaped and columns.holds_numbers(table.cells[entries[0]]) else None


def _from_unnamed(table: Table, graph: TemporalGraph, has_own_order: bool) -> Edges | None:
    """From a table whose header, if it has one, says nothing."""
    nodes, width, sample = graph.nodes, len(table.columns), table.sample
    first = table.columns[: roles.WIDEST_LIST + 1]
    timing = [columns.matching(table, name) for name in as_list(table.request.edge_time)]
    fitting = [name for name in first if name not in timing and columns.share_known(sample[name], nodes) > 0.5]
    are_numbers = [columns.holds_only_numbers(sample[name]) for name in first]
    is_square = not table.has_header and (width > roles.WIDEST_LIST or len(sample) == len(nodes))
    has_ends = len(fitting) == 2 or (len(fitting) > 2 and fitting[:2] == first[:2])
    is_one_per_node = fitting[:1] == first[:1] and sample[first[0]].is_unique and all(are_numbers[1:])
    if is_square and width == len(nodes) and all(are_numbers) and not (is_one_per_node and width > 2):
        if has_ends and width <= 3 and sample[first[:2]].isin(nodes.astype(str)).all(axis=None):
            raise ValueError(
                f"{table.name} could be a matrix or a list of edges. Give a matrix the nodes' labels as a header; "
                "for a list, give source=1 and target=2."
            )
        if not has_own_order and nodes.dtype.kind not in "iu":
            raise ValueError(f"The matrix {table.name} has no labels. List the nodes in its order with nodes=.")
        table.request.note(
            f"The matrix {table.name} has no labels, so its order was taken as {columns.listed(nodes.tolist())}."
        )
        return _from_matrix(table, nodes, [], table.columns)
    if is_square and width == len(nodes) + 1 > 3 and is_one_per_node:
        return _from_matrix(table, nodes, table.columns[:1], table.columns[1:])
    if has_ends:
        return _from_list(table, graph, fitting[:2])
    # Among nodes that are numbers, whole ones may as well be unknown nodes.
    has_axes = width == 3 and (nodes.dtype.kind not in "iu" or columns.holds_fractions(sample[first[1]]))
    if not table.has_header and has_axes and fitting[:1] == first[:1] and all(are_numbers[1:]):
        return places.nearest_neighbours(table, nodes, first[1:], is_named=False)
    return None


def read_edges(table: Table, graph: TemporalGraph, has_own_order: bool) -> Edges:
    """`has_own_order` tells whether the user put the graph's nodes in their order."""
    request, nodes = table.request, graph.nodes
    is_list = request.source is not None or request.target is not None
    if not is_list and request.coordinates is None and (matrix := _labelled_matrix(table, nodes)):
        return _from_matrix(table, nodes, *matrix)
    if table.is_text:
        expected = [request.source, request.target, request.weight, *as_list(request.coordinates)]
        columns.settle_header(table, nodes, [name for name in expected if name is not None])
    elif roles.lacks_header(table):
        table.without_header()
    if request.coordinates is not None:
        return places.nearest_neighbours(
            table, nodes, columns.find_all(table, "coordinates", request.coordinates), True
        )
    if ends := roles.named_ends(table):
        return _from_list(table, graph, ends)
    if axes := places.named_axes(table):
        return places.nearest_neighbours(table, nodes, axes, is_named=True)
    if (edges := _from_unnamed(table, graph, has_own_order)) is None:
        raise ValueError(
            f"{table.name} is not a list of edges, a matrix or coordinates of nodes such as {nodes.tolist()[0]!r}. Its "
            f"columns are {columns.listed(table.columns)}: name them with source= and target=, or with coordinates=."
        )
    return edges
