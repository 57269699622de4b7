"""The container for values on a network over time."""

import copy
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probgraph._core.collectives import ALONE
from probgraph._core.typing import Array
from probgraph._core.validation import check_integer
from probgraph.data.edges import check_edges
from probgraph.data.frames import arrays_from_frames

_LARGE = 1 << 24  # values, past which no array of the graph's size is made just to check it


class TemporalGraph:
    """Values on a network that change over time. Axes are always (time, node, feature).

    Parameters
    ----------
    x : [T, N] or [T, N, F]
        NaN is a missing value: the node exists, but was not observed. A float array is not copied.
    edges : [2, E] node numbers, or a list of T such arrays
        Column (u, v) sends from u to v, so list an undirected edge both ways. Repeats add up.
    weights : [E], or a list of T such arrays
        Finite and not negative.
    y : [T, N] or [T, N, K]
        What row t should predict, where that is not a later `x`. Unsupervised models never read it.
    present : [T, N] booleans
        An absent node keeps its state and sends nothing, and its `x` is ignored.
    nodes, times, features : labels
        Distinct, one per position. The default is 0, 1, 2, ...
    """

    ranks = ALONE  # the processes that hold the nodes, which are several for a `Shard`

    def __init__(
        self,
        x: ArrayLike,
        edges: Any = None,
        weights: Any = None,
        y: ArrayLike | None = None,
        present: ArrayLike | None = None,
        nodes: Any = None,
        times: Any = None,
        features: Any = None,
    ) -> None:
        self.x = _values(x, "x")
        self.nodes = _labels(nodes, self.n_nodes, "nodes")
        self.times = _labels(times, self.n_steps, "times")
        self.features = _labels(features, self.n_features, "features")
        # A slice remembers the first time of the graph it was cut from, and how many steps later it begins.
        self.origin, self.first_step = self.times[:1], 0
        if self.times.dtype.kind in "iufmM" and not self.times.is_monotonic_increasing:
            step = int(np.argmin(self.times[1:] > self.times[:-1])) + 1
            raise ValueError(
                f"times must increase, but step {step} is {self.times[step]}, after {self.times[step - 1]}."
            )
        self.flat_edges = check_edges(edges, weights, self.n_steps, self.n_nodes)
        self.y = None if y is None else _values(y, "y")
        self.present = np.broadcast_to(True, self.x.shape[:2]) if present is None else np.asarray(present)
        if present is None and self.present.size < _LARGE:
            self.present = self.present.copy()
        for name, array in (("y", self.y), ("present", self.present[..., None])):
            if array is not None and array.shape[:-1] != self.x.shape[:2]:
                raise ValueError(
                    f"x has {self.n_steps} steps and {self.n_nodes} nodes, but {name} has {list(array.shape[:-1])}."
                )
        if self.present.dtype != bool:
            self.refuse(~np.isin(self.present, (0, 1)), "it must be true or false", "present")
            self.present = self.present.astype(bool)
        for name, array in (("x", self.x), ("y", self.y)):
            if array is not None and any(
                np.isinf(part).any() for part in np.array_split(array, 1 + array.size // _LARGE)
            ):
                self.refuse(np.isinf(array), "values must be finite, or NaN where missing", name)

    @classmethod
    def from_frames(
        cls,
        values: pd.DataFrame,
        edges: pd.DataFrame | None = None,
        *,
        time: Hashable = "time",
        node: Hashable | None = "node",
        features: Sequence[Hashable] | None = None,
        targets: Sequence[Hashable] | None = None,
        source: Hashable = "source",
        target: Hashable = "target",
        weight: Hashable | None = "weight",
        directed: bool = True,
    ) -> "TemporalGraph":
        """Build a graph from tables, joining nodes by label. Rows may come in any order.

        `values` is long (a `time` column, a `node` column and one column per feature) or, without a node
        column, wide (one column per node). `features` defaults to every other column; `targets` names
        those that become `y`. Times are numbers or dates on a regular grid, and a gap is missing data.
        `edges` has `source` and `target` columns, and may have `weight` and `time`. With
        `directed=False` each edge also runs backwards.
        """
        return cls(**arrays_from_frames(values, edges, time, node, features, targets, source, target, weight, directed))

    @property
    def n_steps(self) -> int:
        return self.x.shape[0]

    @property
    def n_nodes(self) -> int:
        return self.x.shape[1]

    @property
    def n_features(self) -> int:
        return self.x.shape[2]

    @property
    def edges(self) -> Array | list[Array]:
        """[2, E], or a list of T of them."""
        return self.flat_edges.by_step(self.flat_edges.pairs)

    @property
    def weights(self) -> Array | list[Array] | None:
        """[E], or a list of T of them."""
        return None if self.flat_edges.weights is None else self.flat_edges.by_step(self.flat_edges.weights)

    def targets(self, horizon: int = 1) -> Array:
        """[T, N, K]: what row t should predict.

        That is `y` where it was given, whatever the horizon. Otherwise it is x[t + horizon], with NaN past
        the end and where the node is then absent.
        """
        check_integer("horizon", horizon, 1)
        if self.y is not None:
            return self.y
        later = np.full_like(self.x, np.nan)
        np.copyto(later[:-horizon], self.x[horizon:], where=self.present[horizon:, :, None])
        return later

    def where_present(self, values: Array) -> Array:
        """A copy of `values` [T, N, K], with NaN where the node is absent."""
        return np.where(self.present[..., None], values, np.nan)

    def __len__(self) -> int:
        return self.n_steps

    def __getitem__(self, steps: slice) -> "TemporalGraph":
        """The steps `start:stop`, by position. The slice shares this graph's memory and keeps its times."""
        if not isinstance(steps, slice) or steps.step not in (None, 1):
            raise TypeError(f"A graph is sliced by consecutive steps, as in graph[10:20], not by {steps!r}.")
        start, stop, _ = steps.indices(self.n_steps)
        if start >= stop:
            raise ValueError(f"The slice {steps.start}:{steps.stop} holds none of the graph's {self.n_steps} steps.")
        part = copy.copy(self)
        part.x, part.present, part.times = self.x[steps], self.present[steps], self.times[steps]
        part.y = None if self.y is None else self.y[steps]
        part.flat_edges = self.flat_edges.during(start, stop)
        part.first_step += start
        return part

    def __repr__(self) -> str:
        kind = "edges" if self.flat_edges.offsets is None else "timed_edges"
        sizes = f"steps={self.n_steps}, nodes={self.n_nodes}, features={self.n_features}"
        return f"TemporalGraph({sizes}, {kind}={self.flat_edges.pairs.shape[1]})"

    def refuse(self, faulty: Any, reason: str, name: str = "x") -> None:
        """Raise a ValueError naming the first true place in `faulty`, an array or tensor shaped like `name`."""
        if not faulty.any():
            return
        index = np.unravel_index(int((faulty * 1).argmax()), faulty.shape)
        axes = [("step", self.times), ("node", self.nodes), ("feature", self.features if name == "x" else None)]
        place = ", ".join(
            f"{axis} {position}" + ("" if labels is None or labels[position] == position else f" ({labels[position]})")
            for (axis, labels), position in zip(axes, map(int, index), strict=False)
        )
        raise ValueError(f"{name} is {getattr(self, name)[index]} at {place}: {reason}.")


def _values(given: Any, name: str) -> Array:
    try:
        array = np.ma.asarray(given) if isinstance(given, np.ma.MaskedArray) else np.asarray(given)
        if array.dtype.kind in "cmM":
            raise TypeError(f"it holds {array.dtype}")
        if array.dtype == object:
            array = np.where(pd.isna(array), np.nan, array)
        array = np.ma.filled(array if array.dtype == np.float32 else array.astype(np.float64, copy=False), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers: {error}") from None
    if array.ndim not in (2, 3) or array.size == 0:
        raise ValueError(
            f"{name} must have shape [steps, nodes] or [steps, nodes, features], with at least one of each, "
            f"not {list(array.shape)}."
        )
    return array[..., None] if array.ndim == 2 else array


def _labels(given: Any, count: int, name: str) -> pd.Index:
    labels = pd.RangeIndex(count) if given is None else pd.Index(given, tupleize_cols=False)
    if len(labels) != count:
        raise ValueError(f"{name} has {len(labels)} labels, but x needs {count}.")
    if not labels.is_unique:
        raise ValueError(f"{name} has the label {labels[labels.duplicated()].tolist()[0]!r} more than once.")
    return labels


def side_by_side(arrays: Sequence[Array], fill: float) -> Array:
    """Each graph's [T, N, ...] along the node axis, with the shorter ones padded."""
    if len(arrays) == 1:
        return arrays[0]
    bounds = np.cumsum([0, *(array.shape[1] for array in arrays)])
    result = np.full((max(map(len, arrays)), bounds[-1], *arrays[0].shape[2:]), fill, type(fill))
    for array, start in zip(arrays, bounds, strict=False):
        result[: len(array), start : start + array.shape[1]] = array
    return result
