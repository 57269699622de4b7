"""Each column of a comparison, against its definition."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probgraph as pg
from probgraph import neural
from probgraph.evaluation import TimeSplit, compare
from tests.oracles.models import random_graph
from tests.oracles.scores import integrated_crps

GRAPH = random_graph(40, 5, 2, ragged=False)
SPLIT = TimeSplit(25, 30)


def assert_scores_gaussians(row, mean, deviation, targets):
    mean, deviation = np.broadcast_to(mean, targets.shape), np.broadcast_to(deviation, targets.shape)
    seen = ~np.isnan(targets)
    mean, deviation, values = mean[seen], deviation[seen], targets[seen]
    low, high = stats.norm.interval(0.9, mean, deviation)
    expected = {
        "mse": np.mean((values - mean) ** 2),
        "rmse": np.mean((values - mean) ** 2) ** 0.5,
        "mae": np.abs(values - mean).mean(),
        "log_likelihood": stats.norm.logpdf(values, mean, deviation).sum() / seen.any(2).sum(),
        "crps": integrated_crps(values, mean, deviation).mean(),
        "coverage": np.mean((low <= values) & (values <= high)),
    }
    assert expected["coverage"] > 0.6  # so that its opposite would differ
    assert row[list(expected)].to_dict() == pytest.approx(expected, rel=1e-7)


def test_a_baselines_scores_with_gaps_in_the_targets():
    x = np.where(np.random.default_rng(0).random(GRAPH.x.shape) < 0.2, np.nan, GRAPH.x)
    result = compare(GRAPH.replace(x=x), [], split=SPLIT)
    mean, deviation = np.nanmean(x[1:30], (0, 1)), np.nanstd(x[1:30], (0, 1))
    assert_scores_gaussians(result.table.loc["Mean"], mean, deviation, x[31:])
    assert_allclose(result.errors["Mean"], np.nanmean((x[31:] - mean) ** 2, (1, 2)))


def test_a_networks_scores():
    model = neural.SimpleFF(hidden=4, head="gaussian", max_epochs=2, dtype="float64")
    row = compare(GRAPH, model, split=SPLIT, n_seeds=1).table.loc["Simple-FF"]
    model.fit(GRAPH[:30], 25)
    assert_scores_gaussians(row, model.predict(GRAPH)[30:-1], model.predict_deviation(GRAPH)[30:-1], GRAPH.x[31:])


def test_the_scores_of_one_state_are_those_of_its_gaussian():
    model = pg.HMM4G(1, 1, max_iter=2, dtype="float64")
    row = compare(GRAPH, model, split=SPLIT, n_seeds=1).table.loc["HMM4G"]
    mean = model.fit(GRAPH[:30]).predict(GRAPH)[0, 0]
    deviation = model.predict_quantile(GRAPH, stats.norm.cdf(1))[0, 0] - mean
    assert_scores_gaussians(row, mean, deviation, GRAPH.x[31:])


@pytest.mark.parametrize(
    "times",
    [
        [f"week {step}" for step in range(40)],
        np.arange(40) ** 1.5,
        pd.period_range("2020-01", periods=40, freq="M"),
        pd.date_range("2024-03-01", periods=40, tz="Europe/Rome").to_list(),
    ],
)
def test_any_kind_of_times_gives_the_same_scores(times):
    model = pg.HMM4G(2, 1, max_iter=2)
    plain, labelled = (compare(graph, model, n_seeds=1).table for graph in (GRAPH, GRAPH.replace(times=times)))
    pd.testing.assert_frame_equal(plain.drop(columns="fit_seconds"), labelled.drop(columns="fit_seconds"))


def test_the_report_shows_the_tables_numbers_and_verdicts():
    walk = pg.TemporalGraph(np.random.default_rng(0).normal(size=(200, 8)).cumsum(0))
    networks = [neural.SimpleFF(hidden=4, max_epochs=1, random_state=seed) for seed in range(2)]
    result = compare(walk, networks[0], n_seeds=2)
    errors = [np.nanmean((model.fit(walk[:180], 160).predict(walk) - walk.targets())[180:] ** 2) for model in networks]
    lines = {line.split()[0]: line for line in str(result).split("\n\n")[2].splitlines()}
    assert lines["Simple-FF"].split()[1:3] == [f"{np.mean(errors):.3f}", f"{np.std(errors, ddof=1):.3f}"]
    rows = str(result).split("\n\n")[2].splitlines()[1:]
    assert [row.split("  ")[0] for row in rows] == result.table["mse"].sort_values().index.tolist()
    assert len({row.index(".") for row in rows}) == 1
    assert all(text in str(result) for text in ("1 step ahead", "8 nodes over 200 steps", "test from 180 to 199"))
    assert "%" not in lines["Simple-FF"]
    assert f"{result.table.loc['Mean', 'coverage']:.1%}" in lines["Mean"]
    assert result.table.loc["Mean", "versus_best"] == "worse"
    assert result.table.loc[result.table["mse"].idxmin(), "versus_best"] == "best"


def test_the_lagged_baseline_reads_neighbours_four_steps_back():
    x = np.random.default_rng(0).normal(size=(60, 2))
    x[4:, 1] = x[:-4, 0]
    y = np.stack([np.full(59, np.nan), x[1:, 1]], 1)
    y[:3] = np.nan
    table = compare(pg.TemporalGraph(x[:-1], [[0], [1]], y=y), []).table
    assert table.loc["Lagged linear", "mse"] < 1e-4 < 0.1 < table.loc["Linear", "mse"]
    assert_allclose(table.loc["Last value", "mse"], np.mean(np.diff(y[52:, 1]) ** 2))
