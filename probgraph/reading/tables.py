"""A file or a DataFrame as a table whose rows know their place."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any, Literal

import numpy as np
import pandas as pd

from probgraph._core.typing import Array, StrPath
from probgraph.data.frames import numbers_in
from probgraph.reading import dates, files, parsing
from probgraph.reading.cells import label_dtype, read_cells, too_long
from probgraph.reading.layout import TracedFile
from probgraph.reading.request import Request
from probgraph.reading.text import TextRows

Source = StrPath | pd.DataFrame
# Codes have a leading zero, as 007 has. In a mixed column, some cells are numbers and some are not.
Kind = Literal["empty", "whole", "fractions", "codes", "mixed", "dates", "hours", "text"]
AMOUNTS = ("empty", "whole", "fractions")
NUMBERS = (*AMOUNTS, "codes")
# One number is enough, so that a mistyped cell is reported rather than its column dropped.
VALUES = (*NUMBERS, "mixed")

_SAMPLE_ROWS, _SAMPLE_CELLS = 1000, 50_000
_HOUR = re.compile(r"\d\d?:\d\d(:[\d.]+)?( ?[AaPp][Mm])?(Z|[+-][\d:]+)?")
_DOTTED_DATE = re.compile(r"\d\d?\.\d\d?\.(\d\d){1,2}\b")
# Times that lose nothing when they are parsed as they are read, which saves keeping millions of them as text.
_PLAIN_NUMBER = re.compile(r"(?!\d{4}\.\d\d?$)-?(0|[1-9]\d*)(\.\d+)?")
_PLAIN_INSTANT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?Z?")
_NO_MARK = "\x1f"  # as the decimal mark, it keeps fractions as text


def kind_of(cells: Iterable[str], missing: Sequence[str] = ()) -> Kind:
    """What these cells hold, apart from the missing ones."""
    texts = [parsing.FLAGS.sub("", text) for text in dict.fromkeys(cells)]
    if not (texts := [text for text in texts if text not in parsing.MISSING and text not in missing]):
        return "empty"
    if all(map(parsing.is_number, texts)):
        if any(text[0] == "0" and text[1:2].isdigit() for text in texts):
            return "codes"
        return "fractions" if any(set(parsing.label(text)) & set(".,") for text in texts) else "whole"
    if all(map(_HOUR.fullmatch, texts)):
        return "hours"
    if not parsing.is_number(texts[len(texts) // 2]) and dates.are_dates(texts[:20]):
        return "dates"
    return "mixed" if any(map(parsing.is_number, texts)) else "text"


class Table:
    """`cells` holds each column's first cells as text. `load` reads all the rows, once it is known which are labels.

    The first row names the columns, until `without_header` is called. `header` is its number, or 0 for none, if given.
    """

    def __init__(self, source: Source, role: str, request: Request, header: int | None = None) -> None:
        self.traced = source if isinstance(source, TracedFile) else None
        self.request, self.has_header, self.is_settled = request, True, header is not None
        self.name = role if isinstance(source, pd.DataFrame) else str(source)
        try:
            self._rows = rows = self._open(source, role, header)
        except csv.Error as error:
            raise ValueError(f"Cannot read {self.name}: {error}") from None
        self.is_text = isinstance(rows, TextRows)
        if isinstance(rows, TextRows):
            width = max(rows.width, len(rows.head[0]))
            self._head = [[*row, *[""] * width][:width] for row in rows.head[:_SAMPLE_ROWS]]
            if rows.has_title:
                request.note(f"Took the rows of {self.name} above row {rows.first_row} for a title or comments.")
        else:
            head = rows.head(min(_SAMPLE_ROWS, 10 + _SAMPLE_CELLS // (1 + rows.shape[1]))).astype(object)
            self._head = [list(map(parsing.label, row)) for row in [rows.columns, *head.where(head.notna(), "").values]]
        self.first_row = self._head[0]
        self._name_columns(self.first_row, self._head[1:])
        if header == 0:
            self.without_header()

    def _open(self, source: Source, role: str, header: int | None) -> TextRows | pd.DataFrame:
        if isinstance(source, pd.DataFrame):
            is_numbered = source.index.names == [None] and source.index.dtype.kind in "iu"
            return source if is_numbered else source.reset_index()
        path = files.existing(source)
        if path.suffix.lower() in (".parquet", ".pq"):
            return files.read_parquet(path)
        if path.suffix.lower() != ".xlsx":
            return TextRows(partial(files.open_text, path, self.request.encoding), self.name, role, header)
        text, sheet, n_sheets = files.sheet_as_csv(path)
        if n_sheets > 1:
            self.request.note(f"Read only {sheet!r} of the {n_sheets} sheets of {self.name}.")
        return TextRows(partial(io.StringIO, text), self.name, role, header, ",")

    def _name_columns(self, header: list[str], body: list[list[str]]) -> None:
        """A column with no name and no cells, as a separator at the end of each row makes, is left out."""
        names = [parsing.label(name) or f"column {place + 1}" for place, name in enumerate(header)]
        self._repeated = [name for name, count in Counter(names).items() if count > 1]
        self._names = [f"column {place + 1}" for place in range(len(names))] if self._repeated else names
        columns = zip(self._names, zip(header, *body, strict=True), strict=True)
        self.cells = {name: list(cells[1:]) for name, cells in columns if any(cells)}
        self.columns, self.n_sampled = list(self.cells), len(body)
        self._kinds: dict[str, Kind] = {}

    def without_header(self) -> None:
        """Take the first row for data. A DataFrame's names are no row, so they stay, but mean nothing."""
        self.has_header = False
        if self.is_text:
            self._name_columns([""] * len(self.first_row), self._head)

    def kind(self, name: str) -> Kind:
        """Of a column's first cells."""
        if name not in self._kinds:
            self._kinds[name] = kind_of(self.cells[name], self.request.missing)
        return self._kinds[name]

    def check(self, needs_rows: bool = True) -> None:
        if self._repeated:
            raise ValueError(f"{self.name} has the column {self._repeated[0]!r} more than once. Name each in one row.")
        if needs_rows and not self.n_sampled:
            raise ValueError(f"{self.name} has no rows below its header.")

    def load(self, labels: Sequence[str] = (), numbers: Sequence[str] = (), times: Sequence[str] = ()) -> pd.DataFrame:
        """Those columns, with the rows' numbers as the index. `numbers_of` then checks the numbers."""
        self.check(needs_rows=False)
        marks = self._decimal_marks(dict.fromkeys(chain.from_iterable(self.cells[name] for name in numbers)))[0]
        if isinstance(frame := self._rows, TextRows):
            frame = self._read(frame, labels, numbers, times, marks[0] if len(marks) == 1 else _NO_MARK)
        else:
            frame = frame.set_axis(self._names, axis=1)
        frame = frame[list(dict.fromkeys([*times, *labels, *numbers]))]
        frame.attrs = {"name": self.name, "decimal marks": marks}
        return frame

    def _read(
        self, rows: TextRows, labels: Sequence[str], numbers: Sequence[str], times: Sequence[str], decimal: str
    ) -> pd.DataFrame:
        places = {name: place for place, name in enumerate(self._names) if name in self.cells}
        if self.has_header and max(places.values()) >= len(rows.head[0]):
            raise too_long(self.name, rows.first_row + 1)
        counts, instants = (
            [name for name in times if not self.request.time_format and all(map(pattern.fullmatch, self.cells[name]))]
            for pattern in (_PLAIN_NUMBER, _PLAIN_INSTANT)
        )
        texts = {places[name]: label_dtype(self.cells[name]) for name in {*labels, *times} - {*counts, *instants}}
        parsed = sorted({places[name] for name in [*numbers, *times]} - texts.keys())
        options = {"decimal": decimal, "parse_dates": [places[name] for name in instants], "date_format": "ISO8601"}
        try:
            frame = read_cells(rows, rows.first_row + self.has_header, texts, parsed, set(places.values()), **options)
        except pd.errors.ParserError as error:
            raise ValueError(f"Cannot read {self.name}: {str(error).rpartition('error: ')[2].strip()}.") from None
        if rows.first_footnote:
            self.request.note(f"Took the last rows of {self.name}, from {rows.first_footnote[:40]!r} on, for notes.")
        return frame.rename(columns=dict(enumerate(self._names)))

    def _decimal_marks(self, texts: Iterable[str]) -> tuple[list[str], str | None]:
        """The marks that may be the decimal one, and a text on which they disagree.

        1.234 is in doubt only in a file with semicolons or dates such as 31.01.2024.
        """
        if self.request.decimal:
            return [self.request.decimal], None
        marks, disputed = parsing.decimal_marks(texts)
        is_european = getattr(self._rows, "separator", "") == ";" or any(map(_DOTTED_DATE.match, self._head[-1][:2]))
        return (marks if len(marks) == 1 or "," in (disputed or "") or is_european else ["."]), disputed

    def numbers_of(self, frame: pd.DataFrame, names: Sequence[str]) -> Array:
        """[rows, columns] floats, from columns that were loaded. A cell that is no number is an error."""
        kinds = {name: dtype.kind for name, dtype in frame.dtypes.items()}
        texts = {name: frame[name].astype("category") for name in names if kinds[name] == "O"}
        if len(marks := frame.attrs["decimal marks"]) > 1:
            marks, disputed = self._decimal_marks(str(text) for col in texts.values() for text in col.cat.categories)
            if len(marks) > 1 and disputed:
                raise ValueError(
                    f"{disputed!r} in {self.name} could be a decimal or thousands. Give decimal='.' or decimal=','."
                )
        if texts:
            parsed = {name: self._parse_numbers(column, marks[0]) for name, column in texts.items()}
            frame = pd.DataFrame({name: parsed.get(name, frame[name]) for name in names}, frame.index, copy=False)
        values = numbers_in(frame, self.name, names, " If it marks a missing value, say so with missing=.")
        if codes := [float(mark) for mark in self.request.missing if re.fullmatch(r"-?\d+(\.\d+)?", mark)]:
            values = np.where(np.isin(values, codes), np.nan, values)
        if re.fullmatch(r"-999+(\.9+)?|-99\.9+", lowest := parsing.label(np.fmin.reduce(values, None, initial=0))):
            self.request.note(
                f"Took {lowest} in {self.name} for a value. If it marks a missing one, give missing={lowest}."
            )
        return values

    def _parse_numbers(self, column: pd.Series, mark: str) -> Array:
        """A cell that is no number stays as it was."""

        def parse(cell: Any) -> Any:
            text, n_flags = parsing.FLAGS.subn("", cell.strip()) if ":" in self.request.missing else (cell.strip(), 0)
            if n_flags:
                self.request.note(f"Left out the letters that flag some values of {self.name}.")
            return np.nan if text in self.request.missing else parsing.number(text, mark)

        values = [parse(cell) if isinstance(cell, str) else cell for cell in column.cat.categories]
        return pd.Series([*values, np.nan]).to_numpy()[column.cat.codes]
