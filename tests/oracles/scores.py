"""Scoring rules from their definitions."""

import numpy as np
from scipy import stats


def integrated_crps(values, mean, deviation):
    """The integral of (F(t) - [t >= value])^2 for Gaussians F, by quadrature on either side of the value."""
    points, weights = np.polynomial.legendre.leggauss(200)
    z = ((values - mean) / deviation)[..., None]
    reach = np.abs(z) + 10
    offsets = reach * (points + 1) / 2
    integrand = stats.norm.cdf(z - offsets) ** 2 + stats.norm.sf(z + offsets) ** 2
    return deviation * (integrand * weights * reach / 2).sum(-1)
