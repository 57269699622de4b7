"""Which rows train, which choose, and which are scored. A search only ever holds the first two."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from probgraph._core.typing import Array
from probgraph._core.validation import check_integer, check_number, seeded_generator
from probgraph.data.graph import TemporalGraph, side_by_side


class Task(NamedTuple):
    """The data with the test part cut away. Masks are [T, N], over rows of targets."""

    graph: TemporalGraph
    training: TemporalGraph  # without the validation part too
    validation: Any  # as a neural model's `fit` takes it
    learned: Array
    checked: Array
    horizon: int

    def targets(self, rows: Array) -> Array:
        """[T, N, K], NaN outside `rows`."""
        return targets_in(self.graph, rows, self.horizon)


class Test(NamedTuple):
    graph: TemporalGraph
    rows: Array
    by_node: bool  # whether nodes, not steps, are the units that were held out


def targets_in(graph: TemporalGraph, rows: Array, horizon: int) -> Array:
    return np.where((rows & graph.present)[..., None], graph.targets(horizon), np.nan)


@dataclass(frozen=True)
class TimeSplit:
    """Train before step `validation`, choose before `test`, and score the rows from there to `stop`."""

    validation: int
    test: int
    stop: int | None = None

    def apply(self, graph: TemporalGraph, horizon: int) -> tuple[Task, Test]:
        if len(graph) < 3:
            raise ValueError(f"A split by time needs at least 3 steps, and the graph has {len(graph)}.")
        check_integer("The first validation step", self.validation, 1, len(graph) - 2)
        check_integer("The first test step", self.test, self.validation + 1, len(graph) - 1)
        steps, ahead = np.indices(graph.present.shape)[0], horizon * (graph.y is None)
        masks = steps[: self.test] < self.validation - ahead, steps[: self.test] >= self.validation
        task = Task(graph[: self.test], graph[: self.validation], self.validation, *masks, horizon)
        return task, Test(graph, (steps >= self.test) & (steps < (self.stop or len(graph))), by_node=False)


@dataclass(frozen=True)
class NodeSplit:
    """Inductive: these nodes' values and edges are unseen in training."""

    validation: Sequence[Any]
    test: Sequence[Any]

    def apply(self, graph: TemporalGraph, horizon: int) -> tuple[Task, Test]:
        if unknown := [label for label in (*self.validation, *self.test) if label not in graph.nodes]:
            raise ValueError(f"The split has the node {unknown[0]!r}, which is not in the graph.")
        checked, tested = graph.nodes.isin(self.validation), graph.nodes.isin(self.test)
        if (checked & tested).any() or (checked | tested).all() or not checked.any() or not tested.any():
            raise ValueError("Training, validation and test each need nodes of their own.")
        visible, rows = _only(graph, ~tested), np.tile(checked[~tested], (len(graph), 1))
        task = Task(visible, _only(graph, ~tested & ~checked), list(self.validation), ~rows, rows, horizon)
        return task, Test(graph, np.tile(tested, (len(graph), 1)), by_node=True)


Split = TimeSplit | NodeSplit


def _cuts(count: int, validation: float, test: float) -> tuple[int, int]:
    kept = check_number("1 - test", 1 - test, 0, 1)
    return int(round(check_number("1 - validation - test", kept - validation, 0, kept), 9) * count), int(kept * count)


def time_split(graph: TemporalGraph, validation: float = 0.1, test: float = 0.1) -> TimeSplit:
    """By shares of the steps; the defaults are the HMM4G paper's."""
    return TimeSplit(*_cuts(len(graph), validation, test))


def node_split(graph: TemporalGraph, validation: float = 0.2, test: float = 0.2, random_state: int = 0) -> NodeSplit:
    parts = np.split(seeded_generator(random_state).permutation(graph.n_nodes), _cuts(graph.n_nodes, validation, test))
    return NodeSplit(graph.nodes[parts[1]].tolist(), graph.nodes[parts[2]].tolist())


def rolling_origins(graph: TemporalGraph, n_origins: int = 3, share: float = 0.1) -> list[TimeSplit]:
    """A backtest: the last `n_origins` periods, each a `share` of the steps, and each chosen on the one before."""
    length = max(2, int(check_number("share", share, 0, 1) * len(graph)))
    starts = len(graph) - length * np.arange(check_integer("n_origins", n_origins, 1), 0, -1)
    return [TimeSplit(start - length, start, start + length) for start in starts.tolist()]


def graph_split(*groups: Sequence[TemporalGraph]) -> tuple[TemporalGraph, NodeSplit]:
    """Training, validation and test graphs side by side as one, with the split that parts them again."""
    graphs = [graph.with_features(groups[0][0].features) for group in groups for graph in group]
    firsts, n_steps = np.cumsum([0, *(graph.n_nodes for graph in graphs)]), max(map(len, graphs))

    def links(step: int) -> tuple[Array, Array]:
        flats = [graph.flat_edges.at(min(step, len(graph) - 1)) for graph in graphs]
        weights = [np.ones(flat.pairs.shape[1]) if flat.weights is None else flat.weights for flat in flats]
        return np.hstack([flat.pairs + first for flat, first in zip(flats, firsts, strict=False)]), np.hstack(weights)

    timed = any(graph.flat_edges.offsets is not None for graph in graphs)
    edges, weights = zip(*map(links, range(n_steps)), strict=True) if timed else links(0)
    x, present = side_by_side([g.x for g in graphs], np.nan), side_by_side([g.present for g in graphs], False)
    y = None if graphs[0].y is None else side_by_side([graph.targets() for graph in graphs], np.nan)
    _, second, third, end = firsts[np.cumsum([0, *map(len, groups)])].tolist()
    joined = TemporalGraph(x, edges, weights, y, present, features=graphs[0].features)
    return joined, NodeSplit(range(second, third), range(third, end))


def _only(graph: TemporalGraph, kept: Array) -> TemporalGraph:
    flat = graph.flat_edges.where(kept[graph.flat_edges.pairs].min(0))
    y = None if graph.y is None else graph.y[:, kept]
    part = TemporalGraph(
        graph.x[:, kept], None, None, y, graph.present[:, kept], graph.nodes[kept], graph.times, graph.features
    )
    part.flat_edges = replace(flat, pairs=(kept.cumsum() - 1)[flat.pairs])
    part.origin, part.first_step = graph.origin, graph.first_step
    return part
