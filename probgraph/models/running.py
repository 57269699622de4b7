"""Passing users' graphs through a fitted stack, whole or in runs of steps, and answering in kind."""

from collections.abc import Callable, Iterable, Iterator

import torch
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from torch import Tensor

from probgraph._core.devices import choose_device
from probgraph._core.memory import allocate, require_memory
from probgraph._core.validation import check_integer
from probgraph.data.graph import TemporalGraph
from probgraph.data.graph_lists import Graphs, as_graph_list, check_start, sum_and_count
from probgraph.inference.batch import TiledBatch
from probgraph.inference.chunking import Run, capacity, fits, runs, working_bytes
from probgraph.inference.predictive import Mixture
from probgraph.inference.stack import Stack


class Runner(BaseEstimator):
    _stack: Stack
    device: str
    max_gigabytes: float | None

    def _up_to(self, layer: int = -1) -> Stack:
        if not hasattr(self, "_stack"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        n_layers = len(self._stack.layers)
        return self._stack.up_to(check_integer("layer", layer, -n_layers, n_layers - 1) % n_layers)

    def _device(self) -> torch.device:
        return choose_device(self.device, self._stack.preprocessor.dtype)

    def _room(self, width: int = 0) -> int:
        preprocessor, n_states = (
            self._up_to().preprocessor,
            self._stack.layers[0].n_states * len(self._stack.layers[0].posterior_draws),
        )
        bytes_each = working_bytes(len(preprocessor.features), n_states, preprocessor.n_regressors, width)
        return capacity(self.max_gigabytes, self._device(), bytes_each)

    def _batch(self, graphs: Graphs) -> TiledBatch:
        """For the methods that need all steps at once."""
        stack, device, items = self._up_to(), self._device(), as_graph_list(graphs)
        bytes_each = working_bytes(items[0].n_features, stack.layers[0].n_states, stack.preprocessor.n_regressors)
        size = sum(graph.present.size for graph in items) * bytes_each
        require_memory(size, "Holding all steps at once", "Pass a slice of the graph; score_samples works at any size.")
        return stack.batch([stack.prepare(graph, device) for graph in items])

    def _runs(self, graph: TemporalGraph, width: int = 0) -> Iterator[Run]:
        return runs(
            graph, self._up_to().preprocessor, self._stack.layers[0].emission, self._device(), self._room(width)
        )

    def _over_time(self, graphs: Graphs, compute: Callable[[TiledBatch], list[Tensor]], width: int = 0) -> list[Tensor]:
        """Each graph's [T, ...], from a function that never looks ahead, in runs of steps if need be."""
        if fits(as_graph_list(graphs), self._room(width)):
            return compute(self._batch(graphs))
        results = []
        for graph in as_graph_list(graphs):
            for start, batch in self._runs(graph, width):
                (rows,) = compute(batch)
                if not start:
                    require_memory(len(graph) * rows[0].nbytes, "This result", "Pass a slice of the graph.")
                    results.append(allocate((len(graph), *rows.shape[1:]), rows.dtype, torch.device("cpu")))
                results[-1][start : start + len(rows)] = rows
        return results

    def _predicted(self, stack: Stack, graphs: Graphs, summary: Callable[[Mixture], Tensor]) -> list[Tensor]:
        def compute(batch: TiledBatch) -> list[Tensor]:
            return [
                graph.in_user_units(summary(row)) for graph, row in zip(batch.graphs, stack.predict(batch), strict=True)
            ]

        return self._over_time(graphs, compute)

    def _log_densities(self, stack: Stack, graphs: Graphs) -> list[Tensor]:
        return self._over_time(graphs, lambda batch: batch.log_densities(stack.filter(batch).log_density))

    def _total(self, stack: Stack, graphs: Graphs, start: int = 0) -> tuple[float, int]:
        """The log-likelihood from `start` on, and the number of node-steps in it, with nothing kept per step."""
        items = as_graph_list(graphs)
        check_start(start, (graph.x.shape for graph in items))
        if fits(items, self._room()):
            parts: Iterable[Tensor] = (rows[start:] for rows in self._log_densities(stack, graphs))
        else:
            parts = (
                batch.log_densities(stack.filter(batch).log_density)[0][
                    max(0, slice(start).indices(len(graph))[1] - first) :
                ]
                for graph in items
                for first, batch in self._runs(graph)
            )
        return sum_and_count(parts, items[0].ranks)
