"""The estimators' methods that judge observed data: likelihoods, CRPS and anomalies."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pandas as pd

from probgraph._core.validation import check_integer, check_level
from probgraph.data.graph import TemporalGraph
from probgraph.data.graph_lists import Graphs, PerGraph, as_graph_list, check_start, in_kind, one_or_list, to_numpy_like
from probgraph.inference.chunking import ChunkedRunner, fits
from probgraph.inference.stack import Stack
from probgraph.models.fitted import StackEstimator
from probgraph.tasks.anomalies import anomaly_tables, rarest

_VALUES_PER_ROW = 100  # float32s that judging and explaining one value takes


class ScoringMethods(StackEstimator):
    """Part of `BaseHMM4G`."""

    def score(self, graphs: Graphs, start: int | None = 0, layer: int = -1) -> float:
        """The log-likelihood per observed node-step, in the units of the data.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            The data.
        start : int
            The position of the first step to score. Those before it are its past.
        layer : int
            The layer that answers; -1 is the last.

        Returns
        -------
        float
            The mean of `score_samples` from `start` on. Higher is better.
        """
        total, count = self._total(self._density("score", layer), graphs, start)
        return total / count

    @in_kind
    def score_samples(self, graphs: Graphs, layer: int = -1) -> PerGraph:
        """The log-likelihood of each node-step.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            A list gives a list of results.
        layer : int
            The layer that answers; -1 is the last.

        Returns
        -------
        array of shape (T, N)
            Each is log p(x[t, u] | all earlier steps); NaN where nothing was observed.
        """
        return self._log_densities(self._density("score_samples", layer), graphs)

    @in_kind
    def anomalies(
        self, graphs: Graphs, layer: int = -1, *, start: int = 0, below: float = 1.0, top: int | None = None
    ) -> pd.DataFrame | list[pd.DataFrame]:
        """Say how unusual each observed node-step is, given the steps before it, and why.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            A list gives a list of results.
        layer : int
            The layer that answers; -1 is the last.
        start : int
            The position of the first step to list. Those before it are its past.
        below : float
            The highest tail probability to list.
        top : int, optional
            List only so many rows, the rarest first.

        Returns
        -------
        DataFrame
            In time order: `time`, `node`, `surprise` and `tail_probability`; the rarest `feature`, with its `value`,
            the `expected` one, the `lower` and `upper` ends of a 95% interval, the `direction` and the `reason`; and
            the `step`. Surprise is minus `score_samples`. Where the model is right, a share p of the rows have a tail
            probability below p.
        """
        tables = []
        for graph in as_graph_list(graphs):
            table = pd.concat(self.iter_anomalies(graph, layer, start=start, below=below, top=top), ignore_index=True)
            tables.append(table if top is None else rarest(table, top))
        return one_or_list(graphs, tables)

    def iter_anomalies(
        self, graph: TemporalGraph, layer: int = -1, *, start: int = 0, below: float = 1.0, top: int | None = None
    ) -> Iterator[pd.DataFrame]:
        """`anomalies` a few steps at a time, for a table too large to hold.

        Parameters
        ----------
        graph : TemporalGraph
            The data.
        layer, start, below, top : optional
            As for `anomalies`. `top` applies to each part, which stays in time order.

        Returns
        -------
        iterator of DataFrame
            The parts of the table.
        """
        runner = self._runner_for(self._density("anomalies", layer), graph)
        start = check_integer("start", start, -len(graph), len(graph))
        if top is not None:
            check_integer("top", top, 0)
        return anomaly_tables(runner, graph, start if start >= 0 else len(graph) + start, check_level(below), top)

    def crps(self, graphs: Graphs, start: int | None = 0, layer: int = -1) -> float:
        """The mean continuous ranked probability score of one-step forecasts.

        It is exact for Gaussian emissions, and estimated from seeded draws for the others.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            The data.
        start : int
            The position of the first step to score. Those before it are its past.
        layer : int
            The layer that answers; -1 is the last.

        Returns
        -------
        float
            The mean of `crps_samples` from `start` on. Lower is better.
        """
        stack, items = self._density("crps", layer), as_graph_list(graphs)
        runner, start = self._runner_for(stack, graphs), check_start(start, (graph.x.shape for graph in items))
        total, count = runner.total(
            items, partial(stack.crps, first_step=start if fits(items, runner.room) else 0), start
        )
        return total / count

    @in_kind
    def crps_samples(self, graphs: Graphs, layer: int = -1) -> PerGraph:
        """The continuous ranked probability score of each value, given the steps before it.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            A list gives a list of results.
        layer : int
            The layer that answers; -1 is the last.

        Returns
        -------
        array of shape (T, N, F)
            In the units of the data; NaN where nothing was observed.
        """
        stack = self._density("crps_samples", layer)
        return to_numpy_like(graphs, self._runner_for(stack, graphs).over_time(as_graph_list(graphs), stack.crps))

    def pseudo_log_likelihood(self, graphs: Graphs, start: int | None = 0, layer: int = -1) -> float:
        """The mean of log p(x[t, u] | the node's own past and contexts), for either context.

        With the lagged context this is `score`. With the concurrent one it is no density, because a node's
        value comes back to it through its neighbours, so do not compare it across models or layers.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            The data.
        start : int
            The position of the first step to score. Those before it are its past.
        layer : int
            The layer that answers; -1 is the last.

        Returns
        -------
        float
            The mean of `conditional_log_densities` from `start` on.
        """
        total, count = self._total(self._up_to(layer), graphs, start)
        return total / count

    @in_kind
    def conditional_log_densities(self, graphs: Graphs, layer: int = -1) -> PerGraph:
        """The terms of `pseudo_log_likelihood`.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            A list gives a list of results.
        layer : int
            The layer that answers; -1 is the last.

        Returns
        -------
        array of shape (T, N)
            Each is log p(x[t, u] | the node's own past and contexts); NaN where nothing was observed.
        """
        return self._log_densities(self._up_to(layer), graphs)

    def aic(self, graphs: Graphs, layer: int = -1) -> float:
        """Akaike's information criterion. The parameters are this layer's, those below it and per-node scales.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            The data.
        layer : int
            The layer that answers; -1 is the last.

        Returns
        -------
        float
            2 * parameters - 2 * log-likelihood. Lower is better.
        """
        stack = self._density("aic", layer)
        total, _ = self._total(stack, graphs)
        return 2 * stack.n_parameters - 2 * total

    def bic(self, graphs: Graphs, layer: int = -1) -> float:
        """The Bayesian information criterion, with the parameters that `aic` counts.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            The data.
        layer : int
            The layer that answers; -1 is the last.

        Returns
        -------
        float
            It is log(observed node-steps) * parameters - 2 * log-likelihood. Lower is better.
        """
        stack = self._density("bic", layer)
        total, count = self._total(stack, graphs)
        return math.log(count) * stack.n_parameters - 2 * total

    def _runner_for(self, stack: Stack, graphs: Graphs) -> ChunkedRunner:
        """With room for each step's predictive distribution, and for a table of it."""
        width = len(self.features_) * _VALUES_PER_ROW + stack.top.n_states * len(stack.top.posterior_draws)
        return replace(self._runner(as_graph_list(graphs), width), stack=stack)

    def _log_densities(self, stack: Stack, graphs: Graphs) -> PerGraph:
        return to_numpy_like(graphs, self._over_time(graphs, stack.log_densities))

    def _total(self, stack: Stack, graphs: Graphs, start: int | None = 0) -> tuple[float, int]:
        items = as_graph_list(graphs)
        return self._runner(items).total(items, stack.log_densities, start)
