"""Emissions around each node's own level and scale: for real values, and for counts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from probgraph._core.tensors import is_observed
from probgraph._core.typing import Tensors
from probgraph.emissions.autoregressive import Autoregressive, as_statistics, moment_matrices, moments_of_values
from probgraph.emissions.base import LARGEST_COUNT
from probgraph.emissions.scores import gaussian_log_density, interval_moments, normal_cdf
from probgraph.preprocessing.roots import Root

_SUMMED_COUNTS = 16  # above these, the mean of a rounded value is taken for that of the value itself
_NEGATIVE_SHARE = 1e-15  # of its mass that a negative count keeps while counts are bounded, so that it has a score


@dataclass(frozen=True)
class Tracked(Autoregressive):
    """A root of each value is Gaussian, around the node's own level and in proportion to its own scale.

    The inputs come from a filter of the node's past: `offset` [M, F] is added to every state's mean, and `stretch`
    multiplies its deviation. So the parameters, which are those of `Autoregressive`, have no units.

    Parameters
    ----------
    min_variance : float
        The floor of a variance, as a share of that which the filter expects.
    shrinkage : float
        The precision of the prior on slopes.
    n_regressors : int
        P, which `with_regressors` sets.
    root : int
        1 for the values themselves, 2 for square roots, and so on.
    knees : list of float
        Per feature, the size below which the root is nearly linear. A fit sets it.
    first_slopes : list of lists of float
        Per feature, the slopes that EM begins from. A fit sets it.
    """

    root: int = 1
    knees: Sequence[float] = ()
    first_slopes: Sequence[Sequence[float]] = ()
    standardised = False
    start_precision: ClassVar[float] = 5.0  # the filter's slopes are robust to jumps, and least squares is not
    fused_as: ClassVar[str | None] = "tracked"
    prior = "autoregression"
    has_latent = True

    @property
    def link(self) -> Root:
        return Root(self.root, self.knees)

    def start(self, sample: Tensor, n_states: int, rng: np.random.Generator) -> Tensors:
        """All states begin from the filter's own prediction, and differ in how far they stray from it."""
        slopes = torch.tensor(self.first_slopes, dtype=torch.float64)
        shared = torch.nn.functional.pad(slopes, (0, self.n_regressors - slopes.shape[1]))
        coefficients = shared.repeat(n_states, 1, 1)
        coefficients[..., 0] += torch.tensor(rng.normal(0, 0.3, coefficients.shape[:2])) * (n_states > 1)
        variances = torch.tensor(np.geomspace(0.2, 4, n_states) if n_states > 1 else [1.0])
        return {"coefficients": coefficients, "variance": variances[:, None].repeat(1, len(shared)), "shared": shared}

    def location(self, parameters: Tensors, **inputs: Tensor) -> Tensor:
        return super().mean(parameters, **inputs) + inputs["offset"][:, None]

    def mean(self, parameters: Tensors, **inputs: Tensor) -> Tensor:
        location = self.location(parameters, **inputs)
        if self.root == 1:
            return location
        deviation, zero = self.deviation(parameters, **inputs), location.new_zeros(1)
        return self.link.excess(location, deviation, zero) - self.link.excess(-location, deviation, zero)

    def log_density(self, parameters: Tensors, x: Tensor, **inputs: Tensor) -> Tensor:
        x = x.nan_to_num(0)  # a NaN would reach the gradient
        error = self.link.forward(x)[:, None] - self.location(parameters, **inputs)
        return gaussian_log_density(error, self.deviation(parameters, **inputs)) + self.link.log_slope(x)[:, None]

    def statistics(self, parameters: Tensors, x: Tensor, weights: Tensor, **inputs: Tensor) -> Tensor:
        return super().statistics(parameters, self.link.forward(x) - inputs["offset"], weights, **inputs)

    def cdf(self, parameters: Tensors, x: Tensor, **inputs: Tensor) -> Tensor:
        error = self.link.forward(x)[:, None] - self.location(parameters, **inputs)
        return normal_cdf(error.div_(self.deviation(parameters, **inputs)))

    def describe(self, parameters: Tensors, centre: Tensor, spread: Tensor) -> Tensors:
        return {name: parameters[name] for name in ("coefficients", "variance")}


@dataclass(frozen=True)
class Counts(Tracked):
    """Whole numbers: the draws of `Tracked`, rounded. The mass below 0 goes to 0, until a node goes negative.

    It has the same settings and parameters. The input `floor` [M, F] is 0, or else minus infinity.
    """

    discrete = True
    fused_as: ClassVar[str | None] = "rounded"
    prior = "autoregression"
    has_latent = True

    def invalid(self, parameters: Tensors | None, x: Tensor) -> tuple[Tensor, str] | None:
        """After the fit any number has a score: that of the interval around it."""
        if parameters is None:
            return (x.abs() >= LARGEST_COUNT) | (x.frac().abs() > 0), "this emission takes whole numbers"
        return x.abs() >= LARGEST_COUNT, "that is too large for a count"

    def interval(self, x: Tensor, inputs: Tensors) -> tuple[Tensor, Tensor, Tensor]:
        """The ends [M, F] of the roots that round to `x`, less the offset; and the log of the share that it keeps."""
        is_least = (x - inputs["floor"]).abs() < 0.5
        lower = self.link.forward(x - 0.5).masked_fill(is_least, -torch.inf)
        log_share = (x <= inputs["floor"] - 0.5) * x.new_tensor(math.log(_NEGATIVE_SHARE))
        return lower - inputs["offset"], self.link.forward(x + 0.5) - inputs["offset"], log_share

    def _within(self, parameters: Tensors, x: Tensor, inputs: Tensors) -> tuple[Tensor, Tensor, Tensor]:
        """[M, C, F]: the log-mass of each value, and the first two moments of the standardised root behind it."""
        *ends, log_share = self.interval(x.nan_to_num(0), inputs)
        mean, deviation = Autoregressive.mean(self, parameters, **inputs), self.deviation(parameters, **inputs)
        log_mass, first, second = interval_moments(
            *((end.clamp(min=-1e30)[:, None] - mean) / deviation for end in ends)
        )
        return log_mass + log_share[:, None], first, second

    def log_density(self, parameters: Tensors, x: Tensor, **inputs: Tensor) -> Tensor:
        return self._within(parameters, x, inputs)[0]

    def statistics(self, parameters: Tensors, x: Tensor, weights: Tensor, **inputs: Tensor) -> Tensor:
        """Those of `Autoregressive`, in expectation over the roots that round to `x`."""
        _, first, second = self._within(parameters, x, inputs)
        statistics = Autoregressive.statistics(self, parameters, x, weights, **inputs)
        moments, shares = moment_matrices(statistics), weights[..., None] * is_observed(x)[:, None]
        scaled = inputs["regressors"] / inputs["stretch"][..., None]
        moments[..., :-1, -1] = moments[..., -1, :-1] = torch.einsum("mcf,mfp->cfp", shares * first, scaled)
        moments[..., -1, -1] = (shares * second).sum(0)
        moments = moments_of_values(moments, parameters["coefficients"], parameters["variance"].sqrt())
        return as_statistics(statistics[..., 0], moments)

    def cdf(self, parameters: Tensors, x: Tensor, **inputs: Tensor) -> Tensor:
        return super().cdf(parameters, x.floor() + 0.5, **inputs) * (x >= inputs["floor"])[:, None]

    def mean(self, parameters: Tensors, **inputs: Tensor) -> Tensor:
        location, deviation = self.location(parameters, **inputs), self.deviation(parameters, **inputs)
        mean, is_unbounded = self._mean_above_zero(location, deviation), inputs["floor"].isinf()[:, None]
        return mean - is_unbounded * self._mean_above_zero(-location, deviation) if is_unbounded.any() else mean

    def _mean_above_zero(self, location: Tensor, deviation: Tensor) -> Tensor:
        """The sum of the chances of reaching each count."""
        total = self.link.excess(location, deviation, location.new_full((1,), _SUMMED_COUNTS))
        ends = [(count + 0.5) ** (1 / self.root) for count in range(_SUMMED_COUNTS + 1)]
        *chances, beyond = (normal_cdf((location - end) / deviation) for end in ends)
        return sum(chances, total - (chances[-1] - beyond) / 24)  # with Euler and Maclaurin's correction

    def sample(self, parameters: Tensors, states: Tensor, generator: torch.Generator, **inputs: Tensor) -> Tensor:
        return super().sample(parameters, states, generator, **inputs).round_().maximum(inputs["floor"])
