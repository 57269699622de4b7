"""What the states mean: their order, their table, and the units of `emission_`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgraph as pg


def two_regimes(n_steps=300, n_nodes=12):
    """Nodes of very different sizes, each 8 times as high in its second regime."""
    rng = np.random.default_rng(0)
    is_high = (rng.random((n_steps, n_nodes)) < 0.05).cumsum(0) % 2 == 1
    return np.geomspace(5, 500, n_nodes) * np.where(is_high, 8, 1) * rng.normal(1, 0.03, is_high.shape), is_high


@pytest.mark.parametrize("make", [pg.HMM4G, lambda *sizes, **own: pg.VariationalHMM4G(*sizes, n_steps=5, **own)])
def test_with_a_scale_per_node_the_figures_describe_the_data(make, tmp_path):
    x, is_high = two_regimes()
    graph = pg.TemporalGraph(x)
    make(2, 1, scale="node").fit(graph).save(tmp_path / "model")
    model = pg.load(tmp_path / "model")
    table, n_runs = model.describe_states(graph), np.sum(np.diff(is_high.astype(int), axis=0) != 0)
    for name, measure in (("mean", np.mean), ("std", np.std)):
        expected = [measure(x[~is_high]), measure(x[is_high])]
        assert_allclose([table[name], model.emission_[0][name][:, 0]], [expected] * 2, rtol=1e-3)
    assert_allclose(table["share"], [1 - is_high.mean(), is_high.mean()], atol=1e-3)
    assert 1 / np.sum(table["share"] / table["duration"]) == pytest.approx(x[1:].size / n_runs, rel=0.01)
    assert table["next"].tolist() == [1, 0]
    assert table["pushed_by"].isna().all()


@pytest.mark.parametrize("settings", [{}, {"emission": "poisson"}, {"lags": 2}, {"season": 7, "max_gigabytes": 1e-4}])
def test_every_layer_runs_from_low_to_high(settings):
    graph = pg.datasets.simulate_outbreak(10, 80)
    graph = graph.replace(x=graph.x.round().clip(0))
    model = pg.HMM4G(4, 2, max_iter=30, **settings).fit(graph).set_params(max_gigabytes=None)
    for layer in range(2):
        shares = model.smooth(graph, layer).reshape(-1, 4)
        means = graph.x.ravel() @ shares / shares.sum(0)
        assert_array_equal(means, np.sort(means))
        assert_allclose(model.describe_states(graph, layer)["mean"], means, rtol=1e-4, atol=1e-9)
        if "lags" in settings:
            assert_allclose(model.emission_[layer]["mean"][:, 0], means, rtol=0.05)


def test_the_table_finds_which_neighbours_push_a_node():
    rng, ring = np.random.default_rng(0), np.arange(30)
    is_ill = np.zeros((300, 30), bool)
    for step in range(1, 300):
        chance = np.where(is_ill[step - 1], 0.7, np.where(np.roll(is_ill[step - 1], 1), 0.3, 0.02))
        is_ill[step] = rng.random(30) < chance
    graph = pg.TemporalGraph(10 * is_ill + rng.normal(size=is_ill.shape), [np.roll(ring, 1), ring])
    model = pg.HMM4G(2, 2).fit(graph)
    table, was_well, was_exposed = model.describe_states(graph), ~is_ill[:-1], np.roll(is_ill[:-1], 1, 1)
    assert table.loc[1, "pushed_by"] == 1
    expected = is_ill[1:][was_well & was_exposed].mean() / is_ill[1:][was_well].mean()
    assert table.loc[1, "push"] == pytest.approx(expected, rel=0.01)
    in_runs = model.set_params(max_gigabytes=2e-4).describe_states(graph)
    assert_allclose(in_runs.astype(float), table.astype(float), rtol=1e-3)
