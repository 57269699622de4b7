"""What users do with the link model: embed, stream, sample, save, and give it odd input."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score
from torch import Tensor

import probgraph as pg
from probgraph.io.format import read_saved, write_saved
from tests.oracles.links import all_pairs, dense_weights, random_events


def with_values(graph):
    return graph.replace(x=np.random.default_rng(0).normal(size=(*graph.present.shape, 2)), features=["p", "q"])


@pytest.mark.parametrize("directed", [True, False])
def test_activity_counts_partners(directed):
    graph = random_events(directed=directed)
    activity, linked = pg.LinkHMM4G(2).fit(graph).activity(graph), dense_weights(graph) > 0
    counts = dict(zip(activity.features, np.expm1(activity.x).transpose(2, 0, 1), strict=True))
    name, new = "partners out" if directed else "partners", linked[1:] & ~linked[:-1]
    assert_allclose(counts[name], linked.sum(2), rtol=1e-6)
    assert_allclose(counts[f"{name} 0.6"][-1], np.average(linked.sum(2), 0, 0.6 ** np.arange(8)[::-1]), rtol=1e-6)
    assert_allclose(counts["new partners"][1:], new.sum(2) + directed * new.sum(1), rtol=1e-6)


def test_positions_find_teams_and_place_a_node_first_seen_later():
    graph = pg.datasets.simulate_contacts(60, 80)
    model = pg.LinkHMM4G(2, n_positions=16).fit(graph[:50].select_nodes(slice(4, None)))
    positions = model.transform(graph, pool="last")[:, 2:]
    assert_allclose(np.linalg.norm(positions, axis=1), 1, rtol=1e-5)
    assert adjusted_rand_score(graph.y[0, :, 0], KMeans(4, n_init=5, random_state=0).fit_predict(positions)) == 1


def test_positions_move_as_described():
    graph = random_events(ragged=True, weighted=False, directed=False)
    model = pg.LinkHMM4G(1, use_weights=False).fit(graph[:2])
    anchors = positions = model._model.anchors.vectors
    pulls = np.zeros_like(anchors)
    for step, (linked, row) in enumerate(zip(dense_weights(graph) > 0, model.transform(graph), strict=True)):
        counts = linked.sum(1, keepdims=True)
        pulls = np.where(counts > 0, 0.7 * pulls + 0.3 * linked @ positions / counts.clip(1), pulls)
        positions = (anchors + pulls) / np.linalg.norm(anchors + pulls, axis=1, keepdims=True).clip(1e-30)
        assert_allclose(row[:, 1:], positions * graph.present[: step + 1].any(0)[:, None], atol=1e-5)


def test_pools_slices_and_small_memory_give_the_same_embeddings():
    graph = with_values(random_events(12, 9, ragged=True))
    model = pg.LinkHMM4G(2, 2, memory=[0.5]).fit(graph)
    rows, scores, present = model.transform(graph), model.score_samples(graph), graph.present
    for gigabytes in (None, 1e-6):
        model.set_params(max_gigabytes=gigabytes)
        assert_allclose(model.score_samples(graph), scores, rtol=1e-5)
        assert_allclose(np.concatenate([part for _, part in model.iter_transform(graph)]), rows, atol=1e-5)
        assert_allclose(model.transform(graph, "mean"), rows.mean(0, where=present[..., None]), atol=1e-5)
        assert_allclose(model.transform(graph, "last"), rows[11 - present[::-1].argmax(0), range(9)], atol=1e-5)


@pytest.mark.parametrize("has_values", [False, True])
@pytest.mark.parametrize(("directed", "start"), [(True, 0), (False, 3)])
def test_a_stream_equals_the_batch_while_nodes_join_and_leave(directed, start, has_values, tmp_path):
    graph = random_events(9, 12, directed=directed, ragged=True).replace(nodes=list("abcdefghijkl"))
    graph.present[:4, 8:] = False
    graph = graph.replace(
        edges=graph.flat_edges.where(graph.present[graph.flat_edges.steps, graph.flat_edges.pairs].all(0))
    )
    graph = with_values(graph) if has_values else graph
    model = pg.LinkHMM4G(3, 2, embedding="unibigram", memory=[0.5]).fit(graph)
    scores, embeddings = model.score_samples(graph), model.transform(graph)
    stream = model.stream(graph[:start].select_nodes(slice(8)) if start else None)
    for step in range(start, 9):
        rows = np.random.default_rng(step).permutation(np.flatnonzero(graph.present[step]))
        part = graph[step : step + 1].select_nodes(graph.nodes[rows])
        with pytest.raises(ValueError, match=r"values|features"):
            stream.update(np.zeros((len(rows), 3)), part.edges[0], part.nodes)
        update = stream.update(part.x[0], part.edges[0], part.nodes, weights=part.weights[0])
        assert update.log_likelihood == pytest.approx(scores[step], rel=1e-5)
        assert_allclose(update.embedding, embeddings[step, rows], atol=1e-5)
        stream.save(tmp_path / "stream")
        stream = pg.load(tmp_path / "stream") if step % 2 else stream


def test_a_stream_of_edges_alone_needs_only_the_edges():
    graph = pg.datasets.simulate_contacts(20, 6)
    model = pg.LinkHMM4G(2).fit(graph)
    stream, pairs = model.stream(), all_pairs(20, False)
    assert_allclose([stream.update(edges).log_likelihood for edges in graph.edges], model.score_samples(graph), 1e-6)
    assert_allclose(stream.edge_probability(pairs), model.edge_probability(graph, pairs), 1e-5)


def test_values_add_their_own_term_and_activity_adds_none():
    graph, pairs = with_values(random_events()), all_pairs(6, True)
    model = pg.LinkHMM4G(2, lags=1).fit(graph)
    of_edges = stats.bernoulli.logpmf(dense_weights(graph)[5, *pairs] > 0, model.edge_probability(graph[:5], pairs))
    of_values = pg.HMM4G(2, 1, lags=1).fit(graph).score_samples(graph)[5]
    assert model.score_samples(graph)[5] == pytest.approx(of_edges.sum() + of_values.sum())
    assert_allclose(model.anomalies(graph, "steps")["surprise"], -model.score_samples(graph))
    assert np.isfinite(model.sample(graph, 2).x).all()


def test_a_sample_goes_on_from_the_graph():
    graph = pg.datasets.simulate_contacts(45, 60)
    graph = graph.replace(times=pd.date_range("2024-01-01", periods=60))
    model = pg.LinkHMM4G().fit(graph)
    future = model.sample(graph, 20)
    assert future.times.equals(pd.date_range("2024-03-01", periods=20))
    assert_array_equal(dense_weights(future), dense_weights(future).mT)
    assert_array_equal(dense_weights(future), dense_weights(model.sample(graph, 20)))
    assert dense_weights(future).mean() == pytest.approx(dense_weights(graph).mean(), rel=0.3)
    assert model.score(pg.TemporalGraph.concatenate([graph, future]), 60) == pytest.approx(model.score(graph), rel=0.3)


def test_each_graph_of_a_list_has_its_own_score():
    graphs = [pg.datasets.simulate_contacts(n, steps, n) for n, steps in ((20, 30), (30, 1), (25, 30))]
    model = pg.LinkHMM4G(3).fit(graphs)
    assert_allclose(model.score_graphs(graphs), [model.score(graph) for graph in graphs])
    assert model.score(graphs) == pytest.approx(np.average(model.score_graphs(graphs), weights=[30, 1, 30]))
    assert np.isnan(model.score_graphs(graphs, start=2)).tolist() == [False, True, False]


@pytest.mark.parametrize("has_values", [False, True])
def test_it_saves_and_loads(has_values, tmp_path):
    graph = random_events().replace(nodes=list("abcdef"))
    graph = with_values(graph) if has_values else graph
    model = pg.LinkHMM4G(2, memory=(0.5,)).fit(graph)
    model.save(tmp_path / "model")
    loaded = pg.load(tmp_path / "model")
    assert loaded.get_params() == clone(model).get_params()
    assert loaded.history_ == model.history_
    assert_array_equal(loaded.score_samples(graph), model.score_samples(graph))
    assert_array_equal(loaded.transform(graph), model.transform(graph))


def test_self_loops_order_and_repeats_change_nothing():
    graph = random_events(weighted=False).replace(weights=None)
    model = pg.LinkHMM4G(2, use_weights=False).fit(graph)
    messy = graph.replace(edges=[np.hstack([pairs[:, ::-1], pairs[:, :2], [[1], [1]]]) for pairs in graph.edges])
    assert_array_equal(model.score_samples(messy), model.score_samples(graph))
    assert model.edge_probability(graph, [[3], [3]]) == 0


def test_the_units_of_weights_do_not_matter():
    graph = random_events()
    scaled = graph.replace(weights=[1024 * weights for weights in graph.weights])
    assert pg.LinkHMM4G(2).fit(scaled).score(scaled) == pg.LinkHMM4G(2).fit(graph).score(graph)


@pytest.mark.parametrize(
    "graph",
    [
        pg.TemporalGraph(edges=[[[0], [1]]]),
        pg.TemporalGraph(edges=[[], [], [[0], [1]], []], nodes=range(3)),
        pg.TemporalGraph(edges=[all_pairs(20, True)] * 5),
        pg.TemporalGraph(np.zeros((4, 3)), [[0], [1]]),
        pg.TemporalGraph(edges=[[], [[0], [1]], []], present=[[0, 0, 0], [1, 1, 1], [0, 0, 0]]),
    ],
    ids=["one step", "empty steps", "complete", "lasting edges", "nobody present"],
)
def test_odd_graphs_give_finite_answers(graph):
    model = pg.LinkHMM4G().fit(graph)
    tails = [model.anomalies(graph, of)["tail_probability"] for of in ("edges", "nodes", "steps")]
    assert all(tail.between(0, 1).all() for tail in tails)
    assert model.predict_edges(graph)["probability"].between(0, 1).all()
    assert np.isfinite([model.score(graph), *model.transform(graph, "mean").ravel()]).all()
    assert len(model.sample(graph, 2)) == 2


def test_bad_requests_are_named():
    graph = random_events()
    with pytest.raises(NotFittedError):
        pg.LinkHMM4G().score(graph)
    model = pg.LinkHMM4G(2).fit(graph)
    for call, message in [
        (lambda: model.edge_probability(graph, [[0, 1], [1, 6]]), r"Edge 1 \(1 -> 6\) has an unknown node"),
        (lambda: model.edge_probability(graph, [[0, 1], [1, 2], [2, 3]]), "Transpose"),
        (lambda: model.anomalies(graph, of="pairs"), "of must be one of"),
        (lambda: model.predict_edges(graph, 0), "k must be"),
        (lambda: model.score(with_values(graph)), "fitted on edges alone"),
        (lambda: pg.LinkHMM4G().fit(pg.TemporalGraph(edges=[[[0], [0]]])), "No edge joins two different nodes"),
        (lambda: pg.LinkHMM4G(lags=2).fit(graph), "lags applies to a graph's own values"),
        (lambda: pg.LinkHMM4G(context="concurrent").fit(graph), "needs context='lagged'"),
        (lambda: pg.LinkHMM4G(0).fit(graph), "n_states must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("memory.columns", lambda value: value + 6),
        ("memory.ties", lambda value: value[:, :2]),
        ("positions.pulls", Tensor.double),
    ],
)
def test_a_saved_stream_that_does_not_fit_never_reaches_a_kernel(name, change, tmp_path):
    pg.LinkHMM4G(2).fit(random_events()).stream(random_events()).save(tmp_path / "stream")
    saved = read_saved(tmp_path / "stream")
    write_saved(tmp_path / "stream", saved._replace(tensors=saved.tensors | {name: change(saved.tensors[name])}))
    with pytest.raises(ValueError, match="does not fit"):
        pg.load(tmp_path / "stream")
