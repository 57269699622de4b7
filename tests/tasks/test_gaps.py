"""Imputation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import probgraph as pg
from tests.oracles.models import FAMILIES, family_graph


def weather(n_steps=400, n_nodes=12):
    """Noisy readings on a ring, of a signal that all nodes share and that has little memory."""
    rng, ring = np.random.default_rng(0), np.arange(n_nodes)
    x = rng.normal(size=(n_steps, 1)) + 0.3 * rng.normal(size=(n_steps, n_nodes)) + 3 * ring
    return x, np.hstack([[ring, np.roll(ring, 1)], [ring, np.roll(ring, -1)]])


def test_imputation_uses_neighbours_at_the_same_step():
    x, edges = weather()
    hidden = np.random.default_rng(1).random(x.shape) < 0.2
    graph = pg.TemporalGraph(np.where(hidden, np.nan, x), edges)
    filled = pg.HMM4G(3, 2).fit(graph).impute(graph)[..., 0]
    in_time = pd.DataFrame(graph.x[..., 0]).interpolate(limit_direction="both").to_numpy()
    assert_array_equal(filled[~hidden], x[~hidden])
    assert np.std((filled - x)[hidden]) < 0.36 < 1 < np.std((in_time - x)[hidden])  # the noise alone is 0.3


@pytest.mark.parametrize("family", FAMILIES)
def test_imputation_fills_just_the_gaps_of_present_nodes(family):
    graph = family_graph(family, 60, 9)
    graph.x[:, 3] = np.nan
    filled = pg.HMM4G(3, 2, max_iter=5, **FAMILIES[family]).fit(graph).impute(graph)
    gaps = np.isnan(graph.x) & graph.present[..., None]
    assert_array_equal(filled[~gaps], graph.x[~gaps])
    assert np.isfinite(filled[gaps]).all()
    if family == "categorical":
        assert set(filled[gaps]) <= {0, 1, 2}
