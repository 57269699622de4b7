"""The estimators' methods about values not seen: forecasts, simulations and streams."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probgraph._core.validation import check_integer, check_quantiles
from probgraph.data.graph import TemporalGraph
from probgraph.data.graph_lists import Graphs, PerGraph, in_kind, one_or_list, require_unsharded, to_numpy_like
from probgraph.inference.batch import TiledBatch
from probgraph.inference.carry import Carry
from probgraph.inference.embedding import EmbeddingSpec
from probgraph.inference.predictive import Mixture
from probgraph.inference.stack import Stack
from probgraph.models.fitted import StackEstimator
from probgraph.tasks import forecasting
from probgraph.tasks.forecast_result import Forecast
from probgraph.tasks.future import Future
from probgraph.tasks.streaming import Stream


class PredictionMethods(StackEstimator):
    """Part of `BaseHMM4G`."""

    @in_kind
    def forecast(
        self,
        graphs: Graphs,
        horizon: int = 1,
        covariates: Any = None,
        *,
        edges: Any = None,
        weights: Any = None,
        n_samples: int | None = None,
        random_state: int | None = 0,
        layer: int = -1,
    ) -> Forecast | list[Forecast]:
        """Forecast the steps after the graph's last.

        A node absent at the last step sends nothing, and is forecast as if it returned.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            A list gives a list of results.
        horizon : int
            How many steps ahead.
        covariates : DataFrame, dict, array or TemporalGraph, optional
            Those of the future steps, if the model has any. A table's index may hold the times. Without them, the
            blank steps that end the graph are the ones forecast, from their own covariates.
        edges, weights : as for `TemporalGraph`, optional
            Those of the future steps. By default the last ones hold.
        n_samples : int, optional
            How many joint paths to draw. By default 200, or up to 1,000 for a small graph, and levels beyond 4% and
            96% draw more of their own.
        random_state : int or None
            Seed of the draws; None takes a fresh one.
        layer : int
            The layer that answers; -1 is the last.

        Returns
        -------
        Forecast
            Its `mean`, `quantile(q)`, `samples`, `total()` and `to_frame()`.
        """
        stack, results = self._density("forecast", layer), []
        for graph in require_unsharded(graphs, "forecast"):
            future = Future.of(graph, horizon, edges, weights, covariates, stack.preprocessor.covariates)
            runner = replace(self._runner([graph]), stack=stack)
            results.append(forecasting.forecast(runner, future, n_samples, random_state))
        return one_or_list(graphs, results)

    @in_kind
    def predict(self, graphs: Graphs, layer: int = -1) -> PerGraph:
        """Forecast one step ahead, from every step.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            A list gives a list of results.
        layer : int
            The layer that answers; -1 is the last.

        Returns
        -------
        array of shape (T, N, F)
            Row t is the mean of x[t + 1] given the steps up to t, should the node be present then. With
            covariates the last row is NaN, as the next step's are unknown.
        """
        return to_numpy_like(graphs, self._predicted(self._density("predict", layer), graphs, Mixture.mean))

    @in_kind
    def predict_quantile(self, graphs: Graphs, q: float | Sequence[float], layer: int = -1) -> PerGraph:
        """Exact quantiles one step ahead, from every step.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            A list gives a list of results.
        q : float or list of float
            Levels strictly between 0 and 1.
        layer : int
            The layer that answers; -1 is the last.

        Returns
        -------
        array of shape (T, N, F), or (Q, T, N, F) for a list
            Row t is about x[t + 1], as in `predict`.
        """
        levels, stack = check_quantiles(q), self._density("predict_quantile", layer)
        by_graph = self._predicted(stack, graphs, partial(Mixture.quantiles, levels=levels))
        return to_numpy_like(graphs, (rows.transpose(0, 1) if np.ndim(q) else rows[:, 0] for rows in by_graph))

    def sample(
        self,
        edges: Any,
        n_nodes: int,
        n_steps: int,
        random_state: int | None = 0,
        *,
        weights: Any = None,
        nodes: Any = None,
        covariates: Any = None,
        layer: int = -1,
    ) -> TemporalGraph:
        """Draw new values on the given edges, starting with no past.

        Parameters
        ----------
        edges : array of shape (2, E), or a list of them
            As for `TemporalGraph`.
        n_nodes, n_steps : int
            The size of the new graph.
        random_state : int or None
            Seed of the draws; None takes a fresh one.
        weights : array of shape (E,), or a list of them, optional
            Of those edges.
        nodes : sequence, optional
            The nodes' labels. With lags or scale="node", they select the nodes' sizes.
        covariates : DataFrame, dict or array, optional
            Those of the new steps, if the model has any.
        layer : int
            The layer that answers; -1 is the last.

        Returns
        -------
        TemporalGraph
            The drawn values, in the units of the data.
        """
        stack = self._density("sample", layer)
        labels = TemporalGraph(np.zeros((1, check_integer("n_nodes", n_nodes, 1))), nodes=nodes).nodes
        check_integer("n_steps", n_steps, 1)
        return forecasting.simulate(stack, edges, weights, covariates, labels, n_steps, random_state, self._device())

    def stream(self, graph: TemporalGraph | None = None, *, start: Any = None) -> Stream:
        """Go on one step at a time, at a constant cost per step.

        Parameters
        ----------
        graph : TemporalGraph, optional
            The past. Without it, the stream starts from nothing.
        start : time, optional
            That of the first step. A model with seasons needs it, if there is no past.

        Returns
        -------
        Stream
            Its `update` gives the rows that `transform`, `score_samples` and `anomalies` would.
        """
        if graph is not None:
            require_unsharded(graph, "stream")
        return Stream._begin(
            self._runner(), EmbeddingSpec.of(self.embedding, self.memory), graph, start, raises_alarms=True
        )

    def _predicted(self, stack: Stack, graphs: Graphs, summary: Callable[[Mixture], Tensor]) -> list[Tensor]:
        """Per graph, that summary [T, N, F] of each step's forecast of the next, in the units of the data."""

        def summarised(batch: TiledBatch) -> tuple[list[Tensor], Carry]:
            mixtures, carry = stack.predict(batch)
            pairs = zip(batch.graphs, mixtures, strict=True)
            return [graph.in_user_units(summary(mixture)) for graph, mixture in pairs], carry

        results = self._over_time(graphs, summarised)
        for rows in results if stack.preprocessor.covariates else ():
            rows[-1] = torch.nan
        return results
