"""A CSV, TSV or Parquet file, or a DataFrame, as a table whose rows know their place."""

import csv
import glob
import gzip
import itertools
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probgraph._core.typing import StrPath
from probgraph.reading import parsing

_SAMPLE_CHARACTERS = 200_000
_FEWEST_LINES = 30
_BEYOND = " beyond the header"  # a column that must stay empty


@dataclass(frozen=True)
class Dialect:
    """What the user said about their files, and what they should be told back."""

    encoding: str
    decimal: str | None
    dayfirst: bool | None
    notes: list[str] = field(default_factory=list)


class Table:
    """`sample` holds the first rows as text. `load` reads them all, once it is known which columns are labels."""

    def __init__(self, source: StrPath | pd.DataFrame, role: str, dialect: Dialect) -> None:
        self.dialect, self._frame = dialect, None
        if isinstance(source, pd.DataFrame):
            self.name, self._frame = role, source if _is_numbered(source) else source.reset_index()
        else:
            self._path, self.name = Path(source).expanduser(), str(source)
            if not self._path.is_file():
                raise FileNotFoundError(f"There is no file {source}.")
            if self._path.suffix.lower() in (".xls", ".xlsx", ".ods"):
                raise ValueError(f"{source} is a spreadsheet. Save the sheet as CSV.")
            if self._path.suffix.lower() in (".parquet", ".pq"):
                self._frame = _parquet(self._path)
        self.is_text = self._frame is None
        if self._frame is None:
            self._look()
        else:
            self._frame = self._frame.set_axis(self._named(list(self._frame.columns)), axis=1)
            self.sample = self._frame.head(200).astype(object).fillna("").map(parsing.label)

    @property
    def columns(self) -> list[str]:
        return list(self.sample.columns)

    def _named(self, header: list[Any]) -> list[str]:
        names = [parsing.label(name) or f"column {position + 1}" for position, name in enumerate(header)]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"{self.name} has the column {repeated[0]!r} more than once.")
        return names

    def _undecodable(self) -> ValueError:
        advice = "Save it as UTF-8, or name its encoding, as in encoding='cp1252' or encoding='utf-16'."
        return ValueError(f"{self.name} is not {self.dialect.encoding} text. {advice}")

    def _open(self, newline: str | None) -> Any:
        opener: Any = gzip.open if self._path.suffix == ".gz" else open
        return opener(self._path, "rt", encoding=self.dialect.encoding, newline=newline)

    def _look(self) -> None:
        """Find the separator, and the header below any title."""
        try:
            with self._open("") as file:
                lines = file.readlines(_SAMPLE_CHARACTERS) + list(itertools.islice(file, _FEWEST_LINES))
            lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
            readings = {mark: list(csv.reader(lines, delimiter=mark, skipinitialspace=True)) for mark in "\t;|,"}
        except UnicodeError:
            raise self._undecodable() from None
        except (csv.Error, LookupError) as error:
            raise ValueError(f"Cannot read {self.name}: {error}.") from None
        # Decimal commas can split rows evenly too, but not the header; a tie goes to the rarer mark.
        shapes = {mark: Counter(len(row) for row in rows if len(row) > 1) for mark, rows in readings.items()}
        self._separator = max(shapes, key=lambda mark: max(shapes[mark].values(), default=0))
        if not shapes[self._separator]:
            raise ValueError(f"{self.name} is empty, or has no columns parted by commas, semicolons or tabs.")
        rows = readings[self._separator]
        width = max(shapes[self._separator].items(), key=lambda item: item[::-1])[0]
        filled = [{position for position, cell in enumerate(row) if cell.strip()} for row in rows]
        used = set().union(*(positions for positions, row in zip(filled, rows, strict=True) if len(row) == width))
        # The first cell of a header is often blank.
        headers = (
            n for n, row in enumerate(rows) if len(filled[n] - {0}) and filled[n] | {0} >= used and row[0] != "sep="
        )
        self._header = next(headers, next((n for n, row in enumerate(rows) if len(row) == width), 0))
        self._width = max(width, len(rows[self._header]))
        for position, row in enumerate(rows[: self._header]):
            if len(filled[position]) > 2 and any(
                isinstance(parsing.number(cell, "."), float) for cell in row[1:] if cell
            ):
                raise ValueError(
                    f"Row {position + 1} of {self.name} has values, but no row above it names every column."
                )
        if any(len(positions) > 1 for positions in filled[: self._header]) and re.match(r"\d", rows[self._header][0]):
            raise ValueError(f"Row {self._header + 1} of {self.name} has more cells than the header has names.")
        if any(filled[: self._header]):
            self.dialect.notes.append(f"Took the {self._header} rows above the header of {self.name} for a title.")
        header, *body = (
            [*row, *[""] * self._width][: self._width] for row in rows[self._header :] if any(map(str.strip, row))
        )
        self._names, self._first_row = self._named(header), self._header + 1
        self._unnamed = [name for name, cell in zip(self._names, header, strict=True) if not cell.strip()]
        sample = pd.DataFrame(body, columns=self._names, dtype=object).map(str.strip)
        self.sample = sample.drop(columns=[name for name in self._unnamed if not sample[name].any()])

    def without_header(self) -> None:
        """Take the header for the first row of data."""
        names = [f"column {position + 1}" for position in range(self._width)]
        self.sample = self.sample.rename(columns=dict(zip(self._names, names, strict=True)))
        self._names, self._unnamed, self._first_row = names, [], self._header

    def load(self, labels: Collection[str], numbers: Collection[str]) -> pd.DataFrame:
        """Those columns. A cell that is no number stays as it was."""
        sampled = pd.unique(self.sample[list(numbers)].to_numpy().ravel())
        marks, disputed = ([self.dialect.decimal], None) if self.dialect.decimal else parsing.decimal_marks(sampled)
        if len(marks) > 1 and "," not in (disputed or "") and (self._frame is not None or self._separator != ";"):
            marks = ["."]
        frame = self._read(numbers, marks) if self._frame is None else self._frame
        frame = frame[[*labels, *numbers]]
        texts = {name: frame[name].astype("category") for name in numbers if frame[name].dtype.kind == "O"}
        if len(marks) > 1:
            marks, disputed = parsing.decimal_marks(
                str(text) for column in texts.values() for text in column.cat.categories
            )
            if len(marks) > 1 and disputed:
                raise ValueError(
                    f"{disputed!r} in {self.name} could be a decimal or thousands. Give decimal='.' or decimal=','."
                )
        changed = {}
        for name, column in texts.items():
            values = [
                parsing.number(text, marks[0]) if isinstance(text, str) else text for text in column.cat.categories
            ]
            changed[name] = pd.Series([*values, np.nan]).to_numpy()[column.cat.codes]
        frame = pd.DataFrame(
            {name: changed.get(name, frame[name]) for name in [*labels, *numbers]}, frame.index, copy=False
        )
        frame.attrs["name"] = self.name
        return frame

    def _read(self, numbers: Collection[str], marks: list[str]) -> pd.DataFrame:
        """The index is each row's number in a spreadsheet. Until the decimal mark is known, numbers stay text."""
        fast = [name for name in numbers if len(marks) == 1]
        options: dict[str, Any] = {
            "sep": self._separator,
            "names": [*self._names, _BEYOND],
            "skiprows": self._first_row,
            "decimal": marks[0],
            "na_values": {name: parsing.MISSING if name in numbers else [""] for name in [*self._names, _BEYOND]},
        }
        fixed: dict[str, Any] = {"keep_default_na": False, "skip_blank_lines": False, "skipinitialspace": True}
        texts = dict.fromkeys(options["names"], object)  # as categories, pandas would turn 007 into 7

        def parse(kinds: dict[str, Any]) -> pd.DataFrame:
            # Python evens out the line ends: pandas skips a row too many after a blank line that ends in CR.
            with self._open(None) as file:
                return pd.read_csv(file, dtype=kinds, **options, **fixed)

        try:
            try:
                frame = parse(texts | dict.fromkeys(fast, float))
            except ValueError:  # some cell needs a closer look
                frame = parse(texts)
        except UnicodeError:
            raise self._undecodable() from None
        except pd.errors.ParserError as error:
            raise ValueError(f"Cannot read {self.name}: {str(error).rpartition('error: ')[2].strip()}.") from None
        if not isinstance(frame.index, pd.RangeIndex):  # pandas takes surplus cells in the first row for an index
            raise ValueError(f"Row {self._first_row + 1} of {self.name} has more cells than the header.")
        frame.index += self._first_row + 1
        for name in [_BEYOND, *(name for name in self._unnamed if name not in self.sample)]:
            if len(rows := frame.index[frame[name].notna()]):
                raise ValueError(f"Row {rows[0]} of {self.name} has more cells than the header. Is a comma unquoted?")
        blank = np.logical_and.reduce([column.isna() for _, column in frame.items()])
        return frame[~blank] if blank.any() else frame


def _is_numbered(frame: pd.DataFrame) -> bool:
    """Whether the index only counts rows."""
    return frame.index.names == [None] and frame.index.dtype.kind in "iu"


def _parquet(path: Path) -> pd.DataFrame:
    import duckdb

    try:
        with duckdb.connect() as connection:
            connection.execute("SET TimeZone = 'UTC'")
            frame = connection.read_parquet(glob.escape(str(path.resolve()))).df()
    except duckdb.Error as error:
        raise ValueError(f"Cannot read {path}: {str(error).splitlines()[0]}") from None
    counters = [name for name in frame.filter(like="__index_level_") if frame[name].dtype.kind == "i"]  # pandas' own
    return frame.set_axis(frame.index + 1).drop(columns=counters)
