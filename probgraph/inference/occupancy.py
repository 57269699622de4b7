"""What a layer's states hold of the data: their values in the user's units, and how they follow each other."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from probgraph import kernels
from probgraph._core.collectives import ProcessGroup
from probgraph._core.tensors import is_observed, to_tensor
from probgraph.data.graph import TemporalGraph
from probgraph.inference.batch import TiledBatch
from probgraph.inference.carry import Carry
from probgraph.inference.chunking import ChunkedRunner, fits
from probgraph.inference.context import LayerOutput
from probgraph.inference.layer import Layer

_ROUNDING = 1e-12
_LEAST_MASS = 1e-3  # of observed values, that a state needs for a mean


class Smoothed(NamedTuple):
    """Some steps under one layer."""

    counts: Tensor  # [slots, C + 1, C]: the expected uses of each transition
    states: list[Tensor]  # per graph, [T, N, C]

    @classmethod
    def of(cls, layer: Layer, batch: TiledBatch, context: Tensor | None) -> "Smoothed":
        expected = kernels.forward_backward(*layer.kernel_inputs(batch, context), keep_smoothed=True)
        assert expected.smoothed is not None
        return cls(expected.counts, batch.tiling.unpack_all(expected.smoothed))


SmoothedParts = Iterable[tuple[Sequence[TemporalGraph], Smoothed]]


def smoothed_runs(runner: ChunkedRunner, graphs: Sequence[TemporalGraph]) -> SmoothedParts:
    """Under the top layer's mean parameters. A graph too large to hold is smoothed within each run of steps."""
    stack = runner.stack

    def smoothed(batch: TiledBatch) -> tuple[Smoothed, Carry]:
        context, carry = stack.top_context(batch)
        output = LayerOutput(batch, stack.top.depth, [kernels.forward(*stack.top.kernel_inputs(batch, context))])
        return Smoothed.of(stack.top, batch, context), output.added_to(carry)

    def runs() -> Iterator[tuple[Sequence[TemporalGraph], Smoothed]]:
        for graph in graphs:
            for start, run in runner.runs(graph, smoothed):
                yield [graph[start : start + len(run.states[0])]], run

    return [(graphs, smoothed(runner.whole(graphs))[0])] if fits(graphs, runner.room) else runs()


class Occupancy(NamedTuple):
    """On the CPU. A state that holds no value has NaN."""

    counts: Tensor  # as in `Smoothed`
    mean: Tensor  # [C, F]
    std: Tensor

    @classmethod
    def of(cls, parts: SmoothedParts, features: pd.Index, ranks: ProcessGroup) -> "Occupancy":
        """`features` are the model's."""
        counts, sums, origin = torch.tensor(0.0), torch.tensor(0.0), None
        for graphs, smoothed in parts:
            counts = counts + smoothed.counts
            for graph, states in zip(graphs, smoothed.states, strict=True):
                x = to_tensor(graph.where_present(graph.with_features(features).x), states.device).double()
                if origin is None:  # so that squares of large values keep their digits
                    origin = ranks.all_gather(x.nanmean((0, 1))[None]).nanmean(0).nan_to_num(0)
                x = x.flatten(0, 1) - origin
                powers = torch.cat([is_observed(x), x.nan_to_num(0), x.square().nan_to_num(0)], 1)
                sums = sums + states.flatten(0, 1).T.double() @ powers
        assert origin is not None
        counts, sums = (total.cpu() for total in ranks.all_reduce([counts, sums]))
        mass, first, second = sums.chunk(3, 1)
        mass = mass.where(mass > _LEAST_MASS, torch.nan)
        mean, variance = origin.cpu() + first / mass, second / mass - (first / mass).square()
        # What is only rounding becomes 0, as for a state of exact zeros.
        mean[mean.abs() < _ROUNDING * origin.cpu().abs()] = 0
        variance[variance < _ROUNDING * second / mass] = 0
        return cls(counts, mean, variance.sqrt())
