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
    count, own = min(count, len(points) - 1), np.arange(len(points))
    nearest = KDTree(points).query(points, list(range(1, count + 2)))[1]
    # Among points in the same place, a point need not come first in its own list.
    others = np.take_along_axis(nearest, (nearest == own[:, None]).argsort(1, stable=True), 1)[:, :count]
    return np.stack([others.ravel(), own.repeat(count)])
