"""The regression kernels in float32, where digits are scarce. The emissions' tests check them in float64."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import integrate, stats

import probgraph as pg
from probgraph.emissions.autoregressive import Autoregressive
from probgraph.inference.evidence import GenericEvidence
from probgraph.kernels.contract import LANES, Expectations
from probgraph.kernels.cpu import regression
from probgraph.kernels.tiling import Tiling


def interval_by_quadrature(upper, width):
    """The log-mass of a standard Gaussian there, and its first two moments."""
    densest = np.clip(0, upper - width, upper)
    reach = 40 / max(1, abs(densest))
    ends = max(upper - width - densest, -reach), min(upper - densest, reach)
    mass, first, second = (
        integrate.quad(lambda t, n=n: (densest + t) ** n * np.exp(-t * (densest + t / 2)), *ends)[0] for n in range(3)
    )
    return np.log(mass) + stats.norm.logpdf(densest), first / mass, second / mass


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float64, 1e-9)])
@pytest.mark.parametrize("width", [2.0**-20, 2.0**-10, 2.0**-6, 2.0**-4, 2.0**-3, 1, 7, 2.0**30])
def test_narrow_wide_and_far_intervals_equal_quadrature(width, dtype, tolerance):
    uppers = np.concatenate([np.arange(-12, 12) / 4, [-3000, -300, -40, -9, 9, 40, 300, 3000]])
    columns = torch.tensor(np.stack([np.ones(LANES), uppers]), dtype=dtype)[None, None]
    widths = torch.full((1, 1, LANES), width, dtype=dtype)
    table = torch.tensor([0, -(0.5**0.5), 0], dtype=torch.float64).repeat(1, LANES, 1)
    one_state_per_lane = torch.eye(LANES, dtype=dtype)[None]

    log_mass = regression.log_densities(columns, widths, table, torch.zeros(1, LANES, dtype=dtype))[0, 0]
    _, moments = regression.moments(columns, widths, table, one_state_per_lane)
    expected = np.transpose([interval_by_quadrature(upper, width) for upper in uppers])
    assert_allclose([log_mass, moments[:, 0, 0, 1], moments[:, 0, 1, 1]], expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("emission", ["gaussian", "counts"])
@pytest.mark.parametrize("noise", [300, 1], ids=["noisy", "nearly collinear"])
def test_float32_fits_as_float64_does(noise, emission):
    rng = np.random.default_rng(0)
    x = 1000 * np.sin(np.arange(600)[:, None] / 5 + 6 * rng.random(10)) + noise * rng.normal(size=(600, 10))
    settings = {"lags": 8, "max_iter": 8, "tol": 0, "emission": emission, "root": 1}
    fits = [
        pg.HMM4G(3, 1, dtype=dtype, **settings).fit(pg.TemporalGraph(x.round())) for dtype in ("float32", "float64")
    ]
    assert_allclose(fits[0].history_, fits[1].history_, atol=1e-4)


def test_the_torch_form_holds_nothing_larger_than_its_inputs():
    x, tiling = torch.randn(20, 32, 1, dtype=torch.float64), Tiling([(20, 32)], torch.device("cpu"))
    inputs = {"regressors": torch.randn(20, 32, 1, 100, dtype=torch.float64), "stretch": torch.ones_like(x)}
    source = GenericEvidence(Autoregressive(1e-6, 1, 100), [x], [inputs], tiling, torch.float32)
    expectations = Expectations(None, None, None, torch.rand(20, 3, LANES))
    sizes = []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    with Watch():
        source.statistics({}, expectations)
    assert max(sizes) < 1.1 * inputs["regressors"].numel()
