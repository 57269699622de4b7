"""Imputation on real data, beside simple rules."""

import numpy as np
import pandas as pd
import tables
from report import print_header, print_row

import probgraph as pg
from probgraph._core.typing import Array


def with_values(graph: pg.TemporalGraph, x: Array) -> pg.TemporalGraph:
    return pg.TemporalGraph(x, graph.edges, nodes=graph.nodes, times=graph.times)


def imputation(name: str) -> None:
    """A fifth of the observed values are hidden, from the fit as well."""
    (graph,) = tables.load(name).graphs
    truth = graph.x[..., 0]
    hidden = ~np.isnan(truth) & (np.random.default_rng(0).random(truth.shape) < 0.2)
    visible = np.where(hidden, np.nan, truth)
    gappy = with_values(graph, visible)
    in_time = pd.DataFrame(visible).interpolate(limit_direction="both").to_numpy()
    around = tables.neighbour_mean(graph, visible)
    models = pg.HMM4G(verbose=False), pg.AutoHMM4G(verbose=False)
    estimates = [model.fit(gappy).impute(gappy)[..., 0] for model in models]
    estimates += [in_time, np.where(np.isnan(around), in_time, around)]
    print_row(name, *(f"{np.sqrt(np.mean((estimate - truth)[hidden] ** 2)):.4g}" for estimate in estimates))


if __name__ == "__main__":
    print_header("RMSE of imputation", "Data", "HMM4G", "AutoHMM4G", "Interpolation in time", "Mean of neighbours")
    for name in tables.NAMES[:3]:
        imputation(name)
