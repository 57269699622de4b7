"""A ridge regression from embeddings to targets, with its penalty chosen on validation rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from probgraph._core.typing import Array

PENALTIES = tuple(10.0 ** np.arange(-3, 6.5, 0.5))
_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class Ridge:
    weights: Array  # [D, K]
    intercept: Array  # [K]
    penalties: Array  # [K]
    validation_errors: Array  # [K], mean squared

    def predict(self, embeddings: Array) -> Array:
        """[..., D] to [..., K]."""
        return embeddings @ self.weights.astype(embeddings.dtype) + self.intercept


class Moments(NamedTuple):
    """For each target, the sum of z z' for z = (1, embedding, target - origin), over the rows that have it."""

    sums: Array  # [K, D + 2, D + 2]
    origin: Array  # [K]: near the targets, so that large ones lose no digits

    @classmethod
    def of(cls, chunks: Iterable[tuple[Any, Any]]) -> "Moments":
        """From pairs of embeddings [..., D] and targets [..., K], as arrays or tensors."""
        sums = origin = None
        for pair in chunks:
            inputs, targets = (torch.as_tensor(array).flatten(0, -2).cpu() for array in pair)
            if sums is None or origin is None:
                sums = np.zeros((targets.shape[1], *[inputs.shape[1] + 2] * 2))
                origin = targets.double().nanmean(0).nan_to_num(0)
            for block, values in zip(inputs.split(_BLOCK_ROWS), targets.split(_BLOCK_ROWS), strict=True):
                for total, column in zip(sums, (values - origin).T.numpy(), strict=True):
                    z = np.column_stack([np.ones(len(block)), block.numpy(), column])
                    z = z[column == column] if np.isnan(column).any() else z
                    total += z.T @ z  # NumPy sees the symmetry, and does half the work
        assert sums is not None
        assert origin is not None
        return cls(sums, origin.numpy())

    def of_columns(self, columns: Array) -> "Moments":
        """As if the embeddings had only these."""
        kept = np.concatenate([[0], columns + 1, [-1]])
        return self._replace(sums=self.sums[:, kept][:, :, kept])


def _one_target(training: Array, validation: Array, shift: float, penalties: Array) -> tuple[Array, float, float]:
    """All penalties come from one factorisation. `shift` turns the training origin into the validation one."""
    means = training[0, 1:] / training[0, 0]
    centred = training[1:, 1:] - np.outer(training[0, 1:], means)
    spectrum, basis = np.linalg.eigh(centred[:-1, :-1])
    weights = basis @ ((basis.T @ centred[:-1, -1])[:, None] / (spectrum.clip(0)[:, None] + penalties))
    residuals = np.vstack([means[-1] - means[:-1] @ weights + shift, weights, -np.ones(len(penalties))])
    errors = (residuals * (validation @ residuals)).sum(0).clip(0) / validation[0, 0]
    return residuals[:-1, errors.argmin()], penalties[errors.argmin()], errors.min()


def best_ridge(training: Moments, validation: Moments, choices: Array | None = None) -> Ridge:
    """`choices` [K, P] are each target's penalties; by default, `PENALTIES`."""
    if choices is None:
        choices = np.tile(PENALTIES, (len(training.sums), 1))
    for name, moments in [("training", training), ("validation", validation)]:
        if not moments.sums[:, 0, 0].all():
            raise ValueError(f"Target {moments.sums[:, 0, 0].argmin()} has no value in the {name} rows.")
    fits = map(_one_target, training.sums, validation.sums, training.origin - validation.origin, choices)
    coefficients, penalties, errors = map(np.array, zip(*fits, strict=True))
    return Ridge(coefficients[:, 1:].T, coefficients[:, 0] + validation.origin, penalties, errors)
