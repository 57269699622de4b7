"""The methods that forecast several steps ahead, each as quantiles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from scipy.interpolate import make_interp_spline
from scipy.special import ndtri
from sklearn.ensemble import HistGradientBoostingRegressor

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.evaluation.methods import configured
from probgraph.evaluation.predictions import Settings
from probgraph.evaluation.questions import OnGrid
from probgraph.evaluation.splits import Task
from probgraph.preprocessing.aggregation import Neighbours
from probgraph.preprocessing.moving_averages import carried_forward
from probgraph.preprocessing.seasonality import calendar_seasons, strongest_period

# From a graph and O origins to quantiles [levels, O, horizons, N, F], each from the steps before its origin.
Forecaster = Callable[[TemporalGraph, Array], Array]

LEVELS = np.arange(1, 20) / 20
_MOST_ORIGINS = 50
_BOOSTED_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)  # the others lie between them
_MOST_BOOSTED_ROWS = 50_000
_LAGS, _DECAYS = (1, 2, 3, 4), (0.5, 0.8, 0.95)


def rolling(steps: range, horizon: int) -> Array:
    """Origins spread evenly over those whose forecasts stay within `steps`."""
    return np.unique(np.linspace(steps.start, steps.stop - horizon, _MOST_ORIGINS).astype(int))


def what_followed(graph: TemporalGraph, origins: Array, horizons: Sequence[int]) -> Array:
    """[O, horizons, N, F]. An origin is the first step that is forecast."""
    return graph.where_present(graph.x)[np.add.outer(origins - 1, horizons)]


def pinball_losses(quantiles: Array, truth: Array) -> Array:
    """[levels, R], doubled, so that their mean approaches the CRPS."""
    errors, levels = truth - quantiles, LEVELS[:, None]
    return 2 * np.maximum(levels * errors, (levels - 1) * errors)


def seasons_in(graph: TemporalGraph) -> list[float]:
    """Those of the calendar, or else the cycle that the values show."""
    return calendar_seasons([graph.times]) or [period for period in [strongest_period(graph.x)] if period]


def _mean(values: Array, axis: int | tuple[int, ...]) -> Array:
    """Of the observed values; 0 where there is none."""
    return np.nansum(values, axis) / (~np.isnan(values)).sum(axis).clip(1)


def _filled(graph: TemporalGraph, fallback: Array) -> Array:
    """x, with each gap taking the latest value, or `fallback` [F] before the first."""
    latest = carried_forward(torch.from_numpy(graph.where_present(graph.x)).double()).numpy()
    return np.where(np.isnan(latest), fallback, latest)


def _season_before(origins: Array, horizons: Array, period: int) -> Array:
    """The latest step before the origin that lies whole periods before the forecast one."""
    return (origins - 1 + horizons - period * np.ceil(horizons / period).astype(int)).clip(0)


def _within_support(forecaster: Forecaster, training: TemporalGraph) -> Forecaster:
    """A feature that was never negative is not forecast to be."""
    floor = np.where((training.where_present(training.x) < 0).any((0, 1)), -np.inf, 0)
    return lambda graph, origins: np.maximum(forecaster(graph, origins), floor)


@dataclass(kw_only=True)
class _HorizonMethod(OnGrid):
    horizons: tuple[int, ...]

    def validation_loss(self, predictor: Forecaster, task: Task) -> float:
        origins = rolling(range(task.validation, len(task.graph)), self.horizons[-1])
        truth = what_followed(task.graph, origins, self.horizons)
        seen = ~np.isnan(truth)
        return float(pinball_losses(predictor(task.graph, origins)[:, seen], truth[seen])[1::2].mean())


class SeasonalNaive(_HorizonMethod):
    """The value a period before, plus the quantiles of that rule's errors at the node."""

    is_random = False

    def learn(self, settings: Settings, task: Task, seed: int, *, final: bool) -> Forecaster:
        training, period = task.graph if final else task.training, settings.get("period", 1)
        fallback = _mean(training.where_present(training.x), (0, 1))

        def repeated(graph: TemporalGraph, origins: Array) -> Array:
            return _filled(graph, fallback)[_season_before(origins[:, None], np.array(self.horizons), period)]

        last_origin = len(training) - self.horizons[-1]
        known = np.arange(min(period, last_origin), last_origin + 1)
        errors = what_followed(training, known, self.horizons) - repeated(training, known)
        errors[:, np.isnan(errors).all(0)] = 0
        spread = np.nanquantile(errors, LEVELS, 0)
        return _within_support(lambda graph, origins: repeated(graph, origins) + spread[:, None], training)


class BoostedQuantiles(_HorizonMethod):
    """Gradient-boosted trees for the change of a value, in units of its node's mean size."""

    is_random = False

    def learn(self, settings: Settings, task: Task, seed: int, *, final: bool) -> Forecaster:
        training, horizons = task.graph if final else task.training, np.array(self.horizons)
        observed, seasons = training.where_present(training.x), seasons_in(task.training)
        fallback, sizes = _mean(observed, (0, 1)), _mean(np.abs(observed), 0)
        sizes = np.where(sizes > 0, sizes, 1)

        def rows(graph: TemporalGraph, origins: Array, cases: Sequence[Array]) -> tuple[Array, Array]:
            """The regressors and the latest value, for cases that index [O, horizons, N, F]."""
            values = _filled(graph, fallback) / sizes
            return _regressors(graph, values, seasons, origins[cases[0]], horizons[cases[1]], *cases[2:])

        known = np.arange(1, len(training) - horizons[-1] + 1)
        truth = what_followed(training, known, self.horizons) / sizes
        chosen = np.flatnonzero(~np.isnan(truth))
        chosen = np.random.default_rng(seed).choice(chosen, min(len(chosen), _MOST_BOOSTED_ROWS), replace=False)
        regressors, latest = rows(training, known, np.unravel_index(chosen, truth.shape))
        trees = HistGradientBoostingRegressor(loss="quantile", max_iter=200, learning_rate=0.07, early_stopping=False)
        changes = truth.ravel()[chosen] - latest
        models = [
            configured(trees, settings | {"quantile": q}, seed, None).fit(regressors, changes) for q in _BOOSTED_LEVELS
        ]

        def forecast(graph: TemporalGraph, origins: Array) -> Array:
            shape = len(origins), len(horizons), *sizes.shape
            regressors, latest = rows(graph, origins, list(np.indices(shape).reshape(4, -1)))
            fitted = np.sort([model.predict(regressors) for model in models], 0) + latest
            return make_interp_spline(ndtri(_BOOSTED_LEVELS), fitted, k=1)(ndtri(LEVELS)).reshape(-1, *shape) * sizes

        return _within_support(forecast, training)


def _regressors(
    graph: TemporalGraph,
    values: Array,
    seasons: list[float],
    origin: Array,
    horizon: Array,
    node: Array,
    feature: Array,
) -> tuple[Array, Array]:
    """[R, D] and the latest value [R], from `values` [T, N, F] before each origin."""
    last, ahead = origin - 1, origin - 1 + horizon
    latest = values[last, node, feature]
    around = (
        Neighbours(graph.flat_edges, graph.n_nodes, True, torch.device("cpu")).mean(torch.from_numpy(values)).numpy()
    )
    series = pd.DataFrame(values.reshape(len(values), -1))
    averages = (series.ewm(alpha=1 - decay).mean().to_numpy().reshape(values.shape) for decay in _DECAYS)
    levels = [table[last, node, feature] for table in (np.where(np.isnan(around), values, around), *averages)]
    levels += [values[(last - lag).clip(0), node, feature] for lag in _LAGS]
    levels += [values[_season_before(origin, horizon, round(season)), node, feature] for season in seasons]
    shared_change = np.diff(values.mean(1), axis=0, prepend=values[:1].mean(1))[last, feature]
    columns = [latest, horizon, feature, shared_change, *(level - latest for level in levels)]
    columns += [ahead % season for season in seasons]
    if graph.covariates is not None:
        columns += list(graph.covariates[ahead, node].T)
    return np.column_stack(columns), latest


class Forecasting(_HorizonMethod):
    """An estimator's own `forecast`, which is given only the steps before the origin."""

    def learn(self, settings: Settings, task: Task, seed: int, *, final: bool) -> Forecaster:
        model = configured(self.estimator, settings, seed, task.device).fit(task.graph if final else task.training)
        furthest, rows = self.horizons[-1], np.array(self.horizons) - 1

        def from_origin(graph: TemporalGraph, origin: int) -> Array:
            known = {}
            if graph.covariates is not None:
                future = graph.covariates[origin : origin + furthest]
                known["covariates"] = dict(zip(graph.covariate_names, np.moveaxis(future, 2, 0), strict=True))
            return model.forecast(graph[:origin], furthest, **known).quantile(LEVELS.tolist())[:, rows]

        return lambda graph, origins: np.stack([from_origin(graph, origin) for origin in origins.tolist()], 1)


class GaussianNetwork(_HorizonMethod):
    """One network, whose head has a mean and a deviation for each horizon."""

    def learn(self, settings: Settings, task: Task, seed: int, *, final: bool) -> Forecaster:
        targets = [task.graph.targets(horizon) for horizon in self.horizons]
        for horizon, own in zip(self.horizons, targets, strict=True):
            own[task.validation - horizon : task.validation] = np.nan  # training rows whose targets validate
        model = configured(self.estimator, settings | {"head": "gaussian"}, seed, task.device)
        model.fit(task.graph.replace(y=np.concatenate(targets, 2)), task.validation)

        def forecast(graph: TemporalGraph, origins: Array) -> Array:
            mean, deviation = (ask(graph)[origins - 1] for ask in (model.predict, model.predict_deviation))
            quantiles = mean + np.multiply.outer(ndtri(LEVELS), deviation)
            return quantiles.reshape(*quantiles.shape[:3], len(self.horizons), -1).swapaxes(2, 3)

        return _within_support(forecast, task.graph)
