"""Where the table lies in a text: below any title, and above any footnotes.

DuckDB's sniffer finds the separator. Its SkipRows is of no use for titles: it skips all the data above a footnote
with many commas, and no title that a spreadsheet has padded with empty cells.
"""

import csv
import glob
import re
import statistics
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import islice, pairwise, takewhile
from pathlib import Path
from typing import IO

from probgraph.reading import names, parsing

SPACES = " "  # as a separator, any run of spaces and tabs
_BLOCK, _LONGEST_LINE = 1 << 18, 1 << 23  # characters
_FEWEST_LINES, _MOST_LINES = 10, 200  # that are sniffed, or searched for footnotes
_MOST_TITLE_ROWS = 30  # that are as wide as the table
_TOP_COMMENT = re.compile(r"[#%]+([ \t].*)?|sep=.|")
_SPACED_NUMBERS = re.compile(r"(?=.*\d +\d)[\d\s.eE+-]*")  # KONECT has both spaces and tabs in a row
_DATE_THEN_HOUR = re.compile(r"(?<=\d{4}-\d\d-\d\d) (?=\d\d:\d\d)")
_LABELLED_NOTE = re.compile(r"[^\W\d][\w ]*:(\s|$)")  # "Source: ..."

Row = list[str]
Opener = Callable[[], AbstractContextManager[IO[str]]]


def _sniff_separator(lines: list[str]) -> str:
    """A comma, semicolon, tab or bar; `SPACES` if none makes columns."""
    import duckdb

    query = """SELECT Delimiter, len(Columns) FROM sniff_csv(?, quote='"', escape='"', comment='', all_varchar=true,
        header=false, ignore_errors=true, null_padding=true, max_line_size=?)"""
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config={"threads": 1}) as connection:
        sample = Path(folder) / "sample.csv"
        n_bytes = sample.write_bytes("\n".join(lines).encode() + b"\n")
        try:
            [(separator, width)] = connection.execute(query, [glob.escape(str(sample)), n_bytes + 1000]).fetchall()
        except duckdb.Error:
            raise csv.Error("no separator parts it into columns. Is a quotation mark left open?") from None
    return SPACES if width == 1 or all(map(_SPACED_NUMBERS.fullmatch, lines)) else separator


def _has_names(row: Row) -> bool:
    return any(row[1:]) and any(len(cell) > 1 and names.is_usual(cell) for cell in row)


def _has_numbers(row: Row) -> bool:
    return any(map(parsing.is_number, row))


def _count_title_rows(rows: list[Row], width: int, holds_values: bool) -> int:
    """A title does not reach the table's last column; or it does, by its commas, but the usual names come below it."""
    last = max((place for row in rows if len(row) == width for place, cell in enumerate(row) if cell), default=0)
    reaching = {
        number: row
        for number, (row, below) in enumerate(pairwise([*rows, []]))
        if any(row[last:])
        or (len(row) == width and sum(map(bool, row)) > 2)  # data with no last value
        or (_has_names(row) and _has_numbers(below[1:]))  # a header that is too short, which is reported
    }
    timed = [
        number for number, row in islice(reaching.items(), _MOST_TITLE_ROWS) if names.likeliest(row, names.TIME[:1])
    ]
    if holds_values and timed and not any(cell[:1].isdigit() for cell in rows[timed[0]]):  # as a row of values would
        return timed[0]
    for number, (row, below) in zip(reaching, pairwise([*reaching.values(), []]), strict=False):
        is_like_data = len(row) == len(below) and _has_numbers(row + below)
        if is_like_data or _has_names(row) or not _has_names(below):
            return number
    return 0


def _count_footnotes(rows: list[Row], width: int) -> int:
    """The last rows hold one text each, from an empty row, a short one, or one such as "Source: ..." on."""
    count = 0
    for position, row in enumerate(reversed(rows[-_MOST_LINES:] if width > 1 else []), 1):
        is_labelled = any(row) and _LABELLED_NOTE.match(row[0]) and sum(map(bool, row)) < max(width, 3)
        if any(row[1:]) and not is_labelled:
            break
        if is_labelled or len(row) < width or not any(row):
            count = position
    return count


class TextRows:
    """`head` holds the table's first rows, and `first_row` the number of the first, which the user may give.

    If the `role` is "edges", a whole row after "# " was commented out. Otherwise it is data, as "% positive" is.
    """

    def __init__(self, opener: Opener, name: str, role: str, first_row: int | None, separator: str = "") -> None:
        self._open, self.name, self.first_footnote = opener, name, ""
        with opener() as file:
            text = (file.read(_BLOCK) + "".join(islice(file, _FEWEST_LINES))).removeprefix("\ufeff")
        lines = text.split("\n")
        if max(map(len, lines)) > _LONGEST_LINE:
            raise ValueError(f"A row of {name} is over {_LONGEST_LINE:,} characters long.")
        top = first_row - 1 if first_row else len(list(takewhile(_TOP_COMMENT.fullmatch, lines)))
        if not (sample := list(filter(str.strip, lines[top:]))[:_MOST_LINES]):
            raise ValueError(
                f"{name} is empty" + (f" from row {first_row} on." if first_row else ", but for comments.")
            )
        self.separator = separator or _sniff_separator(sample)
        self._joins_hours = self.separator == SPACES and bool(_DATE_THEN_HOUR.search(text))
        # A hashtag may begin a row of data, so a mark alone makes no comment.
        kinds = [r"[#%]*(?: .*)?"] if role == "edges" or self.separator == SPACES else []
        kinds += [] if self.separator == SPACES else [rf"[^{self.separator}\n]*"]
        self._comment = re.compile(rf"^[#%](?:{'|'.join(kinds)})$", re.MULTILINE)

        rows = self._split([self._cleaned(line) + "\n" for line in lines[top:]])
        self.width = max(statistics.multimode(len(row) for row in rows if any(row[1:])), default=1)
        rows = rows[: len(rows) - _count_footnotes(rows, self.width)]
        if not first_row:
            top, rows = self._from_header(lines[:top], rows, role)
        self.has_title = not first_row and any(line.strip(",;\t| ") for line in lines[:top])
        self.head, self.first_row = list(filter(any, rows)), top + 1
        if not self.head:
            raise ValueError(f"{name} is empty.")

    def _from_header(self, comments: list[str], rows: list[Row], role: str) -> tuple[int, list[Row]]:
        """How many rows lie above the header, and the rest. SNAP and numpy write it as the last comment."""
        [last] = self._split([comments[-1].lstrip("#% ") if comments else ""])
        is_header = all(map(names.is_usual, last)) if self.separator == SPACES else _has_names(last)
        if is_header and len(last) == self.width and rows and not _has_names(rows[0]):
            return len(comments) - 1, [last, *rows]
        # Where spaces part the columns, a title's words make some too.
        whole = [row if self.separator != SPACES or len(row) == self.width else [] for row in rows]
        n_titles = _count_title_rows(whole, self.width, role == "values")
        return len(comments) + n_titles, rows[n_titles:]

    def _split(self, lines: list[str]) -> list[Row]:
        if self.separator == SPACES:
            lines = [line.replace("\t", " ").strip() for line in lines]
        rows = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        return [[cell.strip() for cell in row] for row in rows]

    def _cleaned(self, text: str) -> str:
        """Comments become empty lines, so that rows keep their numbers. A date and its hour become one cell."""
        text = _DATE_THEN_HOUR.sub("T", text) if self._joins_hours else text
        return self._comment.sub("", text) if "#" in text or "%" in text else text

    def blocks(self) -> Iterator[str]:
        """All the text above the footnotes, which sets `first_footnote`."""
        with self._open() as file:
            texts = map(self._cleaned, iter(lambda: file.read(_BLOCK) + file.readline(), ""))
            last, ahead = next(texts).removeprefix("\ufeff"), next(texts, "")
            for text in texts:
                yield last
                last, ahead = ahead, text
        lines = (last + ahead).rstrip("\n").split("\n")
        last_rows = [self._split([line[: csv.field_size_limit()]])[0] for line in lines[-_MOST_LINES:]]
        end = len(lines) - _count_footnotes(last_rows, self.width)
        self.first_footnote = next((line for line in lines[end:] if line.strip(self.separator + " ")), "")
        yield "\n".join(lines[:end]) + "\n"
