"""Which device a job runs on: a GPU only if it gains, and only after it has agreed with the CPU."""

import os
import warnings
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

from probgraph import kernels
from probgraph._core.collectives import ALONE, ProcessGroup
from probgraph._core.memory import CPU, free_bytes
from probgraph.kernels.contract import FIRST, LANES, OBSERVED, PRESENT, QUADRATIC, Chains, Evidence

# These are reasoned, not measured; docs/scale.md gives the reasons.
_FEWEST_NODES = 2_000
_FEWEST_NODE_STEPS = 2_000_000
_FEWEST_FREE_BYTES = 2_000_000_000
NETWORK_COST = 100  # of a node-step in a network's training, over that in an HMM's

_TRIAL_STATES, _TRIAL_STEPS = 10, 3  # with the default number of states, a job can reuse what is compiled


def choose_device(
    name: str | torch.device,
    dtype: torch.dtype,
    shapes: Sequence[Sequence[int]] = (),
    ranks: ProcessGroup = ALONE,
    *,
    cost: int = 1,
    bytes_each: int = 0,
) -> torch.device:
    """The device that the setting `name` means for graphs of these (steps, nodes). All `ranks` get the same kind.

    `cost` is the work per node-step beside an HMM's, and `bytes_each` its size if all must be held at once.
    """
    if name == "auto":
        n_nodes, n_node_steps = sum(shape[1] for shape in shapes), sum(shape[0] * shape[1] for shape in shapes)
        gains = dtype == torch.float32 and n_nodes >= _FEWEST_NODES and cost * n_node_steps >= _FEWEST_NODE_STEPS
        if not gains or not all(ranks.all_gather_object(torch.cuda.is_available())):
            return CPU
        device = torch.device("cuda")
        if fault := _fault(device, ranks):
            warnings.warn(f"Running on the CPU, because {fault}", stacklevel=2)
            return CPU
        needed = max(n_node_steps * bytes_each, _FEWEST_FREE_BYTES)
        return device if needed <= min(ranks.all_gather_object(free_bytes(device))) else CPU

    if str(name).partition(":")[0] not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {name!r}.")
    device = torch.device(name)
    if device.type == "cuda" and dtype != torch.float32:
        raise ValueError("dtype='float64' runs on the CPU only; use device='cpu'.")
    if device.type == "cuda" and (fault := _fault(device, ranks)):
        raise ValueError(f"device={name!r} cannot be used, because {fault}")
    return device


def _fault(device: torch.device, ranks: ProcessGroup) -> str:
    """Why some rank cannot use its GPU, as the end of a sentence; empty if all can."""
    faults = ranks.all_gather_object(_own_fault(device, os.getpid()))
    if any(faults):
        return max(faults)
    cards = ranks.all_gather_object(str(torch.cuda.get_device_properties(device).uuid))
    if len(set(cards)) < len(cards):
        return f"{len(cards)} ranks would share {len(set(cards))} of the GPUs. Start one rank for each GPU."
    return ""


@cache
def _own_fault(device: torch.device, process_id: int) -> str:
    # Asked once per process, because a forked child cannot use a GPU that its parent has used.
    if not torch.cuda.is_available() or torch.version.cuda is None:
        return "torch finds no NVIDIA GPU."
    if (device.index or 0) >= torch.cuda.device_count():
        return f"the last GPU is cuda:{torch.cuda.device_count() - 1}."
    if find_spec("triton") is None:
        return "Triton is not installed."
    try:
        if torch.cuda.get_device_capability(device) < (8, 0):
            return "the GPU's compute capability is below 8.0."
        on_gpu = _trial(device)
    except Exception as error:  # a driver, a compiler and Triton each fail in their own way
        return f"a trial on the GPU failed. Triton needs a C compiler and a folder to cache in. The error: {error}"
    agrees = torch.allclose(on_gpu, _trial(CPU), rtol=1e-3, atol=1e-3)
    return "" if agrees else "a trial on the GPU gave other numbers than the CPU."


def _trial(device: torch.device) -> Tensor:
    """Every sum of one tiny E-step."""
    generator = torch.Generator().manual_seed(0)

    def drawn(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, dtype=torch.float32).to(device)

    flags = torch.full((_TRIAL_STEPS, LANES), PRESENT | OBSERVED, dtype=torch.uint8, device=device)
    flags[0] |= FIRST
    context = drawn(_TRIAL_STEPS, _TRIAL_STATES + 1, LANES).softmax(1)
    no_past = context.new_zeros(1, _TRIAL_STATES, LANES)
    chains = Chains(torch.tensor([0, _TRIAL_STEPS], device=device), flags, context, no_past)
    transition = drawn(_TRIAL_STATES + 1, _TRIAL_STATES + 1, _TRIAL_STATES).softmax(2)
    evidence = Evidence(QUADRATIC, drawn(_TRIAL_STEPS, 1, LANES), drawn(1, _TRIAL_STATES, 3))
    log_likelihood, counts, statistics, _ = kernels.forward_backward(chains, transition, evidence)
    return torch.cat([log_likelihood[None], counts.flatten(), statistics.flatten()]).cpu()
