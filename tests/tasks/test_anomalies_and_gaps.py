"""Anomalies."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probgraph as pg
from tests.oracles.models import family_graph


def weather(n_steps=400, n_nodes=12):
    """Noisy readings on a ring, of a signal that all nodes share and that has little memory."""
    rng, ring = np.random.default_rng(0), np.arange(n_nodes)
    x = rng.normal(size=(n_steps, 1)) + 0.3 * rng.normal(size=(n_steps, n_nodes)) + 3 * ring
    return x, np.hstack([[ring, np.roll(ring, 1)], [ring, np.roll(ring, -1)]])


def test_one_state_gives_the_textbook_tail():
    x = np.random.default_rng(0).normal(3, 2, (50, 4))
    graph = pg.TemporalGraph(x, nodes=list("abcd"))
    table = pg.HMM4G(1, 1, dtype="float64").fit(graph).anomalies(graph)
    assert table["node"].tolist() == list("abcd") * 50
    assert_allclose(table["tail_probability"], 2 * stats.norm.sf(np.abs(stats.zscore(x.ravel()))))
    assert_allclose(table["surprise"], -stats.norm.logpdf(x.ravel(), x.mean(), x.std()))


def test_tails_of_correlated_features_are_uniform():
    x = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], (200, 50))
    x[::3, :, 0] = np.nan
    graph = pg.TemporalGraph(x)
    tails = pg.HMM4G(1, 1, emission="full_gaussian").fit(graph).anomalies(graph)["tail_probability"]
    assert stats.kstest(tails, "uniform").pvalue > 0.01


@pytest.mark.parametrize("family", ["poisson", "bernoulli", "categorical"])
def test_discrete_tails_are_conservative(family):
    graph = family_graph(family, 100, 50, 1)
    model = pg.HMM4G(2, 2, emission=family).fit(graph)
    tails = model.anomalies(model.sample(graph.edges[1], 300, 60))["tail_probability"]
    assert all((tails < level).mean() < 1.2 * level for level in (0.01, 0.1, 0.5))


def test_a_spike_and_a_stuck_sensor_stand_out():
    x, edges = weather()
    model = pg.HMM4G(3, 2, scale="node").fit(pg.TemporalGraph(x[:300], edges))
    x[320, 4] += 9
    x[350:358, 7] = x[349, 7]
    table = model.anomalies(pg.TemporalGraph(x, edges)).nsmallest(7, "tail_probability")
    assert set(zip(table["time"], table["node"], strict=True)) == {(320, 4), *((step, 7) for step in range(352, 358))}
