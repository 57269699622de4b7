"""What a model needs from an emission family."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from probgraph._core.tensors import is_observed
from probgraph._core.typing import Tensors

UNUSED = 1e-10  # a state with less posterior mass than this keeps its parameters
_CRPS_DRAWS = 2000


class Emission(ABC):
    """A family holds settings only. Its parameters are a dict of float64 tensors, passed in and returned.

    Below, M counts node-steps, C states and F features. `x` is [M, F] float64, with NaN where missing.
    The four abstract methods are enough to fit, embed and score; the next three add prediction.
    """

    standardised: ClassVar[bool] = False  # whether the family sees values centred and scaled
    discrete: ClassVar[bool] = False  # whole numbers with independent features, which EM handles much faster
    unordered: ClassVar[bool] = False  # discrete, and the numbers only name categories
    stateless: ClassVar[tuple[str, ...]] = ()  # the parameters that do not have the states on their first axis

    @abstractmethod
    def start(self, sample: Tensor, n_states: int, rng: np.random.Generator) -> Tensors:
        """Parameters to begin EM from. `sample` is some rows of the training `x`, on the CPU."""

    @abstractmethod
    def log_density(self, parameters: Tensors, x: Tensor) -> Tensor:
        """[M, C, F]: log p(feature | state, earlier features). Entries of missing values are ignored."""

    @abstractmethod
    def statistics(self, parameters: Tensors, x: Tensor, weights: Tensor) -> Tensor:
        """What `update` needs, as a sum over rows; `weights` [M, C] is each row's share in each state."""

    @abstractmethod
    def update(self, parameters: Tensors, statistics: Tensor) -> Tensors:
        """The M-step."""

    def mean(self, parameters: Tensors) -> Tensor:
        """[C, F], or [M, C, F]."""
        raise NotImplementedError(f"{type(self).__name__} must define mean() to predict, forecast or impute.")

    def cdf(self, parameters: Tensors, x: Tensor) -> Tensor:
        """[M, C, F]: P(feature <= x | state)."""
        raise NotImplementedError(f"{type(self).__name__} must define cdf() for quantiles and anomalies.")

    def sample(self, parameters: Tensors, states: Tensor, generator: torch.Generator) -> Tensor:
        """[M, F]: one draw for each of `states` [M]."""
        raise NotImplementedError(f"{type(self).__name__} must define sample() to sample or forecast.")

    def invalid(self, parameters: Tensors | None, x: Tensor) -> tuple[Tensor, str] | None:
        """Where `x` [..., F] is outside the support, and the rule it breaks. No parameters exist before a fit."""
        if not self.discrete:
            return None
        return (x < 0) | (x >= 2**40) | (x.frac() > 0), "this emission takes whole numbers from 0 up"

    def anchored(self, parameters: Tensors, statistics: Tensor) -> Tensors:
        """Called once, before the first M-step, for a prior that is centred on the data."""
        return parameters

    def log_prior(self, parameters: Tensors) -> Tensor | float:
        """Whatever `update` maximises beside the expected log-likelihood."""
        return 0.0

    def n_parameters(self, parameters: Tensors) -> int:
        """Free parameters, for AIC and BIC."""
        return sum(value.numel() for value in parameters.values())

    def describe(self, parameters: Tensors, centre: Tensor, spread: Tensor) -> Tensors:
        """The parameters as `emission_` shows them, for data that was standardised by `centre` and `spread` [F]."""
        return parameters

    def conditional_cdf(self, parameters: Tensors, x: Tensor) -> Tensor:
        """`cdf` given the earlier features too. Only a family with dependent features need define it."""
        return self.cdf(parameters, x)

    def conditional_mean(self, parameters: Tensors, x: Tensor) -> Tensor:
        """`mean` given the observed features too. Only a family with dependent features need define it."""
        return self.mean(parameters)

    def draw(self, parameters: Tensors, weights: Tensor, generator: torch.Generator) -> Tensor:
        """[M, F]: one draw from each mixture of states `weights` [M, C]."""
        chance = torch.rand(len(weights), 1, generator=generator, dtype=weights.dtype, device=weights.device)
        states = torch.searchsorted(weights.cumsum(1), chance)[:, 0].clamp_(max=weights.shape[1] - 1)
        return self.sample(parameters, states, generator)

    def crps(self, parameters: Tensors, x: Tensor, weights: Tensor) -> Tensor:
        """[M, F]: E|X - x| - E|X - X'| / 2 under each mixture, with seeded draws standing in for each state."""
        n_states = weights.shape[1]
        states = torch.arange(n_states, device=x.device).repeat_interleave(_CRPS_DRAWS)
        draws = self.sample(parameters, states, torch.Generator(x.device).manual_seed(0))
        columns = []
        for values, per_state in zip(x.T, draws.T.unflatten(1, (n_states, -1)).sort().values, strict=True):
            between = torch.stack([_mean_distance(per_state, row).mean(1) for row in per_state])
            columns.append((weights * (_mean_distance(per_state, values).T - weights @ between / 2)).sum(1))
        return torch.stack(columns, 1)


def _mean_distance(draws: Tensor, values: Tensor) -> Tensor:
    """[C, M]: from each of `values` [M] to each state's sorted `draws` [C, D]."""
    sums = torch.nn.functional.pad(draws.cumsum(1), (1, 0))
    below = torch.searchsorted(draws.contiguous(), values.repeat(len(draws), 1))
    return (values * (2 * below - draws.shape[1]) + sums[:, -1:] - 2 * sums.gather(1, below)) / draws.shape[1]


def log_terms(family: Emission, parameters: Tensors, x: Tensor) -> Tensor:
    """`log_density`, with 0 for missing values."""
    terms = family.log_density(parameters, x)
    if terms.ndim != 3 or (len(terms), terms.shape[2]) != x.shape:
        raise ValueError(f"{type(family).__name__}.log_density must return [M, C, F], not {list(terms.shape)}.")
    return terms.masked_fill(x.isnan()[:, None], 0)


def weighted_sums(x: Tensor, weights: Tensor) -> Tensor:
    """[2, C, F]: each state's mass of observed values, and their weighted sum."""
    return weights.T @ torch.stack([is_observed(x).to(x.dtype), x.nan_to_num(0)])
