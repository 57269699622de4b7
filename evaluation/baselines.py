"""The simple rules that every comparison shows. Each has a Gaussian likelihood, from its residuals."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from probgraph._core.tensors import is_observed
from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.evaluation.methods import Method, predicts_own_values, validation_error
from probgraph.evaluation.predictions import Prediction, Predictor
from probgraph.evaluation.splits import Task
from probgraph.models.auto_search import Settings
from probgraph.preprocessing.aggregation import Neighbours
from probgraph.preprocessing.moving_averages import carried_forward
from probgraph.preprocessing.ridge import Moments, best_ridge

_LEAST_DEVIATION = 1e-12  # keeps the likelihood of a perfect rule finite
MeanRule = Callable[[TemporalGraph], Array]  # gives [T, N, K]


def _where_present(graph: TemporalGraph, values: Array) -> torch.Tensor:
    return torch.from_numpy(graph.where_present(values)).double()


def _lagged(values: torch.Tensor, n_lags: int) -> list[torch.Tensor]:
    """`values` [T, N, F] delayed by 0, 1, ... steps. The first step stands in for those before it."""
    steps = torch.arange(len(values))
    return [values[(steps - lag).clamp(min=0)] for lag in range(n_lags)]


class _Baseline(Method):
    """There is nothing to choose, so it learns from the validation rows too."""

    is_random = False

    @abstractmethod
    def mean_rule(self, task: Task, targets: Array) -> MeanRule:
        """Learn from `targets` [T, N, K], which are NaN outside the rows to learn from."""

    def candidates(self, task: Task) -> list[list[Settings]]:
        return [[{}]]

    def errors(self, group: list[Settings], task: Task) -> list[float]:
        rule = self.mean_rule(task, task.targets(task.learned))
        return [validation_error(rule(task.graph), task)]

    def fit(self, settings: Settings, task: Task, seed: int) -> Predictor:
        targets = task.targets(np.ones_like(task.learned))
        rule = self.mean_rule(task, targets)
        residuals = rule(task.graph) - targets
        deviation = np.sqrt(np.nanmean(np.square(residuals), (0, 1))).clip(_LEAST_DEVIATION)
        return lambda graph: Prediction.gaussian(rule(graph), deviation, graph.targets(task.horizon))


@dataclass
class Linear(_Baseline):
    """Least squares, pooled over nodes, on a node's latest values and on the mean of its neighbours'."""

    own_lags: int = 1
    neighbour_lags: int = 0

    def mean_rule(self, task: Task, targets: Array) -> MeanRule:
        known = _where_present(task.graph, task.graph.x)
        centre = known.nanmean((0, 1)).nan_to_num(0)
        spread = (known - centre).square().nanmean((0, 1)).sqrt()

        def regressors(graph: TemporalGraph) -> Array:
            x = (_where_present(graph, graph.x) - centre) / spread.where(spread > 0, 1)
            own = carried_forward(x).nan_to_num_(0)
            columns = [own[..., :0], *_lagged(own, self.own_lags)]  # the empty block gives the shape with no lags
            if self.neighbour_lags:
                around = Neighbours(graph.flat_edges, graph.n_nodes, True, x.device).mean(x)
                columns += _lagged(around.where(is_observed(around), own), self.neighbour_lags)
            return torch.cat(columns, 2).numpy()

        moments = Moments.of([(regressors(task.graph), targets)])
        fit = best_ridge(moments, moments)  # judged on its own rows, the least penalty wins
        return lambda graph: fit.predict(regressors(graph))


class LastValue(_Baseline):
    """The latest x; for a graph with `y`, the target of `horizon` rows before, unless that is held out."""

    def mean_rule(self, task: Task, targets: Array) -> MeanRule:
        fallback, repeats_x = np.nanmean(targets, (0, 1)), predicts_own_values(task)

        def rule(graph: TemporalGraph) -> Array:
            if graph.y is None or (task.by_node and repeats_x):
                known = graph.x
            elif task.by_node:
                known = np.full_like(graph.y, np.nan)
            else:
                known = np.concatenate([np.full_like(graph.y[: task.horizon], np.nan), graph.y[: -task.horizon]])
            latest = carried_forward(_where_present(graph, known)).numpy()
            return np.where(np.isnan(latest), fallback, latest)

        return rule


BASELINES: dict[str, Method] = {
    "Mean": Linear(0),
    "Linear": Linear(1),
    "Last value": LastValue(),
    "Lagged linear": Linear(4, 4),
}
