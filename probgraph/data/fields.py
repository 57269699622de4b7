"""Checking the arrays and labels that a graph is made of."""

import sys
from typing import Any

import numpy as np
import pandas as pd

from probgraph._core.memory import require_memory
from probgraph._core.typing import Array
from probgraph.data.edges import check_edges, is_per_step

_LARGE = 1 << 24  # values, past which no array of the graph's size is made just to check it

# The fields that run along (time, node), each with what it holds for a node that is not there. Slicing, selecting
# and joining all read this table, so a new field needs only a line here and in `TemporalGraph`.
PER_NODE_STEP = {"x": np.nan, "y": np.nan, "present": False}


def check_values(given: Any, name: str) -> Array:
    """`x` or `y` as floats [T, N, K], not copied if they are floats already."""
    try:
        array = np.ma.asarray(given) if isinstance(given, np.ma.MaskedArray) else np.asarray(given)
        if array.dtype.kind in "cmM":
            raise TypeError(f"it holds {array.dtype}")
        if array.dtype == object:
            array = np.where(pd.isna(array), np.nan, array)
        array = np.ma.filled(array if array.dtype == np.float32 else array.astype(np.float64, copy=False), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers: {error}") from None
    if array.ndim not in (2, 3) or 0 in array.shape[:2]:
        raise ValueError(
            f"{name} must have shape [steps, nodes] or [steps, nodes, features], with at least one step and node, "
            f"not {list(array.shape)}."
        )
    return array[..., None] if array.ndim == 2 else array


def has_infinity(array: Array) -> bool:
    return any(np.isinf(part).any() for part in np.array_split(array, 1 + array.size // _LARGE))


def all_present(shape: tuple[int, ...]) -> Array:
    """`present` with nobody absent. A large one takes no memory, and so cannot be written to."""
    present = np.broadcast_to(True, shape)
    return present.copy() if present.size < _LARGE else present


def check_increasing(times: pd.Index) -> None:
    if times.dtype.kind in "iufmM" and not times.is_monotonic_increasing:
        step = int(np.argmin(times[1:] > times[:-1])) + 1
        raise ValueError(f"times must increase, but step {step} is {times[step]}, after {times[step - 1]}.")


def check_labels(given: Any, count: int, name: str) -> pd.Index:
    """`count` distinct labels; by default 0, 1, 2, ..."""
    labels = pd.RangeIndex(count) if given is None else pd.Index(given, tupleize_cols=False)
    if len(labels) != count:
        raise ValueError(f"{name} has {len(labels)} labels, but x needs {count}.")
    if not labels.is_unique:
        raise ValueError(f"{name} has the label {labels[labels.duplicated()].tolist()[0]!r} more than once.")
    return labels


def no_values(edges: Any, present: Any, nodes: Any) -> Array:
    """`x` [T, N, 0] for a graph that is only its edges."""
    if edges is None or not is_per_step(edges, len(edges)):
        raise ValueError("A graph without x needs a list of edges for each step.")
    if nodes is not None or present is not None:
        return np.empty((len(edges), np.shape(present)[-1] if nodes is None else len(nodes), 0))
    highest = check_edges(edges, None, len(edges), sys.maxsize).pairs.max(initial=0)
    require_memory(int(highest) * len(edges), f"Nodes numbered up to {highest:,}", "Give labels to probgraph.read.")
    return np.empty((len(edges), highest + 1, 0))


def check_attributes(given: Any, nodes: pd.Index) -> pd.DataFrame | None:
    """A table with a row for each of `nodes`, in their order."""
    if given is None:
        return None
    table = pd.DataFrame(given)
    if isinstance(table.index, pd.RangeIndex) and len(table) == len(nodes) and not nodes.isin(table.index).all():
        return table.set_axis(nodes)
    if not table.index.is_unique:
        raise ValueError(f"attributes has the node {table.index[table.index.duplicated()].tolist()[0]!r} twice.")
    if len(lacking := nodes[~nodes.isin(table.index)]):
        raise ValueError(f"attributes has no row for the node {lacking.tolist()[0]!r}.")
    return table.reindex(nodes)
