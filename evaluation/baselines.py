"""The simple rules that every comparison shows. Each has a Gaussian likelihood, from its residuals."""

from dataclasses import dataclass

import numpy as np
import torch

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.evaluation.methods import Method, Prediction, Predictor, Settings, validation_error
from probgraph.evaluation.splits import Task
from probgraph.preprocessing.aggregation import Neighbours
from probgraph.preprocessing.moving_averages import carried_forward
from probgraph.preprocessing.ridge import Moments, best_ridge


def _seen(graph: TemporalGraph, values: Array) -> torch.Tensor:
    return torch.from_numpy(graph.where_present(values)).double()


class _Baseline(Method):
    """There is nothing to choose, so it learns from the validation rows too."""

    is_random = False

    def mean_rule(self, task: Task, targets: Array) -> "Predictor":
        raise NotImplementedError

    def candidates(self, task: Task) -> list[list[Settings]]:
        return [[{}]]

    def errors(self, group: list[Settings], task: Task) -> list[float]:
        return [validation_error(self.mean_rule(task, task.targets(task.learned))(task.graph).mean, task)]

    def fit(self, settings: Settings, task: Task, seed: int) -> Predictor:
        targets = task.targets(np.ones_like(task.learned))
        rule = self.mean_rule(task, targets)
        deviation = np.sqrt(np.nanmean(np.square(rule(task.graph).mean - targets), (0, 1))).clip(1e-12)
        return lambda graph: Prediction.gaussian(rule(graph).mean, deviation, graph.targets(task.horizon))


@dataclass
class Linear(_Baseline):
    """Least squares, pooled over nodes, on a node's latest values and on the mean of its neighbours'."""

    own_lags: int = 1
    neighbour_lags: int = 0

    def mean_rule(self, task: Task, targets: Array) -> Predictor:
        known = _seen(task.graph, task.graph.x)
        centre = known.nanmean((0, 1)).nan_to_num(0)
        spread = (known - centre).square().nanmean((0, 1)).sqrt()

        def regressors(graph: TemporalGraph) -> Array:
            x = (_seen(graph, graph.x) - centre) / spread.where(spread > 0, 1)
            own, steps = carried_forward(x).nan_to_num_(0), torch.arange(len(x))
            columns = [own[..., :0], *(own[(steps - lag).clamp(min=0)] for lag in range(self.own_lags))]
            if self.neighbour_lags:
                around = Neighbours(graph.flat_edges, graph.n_nodes, True, x.device).mean(x)
                around = around.where(around == around, own)
                columns += [around[(steps - lag).clamp(min=0)] for lag in range(self.neighbour_lags)]
            return torch.cat(columns, 2).numpy()

        moments = Moments.of([(regressors(task.graph), targets)])
        fit = best_ridge(moments, moments)  # judged on its own rows, the least penalty wins
        return lambda graph: Prediction(fit.predict(regressors(graph)))


class LastValue(_Baseline):
    """The latest x; for a graph with `y`, the target of `horizon` rows before."""

    def mean_rule(self, task: Task, targets: Array) -> Predictor:
        fallback = np.nanmean(targets, (0, 1))

        def rule(graph: TemporalGraph) -> Prediction:
            known = graph.x
            if graph.y is not None:
                known = np.concatenate([np.full_like(graph.y[: task.horizon], np.nan), graph.y[: -task.horizon]])
            latest = carried_forward(_seen(graph, known)).numpy()
            return Prediction(np.where(np.isnan(latest), fallback, latest))

        return rule


BASELINES: dict[str, Method] = {
    "Mean": Linear(0),
    "Linear": Linear(1),
    "Last value": LastValue(),
    "Lagged linear": Linear(4, 4),
}
