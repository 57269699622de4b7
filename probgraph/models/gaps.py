"""The estimators' methods about missing values."""

import numpy as np

from probgraph.data.graph_lists import Graphs, PerGraph, in_kind, one_or_list, require_unsharded
from probgraph.models.fitted import StackEstimator
from probgraph.tasks.imputation import impute


class GapMethods(StackEstimator):
    """Part of `BaseHMM4G`."""

    @in_kind
    def impute(self, graphs: Graphs, layer: int = -1) -> PerGraph:
        """Estimate the missing values of present nodes. This sees the future.

        The estimate is the smoothed mean, corrected by a regression on nearby steps and on neighbours at the same
        step, which is learned from the graph's own observed values. A category is the likeliest one.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            A list gives a list of results.
        layer : int
            The layer that answers; -1 is the last.

        Returns
        -------
        array of shape (T, N, F)
            `x`, with its gaps filled.
        """
        stack, results = self._up_to(layer), []
        for graph in require_unsharded(graphs, "impute"):
            x, prepared = graph.with_features(self.features_).x, stack.prepare(graph, self._device([graph], whole=True))
            gaps = np.isnan(x) & graph.present[..., None]
            results.append(np.where(gaps, impute(stack, prepared).cpu().numpy(), x) if gaps.any() else x.copy())
        return one_or_list(graphs, results)
