"""The CPU loops of DIAN's attention. They hold one receiver at a time, so nothing is stored per edge.

A window's (step, head) pairs lie side by side in L lanes. `heads` [L] is each lane's head, `table` [M, 2, K, all lanes]
has the senders' keys and values, and the window's vectors begin at its lanes `starts` [L / LANES]. `offsets` [N + 1]
bound each receiver's `senders`.
"""

import math

from probgraph._core.typing import Array
from probgraph.kernels.contract import LANES
from probgraph.kernels.cpu.compiling import entry, inner
from probgraph.kernels.cpu.simd import exp, full, load, maximum, prefetch, store

_AHEAD = 2  # edges


@inner
def _fetch(table: Array, senders: Array, edge: int, part: int, start: int) -> None:
    """Ask for the keys or values of a later edge. They are too scattered for the processor to foresee."""
    sender = senders[min(edge + _AHEAD, len(senders) - 1)]
    for row in range(table.shape[2]):
        prefetch(table, (sender, part, row, start))


@inner
def _spread(by_head: Array, heads: Array, by_lane: Array) -> None:
    """[H, K] to the first K rows of [..., L]."""
    for row in range(by_head.shape[1]):
        for lane in range(len(heads)):
            by_lane[row, lane] = by_head[heads[lane], row]


@inner
def _collect(by_lane: Array, heads: Array, by_head: Array) -> None:
    """The transpose of `_spread`. It adds to `by_head`."""
    for lane in range(len(heads)):
        for row in range(by_head.shape[1]):
            by_head[heads[lane], row] += by_lane[row, lane]


@entry
def attend(
    table: Array,
    mask: Array,
    bias: Array,
    heads: Array,
    starts: Array,
    senders: Array,
    offsets: Array,
    queries: Array,
    peaks: Array,
    sums: Array,
    scratch: Array,
    scores: Array,
) -> None:
    """Raise `peaks` [N, H, 1] to the highest scores. Add to `sums` [N, H, K + 1] the values, and then 1, each times
    exp(score - peak). `scratch` [K + 1, L] and `scores` [most edges of a receiver, L] are overwritten."""
    width = queries.shape[2]
    for receiver in range(len(queries)):
        first, stop = offsets[receiver], offsets[receiver + 1]
        if first == stop:
            continue
        _spread(queries[receiver], heads, scratch)
        for vector, start in enumerate(starts):
            lane = vector * LANES
            peak = full(table, -math.inf)
            for edge in range(first, stop):
                _fetch(table, senders, edge, 0, start)
                score = load(bias, (lane,)) + load(mask, (senders[edge], start))
                for row in range(width):
                    score = score + load(scratch, (row, lane)) * load(table, (senders[edge], 0, row, start))
                store(scores, (edge - first, lane), score)
                peak = maximum(peak, score)
            store(scratch, (width, lane), peak)
        for lane in range(len(heads)):
            peaks[receiver, heads[lane], 0] = max(peaks[receiver, heads[lane], 0], scratch[width, lane])

        _spread(peaks[receiver], heads, scratch)
        for vector, start in enumerate(starts):
            lane = vector * LANES
            peak = load(scratch, (0, lane))
            for row in range(width + 1):
                store(scratch, (row, lane), 0)
            for edge in range(first, stop):
                _fetch(table, senders, edge, 1, start)
                mass = exp(load(scores, (edge - first, lane)) - peak)
                for row in range(width):
                    value = load(table, (senders[edge], 1, row, start))
                    store(scratch, (row, lane), load(scratch, (row, lane)) + mass * value)
                store(scratch, (width, lane), load(scratch, (width, lane)) + mass)
        _collect(scratch, heads, sums[receiver])


@entry
def add_gradients(
    table: Array,
    mask: Array,
    bias: Array,
    heads: Array,
    starts: Array,
    senders: Array,
    offsets: Array,
    queries: Array,
    peaks: Array,
    d_sums: Array,
    d_table: Array,
    d_bias: Array,
    d_queries: Array,
    scratch: Array,
) -> None:
    """Those of `attend`, whose scores are computed again. `scratch` [4, K + 1, L] is overwritten."""
    width = queries.shape[2]
    query, peak, d_sum, d_query = scratch[0], scratch[1], scratch[2], scratch[3]
    for receiver in range(len(queries)):
        first, stop = offsets[receiver], offsets[receiver + 1]
        if first == stop:
            continue
        _spread(queries[receiver], heads, query)
        _spread(peaks[receiver], heads, peak)
        _spread(d_sums[receiver], heads, d_sum)
        for vector, start in enumerate(starts):
            lane = vector * LANES
            for row in range(width):
                store(d_query, (row, lane), 0)
            for edge in range(first, stop):
                for part in range(2):
                    _fetch(table, senders, edge, part, start)
                    _fetch(d_table, senders, edge, part, start)
                sender = senders[edge]
                score, d_mass = load(bias, (lane,)) + load(mask, (sender, start)), load(d_sum, (width, lane))
                for row in range(width):
                    score = score + load(query, (row, lane)) * load(table, (sender, 0, row, start))
                    d_mass = d_mass + load(d_sum, (row, lane)) * load(table, (sender, 1, row, start))
                mass = exp(score - load(peak, (0, lane)))
                d_score = mass * d_mass
                store(d_bias, (lane,), load(d_bias, (lane,)) + d_score)
                for row in range(width):
                    key, value = (sender, 0, row, start), (sender, 1, row, start)
                    store(d_query, (row, lane), load(d_query, (row, lane)) + d_score * load(table, key))
                    store(d_table, key, load(d_table, key) + d_score * load(query, (row, lane)))
                    store(d_table, value, load(d_table, value) + mass * load(d_sum, (row, lane)))
        _collect(d_query, heads, d_queries[receiver])
