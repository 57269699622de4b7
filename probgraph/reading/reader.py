"""`read`."""

import warnings
from typing import Any, overload

import numpy as np
import pandas as pd

from probgraph._core.typing import StrPath
from probgraph._core.validation import check_choice, check_integer
from probgraph.data.graph import TemporalGraph
from probgraph.reading.edges import read_links
from probgraph.reading.events import holds_events, read_events
from probgraph.reading.tables import Dialect, Table
from probgraph.reading.values import Names, read_values


class ReadingNote(UserWarning):
    """Something in a file that was left out."""


@overload
def read(
    values: StrPath | pd.DataFrame | None = ...,
    edges: StrPath | pd.DataFrame | None = ...,
    *,
    step: Any = ...,
    nodes: Any = ...,
    time: str | None = ...,
    node: str | None = ...,
    features: Names = ...,
    targets: Names = ...,
    source: str | None = ...,
    target: str | None = ...,
    weight: str | None = ...,
    directed: bool = ...,
    coordinates: Names = ...,
    neighbours: int = ...,
    max_gap: None = ...,
    dayfirst: bool | None = ...,
    decimal: str | None = ...,
    encoding: str = ...,
) -> TemporalGraph: ...


@overload
def read(
    values: StrPath | pd.DataFrame | None = ...,
    edges: StrPath | pd.DataFrame | None = ...,
    *,
    step: Any = ...,
    nodes: Any = ...,
    time: str | None = ...,
    node: str | None = ...,
    features: Names = ...,
    targets: Names = ...,
    source: str | None = ...,
    target: str | None = ...,
    weight: str | None = ...,
    directed: bool = ...,
    coordinates: Names = ...,
    neighbours: int = ...,
    max_gap: int,
    dayfirst: bool | None = ...,
    decimal: str | None = ...,
    encoding: str = ...,
) -> list[TemporalGraph]: ...


def read(
    values: StrPath | pd.DataFrame | None = None,
    edges: StrPath | pd.DataFrame | None = None,
    *,
    step: Any = None,
    nodes: Any = None,
    time: str | None = None,
    node: str | None = None,
    features: Names = None,
    targets: Names = None,
    source: str | None = None,
    target: str | None = None,
    weight: str | None = None,
    directed: bool = True,
    coordinates: Names = None,
    neighbours: int = 4,
    max_gap: int | None = None,
    dayfirst: bool | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
) -> TemporalGraph | list[TemporalGraph]:
    """Read a graph from CSV, TSV or Parquet files, or from DataFrames.

    Parameters
    ----------
    values : path or pandas.DataFrame
        A row per time and node; or a row per time and a column per node; or the reverse.
    edges : path or pandas.DataFrame, optional
        A list of edges, an adjacency matrix, or the nodes' coordinates.
    step : str, number or Timedelta, optional
        The length of a step of events.
    nodes : list, path or pandas.DataFrame, optional
        The labels of the nodes of events, or a table with a row for each.
    time, node : str, optional
        The columns of times and of node labels, where their names are not usual ones.
    features, targets : str or list of str, optional
        The columns of `values` that become `x` and `y`. By default, all with numbers are features.
    source, target, weight : str, optional
        The columns of a list of edges, where their names are not usual ones.
    directed : bool, default True
        If false, each edge also runs backwards.
    coordinates : str or list of str, optional
        The columns of `edges` that place a node.
    neighbours : int, default 4
        With coordinates, how many nearest nodes send to each.
    max_gap : int, optional
        More empty steps in a row than this end one graph and begin the next.
    dayfirst : bool, optional
        Settles dates such as 01/02/2024.
    decimal : {".", ","}, optional
        Settles numbers such as 1,234.
    encoding : str, default "utf-8"
        That of the text.

    Returns
    -------
    TemporalGraph or list of TemporalGraph
        A graph with `x` of shape [T, N, F] and the files' labels; with `max_gap`, a list of them.

    Warns
    -----
    ReadingNote
        For whatever is left out.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("sales.csv").write_text("date,north,south\\n2024-01-01,3,5\\n2024-01-02,4,6\\n")
    >>> graph = pg.read("sales.csv")
    >>> graph.x.shape, graph.nodes.tolist()
    ((2, 2, 1), ['north', 'south'])
    """
    dialect = Dialect(encoding, check_choice("decimal", decimal, (None, ".", ",")), dayfirst)
    if (
        values is not None
        and edges is None
        and (source or holds_events(Table(values, "values", Dialect(encoding, decimal, dayfirst))))
    ):
        values, edges = None, values
    if edges is None and (source or target or weight or coordinates):
        raise ValueError("source=, target=, weight= and coordinates= name columns of a table given as edges=.")
    if values is None:
        if edges is None:
            raise ValueError("Give a table of values, or a list of events as edges=.")
        given = {"time": time, "source": source, "target": target, "weight": weight}
        return read_events(Table(edges, "edges", dialect), given, step, nodes, targets, directed)
    graph = read_values(Table(values, "values", dialect), time, node, features, targets)
    if edges is not None:
        links = read_links(
            Table(edges, "edges", dialect), graph, time, source, target, weight, coordinates, neighbours, directed
        )
        graph = graph.replace(**links)
    for note in dialect.notes:
        warnings.warn(note, ReadingNote, stacklevel=2)
    return graph if max_gap is None else _split(graph, check_integer("max_gap", max_gap, 0))


def _split(graph: TemporalGraph, max_gap: int) -> list[TemporalGraph]:
    steps = np.flatnonzero(~np.isnan(graph.x).all((1, 2)))
    runs = np.split(steps, np.flatnonzero(np.diff(steps) > max_gap + 1) + 1)
    return [graph[run[0] : run[-1] + 1] for run in runs] if len(steps) else [graph]
