"""The DIAN paper's preparation of energy and traffic data, applied to smaller cuts of the same public sources.

Each function gives training, validation and test examples. A node and its neighbours lie in one of the three only.
"""

import numpy as np
import pandas as pd

from probgraph.data.coordinates import nearest_edges, on_sphere
from probgraph.data.graph import TemporalGraph
from probgraph.datasets import table_path

_SHARES = np.array([0.54, 0.77])  # where the paper's energy examples are cut
_DAYS_PER_EXAMPLE = 16
_STEPS_PER_HOUR = 6


def energy() -> list[list[TemporalGraph]]:
    """The next day's softplus of kWh per square foot, from that, the industry and the weekday; 4 neighbours."""
    sites = pd.read_csv(table_path("enernoc_daily/all_sites.csv"), index_col="SITE_ID")
    readings = pd.read_csv(table_path("enernoc_daily/daily_kwh.csv"), parse_dates=["date"])
    kwh = readings.pivot_table("kwh", "date", "site_id").asfreq("D").reindex(columns=sites.index)
    load = np.log1p(np.exp((kwh.where(kwh > 0) / sites["SQ_FT"]).to_numpy()))[..., None]
    weekday, industry = (
        np.eye(7)[pd.DatetimeIndex(kwh.index).weekday, None],
        pd.get_dummies(sites["INDUSTRY"]).to_numpy(),
    )
    x = np.concatenate([load, *(part + np.zeros(load.shape) for part in (weekday, industry))], 2)
    places, groups = on_sphere(sites["LAT"].to_numpy(), sites["LNG"].to_numpy()), []
    for chosen in np.split(np.random.default_rng(0).permutation(len(sites)), (_SHARES * len(sites)).astype(int)):
        graph = TemporalGraph(x[:-1, chosen], nearest_edges(places[chosen], 4), y=load[1:, chosen])
        ends = range(_DAYS_PER_EXAMPLE, len(graph) + 1, _DAYS_PER_EXAMPLE)
        groups.append([graph[end - _DAYS_PER_EXAMPLE : end] for end in ends])
    return groups


def traffic() -> list[list[TemporalGraph]]:
    """Cars per 10 minutes an hour ahead, from log(1 + x / 10) of flow and speed; up to 6 neighbours; a day each."""
    postmiles = pd.read_csv(table_path("pems_i405/stations.csv"), index_col="station")["postmile_abs"].sort_values()
    readings = pd.read_csv(table_path("pems_i405/readings.csv"), parse_dates=["timestamp"])
    readings = readings.assign(time=readings["timestamp"].dt.floor("10min"), flow=2 * readings["flow"])
    readings.loc[readings["pct_observed"] == 0, ["flow", "speed"]] = np.nan  # the source imputed these
    means = readings.groupby(["time", "station"])[["flow", "speed"]].mean().reset_index()
    days = [TemporalGraph.from_frames(day, node="station") for _, day in means.groupby(means["time"].dt.date)]
    groups = []
    for chosen in np.split(np.arange(len(postmiles)), (_SHARES * len(postmiles)).round().astype(int)):
        edges = nearest_edges(postmiles.to_numpy()[chosen, None], 6)
        values = [day.x[:, day.nodes.get_indexer(postmiles.index[chosen])] for day in days]
        groups.append(
            [TemporalGraph(np.log1p(x[:-_STEPS_PER_HOUR] / 10), edges, y=x[_STEPS_PER_HOUR:, :, :1]) for x in values]
        )
    return groups
