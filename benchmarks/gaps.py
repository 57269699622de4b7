"""Imputation on real data, beside linear interpolation. Every model is fitted on all the steps, less the hidden values.

Give the names of some problems to run only those.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import tables
from report import print_header, print_row

import probgraph as pg
from probgraph._core.typing import Array

Problem = tuple[list[pg.TemporalGraph], Array]  # graphs with gaps, and the truth [T, N] of the scored cells, or NaN

TWO_HOURS = 24  # steps of pems_i405


def scattered(name: str) -> Problem:
    """A fifth of the observed values are hidden."""
    (graph,) = tables.load(name).graphs
    truth = graph.x[..., 0]
    hidden = np.random.default_rng(0).random(truth.shape) < 0.2
    return [graph.replace(x=np.where(hidden, np.nan, truth))], np.where(hidden, truth, np.nan)


def aqi_36() -> Problem:
    """The benchmark's own gaps, scored in March, June, September and December."""
    (graph,) = tables.load("beijing_pm25").graphs
    file = Path(os.environ["PROBGRAPH_DATA"]) / "beijing_pm25" / "pm25_with_gaps.csv"
    visible = pd.read_csv(file)[graph.nodes].to_numpy(float)
    is_scored = np.isnan(visible) & (graph.times.month % 3 == 0).reshape(-1, 1)
    return [graph.replace(x=visible)], np.where(is_scored, graph.x[..., 0], np.nan)


def road_speeds() -> Problem:
    """Each day, half the stations lose two hours."""
    task, rng, days, truths = tables.load("pems_i405"), np.random.default_rng(0), [], []
    for day in [*task.training, *task.graphs]:
        since = np.arange(len(day))[:, None] - rng.integers(len(day) - TWO_HOURS + 1, size=day.n_nodes)
        hidden = (since >= 0) & (since < TWO_HOURS) & (rng.random(day.n_nodes) < 0.5)
        days.append(day.replace(x=np.where(hidden[..., None], np.nan, day.x)))
        truths.append(np.where(hidden, day.x[..., 0], np.nan))
    return days, np.concatenate(truths)


def report(name: str) -> None:
    graphs, truth = {"AQI-36": aqi_36, "pems_i405": road_speeds}.get(name, lambda: scattered(name))()
    is_scored = ~np.isnan(truth)

    def errors(estimate: Array) -> str:
        misses = (estimate - truth)[is_scored]
        return f"{np.abs(misses).mean():.4g} / {np.sqrt(np.mean(misses**2)):.4g}"

    cells = []
    for model in (pg.HMM4G(verbose=False), pg.AutoHMM4G(verbose=False)):
        start = time.process_time()
        low, median, high = np.concatenate(model.fit(graphs).impute_quantile(graphs, [0.05, 0.5, 0.95]), 1)[..., 0]
        covered = ((low <= truth) & (truth <= high))[is_scored].mean()
        cells += [errors(median), f"{covered:.0%}", f"{time.process_time() - start:.0f}"]
    lines = [pd.DataFrame(graph.x[..., 0]).interpolate(limit_direction="both") for graph in graphs]
    print_row(name, *cells, errors(np.concatenate(lines)))


if __name__ == "__main__":
    columns = "HMM4G", "Covered", "Seconds", "AutoHMM4G", "Covered", "Seconds", "Interpolation"
    print_header("MAE / RMSE of imputation, and what 90% intervals cover", "Data", *columns)
    for name in sys.argv[1:] or ["AQI-36", "pems_i405", *tables.NAMES[:3], "montevideo_bus"]:
        report(name)
