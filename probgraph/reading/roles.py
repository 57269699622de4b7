"""Which columns of a list of edges or events hold the two nodes, the time and the weight."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from probgraph.reading import clocks, columns, names, parsing
from probgraph.reading.request import Names
from probgraph.reading.tables import Table

WIDEST_LIST = 5  # columns, of a list with no header
_CLEARLY = 3  # times as much overlap as the other pair of columns has


class Roles(NamedTuple):
    ends: list[str]  # the senders' column, then the receivers'
    time: list[str]  # none for edges that always hold
    weight: str | None


def _may_hold_nodes(table: Table, name: str) -> bool:
    cells = table.cells[name]
    return not (columns.holds_fractions(cells) or columns.holds_dates(cells) or columns.holds_hours(cells))


def named_ends(table: Table) -> list[str] | None:
    """The two columns of nodes, if the user or the header names them."""

    def first_usual(usual: names.Usual) -> str | None:
        offered = [name for name in table.columns if names.is_among(name, usual) and _may_hold_nodes(table, name)]
        return min(offered, key=lambda name: " ".join(usual).split().index(names.key(name)), default=None)

    request = table.request
    source = columns.find(table, "source", request.source) or first_usual(names.SOURCE)
    target = columns.find(table, "target", request.target) or first_usual(names.TARGET)
    if source is not None and target is not None and source != target:
        return [source, target]
    if request.source is not None or request.target is not None:
        raise ValueError(f"Name two different columns of nodes in {table.name}, with source= and target=.")
    return None


def lacks_header(table: Table) -> bool:
    """Of a list of events, whose every row has a time. A DataFrame's columns are then numbered."""
    if not table.is_text:
        return all(map(str.isdecimal, table.first_row))
    if any(len(cell) > 1 and names.is_usual(cell) for cell in table.first_row):
        return False
    return any(parsing.is_number(cell) or columns.holds_dates([cell]) for cell in table.first_row)


def _begins_with_an_event(table: Table) -> bool:
    """A header may have numbers too: the nodes of a wide table, or the times of one with times across."""

    def kind(cell: str) -> str:
        return "number" if parsing.is_number(cell) else "date" if columns.holds_dates([cell]) else "text"

    first, second = ([kind(cell) for cell in row if cell] for row in [table.first_row, list(table.sample.iloc[0])])
    return first == second and (first[0] == "number" or "text" in first[1:])


def holds_events(table: Table) -> bool:
    """Whether a table that was given as values is a list of events."""
    request = table.request
    if request.node is not None or request.features is not None or len(table.columns) < 3 or table.sample.empty:
        return False
    if len(table.columns) <= WIDEST_LIST and lacks_header(table):
        return table.is_text and _begins_with_an_event(table)
    if request.source is not None or request.target is not None or (ends := named_ends(table)) is None:
        return False
    are_numbers = [columns.holds_only_numbers(table.cells[name]) for name in ends]
    if not all(are_numbers):
        return not any(are_numbers)  # not so a source of visits and a sales target
    if names.rank(ends[0], names.SOURCE) == 0:
        return True
    # Numbers under u and v may be the wind, and under node1 and node2 two nodes' values.
    others = [name for name in table.columns if name not in ends and not names.is_among(name, names.WEIGHT)]
    if len(others) == 1 and not table.sample.duplicated(others).any():
        raise ValueError(
            f"{columns.listed(ends)} of {table.name} could be the two ends of events, or two nodes' values. Give "
            f"source={ends[0]!r} and target={ends[1]!r}, or node='none'."
        )
    return len(others) == 1


def find_time(table: Table, others: list[str], given: Names, option: str) -> list[str]:
    """By name, or else the one column of dates or Unix times."""
    if columns.is_declined(table, given):
        return []
    others = [name for name in others if names.key(name) != "index"]
    unix = [name for name in others if columns.holds_unix_times(table.cells[name])]
    return clocks.time_columns(table, option, given, others) or (unix if len(unix) == 1 else [])


def find_weight(table: Table, others: list[str]) -> str | None:
    """By name; or, with no header, the one column of numbers that is left among `others`."""
    given = table.request.weight
    if columns.is_declined(table, given):
        return None
    if given is None and not table.has_header and len(others) == 1:
        return others[0] if columns.holds_only_numbers(table.cells[others[0]]) else None
    return columns.find(table, "weight", given, names.WEIGHT)


def _uncertain(table: Table, role: str) -> ValueError:
    return ValueError(
        f"It is not certain which of the columns {columns.listed(table.columns)} of {table.name} hold the {role}. "
        "Name the columns, by position if need be, as in source=1, target=2 and time=3."
    )


def _overlap(first: pd.Series, second: pd.Series) -> float:
    """The share of their distinct values that both have."""
    one, other = pd.Index(first.unique()), pd.Index(second.unique())
    shared = np.count_nonzero(one.isin(other))
    return shared / (len(one) + len(other) - shared)


def _unnamed_time(table: Table, others: list[str]) -> str:
    """The only column of numbers; or, of three, the one before or after the two that share their values."""
    numeric = [name for name in others if columns.holds_only_numbers(table.cells[name])]
    if len(numeric) == 1:
        return numeric[0]
    if numeric == table.columns[:3]:
        frame = table.load(numbers=numeric)
        first, second, third = (frame[name] for name in numeric)
        nodes_first, time_first = _overlap(first, second), _overlap(second, third)
        if nodes_first > _CLEARLY * time_first:
            return numeric[2]
        # Items may share their numbers with the times by chance, so the first column must look like times too.
        is_like_times = first.is_monotonic_increasing or not nodes_first or first.nunique() < third.nunique()
        if time_first > _CLEARLY * nodes_first and is_like_times:
            return numeric[0]
    raise _uncertain(table, "times")


def roles_of_events(table: Table) -> Roles:
    """With or without a header."""
    request = table.request
    if lacks_header(table):
        table.without_header()
    table.check_rows()
    if len(table.columns) < 3:
        raise ValueError(
            f"Events need two columns of nodes and one of times, and {table.name} has {columns.listed(table.columns)}."
        )
    ends, weight = named_ends(table), find_weight(table, table.columns)
    others = [name for name in table.columns if name not in [*(ends or []), weight]]
    given, option = (request.time, "time") if request.edge_time is None else (request.edge_time, "edge_time")
    time = find_time(table, others, given, option)
    if not time and table.has_header:
        raise columns.missing(table, "time", "no column of times, which a list of events needs")
    if ends and time and table.has_header:
        return Roles(ends, time, weight)
    time = time or [_unnamed_time(table, others)]
    others = [name for name in others if name not in time]
    if ends is None:
        ends, others = others[:2], others[2:]
        if len(ends) < 2 or (others and table.has_header) or not all(_may_hold_nodes(table, end) for end in ends):
            raise _uncertain(table, "nodes")
    weight = weight or find_weight(table, others)
    weights = f", weights from {weight!r}" if weight else ""
    request.note(f"Read {table.name} as events from {ends[0]!r} to {ends[1]!r}, with times from {time[0]!r}{weights}.")
    return Roles(ends, time, weight)
