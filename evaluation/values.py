"""The question of one value per node and step: `y`, or else x at one horizon."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from probgraph.data.graph import TemporalGraph
from probgraph.evaluation.baselines import BASELINES
from probgraph.evaluation.catalogue import named
from probgraph.evaluation.methods import Direct, Method, WithReadout, predicts_own_values
from probgraph.evaluation.metrics import COVERAGE, CRPS, LOG_LIKELIHOOD, MAE, MSE, RMSE, tally
from probgraph.evaluation.predictions import Cases, Prediction, Predictor, joined
from probgraph.evaluation.questions import Question, Scores, name_of
from probgraph.evaluation.splits import Split, Task, Test, has_fixed_targets, node_split, require_targets, time_split
from probgraph.models.base import BaseHMM4G

_MOST_FEATURES_NAMED = 4


def feature_names(graph: TemporalGraph) -> str:
    are_named = 0 < graph.n_features <= _MOST_FEATURES_NAMED and isinstance(graph.features[0], str)
    return ", ".join(map(str, graph.features)) if are_named else "the values"


@dataclass
class Values(Question):
    metrics = (MSE, RMSE, MAE, LOG_LIKELIHOOD, CRPS, COVERAGE)
    loss = MSE
    note = "Log-likelihood, CRPS and the coverage of 90% intervals need a model that predicts a distribution."

    horizon: int = 1

    def title(self, graph: TemporalGraph) -> str:
        if graph.y is not None:
            return "Predicting the given targets"
        return f"Predicting {feature_names(graph)}, {self.horizon} step{'s' * (self.horizon > 1)} ahead"

    def default_splits(self, graph: TemporalGraph, grid: str) -> list[Split]:
        return [node_split(graph) if has_fixed_targets(graph) else time_split(graph)]

    def cut(self, graph: TemporalGraph, split: Split) -> tuple[Task, Test]:
        task, test = split.apply(graph, self.horizon)
        require_targets(task, test)
        return task, test

    def baselines(self, task: Task, grid: str) -> dict[str, Method]:
        return dict(BASELINES)

    def default_models(self, task: Task) -> list[str]:
        return ["AutoHMM4G" if predicts_own_values(task) else "HMM4G-best", "GCRN-GRU"]

    def method(self, model: Any, grid: str, task: Task) -> tuple[str, Method]:
        if isinstance(model, str):
            return named(model, grid)
        if isinstance(model, Method):
            return type(getattr(model, "estimator", model)).__name__, model
        if isinstance(model, BaseHMM4G):
            can_predict = getattr(model, "context", "lagged") == "lagged" and predicts_own_values(task)
        else:
            can_predict = hasattr(model, "predict")
        return name_of(model), Direct(model) if can_predict else WithReadout(model)

    def score(self, predictor: Predictor, test: Test) -> Scores:
        prediction = joined([self._checked(predictor(graph), graph) for graph in test.graphs])
        cases = Cases.of(prediction, test.targets(self.horizon))
        errors, predicted, seen = cases.errors, cases.predicted, cases.observed
        if not np.isfinite(errors).all():
            raise ValueError("Some predictions are not finite.")
        squares = np.square(errors)
        terms = {
            MSE: squares,
            RMSE: squares,
            MAE: np.abs(errors),
            LOG_LIKELIHOOD: predicted.log_density,
            CRPS: None if predicted.crps is None else predicted.crps[seen],
            COVERAGE: None if predicted.covered is None else predicted.covered[seen],
        }
        tallies = {metric.name: tally(own) for metric, own in terms.items() if own is not None}
        units = test.units(cases.steps.repeat(seen.sum(1)), cases.nodes.repeat(seen.sum(1)))
        return Scores(tallies, squares, units, prediction.chosen)

    def _checked(self, prediction: Prediction, graph: TemporalGraph) -> Prediction:
        shape = graph.targets(self.horizon).shape
        if prediction.mean.shape != shape:
            raise ValueError(f"The predictions are {list(prediction.mean.shape)}, but the targets are {list(shape)}.")
        return prediction
