"""A table of values in any layout, as one that `TemporalGraph.from_frames` takes."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from probgraph.data.graph import TemporalGraph
from probgraph.reading import columns, parsing
from probgraph.reading.tables import Table

Names = str | Sequence[str] | None


def named(table: Table, option: str, given: Names) -> list[str]:
    return [str(columns.find(table, option, name)) for name in ([given] if isinstance(given, str) else given or [])]


def _time_columns(table: Table, given: str | None) -> list[str]:
    """One, or a date and a time of day."""
    by_key = {columns.key(name): name for name in table.columns}
    if (
        given is None
        and {"date", "time"} <= by_key.keys()
        and table.sample[by_key["time"]].str.match(r"\d\d?:\d\d").all()
    ):
        return [by_key["date"], by_key["time"]]
    if (name := columns.find(table, "time", given, columns.TIME[:1])) is not None:
        return [name]
    dated = [name for name in table.columns[:20] if columns.holds_dates(table.sample[name])]
    if len(dated) == 1 and columns.holds_dates(dated):
        raise ValueError(f"{table.name} needs a first row that names its columns; it begins with {dated[0]!r}.")
    name = dated[0] if len(dated) == 1 else columns.find(table, "time", None, (*columns.TIME[1:], "column1"))
    return [] if name is None else [name]


def _node_column(table: Table, given: str | None, others: list[str], is_needed: bool) -> str | None:
    if (name := columns.find(table, "node", given, columns.NODE)) is not None:
        return name
    texts = [
        name
        for name in others
        if not columns.holds_numbers(table.sample[name]) and not columns.holds_dates(table.sample[name])
    ]
    if len(texts) > 1 and is_needed:
        raise columns.missing(table, "node", "several columns that could name the nodes")
    return texts[0] if len(texts) == 1 else None


def _times_across(table: Table, node: str | None) -> TemporalGraph:
    """One row per node, one column per date."""
    dated = [name for name in table.columns if name[:1].isdigit() or columns.holds_dates([name])]
    others = [name for name in table.columns if name not in dated]
    if len(dated) < 2 or not others:
        raise columns.missing(table, "time", "no column of times")
    node = others[0] if len(others) == 1 and node is None else _node_column(table, node, others, is_needed=True)
    if node is None:
        raise columns.missing(table, "node", "no column of nodes")
    _note_unused(table, [node, *dated])
    frame = table.load([node], dated)
    times = columns.as_times(pd.Series(dated, ["1"] * len(dated), name="header"), table)
    long = pd.DataFrame({"time": times.repeat(len(frame))}, frame.index.append([frame.index] * (len(dated) - 1)))
    long = long.assign(node=list(columns.as_labels(frame[node])) * len(dated), value=frame[dated].to_numpy().ravel("F"))
    long.attrs = frame.attrs
    graph = TemporalGraph.from_frames(long)
    graph.features = pd.RangeIndex(1)
    return graph


def _note_unused(table: Table, used: list[str]) -> None:
    if unused := [name for name in table.columns if name not in set(used)]:
        table.dialect.notes.append(
            f"Left out the column{'s' * (len(unused) > 1)} {', '.join(map(repr, unused))} of {table.name}."
        )


def read_values(table: Table, time: str | None, node: str | None, features: Names, targets: Names) -> TemporalGraph:
    """With no edges yet."""
    if table.sample.empty:
        raise ValueError(f"{table.name} has no rows below its header.")
    if not (clock := _time_columns(table, time)):
        return _times_across(table, node)
    outputs = named(table, "targets", targets)
    others = [name for name in table.columns if name not in clock + outputs]
    is_guessed = columns.find(table, "node", node, columns.NODE) is None
    node = _node_column(table, node, others, is_needed=bool(table.sample.duplicated(clock).any()))
    inputs = named(table, "features", features) or [
        name
        for name in others
        if name != node
        and name != "column 1"
        and columns.holds_numbers(table.sample[name])
        and not columns.is_among(
            name, columns.TIME[:1] if node is None else (*columns.TIME[:1], "day week month year", *columns.NODE)
        )
    ]
    if not inputs:
        raise columns.missing(table, "features", "no column of numbers")
    labels = clock + ([] if node is None else [node])
    if both := set(labels) & {*inputs, *outputs}:
        raise ValueError(f"The column {both.pop()!r} of {table.name} cannot hold values as well as times or nodes.")
    frame = table.load(labels, list(dict.fromkeys(inputs + outputs)))
    if len(clock) > 1:
        frame[clock[0]] = frame[clock[0]].astype(str) + " " + frame[clock[1]].astype(str)
    frame[clock[0]] = columns.as_times(frame[clock[0]], table)
    if is_guessed and frame[clock[0]].is_unique:  # so the text was a remark on each row of a wide table
        node, labels = None, clock
    if features is None:
        _note_unused(table, labels + inputs + outputs)
    if node is not None:
        frame[node] = columns.as_labels(frame[node])
    options: dict[str, Any] = {"time": clock[0], "node": node, "features": inputs, "targets": outputs}
    graph = TemporalGraph.from_frames(frame, **options)
    if node is None:
        graph.nodes = pd.Index(parsing.plain_labels(inputs))
    return graph
