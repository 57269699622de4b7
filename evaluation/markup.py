"""Paragraphs and tables as plain text, HTML, Markdown and LaTeX. In each, a user's labels stay text."""

import html
import re
import textwrap
from collections.abc import Callable
from typing import NamedTuple

_LINE_LENGTH = 120
_LATEX_WIDTH, _LATEX_GAP = 78, 3  # in small characters: of an article's line, and between columns
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    # After the end of a row, these three would be read as its options.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
} | {mark: "\\" + mark for mark in "&%$#_{}"}


class Table(NamedTuple):
    rows: list[list[str]]  # the headings first
    is_numeric: list[bool]  # for each column, whether it is aligned to the right

    def padded(self, escape: Callable[[str], str]) -> list[list[str]]:
        """The escaped rows, with each column of one width."""
        rows = [list(map(escape, row)) for row in self.rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        layout = list(zip(widths, self.is_numeric, strict=True))
        return [
            [
                cell.rjust(width) if right else cell.ljust(width)
                for cell, (width, right) in zip(row, layout, strict=True)
            ]
            for row in rows
        ]


class Heading(NamedTuple):
    text: str


Block = Heading | Table | str


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())


def as_text(block: Block) -> str:
    if isinstance(block, Table):
        return "\n".join("  ".join(row).rstrip() for row in block.padded(_one_line))
    return block.text if isinstance(block, Heading) else textwrap.fill(block, _LINE_LENGTH)


def as_html(block: Block) -> str:
    if isinstance(block, Heading):
        return f"<h1>{html.escape(block.text)}</h1>"
    if isinstance(block, str):
        return f"<p>{html.escape(block)}</p>"
    classes, lines = [' class="number"' if right else "" for right in block.is_numeric], []
    for number, row in enumerate(block.rows):
        tag = "td" if number else "th"
        cells = (f"<{tag}{kind}>{html.escape(cell)}</{tag}>" for cell, kind in zip(row, classes, strict=True))
        lines.append(f"<tr>{''.join(cells)}</tr>")
    return "\n".join(["<div><table>", *lines, "</table></div>"])


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|#$&~@]|:(?=//)", r"\\\g<0>", _one_line(text))


def as_markdown(block: Block) -> str:
    if isinstance(block, Heading):
        return f"# {_markdown_text(block.text)}"
    if isinstance(block, str):
        return _markdown_text(block)
    headings, *rows = block.padded(_markdown_text)
    rule = ["---:" if right else "---" for right in block.is_numeric]
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, rule, *rows))


def _latex_text(text: str) -> str:
    return _one_line(text).translate(str.maketrans(_LATEX))


def _narrow_parts(table: Table) -> list[Table]:
    """Tables that each fit a page's width. All begin with the columns that name a row: up to the first of text."""
    widths = [max(map(len, column)) + _LATEX_GAP for column in zip(*table.rows, strict=True)]
    naming = list(range(table.is_numeric.index(False) + 1))
    parts = [naming.copy()]
    for column in range(len(naming), len(widths)):
        if parts[-1] != naming and sum(widths[own] for own in [*parts[-1], column]) > _LATEX_WIDTH:
            parts.append(naming.copy())
        parts[-1].append(column)
    return [
        Table([[row[i] for i in part] for row in table.rows], [table.is_numeric[i] for i in part]) for part in parts
    ]


def _tabular(table: Table) -> str:
    headings, *rows = (" & ".join(row) + r" \\" for row in table.padded(_latex_text))
    columns = "".join("r" if right else "l" for right in table.is_numeric)
    opening = rf"\begin{{flushleft}}\footnotesize\begin{{tabular}}{{{columns}}}"
    return "\n".join([opening, r"\hline", headings, r"\hline", *rows, r"\hline", r"\end{tabular}\end{flushleft}"])


def as_latex(block: Block) -> str:
    """It needs no package."""
    if isinstance(block, Heading):
        return rf"\subsection*{{{_latex_text(block.text)}}}"
    if isinstance(block, str):
        return _latex_text(block)
    return "\n\n".join(map(_tabular, _narrow_parts(block)))
