"""A family of the user's own can do all that a built-in one does."""

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats

import probgraph as pg
from probgraph.emissions import Autoregressive, Bernoulli, Categorical, Counts, FullGaussian, Gaussian, Poisson, Tracked
from tests.emissions.test_emissions import Exponential
from tests.oracles.models import family_graph, random_graph

BUILT_IN = {
    "gaussian": (Gaussian, [1e-6], {}),
    "full_gaussian": (FullGaussian, [1e-6], {}),
    "autoregressive": (Autoregressive, [1e-6, 100], {"season": 5}),
    "tracked": (Tracked, [1e-6, 100], {"lags": 1}),
    "counts": (Counts, [1e-6, 100, 0, 2], {"lags": 1}),
    "poisson": (Poisson, [], {}),
    "bernoulli": (Bernoulli, [0.1], {}),
    "categorical": (Categorical, [0.1], {}),
}


@pytest.mark.parametrize("name", BUILT_IN)
def test_an_empty_subclass_equals_its_parent_and_keeps_its_kernel_and_prior(name, tmp_path):
    parent, arguments, settings = BUILT_IN[name]
    graph, own = family_graph(name), type("Own", (parent,), {})(*arguments)
    first, second = (
        pg.VariationalHMM4G(2, 1, max_iter=3, n_steps=3, n_draws=2, emission=emission, **settings).fit(graph)
        for emission in ("gaussian" if name in ("autoregressive", "tracked") else name, own)
    )
    assert type(second._batch(graph).evidence) is type(first._batch(graph).evidence)
    second.save(tmp_path / "model")
    expected, actual = first.posterior_draws(5), pg.load(tmp_path / "model", emission=own).posterior_draws(5)
    assert actual.keys() == expected.keys()
    for key, draws in actual.items():
        assert_allclose(draws, expected[key], rtol=1e-12)
        assert draws.std(0).max() > 0


class Wider:
    def deviation(self, parameters):
        return 3 * parameters["variance"].sqrt()


def test_a_changed_density_is_not_evaluated_by_the_parents_kernel():
    graph = random_graph(ragged=False)
    model = pg.HMM4G(1, 1, emission=type("Own", (Wider, Gaussian), {})(1e-6)).fit(graph)
    mean, variance = model.emission_[0]["mean"], model.emission_[0]["variance"]
    assert_allclose(model.score_samples(graph), stats.norm.logpdf(graph.x, mean, 3 * variance**0.5).sum(2), rtol=1e-5)


class WithExtra(Poisson):
    def start(self, sample, n_states, rng):
        return super().start(sample, n_states, rng) | {"extra": torch.zeros(n_states)}

    def update(self, parameters, statistics):
        return parameters | super().update(parameters, statistics)


def test_parameters_without_a_prior_have_no_intervals_and_a_prior_that_does_not_fit_is_refused():
    graph, settings = family_graph("poisson"), {"n_states": 2, "n_layers": 1, "n_steps": 3}
    intervals = pg.VariationalHMM4G(**settings, emission=WithExtra).fit(graph).credible_intervals()
    assert list(intervals) == ["initial", "transition"]
    with pytest.raises(KeyError, match=r"not rate.*`prior`"):
        intervals["rate"]
    with pytest.raises(ValueError, match=r"Own has the parameters \['rate', 'extra'\], but its prior"):
        pg.VariationalHMM4G(**settings, emission=type("Own", (WithExtra,), {"prior": "gamma"})).fit(graph)


class RatePrior(pg.variational.EmissionPrior):
    def learn(self, parameters, statistics):
        return {"rate": {"shape": 2 + statistics[0], "rate": 1 + statistics[1]}}

    def priors(self):
        return {"rate": dist.Gamma(torch.full((self.n_states, 1), 2.0, dtype=torch.float64), 1)}

    def emission(self, sites):
        return {"mean": 1 / sites["rate"]}


def test_a_prior_of_ones_own_gives_the_conjugate_posterior():
    x = np.random.default_rng(0).exponential(3, (10, 5))
    family = type("Own", (Exponential,), {"prior": RatePrior})
    intervals = pg.VariationalHMM4G(1, 1, n_steps=30, emission=family).fit(pg.TemporalGraph(x)).credible_intervals()
    assert_allclose(intervals["mean"].ravel(), stats.invgamma(52, scale=1 + x.sum()).ppf([0.05, 0.95]), rtol=0.04)


class Colours(pg.Emission):
    """Three categories, with parameters named and laid out unlike the built-in family's."""

    unordered = True

    def start(self, sample, n_states, rng):
        return {"logits": torch.tensor(rng.dirichlet([1, 1, 1], n_states)).log()}

    def log_density(self, parameters, x):
        return parameters["logits"].T[x[:, 0].nan_to_num(0).long(), :, None]

    def statistics(self, parameters, x, weights):
        return weights.T @ (x == torch.arange(3)).double()

    def update(self, parameters, statistics):
        return {"logits": (statistics + 0.1).log().log_softmax(1)}


class NamedColours(Colours):
    def categories(self, parameters):
        return torch.arange(3, dtype=torch.float64)[None]


def test_an_unordered_family_finds_rare_categories_and_fills_gaps():
    x = np.random.default_rng(0).choice(3, (40, 10), p=[0.1, 0.7, 0.2]).astype(float)
    x[5] = np.nan
    graph = pg.TemporalGraph(x)
    model = pg.HMM4G(1, 1, emission=NamedColours).fit(graph)
    rare, _, middling = np.exp(model.emission_[0]["logits"][0])
    expected = np.array([rare, 1, rare + middling])[x[~np.isnan(x)].astype(int)]
    assert_allclose(model.anomalies(graph)["tail_probability"][:10], expected[:10], rtol=1e-6)
    assert (model.impute(graph)[5] == 1).all()
    with pytest.raises(NotImplementedError, match=r"Colours must define categories\(\)"):
        pg.HMM4G(1, 1, emission=Colours).fit(graph).anomalies(graph)


class Regression(pg.Emission):
    """One feature with unit variance, whose mean is linear in the regressors."""

    def with_regressors(self, names):
        self.size = len(names)
        return self

    def start(self, sample, n_states, rng):
        return {"slopes": torch.tensor(rng.normal(size=(n_states, self.size)))}

    def mean(self, parameters, regressors, stretch):
        return (regressors @ parameters["slopes"].T).mT

    def log_density(self, parameters, x, **inputs):
        return torch.distributions.Normal(self.mean(parameters, **inputs), 1).log_prob(x.nan_to_num(0)[:, None])

    def statistics(self, parameters, x, weights, regressors, stretch):
        columns = torch.cat([regressors[:, 0], x], 1)
        return torch.einsum("mc,mi,mj->cij", weights, columns, columns)

    def update(self, parameters, statistics):
        return {"slopes": torch.linalg.solve(statistics[:, :-1, :-1], statistics[:, :-1, -1])}

    def sample(self, parameters, states, generator, **inputs):
        return torch.normal(self.mean(parameters, **inputs)[torch.arange(len(states)), states], 1, generator=generator)


def test_any_family_can_take_a_season(tmp_path):
    angles = 2 * np.pi * np.arange(64) / 4.5
    x = 3 * np.sin(angles)[:, None] + np.random.default_rng(0).normal(size=(64, 20))
    design = np.column_stack([np.ones(64), *(wave(k * angles) for wave in (np.sin, np.cos) for k in (1, 2))])
    fitted = design @ np.linalg.lstsq(design[:60], x[:60].mean(1))[0]
    graph = pg.TemporalGraph(x[:60])
    pg.HMM4G(1, 1, season=4.5, emission=Regression, max_gigabytes=1e-4).fit(graph).save(tmp_path / "model")
    model = pg.load(tmp_path / "model", emission=Regression)
    assert_allclose(model.predict(graph)[:, 0, 0], fitted[1:61], atol=1e-5)
    assert_allclose(model.forecast(graph, 4).mean[:, 0, 0], fitted[60:], atol=1e-5)
    z = x[:60] - fitted[:60, None]
    exact = z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5
    assert model.crps(graph) == pytest.approx(exact.mean(), rel=0.01)
    with pytest.raises(ValueError, match=r"defines with_regressors.*Bernoulli does not"):
        pg.HMM4G(emission="bernoulli", lags=1).fit(graph)
