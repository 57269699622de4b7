"""The kernel contract on the CPU: memory and threads around `sweeps`."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from probgraph._core.memory import aligned_empty, allocate
from probgraph._core.threads import Result, in_parallel, row_bounds
from probgraph._core.typing import Array
from probgraph.kernels.contract import LANES, QUADRATIC, Chains, Disposable, Evidence, Expectations, Filtering
from probgraph.kernels.cpu.joining import joined
from probgraph.kernels.cpu.products import padded, pair_sums
from probgraph.kernels.cpu.sweeps import CHUNK, Ends, Problem, Workspace, decode_tiles, filter_tiles, smooth_tiles

_WORK_PER_STATE = 20  # roughly, the vector operations of a row besides its transitions


def _over_tiles(problem: Problem, run: Callable[[int, int], Result]) -> list[Result]:
    """Call `run(first_tile, stop_tile)` on each thread's share of the tiles."""
    offsets, n_states = np.concatenate([[0], problem.lengths.cumsum()]), problem.carried.shape[1]
    rows = row_bounds(int(offsets[-1]), (len(problem.transition) * n_states + _WORK_PER_STATE) * n_states)
    return in_parallel(offsets.searchsorted(rows).tolist(), run)


def _problem(chains: Chains, transition: Tensor, evidence: Evidence) -> Problem:
    """The same memory, as the NumPy arrays that numba takes."""
    values, offsets = evidence.values.numpy(), chains.offsets.numpy()
    return Problem(
        offsets[:-1],
        offsets[1:] - offsets[:-1],
        chains.flags.numpy(),
        np.ones((CHUNK, 1, LANES), values.dtype) if chains.context is None else chains.context.numpy(),
        int(chains.context is not None),
        chains.carried.numpy(),
        padded(transition.numpy(), values.dtype),
        evidence.form,
        values,
        evidence.table.numpy(),
    )


def _longest(problem: Problem, first_tile: int, stop_tile: int) -> int:
    """The most steps that any of these tiles has."""
    return int(problem.lengths[first_tile:stop_tile].max())


def _workspace(problem: Problem, n_steps: int) -> Workspace:
    """One thread's scratch arrays, for tiles of up to `n_steps`."""
    n_slots, n_states = len(problem.transition), problem.carried.shape[1]
    dtype = problem.values.dtype
    # With an even number of states, one state of successive steps would fight over a few cache sets.
    odd = n_states | 1
    work = Workspace(
        filtered=aligned_empty((n_steps + 1, odd, LANES), dtype),
        predicted=aligned_empty((n_steps, n_states, LANES), dtype),
        log_density=aligned_empty((n_steps, LANES), dtype),
        smoothed=aligned_empty((CHUNK, odd, LANES), dtype),
        ratio=aligned_empty((CHUNK, odd, LANES), dtype),
        message=aligned_empty((2, n_states, LANES), dtype),
        pairs=pair_sums(n_slots, n_states, n_states, dtype),
        moments=aligned_empty((len(problem.table) if problem.form == QUADRATIC else 0, n_states, 3, LANES), dtype),
    )
    work.moments.fill(0)
    return work


def forward(chains: Chains, transition: Tensor, evidence: Evidence) -> Filtering:
    problem = _problem(chains, transition, evidence)
    shape = (len(problem.flags), transition.shape[2], LANES)
    filtered = allocate(shape, transition.dtype, transition.device)
    predicted = allocate(shape, transition.dtype, transition.device)
    log_density = allocate(problem.flags.shape, transition.dtype, transition.device)
    outputs = filtered.numpy(), predicted.numpy(), log_density.numpy()

    def sweep(part: Problem, ends: Ends) -> Filtering:
        _over_tiles(part, lambda first, stop: filter_tiles(part, first, stop, *outputs))
        carried = torch.from_numpy(ends.filtered_last)
        torch.index_select(filtered, 0, torch.from_numpy(part.starts + part.lengths - 1), out=carried)
        return Filtering(filtered, predicted, log_density, carried)

    return joined(problem, chains.joins, sweep, smooths=False)


def forward_backward(chains: Chains, transition: Tensor, evidence: Evidence, keep_smoothed: bool) -> Expectations:
    problem = _problem(chains, transition, evidence)
    reverse = padded(transition.numpy()[:, :-1].swapaxes(1, 2), problem.values.dtype)
    if keep_smoothed and isinstance(evidence, Disposable) and chains.joins is None:
        smoothed = problem.values  # each tile's are still in the cache
    else:
        smoothed = aligned_empty(
            (len(problem.flags) if keep_smoothed else 0, transition.shape[2], LANES), reverse.dtype
        )

    def sweep(part: Problem, ends: Ends) -> list[tuple[float, Array, Array]]:
        def run(first: int, stop: int) -> tuple[float, Array, Array]:
            work = _workspace(part, _longest(part, first, stop))
            counts, statistics = np.zeros(transition.shape), np.zeros(part.table.shape)
            log_likelihood = smooth_tiles(part, first, stop, reverse, ends, work, counts, statistics, smoothed)
            return log_likelihood, counts * transition.numpy(), statistics

        return _over_tiles(part, run)

    per_thread = joined(problem, chains.joins, sweep, smooths=True)
    totals = [np.asarray(sum(parts)) for parts in zip(*per_thread, strict=True)]
    log_likelihood, counts, statistics = map(torch.from_numpy, totals)
    return Expectations(log_likelihood, counts, statistics, torch.from_numpy(smoothed) if keep_smoothed else None)


def viterbi(chains: Chains, transition: Tensor, evidence: Evidence) -> Tensor:
    problem = _problem(chains, transition, evidence)
    paths = np.empty(problem.flags.shape, np.int8)

    def run(first: int, stop: int) -> None:
        shape = (_longest(problem, first, stop) + 3, transition.shape[1], LANES)
        scratch = aligned_empty(shape, problem.values.dtype)
        decode_tiles(problem, first, stop, scratch[:3], scratch[3:], paths)

    _over_tiles(problem, run)
    return torch.from_numpy(paths)
