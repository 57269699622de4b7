"""Which columns of a table of values name its nodes."""

import numpy as np
import pandas as pd

from probgraph._core.typing import Array
from probgraph.reading import columns, labels, names
from probgraph.reading.tables import Table


def candidates(table: Table, others: list[str]) -> list[str]:
    """The columns that may name nodes: those of text or codes, and those with a usual name."""

    def may_name(name: str) -> bool:
        is_named = names.is_id(name) or (names.is_among(name, names.NODE) and table.kind(name) != "fractions")
        return table.kind(name) != "empty" and (is_named or table.kind(name) in ("text", "codes"))

    return list(filter(may_name, others))


def _may_be_values(table: Table, name: str) -> bool:
    """Plain numbers under a name such as "area"."""
    return table.kind(name) == "whole" and not names.is_id(name)


def choose(table: Table, frame: pd.DataFrame, offered: list[str], time_codes: Array) -> list[str]:
    """The fewest and likeliest of `offered` that tell apart the rows of one time."""
    if len(offered) == 1:
        return offered
    codes = {name: labels.coded(frame[name])[0] for name in offered}

    def doubts(name: str) -> tuple[bool, bool, int, bool]:  # a code is surer than a name
        has_blanks = bool(codes[name].min() < 0)
        return _may_be_values(table, name), has_blanks, names.rank(name, names.NODE), not names.is_id(name)

    def count_repeats(chosen: list[str]) -> int:
        return len(frame) - 1 - int(labels.combined([time_codes, *(codes[name] for name in chosen)]).max())

    # A few repeats are a fault to report. They must not turn a column of remarks into part of the labels.
    tolerated = count_repeats(offered) + int(time_codes.max()) // 2
    ranked = sorted(offered, key=doubts)
    if enough := [name for name in ranked if count_repeats([name]) <= tolerated]:
        best, *equals = (name for name in enough if doubts(name) == doubts(enough[0]))
        # A name and a code for the same nodes are no rivals.
        rivals = [name for name in equals if (labels.combined([codes[name]]) != labels.combined([codes[best]])).any()]
        return columns.only(table, "node", [best, *rivals])
    needed = offered
    for name in reversed(ranked):
        if count_repeats(rest := [other for other in needed if other != name]) <= tolerated:
            needed = rest
    table.request.note(f"Only {columns.listed(needed)} together tell the nodes of {table.name} apart.")
    return needed


def find(table: Table, frame: pd.DataFrame, offered: list[str], time_codes: Array, n_values: int) -> list[str]:
    """The columns that name the nodes of a long table; none if the table is wide, with a column for each node.

    `n_values` is the number of columns with numbers, apart from those `offered`.
    """
    note, numeric = table.request.note, [name for name in offered if _may_be_values(table, name)]
    if len(frame) >= 1.5 * np.count_nonzero(np.bincount(time_codes)):  # several rows for each time
        chosen = choose(table, frame, offered, time_codes)
        for name in set(chosen) & set(numeric):
            note(f"Took the numbers in {name!r} of {table.name} for labels. If they are values, give node='none'.")
        return chosen
    # With a row for each time, a wide table's nodes may be called "ID" or "City".
    named = [name for name in offered if names.is_among(name, names.NODE) and name not in numeric]
    named = named or [name for name in offered if name.lower().endswith("_id") and frame[name].nunique() == 1]
    if named := named or [name for name in numeric if n_values == 1 and (name == "id" or frame[name].nunique() == 1)]:
        return choose(table, frame, named, time_codes)
    if table.request.step is not None:  # a log of readings has a time for each row, too
        raise ValueError(f"{offered[0]!r} of {table.name} may name the nodes. Give node={offered[0]!r} or node='none'.")
    for name in offered:
        if table.kind(name) != "text":
            note(f"Took {name!r} of {table.name} for one node's values. If it holds labels, give node={name!r}.")
    return []
