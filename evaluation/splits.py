"""Which rows train, which choose, and which are scored. A search only ever holds the first two."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from probgraph._core.typing import Array
from probgraph._core.validation import check_integer, check_number, seeded_generator
from probgraph.data.graph import TemporalGraph
from probgraph.data.graph_lists import as_graph_list, require_unsharded
from probgraph.data.joining import side_by_side


class Task(NamedTuple):
    """The data with the test part cut away, as a `Method` gets it.

    Parameters
    ----------
    graph : TemporalGraph
        The training and validation parts. Several graphs lie side by side, with their nodes numbered through.
    training : TemporalGraph
        The same, without the validation part.
    validation : int, list of labels, or list of TemporalGraph
        As a neural model's `fit` takes it.
    learned, checked : boolean array of shape (T, N)
        The rows of targets that train, and those that validate.
    horizon : int
        How many steps ahead the targets lie.
    graphs, training_graphs : list of TemporalGraph
        What `graph` and `training` are made of, each with its own labels and times.
    device : str, optional
        Where models should run. None leaves each its own setting.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> task, test = pg.evaluation.time_split(graph).apply(graph, horizon=1)
    >>> len(task.training), len(task.graph)
    (32, 36)
    """

    graph: TemporalGraph
    training: TemporalGraph
    validation: Any
    learned: Array
    checked: Array
    horizon: int
    graphs: list[TemporalGraph]
    training_graphs: list[TemporalGraph]
    device: str | None = None

    @property
    def by_node(self) -> bool:
        """Whether nodes or graphs are held out, and not steps."""
        return isinstance(self.validation, list)

    def targets(self, rows: Array) -> Array:
        """The targets of some rows.

        Parameters
        ----------
        rows : boolean array of shape (T, N)
            Such as `learned` or `checked`.

        Returns
        -------
        array of shape (T, N, K)
            NaN outside `rows`.
        """
        return _targets_in(self.graph, rows, self.horizon)


class Test(NamedTuple):
    """What final runs are scored on."""

    graphs: list[TemporalGraph]  # each is predicted by itself
    rows: Array  # [T, N], over those graphs side by side
    by_node: bool  # whether nodes, not steps, are the units that were held out

    @property
    def steps(self) -> range:
        """From the first that is tested to the last."""
        tested = np.flatnonzero(self.rows.any(1)).tolist()
        return range(tested[0], tested[-1] + 1)

    def units(self, steps: Array, nodes: Array) -> dict[str, Array]:
        """For cases at these steps and nodes, each way in which they group. What was held out comes first."""
        if not self.by_node:
            return {"step": steps}
        ends = np.cumsum([graph.n_nodes for graph in self.graphs])
        return {"node": nodes, "step": steps, "graph": ends.searchsorted(nodes, "right")}

    def targets(self, horizon: int) -> Array:
        """[T, N, K], NaN outside `rows`."""
        targets = side_by_side([graph.where_present(graph.targets(horizon)) for graph in self.graphs], np.nan)
        return np.where(self.rows[..., None], targets, np.nan)


def require_targets(task: Task, test: Test) -> None:
    for name, targets in [
        ("training", task.targets(task.learned)),
        ("validation", task.targets(task.checked)),
        ("test", test.targets(task.horizon)),
    ]:
        if np.isnan(targets).all():
            raise ValueError(f"The {name} rows have no targets: the data is too short for this split.")


def has_fixed_targets(graph: TemporalGraph) -> bool:
    """Whether no node's `y` ever changes, so that its training steps would give away its test steps."""
    if graph.y is None:
        return False
    lowest, highest = np.fmin.reduce(graph.y), np.fmax.reduce(graph.y)
    return np.array_equal(lowest, highest, equal_nan=True)


def without_targets(graph: TemporalGraph) -> TemporalGraph:
    """As a fitted model gets it, with all of `y` missing."""
    return graph if graph.y is None else graph.replace(y=np.broadcast_to(np.nan, graph.y.shape))


def _targets_in(graph: TemporalGraph, rows: Array, horizon: int) -> Array:
    return np.where((rows & graph.present)[..., None], graph.targets(horizon), np.nan)


@dataclass(frozen=True)
class TimeSplit:
    """Holds out the latest steps.

    Parameters
    ----------
    validation, test : int
        The positions of the first validation step and of the first test step.
    stop : int, optional
        Where the test steps end. By default, with the graph.

    Examples
    --------
    >>> pg.evaluation.TimeSplit(validation=30, test=35)
    TimeSplit(validation=30, test=35, stop=None)
    """

    validation: int
    test: int
    stop: int | None = None

    def apply(self, graph: TemporalGraph, horizon: int) -> tuple[Task, Test]:
        """Cut a graph.

        Parameters
        ----------
        graph : TemporalGraph
            All the data.
        horizon : int
            How many steps ahead the targets lie.

        Returns
        -------
        task : Task
            What a search may see.
        test : Test
            What its final runs are scored on.
        """
        if len(graph) < 3:
            raise ValueError(f"A split by time needs at least 3 steps, and the graph has {len(graph)}.")
        check_integer("The first validation step", self.validation, 1, len(graph) - 2)
        check_integer("The first test step", self.test, self.validation + 1, len(graph) - 1)
        steps = np.indices(graph.present.shape)[0]
        # Without y, the last training rows would have targets in the validation period.
        ahead = horizon if graph.y is None else 0
        learned, checked = steps[: self.test] < self.validation - ahead, steps[: self.test] >= self.validation
        tested = (steps >= self.test) & (steps < (self.stop or len(graph)))
        visible, training = graph[: self.test], graph[: self.validation]
        task = Task(visible, training, self.validation, learned, checked, horizon, [visible], [training])
        return task, Test([graph], tested, by_node=False)


@dataclass(frozen=True)
class NodeSplit:
    """Holds out nodes, whose values and edges are unseen in training.

    Parameters
    ----------
    validation, test : list of labels
        The other nodes train.

    Examples
    --------
    >>> pg.evaluation.NodeSplit(validation=["a"], test=["b", "c"])
    NodeSplit(validation=['a'], test=['b', 'c'])
    """

    validation: Sequence[Any]
    test: Sequence[Any]

    def apply(self, graph: TemporalGraph, horizon: int) -> tuple[Task, Test]:
        """Cut a graph.

        Parameters
        ----------
        graph : TemporalGraph
            All the data.
        horizon : int
            How many steps ahead the targets lie.

        Returns
        -------
        task : Task
            What a search may see.
        test : Test
            What its final runs are scored on.
        """
        if unknown := [label for label in (*self.validation, *self.test) if label not in graph.nodes]:
            raise ValueError(f"The split has the node {unknown[0]!r}, which is not in the graph.")
        checked, tested = graph.nodes.isin(self.validation), graph.nodes.isin(self.test)
        if (checked & tested).any() or (checked | tested).all() or not checked.any() or not tested.any():
            raise ValueError("Training, validation and test each need nodes of their own.")
        visible, training = graph.select_nodes(~tested), graph.select_nodes(~tested & ~checked)
        rows = np.tile(checked[~tested], (len(graph), 1))
        task = Task(visible, training, list(self.validation), ~rows, rows, horizon, [visible], [training])
        return task, Test([graph], np.tile(tested, (len(graph), 1)), by_node=True)


@dataclass(frozen=True)
class GraphSplit(NodeSplit):
    """Holds out whole graphs. `graph_split` makes one.

    Parameters
    ----------
    validation, test : range
        The nodes of the validation and test graphs, in the graph that has all of them side by side.
    groups : list of three lists of TemporalGraph
        The training, validation and test graphs, whose labels and times the models get back.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> pg.evaluation.graph_split([graph[:20]], [graph[20:30]], [graph[30:]])[1]
    GraphSplit(validation=range(8, 16), test=range(16, 24))
    """

    groups: list[list[TemporalGraph]] = field(repr=False)

    def apply(self, graph: TemporalGraph, horizon: int) -> tuple[Task, Test]:
        originals = [original for group in self.groups for original in group]
        if graph.present.shape != (max(map(len, originals)), sum(original.n_nodes for original in originals)):
            raise ValueError("This split is of another graph. Use the graph that graph_split gave with it.")
        parts = iter(_taken_apart(graph, originals))
        training, validation, test = ([next(parts) for _ in group] for group in self.groups)
        # A graph with no target has nothing to score. If all are so, `compare` says that.
        test = [part for part in test if not np.isnan(part.targets(horizon)).all()] or test
        graphs = training + validation
        visible, joined_training = _as_one(graphs), _as_one(training)
        checked = np.indices(visible.present.shape)[1] >= joined_training.n_nodes
        task = Task(visible, joined_training, validation, ~checked, checked, horizon, graphs, training)
        return task, Test(test, side_by_side([part.present for part in test], False), by_node=True)


def _as_one(graphs: list[TemporalGraph]) -> TemporalGraph:
    """Several graphs may share labels and differ in times, so side by side they can keep neither."""
    if len(graphs) == 1:
        return graphs[0]
    return TemporalGraph.concatenate([graph.replace(nodes=None, times=None) for graph in graphs], axis="node")


def _taken_apart(graph: TemporalGraph, originals: list[TemporalGraph]) -> list[TemporalGraph]:
    """Undo `_as_one`. Each cut reads all the edges, so halving keeps a long list from taking quadratic time."""
    if len(originals) == 1:
        (original,) = originals
        part = graph[: len(original)].replace(nodes=original.nodes, times=original.times)
        part.origin, part.first_step = original.origin, original.first_step
        return [part]
    left, right = originals[: len(originals) // 2], originals[len(originals) // 2 :]
    cut = sum(original.n_nodes for original in left)
    left_nodes, right_nodes = graph.select_nodes(slice(cut)), graph.select_nodes(slice(cut, None))
    return _taken_apart(left_nodes, left) + _taken_apart(right_nodes, right)


Split = TimeSplit | NodeSplit


def _cuts(count: int, validation: float, test: float) -> tuple[int, int]:
    """Where the validation and test parts of `count` items begin."""
    before_test = check_number("1 - test", 1 - test, 0, 1)
    before_validation = check_number("1 - validation - test", before_test - validation, 0, before_test)
    # Rounded, so that a share such as 0.7999999999999999 does not lose an item.
    return int(round(before_validation, 9) * count), int(before_test * count)


def time_split(graph: TemporalGraph, validation: float = 0.1, test: float = 0.1) -> TimeSplit:
    """Hold out the latest steps. The default shares are the HMM4G paper's.

    Parameters
    ----------
    graph : TemporalGraph
        The graph to split.
    validation, test : float
        Shares of the steps.

    Returns
    -------
    TimeSplit
        Training, then validation, then test.

    Examples
    --------
    >>> pg.evaluation.time_split(pg.datasets.simulate_outbreak(8, 40))
    TimeSplit(validation=32, test=36, stop=None)
    """
    return TimeSplit(*_cuts(len(graph), validation, test))


def node_split(graph: TemporalGraph, validation: float = 0.2, test: float = 0.2, random_state: int = 0) -> NodeSplit:
    """Hold out nodes at random.

    Parameters
    ----------
    graph : TemporalGraph
        The graph to split.
    validation, test : float
        Shares of the nodes.
    random_state : int
        Seed of the choice.

    Returns
    -------
    NodeSplit
        With the labels of the held-out nodes.

    Examples
    --------
    >>> len(pg.evaluation.node_split(pg.datasets.simulate_outbreak(10, 40)).test)
    2
    """
    shuffled = seeded_generator(random_state).permutation(graph.n_nodes)
    _, checked, tested = np.split(shuffled, _cuts(graph.n_nodes, validation, test))
    return NodeSplit(graph.nodes[checked].tolist(), graph.nodes[tested].tolist())


def rolling_origins(graph: TemporalGraph, n_origins: int = 3, share: float = 0.1) -> list[TimeSplit]:
    """A backtest: test on each of the last periods in turn, and validate on the one before it.

    Parameters
    ----------
    graph : TemporalGraph
        The graph to split.
    n_origins : int
        How many periods are tested.
    share : float
        Each period's share of the steps.

    Returns
    -------
    list of TimeSplit
        The earliest first.

    Examples
    --------
    >>> pg.evaluation.rolling_origins(pg.datasets.simulate_outbreak(8, 40), 2)
    [TimeSplit(validation=28, test=32, stop=36), TimeSplit(validation=32, test=36, stop=40)]
    """
    length = max(2, int(check_number("share", share, 0, 1) * len(graph)))
    starts = len(graph) - length * np.arange(check_integer("n_origins", n_origins, 1), 0, -1)
    return [TimeSplit(start - length, start, start + length) for start in starts.tolist()]


def graph_split(
    training: Sequence[TemporalGraph], validation: Sequence[TemporalGraph], test: Sequence[TemporalGraph]
) -> tuple[TemporalGraph, GraphSplit]:
    """Hold out whole graphs. They may differ in nodes, times and length.

    Parameters
    ----------
    training, validation, test : list of TemporalGraph
        At least one each, all with the same features.

    Returns
    -------
    graph : TemporalGraph
        All of them side by side, to give to `compare`.
    split : GraphSplit
        What parts them again, each with its own labels and times.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> joined, split = pg.evaluation.graph_split([graph[:20]], [graph[20:30]], [graph[30:]])
    >>> joined.n_nodes
    24
    """
    groups = [as_graph_list(list(group)) for group in (training, validation, test)]
    graphs = [graph for group in groups for graph in require_unsharded(group, "graph_split")]
    first_checked, first_tested, end = accumulate(sum(graph.n_nodes for graph in group) for group in groups)
    return _as_one(graphs), GraphSplit(range(first_checked, first_tested), range(first_tested, end), groups)
