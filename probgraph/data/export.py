"""Writing results with their node labels and times."""

import itertools
import math
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from probgraph._core.atomic import destination, replace_atomically
from probgraph._core.typing import Array, StrPath
from probgraph.data.graph import TemporalGraph

TABLES = (".csv", ".parquet")
RESULTS = (".npz", ".npy", *TABLES)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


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


def inert(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from running text as a formula."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def to_frame(values: Array, graph: TemporalGraph, name: str = "value") -> pd.DataFrame:
    """Label a result with its graph's times and nodes.

    Parameters
    ----------
    values : ndarray of shape [T, N] or [T, N, D]
        A result for each step and node, such as scores or embeddings.
    graph : TemporalGraph
        The graph that it belongs to.
    name : str, default "value"
        The name of the column of values. With D of them, they are `name_0`, `name_1` and so on.

    Returns
    -------
    pandas.DataFrame
        T * N rows in time order, with the columns `time`, `node` and those of the values.

    Examples
    --------
    >>> graph = pg.TemporalGraph(np.zeros((1, 2)), nodes=["a", "b"])
    >>> pg.to_frame(np.array([[0.5, 2.0]]), graph, "score")
       time node  score
    0     0    a    0.5
    1     0    b    2.0
    """
    if values.shape[:2] != graph.x.shape[:2]:
        raise ValueError(
            f"The graph has {list(graph.x.shape[:2])} steps and nodes, but the values {list(values.shape[:2])}."
        )
    table = _named_columns(values.reshape(graph.present.size, -1), name, is_single=values.ndim == 2)
    table.insert(0, "time", graph.times.repeat(graph.n_nodes))
    table.insert(1, "node", graph.nodes[np.tile(np.arange(graph.n_nodes), len(graph))])
    return table


def _named_columns(rows: Array, name: str, *, is_single: bool) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=[name] if is_single else [f"{name}_{column}" for column in range(rows.shape[1])])


def writable(table: pd.DataFrame, as_csv: bool) -> pd.DataFrame:
    """With labels as plain text, and for a CSV dates too."""
    table = table.copy(deep=False)
    for name, column in list(table.items()):
        if column.dtype.kind == "O" or (as_csv and column.dtype.kind == "M"):
            codes, labels = column.factorize()  # so that each distinct label is formatted once
            texts = [inert(text) if as_csv else text for text in pd.Index(labels).astype(str).tolist()]
            by_code = np.array([*texts, None], object)  # a missing label has the code -1
            table[name] = pd.Series(by_code[codes], table.index, object)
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
            relation = connection.from_df(writable(table, as_csv))
            for index, part in enumerate(more):
                if index == 0:
                    relation.create("rows")
                    relation = connection.table("rows")
                connection.from_df(writable(part, as_csv)).insert_into("rows")
            write = relation.write_csv if as_csv else relation.write_parquet
            write(str(partial), use_tmp_file=False)
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise OSError(f"Cannot write {path}: {error}") from error


def write_result(
    path: StrPath, name: str, parts: Iterable[tuple[TemporalGraph, Array]], graphs: Sequence[TemporalGraph]
) -> tuple[int, ...]:
    """Write a result in the format that the suffix names, a part at a time, and return its whole shape.

    Each of `parts` is a slice of a graph with its rows [t, N, ...] of the result. Together they cover `graphs`.
    """
    suffix = check_suffix(path, RESULTS)
    parts = iter(parts)
    first_graph, first_rows = next(parts)
    shape = (sum(map(len, graphs)), *first_rows.shape[1:])
    if suffix in TABLES:
        later_tables = (to_frame(rows, graph, name) for graph, rows in parts)
        write_table(path, to_frame(first_rows, first_graph, name), later_tables)
        return shape

    n_bytes = math.prod(shape) * first_rows.itemsize
    if n_bytes > shutil.disk_usage(destination(path).parent).free:
        raise OSError(f"Cannot write {path}: it would take {n_bytes / 1e9:,.1f} GB, more than the disk has free.")
    blocks = itertools.chain([first_rows], (rows for _, rows in parts))
    with replace_atomically(path) as partial:
        if suffix == ".npy":
            with partial.open("wb") as file:
                _write_npy(file, shape, first_rows.dtype, blocks)
        else:
            times = graphs[0].times.append([graph.times for graph in graphs[1:]])
            np.savez(partial, times=_plain(times), nodes=_plain(graphs[0].nodes))
            with zipfile.ZipFile(partial, "a") as archive, archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write_npy(member, shape, first_rows.dtype, blocks)
    return shape


def write_labelled(path: StrPath, name: str, values: Array, axis: str, labels: pd.Index) -> None:
    """Write `values` [M] or [M, D] that run along one axis, "time" or "node", in the format that the suffix names."""
    if (suffix := check_suffix(path, RESULTS)) in TABLES:
        table = _named_columns(values.reshape(len(values), -1), name, is_single=values.ndim == 1)
        table.insert(0, axis, labels)
        write_table(path, table)
        return
    with replace_atomically(path) as partial:
        if suffix == ".npy":
            np.save(partial, values)
        else:
            arrays: dict[str, Any] = {name: values, f"{axis}s": _plain(labels)}
            np.savez(partial, **arrays)


def _write_npy(file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[np.generic], blocks: Iterable[Array]) -> None:
    """`np.save` for an array that arrives in blocks of rows."""
    np.lib.format.write_array_header_2_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    for block in blocks:
        file.write(np.ascontiguousarray(block).data.cast("B"))
