"""A job's precision, and a random generator of its own."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from probgraph._core.choices import PRECISIONS

DTYPES: dict[str, torch.dtype] = {name: getattr(torch, name) for name in PRECISIONS}
_GENERATOR_IN_USE = threading.RLock()


@contextmanager
def private_generator(rng: np.random.Generator) -> Iterator[None]:
    """Seed torch's CPU generator from `rng`, and put it back afterwards."""
    with _GENERATOR_IN_USE, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        yield
