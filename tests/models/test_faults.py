"""The ways in which libraries of this kind go wrong, one kind per test."""

import hashlib
import random
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import probgraph as pg
from tests.conftest import HAS_GPU
from tests.oracles.models import assert_model_matches, random_graph, replaced
from tests.oracles.reference import enumerate_paths

RING = np.array([np.arange(8), np.roll(np.arange(8), 1)])


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def run_python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True, cwd=Path(__file__).parents[2]).stdout


def assert_sound(model):
    for rows in (*model.initial_, *model.transition_):
        assert (rows > 0).all()
        assert_allclose(rows.sum(-1), 1)
    assert all(np.isfinite(value).all() for emission in model.emission_ for value in emission.values())
    assert all(np.diff(history).min(initial=0) > -1e-5 for history in model.history_)


@pytest.mark.parametrize("emission", ["gaussian", "categorical"])
def test_unused_states(emission):
    graph = pg.TemporalGraph(noise(30, 8) > 0, RING)
    model = pg.HMM4G(6, emission=emission).fit(graph)
    assert_sound(model)
    assert_model_matches(model, graph)


@pytest.mark.parametrize(
    "x",
    [
        np.full((30, 8, 1), 0.1),
        np.zeros((30, 8, 1)),
        np.stack([noise(30, 8), np.full((30, 8), 7.0)], 2),
        np.maximum(noise(30, 8, 1) - 1.04, 0),
        np.eye(5)[(noise(30, 8) ** 2).astype(int).clip(0, 4)],
    ],
    ids=["constant", "zero", "one constant", "85% zeros", "one-hot"],
)
def test_variance_does_not_collapse(x):
    graph = pg.TemporalGraph(x, RING)
    model = pg.HMM4G(4).fit(graph)
    assert_sound(model)
    scale = np.where(np.ptp(x, (0, 1)) > 0, x.std((0, 1)), np.where(x[0, 0] != 0, x[0, 0], 1))
    assert np.isfinite(model.score(graph))
    assert model.score_samples(graph).max() <= -np.log(np.sqrt(2 * np.pi * 1e-6) * scale).sum() + 1e-4


def test_left_to_right_chain_does_not_underflow(device):
    phases = (np.arange(20)[:, None] + np.arange(8) % 4) // 8
    model = pg.HMM4G(3, 2, pseudocount=1e-9, max_iter=8, device=device).fit(
        pg.TemporalGraph(20 * phases + noise(20, 8), RING)
    )
    assert model.transition_[0].min() < 1e-10
    backwards = pg.TemporalGraph(20 * np.array([[2, 0], [1, 2], [0, 0], [0.5, 1]]), [[0, 1], [1, 0]])
    assert_model_matches(model, backwards, enumerate_paths, 2e-4)


def test_an_outlier_scores_very_low_and_later_steps_recover(device):
    graph = pg.TemporalGraph(noise(12, 8), RING)
    model = pg.HMM4G(2, 2, max_iter=3, device=device).fit(graph)
    x = graph.x.copy()
    x[2, 3] = 1000
    scores = model.score_samples(replaced(graph, x=x))
    assert np.isfinite(scores).all()
    assert scores[2, 3] < -1e5
    assert scores[3:].min() > -10
    assert_model_matches(model, replaced(graph, x=x)[:4], enumerate_paths)


def test_the_order_of_graphs_does_not_change_the_fit():
    low, high = pg.TemporalGraph(noise(50, 1)), pg.TemporalGraph(noise(50, 1, seed=1) + 10)
    one, other = (pg.HMM4G(3, 2).fit(graphs) for graphs in ([low, high], [high, low]))
    assert_sound(one)
    assert one.stop_reasons_ == other.stop_reasons_
    assert_allclose(one.transform(low), other.transform(low), atol=1e-5)


def test_float32_does_not_drift_over_100_000_steps():
    graph = pg.TemporalGraph(noise(100_000, 2) + 2 * (np.arange(100_000)[:, None] // 50 % 2), [[0, 1], [1, 0]])
    single, double = (pg.HMM4G(3, 2, max_iter=4, dtype=dtype).fit(graph) for dtype in ("float32", "float64"))
    assert_allclose(single.history_, double.history_, atol=1e-6)
    assert_allclose(single.transition_[1], double.transition_[1], atol=1e-5)
    assert_allclose(single.smooth(graph), double.smooth(graph), atol=1e-5)


@pytest.mark.parametrize(("shift", "factor"), [(1e6, 1), (0, 1e-6), (1e-6, 1e-9), (0, 1e30)])
def test_units_change_the_score_by_the_jacobian_only(shift, factor):
    graph = random_graph(40, 8, 1)
    moved = replaced(graph, x=graph.x * factor + shift)
    model = pg.HMM4G(3).fit(moved)
    assert_allclose(model.score(moved), pg.HMM4G(3).fit(graph).score(graph) - np.log(factor), atol=1e-4)
    assert_model_matches(model, moved)


@pytest.mark.parametrize(
    ("shape", "edges"),
    [
        ((4, 3), None),
        ((4, 3), np.empty((2, 0))),
        ((3, 3), [[[0], [1]], [], [[2], [0]]]),
        ((3, 3), [[], [], []]),
        ((4, 3), [[0, 1], [1, 0]]),
        ((4, 3), [[0, 0, 0, 2], [1, 1, 1, 1]]),
        ((1, 3), [[0, 1], [1, 2]]),
        ((4, 1), [[0], [0]]),
        ((1, 1), None),
    ],
    ids=["none", "empty", "empty step", "all steps empty", "isolated last", "repeated", "T=1", "N=1", "T=N=1"],
)
@pytest.mark.parametrize("context", ["lagged", "concurrent"])
def test_odd_graphs(shape, edges, context):
    graph = pg.TemporalGraph(noise(*shape), edges)
    model = pg.HMM4G(2, context=context).fit(graph)
    assert_sound(model)
    assert_model_matches(model, graph, enumerate_paths)


@pytest.mark.parametrize(
    ("emission", "value", "reason"),
    [
        ("poisson", -1, "whole numbers from 0"),
        ("poisson", 0.5, "whole numbers from 0"),
        ("bernoulli", 2, "0 and 1 only"),
        ("categorical", 3, "did not occur in the training data"),
        ("gaussian", 9.97e36, "standard deviations"),
    ],
)
def test_bad_values_are_named(emission, value, reason):
    graph = random_graph(categories=2, ragged=False)
    model = pg.HMM4G(2, 1, emission=emission).fit(graph)
    graph.x[5, 2, 1] = value
    with pytest.raises(ValueError, match=rf"step 5, node 2 \(c\), feature 1: .*{reason}"):
        model.score(replaced(graph, nodes=list("abcdefg")))


def test_missing_values_add_nothing():
    graph = random_graph(ragged=False)
    model = pg.HMM4G(3).fit(graph)
    graph.x[:, :, 1], graph.x[4], graph.x[:, 2] = np.nan, np.nan, np.nan
    assert_model_matches(model, graph)
    assert_array_equal(np.isnan(model.score_samples(graph)), np.isnan(graph.x[..., 0]))
    with pytest.raises(ValueError, match="Feature 1 is never observed"):
        model.fit(graph)


def test_a_missing_node_does_not_change_the_fitted_emission():
    x = noise(30, 3, 2)
    x[:, 2], x[5, :, 1] = np.nan, np.nan
    emission = pg.HMM4G(1, 1).fit(pg.TemporalGraph(x)).emission_[0]
    assert_allclose(emission["mean"][0], np.nanmean(x, (0, 1)), atol=1e-6)
    assert_allclose(emission["variance"][0], np.nanvar(x, (0, 1)), atol=1e-6)


def test_ragged_graphs_equal_separate_runs(device):
    graphs = [random_graph(*shape, seed=3) for shape in [(3, 40), (1, 5), (50, 3)]]
    model = pg.HMM4G(3, 2, max_iter=2, device=device).fit(graphs)
    for method in (model.transform, model.score_samples, model.smooth):
        for together, graph in zip(method(graphs), graphs, strict=True):
            assert_allclose(together, method(graph), atol=1e-6)


def test_fitting_a_list_equals_fitting_it_padded_as_absent():
    short, long = (random_graph(steps, 7, timed=False, seed=steps) for steps in (3, 50))
    x, present = np.zeros((50, 14, 2)), np.zeros((50, 14), bool)
    x[:3, :7], x[:, 7:], present[:3, :7], present[:, 7:] = short.x, long.x, short.present, long.present
    padded = pg.TemporalGraph(
        x, np.hstack([short.edges, long.edges + 7]), np.hstack([short.weights, long.weights]), present=present
    )
    model = pg.HMM4G(3, max_iter=5, dtype="float64")
    assert_allclose(model.fit([short, long]).history_, model.fit(padded).history_)


def test_nodes_come_and_go():
    present = np.ones((20, 8), bool)
    present[5:9, 1], present[:15, 2] = False, False
    graph = pg.TemporalGraph(noise(20, 8), RING, present=present)
    model = pg.HMM4G(3).fit(graph[:15])
    assert_model_matches(model, graph)
    filtered = model.filter(graph)
    assert_array_equal(filtered[5:9, 1], filtered[[4] * 4, 1])
    assert not filtered[:15, 2].any()
    silent = replaced(graph, x=np.where(present, graph.x[..., 0], 99), edges=[RING[:, row[RING[0]]] for row in present])
    assert_allclose(model.transform(silent), model.transform(graph), atol=1e-6)


@pytest.mark.parametrize("context", ["lagged", "concurrent"])
def test_no_look_ahead(context):
    graph, other = random_graph(seed=0), random_graph(seed=1)
    changed = replaced(
        graph,
        **{
            name: [*getattr(graph, name)[:7], *getattr(other, name)[7:]]
            for name in ("x", "edges", "weights", "present")
        },
    )
    model = pg.HMM4G(3, context=context).fit(graph)
    for method in [model.transform, model.filter, *[model.score_samples] * (context == "lagged")]:
        assert_array_equal(method(changed)[:7], method(graph)[:7])
        assert not np.allclose(method(changed)[7:], method(graph)[7:], equal_nan=True)


def test_the_test_period_does_not_leak_into_scaling():
    graph = random_graph(20)
    scaled = replaced(graph, x=graph.x * np.where(np.arange(20) < 15, 1, 100)[:, None, None])
    one, other = (pg.HMM4G(3).fit(whole[:15]) for whole in (graph, scaled))
    assert one.history_ == other.history_
    assert_array_equal(one.transform(graph)[:15], other.transform(scaled)[:15])


def test_a_seed_gives_identical_results_in_another_process():
    code = """
import hashlib, random, numpy, torch, probgraph, tests.oracles.models as oracle
random.seed(5), numpy.random.seed(5), torch.manual_seed(5)
print(hashlib.sha256(probgraph.HMM4G(device="cpu").fit_transform(oracle.random_graph(60, 200))).hexdigest())
"""
    embeddings = pg.HMM4G(device="cpu").fit_transform(random_graph(60, 200))
    assert run_python(code).strip() == hashlib.sha256(embeddings).hexdigest()
    assert not np.allclose(embeddings, pg.HMM4G(random_state=1).fit_transform(random_graph(60, 200)))


@pytest.mark.parametrize("random_state", [0, None])
def test_global_generators_are_untouched(random_state):
    def states():
        return random.getstate(), repr(np.random.get_state()), torch.get_rng_state().tolist()  # noqa: NPY002

    before = states()
    pg.HMM4G(random_state=random_state).fit_transform(random_graph())
    assert states() == before


def test_a_refitted_model_saves_and_loads_in_another_process(tmp_path):
    path = tmp_path / "model.safetensors"
    model = pg.HMM4G(3, device="cpu").fit(random_graph(seed=1))
    model.save(path)
    model.set_params(n_states=4).fit(random_graph()).save(path)
    code = "import sys, probgraph, tests.oracles.models as oracle\n"
    code += "print(probgraph.load(sys.argv[1], 'cpu').score(oracle.random_graph()))"
    assert float(run_python(code, path)) == model.score(random_graph())


def test_the_previous_step_and_a_neighbour_both_matter():
    graph = pg.TemporalGraph(noise(30, 8), RING)
    model = pg.HMM4G(3).fit(graph)
    sender, receiver = RING[:, 0]
    for node, layer, matters in [(receiver, 0, True), (sender, 0, False), (sender, 1, True)]:
        x = graph.x.copy()
        x[10, node] = -3 * np.sign(x[10, node])
        change = model.score_samples(replaced(graph, x=x), layer) - model.score_samples(graph, layer)
        assert (abs(change[11, receiver]) > 1e-4) == matters


def test_edge_and_node_order_do_not_matter():
    graph = random_graph(40, 70, timed=False)
    rng = np.random.default_rng(0)
    old, shuffle = rng.permutation(70), rng.permutation(len(graph.weights))
    relabelled = pg.TemporalGraph(
        graph.x[:, old], old.argsort()[graph.edges[:, shuffle]], graph.weights[shuffle], present=graph.present[:, old]
    )
    model = pg.HMM4G(3, max_iter=10)
    assert_allclose(model.fit_transform(relabelled), model.fit_transform(graph)[:, old], atol=1e-4)


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
def test_a_gpu_fit_equals_the_cpu_fit_and_loads_on_the_cpu(tmp_path):
    graph = random_graph(60, 200)
    on_gpu = pg.HMM4G(max_iter=5, device="cuda").fit(graph)
    assert_allclose(on_gpu.history_, pg.HMM4G(max_iter=5, device="cpu").fit(graph).history_, atol=1e-4)
    on_gpu.save(tmp_path / "model")
    assert_allclose(pg.load(tmp_path / "model", "cpu").transform(graph), on_gpu.transform(graph), atol=1e-4)


def test_a_ring_of_50_000_nodes_needs_nothing_n_by_n():
    nodes = np.arange(50_000)
    pg.HMM4G(2, 2).fit(random_graph())  # compiling under tracemalloc is slow
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        tracemalloc.start()
        graph = pg.TemporalGraph(noise(4, 50_000), [nodes, np.roll(nodes, 1)])
        assert pg.HMM4G(3, 2, max_iter=2, device="cpu").fit_transform(graph).shape == (4, 50_000, 24)
        numpy_peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert 0 < max(event.cpu_memory_usage for event in profile.events()) + numpy_peak < 100e6


def test_importing_stays_light():
    code = """
import sys, probgraph.cli
print(*{"torch", "numba", "pandas"} & set(sys.modules))
probgraph.HMM4G, probgraph.datasets
print(*{"pyro", "triton", "matplotlib", "duckdb"} & set(sys.modules))
"""
    assert not run_python(code).strip()
