"""The distinct values of discrete features, so that a family evaluates each only once."""

import torch
from torch import Tensor


def distinct_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    """Split whole numbers `x` [M, F] into the distinct pairs of a feature and a value.

    Returns `rows` [R, F], each of which holds one pair and is NaN elsewhere, and the row [M, F] of each entry of `x`.
    A missing entry has a row that is all NaN.
    """
    n_features = x.shape[1]
    # key = (value + 1) * n_features + feature, with -1 standing for a missing value.
    keys = x.nan_to_num(-1).long().add_(1).mul_(n_features).add_(torch.arange(n_features, device=x.device))
    if keys.numel() and int(keys.max()) < keys.numel():  # counting is much faster than sorting
        taken = keys.flatten().bincount() > 0
        distinct, codes = taken.nonzero()[:, 0], (taken.cumsum(0) - 1)[keys]
    else:
        distinct, codes = keys.unique(return_inverse=True)
    features, values = distinct % n_features, (distinct // n_features - 1).double()
    values.masked_fill_(values < 0, torch.nan)
    rows = x.new_full((len(distinct), n_features), torch.nan)
    return rows.scatter_(1, features[:, None], values[:, None]), codes
