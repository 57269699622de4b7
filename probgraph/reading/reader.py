"""`read`."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from probgraph._core.typing import StrPath
from probgraph._core.validation import check_choice, check_integer
from probgraph.data.graph import TemporalGraph
from probgraph.reading.edges import read_links
from probgraph.reading.tables import Dialect, Table
from probgraph.reading.values import Names, read_values


class ReadingNote(UserWarning):
    """Something in a file that was left out."""


def read(
    values: StrPath | pd.DataFrame,
    edges: StrPath | pd.DataFrame | None = None,
    *,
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
) -> Any:
    """A `TemporalGraph` from CSV, TSV or Parquet files, or DataFrames; with `max_gap`, a list of them.

    Parameters
    ----------
    values : a row per time and node; or a row per time and a column per node; or the reverse.
    edges : a list of edges, an adjacency matrix, or the nodes' coordinates.
    time, node, features, targets : columns of `values`, where their names are not usual ones.
    source, target, weight : columns of a list of edges.
    directed : if false, each edge also runs backwards.
    coordinates, neighbours : the columns of `edges` that place a node, and how many nearest nodes send to it.
    max_gap : more empty steps in a row than this end one graph and begin the next.
    dayfirst, decimal, encoding : settle dates such as 01/02/2024, numbers such as 1,234, and text that is not UTF-8.

    Whatever is left out is reported as a `ReadingNote` warning.
    """
    dialect = Dialect(encoding, check_choice("decimal", decimal, (None, ".", ",")), dayfirst)
    if edges is None and (source or target or weight or coordinates):
        raise ValueError("source=, target=, weight= and coordinates= name columns of a table given as edges=.")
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
