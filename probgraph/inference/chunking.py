"""How much to hold at once, and graphs that exceed it as runs of steps, each going on from the one before."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import numpy as np
import torch
from torch import Tensor

from probgraph._core.collectives import ALONE, ProcessGroup
from probgraph._core.memory import allocate, free_bytes, require_memory
from probgraph._core.typing import Array
from probgraph._core.validation import check_number
from probgraph.data.graph import TemporalGraph
from probgraph.data.graph_lists import check_start, sum_and_count
from probgraph.inference.batch import TiledBatch
from probgraph.inference.carry import NO_PAST, Carry
from probgraph.inference.preprocessor import PreparedGraph
from probgraph.inference.stack import Stack
from probgraph.kernels.placement import choose_device

Result = TypeVar("Result")
Computation: TypeAlias = Callable[[TiledBatch], tuple[Result, Carry]]  # it must never look ahead

_CPU_GIGABYTES = 2
_RUN_SHARE = 4  # a run takes only part of the room: it gains nothing from length, and stays closer to the cache


def working_bytes(n_features: int, n_states: int, n_regressors: int, width: int = 0) -> int:
    """What one node-step takes while it is worked on, with a result of `width` values."""
    float32_values = 6 * n_states + width  # filtered, predicted, context, and their copies by node
    float64_values = 4 * n_features * (1 + n_regressors)  # values and regressors, in both layouts, with scratch
    return 4 * float32_values + 8 * float64_values


def whole_bytes(stack: Stack) -> int:
    """`working_bytes` in the methods that hold all steps at once."""
    return working_bytes(len(stack.preprocessor.features), stack.top.n_states, stack.preprocessor.n_regressors)


def capacity(gigabytes: float | None, device: torch.device, bytes_each: int, ranks: ProcessGroup) -> int:
    """How many node-steps fit in the working memory. All ranks agree, so that they cut their steps alike."""
    if gigabytes is None:
        on_gpu = device.type == "cuda"
        gigabytes = min(ranks.all_gather_object(free_bytes(device))) / 2e9 if on_gpu else _CPU_GIGABYTES
    return max(1, int(check_number("max_gigabytes", gigabytes, 0) * 1e9 / bytes_each))


def _nodes_held(graph: TemporalGraph) -> int:
    """The same on every rank, so that all cut their steps alike."""
    return int(np.diff(graph.ranks.bounds).max()) if graph.ranks else graph.n_nodes


def device_for(name: str, dtype: torch.dtype, graphs: Sequence[TemporalGraph], bytes_each: int = 0) -> torch.device:
    """`choose_device` for work on these graphs. With none, as for a stream, the work is small."""
    shapes = [(len(graph), _nodes_held(graph)) for graph in graphs]
    return choose_device(name, dtype, shapes, ranks_of(graphs), bytes_each=bytes_each)


def ranks_of(graphs: Sequence[TemporalGraph]) -> ProcessGroup:
    return graphs[0].ranks if graphs else ALONE


def fits(graphs: Sequence[TemporalGraph], room: float) -> bool:
    return sum(len(graph) * _nodes_held(graph) for graph in graphs) <= room


@dataclass(frozen=True)
class ChunkedRunner:
    """Passes users' graphs through a stack: whole if they fit in `room` node-steps, else in runs of steps."""

    stack: Stack
    device: torch.device
    room: int

    @classmethod
    def within(
        cls, gigabytes: float | None, stack: Stack, device: torch.device, width: int = 0, ranks: ProcessGroup = ALONE
    ) -> "ChunkedRunner":
        """For a fitted stack, and results of `width` values per node-step."""
        preprocessor, n_states = stack.preprocessor, stack.top.n_states * len(stack.top.posterior_draws)
        bytes_each = working_bytes(len(preprocessor.features), n_states, preprocessor.n_regressors, width)
        return cls(stack, device, capacity(gigabytes, device, bytes_each, ranks))

    def whole(self, graphs: Sequence[TemporalGraph]) -> TiledBatch:
        """One batch, whatever the room: for the methods that need all steps at once."""
        stack = self.stack
        size = sum(graph.present.size for graph in graphs) * whole_bytes(stack)
        advice = "Pass a slice of the graph; score_samples works at any size."
        require_memory(size, "Holding all steps at once", advice, self.device)
        return stack.batch([stack.prepare(graph, self.device) for graph in graphs])

    def prepared_runs(self, graph: TemporalGraph, upcoming: Array | None = None) -> Iterator[tuple[int, PreparedGraph]]:
        """Each run, after its first step. `upcoming` [N, K] holds the covariates of the step after the last."""
        length = len(graph) if fits([graph], self.room) else max(1, self.room // _RUN_SHARE // _nodes_held(graph))
        lasting, covariates = None, self.stack.preprocessor.covariates
        for start in range(0, len(graph), length):
            stop = start + length
            after = covariates.of(graph[stop : stop + 1])[0] if covariates and stop < len(graph) else upcoming
            prepared = self.stack.prepare(graph[start:stop], self.device, after)
            if graph.flat_edges.offsets is None:  # sort the edges once
                lasting = lasting or prepared.neighbours
                prepared = prepared._replace(neighbours=lasting)
            yield start, prepared

    def runs(
        self, graph: TemporalGraph, compute: Computation[Result], upcoming: Array | None = None, carry: Carry = NO_PAST
    ) -> Iterator[tuple[int, Result]]:
        """Each run's first step, and its result."""
        for start, prepared in self.prepared_runs(graph, upcoming):
            result, carry = compute(self.stack.batch([prepared], carry))
            yield start, result

    def last(
        self, graph: TemporalGraph, compute: Computation[Result], upcoming: Array | None = None, carry: Carry = NO_PAST
    ) -> Result:
        """The result of the last run."""
        return deque(self.runs(graph, compute, upcoming, carry), maxlen=1)[0][1]

    def over_time(self, graphs: Sequence[TemporalGraph], compute: Computation[list[Tensor]]) -> list[Tensor]:
        """Each graph's rows [T, ...], put together."""
        if fits(graphs, self.room):
            return compute(self.whole(graphs))[0]
        results = []
        for graph in graphs:
            for start, (rows,) in self.runs(graph, compute):
                if start == 0:
                    require_memory(len(graph) * rows[0].nbytes, "This result", "Pass a slice of the graph.")
                    results.append(allocate((len(graph), *rows.shape[1:]), rows.dtype, torch.device("cpu")))
                results[-1][start : start + len(rows)] = rows
        return results

    def total(
        self, graphs: Sequence[TemporalGraph], compute: Computation[list[Tensor]], start: int | None
    ) -> tuple[float, int]:
        """The sum of the rows from position `start` on, and how many values are in it, with nothing kept per step."""
        start = check_start(start, (graph.x.shape for graph in graphs))
        if fits(graphs, self.room):
            return sum_and_count((rows[start:] for rows in self.over_time(graphs, compute)), graphs[0].ranks)

        def scored_rows() -> Iterator[Tensor]:
            for graph in graphs:
                first_scored = start if start >= 0 else len(graph) + start
                for first, (rows,) in self.runs(graph, compute):
                    yield rows[max(0, first_scored - first) :]

        return sum_and_count(scored_rows(), graphs[0].ranks)
