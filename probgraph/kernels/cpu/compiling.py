"""How numba compiles the CPU kernels, and how their work is shared among threads."""

import os
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import numba
import torch

Result = TypeVar("Result")

_WORK_PER_THREAD = 200_000  # in vector operations; on less, waking a thread costs more than it saves

# No kernel allocates, so numba's reference counting (_nrt) would be pure cost.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
inner = numba.njit(no_cpython_wrapper=True, **_OPTIONS)


def entry(function: Callable[..., Any]) -> Any:
    # numba's disk cache notices changes to the function's file only. It names its files after the function, so
    # this makes it notice changes to the code that is compiled in from the others.
    folder = Path(__file__).parent
    sources = ((folder / name).read_bytes() for name in ("compiling.py", "../contract.py", "simd.py", "products.py"))
    function.__qualname__ += f"_{zlib.crc32(b''.join(sources)):08x}"
    kernel = numba.njit(nogil=True, **_OPTIONS)(function)
    # With no folder of the user's to write in, each process compiles anew. A shared one would let others plant code.
    with suppress(RuntimeError):
        kernel.enable_caching()
    return kernel


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    # One per process, because a forked child inherits a pool without its threads.
    return ThreadPoolExecutor(os.cpu_count(), "probgraph")


def row_bounds(n_rows: int, work_per_row: int) -> list[int]:
    """Where each thread's rows begin and end. They are fixed, so that sums are added in the same order every time."""
    n_threads = min(torch.get_num_threads(), 1 + n_rows * work_per_row // _WORK_PER_THREAD)
    return [n_rows * thread // n_threads for thread in range(n_threads + 1)]


def in_parallel(bounds: Sequence[int], run: Callable[[int, int], Result]) -> list[Result]:
    own, *others = [(first, stop) for first, stop in pairwise(bounds) if first < stop]
    futures = [_pool(os.getpid()).submit(run, *part) for part in others]
    return [run(*own), *(future.result() for future in futures)]
