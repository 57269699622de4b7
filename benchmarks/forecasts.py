"""Backtests of AutoHMM4G several steps ahead, beside LightGBM and Chronos-2; and the FluSight season of 2023/24.

    python benchmarks/forecasts.py [--models ours lightgbm chronos] [--data NAME ...] [--validation]

The peers' results are kept in --cache, and shown whenever they are there.
"""

import argparse
import json
import time
from pathlib import Path
from typing import NamedTuple

import forecasters
import numpy as np
import tables
from report import print_header, print_row

import probgraph as pg
from probgraph._core.typing import Array

LEVELS = np.arange(1, 10) / 10
HUB_LEVELS = np.array([0.01, 0.025, *np.arange(1, 20) / 20, 0.975, 0.99])
HUB_BASELINE = 48.48  # the weighted interval score of FluSight's own baseline on the same forecasts
MEASURES = "loss", "seconds", "cpu"
PEERS = {"lightgbm": forecasters.lightgbm, "chronos": forecasters.chronos}


class Backtest(NamedTuple):
    horizon: int
    n_origins: int
    seasons: tuple[float, ...]  # told to LightGBM only


BACKTESTS = {
    "hungary_chickenpox": Backtest(4, 50, (52.18,)),
    "enernoc_daily": Backtest(7, 25, (7,)),
    "germany_pm10": Backtest(3, 40, (7, 365.25)),
    "beijing_pm25": Backtest(6, 60, (24, 168)),
    "montevideo_bus": Backtest(6, 10, (24, 168)),
}


def pinball(quantiles: Array, truth: Array, levels: Array) -> float:
    """Twice the pinball loss of `quantiles` [origins, levels, horizon, nodes], over all observed values."""
    errors, levels = truth[:, None] - quantiles, levels[:, None, None]
    return float(2 * np.nanmean(np.maximum(levels * errors, (levels - 1) * errors)))


def coverage(low: Array, high: Array, truth: Array) -> float:
    return float(((low <= truth) & (truth <= high))[~np.isnan(truth)].mean())


def split(name: str, validation: bool) -> tuple[pg.TemporalGraph, list[pg.TemporalGraph], Array]:
    """The training steps, the steps before each origin, and what followed them [origins, horizon, nodes]."""
    (graph,), (horizon, n_origins, _) = tables.load(name).graphs, BACKTESTS[name]
    graph = graph[: int(0.8 * len(graph))] if validation else graph
    cut = int(0.8 * len(graph))
    origins = np.unique(np.linspace(cut, len(graph) - horizon, n_origins).astype(int))
    truth = np.array([graph.x[origin : origin + horizon, :, 0] for origin in origins])
    return graph[:cut], [graph[:origin] for origin in origins], truth


def clocks() -> Array:
    """The time on the wall, and that of all the process's threads."""
    return np.array([time.perf_counter(), time.process_time()])


def ours(name: str, validation: bool) -> dict[str, float]:
    training, pasts, truth = split(name, validation)
    began = clocks()
    model = pg.AutoHMM4G(verbose=False).fit(training)
    forecasts = [model.forecast(past, BACKTESTS[name].horizon) for past in pasts]
    quantiles = np.array([forecast.quantile(LEVELS)[..., 0] for forecast in forecasts])
    seconds, cpu = clocks() - began
    # A total is over the nodes that were observed.
    seen = ~np.isnan(truth)
    sums = np.array([(forecast.samples[..., 0] * mask).sum(2) for forecast, mask in zip(forecasts, seen, strict=True)])
    totals = np.where(seen.any(2), np.nansum(truth, 2), np.nan)
    return {
        "loss": pinball(quantiles, truth, LEVELS),
        "seconds": seconds,
        "cpu": cpu,
        "values": coverage(quantiles[:, 0], quantiles[:, -1], truth),
        "totals": coverage(*np.quantile(sums, [0.1, 0.9], 1), totals),
        "least": quantiles.min(),
    }


def peer(model: str, name: str, validation: bool) -> dict[str, float]:
    training, pasts, truth = split(name, validation)
    began = clocks()
    predict = PEERS[model](training, BACKTESTS[name].horizon, LEVELS, BACKTESTS[name].seasons)
    loss = pinball(np.array([predict(past) for past in pasts]), truth, LEVELS)
    seconds, cpu = clocks() - began
    return {"loss": loss, "seconds": seconds, "cpu": cpu}


def backtests(names: list[str], models: list[str], cache: Path, validation: bool) -> None:
    columns = "Ours over the better", "80% intervals: values / totals", "Least quantile", "Seconds", "CPU seconds"
    print_header("Forecasts several steps ahead", "Data", "AutoHMM4G", "LightGBM", "Chronos-2", *columns)
    ratios = []
    for name in names:
        results = []
        for model in PEERS:
            file = cache / f"{model}-{name}{'-validation' * validation}.json"
            if model in models and not file.exists():
                result = peer(model, name, validation)
                cache.mkdir(parents=True, exist_ok=True)
                file.write_text(json.dumps(result))
            results.append(json.loads(file.read_text()) if file.exists() else dict.fromkeys(MEASURES, np.nan))
        if "ours" not in models:
            continue
        own = ours(name, validation)
        ratios.append(own["loss"] / np.fmin(*(result["loss"] for result in results)))
        print_row(
            name,
            *(f"{result['loss']:.4g}" for result in (own, *results)),
            f"{ratios[-1]:.3f}",
            f"{own['values']:.0%} / {own['totals']:.0%}",
            f"{own['least']:.3g}",
            *(" / ".join(f"{result[clock]:.1f}" for result in (own, *results)) for clock in MEASURES[1:]),
        )
    if ratios:
        print(f"\nGeometric mean of the ratios: {np.exp(np.log(ratios).mean()):.3f}")


def flusight() -> None:
    """Each week, fit on the data as then published and forecast 4 weeks; score against the final data."""
    published, final = tables.flusight()
    quantiles, truth = [], []
    for graph in published:
        forecast = pg.AutoHMM4G(verbose=False).fit(graph).forecast(graph, 4)
        quantiles.append(forecast.quantile(HUB_LEVELS)[..., 0])
        steps = final.times.get_indexer(forecast.times)
        truth.append(np.where(steps[:, None] >= 0, final.select_nodes(graph.nodes).x[steps, :, 0], np.nan))
    quantiles, truth = np.array(quantiles), np.array(truth)
    score = pinball(quantiles, truth, HUB_LEVELS)
    print_header("FluSight 2023/24", "Forecasts", "WIS", "Over the hub's baseline", "95% intervals cover")
    covered = coverage(quantiles[:, 1], quantiles[:, -2], truth)
    print_row(f"{np.isfinite(truth).sum():,}", f"{score:.2f}", f"{score / HUB_BASELINE:.3f}", f"{covered:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=["ours", *PEERS], default=["ours"])
    parser.add_argument("--data", nargs="+", choices=[*BACKTESTS, "flusight"], default=[*BACKTESTS, "flusight"])
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache" / "probgraph" / "forecasts")
    parser.add_argument("--validation", action="store_true", help="backtest within the training steps")
    options = parser.parse_args()
    if names := [name for name in options.data if name in BACKTESTS]:
        backtests(names, options.models, options.cache, options.validation)
    if "flusight" in options.data and "ours" in options.models:
        flusight()
