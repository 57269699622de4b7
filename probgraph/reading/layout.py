"""Where each value of a graph stood in the user's table, for writing that table back."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

if TYPE_CHECKING:
    from probgraph.reading.tables import Table


class Layout(NamedTuple):
    """A long table has columns of both times and nodes. A wide one lacks one kind, and has those across its top."""

    table: "Table"
    rows: pd.Index  # the rows' numbers in `table`
    time_columns: Sequence[str]
    node_columns: Sequence[str]
    value_columns: Sequence[str]
    times: pd.Index  # of each row, or else of each value column: that of its step
    nodes: pd.Index  # of each row, or else of each value column


@dataclass
class TracedFile:
    """A path that `read` takes like any other, and on which it leaves the layout that it found."""

    path: Path
    layout: Layout | None = None

    def __fspath__(self) -> str:
        return str(self.path)

    __str__ = __fspath__
