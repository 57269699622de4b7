"""How much to hold at once, and graphs that exceed it as runs of steps, each carrying on from the one before."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from probgraph._core.typing import Tensors
from probgraph._core.validation import check_number
from probgraph.data.graph import TemporalGraph
from probgraph.inference.batch import TiledBatch
from probgraph.inference.preprocessor import Preprocessor

_CPU_GIGABYTES = 2
_RUN_SHARE = 4  # a run takes only part of the room: it gains nothing from length, and stays closer to the cache


def working_bytes(n_features: int, n_states: int, n_regressors: int, width: int = 0) -> int:
    """What one node-step takes while it is worked on, with a result of `width` values."""
    return 4 * (6 * n_states + width) + 8 * n_features * (4 + 4 * n_regressors)


def capacity(gigabytes: float | None, device: torch.device, bytes_each: int) -> int:
    """How many node-steps fit in the working memory."""
    if gigabytes is None:
        on_gpu = device.type == "cuda"
        gigabytes = torch.cuda.get_device_properties(device).total_memory / 2e9 if on_gpu else _CPU_GIGABYTES
    return max(1, int(check_number("max_gigabytes", gigabytes, 0) * 1e9 / bytes_each))


def _nodes_held(graph: TemporalGraph) -> int:
    """The same on every rank, so that all cut their steps alike."""
    return int(np.diff(graph.ranks.bounds).max()) if graph.ranks else graph.n_nodes


def fits(graphs: Sequence[TemporalGraph], room: float) -> bool:
    return sum(len(graph) * _nodes_held(graph) for graph in graphs) <= room


class Run(NamedTuple):
    start: int
    batch: TiledBatch


def runs(
    graph: TemporalGraph, preprocessor: Preprocessor, parameters: Tensors | None, device: torch.device, room: int
) -> Iterator[Run]:
    """Pass each batch through the layers before asking for the next: that is what leaves its carry."""
    length = len(graph) if fits([graph], room) else max(1, room // _RUN_SHARE // _nodes_held(graph))
    carry: Tensors = {}
    lasting = None
    for start in range(0, len(graph), length):
        prepared = preprocessor.prepare(graph[start : start + length], parameters, device)
        if graph.flat_edges.offsets is None:  # sort the edges once
            lasting = lasting or prepared.neighbours
            prepared = prepared._replace(neighbours=lasting)
        yield Run(start, batch := TiledBatch([prepared], preprocessor, carry))
        carry = batch.after
