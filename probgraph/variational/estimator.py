"""HMM4G with a posterior over its parameters."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from probgraph._core.devices import DTYPES
from probgraph._core.memory import require_memory
from probgraph._core.progress import Report
from probgraph._core.tensors import add_prefix, take_prefixed
from probgraph._core.typing import Array, Tensors
from probgraph._core.validation import check_integer, check_number, seeded_generator
from probgraph.data.graph import TemporalGraph
from probgraph.data.graph_lists import Graphs, require_unsharded
from probgraph.fitting.em import Fitted, LayerData
from probgraph.inference.chunking import device_for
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
    prior_class,
    transition_posterior,
    transition_priors,
)
from probgraph.variational.svi import Ascent, ascend, isolated

_MEAN_DRAWS = 1000  # from which the emission's posterior mean is estimated


@dataclass(eq=False, repr=False, kw_only=True)
class VariationalHMM4G(HMM4G, VariationalSettings):
    """HMM4G with a variational posterior over each layer's parameters, started from EM.

    Embeddings, scores and forecasts average over `n_draws` fixed draws from it. `initial_`, `transition_`,
    `emission_` and `decode` use its mean. The other settings are those of `HMM4G`.

    Parameters
    ----------
    concentration : float
        Of the Dirichlet prior, per entry, on transitions and on category probabilities.
    coupling : float
        How many observations' weight pulls each context's transitions towards the shared ones.
    prior_variance : float
        The expected variance of a Gaussian state, as a share of the data's.
    prior_strength : float
        How many observations that expectation is worth.
    n_steps : int
        Gradient steps per layer.
    batch_size : int
        Nodes per step, rounded up to a multiple of 32.
    learning_rate : float
        The first step size, in posterior standard deviations; it decays.
    n_draws : int
        Draws that results average over. Time grows in proportion.

    Attributes
    ----------
    history_ : list of lists of float
        Per layer, each step's estimate of the ELBO per observed node-step.

    Examples
    --------
    >>> model = pg.VariationalHMM4G(3, 1, n_steps=10).fit(pg.datasets.simulate_outbreak(8, 40))
    >>> low, high = model.credible_intervals(0.9)["mean"]
    >>> low.shape
    (3, 1)
    """

    _KIND = "VariationalHMM4G"

    def adjust_priors(self, priors: Priors, layer: int) -> Priors:
        """Override this to fit with other priors.

        Parameters
        ----------
        priors : dict
            Each sample site's prior; see `LayerModel`.
        layer : int
            The depth of the layer about to be fitted.

        Returns
        -------
        dict
            The priors to use, for the same sites.
        """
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

    def _training_place(self, graphs: list[TemporalGraph], bytes_each: int) -> tuple[torch.device, int]:
        """Minibatches are drawn from memory."""
        size = sum(graph.present.size for graph in require_unsharded(graphs, "VariationalHMM4G"))
        device = device_for(self.device, DTYPES[self.dtype], graphs, bytes_each)
        require_memory(size * bytes_each, "This fit", "HMM4G can fit it in blocks.", device)
        return device, size

    def _refine(self, fitted: Fitted, data: LayerData, rng: np.random.Generator, report: Report) -> Fitted:
        layer, ascent = fitted.layer, Ascent(self.n_steps, self.batch_size, self.learning_rate)
        beliefs = Beliefs(self.concentration, self.coupling, self.prior_variance, self.prior_strength)
        _, counts, statistics = data.expectations(layer)
        prior = prior_class(data.family)(data.family, beliefs, layer.n_states, {})
        guide = LayerGuide(transition_posterior(beliefs, counts) | prior.learn(layer.emission, statistics))
        with isolated(seeded_generator(0)):
            if (names := prior.emission(next(_each(guide.sample(1), 1))).keys()) != layer.emission.keys():
                raise ValueError(
                    f"{type(data.family).__name__} has the parameters {list(layer.emission)}, but its prior gives "
                    f"{list(names)}. Set its `prior` to None, or to an EmissionPrior of your own."
                )
        with isolated(rng):
            model = self._layer_model(prior, layer, data)
            history = ascend(model, guide, ascent, rng, lambda note: report(layer.depth, note))
            posterior = guide.posterior()
            draws = list(_draws(posterior, prior, layer.depth, self.n_draws))
            sites = LayerGuide({site: factor for site, factor in posterior.items() if "transition" not in site})
            emissions = [prior.emission(values) for values in _each(sites.sample(_MEAN_DRAWS), _MEAN_DRAWS)]
        mean = data.family.merge_states(emissions, lambda values: torch.stack(values).mean(0))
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
        family, has_sites = stack.preprocessor.family, any("transition" not in site for site in posterior)
        kind = prior_class(family) if has_sites else EmissionPrior
        prior = kind(family, beliefs, top.n_states, take_prefixed("constants.", top.posterior))
        return top, prior, posterior

    def pyro_layer(self, graphs: Graphs, layer: int = -1) -> tuple[LayerModel, LayerGuide]:
        """Take one layer out, to use it with Pyro directly.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            The data.
        layer : int
            The layer that answers; -1 is the last.

        Returns
        -------
        LayerModel, LayerGuide
            The layer's model on `graphs`, given the fitted layers below it; and a copy of its fitted guide.
        """
        (top, prior, posterior), batch = self._posterior(layer), self._batch(graphs)
        context, _ = self._up_to(layer).top_context(batch)
        data = LayerData.of(batch, top.depth, top.n_states, context)
        return self._layer_model(prior, top, data), LayerGuide(posterior)

    def posterior_draws(self, n_draws: int = 1000, layer: int = -1, random_state: int | None = 0) -> dict[str, Array]:
        """Draw a layer's parameters from their posterior.

        Parameters
        ----------
        n_draws : int
            How many.
        layer : int
            The layer that answers; -1 is the last.
        random_state : int or None
            Seed of the draws; None takes a fresh one.

        Returns
        -------
        dict of arrays of shape (n_draws, ...)
            `initial`, `transition` and the emission's parameters, in the units of the data. Those that have no prior
            have no posterior, and are left out.
        """
        top, prior, posterior = self._posterior(layer)
        with isolated(seeded_generator(random_state)):
            draws = _draws(posterior, prior, top.depth, check_integer("n_draws", n_draws, 1))
            named = [self._parameters(draw) for draw in draws]
        fixed = prior.family.stateless if prior.priors() else self._emission(top)
        return _Sampled({name: np.stack([draw[name] for draw in named]) for name in named[0] if name not in fixed})

    def credible_intervals(self, level: float = 0.9, layer: int = -1) -> dict[str, Array]:
        """Central intervals of the posterior.

        Parameters
        ----------
        level : float
            The probability inside each.
        layer : int
            The layer that answers; -1 is the last.

        Returns
        -------
        dict of arrays of shape (2, ...)
            The lower and upper ends, for each parameter of `posterior_draws`.
        """
        tail, draws = (1 - check_number("level", level, 0, 1)) / 2, self.posterior_draws(layer=layer)
        return _Sampled({name: np.quantile(values, [tail, 1 - tail], 0) for name, values in draws.items()})


class _Sampled(dict[str, Array]):
    def __missing__(self, name: str) -> Array:
        raise KeyError(
            f"Only {', '.join(self)} have a posterior, not {name}. The parameters of an emission of your own have one "
            "only if it names a `prior`."
        )


def _each(sites: Tensors, n_draws: int) -> Iterator[Tensors]:
    """The sites' values, one draw at a time."""
    return ({site: values[draw] for site, values in sites.items()} for draw in range(n_draws))


def _draws(posterior: Posterior, prior: EmissionPrior, depth: int, n_draws: int) -> Iterator[Layer]:
    for sites in _each(LayerGuide(posterior).sample(n_draws), n_draws):
        yield Layer(depth, sites["transition"].clamp(min=LEAST_PROBABILITY), prior.emission(sites))
