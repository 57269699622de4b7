"""Alarms on real data: how many there are, and how well they find planted faults, beside two z-scores.

python benchmarks/alarms.py [--data NAME ...] [--validation]
"""

import argparse

import numpy as np
import pandas as pd
import tables
from report import print_header, print_row
from sklearn.metrics import average_precision_score

import probgraph as pg
from probgraph._core.typing import Array

# Each set's true season in steps, which only the seasonal z-score is told.
SEASONS = {
    "hungary_chickenpox": 52,
    "enernoc_daily": 7,
    "germany_pm10": 7,
    "pems_i405": 132,
    "beijing_pm25": 24,
    "montevideo_bus": 168,
    "flusight": 52,
}
LENGTHS = {"spikes": 1, "stuck": 8, "shifts": 12}  # steps
PLANTED_SHARE, DEVIATIONS, LEVEL = 0.01, 3, 0.001
SCORED_ROWS = 40_000  # small sets are planted several times, until so many rows are scored


def load(name: str, validation: bool) -> list[pg.TemporalGraph]:
    """One graph, or the days of pems_i405."""
    if name == "flusight":
        graphs = [tables.flusight()[1]]
    else:
        task = tables.load(name)
        graphs = task.training + task.graphs if name == "pems_i405" else task.graphs
    return first_four_fifths(graphs) if validation else graphs


def first_four_fifths(graphs: list[pg.TemporalGraph]) -> list[pg.TemporalGraph]:
    return graphs[: len(graphs) * 4 // 5] if len(graphs) > 1 else [graphs[0][: len(graphs[0]) * 4 // 5]]


def planted(x: Array, start: int, kind: str, seed: int) -> tuple[Array, Array]:
    """`x` [T, N] with faults from `start` on, and where they are. They go down too, unless that would pass 0."""
    rng, x, length = np.random.default_rng(seed), x.copy(), LENGTHS[kind]
    spread, is_fault = pd.DataFrame(x[:start]).std().to_numpy(), np.zeros(x.shape, bool)
    is_whole, places = np.nanmax(x % 1) == 0, np.argwhere(~np.isnan(x + spread) & (spread > 0))
    places = places[places[:, 0] >= start]
    for step, node in rng.permutation(places):
        if is_fault[start:].sum() >= PLANTED_SHARE * len(places):
            break
        rows, size = (slice(step, step + length), node), DEVIATIONS * spread[node]
        if is_fault[max(step - 1, 0) : step + length + 1, node].any():
            continue
        if kind == "stuck":
            changed = x[rows] * 0 + x[step - 1, node]
        else:
            size = np.ceil(size) if is_whole else size
            changed = x[rows] + (-size if rng.random() < 0.5 and np.nanmin(x[rows]) > size else size)
        if (np.abs(changed - x[rows]) > 0).mean() > 0.5:  # else a run of zeros would pass for a fault
            x[rows], is_fault[rows] = changed, ~np.isnan(changed)
    return x, is_fault


def z_scores(x: Array, start: int, season: int) -> list[Array]:
    """By each node's mean and deviation; and by its median at that place in the season, and their median distance."""
    past, phases = pd.DataFrame(x[:start]), np.arange(len(x)) % season
    errors = np.abs(x - past.groupby(phases[:start]).median().reindex(phases).to_numpy())
    typical = pd.DataFrame(errors[:start]).replace(0, np.nan).median().to_numpy()
    with np.errstate(all="ignore"):
        return [
            np.nan_to_num(z) for z in (np.abs(x - past.mean().to_numpy()) / past.std().to_numpy(), errors / typical)
        ]


def tails(model: pg.AutoHMM4G, graphs: list[pg.TemporalGraph], x: Array) -> Array:
    """[T, N] for those graphs, end to end, with the values `x`."""
    results = []
    for graph, values in zip(graphs, np.split(x, len(graphs)), strict=True):
        table = model.anomalies(graph.replace(x=values))
        results.append(np.full(values.shape, np.nan))
        results[-1][table["step"], graph.nodes.get_indexer(table["node"])] = table["tail_probability"]
    return np.concatenate(results)


def compare(name: str, validation: bool) -> None:
    graphs = load(name, validation)
    training, x = first_four_fifths(graphs), np.concatenate([graph.x[..., 0] for graph in graphs])
    model, start = pg.AutoHMM4G(verbose=False).fit(training), sum(map(len, training))
    is_scored = ~np.isnan(x) & (np.arange(len(x)) >= start)[:, None]
    cells = [f"{(tails(model, graphs, x)[is_scored] < LEVEL).mean():.2%}"]
    for kind in LENGTHS:
        precisions = []
        for seed in range(-(-SCORED_ROWS // is_scored.sum())):
            faulty, is_fault = planted(x, start, kind, seed)
            scores = -tails(model, graphs, faulty), *z_scores(faulty, start, SEASONS[name])
            precisions.append([average_precision_score(is_fault[is_scored], score[is_scored]) for score in scores])
        cells.append(" / ".join(f"{precision:.2f}" for precision in np.mean(precisions, 0)))
    print_row(name, *cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", nargs="+", choices=SEASONS, default=list(SEASONS))
    parser.add_argument("--validation", action="store_true", help="leave out the last fifth of the steps")
    options = parser.parse_args()
    title = "Average precision of the tail probability / a z-score / a seasonal robust z-score"
    print_header(title, "Data", f"Rows below {LEVEL}", "Spikes", "Stuck runs", "Level shifts")
    for name in options.data:
        compare(name, options.validation)
