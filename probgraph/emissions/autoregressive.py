"""Gaussian emissions whose means are linear in the past."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from probgraph._core.tensors import is_observed
from probgraph._core.typing import Tensors
from probgraph.emissions.base import UNUSED
from probgraph.emissions.gaussian import Gaussian, scale_and_peak


def residual_squares(moments: Tensor, coefficients: Tensor) -> Tensor:
    """The sum of squared errors of a regression, from the moments of its regressors and then its value."""
    residual = torch.nn.functional.pad(coefficients, (0, 1), value=-1)
    return (residual[..., None, :] * moments * residual[..., None]).sum((-2, -1))


def moment_matrices(statistics: Tensor) -> Tensor:
    """[..., P + 1, P + 1] from `Autoregressive.statistics`, which holds the mass and then each upper triangle."""
    size = math.isqrt(2 * (statistics.shape[-1] - 1))  # a triangle has size * (size + 1) / 2 entries
    moments = statistics.new_empty(*statistics.shape[:-1], size, size)
    rows, columns = torch.triu_indices(size, size, device=moments.device)
    moments[..., rows, columns] = moments[..., columns, rows] = statistics[..., 1:]
    return moments


def as_statistics(mass: Tensor, moments: Tensor) -> Tensor:
    """The inverse of `moment_matrices`."""
    rows, columns = torch.triu_indices(*moments.shape[-2:], device=moments.device)
    return torch.cat([mass[..., None], moments[..., rows, columns]], -1)


def moments_of_values(moments: Tensor, coefficients: Tensor, deviation: Tensor) -> Tensor:
    """[C, F, P + 1, P + 1] of the regressors and the value, from the `moments` of the regressors and its error.

    The value is `coefficients` [C, F, P] times the regressors, plus `deviation` [C, F] times the error.
    """
    weights, result = torch.cat([coefficients, deviation[..., None]], 2), moments.clone()
    result[..., -1, :] = result[..., :, -1] = with_value = (moments * weights[..., None, :]).sum(3)
    result[..., -1, -1] = (with_value * weights).sum(2)
    return result


def _solve(gram: Tensor, cross: Tensor) -> Tensor:
    """[..., P]. On the CPU by NumPy, which wakes no threads: see `fit_layer`."""
    if gram.device.type == "cpu":
        return torch.from_numpy(np.linalg.solve(gram.numpy(), cross[..., None].numpy()))[..., 0]
    solution: Tensor = torch.linalg.solve_ex(gram, cross[..., None]).result
    return solution[..., 0]


@dataclass(frozen=True)
class Autoregressive(Gaussian):
    """Gaussian features whose means are linear in the regressors, and whose deviations stretch after a gap.

    Its parameters are `coefficients` [C, F, P], `variance` [C, F], and `shared` [F, P]: one regression on all the
    data. Each state's coefficients have a Gaussian prior around the shared ones. Left alone, small states overfit
    and the mixture's mean falls behind a linear model's.

    Parameters
    ----------
    min_variance : float
        The floor of a variance, as a share of the feature's variance in training.
    shrinkage : float
        The precision of the prior on slopes. That on the intercept is 1.
    n_regressors : int
        P, which `with_regressors` sets.
    """

    shrinkage: float
    n_regressors: int = 0
    stateless = ("shared",)
    start_precision: ClassVar[float] = 1.0  # of the prior that holds the shared coefficients near their start
    fused_as: ClassVar[str | None] = "linear"
    prior = "autoregression"

    def with_regressors(self, names: Sequence[str]) -> Self:
        return replace(self, n_regressors=len(names))

    def start(self, sample: Tensor, n_states: int, rng: np.random.Generator) -> Tensors:
        if not self.n_regressors:
            raise ValueError(f"{type(self).__name__} has nothing to regress on: give lags or a season.")
        plain = super().start(sample, n_states, rng)
        coefficients = torch.nn.functional.pad(plain["mean"][..., None], (0, self.n_regressors - 1))
        return {
            "coefficients": coefficients,
            "variance": plain["variance"],
            "shared": torch.zeros_like(coefficients[0]),
        }

    def mean(self, parameters: Tensors, **inputs: Tensor) -> Tensor:
        return torch.einsum("mfp,cfp->mcf", inputs["regressors"], parameters["coefficients"])

    def deviation(self, parameters: Tensors, **inputs: Tensor) -> Tensor:
        return parameters["variance"].sqrt() * inputs["stretch"][:, None]

    def statistics(self, parameters: Tensors, x: Tensor, weights: Tensor, **inputs: Tensor) -> Tensor:
        """[C, F, 1 + pairs]: the mass, then the upper triangle of the moments of (regressors, x) / stretch."""
        seen = is_observed(x).to(x.dtype)
        columns = torch.cat([inputs["regressors"], x.nan_to_num(0)[..., None]], 2)
        columns = columns.mul_((seen / inputs["stretch"])[..., None]).transpose(0, 1)
        # A state at a time, so that no array is larger than the inputs.
        moments = torch.stack([(columns * shares[:, None]).mT @ columns for shares in weights.T])
        return as_statistics(weights.T @ seen, moments)

    def kernel_table(self, parameters: Tensors) -> Tensor:
        """The density in the form of `kernels.regression`."""
        scale, peak = scale_and_peak(parameters["variance"][..., None])
        return torch.cat([parameters["coefficients"] * scale, -scale, peak], 2).transpose(0, 1)

    def precision(self, like: Tensor) -> Tensor:
        """[P]: the precision of the prior on each coefficient."""
        return like.new_tensor([1.0] + [self.shrinkage] * (self.n_regressors - 1))

    def anchored(self, parameters: Tensors, statistics: Tensor) -> Tensors:
        moments = moment_matrices(statistics).sum(0)
        gram = moments[:, :-1, :-1] + self.start_precision * torch.eye(self.n_regressors, device=moments.device)
        return parameters | {"shared": _solve(gram, moments[:, :-1, -1] + self.start_precision * parameters["shared"])}

    def update(self, parameters: Tensors, statistics: Tensor) -> Tensors:
        """A weighted ridge regression at the old variance, then the variance around it; each raises the objective."""
        mass, moments = statistics[..., 0], moment_matrices(statistics)
        ridge = self.precision(mass) * parameters["variance"][..., None]
        gram, cross = moments[..., :-1, :-1] + ridge.diag_embed(), moments[..., :-1, -1] + ridge * parameters["shared"]
        coefficients = _solve(gram, cross)
        variance = torch.where(mass > UNUSED, residual_squares(moments, coefficients) / mass, parameters["variance"])
        return parameters | {"coefficients": coefficients, "variance": variance.clamp(min=self.min_variance)}

    def log_prior(self, parameters: Tensors) -> Tensor:
        distance = parameters["coefficients"] - parameters["shared"]
        return -(self.precision(distance) * distance.square()).sum() / 2

    def n_parameters(self, parameters: Tensors) -> int:
        return parameters["coefficients"].numel() + parameters["variance"].numel()

    def describe(self, parameters: Tensors, centre: Tensor, spread: Tensor) -> Tensors:
        return {"coefficients": parameters["coefficients"], "variance": parameters["variance"] * spread.square()}
