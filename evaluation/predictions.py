"""What a method predicts for a whole graph, and the held-out cases of it that metrics read."""

from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import torch

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.data.joining import side_by_side
from probgraph.emissions.scores import gaussian_crps, gaussian_log_density

Settings = dict[str, Any]
COVERAGE = 0.9  # of the central intervals that are checked
INTERVAL_LEVELS = ((1 - COVERAGE) / 2, (1 + COVERAGE) / 2)


class Prediction(NamedTuple):
    """What a method says of every row of `graph.targets(horizon)`. Only `mean` is needed.

    Parameters
    ----------
    mean : array of shape (T, N, K)
        The point prediction.
    log_density : array of shape (T, N), optional
        Of each row's observed targets.
    crps : array of shape (T, N, K), optional
        The continuous ranked probability score of each target.
    covered : boolean array of shape (T, N, K), optional
        Whether the central 90% interval holds the target.
    chosen : dict, optional
        Settings that the model chose by itself.

    Examples
    --------
    >>> targets = np.array([[[0.5], [3.0]]])
    >>> pg.evaluation.Prediction.gaussian(np.zeros((1, 2, 1)), np.ones(1), targets).covered.ravel().tolist()
    [True, False]
    """

    mean: Array
    log_density: Array | None = None
    crps: Array | None = None
    covered: Array | None = None
    chosen: Settings | None = None

    @classmethod
    def gaussian(cls, mean: Array, deviation: Array, targets: Array) -> "Prediction":
        """Score independent Gaussians against the targets.

        Parameters
        ----------
        mean : array of shape (T, N, K)
            The Gaussians' means.
        deviation : array
            Their standard deviations, in any shape that broadcasts to that of `mean`.
        targets : array of shape (T, N, K)
            NaN where there is none.

        Returns
        -------
        Prediction
            With every score.
        """
        error, spread = (torch.tensor(array, dtype=torch.float64) for array in (targets - mean, deviation))
        covered = error.abs() <= NormalDist().inv_cdf(INTERVAL_LEVELS[1]) * spread
        log_density = gaussian_log_density(error, spread).nansum(2)
        return cls(mean, log_density.numpy(), gaussian_crps(error, spread).numpy(), covered.numpy())


Predictor = Callable[[TemporalGraph], Prediction]


def _combined(predictions: Sequence[Prediction], combine: Callable[[list[Array]], Array]) -> Prediction:
    """Apply `combine` to each array field that is there. Other fields come from the first prediction."""
    fields = zip(*predictions, strict=True)
    return Prediction._make(combine(list(field)) if np.ndim(field[0]) else field[0] for field in fields)


def joined(predictions: Sequence[Prediction]) -> Prediction:
    """The predictions for several graphs, as one for those graphs side by side."""
    return _combined(predictions, lambda arrays: side_by_side(arrays, np.nan))


class Cases(NamedTuple):
    """The R held-out rows that have a target, as a flat list."""

    targets: Array  # [R, K], NaN where one of the K is missing
    predicted: Prediction  # with R in place of (T, N)
    steps: Array  # [R]
    nodes: Array  # [R]

    @classmethod
    def of(cls, prediction: Prediction, targets: Array) -> "Cases":
        """From `targets` [T, N, K], which are NaN outside the held-out rows."""
        rows = ~np.isnan(targets).all(2)
        steps, nodes = np.nonzero(rows)
        predicted = _combined([prediction], lambda arrays: arrays[0][rows])
        return cls(targets[rows], predicted, steps, nodes)

    @property
    def observed(self) -> Array:
        """[R, K]: which targets are there."""
        return ~np.isnan(self.targets)

    @property
    def errors(self) -> Array:
        """Prediction minus target, for each observed target."""
        return (self.predicted.mean - self.targets)[self.observed]
