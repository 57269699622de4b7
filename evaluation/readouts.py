"""Readouts: supervised maps from any model's embeddings to targets."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from probgraph._core.tensors import is_observed
from probgraph._core.typing import Array
from probgraph._core.validation import check_integer, seeded_generator
from probgraph.kernels.placement import NETWORK_COST, choose_device
from probgraph.preprocessing.ridge import Moments, Ridge, best_ridge

_BATCH_ROWS = 2048


class MLPSettings(NamedTuple):
    """An MLP's shape, and how it is trained."""

    layers: int = 1  # hidden ones
    hidden: int = 32
    learning_rate: float = 0.01
    weight_decay: float = 0.0005
    max_epochs: int = 1000
    patience: int = 100


@dataclass(frozen=True)
class MLP:
    """A trained readout. Its network predicts standardised targets."""

    weights: list[Tensor]  # per layer, [inputs + 1, outputs]: the last row is the bias
    centre: Array
    spread: Array
    validation_error: float  # mean squared

    def predict(self, embeddings: Array) -> Array:
        """[..., D] to [..., K]."""
        rows = torch.as_tensor(embeddings, dtype=torch.float32).flatten(0, -2)
        standardised = _forward([self.weights], rows)[0].numpy()
        return standardised.reshape(*embeddings.shape[:-1], -1) * self.spread + self.centre


def _forward(models: Sequence[list[Tensor]], rows: Tensor) -> Tensor:
    """[models, rows, K], for models of one shape. Their first layers are one product, which reads the rows once."""
    first, *others = zip(*models, strict=True)
    wide = torch.cat(first, 1)
    values = torch.addmm(wide[-1], rows, wide[:-1]).unflatten(1, (len(models), -1)).transpose(0, 1)
    for layer in map(torch.stack, others):
        values = torch.baddbmm(layer[:, -1:], values.relu(), layer[:, :-1])
    return values


class _Examples(NamedTuple):
    rows: Tensor  # [R, D]
    targets: Tensor  # [R, K] standardised; NaN where there is none


def _squared_errors(models: Sequence[list[Tensor]], examples: _Examples) -> Tensor:
    """[models, K]: summed over the rows that have a target."""
    errors = _forward(models, examples.rows) - examples.targets.nan_to_num(0)
    return errors.square().where(is_observed(examples.targets), 0).sum(1)


def _initial_weights(settings: MLPSettings, examples: _Examples, rng: np.random.Generator) -> list[Tensor]:
    widths = [examples.rows.shape[1], *[settings.hidden] * settings.layers, examples.targets.shape[1]]
    layers = (rng.uniform(-1, 1, (n_in + 1, n_out)) / n_in**0.5 for n_in, n_out in pairwise(widths))
    return [examples.rows.new_tensor(layer) for layer in layers]


def _train_together(
    grid: list[MLPSettings], training: _Examples, validation: _Examples, variances: Tensor, random_state: int | None
) -> list[tuple[list[Tensor], float]]:
    """Each model's best weights and validation error. Its start and batches are as if it were trained alone.

    The models share one shape. `variances` [K] bring squared errors back to the targets' units.
    """
    rng = seeded_generator(random_state)
    start = _initial_weights(grid[0], training, rng)
    models = [[layer.clone().requires_grad_() for layer in start] for _ in grid]
    groups = [
        {"params": model, "lr": settings.learning_rate, "weight_decay": settings.weight_decay}
        for model, settings in zip(models, grid, strict=True)
    ]
    optimiser = torch.optim.Adam(groups, fused=True)
    order = torch.from_numpy(rng.permutation(len(training.rows)))
    batches = [_Examples(training.rows[chosen], training.targets[chosen]) for chosen in order.split(_BATCH_ROWS)]
    n_checked = validation.targets.isfinite().sum()

    best, best_epochs = [(start, np.inf)] * len(grid), [0] * len(grid)
    active, epoch = list(range(len(grid))), 0
    while active:
        epoch += 1
        running = [models[index] for index in active]
        for number in rng.permutation(len(batches)):
            optimiser.zero_grad()
            with torch.enable_grad():
                loss = _squared_errors(running, batches[number]).sum() / batches[number].targets.numel()
                loss.backward()
            optimiser.step()
        errors = _squared_errors(running, validation) @ variances / n_checked
        for index, error in zip(active, errors.tolist(), strict=True):
            if error < best[index][1]:
                best[index] = [layer.detach().clone() for layer in models[index]], error
                best_epochs[index] = epoch
        active = [i for i in active if epoch < min(grid[i].max_epochs, best_epochs[i] + grid[i].patience)]
    return best


@torch.no_grad()
def train_mlps(
    embeddings: Array,
    learned: Array,
    checked: Array,
    grid: Sequence[MLPSettings],
    random_state: int | None = 0,
    device: str | None = None,
) -> list[MLP]:
    """One per setting, by Adam with early stopping. `learned` and `checked` are targets, NaN outside their rows."""
    place = choose_device(device or "auto", torch.float32, [embeddings.shape], cost=NETWORK_COST)
    as_tensor = partial(torch.as_tensor, dtype=torch.float32, device=place)
    for name, targets in [("training", learned), ("validation", checked)]:
        if (unseen := np.isnan(targets).all((0, 1))).any():
            raise ValueError(f"Target {unseen.argmax()} has no value in the {name} rows.")
    centre, spread = np.nanmean(learned, (0, 1)), np.nanstd(learned, (0, 1))
    spread[spread == 0] = 1

    def examples(targets: Array) -> _Examples:
        rows = ~np.isnan(targets).all(2)
        return _Examples(as_tensor(embeddings[rows]), as_tensor((targets[rows] - centre) / spread))

    training, validation = examples(learned), examples(checked)
    fitted = {}
    for _, same_shape in groupby(sorted(set(grid)), lambda settings: (settings.layers, settings.hidden)):
        group = list(same_shape)
        results = _train_together(group, training, validation, as_tensor(spread**2), random_state)
        for settings, (weights, error) in zip(group, results, strict=True):
            fitted[settings] = MLP([layer.cpu() for layer in weights], centre, spread, error)
    return [fitted[settings] for settings in grid]


def _by_time(embeddings: Array, targets: Array, validation_start: int, test_start: int) -> tuple[slice, slice]:
    if embeddings.ndim != 3 or targets.ndim != 3 or embeddings.shape[:2] != targets.shape[:2]:
        raise ValueError(f"Expected [T, N, D] and [T, N, K], not {list(embeddings.shape)} and {list(targets.shape)}.")
    check_integer("validation_start", validation_start, 1, len(targets) - 1)
    check_integer("test_start", test_start, validation_start + 1, len(targets))
    return slice(validation_start), slice(validation_start, test_start)


def ridge_readout(embeddings: Array, targets: Array, validation_start: int, test_start: int) -> Ridge:
    """Fit a ridge regression to embeddings, with its penalty chosen on the validation steps.

    Parameters
    ----------
    embeddings : array of shape (T, N, D)
        As any model's `transform` gives them.
    targets : array of shape (T, N, K)
        NaN where there is none.
    validation_start, test_start : int
        Steps before the first train, and those from there to the second validate. Later ones are not read.

    Returns
    -------
    Ridge
        Its `predict` takes embeddings of shape (..., D) to targets of shape (..., K).

    Examples
    --------
    >>> embeddings = np.random.default_rng(0).normal(size=(20, 5, 3))
    >>> readout = pg.evaluation.ridge_readout(embeddings, embeddings[..., :1], 15, 18)
    >>> readout.predict(embeddings[18:]).shape
    (2, 5, 1)
    """
    parts = _by_time(embeddings, targets, validation_start, test_start)
    training, validation = (Moments.of([(embeddings[rows], targets[rows])]) for rows in parts)
    return best_ridge(training, validation)


def mlp_readout(
    embeddings: Array, targets: Array, validation_start: int, test_start: int, random_state: int = 0, **settings: Any
) -> MLP:
    """Fit the HMM4G paper's MLP to embeddings, stopping early on the validation steps.

    Parameters
    ----------
    embeddings : array of shape (T, N, D)
        As any model's `transform` gives them.
    targets : array of shape (T, N, K)
        NaN where there is none.
    validation_start, test_start : int
        Steps before the first train, and those from there to the second validate. Later ones are not read.
    random_state : int
        Seed of the starting weights and the batches.
    **settings
        Any of `layers` (1), `hidden` (32), `learning_rate` (0.01), `weight_decay` (0.0005), `max_epochs` (1000)
        and `patience` (100).

    Returns
    -------
    MLP
        Its `predict` takes embeddings of shape (..., D) to targets of shape (..., K).

    Examples
    --------
    >>> embeddings = np.random.default_rng(0).normal(size=(20, 5, 3))
    >>> readout = pg.evaluation.mlp_readout(embeddings, embeddings[..., :1], 15, 18, max_epochs=5)
    >>> readout.predict(embeddings[18:]).shape
    (2, 5, 1)
    """
    learned, checked = np.full((2, test_start, *targets.shape[1:]), np.nan)
    for kept, rows in zip((learned, checked), _by_time(embeddings, targets, validation_start, test_start), strict=True):
        kept[rows] = targets[rows]
    (mlp,) = train_mlps(embeddings[:test_start], learned, checked, [MLPSettings(**settings)], random_state)
    if not np.isfinite(mlp.validation_error):
        raise ValueError("The readout's validation error was never finite. Lower learning_rate.")
    return mlp
