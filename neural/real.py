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
_ENERGY_NEIGHBOURS, _TRAFFIC_NEIGHBOURS = 4, 6
STEPS_PER_HOUR = 6  # of traffic
_READINGS_PER_STEP = 2  # the source counts cars per 5 minutes


def energy() -> list[list[TemporalGraph]]:
    """Prepare `enernoc_daily`, from the folder that PROBGRAPH_DATA names.

    Returns
    -------
    list of three lists of TemporalGraph
        Training, validation and test examples of 16 days. x is the softplus of kWh per square foot, then the weekday
        and the industry, both one-hot. y is the next day's first feature. Each site hears its 4 nearest.

    Examples
    --------
    >>> from probgraph.neural import real
    >>> graph, split = pg.evaluation.graph_split(*real.energy())  # doctest: +SKIP
    """
    sites = pd.read_csv(table_path("enernoc_daily/all_sites.csv"), index_col="SITE_ID")
    readings = pd.read_csv(table_path("enernoc_daily/daily_kwh.csv"), parse_dates=["date"])
    kwh = readings.pivot_table("kwh", "date", "site_id").asfreq("D").reindex(columns=sites.index)
    per_area = (kwh.where(kwh > 0) / sites["SQ_FT"]).to_numpy()
    load = np.log1p(np.exp(per_area))[..., None]
    weekday = np.eye(7)[pd.DatetimeIndex(kwh.index).day_of_week, None]  # [T, 1, 7]
    industry = pd.get_dummies(sites["INDUSTRY"]).to_numpy()  # [N, industries]
    one_hots = [np.broadcast_to(part, (*per_area.shape, part.shape[-1])) for part in (weekday, industry)]
    x = np.concatenate([load, *one_hots], 2)
    places = on_sphere(sites["LAT"].to_numpy(), sites["LNG"].to_numpy())
    shuffled = np.random.default_rng(0).permutation(len(sites))
    groups = []
    for chosen in np.split(shuffled, (_SHARES * len(sites)).astype(int)):
        graph = TemporalGraph(x[:-1, chosen], nearest_edges(places[chosen], _ENERGY_NEIGHBOURS), y=load[1:, chosen])
        ends = range(_DAYS_PER_EXAMPLE, len(graph) + 1, _DAYS_PER_EXAMPLE)
        groups.append([graph[end - _DAYS_PER_EXAMPLE : end] for end in ends])
    return groups


def traffic() -> list[list[TemporalGraph]]:
    """Prepare `pems_i405`, from the folder that PROBGRAPH_DATA names.

    Returns
    -------
    list of three lists of TemporalGraph
        Training, validation and test examples of a day, in steps of 10 minutes. x is log(1 + value / 10) of flow
        and speed. y is the cars per step an hour later. Each station hears up to 6 of its nearest.

    Examples
    --------
    >>> from probgraph.neural import real
    >>> graph, split = pg.evaluation.graph_split(*real.traffic())  # doctest: +SKIP
    """
    postmiles = pd.read_csv(table_path("pems_i405/stations.csv"), index_col="station")["postmile_abs"].sort_values()
    readings = pd.read_csv(table_path("pems_i405/readings.csv"), parse_dates=["timestamp"])
    readings = readings.assign(time=readings["timestamp"].dt.floor("10min"), flow=_READINGS_PER_STEP * readings["flow"])
    readings.loc[readings["pct_observed"] == 0, ["flow", "speed"]] = np.nan  # the source imputed these
    means = readings.groupby(["time", "station"])[["flow", "speed"]].mean().reset_index()
    days = [TemporalGraph.from_frames(day, node="station") for _, day in means.groupby(means["time"].dt.date)]
    groups = []
    for chosen in np.split(np.arange(len(postmiles)), (_SHARES * len(postmiles)).round().astype(int)):
        edges = nearest_edges(postmiles.to_numpy()[chosen, None], _TRAFFIC_NEIGHBOURS)
        # A station with no reading on some day is missing for that day.
        values = [day.select_nodes(postmiles.index[chosen], add_absent=True).x for day in days]
        groups.append(
            [TemporalGraph(np.log1p(x[:-STEPS_PER_HOUR] / 10), edges, y=x[STEPS_PER_HOUR:, :, :1]) for x in values]
        )
    return groups
