import os
from importlib.util import find_spec

import pytest
import torch
from hypothesis import settings

from probgraph import kernels

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # read when the kernels are first imported

needs_triton = pytest.mark.skipif(find_spec("triton") is None, reason="Triton is not installed")


def pytest_configure(config):
    if config.getoption("numprocesses"):
        # Workers inherit these. Each has one core, which more threads would only fight over.
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")


@pytest.fixture(params=["numba", pytest.param("triton", marks=needs_triton)])
def device(request, monkeypatch):
    """The device that runs each kernel. With no GPU, CPU tensors go through Triton's interpreter."""
    if request.param == "triton":
        if HAS_GPU:
            return "cuda"
        from probgraph.kernels.gpu import launch as gpu
        from tests.kernels import interpreter

        interpreter.round_like_tensor_cores(monkeypatch)
        interpreter.skip_idle_work(monkeypatch)
        monkeypatch.setattr(kernels, "_backend", lambda device: gpu)
    return "cpu"
