"""The Pyro layer against autograd, DiscreteHMM, conjugate answers and NUTS."""

import itertools
import random

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from pyro.infer import MCMC, NUTS, Trace_ELBO
from pyro.infer.autoguide import init_to_value
from scipy import special, stats
from sklearn.base import clone

import probgraph as pg
from tests.emissions.test_emissions import Exponential
from tests.oracles.models import FAMILIES, adjacency, family_graph, random_graph
from tests.oracles.reference import for_all_nodes, forward_backward

families = pytest.mark.parametrize("family", FAMILIES)
QUICK = {"max_iter": 3, "n_steps": 4, "n_draws": 3}


def quick(graph, n_states=2, n_layers=2, **settings):
    return pg.VariationalHMM4G(n_states, n_layers, **QUICK | settings).fit(graph)


def drawn(model, graph, layer=-1):
    """A layer's Pyro model, and a value for each site."""
    torch.manual_seed(0)
    layer_model, guide = model.pyro_layer(graph, layer)
    return layer_model, {site: values[0] for site, values in guide.sample(1).items()}


def likelihood_of(layer_model, names, minibatch=None):
    def function(*values):
        sites = dict(zip(names, values, strict=True))
        return layer_model.likelihood(sites["transition"].log(), layer_model.emission(sites), minibatch)

    return function


def gradients(layer_model, sites, minibatch=None):
    leaves = [value.clone().requires_grad_() for value in sites.values()]
    total = likelihood_of(layer_model, sites, minibatch)(*leaves)
    return total.detach(), *torch.autograd.grad(total, leaves, materialize_grads=True)


@families
def test_gradcheck_with_missing_values_and_absent_nodes(family):
    graph = family_graph(family, 8, 5)
    layer_model, sites = drawn(quick(graph, dtype="float64", concentration=5, coupling=50, **FAMILIES[family]), graph)
    assert torch.autograd.gradcheck(likelihood_of(layer_model, sites), [v.requires_grad_() for v in sites.values()])


@families
def test_gradients_agree_across_kernels(device, family, monkeypatch):
    graph = family_graph(family, 5, 40)
    model = quick(graph, n_steps=1, max_iter=1, n_draws=1, device=device, **FAMILIES[family])
    ours = gradients(*drawn(model, graph), torch.tensor([1]))
    monkeypatch.undo()
    for first, second in zip(
        ours, gradients(*drawn(model.set_params(device="cpu"), graph), torch.tensor([1])), strict=True
    ):
        assert_allclose(first, second, rtol=1e-3, atol=1e-3)


def test_value_and_gradient_equal_discrete_hmm():
    graph = random_graph(30, 6, ragged=False)
    likelihood = quick(graph, 3, 1, dtype="float64").pyro_layer(graph)[0].likelihood
    torch.manual_seed(0)
    leaves = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(3,), (3, 3), (3, 2), (3, 2)]]
    before, logits, mean, log_variance = leaves
    # DiscreteHMM moves once before the first emission.
    rows = torch.cat([logits.softmax(1), before.softmax(0)[None] @ logits.softmax(1)])
    ours = likelihood(rows.log()[None], {"mean": mean, "variance": log_variance.exp()})
    x = torch.tensor(graph.x)
    centre, spread = x.mean((0, 1)), x.std((0, 1), correction=0)
    states = dist.Normal(mean * spread + centre, (log_variance / 2).exp() * spread).to_event(1)
    theirs = dist.DiscreteHMM(before, logits, states).log_prob(x.transpose(0, 1)).sum()
    assert_allclose(ours.item(), theirs.item(), rtol=1e-12)
    for first, second in zip(*(torch.autograd.grad(total, leaves) for total in (ours, theirs)), strict=True):
        assert_allclose(first, second, atol=1e-9)


@pytest.mark.parametrize("log_odds", [-20, -40])
def test_gradients_on_sticky_chains_in_float32(device, log_odds):
    x = np.repeat([-1.0, 1, -1], 12)[:, None] + 0.05 * np.random.default_rng(0).normal(size=(36, 3))
    graph = pg.TemporalGraph(x)
    likelihood = quick(graph, 2, 1, n_steps=1, max_iter=1, device=device).pyro_layer(graph)[0].likelihood
    logits = torch.tensor([[0, log_odds], [log_odds, 0], [0, 0]], dtype=torch.float64, requires_grad=True)
    mean, variance = torch.tensor([[-0.7], [1.4]]).double().requires_grad_(), torch.full((2, 1), 0.1).double()
    ours = likelihood(logits.log_softmax(1)[None], {"mean": mean, "variance": variance})
    evidence = dist.Normal(mean[:, 0], 0.1**0.5).log_prob(torch.tensor(stats.zscore(x, None))[..., None])
    forward = logits.log_softmax(1)[2] + evidence[0]
    for step in evidence[1:]:
        forward = (forward[..., None] + logits.log_softmax(1)[:2]).logsumexp(1) + step
    exact = torch.autograd.grad(forward.logsumexp(1).sum(), [logits, mean])
    assert exact[0][0, 1] > 2.9  # each node does switch
    for first, second in zip(torch.autograd.grad(ours, [logits, mean]), exact, strict=True):
        assert_allclose(first, second, rtol=1e-4, atol=1e-3)


@families
def test_the_minibatch_elbo_is_unbiased(family):
    graphs = [family_graph(family, 9, 70), family_graph(family, 4, 40, seed=1)]
    layer_model, guide = quick(graphs, dtype="float64", **FAMILIES[family]).pyro_layer(graphs)

    def loss_and_gradient(minibatch):
        torch.manual_seed(0)
        loss = Trace_ELBO().differentiable_loss(layer_model, guide, minibatch)
        return torch.cat([loss[None], *map(torch.flatten, torch.autograd.grad(loss, guide.parameters()))]).detach()

    pairs = list(itertools.combinations(range(4), 2))
    estimates = torch.stack([loss_and_gradient(torch.tensor(pair)) for pair in pairs])
    assert estimates[:, 0].std() > 1
    assert_allclose(estimates.mean(0), loss_and_gradient(None), rtol=1e-8, atol=1e-8)
    rng = np.random.default_rng(0)
    chosen = [pairs.index(tuple(layer_model.likelihood.minibatch(64, rng).tolist())) for _ in range(600)]
    assert stats.chisquare(np.bincount(chosen)).pvalue > 0.01


def one_state(x, **settings):
    model = pg.VariationalHMM4G(1, 1, dtype="float64", **settings).fit(pg.TemporalGraph(x))
    return model, model.posterior_draws(4000)


def assert_follows(draws, distribution):
    assert stats.kstest(draws.ravel(), distribution.cdf).pvalue > 0.001


def test_one_gaussian_state_gives_the_conjugate_posterior_and_evidence():
    x = np.random.default_rng(0).normal(5, 2, (4, 3))
    model, draws = one_state(x, prior_strength=4, prior_variance=0.5)
    shape, rate, weight = 2 + 12 / 2, 1 + 12 / 2, 0.5 + 12  # standardised values have mean 0 and variance 1
    assert_follows(draws["variance"], stats.invgamma(shape, scale=rate * x.var()))
    assert_follows(draws["mean"], stats.t(2 * shape, x.mean(), np.sqrt(rate / shape / weight) * x.std()))
    evidence = stats.multivariate_t(np.full(12, x.mean()), (np.eye(12) + 2) * x.var() / 2, df=4).logpdf(x.ravel())
    assert_allclose(np.mean(model.history_[0][-20:]) * 12, evidence, atol=0.01)


def test_one_full_gaussian_state_gives_the_inverse_wishart():
    x = np.random.default_rng(0).normal(size=(5, 3, 3)) @ [[1, 0.5, 0], [0, 1, 2], [0, 0, 1]]
    model, draws = one_state(x, emission="full_gaussian", prior_strength=4, prior_variance=0.5)
    rows = x.reshape(15, 3)
    scatter = 2 * np.diag(rows.var(0)) + 15 * np.cov(rows.T, bias=True)
    exact = stats.invwishart(4 + 2 + 15, scatter).rvs(4000, random_state=0)
    for cell in [(0, 0), (0, 2), (1, 2), (2, 2)]:
        assert stats.ks_2samp(draws["covariance"][:, 0, *cell], exact[:, *cell]).pvalue > 0.001
    assert_allclose(model.emission_[0]["mean"][0], rows.mean(0), atol=0.06)


def test_one_discrete_state_gives_the_conjugate_posterior():
    x = np.array([[0, 1, 1, 1, 0, 1, np.nan, 1]])
    assert_follows(one_state(x, emission="bernoulli")[1]["probability"], stats.beta(5.5, 2.5))
    assert_follows(one_state(4 * x, emission="categorical")[1]["probability"][..., 1], stats.beta(5.5, 2.5))
    assert_follows(one_state(3 * x, emission="poisson")[1]["rate"], stats.gamma(16, scale=1 / (7 + 7 / 16)))


def two_regimes(n_steps, n_nodes):
    rng = np.random.default_rng(0)
    return 3 * ((rng.random((n_steps, n_nodes)) < 0.15).cumsum(0) % 2) + rng.normal(size=(n_steps, n_nodes))


def test_posterior_means_agree_with_nuts():
    graph = pg.TemporalGraph(two_regimes(25, 6))
    layer_model, guide = pg.VariationalHMM4G(2, 1, n_steps=400, dtype="float64").fit(graph).pyro_layer(graph)
    torch.manual_seed(0)
    ours = guide.sample(4000)
    start = init_to_value(values={site: draws.mean(0) for site, draws in ours.items()})
    chain = MCMC(NUTS(layer_model, init_strategy=start, max_tree_depth=4), 400, 100, disable_progbar=True)
    chain.run()
    for site, draws in chain.get_samples().items():
        assert ((ours[site].mean(0) - draws.mean(0)).abs() < 0.3 * draws.std(0)).all()
        assert_allclose(ours[site].std(0) / draws.std(0), 0.9, atol=0.3)


def test_results_average_over_the_saved_draws():
    graph = random_graph(10, 5, 1)
    model = quick(graph, 3, dtype="float64")
    matrices, context = adjacency(graph, True), np.ones((10, 5, 1))
    for depth, layer in enumerate(model._stack.layers):
        passes = []
        for draw in map(model._parameters, layer.draws):
            evidence = np.nan_to_num(stats.norm.logpdf(graph.x, draw["mean"][:, 0], np.sqrt(draw["variance"][:, 0])))
            passes.append(
                for_all_nodes(forward_backward, draw["initial"], draw["transition"], context, evidence, graph.present)
            )
        filtered, scores = np.mean([item.filtered for item in passes], 0), model.score_samples(graph, depth)
        seen = ~np.isnan(scores)
        assert_allclose(model.filter(graph, depth), filtered, atol=1e-9)
        assert_allclose(model.smooth(graph, depth), np.mean([item.smoothed for item in passes], 0), atol=1e-9)
        assert_allclose(scores[seen], special.logsumexp([item.log_density for item in passes], 0, 1 / 3)[seen])
        total = matrices.sum(2, keepdims=True)
        context = np.roll(np.concatenate([matrices @ filtered / np.where(total > 0, total, 1), total == 0], 2), 1, 0)
        context[0] = [0, 0, 0, 1]


def test_scores_are_normalised_and_predictions_are_their_means():
    edges, histories = [[0, 1], [1, 0]], np.array(list(itertools.product([0.0, 1], repeat=6))).reshape(-1, 3, 2)
    model = quick(pg.TemporalGraph(histories[::5].reshape(-1, 2), edges), emission="bernoulli")
    graphs = [pg.TemporalGraph(x, edges) for x in histories]
    scores = np.array(model.score_samples(graphs))
    assert_allclose(np.exp(scores.sum((1, 2))).sum(), 1, atol=1e-5)
    chance_of_one = np.where(histories == 1, np.exp(scores), 1 - np.exp(scores))
    assert_allclose(np.array(model.predict(graphs))[:, :-1, :, 0], chance_of_one[:, 1:], atol=1e-5)
    forecast = model.forecast(graphs[9], 2, n_samples=30_000)
    assert_allclose(forecast.samples.mean(0), forecast.mean, atol=0.01)


@families
def test_every_method_survives_saving_and_streams_equal_the_batch(family, tmp_path):
    graph = family_graph(family)
    model = quick(graph, **FAMILIES[family])
    model.save(tmp_path / "model")
    model.stream(graph[:-1]).save(tmp_path / "stream")
    loaded = pg.load(tmp_path / "model")
    assert (type(loaded), loaded.get_params(), loaded.history_) == (type(model), model.get_params(), model.history_)

    def results(model):
        yield from (model.transform(graph), model.predict(graph), model.decode(graph), model.impute(graph))
        yield from (model.forecast(graph, 2, n_samples=7).samples, model.sample(None, 2, 3).x, model.crps(graph))
        yield model.anomalies(graph).select_dtypes("number")
        yield from (model.posterior_draws(5)["transition"], *gradients(*drawn(model, graph)))

    for first, second in zip(results(model), results(loaded), strict=True):
        assert_array_equal(first, second)
    step = pg.load(tmp_path / "stream").update(
        graph.x[-1], graph.edges[-1], weights=graph.weights[-1], present=graph.present[-1]
    )
    assert_allclose(step.log_likelihood, model.score_samples(graph)[-1], atol=1e-4)


def test_models_share_nothing_and_leave_global_state_alone():
    graph = random_graph()

    def state():
        numpy_state = np.random.get_state()[1].tolist()  # noqa: NPY002
        return torch.get_rng_state().tolist(), numpy_state, random.getstate(), list(pyro.get_param_store())

    before, first = state(), quick(graph)
    scores = first.score_samples(graph)
    quick(random_graph(seed=1), random_state=5).credible_intervals()
    with torch.no_grad():
        for parameter in first.pyro_layer(graph)[1].parameters():
            parameter += 1
    assert state() == before
    torch.manual_seed(123)
    with pyro.poutine.trace() as outer, torch.no_grad():
        again = clone(first).fit(graph)
    assert not outer.trace.nodes
    for model in (first, again):
        assert_array_equal(model.score_samples(graph), scores)


def test_it_beats_em_on_a_short_series():
    graph = pg.TemporalGraph(two_regimes(200, 5))
    variational, em = (kind(8, 1).fit(graph[:12]) for kind in (pg.VariationalHMM4G, pg.HMM4G))
    assert variational.score(graph, 12) > em.score(graph, 12) + 0.1


def test_spare_states_are_shown():
    graph = pg.TemporalGraph(two_regimes(100, 20))
    usage = pg.VariationalHMM4G(5, 1, n_steps=50).fit(graph).state_usage(graph)
    assert usage["needed"].sum() == 2
    assert usage["share"].sum() == pytest.approx(1)
    assert usage.query("needed")["loss"].min() > 10 * usage.query("not needed")["loss"].max()


def test_an_emission_of_ones_own_keeps_its_em_estimate():
    graph = pg.TemporalGraph(np.random.default_rng(0).exponential(size=(20, 5)))
    em = pg.HMM4G(2, 1, max_iter=3, emission=Exponential).fit(graph)
    assert_allclose(quick(graph, 2, 1, emission=Exponential).emission_[0]["mean"], em.emission_[0]["mean"])


def with_prior(site, prior):
    class Adjusted(pg.VariationalHMM4G):
        def adjust_priors(self, priors, layer):
            return priors | {site: prior}

    return Adjusted(1, 1)


def test_a_changed_prior_moves_the_posterior():
    graph = pg.TemporalGraph(stats.zscore(two_regimes(5, 4), None))
    model = with_prior("precision", dist.Gamma(torch.tensor([[100.0]]), 10)).fit(graph)
    assert_allclose(model.emission_[0]["variance"], 20 / 109, rtol=0.1)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (pg.VariationalHMM4G(concentration=0), "concentration must be a number above"),
        (pg.VariationalHMM4G(prior_variance=float("nan")), "prior_variance must be"),
        (pg.VariationalHMM4G(coupling=-1), "coupling must be"),
        (pg.VariationalHMM4G(n_draws=0), "n_draws must be"),
        (with_prior("precision", 3), "prior of 'precision' must be a Pyro distribution"),
        (with_prior("precision", dist.Gamma(torch.ones(7), 1)), r"prior of 'precision' has shape \[7\], not \[1, 2\]"),
        (with_prior("precison", None), "must return the sites"),
        *((pg.VariationalHMM4G(3, learning_rate=rate), r"diverged.*Lower learning_rate") for rate in (30, 1e3, 1e9)),
    ],
)
def test_bad_priors_and_divergence_are_errors(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(random_graph())
    assert not hasattr(model, "history_")


@families
@pytest.mark.parametrize("x", [np.zeros((30, 4)), np.ones((1, 1)), np.eye(30, 4), np.ones((5, 2, 3))], ids=np.shape)
def test_degenerate_data_stays_finite(family, x):
    graph = pg.TemporalGraph(x, [[0], [0]])
    model = quick(graph, 4, n_steps=15, **FAMILIES[family])
    assert np.isfinite([model.score(graph), *model.history_[1], *model.predict(graph).ravel()]).all()
