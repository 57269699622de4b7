"""The inner loops of the link model. Sparse matrices are in CSR form, with several `values` [entries, Q] per entry."""

import math
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from probgraph._core.typing import Array
from probgraph.kernels.cpu.compiling import entry
from probgraph.kernels.cpu.simd import INT32, address, read, splat, write

FORGOTTEN = np.float32(1e-5)  # an average below this becomes 0, which bounds how long a pair is kept
N_PARTNERS = 16  # that a walk can go on to from each node; its cost grows with the square of this
_AHEAD = 16  # entries, by which a product asks for its rows early
_VECTOR = 8  # values that `_add_vector` takes at once: the default number of states


@intrinsic
def _add_vector(_: Any, sums: Any, terms: Any, start: Any, scale: Any) -> Any:
    """`sums[start : start + _VECTOR] += scale * terms[start : start + _VECTOR]`, for contiguous float64 rows."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        target, source = (
            address(context, builder, kind, row, [args[2]]) for kind, row in ((sums, args[0]), (terms, args[1]))
        )
        scaled = builder.fmul(splat(builder, args[3], _VECTOR), read(builder, source, _VECTOR))
        write(builder, target, builder.fadd(read(builder, target, _VECTOR), scaled))
        return context.get_dummy_value()

    return types.none(sums, terms, types.intp, types.float64), build


@intrinsic
def _prefetch(_: Any, array: Any, index: Any) -> Any:
    """Begin to load `array[index]` into the cache. An index out of bounds does no harm."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pointer = builder.bitcast(address(context, builder, array, args[0], [args[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        builder.call(prefetch, [pointer, INT32(0), INT32(3), INT32(1)])  # to read, to keep, and data
        return context.get_dummy_value()

    return types.none(array, types.intp), build


@numba.njit(inline="always")
def _add_scaled(sums: Array, terms: Array, scale: float) -> None:
    """`sums += scale * terms`. The compiler's own vector loop would not begin on rows this short."""
    start = 0
    while start + _VECTOR <= len(sums):
        _add_vector(sums, terms, start, scale)
        start += _VECTOR
    while start < len(sums):
        sums[start] += scale * terms[start]
        start += 1


@numba.njit(inline="always")
def _entries(offsets: Array, row: Any) -> range:
    """A row's places. Unsigned indices spare numba its check for negative ones."""
    return range(np.uint64(offsets[np.uint32(row)]), np.uint64(offsets[np.uint32(row) + 1]))


@entry
def multiply(offsets: Array, columns: Array, values: Array, x: Array, out: Array, transposed: bool) -> None:
    """Add each matrix, or its transpose, times `x` [., Q or 1, C] to `out` [., Q, C]. Both are contiguous."""
    is_shared = x.shape[1] == 1
    for row in range(len(offsets) - 1):
        for place in _entries(offsets, row):
            own, other, ahead = np.uint32(row), np.uint32(columns[place]), np.int64(place) + _AHEAD
            if ahead < len(columns):
                _prefetch(out if transposed else x, columns[ahead])
            source, target = (own, other) if transposed else (other, own)
            for matrix in range(values.shape[1]):
                if values[place, matrix] != 0:
                    _add_scaled(out[target, matrix], x[source, 0 if is_shared else matrix], values[place, matrix])


@entry
def add_own_products(states: Array, weights: Array, out: Array) -> None:
    """Add to `out` [Q, C, C] each node's `weights` [N, Q] times the outer product of its `states` [N, C]."""
    for node in range(len(states)):
        for matrix in range(weights.shape[1]):
            if weights[node, matrix] != 0:
                for state in range(states.shape[1]):
                    _add_scaled(out[matrix, state], states[node], weights[node, matrix] * states[node, state])


@entry
def look_up(offsets: Array, columns: Array, values: Array, rows: Array, wanted: Array, out: Array) -> None:
    """Copy the entries (`rows`, `wanted`) that exist into `out` [P, Q]. Each row's columns are sorted."""
    for pair in range(len(rows)):
        low, high = offsets[rows[pair]], offsets[rows[pair] + 1]
        stop = high
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if columns[middle] < wanted[pair] else (low, middle)
        if low < stop and columns[low] == wanted[pair]:
            for matrix in range(values.shape[1]):
                out[pair, matrix] = values[low, matrix]


@entry
def count_shared(offsets: Array, columns: Array, senders: Array, receivers: Array, out: Array) -> None:
    """Add to `out` [P] how many columns each pair's two sorted rows share. A hub's row is only ever searched."""
    for pair in range(len(senders)):
        shorter = columns[offsets[senders[pair]] : offsets[senders[pair] + 1]]
        longer = columns[offsets[receivers[pair]] : offsets[receivers[pair] + 1]]
        if len(shorter) > len(longer):
            shorter, longer = longer, shorter
        for column in shorter:
            place = np.searchsorted(longer, column)
            out[pair] += place < len(longer) and longer[place] == column


@numba.njit(inline="always")
def _may_meet(columns: Array, start: int, marks: Array) -> bool:
    """False only if the row that begins at `start` has no marked column, which is so for most walks.

    It reads as many entries as the longest row has, because a loop of fixed length has no branch to mispredict.
    """
    if start + N_PARTNERS > len(columns):
        return True
    found = 0
    for place in range(N_PARTNERS):
        found |= marks[np.uint32(columns[np.uint64(start + place)])]
    return found != 0


@entry
def sum_walks(
    offsets: Array, columns: Array, values: Array, senders: Array, receivers: Array, marks: Array, out: Array
) -> None:
    """`out` [P, 2] takes the entries of G G' and G G G'. `marks` [N] is uint8 zeros, before and after."""
    for pair in range(len(senders)):
        if pair + 3 < len(senders):  # a large graph's rows are all over memory, so each is asked for in good time
            for node in (senders[pair + 3], receivers[pair + 3]):
                _prefetch(columns, offsets[node])
                _prefetch(values, offsets[node])
            for place in _entries(offsets, senders[pair + 2]):
                _prefetch(offsets, columns[place])
            for place in _entries(offsets, senders[pair + 1]):
                _prefetch(columns, offsets[columns[place]])
                _prefetch(columns, offsets[columns[place]] + N_PARTNERS - 1)
        out[pair, 0] = out[pair, 1] = 0
        if offsets[receivers[pair]] == offsets[receivers[pair] + 1]:
            continue
        # The receiver's partners are marked with their place in its row, counted from 1.
        before_first = offsets[receivers[pair]] - 1
        for place in _entries(offsets, receivers[pair]):
            marks[np.uint32(columns[place])] = np.int64(place) - before_first
        two_edges = three_edges = 0.0
        for place in _entries(offsets, senders[pair]):
            partner = np.uint32(columns[place])
            if marks[partner]:
                two_edges += np.float64(values[place]) * values[before_first + marks[partner]]
            if _may_meet(columns, offsets[partner], marks):
                onwards = 0.0
                for further in _entries(offsets, partner):
                    mark = marks[np.uint32(columns[further])]
                    onwards += np.float64(values[further]) * values[before_first + max(mark, 1)] * (mark > 0)
                three_edges += values[place] * onwards
        out[pair, 0], out[pair, 1] = two_edges, three_edges
        for place in _entries(offsets, receivers[pair]):
            marks[np.uint32(columns[place])] = 0


@entry
def choose_columns(
    offsets: Array, columns: Array, values: Array, x: Array, draws: Array, thresholds: Array, out: Array
) -> None:
    """For each of `draws` [D, 3], a (row, matrix, state): where the running sum of value * x passes its threshold.

    Draws are sorted by all four, so that those from one distribution share one pass over the row.
    """
    place, total, column = 0, 0.0, 0
    for draw in range(len(draws)):
        row, matrix, state = draws[draw, 0], draws[draw, 1], draws[draw, 2]
        if draw == 0 or row != draws[draw - 1, 0] or matrix != draws[draw - 1, 1] or state != draws[draw - 1, 2]:
            place, total = offsets[row], 0.0
        while total <= thresholds[draw] and place < offsets[row + 1]:
            mass = values[place, matrix] * x[columns[place], min(matrix, x.shape[1] - 1), state]
            if mass > 0:
                total, column = total + mass, columns[place]
            place += 1
        out[draw] = column


@entry
def average_pairs(
    old: tuple[Array, Array, Array],
    new: tuple[Array, Array, Array],
    senders: Array,
    receivers: Array,
    additions: Array,
    keep: tuple[float, ...],
    squared: tuple[int, ...],
) -> None:
    """`new` = `old` * `keep` [D] + a step's sorted edges with their `additions` [E, D], less the forgotten pairs.

    After the D averages, each entry holds the squares of those that `squared` names. Those two are tuples, so that
    the loops over them are unrolled.
    """
    (offsets, columns, values), (new_offsets, new_columns, new_values) = old, new
    edge, size, one = 0, np.uint64(0), np.uint64(1)
    for row in range(len(offsets) - 1):
        place, stop = np.uint64(offsets[row]), np.uint64(offsets[row + 1])
        new_offsets[row] = size
        while True:
            has_old, has_edge = place < stop, edge < len(senders) and senders[edge] == row
            if has_old and has_edge:
                has_old, has_edge = columns[place] <= receivers[edge], receivers[edge] <= columns[place]
            elif not has_old and not has_edge:
                break
            new_columns[size] = columns[place] if has_old else receivers[edge]
            largest = np.float32(0)
            for average in range(len(keep)):
                value = values[place, average] * keep[average] if has_old else np.float32(0)
                if has_edge:
                    value += additions[edge, average]
                new_values[size, average] = value if value > FORGOTTEN else np.float32(0)
                largest = max(largest, value)
            for index in range(len(squared)):
                new_values[size, len(keep) + index] = new_values[size, squared[index]] ** 2
            edge += has_edge
            if has_old:
                place += one
            if largest > FORGOTTEN:
                size += one
    new_offsets[len(offsets) - 1] = size


@entry
def decay(values: Array, keep: float) -> None:
    """Multiply the flat `values` by `keep`, and forget those that become too small."""
    for place in range(len(values)):
        value = values[place] * keep
        values[place] = value if value > FORGOTTEN else np.float32(0)


@entry
def offer_partners(partners: Array, ties: Array, cutoffs: Array, nodes: Array, others: Array, offers: Array) -> None:
    """Put each of `others` among its node's `partners` [N, K] if its new tie is strong enough.

    A node's cutoff rises to the strongest tie that found no room.
    """
    for offer in range(len(nodes)):
        node, slot, weakest = np.uint32(nodes[offer]), 0, np.float32(np.inf)
        for candidate in range(partners.shape[1]):
            # The partner's own slot, if it has one, comes before the weakest.
            tie = np.float32(-1) if partners[node, candidate] == others[offer] else ties[node, candidate]
            slot, weakest = (candidate, tie) if tie < weakest else (slot, weakest)
        if partners[node, slot] != others[offer]:
            cutoffs[node] = max(cutoffs[node], min(ties[node, slot], offers[offer]))
            if offers[offer] <= ties[node, slot]:
                continue
        partners[node, slot], ties[node, slot] = others[offer], offers[offer]


@entry
def list_partners(
    partners: Array, ties: Array, cutoffs: Array, scales: Array, offsets: Array, columns: Array, values: Array
) -> None:
    """Write the ties above their node's cutoff as one matrix, each times the `scales` [N] of both its ends."""
    size = np.uint64(0)
    for node in range(len(partners)):
        offsets[node] = size
        for slot in range(partners.shape[1]):
            if ties[node, slot] > cutoffs[node]:
                columns[size] = partners[node, slot]
                values[size] = ties[node, slot] * scales[node] * scales[np.uint32(partners[node, slot])]
                size += np.uint64(1)
    offsets[len(partners)] = size


@entry
def list_circles(
    inner: tuple[Array, Array, Array],
    ties: tuple[Array, Array, Array],
    wanted: Array,
    scratch: tuple[Array, Array, Array],
    out: tuple[Array, Array],
) -> None:
    """For each `wanted` node, list the others with the largest entries of `inner` times `ties`: those above a cutoff.

    The scratch arrays are [N] float64 zeros, before and after; room for all that one row reaches; and room for the
    largest entries, of which the last is the cutoff. `out` is offsets and columns.
    """
    (inner_offsets, inner_columns, inner_values), (offsets, columns, values) = inner, ties
    (sums, reached, best), (out_offsets, out_columns), size = scratch, out, 0
    for node in range(len(wanted)):
        out_offsets[node], n_reached = size, 0
        if not wanted[node]:
            continue
        for place in _entries(inner_offsets, min(node + 1, len(wanted) - 1)):
            _prefetch(columns, offsets[inner_columns[place]])
            _prefetch(values, offsets[inner_columns[place]])
        for place in _entries(inner_offsets, node):
            for further in _entries(offsets, inner_columns[place]):
                other = np.uint32(columns[further])
                if other != node:
                    reached[n_reached] = other
                    n_reached += sums[other] == 0
                    sums[other] += np.float64(inner_values[place]) * values[further]
        best[:] = 0
        for index in range(n_reached if n_reached >= len(best) else 0):
            # Rounded to float32, equal sums are equal in whatever order their terms came.
            value, slot = np.float32(sums[reached[index]]), len(best) - 1
            if value > best[slot]:
                while slot > 0 and best[slot - 1] < value:
                    best[slot], slot = best[slot - 1], slot - 1
                best[slot] = value
        for index in range(n_reached):
            if np.float32(sums[reached[index]]) > best[-1]:
                out_columns[size] = reached[index]
                size += 1
            sums[reached[index]] = 0
    out_offsets[len(wanted)] = size


@entry
def move_positions(
    anchors: Array, pulls: Array, positions: Array, totals: Array, edges: tuple[Array, Array, Array], rate: float
) -> None:
    """One step of `positions.MovingPositions`, for the nodes whose `totals` [N] of the edges' strengths are not 0."""
    senders, receivers, strengths = edges
    width = anchors.shape[1]
    for node in range(len(totals)):
        if totals[node] > 0:
            for axis in range(width):
                pulls[node, axis] *= np.float32(1 - rate)
    for edge in range(len(senders)):
        for node, other in ((senders[edge], receivers[edge]), (receivers[edge], senders[edge])):
            pull, towards, share = pulls[node], positions[other], np.float32(rate * strengths[edge] / totals[node])
            for axis in range(width):
                pull[axis] += share * towards[axis]
    for node in range(len(totals)):
        if totals[node] > 0:
            position, squares = positions[node], 0.0
            for axis in range(width):
                position[axis] = anchors[node, axis] + pulls[node, axis]
                squares += position[axis] ** 2
            scale = np.float32(1 / max(math.sqrt(squares), 1e-30))
            for axis in range(width):
                position[axis] *= scale
