"""A simulated outbreak on a network of towns, for the demo and the docs."""

import numpy as np

from probgraph.data.coordinates import nearest_edges
from probgraph.data.graph import TemporalGraph

_QUIET, _SPREADING, _RECOVERING = range(3)
_N_PHASES = 3
_MEAN_LOG_CASES = np.array([1.0, 3.5, 2.0])  # in each phase
_NOISE = 0.35  # the standard deviation of log cases
_N_NEAREST = 4
# Chances. All but the first are per step.
_STARTS_SPREADING = 0.05
_ESCAPES_IMPORT = 0.998  # a quiet town stays so, with no neighbour spreading
_ESCAPES_NEIGHBOUR = 0.65  # times this, for each one that is
_STOPS_SPREADING = 0.35
_RECOVERS = 0.08


def simulate_outbreak(n_nodes: int = 200, n_steps: int = 150, random_state: int = 0) -> TemporalGraph:
    """Make up noisy log case counts of towns that are quiet, then spreading, then recovering.

    Towns lie at random on a square, each linked both ways to its 4 nearest. A quiet town starts
    spreading with a chance that grows with the number of its neighbours that are.

    Parameters
    ----------
    n_nodes : int, default 200
        The number of towns.
    n_steps : int, default 150
        The number of weeks.
    random_state : int, default 0
        The seed.

    Returns
    -------
    TemporalGraph
        With `x` of shape [n_steps, n_nodes, 1], fixed edges, and the nodes "town-0", "town-1" and so on.

    Examples
    --------
    >>> pg.datasets.simulate_outbreak(8, 40).x.shape
    (40, 8, 1)
    """
    rng = np.random.default_rng(random_state)
    links = nearest_edges(rng.random((n_nodes, 2)), _N_NEAREST)
    edges = np.unique(np.hstack([links, links[::-1]]), axis=1)
    senders, receivers = edges
    phases = np.empty((n_steps, n_nodes), int)
    phase = np.where(rng.random(n_nodes) < _STARTS_SPREADING, _SPREADING, _QUIET)
    for step in range(n_steps):
        phases[step] = phase
        n_spreading = np.bincount(receivers, weights=phase[senders] == _SPREADING, minlength=n_nodes)
        catches = 1 - _ESCAPES_IMPORT * _ESCAPES_NEIGHBOUR**n_spreading
        moves_on = np.select([phase == _QUIET, phase == _SPREADING], [catches, _STOPS_SPREADING], _RECOVERS)
        phase = (phase + (rng.random(n_nodes) < moves_on)) % _N_PHASES
    log_cases = _MEAN_LOG_CASES[phases] + _NOISE * rng.standard_normal(phases.shape)
    return TemporalGraph(log_cases, edges, nodes=[f"town-{node}" for node in range(n_nodes)], features=["log_cases"])
