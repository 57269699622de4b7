"""`nodes=`: the nodes' labels, or a table with a row for each, which gives their attributes and targets."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from probgraph._core.typing import Array
from probgraph.data.frames import first_duplicate
from probgraph.data.graph import TemporalGraph
from probgraph.reading import columns, names, parsing, series
from probgraph.reading.request import Names, Request, as_list
from probgraph.reading.tables import Table


@dataclass(frozen=True)
class Nodes:
    """What holds for each node at all times."""

    labels: pd.Index
    attributes: pd.DataFrame | None = None
    targets: Array | None = None  # [N, K]
    classes: pd.Index | None = None

    def describe(self, graph: TemporalGraph) -> TemporalGraph:
        """`graph`, which has these nodes in this order, with their attributes and targets."""
        graph = graph.replace(attributes=self.attributes)
        if self.targets is None:
            return graph
        return graph.replace(y=np.broadcast_to(self.targets, (len(graph), *self.targets.shape)), classes=self.classes)


def is_table(source: Any) -> bool:
    return isinstance(source, str | PathLike | pd.DataFrame)


def _from_labels(source: Any) -> Nodes:
    if not pd.api.types.is_list_like(source) or isinstance(source, dict):
        raise TypeError(f"nodes= takes a list of labels, a DataFrame or a file, not {source!r}.")
    labels = pd.Index(sorted(source, key=str) if isinstance(source, set) else list(source), tupleize_cols=False)
    if (is_again := pd.Index([parsing.label(label) for label in labels]).duplicated()).any():
        raise ValueError(f"nodes= has the label {labels[is_again].tolist()[0]!r} more than once.")
    return Nodes(labels)


def _label_column(table: Table, frame: pd.DataFrame, seen: pd.Index, targets: list[str]) -> list[str]:
    """The one that holds the most of the labels `seen` elsewhere; among equals, one with a usual name, or the first."""

    def merit(name: str) -> tuple[int, int]:
        labels = columns.as_labels(frame[name]).categories
        return int(np.count_nonzero(columns.positions_among(labels, seen) >= 0)), -names.rank(name, names.NODE)

    offered = [
        name for name in table.columns if name not in targets and not columns.holds_fractions(table.sample[name])
    ]
    best = max(offered, key=merit, default=None)
    # A DataFrame may have its labels as a numbered index.
    n_in_index = 0 if table.is_text else np.count_nonzero(columns.positions_among(frame.index.unique(), seen) >= 0)
    return [best] if best and (names.is_among(best, names.NODE) or merit(best)[0] >= n_in_index) else []


def _holds_numbers(table: Table, column: pd.Series) -> bool:
    texts = [text for text in map(parsing.label, columns.coded(column)[1]) if text not in table.request.missing]
    return columns.holds_only_numbers(texts) and not columns.holds_codes(texts)


def _as_text(table: Table, column: pd.Series, blanks: list[str]) -> pd.Series:
    texts = column.astype(object).map(parsing.label, na_action="ignore")
    return texts.mask(texts.isin(["", *blanks, *table.request.missing]))


def _targets(table: Table, frame: pd.DataFrame, chosen: list[str]) -> tuple[Array, pd.Index | None]:
    """[N, K] numbers; or the numbers of classes, and their names."""

    def is_numeric(name: str) -> bool:  # fractions with a slip among them are not classes
        numbers = [cell for cell in table.sample[name] if parsing.is_number(cell)]
        return _holds_numbers(table, frame[name]) or (
            2 * len(numbers) > len(table.sample) and columns.holds_fractions(numbers)
        )

    if all(map(is_numeric, chosen)):
        return table.numbers_of(frame, chosen), None
    if numeric := list(filter(is_numeric, chosen)):
        raise ValueError(f"The targets of {table.name} must be all classes or all numbers, but {numeric[0]!r} differs.")
    if any(frame[name].isin(parsing.MISSING[1:]).any() for name in chosen):
        table.request.note(f"Took marks such as 'NA' among the targets of {table.name} for missing, not for a class.")
    cells = columns.as_labels(*(_as_text(table, frame[name], parsing.MISSING) for name in chosen))
    columns.note_slips(table, cells.categories, "classes")
    return np.where(cells.codes < 0, np.nan, cells.codes).reshape(len(chosen), -1).T, cells.categories


def read_nodes(source: Any, request: Request, seen: pd.Index, targets: Names, label: Names = None) -> Nodes:
    """`seen` are the labels in the values or events, which show the column of labels unless `label` names it."""
    if not is_table(source):
        if targets is not None:
            raise ValueError("targets= names columns of a table, and nodes= is only a list of labels.")
        return _from_labels(source)
    table = Table(source, "nodes", request)
    columns.settle_header(table, seen, [*as_list(targets), *as_list(label)])
    chosen = columns.find_all(table, "targets", targets)
    frame = table.load(table.columns)
    named = columns.find_all(table, "node", label) or _label_column(table, frame, seen, chosen)
    if not named and table.is_text:
        raise columns.missing(table, "node", "no column of labels")
    cells = series.nodes_of(table, frame if named else frame.assign(label=frame.index), named or ["label"])
    if (pair := first_duplicate(cells.codes)) is not None:
        first, second = frame.index[list(pair)]
        raise ValueError(f"Rows {first} and {second} of {table.name} both have the node {cells[pair[0]]}.")
    labels = cells.categories[cells.codes]

    def attribute(name: str) -> Any:
        if frame[name].dtype.kind != "O":
            return frame[name].array
        is_numeric = table.is_text and _holds_numbers(table, frame[name])
        return table.numbers_of(frame, [name])[:, 0] if is_numeric else _as_text(table, frame[name], []).to_numpy()

    attributes = {other: attribute(other) for other in table.columns if other not in [*named, *chosen]}
    values, classes = _targets(table, frame, chosen) if chosen else (None, None)
    return Nodes(labels, pd.DataFrame(attributes, labels) if attributes else None, values, classes)
