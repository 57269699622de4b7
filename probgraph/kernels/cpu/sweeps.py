"""The forward and backward recursions on the CPU, compiled once per dtype for any number of states.

Names follow docs/maths.md. The caller provides all memory. Without a context, `context` holds CHUNK rows
of ones and `context_stride` is 0, so that layer 0 runs the same code.
"""

from typing import Any, NamedTuple

import numpy as np

from probgraph._core.typing import Array
from probgraph.kernels.contract import FIRST, LANES, LOOKUP, OBSERVED, PLAIN, PRESENT, QUADRATIC
from probgraph.kernels.cpu.compiling import entry, inner
from probgraph.kernels.cpu.products import add_pairs, flush, mix
from probgraph.kernels.cpu.simd import (
    FLUSH_SUBNORMALS,
    any_lane,
    equal,
    exp,
    full,
    has,
    load,
    log,
    maximum,
    prefetch,
    store,
    sum_lanes,
    swap_subnormal_mode,
    where,
)

CHUNK = 16  # steps whose statistics are summed together, while they are still in the first-level cache
_AHEAD = 4  # steps; the processor does not foresee reads that run backwards
_CHUNKS_PER_FLUSH = 256  # how long sums stay in the working dtype before they move to float64


class Problem(NamedTuple):
    starts: Array  # each tile's first row
    lengths: Array
    flags: Array
    context: Array
    context_stride: int
    carried: Array
    transition: Array  # see `padded`
    form: int
    values: Array
    table: Array


class Ends(NamedTuple):
    """Distributions [tiles, states, LANES] where the chains of an E-step meet others."""

    smoothed_last: Array  # given: at the last row; zeros where nothing follows, so that it is the filtered one
    filtered_last: Array  # found
    smoothed_before: Array  # found: at the step before the first row


class Workspace(NamedTuple):
    """One thread's memory for the E-step."""

    filtered: Array  # [steps + 1, states, LANES]; row 0 is the carried state
    predicted: Array  # [steps, states, LANES]
    log_density: Array  # [steps, LANES]
    smoothed: Array  # [CHUNK, states, LANES]
    ratio: Array  # [CHUNK, states, LANES]: smoothed / predicted
    message: Array  # [2, states, LANES]
    pairs: Array  # see `pair_sums`
    moments: Array  # [features, states, 3, LANES]


@inner
def _log_emissions(form: int, values: Array, table: Array, row: int, out: Array, out_row: int) -> Any:
    """Fill `out[out_row]`, and return its maximum over states."""
    n_states = table.shape[1]
    for state in range(n_states):
        total = load(values, (row, state)) if form == PLAIN else full(out, 0)
        if form == QUADRATIC:
            for feature in range(values.shape[1]):
                value = load(values, (row, feature))
                distance = (value - table[feature, state, 0]) * table[feature, state, 1]
                total = where(equal(value, value), total + (table[feature, state, 2] - distance * distance), total)
        store(out, (out_row, state), total)
    if form == LOOKUP:
        for feature in range(values.shape[1]):
            for lane in range(LANES):
                code = values[row, feature, lane]
                if code == code:
                    for state in range(n_states):
                        out[np.uintp(out_row), state, lane] += table[np.uintp(code), state, 0]
    peak = load(out, (out_row, 0))
    for state in range(1, n_states):
        peak = maximum(peak, load(out, (out_row, state)))
    return peak


@inner
def _filter_tile(problem: Problem, tile: int, filtered: Array, predicted: Array, log_density: Array) -> None:
    """Fill one row of each output per step."""
    starts, lengths, flags, context, context_stride, carried, transition, form, values, table = problem
    n_states = carried.shape[1]
    earlier, earlier_row = carried, tile
    for step in range(lengths[tile]):
        row = starts[tile] + step
        flag = load(flags, (row,))
        mix(transition, context, row * context_stride, earlier, earlier_row, n_states, predicted, step)
        if any_lane(has(flag, FIRST)):
            for state in range(n_states):
                opening = full(predicted, 0)
                for slot in range(len(transition)):
                    opening = opening + load(context, (row * context_stride, slot)) * transition[slot, n_states, state]
                store(predicted, (step, state), where(has(flag, FIRST), opening, load(predicted, (step, state))))

        peak = _log_emissions(form, values, table, row, filtered, step)
        total = full(filtered, 0)
        for state in range(n_states):
            joint = load(predicted, (step, state)) * exp(load(filtered, (step, state)) - peak)
            store(filtered, (step, state), joint)
            total = total + joint
        inverse = 1 / total
        for state in range(n_states):
            advanced = load(filtered, (step, state)) * inverse
            store(filtered, (step, state), where(has(flag, PRESENT), advanced, load(earlier, (earlier_row, state))))
        store(log_density, (step,), where(has(flag, OBSERVED), log(total) + peak, 0))
        earlier, earlier_row = filtered, step


@inner
def _smooth_chunk(
    problem: Problem, reverse: Array, work: Workspace, counts: Array, row: int, start: int, n_steps: int
) -> None:
    """Carry the smoothed distribution in `message[0]` back over steps `start` to `start + n_steps`."""
    flags, context, context_stride = problem.flags, problem.context, problem.context_stride
    filtered, predicted, _, smoothed, ratio, message, _, _ = work
    n_states = problem.carried.shape[1]
    for step in range(n_steps - 1, -1, -1):
        flag = load(flags, (row + step,))
        context_row = (row + step) * context_stride
        # The sum is 1 in exact arithmetic, but rounding would build up over a long series.
        total = full(ratio, 1e-30)
        for state in range(n_states):
            total = total + load(message, (0, state))
            prefetch(filtered, (start + step - _AHEAD, state))
            prefetch(predicted, (start + step - _AHEAD, state))
        inverse = 1 / total
        for state in range(n_states):
            posterior = load(message, (0, state)) * inverse
            store(smoothed, (step, state), posterior)
            store(
                ratio, (step, state), where(has(flag, PRESENT), posterior / load(predicted, (start + step, state)), 0)
            )
        mix(reverse, context, context_row, ratio, step, n_states, message, 1)
        for state in range(n_states):
            moved = load(filtered, (start + step, state)) * load(message, (1, state))
            store(message, (0, state), where(has(flag, PRESENT), moved, load(smoothed, (step, state))))
        if any_lane(has(flag, FIRST)):
            for slot in range(len(counts)):
                share = where(has(flag, FIRST), load(context, (context_row, slot)), 0)
                for state in range(n_states):
                    counts[slot, n_states, state] += sum_lanes(share * load(ratio, (step, state)))


@inner
def _add_statistics(problem: Problem, work: Workspace, statistics: Array, row: int, n_steps: int) -> None:
    values, table, smoothed, moments = problem.values, problem.table, work.smoothed, work.moments
    for feature in range(len(moments)):
        for state in range(table.shape[1]):
            mass = first = second = full(moments, 0)
            for step in range(n_steps):
                value = load(values, (row + step, feature))
                weight = load(smoothed, (step, state))
                distance = value - table[feature, state, 0]
                weighted = weight * distance
                mass = where(equal(value, value), mass + weight, mass)
                first = where(equal(value, value), first + weighted, first)
                second = where(equal(value, value), second + weighted * distance, second)
            store(moments, (feature, state, 0), load(moments, (feature, state, 0)) + mass)
            store(moments, (feature, state, 1), load(moments, (feature, state, 1)) + first)
            store(moments, (feature, state, 2), load(moments, (feature, state, 2)) + second)
    if problem.form == LOOKUP:
        for step in range(n_steps):
            for feature in range(values.shape[1]):
                for lane in range(LANES):
                    code = values[row + step, feature, lane]
                    if code == code:
                        for state in range(table.shape[1]):
                            statistics[np.uintp(code), state, 0] += smoothed[step, state, lane]


@entry
def filter_tiles(
    problem: Problem, first_tile: int, stop_tile: int, filtered: Array, predicted: Array, log_density: Array
) -> None:
    mode = swap_subnormal_mode(FLUSH_SUBNORMALS)
    for tile in range(first_tile, stop_tile):
        row = problem.starts[tile]
        _filter_tile(problem, tile, filtered[row:], predicted[row:], log_density[row:])
    swap_subnormal_mode(mode)


@entry
def smooth_tiles(
    problem: Problem,
    first_tile: int,
    stop_tile: int,
    reverse: Array,
    ends: Ends,
    work: Workspace,
    counts: Array,
    statistics: Array,
    smoothed: Array,
) -> float:
    """Add to `counts` (still to be multiplied by `transition`) and `statistics`; return the log-likelihood.

    `reverse` is `transition` from later to earlier state. `smoothed` is filled unless it is empty.
    """
    mode = swap_subnormal_mode(FLUSH_SUBNORMALS)
    n_states = problem.carried.shape[1]
    log_likelihood = full(counts, 0)
    n_chunks = 0
    for tile in range(first_tile, stop_tile):
        first_row = problem.starts[tile]
        length = problem.lengths[tile]
        _filter_tile(problem, tile, work.filtered[1:], work.predicted, work.log_density)
        for step in range(length):
            log_likelihood = log_likelihood + load(work.log_density, (step,))
        given = full(work.message, 0)
        for state in range(n_states):
            given = given + load(ends.smoothed_last, (tile, state))
        for state in range(n_states):
            last = load(work.filtered, (length, state))
            store(ends.filtered_last, (tile, state), last)
            store(work.message, (0, state), where(equal(given, 0), last, load(ends.smoothed_last, (tile, state))))
            store(work.filtered, (0, state), load(problem.carried, (tile, state)))
        for stop in range(length, 0, -CHUNK):
            n_steps = stop if stop < CHUNK else CHUNK
            start = stop - n_steps
            row = first_row + start
            _smooth_chunk(problem, reverse, work, counts, row, start, n_steps)
            context = problem.context[row * problem.context_stride :]
            add_pairs(work.pairs, context, work.filtered[start:], work.ratio, n_steps, n_states, n_states)
            _add_statistics(problem, work, statistics, row, n_steps)
            if len(smoothed):
                for step in range(n_steps):
                    for state in range(n_states):
                        store(smoothed, (row + step, state), load(work.smoothed, (step, state)))
            n_chunks += 1
            if n_chunks % _CHUNKS_PER_FLUSH == 0 or (start == 0 and tile == stop_tile - 1):
                flush(work.pairs, counts, n_states, n_states)
                flush(work.moments, statistics, n_states, 3)
        for state in range(n_states):
            store(ends.smoothed_before, (tile, state), load(work.message, (0, state)))
    swap_subnormal_mode(mode)
    return sum_lanes(log_likelihood)


@entry
def decode_tiles(problem: Problem, first_tile: int, stop_tile: int, work: Array, origins: Array, paths: Array) -> None:
    """Viterbi, on probabilities scaled to a maximum of 1. The extra state is "not started", as in `transition`."""
    starts, lengths, flags, context, context_stride, _, transition, form, values, table = problem
    mode = swap_subnormal_mode(FLUSH_SUBNORMALS)
    n_states = table.shape[1]
    best, arriving, emission = 0, 1, 2  # rows of `work`
    for tile in range(first_tile, stop_tile):
        length = lengths[tile]
        for state in range(n_states + 1):
            store(work, (best, state), state == n_states)
        for step in range(length):
            row = starts[tile] + step
            present = has(load(flags, (row,)), PRESENT)
            peak = _log_emissions(form, values, table, row, work, emission)
            largest = full(work, 0)
            for state in range(n_states):
                top = origin = full(work, 0)
                for previous in range(n_states + 1):
                    chance = full(work, 0)
                    for slot in range(len(transition)):
                        chance = (
                            chance + load(context, (row * context_stride, slot)) * transition[slot, previous, state]
                        )
                    higher = maximum(chance * load(work, (best, previous)), top)
                    top, origin = higher, where(equal(higher, top), origin, previous)
                top = top * exp(load(work, (emission, state)) - peak)
                largest = maximum(largest, top)
                store(work, (arriving, state), top)
                store(origins, (step, state), where(present, origin, state))
            store(work, (arriving, n_states), 0)
            store(origins, (step, n_states), n_states)
            for state in range(n_states + 1):
                store(
                    work,
                    (best, state),
                    where(present, load(work, (arriving, state)) / largest, load(work, (best, state))),
                )
        for lane in range(LANES):
            current = 0
            for state in range(n_states + 1):
                current = state if work[best, state, lane] > work[best, current, lane] else current
            for step in range(length - 1, -1, -1):
                paths[starts[tile] + step, lane] = current if current < n_states else -1
                current = int(origins[step, current, lane])
    swap_subnormal_mode(mode)
