"""Edges from a list, an adjacency matrix, or coordinates."""

from typing import Any

import numpy as np
import pandas as pd

from probgraph._core.validation import check_integer
from probgraph.data.coordinates import nearest_edges, on_sphere
from probgraph.data.frames import edge_arrays, numbers_in
from probgraph.data.graph import TemporalGraph
from probgraph.reading import columns, parsing
from probgraph.reading.tables import Table
from probgraph.reading.values import Names, named


def _share_known(texts: Any, graph: TemporalGraph) -> float:
    return (
        float(np.mean(pd.Index([parsing.label(text) for text in texts]).isin(graph.nodes.astype(str))))
        if len(texts)
        else 0.0
    )


def _from_list(
    table: Table, graph: TemporalGraph, ends: list[str], time: str | None, weight: str | None, directed: bool
) -> dict[str, Any]:
    others = [name for name in table.columns if name not in ends]
    named_alike = next((name for name in others if time and columns.key(name) == columns.key(time)), None)
    time = named_alike or columns.find(table, "time", None, (columns.TIME[0], columns.TIME[1].removesuffix(" index")))
    weight = columns.find(table, "weight", weight, columns.WEIGHT)
    if weight is None and (
        unused := [name for name in others if name != time and not name[-1].isdigit()]
        or [name for name in others if name == "column 3"]
    ):
        table.dialect.notes.append(f"The edges are unweighted; to use {unused[0]!r} of {table.name}, give weight=.")
    frame = table.load([*ends, *filter(None, [time])], list(filter(None, [weight])))
    for end in ends:
        frame[end] = columns.as_labels(frame[end], graph.nodes)
    if time is not None:
        frame[time] = columns.as_times(frame[time], table)
    return edge_arrays(frame, graph.nodes, graph.times, time, list(ends), weight, directed)


def _from_matrix(table: Table, graph: TemporalGraph, directed: bool) -> dict[str, Any]:
    """Each row sends to each column. Rows have labels of their own, or follow the order of the columns."""
    has_labels = _share_known(table.columns[:1], graph) == 0
    receivers = table.columns[has_labels:]
    frame = table.load(table.columns[:has_labels], receivers)
    if not has_labels and len(frame) != len(receivers):
        raise ValueError(f"{table.name} has {len(frame)} rows for {len(receivers)} nodes, and no column of row labels.")
    senders = frame[table.columns[0]].to_numpy() if has_labels else np.array(receivers)
    weights = np.nan_to_num(numbers_in(frame, table.name, receivers), posinf=np.inf, neginf=-np.inf)
    rows, places = weights.nonzero()
    ends = {"source": senders[rows], "target": np.array(receivers)[places]}
    listed = pd.DataFrame(
        {end: columns.as_labels(pd.Series(labels), graph.nodes) for end, labels in ends.items()}, frame.index[rows]
    )
    listed["weight"], listed.attrs = weights[rows, places], frame.attrs
    return edge_arrays(listed, graph.nodes, graph.times, None, ["source", "target"], "weight", directed)


def _from_places(table: Table, graph: TemporalGraph, axes: list[str], count: int, directed: bool) -> dict[str, Any]:
    others = [name for name in table.columns if name not in axes]
    node = max(others, key=lambda name: _share_known(set(table.sample[name]), graph), default=None)
    if node is None or not _share_known(table.sample[node], graph):
        raise ValueError(
            f"No column of {table.name} holds the labels of the nodes, such as {graph.nodes.tolist()[0]!r}."
        )
    frame = table.load([node], axes)
    positions, points = (
        graph.nodes.get_indexer(pd.Index(columns.as_labels(frame[node], graph.nodes))),
        numbers_in(frame, table.name, axes),
    )
    if (again := pd.Index(positions).duplicated() & (positions >= 0)).any():
        row = int(again.argmax())
        raise ValueError(f"Row {frame.index[row]} of {table.name} gives {frame[node].iloc[row]!r} a second place.")
    if (positions < 0).any():
        first = frame[node].iloc[int(positions.argmin())]
        table.dialect.notes.append(
            f"{(positions < 0).sum()} rows of {table.name} are for nodes with no values, such as {first!r}."
        )
    angles = [
        next((i for i, name in enumerate(axes) if columns.is_among(name, usual)), None)
        for usual in (columns.LATITUDE, columns.LONGITUDE)
    ]
    if angles[0] is not None and angles[1] is not None:
        if (wrong := np.abs(points[:, angles[0]]) > 90).any():
            raise ValueError(
                f"Row {frame.index[int(wrong.argmax())]} of {table.name} has a latitude beyond 90 degrees."
            )
        points = on_sphere(points[:, angles[0]], points[:, angles[1]])
    placed = np.flatnonzero((positions >= 0) & np.isfinite(points).all(1))
    placed = placed[
        graph.nodes[positions[placed]].astype(str).argsort()
    ]  # so that ties do not depend on the rows' order
    if len(lost := graph.nodes.delete(positions[placed])):
        table.dialect.notes.append(
            f"{len(lost)} of the nodes, such as {lost.tolist()[0]!r}, have no coordinates and so no edges."
        )
    pairs = (
        positions[placed][nearest_edges(points[placed], check_integer("neighbours", count, 1))]
        if len(placed)
        else np.zeros((2, 0), int)
    )
    return {"edges": pairs if directed else np.unique(np.hstack([pairs, pairs[::-1]]), axis=1), "weights": None}


def read_links(
    table: Table,
    graph: TemporalGraph,
    time: str | None,
    source: str | None,
    target: str | None,
    weight: str | None,
    coordinates: Names,
    neighbours: int,
    directed: bool,
) -> dict[str, Any]:
    """The `edges` and `weights` of a `TemporalGraph`."""
    if coordinates is not None:
        return _from_places(table, graph, named(table, "coordinates", coordinates), neighbours, directed)
    names, width = table.columns, len(table.columns)
    if source is None and _share_known(names[1:], graph) > 0.5 and len(names) >= min(graph.n_nodes, 4):
        entries = table.sample[names[1]]
        if columns.holds_numbers(entries) and (width > 3 or width - 1 <= len(entries) <= width):
            return _from_matrix(table, graph, directed)
    ends = [
        columns.find(table, "source", source, columns.SOURCE),
        columns.find(table, "target", target, columns.TARGET),
    ]
    if ends == [None, None]:
        for usual in ((columns.LATITUDE, columns.LONGITUDE), (("x",), ("y",))):
            if all(axes := [columns.find(table, "coordinates", None, axis) for axis in usual]):
                return _from_places(table, graph, list(map(str, axes)), neighbours, directed)
        if _share_known(names[:2], graph) > 0 and table.is_text:
            table.without_header()
        fitting = [name for name in table.columns if _share_known(table.sample[name], graph) > 0.5]
        ends = list(fitting[:2]) if fitting[:2] == table.columns[:2] or len(fitting) == 2 else ends
    if ends[0] is None or ends[1] is None:
        raise ValueError(
            f"{table.name} is not a list of edges, a matrix or coordinates that probgraph recognises. Its columns are "
            f"{', '.join(map(repr, names[:12]))}: name them with source= and target=, or with coordinates=."
        )
    return _from_list(table, graph, [ends[0], ends[1]], time, weight, directed)
