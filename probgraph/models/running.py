"""Passing users' graphs through a fitted stack, whole or in runs of steps, and answering in kind."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import truediv
from typing import Any, TypeAlias

import torch
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from torch import Tensor

from probgraph._core.collectives import ALONE, Ranks
from probgraph._core.tensors import choose_device
from probgraph._core.validation import whole_number
from probgraph.data.graph import TemporalGraph
from probgraph.inference.batch import Batch
from probgraph.inference.chunking import Run, capacity, fits, require_memory, runs, working_bytes
from probgraph.inference.predictive import Mixture
from probgraph.inference.stack import Stack
from probgraph.kernels.tiling import allocate

Graphs: TypeAlias = TemporalGraph | Sequence[TemporalGraph]
# An array for one graph, a list of arrays for a list of graphs.
PerGraph: TypeAlias = Any


class Runner(BaseEstimator):
    _stack: Stack
    device: str
    max_gigabytes: float | None

    def _up_to(self, layer: int = -1) -> Stack:
        if not hasattr(self, "_stack"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        n_layers = len(self._stack.layers)
        return self._stack.up_to(whole_number("layer", layer, -n_layers, n_layers - 1) % n_layers)

    def _device(self) -> torch.device:
        return choose_device(self.device, self._stack.preparation.dtype)

    def _room(self, width: int = 0) -> int:
        rules, n_states = self._up_to().preparation, self._stack.layers[0].n_states * len(self._stack.layers[0].members)
        bytes_each = working_bytes(len(rules.features), n_states, rules.n_regressors, width)
        return capacity(self.max_gigabytes, self._device(), bytes_each)

    def _batch(self, graphs: Graphs) -> Batch:
        """For the methods that need all steps at once."""
        stack, device, items = self._up_to(), self._device(), listed(graphs)
        bytes_each = working_bytes(items[0].n_features, stack.layers[0].n_states, stack.preparation.n_regressors)
        size = sum(graph.present.size for graph in items) * bytes_each
        require_memory(size, "Holding all steps at once", "Pass a slice of the graph; score_samples works at any size.")
        return stack.batch([stack.prepare(graph, device) for graph in items])

    def _runs(self, graph: TemporalGraph, width: int = 0) -> Iterator[Run]:
        return runs(graph, self._up_to().preparation, self._stack.layers[0].emission, self._device(), self._room(width))

    def _over_time(self, graphs: Graphs, compute: Callable[[Batch], list[Tensor]], width: int = 0) -> list[Tensor]:
        """Each graph's [T, ...], from a function that never looks ahead, in runs of steps if need be."""
        if fits(listed(graphs), self._room(width)):
            return compute(self._batch(graphs))
        results = []
        for graph in listed(graphs):
            for start, batch in self._runs(graph, width):
                (rows,) = compute(batch)
                if not start:
                    require_memory(len(graph) * rows[0].nbytes, "This result", "Pass a slice of the graph.")
                    results.append(allocate((len(graph), *rows.shape[1:]), rows.dtype, torch.device("cpu")))
                results[-1][start : start + len(rows)] = rows
        return results

    def _predicted(self, stack: Stack, graphs: Graphs, summary: Callable[[Mixture], Tensor]) -> list[Tensor]:
        def compute(batch: Batch) -> list[Tensor]:
            return [
                graph.in_user_units(summary(row)) for graph, row in zip(batch.graphs, stack.predict(batch), strict=True)
            ]

        return self._over_time(graphs, compute)

    def _log_densities(self, stack: Stack, graphs: Graphs) -> list[Tensor]:
        return self._over_time(graphs, lambda batch: batch.log_densities(stack.filter(batch).log_density))

    def _total(self, stack: Stack, graphs: Graphs, start: int = 0) -> tuple[float, int]:
        """The log-likelihood from `start` on, and the number of node-steps in it, with nothing kept per step."""
        items = listed(graphs)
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


def listed(graphs: Graphs) -> list[TemporalGraph]:
    items: list[Any] = list(graphs) if isinstance(graphs, list | tuple) else [graphs]
    if not items:
        raise ValueError("The list of graphs is empty.")
    for item in items:
        if not isinstance(item, TemporalGraph):
            raise TypeError(f"Expected a TemporalGraph or a list of them, not {type(item).__name__}.")
    if len(items) > 1 and any(item.ranks for item in items):
        raise ValueError("A shard cannot be in a list with other graphs.")
    return items


def whole(graphs: Graphs, what: str) -> list[TemporalGraph]:
    if (items := listed(graphs))[0].ranks:
        raise ValueError(f"{what} needs a whole graph in one process, not a shard.")
    return items


def answer(graphs: Graphs, results: Iterable[Tensor]) -> PerGraph:
    arrays = [result.cpu().numpy() for result in results]
    return arrays[0] if isinstance(graphs, TemporalGraph) else arrays


def check_start(start: int, shapes: Iterable[Sequence[int]]) -> None:
    longest = max(shape[0] for shape in shapes)
    whole_number("start", start, -longest, max(longest - 1, 0))


def sum_and_count(arrays: Iterable[Tensor], ranks: Ranks) -> tuple[float, int]:
    sums = torch.stack([torch.stack([array.nansum(), (array == array).count_nonzero()]).cpu() for array in arrays])
    total, count = ranks.total([sums.sum(0)])[0].tolist()
    if not count:
        raise ValueError("Nothing is observed in the steps to score.")
    return total, int(count)


def mean_from(start: int, arrays: list[Tensor]) -> float:
    check_start(start, (array.shape for array in arrays))
    return truediv(*sum_and_count((array[start:] for array in arrays), ALONE))
