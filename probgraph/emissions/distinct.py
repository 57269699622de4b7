"""The distinct values of discrete features, so that a family evaluates each only once."""

import torch
from torch import Tensor


def distinct_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    """A row for each whole number that a feature of `x` [M, F] takes, with the others missing; and which is where."""
    n_features = x.shape[1]
    # Missing values take the keys below n_features.
    keys = x.nan_to_num(-1).long().add_(1).mul_(n_features).add_(torch.arange(n_features, device=x.device))
    if keys.numel() and int(keys.max()) < keys.numel():  # counting is much faster than sorting
        taken = keys.flatten().bincount() > 0
        distinct, codes = taken.nonzero()[:, 0], (taken.cumsum(0) - 1)[keys]
    else:
        distinct, codes = keys.unique(return_inverse=True)
    features, values = distinct % n_features, distinct // n_features - 1
    rows = x.new_full((len(distinct), n_features), torch.nan)
    return rows.scatter_(1, features[:, None], values.double().masked_fill_(values < 0, torch.nan)[:, None]), codes
