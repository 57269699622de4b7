"""Each emission family against independent oracles."""

import numpy as np
import pytest
import torch
from hmmlearn import hmm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import probgraph as pg
from probgraph.emissions import Autoregressive
from probgraph.inference import evidence as observations
from tests.oracles.models import FAMILIES, assert_model_matches, family_graph, random_graph, regressors, replaced
from tests.oracles.reference import enumerate_paths

PLAIN = Autoregressive(1e-6, 100)  # on the values as given, with no tracker


@pytest.mark.parametrize("emission", ["poisson", "bernoulli", "full_gaussian"])
def test_model_equals_enumeration(device, emission):
    graph = family_graph(emission, 4, 5)
    model = pg.HMM4G(2, 2, max_iter=2, emission=emission, device=device).fit(graph)
    assert_model_matches(model, graph, enumerate_paths)


@given(st.integers(0, 999), st.integers(1, 5), st.sampled_from(list(FAMILIES)))
def test_every_em_step_is_non_decreasing(seed, n_states, family):
    graph = family_graph(family, 20, 8, seed=seed)
    for dtype, rounding in [("float64", 1e-9), ("float32", 1e-5)]:
        model = pg.HMM4G(n_states, 2, max_iter=12, tol=0, dtype=dtype, **FAMILIES[family]).fit(graph)
        assert np.diff(model.history_).min() > -rounding


@pytest.mark.parametrize("emission", ["poisson", "full_gaussian"])
def test_layer_0_updates_as_hmmlearn_does(emission):
    graph = family_graph(emission, 40, 6, ragged=False)
    before, after = (pg.HMM4G(3, 1, max_iter=n, tol=0, emission=emission, dtype="float64").fit(graph) for n in (2, 5))
    shared = {"startprob_prior": 1.1, "transmat_prior": 1.1, "n_iter": 3, "tol": -np.inf, "init_params": ""}
    if emission == "poisson":
        peer, names = hmm.PoissonHMM(3, **shared), {"rate": "lambdas_"}
    else:
        peer = hmm.GaussianHMM(3, "full", covars_prior=0, covars_weight=0, **shared)
        names = {"mean": "means_", "covariance": "covars_"}
    peer.startprob_, peer.transmat_ = before.initial_[0][0], before.transition_[0][0]
    for ours, theirs in names.items():
        setattr(peer, theirs, before.emission_[0][ours])
    peer.fit(graph.x.swapaxes(0, 1).reshape(-1, 2), [40] * 6)
    for ours, theirs in names.items():
        assert_allclose(after.emission_[0][ours], getattr(peer, theirs), rtol=1e-6)


def test_a_full_covariance_is_recovered_through_missing_features():
    rng, covariance = np.random.default_rng(0), np.array([[4, 1.5, 0], [1.5, 1, -0.3], [0, -0.3, 2]])
    x = rng.multivariate_normal([1, 5, -2], covariance, (400, 50))
    x[rng.random(x.shape) < 0.3] = np.nan
    model = pg.HMM4G(1, 1, emission="full_gaussian", tol=1e-7).fit(pg.TemporalGraph(x))
    assert_allclose(model.emission_[0]["covariance"][0], covariance, atol=0.08)


def test_an_autoregression_equals_its_written_out_form(device):
    graph = random_graph(20, 6, ragged=False)
    model = pg.HMM4G(3, 2, max_iter=3, lags=5, season=7.5, emission=PLAIN, device=device).fit(graph)
    assert_model_matches(model, graph)


def test_one_state_is_least_squares():
    graph = random_graph(300, 10, 1, ragged=False)
    model = pg.HMM4G(1, 1, lags=2, season=12, emission=Autoregressive(1e-6, 1e-9), dtype="float64").fit(graph)
    design, stretch = regressors(model, graph)
    design, target = (design / stretch[..., None]).reshape(3000, -1), (stats.zscore(graph.x, None) / stretch).ravel()
    assert_allclose(model.emission_[0]["coefficients"][0, 0], np.linalg.lstsq(design, target)[0], atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [{"lags": 1, "emission": PLAIN}, {"lags": 2}, {"lags": 3, "root": 2}, {"lags": 6, "emission": "counts"}],
    ids=["plain", "tracked", "root", "counts"],
)
def test_the_regression_kernel_equals_the_torch_form(options, monkeypatch):
    graphs = [random_graph(30, 40, categories=9), random_graph(11, 3, seed=1, categories=9)]
    settings = {"n_states": 3, "n_layers": 2, "max_iter": 4, "dtype": "float64"} | options
    fast = pg.HMM4G(**settings).fit(graphs)
    for name in ("RegressionEvidence", "TrackedEvidence", "RoundedEvidence"):
        monkeypatch.setattr(observations, name, observations.GenericEvidence)
    plain = pg.HMM4G(**settings).fit(graphs)
    assert_allclose(fast.history_, plain.history_, rtol=1e-9)
    assert_allclose(fast.emission_[1]["coefficients"], plain.emission_[1]["coefficients"], atol=1e-8)


def test_regimes_with_opposite_slopes_are_recovered():
    rng, x, states = np.random.default_rng(0), np.zeros((1500, 40)), np.zeros(40, int)
    for step in range(1, len(x)):
        states ^= rng.random(40) < 0.02
        x[step] = np.array([0.8, -0.5])[states] * x[step - 1] + np.array([0.5, 1])[states] * rng.normal(size=40)
    model = pg.HMM4G(2, 1, lags=1, decays=(), emission=PLAIN, max_iter=200, tol=1e-6).fit(pg.TemporalGraph(x))
    coefficients, variance = (model.emission_[0][name][:, 0] for name in ("coefficients", "variance"))
    order = variance.argsort()
    # With no neighbour, a node's own lag stands in for theirs.
    assert model.regressors_ == ["intercept", "own lag 1", "neighbours lag 1"]
    assert_allclose(coefficients[order, 1:].sum(1), [0.8, -0.5], atol=0.03)
    assert_allclose(variance[order], [0.25, 1], rtol=0.05)


def test_intervals_widen_after_a_gap_and_still_cover():
    rng, x = np.random.default_rng(0), np.zeros((300, 400))
    for step in range(1, len(x)):
        x[step] = 0.9 * x[step - 1] + rng.normal(size=400)
    model = pg.HMM4G(1, 1, lags=1).fit(pg.TemporalGraph(x[:200]))
    gappy = x.copy()
    gappy[250:260] = np.nan
    low, high = model.predict_quantile(pg.TemporalGraph(gappy), [0.05, 0.95])[..., 0]
    assert (np.diff((high - low)[249:260, 0]) > 0).all()
    assert 0.82 < np.mean((low[259] < x[260]) & (x[260] < high[259])) < 0.95


def test_a_slice_and_a_separately_built_graph_keep_the_season_in_phase():
    times = np.arange(1000, 1120)
    x = np.sin(2 * np.pi * times / 12)[:, None] + 0.05 * np.random.default_rng(0).normal(size=(120, 5))
    graph = pg.TemporalGraph(x, times=times)
    model = pg.HMM4G(1, 1, season=12).fit(graph[5:90])
    for later in (graph[97:], pg.TemporalGraph(x[97:], times=times[97:])):
        assert_allclose(model.predict(later), model.predict(graph)[97:], atol=1e-6)
        assert_allclose(model.predict(later)[:-1], later.x[1:], atol=0.2)


def test_node_scaling_follows_each_nodes_units_by_label():
    graph = replaced(random_graph(40, 5, 1), nodes=list("abcde"))
    units = 10.0 ** np.arange(5)[:, None]
    scaled = replaced(graph, x=graph.x * units + 7)
    first, second = (pg.HMM4G(3, 2, max_iter=5, scale="node", lags=1, dtype="float64").fit(g) for g in (graph, scaled))
    assert_allclose(second.predict(scaled), first.predict(graph) * units + 7, rtol=1e-6)
    assert_allclose(second.score_samples(scaled), first.score_samples(graph) - np.log(units.T), atol=1e-6)
    alone = pg.TemporalGraph(scaled.x[:, 3:4], nodes=["d"])
    assert_allclose(
        second.score_samples(alone, 0)[0], second.score_samples(pg.TemporalGraph(scaled.x, nodes=scaled.nodes), 0)[0, 3]
    )
    assert np.isfinite(second.score(replaced(alone, nodes=["new"])))


class Exponential(pg.Emission):
    def start(self, sample, n_states, rng):
        return {"mean": sample.nanmean(0) * torch.tensor(rng.uniform(0.2, 2, (n_states, 1)))}

    def log_density(self, parameters, x):
        return -x[:, None] / parameters["mean"] - parameters["mean"].log()

    def statistics(self, parameters, x, weights):
        return weights.T @ torch.stack([x.isfinite().double(), x.nan_to_num(0)])

    def update(self, parameters, statistics):
        return {"mean": statistics[1] / statistics[0]}


def test_an_emission_of_ones_own(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.exponential(np.array([1, 20])[(rng.random((300, 40)) < 0.05).cumsum(0) % 2])
    x[rng.random(x.shape) < 0.1] = np.nan
    graph = pg.TemporalGraph(x, rng.integers(40, size=(2, 80)))
    model = pg.HMM4G(2, 2, emission=Exponential()).fit(graph)
    assert_allclose(np.sort(model.emission_[1]["mean"].ravel()), [1, 20], rtol=0.06)
    with pytest.raises(NotImplementedError, match="Exponential must define mean"):
        model.predict(graph)
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="emission=Exponential"):
        pg.load(tmp_path / "model")
    assert pg.load(tmp_path / "model", emission=Exponential).score(graph) == model.score(graph)


@pytest.mark.parametrize(
    ("emission", "value", "rule"),
    [("poisson", -1, "whole numbers"), ("poisson", 0.5, "whole numbers"), ("bernoulli", 2, "0 and 1 only")],
)
def test_values_outside_the_support_are_named(emission, value, rule):
    x = np.ones((4, 3))
    x[2, 1] = value
    with pytest.raises(ValueError, match=f"step 2, node 1.*{rule}"):
        pg.HMM4G(emission=emission).fit(pg.TemporalGraph(x))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("x", [np.zeros((30, 4)), np.ones((1, 1)), np.eye(30, 4), np.ones((5, 2, 3))], ids=np.shape)
def test_degenerate_data_stays_finite(family, x):
    graph = pg.TemporalGraph(x, [[0], [0]])
    model = pg.HMM4G(4, 2, **FAMILIES[family]).fit(graph)
    forecast = model.forecast(graph, 3, n_samples=5)
    results = model.score(graph), model.predict(graph), model.crps(graph), forecast.quantile(0.9)
    assert all(np.isfinite(result).all() for result in (*results, model.anomalies(graph)["tail_probability"]))
