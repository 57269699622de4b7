"""The kernels that solve a tile of small problems at a time, against NumPy and SciPy."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm

from probgraph.kernels.cpu.quantiles import mixture_quantiles
from probgraph.kernels.cpu.systems import solve_ridged


@pytest.mark.parametrize(("n_systems", "size"), [(1, 1), (5, 3), (70, 41)])
def test_ridged_systems(n_systems, size):
    rng = np.random.default_rng(size)
    design = rng.normal(size=(n_systems, size, size // 2))  # so that only the ridge makes them regular
    grams, added, targets = design @ design.mT, *rng.uniform(0.01, 1, (2, n_systems, size))
    inverses = np.linalg.inv(grams + added[..., None] * np.eye(size))
    solutions, diagonals = solve_ridged(grams, added, targets)
    np.testing.assert_allclose(solutions, (inverses @ targets[..., None])[..., 0], atol=1e-9)
    np.testing.assert_allclose(diagonals, inverses.diagonal(0, 1, 2), rtol=1e-9)


@pytest.mark.parametrize("n_distinct", [1, 45])
@pytest.mark.parametrize(("is_draw", "n_levels", "tolerance"), [(False, 3, 1e-9), (True, 1, 1e-3)])
def test_quantiles_of_mixtures(n_distinct, is_draw, n_levels, tolerance):
    rng = np.random.default_rng(0)
    weights, scores = rng.dirichlet(np.ones(4), 45), rng.normal(size=(45, 5, n_levels))
    means, deviations = rng.normal(0, 2, (n_distinct, 4, 5)), rng.uniform(0.3, 2, (n_distinct, 4, 5))
    values = mixture_quantiles(weights, means, deviations, scores, is_draw=is_draw)
    states = norm(means[..., None], deviations[..., None])
    terms = states.logpdf(values[:, None]) * is_draw
    shares = softmax(np.log(weights)[..., None, None] + terms.cumsum(2) - terms, 1)
    np.testing.assert_allclose((shares * states.cdf(values[:, None])).sum(1), norm.cdf(scores), atol=tolerance)
