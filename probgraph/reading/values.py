"""A table of values, in any layout, as a graph with no edges."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probgraph._core.typing import Array
from probgraph.data.frames import check_density, first_duplicate
from probgraph.data.graph import TemporalGraph
from probgraph.reading import clocks, columns, names, parsing, series
from probgraph.reading.clocks import Times
from probgraph.reading.request import Names
from probgraph.reading.roles import WIDEST_LIST
from probgraph.reading.steps import steps_of_values
from probgraph.reading.tables import Table

AGGREGATES = ("mean", "sum", "last")
_MOST_COMPARED = 20  # columns, of two rows that clash
_IF_EVENTS = " If it is a list of events, name its two columns of nodes with source= and target=."


class Values(NamedTuple):
    """A graph, and the first row of the table at which each of its nodes is named."""

    graph: TemporalGraph
    rows: pd.Index
    has_own_order: bool  # whether the nodes are in the table's order, rather than sorted


def _refuse_duplicates(table: Table, times: Times, steps: Array, cells: pd.Categorical | None) -> None:
    """Two rows of a node may share a step only if the user has asked for that."""
    request = table.request
    if request.aggregate is not None:
        return
    moments = (steps[times.codes] if request.step is None else times.codes).astype(np.int64)
    pair = first_duplicate(moments if cells is None else moments * len(cells.categories) + cells.codes)
    if pair is None:
        return
    first, second = pair
    time = times.distinct[times.codes[second]]
    place = f"time {time}" + ("" if cells is None else f" and node {cells[second]}")
    raise ValueError(
        f"Rows {times.rows[first]} and {times.rows[second]} of {table.name} are duplicates: both have {place}. "
        + _remedy(table, list(pair), time)
    )


def _remedy(table: Table, duplicates: list[int], time: Any) -> str:
    """The likeliest cure for those two rows."""
    if isinstance(time, pd.Timestamp) and time.tz is None and 1 <= time.hour <= 3 and time.day_name() == "Sunday":
        return "If the clocks went back then, give timezone=."
    rows = table.load(table.columns[:_MOST_COMPARED]).iloc[duplicates]
    if not (differing := [name for name in rows if rows[name].nunique(dropna=False) > 1]):
        return "Remove one, or keep the later with aggregate='last'."
    return (
        f"They differ in {columns.listed(differing)}. Name all the columns that tell the nodes apart with node=, or "
        f"combine such rows with aggregate=.{_IF_EVENTS * (len(table.columns) > 2)}"
    )


def _on_grid(table: Table, times: Times, values: Array, cells: Array, n_cells: int, how: str | None = None) -> Array:
    """[n_cells, K] from the rows' `values` [rows, K]. Those that share a cell are combined, less the missing ones."""
    request = table.request
    if (request.step is not None or request.aggregate) and first_duplicate(cells) is not None:
        if request.aggregate is None:
            request.note(
                f"Where a step has several values of a node in {table.name}, it holds their mean. For another rule, "
                f"give aggregate=.{_IF_EVENTS * (len(table.columns) <= WIDEST_LIST)}"
            )
        order = times.codes.argsort(stable=True)
        groups = pd.DataFrame(values[order]).groupby(cells[order], sort=False)
        how = how or request.aggregate or "mean"
        combined = groups.sum(min_count=1) if how == "sum" else groups.agg(how)
        values, cells = combined.to_numpy(), combined.index.to_numpy()
    grid = np.full((n_cells, values.shape[1]), np.nan)
    grid[cells] = values
    return grid


def _wide(table: Table, times: Times, values: Array, covariates: dict[str, Array]) -> dict[str, Any]:
    """The fields of a graph, from `values` [rows, N] and covariates [rows] that all the nodes share."""
    grid, steps = steps_of_values(times, np.zeros(len(values), np.int64), table.request)
    _refuse_duplicates(table, times, steps, None)
    check_density(values.size, len(grid), values.shape[1])
    rows = steps[times.codes]
    known = {
        name: _on_grid(table, times, own[:, None], rows, len(grid), "mean")[:, 0] for name, own in covariates.items()
    }
    return {"x": _on_grid(table, times, values, rows, len(grid)), "times": grid, "covariates": known or None}


def _shared_if_alike(values: Array) -> Array:
    """[T] if the nodes agree wherever they have a value, as on a holiday, so that a node with no row has it too."""
    highest, lowest = np.fmax.reduce(values, axis=1), np.fmin.reduce(values, axis=1)
    is_shown = (np.count_nonzero(~np.isnan(values), axis=1) > 1).any()
    return highest if is_shown and np.array_equal(highest, lowest, equal_nan=True) else values


def _long(table: Table, frame: pd.DataFrame, clock: list[str], node: list[str], roles: dict[str, list[str]]) -> Values:
    cells = series.nodes_of(table, frame, node)
    nodes, numbers = cells.categories, cells.codes
    times = clocks.read_times(table, frame, clock, series=numbers)
    grid, steps = steps_of_values(times, numbers, table.request)
    check_density(len(frame), len(grid), len(nodes))
    _refuse_duplicates(table, times, steps, cells)
    places = (steps * len(nodes))[times.codes]
    places += numbers

    def arranged(chosen: list[str], how: str | None = None) -> Array:
        values = _on_grid(table, times, table.numbers_of(frame, chosen), places, len(grid) * len(nodes), how)
        return values.reshape(len(grid), len(nodes), len(chosen))

    covariates = {name: _shared_if_alike(arranged([name], "mean")[..., 0]) for name in roles["covariates"]}
    graph = TemporalGraph(
        arranged(roles["features"]),
        y=arranged(roles["targets"]) if roles["targets"] else None,
        nodes=nodes,
        times=grid,
        features=roles["features"],
        covariates=covariates or None,
    )
    first_rows = np.full(len(nodes), len(frame))
    np.minimum.at(first_rows, numbers, np.arange(len(frame)))
    return Values(graph, frame.index[first_rows], False)


def _times_across(table: Table) -> Values:
    """One row per node, one column per time."""
    request = table.request
    dated = [name for name in table.columns if name[:1].isdigit() or columns.holds_dates([name])]
    if len(dated) < 2 and columns.holds_dates(named := [name for name in table.columns if name[-1].isdigit()]):
        dated = named  # Jan-15 alone shows nothing
    others = pd.Index(table.columns).difference(dated, sort=False).tolist()
    if len(dated) < 2 or not others:
        raise columns.missing(table, "time", "no column of times")
    offered = columns.find_all(table, "node", request.node) or (
        others if len(others) == 1 else series.candidates(table, others)
    )
    if not offered:
        raise columns.missing(table, "node", "no column of nodes")
    frame = table.load(offered, dated)
    node = offered if request.node else series.choose(table, frame, offered, np.zeros(len(frame), np.int64))
    columns.note_unused(table, [*node, *dated])
    cells = series.nodes_of(table, frame, node)
    values = pd.DataFrame(table.numbers_of(frame, dated))
    if request.aggregate is None and (pair := first_duplicate(cells.codes)) is not None:
        raise ValueError(
            f"Rows {frame.index[pair[0]]} and {frame.index[pair[1]]} of {table.name} are duplicates: both have node "
            f"{cells[pair[0]]}. Name all the columns that tell them apart with node=, or combine them with aggregate=."
        )
    groups = values.groupby(cells.codes)
    values = groups.sum(min_count=1) if request.aggregate == "sum" else groups.agg(request.aggregate or "last")
    header = pd.DataFrame({"header": dated}, ["1"] * len(dated))
    fields = _wide(table, clocks.read_times(table, header, ["header"]), values.to_numpy().T, {})
    rows = frame.index[np.unique(cells.codes, return_index=True)[1]]
    return Values(TemporalGraph(**fields, nodes=cells.categories), rows, False)


def _find_clock(table: Table, taken: list[str]) -> list[str]:
    others = pd.Index(table.columns).difference(taken, sort=False).tolist()
    clock = clocks.time_columns(table, "time", table.request.time, others)
    if clock and table.request.time is None and columns.holds_dates(clock[:1]):
        raise ValueError(
            f"{table.name} needs a first row that names its columns; it begins with {clock[0]!r}.{_IF_EVENTS}"
        )
    is_unnamed = "column 1" in others and columns.holds_numbers(table.sample["column 1"])
    return clock or ["column 1"] * is_unnamed


def _unmarked(table: Table, name: str) -> list[str]:
    """The first cells of a column, less those that the user marked as missing."""
    return [cell for cell in table.cells[name] if cell not in table.request.missing]


def _are_values(table: Table, name: str, is_long: bool) -> bool:
    """Of a column that has no other role. Spare times, and a long table's spare labels, are not."""
    spare = (*names.TIME[:1], "day week month year", *names.NODE) if is_long else names.TIME[:1]
    if is_long and name.lower().endswith(("_id", " id")):
        return False
    return name != "column 1" and not names.is_among(name, spare) and columns.holds_numbers(_unmarked(table, name))


def _note_if_like_events(table: Table, features: list[str]) -> None:
    """A time and two whole numbers are also who, whom and when."""
    ends = [name for name in features if not names.is_among(name, names.WEIGHT)]
    is_settled = table.request.node is not None or table.request.features is not None
    if len(ends) == 2 and not is_settled and all(cell.isdecimal() for end in ends for cell in table.cells[end]):
        table.request.note(f"Took {columns.listed(ends)} of {table.name} for two nodes' values.{_IF_EVENTS}")


def read_values(table: Table, targets: Names) -> Values:
    """`targets` are those that this table holds."""
    request = table.request
    table.check_rows()
    if len(table.columns) < 2:
        raise ValueError(
            f"{table.name} has no columns parted by commas, semicolons, tabs, bars or spaces, or an open quote."
        )
    given = {"features": request.features, "targets": targets, "covariates": request.covariates}
    roles = {role: columns.find_all(table, role, chosen) for role, chosen in given.items()}
    is_wide = columns.is_declined(table, request.node)
    node = [] if is_wide else columns.find_all(table, "node", request.node)
    taken = [name for chosen in roles.values() for name in chosen]
    if not (clock := _find_clock(table, taken + node)):
        if targets or request.features or request.covariates:
            raise columns.missing(table, "time", "no column of times, which features=, targets= and covariates= need")
        return _times_across(table)
    if both := set(clock + node) & set(taken):
        raise ValueError(f"The column {both.pop()!r} of {table.name} cannot hold values as well as times or nodes.")

    used = {*clock, *node, *taken}
    others = [name for name in table.columns if name not in used]
    numeric = [] if roles["features"] else [name for name in others if _are_values(table, name, is_long=False)]
    marked = [name for name in others if any(_unmarked(table, name))]
    offered = node or ([] if is_wide else series.candidates(table, marked))
    frame = table.load(offered, taken + numeric, clock)
    if offered and not node:
        # As categories, the times need not be told apart a second time.
        frame = frame.assign(**{name: pd.Categorical.from_codes(*columns.coded(frame[name])) for name in clock})
        time_codes = series.combined([frame[name].cat.codes.to_numpy() for name in clock])
        node = series.find(table, frame, offered, time_codes, len(set(taken + numeric) - set(offered)))
    if not roles["features"]:
        roles["features"] = [name for name in numeric if name not in node and _are_values(table, name, bool(node))]
        columns.note_unused(table, [*clock, *node, *taken, *roles["features"]])
    if not roles["features"]:
        raise columns.missing(
            table, "features", "no column of numbers" + " but the targets" * bool(targets), _IF_EVENTS
        )
    if node:
        return _long(table, frame, clock, node, roles)
    if roles["targets"]:
        raise ValueError(f"targets= needs a long table, and {table.name} has a column for each node.")
    times = clocks.read_times(table, frame, clock, series=np.zeros(len(frame), np.int64))
    covariates = {name: table.numbers_of(frame, [name])[:, 0] for name in roles["covariates"]}
    fields = _wide(table, times, table.numbers_of(frame, roles["features"]), covariates)
    nodes = pd.Index(parsing.plain_labels(roles["features"]))
    columns.note_slips(table, nodes)
    _note_if_like_events(table, roles["features"])
    return Values(TemporalGraph(**fields, nodes=nodes), pd.Index([1] * len(nodes)), True)
