"""Which device and precision a job runs in, and a random generator of its own."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import numpy as np
import torch

from probgraph._core.choices import PRECISIONS

DTYPES: dict[str, torch.dtype] = {name: getattr(torch, name) for name in PRECISIONS}
_GENERATOR_IN_USE = threading.RLock()

# A forked child has none of its parent's OpenMP threads, and torch would wait for them for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


@contextmanager
def private_generator(rng: np.random.Generator) -> Iterator[None]:
    """Seed torch's CPU generator from `rng`, and put it back afterwards."""
    with _GENERATOR_IN_USE, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        yield


def choose_device(name: str | torch.device, dtype: torch.dtype) -> torch.device:
    """The device that the setting `name` means, if the kernels can run on it in this precision."""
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
