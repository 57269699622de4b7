"""Where the table lies in a text: below any title, and above any footnotes.

DuckDB's sniffer finds the separator. Its SkipRows is of no use for titles: it skips all the data above a footnote
with many commas, and no title that a spreadsheet has padded with empty cells.
"""

import csv
import glob
import io
import re
import statistics
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import islice, pairwise
from pathlib import Path
from typing import IO

from probgraph.reading import names, parsing

SPACES = " "  # as a separator, any run of spaces and tabs
_BLOCK, _LONGEST_LINE = 1 << 18, 1 << 23  # characters
_FEWEST_LINES, _MOST_LINES = 10, 200  # that are sniffed, or searched for footnotes
_TOP_COMMENTS = re.compile(r"(?:(?:[#%]+(?:[ \t].*)?|sep=.)?\n)*")
_SPACED_NUMBERS = re.compile(r"(?=.*\d +\d)[\d\s.eE+-]*")  # KONECT has both spaces and tabs in a row
_DATE_THEN_HOUR = re.compile(r"(?<=\d{4}-\d\d-\d\d) (?=\d\d:\d\d)")
_LABELLED_NOTE = re.compile(r"[^\W\d][\w ]*:(\s|$)")  # "Source: ..."

Row = list[str]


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


def _count_title_rows(rows: list[Row], width: int) -> int:
    """A title does not reach the table's last column; or it does, by its commas, but the usual names come below it."""
    last = max((place for row in rows if len(row) == width for place, cell in enumerate(row) if cell), default=0)
    wide = [
        (number, row)
        for number, (row, below) in enumerate(pairwise([*rows, []]))
        if any(row[last:])
        or (len(row) == width and sum(map(bool, row)) > 2)  # data with no last value
        or (_has_names(row) and _has_numbers(below[1:]))  # a header that is too short, which is reported
    ]
    for (number, row), (_, below) in pairwise([*wide, (0, [])]):
        is_like_data = len(row) == len(below) and (_has_numbers(row) or _has_numbers(below))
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
    """`head` holds the table's first rows, and `first_row` the number of the first, unless the user gives that.

    With `lists_edges`, a whole row after "# " is an edge that was commented out. Otherwise it is data, such as the
    series "% positive".
    """

    def __init__(
        self, opener: Callable[[], AbstractContextManager[IO[str]]], name: str, lists_edges: bool, first_row: int | None
    ) -> None:
        self._open, self.name, self.first_footnote = opener, name, ""
        with opener() as file:
            text = (file.read(_BLOCK) + "".join(islice(file, _FEWEST_LINES))).removeprefix("\ufeff")
        lines = text.split("\n")
        top = first_row - 1 if first_row else len(lines) - 1 - _TOP_COMMENTS.sub("", text, count=1).count("\n")
        if max(map(len, lines)) > _LONGEST_LINE:
            raise ValueError(f"A row of {name} is over {_LONGEST_LINE:,} characters long.")
        if not (sample := list(filter(str.strip, lines[top:]))[:_MOST_LINES]):
            raise ValueError(
                f"{name} is empty" + (f" from row {first_row} on." if first_row else ", or holds only comments.")
            )
        try:
            self.separator = _sniff_separator(sample) if isinstance(file, io.TextIOWrapper) else ","
            # A hashtag may begin a row of data, so a mark alone makes no comment.
            kinds = [r"[#%]*(?: .*)?"] if lists_edges or self.separator == SPACES else []
            kinds += [] if self.separator == SPACES else [rf"[^{self.separator}\n]*"]
            self._joins_hours = self.separator == SPACES and bool(_DATE_THEN_HOUR.search(text))
            self._comment = re.compile(rf"^[#%](?:{'|'.join(kinds)})$", re.MULTILINE)
            rows = self._split([self._cleaned(line) + "\n" for line in lines[top:]])
            [comment] = self._split([lines[top - 1].lstrip("#% ") if top and not first_row else ""])
        except csv.Error as error:
            raise ValueError(f"Cannot read {name}: {error}") from None
        self.width = max(statistics.multimode(len(row) for row in rows if any(row[1:])), default=1)
        rows = rows[: len(rows) - _count_footnotes(rows, self.width)]
        is_header = all(map(names.is_usual, comment)) if self.separator == SPACES else _has_names(comment)
        if is_header and len(comment) == self.width and not _has_names(next(iter(rows), [])):
            rows, top = [comment, *rows], top - 1  # as SNAP and numpy write it
        if not first_row:
            # Words make columns too, when spaces part them.
            whole = [row if self.separator != SPACES or len(row) == self.width else [] for row in rows]
            n_titles = _count_title_rows(whole, self.width)
            rows, top = rows[n_titles:], top + n_titles
        self.title = "" if first_row else next(filter(None, (line.strip(",;\t| ") for line in lines[:top])), "")
        self.head, self.first_row = list(filter(any, rows)), top + 1
        if not self.head:
            raise ValueError(f"{name} is empty.")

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
