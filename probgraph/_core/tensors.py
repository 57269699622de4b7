"""Small helpers for tensors, dicts of them, and devices."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probgraph.data.edges import Array

Tensors = dict[str, Tensor]
DTYPES = {"float32": torch.float32, "float64": torch.float64}
_GENERATOR_IN_USE = threading.RLock()


def to_tensor(array: Array, device: torch.device) -> Tensor:
    """Shares memory where torch can, so never write to the result."""
    shareable = array.flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if shareable else np.array(array, order="C")).to(device)


def moved(tensors: Tensors, device: torch.device | str) -> Tensors:
    return {name: value.to(device) for name, value in tensors.items()}


def under(prefix: str, tensors: Tensors) -> Tensors:
    """The tensors whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {prefix + name: value for name, value in tensors.items()}


def joined(arrays: Sequence[Tensor]) -> Tensor:
    """Each graph's [T, N, ...] as the rows of one array, with no copy if there is one graph."""
    rows = [array.flatten(0, 1) for array in arrays]
    return rows[0] if len(rows) == 1 else torch.cat(rows)


def sorting_order(keys: Tensor, limit: int) -> Tensor:
    """The stable `argsort` of integers from 0 to `limit`."""
    bits = len(keys).bit_length()
    if keys.is_cuda or limit >> (63 - bits):
        return keys.argsort(stable=True)
    # NumPy's vectorised sort is ten times faster, and stable once each key ends in its own position.
    return torch.from_numpy(np.sort(keys.numpy() << bits | np.arange(len(keys))) & (1 << bits) - 1)


def block_rows(like: Tensor, width: int) -> int:
    """How many rows of `width` values to work on at once: what stays in a CPU's cache, or keeps a GPU busy."""
    return max(1, (1 << 23 if like.is_cuda else 1 << 17) // max(1, width))


@contextmanager
def private_generator(rng: np.random.Generator) -> Iterator[None]:
    """Seed torch's CPU generator from `rng`, and put it back afterwards."""
    with _GENERATOR_IN_USE, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        yield


def choose_device(name: Any, dtype: torch.dtype) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if dtype == torch.float32 and _has_usable_gpu() else "cpu")
    if str(name).partition(":")[0] not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {name!r}.")
    device = torch.device(name)
    if device.type == "cuda" and dtype != torch.float32:
        raise ValueError("dtype='float64' runs on the CPU only; use device='cpu'.")
    if device.type == "cuda" and not _has_usable_gpu(device):
        raise ValueError(
            f"device={name!r} needs Triton and an NVIDIA GPU of compute capability 8.0 or later; none was found."
        )
    return device


def _has_usable_gpu(device: torch.device | None = None) -> bool:
    return (
        torch.cuda.is_available()
        and torch.version.cuda is not None
        and torch.cuda.get_device_capability(device) >= (8, 0)
        and find_spec("triton") is not None
    )
