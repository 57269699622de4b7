"""The link model is an exact, normalised and causal distribution over edges."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import probgraph as pg
from probgraph._core import threads
from probgraph.links import fitting, partners
from tests.oracles.links import all_pairs, dense_rates, dense_weights, random_events

both_kinds = pytest.mark.parametrize("directed", [True, False])


@pytest.mark.parametrize(("directed", "n_nodes"), [(True, 3), (False, 4)])
@pytest.mark.parametrize("n_past", [0, 5])
def test_all_possible_next_steps_sum_to_one(directed, n_nodes, n_past):
    graph, pairs = random_events(6, n_nodes, directed=directed), all_pairs(n_nodes, directed)
    model = pg.LinkHMM4G(3).fit(graph)
    futures = [
        pg.TemporalGraph(edges=[*graph.edges[:n_past], pairs[:, list(kept)]], nodes=graph.nodes)
        for kept in itertools.product([False, True], repeat=pairs.shape[1])
    ]
    assert sum(np.exp(scores[-1]) for scores in model.score_samples(futures)) == pytest.approx(1, abs=1e-9)


@both_kinds
@pytest.mark.parametrize(
    ("n_nodes", "options", "n_states"),
    [(7, {"ragged": True}, 2), (60, {"density": 2.5}, 9), (60, {"density": 2, "weighted": False, "ragged": True}, 1)],
)
def test_scores_and_probabilities_equal_the_dense_oracle(directed, n_nodes, options, n_states):
    graph, pairs = random_events(7, n_nodes, directed=directed, **options), all_pairs(n_nodes, directed)
    model = pg.LinkHMM4G(n_states, 2, max_iter=3).fit(graph)
    assert model.directed_ == directed
    for step, (score, weights) in enumerate(zip(model.score_samples(graph), dense_weights(graph), strict=True)):
        expected, counted = (
            -np.expm1(-dense_rates(model, graph, step, graph)[*pairs]),
            graph.present[step, pairs].all(0),
        )
        if step:
            own = model.edge_probability(graph[:step], pairs)
            assert_allclose(own, expected, rtol=2e-5)
            assert score == pytest.approx(stats.bernoulli.logpmf(weights[*pairs] > 0, own)[counted].sum(), abs=1e-6)
        assert score == pytest.approx(stats.bernoulli.logpmf(weights[*pairs] > 0, expected)[counted].sum(), rel=1e-5)


@settings(max_examples=10)
@given(st.integers(0, 999), st.integers(1, 4), st.booleans())
def test_em_never_falls(seed, n_states, directed):
    graph = random_events(10, 12, seed, directed=directed, ragged=True)
    model = pg.LinkHMM4G(n_states, max_iter=8, tol=0, dtype="float64").fit(graph)
    assert min(np.diff(history).min() for history in model.history_) > -1e-9


@both_kinds
def test_the_fitted_weights_maximise_the_likelihood_plus_their_prior(directed):
    graph = random_events(10, 12, directed=directed)
    model = pg.LinkHMM4G(1, max_iter=100, tol=1e-12).fit(graph)
    weights, n_edges = model._model.weights, (dense_weights(graph) > 0).sum() / (1 if directed else 2)

    def objective():
        return model.score_samples(graph).sum() + 0.05 * n_edges * (np.log(weights) / len(weights) - weights).sum()

    best = objective()
    for signal, factor in itertools.product(range(0, len(weights), 3), (0.98, 1.02)):
        weights[signal] *= factor
        assert objective() < best
        weights[signal] /= factor


def test_states_find_who_links_to_whom():
    rng = np.random.default_rng(0)
    senders = rng.random((60, 50)).cumsum(0) // 4 % 2 == 0  # roles that change every 8 steps or so
    edges = [np.argwhere(np.outer(own, ~own) & (rng.random((50, 50)) < 0.1)).T for own in senders]
    graph = pg.TemporalGraph(edges=edges)
    with_states, without = (pg.LinkHMM4G(n).fit(graph[:45]).score(graph, 45) for n in (4, 1))
    assert with_states > without + 5


def test_a_sample_of_the_edges_gives_nearly_the_same_fit(monkeypatch):
    graph = pg.datasets.simulate_contacts(90, 80)
    whole = pg.LinkHMM4G(2).fit(graph).score(graph)
    monkeypatch.setattr(fitting, "_MOST_EDGES", 600)
    assert whole * 1.03 < pg.LinkHMM4G(2).fit(graph).score(graph) < whole


@both_kinds
def test_nothing_depends_on_later_steps(directed):
    graph, other = (random_events(9, 30, seed, directed=directed, ragged=True) for seed in (0, 1))
    changed = pg.TemporalGraph.concatenate([graph[:5], other[5:]])
    model = pg.LinkHMM4G(3, 2, memory=[0.5]).fit(graph)
    for method in (model.score_samples, model.transform, model.filter):
        assert_array_equal(method(changed)[:5], method(graph)[:5])
        assert not np.allclose(method(changed)[5], method(graph)[5])
    for of in ("edges", "nodes", "steps"):
        assert model.anomalies(changed, of).query("time < 5").equals(model.anomalies(graph, of).query("time < 5"))


@both_kinds
@pytest.mark.parametrize("weighted", [True, False])
def test_relabelling_nodes_permutes_the_results(directed, weighted):
    graph = random_events(9, 60, directed=directed, density=2.5, ragged=True, weighted=weighted)
    order, pairs = np.random.default_rng(0).permutation(60), all_pairs(60, True)
    shuffled = graph.select_nodes(order)
    first, second = (pg.LinkHMM4G(3, max_iter=5, dtype="float64").fit(item) for item in (graph, shuffled))
    assert_allclose(second.score_samples(shuffled), first.score_samples(graph), rtol=1e-6)
    assert_allclose(second.edge_probability(shuffled, pairs), first.edge_probability(graph, order[pairs]), rtol=1e-5)
    assert_allclose(first.transform(shuffled), first.transform(graph)[:, order], atol=1e-5)


@both_kinds
def test_drawn_events_match_their_rates(directed):
    graph = random_events(6, 9, directed=directed, ragged=True)
    model, present = pg.LinkHMM4G(3).fit(graph), graph.present[-1]
    model._model.weights[:] *= np.random.default_rng(0).exponential(size=(1, 1, 1) if not directed else (3, 3))
    fitted, expected = model._fitted(), dense_rates(model, graph, 6, graph) * np.outer(present, present)
    rates, counts = fitted.rates(fitted.follow(fitted.read(graph)), present), np.zeros((9, 9))
    np.add.at(counts, rates.draw(np.random.default_rng(0), 2e4), 1)
    counts = counts if directed else counts + counts.T
    assert np.abs((counts - 2e4 * expected) / np.sqrt(2e4 * expected + 1e-9)).max() < 4
    sent, received = rates.per_node()
    assert_allclose(sent + received, expected.sum(1) + directed * expected.sum(0), rtol=1e-5, atol=1e-12)


@both_kinds
def test_sampled_edges_match_their_probabilities(directed):
    graph, pairs = random_events(4, 5, directed=directed), all_pairs(5, True)
    model = pg.LinkHMM4G(2).fit(graph)
    shares = np.mean([dense_weights(model.sample(graph, 1, seed))[0, *pairs] > 0 for seed in range(150)], 0)
    expected = model.edge_probability(graph, pairs)
    assert np.abs((shares - expected) / np.sqrt(expected * (1 - expected) / 150)).max() < 3.5


@both_kinds
def test_predicted_edges_are_the_likeliest(directed, monkeypatch):
    graph = pg.datasets.simulate_contacts(90, 30)
    model = pg.LinkHMM4G(3, directed=directed).fit(graph)
    chances = model.edge_probability(graph, np.indices((90, 90)).reshape(2, -1)).reshape(90, 90)
    exact = model.predict_edges(graph, k=3)
    assert_allclose(exact["probability"], -np.sort(-chances)[:, :3].ravel())
    assert exact["rank"].tolist() == [1, 2, 3] * 90
    monkeypatch.setattr(partners, "MOST_NODES_FOR_ALL_PAIRS", 10)
    table = model.predict_edges(graph, k=3)
    assert_allclose(table["probability"], chances[*map(graph.nodes.get_indexer, (table["source"], table["target"]))])
    assert table["probability"].sum() > 0.99 * exact["probability"].sum()


def test_long_unused_pairs_are_forgotten():
    graph = pg.TemporalGraph(edges=[[[0], [1]]] + [[[1], [2]]] * 600)
    stream = pg.LinkHMM4G(1).fit(graph[:20]).stream(graph)
    assert len(stream._follower.memory.pairs.columns) == 1
    assert stream.edge_probability([[1, 0], [2, 1]]) == pytest.approx([1, 0], abs=0.1)


def test_threads_share_the_work_exactly(monkeypatch):
    graph = random_events(5, 30, density=3)
    model = pg.LinkHMM4G(2).fit(graph)
    alone, scores = model.anomalies(graph, "nodes")["surprise"], model.score_samples(graph)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(threads, "_WORK_PER_THREAD", 1)
    assert_allclose(model.anomalies(graph, "nodes")["surprise"], alone, rtol=1e-9)
    assert_allclose(model.score_samples(graph), scores, rtol=1e-9)
