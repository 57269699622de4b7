"""Sharing work among threads. There are as many as `torch.set_num_threads` allows."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

import torch
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORK_PER_THREAD = 200_000  # in vector operations; on less, waking a thread costs more than it saves
_allowed: ContextVar[int] = ContextVar("allowed", default=0)  # set while torch's own count is held at 1

# A forked child has none of its parent's OpenMP threads, and torch would wait for them for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def n_threads() -> int:
    return _allowed.get() or torch.get_num_threads()


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    # One per process, because a forked child inherits a pool without its threads.
    return ThreadPoolExecutor(os.cpu_count(), "probgraph")


def row_bounds(n_rows: int, work_per_row: int) -> list[int]:
    """Where each thread's rows begin and end. They are fixed, so that sums are added in the same order every time."""
    n_parts = min(n_threads(), 1 + n_rows * work_per_row // _WORK_PER_THREAD)
    return [n_rows * part // n_parts for part in range(n_parts + 1)]


def in_parallel(bounds: Sequence[int], run: Callable[[int, int], Result]) -> list[Result]:
    """Call `run(first, stop)` between each two bounds."""
    own, *others = [(first, stop) for first, stop in pairwise(bounds) if first < stop]
    futures = [_pool(os.getpid()).submit(run, *part) for part in others]
    return [run(*own), *(future.result() for future in futures)]


def map_in_threads(function: Callable[[Item], Result], items: Sequence[Item], most: int) -> list[Result]:
    """Work on up to `most` items at once, each with one thread. If only one can be worked on, it has all threads."""

    def alone(item: Item) -> Result:
        with own_threads_only(1):
            return function(item)

    if (n_workers := min(most, len(items), n_threads())) <= 1:
        return [function(item) for item in items]
    with own_threads_only(), ThreadPoolExecutor(n_workers, "probgraph") as pool:
        return list(pool.map(alone, items))


@cache
def _libraries(*, with_blas: bool) -> Any:
    """OpenMP's count belongs to a thread. BLAS has one for the process, so threads that restore it would race."""
    return ThreadpoolController().select(prefix=["libgomp", "libiomp", "libomp"], user_api="blas" if with_blas else [])


@contextmanager
def own_threads_only(count: int | None = None) -> Iterator[None]:
    """Keep torch and BLAS on the calling thread, and leave the cores, or `count` of them, to this module's threads.

    It is for work on small arrays. Those libraries gain little on them, and after each call their threads spin for
    milliseconds on the cores that the kernels need.
    """
    usual = n_threads()  # torch sets a new thread's count when it is first asked, which would undo the limit
    token = _allowed.set(count or usual)
    try:
        with _libraries(with_blas=threading.current_thread() is threading.main_thread()).limit(limits=1):
            yield
    finally:
        _allowed.reset(token)
