"""The user's table again, with its gaps filled and marked."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from probgraph._core.atomic import replace_atomically
from probgraph._core.typing import Array
from probgraph.cli.messages import note
from probgraph.data.export import inert, write_table
from probgraph.data.graph import TemporalGraph
from probgraph.reading import parsing
from probgraph.reading.labels import positions_among
from probgraph.reading.layout import Layout

_DIGITS = 6  # of an estimate, beyond those that all of its column share
_ALL_DIGITS = 15


def write_filled(
    path: Path, layout: Layout, graphs: Sequence[TemporalGraph], filled: Sequence[Array], levels: Sequence[float]
) -> None:
    """`filled` has each graph's [1 + Q, T, N, F]. After the user's columns come the marks and the quantiles."""
    as_text = path.suffix.lower() == ".csv"
    table, names, x, estimates = _arranged(layout, graphs, filled)
    sample = {cell for name in layout.value_columns for cell in layout.table.cells[name]}
    marks = [layout.table.request.decimal] if layout.table.request.decimal else parsing.decimal_marks(sample)[0]
    decimal = "," if list(marks) == [","] else "."
    columns, added = dict(table.items()), {}
    for place, name in enumerate(names):
        observed, (estimate, *quantiles) = x[:, place], estimates[..., place]
        is_filled = np.isnan(observed) & ~np.isnan(estimate)
        digits, added[f"{name}_filled"] = _digits(estimate), pd.Series(is_filled)
        for level, values in zip(levels, np.where(is_filled, quantiles, np.nan) if levels else (), strict=True):
            added[f"{name}_q{level:g}"] = _texts(values, digits, decimal) if as_text else pd.Series(values)
        if as_text:
            own = table[name].astype(object) if name in table else _texts(observed, _ALL_DIGITS, decimal)
            columns[name] = own.mask(is_filled, _texts(np.where(is_filled, estimate, np.nan), digits, decimal))
        else:
            columns[name] = pd.Series(estimate)
    if taken := columns.keys() & added.keys():
        raise ValueError(f"{layout.table.name} has a column {taken.pop()!r} already. Rename or remove it.")
    table = pd.DataFrame(columns | added)
    if not as_text:
        write_table(path, table)
        return
    labels = table.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"])
    safe = {name: column.astype("category").map(_as_text) for name, column in labels.items()}
    table = pd.DataFrame(dict(table.items()) | safe).rename(columns=_as_text)
    with replace_atomically(path) as partial:
        table.to_csv(partial, sep=";" if decimal == "," else ",", index=False, compression=None)


def _as_text(cell: object) -> object:
    """A spreadsheet will not run it. A negative number stays a number."""
    return inert(cell) if isinstance(cell, str) and cell[:1] in "=+-@\t\r" and not parsing.is_number(cell) else cell


def _digits(values: Array) -> int:
    largest, width = np.fmax.reduce(np.abs(values)), np.fmax.reduce(values) - np.fmin.reduce(values)
    return min(_DIGITS + int(np.log10(largest / width)), _ALL_DIGITS) if width > 0 else _ALL_DIGITS


def _texts(values: Array, digits: int, decimal: str) -> pd.Series:
    """Whole numbers are written in full, and NaN stays missing."""
    known = pd.Series(values).dropna()
    rounded = (value if value % 1 == 0 else float(f"{value:.{digits}g}") for value in known.tolist())
    texts = [f"{value:.{_ALL_DIGITS}g}".replace(".", decimal) for value in rounded]
    return pd.Series(texts, known.index, object).reindex(range(len(values)))


def _arranged(
    layout: Layout, graphs: Sequence[TemporalGraph], filled: Sequence[Array]
) -> tuple[pd.DataFrame, list[str], Array, Array]:
    """The table with all its rows; its value columns; and their values [rows, K] and estimates [1 + Q, rows, K]."""
    times, nodes = graphs[0].times.append([graph.times for graph in graphs[1:]]), graphs[0].nodes
    values = np.concatenate([np.concatenate([g.x[None], own]) for g, own in zip(graphs, filled, strict=True)], 1)
    steps = times.get_indexer(layout.times)  # -1 in a stretch that --max-gap left out
    codes, distinct = layout.nodes.factorize()
    numbers = positions_among(pd.Index(distinct.tolist()), nodes)[codes]
    table = layout.table.load(layout.table.columns).loc[layout.rows].reset_index(drop=True)
    names = list(layout.value_columns)
    if not layout.node_columns:
        values, cells, names = values[..., 0], steps, _names(nodes, numbers, names)
    elif not layout.time_columns:
        values, cells, names = values[..., 0].swapaxes(1, 2), numbers, _names(times, steps, names)
    else:
        values = values.reshape(len(values), -1, len(names))
        cells = np.where(steps < 0, -1, steps * len(nodes) + numbers)

    counts = np.bincount(cells[cells >= 0], minlength=values.shape[1])
    is_merged = counts.max() > 1 or (not layout.time_columns and len(set(steps[steps >= 0])) < np.sum(steps >= 0))
    if counts.min() == 0 or is_merged:
        # A row for each step or node, in order. Those that the table has keep their cells.
        sources, cells_of_rows = np.full(len(counts), -1), np.arange(len(counts))
        if not is_merged:
            sources[cells[cells >= 0]] = np.flatnonzero(cells >= 0)
        whole = table.reindex(sources).reset_index(drop=True)
        if layout.node_columns:
            _label_rows(whole, table, layout.node_columns, numbers, nodes, cells_of_rows % len(nodes))
        if layout.time_columns:
            wanted = cells_of_rows // len(nodes) if layout.node_columns else cells_of_rows
            _label_rows(whole, table, layout.time_columns, steps[:0] if is_merged else steps, times, wanted)
        table, cells = (whole.dropna(axis=1, how="all") if is_merged else whole), cells_of_rows
    values = np.where(cells[:, None] >= 0, values[:, cells], np.nan)
    return table, names, values[0], values[1:]


def _names(labels: pd.Index, places: Array, names: Sequence[str]) -> list[str]:
    """A column's name for each label: the table's own, if it has just one."""
    result, counts = labels.astype(str).tolist(), np.bincount(places[places >= 0], minlength=len(labels))
    for place, name in zip(places, names, strict=True):
        if place >= 0 and counts[place] == 1:
            result[place] = name
    return result


def _label_rows(
    whole: pd.DataFrame, table: pd.DataFrame, columns: Sequence[str], places: Array, labels: pd.Index, wanted: Array
) -> None:
    """Give each row of `whole` the label at `wanted`, as `table` writes it, whose rows have those at `places`."""
    examples = np.full(len(labels), -1)
    examples[places[places >= 0]] = np.flatnonzero(places >= 0)
    cells, is_new = table[list(columns)].reindex(examples).reset_index(drop=True), examples < 0
    if is_new.any():
        written = _written_like(labels, cells[columns[0]], is_new) if len(columns) == 1 else None
        if written is not None:
            cells[columns[0]] = written
        else:
            name = columns[0] if len(columns) == 1 else "_".join(columns)
            note(f"Some rows are new, so {name!r} holds every row's label as it was read.")
            whole[name] = labels[wanted]
            cells = cells.drop(columns=name, errors="ignore")
    for kept in cells.columns:
        whole[kept] = cells[kept].iloc[wanted].reset_index(drop=True)


def _written_like(labels: pd.Index, texts: pd.Series, is_new: Array) -> Array | None:
    """All the labels, in a form that gives the very `texts` of those that are not new; None if none is found."""
    known = texts[~is_new].astype(str).to_numpy()
    forms = [labels.astype(str)]
    if isinstance(labels, pd.DatetimeIndex) and len(known):
        with warnings.catch_warnings(action="ignore"):  # of the order that is tried second
            guesses = [guess_datetime_format(known[-1], dayfirst) for dayfirst in (False, True)]
        forms += [labels.strftime(guess) for guess in guesses if guess]
    matching = [form.to_numpy() for form in forms if (form[~is_new] == known).all()]
    return (matching[0] if texts.dtype.kind == "O" else labels.array) if matching else None
