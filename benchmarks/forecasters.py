"""What users would forecast with instead: gradient boosting and a foundation model. Both are optional extras.

A forecaster takes the training graph, the horizon, the levels and the true seasons. It returns a function from the
steps before an origin to quantiles [levels, horizon, nodes].
"""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import tables

import probgraph as pg
from probgraph._core.typing import Array

Predictor = Callable[[pg.TemporalGraph], Array]

_LAGS = (1, 2, 3, 4, 6, 8)
_DECAYS = (0.7, 0.9, 0.98)
_MOST_ROWS = 150_000
_CONTEXT_STEPS = 512


def _features(graph: pg.TemporalGraph, scale: Array, rows: Array, seasons: Sequence[float]) -> tuple[Array, Array]:
    """For `rows` of (last known step, node, steps ahead): the trees' inputs, and the last known scaled value."""
    step, node, ahead = rows.T
    x = tables.carried_forward(graph.x[..., 0] / scale, 1)
    around, last = tables.neighbour_mean(graph, x), x[step, node]

    def at(values: Array, steps: Array) -> Array:
        return np.where(steps >= 0, values[steps.clip(0, len(x) - 1), node], np.nan)

    columns = [last, ahead, np.log(scale)[node], at(around, step) - last, at(around, step) - at(around, step - 1)]
    columns += [at(x, step - lag) - last for lag in _LAGS]
    columns += [at(pd.DataFrame(x).ewm(alpha=1 - decay).mean().to_numpy(), step) - last for decay in _DECAYS]
    columns += [(x[step.clip(lag)].mean(1) - x[step.clip(lag) - lag].mean(1)) for lag in (1, 2)]
    for season in seasons:
        back = np.ceil(ahead / round(season)).astype(int) * round(season)
        columns += [(step + ahead) % season, at(x, step + ahead - back) - last]
    return np.column_stack(columns), last


def lightgbm(training: pg.TemporalGraph, horizon: int, levels: Array, seasons: Sequence[float]) -> Predictor:
    """A model per level, of the change in a value that is scaled by its node's mean."""
    from lightgbm import Dataset, train

    x = training.x[..., 0]
    means = pd.DataFrame(x).mean().to_numpy()
    scale = np.where(means > 0, means, np.nanmean(x))
    targets, rng = np.argwhere(~np.isnan(x)), np.random.default_rng(0)
    picks = rng.choice(len(targets) * horizon, min(_MOST_ROWS, len(targets) * horizon), replace=False)
    (step, node), ahead = targets[picks // horizon].T, picks % horizon + 1
    rows = np.column_stack([step - ahead, node, ahead])[step >= ahead]
    inputs, last = _features(training, scale, rows, seasons)
    sizes = scale[rows[:, 1]]
    data = Dataset(inputs, x[rows[:, 0] + rows[:, 2], rows[:, 1]] / sizes - last, params={"verbose": -1})
    settings = {"objective": "quantile", "learning_rate": 0.07, "verbose": -1, "seed": 0}
    models = [train(settings | {"alpha": level}, data, 200) for level in levels]

    def predict(past: pg.TemporalGraph) -> Array:
        ahead, node = np.indices((horizon, past.n_nodes)).reshape(2, -1)
        inputs, last = _features(past, scale, np.column_stack([0 * node + len(past) - 1, node, ahead + 1]), seasons)
        quantiles = np.sort([(model.predict(inputs) + last) * scale[node] for model in models], 0)
        return quantiles.clip(0).reshape(len(levels), horizon, -1)

    return predict


def chronos(training: pg.TemporalGraph, horizon: int, levels: Array, seasons: Sequence[float]) -> Predictor:
    """Chronos-2 with no training, given all nodes as one multivariate series."""
    from chronos import Chronos2Pipeline

    pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")

    def predict(past: pg.TemporalGraph) -> Array:
        context = past.x[-_CONTEXT_STEPS:, :, 0].T.astype(np.float32)
        (quantiles,), _ = pipeline.predict_quantiles([context], horizon, quantile_levels=levels.tolist())
        return quantiles.numpy().T.clip(0)

    return predict
