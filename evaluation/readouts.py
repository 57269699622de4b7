"""Readouts: supervised maps from any model's embeddings to targets."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from probgraph._core.devices import choose_device
from probgraph._core.typing import Array
from probgraph._core.validation import check_integer, seeded_generator
from probgraph.preprocessing.ridge import Moments, Ridge, best_ridge

_BATCH_ROWS = 2048


class MLPSettings(NamedTuple):
    layers: int = 1  # hidden ones
    hidden: int = 32
    learning_rate: float = 0.01
    weight_decay: float = 0.0005
    max_epochs: int = 1000
    patience: int = 100


@dataclass(frozen=True)
class MLP:
    weights: list[Tensor]  # per layer, [inputs + 1, outputs]: the last row is the bias
    centre: Array
    spread: Array
    validation_error: float  # mean squared

    def predict(self, embeddings: Array) -> Array:
        """[..., D] to [..., K]."""
        rows = torch.as_tensor(embeddings, dtype=torch.float32).flatten(0, -2)
        return _forward([self.weights], rows)[0].numpy().reshape(*embeddings.shape[:-1], -1) * self.spread + self.centre


def _forward(models: Sequence[list[Tensor]], rows: Tensor) -> Tensor:
    """[models, rows, K], for models of one shape. Their first layers are one product, which reads the rows once."""
    first, *others = zip(*models, strict=True)
    wide = torch.cat(first, 1)
    values = torch.addmm(wide[-1], rows, wide[:-1]).unflatten(1, (len(models), -1)).transpose(0, 1)
    for layer in map(torch.stack, others):
        values = torch.baddbmm(layer[:, -1:], values.relu(), layer[:, :-1])
    return values


def _squares(models: Sequence[list[Tensor]], rows: Tensor, targets: Tensor) -> Tensor:
    """[models, K]: summed over the rows that have a target."""
    return (_forward(models, rows) - targets.nan_to_num(0)).square().where(targets == targets, 0).sum(1)


def _train_together(
    grid: list[MLPSettings], training: list[Tensor], validation: list[Tensor], units: Tensor, random_state: int | None
) -> list[tuple[list[Tensor], float]]:
    """Each model's best weights and validation error. Its start and batches are as if it were trained alone."""
    rng, (rows, targets) = seeded_generator(random_state), training
    sizes = [rows.shape[1], *[grid[0].hidden] * grid[0].layers, targets.shape[1]]
    start = [rows.new_tensor(rng.uniform(-1, 1, (a + 1, b)) / a**0.5) for a, b in pairwise(sizes)]
    models = [[layer.clone().requires_grad_() for layer in start] for _ in grid]
    groups = [
        {"params": m, "lr": s.learning_rate, "weight_decay": s.weight_decay} for m, s in zip(models, grid, strict=True)
    ]
    optimiser, order = torch.optim.Adam(groups, fused=True), torch.from_numpy(rng.permutation(len(rows)))
    batches = list(zip(rows[order].split(_BATCH_ROWS), targets[order].split(_BATCH_ROWS), strict=True))
    best, best_epochs, n_checked = [(start, np.inf)] * len(grid), [0] * len(grid), validation[1].isfinite().sum()
    active, epoch = list(range(len(grid))), 0
    while active:
        running = [models[index] for index in active]
        for batch in rng.permutation(len(batches)):
            optimiser.zero_grad()
            with torch.enable_grad():
                (_squares(running, *batches[batch]).sum() / batches[batch][1].numel()).backward()
            optimiser.step()
        errors, epoch = (_squares(running, *validation) @ units / n_checked).tolist(), epoch + 1
        for index, error in zip(active, errors, strict=True):
            if error < best[index][1]:
                best[index], best_epochs[index] = ([layer.detach().clone() for layer in models[index]], error), epoch
        active = [i for i in active if epoch < min(grid[i].max_epochs, best_epochs[i] + grid[i].patience)]
    return best


@torch.no_grad()
def train_mlps(
    embeddings: Array, learned: Array, checked: Array, grid: Sequence[MLPSettings], random_state: int | None = 0
) -> list[MLP]:
    """One per setting, by Adam with early stopping. `learned` and `checked` are targets, NaN outside their rows."""
    device, parts = choose_device("auto", torch.float32), []
    for name, targets in [("training", learned), ("validation", checked)]:
        if (unseen := np.isnan(targets).all((0, 1))).any():
            raise ValueError(f"Target {unseen.argmax()} has no value in the {name} rows.")
    centre, spread = np.nanmean(learned, (0, 1)), np.nanstd(learned, (0, 1))
    spread[spread == 0] = 1
    for targets in (learned, checked):
        rows = ~np.isnan(targets).all(2)
        pair = embeddings[rows], (targets[rows] - centre) / spread
        parts.append([torch.as_tensor(array, dtype=torch.float32, device=device) for array in pair])
    fitted = {}
    for _, alike in groupby(sorted(set(grid)), lambda settings: settings[:2]):
        group = list(alike)
        results = _train_together(group, parts[0], parts[1], parts[0][0].new_tensor(spread**2), random_state)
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
    """Fit [T, N, D] to [T, N, K] on steps before `validation_start`. Steps from `test_start` are not read."""
    parts = _by_time(embeddings, targets, validation_start, test_start)
    return best_ridge(*(Moments.of([(embeddings[rows], targets[rows])]) for rows in parts))


def mlp_readout(
    embeddings: Array, targets: Array, validation_start: int, test_start: int, random_state: int = 0, **settings: Any
) -> MLP:
    """As `ridge_readout`, with the HMM4G paper's MLP; `settings` are those of `MLPSettings`."""
    learned, checked = np.full((2, test_start, *targets.shape[1:]), np.nan)
    for kept, rows in zip((learned, checked), _by_time(embeddings, targets, validation_start, test_start), strict=True):
        kept[rows] = targets[rows]
    (mlp,) = train_mlps(embeddings[:test_start], learned, checked, [MLPSettings(**settings)], random_state)
    if not np.isfinite(mlp.validation_error):
        raise ValueError("The readout's validation error was never finite. Lower learning_rate.")
    return mlp
