"""Bernoulli emissions, with independent features."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from probgraph._core.tensors import is_observed
from probgraph._core.typing import Tensors
from probgraph.emissions.base import Emission, weighted_sums
from probgraph.emissions.kmeans import cluster


@dataclass(frozen=True)
class Bernoulli(Emission):
    """Independent features that are 0 or 1, with the parameter `probability` [C, F] of a 1.

    Parameters
    ----------
    pseudocount : float
        The prior count of either value.
    """

    pseudocount: float
    discrete = True
    prior = "beta"

    def invalid(self, parameters: Tensors | None, x: Tensor) -> tuple[Tensor, str]:
        return (x != 0) & (x != 1) & (is_observed(x)), "this emission takes 0 and 1 only"

    def start(self, sample: Tensor, n_states: int, rng: np.random.Generator) -> Tensors:
        centres, _ = cluster(sample, n_states, rng)
        return {"probability": centres / 2 + torch.tensor(rng.uniform(0.1, 0.4, centres.shape))}

    def log_density(self, parameters: Tensors, x: Tensor, **inputs: Tensor) -> Tensor:
        return torch.where(x[:, None] == 1, parameters["probability"], 1 - parameters["probability"]).log()

    def statistics(self, parameters: Tensors, x: Tensor, weights: Tensor, **inputs: Tensor) -> Tensor:
        return weighted_sums(x, weights)

    def update(self, parameters: Tensors, statistics: Tensor) -> Tensors:
        mass, ones = statistics
        return {"probability": ((ones + self.pseudocount) / (mass + 2 * self.pseudocount)).clamp(max=1 - 1e-15)}

    def log_prior(self, parameters: Tensors) -> Tensor:
        return self.pseudocount * (parameters["probability"] * (1 - parameters["probability"])).log().sum()

    def mean(self, parameters: Tensors, **inputs: Tensor) -> Tensor:
        return parameters["probability"]

    def cdf(self, parameters: Tensors, x: Tensor, **inputs: Tensor) -> Tensor:
        return (x[:, None] >= 0) * (1 - parameters["probability"] * (x[:, None] < 1))

    def sample(self, parameters: Tensors, states: Tensor, generator: torch.Generator, **inputs: Tensor) -> Tensor:
        return torch.bernoulli(parameters["probability"][states], generator=generator)
