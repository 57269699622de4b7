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
    has_gpus = torch.cuda.is_available() and dist.is_nccl_available()
    if has_gpus:  # ranks that outnumber the GPUs can still use the CPU, so `choose_device` is the one to object
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    dist.init_process_group("cpu:gloo,cuda:nccl" if has_gpus else "gloo")
    atexit.register(dist.destroy_process_group)


class Shard(TemporalGraph):
    """One rank's nodes, and the edges into them. Nodes are numbered through the ranks in order.

    Every rank must make its shard, and then the same calls with it. `fit` gives each the whole model, and `score`
    the whole mean; arrays cover the rank's own nodes.

    Parameters
    ----------
    x : array of shape (T, n) or (T, n, F)
        The values of this rank's n nodes.
    edges, weights : as for `TemporalGraph`
        The edges into those nodes, by the numbers that run through all ranks.
    **others
        Further arguments of `TemporalGraph`, for this rank's nodes.
    """

    def __init__(self, x: ArrayLike, edges: Any = None, weights: Any = None, **others: Any) -> None:
        _join()
        super().__init__(x, **others)
        self._connect(edges, weights)
        if others.get("nodes") is None:
            self.nodes += self.ranks.bounds[self.ranks.rank]

    def _connect(self, edges: Any, weights: Any) -> None:
        """Agree with the other ranks on who holds which nodes, and take the edges into this rank's."""
        self.ranks = ProcessGroup.holding(self.n_nodes)
        first, stop = self.ranks.bounds[self.ranks.rank : self.ranks.rank + 2]
        if len({tuple(shape) for shape in self.ranks.all_gather_object([self.n_steps, self.n_features])}) > 1:
            raise ValueError("Every shard needs the same number of steps and of features.")
        flat = check_edges(edges, weights, self.n_steps, self.ranks.bounds[-1])
        if (stray := (flat.pairs[1] < first) | (flat.pairs[1] >= stop)).any():
            raise ValueError(
                f"{flat.name(int(stray.argmax()))} does not lead to this rank's nodes, {first} to {stop - 1}."
            )
        if len(set(self.ranks.all_gather_object(flat.weights is None))) > 1:
            raise ValueError("Either every shard has weights, or none has.")
        self.flat_edges = replace(flat, pairs=flat.pairs - np.array([[0], [first]]))


def shard(graph: TemporalGraph, sizes: Sequence[int] | None = None) -> Shard:
    """Take this rank's part of a graph that every rank has opened.

    Parameters
    ----------
    graph : TemporalGraph
        The whole graph. Its values may be memory-mapped, and are not copied.
    sizes : list of int, optional
        How many nodes each rank takes; by default, equally many.

    Returns
    -------
    Shard
        Consecutive nodes, with the edges into them.
    """
    _join()
    n_ranks = dist.get_world_size()
    bounds = np.arange(n_ranks + 1) * graph.n_nodes // n_ranks if sizes is None else np.cumsum([0, *sizes])
    if len(bounds) != n_ranks + 1 or bounds[-1] != graph.n_nodes or (np.diff(bounds) < 1).any():
        raise ValueError(f"Cannot deal {graph.n_nodes} nodes to {n_ranks} ranks as {np.diff(bounds).tolist()}.")
    first, stop = bounds[dist.get_rank()], bounds[dist.get_rank() + 1]
    receivers = graph.flat_edges.pairs[1]
    part = Shard.__new__(Shard)
    vars(part).update(vars(graph.replace(edges=None).select_nodes(slice(first, stop))))
    part._connect(graph.flat_edges.where((receivers >= first) & (receivers < stop)), None)
    return part
