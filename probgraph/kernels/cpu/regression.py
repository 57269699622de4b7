"""Per-state linear regressions on the CPU, in the kernels' layout: their densities and their moments.

`columns` is [features, rows, K, LANES]: regressors and then the value, all over the stretch. The first regressor is 0
exactly where the value is missing, and then so are the others. `table[feature, state]` is K weights and a peak, and
the log-density is peak - (weights . columns)**2.

`widths` [features, rows, LANES] is empty, unless each value is known only to lie in an interval of that width, which
ends at the last column.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from probgraph._core.memory import aligned_empty, allocate
from probgraph._core.threads import in_parallel, row_bounds
from probgraph._core.typing import Array
from probgraph.kernels.contract import LANES
from probgraph.kernels.cpu.compiling import entry, inner
from probgraph.kernels.cpu.products import add_pairs, add_symmetric_pairs, flush, mix, padded, pair_sums
from probgraph.kernels.cpu.simd import (
    FLUSH_SUBNORMALS,
    equal,
    exp,
    full,
    less,
    load,
    log,
    maximum,
    mills_ratio,
    store,
    swap_subnormal_mode,
    where,
)

_CHUNK = 8  # rows that stay in the first-level cache
_CHUNKS_PER_FLUSH = 64  # how long sums stay in the working dtype before they move to float64
_ROUNDINGS = 16  # about the most that summing takes from an eigenvalue of the regressors' correlations, in epsilons
_MOST_SIGNAL = 200  # a regressor's squares over the errors'; beyond it, the regression needs the digits of float64
_LOG_PEAK = -math.log(2 * math.pi) / 2
_FIRST, _SECOND, _LOG_DENSITY = range(3)  # in `Regression.errors`


class Regression(NamedTuple):
    """One feature, with one thread's scratch memory."""

    columns: Array  # [rows, K, LANES]
    widths: Array  # [rows or 0, LANES]
    weights: Array  # [1, K, states]: times the columns, a value's distance from the mean, in deviations
    peaks: Array  # [states]
    narrow: float  # an interval below this width is integrated by a series, as a difference would lose more digits
    errors: Array  # [_CHUNK, 3, states, LANES]: the expected distance and its square, and the log-density


@inner
def _interval(upper: Any, width: Any, narrow: float, errors: Array, state: int) -> None:
    """Write the `errors` of a standard Gaussian in an interval, which ends at `upper`."""
    middle = upper - width * 0.5
    # Mirrored into the upper tail, and measured by the density at the nearer end, so that nothing underflows.
    near = maximum(upper - width, 0 - upper)
    far, has_zero = near + width, less(near, 0)
    log_near = near * near * -0.5 + _LOG_PEAK
    fall = exp((near + width * 0.5) * (0 - width))
    unit = where(has_zero, exp(log_near), 1)
    beyond_near, beyond_far = mills_ratio(maximum(near, 0 - near)), mills_ratio(far) * fall
    mass = where(has_zero, 1 - unit * (beyond_near + beyond_far), beyond_near - beyond_far)
    edge = unit / mass
    first, second = edge * (1 - fall), edge * (near - far * fall) + 1

    # The series around the middle, to second order in the width.
    is_narrow = less(width * maximum(far, 1), narrow)
    square, spread = middle * middle, width * width * (1 / 12)
    mass = where(is_narrow, width * (1 + (square - 1) * spread * 0.5), mass)
    log_unit = where(is_narrow, square * -0.5 + _LOG_PEAK, where(has_zero, full(errors, 0), log_near))
    store(errors, (_FIRST, state), where(is_narrow, middle * (1 - spread), where(less(middle, 0), 0 - first, first)))
    store(errors, (_SECOND, state), where(is_narrow, square + spread * (1 - 2 * square), second))
    store(errors, (_LOG_DENSITY, state), log(mass) + log_unit)


@inner
def _fill_errors(regression: Regression, start: int) -> int:
    """For the chunk of rows from `start`, whose length it returns."""
    columns, widths, weights, peaks, narrow, all_errors = regression
    n_steps = _CHUNK if start + _CHUNK < len(columns) else len(columns) - start
    for step in range(n_steps):
        errors = all_errors[step]
        mix(weights, None, 0, columns, start + step, columns.shape[1], errors, _FIRST)
        for state in range(len(peaks)):
            distance = load(errors, (_FIRST, state))
            if len(widths):
                width = load(widths, (start + step,)) * weights[0, columns.shape[1] - 1, state]
                _interval(distance, width, narrow, errors, state)
            else:
                store(errors, (_SECOND, state), distance * distance)
                store(errors, (_LOG_DENSITY, state), distance * distance * -0.5 + peaks[state])
    return n_steps


@entry
def _add_log_densities(regression: Regression, earlier: Array, stride: int, out: Array) -> None:
    """Add to `earlier`, which has one entry for all states if `stride` is 0."""
    mode = swap_subnormal_mode(FLUSH_SUBNORMALS)
    for start in range(0, len(out), _CHUNK):
        for step in range(_fill_errors(regression, start)):
            row = start + step
            missing = equal(load(regression.columns, (row, 0)), 0)
            for state in range(out.shape[1]):
                total, term = load(earlier, (row, state * stride)), load(regression.errors, (step, _LOG_DENSITY, state))
                store(out, (row, state), where(missing, total, total + term))
    swap_subnormal_mode(mode)


@entry
def _add_moments(
    regression: Regression, smoothed: Array, shares: Array, pulls: Array, partial: Any, totals: Any
) -> None:
    """`partial` and `totals` each hold three sums, with the states last.

    They are of the regressors' products, of each regressor times the distance, and of 1 and the squared distance.
    `shares` and `pulls` are scratch memory, for a chunk's weights and weighted distances.
    """
    mode = swap_subnormal_mode(FLUSH_SUBNORMALS)
    n_rows, n_states, _ = smoothed.shape
    gram, cross, scalars = partial
    n_regressors, errors = len(gram), regression.errors
    for start in range(0, n_rows, _CHUNK):
        n_steps, chunk = _fill_errors(regression, start), regression.columns[start:]
        for state in range(n_states):
            mass, squares = load(scalars, (0, 0, state)), load(scalars, (0, 1, state))
            for step in range(n_steps):
                missing = equal(load(chunk, (step, 0)), 0)
                share = where(missing, full(shares, 0), load(smoothed, (start + step, state)))
                store(shares, (step, state), share)
                store(pulls, (step, state), share * load(errors, (step, _FIRST, state)))
                mass, squares = mass + share, squares + share * load(errors, (step, _SECOND, state))
            store(scalars, (0, 0, state), mass)
            store(scalars, (0, 1, state), squares)
        add_pairs(cross, None, chunk, pulls, n_steps, n_regressors, n_states)
        add_symmetric_pairs(gram, chunk, chunk, shares, n_steps, n_regressors, n_states)
        if (start // _CHUNK + 1) % _CHUNKS_PER_FLUSH == 0 or start + n_steps == n_rows:
            for index in range(3):
                flush(partial[index], totals[index], totals[index].shape[1], n_states)
    swap_subnormal_mode(mode)


def _regressions(columns: Tensor, widths: Tensor, table: Tensor, rows: slice) -> list[Regression]:
    """Of each feature, on those rows."""
    values, intervals, dtype = columns.numpy()[:, rows], widths.numpy()[:, rows], columns.numpy().dtype
    weights = padded(table.numpy()[..., :-1].swapaxes(1, 2) * -math.sqrt(2), dtype)
    peaks = np.ascontiguousarray(table.numpy()[..., -1], dtype)
    narrow, no_widths = 2 * float(np.finfo(dtype).eps) ** 0.2, np.empty((0, LANES), dtype)
    errors = aligned_empty((_CHUNK, 3, table.shape[1], LANES), dtype)
    return [
        Regression(own, intervals[f] if len(intervals) else no_widths, weights[f, None], peaks[f], narrow, errors)
        for f, own in enumerate(values)
    ]


def log_densities(columns: Tensor, widths: Tensor, table: Tensor, offset: Tensor) -> Tensor:
    """[rows, states, LANES]: `offset` [rows, LANES], plus the log-density of each observed feature."""
    result = allocate((len(offset), table.shape[1], LANES), columns.dtype, columns.device)

    def run(first: int, stop: int) -> None:
        earlier, stride, out = offset.numpy()[first:stop, None], 0, result.numpy()[first:stop]
        for regression in _regressions(columns, widths, table, slice(first, stop)):
            _add_log_densities(regression, earlier, stride, out)
            earlier, stride = out, 1

    in_parallel(row_bounds(len(offset), table.numel()), run)
    return result


def moments(columns: Tensor, widths: Tensor, table: Tensor, smoothed: Tensor) -> tuple[Tensor, Tensor]:
    """Sums weighted by `smoothed` [rows, states, LANES]: the mass [states, features], and [states, features, K, K].

    The second holds the expected products of the regressors and then of the value's distance from the state's mean, in
    deviations. docs/maths.md says why that and the raised diagonal make float32 safe.
    """
    (n_features, n_rows, width, _), n_states, dtype = columns.shape, smoothed.shape[1], columns.numpy().dtype
    shapes = (width - 1, width - 1, n_states), (1, width - 1, n_states), (1, 2, n_states)

    def run(first: int, stop: int) -> list[Array]:
        partial = pair_sums(*shapes[0], dtype), pair_sums(*shapes[1], dtype), np.zeros((*shapes[2], LANES), dtype)
        totals = [np.zeros((n_features, *shape)) for shape in shapes]
        scratch = [aligned_empty((_CHUNK, n_states, LANES), dtype) for _ in range(2)]
        for regression, *own in zip(_regressions(columns, widths, table, slice(first, stop)), *totals, strict=True):
            _add_moments(regression, smoothed.numpy()[first:stop], *scratch, partial, tuple(own))
        return totals

    per_thread = in_parallel(row_bounds(n_rows, n_features * n_states * width**2 // 2), run)
    gram, cross, scalars = (np.sum(parts, 0).transpose(3, 0, 1, 2) for parts in zip(*per_thread, strict=True))
    mass, variance = scalars[:, :, 0, 0], 0.5 / table.numpy()[..., width - 1].T ** 2
    signal, noise = gram.diagonal(0, 2, 3).sum(0).max(1), (mass * variance).sum(0)
    if dtype == np.float32 and np.any(signal > _MOST_SIGNAL * noise):
        return moments(columns.double(), widths.double(), table, smoothed.double())
    lower = np.zeros((n_states, n_features, width, width))
    lower[..., :-1, :-1] = gram * (1 + _ROUNDINGS * float(np.finfo(dtype).eps) * np.eye(width - 1))
    lower[..., -1, :-1], lower[..., -1, -1] = cross[:, :, 0], scalars[:, :, 0, 1]
    return torch.from_numpy(mass), torch.from_numpy(np.tril(lower) + np.tril(lower, -1).swapaxes(2, 3))
