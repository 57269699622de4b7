"""Which columns of a table of values name its nodes."""

import numpy as np
import pandas as pd

from probgraph._core.typing import Array
from probgraph.reading import columns, names, parsing
from probgraph.reading.tables import Table

_JOINER = " / "
_ENDINGS = ("id", "code", "node", "fips")  # a column so named holds labels, even if they are numbers


def _is_named_as_labels(name: str) -> bool:
    """Not so a bare "ID", which is also Idaho."""
    return names.is_among(name, names.NODE) and names.key(name).endswith(_ENDINGS) and names.key(name) != "id"


def candidates(table: Table, others: list[str]) -> list[str]:
    """The columns that may name nodes: those of text, and those with a usual name."""

    def may_name(name: str) -> bool:
        cells = table.cells[name]
        if names.is_among(name, names.NODE):
            return _is_named_as_labels(name) or not columns.holds_fractions(cells)
        return not columns.holds_numbers(cells) and not columns.holds_dates(cells)

    return [name for name in others if may_name(name)]


def _may_be_values(table: Table, name: str) -> bool:
    """Plain numbers under a name such as "area"."""
    cells = table.cells[name]
    return columns.holds_only_numbers(cells) and not columns.holds_codes(cells) and not _is_named_as_labels(name)


def _preference(table: Table, name: str) -> tuple[bool, int, bool, bool]:
    """Lower is likelier. A code is surer than a name."""
    has_blanks = not all(table.cells[name])
    return _may_be_values(table, name), names.rank(name, names.NODE), has_blanks, not _is_named_as_labels(name)


def combined(codes: list[Array]) -> Array:
    """One number, from 0, for each distinct combination of codes, which may be -1."""
    result = codes[0].astype(np.int64) + 1
    for more in codes[1:]:
        result = pd.factorize(result * (int(more.max()) + 2) + more + 1)[0]
    return result


def choose(table: Table, frame: pd.DataFrame, offered: list[str], time_codes: Array) -> list[str]:
    """The fewest and likeliest of `offered` that tell apart the rows of one time."""
    ranked = sorted(offered, key=lambda name: _preference(table, name))
    if len(ranked) == 1:
        return ranked
    codes = {name: columns.coded(frame[name])[0] for name in ranked}

    def count_repeats(chosen: list[str]) -> int:
        return len(frame) - len(pd.unique(combined([time_codes, *(codes[name] for name in chosen)])))

    fewest = count_repeats(ranked)
    # A few repeats are a fault to report. They must not turn a column of remarks into part of the labels.
    tolerated = fewest + (len(np.unique(time_codes)) - 1) // 2
    if enough := [name for name in ranked if count_repeats([name]) <= tolerated]:
        if len(enough) > 1 and _preference(table, enough[0]) == _preference(table, enough[1]):
            raise ValueError(
                f"In {table.name}, {enough[0]!r} or {enough[1]!r} could be the node. Say which with node=."
            )
        return enough[:1]
    needed = offered
    for name in reversed(ranked):
        if count_repeats(rest := [other for other in needed if other != name]) <= tolerated:
            needed = rest
    table.request.note(
        f"Only {columns.listed(needed)} together tell the nodes of {table.name} apart, so they name them."
    )
    return needed


def find(table: Table, frame: pd.DataFrame, offered: list[str], time_codes: Array, n_values: int) -> list[str]:
    """The columns that name the nodes of a long table; none if the table is wide, with a column for each node.

    `n_values` is the number of columns with numbers, apart from those `offered`.
    """
    numeric = [name for name in offered if _may_be_values(table, name)]
    if len(frame) >= 1.5 * np.count_nonzero(np.bincount(time_codes)):  # several rows for each time
        chosen = choose(table, frame, offered, time_codes)
        if doubted := [name for name in chosen if name in numeric]:
            table.request.note(
                f"Took the numbers in {doubted[0]!r} of {table.name} for the labels of nodes. If they are one node's "
                "values, give node='none'."
            )
        return chosen
    labels = [name for name in offered if names.is_among(name, names.NODE) and name not in numeric]
    if labels := labels or [name for name in numeric if n_values == 1 and (name == "id" or frame[name].nunique() == 1)]:
        return choose(table, frame, labels, time_codes)
    if table.request.step is not None:  # a log of readings has a time for each row, too
        raise ValueError(f"{offered[0]!r} of {table.name} may name the nodes. Give node={offered[0]!r} or node='none'.")
    for name in numeric:
        table.request.note(
            f"Took {name!r} of {table.name} for one node's values. If it holds labels, give node={name!r}."
        )
    return []


def nodes_of(table: Table, frame: pd.DataFrame, chosen: list[str]) -> pd.Categorical:
    """Each row's node, which none may lack."""
    cells = labels_of(frame, chosen)
    if (cells.codes < 0).any():
        raise ValueError(f"Row {frame.index[int(cells.codes.argmin())]} of {table.name} has no {' or '.join(chosen)}.")
    columns.note_slips(table, cells.categories)
    return cells


def labels_of(frame: pd.DataFrame, chosen: list[str]) -> pd.Categorical:
    """Each row's node. Several columns give labels such as "Ash / young", less their empty cells."""
    if len(chosen) == 1:
        return columns.as_labels(frame[chosen[0]])
    codes = combined([columns.coded(frame[name])[0] for name in chosen])
    _, examples, codes = np.unique(codes, return_index=True, return_inverse=True)
    rows = frame[chosen].iloc[examples].to_numpy(object)
    joined = columns.as_labels(
        pd.Series([_JOINER.join(filter(None, map(parsing.label_or_blank, row))) for row in rows])
    )
    return pd.Categorical.from_codes(joined.codes[codes], joined.categories)
