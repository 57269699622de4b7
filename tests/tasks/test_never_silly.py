"""Kinds of input on which a forecast could be plainly wrong, for a model with lags and for the automatic one."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgraph as pg

MODELS = {"lags": lambda **others: pg.HMM4G(4, 2, lags=2, max_iter=15, **others), "auto": pg.AutoHMM4G}
models = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)


def on_ring(x, **others):
    nodes = np.arange(x.shape[1])
    return pg.TemporalGraph(x, np.hstack([[nodes, np.roll(nodes, 1)], [np.roll(nodes, 1), nodes]]), **others)


def wandering(n_steps, n_nodes, persistence=0.6, shared=0.0, seed=0):
    """A stationary autoregression. That share of its shocks' variance of 1 is common to all nodes."""
    rng = np.random.default_rng(seed)
    x = (1 - shared) ** 0.5 * rng.normal(size=(n_steps, n_nodes)) + shared**0.5 * rng.normal(size=(n_steps, 1))
    for step in range(1, n_steps):
        x[step] += persistence * x[step - 1]
    return x


def epidemics(n_steps=130, n_nodes=8):
    """Weekly counts with quiet summers."""
    winters = np.exp(4 * np.cos(2 * np.pi * np.arange(n_steps) / 52) - 2)[:, None]
    return np.random.default_rng(0).poisson(winters * np.geomspace(1, 20, n_nodes)).astype(float)


def covered(forecast, truth, level=0.8):
    low, high = forecast.quantile([(1 - level) / 2, (1 + level) / 2])[..., 0]
    return (low <= truth) & (truth <= high)


@pytest.fixture(scope="module", params=MODELS)
def steady(request):
    """A model of values near 50, and 30 steps more than it was fitted on."""
    x = 50 + 2 * wandering(180, 10)
    return MODELS[request.param]().fit(on_ring(x[:150])), x


@pytest.mark.parametrize(
    "model",
    [
        pg.HMM4G(3, 2),
        pg.HMM4G(3, 1, emission="full_gaussian"),
        pg.HMM4G(3, 1, season=52, scale="node"),
        pg.VariationalHMM4G(2, 1, lags=1, n_steps=5, n_draws=3),
        *(make() for make in MODELS.values()),
    ],
    ids=["plain", "full", "season", "variational", *MODELS],
)
def test_what_was_never_negative_is_never_predicted_negative(model):
    x = epidemics()
    x[np.random.default_rng(1).random(x.shape) < 0.1] = np.nan
    graph = on_ring(x)
    forecast = model.fit(graph).forecast(graph, 6, n_samples=50)
    results = [forecast.mean, forecast.samples, forecast.quantile(0.001), model.impute(graph), model.predict(graph)]
    results += [model.predict_quantile(graph, 0.01), model.sample(graph.edges, 8, 20).x]
    assert all(result.min() >= 0 for result in results)
    x[-1, 2] = -3
    assert np.isfinite(model.score_samples(on_ring(x))[-1, 2])


@pytest.mark.parametrize("options", [{}, {"lags": 1}, {"lags": 1, "emission": "counts", "root": 1}])
def test_the_bound_is_lifted_by_the_user_or_by_a_node_that_goes_negative(options):
    x = np.abs(2 * wandering(80, 4)).round()
    model = pg.HMM4G(2, 1, **options).fit(on_ring(x))
    x[-10:, 0] -= 6
    least = model.forecast(on_ring(x), 3).quantile(0.001).min((0, 2))
    assert least[0] < 0 == least[1:].min()
    by_step = model.predict_quantile(on_ring(x), 0.001)[:, 0, 0]
    assert by_step[: np.argmax(x[:, 0] < 0)].min() == 0
    free = pg.HMM4G(2, 1, nonnegative=False, **options).fit(on_ring(x[:70]))
    assert free.forecast(on_ring(x[:70]), 3).quantile(0.001).min() < 0


@models
def test_growth_goes_on_through_a_blank_last_step(make):
    rng = np.random.default_rng(0)
    x = np.geomspace(1e5, 1e6, 60) * np.exp((rng.uniform(0.01, 0.03, 60) + rng.normal(0, 0.002, (44, 60))).cumsum(0))
    known = np.where(np.arange(41)[:, None] < 40, x[:41], np.nan)
    model = make().fit(on_ring(known))
    forecast, longer = model.forecast(on_ring(known), 3), model.forecast(on_ring(x[:40]), 4)
    assert_array_equal(forecast.samples, longer.samples[:, 1:])
    assert forecast.times.tolist() == [41, 42, 43]
    assert_allclose(forecast.mean[..., 0], x[41:], rtol=0.02)
    assert covered(forecast, x[41:], 0.9).mean() > 0.75
    known[40, ::2] = x[40, ::2]  # only some nodes are late
    assert_allclose(model.forecast(on_ring(known), 3).mean[..., 0], x[41:], rtol=0.02)


@models
def test_a_new_node_is_forecast_at_its_own_size(make):
    waves = 1 + 0.2 * np.sin(2 * np.pi * np.arange(200) / 7)[:, None]
    x = np.geomspace(500, 9000, 6) * (waves + 0.05 * wandering(200, 6))
    model = make(season=7).fit(on_ring(x, nodes=list("abcdef")))
    joined = on_ring(np.hstack([x, 10 + 0.8 * wandering(200, 1, seed=1)]), nodes=list("abcdefg"))
    low, middle, high = model.forecast(joined, 5).quantile([0.05, 0.5, 0.95])[:, :, -1, 0]
    assert_allclose(middle, 10, atol=1.5)
    assert_allclose(high - low, 3.3, atol=1.3)


@models
@pytest.mark.parametrize("n_steps", [1, 3])
def test_a_sentinel_changes_little_and_is_flagged(make, n_steps):
    x = epidemics(208)
    spoiled = x.copy()
    spoiled[40 : 40 + n_steps, 3] = 9_999_999
    errors = []
    for values in (x, spoiled):
        model = make().fit(on_ring(values[:160]))
        errors.append(np.abs(model.predict(on_ring(values))[159:-1, :, 0] - x[160:]).mean())
    assert errors[1] < 1.1 * errors[0]
    assert model.forecast(on_ring(spoiled), 20).quantile(0.99).max() < 5 * x.max()
    rarest = model.anomalies(on_ring(spoiled)).nlargest(1, "surprise").iloc[0]
    assert (rarest["node"], rarest["tail_probability"] < 1e-9) == (3, True)


@pytest.mark.parametrize("kind", ["large newcomer", "wild last value"])
def test_forecasts_do_not_explode(steady, kind):
    model, x = steady[0], steady[1].copy()
    if kind == "large newcomer":
        x = np.hstack([x, np.where(np.arange(180)[:, None] < 176, np.nan, 100 * x[:, :1])])
    else:
        x[-1, 0] = 9999
    forecast = model.forecast(on_ring(x), 200, n_samples=20)
    assert_allclose(forecast.mean[:, :10], 50, atol=15)
    assert_allclose(forecast.mean[:, 10:], 5000, rtol=0.3)


def test_a_run_of_sentinels_is_forgotten_once_it_ends(steady):
    model, x = steady[0], steady[1].copy()
    x[-4:-2, 0] = -9999
    assert_allclose(model.forecast(on_ring(x), 20).mean, 50, atol=12)


@models
def test_a_node_that_was_constant_may_move(make):
    x = 50 + 2 * wandering(140, 8)
    x[:120, 0] = 7
    forecast = make().fit(on_ring(x[:100])).forecast(on_ring(x), 200, n_samples=50)
    assert_allclose(forecast.mean, 50, atol=12)
    assert np.ptp(forecast.quantile([0.1, 0.9])[:, 0, 0]) > 3.5  # the true width is 5.1


@pytest.mark.parametrize("shift", [200, 15, -30])
def test_a_level_shift_stays(steady, shift):
    model, x = steady
    x = x + shift * (np.arange(180)[:, None] >= 150)
    forecast = model.forecast(on_ring(x[:160]), 20)
    assert forecast.mean[-1].mean() == pytest.approx(50 + shift, abs=2)
    assert covered(forecast, x[160:]).mean() > 0.7
    # The true width is 6.4. A model of square roots expects noise to grow with the root of the level.
    assert np.ptp(forecast.quantile([0.1, 0.9]), axis=0).mean() < 1.6 * 6.4 * max(1, 1 + shift / 50) ** 0.5


@pytest.mark.parametrize("make", [*MODELS.values(), lambda: pg.HMM4G(4, 1)], ids=[*MODELS, "plain"])
def test_totals_allow_for_shocks_that_nodes_share(make):
    graph = on_ring(50 + wandering(400, 30, 0, shared=0.4))
    forecast = make().fit(graph).forecast(graph, 2)
    assert_allclose(forecast.total().samples.std(0), (0.4 * 30**2 + 0.6 * 30) ** 0.5, rtol=0.15)
    assert_allclose(forecast.samples.std(0).mean(), 1, rtol=0.1)


@models
def test_seasons_keep_their_phase_or_refuse_another_clock(make):
    times = pd.date_range("2024-01-01", periods=240, freq="h")
    x = 50 + 10 * np.sin(2 * np.pi * np.arange(240) / 24)[:, None] + 0.5 * wandering(240, 5)
    model = make(season=24).fit(on_ring(x[:200], times=times[:200]))
    apart = on_ring(x[205:220], times=times[205:220])
    assert np.abs(model.forecast(apart, 20).mean[..., 0] - x[220:]).mean() < 1
    stream = model.stream(start="2024-01-09 13:00")
    assert_allclose(
        [stream.update(row, apart.edges).log_likelihood for row in apart.x], model.score_samples(apart), 1e-4, 1e-4
    )
    for call, message in [
        (lambda: model.forecast(apart.replace(times=None)), "fitted on times that are dates"),
        (lambda: model.score(apart.replace(times=times[:30:2])), "steps of 0 days 01:00:00, and these"),
        (model.stream, "start="),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@models
def test_far_tails_barely_depend_on_the_seed(make):
    graph = on_ring(epidemics(155))
    model = make().fit(graph)
    tails = np.array([model.forecast(graph, 4, random_state=seed).quantile(0.99)[3, 4:] for seed in range(4)])
    assert np.abs(tails / tails.mean(0) - 1).max() < 0.05


def spoiled(kinds, rng):
    x = 50 + 3 * wandering(90, 6, rng.uniform(0, 0.95), 0.3, rng.integers(99))
    for kind in kinds:
        step, node = rng.choice([rng.integers(90), 86, 89]), rng.integers(6)
        steps, change = {
            "spike": (step, 20 * x[step, node]),
            "sentinel": (slice(step, step + rng.integers(1, 3)), rng.choice([-9999, 9_999_999])),
            "shift": (slice(step, None), x[step:, node] + 200),
            "gap": (slice(step, step + rng.integers(40)), np.nan),
            "constant": (slice(step), 7),
            "late": (slice(step), np.nan),
        }[kind]
        x[steps, node] = change
    return x


@pytest.mark.parametrize("seed", range(12))
def test_far_forecasts_are_finite_and_of_the_datas_size(seed):
    rng = np.random.default_rng(seed)
    kinds = rng.choice(["spike", "sentinel", "shift", "gap", "constant", "late"], 4)
    options = [{}, {"root": 2}, {"root": 4, "emission": "counts"}, {"season": 7, "lags": 8}][seed % 4]
    x = spoiled(kinds, rng).round(0 if "emission" in options else 3)
    model = pg.HMM4G(3, 1, **{"lags": 2, "max_iter": 8} | options).fit(on_ring(x[: rng.choice([60, 90])]))
    forecast, sizes = model.forecast(on_ring(x), 200, n_samples=10), np.abs(np.nan_to_num(x)).max(0)
    assert np.isfinite(forecast.samples).all()
    assert (np.abs(forecast.mean[..., 0]) < 5 * sizes.clip(60)).all()
