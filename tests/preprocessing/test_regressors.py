"""Regressors against their definitions, written out step by step."""

import numpy as np
import torch
from numpy.testing import assert_allclose

import probgraph as pg
from probgraph._core.collectives import ALONE
from probgraph.preprocessing.aggregation import Neighbours
from probgraph.preprocessing.regressors import Lags, Regressors, Series


def level_of(values):
    seen = values[~np.isnan(values)]
    return np.average(seen, weights=0.95 ** np.arange(len(seen))[::-1]) if len(seen) else 0


def test_a_missing_lag_fades_towards_the_level_and_widens_the_prediction():
    own = np.array([np.nan, 1, -2, 4, np.nan, np.nan, np.nan, 3])
    other = np.array([5, 6, np.nan, 7, 8, np.nan, 9, 1])
    graph = pg.TemporalGraph(np.column_stack([own, other]), [[1], [0]])
    series = Series(torch.tensor(graph.x), Neighbours(graph.flat_edges, 2, True, torch.device("cpu")), 0)
    inputs, _ = Regressors([Lags(2, [], [0.6], [5.0])]).inputs(series, {})

    filled, gap = own.copy(), np.array([0, 0, 0, 0, 1, 2, 3, 0])
    filled[4:7] = level_of(own[:4]) + 0.6 ** gap[4:7] * (4 - level_of(own[:4]))
    around = np.where(np.isnan(other), filled, other)

    def lagged(values, step, lag):
        value = values[step - lag] if step >= lag else np.nan
        return level_of(own[:step]) if np.isnan(value) else value

    expected = [[1] + [lagged(values, t, lag) for values in (filled, around) for lag in (1, 2)] for t in range(9)]
    assert_allclose(inputs["regressors"][:, 0, 0], expected)
    variances = [sum(0.6 ** (2 * k) for k in range(missing + 1)) for missing in gap[1:]]
    assert_allclose(inputs["stretch"][:, 0, 0], [5, 5, *np.sqrt(variances)])


def test_persistence_is_the_slope_between_consecutive_observed_values():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 3)).cumsum(0) / 8 + rng.normal(size=(40, 3)) / 2
    x[rng.random(x.shape) < 0.2] = np.nan
    pairs = np.array([x[t : t + 2, u] - level_of(x[: t + 1, u]) for t in range(39) for u in range(3)])
    earlier, later = pairs[~np.isnan(pairs).any(1)].T
    slope = earlier @ later / (earlier @ earlier)
    learned = Lags(1, []).learned(lambda: torch.tensor(x)[..., None].split(2, 1), ALONE)
    assert_allclose(learned.persistence, [slope])
    assert_allclose(learned.first_stretch, [np.mean((later - slope * earlier) ** 2) ** -0.5])
