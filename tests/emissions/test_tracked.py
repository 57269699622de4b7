"""The tracked families and their filter, against definitions and quadrature."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import integrate, stats

import probgraph as pg
from probgraph.emissions.scores import interval_moments
from probgraph.preprocessing.roots import Root
from tests.tasks.test_never_silly import on_ring, wandering


def inputs_of(model, graph):
    inputs = {name: rows[:, :, 0].numpy() for name, rows in model._batch(graph).inputs[0].items()}
    return inputs | dict(zip(model.regressors_, np.moveaxis(inputs["regressors"], 2, 0), strict=True))


def test_on_calm_data_the_level_is_the_mean_and_the_lags_are_distances_from_it():
    x = 50 + np.random.default_rng(0).uniform(-1, 1, (60, 3))
    graph = on_ring(x)
    inputs = inputs_of(pg.HMM4G(1, 1, lags=2).fit(graph), graph)
    level = pd.DataFrame(x).expanding().mean().to_numpy()
    assert_allclose(inputs["offset"][1:], level)
    assert_allclose(inputs["own lag 2"][2:], x[:-1] - level[1:], atol=1e-12)
    assert_allclose(
        inputs["own average 0.7"][-1], pd.DataFrame(x).ewm(alpha=0.3).mean().iloc[-1] - level[-1], atol=1e-6
    )
    assert_allclose(inputs["stretch"][30:].mean(), 0.5 / np.sqrt(2 / np.pi), rtol=0.15)  # from the mean size of errors


def test_a_state_is_a_gaussian_root_around_the_offset():
    graph = on_ring(np.exp(wandering(50, 4) / 2))
    model = pg.HMM4G(1, 1, lags=1, root=2, dtype="float64").fit(graph)
    inputs, (emission,), (knee,) = inputs_of(model, graph), model.emission_, model._stack.preprocessor.family.knees
    mean = inputs["offset"] + inputs["regressors"] @ emission["coefficients"][0, 0]
    normal, x = stats.norm(mean[:-1], emission["variance"][0, 0] ** 0.5 * inputs["stretch"][:-1]), graph.x[..., 0]
    assert_allclose(
        model.score_samples(graph), normal.logpdf((x + knee) ** 0.5 - knee**0.5) - np.log(2 * (x + knee) ** 0.5)
    )


@pytest.mark.parametrize("root", [2, 3])
def test_the_density_of_a_root_integrates_to_one(root):
    x = np.exp(wandering(20, 2) / 2)
    model = pg.HMM4G(2, 1, lags=1, root=root, max_iter=3, dtype="float64", nonnegative=False).fit(on_ring(x))
    roots = np.linspace(-4, 4, 1201) * (1.5 if root == 2 else 1)
    grid = np.sign(roots) * np.abs(roots) ** root
    graphs = [on_ring(np.vstack([x, [value, 1]])) for value in grid]
    mass = np.exp([scores[-1, 0] for scores in model.score_samples(graphs)]) * np.gradient(grid)
    assert mass.sum() == pytest.approx(1, abs=1e-3)
    assert grid @ mass == pytest.approx(model.predict(on_ring(x))[-1, 0, 0], rel=1e-3)


@pytest.mark.parametrize("degree", [1, 2, 3, 4])
def test_the_mean_above_a_bound_equals_quadrature(degree):
    root, normal = Root(degree, [0.3]), stats.norm(0.4, 0.7)
    start = float(root.forward(torch.tensor([0.5], dtype=torch.float64)))
    expected, _ = integrate.quad(
        lambda y: (float(root.inverse(torch.tensor([y], dtype=torch.float64))) - 0.5) * normal.pdf(y), start, 12
    )
    assert float(root.excess(*torch.tensor([[0.4], [0.7], [0.5]], dtype=torch.float64))) == pytest.approx(expected)


@pytest.mark.parametrize(("lower", "upper"), [(-1e30, -3), (-1, 2), (0.5, 0.5001), (-9, -8), (60, 60.01), (-300, -290)])
def test_an_intervals_moments_are_those_of_the_truncated_normal(lower, upper):
    log_mass, first, second = map(float, interval_moments(*torch.tensor([[lower], [upper]], dtype=torch.float64)))
    truncated, inside = stats.truncnorm(lower, upper), max(lower, upper - 1e-5)
    assert log_mass == pytest.approx(stats.norm.logpdf(inside) - truncated.logpdf(inside), rel=1e-5)
    assert (first, second) == pytest.approx((truncated.mean(), truncated.var() + truncated.mean() ** 2), rel=1e-3)


def test_overdispersed_counts_with_lags_beat_the_last_value_and_a_plain_poisson():
    rng = np.random.default_rng(0)
    graph = on_ring(
        rng.poisson(np.geomspace(1, 300, 10) * np.exp(0.2 * wandering(200, 10, 0.9)) * rng.gamma(20, 0.05, (200, 10)))
    )
    model, plain = (pg.HMM4G(4, 1, emission="poisson", lags=lags).fit(graph[:150]) for lags in (2, 0))
    errors = (model.predict(graph) - graph.targets())[150:-1], np.diff(graph.x, axis=0)[150:]
    assert np.abs(errors[0]).mean() < np.abs(errors[1]).mean()
    assert model.score(graph, 150) > plain.score(graph, 150) + 1
    samples = model.forecast(graph, 3, n_samples=20).samples
    assert (samples == np.abs(samples.round())).all()


def test_intervals_cover_an_autoregression_at_every_horizon():
    x = np.geomspace(1, 1000, 300) * (20 + wandering(130, 300, 0.7))
    low, high = (
        pg.HMM4G(2, 1, lags=2).fit(on_ring(x[:100])).forecast(on_ring(x[:100]), 30).quantile([0.05, 0.95])[..., 0]
    )
    inside = (low < x[100:]) & (x[100:] < high)
    assert_allclose([inside[:3].mean(), inside[10:].mean()], 0.9, atol=0.04)


def test_each_node_has_a_profile_of_its_own():
    profiles = 3 * np.random.default_rng(0).normal(size=(7, 12))
    x = 50 + profiles[np.arange(147) % 7] + wandering(147, 12, 0)
    times = pd.date_range("2024-01-01", periods=140)
    model = pg.AutoHMM4G().fit(graph := on_ring(x[:140], times=times))
    assert model.best_params_["season"] == 7
    assert np.std(model.forecast(graph, 7).mean[..., 0] - 50 - profiles) < 0.4
