"""Edges from coordinates."""

import numpy as np
from scipy.spatial import KDTree

from probgraph._core.typing import Array


def on_sphere(latitude: Array, longitude: Array) -> Array:
    """[N, 3] from degrees. Straight distances between these points rank as those over the Earth do."""
    north, east = np.radians(latitude), np.radians(longitude)
    return np.column_stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])


def nearest_edges(points: Array, count: int) -> Array:
    """[2, E]: into each of `points` [N, D] from its `count` nearest others, or from all if there are fewer."""
    count = min(count, len(points) - 1)
    receivers = np.arange(len(points))
    _, nearest = KDTree(points).query(points, list(range(1, count + 2)))  # one more, for the point itself
    # Among points in the same place, a point need not come first in its own list. So move it last, and cut.
    is_itself = nearest == receivers[:, None]
    senders = np.take_along_axis(nearest, is_itself.argsort(1, stable=True), 1)[:, :count]
    return np.stack([senders.ravel(), receivers.repeat(count)])
