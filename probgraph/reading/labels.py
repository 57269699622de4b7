"""Columns of labels, and how they are matched with the nodes."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from probgraph._core.typing import Array
from probgraph.reading import parsing
from probgraph.reading.columns import listed
from probgraph.reading.tables import Table

_SAMPLE = 10_000  # rows
_JOINER = " / "
# Spaces, accents, a full stop, and what is left of Markdown, HTML or a terminal's colours.
_SLIPS = r"[\s\x00*\u0300-\u036f]|\.$|</?[a-z]+>|&[a-z]+;|\x1b\[[\d;]*m"


def coded(column: pd.Series) -> tuple[Array, pd.Index]:
    """Each cell's number among the distinct ones, or -1 where it is empty; and those."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, categories = column.cat.codes.to_numpy(), column.cat.categories
        if np.bincount(codes + np.int32(1), minlength=len(categories) + 1)[1:].all():
            return codes, categories
        column = column.astype(object)
    if column.dtype.kind in "iufM" and 2 * column.head(_SAMPLE).nunique() > _SAMPLE and not column.hasnans:
        # The times of events hardly repeat, and then sorting beats hashing.
        numbers = np.asarray(column.values)
        _, codes = np.unique(numbers.view(np.int64) if numbers.dtype.kind == "M" else numbers, return_inverse=True)
        return codes, pd.Index(column.array[_examples(codes)])
    codes, distinct = column.factorize()
    return codes, pd.Index(distinct)


def _examples(codes: Array) -> Array:
    """A row for each code."""
    rows = np.empty(codes.max() + 1, np.int64)
    rows[codes] = np.arange(len(codes))
    return rows


def combined(codes: Sequence[Array]) -> Array:
    """One number, from 0, for each distinct combination of codes, which may be -1."""
    result = np.zeros(len(codes[0]), np.int64)
    for more in codes:
        result = pd.factorize(result * (int(more.max()) + 2) + more + 1)[0]
    return result


def distinct_rows(frame: pd.DataFrame) -> tuple[Array, dict[str, pd.Index]]:
    """Each row's number among the distinct ones, and each column's cells in those, as text."""
    codes = combined([coded(column)[0] for _, column in frame.items()])
    rows = frame.iloc[_examples(codes)].astype(object).map(parsing.label, na_action="ignore")
    return codes, {name: pd.Index(rows[name].where(rows[name].notna(), ""), dtype=str) for name in frame.columns}


def as_labels(*parts: pd.Series) -> pd.Categorical:
    """The columns' cells, one column after another, with sorted labels in their plain form."""
    codings = [coded(column) for column in parts]
    texts = [parsing.label(value) for _, distinct in codings for value in distinct.tolist()]
    merged, looks = pd.factorize(np.array([parsing.looks(text) or None for text in texts], object))
    # Of the spellings that look the same, the plainest stands for all.
    spelling = {parsing.looks(text): text for text in sorted({text for text in texts if not text.isascii()})[::-1]}
    spelling |= {text: text for text in spelling.keys() & texts}
    order, labels = pd.factorize(pd.Index(parsing.plain_labels(spelling.get(text, text) for text in looks)), sort=True)
    numbers = np.append(order, -1).astype(np.int32)[merged]
    starts = np.cumsum([0] + [len(distinct) for _, distinct in codings])
    by_part = [np.append(numbers[start:stop], np.int32(-1)) for start, stop in pairwise(starts)]
    codes = np.concatenate([own[codes] for own, (codes, _) in zip(by_part, codings, strict=True)])
    return pd.Categorical.from_codes(codes, labels)


def joined(frame: pd.DataFrame) -> pd.Categorical:
    """Each row's label. Several columns give labels such as "Ash / young", less their empty cells."""
    if frame.shape[1] == 1:
        return as_labels(frame.iloc[:, 0])
    codes, cells = distinct_rows(frame)
    return as_labels(pd.Series([_JOINER.join(filter(None, row)) for row in zip(*cells.values(), strict=True)]))[codes]


def nodes_of(table: Table, frame: pd.DataFrame) -> pd.Categorical:
    """Each row's node, which none may lack."""
    cells = joined(frame)
    if (cells.codes < 0).any():
        raise ValueError(f"Row {frame.index[cells.codes < 0][0]} of {table.name} has no {' or '.join(frame.columns)}.")
    note_slips(table, cells.categories)
    return cells


def _loosely(labels: pd.Index) -> pd.Index:
    texts = labels.astype(str).astype(object)
    return texts.str.normalize("NFKD").str.casefold().str.replace(_SLIPS, "", regex=True)


def note_slips(table: Table, labels: pd.Index, kind: str = "nodes") -> None:
    """Report labels that hardly differ, which stay apart, and a total among the nodes."""
    if labels.dtype.kind in "iu":
        return
    loose = _loosely(labels)
    if len(again := loose[loose.duplicated()].unique()):
        first, second = labels[loose == again[0]][:2]
        table.request.note(
            f"{first!r} and {second!r} in {table.name} differ only in case, spacing or marks, and were kept as two "
            f"{kind}." + f" So were {len(again) - 1:,} more such." * (len(again) > 1)
        )
    for total in labels[loose.isin(("total", "totals", "grandtotal", "sum"))]:
        table.request.note(f"{total!r} in {table.name} may be a total of the others, but was kept among the {kind}.")


def positions_among(labels: pd.Index, nodes: pd.Index) -> Array:
    """Matched as text, so that 7 and "7" meet; -1 for an unknown label."""
    if labels is nodes or (labels.dtype.kind in "iu" and nodes.dtype.kind in "iu"):
        return nodes.get_indexer(labels)
    numbers = {parsing.looks(parsing.label(node)): number for number, node in enumerate(nodes.tolist())}
    return np.array([numbers.get(parsing.looks(parsing.label(label)), -1) for label in labels.tolist()], np.int64)


def are_known(texts: Iterable[Any], nodes: pd.Index) -> Array:
    """For each distinct text, whether it is the label of one of `nodes`."""
    return positions_among(pd.Index([text for text in dict.fromkeys(texts) if text != ""]), nodes) >= 0


def node_numbers(table: Table, rows: Sequence[Any] | pd.Index, cells: pd.Categorical, nodes: pd.Index) -> Array:
    """Each cell's position among `nodes`. `cells` runs through `rows` once for each of its columns."""
    numbers = np.append(positions_among(cells.categories, nodes), -1).astype(np.int32)[cells.codes]
    if (numbers >= 0).all():
        return numbers
    places = np.flatnonzero(numbers < 0)
    place = int(places[(places % len(rows)).argmin()])
    row = f"Row {rows[place % len(rows)]} of {table.name}"
    if cells.codes[place] < 0:
        raise ValueError(f"{row} has an empty cell where a node should be.")
    label = cells.categories[[cells.codes[place]]]
    alike = nodes[_loosely(nodes) == _loosely(label)[0]].tolist()
    hint = f"Is it {alike[0]!r}?" if alike else f"The nodes are {listed(nodes.tolist())}."
    raise ValueError(f"{row} has the unknown node {label.tolist()[0]!r}. {hint}")
