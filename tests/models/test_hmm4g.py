"""The estimator against oracles and theory."""

import itertools

import numpy as np
import pytest
import torch
from hmmlearn import hmm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import probgraph as pg
from probgraph.datasets.outbreak import simulate_outbreak
from probgraph.preprocessing import aggregation as neighbours
from tests.oracles.models import assert_model_matches, contexts_and_layers, random_graph, replaced
from tests.oracles.reference import enumerate_paths

contexts = pytest.mark.parametrize("context", ["lagged", "concurrent"])
emissions = pytest.mark.parametrize("emission", ["gaussian", "categorical"])


def graph_for(emission, *args, **options):
    return random_graph(*args, categories=3 if emission == "categorical" else 0, **options)


@contexts
@emissions
@pytest.mark.parametrize("timed", [False, True])
def test_model_equals_enumeration(device, context, emission, timed):
    graph = graph_for(emission, 4, 5, timed=timed)
    model = pg.HMM4G(2, 2, max_iter=2, context=context, emission=emission, device=device).fit(graph)
    assert_model_matches(model, graph, enumerate_paths)


@given(
    st.builds(
        random_graph, st.integers(8, 20), st.integers(3, 40), st.integers(1, 3), st.integers(0, 99), timed=st.booleans()
    ),
    st.integers(1, 7),
    st.sampled_from(["lagged", "concurrent"]),
    st.booleans(),
)
def test_float64_model_equals_dense_oracle(graph, n_states, context, use_weights):
    model = pg.HMM4G(n_states, max_iter=3, context=context, use_weights=use_weights, dtype="float64").fit(graph)
    assert_model_matches(model, graph, tolerance=1e-8)


@pytest.mark.parametrize("timed", [False, True])
def test_neighbour_sums_in_blocks(monkeypatch, timed):
    monkeypatch.setattr(neighbours, "_BLOCK", 40)
    graph = random_graph(timed=timed)
    assert_model_matches(pg.HMM4G(3, max_iter=2, device="cpu").fit(graph), graph)


@emissions
def test_both_kernels_reach_the_same_fit(device, emission, monkeypatch):
    graph = graph_for(emission, 9, 35)
    model = pg.HMM4G(3, 2, max_iter=4, emission=emission, device=device).fit(graph)
    monkeypatch.undo()  # back to the CPU kernel
    exact = clone(model).set_params(device="cpu", dtype="float64").fit(graph)
    assert_allclose(model.history_, exact.history_, atol=1e-4)
    assert_allclose(model.transition_[1], exact.transition_[1], atol=1e-4)


def test_layer_0_scores_smooths_and_updates_as_hmmlearn_does():
    graph = random_graph(40, 6, ragged=False)
    settings = {"n_states": 3, "n_layers": 1, "tol": 0, "dtype": "float64"}
    before, after = (pg.HMM4G(**settings, max_iter=n).fit(graph) for n in (2, 5))
    peer = hmm.GaussianHMM(
        3, startprob_prior=1.1, transmat_prior=1.1, covars_prior=0, n_iter=3, tol=-np.inf, init_params=""
    )
    peer.startprob_, peer.transmat_ = before.initial_[0][0], before.transition_[0][0]
    peer.means_, peer.covars_ = before.emission_[0]["mean"], before.emission_[0]["variance"]
    data = graph.x.swapaxes(0, 1).reshape(-1, 2), [40] * 6
    assert_allclose(before.score(graph), peer.score(*data) / 240)
    assert_allclose(before.smooth(graph).swapaxes(0, 1).reshape(-1, 3), peer.predict_proba(*data), atol=1e-10)
    peer.fit(*data)
    assert_allclose(after.initial_[0][0], peer.startprob_)
    assert_allclose(after.transition_[0][0], peer.transmat_)
    assert_allclose(after.emission_[0]["mean"], peer.means_)
    assert_allclose(after.emission_[0]["variance"], peer.covars_.diagonal(axis1=1, axis2=2))


def test_categorical_layer_0_updates_as_hmmlearn_does():
    graph = random_graph(40, 6, 1, ragged=False, categories=4)
    before, after = (
        pg.HMM4G(3, 1, max_iter=n, tol=0, emission="categorical", dtype="float64").fit(graph) for n in (2, 5)
    )
    peer = hmm.CategoricalHMM(3, 1.1, 1.1, emissionprob_prior=1.1, n_iter=3, tol=-np.inf, init_params="")
    peer.startprob_, peer.transmat_ = before.initial_[0][0], before.transition_[0][0]
    peer.emissionprob_ = before.emission_[0]["probability"][:, 0]
    peer.fit(graph.x.swapaxes(0, 1).reshape(-1, 1).astype(int), [40] * 6)
    assert_allclose(after.transition_[0][0], peer.transmat_)
    assert_allclose(after.emission_[0]["probability"][:, 0], peer.emissionprob_)


@given(
    st.integers(0, 999),
    st.integers(1, 6),
    st.sampled_from(["gaussian", "categorical"]),
    st.sampled_from(["lagged", "concurrent"]),
)
def test_every_em_step_is_non_decreasing(seed, n_states, emission, context):
    graph = graph_for(emission, 15, 8, seed=seed)
    for dtype, rounding in [("float64", 1e-12), ("float32", 1e-6)]:
        model = pg.HMM4G(
            n_states, max_iter=30, tol=0, emission=emission, context=context, dtype=dtype, random_state=seed
        )
        assert np.diff(model.fit(graph).history_).min() >= -rounding


def test_history_is_the_score_plus_the_log_prior():
    graph = random_graph()
    before, after = (pg.HMM4G(3, 1, max_iter=n, tol=0, dtype="float64").fit(graph) for n in (3, 4))
    log_prior = 0.1 * (np.log(before.initial_[0]).sum() + np.log(before.transition_[0]).sum())
    n_observed = np.isfinite(before.score_samples(graph)).sum()
    assert_allclose(after.history_[0][-1], before.score(graph) + log_prior / n_observed)


def test_stop_reasons():
    graph = random_graph()
    assert pg.HMM4G(3, 2, max_iter=2).fit(graph).stop_reasons_ == ["max_iter"] * 2
    model = pg.HMM4G(3, 2, max_iter=1000, tol=1e-3).fit(graph)
    assert model.stop_reasons_ == ["converged"] * 2
    for gains in map(np.diff, model.history_):
        assert gains[-1] < 1e-3 <= gains[:-1].min()


def draw(rng, probabilities):
    return (rng.random((*probabilities.shape[:-1], 1)) > probabilities.cumsum(-1)[..., :-1]).sum(-1)


def simulate_states(rng, initial, transition, n_steps, n_nodes):
    states = [draw(rng, np.tile(initial, (n_nodes, 1)))]
    for _ in range(n_steps - 1):
        states.append(draw(rng, transition[states[-1]]))
    return np.array(states)


TRANSITION = np.array([[0.8, 0.15, 0.05], [0.1, 0.7, 0.2], [0.25, 0.05, 0.7]])


@pytest.mark.parametrize("separation", [3, 300])
def test_gaussian_parameters_are_recovered(separation):
    rng = np.random.default_rng(0)
    means, deviations, initial = (np.array([-1, 0, 1.5]) * separation + 50, np.array([0.5, 1, 1.5]), [0.6, 0.3, 0.1])
    states = simulate_states(rng, initial, TRANSITION, 60, 2000)
    model = pg.HMM4G(3, 1, tol=1e-6).fit(pg.TemporalGraph(rng.normal(means[states], deviations[states])))
    order = model.emission_[0]["mean"][:, 0].argsort()
    assert_allclose(model.emission_[0]["mean"][order, 0], means, atol=0.03)
    assert_allclose(model.emission_[0]["variance"][order, 0] ** 0.5, deviations, atol=0.02)
    assert_allclose(model.transition_[0][0][np.ix_(order, order)], TRANSITION, atol=0.01)
    assert_allclose(model.initial_[0][0, order], initial, atol=0.04)


def test_categorical_parameters_are_recovered():
    rng = np.random.default_rng(0)
    probability = np.array([[0.8, 0.1, 0.05, 0.05], [0.05, 0.75, 0.1, 0.1], [0.05, 0.05, 0.5, 0.4]])
    x = draw(rng, probability[simulate_states(rng, [1 / 3] * 3, TRANSITION, 100, 2000)])
    model = pg.HMM4G(3, 1, emission="categorical", max_iter=500, tol=1e-8).fit(pg.TemporalGraph(x))
    order = model.emission_[0]["probability"][:, 0].argmax(1).argsort()
    assert_allclose(model.emission_[0]["probability"][:, 0][order], probability, atol=0.02)
    assert_allclose(model.transition_[0][0][np.ix_(order, order)], TRANSITION, atol=0.02)


def test_context_transitions_are_recovered():
    rng = np.random.default_rng(0)
    n_nodes = 500
    transition = np.array([[[0.95, 0.05], [0.6, 0.4]], [[0.3, 0.7], [0.1, 0.9]], [[0.5, 0.5], [0.25, 0.75]]])
    receivers = np.arange(400).repeat(2)  # the other nodes have no neighbour
    senders = rng.integers(n_nodes, size=800)
    states = [rng.integers(2, size=n_nodes)]
    for _ in range(300):
        context = np.tile([0.0, 0, 1], (n_nodes, 1))
        context[:400] = np.eye(3)[states[-1][senders]].reshape(400, 2, 3).mean(1)
        states.append(draw(rng, np.einsum("nj,jni->ni", context, transition[:, states[-1]])))
    graph = pg.TemporalGraph(rng.normal(8.0 * np.array(states)), [senders, receivers])
    model = pg.HMM4G(2, 2, max_iter=300, tol=1e-8).fit(graph)
    slots, order = (emission["mean"][:, 0].argsort() for emission in model.emission_)
    assert_allclose(model.transition_[1][np.ix_([*slots, 2], order, order)], transition, atol=0.015)


@pytest.mark.parametrize("edges", [[[0, 1, 1, 0], [1, 0, 1, 0]], [[[0], [1]], [], [[1, 0], [0, 0]]]])
def test_all_histories_sum_to_one_at_every_layer(edges):
    rng = np.random.default_rng(0)
    training = [pg.TemporalGraph(rng.choice(3, (3, 2), p=[0.6, 0.3, 0.1]), edges) for _ in range(10)]
    model = pg.HMM4G(3, 4, emission="categorical", dtype="float64").fit(training)
    histories = [pg.TemporalGraph(np.reshape(x, (3, 2)), edges) for x in itertools.product(range(3), repeat=6)]
    for layer in range(4):
        assert_allclose(sum(np.exp(scores.sum()) for scores in model.score_samples(histories, layer)), 1, atol=1e-10)


def test_noise_scores_no_better_than_its_true_density_unless_the_context_is_concurrent():
    nodes = np.arange(20)
    edges = np.hstack([[nodes, nodes], [nodes, np.roll(nodes, 1)], [np.roll(nodes, 1), nodes]])
    graph = pg.TemporalGraph(np.random.default_rng(0).normal(size=(1000, 20)), edges)
    truth = stats.norm.logpdf(graph.x[500:]).mean()
    model = pg.HMM4G(n_layers=5).fit(graph[:500])
    for layer in range(5):
        assert truth - 0.05 < model.score(graph, 500, layer) <= truth
    concurrent = pg.HMM4G(n_layers=5, context="concurrent").fit(graph[:500])
    assert concurrent.pseudo_log_likelihood(graph, 500) > truth + 0.1
    for method in (concurrent.score, concurrent.score_samples):
        with pytest.raises(ValueError, match="not a normalised density"):
            method(graph)


def test_the_graph_helps_where_it_should():
    graph = simulate_outbreak()
    model = pg.HMM4G(4, 2).fit(graph[:100])
    assert model.score(graph, 100) > model.score(graph, 100, layer=0) + 0.03


def test_score_from_a_step_conditions_on_those_before_it():
    graph = random_graph()
    model = pg.HMM4G(3, 2).fit(graph)
    *_, (_, layer) = contexts_and_layers(model, graph)
    observed = graph.present & ~np.isnan(graph.x).all(2)
    assert_allclose(model.score(graph, start=8), layer.log_density[8:][observed[8:]].mean(), atol=1e-4)
    assert model.score(graph, start=-4) == model.score(graph, start=8)


def test_unigram_and_pooled_embeddings():
    graph = random_graph()
    graph.present[:, 0], graph.present[-3:, 1] = False, False
    model = pg.HMM4G(3, 2).fit(graph)
    full = model.transform(graph)
    mean, last = (model.transform(graph, pool=pool) for pool in ("mean", "last"))
    assert not mean[0].any()
    for node in range(1, graph.n_nodes):
        rows = full[graph.present[:, node], node]
        assert_allclose(mean[node], rows.mean(0), atol=1e-6)
        assert_allclose(last[node], rows[-1], atol=1e-6)
    unigram = model.set_params(embedding="unigram").transform(graph)
    assert_array_equal(unigram, np.concatenate([model.filter(graph, 0), model.filter(graph, 1)], 2))


def test_a_deeper_stack_begins_with_the_shallower_one():
    graph = random_graph()
    assert_array_equal(pg.HMM4G(3, 3).fit_transform(graph)[..., :24], pg.HMM4G(3, 2).fit_transform(graph))


def test_weights_matter_only_as_ratios():
    graph = random_graph(timed=False)
    model = pg.HMM4G(3, 2).fit(graph)
    for factor in (1e-60, 1e60):
        assert_allclose(
            model.transform(replaced(graph, weights=graph.weights * factor)), model.transform(graph), atol=1e-6
        )


def test_features_are_matched_by_name():
    graph = random_graph()
    model = pg.HMM4G(3, 2).fit(replaced(graph, features=["a", "b"]))
    assert model.score(replaced(graph, x=graph.x[..., ::-1], features=["b", "a"])) == model.score(graph)
    with pytest.raises(ValueError, match=r"has the features \['a', 'c'\]"):
        model.score(replaced(graph, features=["a", "c"]))
    with pytest.raises(ValueError, match="has 1 features, but the model has 2"):
        model.score(random_graph(n_features=1))


def test_changed_settings_and_failed_refits_leave_the_fit_alone():
    graph = random_graph()
    model = pg.HMM4G(3, 2).fit(graph)
    score = model.score(graph)
    model.set_params(context="concurrent", use_weights=False, n_states=5, emission="categorical")
    with pytest.raises(ValueError, match="whole numbers"):
        model.fit(graph)
    assert model.score(graph) == score


def test_inputs_are_left_alone_and_may_be_read_only():
    graph = random_graph()
    x = graph.x.copy()
    pg.HMM4G(3, 2).fit_transform(graph)
    assert_array_equal(graph.x, x)
    x.flags.writeable = False
    assert pg.HMM4G(3, 2).fit(replaced(graph, x=x)).history_ == pg.HMM4G(3, 2).fit(graph).history_


@pytest.mark.parametrize(
    "setting",
    [
        {"n_states": 65},
        {"n_states": 0},
        {"n_states": 2.5},
        {"n_layers": 0},
        {"max_iter": 0},
        {"tol": float("nan")},
        {"emission": "normal"},
        {"context": "past"},
        {"embedding": "bigram"},
        {"pseudocount": 0},
        {"min_variance": -1},
        {"dtype": "float16"},
        {"device": "tpu"},
        {"random_state": -1},
    ],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=f"^{next(iter(setting))} must be"):
        pg.HMM4G(**setting).fit(random_graph())


def test_bad_calls():
    graph = random_graph()
    with pytest.raises(NotFittedError):
        pg.HMM4G().transform(graph)
    with pytest.raises(TypeError, match="Expected a TemporalGraph"):
        pg.HMM4G().fit(graph.x)
    model = pg.HMM4G(2, 2).fit(graph)
    with pytest.raises(ValueError, match="layer must be a whole number from -2 to 1"):
        model.filter(graph, 2)
    with pytest.raises(ValueError, match="start must be"):
        model.score(graph, 12)
    with pytest.raises(ValueError, match="Nothing is observed"):
        model.score(replaced(graph, x=graph.x * np.nan))
    if not torch.cuda.is_available():
        with pytest.raises(ValueError, match="finds no NVIDIA GPU"):
            model.set_params(device="cuda").score(graph)


def test_progress_goes_to_standard_error_when_asked(capsys):
    pg.HMM4G(2, 2).fit(random_graph())
    assert capsys.readouterr() == ("", "")
    pg.HMM4G(2, 2, max_iter=3, tol=0, verbose=True).fit(random_graph())
    out, err = capsys.readouterr()
    assert not out
    assert "layer 1" in err
    assert "3/3" in err


def test_it_scores_and_transforms_in_a_pipeline():
    graph, double = random_graph(), FunctionTransformer(lambda graph: graph.replace(x=2 * graph.x))
    pipeline, alone = make_pipeline(double, pg.HMM4G(2, 2)).fit(graph), pg.HMM4G(2, 2).fit(double.transform(graph))
    assert pipeline.score(graph) == alone.score(double.transform(graph))
    assert_array_equal(pipeline.transform(graph), alone.transform(double.transform(graph)))
