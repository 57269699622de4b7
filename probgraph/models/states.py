"""The estimators' methods about hidden states: embeddings, filtering, smoothing and decoding."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce

import pandas as pd
from torch import Tensor

from probgraph._core.memory import memory_errors, require_memory
from probgraph._core.typing import Array
from probgraph._core.validation import check_choice
from probgraph.data.graph import TemporalGraph
from probgraph.data.graph_lists import Graphs, PerGraph, as_graph_list, in_kind, require_unsharded, to_numpy_like
from probgraph.fitting.pruning import state_usage
from probgraph.inference.embedding import POOLS, EmbeddingSpec, embed_pooled, embed_rows
from probgraph.inference.occupancy import Occupancy, smoothed_runs
from probgraph.models.fitted import StackEstimator
from probgraph.tasks.state_table import state_table


class StateMethods(StackEstimator):
    """Part of `BaseHMM4G`."""

    @in_kind
    def transform(self, graphs: Graphs, pool: str | None = None) -> PerGraph:
        """Embed every node at every step, from the steps up to that one.

        Each layer gives its filtered distribution and then, for "unibigram", the outer product of that with the
        sum of the in-neighbours'. `memory` averages follow.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            A list gives a list of results.
        pool : {None, "mean", "last"}
            Whether to pool over each node's present steps.

        Returns
        -------
        array of shape (T, N, D), or (N, D) if pooled
            The embeddings.
        """
        check_choice("pool", pool, POOLS)
        stack, spec, items = self._up_to(), EmbeddingSpec.of(self.embedding, self.memory), as_graph_list(graphs)
        if pool:
            return to_numpy_like(graphs, embed_pooled(self._runner(items), items, spec, pool))
        size = sum(graph.present.size for graph in items) * spec.width(stack) * stack.preprocessor.dtype.itemsize
        require_memory(size, "These embeddings", "Take them a few steps at a time from iter_transform, or pool them.")
        # On the CPU, the result is not working memory.
        runner = self._runner(items, 0 if self._device(items).type == "cpu" else spec.width(stack))
        return to_numpy_like(graphs, runner.over_time(items, partial(embed_rows, stack, spec)))

    def iter_transform(self, graph: TemporalGraph) -> Iterator[tuple[TemporalGraph, Array]]:
        """Embed a graph as `transform` does, in bounded memory.

        Parameters
        ----------
        graph : TemporalGraph
            The data.

        Yields
        ------
        TemporalGraph, array of shape (t, N, D)
            Consecutive slices of the graph, each with its rows of the embedding.
        """
        stack, spec = self._up_to(), EmbeddingSpec.of(self.embedding, self.memory)
        runner = self._runner([graph], spec.width(stack))
        with memory_errors():  # a generator runs outside the wrapper that the other methods have
            for start, (rows,) in runner.runs(graph, partial(embed_rows, stack, spec)):
                yield graph[start : start + len(rows)], rows.cpu().numpy()

    @in_kind
    def filter(self, graphs: Graphs, layer: int = -1) -> PerGraph:
        """Each node's distribution of states, given the steps so far.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            A list gives a list of results.
        layer : int
            The layer that answers; -1 is the last.

        Returns
        -------
        array of shape (T, N, C)
            P(state at t | steps up to t). All zeros before a node's first appearance.
        """
        stack = self._up_to(layer)
        return to_numpy_like(graphs, self._over_time(graphs, stack.filtered_states))

    @in_kind
    def smooth(self, graphs: Graphs, layer: int = -1) -> PerGraph:
        """Each node's distribution of states, given all steps. This sees the future.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            A list gives a list of results.
        layer : int
            The layer that answers; -1 is the last.

        Returns
        -------
        array of shape (T, N, C)
            P(state at t | all of the node's steps and contexts).
        """
        stack, batch = self._up_to(layer), self._batch(graphs)
        mean = reduce(Tensor.add_, stack.smooth(batch)).div_(len(stack.top.posterior_draws))
        return to_numpy_like(graphs, batch.tiling.unpack_all(mean))

    @in_kind
    def decode(self, graphs: Graphs, layer: int = -1) -> PerGraph:
        """Each node's likeliest path of states, by Viterbi's algorithm. This sees the future.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            A list gives a list of results.
        layer : int
            The layer that answers; -1 is the last.

        Returns
        -------
        integer array of shape (T, N)
            The states; -1 before a node's first appearance.
        """
        batch = self._batch(graphs).uncut()
        paths = batch.tiling.unpack_all(self._up_to(layer).decode(batch)[:, None])
        return to_numpy_like(graphs, (path[..., 0].long() for path in paths))

    def describe_states(self, graphs: Graphs, layer: int = -1) -> pd.DataFrame:
        """Say what each of a layer's states means, in the units of the data.

        Every figure is measured on `graphs`, with each node-step shared among its smoothed states.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            The data.
        layer : int
            The layer that answers; -1 is the last.

        Returns
        -------
        DataFrame
            A row per state: its `share` of the steps; the `mean` and `std` of its values, or `mean_<feature>` and so
            on for several features; its mean `duration` in steps; the state that most often comes `next`, and in what
            `next_share` of the moves; and the neighbours' state in the layer below that it is most `pushed_by`, with
            the `push`, the factor on the chance of entering it. What the data do not show is missing.
        """
        stack, items = self._up_to(layer), as_graph_list(graphs)
        parts = smoothed_runs(replace(self._runner(items), stack=stack), items)
        return state_table(Occupancy.of(parts, self.features_, items[0].ranks), self.features_)

    def state_usage(self, graphs: Graphs, layer: int = -1) -> pd.DataFrame:
        """Find which of a layer's states the data need.

        States are removed one by one, the least missed first, and the rest refitted by EM.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            The data.
        layer : int
            The layer that answers; -1 is the last.

        Returns
        -------
        DataFrame
            A row per state: its `share` of the steps; the `loss` in log-likelihood per observed node-step at its
            removal; and whether it is `needed`, that is, remains where BIC is least.
        """
        stack, batch = self._up_to(layer), self._batch(require_unsharded(graphs, "state_usage"))
        context, _ = stack.top_context(batch)
        return state_usage(stack.top, batch, context)
