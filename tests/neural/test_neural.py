"""One suite for all twenty neural models, then the trainer and DIAN's own features."""

from functools import cache, partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import probgraph as pg
from probgraph import neural
from probgraph.neural import snapshots, synthetic, training
from probgraph.neural.attention import Attention, FusedAttention, Incoming
from probgraph.neural.cells import HIDDEN_SCORE
from probgraph.neural.snapshots import EdgeList
from tests.oracles.dense_networks import DENSE, linear
from tests.oracles.models import adjacency, random_graph, replaced
from tests.oracles.scores import integrated_crps

every_model = pytest.mark.parametrize("name", neural.MODELS)
NO_MEMORY = {"Simple-FF", "Structural-FF", "GAT", "EvolveGCN-O"}
NO_GRAPH = {"Simple-FF", "Simple-RNN"}


def small(name, **settings):
    model = neural.MODELS[name](hidden=6, max_epochs=2, truncation=4, dtype="float64")
    own = {key: value for key, value in {"order": 3, "window": 3, "leak": 0.6}.items() if key in model.get_params()}
    return model.set_params(**own | settings)


@cache
def fitted_on_random_graph(name):
    """Shared between tests, which must not change it."""
    return small(name).fit(random_graph())


def simple_graph(timed, seed=0):
    """Directed and weighted, with self-loops and an isolated node, and no repeated edge."""
    rng = np.random.default_rng(seed)
    matrices = rng.uniform(0.5, 2, (9 if timed else 1, 7, 7)) * (rng.random((9 if timed else 1, 7, 7)) < 0.35)
    matrices[:, 6] = matrices[:, :, 6] = 0
    matrices[:, 0, 1] = 1
    edges, weights = [np.array(a.nonzero()) for a in matrices], [a[a > 0] for a in matrices]
    return pg.TemporalGraph(rng.normal(3, 2, (9, 7, 2)), *((edges, weights) if timed else (edges[0], weights[0])))


def test_there_are_twenty():
    assert set(neural.MODELS) == set(DENSE)
    assert len(DENSE) == 20


@every_model
@pytest.mark.parametrize("form", ["dense", "sparse", "timed"])
def test_it_equals_its_dense_equations(name, form, monkeypatch):
    monkeypatch.setattr(snapshots, "_DENSE_NODES", 128 if form == "dense" else 0)
    graph = simple_graph(form == "timed")
    assert_equals_dense(small(name).fit(graph, 7), graph, DENSE[name])


def test_the_papers_dian_equals_its_dense_equations():
    graph, model = simple_graph(timed=True), neural.DIAN.paper(synthetic=True, window=3, max_epochs=2, dtype="float64")
    assert_equals_dense(model.fit(graph, 7), graph, partial(DENSE["DIAN"], abstain=False))
    assert model.network_.lag_bias is None


def assert_equals_dense(model, graph, equations):
    weights = {key: value.numpy() for key, value in model.network_.state_dict().items()}
    links = adjacency(graph, True)
    x = (graph.x - graph.x[:7].mean((0, 1))) / graph.x[:7].std((0, 1))
    embedding = equations(weights, x, links / links[:7][links[:7] > 0].mean())
    assert_allclose(model.transform(graph), embedding, atol=1e-9)
    targets = graph.x[1:7]
    expected = linear(weights, "head", embedding) * targets.std((0, 1)) + targets.mean((0, 1))
    assert_allclose(model.predict(graph), expected, atol=1e-9)


@every_model
def test_it_never_looks_ahead(name):
    graph, other = random_graph(), random_graph(seed=1)
    model = fitted_on_random_graph(name)
    x, present = (np.concatenate([getattr(graph, key)[:6], getattr(other, key)[6:]]) for key in ("x", "present"))
    changed = pg.TemporalGraph(
        x, graph.edges[:6] + other.edges[6:], graph.weights[:6] + other.weights[6:], present=present
    )
    assert_allclose(model.predict(changed)[:6], model.predict(graph)[:6], atol=1e-12)
    assert_allclose(model.predict(graph[:6]), model.predict(graph)[:6], atol=1e-12)


@every_model
def test_node_and_edge_order_do_not_matter(name):
    graph, order = random_graph(), np.random.default_rng(0).permutation(7)
    model = fitted_on_random_graph(name)
    edges, weights = [order.argsort()[pairs][:, ::-1] for pairs in graph.edges], [w[::-1] for w in graph.weights]
    shuffled = pg.TemporalGraph(graph.x[:, order], edges, weights, present=graph.present[:, order])
    assert_allclose(model.predict(shuffled), model.predict(graph)[:, order], atol=1e-9)


@every_model
def test_the_past_neighbours_and_edges_matter_where_they_should(name):
    graph = simple_graph(timed=True)
    model = small(name, hidden=16).fit(graph)

    def moves(changed, node=1):
        return not np.allclose(model.transform(changed)[5, node], model.transform(graph)[5, node], 0, 1e-12)

    def nudged(steps, node):
        x = graph.x.copy()
        x[steps, node] += 3
        return replaced(graph, x=x)

    assert moves(nudged(4, 1)) == (name not in NO_MEMORY)
    assert moves(nudged(slice(4, 6), 0)) == (name not in NO_GRAPH)
    assert moves(nudged(slice(None), 0), node=6) == (name == "EvolveGCN-H")  # it summarises all nodes
    assert moves(replaced(graph, edges=None, weights=None)) == (name not in NO_GRAPH)


@every_model
def test_missing_values_take_the_latest_and_absent_nodes_send_nothing(name):
    graph = simple_graph(timed=False)
    model = small(name).fit(graph)
    gappy, held, spoiled, present = graph.x.copy(), graph.x.copy(), graph.x.copy(), graph.present.copy()
    gappy[3:5, 0], held[3:5, 0], spoiled[3:5, 0], present[3:5, 0] = np.nan, graph.x[2, 0], 1e6, False
    assert_array_equal(model.predict(replaced(graph, x=gappy)), model.predict(replaced(graph, x=held)))
    assert_array_equal(*(model.predict(replaced(graph, x=x, present=present)) for x in (graph.x, spoiled)))


@every_model
def test_lists_and_minibatches_equal_separate_runs(name, monkeypatch):
    graphs = [random_graph(9, 5), random_graph(1, 1, timed=False), random_graph(4, 8, seed=1, timed=False)]
    model = small(name, batch_size=3).fit(graphs)
    separate = [model.predict(graph) for graph in graphs]
    monkeypatch.setattr(neural.base, "_INFERENCE_NODES", 2)
    for together, alone in zip(model.predict(graphs), separate, strict=True):
        assert_allclose(together, alone, atol=1e-9)


@every_model
def test_seeds_saving_and_explicit_state(name, tmp_path):
    graph, before = random_graph(), torch.get_rng_state()
    model = small(name, head="gaussian", scale="node", dtype="float32").fit(graph)
    model.save(tmp_path / "model")
    loaded = pg.load(tmp_path / "model")
    assert torch.equal(before, torch.get_rng_state())
    assert (type(loaded), loaded.get_params(), loaded.history_) == (type(model), model.get_params(), model.history_)
    assert_array_equal(loaded.score_samples(graph), model.score_samples(graph))
    assert_array_equal(loaded.fit(graph).predict(graph), model.predict(graph))
    data = model.snapshots(graph)
    with torch.no_grad():
        rest = model.network_(data.during(5, 12), model.network_(data.during(0, 5)).state)
    assert_allclose(rest.embedding, model.transform(graph)[5:], atol=1e-5)


@pytest.mark.parametrize("timed", [False, True])
def test_sparse_products_have_the_right_gradient(timed, monkeypatch):
    monkeypatch.setattr(snapshots, "_DENSE_NODES", 0)
    graph = simple_graph(timed)
    operator = small("GAT").fit(graph).snapshots(graph).operator("mean")
    values = torch.randn(9, 7, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda v: operator(v) + operator(v[3], 3), [values])


def relay(n_steps=200, n_nodes=12):
    """Each node repeats its neighbour's last value, with noise."""
    x, ring = np.random.default_rng(0).normal(size=(n_steps, n_nodes)), np.arange(n_nodes)
    for step in range(1, n_steps):
        x[step] = 0.9 * np.roll(x[step - 1], 1) + 0.4 * x[step]
    return pg.TemporalGraph(1000 + 50 * x, [ring, np.roll(ring, -1)])


def test_a_gaussian_head_learns_the_mean_and_the_noise():
    graph = relay()
    model = neural.GCRNGRU(hidden=8, head="gaussian", max_epochs=25).fit(graph[:160])
    mean, deviation = model.predict(graph)[:-1], model.predict_deviation(graph)[:-1]
    assert_allclose([np.std((mean - graph.x[1:])[160:]), deviation[160:].mean()], 20, rtol=0.12)
    assert_allclose(model.score_samples(graph)[1:], stats.norm.logpdf(graph.x[1:], mean, deviation)[..., 0], atol=1e-4)
    assert_allclose(model.predict_quantile(graph, [0.1, 0.7])[1, :-1], stats.norm.ppf(0.7, mean, deviation), rtol=1e-6)
    assert_allclose(model.crps(graph, 160), 20 / np.sqrt(np.pi), rtol=0.12)


@pytest.mark.parametrize("has_y", [False, True])
def test_a_gaussian_heads_scores_equal_their_definitions(has_y):
    graph = random_graph()
    graph = graph.replace(y=graph.x[::-1] * 3) if has_y else graph
    model = small("Simple-RNN", head="gaussian", horizon=2).fit(graph, 8)
    shift = 0 if has_y else 2  # without y, scores are in the rows of the predicted x
    parts = graph.where_present(graph.targets(2)), model.predict(graph), model.predict_deviation(graph)
    targets, mean, deviation = (part[: len(graph) - shift] for part in parts)
    terms = stats.norm.logpdf(targets, mean, deviation)
    densities = np.where(np.isnan(terms).all(2), np.nan, np.nansum(terms, 2))
    assert_allclose(model.score_samples(graph)[shift:], densities, rtol=1e-10)
    assert_allclose(model.score(graph, 5), np.nanmean(densities[5 - shift :]), rtol=1e-10)
    assert_allclose(model.crps(graph, 5), np.nanmean(integrated_crps(targets, mean, deviation)[5 - shift :]), rtol=1e-9)


def test_a_pipeline_scores_its_last_step():
    graph, model = random_graph(), small("Simple-FF", head="gaussian")
    pipeline = make_pipeline(FunctionTransformer(lambda graph: graph.replace(x=2 * graph.x)), model).fit(graph)
    assert pipeline.score(graph) == model.score(graph.replace(x=2 * graph.x), 0)


def test_dyngesns_deviation_is_that_of_its_validation_errors():
    graph = relay(60)
    model = neural.DynGESN(hidden=8, head="gaussian", dtype="float64").fit(graph, 45)
    error = np.nanmean((model.predict(graph) - graph.targets())[45:] ** 2) ** 0.5
    assert_allclose(model.predict_deviation(graph), error + 1e-3 * graph.x[1:45].std(), rtol=1e-6)


def test_a_missing_input_is_flagged_if_training_had_gaps():
    graph = simple_graph(timed=False)
    gaps = np.random.default_rng(0).random(graph.x.shape) < 0.2
    gappy = graph.replace(x=np.where(gaps, np.nan, graph.x))
    assert_array_equal(small("Simple-FF").fit(gappy).snapshots(gappy).x[..., 2:], gaps)
    assert small("Simple-FF").fit(graph).snapshots(gappy).x.shape == graph.x.shape


def test_gradients_are_clipped_to_norm_1():
    graph = simple_graph(timed=False)
    model = small("Simple-FF").fit(graph)
    parameters = list(model.network_.parameters())
    before = torch.nn.utils.parameters_to_vector(parameters).detach()
    lesson = training.Lesson.of(model.snapshots(graph), torch.full(graph.x.shape, 1e3), len(graph))
    training.train_epoch(
        model.network_, torch.optim.SGD(parameters, lr=1), [lesson], partial(training.head_loss, "point"), 0
    )
    assert_allclose((torch.nn.utils.parameters_to_vector(parameters).detach() - before).norm(), 1, rtol=1e-6)


def test_early_stopping_restores_the_best_weights():
    graph = pg.TemporalGraph(np.random.default_rng(0).normal(size=(20, 5)))
    model = neural.SimpleRNN(patience=4, learning_rate=0.05).fit(graph, 12)
    losses = model.history_["validation"]
    assert len(losses) == np.argmin(losses) + 5
    error = np.nanmean((model.predict(graph) - graph.targets())[12:] ** 2) / graph.x[1:12].var()
    assert_allclose(error, min(losses), rtol=1e-5)


@pytest.mark.parametrize("kind", ["step", "nodes", "graphs"])
def test_validation_targets_never_reach_the_weights_or_the_scaling(kind):
    def fitted(factor):
        graph = replaced(simple_graph(timed=False), nodes=list("abcdefg"))
        other = replaced(graph, x=graph.x * factor)
        x = graph.x.copy()
        x[{"step": np.s_[6:], "nodes": np.s_[:, 6], "graphs": np.s_[:0]}[kind]] *= factor
        validation = {"step": 6, "nodes": {"g"}, "graphs": [other]}[kind]
        return small("DIAN", horizon=2, max_epochs=1).fit(replaced(graph, x=x), validation).predict(graph)

    assert_allclose(fitted(1), fitted(100), atol=1e-10)


def test_attention_is_a_share_of_each_edge_in_the_users_order():
    for graph in (simple_graph(timed=False), random_graph()):
        shares = small("DIAN").fit(graph).attention(graph)
        for step, links in enumerate(adjacency(graph, True)):
            totals = np.bincount(graph.flat_edges.at(step).pairs[1], shares[step], 7)
            assert_allclose(totals, links.any(1) & graph.present[step], atol=1e-9)


def test_dian_singles_out_one_lag():
    x = np.random.default_rng(0).normal(size=(24, 200))
    y, followers = np.full_like(x, np.nan), np.arange(100)
    y[2:, :100] = x[:-2, 100:]
    graph = pg.TemporalGraph(x, [followers + 100, followers], y=y)
    # MLP encoders have no memory, so only attention can find the lag.
    models = (
        neural.DIANMLP(hidden=8, truncation=4, max_epochs=20, learning_rate=0.03, lag_bias=bias).fit(graph)
        for bias in (True, False)
    )
    aware, blind = (np.nanmean((model.predict(graph) - graph.y) ** 2) for model in models)
    assert aware < 0.05 < 0.5 < blind


@pytest.mark.parametrize(("window", "n_heads", "width"), [(1, 1, 1), (8, 4, 2), (13, 3, 5)])
def test_fused_attention_has_the_sums_and_gradients_of_the_plain(window, n_heads, width):
    draw = partial(torch.randn, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    table, bias, queries = draw(window + 2, 5, 2, n_heads, width), draw(window, n_heads), 9 * draw(3, 4, n_heads, width)
    mask = torch.where(draw(window + 2, 5, 1) > 1, HIDDEN_SCORE, 0).double()
    mask[window - 1 :] = 0  # a sender is present at the step itself
    edges = Incoming(torch.tensor([4, 1, 1, 0, 2]), torch.tensor([0, 0, 0, 2, 3]), torch.tensor([0, 3, 3, 4, 5]))
    leaves, upstream = [item.requires_grad_() for item in (table, bias, queries)], draw(3, 4, n_heads, width + 1)

    def results(attention):
        steps = [attention(step, queries[step], edges) for step in range(3)]
        sums, peaks = map(torch.stack, zip(*steps, strict=True))
        return sums.detach(), peaks, *torch.autograd.grad(sums, leaves, upstream)

    torch.testing.assert_close(results(FusedAttention(table, mask, bias)), results(Attention(table, mask, bias)))


def test_hubs_are_sampled_evenly_in_training_only():
    network = neural.DIAN(max_neighbours=3).build(1, 1)
    edges = EdgeList(torch.arange(12), torch.tensor([0] * 10 + [1] * 2), torch.ones(12), torch.arange(12))
    torch.manual_seed(0)
    samples = torch.stack([network._incoming(edges, 12)[0].senders for _ in range(300)])
    assert samples.shape == (300, 5)
    assert_allclose(samples.flatten().bincount() / 300, [0.3] * 10 + [1] * 2, atol=0.08)
    assert len(network.eval()._incoming(edges, 12)[0].senders) == 12


def test_bad_input_and_divergence_are_named():
    graph = random_graph()
    model = small("GCRN-GRU", dtype="float32").fit(graph)
    targets = torch.zeros(12, 7, 1)
    for call, message in [
        (lambda: model.predict(random_graph(n_features=3)), "3 features, but the model has 2"),
        (lambda: model.score(graph), "head='gaussian'"),
        (lambda: model.fit(graph, 12), "validation must be a whole number from 1 to 11"),
        (lambda: model.fit(graph, ["z"]), "the node 'z'"),
        (lambda: model.fit(graph, 11), "validation rows have no targets"),
        (
            lambda: model.fit([graph, replaced(graph, y=np.ones((12, 7)))]),
            "1 targets per node, but the model predicts 2",
        ),
        (lambda: small("Simple-FF", dtype="float32", learning_rate=1e20).fit(graph), "loss is (nan|inf) in epoch 0"),
        (lambda: neural.DIAN(heads=0).fit(graph), "heads must be"),
        (
            lambda: training.evaluate(
                model.network_,
                [training.Lesson.of(model.snapshots(graph), targets, 12)],
                partial(training.head_loss, "point"),
                0,
            ),
            r"predicts \[12, 7, 2\], but the targets need \[12, 7, 1\]",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_synthetic_tasks_follow_their_descriptions():
    graph, relevant = synthetic.examples("dynamic_noise", 200)
    senders, receivers = graph.edges
    total = graph.x[:, :200].copy()
    np.add.at(total, (slice(None), receivers[relevant]), graph.x[:, senders[relevant]])
    assert_allclose(graph.y[:, :200], total)
    assert set(np.bincount(receivers)) == {1, 2, 3, 4}
    assert set(np.bincount(receivers[~relevant])) == {1}
    graph, relevant = synthetic.examples("noise_time_shifted", 200)
    assert_allclose(graph.y[:-1, :200], graph.x[1:, :200])
    assert set(np.bincount(graph.edges[1][relevant])) == {2, 3, 4}
    assert synthetic.examples("time_shifted", 200).relevant.all()
