"""Conversion between (time, node, width) arrays and the kernels' [rows, width, LANES] layout."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from probgraph._core.memory import allocate
from probgraph.kernels.contract import LANES


class Tiling:
    """Places the nodes of several graphs in tiles, longest graph first, so that little is padding."""

    def __init__(self, shapes: Sequence[tuple[int, int]], device: torch.device) -> None:
        """`shapes` holds each graph's (steps, nodes)."""
        self.shapes = list(shapes)
        self.sizes = [steps * nodes for steps, nodes in shapes]
        self.device = device
        steps, nodes = np.array(self.shapes).T
        order = np.argsort(-steps, kind="stable")
        first_chain = np.empty_like(nodes)
        first_chain[order] = np.cumsum(nodes[order]) - nodes[order]
        tile_steps = np.repeat(steps[order], nodes[order])[::LANES]
        offsets = np.concatenate([[0], np.cumsum(tile_steps)])
        self._first_chain: list[int] = first_chain.tolist()
        self._offsets: list[int] = offsets.tolist()
        self.offsets = torch.tensor(offsets, dtype=torch.int64, device=device)
        self.n_tiles = len(tile_steps)
        self.n_rows = self._offsets[-1]

    def full(self, width: int, fill: float, dtype: torch.dtype) -> Tensor:
        """A packed array holding one value."""
        return allocate((self.n_rows, width, LANES), dtype, self.device).fill_(fill)

    def write(self, packed: Tensor, graph: int, array: Tensor, first_step: int = 0) -> None:
        """Copy `array` [steps, nodes, width] into a graph's part of `packed`, from `first_step` on."""
        for tiled, natural in self._pieces(packed, graph, array, first_step):
            tiled.copy_(natural)

    def pack(self, arrays: Iterable[Tensor], width: int, fill: float, dtype: torch.dtype) -> Tensor:
        """Lay out one [steps, nodes, width] array per graph; padding takes `fill`."""
        packed = self.full(width, fill, dtype)
        for graph, array in enumerate(arrays):
            self.write(packed, graph, array)
        return packed

    def unpack(self, packed: Tensor, graph: int, *, node_major: bool = False) -> Tensor:
        """One graph's [steps, nodes, width]. `node_major` stores each node's whole history together."""
        steps, nodes = self.shapes[graph]
        shape = (nodes, steps) if node_major else (steps, nodes)
        array = allocate((*shape, packed.shape[1]), packed.dtype, self.device)
        if node_major:
            array = array.transpose(0, 1)
        for tiled, natural in self._pieces(packed, graph, array, 0):
            natural.copy_(tiled)
        return array

    def unpack_all(self, packed: Tensor, *, node_major: bool = False) -> list[Tensor]:
        """`unpack` for each graph."""
        return [self.unpack(packed, graph, node_major=node_major) for graph in range(len(self.shapes))]

    def places(self, graph: int) -> Tensor:
        """[steps, nodes]: row * LANES + lane."""
        steps, nodes = (torch.arange(size, device=self.device) for size in self.shapes[graph])
        chains = self._first_chain[graph] + nodes
        return (self.offsets[chains // LANES] + steps[:, None]) * LANES + chains % LANES

    def _pieces(self, packed: Tensor, graph: int, array: Tensor, first_step: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Matching views of both layouts: a tile shared with a longer graph, whole tiles, and the rest."""
        n_nodes = self.shapes[graph][1]
        node = 0
        while node < n_nodes:
            tile, lane = divmod(self._first_chain[graph] + node, LANES)
            n_lanes = min(LANES - lane, n_nodes - node)
            n_tiles = (n_nodes - node) // LANES if n_lanes == LANES else 1
            tiled = packed[self._offsets[tile] : self._offsets[tile + n_tiles]].unflatten(0, (n_tiles, -1))
            natural = array[:, node : node + n_tiles * n_lanes].unflatten(1, (n_tiles, n_lanes))
            steps = slice(first_step, first_step + len(array))
            yield tiled[:, steps, :, lane : lane + n_lanes], natural.permute(1, 0, 3, 2)
            node += n_tiles * n_lanes
