"""A list of events (who, whom, when) as the timed edges of a graph."""

from typing import Any

import numpy as np
import pandas as pd

from probgraph._core.typing import Array
from probgraph.data.edges import Edges
from probgraph.data.frames import numbers_in
from probgraph.data.graph import TemporalGraph
from probgraph.data.timeline import regular_grid
from probgraph.reading import columns
from probgraph.reading.tables import Dialect, Table
from probgraph.reading.values import Names, named

_MOST_STEPS = 1_000_000


def summed_edges(pairs: Array, steps: Array, weights: Array | None, shape: tuple[int, int], directed: bool) -> Edges:
    """One weighted edge for each pair and step, in order of step, sender and receiver. `shape` is (steps, nodes)."""
    n_steps, n_nodes = shape
    weights = np.ones(len(steps)) if weights is None else weights
    if not directed:
        mirrored = pairs[0] != pairs[1]
        pairs = np.hstack([pairs, pairs[::-1, mirrored]])
        steps, weights = (np.concatenate([array, array[mirrored]]) for array in (steps, weights))
    keys, group = np.unique(np.ravel_multi_index((steps, *pairs), (n_steps, n_nodes, n_nodes)), return_inverse=True)
    offsets = keys.searchsorted(np.arange(n_steps + 1) * n_nodes**2)
    return Edges(np.stack(np.divmod(keys % n_nodes**2, n_nodes)), np.bincount(group, weights), offsets)


def _steps(times: Any, step: Any) -> tuple[pd.Index, Array]:
    if step is None:
        grid = regular_grid(times)
        return grid, grid.get_indexer(times)
    step = int(step) if isinstance(step, str) and step.isdigit() else step
    if isinstance(times, pd.DatetimeIndex):
        step = pd.Timedelta(step)
        start = times.min().floor(step)
    else:
        step = pd.Timedelta(step).total_seconds() if isinstance(step, str | pd.Timedelta) else step
        start = times.min()
    steps = np.asarray((times - start) // step, np.int64)
    if steps.max() >= _MOST_STEPS:
        raise ValueError(f"The times would make {steps.max() + 1:,} steps. Give a longer step=.")
    return start + pd.Index(np.arange(steps.max() + 1)) * step, steps


def _node_table(source: Any, dialect: Dialect, targets: Names, n_steps: int) -> dict[str, Any]:
    if pd.api.types.is_list_like(source) and not isinstance(source, pd.DataFrame):
        return {"nodes": pd.Index(list(columns.as_labels(pd.Series(list(source)))))}
    table = Table(source, "nodes", dialect)
    if table.is_text and table.columns[0].isdigit():
        table.without_header()
    frame = table.load(table.columns, [])
    nodes = pd.Index(list(columns.as_labels(frame.pop(table.columns[0]))))
    fields: dict[str, Any] = {"nodes": nodes}
    if targets is not None:
        labels = columns.as_labels(frame.pop(named(table, "targets", targets)[0]))
        is_text = labels.categories.dtype.kind not in "iu"
        y = np.where(labels.codes < 0, np.nan, labels.codes if is_text else labels.categories[labels.codes])
        fields["y"] = np.broadcast_to(y[:, None], (n_steps, len(y), 1))
        fields["classes"] = labels.categories if is_text else None
    return fields | {"attributes": frame.set_axis(nodes) if frame.shape[1] else None}


def holds_events(table: Table) -> bool:
    """Whether a table that was given as values is a list of events."""
    if len(table.columns) == 3 and all(name.isdigit() for name in table.columns):
        return True
    has_ends = all(columns.find(table, "source", None, usual) for usual in (columns.SOURCE, columns.TARGET))
    return has_ends and not any(columns.is_among(name, columns.NODE) for name in table.columns)


def read_events(
    table: Table, given: dict[str, Any], step: Any, nodes: Any, targets: Names, directed: bool
) -> TemporalGraph:
    """A graph with no values. `given` holds the user's names for the time, source, target and weight."""
    if table.is_text and table.columns[0].isdigit():
        table.without_header()
        given = {"time": "column 1", "source": "column 2", "target": "column 3"} | {k: v for k, v in given.items() if v}
    usual = {"time": columns.TIME, "source": columns.SOURCE, "target": columns.TARGET, "weight": columns.WEIGHT}
    time, source, target, weight = (columns.find(table, role, given.get(role), usual[role]) for role in usual)
    if time is None or source is None or target is None:
        raise columns.missing(table, "time=, source= and target", "no columns of events")
    frame = table.load([source, target, time], [weight] if weight else [])
    grid, steps = _steps(columns.as_times(frame[time], table), step)
    fields = {} if nodes is None else _node_table(nodes, table.dialect, targets, len(grid))
    ends = columns.as_labels(pd.concat([frame[source], frame[target]]), fields.get("nodes"))
    labels = fields.setdefault("nodes", ends.categories)
    pairs = np.append(labels.get_indexer(ends.categories), -1)[ends.codes].reshape(2, -1)
    if (pairs < 0).any():
        end, row = np.argwhere(pairs < 0)[0]
        unknown = frame[[source, target][end]].iloc[row]
        raise ValueError(f"Row {frame.index[row]} of {table.name} has the unknown node {unknown!r}.")
    weights = numbers_in(frame, table.name, [weight])[:, 0] if weight else None
    edges = summed_edges(pairs, steps, weights, (len(grid), len(labels)), directed)
    return TemporalGraph(np.empty((len(grid), len(labels), 0)), edges, times=grid, **fields)
