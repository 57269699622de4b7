"""What is known in advance, and sums over nodes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgraph as pg
from tests.tasks.test_never_silly import models, on_ring, wandering

SIZES = np.geomspace(1, 30, 8)


def with_holidays(n_steps=300):
    """Holidays take 20% off every node. The last 5 steps hold one, as their third."""
    holiday = np.random.default_rng(1).random(n_steps) < 0.05
    holiday[-5:] = [0, 0, 1, 0, 0]
    x = SIZES * (100 + 3 * wandering(n_steps, 8) - 20 * holiday[:, None])
    return on_ring(x, times=pd.date_range("2024-01-01", periods=n_steps), covariates={"holiday": holiday})


@pytest.fixture(scope="module")
def fitted():
    graph = with_holidays()
    return pg.HMM4G(2, 2, lags=2, max_iter=5, dtype="float64").fit(graph[:-5]), graph


@pytest.mark.parametrize(
    "model", [pg.AutoHMM4G(), pg.HMM4G(3, 1, lags=1), pg.HMM4G(2, 1, scale="node")], ids=["auto", "lags", "plain"]
)
def test_a_holidays_effect_is_recovered_and_ends_with_it(model):
    graph = with_holidays()
    model.fit(graph[:-5])
    holiday, ordinary = (model.forecast(graph[:-5], 5, {"holiday": days}).mean for days in ([0, 0, 1, 0, 0], [0] * 5))
    effect = (holiday - ordinary)[..., 0] / SIZES
    assert_allclose(effect[2], -20, rtol=0.1)
    assert_allclose(effect[[0, 1, 3, 4]], 0, atol=1)


@models
def test_a_useless_covariate_costs_under_a_percent(make):
    graph = on_ring(50 + wandering(400, 10, shared=0.3))
    useless = graph.replace(covariates=np.random.default_rng(5).normal(size=400))
    plain, burdened = (make().fit(item[:300]).crps(item, 300) for item in (graph, useless))
    assert burdened < 1.01 * plain


def test_future_covariates_come_in_any_form(fitted):
    model, graph = fitted
    past, days = graph[:-5], graph.covariates[-5:, 0, 0]
    expected = model.forecast(past, 5, days, n_samples=4)
    by_time = pd.DataFrame({"other": 3.0, "holiday": graph.covariates[:, 0, 0]}, graph.times)
    blank = graph.replace(x=np.where(np.arange(300)[:, None, None] < 295, graph.x, np.nan))
    for history, given in [(past, by_time), (past, graph[-5:]), (past, graph.covariates[-5:]), (blank, None)]:
        forecast = model.forecast(history, 5, given, n_samples=4)
        assert_array_equal(forecast.samples, expected.samples)
        assert forecast.times.equals(graph.times[-5:])
    assert_allclose(model.predict(graph)[-6], expected.mean[0])
    assert np.isnan(model.predict(past)[-1]).all()
    assert_array_equal(model.sample(None, 8, 5, covariates=days).covariates[:, 0, 0], days)


def test_missing_covariates_are_named(fitted):
    model, graph = fitted
    short = pd.DataFrame({"holiday": [0, 1]}, pd.date_range("2024-10-27", periods=2))
    for call, message in [
        (lambda: model.forecast(graph, 2), r"needs the covariates \['holiday'\] for each future step"),
        (lambda: model.forecast(graph, 3, short), r"step 2 \(2024-10-29.*\(holiday\): future covariates must all be"),
        (lambda: model.forecast(graph, 3, {"holiday": [0, 1]}), "each of 3 steps"),
        (lambda: model.forecast(graph, 1, {"rain": [0]}), r"\['rain'\], but the model has \['holiday'\]"),
        (lambda: model.score(graph.replace(covariates=None)), "this graph has none"),
        (lambda: model.stream(graph).update(graph.x[0]), r"covariates \['holiday'\]"),
        (lambda: pg.HMM4G(1, 1).fit(graph.replace(covariates=None)).forecast(graph, 1, [0]), "without covariates"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_covariates_survive_streams_blocks_and_saving(fitted, tmp_path):
    model, graph = fitted
    model.stream(graph[:-5]).save(tmp_path / "stream")
    stream = pg.load(tmp_path / "stream")
    updates = [stream.update(graph.x[step], covariates={"holiday": step == -3}) for step in range(-5, 0)]
    assert_allclose([update.log_likelihood for update in updates], model.score_samples(graph)[-5:])
    blocked = pg.HMM4G(**model.get_params() | {"max_gigabytes": 1e-3}).fit(graph[:-5])
    assert_allclose(blocked.predict(graph), model.predict(graph), rtol=1e-7)


def test_a_population_gives_the_size_of_a_node_with_no_past():
    people = np.geomspace(1e4, 1e7, 12)
    x = people / 1000 * (1 + 0.05 * wandering(60, 12))
    graph = on_ring(np.where(np.arange(12) == 10, np.nan, x), attributes={"population": people})
    low, high = pg.HMM4G(2, 1, lags=1, root=2).fit(graph).forecast(graph, 3).quantile([0.1, 0.9])[:, :, 10, 0]
    assert (0.7 * people[10] / 1000 < low).all()
    assert (low < people[10] / 1000).all()
    assert_allclose(high, people[10] / 1000, rtol=0.3)


@pytest.fixture(scope="module")
def forecast():
    graph = on_ring(9 + wandering(40, 3), nodes=list("abc"), times=pd.date_range("2024-01-06", periods=40, freq="7D"))
    graph = graph.replace(features=["cases"], attributes={"region": ["north", "south", "north"]})
    return pg.HMM4G(2, 1).fit(graph).forecast(graph, 2, n_samples=99)


def test_totals_add_up_the_paths_of_each_group(forecast):
    assert_allclose(forecast.total().quantile(0.25)[:, 0], np.sort(forecast.samples.sum(2), 0)[24])
    for groups in ("region", ["north", "south", "north"], {"c": "north", "b": "south", "a": "north"}):
        total = forecast.total(groups)
        assert total.nodes.tolist() == ["north", "south"]
        assert_allclose(total.samples[:, :, 0], forecast.samples[:, :, [0, 2]].sum(2))
        assert_allclose(total.mean[:, 1], forecast.mean[:, 1])
    assert_allclose(forecast.total({"b": 1}).samples, forecast.samples[:, :, [1]])
    for groups, message in [("size", "no node attribute"), ({"z": 1}, "no node 'z'"), ([1, 2], "each of 3 nodes")]:
        with pytest.raises(ValueError, match=message):
            forecast.total(groups)


def test_tables_give_the_horizon_and_the_hubs_format(forecast):
    assert forecast.to_frame()["horizon"].tolist() == [1, 1, 1, 2, 2, 2]
    table = forecast.to_hub_frame()
    assert len(table) == 2 * 3 * 23
    assert table.query("location == 'b' and horizon == 1 and output_type_id == 0.15").iloc[0].to_dict() == {
        "reference_date": pd.Timestamp("2024-10-12"),
        "target": "cases",
        "horizon": 1,
        "target_end_date": pd.Timestamp("2024-10-19"),
        "location": "b",
        "output_type": "quantile",
        "output_type_id": 0.15,
        "value": forecast.quantile(0.15)[1, 1, 0],
    }
