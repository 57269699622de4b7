"""Training data as EM reads it: held whole, or in blocks of nodes that wait on disk."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from probgraph.data.graph import TemporalGraph
from probgraph.fitting.em import LayerData
from probgraph.fitting.spill import Place, Spill
from probgraph.inference.batch import TiledBatch
from probgraph.inference.chunking import runs
from probgraph.inference.context import LayerOutput
from probgraph.inference.evidence import EvidenceSource, observe
from probgraph.inference.layer import Layer
from probgraph.inference.preprocessor import Preprocessor
from probgraph.inference.stack import Stack
from probgraph.kernels.contract import LANES, Chains
from probgraph.kernels.tiling import Tiling

_BLOCK_SHARE = 2


class InMemory:
    def __init__(
        self, graphs: Sequence[TemporalGraph], preprocessor: Preprocessor, lagged: bool, device: torch.device
    ) -> None:
        self._batch, self._lagged = (
            TiledBatch([preprocessor.prepare(graph, None, device) for graph in graphs], preprocessor),
            lagged,
        )
        self._context: Tensor | None = None
        self._depth = 0

    def for_layer(self, below: Sequence[Layer], n_states: int) -> LayerData:
        for layer in below[self._depth :]:
            filterings = layer.filterings(self._batch, self._context)
            self._context = LayerOutput(self._batch, layer.depth, filterings).context(self._lagged)
        self._depth = len(below)
        return LayerData.of(self._batch, len(below), n_states, self._context)


class _Regrouped:
    """Takes arrays [nodes or tiles, steps, ...] a run of steps at a time, and gives them back a block at a time."""

    def __init__(self) -> None:
        self._spill = Spill()
        self._pieces: dict[str, list[list[Place]]] = {}

    def add(self, name: str, array: Tensor, block: int) -> None:
        self._pieces.setdefault(name, []).append([self._spill.put(piece) for piece in array.split(block)])

    def blocks(self, device: torch.device) -> Iterator[dict[str, Tensor]]:
        for block in zip(*(zip(*pieces, strict=True) for pieces in self._pieces.values()), strict=True):
            pairs = zip(self._pieces, block, strict=True)
            yield {name: torch.cat([self._spill.get(place, device) for place in places], 1) for name, places in pairs}


class InBlocks:
    """Contexts need all nodes but no later step, and EM needs all steps but no other node.

    So the layers below run over time, a few steps at once, and what they give is regrouped by node on disk.
    """

    def __init__(
        self, graphs: Sequence[TemporalGraph], preprocessor: Preprocessor, lagged: bool, device: torch.device, room: int
    ) -> None:
        self._graphs, self._stack, self._device, self._room = graphs, Stack(preprocessor, lagged, []), device, room
        self._spill, self._sums = Spill(), torch.zeros(2, dtype=torch.float64)
        self._blocks: list[tuple[Tensor, Place, EvidenceSource]] = []
        for graph in graphs:
            regrouped, n_tiles = _Regrouped(), self._tiles_per_block(graph)
            for _, batch in self._runs(graph):
                self._sums += self._sums.new_tensor([int(batch.observed.count_nonzero()), batch.log_jacobian])
                regrouped.add("flags", batch.flags.unflatten(0, (batch.tiling.n_tiles, -1)), n_tiles)
                arrays = {"x": batch.graphs[0].x} | {name: rows[:-1] for name, rows in batch.inputs[0].items()}
                for name, array in arrays.items():
                    regrouped.add(name, array.transpose(0, 1), n_tiles * LANES)
            for block in regrouped.blocks(device):
                flags = self._spill.put(block.pop("flags").flatten(0, 1))
                inputs = {name: array.transpose(0, 1) for name, array in block.items()}
                x = inputs.pop("x")
                tiling = Tiling([(len(x), x.shape[1])], device)
                observations = observe(preprocessor.family, [x], [inputs], tiling, preprocessor.dtype)
                self._blocks.append((tiling.offsets, flags, self._spill.stow(observations)))

    def _tiles_per_block(self, graph: TemporalGraph) -> int:
        return max(1, self._room // _BLOCK_SHARE // len(graph) // LANES)

    def _runs(self, graph: TemporalGraph) -> Iterator[tuple[int, TiledBatch]]:
        return runs(graph, self._stack.preprocessor, None, self._device, self._room)

    def _contexts(self, below: Sequence[Layer], spill: Spill) -> Iterator[Place]:
        stack = replace(self._stack, layers=below)
        for graph in self._graphs:
            regrouped = _Regrouped()
            for _, batch in self._runs(graph):
                context = stack.filter(batch).context(stack.lagged).unflatten(0, (batch.tiling.n_tiles, -1))
                regrouped.add("context", context, self._tiles_per_block(graph))
            yield from (spill.put(block["context"].flatten(0, 1)) for block in regrouped.blocks(torch.device("cpu")))

    def for_layer(self, below: Sequence[Layer], n_states: int) -> LayerData:
        spill, device, preprocessor = Spill(), self._device, self._stack.preprocessor
        contexts = list(self._contexts(below, spill)) if below else []

        def parts() -> Iterator[tuple[Chains, EvidenceSource]]:
            for index, (offsets, flags, observations) in enumerate(self._blocks):
                context = spill.get(contexts[index], device) if contexts else None
                nothing = torch.zeros(len(offsets) - 1, n_states, LANES, dtype=preprocessor.dtype, device=device)
                yield (
                    Chains(offsets, self._spill.get(flags, device), context, nothing),
                    self._spill.fetch(observations, device),
                )

        ranks = self._graphs[0].ranks
        n_observed, log_jacobian = ranks.all_reduce([self._sums])[0].tolist()
        return LayerData(preprocessor.family, device, int(n_observed), log_jacobian, parts, ranks)
