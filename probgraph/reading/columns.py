"""Which column is which, and columns of labels."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from probgraph._core.typing import Array
from probgraph.reading import dates, names, parsing
from probgraph.reading.request import Name, Names, as_list
from probgraph.reading.tables import Table

_SAMPLE = 10_000  # rows
_MOST_NAMED = 12  # in a message


def listed(items: Sequence[Any]) -> str:
    return ", ".join(map(repr, items[:_MOST_NAMED])) + ", ..." * (len(items) > _MOST_NAMED)


def matching(table: Table, given: Name) -> str | None:
    """The column of that name, in any letter case, or else at that position."""
    text = parsing.label(given)
    if text in table.sample:
        return text
    if len(alike := [name for name in table.columns if names.key(name) == names.key(text)]) == 1:
        return alike[0]
    return table.columns[int(text) - 1] if text.isdecimal() and 1 <= int(text) <= len(table.columns) else None


def find(table: Table, option: str, given: Name | None, usual: names.Usual = ()) -> str | None:
    """The column that was named, or else the one with a usual name."""
    if given is not None:
        if (name := matching(table, given)) is None:
            raise missing(table, option, f"no column {given!r}" + " (positions count from 1)" * str(given).isdecimal())
        return name
    for group in usual:
        matches = [name for name in table.columns if names.is_among(name, [group])]
        if len(matches) > 1:
            raise ValueError(
                f"In {table.name}, {matches[0]!r} or {matches[1]!r} could be the {option}. Say which with {option}=."
            )
        if matches:
            return matches[0]
    return None


def find_all(table: Table, option: str, given: Names) -> list[str]:
    if len(several := as_list(given)) > 1 and (whole := ",".join(map(str, several))) in table.sample:
        return [whole]  # a name that the command line parted at its commas
    return [str(find(table, option, name)) for name in several]


def is_declined(table: Table, given: Names) -> bool:
    """Whether the user said that no column has this role."""
    return [str(name).lower() for name in as_list(given)] == ["none"] and matching(table, "none") is None


def missing(table: Table, option: str, what: str, advice: str = "") -> ValueError:
    return ValueError(
        f"{table.name} has {what}; its columns are {listed(table.columns)}. Name the right one with {option}=.{advice}"
    )


def note_unused(table: Table, used: Collection[str | None], advice: str = "") -> None:
    kept = set(used)
    if unused := [name for name in table.columns if name not in kept]:
        table.request.note(f"Left out the column{'s' * (len(unused) > 1)} {listed(unused)} of {table.name}.{advice}")


def _filled(texts: Iterable[str]) -> list[str]:
    return [text for text in dict.fromkeys(texts) if text not in parsing.MISSING]


def holds_dates(texts: Iterable[str]) -> bool:
    """Written as such: digits alone are numbers."""
    filled = _filled(texts)[:20]
    return bool(filled) and not holds_only_numbers(filled) and dates.are_dates(pd.Index(filled, dtype=str))


def holds_hours(texts: Iterable[str]) -> bool:
    """Times of day, such as 9:30."""
    return all(
        re.fullmatch(r"\d\d?:\d\d(:[\d.]+)?( ?[AaPp][Mm])?(Z|[+-][\d:]+)?", text) for text in _filled(texts) or [""]
    )


def holds_unix_times(texts: Iterable[str]) -> bool:
    filled = _filled(texts)
    numbers = pd.to_numeric(pd.Series(filled, dtype=str), errors="coerce")
    return bool(filled) and not numbers.hasnans and dates.unix_unit(pd.Index(numbers)) is not None


def holds_numbers(texts: Iterable[str]) -> bool:
    """Or nothing yet. One number is enough, so that a mistyped cell is reported rather than its column dropped."""
    filled = _filled(texts)
    return not filled or any(parsing.is_number(parsing.without_flags(text)) for text in filled)


def holds_only_numbers(texts: Iterable[str]) -> bool:
    return all(map(parsing.is_number, _filled(texts)))


def holds_fractions(texts: Iterable[str]) -> bool:
    """Which no one uses as labels."""
    filled = _filled(texts)
    return holds_only_numbers(filled) and any(set(parsing.label(text)) & set(".,") for text in filled)


def holds_codes(texts: Iterable[str]) -> bool:
    """Digits with a leading zero, such as 007, which are text."""
    return any(text[:1] == "0" and text[1:2].isdigit() for text in texts)


def share_known(texts: Iterable[Any], nodes: pd.Index) -> float:
    """How many of the distinct texts are labels of `nodes`, from 0 to 1."""
    distinct = pd.Index([parsing.label(text) for text in texts], dtype=str).unique().difference([""])
    return float(np.mean(distinct.isin(nodes.astype(str)))) if len(distinct) else 0.0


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
        values, codes = np.unique(numbers.view(np.int64) if numbers.dtype.kind == "M" else numbers, return_inverse=True)
        examples = np.empty(len(values), np.int64)
        examples[codes] = np.arange(len(codes))
        return codes, pd.Index(column.array[examples])
    codes, distinct = column.factorize()
    return codes, pd.Index(distinct)


def as_labels(*parts: pd.Series) -> pd.Categorical:
    """The columns' cells, one column after another, with sorted labels in their plain form."""
    codings = [coded(column) for column in parts]
    texts = [parsing.label(value) for _, distinct in codings for value in distinct.tolist()]
    merged, looks = pd.factorize(np.array([parsing.looks(text) or None for text in texts], object))
    plainest = (
        {parsing.looks(text): text for text in sorted(set(texts), reverse=True)}
        if not all(map(str.isascii, texts))
        else {}
    )
    order, labels = pd.factorize(pd.Index(parsing.plain_labels(plainest.get(text, text) for text in looks)), sort=True)
    numbers = np.append(order, -1).astype(np.int32)[merged]
    starts = np.cumsum([0] + [len(distinct) for _, distinct in codings])
    by_part = [np.append(numbers[start:stop], np.int32(-1)) for start, stop in pairwise(starts)]
    codes = np.concatenate([own[codes] for own, (codes, _) in zip(by_part, codings, strict=True)])
    return pd.Categorical.from_codes(codes, labels)


def _loosely(labels: pd.Index) -> pd.Index:
    return labels.astype(str).str.casefold().str.replace(r"\s|\.$", "", regex=True)


def note_slips(table: Table, labels: pd.Index, kind: str = "nodes") -> None:
    """Report labels that differ only in case or spacing, which stay apart, and a total among the nodes."""
    if labels.dtype.kind in "iu":
        return
    loose = _loosely(labels)
    if (is_again := loose.duplicated()).any():
        first, second = labels[loose == loose[is_again][0]][:2]
        table.request.note(
            f"{first!r} and {second!r} in {table.name} differ only in case or spacing, and were kept as two {kind}."
        )
    for total in labels[loose.isin(("total", "totals", "grandtotal", "sum"))]:
        table.request.note(f"{total!r} in {table.name} may be a total of the others, but was kept among the {kind}.")


def positions_among(labels: pd.Index, nodes: pd.Index) -> Array:
    """Matched as text, so that 7 and "7" meet; -1 for an unknown label."""
    if labels.dtype.kind in "iu" and nodes.dtype.kind in "iu":
        return nodes.get_indexer(labels)
    numbers = {parsing.looks(parsing.label(node)): number for number, node in enumerate(nodes.tolist())}
    return np.array([numbers.get(parsing.looks(str(label)), -1) for label in labels.tolist()], np.int64)


def node_numbers(table: Table, rows: pd.Index, cells: pd.Categorical, nodes: pd.Index) -> Array:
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
    hint = f"Is it {alike[0]!r}?" if alike else f"The nodes are {listed(nodes[: _MOST_NAMED + 1].tolist())}."
    raise ValueError(f"{row} has the unknown node {label.tolist()[0]!r}. {hint}")


def settle_header(table: Table, nodes: pd.Index, expected: Names = None) -> None:
    """Decide whether a table about known `nodes` begins with a header, which may have the `expected` names."""
    cells = [cell for cell in table.first_row if cell]
    if not table.is_text:
        return
    wanted = {names.key(name) for name in as_list(expected) if not str(name).isdecimal()}
    unknown = [cell for cell in cells if not share_known([cell], nodes)]
    if any(names.is_usual(cell) or names.key(cell) in wanted for cell in unknown):
        return
    if len(unknown) < len(cells) or any(map(parsing.is_number, cells)):
        table.without_header()
    elif not any(holds_only_numbers(cells) or holds_dates(cells) for _, cells in table.sample.items()):
        if any((table.sample[name] == name).any() for name in table.columns):  # a class, say, that others share
            table.without_header()
        else:
            table.request.note(f"Took the first row of {table.name}, {listed(cells)}, for its header.")
