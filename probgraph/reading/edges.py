"""The edges of a graph of values, from a list, an adjacency matrix, or coordinates."""

import numpy as np
import pandas as pd

from probgraph._core.typing import Array
from probgraph.data.edges import Edges
from probgraph.data.frames import check_weights, lack_reverse
from probgraph.data.graph import TemporalGraph
from probgraph.reading import clocks, columns, labels, places, roles
from probgraph.reading.events import load_edges, summed_edges
from probgraph.reading.request import as_list
from probgraph.reading.steps import steps_on_grid
from probgraph.reading.tables import NUMBERS, VALUES, Table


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
        numbers = pd.to_numeric(pd.Series(table.cells[name]), errors="coerce")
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
    others = columns.apart_from(table, [*ends, weight])
    time = _list_time(table, graph, others)
    others = [name for name in others if name not in time]
    if time:  # with no time, a third column may as well hold distances
        weight = weight or roles.find_weight(table, others)
    frame, cells, weights = load_edges(table, roles.Roles(ends, time, weight))
    pairs = labels.node_numbers(table, frame.index, cells, graph.nodes).reshape(2, -1)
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


def _from_matrix(table: Table, nodes: pd.Index, side: list[str], entries: list[str]) -> Edges:
    """Each row sends to each column. Where only the header or the `side` has labels, the other is in the same order."""
    columns.note_unused(table, side + entries)
    frame = table.load(side, entries)
    if not (side and table.has_header) and len(frame) != len(entries):
        raise ValueError(f"{table.name} has {len(frame)} rows for {len(entries)} nodes, and no labels to match by.")
    senders = receivers = np.arange(len(nodes))
    if table.has_header:
        senders = receivers = labels.node_numbers(table, [1], labels.as_labels(pd.Series(entries)), nodes)
    if side:
        senders = labels.node_numbers(table, frame.index, labels.joined(frame[side]), nodes)
        receivers = receivers if table.has_header else senders
    weights = np.nan_to_num(table.numbers_of(frame, entries))
    check_weights(frame, weights.min(axis=1))
    rows, cells = weights.nonzero()
    return _lasting(np.stack([senders[rows], receivers[cells]]), weights[rows, cells], table.request.directed)


def _hold_nodes(table: Table, offered: list[str], nodes: pd.Index) -> list[str]:
    """Those columns in which most labels are of `nodes`."""
    known = {name: labels.are_known(table.cells[name], nodes) for name in offered}
    return [name for name in offered if 2 * known[name].sum() > len(known[name])]


def _labelled_matrix(table: Table, nodes: pd.Index) -> tuple[list[str], list[str]] | None:
    """If the header has the nodes' labels: the column of the rows' labels, if there is one, and those of entries."""
    others = pd.Index(table.columns)[~labels.are_known(table.columns, nodes)].tolist()
    if len(table.columns) - len(others) < max(len(others), min(len(nodes), 3)):
        return None
    side = _hold_nodes(table, others, nodes)[:1] or [name for name in others if name == table.columns[0]]
    entries = columns.apart_from(table, side + [name for name in others if table.kind(name) not in VALUES[1:]])
    # The first row of a list with no header may be all labels, too.
    is_square = table.n_sampled == len(entries) and (bool(side) or len(entries) == len(nodes))
    is_shaped = is_square or len(entries) > (2 if side == table.columns[:1] else roles.WIDEST_LIST)
    return (side, entries) if is_shaped and table.kind(entries[0]) in VALUES else None


def _from_unnamed(table: Table, graph: TemporalGraph, has_own_order: bool) -> Edges | None:
    """From a table whose header, if it has one, says nothing."""
    nodes, width, first = graph.nodes, len(table.columns), table.columns[: roles.WIDEST_LIST + 1]
    timing = [columns.matching(table, name) for name in as_list(table.request.edge_time)]
    fitting = _hold_nodes(table, [name for name in first if name not in timing], nodes)
    has_ends = len(fitting) == 2 or (len(fitting) > 2 and fitting[:2] == first[:2])
    is_bare = not table.has_header and all(table.kind(name) in NUMBERS for name in first[1:])  # past the first column
    is_square = is_bare and (width > roles.WIDEST_LIST or table.n_sampled == len(nodes))
    has_side = fitting[:1] == first[:1] and len(set(table.cells[first[0]])) == table.n_sampled
    if is_square and width == len(nodes) and table.kind(first[0]) in NUMBERS and not (has_side and width > 2):
        if has_ends and width <= 3 and all(labels.are_known(table.cells[name], nodes).all() for name in first[:2]):
            raise ValueError(
                f"{table.name} could be a matrix or a list of edges. Give a matrix the nodes' labels as a header; "
                "for a list, give source=1 and target=2."
            )
        if not has_own_order and nodes.dtype.kind not in "iu":
            raise ValueError(f"The matrix {table.name} has no labels. List the nodes in its order with nodes=.")
        table.request.note(f"Took the order of the matrix {table.name} as {columns.listed(nodes.tolist())}.")
        return _from_matrix(table, nodes, [], table.columns)
    if is_square and width == len(nodes) + 1 > 3 and has_side:
        return _from_matrix(table, nodes, table.columns[:1], table.columns[1:])
    if has_ends:
        return _from_list(table, graph, fitting[:2])
    # Among nodes that are numbers, whole ones may as well be unknown nodes.
    has_axes = is_bare and width == 3 and (nodes.dtype.kind not in "iu" or table.kind(first[1]) == "fractions")
    return places.nearest_neighbours(table, nodes, first[1:], False) if has_axes and first[0] in fitting else None


def read_edges(table: Table, graph: TemporalGraph, has_own_order: bool) -> Edges:
    """`has_own_order` tells whether the user put the graph's nodes in their order."""
    request, nodes = table.request, graph.nodes
    given = [name for name in (request.source, request.target, *as_list(request.coordinates)) if name is not None]
    if not given and (matrix := _labelled_matrix(table, nodes)):
        return _from_matrix(table, nodes, *matrix)
    if roles.lacks_header(table, nodes, given + as_list(request.weight)):
        table.without_header()
    if request.coordinates is None and (ends := roles.named_ends(table)):
        return _from_list(table, graph, ends)
    if axes := columns.find_all(table, "coordinates", request.coordinates) or places.named_axes(table):
        return places.nearest_neighbours(table, nodes, axes, is_named=True)
    if (edges := _from_unnamed(table, graph, has_own_order)) is None:
        raise ValueError(
            f"{table.name} is not a list of edges, a matrix or coordinates of nodes such as {nodes.tolist()[0]!r}. Its "
            f"columns are {columns.listed(table.columns)}: name them with source= and target=, or with coordinates=."
        )
    return edges
