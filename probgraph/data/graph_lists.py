"""Methods take one graph or a list of them, and answer in kind."""

from collections.abc import Iterable, Sequence
from operator import truediv
from typing import Any, TypeAlias

import torch
from torch import Tensor

from probgraph._core.collectives import ALONE, ProcessGroup
from probgraph._core.tensors import is_observed
from probgraph._core.validation import check_integer
from probgraph.data.graph import TemporalGraph

Graphs: TypeAlias = TemporalGraph | Sequence[TemporalGraph]
# An array for one graph, a list of arrays for a list of graphs.
PerGraph: TypeAlias = Any


def as_graph_list(graphs: Graphs) -> list[TemporalGraph]:
    items: list[Any] = list(graphs) if isinstance(graphs, list | tuple) else [graphs]
    if not items:
        raise ValueError("The list of graphs is empty.")
    for item in items:
        if not isinstance(item, TemporalGraph):
            raise TypeError(f"Expected a TemporalGraph or a list of them, not {type(item).__name__}.")
    if len(items) > 1 and any(item.ranks for item in items):
        raise ValueError("A shard cannot be in a list with other graphs.")
    return items


def require_unsharded(graphs: Graphs, what: str) -> list[TemporalGraph]:
    if (items := as_graph_list(graphs))[0].ranks:
        raise ValueError(f"{what} needs a whole graph in one process, not a shard.")
    return items


def to_numpy_like(graphs: Graphs, results: Iterable[Tensor]) -> PerGraph:
    arrays = [result.cpu().numpy() for result in results]
    return arrays[0] if isinstance(graphs, TemporalGraph) else arrays


def check_start(start: int, shapes: Iterable[Sequence[int]]) -> None:
    longest = max(shape[0] for shape in shapes)
    check_integer("start", start, -longest, max(longest - 1, 0))


def sum_and_count(arrays: Iterable[Tensor], ranks: ProcessGroup) -> tuple[float, int]:
    sums = torch.stack([torch.stack([array.nansum(), is_observed(array).count_nonzero()]).cpu() for array in arrays])
    total, count = ranks.all_reduce([sums.sum(0)])[0].tolist()
    if not count:
        raise ValueError("Nothing is observed in the steps to score.")
    return total, int(count)


def mean_from(start: int, arrays: list[Tensor]) -> float:
    check_start(start, (array.shape for array in arrays))
    return truediv(*sum_and_count((array[start:] for array in arrays), ALONE))
