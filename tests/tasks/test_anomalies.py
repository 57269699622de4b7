"""Anomalies."""

import copy

import numpy as np
import pandas as pd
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


MODELS = {"plain": lambda: pg.HMM4G(4, 2, max_iter=10), "lags": lambda: pg.HMM4G(3, 1, lags=2, season=24, max_iter=10)}


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("night", [0, 0.25])
def test_usual_repeats_are_no_anomalies(make, night):
    """Solar output, and a node that never moves."""
    rng, sun = np.random.default_rng(0), np.sin(2 * np.pi * (np.arange(720) - 6) / 24)[:, None]
    x = np.where(sun > 0.01, 10 + 5 * sun + 0.5 * rng.normal(size=(720, 8)), night)
    x[:, 0] = 12
    model = make().fit(pg.TemporalGraph(x[:600]))
    alarms = model.anomalies(pg.TemporalGraph(x), below=0.001)
    assert "stuck" not in alarms["reason"].tolist()
    assert (alarms["time"] >= 48).sum() < 0.002 * x[48:].size  # a model with lags is surprised by the first dawn
    x[660, 3] += 8 * x[:, 3].std()
    assert model.anomalies(pg.TemporalGraph(x), top=1).loc[0, ["time", "node"]].tolist() == [660, 3]
    x[678:688, 5] = 11.5  # stuck at a value that it does not rest at
    assert "stuck" in model.anomalies(pg.TemporalGraph(x), start=680, below=0.05).query("node == 5")["reason"].tolist()


def test_a_quiet_nodes_zeros_do_not_hide_a_tripled_count():
    rates = 60 + 40 * np.sin(2 * np.pi * np.arange(160) / 52)[:, None] * np.ones(6)
    x = np.random.default_rng(0).poisson(rates * [0.0005, 1, 1, 2, 2, 3]).astype(float)
    x[140, 3] *= 3
    table = pg.HMM4G(3, 1, lags=2).fit(pg.TemporalGraph(x[:128])).anomalies(pg.TemporalGraph(x), start=128, top=10)
    assert table.loc[0, ["time", "node", "direction", "reason"]].tolist() == [140, 3, "high", "outlier"]
    assert table.query("node == 0 and value == 0").empty


@pytest.fixture(scope="module")
def faulty():
    """A model, and its readings with a spike, a stuck sensor and a shift."""
    x, edges = weather()
    model = pg.HMM4G(3, 1, lags=2).fit(pg.TemporalGraph(x[:300], edges))
    x[320, 4] -= 9
    x[350:360, 7] = x[349, 7]
    x[370:385, 9] += 6
    return model, pg.TemporalGraph(x, edges)


def test_each_fault_is_one_incident_with_its_reason(faulty):
    model, graph = faulty
    table = model.anomalies(graph, start=300)
    found = pg.incidents(table, 1e-4).set_index("node").sort_index()
    assert found.index.tolist() == [4, 7, 9]
    assert found["end"].tolist() == [320, 359, 384]
    assert found["direction"].tolist() == ["low", "none", "high"]
    assert (found["n_steps"] == found["end"] - found["start"] + 1).all()
    late = table.set_index(["time", "node"]).loc[[(320, 4), (359, 7), (382, 9), (385, 9)]]
    assert late["reason"].tolist() == ["outlier", "stuck", "level shift", "usual"]
    assert late["expected"].iloc[2] == pytest.approx(graph.x[382, 9, 0] - 6, abs=1.5)


def test_rows_are_explained_in_the_users_units():
    x = np.random.default_rng(0).normal([5, 1000], [1, 100], (60, 4, 2))
    x[50, 2, 1] = 2000
    graph = pg.TemporalGraph(x, features=["a", "b"])
    model = pg.HMM4G(1, 1, dtype="float64").fit(graph[:50])
    row = model.anomalies(graph.replace(x=x[..., ::-1], features=["b", "a"]), top=1).iloc[0]
    assert row[["time", "node", "feature", "value", "direction"]].tolist() == [50, 2, "b", 2000, "high"]
    quantiles = stats.norm.ppf([0.5, 0.025, 0.975], x[:50, :, 1].mean(), x[:50, :, 1].std())
    assert_allclose(row[["expected", "lower", "upper"]].tolist(), quantiles, rtol=1e-6)


def test_anomalies_and_crps_do_not_depend_on_the_room(faulty):
    model, graph = faulty
    small = copy.copy(model).set_params(max_gigabytes=0.002)
    assert len(list(small.iter_anomalies(graph))) > 5
    for options in ({}, {"start": -70, "below": 0.01}, {"top": 5}):
        pd.testing.assert_frame_equal(small.anomalies(graph, **options), model.anomalies(graph, **options), rtol=1e-3)
    assert small.crps(graph, 380) == pytest.approx(model.crps_samples(graph)[380:].mean(), rel=1e-5)


def test_a_stream_raises_the_batchs_alarm_on_a_stuck_sensor(faulty):
    model, graph = faulty
    stream = model.stream(graph[:345])
    updates = [stream.update(row) for row in graph.x[345:360]]
    batch = model.anomalies(graph[:360], start=345)
    assert_allclose(np.ravel([update.tail_probability for update in updates]), batch["tail_probability"], rtol=1e-3)
    assert updates[-1].alerts()[["time", "node", "reason"]].to_numpy().tolist() == [[359, 7, "stuck"]]
