"""A sparse Gaussian model of all series at once, and its mean given the observed values.

The series are put in an order. Each is a regression on its own past, and on the present and past of a few *partners*
that come before it. That is a vector autoregression whose innovations have a sparse inverse covariance.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from probgraph._core.typing import Array
from probgraph.kernels.cpu.compiling import entry, inner
from probgraph.kernels.cpu.systems import solve_ridged

_PARTNERS = 12
_OWN_LAGS, _PARTNER_LAGS = (1, 2, 3, 4), (0, 1, 2)
_FREE_STEPS = max(_OWN_LAGS)  # the first steps have no past to be regressed on
_EM_ROUNDS, _PRIOR_ROUNDS = 2, 3
_MOST_ITERATIONS = 100
_MEAN_TOLERANCE, _DRAW_TOLERANCE = 3e-3, 3e-2  # of a value's distance from its mean given all others, in deviations
_LEAST_VARIANCE = 1e-4
_VALUES_AT_ONCE = 1 << 18
_PULL = 1e-3  # the precision of a prior at 0, which keeps a long gap from exploding


def likeness(z: Array, linked: Array) -> Array:
    """[S, S]: how alike the series `z` [S, T] are in values and in changes, less what chance gives unlinked ones."""
    result = np.zeros((len(z), len(z)), np.float32)
    for values in (z, np.diff(z)):
        seen, values = (~np.isnan(values)).astype(np.float32), np.nan_to_num(values)
        counts, squares = seen @ seen.T, np.square(values) @ seen.T
        correlation = np.abs(values @ values.T) / np.sqrt(squares * squares.T + 1e-12)
        chance = np.sqrt(math.log(len(z)) / (counts + 1))
        result += (correlation * counts / (counts + 10) - chance * ~linked) / 2
    np.fill_diagonal(result, -np.inf)
    return result


def likest(alike: Array, count: int) -> tuple[Array, Array]:
    """[S, count]: the columns of each row's greatest entries, and those entries, or 0 if they are not positive."""
    columns, scores = np.zeros((len(alike), count), int), np.zeros((len(alike), count), alike.dtype)
    rest, rows = alike.clip(min=np.finfo(alike.dtype).min), np.arange(len(alike))
    for rank in range(min(count, len(alike))):  # so few passes take far less time than a sort
        columns[:, rank] = best = rest.argmax(1)
        scores[:, rank], rest[rows, best] = rest[rows, best].clip(min=0), -np.inf
    return columns, scores


class Terms(NamedTuple):
    """Each series' P regressors."""

    sources: Array  # [S, P]: the series that each is read from
    lags: Array  # [P]
    used: Array  # [S, P] booleans

    @classmethod
    def on(cls, sources: Array, scores: Array, lags: Sequence[int]) -> "Terms":
        """Each of `sources` [S, K] whose score is positive, at each of the lags."""
        return cls(sources.repeat(len(lags), 1), np.tile(lags, sources.shape[1]), scores.repeat(len(lags), 1) > 0)


class Field(NamedTuple):
    """z[s, t] = the sum of slopes * z[sources, t - lags], plus noise, after a few free steps."""

    terms: Terms
    slopes: Array  # [S, P]
    variances: Array  # [S]

    def gradient(self, z: Array, noise: Array | None = None) -> Array:
        """[S, T]: of minus the log-density of `z`, with `noise` deviations added to each innovation."""
        result = np.zeros_like(z)
        errors = np.zeros_like(z) if noise is None else noise * np.sqrt(self.variances)[:, None]
        _add_gradient(z, self.terms.sources, self.terms.lags, self.slopes, self.variances, errors, result)
        return result

    def errors(self, z: Array) -> Array:
        """[S, T]: what the regressions leave of `z`."""
        errors = np.zeros_like(z)
        _add_gradient(z, self.terms.sources, self.terms.lags, self.slopes, self.variances, errors, np.zeros_like(z))
        return errors

    @property
    def precisions(self) -> Array:
        """[S]: of one value given all the others."""
        shares = np.square(self.slopes) / self.variances[:, None]
        total = 1 / self.variances + np.bincount(self.terms.sources.ravel(), shares.ravel(), len(shares))
        return total.astype(np.float32)

    def completed(self, start: Array, missing: Array, noise: Array | None = None) -> Array:
        """The mean of the `missing` values given the rest, by conjugate gradients; with `noise`, a draw instead."""
        z, inverse = start.copy(), missing / self.precisions[:, None]
        residual = -self.gradient(z, noise) - _PULL * z
        direction = residual * inverse
        size = np.vdot(residual, direction)
        least_size = (_MEAN_TOLERANCE if noise is None else _DRAW_TOLERANCE) ** 2 * np.count_nonzero(missing)
        for _ in range(_MOST_ITERATIONS):
            if size <= least_size:
                break
            change = self.gradient(direction) + _PULL * direction
            length = size / np.vdot(direction, change)
            z += length * direction
            residual -= length * change
            scaled, earlier = residual * inverse, size
            size = np.vdot(residual, scaled)
            direction = scaled + size / earlier * direction
        return z


@inner
def _add(total: Array, factor: float, values: Array) -> None:
    """As far as both go."""
    if factor != 0:
        for step in range(min(len(total), len(values))):
            total[step] += factor * values[step]


@entry
def _add_gradient(
    z: Array, sources: Array, lags: Array, slopes: Array, variances: Array, errors: Array, result: Array
) -> None:
    """The regressions' errors are added to `errors`, and the gradient of half their weighted squares to `result`."""
    for series in range(len(z)):
        own, precision = errors[series], 1 / variances[series]
        _add(own, np.float32(1), z[series])
        for term, lag in enumerate(lags):
            _add(own[lag:], -slopes[series, term], z[sources[series, term]])
        own[:_FREE_STEPS] = 0
        _add(result[series], np.float32(precision), own)
        for term, lag in enumerate(lags):
            _add(result[sources[series, term]], np.float32(-slopes[series, term] * precision), own[lag:])


def regress(z: Array, seen: Array, terms: Terms) -> Field:
    """Each series of `z` [S, T] on its terms, at the steps `seen`.

    The slopes of one term have a Gaussian prior that all series share, fitted by EM, so short series borrow strength.
    """
    n_terms, longest, seen = len(terms.lags), terms.lags.max(), seen & (np.arange(z.shape[1]) >= _FREE_STEPS)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(z, ((0, 0), (longest, 0))), z.shape[1], 1)
    starts, moments = longest - np.append(terms.lags, 0), np.empty((len(z), n_terms + 1, n_terms + 1))
    sources = np.column_stack([terms.sources, np.arange(len(z))])
    size = max(1, _VALUES_AT_ONCE // (sources.shape[1] * z.shape[1]))
    for rows in (slice(start, start + size) for start in range(0, len(z), size)):
        design = windows[sources[rows], starts]
        design *= seen[rows, None].astype(design.dtype)
        moments[rows] = design @ design.mT
    gram = moments[:, :-1, :-1] * (terms.used[:, None] & terms.used[..., None])
    cross, squares, counts = moments[:, :-1, -1] * terms.used, moments[:, -1, -1], seen.sum(1)

    n_users = terms.used.sum(0)
    centre, spread, variances = np.zeros(n_terms), np.full(n_terms, 0.1), np.full(len(z), 0.3)
    for _ in range(_PRIOR_ROUNDS):
        ridge = variances[:, None] / spread
        slopes, inverse = solve_ridged(gram, ridge, cross + ridge * centre)
        slopes, doubts = slopes * terms.used, inverse * variances[:, None]
        # The expected squared errors, where the normal equations have taken the place of `gram`.
        errors = squares + (slopes * (ridge * (centre - slopes) - cross) + variances[:, None] - ridge * doubts).sum(1)
        variances = ((errors + errors.sum() / (counts.sum() + 1)) / (counts + 1)).clip(min=_LEAST_VARIANCE)
        centre = slopes.sum(0) / (n_users + 1)
        distances = np.square(slopes - centre) + doubts
        spread = ((distances * terms.used).sum(0) + 0.01) / (n_users + 1)
    return Field(terms, slopes.astype(np.float32), variances.astype(np.float32))


def fit_field(z: Array, start: Array, alike: Array, seasons: Sequence[int]) -> tuple[Field, Array]:
    """By stochastic EM, from the guess `start` of the gaps in `z` [S, T]. Also the mean given the observed values."""
    missing, own = np.isnan(z), np.arange(len(z))[:, None]
    partners, scores = likest(np.where(np.tri(len(z), k=-1, dtype=bool), alike, 0), min(_PARTNERS, len(z)))
    own_lags = sorted({*_OWN_LAGS, *(season + shift for season in seasons for shift in (-1, 0, 1))})
    partner_lags = sorted({*_PARTNER_LAGS, *seasons[:1]})
    parts = Terms.on(own, np.ones(own.shape), own_lags), Terms.on(partners, scores, partner_lags)
    terms = Terms(*map(np.hstack, zip(*parts, strict=True)))
    noise, drawn = np.random.default_rng(0).standard_normal(z.shape, np.float32), start
    field = regress(drawn, ~missing, terms)
    for _ in range(_EM_ROUNDS):
        drawn = field.completed(drawn, missing, noise)
        field = regress(drawn, ~missing, terms)
    return field, field.completed(start, missing)
