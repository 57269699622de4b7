"""The distribution of x at every step and node: the emission, mixed over a distribution of states."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from probgraph._core.tensors import block_rows
from probgraph._core.typing import Tensors
from probgraph.emissions.base import Emission, log_terms

_MOST_DOUBLINGS = 200  # of the bracket around a quantile
_HALVINGS = 40  # of a bracket of width 1, which leaves about 1e-12
_DISCRETE_HALVINGS = 3  # enough to round to the right whole number
# A regression's many parameters are multiplied out in one product, so its rows take far less room than they suggest.
_PARAMETERS_PER_VALUE = 16


class MixtureRows(NamedTuple):
    """The mixtures of M node-steps. Values are [M, F] float64, in standardised units."""

    family: Emission
    parameters: Tensors
    weights: Tensor  # [M, C]
    inputs: Tensors  # each [M, ...]

    def average(self, per_state: Tensor) -> Tensor:
        """[M, F] from values [C, F] or [M, C, F]."""
        return self.weights @ per_state if per_state.ndim == 2 else (self.weights[..., None] * per_state).sum(1)

    def mean(self) -> Tensor:
        return self.average(self.family.mean(self.parameters, **self.inputs))

    def cdf(self, x: Tensor) -> Tensor:
        return self.average(self.family.cdf(self.parameters, x, **self.inputs))

    def draw(self, generator: torch.Generator) -> Tensor:
        return self.family.draw(self.parameters, self.weights, generator, **self.inputs)

    def crps(self, x: Tensor) -> Tensor:
        return self.family.crps(self.parameters, x, self.weights, **self.inputs)

    def quantile(self, level: float) -> Tensor:
        """By bisection: a bracket around the mean doubles until it holds the quantile, and then halves."""
        middle = self.mean()
        width = torch.ones_like(middle)
        for _ in range(_MOST_DOUBLINGS):
            too_narrow = (self.cdf(middle - width) >= level) | ~(self.cdf(middle + width) >= level)
            if not too_narrow.any():
                break
            width[too_narrow] *= 2
        for _ in range(int(width.max().log2()) + (_DISCRETE_HALVINGS if self.family.discrete else _HALVINGS)):
            width /= 2
            middle += torch.where(self.cdf(middle) >= level, -width, width)
        return middle.round().abs() if self.family.discrete else middle  # abs turns -0.0 into 0.0

    def category_probabilities(self, shares: Tensor) -> Tensor:
        """[M, F, K]: of an unordered family's categories, with each feature's states weighted by `shares` [M, C, F]."""
        categories = self.family.categories(self.parameters).T
        is_padding = categories.isinf()
        values = categories.masked_fill(is_padding, torch.nan)
        if self.inputs:  # so every row has distributions of its own
            terms = [
                log_terms(self.family, self.parameters, row.expand(len(shares), -1), self.inputs) for row in values
            ]
            chances = torch.stack([(shares * term.exp()).sum(1) for term in terms], 2)
        else:
            chances = torch.einsum("mcf,kcf->mfk", shares, log_terms(self.family, self.parameters, values, {}).exp())
        return chances * ~is_padding.T


@dataclass(frozen=True)
class Mixture:
    """The mixtures of all steps and nodes. Values are [T, N, F] float64, in standardised units."""

    family: Emission
    parameters: Tensors
    weights: Tensor  # [T, N, C]
    inputs: Tensors  # each [T, N, ...]

    def select(self, index: Callable[[Tensor], Tensor]) -> "Mixture":
        """The same indexing of steps and nodes, applied to all that has them."""
        inputs = {name: index(value) for name, value in self.inputs.items()}
        return replace(self, weights=index(self.weights), inputs=inputs)

    def map(self, function: Callable[..., Tensor], *arrays: Tensor) -> Tensor:
        """`function(MixtureRows, *rows of arrays)` on blocks that stay in cache, as one [T, N, ...] array."""
        weights, *flat = (array.flatten(0, 1) for array in (self.weights, *arrays))
        inputs = {name: value.flatten(0, 1) for name, value in self.inputs.items()}
        width = max(value.numel() for value in self.parameters.values())
        size = block_rows(weights, width // _PARAMETERS_PER_VALUE if inputs else width)
        results = []
        for start in range(0, len(weights), size):
            rows = slice(start, start + size)
            shares = weights[rows].double()
            shares = shares / shares.sum(1, keepdim=True).clamp_(min=1e-300)
            own_inputs = {name: value[rows] for name, value in inputs.items()}
            block = MixtureRows(self.family, self.parameters, shares, own_inputs)
            results.append(function(block, *(array[rows] for array in flat)))
        return torch.cat(results).unflatten(0, self.weights.shape[:2])

    def mean(self) -> Tensor:
        return self.map(MixtureRows.mean)

    def draw(self, generator: torch.Generator) -> Tensor:
        return self.map(lambda block: block.draw(generator))

    def crps(self, x: Tensor) -> Tensor:
        return self.map(MixtureRows.crps, x)

    def quantile(self, level: float) -> Tensor:
        """The least x whose cumulative probability reaches `level`, feature by feature."""
        return self.map(lambda block: block.quantile(level))
