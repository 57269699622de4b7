"""`nodes=`: the nodes' labels, or a table with a row for each, which gives their attributes and targets."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from probgraph._core.typing import Array
from probgraph.data.frames import first_duplicate
from probgraph.data.graph import TemporalGraph
from probgraph.reading import columns, labels, names, parsing, roles
from probgraph.reading.request import Names, Request, as_list
from probgraph.reading.tables import AMOUNTS, Kind, Table, kind_of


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
    given = pd.Index(sorted(source, key=str) if isinstance(source, set) else list(source), tupleize_cols=False)
    if (is_again := pd.Index(map(parsing.label, given)).duplicated()).any():
        raise ValueError(f"nodes= has the label {given[is_again].tolist()[0]!r} more than once.")
    return Nodes(given)


def label_columns(table: Table, frame: pd.DataFrame, seen: pd.Index) -> tuple[list[str], int]:
    """The column of `frame` with the most of the labels `seen` elsewhere, or several that join to them; and how many.

    Among equals, one with a usual name comes first.
    """
    single = [name for name in frame.columns if table.kind(name) != "fractions"]
    offered = [[name] for name in sorted(single, key=lambda name: names.rank(name, names.NODE))]
    given = [str(columns.matching(table, name)) for name in as_list(table.request.node)]
    texts = [name for name in single if table.kind(name) == "text"]
    offered += [chosen for chosen in (given, texts) if len(chosen) > 1 and set(chosen) <= set(single)]
    counts = [int(labels.are_known(labels.joined(frame[chosen]).categories, seen).sum()) for chosen in offered]
    return (offered[np.argmax(counts)], max(counts)) if offered else ([], 0)


def _kind(table: Table, column: pd.Series) -> Kind:
    return kind_of(map(parsing.label, labels.coded(column)[1]), table.request.missing)


def _as_text(table: Table, column: pd.Series, blanks: list[str]) -> pd.Series:
    texts = column.astype(object).map(parsing.label, na_action="ignore")
    return texts.mask(texts.isin(["", *blanks, *table.request.missing]))


def _targets(table: Table, frame: pd.DataFrame, chosen: list[str]) -> tuple[Array, pd.Index | None]:
    """[N, K] numbers; or the numbers of classes, and their names."""

    def is_numeric(name: str) -> bool:  # fractions with a slip among them are not classes
        numbers = list(filter(parsing.is_number, table.cells[name]))
        has_slips = 2 * len(numbers) > table.n_sampled and kind_of(numbers) == "fractions"
        return has_slips or _kind(table, frame[name]) in AMOUNTS

    if len(numeric := list(filter(is_numeric, chosen))) == len(chosen):
        return table.numbers_of(frame, chosen), None
    if numeric:
        raise ValueError(f"The targets of {table.name} must be all classes or all numbers, but {numeric[0]!r} differs.")
    if any(frame[name].isin(parsing.MISSING[1:]).any() for name in chosen):
        table.request.note(f"Took marks such as 'NA' among the targets of {table.name} for missing, not for a class.")
    cells = labels.as_labels(*(_as_text(table, frame[name], parsing.MISSING) for name in chosen))
    labels.note_slips(table, cells.categories, "classes")
    return np.where(cells.codes < 0, np.nan, cells.codes).reshape(len(chosen), -1).T, cells.categories


def read_nodes(source: Any, request: Request, seen: pd.Index, targets: Names, label: Names = None) -> Nodes:
    """`seen` are the labels in the values or events, which show the column of labels unless `label` names it."""
    if not is_table(source):
        if targets is not None:
            raise ValueError("targets= names columns of a table, and nodes= is only a list of labels.")
        return _from_labels(source)
    table = Table(source, "nodes", request)
    if roles.lacks_header(table, seen, [*as_list(targets), *as_list(label)]):
        table.without_header()
    chosen, frame = columns.find_all(table, "targets", targets), table.load(table.columns)
    if not (named := columns.find_all(table, "node", label)):
        named, n_known = label_columns(table, frame.drop(columns=chosen), seen)
        is_usual = bool(named) and names.is_among(named[0], names.NODE)
        if not (table.is_text or is_usual) and labels.are_known(frame.index, seen).sum() > n_known:
            named = []  # a DataFrame has its labels as a numbered index
    if not named and table.is_text:
        raise columns.missing(table, "node", "no column of labels")
    cells = labels.nodes_of(table, frame[named] if named else frame.index.to_frame(name="label"))
    if (pair := first_duplicate(cells.codes)) is not None:
        first, second = frame.index[list(pair)]
        raise ValueError(f"Rows {first} and {second} of {table.name} both have the node {cells[pair[0]]}.")

    def attribute(name: str) -> Any:
        if frame[name].dtype.kind != "O":
            return frame[name].array
        is_numeric = table.is_text and _kind(table, frame[name]) in AMOUNTS
        return table.numbers_of(frame, [name])[:, 0] if is_numeric else _as_text(table, frame[name], []).to_numpy()

    ordered = cells.categories[cells.codes]
    attributes = {other: attribute(other) for other in columns.apart_from(table, named + chosen)}
    values, classes = _targets(table, frame, chosen) if chosen else (None, None)
    return Nodes(ordered, pd.DataFrame(attributes, ordered) if attributes else None, values, classes)
