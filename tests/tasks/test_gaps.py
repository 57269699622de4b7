"""Imputation."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgraph as pg
from probgraph.tasks.gaps import tiles
from probgraph.tasks.gaps.field import Field, Terms
from probgraph.tasks.gaps.series import sentinels
from tests.oracles.models import FAMILIES, family_graph


def weather(n_steps=200, n_nodes=12):
    """Noisy readings on a ring, of a signal that all nodes share and that has little memory."""
    rng, ring = np.random.default_rng(0), np.arange(n_nodes)
    x = rng.normal(size=(n_steps, 1)) + 0.3 * rng.normal(size=(n_steps, n_nodes)) + 3 * ring + 10
    return x, np.hstack([[ring, np.roll(ring, 1)], [ring, np.roll(ring, -1)]])


def with_gaps(x, edges=None, share=0.2):
    hidden = np.random.default_rng(1).random(x.shape) < share
    return pg.TemporalGraph(np.where(hidden, np.nan, x), edges), hidden


def quick(graph, **settings):
    return pg.HMM4G(2, 1, max_iter=3, **settings).fit(graph)


def test_the_fields_mean_is_that_of_the_dense_gaussian():
    rng, lags = np.random.default_rng(0), np.array([1, 2, 0, 1])
    sources = np.array([[0, 0, 0, 2], [1, 1, 0, 0], [2, 2, 1, 0]])
    slopes, variances = rng.uniform(0.1, 0.4, (3, 4)).astype("f4"), np.array([0.1, 0.2, 0.05], "f4")
    slopes[0, 2] = 0
    operator = np.eye(30)
    for (series, term), slope in np.ndenumerate(slopes):
        operator -= slope * np.kron(
            np.outer(np.eye(3)[series], np.eye(3)[sources[series, term]]), np.eye(10, k=-lags[term])
        )
    weights = np.outer(1 / variances, np.arange(10) >= 4).ravel()  # the first steps have only a wide prior
    covariance = np.linalg.inv(operator.T @ np.diag(weights) @ operator + 1e-3 * np.eye(30))
    z, missing = rng.normal(size=30).astype("f4"), (rng.random(30) < 0.6) & (np.arange(30) % 10 >= 4)
    expected = covariance[missing][:, ~missing] @ np.linalg.solve(covariance[~missing][:, ~missing], z[~missing])
    field = Field(Terms(sources, lags, slopes > 0), slopes, variances)
    assert_allclose(field.completed(z.reshape(3, 10), missing.reshape(3, 10)).ravel()[missing], expected, atol=0.01)


def test_dependence_is_learned_without_edges_and_intervals_are_honest():
    x, _ = weather(500)
    graph, hidden = with_gaps(x)
    low, median, high = quick(graph).impute_quantile(graph, [0.05, 0.5, 0.95])[..., 0]
    in_time = pd.DataFrame(graph.x[..., 0]).interpolate(limit_direction="both").to_numpy()
    assert_array_equal([low[~hidden], median[~hidden], high[~hidden]], [x[~hidden]] * 3)
    assert np.std((median - x)[hidden]) < 0.34 < 1 < np.std((in_time - x)[hidden])  # the noise alone is 0.3
    assert 0.87 < ((low < x) & (x < high))[hidden].mean() < 0.94


def test_growth_goes_on_into_gaps_at_both_ends():
    x = 50 + 3 * np.arange(100)[:, None] + np.random.default_rng(0).normal(size=(100, 4))
    graph = pg.TemporalGraph(x.copy())
    graph.x[:3] = graph.x[-3:] = np.nan
    assert_allclose(quick(graph).impute(graph)[..., 0], x, atol=9)  # no worse than holding the nearest value


def test_one_feature_informs_another():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 4, 1)) * [1, -50] + rng.normal(size=(100, 4, 2)) * [0.05, 2]
    graph, hidden = with_gaps(x, share=0.1)
    errors = (quick(graph).impute(graph) - x)[hidden[..., 1] & ~hidden[..., 0], 1]
    assert errors.std() < 6  # of 50; the noise alone is 3.2


def test_odd_nodes_get_sensible_values_and_spoil_no_others():
    x, edges = weather()
    x[:, 0] = 7.25
    graph, hidden = with_gaps(x, edges)
    graph.x[:, 5], graph.x[100, 8], graph.x[[99, 101], 8], graph.x[50:53, 9] = np.nan, 9999999, np.nan, -999
    low, median, high = quick(graph).impute_quantile(graph, [0.05, 0.5, 0.95])[..., 0]
    assert_array_equal([low[:, 0], high[:, 0]], 7.25)
    assert median[100, 8] == 9999999
    assert np.abs(median - x)[[99, 101], 8].max() < 1.5
    assert np.std((median - x)[:, 6:][hidden[:, 6:] & np.isnan(graph.x[:, 6:, 0])]) < 0.4
    assert np.abs(median - x)[:, 5].mean() < 0.5  # a node with no values lies between its neighbours
    assert ((low < x) & (x < high))[:, 5].mean() > 0.85


@pytest.mark.parametrize("settings", [{"lags": 1}, {"scale": "node"}])
def test_a_silent_node_that_the_model_knows_keeps_its_size(settings):
    x, edges = weather(120)
    x[:, 5] *= 100
    model = quick(pg.TemporalGraph(x[:100], edges), **settings)
    x[:, 5] = np.nan
    assert_allclose(model.impute(pg.TemporalGraph(x[100:], edges))[:, 5], 2500, rtol=0.1)


def test_real_extremes_are_no_sentinels():
    rng = np.random.default_rng(0)
    shift, closed = rng.normal(50, 1, 300), rng.normal(100, 1, 300)
    shift[-10:] += 200
    closed[::7] = 0
    for x in (shift, closed, rng.random(300) < 0.01, rng.poisson(0.02, 300)):
        assert not sentinels(x[:, None].astype(float)).any()


def test_the_order_of_the_nodes_does_not_matter():
    graph, _ = with_gaps(*weather(60, 6))
    model, order = quick(graph), [3, 1, 5, 0, 2, 4]
    assert_allclose(model.impute(graph.select_nodes(order)), model.impute(graph)[:, order], rtol=1e-4)


def test_only_runs_of_one_series_are_learned_from_together():
    graph, _ = with_gaps(*weather(60, 6))
    runs = [graph[:20], graph[25:40], graph[30:], graph[59:].select_nodes([0, 1])]
    assert tiles.runs_of_one_series(runs) == [[0, 1], [2], [3]]
    model = quick(graph)
    assert_array_equal(model.impute(runs)[2], model.impute(runs[2]))


def test_small_tiles_fill_every_gap_nearly_as_well():
    x, edges = weather(100, 40)
    graph, hidden = with_gaps(x, edges, 0.05)
    runs = [graph[:30], graph[30:]]
    model = quick(graph).set_params(max_gigabytes=1e-3)
    filled = np.concatenate(model.impute(runs))[..., 0]
    assert np.std((filled - x)[hidden]) < 0.4
    assert max(len(tile.nodes) for tile in tiles.tiles_of(runs, 1000)) <= 32


@pytest.mark.parametrize("family", FAMILIES)
def test_imputation_fills_just_the_gaps_of_present_nodes(family):
    graph = family_graph(family, 20, 5)
    graph.x[:, 3] = np.nan
    model = pg.HMM4G(3, 2, max_iter=5, **FAMILIES[family]).fit(graph)
    low, filled, high = model.impute_quantile(graph, [0.1, 0.5, 0.9])
    gaps, values = np.isnan(graph.x) & graph.present[..., None], graph.x[~np.isnan(graph.x)]
    assert_array_equal(filled[~gaps], graph.x[~gaps])
    assert np.isfinite(filled[gaps]).all()
    assert (low <= high)[gaps].all()
    if (values % 1 == 0).all():
        assert set(filled[gaps]) <= set(range(int(values.max()) + 1))


@pytest.mark.parametrize("name", ["v1-auto", "v1-variational", "v2-tracked"])
def test_models_of_earlier_formats_impute(name):
    model = pg.load(Path(__file__).parents[1] / "saved" / f"{name}.safetensors", "cpu")
    x = (20 * np.sin(np.arange(60) / 5)[:, None, None] + np.full((60, 3, len(model.features_)), 20)).round()
    graph, hidden = with_gaps(x, share=0.1)
    filled = model.impute(graph)
    assert np.abs(filled - x)[hidden].mean() < 1
    assert filled.min() >= 0
