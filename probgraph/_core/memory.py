"""Allocating large arrays cheaply, and refusing those that cannot fit."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor

from probgraph._core.typing import Array

CPU = torch.device("cpu")
_CACHE_LINE = 64  # bytes
_LEAST_FOR_HUGE_PAGES = 1 << 18  # values


def aligned_empty(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    """`np.empty` starting on a cache line, so that no vector load straddles two."""
    memory = np.empty(math.prod(shape) * dtype.itemsize + _CACHE_LINE, np.uint8)
    to_next_line = -memory.ctypes.data % _CACHE_LINE
    return np.ndarray(shape, dtype, buffer=memory.data, offset=to_next_line)


def allocate(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """`torch.empty`, but on the CPU through NumPy, whose huge pages make the first write far cheaper."""
    if device.type != "cpu" or math.prod(shape) < _LEAST_FOR_HUGE_PAGES:
        return torch.empty(shape, dtype=dtype, device=device)
    return torch.from_numpy(aligned_empty(shape, torch.empty(0, dtype=dtype).numpy().dtype))


def free_bytes(device: torch.device) -> int:
    """What a new array could take. On a GPU that includes what torch has kept for reuse."""
    if device.type == "cpu":
        return psutil.virtual_memory().available
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def require_memory(n_bytes: int, what: str, advice: str, device: torch.device = CPU) -> None:
    """Refuse at once what would not fit in free memory. `what` begins the message, and `advice` ends it."""
    if n_bytes > (available := free_bytes(device)):
        free = f"{available / 1e9:,.1f} GB are free{'' if device.type == 'cpu' else ' on the GPU'}"
        raise MemoryError(f"{what} would take {n_bytes / 1e9:,.1f} GB, and {free}. {advice}")


@contextmanager
def memory_errors(advice: str = "Lower max_gigabytes") -> Iterator[None]:
    """Turn torch's reports of no memory, which are RuntimeErrors, into a MemoryError that says what to do."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise MemoryError(f"The GPU ran out of memory. {advice}, or give device='cpu'.") from error
    except RuntimeError as error:
        if "DefaultCPUAllocator" not in str(error):
            raise
        raise MemoryError(f"The machine ran out of memory. {advice}, or pass a slice of the graph.") from error
