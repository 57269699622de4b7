"""The estimators' methods that judge observed data: likelihoods, CRPS and anomalies."""

import math

import pandas as pd

from probgraph.data.graph_lists import (
    Graphs,
    PerGraph,
    as_graph_list,
    check_start,
    in_kind,
    one_or_list,
    sum_and_count,
    to_numpy_like,
)
from probgraph.inference.stack import Stack
from probgraph.models.fitted import StackEstimator
from probgraph.tasks.anomalies import anomaly_tables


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
    def anomalies(self, graphs: Graphs, layer: int = -1) -> pd.DataFrame | list[pd.DataFrame]:
        """Say how unusual each observed node-step is, given the steps before it.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            A list gives a list of results.
        layer : int
            The layer that answers; -1 is the last.

        Returns
        -------
        DataFrame
            `time`, `node`, `surprise` and `tail_probability`, in time order. Surprise is minus `score_samples`. The
            tail probability is that of a value at least as far into either tail, or of a run of identical values as
            long; where the model is right, a share p of the rows fall below p.
        """
        stack = self._density("anomalies", layer)
        return one_or_list(graphs, anomaly_tables(stack, self._batch(graphs), as_graph_list(graphs)))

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
        stack, batch = self._density("crps", layer), self._batch(graphs)
        starts = [check_start(start, batch.tiling.shapes)] * len(batch.graphs)
        total, count = sum_and_count(stack.crps(batch, starts), batch.ranks)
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
        stack, batch = self._density("crps_samples", layer), self._batch(graphs)
        return to_numpy_like(graphs, stack.crps(batch, [0] * len(batch.graphs)))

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

    def _log_densities(self, stack: Stack, graphs: Graphs) -> PerGraph:
        return to_numpy_like(graphs, self._over_time(graphs, stack.log_densities))

    def _total(self, stack: Stack, graphs: Graphs, start: int | None = 0) -> tuple[float, int]:
        items = as_graph_list(graphs)
        return self._runner(items).total(items, stack.log_densities, start)
