"""`read`."""

import datetime
import re
import warnings
import zoneinfo
from collections.abc import Iterable, Sequence
from typing import Any, overload

import numpy as np
import pandas as pd

from probgraph._core.validation import check_choice, check_integer
from probgraph.data.graph import TemporalGraph
from probgraph.reading import columns, labels, parsing
from probgraph.reading.dates import NAMED_FORMATS
from probgraph.reading.edges import read_edges
from probgraph.reading.events import read_events
from probgraph.reading.nodes import is_table, read_nodes
from probgraph.reading.request import Name, Names, Request, as_list
from probgraph.reading.roles import holds_events
from probgraph.reading.steps import parse_step
from probgraph.reading.tables import Source, Table
from probgraph.reading.values import AGGREGATES, read_values

Step = str | float | datetime.timedelta | np.timedelta64 | pd.offsets.BaseOffset


class ReadingNote(UserWarning):
    """Something in a file that was left out, or that was read in one of several ways."""


@overload
def read(
    values: Source | None = ..., edges: Source | None = ..., *, max_gap: int, **options: Any
) -> list[TemporalGraph]: ...


@overload
def read(
    values: Source | None = ...,
    edges: Source | None = ...,
    *,
    step: Step | None = ...,
    nodes: Source | Iterable[Any] | None = ...,
    time: Names = ...,
    node: Names = ...,
    features: Names = ...,
    targets: Names = ...,
    covariates: Names = ...,
    aggregate: str | None = ...,
    source: Name | None = ...,
    target: Name | None = ...,
    weight: Name | None = ...,
    edge_time: Names = ...,
    directed: bool = ...,
    bipartite: bool | None = ...,
    coordinates: Names = ...,
    neighbours: int = ...,
    max_gap: None = ...,
    time_format: str | None = ...,
    timezone: str | datetime.tzinfo | None = ...,
    dayfirst: bool | None = ...,
    decimal: str | None = ...,
    missing: str | float | Sequence[str | float] | None = ...,
    encoding: str = ...,
    header: int | str | None = ...,
) -> TemporalGraph: ...


def read(  # type: ignore[misc]  # the first overload takes the same options, unspelled
    values: Source | None = None,
    edges: Source | None = None,
    *,
    step: Step | None = None,
    nodes: Source | Iterable[Any] | None = None,
    time: Names = None,
    node: Names = None,
    features: Names = None,
    targets: Names = None,
    covariates: Names = None,
    aggregate: str | None = None,
    source: Name | None = None,
    target: Name | None = None,
    weight: Name | None = None,
    edge_time: Names = None,
    directed: bool = True,
    bipartite: bool | None = None,
    coordinates: Names = None,
    neighbours: int = 4,
    max_gap: int | None = None,
    time_format: str | None = None,
    timezone: str | datetime.tzinfo | None = None,
    dayfirst: bool | None = None,
    decimal: str | None = None,
    missing: str | float | Sequence[str | float] | None = None,
    encoding: str = "utf-8",
    header: int | str | None = None,
) -> TemporalGraph | list[TemporalGraph]:
    """Read a graph from files or DataFrames: values on a network, a list of events, or both.

    A file is text, which may be compressed, or xlsx or Parquet. A column is given by its name, or by its position
    from 1. `"none"` for `node`, `weight` or `edge_time` says that no column has that role.

    Parameters
    ----------
    values : path or pandas.DataFrame, optional
        A row per time and node; or a row per time and a column per node; or the reverse.
    edges : path or pandas.DataFrame, optional
        A list of edges, an adjacency matrix, or the nodes' coordinates. A list with times is a list of events, and
        needs no `values`. The events of one pair in one step add up to one weighted edge.
    step : str, number, timedelta or pandas offset, optional
        The length of a step, such as "10min", "1D", "working day", "week", "epiweek" or "3 months"; or a number, for
        times that are numbers. With a duration, such times are Unix times or seconds. By default, the usual gap.
    nodes : list, path or pandas.DataFrame, optional
        All the nodes, in order: their labels, or a table with a row for each. Its other columns are `targets`, or
        else become `attributes`.
    time, node : column or list of columns, optional
        Those of the times and of the nodes' labels, where their names are not usual ones.
    features, targets, covariates : column or list of columns, optional
        Those that become `x`, `y` and `covariates`. By default, all others with numbers are features. Targets in
        `nodes` hold at every step, and may be the names of classes.
    aggregate : {"mean", "sum", "last"}, optional
        How several values of a node in one step are combined. By default, their mean under `step`, while two rows
        with the very same time are an error.
    source, target, weight : column, optional
        Those of a list of edges, where their names are not usual ones.
    edge_time : column or list of columns, optional
        The times of a list of edges that goes with `values`.
    directed : bool, default True
        If false, each edge also runs backwards.
    bipartite : bool, optional
        Whether senders and receivers are two kinds of node, whose labels then begin with their columns' names, as in
        "user 7" and "item 7".
    coordinates : column or list of columns, optional
        The columns of `edges` that place a node.
    neighbours : int, default 4
        With coordinates, how many nearest nodes send to each.
    max_gap : int, optional
        More empty steps in a row than this end one graph and begin the next.
    time_format : str, optional
        How times are written: codes such as "%d/%m/%y", or one of "number", "unix", "spreadsheet", "isoweek",
        "epiweek" and "quarter".
    timezone : str or tzinfo, optional
        The zone of the times, such as "Europe/Berlin". Unix times and times with an offset are converted to it.
    dayfirst : bool, optional
        Settles dates such as 01/02/2024.
    decimal : {".", ","}, optional
        Settles numbers such as 1,234.
    missing : str, number or list of them, optional
        Further marks of a missing value, such as ":" or -999.
    encoding : str, default "utf-8"
        That of the text.
    header : int or "none", optional
        The number, from 1, of the row that names the columns of `values`, or else of `edges`.

    Returns
    -------
    TemporalGraph or list of TemporalGraph
        A graph with `x` of shape [T, N, F] and the files' labels; F is 0 for events alone. With `max_gap`, a list.

    Warns
    -----
    ReadingNote
        For whatever is left out, or read in one of several ways.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("sales.csv").write_text("date,north,south\\n2024-01-01,3.5,5\\n2024-01-02,4,6\\n")
    >>> graph = pg.read("sales.csv")
    >>> graph.x.shape, graph.nodes.tolist()
    ((2, 2, 1), ['north', 'south'])
    >>> _ = Path("calls.csv").write_text("source,target,time\\nann,bob,5\\nann,bob,40\\nbob,cy,190\\n")
    >>> pg.read(edges="calls.csv", step=60)
    TemporalGraph(steps=4, nodes=3, features=0, timed_edges=2)
    """
    options = {name: given for name, given in locals().items() if name not in ("values", "edges", "nodes")}
    check_choice("aggregate", aggregate, (None, *AGGREGATES))
    check_choice("decimal", decimal, (None, ".", ","))
    if max_gap is not None:
        check_integer("max_gap", max_gap, 0)
    if time_format is not None and "%" not in time_format and time_format not in NAMED_FORMATS:
        raise ValueError(f"time_format= takes codes such as '%d/%m/%Y', or one of {', '.join(NAMED_FORMATS)}.")
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"There is no encoding {encoding!r}.") from None
    options |= {"step": parse_step(step), "timezone": _zone(timezone), "header": _header_row(header)}
    options["missing"] = [parsing.label(mark) for mark in as_list(missing)]
    request = Request(**options)
    graph = _read(request, values, edges, nodes)
    for note in request.notes:
        warnings.warn(note, ReadingNote, stacklevel=2)
    return graph if max_gap is None else _split(graph, max_gap)


def _header_row(header: int | str | None) -> int | None:
    """0 if there is none."""
    if header is not None and not re.fullmatch(r"none|[1-9]\d*", str(header).lower()):
        raise ValueError(f"header= takes the number of a row, counted from 1, or 'none', not {header!r}.")
    return None if header is None else int(str(header).lower().replace("none", "0"))


def _zone(timezone: str | datetime.tzinfo | None) -> datetime.tzinfo | None:
    try:
        return None if timezone is None else pd.Timestamp("2000-01-01", tz=timezone).tz
    except (zoneinfo.ZoneInfoNotFoundError, KeyError, ValueError, OSError):
        raise ValueError(f"There is no time zone {timezone!r}. Give one such as timezone='Europe/Berlin'.") from None


def _read(request: Request, values: Source | None, edges: Source | None, nodes: Any) -> TemporalGraph:
    if values is None:
        if edges is None:
            raise ValueError("Give a table of values, or a list of events as edges=.")
        return read_events(Table(edges, "edges", request, request.header), nodes)
    table = Table(values, "values", request, request.header)
    if edges is None and (request.source is not None or request.target is not None or holds_events(table)):
        return read_events(Table(values, "edges", request, request.header), nodes)
    if edges is None and (request.weight or request.coordinates or request.edge_time):
        raise ValueError("weight=, edge_time= and coordinates= name columns of a table given as edges=.")
    if edges is not None and holds_events(table):
        raise ValueError(
            f"{table.name} is a list of events, which takes no other edges. If it holds values, name its columns "
            "with node= or features=."
        )
    graph, has_own_order = _read_values(table, nodes)
    if edges is None:
        return graph
    return graph.replace(edges=read_edges(Table(edges, "edges", request), graph, has_own_order))


def _read_values(table: Table, nodes: Any) -> tuple[TemporalGraph, bool]:
    """A graph with no edges, and whether the user put its nodes in their order."""
    targets = table.request.targets
    are_static = is_table(nodes) and not all(columns.matching(table, name) for name in as_list(targets))
    are_static |= is_table(nodes) and any(str(name).isdecimal() for name in as_list(targets))
    graph, has_own_order = read_values(table, None if are_static else targets)
    if nodes is None:
        return graph, has_own_order
    known = read_nodes(nodes, table.request, graph.nodes, targets if are_static else None)
    if (positions := labels.positions_among(graph.nodes, known.labels)).min() < 0:
        raise ValueError(f"{table.name} has the node {graph.nodes.tolist()[positions.argmin()]!r}, which nodes= lacks.")
    # A listed node with no values is there all the same, and unobserved.
    graph = graph.replace(nodes=known.labels[positions]).select_nodes(known.labels, add_absent=True)
    return known.describe(graph.replace(present=None)), True


def _split(graph: TemporalGraph, max_gap: int) -> list[TemporalGraph]:
    offsets = graph.flat_edges.offsets
    is_filled = ~np.isnan(graph.x).all((1, 2)) if graph.n_features or offsets is None else np.diff(offsets) > 0
    steps = np.flatnonzero(is_filled)
    if not len(steps):
        return [graph]
    runs = [(run[0], run[-1] + 1) for run in np.split(steps, np.flatnonzero(np.diff(steps) > max_gap + 1) + 1)]
    if graph.covariates is not None:  # the blank steps at the end hold those of the future
        runs[-1] = runs[-1][0], len(graph)
    return [graph[start:stop] for start, stop in runs]
