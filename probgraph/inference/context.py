"""What leaves a layer, and how it becomes the context of the next."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from probgraph.inference.batch import TiledBatch
from probgraph.inference.carry import Carry
from probgraph.kernels.contract import Filtering


class LayerOutput:
    """One layer's forward pass over a batch, averaged over its posterior draws.

    The next layer and the embedding share it, and with it the sums over neighbours.
    """

    def __init__(
        self, batch: TiledBatch, depth: int, filterings: Iterable[Filtering], keep_predicted: bool = False
    ) -> None:
        """The average is taken in place, in the first of `filterings`."""
        self.batch, self.depth = batch, depth
        self._sums: dict[tuple[int, bool], Tensor] = {}
        self._last_states = []
        self.predicted: list[Tensor] = []  # each draw's, if they are kept
        for count, (filtered, predicted, log_density, carried) in enumerate(filterings, 1):
            if count == 1:
                self.filtered, self.log_density = filtered, log_density
            else:
                self.filtered.lerp_(filtered, 1 / count)
                torch.logaddexp(self.log_density, log_density, out=self.log_density)
            self._last_states.append(carried.mT)
            if keep_predicted:
                self.predicted.append(predicted)
        if count > 1:
            self.log_density -= math.log(count)

    def added_to(self, carry: Carry) -> Carry:
        """The carry, with each draw's last filtered states."""
        if not self.batch.can_continue:
            return carry
        states = torch.stack(self._last_states, 2).flatten(0, 1)[self.batch.tiling.last_chains(0)]
        return replace(carry, filtered={**carry.filtered, self.depth: states})

    @cached_property
    def own(self) -> list[Tensor]:
        """Per graph, the filtered distributions [T, N, C], node-major."""
        return self.batch.tiling.unpack_all(self.filtered, node_major=True)

    def received(self, index: int, *, weighted: bool) -> Tensor:
        """[T, N, C]: for the graph at `index`, the sum of `own` over a node's present in-neighbours."""
        graph = self.batch.graphs[index]
        key = index, weighted and graph.neighbours.has_weights
        if key not in self._sums:
            sent = self.own[index] if graph.absent is None else self.own[index] * ~graph.absent
            self._sums[key] = graph.neighbours.sum(sent, weighted=weighted)
        return self._sums[key]


@dataclass(frozen=True)
class Context:
    """What steers a layer's transitions: a distribution over *slots*, at every node and step.

    There is a slot for each state of the layer below, which holds the neighbours' mean probability of that state, and
    a last slot for having no neighbour. Layer 0 has one slot. The kernels take any number, and only this class knows
    what they mean.
    """

    lagged: bool  # whether neighbours are read at the previous step, which makes the layer a true density

    def n_slots(self, depth: int, n_states: int) -> int:
        return n_states + 1 if depth else 1

    def above(self, below: LayerOutput, carry: Carry) -> tuple[Tensor, Carry]:
        """The context [rows, slots, LANES] of the layer above, and the carry with what its next step will need."""
        if not self.lagged:
            return self.ahead(below), carry
        batch, context = below.batch, self._empty(below)
        for index in range(len(batch.graphs)):
            if len(sums := below.received(index, weighted=True)) > 1:
                batch.tiling.write(context[:, :-1], index, sums[:-1], first_step=1)
        if (earlier := batch.carry.received.get(below.depth)) is not None:
            batch.tiling.write(context[:, :-1], 0, earlier[None])
        if batch.can_continue:
            carry = replace(carry, received={**carry.received, below.depth: sums[-1].clone()})
        return _normalised(context), carry

    def ahead(self, below: LayerOutput) -> Tensor:
        """[rows, slots, LANES] from the neighbours at each row's own step: the lagged context of the step after it."""
        context = self._empty(below)
        for index in range(len(below.batch.graphs)):
            below.batch.tiling.write(context[:, :-1], index, below.received(index, weighted=True))
        return _normalised(context)

    def _empty(self, below: LayerOutput) -> Tensor:
        return below.batch.tiling.full(self.n_slots(below.depth + 1, below.filtered.shape[1]), 0, below.batch.dtype)


def _normalised(context: Tensor) -> Tensor:
    """Turn the neighbours' sums into means, and fill the last slot, in place."""
    means, no_neighbour = context[:, :-1], context[:, -1:]
    weight = means.sum(1, keepdim=True)  # each distribution sums to 1, so this is the neighbours' total weight
    torch.eq(weight, 0, out=no_neighbour)
    means.div_(weight.add_(no_neighbour))
    return context
