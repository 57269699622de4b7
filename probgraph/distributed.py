"""One graph across several processes, started with `torchrun`."""

import atexit
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import ArrayLike

from probgraph._core.collectives import ProcessGroup
from probgraph.data.edges import check_edges
from probgraph.data.graph import TemporalGraph


def _join() -> None:
    if dist.is_initialized():
        return
    if "RANK" not in os.environ:
        raise ValueError("A shard needs several processes: start the program with torchrun.")
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
    atexit.register(dist.destroy_process_group)


class Shard(TemporalGraph):
    """One rank's nodes, and the edges into them. Nodes are numbered through the ranks in order.

    `edges` use those numbers, and the other arguments are a `TemporalGraph`'s for this rank's nodes. Every rank must
    make its shard, and then the same calls with it. `fit` gives each the whole model, and `score` the whole mean;
    arrays cover the rank's own nodes.
    """

    def __init__(self, x: ArrayLike, edges: Any = None, weights: Any = None, **others: Any) -> None:
        _join()
        super().__init__(x, **others)
        self.ranks = ProcessGroup.holding(self.n_nodes)
        first, stop = self.ranks.bounds[self.ranks.rank : self.ranks.rank + 2]
        if len({tuple(shape) for shape in self.ranks.all_gather_object([self.n_steps, self.n_features])}) > 1:
            raise ValueError("Every shard needs the same number of steps and of features.")
        if others.get("nodes") is None:
            self.nodes += first
        flat = check_edges(edges, weights, self.n_steps, self.ranks.bounds[-1])
        if (stray := (flat.pairs[1] < first) | (flat.pairs[1] >= stop)).any():
            raise ValueError(
                f"{flat.name(int(stray.argmax()))} does not lead to this rank's nodes, {first} to {stop - 1}."
            )
        if len(set(self.ranks.all_gather_object(flat.weights is None))) > 1:
            raise ValueError("Either every shard has weights, or none has.")
        self.flat_edges = replace(flat, pairs=flat.pairs - np.array([[0], [first]]))


def shard(graph: TemporalGraph, sizes: Sequence[int] | None = None) -> Shard:
    """This rank's part of a graph that every rank has opened; `sizes` gives each rank's nodes, by default evenly."""
    _join()
    n_ranks = dist.get_world_size()
    bounds = np.arange(n_ranks + 1) * graph.n_nodes // n_ranks if sizes is None else np.cumsum([0, *sizes])
    if len(bounds) != n_ranks + 1 or bounds[-1] != graph.n_nodes or (np.diff(bounds) < 1).any():
        raise ValueError(f"Cannot deal {graph.n_nodes} nodes to {n_ranks} ranks as {np.diff(bounds).tolist()}.")
    own = slice(*bounds[dist.get_rank() :][:2])
    flat = graph.flat_edges.where((graph.flat_edges.pairs[1] >= own.start) & (graph.flat_edges.pairs[1] < own.stop))
    weights = None if flat.weights is None else flat.by_step(flat.weights)
    labels = {"nodes": graph.nodes[own], "times": graph.times, "features": graph.features}
    part = Shard(graph.x[:, own], flat.by_step(flat.pairs), weights, present=graph.present[:, own], **labels)
    part.origin, part.first_step = graph.origin, graph.first_step
    return part
