"""Writing results with their node labels and times."""

import itertools
import math
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probgraph._core.atomic import destination, replace_atomically
from probgraph._core.typing import Array, StrPath
from probgraph.data.graph import TemporalGraph

TABLES = (".csv", ".parquet")
RESULTS = (".npz", ".npy", *TABLES)


def check_suffix(path: StrPath, allowed: Sequence[str]) -> str:
    """The suffix, if the file can be written and has one of those."""
    destination(path)
    if (suffix := Path(path).suffix.lower()) not in allowed:
        raise ValueError(f"Cannot tell which format {path} should have: end its name in one of {', '.join(allowed)}.")
    return suffix


def _plain(labels: pd.Index) -> Array:
    """Without Python objects, which NumPy would pickle."""
    array = labels.to_numpy()
    return array.astype(str) if array.dtype == object else array


def _inert(label: Any) -> Any:
    """A leading apostrophe stops a spreadsheet from running text as a formula."""
    return f"'{label}" if isinstance(label, str) and label.startswith(tuple("=+-@\t\r")) else label


def to_frame(values: Array, graph: TemporalGraph, name: str = "value") -> pd.DataFrame:
    """A result [T, N] or [T, N, D] as one row per time and node."""
    if values.shape[:2] != graph.x.shape[:2]:
        raise ValueError(
            f"The graph has {list(graph.x.shape[:2])} steps and nodes, but the values {list(values.shape[:2])}."
        )
    columns = [name] if values.ndim == 2 else [f"{name}_{column}" for column in range(values.shape[2])]
    table = pd.DataFrame(values.reshape(-1, len(columns)), columns=columns)
    table.insert(0, "time", graph.times.repeat(graph.n_nodes))
    table.insert(1, "node", graph.nodes[np.tile(np.arange(graph.n_nodes), len(graph))])
    return table


def _writable(table: pd.DataFrame, as_csv: bool) -> pd.DataFrame:
    table = table.copy(deep=False)
    for name, column in list(table.items()):
        if column.dtype.kind == "O" or (as_csv and column.dtype.kind == "M"):
            codes, labels = column.factorize()
            texts = [_inert(text) if as_csv else text for text in pd.Index(labels).astype(str).tolist()]
            table[name] = pd.Series(np.array([*texts, None], object)[codes], table.index, object)
    return table


def write_table(path: StrPath, table: pd.DataFrame, more: Iterable[pd.DataFrame] = ()) -> None:
    """As CSV or Parquet, by the suffix. The rows of `more` follow; they gather on disk, not in memory."""
    import duckdb

    as_csv = check_suffix(path, TABLES) == ".csv"
    try:
        with (
            replace_atomically(path) as partial,
            tempfile.TemporaryDirectory() as folder,
            duckdb.connect(Path(folder) / "rows.duckdb", config={"memory_limit": "2GB"}) as connection,
        ):
            relation = connection.from_df(_writable(table, as_csv))
            for index, part in enumerate(more):
                if not index:
                    relation.create("rows")
                    relation = connection.table("rows")
                connection.from_df(_writable(part, as_csv)).insert_into("rows")
            (relation.write_csv if as_csv else relation.write_parquet)(str(partial), use_tmp_file=False)
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise OSError(f"Cannot write {path}: {error}") from error


def write_result(
    path: StrPath, name: str, parts: Iterable[tuple[TemporalGraph, Array]], graphs: Sequence[TemporalGraph]
) -> tuple[int, ...]:
    """Write the `parts` that cover `graphs`, a slice and its rows at a time, in the format that the suffix names."""
    suffix, parts = check_suffix(path, RESULTS), iter(parts)
    first_graph, first = next(parts)
    shape = sum(map(len, graphs)), *first.shape[1:]
    if (size := math.prod(shape) * first.itemsize) > shutil.disk_usage(
        destination(path).parent
    ).free and suffix not in TABLES:
        raise OSError(f"Cannot write {path}: it would take {size / 1e9:,.1f} GB, more than the disk has free.")
    if suffix in TABLES:
        write_table(path, to_frame(first, first_graph, name), (to_frame(rows, graph, name) for graph, rows in parts))
        return shape
    with replace_atomically(path) as partial, ExitStack() as opened:
        if suffix == ".npz":
            times = graphs[0].times.append([graph.times for graph in graphs[1:]])
            np.savez(partial, times=_plain(times), nodes=_plain(graphs[0].nodes))
            archive = opened.enter_context(zipfile.ZipFile(partial, "a"))
        file = opened.enter_context(
            archive.open(f"{name}.npy", "w", force_zip64=True) if suffix == ".npz" else partial.open("wb")
        )
        np.lib.format.write_array_header_2_0(file, {"descr": first.dtype.str, "fortran_order": False, "shape": shape})
        for rows in itertools.chain([first], (rows for _, rows in parts)):
            file.write(np.ascontiguousarray(rows).data.cast("B"))
    return shape
