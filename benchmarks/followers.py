"""Test MSE of nodes that repeat one of their two neighbours, some steps later. The neighbours are white noise."""

import numpy as np
from report import print_header, print_row

import probgraph as pg
from probgraph.neural import DIAN

N_STEPS, N_FOLLOWERS = 200, 10


def followers(lag: int) -> pg.TemporalGraph:
    """Followers come first, then their leaders, and then their other neighbours, which a second feature tells apart."""
    x = np.zeros((N_STEPS, 3 * N_FOLLOWERS, 2))
    x[..., 0] = np.random.default_rng(0).normal(size=x.shape[:2])
    own = np.arange(N_FOLLOWERS)
    x[lag:, own, 0], x[:, own + N_FOLLOWERS, 1] = x[:-lag, own + N_FOLLOWERS, 0], 1
    y = np.full((*x.shape[:2], 1), np.nan)
    y[:-1, own] = x[1:, own, :1]
    return pg.TemporalGraph(x, [np.arange(N_FOLLOWERS, 3 * N_FOLLOWERS), np.tile(own, 2)], y=y)


if __name__ == "__main__":
    print_header("DIAN(max_epochs=30)", "Lag", "Seed 0", "Seed 1", "Seed 2")
    for lag in (1, 3):
        graph = followers(lag)
        models = (DIAN(max_epochs=30, random_state=seed, verbose=False).fit(graph[:180]) for seed in range(3))
        print_row(lag, *(f"{np.nanmean((model.predict(graph) - graph.y)[180:] ** 2):.4f}" for model in models))
