"""Methods take one graph or a list of them, and answer in kind."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Concatenate, ParamSpec, Protocol, TypeAlias, TypeVar, cast, overload

import torch
from torch import Tensor

from probgraph._core.collectives import ALONE, ProcessGroup
from probgraph._core.tensors import is_observed
from probgraph._core.typing import Array
from probgraph._core.validation import check_integer
from probgraph.data.graph import TemporalGraph

Graphs: TypeAlias = TemporalGraph | Sequence[TemporalGraph]
PerGraph: TypeAlias = Array | list[Array]  # an array for one graph, and a list of them for a list of graphs

Options = ParamSpec("Options")
Answer = TypeVar("Answer")


class _InKind(Protocol[Options, Answer]):
    @overload
    def __call__(self, graphs: TemporalGraph, *args: Options.args, **kwargs: Options.kwargs) -> Answer: ...

    @overload
    def __call__(
        self, graphs: Sequence[TemporalGraph], *args: Options.args, **kwargs: Options.kwargs
    ) -> list[Answer]: ...


def in_kind(method: Callable[Concatenate[Any, Graphs, Options], Answer | list[Answer]]) -> _InKind[Options, Answer]:
    """Tell type checkers that a method gives one answer for one graph, and a list for a list. It changes nothing."""
    return cast("_InKind[Options, Answer]", method)


def as_graph_list(graphs: Graphs, *, needs_values: bool = True) -> list[TemporalGraph]:
    """The graphs that a user gave, checked."""
    items: list[Any] = list(graphs) if isinstance(graphs, list | tuple) else [graphs]
    if not items:
        raise ValueError("The list of graphs is empty.")
    for item in items:
        if not isinstance(item, TemporalGraph):
            raise TypeError(f"Expected a TemporalGraph or a list of them, not {type(item).__name__}.")
        if needs_values and not item.n_features:
            raise ValueError("This graph is a list of events, with no values to model. LinkHMM4G models its edges.")
    if len(items) > 1 and any(item.ranks for item in items):
        raise ValueError("A shard cannot be in a list with other graphs.")
    return items


def require_unsharded(graphs: Graphs, what: str) -> list[TemporalGraph]:
    """`as_graph_list`, for the work named `what`, which cannot be shared among processes."""
    if (items := as_graph_list(graphs))[0].ranks:
        raise ValueError(f"{what} needs a whole graph in one process, not a shard.")
    return items


def one_or_list(graphs: Graphs, answers: list[Answer]) -> Answer | list[Answer]:
    """The only answer if the user gave one graph, else all of them."""
    return answers[0] if isinstance(graphs, TemporalGraph) else answers


def to_numpy_like(graphs: Graphs, results: Iterable[Tensor]) -> PerGraph:
    """`one_or_list`, for tensors on any device."""
    return one_or_list(graphs, [result.cpu().numpy() for result in results])


def check_start(start: int | None, shapes: Iterable[Sequence[int]]) -> int:
    """The position from which to score. None, which scikit-learn passes for the absent `y`, is the first."""
    longest = max(shape[0] for shape in shapes)
    return 0 if start is None else check_integer("start", start, -longest, max(longest - 1, 0))


def sum_and_count(arrays: Iterable[Tensor], ranks: ProcessGroup) -> tuple[float, int]:
    """Of the values that are not NaN, over all ranks."""
    sums = torch.stack([torch.stack([array.nansum(), is_observed(array).count_nonzero()]).cpu() for array in arrays])
    total, count = ranks.all_reduce([sums.sum(0)])[0].tolist()
    if not count:
        raise ValueError("Nothing is observed in the steps to score.")
    return total, int(count)


def mean_from(start: int | None, arrays: list[Tensor]) -> float:
    """The mean of the values that are not NaN, in the rows from position `start` on."""
    first = check_start(start, (array.shape for array in arrays))
    total, count = sum_and_count((array[first:] for array in arrays), ALONE)
    return total / count
