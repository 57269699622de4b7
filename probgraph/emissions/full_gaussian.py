"""Gaussian emissions with a full covariance matrix."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from probgraph._core.tensors import is_observed
from probgraph._core.typing import Tensors
from probgraph.emissions.base import UNUSED
from probgraph.emissions.gaussian import Gaussian
from probgraph.emissions.scores import HALF_LOG_TWO_PI, normal_cdf


class _Patterns(NamedTuple):
    """Rows grouped by which features they have, so that each covariance is factorised once per pattern."""

    whiteners: Tensor  # [patterns, C, F, F]: the inverse Cholesky factor of the observed block, zero elsewhere
    of_row: Tensor  # [M]; pattern 0 is the complete one

    @classmethod
    def of(cls, x: Tensor, covariance: Tensor) -> "_Patterns":
        seen = is_observed(x)
        partial = ~seen.all(1)
        distinct, inverse = seen[partial].unique(dim=0, return_inverse=True)
        kept = torch.cat([seen.new_ones(1, x.shape[1]), distinct])[:, None]
        block = kept[..., None] & kept[..., None, :]
        identity = torch.eye(x.shape[1], dtype=x.dtype, device=x.device)
        factors = torch.linalg.cholesky_ex(torch.where(block, covariance, identity)).L
        whiteners = torch.linalg.solve_triangular(factors, identity, upper=False) * block
        return cls(whiteners, torch.zeros_like(partial, dtype=torch.long).masked_scatter_(partial, inverse + 1))

    def multiply(self, matrices: Tensor, vectors: Tensor) -> Tensor:
        """Each row's [C, F] vectors by its pattern's [C, F, F] matrices."""
        result = torch.einsum("cij,mcj->mci", matrices[0], vectors)
        for rows in self.of_row.nonzero()[:, 0].split(max(1, 2**20 // matrices[0].numel())):
            result[rows] = (matrices[self.of_row[rows]] * vectors[rows, :, None]).sum(3)
        return result


@dataclass(frozen=True)
class FullGaussian(Gaussian):
    """Dependent Gaussian features, with the parameters `mean` [C, F] and `covariance` [C, F, F].

    Missing features are integrated out exactly.

    Parameters
    ----------
    min_variance : float
        The floor of a covariance's eigenvalues, for standardised values.
    """

    prior = "normal_wishart"

    def start(self, sample: Tensor, n_states: int, rng: np.random.Generator) -> Tensors:
        diagonal = super().start(sample, n_states, rng)
        return {"mean": diagonal["mean"], "covariance": diagonal["variance"].diag_embed()}

    def deviation(self, parameters: Tensors, **inputs: Tensor) -> Tensor:
        return parameters["covariance"].diagonal(0, 1, 2).sqrt()

    def _whiten(self, parameters: Tensors, x: Tensor) -> tuple[_Patterns, Tensor]:
        patterns = _Patterns.of(x, parameters["covariance"])
        return patterns, patterns.multiply(patterns.whiteners, (x[:, None] - parameters["mean"]).nan_to_num_(0))

    def _complete(self, parameters: Tensors, x: Tensor) -> tuple[_Patterns, Tensor, Tensor]:
        """The expected x - mean [M, C, F] given what is observed, and each pattern's remaining covariance."""
        patterns, whitened = self._whiten(parameters, x)
        gain = parameters["covariance"] @ patterns.whiteners.mT
        return patterns, patterns.multiply(gain, whitened), parameters["covariance"] - gain @ gain.mT

    def log_density(self, parameters: Tensors, x: Tensor, **inputs: Tensor) -> Tensor:
        patterns, whitened = self._whiten(parameters, x)
        peaks = patterns.whiteners.diagonal(0, 2, 3).clamp(min=1e-300).log() - HALF_LOG_TWO_PI
        return peaks[patterns.of_row].addcmul_(whitened, whitened, value=-0.5)

    def conditional_cdf(self, parameters: Tensors, x: Tensor, **inputs: Tensor) -> Tensor:
        return normal_cdf(self._whiten(parameters, x)[1])

    def conditional_mean(self, parameters: Tensors, x: Tensor, **inputs: Tensor) -> Tensor:
        return parameters["mean"] + self._complete(parameters, x)[1]

    def statistics(self, parameters: Tensors, x: Tensor, weights: Tensor, **inputs: Tensor) -> Tensor:
        """[C, 1 + F, 1 + F]: the expected moments of (1, x - mean)."""
        patterns, distance, remaining = self._complete(parameters, x)
        rows = torch.nn.functional.pad(distance, (1, 0), value=1).transpose(0, 1)
        moments = (rows * weights.T[..., None]).mT @ rows
        masses = weights.new_zeros(remaining.shape[:2]).index_put_((patterns.of_row,), weights, accumulate=True)
        moments[:, 1:, 1:] += (masses[..., None, None] * remaining).sum(0)
        return moments

    def update(self, parameters: Tensors, statistics: Tensor) -> Tensors:
        mass = statistics[:, :1, :1]
        used, moments = mass > UNUSED, statistics / mass
        shift = torch.where(used, moments[:, :1, 1:], 0)
        covariance = torch.where(used, moments[:, 1:, 1:] - shift.mT * shift, parameters["covariance"])
        # Raising small eigenvalues to the floor is the exact maximum under that constraint.
        spectrum, basis = torch.linalg.eigh(covariance)
        floored = basis * spectrum.clamp(min=self.min_variance)[:, None] @ basis.mT
        return {"mean": parameters["mean"] + shift[:, 0], "covariance": floored}

    def sample(self, parameters: Tensors, states: Tensor, generator: torch.Generator, **inputs: Tensor) -> Tensor:
        mean = parameters["mean"][states]
        noise = torch.empty_like(mean).normal_(generator=generator)
        return mean + (torch.linalg.cholesky(parameters["covariance"])[states] * noise[:, None]).sum(2)

    def n_parameters(self, parameters: Tensors) -> int:
        return parameters["mean"].numel() * (parameters["mean"].shape[1] + 3) // 2

    def describe(self, parameters: Tensors, centre: Tensor, spread: Tensor) -> Tensors:
        covariance = parameters["covariance"] * spread.outer(spread)
        return {"mean": parameters["mean"] * spread + centre, "covariance": covariance}
