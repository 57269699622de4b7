"""Allocating large arrays cheaply, and refusing those that cannot fit."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor

from probgraph._core.typing import Array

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


def require_memory(n_bytes: int, what: str, advice: str) -> None:
    """Refuse at once what would not fit in free memory. `what` begins the message, and `advice` ends it."""
    if n_bytes > (available := psutil.virtual_memory().available):
        raise MemoryError(
            f"{what} would take {n_bytes / 1e9:,.1f} GB, and {available / 1e9:,.1f} GB are free. {advice}"
        )
