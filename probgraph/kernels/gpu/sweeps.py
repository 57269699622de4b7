"""The forward and backward recursions in Triton. Names follow docs/maths.md.

A sweep gives each tile one program, which runs the whole time loop on a [LANES, PADDED] block. PADDED is
the number of states rounded up to what `tl.dot` accepts; the number itself is an ordinary argument, so
three compilations serve all of 1 to 64. `weights` is [slots, PADDED, PADDED], zero in the padding.
No program reads what another wrote in the same launch, and none uses atomics, so results repeat exactly.
"""

import triton
import triton.language as tl

from probgraph.kernels import contract

LANES = tl.constexpr(contract.LANES)
PRESENT = tl.constexpr(contract.PRESENT)
FIRST = tl.constexpr(contract.FIRST)
OBSERVED = tl.constexpr(contract.OBSERVED)
PLAIN = tl.constexpr(contract.PLAIN)
QUADRATIC = tl.constexpr(contract.QUADRATIC)
LOOKUP = tl.constexpr(contract.LOOKUP)
CHUNK = tl.constexpr(16)  # rows summed in float32 before the sum moves to float64

# Triton would otherwise compile again for sizes that are 1 or a multiple of 16.
_kernel = triton.jit(do_not_specialize=["n_states", "n_slots", "width", "n_rows", "n_entries"])


@triton.jit
def _leading_bits(value: tl.tensor) -> tl.tensor:
    """`value` rounded to the 11 significant bits that a tensor core reads."""
    return ((value.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True)


@triton.jit
def _dot(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    """Float32 accuracy from three tensor-core products: Triton's "tf32x3", less its handling of NaN."""
    left_high, right_high = _leading_bits(left), _leading_bits(right)
    total = tl.dot(left - left_high, right_high, input_precision="tf32")
    total = tl.dot(left_high, right - right_high, total, input_precision="tf32")
    return tl.dot(left_high, right_high, total, input_precision="tf32")


@triton.jit
def _lanes(array: tl.tensor, row: tl.tensor, width: tl.tensor, column: tl.tensor) -> tl.tensor:
    """Pointers to `array[row, column]`. `row` is int64: offsets outgrow 32 bits on large graphs."""
    return array + (row * width + column) * LANES + tl.arange(0, LANES)


@triton.jit
def _block(array: tl.tensor, row: tl.tensor, n_states: tl.tensor, PADDED: tl.constexpr) -> tl.tensor:
    """Pointers to `array[row]`, as [LANES, PADDED]."""
    return array + row * n_states * LANES + (tl.arange(0, PADDED)[None, :] * LANES + tl.arange(0, LANES)[:, None])


@triton.jit
def _square(PADDED: tl.constexpr) -> tl.tensor:
    return tl.arange(0, PADDED)[:, None] * PADDED + tl.arange(0, PADDED)[None, :]


@triton.jit
def _has(flags: tl.tensor, row: tl.tensor, bit: tl.constexpr) -> tl.tensor:
    return (tl.load(_lanes(flags, row, 1, 0)) & bit) != 0


@triton.jit
def _mix(
    source: tl.tensor, weights: tl.tensor, context: tl.tensor, row: tl.tensor, n_slots: tl.tensor, PADDED: tl.constexpr
) -> tl.tensor:
    """The sum over slots of context[slot] * (source @ weights[slot])."""
    # With few states, several slots share one product, which spreads the cost of preparing `source`.
    GROUP: tl.constexpr = 4 if PADDED == 16 else 1
    columns = tl.arange(0, GROUP * PADDED)[None, :]
    entries = (columns // PADDED * PADDED + tl.arange(0, PADDED)[:, None]) * PADDED + columns % PADDED
    total = tl.zeros((LANES, PADDED), tl.float32)
    for first in tl.range(0, n_slots, GROUP, num_stages=2):
        slots = first + tl.arange(0, GROUP)[None, :]
        shares = tl.load(
            context + row * n_slots * LANES + (slots * LANES + tl.arange(0, LANES)[:, None]), slots < n_slots, 0.0
        )
        matrices = tl.load(weights + first * PADDED * PADDED + entries, first + columns // PADDED < n_slots, 0.0)
        products = _dot(source, matrices)
        total += tl.sum(tl.reshape(products, (LANES, GROUP, PADDED)) * shares[:, :, None], 1)
    return total


@triton.jit
def _log_emissions(
    values: tl.tensor,
    table: tl.tensor,
    row: tl.tensor,
    width: tl.tensor,
    n_states: tl.tensor,
    FORM: tl.constexpr,
    PADDED: tl.constexpr,
) -> tl.tensor:
    states = tl.arange(0, PADDED)[None, :]
    real = states < n_states
    total = tl.zeros((LANES, PADDED), tl.float32)
    if FORM == PLAIN:
        total = tl.load(_block(values, row, n_states, PADDED), real, 0.0)
    else:
        for feature in range(width):
            value = tl.load(_lanes(values, row, width, feature))[:, None]
            seen = value == value
            if FORM == QUADRATIC:
                entry = table + (feature * n_states + states) * 3
                distance = (value - tl.load(entry, real, 0.0)) * tl.load(entry + 1, real, 0.0)
                total += tl.where(seen, tl.load(entry + 2, real, 0.0) - distance * distance, 0.0)
            else:
                code = tl.where(seen, value, 0.0).to(tl.int32)
                total += tl.load(table + code * n_states + states, seen & real, 0.0)
    return tl.where(real, total, float("-inf"))


@_kernel
def filter_tiles(
    offsets: tl.tensor,
    flags: tl.tensor,
    context: tl.tensor,
    carried: tl.tensor,
    weights: tl.tensor,
    initial: tl.tensor,
    values: tl.tensor,
    table: tl.tensor,
    filtered: tl.tensor,
    predicted: tl.tensor,
    log_density: tl.tensor,
    final: tl.tensor,
    n_states: tl.tensor,
    n_slots: tl.tensor,
    width: tl.tensor,
    FORM: tl.constexpr,
    HAS_CONTEXT: tl.constexpr,
    FOR_SMOOTHING: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    """With FOR_SMOOTHING, `filtered` gets the state before each row, which is what the way back needs."""
    tile = tl.program_id(0).to(tl.int64)
    states = tl.arange(0, PADDED)[None, :]
    real = states < n_states
    state = tl.load(_block(carried, tile, n_states, PADDED), real, 0.0)
    only_slot = tl.load(weights + _square(PADDED))
    for row in range(tl.load(offsets + tile), tl.load(offsets + tile + 1)):
        first = _has(flags, row, FIRST)[:, None]
        log_emission = _log_emissions(values, table, row, width, n_states, FORM, PADDED)
        if HAS_CONTEXT:
            prior = _mix(state, weights, context, row, n_slots, PADDED)
            if tl.max(first.to(tl.int32)) > 0:
                for slot in range(n_slots):
                    share = tl.load(_lanes(context, row, n_slots, slot))[:, None]
                    prior += tl.where(first, share * tl.load(initial + slot * PADDED + states), 0.0)
        else:
            prior = tl.where(first, tl.load(initial + states), _dot(state, only_slot))

        peak = tl.max(log_emission, 1)
        joint = prior * tl.exp(log_emission - peak[:, None])
        present = _has(flags, row, PRESENT)
        total = tl.where(present, tl.sum(joint, 1), 1.0)
        advanced = tl.where(present[:, None], joint * (1.0 / total)[:, None], state)
        tl.store(_block(filtered, row, n_states, PADDED), state if FOR_SMOOTHING else advanced, real)
        if HAS_CONTEXT or not FOR_SMOOTHING:
            tl.store(_block(predicted, row, n_states, PADDED), prior, real)
        tl.store(_lanes(log_density, row, 1, 0), tl.where(_has(flags, row, OBSERVED), tl.log(total) + peak, 0.0))
        state = advanced
    tl.store(_block(final, tile, n_states, PADDED), state, real)


@_kernel
def smooth_tiles(
    offsets: tl.tensor,
    flags: tl.tensor,
    context: tl.tensor,
    reverse: tl.tensor,
    initial: tl.tensor,
    earlier: tl.tensor,
    predicted: tl.tensor,
    final: tl.tensor,
    smoothed: tl.tensor,
    sums: tl.tensor,
    n_states: tl.tensor,
    n_slots: tl.tensor,
    HAS_CONTEXT: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    """Fill `smoothed`, and prepare the transition counts.

    With a context, `predicted` is overwritten by smoothed / predicted, for `sum_pairs`. Without one the
    time goes on memory traffic, so predictions are recomputed and the tile's pairs are summed right
    here, into `sums` [tiles, states + 1, states].
    """
    tile = tl.program_id(0).to(tl.int64)
    states = tl.arange(0, PADDED)[None, :]
    real = states < n_states
    posterior = tl.load(_block(final, tile, n_states, PADDED), real, 0.0)
    only_slot = tl.load(reverse + _square(PADDED))
    pairs = tl.zeros((PADDED, PADDED), tl.float64)
    openings = tl.zeros((LANES, PADDED), tl.float32)
    stop = tl.load(offsets + tile + 1)
    for back in range(stop - tl.load(offsets + tile)):
        row = stop - 1 - back
        present = _has(flags, row, PRESENT)[:, None]
        before = tl.load(_block(earlier, row, n_states, PADDED), real, 0.0)
        if HAS_CONTEXT:
            prior = tl.load(_block(predicted, row, n_states, PADDED), real, 0.0)
        else:
            first = _has(flags, row, FIRST)[:, None]
            prior = tl.where(first, tl.load(initial + states), _dot(before, tl.trans(only_slot)))
        # The sum is 1 in exact arithmetic, but rounding would build up over a long series.
        posterior *= (1.0 / (tl.sum(posterior, 1) + 1e-30))[:, None]
        tl.store(_block(smoothed, row, n_states, PADDED), posterior, real)
        ratio = tl.where(present & real, posterior / tl.where(present & real, prior, 1.0), 0.0)
        if HAS_CONTEXT:
            tl.store(_block(predicted, row, n_states, PADDED), ratio, real)
            message = _mix(ratio, reverse, context, row, n_slots, PADDED)
        else:
            pairs += _dot(tl.trans(before), ratio).to(tl.float64)
            openings = tl.where(first, ratio, openings)
            message = _dot(ratio, only_slot)
        posterior = tl.where(present, before * message, posterior)
    if not HAS_CONTEXT:
        out = sums + tile * (n_states + 1) * n_states + states
        previous = tl.arange(0, PADDED)[:, None]
        tl.store(out + previous * n_states, pairs, real & (previous < n_states))
        tl.store(out + n_states * n_states, tl.sum(openings, 0)[None, :].to(tl.float64), real)


@_kernel
def sum_pairs(
    flags: tl.tensor,
    values: tl.tensor,
    earlier: tl.tensor,
    right: tl.tensor,
    sums: tl.tensor,
    n_rows: tl.tensor,
    n_states: tl.tensor,
    width: tl.tensor,
    n_entries: tl.tensor,
    IS_LOOKUP: tl.constexpr,
    ENTRIES: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    """sums[part, entry, i] = the sum, over that part's rows and all lanes, of left[entry] * right[i].

    With IS_LOOKUP, left[entry] counts the `values` equal to entry. Otherwise `values` is the context,
    entry (j, k) is context[j] * earlier[k], and the initial distribution's k takes the FIRST flag.
    """
    entries = tl.program_id(0) * ENTRIES + tl.arange(0, ENTRIES)[:, None]
    part = tl.program_id(1).to(tl.int64)
    states = tl.arange(0, PADDED)[None, :]
    lanes = tl.arange(0, LANES)[None, :]
    slots, previous = entries // (n_states + 1), entries % (n_states + 1)
    total = tl.zeros((ENTRIES, PADDED), tl.float64)
    for start in range(part * CHUNK, n_rows, tl.num_programs(1) * CHUNK):
        partial = tl.zeros((ENTRIES, PADDED), tl.float32)
        for row in range(start, tl.minimum(start + CHUNK, n_rows)):
            if IS_LOOKUP:
                left = tl.zeros((ENTRIES, LANES), tl.float32)
                for feature in range(width):
                    left += (tl.load(_lanes(values, row, width, feature))[None, :] == entries).to(tl.float32)
            else:
                share = tl.load(values + row * width * LANES + (slots * LANES + lanes), slots < width, 0.0)
                before = tl.load(
                    earlier + row * n_states * LANES + (previous * LANES + lanes), previous < n_states, 0.0
                )
                left = share * tl.where(previous < n_states, before, _has(flags, row, FIRST)[None, :].to(tl.float32))
            partial += _dot(left, tl.load(_block(right, row, n_states, PADDED), states < n_states, 0.0))
        total += partial.to(tl.float64)
    tl.store(
        sums + (part * n_entries + entries) * n_states + states, total, (entries < n_entries) & (states < n_states)
    )


@_kernel
def sum_moments(
    values: tl.tensor,
    table: tl.tensor,
    smoothed: tl.tensor,
    sums: tl.tensor,
    n_rows: tl.tensor,
    n_states: tl.tensor,
    width: tl.tensor,
    PADDED: tl.constexpr,
) -> None:
    """sums[part, feature, state] = the QUADRATIC statistics of that part's rows."""
    feature = tl.program_id(0)
    part = tl.program_id(1).to(tl.int64)
    states = tl.arange(0, PADDED)
    real = states < n_states
    centre = tl.load(table + (feature * n_states + states) * 3, real, 0.0)[None, :]
    total_mass = tl.zeros((PADDED,), tl.float64)
    total_first = tl.zeros((PADDED,), tl.float64)
    total_second = tl.zeros((PADDED,), tl.float64)
    for start in range(part * CHUNK, n_rows, tl.num_programs(1) * CHUNK):
        mass = tl.zeros((LANES, PADDED), tl.float32)
        first = tl.zeros((LANES, PADDED), tl.float32)
        second = tl.zeros((LANES, PADDED), tl.float32)
        for row in tl.range(start, tl.minimum(start + CHUNK, n_rows), num_stages=3):
            value = tl.load(_lanes(values, row, width, feature))[:, None]
            weight = tl.where(value == value, tl.load(_block(smoothed, row, n_states, PADDED), real[None, :], 0.0), 0.0)
            distance = tl.where(value == value, value - centre, 0.0)
            mass += weight
            first += weight * distance
            second += weight * distance * distance
        total_mass += tl.sum(mass, 0).to(tl.float64)
        total_first += tl.sum(first, 0).to(tl.float64)
        total_second += tl.sum(second, 0).to(tl.float64)
    out = sums + ((part * width + feature) * n_states + states) * 3
    tl.store(out, total_mass, real)
    tl.store(out + 1, total_first, real)
    tl.store(out + 2, total_second, real)


@_kernel
def decode_tiles(
    offsets: tl.tensor,
    flags: tl.tensor,
    context: tl.tensor,
    transition: tl.tensor,
    values: tl.tensor,
    table: tl.tensor,
    origins: tl.tensor,
    paths: tl.tensor,
    n_states: tl.tensor,
    n_slots: tl.tensor,
    width: tl.tensor,
    FORM: tl.constexpr,
    HAS_CONTEXT: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    """Viterbi, on probabilities scaled to a maximum of 1. Previous state `n_states` is "not started"."""
    tile = tl.program_id(0).to(tl.int64)
    start, stop = tl.load(offsets + tile), tl.load(offsets + tile + 1)
    states = tl.arange(0, PADDED)[None, :]
    real = states < n_states
    best = tl.zeros((LANES, PADDED), tl.float32)
    for row in range(start, stop):
        first = _has(flags, row, FIRST).to(tl.float32)
        top = tl.zeros((LANES, PADDED), tl.float32)
        origin = tl.zeros((LANES, PADDED), tl.int32)
        for previous in range(n_states + 1):
            chance = tl.zeros((LANES, PADDED), tl.float32)
            for slot in range(n_slots):
                entries = tl.load(transition + (slot * (n_states + 1) + previous) * n_states + states, real, 0.0)
                if HAS_CONTEXT:
                    chance += tl.load(_lanes(context, row, n_slots, slot))[:, None] * entries
                else:
                    chance += entries
            chance *= tl.where(previous < n_states, tl.sum(tl.where(states == previous, best, 0.0), 1), first)[:, None]
            origin = tl.where(chance > top, previous, origin)
            top = tl.maximum(top, chance)
        log_emission = _log_emissions(values, table, row, width, n_states, FORM, PADDED)
        top *= tl.exp(log_emission - tl.max(log_emission, 1)[:, None])
        present = _has(flags, row, PRESENT)[:, None]
        best = tl.where(present, top / tl.where(present, tl.max(top, 1)[:, None], 1.0), best)
        tl.store(_block(origins, row, n_states, PADDED), tl.where(present, origin, states).to(tl.int8), real)
    tl.debug_barrier()  # the way back reads what other threads stored
    current = tl.where(tl.max(best, 1) > 0, tl.argmax(best, 1), n_states)
    for back in range(stop - start):
        later = stop - 1 - back
        started = current < n_states
        tl.store(_lanes(paths, later, 1, 0), tl.where(started, current, -1).to(tl.int8))
        current = tl.where(
            started, tl.load(_lanes(origins, later, n_states, current), started, 0).to(tl.int32), n_states
        )
