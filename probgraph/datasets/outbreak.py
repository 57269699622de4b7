"""A simulated outbreak on a network of towns, for the demo and the docs."""

import numpy as np
from scipy.spatial import KDTree

from probgraph.data.graph import TemporalGraph

_QUIET, _SPREADING, _RECOVERING = range(3)
_MEAN_LOG_CASES = np.array([1.0, 3.5, 2.0])


def simulate_outbreak(n_nodes: int = 200, n_steps: int = 150, random_state: int = 0) -> TemporalGraph:
    """Made-up data: noisy log case counts of towns that are quiet, then spreading, then recovering.

    Towns lie at random on a square, each linked both ways to its 4 nearest. A quiet town starts
    spreading with a chance that grows with the number of its neighbours that are.
    """
    rng = np.random.default_rng(random_state)
    places = rng.random((n_nodes, 2))
    nearest = KDTree(places).query(places, list(range(2, min(5, n_nodes) + 1)))[1]
    links = np.stack([nearest.ravel(), np.arange(n_nodes).repeat(nearest.shape[1])])
    senders, receivers = edges = np.unique(np.hstack([links, links[::-1]]), axis=1)
    phases = np.empty((n_steps, n_nodes), int)
    phase = np.where(rng.random(n_nodes) < 0.05, _SPREADING, _QUIET)
    for step in range(n_steps):
        phases[step] = phase
        exposure = np.bincount(receivers, phase[senders] == _SPREADING, n_nodes)
        chance = np.select([phase == _QUIET, phase == _SPREADING], [1 - 0.998 * 0.65**exposure, 0.35], 0.08)
        phase = (phase + (rng.random(n_nodes) < chance)) % 3
    log_cases = _MEAN_LOG_CASES[phases] + 0.35 * rng.standard_normal(phases.shape)
    return TemporalGraph(log_cases, edges, nodes=[f"town-{node}" for node in range(n_nodes)], features=["log_cases"])
