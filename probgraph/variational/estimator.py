"""HMM4G with a posterior over its parameters."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from probgraph._core.memory import require_memory
from probgraph._core.progress import Report
from probgraph._core.tensors import add_prefix, take_prefixed
from probgraph._core.typing import Array, Tensors
from probgraph._core.validation import check_integer, check_number, seeded_generator
from probgraph.data.graph import TemporalGraph
from probgraph.data.graph_lists import Graphs, require_unsharded
from probgraph.fitting.em import Fitted, LayerData
from probgraph.inference.chunking import working_bytes
from probgraph.inference.layer import Layer
from probgraph.kernels.contract import LEAST_PROBABILITY
from probgraph.models.hmm4g import HMM4G
from probgraph.models.settings import VariationalSettings
from probgraph.variational.guide import LayerGuide, Posterior
from probgraph.variational.layer_model import LayerModel
from probgraph.variational.likelihood import Likelihood
from probgraph.variational.priors import (
    Beliefs,
    EmissionPrior,
    Priors,
    emission_prior,
    transition_posterior,
    transition_priors,
)
from probgraph.variational.svi import Ascent, ascend, isolated

_MEAN_DRAWS = 1000  # from which the emission's posterior mean is estimated


@dataclass(eq=False, repr=False, kw_only=True)
class VariationalHMM4G(VariationalSettings, HMM4G):
    """HMM4G with a variational posterior over each layer's parameters, started from EM.

    Embeddings, scores and forecasts average over `n_draws` fixed draws from it. `initial_`, `transition_`,
    `emission_` and `decode` use its mean. The other settings are those of `HMM4G`.

    Parameters
    ----------
    concentration : of the Dirichlet prior, per entry, on transitions and on category probabilities.
    coupling : how many observations' weight pulls each context's transitions towards the shared ones.
    prior_variance : the expected variance of a Gaussian state, as a share of the data's.
    prior_strength : how many observations that expectation is worth.
    n_steps : gradient steps per layer.
    batch_size : nodes per step, rounded up to a multiple of 32.
    learning_rate : the first step size, in posterior standard deviations; it decays.
    n_draws : draws that results average over. Time grows in proportion.

    Attributes
    ----------
    history_ : per layer, each step's estimate of the ELBO per observed node-step.
    """

    _KIND = "VariationalHMM4G"

    def adjust_priors(self, priors: Priors, layer: int) -> Priors:
        """Override this to fit with other priors; see `LayerModel`."""
        return priors

    def _check_settings(self) -> None:
        super()._check_settings()
        # With less, draws from the prior underflow or have no mean.
        for name, least in zip(Beliefs._fields, (0.01, 0.01, 0, 2), strict=True):
            check_number(name, getattr(self, name), least)
        check_number("learning_rate", self.learning_rate, 0)
        for name in ("n_steps", "batch_size", "n_draws"):
            check_integer(name, getattr(self, name), 1)

    def _layer_model(self, prior: EmissionPrior, layer: Layer, data: LayerData) -> LayerModel:
        priors = transition_priors(prior.beliefs, layer.transition.shape) | prior.priors()
        adjusted = self.adjust_priors(dict(priors), layer.depth)
        if adjusted.keys() != priors.keys():
            raise ValueError(f"adjust_priors must return the sites {list(priors)}, not {list(adjusted)}.")
        return LayerModel(adjusted, prior.emission, Likelihood(data))

    def _steps_per_layer(self) -> int:
        return self.max_iter + self.n_steps

    def _training_room(self, graphs: list[TemporalGraph], device: torch.device, n_regressors: int) -> int:
        """Minibatches are drawn from memory."""
        size = sum(graph.present.size for graph in require_unsharded(graphs, "VariationalHMM4G"))
        bytes_each = working_bytes(graphs[0].n_features, self.n_states, n_regressors)
        require_memory(size * bytes_each, "This fit", "HMM4G can fit it in blocks.")
        return size

    def _refine(self, fitted: Fitted, data: LayerData, rng: np.random.Generator, report: Report) -> Fitted:
        layer, ascent = fitted.layer, Ascent(self.n_steps, self.batch_size, self.learning_rate)
        beliefs = Beliefs(self.concentration, self.coupling, self.prior_variance, self.prior_strength)
        _, counts, statistics = data.expectations(layer.to(data.device))
        prior = emission_prior(data.family, beliefs, layer.n_states, {})
        guide = LayerGuide(transition_posterior(beliefs, counts.cpu()) | prior.learn(layer.emission, statistics.cpu()))
        with isolated(rng):
            model = self._layer_model(prior, layer, data)
            history = ascend(model, guide, ascent, rng, lambda note: report(layer.depth, note))
            posterior = guide.posterior()
            draws = list(_draws(posterior, prior, layer.depth, self.n_draws))
            sites = LayerGuide({site: factor for site, factor in posterior.items() if "transition" not in site})
            emissions = [prior.emission(values) for values in _each(sites.sample(_MEAN_DRAWS), _MEAN_DRAWS)]
        mean = {
            name: value if name in data.family.stateless else torch.stack([item[name] for item in emissions]).mean(0)
            for name, value in emissions[0].items()
        }
        counts = posterior["transition"]["concentration"]
        record = add_prefix("constants.", prior.constants)
        for site, factor in posterior.items():
            record |= add_prefix(f"sites.{site}.", factor)
        transition = (counts / counts.sum(2, keepdim=True)).clamp(min=LEAST_PROBABILITY)
        return Fitted(Layer(layer.depth, transition, mean, draws, record), history, "max_iter")

    def _posterior(self, layer: int) -> tuple[Layer, EmissionPrior, Posterior]:
        stack = self._up_to(layer)
        top, beliefs = stack.layers[-1], Beliefs(*(self._fitted_with[name] for name in Beliefs._fields))
        posterior: Posterior = {}
        for name, value in take_prefixed("sites.", top.posterior).items():
            site, key = name.split(".")
            posterior.setdefault(site, {})[key] = value
        prior = emission_prior(
            stack.preprocessor.family, beliefs, top.n_states, take_prefixed("constants.", top.posterior)
        )
        return top, prior, posterior

    def pyro_layer(self, graphs: Graphs, layer: int = -1) -> tuple[LayerModel, LayerGuide]:
        """A layer's Pyro model on `graphs`, given the fitted layers below it, and a copy of its fitted guide."""
        (top, prior, posterior), batch = self._posterior(layer), self._batch(graphs)
        data = LayerData.of(batch, top.depth, top.n_states, self._up_to(layer).context(batch))
        return self._layer_model(prior, top, data), LayerGuide(posterior)

    def posterior_draws(self, n_draws: int = 1000, layer: int = -1, random_state: int | None = 0) -> dict[str, Array]:
        """A layer's `initial`, `transition` and emission parameters, each [n_draws, ...], in the units of the data."""
        top, prior, posterior = self._posterior(layer)
        with isolated(seeded_generator(random_state)):
            draws = _draws(posterior, prior, top.depth, check_integer("n_draws", n_draws, 1))
            named = [self._parameters(draw) for draw in draws]
        return {
            name: np.stack([draw[name] for draw in named]) for name in named[0] if name not in prior.family.stateless
        }

    def credible_intervals(self, level: float = 0.9, layer: int = -1) -> dict[str, Array]:
        """For each parameter of `posterior_draws`, the ends [2, ...] of its central interval."""
        tail = (1 - check_number("level", level, 0, 1)) / 2
        return {
            name: np.quantile(draws, [tail, 1 - tail], 0) for name, draws in self.posterior_draws(layer=layer).items()
        }


def _each(sites: Tensors, n_draws: int) -> Iterator[Tensors]:
    return ({site: values[draw] for site, values in sites.items()} for draw in range(n_draws))


def _draws(posterior: Posterior, prior: EmissionPrior, depth: int, n_draws: int) -> Iterator[Layer]:
    for sites in _each(LayerGuide(posterior).sample(n_draws), n_draws):
        yield Layer(depth, sites["transition"].clamp(min=LEAST_PROBABILITY), prior.emission(sites))
