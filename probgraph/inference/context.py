"""What leaves a layer: its filtered distributions, and their sums over neighbours."""

import math
from collections.abc import Iterable
from functools import cached_property

import torch
from torch import Tensor

from probgraph.inference.batch import TiledBatch
from probgraph.kernels.contract import Filtering


class LayerOutput:
    """One layer's forward pass over a batch, averaged over its members. The next layer and the embedding share it."""

    def __init__(self, batch: TiledBatch, depth: int, filterings: Iterable[Filtering]) -> None:
        self.batch, self.depth = batch, depth
        self._sums: dict[tuple[int, bool], Tensor] = {}
        last_rows = []
        for count, (filtered, _, log_density, carried) in enumerate(filterings, 1):
            if count == 1:
                self.filtered, self.log_density = filtered, log_density
            else:
                self.filtered.lerp_(filtered, 1 / count)
                torch.logaddexp(self.log_density, log_density, out=self.log_density)
            last_rows.append(carried.mT)
        if count > 1:
            self.log_density -= math.log(count)
        if batch.carries:
            batch.after[f"filtered.{depth}"] = torch.stack(last_rows, 2).flatten(0, 1)[: batch.tiling.shapes[0][1]]

    @cached_property
    def own(self) -> list[Tensor]:
        """Per graph, the filtered distributions [T, N, C], node-major."""
        return self.batch.tiling.unpack_all(self.filtered, node_major=True)

    def received(self, index: int, *, weighted: bool) -> Tensor:
        """[T, N, C]: the sum of `own` over a node's present in-neighbours."""
        graph = self.batch.graphs[index]
        key = index, weighted and graph.neighbours.has_weights
        if key not in self._sums:
            sent = self.own[index] if graph.absent is None else self.own[index] * ~graph.absent
            self._sums[key] = graph.neighbours.sum(sent, weighted=weighted)
        return self._sums[key]

    def context(self, lagged: bool) -> Tensor:
        """The next layer's context: the neighbours' mean distribution, and a last slot for having none."""
        batch, name = self.batch, f"received.{self.depth}"
        context = batch.tiling.full(self.filtered.shape[1] + 1, 0, batch.dtype)
        means, no_neighbour = context[:, :-1], context[:, -1:]
        for index in range(len(batch.graphs)):
            sums = self.received(index, weighted=True)
            if len(sums) > lagged:
                batch.tiling.write(means, index, sums[:-1] if lagged else sums, first_step=int(lagged))
        if lagged and batch.carries:
            batch.after[name] = sums[-1].clone()
            if name in batch.before:
                batch.tiling.write(means, 0, batch.before[name][None])
        # Each distribution sums to 1, so this is the neighbours' total weight.
        weight = means.sum(1, keepdim=True)
        torch.eq(weight, 0, out=no_neighbour)
        means.div_(weight.add_(no_neighbour))
        return context
