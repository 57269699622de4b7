"""Ten million rows of values, and ten million events, become a graph, beside pandas with no checks."""

import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb
import pandas as pd
from report import peak_megabytes, print_header, print_row

import probgraph as pg

ROWS = """SELECT DATE '2020-01-01' + (i // 10000)::INT AS date, 'site-' || i % 10000 AS site,
round(100 * random(), 3) AS kwh FROM range(10000000) AS rows(i)"""
EVENTS = """SELECT 'user-' || (199999 * random())::INT AS source, 'user-' || (199999 * random())::INT AS target,
1577836800 + (8639999 * random())::INT AS time FROM range(10000000)"""


def pivot(path: Path) -> pd.DataFrame:
    table = pd.read_csv(path, parse_dates=["date"], dtype={"site": str})
    return table.pivot(index="date", columns="site", values="kwh")


def count_pairs(path: Path) -> pd.Series:
    table = pd.read_csv(path)
    return table.groupby([table["time"] // 86_400, "source", "target"]).size()


def measure(name: str, read: Callable[[], object]) -> None:
    start = time.process_time()
    peak = peak_megabytes(read)[1]
    print_row(name, f"{time.process_time() - start:.1f}", f"{peak:.0f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", pg.reading.ReadingNote)
    print_header("10,000,000 rows", "Reader", "CPU seconds", "Peak resident MB")
    with tempfile.TemporaryDirectory() as folder:
        csv, parquet, events = (Path(folder) / name for name in ("long.csv", "long.parquet", "events.csv"))
        duckdb.sql(ROWS).write_csv(str(csv))
        duckdb.sql(ROWS).write_parquet(str(parquet))
        duckdb.sql(EVENTS).write_csv(str(events))
        measure("Values, pg.read, CSV", partial(pg.read, csv))
        measure("Values, pg.read, Parquet", partial(pg.read, parquet))
        measure("Values, pandas", partial(pivot, csv))
        measure("Events, pg.read", partial(pg.read, edges=events, step="1D"))
        measure("Events, pandas", partial(count_pairs, events))
