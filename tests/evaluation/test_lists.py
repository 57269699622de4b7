"""A comparison on a list of graphs equals the same split made by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import probgraph as pg
from probgraph import neural
from probgraph.evaluation import Direct, WithReadout, compare, graph_split
from probgraph.preprocessing.ridge import Moments, best_ridge

LEVELS = {"a": 0.0, "b": 300.0, "c": -200.0, "d": 900.0}
SEASONAL = pg.HMM4G(2, 1, season=7, scale="node", max_iter=3, dtype="float64")


def town(first_day, n_days, nodes):
    """Each label has its own level, and all follow the day of the week."""
    days = np.arange(first_day, first_day + n_days)
    noise = np.random.default_rng(first_day).normal(size=(n_days, len(nodes)))
    x = [LEVELS[node] for node in nodes] + 30 * np.sin(2 * np.pi * days / 7)[:, None] + noise
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    return pg.TemporalGraph(x, [[0, 1], [1, 0]], nodes=list(nodes), times=times)


TRAINING = [town(0, 30, "abcd"), town(45, 40, "dca"), town(90, 29, "bd")[4:]]
VALIDATION = [town(131, 20, "cabd")]
TEST = [town(160, 17, "dbc")[2:], town(200, 50, "ba")]
GRAPHS = [*TRAINING, *VALIDATION, TEST[0]]


def flat(arrays):
    return np.concatenate([array.ravel() for array in arrays])


def mse(predictions, graphs, horizon=1):
    return np.nanmean((flat(predictions) - flat(graph.targets(horizon) for graph in graphs)) ** 2)


@pytest.fixture(params=["list", "graph_split"])
def run(request):
    """Gives the comparison, and the graphs that it should have tested on."""

    def compared(models, **options):
        if request.param == "list":
            return compare(GRAPHS, models, n_seeds=1, **options), TEST[:1]
        graph, split = graph_split(TRAINING, VALIDATION, TEST)
        return compare(graph, models, split=split, n_seeds=1, **options), TEST

    return compared


def test_a_direct_model_keeps_its_seasons_and_scales(run):
    result, test = run({"own": Direct(SEASONAL, {"lags": [0, 1]}), "piped": make_pipeline(SEASONAL)})
    models = [clone(SEASONAL).set_params(lags=lags) for lags in (0, 1)]
    errors = [mse(model.fit(TRAINING).predict(VALIDATION), VALIDATION) for model in models]
    assert_allclose(result.trials["validation_mse"], errors)
    model = models[np.argmin(errors)].fit(TRAINING + VALIDATION)
    expected = [mse(model.predict(test), test), model.score(test, 1), model.crps(test, 1)]
    assert_allclose(result.table.loc["own", ["mse", "log_likelihood", "crps"]].astype(float), expected)
    assert expected[0] < 5  # the noise has variance 1, and the season 450
    assert_allclose(result.table.loc["piped", "mse"], mse(models[0].fit(TRAINING + VALIDATION).predict(test), test))


def test_a_readout_gets_each_graphs_own_embeddings(run):
    result, test = run(WithReadout(SEASONAL))
    model = clone(SEASONAL).fit(TRAINING)
    moments = [
        Moments.of((model.transform(graph), graph.targets()) for graph in part) for part in (TRAINING, VALIDATION)
    ]
    readout = best_ridge(*moments)
    assert_allclose(result.table.loc["HMM4G", "mse"], mse(map(readout.predict, model.transform(test)), test), rtol=1e-6)


def test_a_network_matches_its_scales_by_label(run):
    model = neural.GCRNGRU(hidden=4, head="gaussian", scale="node", max_epochs=2, dtype="float64")
    result, test = run(model, horizon=2)
    model.set_params(horizon=2).fit(TRAINING, VALIDATION)
    expected = [mse(model.predict(test), test, 2), model.score(test), model.crps(test)]
    assert_allclose(result.table.loc["GCRN-GRU", ["mse", "log_likelihood", "crps"]].astype(float), expected)


class Persistence(BaseEstimator):
    """A user's estimator, which takes one graph at a time."""

    def fit(self, graph):
        self.n_features_ = graph.n_features
        return self

    def predict(self, graph):
        return graph.x


def test_baselines_and_a_users_estimator_see_each_graph_whole(run):
    result, test = run(Persistence())
    seen = TRAINING + VALIDATION
    x, y = flat(graph.x[:-1] for graph in seen), flat(graph.x[1:] for graph in seen)
    line = LinearRegression().fit(x[:, None], y)
    rules = {"Mean": lambda x: np.full_like(x, y.mean()), "Linear": lambda x: line.intercept_ + line.coef_ * x}
    for name, rule in (rules | dict.fromkeys(["Last value", "Persistence"], lambda x: x)).items():
        assert_allclose(result.table.loc[name, "mse"], mse([rule(graph.x) for graph in test], test), rtol=1e-4)
    by_node = [np.mean(np.diff(graph.x, axis=0) ** 2, 0) for graph in test]
    assert_allclose(result.errors["Last value"], flat(by_node))


def test_graphs_of_different_lengths_whose_y_is_the_next_x_are_predicted_directly():
    graphs = [graph[:-1].replace(y=graph.x[1:]) for graph in GRAPHS]
    row = compare(graphs, Direct(SEASONAL), n_seeds=1).table.loc["HMM4G"]
    model = clone(SEASONAL).fit(graphs[:-1])
    assert_allclose(
        row[["mse", "log_likelihood"]].astype(float),
        [mse([model.predict(graphs[-1])], graphs[-1:]), model.score(GRAPHS[-1], 1)],
    )


@pytest.mark.parametrize("time", [99.5, pd.Timestamp("2024-05-01")])
def test_a_test_graph_of_one_step_has_no_targets_and_adds_nothing(time):
    one_step, rows = TEST[0][:1].replace(times=[time]), []
    for test in (TEST, [*TEST, one_step]):
        graph, split = graph_split(TRAINING, VALIDATION, test)
        table = compare(graph, pg.HMM4G(2, 1, max_iter=2), split=split, n_seeds=1).table
        rows.append(table.loc["HMM4G"].drop("fit_seconds"))
    pd.testing.assert_series_equal(*rows)


def test_stored_jobs_notice_other_labels_and_a_split_refuses_another_graph(tmp_path):
    relabelled = [*GRAPHS[:-1], GRAPHS[-1].replace(nodes=list("abc"))]
    first, second = (compare(graphs, SEASONAL, n_seeds=1, store=tmp_path).table for graphs in (GRAPHS, relabelled))
    assert second.loc["HMM4G", "mse"] > 100 * first.loc["HMM4G", "mse"]
    with pytest.raises(ValueError, match="split is of another graph"):
        compare(GRAPHS[0], [], split=graph_split(TRAINING, VALIDATION, TEST)[1])
