"""Anomaly detection on real data, beside simple rules."""

import numpy as np
import pandas as pd
import tables
from report import print_header, print_row
from sklearn.metrics import roc_auc_score

import probgraph as pg
from probgraph._core.typing import Array

STUCK_STEPS = 6
SPIKE_DEVIATIONS = 3


def with_values(graph: pg.TemporalGraph, x: Array) -> pg.TemporalGraph:
    return pg.TemporalGraph(x, graph.edges, nodes=graph.nodes, times=graph.times)


def detection(name: str) -> None:
    """Faults are planted in the last fifth of the steps; the model and the z-score learn from the rest."""
    (graph,) = tables.load(name).graphs
    rng, start, x = np.random.default_rng(0), int(0.8 * len(graph)), graph.x[..., 0].copy()
    history = pd.DataFrame(x[:start])
    centre, spread = history.mean().to_numpy(), history.std().to_numpy()
    later = x[start:]
    usable = ~np.isnan(later + spread)
    stuck = np.zeros_like(usable)
    for step, node in np.argwhere(usable & (rng.random(later.shape) < 0.01 / STUCK_STEPS)):
        run = slice(step + 1, step + 1 + STUCK_STEPS), node
        later[run], stuck[run] = np.where(usable[run], later[step, node], np.nan), usable[run]
    spikes = usable & ~stuck & (rng.random(later.shape) < 0.01)
    later += np.where(spikes, SPIKE_DEVIATIONS * spread, 0)
    faulty = with_values(graph, x)
    table = pg.AutoHMM4G(verbose=False).fit(graph[:start]).anomalies(faulty)
    tails = table.pivot(index="time", columns="node", values="tail_probability").reindex(
        graph.times, columns=graph.nodes
    )
    scores = -tails.to_numpy()[start:], np.abs(later - centre) / spread
    cells = []
    for planted in (spikes, stuck, spikes | stuck):
        kept = planted | (usable & ~spikes & ~stuck)
        cells.append(" / ".join(f"{roc_auc_score(planted[kept], score[kept]):.3f}" for score in scores))
    print_row(name, *cells)


if __name__ == "__main__":
    print_header("AUC of the tail probability / of a per-node z-score", "Data", "Spikes", "Stuck sensors", "Both")
    for name in tables.NAMES[:3]:
        detection(name)
