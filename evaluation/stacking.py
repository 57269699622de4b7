"""The most accurate use of an HMM4G for point predictions: its own prediction, corrected by readouts of its states."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.model_selection import ParameterGrid

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.data.joining import side_by_side
from probgraph.evaluation.methods import (
    Grid,
    Method,
    configured,
    fitted_to,
    moments_of,
    predicts_own_values,
    validation_error,
)
from probgraph.evaluation.predictions import Prediction, Predictor, Settings
from probgraph.evaluation.readouts import MLPSettings, train_mlps
from probgraph.evaluation.splits import Task, without_targets
from probgraph.models.hmm4g import HMM4G
from probgraph.preprocessing.moving_averages import decayed_averages
from probgraph.preprocessing.ridge import best_ridge
from probgraph.preprocessing.seasonality import strongest_period

_DECAYS = (0, 0.3, 0.6, 0.85, 0.95, 0.99)  # 0 gives the latest value
_EMBEDDER = HMM4G(n_layers=1, max_iter=20, embedding="unigram", memory=_DECAYS[1:])
_AUTOREGRESSION = HMM4G(n_states=8, n_layers=1, max_iter=20, lags=8, shrinkage=40)
_MLP = MLPSettings(max_epochs=12, weight_decay=0)
_N_MLPS = 2  # are averaged
_MLP_SHARES = (0, 0.5, 1)
_WIDEST_RANGE = 20  # of a scaled input, so that a rare flag or spike does not swamp the others


def _observations(graph: TemporalGraph) -> Array:
    """[T, N, F + 2]: the values, and the log of the total weight that a node sends and receives."""
    edges, size = graph.flat_edges, graph.n_nodes
    n_lists, steps = (1, 0) if edges.offsets is None else (len(graph), edges.steps)
    totals = [np.bincount(steps * size + ends, edges.weights, n_lists * size) for ends in edges.pairs]
    strengths = np.log1p(np.stack(totals, 1)).reshape(n_lists, size, 2)
    return graph.where_present(np.concatenate([graph.x, np.broadcast_to(strengths, (len(graph), size, 2))], 2))


class _Base:
    """The fitted HMM4Gs, and what the readouts get from them."""

    def __init__(self, settings: Settings, task: Task, seed: int, *, final: bool) -> None:
        def fit(model: HMM4G, name: str) -> HMM4G:
            return fitted_to(configured(model, {name: settings[name]}, seed, task.device), task, learn_validation=final)

        self.embedder = fit(_EMBEDDER, "n_states")
        self.autoregression = fit(_AUTOREGRESSION, "season") if "season" in settings else None
        self.read_values = settings["read_values"]
        seen = np.ma.masked_invalid(_observations(task.training).reshape(-1, task.graph.n_features + 2))
        self.centre = seen.mean(0).filled(0)
        self.spread = np.maximum(seen.std(0), seen.ptp(0) / _WIDEST_RANGE).filled(0)
        self.spread[self.spread == 0] = 1

    def __call__(self, graph: TemporalGraph) -> tuple[Array, Array]:
        """The readouts' inputs [T, N, D], and the first guess at the targets that they correct, [T, N, K or 1]."""
        graph = without_targets(graph)
        scaled = torch.tensor((_observations(graph) - self.centre) / self.spread, dtype=torch.float32)
        scaled = scaled if self.read_values else scaled[..., graph.n_features :]
        averages = decayed_averages(scaled, scaled.isfinite(), _DECAYS, None, None)[0][1:].flatten(2).numpy()
        # The root evens out sums over a few neighbours and over hundreds.
        columns = [np.sqrt(self.embedder.transform(graph).clip(0)), averages]
        guess = np.zeros((len(graph), graph.n_nodes, 1))
        if self.autoregression is not None:
            guess, own = self.autoregression.predict(graph), slice(graph.n_features)
            columns.append((guess - self.centre[own]) / self.spread[own])
        return np.concatenate(columns, 2, dtype=np.float32), guess

    def over(self, task: Task) -> tuple[Array, Array]:
        """The same for each of the task's graphs, side by side."""
        inputs, guesses = zip(*map(self, task.graphs), strict=True)
        return side_by_side(inputs, inputs[0].dtype.type(0)), side_by_side(guesses, 0.0)


def _readouts(
    inputs: Array, guess: Array, task: Task, seed: int, mlp_shares: list[float], *, final: bool
) -> Callable[[Array, float], Array]:
    """From inputs and the MLPs' share to a correction. Validation sets the ridge's penalty and stops the MLPs."""
    learned, checked = (task.targets(rows) - guess for rows in (task.learned, task.checked))
    known = np.fmax(learned, checked) if final else learned
    validation = moments_of(inputs, checked)
    ridge = best_ridge(moments_of(inputs, learned), validation)
    if final:
        ridge = best_ridge(moments_of(inputs, known), validation, ridge.penalties[:, None])
    seeds = range(_N_MLPS * seed, _N_MLPS * (seed + 1)) if any(mlp_shares) else ()
    mlps = [train_mlps(inputs, known, checked, [_MLP], own, task.device)[0] for own in seeds]

    def correction(rows: Array, share: float) -> Array:
        linear = ridge.predict(rows)
        return linear + share * (np.mean([mlp.predict(rows) for mlp in mlps], 0) - linear) if share else linear

    return correction


@dataclass
class Stacked(Method):
    """An autoregressive HMM4G guesses, if the targets allow. A ridge and MLPs correct it from a plain one's states.

    `grid` has the plain one's `n_states`, and `read_values`: whether the readouts also get x itself.
    Final runs learn from the validation rows too.
    """

    grid: Grid

    def candidates(self, task: Task) -> list[list[Settings]]:
        guess = {"season": strongest_period(task.training.x)} if predicts_own_values(task) else {}
        return [[own | guess | {"mlp_share": share} for share in _MLP_SHARES] for own in ParameterGrid(self.grid)]

    def errors(self, group: list[Settings], task: Task) -> list[float]:
        inputs, guess = _Base(group[0], task, 0, final=False).over(task)
        shares = [settings["mlp_share"] for settings in group]
        correction = _readouts(inputs, guess, task, 0, shares, final=False)
        return [validation_error(guess + correction(inputs, share), task) for share in shares]

    def fit(self, settings: Settings, task: Task, seed: int) -> Predictor:
        base, share = _Base(settings, task, seed, final=True), settings["mlp_share"]
        correction = _readouts(*base.over(task), task, seed, [share], final=True)

        def predict(graph: TemporalGraph) -> Prediction:
            inputs, guess = base(graph)
            return Prediction(guess + correction(inputs, share))

        return predict
