"""A list of events (who, whom, when) as the timed edges of a graph."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from probgraph._core.typing import Array
from probgraph.data.edges import Edges
from probgraph.data.frames import check_weights
from probgraph.data.graph import TemporalGraph
from probgraph.reading import clocks, columns, labels, names
from probgraph.reading.nodes import Nodes, read_nodes
from probgraph.reading.roles import Roles, roles_of_events
from probgraph.reading.steps import steps_of_events
from probgraph.reading.tables import Table

_MOST_NODE_STEPS = 10**10  # every model keeps something for each


def _ends(table: Table, frame: pd.DataFrame, ends: list[str]) -> pd.Categorical:
    """All the senders, then all the receivers. As two kinds of node, they have labels such as "user 7" and "item 7"."""
    if not table.request.bipartite:
        return labels.as_labels(*(frame[end] for end in ends))
    kinds = dict(zip(ends, ends if table.has_header else ["source", "target"], strict=True))
    named = (labels.as_labels(frame[end]).rename_categories(partial("{} {}".format, kinds[end])) for end in ends)
    return labels.as_labels(*map(pd.Series, named))


def _check_kinds(table: Table, ends: list[str], pairs: Array, nodes: pd.Index) -> None:
    """User 7 and item 7 are two nodes, but sender 7 and receiver 7 are one."""
    if table.request.bipartite is not None or names.is_among(ends[1], names.TARGET[:2]):
        return
    if len(shared := np.intersect1d(pd.unique(pairs[0]), pd.unique(pairs[1]))):
        doubt = f"{ends[0]!r} and {ends[1]!r} of {table.name} share labels, such as {nodes[shared[:1]].item()!r}."
        if any(names.is_among(end, names.TARGET[2:]) for end in ends):
            raise ValueError(f"{doubt} Say if they are two kinds of node, with bipartite=True or bipartite=False.")
        table.request.note(f"{doubt} Each is one node; if they are of two kinds, give bipartite=True.")


def load_edges(table: Table, roles: Roles) -> tuple[pd.DataFrame, pd.Categorical, Array | None]:
    """The columns of times; all the senders, then all the receivers; and the weights."""
    weight = [] if roles.weight is None else [roles.weight]
    if both := set(roles.ends) & {*roles.time, *weight} or set(roles.time) & set(weight):
        raise ValueError(f"The column {both.pop()!r} of {table.name} cannot have two roles.")
    advice = "" if weight else " To weigh the edges by one, give weight=."
    columns.note_unused(table, [*roles.ends, *roles.time, *weight], advice)
    frame = table.load(roles.ends, weight, roles.time)
    weights = table.numbers_of(frame, weight)[:, 0] if weight else None
    if weights is not None:
        check_weights(frame, weights, " To leave them out, give weight='none'.")
    return frame[roles.time], _ends(table, frame, roles.ends), weights


def _summed(keys: Array, weights: Array | None) -> tuple[Array, Array]:
    """The distinct keys in order, and the total weight of each."""
    if weights is None:
        keys, counts = np.unique(keys, return_counts=True)
        return keys, counts.astype(float)
    order = keys.argsort()
    keys = keys[order]
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    totals = np.add.reduceat(weights[order], starts) if len(keys) else weights
    return keys[starts][totals > 0], totals[totals > 0]


def summed_edges(pairs: Array, steps: Array, weights: Array | None, shape: tuple[int, int], directed: bool) -> Edges:
    """One weighted edge for each pair and step, in order of step, sender and receiver. `shape` is (steps, nodes).

    An undirected pair is stored both ways, and a self-loop once. A pair whose events weigh nothing is no edge.
    """
    n_steps, n_nodes = shape
    if n_steps * n_nodes > _MOST_NODE_STEPS or n_steps * n_nodes**2 >= 2**63:
        raise ValueError(f"{n_steps:,} steps of {n_nodes:,} nodes are too many. Give a longer step=.")
    bounds = np.arange(n_steps + 1) * n_nodes**2
    senders, receivers = pairs
    keys = bounds[steps] + senders * np.int64(n_nodes) + receivers
    if not directed:
        is_link = senders != receivers
        keys = np.concatenate([keys, (bounds[steps] + receivers * np.int64(n_nodes) + senders)[is_link]])
        weights = None if weights is None else np.concatenate([weights, weights[is_link]])
    keys, totals = _summed(keys, weights)
    offsets, summed = keys.searchsorted(bounds), np.empty((2, len(keys)), np.int64)
    keys %= n_nodes**2
    np.divmod(keys, n_nodes, out=(summed[0], summed[1]))
    return Edges(summed, totals, offsets)


def read_events(table: Table, nodes: Any) -> TemporalGraph:
    """A graph with no values, in which every node is present at every step. `nodes` is as the user gave it."""
    request = table.request
    for option in ("features", "covariates", "coordinates", "aggregate"):
        if getattr(request, option) is not None:
            raise ValueError(f"{option}= needs a table of values, and {table.name} is a list of events.")
    if nodes is None and (request.targets is not None or request.node is not None):
        raise ValueError("With a list of events, targets= and node= name columns of a table given as nodes=.")
    roles = roles_of_events(table)
    frame, ends, weights = load_edges(table, roles)
    times = clocks.read_times(table, frame, roles.time)
    grid, steps = steps_of_events(times, request.step)
    if nodes is None:
        known = Nodes(ends.categories)
        labels.note_slips(table, known.labels)
    else:
        known = read_nodes(nodes, request, ends.categories, request.targets, request.node)
    pairs = labels.node_numbers(table, frame.index, ends, known.labels).reshape(2, -1)
    _check_kinds(table, roles.ends, pairs, known.labels)
    steps, shape = steps.astype(np.int32)[times.codes], (len(grid), len(known.labels))
    del frame, ends, times  # as large as the edges to come
    edges = summed_edges(pairs, steps, weights, shape, request.directed)
    return known.describe(TemporalGraph(np.empty((*shape, 0)), edges, nodes=known.labels, times=grid))
