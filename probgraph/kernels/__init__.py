"""Forward-backward for input-output HMMs: one contract, run by numba or Triton as the tensors' device asks.

`transition` is [slots, states + 1, states]. Entry [j, k, i] is P(state i | previous state k, slot j), and
the extra row k = states is the initial distribution. Entries must be positive.
"""

from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor

from probgraph._core.tensors import moved
from probgraph.kernels.contract import LOOKUP, PLAIN, QUADRATIC, Chains, Evidence, Expectations, Filtering


def _backend(device: torch.device) -> ModuleType:
    # Imported on first use: both compilers are slow to load, and Triton may not be installed.
    return import_module("probgraph.kernels.gpu.launch" if device.type == "cuda" else "probgraph.kernels.cpu.launch")


def _prepared(chains: Chains, transition: Tensor, evidence: Evidence) -> tuple[Chains, Tensor, Evidence]:
    """Parameters in the values' dtype, and the table on their device. The kernels check no shapes, so this does."""
    n_states, width = chains.carried.shape[1], evidence.values.shape[1]
    n_slots = 1 if chains.context is None else chains.context.shape[1]
    table_shapes = {PLAIN: (0, width, 1), QUADRATIC: (width, n_states, 3), LOOKUP: (len(evidence.table), n_states, 1)}
    transition_fits = transition.shape == (n_slots, n_states + 1, n_states)
    table_fits = evidence.table.shape == table_shapes[evidence.form] and evidence.table.shape[1] == n_states
    if not (transition_fits and table_fits):
        raise ValueError(
            f"Transitions {list(transition.shape)} and emissions {list(evidence.table.shape)} do not fit "
            f"{n_states} states, {n_slots} context slots and {width} values per step."
        )
    dtype, device = evidence.values.dtype, evidence.values.device
    transition, table = (tensor.to(dtype).contiguous() for tensor in (transition, evidence.table))
    return chains, transition, evidence._replace(table=moved(table, device))


def forward(chains: Chains, transition: Tensor, evidence: Evidence) -> Filtering:
    """Filter every chain."""
    return _backend(chains.flags.device).forward(*_prepared(chains, transition, evidence))


def forward_backward(
    chains: Chains, transition: Tensor, evidence: Evidence, *, keep_smoothed: bool = False
) -> Expectations:
    """Smooth every chain, and sum what an M-step needs."""
    return _backend(chains.flags.device).forward_backward(*_prepared(chains, transition, evidence), keep_smoothed)


def viterbi(chains: Chains, transition: Tensor, evidence: Evidence) -> Tensor:
    """[rows, LANES] int8: each chain's likeliest path, held while it is absent and -1 before its first step.

    Chains must be whole: `carried` and `joins` are not read.
    """
    return _backend(chains.flags.device).viterbi(*_prepared(chains, transition, evidence))
