"""A temporal graph's edges: one list for all steps, or one per step, checked and stored flat."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from probgraph._core.typing import Array


@dataclass(frozen=True)
class Edges:
    pairs: Array  # [2, E] int64: senders, then receivers
    weights: Array | None  # [E] float64
    offsets: Array | None  # [T + 1]: where each step's edges begin; None if they hold at every step

    def by_step(self, array: Array) -> Array | list[Array]:
        """`pairs` or `weights` in the form that `TemporalGraph` takes them."""
        if self.offsets is None:
            return array
        return [array[..., start:stop] for start, stop in pairwise(self.offsets.tolist())]

    def during(self, start: int, stop: int) -> "Edges":
        if self.offsets is None:
            return self
        kept = slice(self.offsets[start], self.offsets[stop])
        weights = None if self.weights is None else self.weights[kept]
        return Edges(self.pairs[:, kept], weights, self.offsets[start : stop + 1] - kept.start)

    def where(self, kept: Array) -> "Edges":
        offsets = None if self.offsets is None else np.concatenate([[0], kept.cumsum()])[self.offsets]
        return Edges(self.pairs[:, kept], None if self.weights is None else self.weights[kept], offsets)

    def at(self, step: int) -> "Edges":
        """One step's edges, as if they held at all."""
        return replace(self.during(step, step + 1), offsets=None)

    def name(self, edge: int) -> str:
        ends = " -> ".join(str(end) for end in self.pairs[:, edge].tolist())
        if self.offsets is None:
            return f"Edge {edge} ({ends})"
        step = int(self.offsets.searchsorted(edge, "right")) - 1
        return f"Edge {edge - self.offsets[step]} ({ends}) of step {step}"


def _is_per_step(edges: Any, n_steps: int) -> bool:
    if not isinstance(edges, list | tuple):
        return np.ndim(edges) == 3
    if len(edges) == n_steps and all(np.size(item) == 0 for item in edges):
        return True
    # Looking at one level at a time lets a ragged item reach `_pairs`, which can name it.
    return any(
        np.ndim(item[0]) > 0 if isinstance(item, list | tuple) and item else np.ndim(item) == 2 for item in edges
    )


def _numbers(values: Any, name: str, hint: str = "") -> Array:
    try:
        array = np.asarray(values)
        return array if array.dtype.kind in "iuf" else np.asarray(array.tolist()).astype(float, casting="safe")
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a rectangular array of numbers.{hint}") from None


def _pairs(edges: Any, name: str) -> Array:
    pairs = _numbers(edges, name, " To give nodes by label, use TemporalGraph.from_frames.")
    if pairs.size == 0:
        return np.empty((2, 0), np.int64)
    if pairs.ndim != 2 or len(pairs) != 2:
        hint = " Transpose a list of (sender, receiver) pairs." if pairs.shape[1:] == (2,) else ""
        raise ValueError(f"{name} must have shape [2, edges], not {list(pairs.shape)}.{hint}")
    return pairs


def _weights(weights: Any, pairs: Array, name: str) -> Array:
    array = _numbers(weights, name)
    if array.shape != pairs.shape[1:]:
        raise ValueError(f"{name} must have shape [{pairs.shape[1]}], one per edge, not {list(array.shape)}.")
    return array.astype(np.float64)


def _flatten(edges: Any, weights: Any, n_steps: int) -> Edges:
    if not _is_per_step(edges, n_steps):
        pairs = _pairs(edges, "edges")
        return Edges(pairs, None if weights is None else _weights(weights, pairs, "weights"), None)
    for name, given in (("edges", edges), ("weights", weights)):
        if given is not None and len(given) != n_steps:
            raise ValueError(f"There are {n_steps} steps, but {name} has a list for {len(given)}.")
    lists = [_pairs(item, f"The edges of step {step}") for step, item in enumerate(edges)]
    if weights is not None:
        weights = np.concatenate(
            [_weights(item, lists[step], f"The weights of step {step}") for step, item in enumerate(weights)]
        )
    return Edges(np.concatenate(lists, 1), weights, np.cumsum([0] + [pairs.shape[1] for pairs in lists]))


def check_edges(edges: Any, weights: Any, n_steps: int, n_nodes: int) -> Edges:
    """Check edges and weights as a user gives them."""
    if edges is None and weights is not None:
        raise ValueError("weights need edges to go with them.")
    flat = _flatten([] if edges is None else edges, weights, n_steps)
    known = (flat.pairs >= 0) & (flat.pairs < n_nodes)
    if flat.pairs.dtype.kind == "f":
        known &= flat.pairs == flat.pairs.round()
    if not known.all():
        edge = int(known.all(0).argmin())
        raise ValueError(f"{flat.name(edge)} has an unknown node: nodes are numbered 0 to {n_nodes - 1}.")
    flat = Edges(flat.pairs.astype(np.int64), flat.weights, flat.offsets)
    if flat.weights is not None and not (valid := np.isfinite(flat.weights) & (flat.weights >= 0)).all():
        edge = int(valid.argmin())
        raise ValueError(f"{flat.name(edge)} has weight {flat.weights[edge]}: weights must be finite and not negative.")
    return flat
