"""The rows of a table in text, less its comments, title and footnotes."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import IO, Any

import numpy as np

from probgraph.reading import files, names, parsing

_SAMPLE_CHARACTERS, _FEWEST_LINES, _SNIFFED_LINES = 100_000, 30, 200
_BLOCK, _LONGEST_LINE = 1 << 18, 1 << 23  # characters
_MOST_FOOTNOTES, _LONGEST_NOTE = 200, 100_000
_MARKED_LINE = re.compile(r"^[#%].*", re.MULTILINE)
_COMMENT_MARK = re.compile(r"[#%]+(\s|$)")
_DATE_THEN_HOUR = re.compile(r"(\d{4}-\d\d-\d\d) (?=\d\d:\d\d)")
_LABELLED_NOTE = re.compile(r"[^\W\d][\w ]*:\s")  # "Source: ..."


class _Rewritten(io.TextIOBase):
    """A text file that passes through `change` in whole lines, and whose end also passes through `change_end`."""

    def __init__(self, file: IO[str], change: Callable[[str], str], change_end: Callable[[str], str]) -> None:
        self._file, self._change, self._change_end = file, change, change_end
        self._ahead = self._block()

    def _block(self) -> str:
        return self._file.read(_BLOCK) + self._file.readline(_LONGEST_LINE)

    def read(self, size: int | None = -1) -> str:
        """A block, of whatever size."""
        block, self._ahead = self._ahead, self._block()
        if len(self._ahead) == _BLOCK + _LONGEST_LINE:
            raise ValueError(f"A row is over {_LONGEST_LINE:,} characters long.")
        if len(self._ahead) >= _BLOCK:
            return self._change(block)
        end, self._ahead = block + self._ahead, ""
        return self._change_end(self._change(end))


class TextRows:
    """`head` holds the first rows, from the header on if there is one. `open` gives them all.

    With `lists_edges`, a whole row after "# " is an edge that was commented out. Otherwise it is data, such as the
    series "% positive".
    """

    def __init__(
        self, opener: Callable[[], AbstractContextManager[IO[str]]], name: str, lists_edges: bool, separator: str | None
    ) -> None:
        self._open, self.name, self._lists_edges = opener, name, lists_edges
        self.first_footnote: str | None = None  # known once all is read
        lines = self._first_lines()
        unmarked = [line for line in lines if line.strip() and not _MARKED_LINE.match(line)]
        if not (sample := unmarked or [line for line in lines if line.strip()]):
            raise ValueError(f"{name} is empty.")
        try:
            self.separator = separator or files.find_separator(sample[:_SNIFFED_LINES])
            self._joins_hours = self.separator == files.SPACES and any(map(_DATE_THEN_HOUR.search, sample))
            self.width = self._usual_width(self._split(sample))
            self._find_head(lines)
        except (csv.Error, ValueError) as error:
            raise ValueError(f"Cannot read {name}: {str(error).removesuffix('.')}") from None

    def _first_lines(self) -> list[str]:
        lines: list[str] = []
        size = n_unmarked = 0
        with self._open() as file:
            while (size < _SAMPLE_CHARACTERS or n_unmarked < _FEWEST_LINES) and (line := file.readline(_LONGEST_LINE)):
                if len(line) == _LONGEST_LINE:
                    raise ValueError(f"Row {len(lines) + 1} of {self.name} is over {_LONGEST_LINE:,} characters long.")
                lines.append(line if lines else line.removeprefix("\ufeff"))
                size += len(line)
                n_unmarked += len(lines) > _SAMPLE_CHARACTERS or not _MARKED_LINE.match(line)
        return lines

    def _split(self, lines: list[str]) -> list[list[str]]:
        if self.separator == files.SPACES:
            lines = [self._with_whole_times(line).replace("\t", " ").strip() for line in lines]
        rows = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        return [[cell.strip() for cell in row] for row in rows]

    def _with_whole_times(self, text: str) -> str:
        """Where spaces part the columns, the one between a date and its hour must not."""
        return _DATE_THEN_HOUR.sub(r"\1T", text) if self._joins_hours else text

    @staticmethod
    def _usual_width(rows: list[list[str]]) -> int:
        """Of the rows with a number, if there are any: titles and notes may outnumber a short table's rows."""
        with_numbers = [row for row in rows[:_MOST_FOOTNOTES] if any(map(parsing.is_number, row[1:]))]
        counts = np.bincount([len(row) for row in with_numbers or rows])
        return int(np.flatnonzero(counts == counts.max())[-1])

    def _is_comment(self, line: str, is_at_top: bool = False) -> bool:
        """A hashtag may begin a row of data, so a mark alone makes no comment."""
        if not _MARKED_LINE.match(line):
            return False
        if _COMMENT_MARK.match(line) and (is_at_top or self._lists_edges or self.separator == files.SPACES):
            return True
        return len(self._split([line])[0]) != self.width

    def _without_comments(self, text: str) -> str:
        """They become empty lines, so that rows keep their numbers."""
        text = self._with_whole_times(text.removeprefix("\ufeff"))
        if "#" not in text and "%" not in text:
            return text
        return _MARKED_LINE.sub(lambda found: "" if self._is_comment(found[0]) else found[0], text)

    def _find_head(self, lines: list[str]) -> None:
        top = next((n for n, line in enumerate(lines) if line.strip() and not self._is_comment(line, True)), len(lines))
        self.comments = [line.strip() for line in lines[:top] if line.strip()]
        rows = self._split(["\n"] * top + ["\n" if self._is_comment(line) else line for line in lines[top:]])
        rows = rows[: len(rows) - self._count_footnotes(rows)]
        filled = [{place for place, cell in enumerate(row) if cell} for row in rows]
        used = set().union(*(places for places, row in zip(filled, rows, strict=True) if len(row) == self.width))
        # A title leaves columns empty. So may data, but a header only its first.
        is_data = [any(map(parsing.is_number, row[1:])) and len(row) == self.width for row in rows[:_MOST_FOOTNOTES]]
        is_full = [len(places) >= min(2, len(used)) and places | {0} >= used for places in filled]
        first = next((n for n, row in enumerate(rows) if is_full[n] and row and row[0] != "sep="), None)
        first_data = is_data.index(True) if any(is_data) else None
        if first is None or (first_data is not None and first > first_data and len(filled[first_data]) > 2):
            first = next((n for n, places in enumerate(filled) if len(places) > 1), top)
        elif first == first_data and (above := [n for n in range(first) if len(filled[n]) > 1]):
            first = above[-1] if any(map(names.is_usual, rows[above[-1]])) else first  # a header that is too short
        self.n_title_rows = sum(map(bool, filled[:first]))
        self.first_row = first + 1  # as a spreadsheet numbers them
        self.head = [row for row in rows[first:] if any(row)]
        if header := self._commented_header():
            self.head, self.first_row = [header, *self.head], first
        if not self.head:
            raise ValueError("it holds only comments")

    def _commented_header(self) -> list[str] | None:
        """The last comment at the top, if it names the columns."""
        for comment in self.comments[-1:]:
            text = comment.lstrip("#%")
            for cells in self._split([text.strip(), comment]):
                n_usual, fewest = sum(map(names.is_usual, cells)), 2 if self.separator == files.SPACES else 1
                is_needed = not self.head or sum(map(names.is_usual, self.head[0])) < n_usual
                if len(cells) == self.width and n_usual >= fewest and is_needed:
                    return cells
        return None

    def _count_footnotes(self, rows: list[list[str]]) -> int:
        """How many of the last rows are notes under the table: from the first in prose, all hold one text."""
        count = 0
        for position, row in enumerate(reversed(rows[-_MOST_FOOTNOTES:] if self.width > 1 else []), 1):
            first = next(iter(row), "")
            is_labelled = bool(_LABELLED_NOTE.match(first + " ")) and sum(map(bool, row)) < max(self.width, 3)
            if any(row[1:]) and not is_labelled:
                break
            fewest_words = 3 if len(row) < self.width else 5  # a whole row may be a node with no values
            if is_labelled or len(re.findall(r"[^\W\d]{2,}", first)) >= fewest_words or re.match(r"[`*(\[]", first):
                count = position
        return count

    def _without_footnotes(self, end: str) -> str:
        """`end` is the last of the text."""
        lines = end.rstrip().split("\n")
        last_rows = [self._split([line[:_LONGEST_NOTE]])[0] for line in lines[-_MOST_FOOTNOTES:]]
        if count := self._count_footnotes(last_rows):
            self.first_footnote = lines[-count]
        return "\n".join(lines[:-count]) + "\n" if count else end

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The text for a parser, less its comments and footnotes."""
        with self._open() as file:
            yield _Rewritten(file, self._without_comments, self._without_footnotes)
