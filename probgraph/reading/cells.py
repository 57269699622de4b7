"""All the rows of a table in text, with no Python object for each cell.

pandas parses the text, a chunk at a time. Labels come as bytes of a fixed width, which is five times as fast as
strings, and become numbers at once, so that each distinct one is kept only once.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from probgraph._core.typing import Array
from probgraph.reading import parsing
from probgraph.reading.text import SPACES, TextRows

_CELLS_AT_A_TIME, _FEWEST_ROWS_AT_A_TIME = 1_000_000, 2000
_WORD, _WIDEST_BYTES = 8, 128  # longer labels are read as strings


class _MisjudgedError(Exception):
    """The first rows misled about a column, which now knows better."""


def _factorize(cells: Array) -> Array:
    """Equal cells get equal numbers, in order of first appearance. Bytes are compared a word at a time."""
    if cells.dtype.kind != "S":
        return pd.factorize(cells)[0]
    first, *later = cells.view(np.uint64).reshape(len(cells), cells.itemsize // _WORD).T
    codes = pd.factorize(first)[0]
    for word in filter(np.any, later):
        codes = pd.factorize(codes * len(cells) + pd.factorize(word)[0])[0]
    return codes


@dataclass
class TextColumn:
    """Text, which becomes a Categorical. With `holds_instants`, ISO times with no offset, which become dates."""

    longest: int  # in bytes, as far as is known
    holds_instants: bool = False
    _distinct: Array = field(init=False)

    def start(self) -> Any:
        """Begin to read, and return the dtype to parse with."""
        width = (3 * self.longest // 2 // _WORD + 1) * _WORD
        self._distinct = np.array([""], f"S{width}" if width <= _WIDEST_BYTES else object)  # so a blank is 0
        self.holds_instants &= width <= _WIDEST_BYTES
        return self._distinct.dtype

    def __len__(self) -> int:
        return len(self._distinct)

    def convert(self, column: pd.Series) -> tuple[Array, Array]:
        """A chunk's cells as codes or dates, and which of them are blank."""
        cells = np.ascontiguousarray(column.to_numpy(), self._distinct.dtype)
        if cells.dtype.kind == "S" and cells.view(np.uint8)[cells.itemsize - 1 :: cells.itemsize].any():
            self.longest = 2 * cells.itemsize  # one was cut short
            raise _MisjudgedError
        if self.holds_instants:
            instants = self._instants(cells)
            return instants, np.isnat(instants)
        n_known = len(self._distinct)
        cells = np.concatenate([self._distinct, cells])
        codes = _factorize(cells)
        self._distinct = np.empty(codes.max() + 1, cells.dtype)
        self._distinct[codes] = cells
        return (codes[n_known:] - 1).astype(np.int32), codes[n_known:] == 0

    def _instants(self, cells: Array) -> Array:
        is_plain = (np.strings.count(cells, b"-") == 2) & (np.strings.find(cells, b"+") < 0)
        try:
            if (is_plain | (cells == b"")).all():
                return np.strings.rstrip(cells, b"Z ").astype("datetime64[us]")
        except ValueError:
            pass
        self.holds_instants = False
        raise _MisjudgedError

    def finish(self, values: Array) -> Any:
        """The column, from all that `convert` gave."""
        if self.holds_instants:
            return values
        texts = [cell.decode() if isinstance(cell, bytes) else cell for cell in self._distinct[1:].tolist()]
        return pd.Categorical.from_codes(values, pd.Index(texts, dtype=object))


def read_cells(
    rows: TextRows, width: int, has_header: bool, texts: dict[int, TextColumn], numbers: Collection[int], decimal: str
) -> pd.DataFrame:
    """The columns at those places. Rows are numbered as in a spreadsheet, and empty ones are left out.

    A column of `numbers` keeps as text what pandas cannot parse. Any cell beyond `width` is an error.
    """
    while True:
        try:
            return _read(rows, width, rows.first_row + has_header, texts, numbers, decimal)
        except _MisjudgedError:
            continue
        except pd.errors.ParserError as error:
            raise ValueError(f"Cannot read {rows.name}: {str(error).rpartition('error: ')[2].strip()}.") from None


def _read(
    rows: TextRows, width: int, first_row: int, texts: dict[int, TextColumn], numbers: Collection[int], decimal: str
) -> pd.DataFrame:
    unused = [place for place in range(width + 1) if place not in texts and place not in numbers]
    options: dict[str, Any] = {
        "sep": r"\s+" if rows.separator == SPACES else rows.separator,
        "names": range(width + 1),  # one more, which must stay empty
        "skiprows": first_row - 1,
        "dtype": {place: column.start() for place, column in texts.items()} | dict.fromkeys(unused, "S1"),
        "na_values": dict.fromkeys(numbers, parsing.MISSING),
        "decimal": decimal,
    }
    options |= {"keep_default_na": False, "skip_blank_lines": False, "skipinitialspace": True, "low_memory": False}
    parts = []
    n_rows = max(_CELLS_AT_A_TIME // width, _FEWEST_ROWS_AT_A_TIME)
    with rows.open() as file, pd.read_csv(file, chunksize=n_rows, **options) as chunks:
        for chunk in chunks:
            if not isinstance(chunk.index, pd.RangeIndex):  # pandas takes surplus cells in the first row for an index
                raise too_long(rows.name, first_row)
            is_filled = {place: np.asarray(chunk[place], "S1") != b"" for place in unused}
            if is_filled[width].any():
                raise too_long(rows.name, chunk.index[is_filled[width].argmax()] + first_row)
            part = chunk[list(numbers)].copy()  # which joins the columns into one block
            is_used = np.logical_or.reduce([part.notna().any(axis=1), *is_filled.values()])
            for place, column in texts.items():
                part[place], is_blank = column.convert(chunk[place])
                is_used |= ~is_blank
            parts.append(part if is_used.all() else part[is_used])
            # Each chunk goes over the distinct texts so far, so it must be at least as long.
            chunks.chunksize = max([n_rows, *map(len, texts.values())])
    frame = pd.concat([part for part in parts if len(part)] or parts[:1])
    for place, column in texts.items():
        frame[place] = column.finish(frame[place].to_numpy())
    return frame.set_axis(frame.index + first_row)


def too_long(table: str, row: Any) -> ValueError:
    return ValueError(f"Row {row} of {table} has more cells than the header. Is a separator unquoted?")
