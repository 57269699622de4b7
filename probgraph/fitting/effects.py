"""What seasons and covariates add to each node's values: a regression per node, shrunk towards the shared one."""

import numpy as np
import torch
from torch import Tensor

from probgraph._core.tensors import is_observed
from probgraph._core.typing import Array

_VALUES_AT_ONCE = 1 << 20
_MOST_PERSISTENCE = 0.995
_ITERATIONS = 8


def _moments(columns: Tensor) -> Tensor:
    return columns.mT @ columns


def _fit(moments: Tensor) -> Tensor:
    """[n, K, 1]: the least-squares slopes of the last column on the others, with a trace of ridge."""
    gram = moments[:, :-1, :-1]
    ridge = 1e-6 * gram.diagonal(dim1=1, dim2=2).amax(1) + 1e-12
    return torch.linalg.solve(gram + ridge[:, None, None] * torch.eye(gram.shape[1]), moments[:, :-1, -1:])


def evidence(values: Array, waves: Array, covariates: Array | None) -> Array:
    """[N, K + 1, K + 1]: for each series of `values` [T, N], the moments of the K inputs and the value over its noise.

    They add up over graphs. The noise is a first-order autoregression, which Prais and Winsten's differences whiten.
    """
    width = waves.shape[1] + (0 if covariates is None else covariates.shape[2])
    size, parts = max(1, _VALUES_AT_ONCE // (len(values) * (width + 2))), []
    for start in range(0, values.shape[1] if width else 0, size):
        y = torch.tensor(values[:, start : start + size].T)[..., None]
        seen, shared = is_observed(y), torch.tensor(waves).expand(len(y), -1, -1)
        own = [] if covariates is None else [torch.tensor(covariates[:, start : start + size]).transpose(0, 1)]
        columns = torch.cat([torch.ones_like(y), shared, *own, y.nan_to_num(0)], 2).mul_(seen)
        errors = columns[..., -1:] - columns[..., :-1] @ _fit(_moments(columns))
        follows = seen & torch.cat([torch.zeros_like(seen[:, :1]), seen[:, :-1]], 1)
        lagged = errors.roll(1, 1) * follows
        persistence = ((errors * lagged).sum(1) / (lagged.square().sum(1) + 1e-12)).clamp_(0, _MOST_PERSISTENCE)[
            :, None
        ]
        earlier = columns.roll(1, 1)
        columns.mul_(torch.where(follows, 1, (1 - persistence**2).sqrt())).addcmul_(earlier, -persistence * follows)
        moments, count = _moments(columns), seen.sum((1, 2))
        squares = moments[:, -1, -1] - (moments[:, -1:, :-1] @ _fit(moments))[:, 0, 0]
        # One more error of the values' own size keeps a short or perfect fit from looking certain.
        noise = (squares.clamp(min=0) + 1 - persistence[:, 0, 0] ** 2) / (count - width).clamp(min=1)
        centred = moments[:, 1:, 1:] - moments[:, 1:, :1] * moments[:, :1, 1:] / moments[:, :1, :1].clamp(min=1e-12)
        parts.append((centred / noise[:, None, None]).numpy())
    return np.concatenate(parts) if width else np.zeros((values.shape[1], 1, 1))


def shrunk_effects(moments: Array) -> Array:
    """[N + 1, K]: each node's slopes, and then the shared ones, from `evidence` on standardised values.

    The nodes' slopes have a Gaussian prior, whose mean and variances are fitted to them by MacKay's fixed point.
    """
    gram, cross = moments[:, :-1, :-1], moments[:, :-1, -1:]
    if not (width := gram.shape[1]):
        return np.zeros((len(gram) + 1, 0))
    identity, variances = np.eye(width), np.full(width, 0.1)
    for _ in range(_ITERATIONS):
        covariance = np.linalg.inv(gram + identity / variances)
        kept = covariance / variances  # the share of the prior's mean that a node keeps
        shared = np.linalg.solve((gram @ kept).sum(0) + identity, (kept.mT @ cross).sum(0))
        slopes = (covariance @ cross + kept @ shared)[..., 0]
        determined = (1 - kept.diagonal(axis1=1, axis2=2)).sum(0)
        variances = np.clip(np.square(slopes - shared.T).sum(0) / (determined + 1e-9), 1e-8, 1)
    return np.vstack([slopes, shared.T])
