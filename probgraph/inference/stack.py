"""Layers on top of each other, and running data up through them."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

import torch
from torch import Tensor

from probgraph import kernels
from probgraph._core.tensors import to_device
from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.inference.batch import TiledBatch
from probgraph.inference.carry import NO_PAST, Carry
from probgraph.inference.context import Context, LayerOutput
from probgraph.inference.dependence import Dependence
from probgraph.inference.layer import Layer
from probgraph.inference.predictive import Mixture
from probgraph.inference.preprocessor import PreparedGraph, Preprocessor
from probgraph.kernels.contract import FIRST, PRESENT, QUADRATIC, Chains, Evidence


@dataclass(frozen=True)
class Stack:
    """A fitted model. Results are those of its top layer.

    A method that never looks ahead also returns the carry from which a later batch can go on.
    """

    preprocessor: Preprocessor
    context: Context
    layers: Sequence[Layer]
    dependence: Dependence | None = None  # between the training nodes, within a step

    @property
    def top(self) -> Layer:
        return self.layers[-1]

    @property
    def n_parameters(self) -> int:
        """Of all layers, and the per-node scales."""
        family, scaling = self.preprocessor.family, self.preprocessor.scaling
        return sum(layer.n_parameters(family) for layer in self.layers) + 2 * scaling.centre[:-1].numel()

    def up_to(self, depth: int) -> "Stack":
        """With the layer at `depth` on top."""
        return replace(self, layers=self.layers[: depth + 1])

    def of_draw(self, draw: int) -> "Stack":
        """The stack of one posterior draw."""
        return replace(self, layers=[layer.posterior_draws[draw] for layer in self.layers])

    def prepare(
        self, graph: TemporalGraph, device: torch.device, upcoming: Array | None = None, position: int | None = None
    ) -> PreparedGraph:
        """See `Preprocessor.prepare`."""
        return self.preprocessor.prepare(
            graph, self.layers[0].emission if self.layers else None, device, upcoming, position
        )

    def batch(self, graphs: Sequence[PreparedGraph], carry: Carry = NO_PAST) -> TiledBatch:
        return TiledBatch(graphs, self.preprocessor, carry)

    def filter_layers(self, batch: TiledBatch, keep_predicted: bool = False) -> Iterator[tuple[LayerOutput, Carry]]:
        """Each layer's output in turn, with the carry of the layers so far. `keep_predicted` is for the top one."""
        output, carry = None, batch.input_carry
        for layer in self.layers:
            context, carry = self.context.above(output, carry) if output else (None, carry)
            output = layer.filter(batch, context, keep_predicted and layer is self.top)
            del context  # it is as large as the output, and the caller has no use for it
            carry = output.added_to(carry)
            yield output, carry

    def filter(self, batch: TiledBatch, keep_predicted: bool = False) -> tuple[LayerOutput, Carry]:
        """The top layer's output. Those below are dropped as soon as they have been used."""
        return deque(self.filter_layers(batch, keep_predicted), maxlen=1)[0]

    def next_context(self, batch: TiledBatch) -> tuple[Tensor | None, Carry]:
        """The context [rows, slots, LANES] of a layer put on top of these; None if there are none yet."""
        return self.context.above(*self.filter(batch)) if self.layers else (None, batch.input_carry)

    def top_context(self, batch: TiledBatch) -> tuple[Tensor | None, Carry]:
        """The context [rows, slots, LANES] of the top layer; None at depth 0."""
        return self.up_to(self.top.depth - 1).next_context(batch)

    def log_densities(self, batch: TiledBatch) -> tuple[list[Tensor], Carry]:
        """Per graph, [T, N]: log p(x[t, u] | the node's past and contexts), in the user's units."""
        output, carry = self.filter(batch)
        return batch.log_densities(output.log_density), carry

    def filtered_states(self, batch: TiledBatch) -> tuple[list[Tensor], Carry]:
        """Per graph, [T, N, C]: P(state at t | steps up to t)."""
        output, carry = self.filter(batch)
        return batch.tiling.unpack_all(output.filtered), carry

    def smooth(self, batch: TiledBatch) -> Iterator[Tensor]:
        """For each of the top layer's draws, [rows, C, LANES]: P(state | all steps)."""
        context, _ = self.top_context(batch)
        for draw in self.top.posterior_draws:
            smoothed = kernels.forward_backward(*draw.kernel_inputs(batch, context), keep_smoothed=True).smoothed
            assert smoothed is not None
            yield smoothed

    def decode(self, batch: TiledBatch) -> Tensor:
        """[rows, LANES]: each node's likeliest path of states. The batch must be `uncut`."""
        context, _ = self.top_context(batch)
        return kernels.viterbi(*self.top.kernel_inputs(batch, context))

    def mixtures(self, batch: TiledBatch, states: Iterable[Tensor], *, ahead: bool = False) -> list[Mixture]:
        """Per graph, the distribution of x at each step or, if `ahead`, at the one after it.

        `states` holds that step's distribution of states [rows, C, LANES], for each draw.
        """
        emission = to_device(self.top.all_emissions(batch.family), batch.device)
        by_draw, steps = list(states), slice(1, None) if ahead else slice(-1)
        weights = batch.tiling.unpack_all(by_draw[0] if len(by_draw) == 1 else torch.cat(by_draw, 1))
        return [
            Mixture(
                batch.family,
                emission,
                own_weights,
                {name: rows[steps] for name, rows in inputs.items()},
                None if floors is None else floors[steps],
            )
            for own_weights, inputs, floors in zip(weights, batch.inputs, batch.floors, strict=True)
        ]

    def one_step_predictive(self, batch: TiledBatch) -> tuple[list[Mixture], LayerOutput, Carry]:
        """Per graph, row t is the distribution of x[t] given the steps before t; and the top layer's output."""
        output, carry = self.filter(batch, keep_predicted=True)
        return self.mixtures(batch, output.predicted), output, carry

    def crps(self, batch: TiledBatch, first_step: int = 0) -> tuple[list[Tensor], Carry]:
        """Per graph, [T, N, F] in the user's units; NaN where missing, and in the rows before `first_step`."""
        mixtures, _, carry = self.one_step_predictive(batch)
        scores, steps = [torch.full_like(graph.x, torch.nan) for graph in batch.graphs], slice(first_step, None)
        for own, mixture, graph in zip(scores, mixtures, batch.graphs, strict=True):
            if len(own[steps]):
                own[steps] = mixture.select(itemgetter(steps)).crps(graph.x[steps]) * graph.spread
        return scores, carry

    def predict(self, batch: TiledBatch) -> tuple[list[Mixture], Carry]:
        """Per graph, row t is the distribution of x[t + 1] given the steps up to t, should the node be present."""
        context, context_ahead, carry = None, None, batch.input_carry
        if self.top.depth:
            below, carry = self.up_to(self.top.depth - 1).filter(batch)
            context, carry = self.context.above(below, carry)
            context_ahead = self.context.ahead(below)
        filterings = list(self.top.filterings(batch, context))
        predicted = [
            _one_step_on(filtering.filtered, context_ahead, draw.transition)
            for draw, filtering in zip(self.top.posterior_draws, filterings, strict=True)
        ]
        carry = LayerOutput(batch, self.top.depth, filterings).added_to(carry)
        return self.mixtures(batch, predicted, ahead=True), carry


def _one_step_on(filtered: Tensor, context: Tensor | None, transition: Tensor) -> Tensor:
    """[rows, C, LANES]: the distribution of the state at the step after each row's.

    The forward kernel does it: every row becomes a chain of one unobserved step, which starts from its filtered state.
    """
    not_started = filtered.sum(1) == 0
    flags = not_started.view(torch.uint8) * FIRST + PRESENT
    offsets = torch.arange(len(filtered) + 1, device=filtered.device)
    all_missing = torch.full_like(filtered[:, :1], torch.nan)
    nothing = Evidence(QUADRATIC, all_missing, filtered.new_ones(1, filtered.shape[1], 3))
    return kernels.forward(Chains(offsets, flags, context, filtered), transition, nothing).predicted
