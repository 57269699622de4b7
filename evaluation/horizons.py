"""The question of forecasts several steps ahead, from origins that roll through the held-out steps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.evaluation.forecasters import (
    LEVELS,
    BoostedQuantiles,
    Forecaster,
    Forecasting,
    GaussianNetwork,
    SeasonalNaive,
    pinball_losses,
    rolling,
    seasons_in,
    what_followed,
)
from probgraph.evaluation.methods import Grid, Method, predicts_own_values
from probgraph.evaluation.metrics import COVERAGE, CRPS, MAE, Metric, tally
from probgraph.evaluation.questions import Question, Scores, estimator_and_grid, require_one_graph
from probgraph.evaluation.splits import Split, Task, Test, TimeSplit, require_targets, time_split
from probgraph.evaluation.values import feature_names
from probgraph.models.auto import AutoHMM4G
from probgraph.neural import NeuralModel

QUANTILE_LOSS = Metric("quantile_loss", "Quantile loss", has_std=True)


@dataclass
class Horizons(Question):
    metrics = (QUANTILE_LOSS, CRPS, MAE, COVERAGE)
    loss = QUANTILE_LOSS
    note = (
        "Quantile loss is twice the pinball loss at the levels 0.1 to 0.9, and CRPS the same at 0.05 to 0.95. "
        "MAE is that of the median, and coverage that of 90% intervals."
    )

    horizons: tuple[int, ...]  # in increasing order

    def __post_init__(self) -> None:
        self.horizon = self.horizons[-1]

    def title(self, graph: TemporalGraph) -> str:
        return f"Forecasting {feature_names(graph)} at horizons {', '.join(map(str, self.horizons))}"

    def default_splits(self, graph: TemporalGraph, grid: str) -> list[Split]:
        return [time_split(graph, test=0.2)]

    def cut(self, graph: TemporalGraph, split: Split) -> tuple[Task, Test]:
        require_one_graph(split, "Several horizons")
        if not isinstance(split, TimeSplit):
            raise ValueError("Forecasts are made from earlier steps, so several horizons need a split by time.")
        if not graph.n_features or not predicts_own_values(split.apply(graph, 1)[0]):
            raise ValueError(
                "Several horizons forecast the graph's own values, so it needs some, and no other targets."
            )
        task, test = split.apply(graph.replace(y=None), 1)
        lengths = {
            "training": split.validation - 1,
            "validation": split.test - split.validation,
            "test": len(test.steps),
        }
        for name, length in lengths.items():
            if length < self.horizon:
                raise ValueError(f"The {name} steps are too few for a horizon of {self.horizon}: there are {length}.")
        require_targets(task, test)
        return task, test

    def baselines(self, task: Task, grid: str) -> dict[str, Method]:
        methods: dict[str, Method] = {"Last value": SeasonalNaive(horizons=self.horizons)}
        if periods := [round(season) for season in seasons_in(task.training)]:
            methods["Seasonal naive"] = SeasonalNaive(grid={"period": periods}, horizons=self.horizons)
        trees: Grid = {"max_iter": [50], "learning_rate": [0.2]} if grid == "quick" else {}
        return methods | {"Boosted quantiles": BoostedQuantiles(grid=trees, horizons=self.horizons)}

    def default_models(self, task: Task) -> list[str]:
        return ["HMM4G", "GCRN-GRU"]

    def method(self, model: Any, grid: str, task: Task) -> tuple[str, Method]:
        name, estimator, settings = estimator_and_grid(model, grid, AutoHMM4G())
        if isinstance(estimator, NeuralModel):
            if isinstance(model, str):  # the other models also follow each node's own scale
                estimator.set_params(scale="node")
            return name, GaussianNetwork(estimator, settings, horizons=self.horizons)
        if not hasattr(estimator, "forecast"):
            raise ValueError(f"{name} has no forecast method, so it cannot be compared at several horizons.")
        return name, Forecasting(estimator, settings, horizons=self.horizons)

    def score(self, predictor: Forecaster, test: Test) -> Scores:
        graph, origins = test.graphs[0], rolling(test.steps, self.horizon)
        truth = what_followed(graph, origins, self.horizons)
        seen = ~np.isnan(truth)
        quantiles, truth = predictor(graph, origins)[:, seen], truth[seen]
        if not np.isfinite(quantiles).all():
            raise ValueError("Some forecasts are not finite.")
        losses = pinball_losses(quantiles, truth)
        terms: dict[Metric, Array] = {
            QUANTILE_LOSS: losses[1::2].mean(0),
            CRPS: losses.mean(0),
            MAE: np.abs(quantiles[len(LEVELS) // 2] - truth),
            COVERAGE: (quantiles[0] <= truth) & (truth <= quantiles[-1]),
        }
        origin_numbers, horizon_numbers, *_ = np.nonzero(seen)
        tallies = {metric.name: tally(own) for metric, own in terms.items()}
        for number, horizon in enumerate(self.horizons):
            tallies |= {f"{item.name}@{horizon}": tally(own[horizon_numbers == number]) for item, own in terms.items()}
        return Scores(tallies, terms[QUANTILE_LOSS], {"step": origins[origin_numbers]})
