"""The automatic choice of settings."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import stats
from sklearn.base import clone

import probgraph as pg
from probgraph.preprocessing.seasonality import calendar_seasons, strongest_period
from tests.oracles.models import random_graph


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize("period", [7, 24, 52.5])
def test_a_cycle_is_found_through_a_trend_gaps_and_different_phases(period):
    steps = np.arange(700)[:, None]
    x = np.sin(2 * np.pi * steps / period + np.arange(9)) + steps / 200 + noise(700, 9)
    x[100:130] = np.nan
    assert strongest_period(x[..., None]) == pytest.approx(period, rel=0.005)


@pytest.mark.parametrize(
    ("step", "n_steps", "expected"),
    [
        ("h", 500, [24, 168]),
        ("5min", 900, [288]),
        ("D", 1000, [7, 365.2425]),
        ("B", 100, [5]),
        ("W", 140, [52.1775]),
        ("W", 100, []),
        ("MS", 40, [12]),
        ("QS", 40, [4]),
        ("YS", 40, []),
    ],
)
def test_dates_give_the_seasons_that_they_cover(step, n_steps, expected):
    assert calendar_seasons([pd.date_range("2020-01-01", periods=n_steps, freq=step)]) == expected


def test_noise_has_no_cycle_and_is_forecast_as_noise():
    graph = pg.TemporalGraph(noise(300, 20), [[0, 1], [1, 2]])
    model = pg.AutoHMM4G().fit(graph[:250])
    assert model.best_params_.items() >= {"season": None, "n_layers": 1}.items()
    assert model.crps(graph, 250) < 1.02 * pg.HMM4G(1, 1).fit(graph[:250]).crps(graph, 250)


def test_a_season_is_found_in_nodes_of_all_sizes():
    x = noise(400, 15)
    for step in range(1, 400):
        x[step] += 0.7 * x[step - 1] + 2 * np.sin(2 * np.pi * step / 40)
    sizes = np.geomspace(1, 1000, 15)
    graph = pg.TemporalGraph((x + 20) * sizes)
    model = pg.AutoHMM4G().fit(graph[:320])
    assert model.best_params_["season"] == 40
    errors = (model.predict(graph) - graph.targets())[320:-1, :, 0] / sizes
    assert errors.std() < 1.05  # the noise alone is 1


def test_whole_numbers_get_a_mass_function():
    graph = pg.TemporalGraph(np.random.default_rng(0).poisson(3, (300, 20)))
    model = pg.AutoHMM4G().fit(graph[:250])
    assert model.best_params_["emission"] == "counts"
    assert model.score(graph, 250) == pytest.approx(stats.poisson.logpmf(graph.x[250:], 3).mean(), abs=0.03)


def test_it_refits_on_everything_shows_its_trials_and_survives_saving(tmp_path):
    graph = random_graph(60)
    model = pg.AutoHMM4G(season=(5, 12), memory=(0.5,)).fit(graph)
    assert_array_equal(model.transform(graph), clone(model.best_estimator_).fit(graph).transform(graph))
    assert model.trials_["chosen"].sum() == 1 < len(model.trials_)
    model.save(tmp_path / "model")
    loaded = pg.load(tmp_path / "model")
    assert (loaded.get_params(), loaded.best_params_) == (model.get_params(), model.best_params_)
    pd.testing.assert_frame_equal(loaded.trials_, model.trials_)
    assert_array_equal(loaded.forecast(graph, 2).samples, model.forecast(graph, 2).samples)


def test_units_do_not_change_the_choice():
    graph = random_graph(60, ragged=False)
    first, second = (pg.AutoHMM4G().fit(item).trials_ for item in (graph, graph.replace(x=graph.x * [1024, 1])))
    pd.testing.assert_frame_equal(first.drop(columns="seconds"), second.drop(columns="seconds"))


def test_a_trial_learns_nothing_from_the_steps_that_it_is_scored_on():
    graph = random_graph(60, n_features=1, ragged=False)
    trial = pg.AutoHMM4G(lookahead=1).fit(graph).trials_.iloc[0]
    settings = {name: trial[name] for name in ("n_states", "n_layers", "lags", "shrinkage", "root", "season")}
    by_hand = pg.HMM4G(**settings, max_iter=10).fit(graph[:48]).crps(graph, start=48) / graph.x[:48].std()
    leaky = pg.HMM4G(**settings, max_iter=10).fit(graph).crps(graph, start=48) / graph.x[:48].std()
    # The search's 16 stratified paths are spread more evenly than the estimator assumes, by about 1 / 16.
    assert trial["crps"] * 16 / 15 == pytest.approx(by_hand, rel=0.02)
    assert leaky < 0.96 * by_hand


@pytest.mark.parametrize(
    "graphs",
    [
        pg.TemporalGraph(noise(2, 1)),
        pg.TemporalGraph(np.zeros((30, 3))),
        pg.TemporalGraph(np.where(np.arange(50)[:, None] < 20, noise(50, 3), np.nan)),
        pg.TemporalGraph(np.where(np.arange(50)[:, None, None] < [0, 45], np.nan, noise(50, 3, 2))),
        [random_graph(steps, seed=steps) for steps in (1, 3, 50)],
        [pg.TemporalGraph(noise(1, nodes)) for nodes in range(1, 7)],
    ],
    ids=["two steps", "constant", "missing tail", "late feature", "ragged", "single steps"],
)
def test_awkward_data(graphs):
    model = pg.AutoHMM4G().fit(graphs)
    assert np.isfinite([model.score(graphs), *model.trials_["crps"]]).all()


def test_too_little_data_and_bad_settings_are_named():
    with pytest.raises(ValueError, match="Use HMM4G"):
        pg.AutoHMM4G().fit(pg.TemporalGraph(noise(1, 5)))
    with pytest.raises(ValueError, match="validation must be"):
        pg.AutoHMM4G(validation=1).fit(random_graph())
