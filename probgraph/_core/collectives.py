"""What the processes of a job tell each other. Only numbers and JSON cross between them."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from probgraph._core.memory import allocate
from probgraph._core.tensors import split_like


def _together(operation: Callable[..., Any], *arguments: Any) -> None:
    try:
        operation(*arguments)
    except RuntimeError as error:
        raise ConnectionError(
            f"Rank {dist.get_rank()} lost contact with another process of the job, which has failed or was stopped. "
            "Start the job again; with a checkpoint, it resumes."
        ) from error


@dataclass(frozen=True)
class ProcessGroup:
    """All processes must make the same calls in the same order. As it stands, it is one process alone."""

    bounds: tuple[int, ...] = ()  # each rank's first node, then the number of nodes
    rank: int = 0

    def __bool__(self) -> bool:
        return bool(self.bounds)

    @classmethod
    def holding(cls, n_nodes: int) -> "ProcessGroup":
        """The job's group, in which this process holds `n_nodes` nodes."""
        counts = cls((0,)).all_gather(torch.tensor([n_nodes]))
        return cls((0, *counts.cumsum(0).tolist()), dist.get_rank())

    def all_reduce(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """Each summed over the ranks, in one message."""
        if not self:
            return tensors
        flat = torch.cat([tensor.double().flatten() for tensor in tensors])
        _together(dist.all_reduce, flat)
        return split_like(flat, tensors)

    def all_gather(self, rows: Tensor) -> Tensor:
        """Every rank's rows, in order of rank."""
        if not self:
            return rows
        n_ranks = dist.get_world_size()
        received, _ = _swap(torch.cat([rows] * n_ranks), [len(rows)] * n_ranks)
        return received

    def all_gather_object(self, item: Any) -> list[Any]:
        """Every rank's item."""
        if not self:
            return [item]
        text = self.all_gather(torch.frombuffer(bytearray(json.dumps(item) + "\n", "ascii"), dtype=torch.uint8))
        return [json.loads(line) for line in text.numpy().tobytes().splitlines()]

    def halo(self, senders: Tensor) -> tuple["Halo", Tensor]:
        """The plan that brings these nodes' values here, and each one's row among this rank's nodes and then those."""
        bounds = senders.new_tensor(self.bounds)
        first, stop = self.bounds[self.rank : self.rank + 2]
        elsewhere = (senders < first) | (senders >= stop)
        is_needed = torch.zeros(self.bounds[-1], dtype=torch.bool, device=senders.device)
        is_needed[senders[elsewhere]] = True
        needed = is_needed.nonzero()[:, 0]
        n_needed = torch.searchsorted(needed, bounds).diff().tolist()  # from each rank
        asked, n_asked = _swap(needed, n_needed)
        held = torch.cat([torch.arange(first, stop, device=senders.device), needed])
        row_of_node = torch.empty(self.bounds[-1], dtype=torch.int64, device=senders.device)
        row_of_node[held] = torch.arange(len(held), device=senders.device)
        return Halo(asked - first, n_asked, n_needed), row_of_node[senders]


ALONE = ProcessGroup()


def _swap(rows: Tensor, counts: list[int]) -> tuple[Tensor, list[int]]:
    """Send each rank its count of the rows; give those received, and how many came from each."""
    incoming = torch.empty(len(counts), dtype=torch.int64)
    _together(dist.all_to_all_single, incoming, torch.tensor(counts))
    received = rows.new_empty(int(incoming.sum()), *rows.shape[1:])
    _together(dist.all_to_all_single, received, rows.contiguous(), incoming.tolist(), counts)
    return received, incoming.tolist()


class Halo(NamedTuple):
    """The boundary: only nodes with an edge into another rank's shard are ever sent."""

    asked: Tensor  # this rank's nodes that the others need, in order of rank
    n_asked: list[int]
    n_needed: list[int]

    def extended(self, rows: Tensor) -> Tensor:
        """This rank's nodes' rows, then those that it needs of the others'."""
        table = allocate((len(rows) + sum(self.n_needed), rows.shape[1]), rows.dtype, rows.device)
        table[: len(rows)] = rows
        outgoing = rows.index_select(0, self.asked)
        _together(dist.all_to_all_single, table[len(rows) :], outgoing, self.n_needed, self.n_asked)
        return table
