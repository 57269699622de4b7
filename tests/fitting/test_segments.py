"""Long series of few nodes, which run as segments side by side."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probgraph as pg
from probgraph.inference import batch
from probgraph.kernels.tiling import Tiling
from tests.oracles.models import FAMILIES, family_graph

SETTINGS = {"n_states": 3, "n_layers": 2, "max_iter": 3, "tol": 0, "dtype": "float64", "device": "cpu"}


@pytest.mark.parametrize("family", FAMILIES)
def test_segments_give_the_same_fit_and_results(family, monkeypatch):
    graphs = [family_graph(family, 50, 5, timed=False), family_graph(family, 23, 3, seed=1)]

    def results(cut_at):
        monkeypatch.setattr(batch, "segment_length", lambda shapes: cut_at)
        model, graph = pg.HMM4G(**SETTINGS, **FAMILIES[family]).fit(graphs), graphs[0]
        assert (model._batch(graphs).tiling.joins is None) == (cut_at is None)
        found = [model.history_, *model.transform(graphs), *model.predict(graphs), model.score_samples(graph)]
        return [*found, model.smooth(graph), model.decode(graph), model.stream(graph).update(graph.x[0]).embedding]

    for first, second in zip(results(21), results(None), strict=True):
        assert_allclose(first, second, atol=1e-8)


def test_a_fit_in_blocks_is_the_same_where_its_runs_of_steps_could_be_cut(monkeypatch):
    graph = family_graph("gaussian", 200, 5, timed=False)
    expected = pg.HMM4G(**SETTINGS).fit(graph).history_
    monkeypatch.setattr(batch, "_tiling", lambda graphs, device: Tiling([graphs[0].x.shape[:2]], device, 8))
    assert_allclose(pg.HMM4G(**SETTINGS, max_gigabytes=1e-4).fit(graph).history_, expected, atol=1e-8)


def test_one_long_series_fills_its_tiles():
    graph = pg.TemporalGraph(np.random.default_rng(0).normal(size=(40_000, 1)))
    model = pg.HMM4G(2, 1, max_iter=1, device="cpu").fit(graph)
    assert model._batch(graph).flags.count_nonzero() / model._batch(graph).flags.numel() > 0.5


def test_a_variational_minibatch_never_parts_segments(monkeypatch):
    graph = family_graph("gaussian", 50, 20, timed=False)

    def history(cut_at):
        monkeypatch.setattr(batch, "segment_length", lambda shapes: cut_at)
        return pg.VariationalHMM4G(**SETTINGS, n_steps=3, n_draws=2, batch_size=8).fit(graph).history_

    assert_allclose(history(25), history(None), atol=1e-8)
