"""One step at a time."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import probgraph as pg
from tests.oracles.models import FAMILIES, family_graph, random_graph, replaced


def feed(stream, graph, step):
    return stream.update(graph.x[step], graph.edges[step], weights=graph.weights[step], present=graph.present[step])


@given(st.sampled_from(list(FAMILIES)), st.integers(0, 99), st.integers(0, 5))
def test_streaming_equals_the_batch_result(family, seed, start):
    graph = family_graph(family, seed=seed)
    model = pg.HMM4G(3, max_iter=3, memory=[0.7], dtype="float64", **FAMILIES[family]).fit(graph)
    stream = model.stream(graph[:start]) if start else model.stream(start=0)
    updates = [feed(stream, graph, step) for step in range(start, len(graph))]
    assert_allclose([update.embedding for update in updates], model.transform(graph)[start:], atol=1e-8)
    assert_allclose([update.log_likelihood for update in updates], model.score_samples(graph)[start:], atol=1e-8)
    tails = np.array([update.tail_probability for update in updates])
    assert_allclose(tails[~np.isnan(tails)], model.anomalies(graph, start=start)["tail_probability"], atol=1e-8)


@pytest.mark.parametrize("options", [{}, {"lags": 2, "season": 5}])
def test_a_streams_forecast_is_the_models(options, tmp_path):
    graph = random_graph(30, timed=False).replace(
        times=pd.date_range("2024-01-01", periods=30, freq="B", tz="Asia/Tokyo")
    )
    graph = graph.replace(covariates={"price": np.arange(30) % 4}) if options else graph
    model, ahead = (
        pg.HMM4G(3, 2, max_iter=3, dtype="float64", **options).fit(graph),
        {"price": [1, 2, 3]} if options else None,
    )
    stream = model.stream(graph[:29] if options else graph)
    if options:
        stream.update(graph.x[29], present=graph.present[29], covariates={"price": 1})
    stream.save(tmp_path / "stream")
    own, expected = pg.load(tmp_path / "stream").forecast(3, ahead), model.forecast(graph, 3, ahead)
    assert own.times.tolist() == expected.times.tolist()
    assert_allclose(own.samples, expected.samples, atol=1e-6)
    assert_allclose(own.quantile(0.9), expected.quantile(0.9), atol=1e-6)


def test_a_concurrent_model_streams_too():
    graph = random_graph()
    model = pg.HMM4G(3, max_iter=3, context="concurrent").fit(graph)
    assert_allclose(feed(model.stream(graph[:5]), graph, 5).embedding, model.transform(graph)[5], atol=1e-5)


def test_nodes_join_leave_and_change_places_and_a_saved_stream_resumes(tmp_path):
    graph, rng = replaced(random_graph(20, 8), nodes=list("abcdefgh")), np.random.default_rng(0)
    graph.present[:9, 5:] = False
    model = pg.HMM4G(3, max_iter=3, memory=[0.7], dtype="float64", **FAMILIES["autoregressive"]).fit(graph)
    stream = model.stream(start=0)
    # An edge to an absent node cannot be written down in a snapshot that leaves the node out.
    kept = [graph.present[step, pairs].all(0) for step, pairs in enumerate(graph.edges)]
    edges = [pairs[:, keep] for pairs, keep in zip(graph.edges, kept, strict=True)]
    graph = replaced(graph, edges=edges, weights=None)
    embeddings, scores = model.transform(graph), model.score_samples(graph)
    for step in range(20):
        here = rng.permutation(np.flatnonzero(graph.present[step]))
        rows = np.zeros(8, int)
        rows[here] = np.arange(len(here))
        update = stream.update(graph.x[step, here], rows[edges[step]], graph.nodes[here])
        assert_allclose(update.embedding, embeddings[step, here], atol=1e-8)
        assert_allclose(update.log_likelihood, scores[step, here], atol=1e-8)
        stream.save(tmp_path / "stream")
        stream = pg.load(tmp_path / "stream")


def test_the_last_edges_hold_and_the_state_does_not_grow(tmp_path):
    graph = random_graph(60, timed=False, ragged=False)
    model = pg.HMM4G(3, max_iter=3, lags=2, memory=[0.5]).fit(graph)
    stream, sizes = model.stream(graph[:10]), set()
    for step in range(10, 60):
        update = stream.update(graph.x[step])
        stream.save(tmp_path / "stream")
        sizes.add((tmp_path / "stream").stat().st_size)
    assert len(sizes) == 1
    assert_allclose(update.embedding, model.transform(graph)[-1], atol=1e-4)


def test_a_refused_step_leaves_the_stream_as_it_was():
    graph = random_graph()
    model = pg.HMM4G(3, max_iter=3).fit(graph)
    stream = model.stream(graph[:5])
    for arguments, message in [
        ((np.zeros((3, 2)),), "the stream knows 7 nodes"),
        ((np.zeros((7, 3)),), "3 features"),
        ((np.full((1, 2), np.inf), None, ["new"]), "must be finite"),
        ((np.zeros((7, 2)), [[0], [7]]), "unknown node"),
    ]:
        with pytest.raises(ValueError, match=message):
            stream.update(*arguments)
    assert_array_equal(feed(stream, graph, 5).embedding, feed(model.stream(graph[:5]), graph, 5).embedding)
