"""The kernel contract on a GPU, in float32: memory and launches around `sweeps`.

Nothing here waits for the device. Under TRITON_INTERPRET=1 the same code runs on CPU tensors.
"""

from typing import Any

import torch
import triton
from torch import Tensor
from torch.nn.functional import pad

from probgraph._core.tensors import moved, split_like
from probgraph.kernels.contract import LANES, LOOKUP, QUADRATIC, Chains, Evidence, Expectations, Filtering
from probgraph.kernels.gpu import sweeps

_PROGRAMS = 2048  # that a sum over rows is split into: enough to fill the largest cards
_ENTRIES = 64  # of a table that one program sums


def _padded(n_states: int) -> int:
    """Triton's blocks have sides that are powers of two, and `tl.dot` needs at least 16."""
    return max(16, triton.next_power_of_2(n_states))


def _launch(
    kernel: Any, grid: tuple[int, ...], *args: Tensor | None, n_states: int, num_warps: int = 0, **sizes: int
) -> None:
    padded = _padded(n_states)
    # A kernel never reads a tensor that is None or empty, but it needs a valid pointer for it.
    tensors = [args[0] if tensor is None or not tensor.numel() else tensor for tensor in args]
    # Triton launches on the current device, which need not be the one that holds the tensors.
    with torch.cuda.device_of(args[0]):
        kernel[grid](
            *tensors,
            n_states=n_states,
            **sizes,
            PADDED=padded,
            num_warps=num_warps or padded // 8,
            enable_fp_fusion=True,
        )


def _weights(transition: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
    """The transition matrices and the initial distributions, padded with zeros, in one copy to the device."""
    extra = _padded(transition.shape[2]) - transition.shape[2]
    parts = pad(transition[:, :-1], (0, extra, 0, extra)), pad(transition[:, -1], (0, extra))
    matrices, initial = split_like(moved(torch.cat([part.flatten() for part in parts]), device), parts)
    return matrices, initial


def _filter(chains: Chains, weights: Tensor, initial: Tensor, evidence: Evidence, for_smoothing: bool) -> Filtering:
    n_tiles, n_states, _ = chains.carried.shape
    has_context = chains.context is not None
    filtered = weights.new_empty(len(chains.flags), n_states, LANES)
    predicted = torch.empty_like(filtered) if has_context or not for_smoothing else filtered[:0]
    result = Filtering(filtered, predicted, weights.new_empty(chains.flags.shape), torch.empty_like(chains.carried))
    _launch(
        sweeps.filter_tiles,
        (n_tiles,),
        *(chains.offsets, chains.flags, chains.context, chains.carried),
        *(weights, initial, evidence.values, evidence.table),
        *result,
        n_states=n_states,
        n_slots=len(weights),
        width=evidence.values.shape[1],
        FORM=evidence.form,
        HAS_CONTEXT=has_context,
        FOR_SMOOTHING=for_smoothing,
    )
    return result


def _sum_rows(kernel: Any, n_blocks: int, shape: torch.Size, *args: Tensor, **sizes: int) -> Tensor:
    """Run a kernel that sums over rows in parts, and add up the parts. The last argument is per state."""
    n_rows, n_states, _ = args[-1].shape
    n_parts = min(triton.cdiv(n_rows, sweeps.CHUNK.value), triton.cdiv(_PROGRAMS, n_blocks))
    sums = args[-1].new_empty((n_parts, *shape), dtype=torch.float64)
    _launch(kernel, (n_blocks, n_parts), *args, sums, n_states=n_states, n_rows=n_rows, **sizes)
    return sums.sum(0)


def _sum_pairs(
    shape: torch.Size, flags: Tensor, values: Tensor, earlier: Tensor, right: Tensor, is_lookup: bool
) -> Tensor:
    n_entries = shape.numel() // right.shape[1]
    return _sum_rows(
        sweeps.sum_pairs,
        triton.cdiv(n_entries, _ENTRIES),
        shape,
        *(flags, values, earlier, right),
        width=values.shape[1],
        n_entries=n_entries,
        IS_LOOKUP=is_lookup,
        ENTRIES=_ENTRIES,
        num_warps=4,
    )


def forward(chains: Chains, transition: Tensor, evidence: Evidence) -> Filtering:
    return _filter(chains, *_weights(transition, chains.flags.device), evidence, for_smoothing=False)


def forward_backward(chains: Chains, transition: Tensor, evidence: Evidence, keep_smoothed: bool) -> Expectations:
    n_tiles, n_states, _ = chains.carried.shape
    flags, context = chains.flags, chains.context
    form, values, table = evidence
    weights, initial = _weights(transition, flags.device)
    earlier, predicted, log_density, final = _filter(chains, weights, initial, evidence, for_smoothing=True)
    smoothed = torch.empty_like(earlier)
    tile_pairs = weights.new_empty((n_tiles if context is None else 1, n_states + 1, n_states), dtype=torch.float64)
    _launch(
        sweeps.smooth_tiles,
        (n_tiles,),
        *(chains.offsets, flags, context, weights.mT.contiguous(), initial),
        *(earlier, predicted, final, smoothed, tile_pairs),
        n_states=n_states,
        n_slots=len(weights),
        HAS_CONTEXT=context is not None,
    )
    if context is None:
        pairs = tile_pairs.sum(0)
    else:
        pairs = _sum_pairs(transition.shape, flags, context, earlier, predicted, is_lookup=False)

    if form == QUADRATIC:
        statistics = _sum_rows(sweeps.sum_moments, len(table), table.shape, values, table, smoothed, width=len(table))
    elif form == LOOKUP:
        statistics = _sum_pairs(table.shape, flags, values, earlier, smoothed, is_lookup=True)
    else:
        statistics = table.double()
    log_likelihood = log_density.sum(dtype=torch.float64)
    counts = pairs * moved(transition, flags.device)
    return Expectations(log_likelihood, counts, statistics, smoothed if keep_smoothed else None)


def viterbi(chains: Chains, transition: Tensor, evidence: Evidence) -> Tensor:
    n_tiles, n_states, _ = chains.carried.shape
    transition = moved(transition, chains.flags.device)
    origins = transition.new_empty((len(chains.flags), n_states, LANES), dtype=torch.int8)
    paths = torch.empty_like(chains.flags, dtype=torch.int8)
    _launch(
        sweeps.decode_tiles,
        (n_tiles,),
        *(chains.offsets, chains.flags, chains.context, transition, evidence.values, evidence.table, origins, paths),
        n_states=n_states,
        n_slots=len(transition),
        width=evidence.values.shape[1],
        FORM=evidence.form,
        HAS_CONTEXT=chains.context is not None,
    )
    return paths
