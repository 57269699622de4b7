"""One layer as a Pyro model."""

from collections.abc import Callable
from dataclasses import dataclass

import pyro
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Tensor

from probgraph._core.typing import Tensors
from probgraph.variational.likelihood import Likelihood
from probgraph.variational.priors import Priors


@dataclass
class LayerModel:
    """Samples each site of `priors`, then adds the likelihood with the states summed out.

    `priors` maps each site to a Pyro distribution of the site's full shape, or to a function from the earlier
    sites' values to one. Replace an entry to change a prior. Values are float64 and on the CPU, wherever the data is.
    """

    priors: Priors
    emission: Callable[[Tensors], Tensors]  # the family's parameters from the sites' values
    likelihood: Likelihood

    def __call__(self, minibatch: Tensor | None = None) -> None:
        sites: Tensors = {}
        for site, given in self.priors.items():
            prior = given if isinstance(given, TorchDistributionMixin) or not callable(given) else given(sites)
            if not isinstance(prior, TorchDistributionMixin):
                raise ValueError(f"The prior of {site!r} must be a Pyro distribution, not {type(prior).__name__}.")
            sites[site] = pyro.sample(site, prior.to_event())
            if sites[site].shape != prior.shape():
                raise ValueError(
                    f"The prior of {site!r} has shape {list(prior.shape())}, not {list(sites[site].shape)}."
                )
        pyro.factor("data", self.likelihood(sites["transition"].log(), self.emission(sites), minibatch))
