"""Stochastic variational inference for one layer."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyro
import torch
from pyro.infer import Trace_ELBO

from probgraph._core.devices import private_generator
from probgraph.variational.guide import LayerGuide
from probgraph.variational.layer_model import LayerModel

_FINAL_RATE = 0.03  # as a share of the first
_CHECK_DRAWS = 4


class Ascent(NamedTuple):
    n_steps: int
    batch_size: int
    learning_rate: float


@contextmanager
def isolated(rng: np.random.Generator) -> Iterator[None]:
    """Hide what happens from the caller's generator and Pyro handlers."""
    with private_generator(rng), pyro.poutine.block():
        yield


def ascend(
    model: LayerModel, guide: LayerGuide, ascent: Ascent, rng: np.random.Generator, report: Callable[[str], None]
) -> list[float]:
    """Fit the guide in place. Returns each step's estimate of the ELBO per observed node-step."""
    likelihood, elbo, history = model.likelihood, Trace_ELBO(), list[float]()
    optimiser = torch.optim.Adam(guide.parameters(), betas=(0.8, 0.98), fused=True)
    probe = likelihood.minibatch(ascent.batch_size, rng)

    def diverged(sign: str) -> ValueError:
        return ValueError(f"The variational fit diverged after {len(history)} steps: {sign}. Lower learning_rate.")

    def estimate(minibatch: torch.Tensor | None) -> torch.Tensor:
        try:
            value = -elbo.differentiable_loss(model, guide, minibatch) / likelihood.n_observed
        except (ValueError, torch.linalg.LinAlgError) as error:
            if not history:  # so the fault lies in a prior
                raise
            raise diverged("parameters left their range") from error
        if not value.isfinite():
            raise diverged(f"the ELBO is {value.item()}")
        return value

    @torch.no_grad()
    def level() -> float:
        return float(np.median([estimate(probe) for _ in range(_CHECK_DRAWS)]))

    with warnings.catch_warnings(), torch.enable_grad():
        warnings.filterwarnings("ignore", "Encountered (NaN|[+-]inf)")  # they become errors here
        start = level()
        for rate in ascent.learning_rate * np.geomspace(1, _FINAL_RATE, ascent.n_steps):
            value = estimate(likelihood.minibatch(ascent.batch_size, rng))
            optimiser.zero_grad()
            (-likelihood.n_observed * value).backward()
            optimiser.param_groups[0]["lr"] = rate
            optimiser.step()
            history.append(value.item())
            report(f"ELBO {history[-1]:.4f}")
        # The allowance is far above the noise of the estimate, which is largest on tiny data.
        size = sum(parameter.numel() for parameter in guide.parameters())
        if (end := level()) < start - 0.5 - size / likelihood.n_observed:
            raise diverged(f"the ELBO fell from {start:.4g} to {end:.4g}")
    return history
