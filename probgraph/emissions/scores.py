"""The Gaussian's distribution function and scoring rules, for emissions, networks and baselines alike."""

import math

import torch
from torch import Tensor

HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2
_LARGEST_EXPONENT = 700  # beyond it exp(-z) is subnormal, and many times slower


def normal_cdf(z: Tensor) -> Tensor:
    """P(Z <= z) of a standard Gaussian. `torch.special.ndtr` would round the lower tail to 0 from about -8."""
    return torch.erfc(z * -math.sqrt(0.5)).div_(2)


def gaussian_log_density(error: Tensor, deviation: Tensor) -> Tensor:
    """The log-density of a value that lies `error` from the mean. The arguments broadcast."""
    z = error / deviation
    return torch.addcmul(deviation.log() + HALF_LOG_TWO_PI, z, z, value=0.5).neg_()


def mean_magnitude(mean: Tensor, deviation: Tensor) -> Tensor:
    """E|X| of a Gaussian X. The arguments broadcast."""
    z = mean / (math.sqrt(2) * deviation)
    bell = z.square().clamp_(max=_LARGEST_EXPONENT).neg_().exp_()
    return mean * z.erf() + math.sqrt(2 / math.pi) * deviation * bell


def gaussian_crps(error: Tensor, deviation: Tensor) -> Tensor:
    """The continuous ranked probability score of a value that lies `error` from the mean."""
    return mean_magnitude(error, deviation) - deviation / math.sqrt(math.pi)
