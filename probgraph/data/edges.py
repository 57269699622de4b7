"""A temporal graph's edges: one list for all steps, or one per step, checked and stored flat."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from probgraph._core.typing import Array


@dataclass(frozen=True)
class Edges:
    """All steps' edges in one array. `TemporalGraph` takes this form too."""

    pairs: Array  # [2, E] int64: senders, then receivers
    weights: Array | None  # [E] float64
    offsets: Array | None  # [T + 1]: where each step's edges begin; None if they hold at every step

    def by_step(self, array: Array) -> Array | list[Array]:
        """`pairs` or `weights` in the form that `TemporalGraph` takes them."""
        if self.offsets is None:
            return array
        return [array[..., start:stop] for start, stop in pairwise(self.offsets.tolist())]

    @property
    def steps(self) -> Array:
        """[E]: the step of each timed edge."""
        assert self.offsets is not None
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def during(self, start: int, stop: int) -> "Edges":
        """The edges of those steps."""
        if self.offsets is None:
            return self
        kept = slice(self.offsets[start], self.offsets[stop])
        weights = None if self.weights is None else self.weights[kept]
        return Edges(self.pairs[:, kept], weights, self.offsets[start : stop + 1] - kept.start)

    def where(self, kept: Array) -> "Edges":
        """The edges for which `kept` [E] is true."""
        offsets = None if self.offsets is None else np.concatenate([[0], kept.cumsum()])[self.offsets]
        return Edges(self.pairs[:, kept], None if self.weights is None else self.weights[kept], offsets)

    def renumbered(self, new_numbers: Array) -> "Edges":
        """With node u as `new_numbers[u]`, and without the edges of the nodes for which that is -1."""
        pairs = new_numbers[self.pairs]
        return replace(self, pairs=pairs).where((pairs[0] >= 0) & (pairs[1] >= 0))

    def timed(self, n_steps: int) -> "Edges":
        """With a list for each of `n_steps`: lasting edges repeat, and steps past the end have none."""
        if self.offsets is not None:
            return replace(self, offsets=np.pad(self.offsets, (0, n_steps + 1 - len(self.offsets)), "edge"))
        weights = None if self.weights is None else np.tile(self.weights, n_steps)
        return Edges(np.tile(self.pairs, n_steps), weights, np.arange(n_steps + 1) * self.pairs.shape[1])

    @classmethod
    def one_after_another(cls, parts: Sequence[tuple["Edges", int]]) -> "Edges":
        """From each part's edges and its number of steps. The same lasting edges throughout stay lasting."""
        first = parts[0][0]
        if all(
            edges.offsets is None
            and np.array_equal(edges.pairs, first.pairs)
            and np.array_equal(edges._weights_or_ones(), first._weights_or_ones())
            for edges, _ in parts
        ):
            return first
        timed = [edges.timed(n_steps) for edges, n_steps in parts]
        counts = [np.diff(edges.offsets) for edges in timed if edges.offsets is not None]
        return replace(cls._stacked(timed), offsets=np.concatenate([[0], *counts]).cumsum())

    @classmethod
    def beside_each_other(cls, parts: Sequence[tuple["Edges", int]], n_steps: int) -> "Edges":
        """From each part's edges and its number of nodes, which are numbered through."""
        first_nodes = np.cumsum([0] + [n_nodes for _, n_nodes in parts[:-1]])
        shifted = [
            replace(edges, pairs=edges.pairs + first) for (edges, _), first in zip(parts, first_nodes, strict=True)
        ]
        if all(edges.offsets is None for edges in shifted):
            return cls._stacked(shifted)
        timed = [edges.timed(n_steps) for edges in shifted]
        return cls._stacked(timed).spread_over(np.concatenate([edges.steps for edges in timed]), n_steps)

    def spread_over(self, steps: Array, n_steps: int) -> "Edges":
        """These lasting edges as timed ones, each at its entry of `steps` [E]."""
        order = steps.argsort(stable=True)
        offsets = np.concatenate([[0], np.bincount(steps, minlength=n_steps).cumsum()])
        return Edges(self.pairs[:, order], None if self.weights is None else self.weights[order], offsets)

    @classmethod
    def _stacked(cls, parts: Sequence["Edges"]) -> "Edges":
        is_weighted = any(edges.weights is not None for edges in parts)
        weights = np.concatenate([edges._weights_or_ones() for edges in parts]) if is_weighted else None
        return cls(np.concatenate([edges.pairs for edges in parts], 1), weights, None)

    def _weights_or_ones(self) -> Array:
        return np.ones(self.pairs.shape[1]) if self.weights is None else self.weights

    def at(self, step: int) -> "Edges":
        """One step's edges, as if they held at all."""
        return replace(self.during(step, step + 1), offsets=None)

    def name(self, edge: int) -> str:
        """How an error refers to that edge."""
        ends = " -> ".join(str(end) for end in self.pairs[:, edge].tolist())
        if self.offsets is None:
            return f"Edge {edge} ({ends})"
        step = int(self.offsets.searchsorted(edge, "right")) - 1
        return f"Edge {edge - self.offsets[step]} ({ends}) of step {step}"


def is_per_step(edges: Any, n_steps: int) -> bool:
    """Whether a user gave a list of edges for each step, rather than one for all."""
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
    if isinstance(edges, Edges):
        if edges.offsets is not None and len(edges.offsets) != n_steps + 1:
            raise ValueError(f"There are {n_steps} steps, but edges has a list for {len(edges.offsets) - 1}.")
        return edges
    if not is_per_step(edges, n_steps):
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
    flat = Edges(flat.pairs.astype(np.int64, copy=not isinstance(edges, Edges)), flat.weights, flat.offsets)
    if flat.weights is not None and not (valid := np.isfinite(flat.weights) & (flat.weights >= 0)).all():
        edge = int(valid.argmin())
        raise ValueError(f"{flat.name(edge)} has weight {flat.weights[edge]}: weights must be finite and not negative.")
    return flat
