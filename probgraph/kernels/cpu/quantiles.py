"""Quantiles of Gaussian mixtures, a tile of them at a time."""

import math
from typing import Any

import numpy as np

from probgraph._core.threads import in_parallel, row_bounds
from probgraph._core.typing import Array
from probgraph.kernels.contract import LANES
from probgraph.kernels.cpu.compiling import entry, inner
from probgraph.kernels.cpu.simd import any_lane, equal, exp, full, less, load, maximum, mills_ratio, store, where

_MOST_STEPS = 100
_NEGLIGIBLE = 1e-12  # a state's weight
_PEAK = 1 / math.sqrt(2 * math.pi)
_WEIGHT, _MEAN, _DEVIATION, _INVERSE, _SCORE = range(5)  # in a tile
_WORK_PER_STATE = 10  # in vector operations


@inner
def _bell_and_cdf(z: Any) -> tuple[Any, Any]:
    """A standard Gaussian's density and distribution function."""
    bell = exp(maximum(z * z * -0.5, -600.0)) * _PEAK  # any less, and products are subnormal and slow
    tail = bell * mills_ratio(maximum(z, 0 - z))
    return bell, where(less(z, 0), tail, 1 - tail)


@inner
def _solve_tile(tile: Array, tolerance: float) -> Any:
    """The states' own quantiles bracket the mixture's, and Halley's steps that leave the bracket become bisections."""
    score, zero = load(tile, (_SCORE, 0)), full(tile, 0)
    low, high, value, is_open = full(tile, math.inf), full(tile, -math.inf), zero, full(tile, 1)
    for state in range(tile.shape[1]):
        weight, deviation = load(tile, (_WEIGHT, state)), load(tile, (_DEVIATION, state))
        own, counts = load(tile, (_MEAN, state)) + deviation * score, less(_NEGLIGIBLE, weight)
        low, high = where(counts, where(less(own, low), own, low), low), where(counts, maximum(own, high), high)
        value = value + where(counts, weight * own, 0)
        store(tile, (_INVERSE, state), 1 / deviation)
    _, level = _bell_and_cdf(score)
    value, is_open = where(less(low, high), value, low), where(less(low, high), is_open, 0)
    for _ in range(_MOST_STEPS):
        if not any_lane(equal(is_open, 1)):
            break
        miss, density, slope = 0 - level, zero, zero
        for state in range(tile.shape[1]):
            weight, inverse = load(tile, (_WEIGHT, state)), load(tile, (_INVERSE, state))
            z = (value - load(tile, (_MEAN, state))) * inverse
            bell, below = _bell_and_cdf(z)
            bell = bell * weight * inverse
            miss, density, slope = miss + weight * below, density + bell, slope - bell * z * inverse
        low, high = where(less(miss, 0), value, low), where(less(miss, 0), high, value)
        bend = miss * slope / (density * 2)
        # Between states that lie far apart the steps would creep.
        step = where(less(maximum(bend, 0 - bend), density), value - miss / (density - bend), math.inf)
        is_near = less(maximum(miss, 0 - miss), level * tolerance)
        is_inside = less(0, (step - low) * (high - step))
        step = where(is_inside, step, where(is_near, value, (low + high) * 0.5))
        value, is_open = where(equal(is_open, 1), step, value), where(is_near, zero, is_open)
    return value


@entry
def _solve(
    weights: Array, means: Array, deviations: Array, scores: Array, tolerance: float, tile: Array, out: Array
) -> None:
    for start in range(0, len(out), LANES):
        for lane in range(LANES):
            row = min(start + lane, len(out) - 1)
            # Mirrored so that the level is in the lower tail, where small probabilities keep their digits.
            sign = 1.0 if scores[row] < 0 else -1.0
            tile[_SCORE, 0, lane] = sign * scores[row]
            for state in range(weights.shape[1]):
                tile[_WEIGHT, state, lane], tile[_MEAN, state, lane] = weights[row, state], sign * means[row, state]
                tile[_DEVIATION, state, lane] = deviations[row, state]
        store(tile, (_SCORE, 0), _solve_tile(tile, tolerance))
        for row in range(start, min(start + LANES, len(out))):
            out[row] = tile[_SCORE, 0, row - start] if scores[row] < 0 else -tile[_SCORE, 0, row - start]


def mixture_quantiles(weights: Array, means: Array, deviations: Array, scores: Array, tolerance: float) -> Array:
    """For mixtures [M, C], the values [M] that have as much probability below them as a standard Gaussian's `scores`.

    One more step follows the `tolerance`, which about cubes it.
    """
    result, n_states = np.empty(len(scores)), weights.shape[1]

    def solve(first: int, stop: int) -> None:
        parts = (np.ascontiguousarray(array[first:stop]) for array in (weights, means, deviations, scores))
        _solve(*parts, tolerance, np.empty((_SCORE + 1, n_states, LANES)), result[first:stop])

    if len(result):
        in_parallel(row_bounds(len(result), _WORK_PER_STATE * n_states), solve)
    return result
