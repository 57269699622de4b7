"""Poisson emissions, with independent features."""

import numpy as np
import torch
from torch import Tensor

from probgraph._core.typing import Tensors
from probgraph.emissions.base import UNUSED, Emission, weighted_sums
from probgraph.emissions.kmeans import cluster

_MIN_RATE = 1e-6  # so that a count after nothing but zeros is unlikely, not impossible


class Poisson(Emission):
    """Independent counts, with the parameter `rate` [C, F]."""

    discrete = True
    prior = "gamma"

    def start(self, sample: Tensor, n_states: int, rng: np.random.Generator) -> Tensors:
        # Square roots of counts are equally noisy at every rate.
        centres, within = cluster(sample.sqrt(), n_states, rng)
        return {"rate": centres.square() + within + 0.1}

    def log_density(self, parameters: Tensors, x: Tensor, **inputs: Tensor) -> Tensor:
        x = x.nan_to_num(0)  # a NaN would reach the gradient
        return x[:, None] * parameters["rate"].log() - parameters["rate"] - (x + 1).lgamma()[:, None]

    def statistics(self, parameters: Tensors, x: Tensor, weights: Tensor, **inputs: Tensor) -> Tensor:
        return weighted_sums(x, weights)

    def update(self, parameters: Tensors, statistics: Tensor) -> Tensors:
        mass, total = statistics
        return {"rate": torch.where(mass > UNUSED, total / mass, parameters["rate"]).clamp(min=_MIN_RATE)}

    def mean(self, parameters: Tensors, **inputs: Tensor) -> Tensor:
        return parameters["rate"]

    def cdf(self, parameters: Tensors, x: Tensor, **inputs: Tensor) -> Tensor:
        # The gamma function is slow, and counts repeat.
        columns = []
        for values, rate in zip(x.T.floor().nan_to_num(0), parameters["rate"].T, strict=True):
            distinct, index = values.unique(return_inverse=True)
            columns.append(torch.special.gammaincc((distinct[:, None] + 1).clamp(min=0), rate)[index])
        return torch.stack(columns, 2)

    def sample(self, parameters: Tensors, states: Tensor, generator: torch.Generator, **inputs: Tensor) -> Tensor:
        return torch.poisson(parameters["rate"][states], generator)
