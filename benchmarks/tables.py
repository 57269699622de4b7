"""The table data sets of docs/results.md as graphs, from the folder that PROBGRAPH_DATA names."""

import os
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

import probgraph as pg
from probgraph._core.typing import Array

NAMES = ("hungary_chickenpox", "enernoc_daily", "germany_pm10", "pems_i405")


class Task(NamedTuple):
    training: list[pg.TemporalGraph]
    graphs: list[pg.TemporalGraph]  # scored from `start` on
    start: int


def _nearest(places: pd.DataFrame) -> pd.DataFrame:
    """Edges into each node from its 4 nearest."""
    nearest = KDTree(places).query(places, 5)[1]
    others = np.array([[other for other in row if other != node][:4] for node, row in enumerate(nearest)])
    return pd.DataFrame({"source": places.index[others.ravel()], "target": places.index.repeat(4)})


def carried_forward(x: Array, fill: float) -> Array:
    return pd.DataFrame(x).ffill().fillna(fill).to_numpy()


def neighbour_mean(graph: pg.TemporalGraph, x: Array) -> Array:
    """Of the values in `x` [T, N] that in-neighbours have at the same step; NaN if none has one."""
    links = np.zeros((graph.n_nodes,) * 2)
    np.add.at(links, tuple(graph.edges), 1)
    counts = ~np.isnan(x) @ links
    return np.nan_to_num(x) @ links / np.where(counts > 0, counts, np.nan)


def _read(name: str, file: str, **options: object) -> pd.DataFrame:
    return pd.read_csv(Path(os.environ["PROBGRAPH_DATA"]) / name / file, **options)


def flusight() -> tuple[list[pg.TemporalGraph], pg.TemporalGraph]:
    """Weekly influenza admissions as they were published on each date of 2023/24, and as finally revised."""
    read = partial(_read, "flusight", dtype={"location": str})
    places = read("locations.csv").set_index("location")
    edges = _nearest(places[["latitude", "longitude"]])

    def graph_of(table: pd.DataFrame) -> pg.TemporalGraph:
        graph = pg.TemporalGraph.from_frames(table, edges, time="date", node="location", features=["value"])
        return graph.replace(attributes=places[["population"]])

    return [graph_of(table) for _, table in read("as_published.csv.gz").groupby("as_of")], graph_of(read("final.csv"))


def load(name: str) -> Task:
    read, from_frames = partial(_read, name), pg.TemporalGraph.from_frames
    if name == "pems_i405":
        readings, edges = read("readings.csv"), _nearest(read("stations.csv", index_col="station")[["postmile_abs"]])
        days = [
            from_frames(day, edges, time="timestamp", node="station", features=["speed"])
            for _, day in readings.groupby(readings["timestamp"].str[:10])
        ]
        return Task(days[:-2], days[-2:], 0)
    if name == "hungary_chickenpox":
        cases = read("hungary_chickenpox.csv", parse_dates=["Date"], dayfirst=True)
        graph = from_frames(cases, read("hungary_county_edges.csv"), time="Date", source="name_1", target="name_2")
    elif name == "enernoc_daily":
        edges = _nearest(read("all_sites.csv", index_col="SITE_ID")[["LAT", "LNG"]])
        graph = from_frames(read("daily_kwh.csv"), edges, time="date", node="site_id", features=["kwh"])
    elif name == "beijing_pm25":
        edges = _nearest(read("stations.csv", dtype={"sensor_id": str}).set_index("sensor_id"))
        graph = from_frames(read("pm25.csv", parse_dates=["datetime"]), edges, time="datetime")
    elif name == "montevideo_bus":
        graph = from_frames(read("boardings.csv"), read("routes.csv", dtype=str), time="time")
    else:
        graph = from_frames(read("pm10.csv"), _nearest(read("stations.csv", index_col="station")), time="date")
    start = int(0.9 * len(graph))
    return Task([graph[:start]], [graph], start)
