"""A table of values, in any layout, as a graph with no edges."""

import re
from typing import Any

import numpy as np
import pandas as pd

from probgraph._core.typing import Array
from probgraph.data.frames import check_density, first_duplicate
from probgraph.data.graph import TemporalGraph
from probgraph.reading import clocks, columns, dates, labels, names, parsing, periods, series
from probgraph.reading.clocks import Times
from probgraph.reading.layout import Layout
from probgraph.reading.request import Names
from probgraph.reading.steps import steps_of_values
from probgraph.reading.tables import VALUES, Table, kind_of

AGGREGATES = ("mean", "sum", "last")
_MOST_COMPARED = 20  # columns of two rows that clash, or labels
_BEGINS_WITH_YEAR = re.compile(r"(18|19|20)\d\d")
_IF_EVENTS = " If it is a list of events, name its two columns of nodes with source= and target=."


def _combine(values: Array, cells: Array, how: str) -> pd.DataFrame:
    """The rows that share a cell as one, less their missing values."""
    groups = pd.DataFrame(values).groupby(cells)
    return groups.sum(min_count=1) if how == "sum" else groups.agg(how)


def _duplicates(table: Table, rows: pd.Index, pair: tuple[int, int], place: str, time: Any = None) -> ValueError:
    """With the likeliest cures."""
    if isinstance(time, pd.Timestamp) and time.tz is None and 1 <= time.hour <= 3 and time.day_name() == "Sunday":
        cure = "If the clocks went back then, give timezone=."
    else:
        is_header = rows[pair[0]] == rows[pair[1]]
        both = pd.DataFrame() if is_header else table.load(table.columns[:_MOST_COMPARED]).iloc[list(pair)]
        differing = [name for name in both if both[name].nunique(dropna=False) > 1]
        cure = f"They differ in {columns.listed(differing)}. " * bool(differing) + (
            "If later rows revise earlier ones, give aggregate='last'; if they add up, aggregate='sum'; if they are of "
            "different nodes or times, name all the columns that tell those apart with node= or time=."
        )
        cure += _IF_EVENTS * (len(differing) > 1 and "node" not in place)
    return ValueError(
        f"Rows {rows[pair[0]]} and {rows[pair[1]]} of {table.name} are duplicates: both have {place}. {cure}"
    )


class _Grid:
    """The step and the node of each row. With no `nodes`, a row holds the values of all `n_nodes`."""

    def __init__(self, table: Table, times: Times, nodes: pd.Categorical | None, n_nodes: int) -> None:
        self._request, self._times = table.request, times
        numbers = np.zeros(len(times.codes), np.int8) if nodes is None else nodes.codes
        self.times, steps = steps_of_values(times, numbers, table.request)
        check_density(len(numbers) * (n_nodes if nodes is None else 1), len(self.times), n_nodes)
        self._shape = len(self.times), 1 if nodes is None else n_nodes
        self._places = (steps * self._shape[1])[times.codes]
        self._places += numbers
        self._is_shared = (pair := first_duplicate(self._places)) is not None
        if pair is None or table.request.aggregate is not None:
            return
        if table.request.step is not None:  # then only the very same time is a fault
            pair = first_duplicate(times.codes.astype(np.int64) * self._shape[1] + numbers)
        if pair is not None:
            time = times.distinct[times.codes[pair[1]]]
            place = f"time {time}" + ("" if nodes is None else f" and node {nodes[pair[1]]}")
            raise _duplicates(table, times.rows, pair, place, time)
        table.request.note(
            f"Where a step has several values of a node in {table.name}, it holds their mean. For another rule, give "
            "aggregate=."
        )

    @property
    def row_times(self) -> pd.Index:
        return self.times[self._places // self._shape[1]]

    def filled(self, values: Array, how: str | None = None) -> Array:
        """[T, N, K] from the rows' `values` [rows, K]."""
        n_steps, n_nodes = self._shape
        places = self._places
        if self._is_shared:
            order = self._times.codes.argsort(stable=True)
            combined = _combine(values[order], places[order], how or self._request.aggregate or "mean")
            values, places = combined.to_numpy(), combined.index.to_numpy()
        grid = np.full((n_steps * n_nodes, values.shape[1]), np.nan)
        grid[places] = values
        return grid.reshape(n_steps, n_nodes, -1)


def _shared_if_alike(values: Array) -> Array:
    """[T] if the nodes agree wherever they have a value, as on a holiday, so that a node with no row has it too."""
    highest, lowest = np.fmax.reduce(values, axis=1), np.fmin.reduce(values, axis=1)
    is_shown = (np.count_nonzero(~np.isnan(values), axis=1) > 1).any()
    return highest if is_shown and np.array_equal(highest, lowest, equal_nan=True) else values


def _dated_columns(table: Table) -> list[str]:
    """Those whose names are times: in the user's format, or else by their looks."""
    if "%" in (form := table.request.time_format or ""):
        times = dates.from_texts(pd.Index(table.columns), dates.Style(form=form))
        return pd.Index(table.columns)[times.notna()].tolist()
    # Jan-15 alone shows nothing, so such names are judged together.
    worded = [name for name in table.columns if not name[0].isdigit() and name[-1].isdigit()]
    are_dates = dates.are_dates(worded)
    return [name for name in table.columns if name[0].isdigit() or (are_dates and name[-1].isdigit())]


def _times_across(table: Table) -> TemporalGraph:
    """One row per node, one column per time."""
    request, dated = table.request, _dated_columns(table)
    if len(dated) < 2 or not (others := columns.apart_from(table, dated)):
        advice = " If their names are the times, say how they are written, as in time_format='Y%Y' for Y1961."
        raise columns.missing(table, "time", "no column of times", advice * table.columns[-1][-4:].isdigit())
    offered = columns.find_all(table, "node", request.node) or series.candidates(table, others)
    if not offered and all(name.isdecimal() and not _BEGINS_WITH_YEAR.match(name) for name in dated):
        raise ValueError(
            f"{others[0]!r} of {table.name} could hold the times or the nodes. Give time={others[0]!r} or "
            f"node={others[0]!r}.{_IF_EVENTS}"
        )
    offered = offered or others
    frame = table.load(offered, dated)
    node = offered if request.node else series.choose(table, frame, offered, np.zeros(len(frame), np.int64))
    columns.note_unused(table, [*node, *dated])
    cells = labels.nodes_of(table, frame[node])
    if request.aggregate is None and (pair := first_duplicate(cells.codes)) is not None:
        raise _duplicates(table, frame.index, pair, f"node {cells[pair[0]]}")
    values = _combine(table.numbers_of(frame, dated), cells.codes, request.aggregate or "last").to_numpy().T
    times = clocks.read_times(table, pd.DataFrame({"header": dated}, [1] * len(dated)), ["header"])
    grid = _Grid(table, times, None, len(cells.categories))
    if table.traced:
        table.traced.layout = Layout(table, frame.index, [], node, dated, grid.row_times, pd.Index(cells))
    return TemporalGraph(grid.filled(values)[:, 0], nodes=cells.categories, times=grid.times)


def _find_clock(table: Table, taken: list[str]) -> list[str]:
    others = columns.apart_from(table, taken)
    clock = clocks.time_columns(table, "time", table.request.time, others)
    if clock and table.is_text and not table.is_settled and kind_of(clock[:1]) in ("dates", "whole"):
        raise ValueError(
            f"{table.name} needs a first row that names its columns; it has {clock[0]!r} there. If it has none, give "
            f"header='none'.{_IF_EVENTS}"
        )
    return clock or ["column 1"] * ("column 1" in others and table.kind("column 1") in VALUES)


def _hold_values(table: Table, frame: pd.DataFrame, numeric: list[str], is_long: bool) -> list[str]:
    """Not so spare times, the row numbers that pandas saves, and a long table's spare labels and empty columns."""

    def holds_values(name: str) -> bool:
        if names.is_among(name, names.SPARE_TIME) or (table.has_header and re.fullmatch("column 1|Unnamed: 0", name)):
            return False
        if (kind := table.kind(name)) == "empty":  # so far
            kind = kind_of(map(str, frame[name].dropna().unique()), table.request.missing)
        if names.is_among(name, names.NODE) or names.is_id(name):
            return kind in VALUES and not is_long and kind != "empty"
        return kind in VALUES and not (is_long and kind == "empty" and len(numeric) > 1)

    return list(filter(holds_values, numeric))


def _check_nodes(table: Table, nodes: pd.Index, is_wide: bool) -> None:
    """Unless the user chose them, they must not look like something else."""
    if table.request.node is not None or (is_wide and table.request.features is not None):
        return
    texts = nodes[:_MOST_COMPARED].astype(str).tolist()
    if set(map(periods.month_number, texts)) >= set(range(1, 13)) or (len(texts) > 2 and kind_of(texts) == "hours"):
        cure = "Stack those columns into rows, or give node='none'" if is_wide else "Add their column to time= or node="
        raise ValueError(f"The nodes of {table.name} would be {columns.listed(texts[:3])}, which are times. {cure}.")
    ends = [name for name in texts if not names.is_among(name, names.WEIGHT)]
    if is_wide and len(ends) == 2 and all(table.kind(end) == "whole" for end in ends):  # also who, whom and when
        table.request.note(f"Took {columns.listed(ends)} of {table.name} for two nodes' values.{_IF_EVENTS}")


def read_values(table: Table, targets: Names) -> tuple[TemporalGraph, bool]:
    """With the `targets` that this table holds; and whether the nodes are in the table's order, rather than sorted."""
    request = table.request
    table.check()
    if len(table.columns) < 2:
        raise ValueError(f"{table.name} has no columns parted by commas, semicolons, tabs, bars or spaces.")
    features = columns.find_all(table, "features", request.features)
    outcomes = columns.find_all(table, "targets", targets)
    covariates = columns.find_all(table, "covariates", request.covariates)
    is_wide = columns.is_declined(table, request.node)
    node, taken = [] if is_wide else columns.find_all(table, "node", request.node), features + outcomes + covariates
    if not (clock := _find_clock(table, taken + node)):
        if taken:
            raise columns.missing(table, "time", "no column of times, which features=, targets= and covariates= need")
        return _times_across(table), False
    if both := set(clock + node) & set(taken):
        raise ValueError(f"The column {both.pop()!r} of {table.name} cannot hold values as well as times or nodes.")

    others = columns.apart_from(table, clock + node + taken)
    numeric = [] if features else [name for name in others if table.kind(name) in VALUES]
    offered = node or ([] if is_wide else series.candidates(table, others))
    frame = table.load(offered, taken + numeric, clock)
    times = clocks.read_times(table, frame, clock)
    if offered and not node:
        node = series.find(table, frame, offered, times.codes, len(set(taken + numeric) - set(offered)))
    if not features:
        features = _hold_values(table, frame, [name for name in numeric if name not in node], bool(node))
        columns.note_unused(table, clock + node + taken + features)
    if not features:
        raise columns.missing(
            table, "features", "no column of numbers" + " but the targets" * bool(targets), _IF_EVENTS
        )
    if outcomes and not node:
        raise ValueError(f"targets= needs a long table, and {table.name} has a column for each node.")

    cells = labels.nodes_of(table, frame[node]) if node else None
    nodes = pd.Index(parsing.plain_labels(features)) if cells is None else cells.categories
    _check_nodes(table, nodes, is_wide=cells is None)
    grid = _Grid(table, clocks.with_repeated_hours(times, cells), cells, len(nodes))
    x = grid.filled(table.numbers_of(frame, features))
    y = grid.filled(table.numbers_of(frame, outcomes)) if outcomes else None
    known = {
        name: _shared_if_alike(grid.filled(table.numbers_of(frame, [name]), "mean")[..., 0]) for name in covariates
    }
    shared: dict[str, Any] = {"nodes": nodes, "times": grid.times, "covariates": known or None}
    if table.traced:
        named = nodes if cells is None else pd.Index(cells)
        table.traced.layout = Layout(table, frame.index, clock, node, features, grid.row_times, named)
    if cells is None:
        labels.note_slips(table, nodes)
        return TemporalGraph(x[:, 0], **shared), True
    return TemporalGraph(x, y=y, features=features, **shared), False
