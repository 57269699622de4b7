"""Classes, links and several horizons: each measure against its definition, and nothing learned from the test part."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import metrics

import probgraph as pg
from probgraph import neural
from probgraph.evaluation import Direct, NodeSplit, TimeSplit, compare, horizons, links
from probgraph.evaluation.classes import Classes
from probgraph.evaluation.forecasters import LEVELS, BoostedQuantiles
from tests.oracles.models import random_graph

CONTACTS = pg.datasets.simulate_contacts(30, 16)
NETWORK = neural.SimpleFF(hidden=8, max_epochs=3)
LINK_MODEL = pg.LinkHMM4G(n_states=2, max_iter=2)
BY_NODE = NodeSplit(CONTACTS.nodes[:5].tolist(), CONTACTS.nodes[5:15].tolist())


def run(graph, models, **options):
    result = compare(graph, models, n_seeds=1, grid="quick", **options)
    assert result.table["failures"].eq("").all(), result.table["failures"].tolist()
    return result


def test_the_measures_of_classes_are_scikit_learns():
    rng = np.random.default_rng(0)
    labels, probabilities = rng.integers(3, size=(10, 8)), rng.dirichlet(np.ones(3), (10, 8))
    graph = pg.TemporalGraph(np.zeros((10, 8)), y=labels, classes=list("abc"))
    question = Classes.of(graph)
    tallies = question.score(lambda graph: probabilities, question.cut(graph, TimeSplit(4, 6))[1]).tallies
    truth, rows = labels[6:].ravel(), probabilities[6:].reshape(-1, 3)
    expected = {
        "log_loss": metrics.log_loss(truth, rows),
        "accuracy": metrics.accuracy_score(truth, rows.argmax(1)),
        "macro_f1": metrics.f1_score(truth, rows.argmax(1), average="macro"),
    }
    assert {name: total / count for name, (total, count) in tallies.items()} == pytest.approx(expected)


def test_test_classes_change_only_the_scores():
    y = CONTACTS.y.copy()
    y[:, 5:15] = 1 - y[:, 5:15]
    models = [LINK_MODEL, Direct(NETWORK, {"hidden": [4, 8]})]
    first, second = (run(graph, models, split=BY_NODE) for graph in (CONTACTS, CONTACTS.replace(y=y)))
    pd.testing.assert_frame_equal(first.trials, second.trials)
    # With two classes, the same probabilities for both labellings sum to 1.
    assert_allclose(np.exp(-first.errors) + np.exp(-second.errors), 1, atol=1e-6)
    assert (first.table.loc[["Spectral", "LinkHMM4G"], "accuracy"] >= 0.9).all()


def test_fixed_classes_are_each_tested_once_and_changing_ones_split_by_time():
    assert len(compare(CONTACTS, []).errors) == 30
    x = np.random.default_rng(0).normal(size=(30, 10))
    network = neural.SimpleFF(hidden=8, max_epochs=15, learning_rate=0.1)
    table = run(pg.TemporalGraph(x, y=np.where(x > 0, 7, 3)), network, task="classes").table
    assert table.loc["Simple-FF", "accuracy"] > 0.9 > table.loc["Largest class", "accuracy"]


@pytest.mark.parametrize("name", ["GCRN-GRU", "DynGESN"])
def test_a_categorical_head_learns_by_log_loss_and_is_saved(name, tmp_path):
    graph = random_graph(ragged=False)
    graph = graph.replace(y=graph.x[..., 0] > graph.x[..., 0].mean(), classes=["low", "high", "never"])
    model = neural.MODELS[name](hidden=4, max_epochs=2, head="categorical", scale="node").fit(graph, 8)
    model.save(tmp_path / "model")
    probabilities = pg.load(tmp_path / "model").predict(graph)
    loss = metrics.log_loss(graph.y[8:].ravel(), probabilities[8:].reshape(-1, 3), labels=range(3))
    assert_allclose(loss, min(model.history_["validation"]), rtol=1e-5)


def test_the_measures_of_links_equal_their_definitions():
    table = run(CONTACTS, LINK_MODEL, task="links").table
    linked = np.zeros((16, 30, 30), bool)
    linked[CONTACTS.flat_edges.steps, *CONTACTS.flat_edges.pairs] = True
    model, pairs = LINK_MODEL.fit(CONTACTS[:12]), np.indices((30, 30)).reshape(2, -1)
    scores = {step: model.edge_probability(CONTACTS[:step], pairs).reshape(30, 30) for step in range(12, 16)}
    for prefix in ("", "new_"):
        aucs, precisions, ranks = [], [], []
        for step, own in scores.items():
            counted = ~np.eye(30, dtype=bool) & (~linked[step - 1] if prefix else True)
            aucs.append(metrics.roc_auc_score(linked[step][counted], own[counted]))
            precisions.append(metrics.average_precision_score(linked[step][counted], own[counted]))
            for u, v in np.argwhere(linked[step] & counted):
                ranks.append(stats.rankdata(-np.append(own[u, v], own[u, counted[u] & ~linked[step, u]]))[0])
        row = table.loc["LinkHMM4G", [prefix + name for name in ("auc", "average_precision", "mrr")]].astype(float)
        assert_allclose(row, [np.mean(aucs), np.mean(precisions), np.mean(1 / np.array(ranks))], rtol=1e-6)
    per_edge = model.score_samples(CONTACTS)[12:].sum() / (linked[12:].sum() / 2)
    assert_allclose(table.loc["LinkHMM4G", "log_likelihood"], per_edge, rtol=1e-4)
    upper = np.triu_indices(30, 1)
    banked = [metrics.roc_auc_score(linked[step][upper], linked[:step].any(0)[upper]) for step in scores]
    assert_allclose(table.loc["EdgeBank", "auc"], np.mean(banked))
    past = np.tensordot(0.7 ** np.arange(12)[::-1], linked[:12], 1)
    scales = past.sum(1).clip(1e-300) ** -0.5
    walk = past * scales * scales[:, None]
    katz = next(links.DecayedKatz().fit({"decay": 0.7}, None, 0).scorers(CONTACTS, 12))
    assert_allclose(katz(np.arange(30)), walk + walk @ walk / 2 + walk @ walk @ walk / 4)


def test_later_edges_change_no_earlier_score_or_setting(monkeypatch):
    monkeypatch.setattr(links, "_MOST_PAIRS", 600)  # so that senders are sampled
    other = CONTACTS.replace(edges=CONTACTS.edges[:13] + CONTACTS.edges[3:6])
    plain = CONTACTS.replace(edges=CONTACTS.edges)
    first, second = (run(graph, [LINK_MODEL, NETWORK], task="links") for graph in (plain, other))
    pd.testing.assert_frame_equal(first.trials, second.trials)
    assert_array_equal(first.errors.iloc[0], second.errors.iloc[0])
    assert (first.errors.iloc[-1] != second.errors.iloc[-1]).all()


def test_the_link_head_learns_directed_edges_and_how_often_they_occur():
    rng, senders = np.random.default_rng(0), np.arange(10)
    edges = [np.array([senders, rng.integers(10, 20, 10)]) for _ in range(20)]
    network = neural.SimpleFF(hidden=8, max_epochs=15, truncation=4)
    row = run(pg.TemporalGraph(edges=edges, nodes=range(20)), network).table.loc["Simple-FF"]
    assert_allclose(row["log_likelihood"], np.log(0.1) + 9 * np.log(0.9), atol=0.25)  # the truth's


def weekly(n_steps=100):
    x = 5 * np.sin(2 * np.pi * np.arange(n_steps) / 7)[:, None] + np.random.default_rng(0).normal(size=(n_steps, 3))
    return pg.TemporalGraph(x, [[0, 1], [1, 2]], times=pd.date_range("2024-01-01", periods=n_steps))


def test_forecasts_are_scored_horizon_by_horizon(monkeypatch):
    monkeypatch.setattr(horizons.Horizons, "baselines", lambda *_: {})
    graph, model = weekly(), pg.HMM4G(2, 1, max_iter=2)
    result = run(graph, model, horizon=[3, 1], split=TimeSplit(80, 95))
    forecasts = [model.fit(graph[:95]).forecast(graph[:origin], 3) for origin in (95, 96, 97)]
    for horizon in (1, 3):
        truth = graph.x[94 + horizon : 97 + horizon].ravel()
        quantiles = np.hstack([item.quantile(LEVELS.tolist())[:, horizon - 1, :, 0] for item in forecasts])
        losses = [2 * metrics.mean_pinball_loss(truth, row, alpha=q) for q, row in zip(LEVELS, quantiles, strict=True)]
        covered = (quantiles[0] <= truth) & (truth <= quantiles[-1])
        expected = [np.mean(losses[1::2]), np.mean(losses), np.abs(quantiles[9] - truth).mean(), covered.mean()]
        assert_allclose(result.by_horizon.loc["HMM4G", horizon], expected)
    assert_allclose(result.table.loc["HMM4G", "crps"], result.by_horizon["crps"].mean())


def test_forecasters_find_the_season_and_never_look_ahead(monkeypatch):
    monkeypatch.setattr(BoostedQuantiles, "candidates", lambda *_: [[{"max_iter": 8, "learning_rate": 0.4}]])
    graph, network = weekly(), neural.SimpleRNN(hidden=8, max_epochs=10, learning_rate=0.05, truncation=16)
    x = graph.x.copy()
    x[83:] *= 100
    first, second = (run(item, network, horizon=[1, 3]) for item in (graph, graph.replace(x=x)))
    assert_allclose(first.errors.iloc[0], second.errors.iloc[0], rtol=1e-6)
    losses = first.by_horizon["quantile_loss"].unstack()[3]
    assert (losses.drop("Last value") < 0.5 * losses["Last value"]).all()
    assert first.table.loc["Seasonal naive", "settings"] == "period=7"


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (CONTACTS, {"split": TimeSplit(8, 12)}, "would test on known labels"),
        (CONTACTS, {"horizon": 2}, "applies to values, not to classes"),
        (CONTACTS, {"task": "links", "split": BY_NODE}, "need a split by time"),
        (CONTACTS, {"task": "values"}, "no values"),
        (weekly(), {"task": "links"}, "never change"),
        (weekly(), {"task": "classes"}, "one target per node"),
        (weekly(), {"horizon": [1, 30]}, "validation steps are too few"),
        ([weekly()] * 3, {"horizon": [1, 2]}, "one graph"),
    ],
)
def test_a_question_that_cannot_be_asked_is_refused(graph, options, message):
    with pytest.raises(ValueError, match=message):
        compare(graph, [], **options)
