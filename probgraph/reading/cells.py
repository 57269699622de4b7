"""All the rows of a table in text, parsed by pandas with no Python object for each cell.

Labels come as bytes of a fixed width: among 200,000 distinct ones, strings and categories are three times as slow.
"""

import io
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd

from probgraph._core.typing import Array
from probgraph.reading import parsing
from probgraph.reading.text import SPACES, TextRows

_CELLS_AT_A_TIME, _FEWEST_ROWS_AT_A_TIME = 1_000_000, 2000
_WORD, _WIDEST_BYTES = 8, 128  # longer labels are read as strings


class _Blocks(io.TextIOBase):
    """Blocks of text as a file, which is what pandas reads."""

    def __init__(self, blocks: Iterator[str]) -> None:
        self._blocks = blocks

    def read(self, size: int | None = -1) -> str:
        return next(self._blocks, "")


def label_dtype(sample: list[str]) -> str:
    """With room for longer labels than these."""
    width = (3 * max(map(len, map(str.encode, sample)), default=0) // 2 // _WORD + 1) * _WORD
    return f"S{width}" if width <= _WIDEST_BYTES else "O"


def _factorize(cells: Array) -> tuple[Array, Array]:
    """As `pandas.factorize`. Bytes are compared a word at a time."""
    if cells.dtype.kind != "S":
        return pd.factorize(cells)
    first, *later = cells.view(np.uint64).reshape(len(cells), cells.itemsize // _WORD).T
    codes = pd.factorize(first)[0]
    for word in filter(np.any, later):
        codes = pd.factorize(codes * len(cells) + pd.factorize(word)[0])[0]
    distinct = np.empty(codes.max(initial=-1) + 1, cells.dtype)
    distinct[codes] = cells
    return codes, distinct


def read_cells(
    rows: TextRows, first_row: int, labels: dict[int, str], parsed: list[int], filled: Collection[int], **options: Any
) -> pd.DataFrame:
    """The columns at those places, with the rows' numbers as the index. Empty rows are left out.

    `labels` has the dtypes of those that become categories. In a `parsed` one, what pandas cannot parse stays text.
    Only the `filled` places may have cells. `options` go to `pandas.read_csv`.
    """
    places = range(max(rows.width, len(rows.head[0])) + 1)  # one more, to catch a surplus cell
    dtypes = dict.fromkeys(set(places) - set(parsed), "S1") | labels
    options |= {"sep": r"\s+" if rows.separator == SPACES else rows.separator, "skipinitialspace": True}
    options |= {"names": places, "dtype": dtypes, "skiprows": first_row - 1, "skip_blank_lines": False}
    options |= {"na_values": dict.fromkeys(parsed, parsing.MISSING), "keep_default_na": False, "low_memory": False}
    options["chunksize"] = n_rows = max(_CELLS_AT_A_TIME // len(places), _FEWEST_ROWS_AT_A_TIME)
    parts, seen = [], {place: np.array([""], dtype) for place, dtype in labels.items()}  # so a blank's code is -1
    for chunk in (chunks := pd.read_csv(_Blocks(rows.blocks()), **options)):
        if not isinstance(chunk.index, pd.RangeIndex):  # pandas takes surplus cells in the first row for an index
            raise too_long(rows.name, first_row)
        part = chunk[parsed].copy()  # which joins the columns into one block
        is_used = part.notna().any(axis=1).to_numpy()
        for place, dtype in dtypes.items():
            cells = np.ascontiguousarray(chunk[place], dtype)
            is_filled = cells != ("" if dtype == "O" else b"")
            if place not in filled and is_filled.any():
                raise too_long(rows.name, chunk.index[is_filled.argmax()] + first_row)
            if place in labels:
                codes, seen[place] = _factorize(np.concatenate([seen[place], cells]))
                part[place] = codes[len(codes) - len(cells) :].astype(np.int32) - 1
            is_used = is_used | is_filled
        parts.append(part if is_used.all() else part[is_used])
        chunks.chunksize = n_rows + 2 * sum(map(len, seen.values()))  # each chunk goes over the labels so far
    frame = pd.concat([part for part in parts if len(part)] or parts[:1])
    for place, distinct in seen.items():
        if labels[place] != "O" and (np.strings.str_len(distinct) == distinct.itemsize).any():  # one was cut short
            return read_cells(rows, first_row, dict.fromkeys(labels, "O"), parsed, filled, **options)
        texts = [cell.decode() if isinstance(cell, bytes) else cell for cell in distinct[1:].tolist()]
        frame[place] = pd.Categorical.from_codes(frame[place].to_numpy(), pd.Index(texts, dtype=object))
    return frame.set_axis(frame.index + first_row)


def too_long(table: str, row: Any) -> ValueError:
    return ValueError(f"Row {row} of {table} has more cells than the header. Is a separator unquoted?")
