"""The distribution of x at every step and node: the emission, mixed over a distribution of states."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from probgraph._core.tensors import block_rows
from probgraph._core.typing import Tensors
from probgraph.emissions import Emission

_DOUBLINGS = 200
_HALVINGS = 40


@dataclass(frozen=True)
class Mixture:
    """In standardised units. Methods take and return [T, N, F] float64."""

    family: Emission
    parameters: Tensors
    weights: Tensor  # [T, N, C]
    inputs: Tensors  # each [T, N, ...]

    def select(self, index: Callable[[Tensor], Tensor]) -> "Mixture":
        """The same indexing of steps and nodes, applied to all that has them."""
        return replace(
            self, weights=index(self.weights), inputs={name: index(value) for name, value in self.inputs.items()}
        )

    def map(self, function: Callable[..., Tensor], *arrays: Tensor) -> Tensor:
        """`function(parameters, weights [M, C], *rows)` on blocks of node-steps, as one [T, N, ...] array."""
        weights, *flat = (array.flatten(0, 1) for array in (self.weights, *arrays))
        inputs = {name: value.flatten(0, 1) for name, value in self.inputs.items()}
        size = block_rows(weights, max(value.numel() for value in self.parameters.values()) // (1 + 15 * bool(inputs)))
        results = []
        for start in range(0, len(weights), size):
            rows = slice(start, start + size)
            given = self.parameters | {name: value[rows] for name, value in inputs.items()}
            shares = weights[rows].double()
            shares = shares / shares.sum(1, keepdim=True).clamp_(min=1e-300)
            results.append(function(given, shares, *(array[rows] for array in flat)))
        return torch.cat(results).unflatten(0, self.weights.shape[:2])

    def mean(self) -> Tensor:
        return self.map(lambda parameters, weights: mixed(weights, self.family.mean(parameters)))

    def draw(self, generator: torch.Generator) -> Tensor:
        return self.map(partial(self.family.draw, generator=generator))

    def crps(self, x: Tensor) -> Tensor:
        return self.map(lambda parameters, weights, rows: self.family.crps(parameters, rows, weights), x)

    def quantile(self, level: float) -> Tensor:
        """The least x whose cumulative probability reaches `level`, feature by feature."""
        return self.map(partial(self._bisect, level))

    def _bisect(self, level: float, parameters: Tensors, weights: Tensor) -> Tensor:
        def reached(x: Tensor) -> Tensor:
            return mixed(weights, self.family.cdf(parameters, x)) >= level

        middle = mixed(weights, self.family.mean(parameters))
        width = torch.ones_like(middle)
        for _ in range(_DOUBLINGS):
            narrow = reached(middle - width) | ~reached(middle + width)
            if not narrow.any():
                break
            width[narrow] *= 2
        for _ in range(int(width.max().log2()) + (3 if self.family.discrete else _HALVINGS)):
            width /= 2
            middle += torch.where(reached(middle), -width, width)
        return middle.round().abs() if self.family.discrete else middle


def mixed(weights: Tensor, per_state: Tensor) -> Tensor:
    """[M, F] from weights [M, C] and values [C, F] or [M, C, F]."""
    return weights @ per_state if per_state.ndim == 2 else (weights[..., None] * per_state).sum(1)
