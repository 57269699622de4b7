"""The distribution of x at every step and node: the emission, mixed over a distribution of states."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from probgraph._core.tensors import block_rows
from probgraph._core.typing import Tensors
from probgraph.emissions.base import Emission, log_terms
from probgraph.emissions.gaussian import Gaussian
from probgraph.emissions.scores import normal_cdf
from probgraph.emissions.tracked import Tracked

_CANDIDATES = 16
_CRPS_POINTS = 16  # on each side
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
    floor: Tensor | None = None  # [M, F]: means, quantiles and draws are those of max(x, floor)

    @property
    def _latent(self) -> Gaussian | None:
        """The family, if each of its values is a rising function of one Gaussian."""
        return self.family if isinstance(self.family, Gaussian) and self.family.has_latent else None

    def average(self, per_state: Tensor) -> Tensor:
        """[M, F] from values [C, F] or [M, C, F]."""
        return self.weights @ per_state if per_state.ndim == 2 else (self.weights[..., None] * per_state).sum(1)

    def bounded(self, values: Tensor) -> Tensor:
        return values if self.floor is None else values.maximum(self.floor)

    def _moments(self, family: Gaussian) -> tuple[Tensor, Tensor]:
        """[M or 1, C, F]: the means and deviations of the Gaussians behind the values."""
        means = family.location(self.parameters, **self.inputs)
        deviations = family.deviation(self.parameters, **self.inputs)
        return means.reshape(-1, *means.shape[-2:]), deviations.reshape(-1, *means.shape[-2:])

    def mean(self) -> Tensor:
        family = self._latent
        if family is None or family.discrete or self.floor is None:
            return self.bounded(self.average(self.family.mean(self.parameters, **self.inputs)))
        is_bounded = self.floor.isfinite()
        floor = self.floor.where(is_bounded, 0)
        above = floor + self.average(family.link.excess(*self._moments(family), floor[:, None]))
        return above if is_bounded.all() else above.where(is_bounded, self._replace(floor=None).mean())

    def cdf(self, x: Tensor) -> Tensor:
        return self.average(self.family.cdf(self.parameters, x, **self.inputs))

    def draw(self, generator: torch.Generator) -> Tensor:
        return self.bounded(self.family.draw(self.parameters, self.weights, generator, **self.inputs))

    def draw_at(self, scores: Tensor, generator: torch.Generator) -> Tensor:
        """Draws that rise with `scores` [M, F], and are exact if those are independent standard Gaussians.

        A family that cannot be inverted quickly draws several candidates, and the first score picks one by its rank.
        """
        if (family := self._latent) is None:
            candidates = torch.stack([self.draw(generator) for _ in range(_CANDIDATES)], 1)
            rank = (normal_cdf(scores[:, :1]) * _CANDIDATES).long().clamp_(max=_CANDIDATES - 1)
            chosen = candidates[..., 0].argsort(dim=1, stable=True).gather(1, rank)
            return candidates.take_along_dim(chosen[..., None], 1)[:, 0]
        return self._quantiles(family, scores[..., None], is_draw=True)[..., 0]

    def _quantiles(self, family: Gaussian, scores: Tensor, *, is_draw: bool = False) -> Tensor:
        """[M, F, Q] at the levels of standard Gaussian `scores` of that shape."""
        from probgraph.kernels.cpu.quantiles import mixture_quantiles

        arrays = (part.cpu().numpy() for part in (self.weights, *self._moments(family), scores))
        latent = torch.from_numpy(mixture_quantiles(*arrays, is_draw=is_draw)).to(scores.device)
        values = family.link.inverse(latent.movedim(2, 0))
        return self.bounded(values.round() if family.discrete else values).movedim(0, 2)

    def crps(self, x: Tensor) -> Tensor:
        if not isinstance(self.family, Tracked) or not self.family.has_latent:
            return self.family.crps(self.parameters, x, self.weights, **self.inputs)
        # Twice the pinball loss over all levels. It has a kink at the level of x, so each side has its own rule.
        points, sizes = (x.new_tensor(part) for part in np.polynomial.legendre.leggauss(_CRPS_POINTS))
        points = (points + 1) / 2
        points, sizes = points.square(), sizes * points  # closer together in the tails
        split = self.cdf(x.nan_to_num(0)).clamp_(1e-9, 1 - 1e-9)[..., None]
        tails = torch.cat([split * points, (1 - split) * points], 2)
        signs = x.new_tensor([1, -1]).repeat_interleave(_CRPS_POINTS)
        errors = signs * (x[..., None] - self._quantiles(self.family, signs * torch.special.ndtri(tails)))
        losses = torch.maximum(tails * errors, (tails - 1) * errors)
        return 2 * (losses * torch.cat([split * sizes, (1 - split) * sizes], 2)).sum(2)

    def quantiles(self, levels: Sequence[float]) -> Tensor:
        """[M, F, Q]"""
        if (family := self._latent) is None:
            return torch.stack([self.bounded(self._bisected(level)) for level in levels], 2)
        scores = torch.special.ndtri(self.weights.new_tensor(levels))
        n_features = self.parameters["variance"].shape[1]
        return self._quantiles(family, scores.expand(len(self.weights), n_features, -1))

    def _bisected(self, level: float) -> Tensor:
        """A bracket around the mean doubles until it holds the quantile, and then halves."""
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
        return middle.round() if self.family.discrete else middle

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
    floor: Tensor | None = None  # [T, N, F]

    def select(self, index: Callable[[Tensor], Tensor]) -> "Mixture":
        """The same indexing of steps and nodes, applied to all that has them."""
        inputs = {name: index(value) for name, value in self.inputs.items()}
        floor = None if self.floor is None else index(self.floor)
        return replace(self, weights=index(self.weights), inputs=inputs, floor=floor)

    def map(self, function: Callable[..., Tensor], *arrays: Tensor) -> Tensor:
        """`function(MixtureRows, *rows of arrays)` on blocks that stay in cache, as one [T, N, ...] array."""
        flat = self.select(lambda array: array.flatten(0, 1))
        arrays = tuple(array.flatten(0, 1) for array in arrays)
        width = max(value.numel() for value in self.parameters.values())
        size = block_rows(flat.weights, width // _PARAMETERS_PER_VALUE if self.inputs else width)
        results = []
        for start in range(0, len(flat.weights), size):
            rows = itemgetter(slice(start, start + size))
            own = flat.select(rows)
            shares = own.weights.double()
            shares = shares / shares.sum(1, keepdim=True).clamp_(min=1e-300)
            block = MixtureRows(self.family, self.parameters, shares, own.inputs, own.floor)
            results.append(function(block, *map(rows, arrays)))
        return torch.cat(results).unflatten(0, self.weights.shape[:2])

    def mean(self) -> Tensor:
        return self.map(MixtureRows.mean)

    def crps(self, x: Tensor) -> Tensor:
        return self.map(MixtureRows.crps, x)

    def quantiles(self, levels: Sequence[float]) -> Tensor:
        """[T, Q, N, F]: the least x whose cumulative probability reaches each level, feature by feature."""
        return self.map(lambda block: block.quantiles(levels)).movedim(3, 1)
