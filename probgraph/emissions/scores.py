"""Scoring rules, for emissions, networks and baselines alike."""

import math

import torch
from torch import Tensor

HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2
_FAR_TAIL = 25.0  # deviations
_LARGEST_EXPONENT = 700  # beyond it exp(-z) is subnormal, and many times slower


def normal_cdf(z: Tensor) -> Tensor:
    """P(Z <= z) of a standard Gaussian. `torch.special.ndtr` would round the lower tail to 0 from about -8."""
    return torch.erfc(z * -math.sqrt(0.5)).div_(2)


def gaussian_log_density(error: Tensor, deviation: Tensor) -> Tensor:
    """The log-density of a value that lies `error` from the mean. The arguments broadcast."""
    z = error / deviation
    return torch.addcmul(deviation.log() + HALF_LOG_TWO_PI, z, z, value=0.5).neg_()


def interval_moments(lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For a standard Gaussian Z between finite ends: the log-probability, E Z and E Z**2."""
    # Mirrored into the upper tail, where small probabilities keep their digits.
    near, far = torch.maximum(lower, -upper).clamp(min=-_FAR_TAIL), torch.maximum(upper, -lower)
    if near.numel() and near.max() > _FAR_TAIL:
        # Before they underflow, the interval is moved in and widened, as the tail is exponential by then.
        start, ratio = near.clamp(max=_FAR_TAIL), (near / _FAR_TAIL).clamp(min=1)
        moved, (log_mass, first, second) = near - start, _upper_moments(start, start + (far - near) * ratio)
        log_mass = log_mass - ratio.log() - moved * (_FAR_TAIL + moved / 2)
        first, second = first + moved, second + moved * (2 * first + moved)
    else:
        log_mass, first, second = _upper_moments(near, far)
    return log_mass, first.copysign(lower + upper), second


def _upper_moments(start: Tensor, stop: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    stop = stop.clamp(max=_FAR_TAIL + 10)
    mass = torch.erfc(start * math.sqrt(0.5)).sub(torch.erfc(stop * math.sqrt(0.5))).mul_(0.5).clamp(min=1e-300)
    peak = start.new_tensor(-HALF_LOG_TWO_PI)
    at_start, at_stop = (torch.addcmul(peak, end, end, value=-0.5).exp_() / mass for end in (start, stop))
    return mass.log(), at_start - at_stop, (start * at_start).addcmul_(stop, at_stop, value=-1).add_(1)


def mean_magnitude(mean: Tensor, deviation: Tensor) -> Tensor:
    """E|X| of a Gaussian X. The arguments broadcast."""
    z = mean / (math.sqrt(2) * deviation)
    bell = z.square().clamp_(max=_LARGEST_EXPONENT).neg_().exp_()
    return mean * z.erf() + math.sqrt(2 / math.pi) * deviation * bell


def gaussian_crps(error: Tensor, deviation: Tensor) -> Tensor:
    """The continuous ranked probability score of a value that lies `error` from the mean."""
    return mean_magnitude(error, deviation) - deviation / math.sqrt(math.pi)


def gaussian_mixture_crps(x: Tensor, weights: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
    """[M, F]: E|X - x| - E|X - X'| / 2, for `weights` [M, C] and moments [C, F] or [M, C, F]."""
    total = mean_magnitude(x[:, None] - mean, deviation)
    for state, share in enumerate(weights.T):
        gap_mean = mean - mean[..., state, None, :]
        gap_deviation = torch.hypot(deviation, deviation[..., state, None, :])
        total -= share[:, None, None] * mean_magnitude(gap_mean, gap_deviation) / 2
    return (weights[..., None] * total).sum(1)


def crps_from_draws(draws: Tensor, x: Tensor) -> Tensor:
    """An unbiased estimate of each value's score, from `draws` [D, ...] of its own distribution."""
    count = len(draws)
    # In sorted order, a draw is the larger one in as many pairs as its rank.
    net_pairs = 2 * torch.arange(count, dtype=draws.dtype, device=draws.device) - (count - 1)
    half_spread = torch.tensordot(net_pairs, draws.sort(0).values, 1) / (count * (count - 1))
    return (draws - x).abs().mean(0) - half_spread


def mixture_crps_from_draws(draws: Tensor, weights: Tensor, x: Tensor) -> Tensor:
    """[M, F]: the score under mixtures `weights` [M, C] of states that all rows share, from their `draws` [C, D, F]."""
    columns = []
    for values, by_state in zip(x.T, draws.permute(2, 0, 1).sort().values, strict=True):
        between_states = torch.stack([_mean_distance(by_state, own).mean(1) for own in by_state])
        columns.append((weights * (_mean_distance(by_state, values).T - weights @ between_states / 2)).sum(1))
    return torch.stack(columns, 1)


def _mean_distance(draws: Tensor, values: Tensor) -> Tensor:
    """[C, M]: from each of `values` [M] to each state's sorted `draws` [C, D]."""
    sums = torch.nn.functional.pad(draws.cumsum(1), (1, 0))
    below = torch.searchsorted(draws.contiguous(), values.repeat(len(draws), 1))
    return (values * (2 * below - draws.shape[1]) + sums[:, -1:] - 2 * sums.gather(1, below)) / draws.shape[1]
