"""Which columns of a list of edges or events hold the two nodes, the time and the weight."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from probgraph.reading import clocks, columns, dates, names, parsing, periods
from probgraph.reading.request import Names
from probgraph.reading.tables import Table

WIDEST_LIST = 5  # columns, of a list with no header
_CLEARLY = 3  # times as much overlap as any other pair of columns has
_BY_POSITION = "Name the columns, by position if need be, as in source=1, target=2 and time=3."


class Roles(NamedTuple):
    ends: list[str]  # the senders' column, then the receivers'
    time: list[str]  # none for edges that always hold
    weight: str | None


def _may_hold_nodes(table: Table, name: str) -> bool:
    cells = table.sample[name]
    return not columns.holds_fractions(cells) and not columns.holds_dates(cells)


def named_ends(table: Table) -> list[str] | None:
    """The two columns of nodes, if the user or the header names them."""
    request = table.request
    source, target = (
        columns.find(table, role, given) or _first_usual(table, usual)
        for role, given, usual in [("source", request.source, names.SOURCE), ("target", request.target, names.TARGET)]
    )
    if source is not None and source == target:
        raise ValueError(f"The column {source!r} of {table.name} cannot be both source= and target=.")
    if source is not None and target is not None:
        return [source, target]
    if request.source is not None or request.target is not None:
        raise ValueError(f"Name both columns of nodes in {table.name}, with source= and target=.")
    return next(iter(prefixed_ends(table)), None)


def _first_usual(table: Table, usual: names.Usual) -> str | None:
    """Such as "source" before "source_name" and "id_1"."""
    words = " ".join(usual).split()
    offered = [name for name in table.columns if names.is_among(name, usual) and _may_hold_nodes(table, name)]
    return min(offered, key=lambda name: words.index(names.key(name)), default=None)


def prefixed_ends(table: Table) -> list[list[str]]:
    """Pairs such as start_station_id and end_station_id, those of ids first."""
    by_key = {names.key(name): name for name in table.columns}
    pairs = [
        [name, by_key[other]]
        for first, second in map(str.split, names.END_PREFIXES)
        for key, name in by_key.items()
        if key.startswith(first) and (other := second + key.removeprefix(first)) in by_key
    ]
    pairs = [pair for pair in pairs if all(_may_hold_nodes(table, name) for name in pair)]
    pairs = [pair for pair in pairs if not re.search("time|date|day|year|hour", names.key(pair[0]))]
    return sorted(pairs, key=lambda pair: not names.key(pair[0]).endswith("id"))


def lacks_header(table: Table) -> bool:
    """Of a list of events, whose every row has a time. A DataFrame's columns are then numbered."""
    if not table.is_text:
        return all(map(str.isdecimal, table.first_row))
    cells = [cell for cell in table.first_row if cell]
    has_time = any(parsing.is_number(cell) or columns.holds_dates([cell]) for cell in cells)
    return has_time and not any(len(cell) > 1 and names.is_usual(cell) for cell in cells)


def _is_shaped_like_events(table: Table) -> bool:
    """A header may have numbers too: the nodes of a wide table, or the times of one with times across."""
    if len(table.columns) > WIDEST_LIST or not all(table.first_row[: len(table.columns)]):
        return False
    cells = dict(zip(table.columns, table.first_row, strict=False))
    if any(columns.holds_dates([cell]) != columns.holds_dates(table.sample[name]) for name, cell in cells.items()):
        return False
    if any(parsing.is_number(cell) != columns.holds_only_numbers(table.sample[name]) for name, cell in cells.items()):
        return False
    first, *later = cells.values()
    if not columns.holds_only_numbers(later) or parsing.is_number(first):
        return True
    # Text and then only numbers: times across; or a wide table with no header, if its dates are those of steps.
    if not columns.holds_dates([first]):
        return False
    texts = pd.Index(table.sample.iloc[:, 0], dtype=str)
    readings = (dates.from_texts(texts, dates.Style(dayfirst=dayfirst)) for dayfirst in (True, False))
    return not texts.is_unique or min(map(periods.count_gaps, readings)) > len(texts)


def holds_events(table: Table, by_header_only: bool = False) -> bool:
    """Whether a table that was given as values is a list of events."""
    request = table.request
    if request.node is not None or request.features is not None or len(table.columns) < 3:
        return False
    if lacks_header(table):
        return not by_header_only and table.is_text and _is_shaped_like_events(table)
    if request.source is not None or request.target is not None:  # which then name columns of the edges
        return False
    if (ends := named_ends(table)) is None:
        return False
    others = [name for name in table.columns if name not in ends]
    are_numbers = [columns.holds_only_numbers(table.sample[name]) for name in ends if any(table.cells[name])]
    if not all(are_numbers):
        return not any(are_numbers)  # not so a source of visits and a sales target
    if any(len(names.key(name)) == 1 or names.key(name) in ("start", "end") for name in ends):
        is_signed = table.sample[ends].stack().str.startswith("-").any()
        return not (is_signed or any(names.is_among(name, names.NODE) for name in others))  # the wind has u and v
    stem = names.key(ends[0])[:-1]
    if names.rank(ends[0], names.SOURCE) != 1 or stem != names.key(ends[1])[:-1]:
        return True
    if any(names.key(name)[:-1] == stem for name in others):  # node1, node2, node3 and so on head a wide table
        return False
    if not table.sample.duplicated(others).any():
        raise ValueError(
            f"{columns.listed(ends)} of {table.name} could be the two ends of events, or two nodes' values. Give "
            f"source={ends[0]!r} and target={ends[1]!r}, or node='none'."
        )
    return True


def _timelike(table: Table, others: list[str]) -> list[str]:
    """The columns that can only be times."""
    dated = [name for name in others if columns.holds_dates(table.sample[name])]
    return dated or [name for name in others if columns.holds_unix_times(table.sample[name])]


def find_time(table: Table, others: list[str], given: Names, option: str) -> list[str]:
    """By name, or else by what the column holds. Of a start and an end, the start."""
    if columns.is_declined(table, given):
        return []
    if given is not None:
        return clocks.time_columns(table, option, given, others)
    others = [name for name in others if names.key(name) != "index"]
    timelike = _timelike(table, others)
    starts = [name for name in timelike if re.match("start|begin|depart|pickup", names.key(name))]
    if len(starts) == 1 and not any(names.is_among(name, names.TIME[:1]) for name in others):
        return starts
    return clocks.time_columns(table, option, None, others) or timelike * (len(timelike) == 1)


def _overlap(first: pd.Series, second: pd.Series) -> float:
    """The share of their distinct values that both have."""
    one, other = (pd.Index(column.unique()) for column in (first, second))
    shared = np.count_nonzero(one.isin(other))
    return shared / (len(one) + len(other) - shared)


def _time_by_position(table: Table, others: list[str], has_ends: bool) -> str:
    """Among plain numbers under no telling name: before the two columns of nodes, or after them and a weight."""
    numeric = [name for name in others if columns.holds_only_numbers(table.sample[name])]
    if len(numeric) == 1:
        return numeric[0]
    frame = table.load(numbers=numeric)
    if not has_ends and numeric[:3] == others[:3] == table.columns[:3] and len(numeric) >= 3:
        first, second, third = (frame[name] for name in numeric[:3])
        nodes_first, time_first = _overlap(first, second), _overlap(second, third)
        is_ordered = first.is_monotonic_increasing or first.is_monotonic_decreasing
        if time_first > _CLEARLY * nodes_first and (is_ordered or not nodes_first or first.nunique() < third.nunique()):
            return numeric[0]
        numeric = numeric[2:] if nodes_first > _CLEARLY * time_first else []
    elif not has_ends and len(others) - len(numeric) < 2:
        numeric = []
    if len(numeric) == 2 and any(re.match(r"% *(sym|asym|bip)\b", comment) for comment in table.comments):
        return numeric[1]  # KONECT's order
    varying = [name for name in numeric if frame[name].nunique() > 1] if len(numeric) > 1 else numeric
    if len(varying) > 1:
        varying = [name for name in varying if frame[name].is_monotonic_increasing]
    if len(varying) != 1:
        raise ValueError(f"It is not certain which column of {table.name} holds the times. {_BY_POSITION}")
    return varying[0]


def find_weight(table: Table, others: list[str]) -> str | None:
    if columns.is_declined(table, table.request.weight):
        return None
    named = columns.find(table, "weight", table.request.weight, names.WEIGHT)
    return named if table.request.weight is not None or named in others else None


def roles_of_events(table: Table) -> Roles:
    """With or without a header."""
    request = table.request
    if lacks_header(table):
        table.without_header()
    table.check_header()
    if len(table.columns) < 3:
        raise ValueError(
            f"Events need two columns of nodes and one of times, and {table.name} has {columns.listed(table.columns)}."
        )
    if table.sample.empty:
        raise ValueError(f"{table.name} has no rows below its header.")
    ends = named_ends(table)
    weight = find_weight(table, table.columns)
    others = [name for name in table.columns if name not in [*(ends or []), weight]]
    given, option = (request.time, "time") if request.edge_time is None else (request.edge_time, "edge_time")
    time = find_time(table, others, given, option)
    if not time and table.has_header:
        raise columns.missing(table, "time", "no column of times, which a list of events needs")
    is_guessed = not time or ends is None
    time = time or [_time_by_position(table, others, ends is not None)]
    others = [name for name in others if name not in time]
    if ends is None:
        texts = [name for name in others if not columns.holds_only_numbers(table.sample[name])]
        ends = texts if table.has_header and len(texts) == 2 else others[:2]
        is_clear = not table.has_header or len(others) == 2 or len(texts) == 2
        if len(ends) < 2 or not is_clear or not all(_may_hold_nodes(table, name) for name in ends):
            raise ValueError(
                f"It is not certain which of the columns {columns.listed(table.columns)} of {table.name} hold the "
                f"nodes. {_BY_POSITION}"
            )
    others = [name for name in others if name not in ends]
    if request.weight is None and not table.has_header and len(others) == 1:
        weight = others[0] if columns.holds_only_numbers(table.sample[others[0]]) else None
    if is_guessed:
        weights = f", weights from {weight!r}" if weight else ""
        request.note(
            f"Read {table.name} as events from {ends[0]!r} to {ends[1]!r}, with times from {time[0]!r}{weights}."
        )
    return Roles(ends, time, weight)
