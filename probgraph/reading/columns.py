"""Which column is which, and columns of labels and times."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from probgraph.reading import parsing
from probgraph.reading.tables import Table

# Earlier groups win. Letter case and punctuation do not count.
TIME = "time timestamp date datetime ds", "day week month quarter year hour period step timestep t index"
_PLACES = (
    "node site station sensor detector county region district location account user vertex area zone city country state"
)
NODE = (
    "node",
    " ".join(f"{place} {place}id {place}name {place}code" for place in _PLACES.split()) + " uniqueid fips",
    "id name",
)
SOURCE = ("source src from origin sender start u sourceid fromid name1", "node1 id1")
TARGET = ("target dst to dest destination receiver end v targetid toid name2", "node2 id2")
WEIGHT = ("weight weights w strength",)
LATITUDE, LONGITUDE = ("lat latitude",), ("lon lng long longitude",)


def key(name: object) -> str:
    return re.sub(r"[\W_]", "", parsing.label(name)).lower()


def is_among(name: str, usual: Sequence[str]) -> bool:
    return any(key(name) in group.split() for group in usual)


def find(table: Table, option: str, given: object, usual: Sequence[str] = ()) -> str | None:
    """The column that was named, or else the one with a usual name."""
    if given is not None:
        for matches in (
            [c for c in table.columns if c == parsing.label(given)],
            [c for c in table.columns if key(c) == key(given)],
        ):
            if len(matches) == 1:
                return matches[0]
        raise missing(table, option, f"no column {given!r}")
    for group in usual:
        matches = [column for column in table.columns if key(column) in group.split()]
        if len(matches) > 1:
            raise ValueError(
                f"In {table.name}, {matches[0]!r} or {matches[1]!r} could be the {option}. Say which with {option}=."
            )
        if matches:
            return matches[0]
    return None


def missing(table: Table, option: str, what: str) -> ValueError:
    names = ", ".join(map(repr, table.columns[:12])) + ", ..." * (len(table.columns) > 12)
    return ValueError(f"{table.name} has {what}; its columns are {names}. Name the right one with {option}=.")


def holds_dates(texts: Sequence[str] | pd.Series) -> bool:
    distinct = pd.Index(texts, dtype=str).unique().difference([""])[:20]
    if distinct.empty or holds_numbers(distinct):
        return False
    return any(np.mean(parsing.times(distinct, dayfirst).notna()) > 0.5 for dayfirst in (True, False))


def holds_numbers(texts: Sequence[str] | pd.Series | pd.Index) -> bool:
    """Or nothing yet. One number is enough, so that a mistyped cell is reported rather than its column dropped."""
    filled = [text for text in set(texts) if text not in parsing.MISSING]
    return not filled or any(isinstance(parsing.number(text, mark), float) for text in filled for mark in ".,")


def as_labels(column: pd.Series, known: pd.Index | None = None) -> pd.Categorical:
    """In their plain form, or as they are among `known`."""
    codes, distinct = column.factorize()
    texts = [parsing.label(value) for value in distinct]
    spellings = (
        dict(zip(texts, parsing.plain_labels(texts), strict=True))
        if known is None
        else {str(label): label for label in known}
    )
    merged, labels = pd.Index([spellings.get(text, text) for text in texts], tupleize_cols=False).factorize(
        sort=known is None
    )
    return pd.Categorical.from_codes(np.append(merged, -1)[codes], pd.Index(labels))


def as_times(column: pd.Series, table: Table) -> pd.Index:
    if column.dtype.kind in "mM" or isinstance(column.dtype, pd.PeriodDtype):
        return pd.Index(column)
    codes, distinct = column.factorize()
    if (codes < 0).any():
        raise ValueError(
            f"Row {column.index[int(codes.argmin())]} of {table.name} has nothing in column {column.name!r}."
        )
    texts = pd.Index([parsing.label(value) for value in distinct], dtype=str)
    times = parsing.times(texts, table.dialect.dayfirst, "date" in key(column.name))
    if times.hasnans:
        row = int(times.isna()[codes].argmax())
        raise ValueError(
            f"Row {column.index[row]} of {table.name} has {texts[codes[row]]!r} in column {column.name!r}, which is "
            "not a date or a step number like the others."
        )
    return times[codes]
