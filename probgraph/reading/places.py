"""Edges from the nodes' coordinates."""

import numpy as np
import pandas as pd

from probgraph._core.typing import Array
from probgraph._core.validation import check_integer
from probgraph.data.coordinates import nearest_edges, on_sphere
from probgraph.data.edges import Edges
from probgraph.reading import columns, names, series
from probgraph.reading.request import as_list
from probgraph.reading.tables import Table


def named_axes(table: Table) -> list[str] | None:
    """Latitude and longitude, or x and y."""
    for usual in ((names.LATITUDE, names.LONGITUDE), (("x",), ("y",))):
        if all(axes := [columns.find(table, "coordinates", None, axis) for axis in usual]):
            return list(map(str, axes))
    return None


def _node_cells(table: Table, frame: pd.DataFrame, others: list[str], nodes: pd.Index) -> pd.Categorical:
    """From the column with the most labels of `nodes`, or from the several that name them in the values too."""
    offered = [[name] for name in others]
    given = [columns.matching(table, name) for name in as_list(table.request.node)]
    texts = [name for name in others if not columns.holds_numbers(table.sample[name])]
    offered += [list(map(str, chosen)) for chosen in (given, texts) if len(chosen) > 1 and set(chosen) <= set(others)]
    labelings = [series.labels_of(frame, chosen) for chosen in offered]
    counts = [np.count_nonzero(columns.positions_among(cells.categories, nodes) >= 0) for cells in labelings]
    if not any(counts):
        raise ValueError(f"No column of {table.name} holds the labels of the nodes, such as {nodes.tolist()[0]!r}.")
    return labelings[int(np.argmax(counts))]


def _readings(table: Table, rows: pd.Index, axes: list[str], points: Array, is_named: bool) -> list[Array]:
    """The points in space that the coordinates may mean."""
    if not is_named:  # degrees, in any order in which they are valid, or else a plane
        is_within = [not (np.abs(points[:, axis]) > limit).any() for limit in (90, 180) for axis in (0, 1)]
        orders = [axis for axis in (0, 1) if is_within[axis] and is_within[3 - axis]]
        return [on_sphere(points[:, axis], points[:, 1 - axis]) for axis in orders] or [points]
    north, east = (
        [i for i, name in enumerate(axes) if names.is_among(name, usual)] for usual in (names.LATITUDE, names.LONGITUDE)
    )
    if not (north and east):
        return [points]
    if (is_wrong := np.abs(points[:, north[0]]) > 90).any():
        raise ValueError(f"Row {rows[int(is_wrong.argmax())]} of {table.name} has a latitude beyond 90 degrees.")
    return [on_sphere(points[:, north[0]], points[:, east[0]])]


def nearest_neighbours(table: Table, nodes: pd.Index, axes: list[str], is_named: bool) -> Edges:
    """Into each node from its nearest. `is_named` tells whether the user or a header chose the `axes`."""
    request = table.request
    count = check_integer("neighbours", request.neighbours, 1)
    others = [name for name in table.columns if name not in axes]
    frame = table.load(others, axes)
    cells = _node_cells(table, frame, others, nodes)
    positions = np.append(columns.positions_among(cells.categories, nodes), -1)[cells.codes]
    if (is_again := pd.Index(positions).duplicated() & (positions >= 0)).any():
        row = int(is_again.argmax())
        raise ValueError(f"Row {frame.index[row]} of {table.name} gives {str(cells[row])!r} a second place.")
    if (positions < 0).any():
        first = str(cells[int(positions.argmin())])
        request.note(f"{(positions < 0).sum()} rows of {table.name} are for nodes with no values, such as {first!r}.")
    points = table.numbers_of(frame, axes)
    placed = np.flatnonzero((positions >= 0) & np.isfinite(points).all(1))
    placed = placed[nodes[positions[placed]].astype(str).argsort()]  # so that ties do not depend on the rows' order
    if len(lost := nodes.delete(positions[placed])):
        request.note(f"{len(lost)} of the nodes, such as {lost.tolist()[0]!r}, have no coordinates and so no edges.")
    if not len(placed):
        return Edges(np.zeros((2, 0), np.int64), None, None)
    pairs, *rivals = (
        positions[placed][nearest_edges(space[placed], count)]
        for space in _readings(table, frame.index, axes, points, is_named)
    )
    if any(not np.array_equal(np.unique(pairs, axis=1), np.unique(rival, axis=1)) for rival in rivals):
        raise ValueError(
            f"{table.name} has no header to say which column is the latitude, and the neighbours depend on it. Add "
            "one, or take the columns as points on a plane with coordinates=[2, 3]."
        )
    if not is_named:
        request.note(f"Took {columns.listed(axes)} of {table.name} for coordinates.")
    return Edges(pairs if request.directed else np.unique(np.hstack([pairs, pairs[::-1]]), axis=1), None, None)
