"""From the DATA argument and the options for reading to graphs."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import probgraph as pg
from probgraph.cli.messages import N_RANKS, counted, flag, in_options, note
from probgraph.cli.options import Data
from probgraph.data.graph import TemporalGraph
from probgraph.reading.layout import TracedFile

_LISTS = ("time", "node", "features", "targets", "covariates", "edge_time", "coordinates", "missing")
_MOST_FEATURES_NAMED = 6


def load_graphs(
    data: Data, *, may_share: bool = False, predicts_targets: bool = False, source: TracedFile | None = None
) -> list[TemporalGraph]:
    """One graph, or several with --max-gap. With `may_share`, each process of torchrun gets its share of the nodes.

    Unless the command `predicts_targets`, --targets must not take columns away from the values. A table is read
    through `source`, if that is given.
    """
    if N_RANKS > 1 and not may_share:
        raise ValueError("Only fit runs under torchrun. Give its model to this command, in one process.")
    notes: list[str] = []
    if data.data in pg.datasets.NAMES and not Path(data.data).is_file():
        graphs = [_load_data_set(data)]
    elif not Path(data.data).expanduser().exists():
        raise FileNotFoundError(f"{data.data} is neither a file nor one of {', '.join(pg.datasets.NAMES)}.")
    elif data.data.lower().endswith(".npy"):
        graphs = [_load_arrays(data)]
    else:
        graphs, notes = _load_tables(data, source)
    y = graphs[0].y
    are_of_nodes = y is not None and data.nodes is not None and y.strides[0] == 0  # one row serves all the steps
    if data.targets and not (predicts_targets or are_of_nodes):
        raise ValueError(
            f"Only compare predicts --targets, and this command would leave them out. To model {data.targets}, give "
            f"--features {data.targets}, or neither option for all the columns."
        )
    note(f"Read {_summary(graphs)}.")
    if notes:
        note(in_options(" ".join(notes)))
    return [pg.distributed.shard(graph) for graph in graphs] if N_RANKS > 1 else graphs


def _load_data_set(data: Data) -> TemporalGraph:
    if unused := list(data.given()):
        raise ValueError(f"{flag(unused[0])} applies to files, not to the data set {data.data}.")
    return pg.datasets.load(data.data)


def _load_arrays(data: Data) -> TemporalGraph:
    """Values [T, N] or [T, N, F], mapped rather than read, and edges [2, E]."""
    if unused := [name for name in data.given() if name != "edges"]:
        raise ValueError(f"{flag(unused[0])} applies to tables, not to arrays.")
    if data.edges and data.edges.suffix.lower() != ".npy":
        raise ValueError("Values in a .npy file have no labels, so their edges must be a .npy array [2, E] too.")
    x = np.lib.format.open_memmap(Path(data.data).expanduser(), "r")
    edges = np.lib.format.open_memmap(data.edges.expanduser(), "r") if data.edges else None
    return TemporalGraph(x, edges)


def _load_tables(data: Data, source: TracedFile | None) -> tuple[list[TemporalGraph], list[str]]:
    """The graphs, and the notes on what was left out."""
    arguments = {name: value.split(",") if name in _LISTS else value for name, value in data.given().items()}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", pg.reading.ReadingNote)
        result = pg.read(source or data.data, **arguments)
    return result if isinstance(result, list) else [result], [str(warning.message) for warning in caught]


def _summary(graphs: list[TemporalGraph]) -> str:
    first = graphs[0]
    begin, end = first.times[:1].append(graphs[-1].times[-1:]).astype(str)
    steps = counted(sum(map(len, graphs)), "step")
    if len(graphs) > 1:
        steps += f" in {len(graphs)} runs"
    parts = [f"{steps} ({begin} to {end})", counted(first.n_nodes, "node")]
    if first.classes is not None:
        parts[-1] += f" in {len(first.classes):,} classes"
    if first.n_features:
        parts.append(_named(first.features, "feature"))
    if first.covariates is not None:
        parts.append(f"given {_named(first.covariate_names, 'covariate')}")
    if first.flat_edges.offsets is None:
        parts.append(counted(first.flat_edges.pairs.shape[1], "edge"))
    else:
        parts.append(counted(sum(graph.flat_edges.pairs.shape[1] for graph in graphs), "timed edge"))
    if not first.n_features:
        n_empty = sum(len(graph) - np.count_nonzero(np.bincount(graph.flat_edges.steps)) for graph in graphs)
        return f"events in {', '.join(parts)}; {counted(int(n_empty), 'empty step')}"
    # Step by step, because the values may be a mapped file larger than memory.
    n_missing = sum(np.isnan(step).sum() for graph in graphs for step in graph.x)
    return f"{', '.join(parts)}; {n_missing / sum(graph.x.size for graph in graphs):.1%} missing"


def _named(labels: pd.Index, noun: str) -> str:
    are_named = len(labels) <= _MOST_FEATURES_NAMED and isinstance(labels[0], str)
    return ", ".join(labels) if are_named else counted(len(labels), noun)


def steps_before(graphs: list[TemporalGraph], stop: int) -> list[TemporalGraph]:
    """The first `stop` steps, counted through all the graphs."""
    kept = []
    for graph in graphs:
        if stop > 0:
            kept.append(graph[:stop])
        stop -= len(graph)
    return kept


def with_starts(graphs: list[TemporalGraph], start: int) -> list[tuple[TemporalGraph, int]]:
    """The graphs that reach step `start`, counted through all of them; each with its own first step from there on."""
    kept = []
    for graph in graphs:
        if start < len(graph):
            kept.append((graph, max(start, 0)))
        start -= len(graph)
    return kept


def step_of(option: str, text: str, times: pd.Index) -> int:
    """The position of a step: a whole number as it is, or for a date, that of the first step from then on."""
    if text.lstrip("-").isdigit():
        return int(text)
    dates = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
    if not isinstance(dates, pd.DatetimeIndex):
        raise ValueError(f"The times are not dates, so {option} takes the number of a step, not {text!r}.")
    if pd.isna(date := pd.to_datetime(text, format="ISO8601", errors="coerce")):
        raise ValueError(f"{option} takes the number of a step, or a date such as 2024-01-31, not {text!r}.")
    date = (
        date.tz_localize(dates.tz, ambiguous=True, nonexistent="shift_forward")
        if date.tz is None or dates.tz is None
        else date
    )
    if date > dates[-1]:
        raise ValueError(f"{option} {text} is after the last step, {times[-1]}.")
    return int(dates.searchsorted(date))
