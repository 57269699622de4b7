"""Edges from the nodes' coordinates."""

import numpy as np
import pandas as pd

from probgraph._core.typing import Array
from probgraph._core.validation import check_integer
from probgraph.data.coordinates import nearest_edges, on_sphere
from probgraph.data.edges import Edges
from probgraph.reading import columns, labels, names
from probgraph.reading.nodes import label_columns
from probgraph.reading.tables import Table


def named_axes(table: Table) -> list[str] | None:
    """Latitude and longitude, or x and y."""
    for usual in ((names.LATITUDE, names.LONGITUDE), (("x",), ("y",))):
        if all(axes := [columns.find(table, "coordinates", None, axis) for axis in usual]):
            return list(map(str, axes))
    return None


def _readings(table: Table, rows: pd.Index, axes: list[str], points: Array, is_named: bool) -> list[Array]:
    """The points in space that the coordinates may mean."""
    if not is_named:  # degrees, in any order in which they are valid, or else a plane
        orders = [own for own in (points, points[:, ::-1]) if not (np.abs(own) > (90, 180)).any()]
        return [on_sphere(*own.T) for own in orders] or [points]
    north, east = (names.likeliest(axes, usual) for usual in (names.LATITUDE, names.LONGITUDE))
    if not (north and east):
        return [points]
    latitudes, longitudes = points[:, axes.index(north[0])], points[:, axes.index(east[0])]
    if (is_wrong := np.abs(latitudes) > 90).any():
        raise ValueError(f"Row {rows[int(is_wrong.argmax())]} of {table.name} has a latitude beyond 90 degrees.")
    return [on_sphere(latitudes, longitudes)]


def nearest_neighbours(table: Table, nodes: pd.Index, axes: list[str], is_named: bool) -> Edges:
    """Into each node from its nearest. `is_named` tells whether the user or a header chose the `axes`."""
    request = table.request
    count = check_integer("neighbours", request.neighbours, 1)
    frame = table.load(others := columns.apart_from(table, axes), axes)
    chosen, n_known = label_columns(table, frame[others], nodes)
    if not n_known:
        raise ValueError(f"No column of {table.name} holds the labels of the nodes, such as {nodes.tolist()[0]!r}.")
    cells = labels.joined(frame[chosen])
    positions = np.append(labels.positions_among(cells.categories, nodes), -1)[cells.codes]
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
    spaces = _readings(table, frame.index, axes, points, is_named)
    pairs, *rivals = (positions[placed][nearest_edges(space[placed], count)] for space in spaces)
    if any(not np.array_equal(np.unique(pairs, axis=1), np.unique(rival, axis=1)) for rival in rivals):
        raise ValueError(
            f"{table.name} has no header to say which column is the latitude, and the neighbours depend on it. Add "
            "one, or take the columns as points on a plane with coordinates=[2, 3]."
        )
    if not is_named:
        request.note(f"Took {columns.listed(axes)} of {table.name} for coordinates.")
    return Edges(pairs if request.directed else np.unique(np.hstack([pairs, pairs[::-1]]), axis=1), None, None)
