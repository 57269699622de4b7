"""Small helpers for tensors, and dicts of them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from probgraph._core.typing import Array, Tensors

_CPU_BLOCK, _GPU_BLOCK = 1 << 17, 1 << 23  # values


def to_tensor(array: Array, device: torch.device) -> Tensor:
    """Shares memory where torch can, so never write to the result."""
    shareable = array.flags.writeable and min(array.strides, default=0) >= 0
    return moved(torch.from_numpy(array if shareable else np.array(array, order="C")), device)


def moved(tensor: Tensor, device: torch.device | str) -> Tensor:
    """`tensor.to(device)`, without waiting for a GPU's queue on the way there."""
    return tensor.to(device, non_blocking=tensor.is_cpu)


def to_device(tensors: Tensors, device: torch.device | str) -> Tensors:
    return {name: moved(value, device) for name, value in tensors.items()}


def to_host(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """Tensors of one dtype and device, on the CPU after one wait."""
    if tensors[0].is_cpu:
        return tensors
    return split_like(torch.cat([tensor.flatten() for tensor in tensors]).cpu(), tensors)


def split_like(flat: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    """`flat` in the shapes of the `tensors` that were joined to make it."""
    parts = flat.split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]


def take_prefixed(prefix: str, tensors: Tensors) -> Tensors:
    """The tensors whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


def add_prefix(prefix: str, tensors: Tensors) -> Tensors:
    return {prefix + name: value for name, value in tensors.items()}


def stacked_rows(arrays: Sequence[Tensor]) -> Tensor:
    """Each graph's [T, N, ...] as the rows of one array, with no copy if there is one graph."""
    rows = [array.flatten(0, 1) for array in arrays]
    return rows[0] if len(rows) == 1 else torch.cat(rows)


def sorting_order(keys: Tensor, limit: int) -> Tensor:
    """The stable `argsort` of integers from 0 to `limit`."""
    position_bits = len(keys).bit_length()
    if keys.is_cuda or int(limit).bit_length() + position_bits > 63:
        return keys.argsort(stable=True)
    # NumPy's vectorised sort is ten times faster, and stable once each key ends in its own position.
    tagged = (keys.numpy() << position_bits) | np.arange(len(keys))
    position_mask = (1 << position_bits) - 1
    return torch.from_numpy(np.sort(tagged) & position_mask)


def block_rows(like: Tensor, width: int) -> int:
    """How many rows of `width` values to work on at once: what stays in a CPU's cache, or keeps a GPU busy."""
    n_values = _GPU_BLOCK if like.is_cuda else _CPU_BLOCK
    return max(1, n_values // max(1, width))


def is_observed(x: Tensor) -> Tensor:
    """Where `x` is not NaN, in one pass: `~x.isnan()` takes two."""
    return x == x
