"""AutoHMM4G's one-step forecasts on real data, beside the last value and a pooled linear model."""

import time
from collections.abc import Iterable

import numpy as np
import tables
from report import print_header, print_row
from scipy import stats

import probgraph as pg
from probgraph._core.typing import Array

LAGS = 4


def lagged(graph: pg.TemporalGraph, fill: float) -> Array:
    """[T, N, 1 + 2 * LAGS]: row t holds 1, the node's values before t, and its neighbours' means."""
    own = tables.carried_forward(graph.x[..., 0], fill)
    around = tables.neighbour_mean(graph, graph.x[..., 0])
    series = own, np.where(np.isnan(around), own, around)
    steps = (np.arange(len(graph))[:, None] - np.arange(1, LAGS + 1)).clip(0)
    return np.concatenate([np.ones_like(graph.x), *(values[steps].swapaxes(1, 2) for values in series)], 2)


def flat(arrays: Iterable[Array], rows: slice) -> Array:
    return np.concatenate([array[rows].reshape(-1, array.shape[2]) for array in arrays])


def compare(name: str) -> None:
    task = tables.load(name)
    rows, before = slice(start := max(task.start, 1), None), slice(start - 1, -1)
    known = flat((graph.x for graph in task.training), slice(LAGS, None))[:, 0]
    fill, seen = float(np.nanmean(known)), ~np.isnan(known)
    design = flat((lagged(graph, fill) for graph in task.training), slice(LAGS, None))[seen]
    slopes = np.linalg.lstsq(design, known[seen])[0]
    deviation = np.std(known[seen] - design @ slopes)

    truth = flat((graph.x for graph in task.graphs), rows)[:, 0]
    inputs = flat((lagged(graph, fill) for graph in task.graphs), rows)
    z = (truth - inputs @ slopes) / deviation
    linear_crps = deviation * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)

    began = time.perf_counter()
    model = pg.AutoHMM4G(verbose=False).fit(task.training)
    seconds = time.perf_counter() - began
    low, high = (flat(model.predict_quantile(task.graphs, q), before)[:, 0] for q in (0.05, 0.95))
    means = flat(model.predict(task.graphs), before)[:, 0], inputs @ slopes, inputs[:, 1]
    print_row(
        name,
        " / ".join(f"{np.sqrt(np.nanmean((mean - truth) ** 2)):.4g}" for mean in means),
        f"{model.score(task.graphs, start):.3f} / {np.nanmean(stats.norm.logpdf(z)) - np.log(deviation):.3f}",
        f"{model.crps(task.graphs, start):.4g} / {np.nanmean(linear_crps):.4g}",
        f"{((low <= truth) & (truth <= high))[~np.isnan(truth)].mean():.1%}",
        f"{seconds:.1f} s",
        ", ".join(f"{value:.4g}" if isinstance(value, float) else str(value) for value in model.best_params_.values()),
    )


if __name__ == "__main__":
    columns = "RMSE: ours / linear / last value", "Log-likelihood: ours / linear", "CRPS: ours / linear"
    print_header(
        "One-step forecasts",
        "Data",
        *columns,
        "90% coverage",
        "Fit",
        "States, layers, lags, shrinkage, emission, root, season",
    )
    for name in tables.NAMES:
        compare(name)
    graph = pg.datasets.load("chickenpox")
    models = [pg.AutoHMM4G(season=52.18, random_state=seed, verbose=False).fit(graph[:468]) for seed in range(5)]
    errors = [np.mean((model.predict(graph) - graph.targets())[468:] ** 2) for model in models]
    print("\nChickenpox benchmark, test MSE for seeds 0 to 4:", *(f"{error:.3f}" for error in errors))
