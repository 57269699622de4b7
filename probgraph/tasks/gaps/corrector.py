"""From clues to quantiles, as learned from hidden values: a regression, and with enough examples small networks."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.special import ndtr
from torch import Tensor

from probgraph._core.typing import Array
from probgraph.tasks.gaps.clues import Clues

SCORES = np.linspace(-2.625, 2.625, 15)  # the quantiles are those at which a standard Gaussian has these values
N_FOLDS = 4

_FEWEST_FOR_NETWORKS = 3000  # examples
_WIDTH, _BATCH, _EPOCHS, _MOST_STEPS, _RATE, _DECAY = 64, 192, 8, 3200, 4e-3, 0.1
_NOISE = 0.2  # added to the inputs in training, in their deviations
_RIDGE = 100
_ROWS_AT_A_TIME = 4096


class _Networks:
    """One for each fold, side by side, with two hidden layers each."""

    def __init__(self, clues: Clues, generator: torch.Generator) -> None:
        self.centre, self.spread = (inputs := _inputs(clues)).mean(0), inputs.std(0) + 0.05
        shapes = (inputs.shape[1], _WIDTH), (_WIDTH, _WIDTH), (_WIDTH, 1 + len(SCORES))
        self.weights = [
            inputs.new_empty(N_FOLDS, *shape).normal_(0, (3 * shape[0]) ** -0.5, generator=generator)
            for shape in shapes
        ]
        self.biases = [inputs.new_zeros(N_FOLDS, 1, shape[1]) for shape in shapes]

    def standardised(self, clues: Clues) -> Tensor:
        return _inputs(clues).sub_(self.centre).div_(self.spread).clamp_(-6, 6)

    def forward(self, values: Tensor) -> Tensor:
        """[folds, M, Q] from [folds, M, inputs]: a median, and positive rises from each quantile to the next."""
        for weight, bias in zip(self.weights[:-1], self.biases, strict=False):
            values = torch.nn.functional.silu(torch.baddbmm(bias, values, weight))
        values = torch.baddbmm(self.biases[-1], values, self.weights[-1])
        rises = values[..., 1:].clamp(max=4).exp().mul(0.4).cumsum(2)
        return values[..., :1] + rises - rises[..., len(SCORES) // 2, None]

    @torch.no_grad()
    def quantiles(self, clues: Clues) -> Array:
        """[folds, M, Q]: of the error, in units of the scale."""
        blocks = self.standardised(clues).split(_ROWS_AT_A_TIME)
        return torch.cat([self.forward(rows.expand(N_FOLDS, -1, -1)) for rows in blocks], 1).numpy()


def _inputs(clues: Clues) -> Tensor:
    return torch.from_numpy(np.hstack([np.arcsinh(clues.rivals), clues.setting]))


@torch.inference_mode(False)  # which also turns gradients on, whatever the caller has set
def _trained(clues: Clues, errors: Array, folds: Array) -> _Networks:
    """By the pinball loss. No network sees the examples of its own fold."""
    rng, networks = np.random.default_rng(0), _Networks(clues, torch.Generator().manual_seed(0))
    inputs = networks.standardised(clues)
    targets, sizes, levels = map(inputs.new_tensor, (errors[:, None], clues.scale[:, None], ndtr(SCORES)))
    n_steps = min(_MOST_STEPS, _EPOCHS * len(inputs) // _BATCH)
    batches = [rng.choice(np.flatnonzero(folds != fold), (n_steps, _BATCH)) for fold in range(N_FOLDS)]
    noise = inputs.new_tensor(rng.normal(0, _NOISE, (n_steps + _BATCH, inputs.shape[1])))
    parameters = [tensor.requires_grad_() for tensor in (*networks.weights, *networks.biases)]
    optimiser = torch.optim.AdamW(parameters, _RATE, weight_decay=_DECAY, fused=True)
    for step, rows in enumerate(torch.from_numpy(np.stack(batches, 1))):
        optimiser.param_groups[0]["lr"] = _RATE * (1 - step / n_steps)
        quantiles = networks.forward(inputs[rows] + noise[step : step + _BATCH])
        optimiser.zero_grad()
        quantiles.backward(sizes[rows] * ((targets[rows] < quantiles).float() - levels))  # the loss's own gradient
        optimiser.step()
    return networks


class Corrector(NamedTuple):
    """The distribution of the error of the field's mean, given the clues."""

    slopes: Array  # [R]: on the rivals
    reach: Array  # [R]: the farthest that each rival lay in the examples, beyond which it is not believed
    networks: _Networks | None
    shifts: Array  # [Q]: what makes each quantile right, on examples that its network has not seen

    @classmethod
    def learn(cls, clues: Clues, truths: Array, folds: Array) -> "Corrector":
        """From M examples, each with its standardised value and the number of its fold."""
        errors, design = (truths - clues.estimate) / clues.scale, clues.rivals.astype(float)
        slopes = np.zeros(design.shape[1])
        for _ in range(3):  # reweighted, so that no large error rules the regression
            weighted = design.T / np.abs(errors - design @ slopes).clip(min=1)
            slopes = np.linalg.solve(weighted @ design + _RIDGE * np.eye(len(slopes)), weighted @ errors)
        errors, networks = errors - design @ slopes, None
        misses = errors[:, None].repeat(len(SCORES), 1)
        if len(errors) - np.bincount(folds).max() >= _FEWEST_FOR_NETWORKS:
            networks = _trained(clues, errors, folds)
            misses -= networks.quantiles(clues)[folds, np.arange(len(folds))]
        shifts = [np.quantile(own, q, method="weibull") for own, q in zip(misses.T, ndtr(SCORES), strict=True)]
        return cls(slopes, np.abs(design).max(0), networks, np.array(shifts))

    def quantiles(self, clues: Clues) -> Array:
        """[M, Q]: standardised, at the levels of `SCORES`."""
        errors = (clues.rivals.clip(-self.reach, self.reach) @ self.slopes)[:, None] + self.shifts
        if self.networks:
            errors += self.networks.quantiles(clues).mean(0)
        return clues.estimate[:, None] + clues.scale[:, None] * np.sort(errors)


def at_scores(quantiles: Array, scores: Array) -> Array:
    """[M, len(scores)] from `quantiles` [M, Q]: linear in the Gaussian's score, also beyond the ends."""
    places = (scores - SCORES[0]) / (SCORES[1] - SCORES[0])
    below = np.floor(places).astype(int).clip(0, len(SCORES) - 2)
    return quantiles[:, below] + (places - below) * (quantiles[:, below + 1] - quantiles[:, below])
