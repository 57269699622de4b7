"""Conversion between (time, node, width) arrays and the kernels' [rows, width, LANES] layout."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from probgraph._core.memory import allocate
from probgraph._core.tensors import to_tensor
from probgraph._core.threads import n_threads
from probgraph.kernels.contract import LANES

_SHORTEST_SEGMENT = 512  # steps; on fewer, joining costs more than it saves
_TILES_PER_THREAD = 2  # more would stay closer to the cache, but take longer to join where a chain never forgets
_FEWEST_SEGMENTS = 3 * _TILES_PER_THREAD  # so that nothing is lost where long gaps make joining take three passes


def segment_length(shapes: Sequence[tuple[int, int]]) -> int | None:
    """The steps at which to cut graphs of few nodes, so that they fill every thread's tiles; None if no cut helps."""
    longest, n_lanes = max(steps for steps, _ in shapes), LANES * _TILES_PER_THREAD * n_threads()
    for n_segments in range(min(n_lanes, longest // _SHORTEST_SEGMENT), _FEWEST_SEGMENTS - 1, -1):
        length = math.ceil(longest / n_segments)
        if sum(nodes * math.ceil(steps / length) for steps, nodes in shapes) <= n_lanes:
            return length
    return None


class _Segment(NamedTuple):
    """Consecutive steps of one graph, whose nodes are consecutive chains."""

    start: int
    stop: int
    first_chain: int


class Tiling:
    """Places the nodes of several graphs in tiles, longest first, so that little is padding."""

    def __init__(self, shapes: Sequence[tuple[int, int]], device: torch.device, cut_at: int | None = None) -> None:
        """`shapes` holds each graph's (steps, nodes). No chain is longer than `cut_at`."""
        self.shapes = list(shapes)
        self.sizes = [steps * nodes for steps, nodes in shapes]
        self.device = device
        spans = [
            (graph, start, min(start + (cut_at or steps), steps), nodes)
            for graph, (steps, nodes) in enumerate(shapes)
            for start in range(0, steps, cut_at or steps)
        ]
        _, starts, stops, nodes = np.array(spans).T
        order = np.argsort(starts - stops, kind="stable")
        first_chains = np.empty_like(nodes)
        first_chains[order] = np.cumsum(nodes[order]) - nodes[order]
        self._segments: list[list[_Segment]] = [[] for _ in shapes]
        for (graph, start, stop, _), first_chain in zip(spans, first_chains.tolist(), strict=True):
            self._segments[graph].append(_Segment(start, stop, first_chain))
        tile_steps = np.repeat((stops - starts)[order], nodes[order])[::LANES]
        offsets = np.concatenate([[0], np.cumsum(tile_steps)])
        self._offsets: list[int] = offsets.tolist()
        self.offsets = to_tensor(offsets, device)
        self.n_tiles = len(tile_steps)
        self.n_rows = self._offsets[-1]

    @cached_property
    def joins(self) -> Tensor | None:
        """As in `Chains`."""
        pairs = [
            (earlier.first_chain + node, later.first_chain + node)
            for segments, (_, n_nodes) in zip(self._segments, self.shapes, strict=True)
            for earlier, later in pairwise(segments)
            for node in range(n_nodes)
        ]
        return torch.tensor(pairs, device=self.device).T if pairs else None

    def last_chains(self, graph: int) -> slice:
        """Those in which a graph's nodes end."""
        first = self._segments[graph][-1].first_chain
        return slice(first, first + self.shapes[graph][1])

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
        nodes, parts = torch.arange(self.shapes[graph][1], device=self.device), []
        for start, stop, first_chain in self._segments[graph]:
            chains, steps = first_chain + nodes, torch.arange(stop - start, device=self.device)
            parts.append((self.offsets[chains // LANES] + steps[:, None]) * LANES + chains % LANES)
        return torch.cat(parts)

    def _pieces(self, packed: Tensor, graph: int, array: Tensor, first_step: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Matching views of both layouts. Per segment: a tile shared with earlier chains, whole tiles, the rest."""
        n_nodes = self.shapes[graph][1]
        for segment in self._segments[graph]:
            start, stop = max(segment.start, first_step), min(segment.stop, first_step + len(array))
            node = 0
            while start < stop and node < n_nodes:
                tile, lane = divmod(segment.first_chain + node, LANES)
                n_lanes = min(LANES - lane, n_nodes - node)
                n_tiles = (n_nodes - node) // LANES if n_lanes == LANES else 1
                tiled = packed[self._offsets[tile] : self._offsets[tile + n_tiles]].unflatten(0, (n_tiles, -1))
                natural = array[start - first_step : stop - first_step, node : node + n_tiles * n_lanes]
                yield (
                    tiled[:, start - segment.start : stop - segment.start, :, lane : lane + n_lanes],
                    natural.unflatten(1, (n_tiles, n_lanes)).permute(1, 0, 3, 2),
                )
                node += n_tiles * n_lanes
