"""Draw the README's picture, from simulated data."""

from pathlib import Path

from matplotlib.figure import Figure

import probgraph as pg
from probgraph.datasets.outbreak import simulate_outbreak

graph = simulate_outbreak(n_nodes=30, n_steps=120, random_state=3)
model = pg.HMM4G(n_states=3, n_layers=2).fit(graph)
figure = Figure((13, 4.6), layout="constrained")
left, right = figure.subfigures(1, 2, width_ratios=[3, 2])
pg.plots.states(model, graph, figure=left)
pg.plots.forecast(model.forecast(graph[:95], 12, n_samples=2000), graph[:95], graph.nodes[:4], figure=right)
figure.savefig(Path(__file__).with_name("outbreak.png"), dpi=85)
