"""The rows of a table in text, less its comments, title and footnotes.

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
from contextlib import AbstractContextManager, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

from probgraph.reading import names, parsing

SPACES = " "  # as a separator, any run of spaces and tabs
_BLOCK, _LONGEST_LINE = 1 << 18, 1 << 23  # characters
_FEWEST_LINES, _MOST_LINES = 10, 200  # that are sniffed, or searched for footnotes
_TOP_COMMENTS = re.compile(r"\ufeff?(?:(?:[#%]+(?:[ \t].*)?|sep=.)?\n)*")
_SPACED_NUMBERS = re.compile(r"(?=.*\d +\d)[\d\s.eE+-]*")  # KONECT has both spaces and tabs in a row
_DATE_THEN_HOUR = re.compile(r"(\d{4}-\d\d-\d\d) (?=\d\d:\d\d)")
_LABELLED_NOTE = re.compile(r"[^\W\d][\w ]*:(\s|$)")  # "Source: ..."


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


class _Blocks(io.TextIOBase):
    """Blocks of text as a file, which is what pandas reads."""

    def __init__(self, blocks: Iterator[str]) -> None:
        self._blocks = blocks

    def read(self, size: int | None = -1) -> str:
        return next(self._blocks, "")


class TextRows:
    """`head` holds the first rows below any title, and `first_row` the number of the first. `open` gives all the text.

    With `lists_edges`, a whole row after "# " is an edge that was commented out. Otherwise it is data, such as the
    series "% positive".
    """

    def __init__(
        self, opener: Callable[[], AbstractContextManager[IO[str]]], name: str, lists_edges: bool, separator: str | None
    ) -> None:
        self._open, self.name = opener, name
        self.first_footnote: str | None = None
        with opener() as file:
            text = self._next_block(file)
            while text.count("\n") < _FEWEST_LINES and (more := self._next_block(file)):
                text += more
        body = _TOP_COMMENTS.sub("", text, count=1)
        comments = text[: len(text) - len(body)]
        if not (sample := list(filter(str.strip, body.split("\n")))[:_MOST_LINES]):
            raise ValueError(f"{name} is empty, or holds only comments.")
        try:
            self.separator = separator or _sniff_separator(sample)
            # A hashtag may begin a row of data, so a mark alone makes no comment.
            kinds = [r"[#%]*(?: .*)?"] if lists_edges or self.separator == SPACES else []
            kinds += [] if self.separator == SPACES else [rf"[^{self.separator}\n]*"]
            self._comment = re.compile(rf"^[#%](?:{'|'.join(kinds)})$", re.MULTILINE)
            self._joins_hours = self.separator == SPACES and bool(_DATE_THEN_HOUR.search(body))
            rows = self._split(self._cleaned(body).split("\n"))
        except csv.Error as error:
            raise ValueError(f"Cannot read {name}: {error}") from None
        self.width = max(statistics.multimode(len(row) for row in rows if any(row[1:])), default=1)
        rows = rows[: len(rows) - self._count_footnotes(rows)]
        top = self._count_title_rows(rows)
        self.has_title = any(map(any, rows[:top])) or bool(comments.strip("\ufeff\n"))
        self.first_row = comments.count("\n") + top + 1  # as a spreadsheet numbers them
        self.head = [row for row in rows[top:] if any(row)]
        if not self.head:
            raise ValueError(f"{name} is empty, or holds only comments.")
        [header] = self._split([comments.rstrip().rpartition("\n")[2].lstrip("\ufeff#% ")])
        if (
            len(header) == self.width
            and all(map(names.is_usual, header))
            and not any(map(names.is_usual, self.head[0]))
        ):
            self.head, self.first_row = [header, *self.head], self.first_row - 1  # SNAP's header is a comment

    def _next_block(self, file: IO[str]) -> str:
        """In whole lines."""
        block = file.read(_BLOCK) + file.readline(_LONGEST_LINE)
        if len(block) == _BLOCK + _LONGEST_LINE:
            raise ValueError(f"A row of {self.name} is over {_LONGEST_LINE:,} characters long.")
        return block

    def _split(self, lines: list[str]) -> list[list[str]]:
        if self.separator == SPACES:
            lines = [line.replace("\t", " ").strip() for line in lines]
        rows = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        return [[cell.strip() for cell in row] for row in rows]

    def _cleaned(self, text: str) -> str:
        """Comments become empty lines, so that rows keep their numbers. A date and its hour become one cell."""
        text = _DATE_THEN_HOUR.sub(r"\1T", text) if self._joins_hours else text
        return self._comment.sub("", text) if "#" in text or "%" in text else text

    def _count_title_rows(self, rows: list[list[str]]) -> int:
        """A title does not reach the table's last column. If it is padded to that width, it has a cell or two."""
        whole = [row for row in rows if len(row) == self.width]
        last = max((place for row in whole for place, cell in enumerate(row) if cell), default=0)
        for number, (row, below) in enumerate(pairwise([*rows, []])):
            if self.separator == SPACES:
                is_title = len(row) != self.width
            else:
                is_short_header = (
                    any(row[1:]) and any(map(names.is_usual, row)) and any(map(parsing.is_number, below[1:]))
                )
                is_full = any(row[last:]) or (len(row) == self.width and sum(map(bool, row)) > 2)
                is_title = not (is_full or is_short_header)
            if not is_title:
                return number
        return 0

    def _count_footnotes(self, rows: list[list[str]]) -> int:
        """The last rows hold one text each, from an empty row, a short one, or one such as "Source: ..." on."""
        count = 0
        for position, row in enumerate(reversed(rows[-_MOST_LINES:] if self.width > 1 else []), 1):
            is_labelled = any(row) and _LABELLED_NOTE.match(row[0]) and sum(map(bool, row)) < max(self.width, 3)
            if any(row[1:]) and not is_labelled:
                break
            if is_labelled or len(row) < self.width or not any(row):
                count = position
        return count

    def _blocks(self, file: IO[str]) -> Iterator[str]:
        block = self._next_block(file).removeprefix("\ufeff")
        while len(ahead := self._next_block(file)) >= _BLOCK:
            yield self._cleaned(block)
            block = ahead
        lines = self._cleaned(block + ahead).rstrip("\n").split("\n")
        last_rows = [self._split([line[: csv.field_size_limit()]])[0] for line in lines[-_MOST_LINES:]]
        end = len(lines) - self._count_footnotes(last_rows)
        self.first_footnote = next((line for line in lines[end:] if line.strip(self.separator + " ")), None)
        yield "\n".join(lines[:end]) + "\n"

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The text for a parser, less its comments and footnotes. Once it is read, `first_footnote` is known."""
        with self._open() as file:
            yield _Blocks(self._blocks(file))
