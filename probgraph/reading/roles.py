"""Which columns of a list of edges or events hold the two nodes, the time and the weight."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from probgraph.reading import clocks, columns, labels, names, parsing
from probgraph.reading.request import Names, as_list
from probgraph.reading.tables import NUMBERS, VALUES, Table, kind_of

WIDEST_LIST = 5  # columns, of a list with no header
_CLEARLY = 3  # times as much overlap as the other pair of columns has
_NO_NODES = ("fractions", "dates", "hours")


class Roles(NamedTuple):
    ends: list[str]  # the senders' column, then the receivers'
    time: list[str]  # none for edges that always hold
    weight: str | None


def lacks_header(table: Table, nodes: pd.Index | None = None, expected: Names = None) -> bool:
    """Whether a list begins with a number, a date or one of `nodes`, and with no usual or `expected` name."""
    cells = list(filter(None, table.first_row))
    if table.is_settled or not table.is_text:
        return not table.has_header or (not table.is_text and all(map(str.isdecimal, cells)))
    unknown = [cell for cell in cells if nodes is None or not labels.are_known([cell], nodes).any()]
    wanted = {names.key(name) for name in as_list(expected) if not str(name).isdecimal()}
    if any((len(cell) > 1 and names.is_usual(cell)) or names.key(cell) in wanted for cell in unknown):
        return False
    if len(unknown) < len(cells) or any(kind_of([cell]) not in ("text", "empty") for cell in cells):
        return True
    if nodes is None or any(map(names.is_usual, cells)) or any(table.kind(name) != "text" for name in table.columns):
        return False
    if not (is_repeated := any(name in own for name, own in table.cells.items())):  # a class, say, that others share
        table.request.note(f"Took the first row of {table.name}, {columns.listed(cells)}, for its header.")
    return is_repeated


def named_ends(table: Table) -> list[str] | None:
    """The two columns of nodes, if the user or the header names them."""

    def first_in(usual: names.Usual) -> str | None:
        offered = [name for name in table.columns if names.is_among(name, usual) and table.kind(name) not in _NO_NODES]
        return min(offered, key=lambda name: " ".join(usual).split().index(names.key(name)), default=None)

    given = [columns.find(table, end, getattr(table.request, end)) for end in ("source", "target")]
    for ranks in (slice(2), slice(2, 3)):  # a user goes with an item, and with no sales target
        source, target = given[0] or first_in(names.SOURCE[ranks]), given[1] or first_in(names.TARGET[ranks])
        if source and target and source != target:
            return [source, target]
    if any(given):
        raise ValueError(f"Name two different columns of nodes in {table.name}, with source= and target=.")
    return None


def holds_events(table: Table) -> bool:
    """Whether a table that was given as values is a list of events."""
    request = table.request
    if request.node is not None or request.features is not None or len(table.columns) < 3 or not table.n_sampled:
        return False
    if len(table.columns) <= WIDEST_LIST and table.is_text and lacks_header(table):
        # A header may have numbers too: the nodes of a wide table, or the times of one with times across.
        first, *later = ("number" if parsing.is_number(cell) else kind_of([cell]) for cell in table.first_row)
        below = table.kind(table.columns[0])
        return below in VALUES if first == "number" else first == below and "text" in later
    if request.source is not None or request.target is not None or (ends := named_ends(table)) is None:
        return False
    others = [name for name in columns.apart_from(table, ends) if not names.is_among(name, names.WEIGHT)]
    if names.is_among(ends[0], names.SOURCE[2:]):
        return len(others) == 1  # with more, each pair may have a series of sales
    are_numbers = [table.kind(name) in NUMBERS for name in ends]
    if not all(are_numbers) or names.rank(ends[0], names.SOURCE) == 0:
        return are_numbers[0] == are_numbers[1]  # not so a source of visits and a sales target
    # Numbers under u and v may be the wind, and under node1 and node2 two nodes' values.
    if len(others) == 1 and len(set(table.cells[others[0]])) == table.n_sampled:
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
    unix = [name for name in others if clocks.holds_unix_times(table, name)]
    return clocks.time_columns(table, option, given, others) or (unix if len(unix) == 1 else [])


def find_weight(table: Table, others: list[str]) -> str | None:
    """By name; or, with no header, the one column of numbers that is left among `others`."""
    given = table.request.weight
    if columns.is_declined(table, given):
        return None
    if given is None and not table.has_header and len(others) == 1:
        return others[0] if table.kind(others[0]) in NUMBERS else None
    return columns.find(table, "weight", given, names.WEIGHT)


def _uncertain(table: Table, role: str) -> ValueError:
    return ValueError(
        f"It is not certain which of the columns {columns.listed(table.columns)} of {table.name} hold the {role}. "
        "Name the columns, by position if need be, as in source=1, target=2 and time=3."
    )


def _unnamed_time(table: Table, others: list[str]) -> str:
    """The only column of numbers; or, of three, the one before or after the two that share their values."""
    numeric = [name for name in others if table.kind(name) in NUMBERS]
    if len(numeric) == 1:
        return numeric[0]
    if numeric == table.columns[:3]:
        first, second, third = (pd.Index(column.unique()) for _, column in table.load(numbers=numeric).items())
        nodes_first, time_first = (
            np.count_nonzero(own.isin(second)) / len(own.append(second).unique()) for own in (first, third)
        )
        if nodes_first > _CLEARLY * time_first:
            return numeric[2]
        # Items may share their numbers with the times by chance, so the first column must look like times too.
        is_like_times = first.is_monotonic_increasing or not nodes_first or len(first) < len(third)
        if time_first > _CLEARLY * nodes_first and is_like_times:
            return numeric[0]
    raise _uncertain(table, "times")


def roles_of_events(table: Table) -> Roles:
    """With or without a header."""
    request = table.request
    if lacks_header(table):
        table.without_header()
    table.check()
    if len(table.columns) < 3:
        raise ValueError(
            f"Events need two columns of nodes and one of times, and {table.name} has {columns.listed(table.columns)}."
        )
    ends, weight = named_ends(table), find_weight(table, table.columns)
    others = columns.apart_from(table, [*(ends or []), weight])
    given, option = (request.time, "time") if request.edge_time is None else (request.edge_time, "edge_time")
    time = find_time(table, others, given, option)
    if not time and table.has_header:
        raise columns.missing(table, "time", "no column of times, which a list of events needs")
    if ends and table.has_header:
        return Roles(ends, time, weight)
    time = time or [_unnamed_time(table, others)]
    others = [name for name in others if name not in time]
    if ends is None:
        ends, others = others[:2], others[2:]
        if len(ends) < 2 or (others and table.has_header) or any(table.kind(end) in _NO_NODES for end in ends):
            raise _uncertain(table, "nodes")
    weight = weight or find_weight(table, others)
    weights = f", weights from {weight!r}" if weight else ""
    request.note(f"Read {table.name} as events from {ends[0]!r} to {ends[1]!r}, with times from {time[0]!r}{weights}.")
    return Roles(ends, time, weight)
