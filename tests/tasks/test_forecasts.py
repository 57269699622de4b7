"""Prediction, forecasts, samples and decoding."""

import copy
import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import probgraph as pg
from probgraph.datasets.outbreak import simulate_outbreak
from probgraph.emissions import Autoregressive
from tests.oracles.models import FAMILIES, contexts_and_layers, family_graph, log_emission, random_graph, replaced
from tests.oracles.reference import enumerate_paths

families = pytest.mark.parametrize("family", FAMILIES)


@pytest.fixture(scope="module")
def tiny_binary():
    """A fitted model, and a history with a gap on a cycle of two nodes."""
    rng, edges = np.random.default_rng(0), [[0, 1], [1, 0]]
    x = np.zeros((60, 2))
    for step in range(1, 60):
        x[step] = rng.random(2) < 0.1 + 0.8 * x[step - 1, ::-1]
    model = pg.HMM4G(2, 2, max_iter=8, emission="bernoulli", device="cpu").fit(pg.TemporalGraph(x, edges))
    return model, pg.TemporalGraph([[1, 0], [np.nan, 1]], edges)


def futures_by_enumeration(model, history, horizon):
    """Every possible future [K, H, N], and its probability from all state paths."""
    futures = np.array(list(itertools.product([0, 1], repeat=2 * horizon))).reshape(-1, horizon, 2)
    chances = []
    for future in futures:
        whole = pg.TemporalGraph(np.concatenate([history.x[..., 0], future]), history.edges)
        *_, (_, top) = contexts_and_layers(model, whole, enumerate_paths)
        chances.append(np.exp(top.log_density[len(history) :].sum()))
    return futures, np.array(chances)


def test_one_step_forecasts_equal_enumeration(tiny_binary, device):
    model, history = copy.copy(tiny_binary[0]).set_params(device=device), tiny_binary[1]
    futures, chances = futures_by_enumeration(model, history, 1)
    assert_allclose(model.predict(history)[-1, :, 0], chances @ futures[:, 0], atol=1e-5)
    assert_allclose(model.forecast(history, 1, n_samples=2).mean[0, :, 0], chances @ futures[:, 0], atol=1e-5)


def test_paths_follow_the_joint_distribution_of_the_future(tiny_binary):
    model, history = tiny_binary
    futures, chances = futures_by_enumeration(model, history, 3)
    forecast = model.forecast(history, 3, n_samples=50_000)
    codes = forecast.samples.reshape(-1, 6) @ 2 ** np.arange(6)[::-1]
    assert stats.chisquare(np.bincount(codes.astype(int), minlength=64), 50_000 * chances).pvalue > 1e-3
    assert_allclose(forecast.mean[..., 0], np.tensordot(chances, futures, 1), atol=0.01)


@pytest.mark.parametrize("family", ["gaussian", "autoregressive", "poisson", "counts"])
def test_means_quantiles_and_crps_are_those_of_the_scored_density(family):
    graph = family_graph(family, 15, 4, 1, timed=False)
    graph.present[-1] = True
    model = pg.HMM4G(3, 2, max_iter=5, dtype="float64", min_variance=0.05, **FAMILIES[family]).fit(graph)
    discrete = family in ("poisson", "counts")
    grid = np.arange(400.0) if discrete else np.linspace(-25, 25, 1001)
    completed = []
    for value in grid:
        completed.append(replaced(graph, x=np.concatenate([graph.x[:-1], np.full((1, 4, 1), value)])))
    width = grid[1] - grid[0]
    mass = np.exp([scores[-1] for scores in model.score_samples(completed)]) * width
    assert_allclose(mass.sum(0), 1, atol=1e-6)
    assert_allclose(model.predict(graph)[-2, :, 0], grid @ mass, atol=1e-5)
    cumulative = mass.cumsum(0) - (0 if discrete else mass / 2)
    quantile = grid[(cumulative >= 0.8).argmax(0)]
    assert_allclose(model.predict_quantile(graph, 0.8)[-2, :, 0], quantile, atol=0 if discrete else width)
    index = len(grid) // 2 if not discrete else 3
    crps = np.abs(grid - grid[index]) @ mass - np.einsum("in,ij,jn->n", mass, np.abs(grid[:, None] - grid), mass) / 2
    assert_allclose(model.crps(completed[index], 14), crps.mean(), rtol=0.03 if discrete else 1e-3)


@pytest.fixture(
    scope="module",
    params=[{}, {"lags": 2, "season": 20, "emission": Autoregressive(1e-6, 100)}],
    ids=["plain", "autoregressive"],
)
def simulated(request):
    """A model refitted to draws from a known one, and further draws."""
    outbreak, rng = simulate_outbreak(random_state=0), np.random.default_rng(0)
    truth = pg.HMM4G(3, 2, **request.param).fit(pg.TemporalGraph(outbreak.x[..., 0], outbreak.edges))
    graph = truth.sample(rng.integers(3000, size=(2, 9000)), 3000, 70)
    return pg.HMM4G(3, 2, **request.param).fit(graph[:60]), graph


def test_90_percent_intervals_cover_at_horizons_1_and_10(simulated):
    model, graph = simulated
    low, high = model.forecast(graph[:60], 10).quantile([0.05, 0.95])
    coverage = ((low < graph.x[60:]) & (graph.x[60:] < high)).mean((1, 2))
    assert_allclose(coverage[[0, 9]], 0.9, atol=0.02)


def test_tail_probabilities_are_uniform(simulated):
    model, graph = simulated
    tails = model.anomalies(graph).query("time >= 60")["tail_probability"]
    assert stats.kstest(tails, "uniform").statistic < 0.015
    assert 0.007 < (tails < 0.01).mean() < 0.013


def best_paths(model, graph):
    *_, (context, _) = contexts_and_layers(model, graph)
    evidence, result = log_emission(model, model.emission_[-1], graph), np.full(graph.present.shape, -1)
    for node in range(graph.n_nodes):
        steps = np.flatnonzero(graph.present[:, node])

        def log_chance(path, node=node, steps=steps):
            rows = [model.initial_[-1], *(model.transition_[-1][:, state] for state in path)]
            moves = [context[t, node] @ row[:, state] for t, row, state in zip(steps, rows, path, strict=False)]
            return np.log(moves).sum() + evidence[steps, node, list(path)].sum()

        best = max(itertools.product(range(model.n_states), repeat=len(steps)), key=log_chance)
        for step, state in zip(steps, best, strict=True):
            result[step:, node] = state
    return result


@pytest.mark.parametrize("n_layers", [1, 2])
@pytest.mark.parametrize("family", ["gaussian", "full_gaussian", "poisson"])
def test_decode_equals_the_best_of_all_paths(device, family, n_layers):
    graph = family_graph(family, 5, 9)
    graph.present[0, :2] = False
    model = pg.HMM4G(3, n_layers, max_iter=2, emission=family, device=device).fit(graph)
    assert_array_equal(model.decode(graph), best_paths(model, graph))


@families
def test_every_method_agrees_across_kernels_and_survives_saving(device, family, tmp_path, monkeypatch):
    graph = family_graph(family, 6, 5)
    model = pg.HMM4G(2, 2, max_iter=2, memory=[0.5], device=device, **FAMILIES[family]).fit(graph)

    def results(model):
        yield from (model.transform(graph), model.predict(graph), model.decode(graph), model.bic(graph))
        yield model.forecast(graph, 2, n_samples=2).mean[0]
        yield model.anomalies(graph).select_dtypes("number").to_numpy()
        yield model.stream(graph).update(graph.x[0]).embedding
        yield model.impute(graph[:3])

    first = list(results(model))
    model.save(tmp_path / "model")
    monkeypatch.undo()  # back to the CPU kernel
    for ours, loaded in zip(first, results(pg.load(tmp_path / "model", "cpu")), strict=True):
        assert_allclose(ours, loaded, rtol=1e-3, atol=1e-4)


@families
def test_nothing_looks_ahead(family):
    graph, other = family_graph(family, 14), family_graph(family, 14, seed=1)
    model = pg.HMM4G(3, max_iter=3, memory=[0.8], **FAMILIES[family]).fit(graph)
    changed = pg.TemporalGraph(
        np.concatenate([graph.x[:8], other.x[8:]]),
        graph.edges[:8] + other.edges[8:],
        graph.weights[:8] + other.weights[8:],
        present=np.concatenate([graph.present[:8], other.present[8:]]),
    )
    for method in (model.transform, model.predict, model.score_samples):
        assert_allclose(method(changed)[:8], method(graph)[:8], atol=1e-12)
    pd.testing.assert_frame_equal(*(model.anomalies(item).query("time < 8") for item in (graph, changed)))


@pytest.mark.parametrize("n_steps", [15, 307])
def test_memory_is_a_decayed_average_of_own_and_neighbours_states(n_steps):
    graph = random_graph(n_steps, 4, ragged=False, timed=False)
    model = pg.HMM4G(3, 1, max_iter=3, embedding="unigram", memory=[0.5, 0.9], use_weights=False).fit(graph)
    own, links = model.filter(graph), np.zeros((4, 4))
    np.add.at(links, tuple(graph.edges[::-1]), 1)
    table = pd.DataFrame(np.concatenate([own, links @ own], 2).reshape(n_steps, -1))
    averages = [table.ewm(alpha=1 - decay).mean().to_numpy().reshape(n_steps, 4, 6) for decay in (0.5, 0.9)]
    assert_allclose(model.transform(graph), np.concatenate([own, *averages], 2), atol=1e-5)


def test_future_edges_may_be_given_and_else_the_last_ones_hold():
    graph = random_graph(30, ragged=False)
    model = pg.HMM4G(3, 2, max_iter=5, lags=1).fit(graph)
    held = model.forecast(graph, 3)
    assert_array_equal(model.forecast(graph, 3, edges=graph.edges[-1], weights=graph.weights[-1]).samples, held.samples)
    other = model.forecast(graph, 3, edges=graph.edges[:3])
    assert_array_equal(other.samples[:, 0], held.samples[:, 0])
    assert not np.allclose(other.mean[1], held.mean[1])


def test_counts_are_never_forecast_negative():
    x = np.random.default_rng(0).poisson(0.3, (40, 6)).astype(float)
    x[5:9, 2] = np.nan
    graph = pg.TemporalGraph(x, [[0, 1, 2], [1, 2, 3]])
    model = pg.HMM4G(3, 2, emission="poisson").fit(graph)
    forecast = model.forecast(graph, 5)
    for counts in (forecast.samples, forecast.quantile([0.01, 0.9]), model.sample(None, 3, 9).x):
        assert_array_equal(counts, np.abs(counts.round()))
    assert min(forecast.mean.min(), model.impute(graph).min()) >= 0


def test_a_forecast_table_carries_labels_and_future_times():
    times = pd.date_range("2024-01-31", periods=12, freq="ME")
    graph = replaced(random_graph(12, 2, 1), times=times, nodes=["007", "NA"])
    forecast = pg.HMM4G(2, 1).fit(graph).forecast(graph, 2)
    table = forecast.to_frame([0.1])
    assert table["time"].dt.strftime("%F").tolist() == ["2025-01-31"] * 2 + ["2025-02-28"] * 2
    assert table["node"].tolist() == ["007", "NA"] * 2
    assert_array_equal(table["q0.1"], forecast.quantile(0.1).ravel())


def test_information_criteria():
    graph = random_graph(20, 5, ragged=False)
    model = pg.HMM4G(3, 2, max_iter=3).fit(graph)
    bottom, top = 4 * 2 + 12, 4 * 4 * 2 + 12
    assert_allclose(model.aic(graph, 0), 2 * bottom - 200 * model.score(graph, layer=0))
    assert_allclose(model.bic(graph), np.log(100) * (bottom + top) - 200 * model.score(graph))


def test_bad_requests_are_named():
    graph = random_graph()
    model, concurrent = (pg.HMM4G(2, max_iter=1, context=context).fit(graph) for context in ("lagged", "concurrent"))
    for call, message in [
        (lambda: model.forecast(graph, 0), "horizon must be a whole number of at least 1"),
        (lambda: model.forecast(graph, 2).quantile(1), "strictly between 0 and 1"),
        (lambda: model.predict_quantile(graph, [0.5, 0]), "strictly between 0 and 1"),
        (lambda: model.forecast(random_graph(n_features=3)), "3 features, but the model has 2"),
        (lambda: model.forecast(graph, 2, edges=[[0], [99]]), "unknown node"),
        (lambda: model.forecast(graph, 2, weights=[1.0]), "weights need edges"),
        (lambda: concurrent.forecast(graph), "forecast needs context='lagged'"),
        (lambda: concurrent.sample(None, 2, 2), "sample needs context='lagged'"),
        (lambda: pg.HMM4G(emission="categorical", lags=1).fit(graph), "lags and season need"),
        (lambda: pg.HMM4G(season=1.5).fit(graph), "season must be a number"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("change", ["longer", "shorter", "revised", "reordered"])
def test_a_forecast_from_a_long_past_does_not_depend_on_earlier_calls(change):
    x = 20 + np.random.default_rng(0).normal(size=(500, 3)).cumsum(0) / 5
    model = pg.HMM4G(2, 1, lags=2, season=7, max_iter=3).fit(pg.TemporalGraph(x[:300]))
    unused = copy.deepcopy(model)
    model.forecast(pg.TemporalGraph(x[:450]), 3)

    revised = x.copy()
    revised[200:240] += 2
    past = {
        "longer": pg.TemporalGraph(x),
        "shorter": pg.TemporalGraph(x[:400]),
        "revised": pg.TemporalGraph(revised),
        "reordered": pg.TemporalGraph(x, nodes=[2, 0, 1]),
    }[change]
    assert_array_equal(model.forecast(past, 3).samples, unused.forecast(past, 3).samples)
