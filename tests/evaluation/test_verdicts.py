"""Verdicts on simulated models, and what held-out labels may reach."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator

import probgraph as pg
from probgraph.evaluation import compare, node_split
from probgraph.evaluation.verdicts import UNKNOWN, verdicts


def simulated_losses(rng, held_out, ratio):
    """Two models' squared errors, which last over steps, are shared within a graph, and differ in scale by node."""
    shape = 41, 8, 5  # steps, graphs, nodes
    scales, common = rng.lognormal(0, 0.5, shape[1:]), rng.normal(size=shape)
    models = {}
    for name, factor in [("a", 1), ("b", ratio)]:
        errors = common + rng.normal(size=shape) + 0.5 * rng.normal(size=(*shape[:2], 1))
        squares = factor * (scales * (errors[1:] + 0.8 * errors[:-1])) ** 2
        sums = {"node": squares.sum(0).ravel(), "step": squares.sum((1, 2)), "graph": squares.sum((0, 2))}
        models[name] = {unit: sums[unit] for unit in held_out}
    return models


@pytest.mark.parametrize("held_out", [["step"], ["node", "step"], ["node", "step", "graph"]])
def test_equal_models_are_seldom_worse_and_twice_the_error_nearly_always_is(held_out):
    rng = np.random.default_rng(0)
    assert np.mean(["worse" in verdicts(simulated_losses(rng, held_out, 1)).values() for _ in range(300)]) <= 0.05
    assert np.mean([verdicts(simulated_losses(rng, held_out, 2))["b"] == "worse" for _ in range(100)]) >= 0.95


def judged(**losses):
    return verdicts({name: {"node": np.array(own, float)} for name, own in losses.items()})


def test_neither_one_large_node_nor_one_disaster_hides_a_gap():
    assert judged(a=[1, 2, 900], b=[70, 130, 60_000])["b"] == "worse"
    assert judged(a=np.ones(20), b=[2] * 19 + [1e6])["b"] == "worse"
    assert judged(a=np.zeros(4), b=[1, 2, 1, 2], c=np.zeros(4)) == {"a": "best", "c": "within noise", "b": "worse"}


def test_a_tie_needs_evidence_and_never_follows_a_worse_model():
    assert judged(a=[1], b=[67])["b"] == judged(a=[1, 3, 1], b=[4, 1, 2])["b"] == UNKNOWN
    ones, noisy = np.ones(20), 1.02 + 0.2 * (-1) ** np.arange(20)
    assert judged(a=ones, c=noisy)["c"] == "within noise"
    assert judged(a=ones, b=1.01 * ones, c=noisy) == {"a": "best", "b": "worse", "c": UNKNOWN}


class Peeking(BaseEstimator):
    def fit(self, graph):
        return self

    def predict(self, graph):
        return np.nan_to_num(graph.y)


def test_no_model_sees_the_labels_of_held_out_nodes():
    rng = np.random.default_rng(0)
    graph = pg.TemporalGraph(rng.normal(size=(20, 30)), y=np.tile(rng.normal(size=30), (20, 1)))
    split = node_split(graph)
    table = compare(graph, Peeking(), n_seeds=1).table  # a target that never changes is split by node
    held_out, seen = graph.y[0, split.test], np.delete(graph.y[0], split.test)
    assert table.loc["Last value", "mse"] == pytest.approx(np.mean((held_out - seen.mean()) ** 2))
    assert table.loc["Peeking", "mse"] == pytest.approx(np.mean(held_out**2))
