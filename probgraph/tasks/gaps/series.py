"""Values as standardised series, on a scale where a Gaussian describes them."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from probgraph._core.typing import Array

_MOST_SENTINELS = 3  # distinct values, at each end of a series
_SENTINEL_DISTANCE = 2  # from the rest of the series, in widths of the rest
_FEWEST_FOR_CONSTANT = 10


def signed_root(x: Array) -> Array:
    return np.copysign(np.sqrt(np.abs(x)), x)


def sentinels(x: Array) -> Array:
    """[T, N]: where one feature holds a code such as 9999 or -999.

    These are a few distinct values, never 0, with a wide empty stretch between them and the rest of their series.
    """
    roots = signed_root(x)
    found, counts = np.zeros(x.shape, bool), np.count_nonzero(~np.isnan(x), axis=0)
    least_width = float(np.all(np.isnan(x) | (x == x.round())))
    for values in (roots, -roots):
        bottom, rest = np.fmin.reduce(values), values
        tops = [np.fmax.reduce(values)]
        for _ in range(_MOST_SENTINELS):
            rest = np.where(rest < tops[-1], rest, np.nan)
            tops.append(np.fmax.reduce(rest))
        usual_width = np.fmax(pd.Series(tops[-1] - bottom).median(), least_width)
        for above, below in pairwise(tops):
            width, beyond = np.fmax(below - bottom, usual_width), values >= above
            is_apart = (above - below > _SENTINEL_DISTANCE * width) & (width > 0)
            found |= beyond & is_apart & (4 * beyond.sum(0) < counts)
    return found & (x != 0)


class Units(NamedTuple):
    """Between series [S, ...] in the user's units and standardised ones. Each field is [S, 1]."""

    is_rooted: Array  # a series that is never negative is modelled by its square root
    centre: Array
    spread: Array
    is_constant: Array

    @classmethod
    def of(cls, x: Array, features: Array) -> "Units":
        """From series [S, T] and the number of each one's feature."""
        is_rooted = ~np.isin(features, features[(x < 0).any(1)])[:, None]
        values = np.where(is_rooted, signed_root(x), x)
        counts = np.count_nonzero(~np.isnan(x), axis=1, keepdims=True)
        centre = np.nansum(values, 1, keepdims=True) / counts.clip(min=1)
        is_flat = ~(np.fmax.reduce(x, 1) > np.fmin.reduce(x, 1))[:, None]
        own = np.where(is_flat, np.nan, np.nansum(np.square(values - centre), 1, keepdims=True) / (counts - 1).clip(1))
        usual = pd.DataFrame(own).groupby(features).transform("median").fillna(1).to_numpy()
        spread = np.sqrt(np.where(is_flat | (counts < 3), usual, own))
        return cls(is_rooted, centre, spread, is_flat & (counts >= _FEWEST_FOR_CONSTANT))

    def standardised(self, x: Array) -> Array:
        return ((np.where(self.is_rooted, signed_root(x), x) - self.centre) / self.spread).astype(np.float32)

    def restored(self, z: Array, series: Array) -> Array:
        """`z` [M, K], whose rows are of those series, in the user's units."""
        values = self.centre[series] + z * self.spread[series]
        return np.where(self.is_rooted[series], values * np.abs(values), values)
