"""Layers on top of each other: fitting them in turn, and running data up through them."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

import torch
from torch import Tensor

from probgraph import kernels
from probgraph._core.tensors import to_device
from probgraph._core.typing import Tensors
from probgraph.data.graph import TemporalGraph
from probgraph.inference.batch import TiledBatch
from probgraph.inference.context import LayerOutput
from probgraph.inference.layer import Layer
from probgraph.inference.predictive import Mixture
from probgraph.inference.preprocessor import PreparedGraph, Preprocessor
from probgraph.kernels.contract import FIRST, PRESENT, QUADRATIC, Chains, Evidence


@dataclass(frozen=True)
class Stack:
    """A fitted model. Results are those of its top layer."""

    preprocessor: Preprocessor
    lagged: bool
    layers: Sequence[Layer]

    def up_to(self, depth: int) -> "Stack":
        return replace(self, layers=self.layers[: depth + 1])

    @property
    def n_parameters(self) -> int:
        family, scaling = self.preprocessor.family, self.preprocessor.scaling
        return sum(layer.n_parameters(family) for layer in self.layers) + 2 * scaling.centre[:-1].numel()

    def prepare(self, graph: TemporalGraph, device: torch.device) -> PreparedGraph:
        return self.preprocessor.prepare(graph, self.layers[0].emission, device)

    def batch(self, graphs: Sequence[PreparedGraph], before: Tensors | None = None) -> TiledBatch:
        return TiledBatch(graphs, self.preprocessor, before)

    def member(self, draw: int) -> "Stack":
        """The stack of one posterior draw."""
        return replace(self, layers=[layer.posterior_draws[draw] for layer in self.layers])

    def _context(self, below: LayerOutput | None) -> Tensor | None:
        return below.context(self.lagged) if below else None

    def filter_layers(self, batch: TiledBatch) -> Iterator[LayerOutput]:
        """Filter each layer in turn."""
        below = None
        for layer in self.layers:
            below = LayerOutput(batch, layer.depth, layer.filterings(batch, self._context(below)))
            yield below

    def filter(self, batch: TiledBatch) -> LayerOutput:
        return deque(self.filter_layers(batch), maxlen=1)[0]

    def _below_top(self, batch: TiledBatch) -> LayerOutput | None:
        return self.up_to(len(self.layers) - 2).filter(batch) if len(self.layers) > 1 else None

    def context(self, batch: TiledBatch) -> Tensor | None:
        """The top layer's."""
        return self._context(self._below_top(batch))

    def smooth(self, batch: TiledBatch) -> Iterator[Tensor]:
        """For each of the top layer's members."""
        context = self.context(batch)
        for member in self.layers[-1].posterior_draws:
            smoothed = kernels.forward_backward(*member.kernel_inputs(batch, context), keep_smoothed=True).smoothed
            assert smoothed is not None
            yield smoothed

    def decode(self, batch: TiledBatch) -> Tensor:
        return kernels.viterbi(*self.layers[-1].kernel_inputs(batch, self.context(batch)))

    def mixtures(self, batch: TiledBatch, per_member: Iterable[Tensor], *, ahead: bool = False) -> list[Mixture]:
        """Per graph, the distribution of x at each step, or at the one after, from that of its state, packed."""
        emission = to_device(self.layers[-1].all_emissions(batch.family), batch.device)
        parts, rows = list(per_member), slice(1, None) if ahead else slice(-1)
        states = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
        return [
            Mixture(
                self.preprocessor.family,
                emission,
                batch.tiling.unpack(states, index),
                {name: value[rows] for name, value in inputs.items()},
            )
            for index, inputs in enumerate(batch.inputs)
        ]

    def one_step_predictive(self, batch: TiledBatch) -> tuple[list[Mixture], LayerOutput]:
        """Per graph, row t is the distribution of x[t] given the steps before t; and the top layer's pass."""
        filterings = list(self.layers[-1].filterings(batch, self.context(batch)))
        mixtures = self.mixtures(batch, (filtering.predicted for filtering in filterings))
        return mixtures, LayerOutput(batch, len(self.layers) - 1, filterings)

    def crps(self, batch: TiledBatch, starts: Sequence[int]) -> list[Tensor]:
        """Per graph, [T - start, N, F] in the user's units; NaN where missing."""
        mixtures, _ = self.one_step_predictive(batch)
        return [
            mixture.select(itemgetter(slice(start, None))).crps(graph.x[start:]) * graph.spread
            for mixture, graph, start in zip(mixtures, batch.graphs, starts, strict=True)
            if start < len(graph.x)
        ]

    def predict(self, batch: TiledBatch) -> list[Mixture]:
        """Per graph, row t is the distribution of x[t + 1] given the steps up to t, should the node be present."""
        top, below = self.layers[-1], self._below_top(batch)
        filterings = list(top.filterings(batch, self._context(below)))
        # Every row becomes a chain of one unobserved step, which starts from that row's filtered state.
        like = filterings[0].filtered
        flags = (like.sum(1) == 0).view(torch.uint8) * FIRST + PRESENT
        offsets = torch.arange(len(like) + 1, device=batch.device)
        context = below.context(lagged=False) if below else None
        nothing = Evidence(QUADRATIC, torch.full_like(like[:, :1], torch.nan), like.new_ones(1, top.n_states, 3))
        predicted = [
            kernels.forward(
                Chains(offsets, flags, context, filtered), member.transition.to(batch.device), nothing
            ).predicted
            for member, (filtered, *_) in zip(top.posterior_draws, filterings, strict=True)
        ]
        if batch.carries:
            LayerOutput(batch, top.depth, filterings)  # for the carry that it leaves
        return self.mixtures(batch, predicted, ahead=True)
