"""A file or a DataFrame as a table whose rows know their place."""

import io
import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from probgraph._core.typing import Array, StrPath
from probgraph.data.frames import numbers_in
from probgraph.reading import files, parsing
from probgraph.reading.cells import TextColumn, read_cells, too_long
from probgraph.reading.request import Request
from probgraph.reading.text import TextRows

Source = StrPath | pd.DataFrame

_SAMPLE_ROWS = 1000
# Times that lose nothing when they are parsed as they are read, which saves keeping millions of them as text.
_PLAIN_NUMBER = re.compile(r"(?!\d{4}\.\d\d?$)-?(0|[1-9]\d*)(\.\d+)?")
_PLAIN_INSTANT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?Z?")
_NO_MARK = "\x1f"  # as the decimal mark, it keeps fractions as text


class Table:
    """`sample` holds the first rows as text, and `cells` the same as a list for each column, which is quicker.

    `load` reads all the rows, once it is known which columns are labels. The first row names the columns, until
    `without_header` is called.
    """

    def __init__(self, source: Source, role: str, request: Request) -> None:
        self.request, self.has_header = request, True
        self.name = role if isinstance(source, pd.DataFrame) else str(source)
        self._rows = self._open(source, role)
        if isinstance(self._rows, TextRows):
            head = self._rows.head[:_SAMPLE_ROWS]
            self._width = max(self._rows.width, len(head[0]))
            self.first_row, *body = ([*row, *[""] * self._width][: self._width] for row in head)
            self._body = pd.DataFrame(body, columns=range(self._width), dtype=object)
        else:
            self.first_row, self._width = [parsing.label(name) for name in self._rows.columns], self._rows.shape[1]
            self._body = self._rows.head(200).astype(object).map(parsing.label_or_blank)
        self._name_columns(self.first_row)

    def _open(self, source: Source, role: str) -> TextRows | pd.DataFrame:
        if isinstance(source, pd.DataFrame):
            is_numbered = source.index.names == [None] and source.index.dtype.kind in "iu"
            return source if is_numbered else source.reset_index()
        path = files.existing(source)
        if path.suffix.lower() in (".parquet", ".pq"):
            return files.read_parquet(path)
        if path.suffix.lower() == ".xlsx":
            text, sheet, n_sheets = files.sheet_as_csv(path)
            if n_sheets > 1:
                self.request.note(f"Read only {sheet!r} of the {n_sheets} sheets of {self.name}.")
            rows = TextRows(partial(io.StringIO, text), self.name, role == "edges", ",")
        else:
            rows = TextRows(partial(files.open_text, path, self.request.encoding), self.name, role == "edges", None)
        if rows.has_title:
            self.request.note(f"Took what is above row {rows.first_row} of {self.name} for a title or comments.")
        return rows

    def _name_columns(self, header: list[str]) -> None:
        """A column with no name and no cells, as a separator at the end of each row makes, is left out."""
        names = [parsing.label(name) or f"column {place + 1}" for place, name in enumerate(header)]
        self._repeated = [name for name, count in Counter(names).items() if count > 1]
        self._names = [f"column {place + 1}" for place in range(self._width)] if self._repeated else names
        cells = dict(zip(self._names, self._body.to_numpy().T.tolist(), strict=True))
        self.cells = {name: own for (name, own), cell in zip(cells.items(), header, strict=True) if cell or any(own)}
        self.sample = self._body.set_axis(self._names, axis=1)[list(self.cells)]

    @property
    def columns(self) -> list[str]:
        return list(self.cells)

    @property
    def is_text(self) -> bool:
        return isinstance(self._rows, TextRows)

    def without_header(self) -> None:
        """Take the first row for data. A DataFrame's names are no row, so they stay, but mean nothing."""
        self.has_header = False
        if self.is_text:
            self._body = pd.DataFrame([self.first_row, *self._body.to_numpy().tolist()], dtype=object)
            self._name_columns([""] * self._width)

    def check_rows(self) -> None:
        self._check_header()
        if self.sample.empty:
            raise ValueError(f"{self.name} has no rows below its header.")

    def _check_header(self) -> None:
        if self._repeated:
            raise ValueError(f"{self.name} has the column {self._repeated[0]!r} more than once.")

    def load(self, labels: Sequence[str] = (), numbers: Sequence[str] = (), times: Sequence[str] = ()) -> pd.DataFrame:
        """Those columns, with the rows' numbers as the index. `numbers_of` then checks the numbers."""
        self._check_header()
        marks = self._decimal_marks(pd.unique(self.sample[list(numbers)].to_numpy().ravel()))[0]
        if isinstance(self._rows, TextRows):
            frame = self._read(self._rows, labels, numbers, times, marks[0] if len(marks) == 1 else _NO_MARK)
        else:
            frame = self._rows.set_axis(self._names, axis=1)
        frame = frame[list(dict.fromkeys([*times, *labels, *numbers]))]
        frame.attrs = {"name": self.name, "decimal marks": marks}
        return frame

    def _decimal_marks(self, texts: Any) -> tuple[list[str], str | None]:
        """The marks that may be the decimal one, and a text on which they disagree."""
        if self.request.decimal:
            return [self.request.decimal], None
        marks, disputed = parsing.decimal_marks(texts)
        has_semicolons = isinstance(self._rows, TextRows) and self._rows.separator == ";"
        return (marks if len(marks) == 1 or "," in (disputed or "") or has_semicolons else ["."]), disputed

    def numbers_of(self, frame: pd.DataFrame, names: Sequence[str]) -> Array:
        """[rows, columns] floats, from columns that were loaded. A cell that is no number is an error."""
        kinds = {name: dtype.kind for name, dtype in frame.dtypes.items()}
        texts = {name: frame[name].astype("category") for name in names if kinds[name] == "O"}
        marks = frame.attrs["decimal marks"]
        if len(marks) > 1:
            marks, disputed = self._decimal_marks(str(text) for col in texts.values() for text in col.cat.categories)
            if len(marks) > 1 and disputed:
                raise ValueError(
                    f"{disputed!r} in {self.name} could be a decimal or thousands. Give decimal='.' or decimal=','."
                )
        if texts:
            parsed = {name: self._parse_numbers(column, marks[0]) for name, column in texts.items()}
            frame = pd.DataFrame({name: parsed.get(name, frame[name]) for name in names}, frame.index, copy=False)
            frame.attrs["name"] = self.name
        values = numbers_in(frame, self.name, names, " If it marks a missing value, say so with missing=.")
        if codes := [float(mark) for mark in self.request.missing if re.fullmatch(r"-?\d+(\.\d+)?", mark)]:
            return np.where(np.isin(values, codes), np.nan, values)
        return values

    def _parse_numbers(self, column: pd.Series, mark: str) -> Array:
        """A cell that is no number stays as it was."""
        values = []
        for cell in column.cat.categories:
            if isinstance(cell, str):
                text = parsing.without_flags(cell) if ":" in self.request.missing else cell.strip()
                if text != cell.strip():
                    self.request.note(f"Left out the letters that flag some values of {self.name}.")
                cell = np.nan if text in self.request.missing else parsing.number(text, mark)
            values.append(cell)
        return pd.Series([*values, np.nan]).to_numpy()[column.cat.codes]

    def _read(
        self, rows: TextRows, labels: Sequence[str], numbers: Sequence[str], times: Sequence[str], decimal: str
    ) -> pd.DataFrame:
        def are_all(pattern: re.Pattern[str], name: str) -> bool:
            return name in times and not self.request.time_format and all(map(pattern.fullmatch, self.cells[name]))

        places = {name: place for place, name in enumerate(self._names)}
        plain = [name for name in times if are_all(_PLAIN_NUMBER, name)]
        texts = {
            places[name]: TextColumn(
                max(map(len, map(str.encode, self.sample[name])), default=0), are_all(_PLAIN_INSTANT, name)
            )
            for name in [*labels, *times]
            if name not in plain
        }
        if self.has_header and places[self.columns[-1]] >= len(rows.head[0]):
            raise too_long(self.name, rows.first_row + 1)
        parsed = {places[name] for name in [*numbers, *plain]} - texts.keys()
        blank = {name: TextColumn(0) for name in set(self._names) - set(self.columns)}
        texts |= {places[name]: column for name, column in blank.items()}
        frame = read_cells(rows, self._width, self.has_header, texts, parsed, decimal)
        frame = frame.rename(columns=dict(enumerate(self._names)))
        for name in blank:
            if len(frame[name].cat.categories):
                raise too_long(self.name, frame[name].first_valid_index())
        for name in times:
            if frame[name].dtype.kind == "M" and self.sample[name].str.endswith("Z").all():
                frame[name] = frame[name].dt.tz_localize("UTC")
        if rows.first_footnote is not None:
            self.request.note(f"Took the last rows of {self.name}, from {rows.first_footnote[:40]!r} on, for notes.")
        return frame
