"""Gaussian emissions with independent features."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from probgraph._core.tensors import is_observed
from probgraph._core.typing import Tensors
from probgraph.emissions.base import UNUSED, Emission
from probgraph.emissions.kmeans import cluster
from probgraph.emissions.scores import gaussian_log_density, gaussian_mixture_crps, normal_cdf
from probgraph.preprocessing.roots import Root


def scale_and_peak(variance: Tensor) -> tuple[Tensor, Tensor]:
    """With these, the log-density is peak - (scale * (x - mean))**2."""
    scale = (2 * variance).rsqrt()
    return scale, scale.log() - math.log(math.pi) / 2


@dataclass(frozen=True)
class Gaussian(Emission):
    """Independent Gaussian features, with the parameters `mean` and `variance`, both [C, F].

    Parameters
    ----------
    min_variance : float
        The floor of a variance, as a share of the feature's variance in training.
    """

    min_variance: float
    standardised = True
    fused_as: ClassVar[str | None] = "quadratic"
    prior: ClassVar[str | type | None] = "normal_gamma"
    has_latent: ClassVar[bool | None] = True

    @property
    def link(self) -> Root:
        """From values to the Gaussian behind them."""
        return Root(1, ())

    def start(self, sample: Tensor, n_states: int, rng: np.random.Generator) -> Tensors:
        centres, within = cluster(sample, n_states, rng)
        # Wider than the clusters, so that EM can still move them; not so wide that they merge.
        return {"mean": centres, "variance": (within + 1 / n_states).clamp(min=self.min_variance).repeat(n_states, 1)}

    def mean(self, parameters: Tensors, **inputs: Tensor) -> Tensor:
        return parameters["mean"]

    def location(self, parameters: Tensors, **inputs: Tensor) -> Tensor:
        """[C, F], or [M, C, F] with inputs: each state's means of the Gaussian behind the values."""
        return self.mean(parameters, **inputs)

    def deviation(self, parameters: Tensors, **inputs: Tensor) -> Tensor:
        """[C, F], or [M, C, F] with inputs: each state's standard deviations."""
        return parameters["variance"].sqrt()

    def log_density(self, parameters: Tensors, x: Tensor, **inputs: Tensor) -> Tensor:
        error = x.nan_to_num(0)[:, None] - self.mean(parameters, **inputs)  # a NaN would reach the gradient
        return gaussian_log_density(error, self.deviation(parameters, **inputs))

    def statistics(self, parameters: Tensors, x: Tensor, weights: Tensor, **inputs: Tensor) -> Tensor:
        """[F, C, 3]: the weighted sums of 1, x - mean and its square, as the kernels sum them."""
        error = x.T[..., None] - parameters["mean"].T[:, None]
        return torch.stack([(weights * term).nansum(1) for term in (is_observed(error), error, error**2)], 2)

    def kernel_table(self, parameters: Tensors) -> Tensor:
        """[F, C, 3]: the density in the kernels' QUADRATIC form."""
        return torch.stack([parameters["mean"], *scale_and_peak(parameters["variance"])], 2).transpose(0, 1)

    def update(self, parameters: Tensors, statistics: Tensor) -> Tensors:
        mass, first, second = statistics.permute(2, 1, 0)
        used = mass > UNUSED
        shift = torch.where(used, first / mass, 0)
        variance = torch.where(used, second / mass - shift.square(), parameters["variance"])
        return {"mean": parameters["mean"] + shift, "variance": variance.clamp(min=self.min_variance)}

    def cdf(self, parameters: Tensors, x: Tensor, **inputs: Tensor) -> Tensor:
        return normal_cdf((x[:, None] - self.mean(parameters, **inputs)).div_(self.deviation(parameters, **inputs)))

    def sample(self, parameters: Tensors, states: Tensor, generator: torch.Generator, **inputs: Tensor) -> Tensor:
        rows = torch.arange(len(states), device=states.device)
        mean, deviation = (
            moment.expand(len(states), -1, -1)[rows, states]
            for moment in (self.location(parameters, **inputs), self.deviation(parameters, **inputs))
        )
        return self.link.inverse(torch.normal(mean, deviation, generator=generator))

    def crps(self, parameters: Tensors, x: Tensor, weights: Tensor, **inputs: Tensor) -> Tensor:
        mean, deviation = self.mean(parameters, **inputs), self.deviation(parameters, **inputs)
        return gaussian_mixture_crps(x, weights, mean, deviation)

    def describe(self, parameters: Tensors, centre: Tensor, spread: Tensor) -> Tensors:
        return {"mean": parameters["mean"] * spread + centre, "variance": parameters["variance"] * spread.square()}
