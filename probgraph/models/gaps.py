"""The estimators' methods about missing values."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from probgraph._core.typing import Array
from probgraph._core.validation import check_quantiles
from probgraph.data.graph_lists import Graphs, PerGraph, in_kind, one_or_list, require_unsharded
from probgraph.models.fitted import StackEstimator


class GapMethods(StackEstimator):
    """Part of `BaseHMM4G`."""

    nonnegative: bool

    @in_kind
    def impute(self, graphs: Graphs, layer: int = -1) -> PerGraph:
        """Estimate the missing values of present nodes. This sees the future.

        The estimate is a median, given the node's own values and those of the nodes that move with it. How they move
        together is learned from `graphs`, so pass all the steps that you have. A category is the likeliest one.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            A list gives a list of results. Graphs that follow each other in time, with the same nodes, are learned
            from together.
        layer : int
            The layer that answers; -1 is the last.

        Returns
        -------
        array of shape (T, N, F)
            `x`, with its gaps filled.
        """
        return one_or_list(graphs, [filled[0] for filled in self._imputed(graphs, [], layer)])

    @in_kind
    def impute_quantile(self, graphs: Graphs, q: float | Sequence[float], layer: int = -1) -> PerGraph:
        """Quantiles of the missing values of present nodes. This sees the future.

        They are calibrated on observed values that are hidden in the pattern of the real gaps.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            As for `impute`.
        q : float or list of float
            Levels strictly between 0 and 1.
        layer : int
            The layer that answers; -1 is the last.

        Returns
        -------
        array of shape (T, N, F), or (Q, T, N, F) for a list
            `x`, with its gaps filled by that quantile.
        """
        by_graph = self._imputed(graphs, check_quantiles(q), layer)
        return one_or_list(graphs, [filled[1:] if np.ndim(q) else filled[1] for filled in by_graph])

    def _imputed(self, graphs: Graphs, levels: Sequence[float], layer: int = -1) -> list[Array]:
        """Per graph, [1 + Q, T, N, F]: the estimates, then the quantiles."""
        from probgraph.tasks.gaps import imputation  # which loads numba and scipy's filters

        stack, items = self._up_to(layer), require_unsharded(graphs, "impute")
        runner = replace(self._runner(items, imputation.WIDTH * len(self.features_)), stack=stack)
        return imputation.impute(runner, items, levels, self.nonnegative)
