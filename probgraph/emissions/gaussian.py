"""Gaussian emissions with independent features."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from probgraph._core.typing import Tensors
from probgraph.emissions.base import UNUSED, Emission
from probgraph.emissions.kmeans import cluster
from probgraph.emissions.scores import HALF_LOG_TWO_PI, mean_magnitude, normal_cdf


def scale_and_peak(variance: Tensor) -> tuple[Tensor, Tensor]:
    """With these, the log-density is peak - (scale * (x - mean))**2."""
    scale = (2 * variance).rsqrt()
    return scale, scale.log() - math.log(math.pi) / 2


@dataclass(frozen=True)
class Gaussian(Emission):
    """Parameters: `mean` and `variance`, both [C, F]."""

    min_variance: float
    standardised = True

    def start(self, sample: Tensor, n_states: int, rng: np.random.Generator) -> Tensors:
        centres, within = cluster(sample, n_states, rng)
        # Wider than the clusters, so that EM can still move them; not so wide that they merge.
        return {"mean": centres, "variance": (within + 1 / n_states).clamp(min=self.min_variance).repeat(n_states, 1)}

    def mean(self, parameters: Tensors) -> Tensor:
        return parameters["mean"]

    def deviation(self, parameters: Tensors) -> Tensor:
        """[C, F], or [M, C, F]."""
        return parameters["variance"].sqrt()

    def log_density(self, parameters: Tensors, x: Tensor) -> Tensor:
        deviation = self.deviation(parameters)
        distance = (x.nan_to_num(0)[:, None] - self.mean(parameters)) / deviation  # a NaN would reach the gradient
        return torch.addcmul(deviation.log() + HALF_LOG_TWO_PI, distance, distance, value=0.5).neg_()

    def statistics(self, parameters: Tensors, x: Tensor, weights: Tensor) -> Tensor:
        """[F, C, 3], as the kernels sum them for `quadratic_table`."""
        distance = x.T[..., None] - parameters["mean"].T[:, None]
        return torch.stack([(weights * term).nansum(1) for term in (distance * 0 + 1, distance, distance**2)], 2)

    def quadratic_table(self, parameters: Tensors) -> Tensor:
        """The density in the kernels' QUADRATIC form."""
        return torch.stack([parameters["mean"], *scale_and_peak(parameters["variance"])], 2).transpose(0, 1)

    def update(self, parameters: Tensors, statistics: Tensor) -> Tensors:
        mass, first, second = statistics.permute(2, 1, 0)
        used = mass > UNUSED
        shift = torch.where(used, first / mass, 0)
        variance = torch.where(used, second / mass - shift.square(), parameters["variance"])
        return {"mean": parameters["mean"] + shift, "variance": variance.clamp(min=self.min_variance)}

    def cdf(self, parameters: Tensors, x: Tensor) -> Tensor:
        return normal_cdf((x[:, None] - self.mean(parameters)).div_(self.deviation(parameters)))

    def sample(self, parameters: Tensors, states: Tensor, generator: torch.Generator) -> Tensor:
        rows = torch.arange(len(states), device=states.device)
        mean, deviation = (
            moment.expand(len(states), -1, -1)[rows, states]
            for moment in (self.mean(parameters), self.deviation(parameters))
        )
        return torch.normal(mean, deviation, generator=generator)

    def crps(self, parameters: Tensors, x: Tensor, weights: Tensor) -> Tensor:
        mean, deviation = self.mean(parameters), self.deviation(parameters)
        total = mean_magnitude(x[:, None] - mean, deviation)
        for state, share in enumerate(weights.T):
            gaps = mean - mean[..., state, None, :], torch.hypot(deviation, deviation[..., state, None, :])
            total -= share[:, None, None] * mean_magnitude(*gaps) / 2
        return (weights[..., None] * total).sum(1)

    def describe(self, parameters: Tensors, centre: Tensor, spread: Tensor) -> Tensors:
        return {"mean": parameters["mean"] * spread + centre, "variance": parameters["variance"] * spread.square()}
