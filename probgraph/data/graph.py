"""The container for values on a network over time."""

import copy
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probgraph._core.collectives import ALONE
from probgraph._core.typing import Array
from probgraph._core.validation import check_integer
from probgraph.data.base import FIELDS, CheckedFields
from probgraph.data.fields import PER_NODE_STEP, check_labels, no_values, order_of
from probgraph.data.frames import arrays_from_frames
from probgraph.data.joining import concatenated


class TemporalGraph(CheckedFields):
    """Values on a network, or the network itself, over time. Axes are always (time, node, feature).

    `graph[start:stop]`, `select_nodes`, `replace` and `concatenate` make new graphs from old ones.

    Parameters
    ----------
    x : array of shape (T, N) or (T, N, F), optional
        NaN is a missing value: the node exists, but was not observed. A float array is not copied. Without it the
        graph is a list of events: it has no features, and `edges` needs a list for each step.
    edges : array of shape (2, E), or a list of T of them, optional
        Column (u, v) sends from node number u to v, so list an undirected edge both ways. Repeats add up.
    weights : array of shape (E,), or a list of T of them, optional
        Finite and not negative.
    y : array of shape (T, N) or (T, N, K), optional
        What row t should predict, where that is not a later `x`. Unsupervised models never read it.
    present : bool array of shape (T, N), optional
        An absent node keeps its state and sends nothing, and its `x` is ignored.
    nodes, times, features : sequence, optional
        Distinct labels, one per position. The default is 0, 1, 2, ...
    attributes : DataFrame, optional
        What never changes about a node, such as its population: a row per node, indexed by label.
    classes : sequence, optional
        If `y` holds the numbers of classes, their names.
    covariates : DataFrame, dict or array, optional
        What is known in advance, such as holidays or prices; it is never forecast. A table with a row per step; a
        dict of arrays of shape (T,) or (T, N); or one array of shape (T,), (T, N) or (T, N, K). It is kept as the last.
    covariate_names : sequence, optional
        Their labels. The default is those of the table or the dict, or else 0, 1, 2, ...

    Examples
    --------
    >>> graph = pg.TemporalGraph(np.zeros((50, 3)), edges=[[0, 1], [1, 2]], nodes=["a", "b", "c"])
    >>> graph[:40]
    TemporalGraph(steps=40, nodes=3, features=1, edges=2)
    """

    ranks = ALONE  # the processes that hold the nodes, which are several for a `Shard`

    def __init__(
        self,
        x: ArrayLike | None = None,
        edges: Any = None,
        weights: Any = None,
        y: ArrayLike | None = None,
        present: ArrayLike | None = None,
        nodes: Any = None,
        times: Any = None,
        features: Any = None,
        *,
        attributes: Any = None,
        classes: Any = None,
        covariates: Any = None,
        covariate_names: Any = None,
    ) -> None:
        x = no_values(edges, present, nodes) if x is None else x
        given = x, edges, weights, y, present, nodes, times, features, attributes, classes, covariates, covariate_names
        self._assign(dict(zip(FIELDS, given, strict=True)))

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
        """Build a graph from tidy tables, joining nodes by label. Rows may come in any order.

        Parameters
        ----------
        values : DataFrame
            Long (a time column, a node column and one column per feature) or, without a node column, wide (one
            column per node). Times are numbers or dates on a regular grid, and a gap is missing data.
        edges : DataFrame, optional
            A source and a target column, and optionally a weight and a time.
        time, node : column name
            Of `values`.
        features : list of column names, optional
            By default, every other column.
        targets : list of column names, optional
            Those that become `y`.
        source, target, weight : column name
            Of `edges`.
        directed : bool
            If false, each edge also runs backwards.

        Returns
        -------
        TemporalGraph
            With the labels of the tables.
        """
        return cls(**arrays_from_frames(values, edges, time, node, features, targets, source, target, weight, directed))

    @property
    def edges(self) -> Array | list[Array]:
        """[2, E], or a list of T of them."""
        return self.flat_edges.by_step(self.flat_edges.pairs)

    @property
    def weights(self) -> Array | list[Array] | None:
        """[E], or a list of T of them."""
        return None if self.flat_edges.weights is None else self.flat_edges.by_step(self.flat_edges.weights)

    def targets(self, horizon: int = 1) -> Array:
        """What each row should predict.

        Parameters
        ----------
        horizon : int
            How many steps ahead.

        Returns
        -------
        array of shape (T, N, K)
            `y` where it was given, whatever the horizon. Otherwise x[t + horizon], with NaN past the end and where
            the node is then absent.
        """
        check_integer("horizon", horizon, 1)
        if self.y is not None:
            return self.y
        later = np.full_like(self.x, np.nan)
        np.copyto(later[:-horizon], self.x[horizon:], where=self.present[horizon:, :, None])
        return later

    def where_present(self, values: Array) -> Array:
        """Blank out the absent nodes.

        Parameters
        ----------
        values : array of shape (T, N, K)
            Anything that runs along this graph's steps and nodes.

        Returns
        -------
        array of shape (T, N, K)
            A copy, with NaN where the node is absent.
        """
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
        part = self._with_arrays(lambda array, blank: array[steps])
        part.times, part.flat_edges = self.times[steps], self.flat_edges.during(start, stop)
        part.first_step += start
        return part

    def _with_arrays(self, change: Callable[[Array, Any], Array]) -> Self:
        """An unchecked copy, with `change(array, blank)` in place of each array that runs along (time, node)."""
        graph = copy.copy(self)
        for name, blank in PER_NODE_STEP.items():
            if (array := getattr(self, name)) is not None:
                setattr(graph, name, change(array, blank))
        return graph

    def replace(self, **changes: Any) -> Self:
        """A graph with some fields changed. It shares the others' memory, and keeps its place in time.

        Parameters
        ----------
        **changes
            Any arguments of `TemporalGraph`. New `edges` are unweighted unless `weights` come with them.

        Returns
        -------
        TemporalGraph
            Checked as a new one is.

        Examples
        --------
        >>> graph = pg.TemporalGraph(np.ones((5, 2)), edges=[[0], [1]])
        >>> graph.replace(x=np.log(graph.x), nodes=["a", "b"])
        TemporalGraph(steps=5, nodes=2, features=1, edges=1)
        """
        if unknown := changes.keys() - FIELDS:
            raise TypeError(f"A graph has no field {min(unknown)!r}, only {', '.join(FIELDS)}.")
        if changes.get("x", self.x) is None:
            changes |= {"x": self.x[..., :0], "features": None}
        is_resized = "x" in changes and np.shape(changes["x"])[:2] != self.x.shape[:2]
        if "edges" not in changes and ("weights" in changes or is_resized):
            changes = {"edges": self.edges, "weights": self.weights} | changes
        graph = copy.copy(self)
        graph._assign(changes)
        return graph

    def select_nodes(self, nodes: Any, *, add_absent: bool = False) -> Self:
        """Some of the nodes, in the order given, with the edges among them.

        Parameters
        ----------
        nodes : labels, bool mask of shape (N,), or slice of positions
            Which to keep. A slice shares this graph's memory.
        add_absent : bool
            Whether an unknown label becomes a node that is never present. Otherwise it is an error.

        Returns
        -------
        TemporalGraph
            With the same steps and features.

        Examples
        --------
        >>> graph = pg.TemporalGraph(np.ones((5, 3)), edges=[[0, 1], [1, 2]], nodes=["a", "b", "c"])
        >>> graph.select_nodes(["c", "b"]).edges.tolist()
        [[1], [0]]
        """
        if self.ranks and self.flat_edges.pairs.size:
            raise ValueError("A shard's edges come from other ranks' nodes. Select nodes before making shards.")
        is_labels = not isinstance(nodes, slice) and not pd.api.types.is_bool_dtype(pd.Index(nodes[:1]))
        labels = check_labels(nodes, len(nodes), "nodes") if is_labels else self.nodes[nodes]
        positions = self.nodes.get_indexer(labels) if is_labels else np.arange(self.n_nodes)[nodes]
        unknown = positions < 0
        if unknown.any() and not add_absent:
            raise ValueError(f"The graph has no node {labels[unknown].tolist()[0]!r}.")
        if labels.empty:
            raise ValueError("No node is selected.")

        def selected(array: Array, blank: Any) -> Array:
            if isinstance(nodes, slice):
                return array[:, nodes]
            columns = array[:, positions]
            columns[:, unknown] = blank
            return columns

        new_numbers = np.full(self.n_nodes, -1)
        new_numbers[positions[~unknown]] = np.flatnonzero(~unknown)
        part = self._with_arrays(selected)
        part.nodes, part.flat_edges = labels, self.flat_edges.renumbered(new_numbers)
        part.attributes = None if self.attributes is None else self.attributes.reindex(labels)
        return part

    @staticmethod
    def concatenate(graphs: Sequence["TemporalGraph"], axis: str = "time") -> "TemporalGraph":
        """Several graphs as one. Features are matched by name.

        Parameters
        ----------
        graphs : list of TemporalGraph
            Either all have `y`, or none has.
        axis : {"time", "node"}
            Along "time", each graph follows the one before; nodes are matched by label, and are absent from the
            graphs that lack them. Along "node", the graphs lie side by side with no edge between them; their first
            steps coincide, the longest gives the times, and the nodes of a shorter one are absent after its end.

        Returns
        -------
        TemporalGraph
            Default labels along `axis` are numbered through; others must not repeat.

        Examples
        --------
        >>> graph = pg.TemporalGraph(np.ones((5, 3)), edges=[[0, 1], [1, 2]])
        >>> pg.TemporalGraph.concatenate([graph, graph[3:]])
        TemporalGraph(steps=7, nodes=3, features=1, edges=2)
        >>> pg.TemporalGraph.concatenate([graph, graph[3:]], axis="node")
        TemporalGraph(steps=5, nodes=6, features=1, edges=4)
        """
        return concatenated(graphs, axis)

    def with_features(self, features: pd.Index) -> Self:
        """Put the features in a model's order: by name if both name them, else by position.

        Parameters
        ----------
        features : Index
            As a model's `features_`.

        Returns
        -------
        TemporalGraph
            This very graph, if they are in that order already.
        """
        order = order_of(self.features, features, "features")
        return self if order is None else self.replace(x=self.x[..., order], features=self.features[order])

    def with_covariates(self, names: pd.Index) -> Self:
        """Put the covariates in a model's order, as `with_features` does the features.

        Parameters
        ----------
        names : Index
            Of the covariates.

        Returns
        -------
        TemporalGraph
            This very graph, if they are in that order already.
        """
        if (order := order_of(self.covariate_names, names, "covariates")) is None or self.covariates is None:
            return self
        return self.replace(covariates=self.covariates[..., order], covariate_names=self.covariate_names[order])

    def __repr__(self) -> str:
        kind = "edges" if self.flat_edges.offsets is None else "timed_edges"
        sizes = f"steps={self.n_steps}, nodes={self.n_nodes}, features={self.n_features}"
        return f"TemporalGraph({sizes}, {kind}={self.flat_edges.pairs.shape[1]})"
