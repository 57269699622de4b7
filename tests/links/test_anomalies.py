"""Anomalies of edges, nodes and steps: calibrated where all is usual, and first where it is not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probgraph as pg
from probgraph.links import anomalies
from probgraph.links.calibration import Calibration
from probgraph.links.events import Step
from tests.oracles.links import all_pairs, random_events

GRAPH = pg.datasets.simulate_contacts(60, 70)


@pytest.fixture(scope="module")
def model():
    return pg.LinkHMM4G().fit(GRAPH[:50])


@pytest.mark.parametrize("directed", [True, False])
def test_an_edge_is_judged_by_the_share_of_expected_edges_that_are_as_unlikely(directed, monkeypatch):
    monkeypatch.setattr(anomalies, "_DRAWS", 30_000)
    seen = []
    monkeypatch.setattr(anomalies, "_edge_surprises", lambda step, tails: seen.append(tails) or tails)
    graph = random_events(4, 12, directed=directed)
    model = pg.LinkHMM4G(2).fit(graph)
    chances, table = (
        model.edge_probability(graph[:3], all_pairs(12, directed)),
        model.anomalies(graph).query("time == 3"),
    )
    assert_allclose(table["probability"], model.edge_probability(graph[:3], table[["source", "target"]].T))
    exact = [chances[chances <= own * (1 + 1e-9)].sum() / chances.sum() for own in table["probability"]]
    assert_allclose(seen[-1], exact, rtol=0.06)


def test_company_excuses_strangers_only_through_usual_edges():
    senders, receivers = np.array([[0, 0, 0, 1, 1, 4, 4, 5], [1, 2, 3, 2, 3, 5, 6, 6]], np.int32)
    step = Step(senders, receivers, np.ones(8, np.float32), np.ones(7, bool))
    surprises = anomalies._edge_surprises(step, np.array([0.01, 0.5, 0.5, 0.5, 0.5, 0.01, 0.01, 0.01]))
    assert_allclose(np.expm1(surprises), [100 / 9, 2, 2, 2, 2, 100, 100, 100])


@pytest.mark.parametrize("scale", [1, 30])
def test_calibration_is_uniform_whether_or_not_the_model_is_right(scale):
    rng, tails = np.random.default_rng(0), []
    for _ in range(20):
        calibration = Calibration()
        tails += [calibration.advance(scale * rng.exponential(size=1)) for _ in range(100)][10:]
    assert stats.kstest(np.ravel(tails), "uniform").statistic < 0.04
    assert 0.003 < np.mean(np.ravel(tails) < 0.01) < 0.02


@pytest.mark.parametrize(("of", "least"), [("edges", 0.03), ("nodes", 0.02), ("steps", 0.01)])
def test_usual_data_raises_few_alarms(model, of, least):
    assert least < np.mean(model.anomalies(GRAPH, of)["tail_probability"] < 0.05) < 0.08


def last_step_with(pairs):
    return GRAPH[:60].replace(edges=[*GRAPH.edges[:59], pairs])


def test_a_node_that_writes_to_strangers_comes_first(model):
    table = model.anomalies(last_step_with(np.hstack([GRAPH.edges[59], [[0] * 8, range(1, 33, 4)]])), "nodes")
    first = table.nsmallest(1, "tail_probability").iloc[0]
    assert (first["time"], first["node"]) == (59, "person-0")
    assert first["volume"] > 3


@pytest.mark.parametrize("change", ["rewired", "silent"])
def test_a_changed_step_comes_first(model, change):
    senders, receivers = GRAPH.edges[59][:, GRAPH.edges[59][0] < GRAPH.edges[59][1]]
    pairs = np.stack([senders, np.random.default_rng(0).permutation(receivers)]) if change == "rewired" else []
    table = model.anomalies(last_step_with(pairs), "steps")
    assert table["tail_probability"].idxmin() == 59
