"""Training data as EM reads it: held whole, or in blocks of nodes that wait on disk."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from probgraph._core.memory import CPU, allocate
from probgraph._core.tensors import split_like
from probgraph._core.typing import Tensors
from probgraph.data.graph import TemporalGraph
from probgraph.fitting.em import LayerData, count_and_jacobian
from probgraph.fitting.spill import Place, Spill
from probgraph.inference.carry import NO_PAST
from probgraph.inference.chunking import ChunkedRunner
from probgraph.inference.evidence import EvidenceSource, evidence_source
from probgraph.inference.layer import Layer
from probgraph.inference.occupancy import Occupancy, Smoothed, smoothed_runs
from probgraph.inference.stack import Stack
from probgraph.kernels.contract import LANES, Chains
from probgraph.kernels.tiling import Tiling

_BLOCK_SHARE = 2  # a block takes half the room, which leaves as much for reading the next


class InMemory:
    """All graphs in one batch, with the context of the layer being fitted."""

    def __init__(self, graphs: Sequence[TemporalGraph], empty: Stack, device: torch.device) -> None:
        """`empty` is the stack with no layers yet."""
        self._stack, self._batch = empty, empty.batch([empty.prepare(graph, device) for graph in graphs])
        self._graphs, self.preprocessor = graphs, empty.preprocessor
        self._context: Tensor | None = None
        self._depth = 0

    def for_layer(self, below: Sequence[Layer], n_states: int) -> LayerData:
        """What the layer on top of `below` learns from. Each layer below is filtered only once."""
        for layer in below[self._depth :]:
            self._context, _ = self._stack.context.above(layer.filter(self._batch, self._context), NO_PAST)
        self._depth = len(below)
        return LayerData.of(self._batch, len(below), n_states, self._context)

    def occupancy(self, below: Sequence[Layer], layer: Layer) -> Occupancy:
        """Of the layer that was last asked `for_layer`."""
        parts = [(self._graphs, Smoothed.of(layer, self._batch, self._context))]
        return Occupancy.of(parts, self.preprocessor.features, self._batch.ranks)


class _Regrouped:
    """Takes arrays [nodes or tiles, steps, ...] a run of steps at a time, and gives them back a block at a time."""

    def __init__(self, spill: Spill, n_steps: int) -> None:
        self._spill, self._n_steps = spill, n_steps
        self.places: dict[str, list[Place]] = {}  # by name and block; each holds its runs one after another
        self._lengths: dict[str, list[int]] = {}  # of the runs

    def add(self, name: str, array: Tensor, block_size: int) -> None:
        pieces = array.split(block_size)
        if name not in self.places:
            shapes = ((len(piece), self._n_steps, *array.shape[2:]) for piece in pieces)
            self.places[name], self._lengths[name] = [self._spill.reserve(shape, array.dtype) for shape in shapes], []
        n_earlier = sum(self._lengths[name])
        for place, piece in zip(self.places[name], pieces, strict=True):
            self._spill.write(place, piece, n_earlier * piece[:, 0].numel())
        self._lengths[name].append(array.shape[1])

    def blocks(self, device: torch.device) -> Iterator[Tensors]:
        for places in zip(*self.places.values(), strict=True):
            yield {name: self._all_steps(name, place, device) for name, place in zip(self.places, places, strict=True)}

    def _all_steps(self, name: str, place: Place, device: torch.device) -> Tensor:
        array = allocate(place.shape, place.dtype, device)
        runs = array.split(self._lengths[name], 1)
        for steps, stored in zip(runs, split_like(self._spill.get(place, device).flatten(), runs), strict=True):
            steps.copy_(stored)
        return array


class _Block(NamedTuple):
    """All steps of some nodes, waiting on disk."""

    offsets: Tensor
    flags: Place
    evidence: EvidenceSource  # with places for its tensors


class InBlocks:
    """Contexts need all nodes but no later step, and EM needs all steps but no other node.

    So the layers below run over time, a few steps at once, and what they give is regrouped by node on disk.
    """

    def __init__(self, graphs: Sequence[TemporalGraph], empty: Stack, device: torch.device, room: int) -> None:
        """`empty` is the stack with no layers yet."""
        self._graphs, self._stack, self._device, self._room = graphs, empty, device, room
        self.preprocessor = empty.preprocessor
        self._spill, self._sums = Spill(), torch.zeros(2, dtype=torch.float64)
        self._blocks = [self._stowed(arrays) for graph in graphs for arrays in self._values_by_node(graph)]

    def occupancy(self, below: Sequence[Layer], layer: Layer) -> Occupancy:
        runner = ChunkedRunner(replace(self._stack, layers=[*below, layer]), self._device, self._room)
        parts = smoothed_runs(runner, self._graphs)
        return Occupancy.of(parts, self.preprocessor.features, self._graphs[0].ranks)

    def _tiles_per_block(self, graph: TemporalGraph) -> int:
        return max(1, self._room // _BLOCK_SHARE // len(graph) // LANES)

    def _values_by_node(self, graph: TemporalGraph) -> Iterator[Tensors]:
        regrouped, n_tiles = _Regrouped(Spill(), len(graph)), self._tiles_per_block(graph)
        runner = ChunkedRunner(self._stack, self._device, self._room)
        for _, batch in runner.runs(graph, lambda batch: (batch.uncut(), batch.input_carry)):
            self._sums += count_and_jacobian(batch)
            regrouped.add("flags", batch.flags.unflatten(0, (batch.tiling.n_tiles, -1)), n_tiles)
            arrays = {"x": batch.graphs[0].x} | {name: rows[:-1] for name, rows in batch.inputs[0].items()}
            for name, array in arrays.items():
                regrouped.add(name, array.transpose(0, 1), n_tiles * LANES)
        return regrouped.blocks(self._device)

    def _stowed(self, arrays: Tensors) -> _Block:
        flags, x = arrays.pop("flags").flatten(0, 1), arrays.pop("x").transpose(0, 1)
        inputs = {name: array.transpose(0, 1) for name, array in arrays.items()}
        tiling, preprocessor = Tiling([(len(x), x.shape[1])], self._device), self.preprocessor
        evidence = evidence_source(preprocessor.family, [x], [inputs], tiling, preprocessor.dtype)
        return _Block(tiling.offsets, self._spill.put(flags), self._spill.stow(evidence))

    def _contexts(self, below: Sequence[Layer], spill: Spill) -> Iterator[Place]:
        """Each block's context, for the layer on top of `below`."""
        stack = replace(self._stack, layers=below)
        for graph in self._graphs:
            regrouped, n_tiles = _Regrouped(spill, len(graph)), math.ceil(graph.n_nodes / LANES)
            for _, context in ChunkedRunner(stack, self._device, self._room).runs(
                graph, lambda batch: stack.next_context(batch.uncut())
            ):
                assert context is not None
                regrouped.add("context", context.unflatten(0, (n_tiles, -1)), self._tiles_per_block(graph))
            for place, block in zip(regrouped.places["context"], regrouped.blocks(CPU), strict=True):
                spill.write(place, block["context"])  # over its runs, so that the disk holds it only once
                yield place

    def for_layer(self, below: Sequence[Layer], n_states: int) -> LayerData:
        """What the layer on top of `below` learns from."""
        spill, device, preprocessor = Spill(), self._device, self.preprocessor
        contexts = list(self._contexts(below, spill)) if below else []

        def parts() -> Iterator[tuple[Chains, EvidenceSource]]:
            for index, block in enumerate(self._blocks):
                context = spill.get(contexts[index], device).flatten(0, 1) if contexts else None
                no_past = torch.zeros(len(block.offsets) - 1, n_states, LANES, dtype=preprocessor.dtype, device=device)
                chains = Chains(block.offsets, self._spill.get(block.flags, device), context, no_past)
                yield chains, self._spill.fetch(block.evidence, device)

        ranks = self._graphs[0].ranks
        n_observed, log_jacobian = ranks.all_reduce([self._sums])[0].tolist()
        return LayerData(preprocessor.family, device, int(n_observed), log_jacobian, parts, ranks)
