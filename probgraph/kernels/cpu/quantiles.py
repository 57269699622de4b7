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
_TOLERANCE, _DRAW_TOLERANCE = 1e-5, 0.02  # of the level; one more step follows, which about cubes the error
_NEGLIGIBLE = 1e-12  # a state's weight
_PEAK = 1 / math.sqrt(2 * math.pi)
_WEIGHT, _MEAN, _DEVIATION, _INVERSE, _SCORE = range(5)  # in a tile
_WORK_PER_STATE = 10  # in vector operations


@inner
def _bell(z: Any) -> Any:
    return exp(maximum(z * z * -0.5, -600.0)) * _PEAK  # any less, and products are subnormal and slow


@inner
def _bell_and_cdf(z: Any) -> tuple[Any, Any]:
    """A standard Gaussian's density and distribution function."""
    bell = _bell(z)
    tail = bell * mills_ratio(maximum(z, 0 - z))
    return bell, where(less(z, 0), tail, 1 - tail)


@inner
def _solve_tile(tile: Array, tolerance: float) -> Any:
    """The states' own quantiles bracket the mixture's, and Halley's steps that leave the bracket become bisections."""
    # Mirrored so that the level is in the lower tail, where small probabilities keep their digits.
    sign = where(less(load(tile, (_SCORE, 0)), 0), full(tile, 1), -1)
    score, zero = sign * load(tile, (_SCORE, 0)), full(tile, 0)
    low, high, value, is_open = full(tile, math.inf), full(tile, -math.inf), zero, full(tile, 1)
    for state in range(tile.shape[1]):
        weight, deviation = load(tile, (_WEIGHT, state)), load(tile, (_DEVIATION, state))
        own, counts = sign * load(tile, (_MEAN, state)) + deviation * score, less(_NEGLIGIBLE, weight)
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
            z = (value - sign * load(tile, (_MEAN, state))) * inverse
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
    return sign * value


@inner
def _condition(tile: Array, value: Any) -> None:
    """Weigh each state by how likely it makes `value`."""
    total = full(tile, 0)
    for state in range(tile.shape[1]):
        inverse = 1 / load(tile, (_DEVIATION, state))
        weight = load(tile, (_WEIGHT, state)) * _bell((value - load(tile, (_MEAN, state))) * inverse) * inverse
        store(tile, (_WEIGHT, state), weight)
        total = total + weight
    for state in range(tile.shape[1]):
        store(tile, (_WEIGHT, state), load(tile, (_WEIGHT, state)) / total)


@inner
def _gather(tile: Array, part: int, rows: Array, feature: int, start: int, stop: int) -> None:
    """Lanes beyond `stop` repeat the last row, and so do all if there is only one."""
    for lane in range(LANES):
        row = min(start + lane, stop - 1, len(rows) - 1)
        for state in range(tile.shape[1]):
            tile[part, state, lane] = rows[row, state, feature]


@entry
def _solve(
    first: int, stop: int, mixtures: tuple[Array, Array, Array], scores: Array, is_draw: bool, tile: Array, out: Array
) -> None:
    weights, means, deviations = mixtures
    _, n_features, n_levels = scores.shape
    for start in range(first, stop, LANES):
        _gather(tile, _WEIGHT, weights, 0, start, stop)
        for feature in range(n_features):
            _gather(tile, _MEAN, means, feature, start, stop)
            _gather(tile, _DEVIATION, deviations, feature, start, stop)
            for level in range(n_levels):
                for lane in range(LANES):
                    tile[_SCORE, 0, lane] = scores[min(start + lane, stop - 1), feature, level]
                value = _solve_tile(tile, _DRAW_TOLERANCE if is_draw else _TOLERANCE)
                if is_draw and feature + 1 < n_features:
                    _condition(tile, value)
                store(tile, (_SCORE, 0), value)
                for row in range(start, min(start + LANES, stop)):
                    out[row, feature, level] = tile[_SCORE, 0, row - start]


def mixture_quantiles(weights: Array, means: Array, deviations: Array, scores: Array, *, is_draw: bool) -> Array:
    """The values [M, F, Q] that have as much probability below them as a standard Gaussian's `scores` of that shape.

    `weights` is [M, C], and the moments are [M or 1, C, F]. In a draw, where Q is 1, each feature's mixture is
    conditioned on the values before it.
    """
    result, n_states, scores = np.empty(scores.shape), weights.shape[1], np.ascontiguousarray(scores)
    mixtures = tuple(map(np.ascontiguousarray, (weights[..., None], means, deviations)))

    def solve(first: int, stop: int) -> None:
        _solve(first, stop, mixtures, scores, is_draw, np.empty((_SCORE + 1, n_states, LANES)), result)

    if result.size:
        in_parallel(row_bounds(len(result), _WORK_PER_STATE * n_states * result[0].size), solve)
    return result
