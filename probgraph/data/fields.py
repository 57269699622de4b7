"""Checking the arrays and labels that a graph is made of."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from probgraph._core.memory import require_memory
from probgraph._core.typing import Array
from probgraph.data.edges import check_edges, is_per_step
from probgraph.data.labels import storable

_LARGE = 1 << 24  # values, past which no array of the graph's size is made just to check it

# The fields that run along (time, node), each with what it holds for a node that is not there. Slicing, selecting
# and joining all read this table, so a new field needs only a line here, in `CheckedFields` and in `TemporalGraph`.
PER_NODE_STEP = {"x": np.nan, "y": np.nan, "present": False, "covariates": np.nan}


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


def check_covariates(given: Any, n_steps: int, n_nodes: int) -> tuple[Array, pd.Index | None]:
    """Floats [T, N, K], in which nodes that share their values share memory; and the names, if they came with any."""
    if isinstance(given, pd.Series):
        given = given.to_frame()
    is_named = isinstance(given, pd.DataFrame | Mapping)
    parts = []
    for name, values in given.items() if is_named else [(None, given)]:
        title = "covariates" if name is None else f"The covariate {name!r}"
        part = check_values(np.asanyarray(values)[:, None] if np.ndim(values) == 1 else values, title)
        if len(part) != n_steps or part.shape[1] not in (1, n_nodes) or (is_named and part.shape[2] != 1):
            raise ValueError(
                f"{title} must have a value for each of {n_steps} steps, shared or for each of {n_nodes} nodes, "
                f"not the shape {list(np.shape(values))}."
            )
        parts.append(part)
    if not parts:
        raise ValueError("covariates has no columns.")
    array = parts[0] if len(parts) == 1 else np.concatenate(np.broadcast_arrays(*parts), 2)
    return np.broadcast_to(array, (n_steps, n_nodes, array.shape[2])), pd.Index(list(given)) if is_named else None


def order_of(names: pd.Index, wanted: pd.Index, what: str) -> Array | None:
    """Where each of `wanted` is among `names`: by name if both are named. None if they are in that order already."""
    if len(names) != len(wanted):
        raise ValueError(f"The graph has {len(names)} {what}, but the model has {len(wanted)}.")
    if isinstance(names, pd.RangeIndex) or isinstance(wanted, pd.RangeIndex) or wanted.equals(names):
        return None
    order = storable(names).get_indexer(storable(wanted))
    if (order < 0).any():
        raise ValueError(f"The graph has the {what} {names.tolist()}, but the model has {wanted.tolist()}.")
    return order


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
