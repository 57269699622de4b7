"""All that hints at a missing value: the Gaussian field's mean, and rival estimates that it cannot express."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from probgraph._core.threads import in_parallel, map_in_threads, row_bounds
from probgraph._core.typing import Array
from probgraph.kernels.cpu.compiling import entry
from probgraph.kernels.cpu.simd import FLUSH_SUBNORMALS, swap_subnormal_mode
from probgraph.tasks.gaps.field import Terms, fit_field, likeness, likest, regress

_CLOSEST, _NAMED = 10, 5  # how many of the likest series inform a clue, and how many are clues themselves
_DECAYS = (0.5, 0.85, 0.95, 0.99)
_AGREEMENT_DECAY = 0.9
_PRIOR_WEIGHT = 0.05  # of a series' own mean, among the values nearby
_OWN_SHIFTS, _OTHERS_SHIFTS = (-10, -4, -2, -1, 1, 2, 4, 10), (-2, -1, 1, 2)
_FARTHEST = 1000  # steps; a value further off is as good as none


class Evidence(NamedTuple):
    """What is known of S series over T steps. Values are standardised, and NaN where unknown."""

    z: Array  # [S, T]
    guesses: Sequence[Array]  # each [S, T]: the hidden Markov model's, and the mean of the graph's neighbours
    linked: Array  # [S, S] booleans
    features: Array  # [S]: the number of each series' feature
    traits: Array  # [S, K]
    seasons: Sequence[int]  # the periods at which steps repeat
    phases: Array  # [2, T]: each step's place in a short and a long season


class Clues(NamedTuple):
    """For M entries."""

    estimate: Array  # [M]: the field's mean
    scale: Array  # [M]: a rough size of its error
    rivals: Array  # [M, R]: other estimates, as distances from it in that scale
    setting: Array  # [M, K]: what may say which of them to trust


class _Sides:
    """Each entry's nearest observed steps, before and after it."""

    def __init__(self, seen: Array) -> None:
        steps = np.arange(seen.shape[1], dtype=np.int32)
        before = np.maximum.accumulate(np.where(seen, steps, -1), 1)
        after = np.minimum.accumulate(np.where(seen, steps, len(steps))[:, ::-1], 1)[:, ::-1]
        has_before, has_after = before >= 0, after < len(steps)
        self.since = np.where(has_before, steps - before, _FARTHEST).clip(max=_FARTHEST).astype(np.float32)
        self.until = np.where(has_after, after - steps, _FARTHEST).clip(max=_FARTHEST).astype(np.float32)
        rows = len(steps) * np.arange(len(seen))[:, None]
        self._before = rows + np.where(has_before, before, after).clip(max=len(steps) - 1)
        self._after = rows + np.where(has_after, after, before).clip(min=0)
        self._share = self.since / (self.since + self.until).clip(min=1)

    def ends(self, values: Array) -> tuple[Array, Array]:
        return values.take(self._before), values.take(self._after)

    def interpolated(self, values: Array) -> Array:
        earlier, later = self.ends(values)
        return earlier + self._share * (later - earlier)


@entry
def _write_nearby_means(values: Array, decay: float, earlier: Array, out: Array) -> None:
    """`earlier` [T, 2] is scratch memory."""
    mode = swap_subnormal_mode(FLUSH_SUBNORMALS)  # a long gap decays into subnormal numbers, which are slow
    for series, own in enumerate(values):
        total = weight = whole = count = 0.0
        for step, value in enumerate(own):
            term, seen = (0.0, 0.0) if math.isnan(value) else (value, 1.0)
            total, weight, whole, count = decay * total + term, decay * weight + seen, whole + term, count + seen
            earlier[step, 0], earlier[step, 1] = total, weight
        prior, total, weight = _PRIOR_WEIGHT * whole / (count + 1e-6), 0.0, 0.0
        for step in range(len(own) - 1, -1, -1):
            term, seen = (0.0, 0.0) if math.isnan(own[step]) else (own[step], 1.0)
            total, weight = decay * total + term, decay * weight + seen
            out[series, step] = (earlier[step, 0] + total + prior) / (earlier[step, 1] + weight + _PRIOR_WEIGHT)
    swap_subnormal_mode(mode)


def _nearby_mean(values: Array, decay: float) -> Array:
    """[S, T]: of the values on both sides, weighted by `decay` per step. It is the series' own mean far from any."""
    values, result = np.ascontiguousarray(values, np.float32), np.empty(values.shape, np.float32)

    def run(first: int, stop: int) -> None:
        _write_nearby_means(values[first:stop], decay, np.empty((values.shape[1], 2)), result[first:stop])

    in_parallel(row_bounds(len(values), values.shape[1]), run)
    return result


def _shifted(values: Array, shift: int) -> Array:
    """[S, T]: the values that many steps earlier, or else the first or last."""
    return values.take(np.arange(values.shape[1]) - shift, 1, mode="clip")


def _group_mean(values: Array, groups: Array) -> Array:
    """[S, T]: of each row's values in the same group [T] of columns, shrunk towards 0."""
    cells = (groups.max() + 1) * np.arange(len(values))[:, None] + groups
    sums, counts = (np.bincount(cells.ravel(), terms.ravel()) for terms in (np.nan_to_num(values), ~np.isnan(values)))
    return (sums / (counts + 1)).astype(np.float32)[cells]


def _by_recent_agreement(z: Array, mean: Array, closest: Array, scores: Array, sides: _Sides) -> list[Array]:
    """Two means of the `closest` series, weighted by how well each has followed `z` around that step.

    The first adds each one's usual distance from `z` there. Then come the total weight, and the variance among them.
    """
    total, plain, shifted, squares = np.zeros((4, *z.shape))
    for other, score in zip(closest.T, scores.T, strict=True):
        distance = z - mean[other]
        usual = _nearby_mean(distance, _AGREEMENT_DECAY)
        unsteadiness = _nearby_mean(np.square(distance - usual), _AGREEMENT_DECAY) + 0.003
        weight = (score[:, None] > 0) * np.where(np.isnan(z[other]), 0.3, 1) / np.square(unsteadiness)
        estimate = mean[other] + np.nan_to_num(usual + sides.interpolated(distance)) / 2
        total += weight
        plain += weight * mean[other]
        shifted += weight * estimate
        squares += weight * np.square(estimate)
    total += 1e-3
    return [shifted / total, plain / total, total, squares / total - np.square(shifted / total)]


def gather_clues(evidence: Evidence, wanted: Array) -> Clues:
    """For the `wanted` entries [S, T], in their order in memory. Those are missing in `evidence`."""
    z, seen = evidence.z, ~np.isnan(evidence.z)
    sides, alike = _Sides(seen), likeness(z, evidence.linked)
    line = np.nan_to_num(sides.interpolated(z))
    # With time and the order of the series reversed, other regressions make other errors.
    both_ways = [(z, line, alike), (np.flip(z).copy(), np.flip(line).copy(), np.flip(alike))]
    (field, forwards), (_, backwards) = map_in_threads(lambda way: fit_field(*way, evidence.seasons), both_ways, 2)
    # Beyond a series' first or last value, only the field that runs out of it is of use.
    share = (1 + (sides.until == _FARTHEST).astype(np.float32) - (sides.since == _FARTHEST)) / 2
    mean = share * forwards + (1 - share) * np.flip(backwards)

    closest, scores = likest(alike, _CLOSEST)
    weights = np.zeros_like(alike)
    np.add.at(weights, (np.arange(len(z))[:, None], closest), scores**2)
    weights /= weights.sum(1, keepdims=True) + 1e-6
    around = weights @ mean
    regressed = mean - regress(mean, seen, Terms.on(closest, scores, (0, 1))).errors(mean)
    *agreed, agreement, disagreement = _by_recent_agreement(z, mean, closest, scores, sides)
    # How far each observed value is from what all the others make of it.
    surprise = np.where(seen, field.gradient(mean) / field.precisions[:, None], np.nan)
    distance = 2 / (1 / sides.since.clip(min=1) + 1 / sides.until.clip(min=1))  # as a random walk's variance grows
    unrest, deviation = _nearby_mean(np.abs(surprise), 0.9), field.precisions[:, None] ** -0.5
    scale = (unrest + 0.3 * deviation) * distance.clip(max=60) ** 0.3
    scale += 1 / seen.sum(1, keepdims=True).clip(min=1)  # a few values say little of their series' level

    def rivals() -> Iterator[Array]:
        yield from (*evidence.guesses, forwards, line, *sides.ends(z), _nearby_mean(z, 0.7), np.zeros_like(z), *agreed)
        for others in (around, regressed):
            yield from (others, others + sides.interpolated(z - others))
        yield from (regressed + end for end in sides.ends(z - regressed))
        yield from (regressed + _nearby_mean(z - regressed, decay) for decay in _DECAYS)
        for other, score in zip(closest.T[:_NAMED], scores.T, strict=False):
            values = np.where(score[:, None] > 0, mean[other], np.nan)
            yield from (values, values + sides.interpolated(z - values))
        yield from np.sort(mean[closest.T[:7]], 0)[[0, 2, 3, 4, 6]]  # the least, the middle three and the greatest
        yield from (_shifted(mean, shift) for shift in _OWN_SHIFTS)
        yield from (mean + _shifted(around, shift) - around for shift in _OTHERS_SHIFTS)
        yield from (mean + part for part in (*sides.ends(surprise), weights @ np.nan_to_num(surprise)))
        for phases in evidence.phases:
            profile = _group_mean(z, phases)
            yield from (profile, profile + sides.interpolated(z - profile), mean + _group_mean(surprise, phases))
        yield mean + _group_mean(surprise.T, evidence.features).T

    def setting() -> Iterator[Array]:
        yield from (mean, np.log1p(sides.since) / 2, np.log1p(sides.until) / 2, np.log(scale), np.log(deviation))
        yield np.log(_nearby_mean(np.abs(surprise), 0.5) / unrest.clip(min=1e-4) + 0.1)
        yield np.log(_nearby_mean(np.abs(z - regressed), 0.95) + 0.02)
        yield from (np.log(agreement), np.log(disagreement + 1e-3))
        yield np.log(weights @ np.square(mean - line) + 1e-3) / 2
        yield np.log(weights @ np.nan_to_num(np.abs(surprise) / deviation) + 0.1)
        yield from (weights @ seen, seen.mean(0), weights @ np.log1p(distance))
        yield from (*seen[closest.T[:3]], *scores.T[:3, :, None], *evidence.traits.T[..., None])

    entries = np.nonzero(wanted)

    def columns(arrays: Iterator[Array]) -> Array:
        return np.array([np.broadcast_to(array, z.shape)[entries] for array in arrays], np.float32).T

    estimate, scale_of_entries = mean[entries], scale[entries]
    estimates, circumstances = map_in_threads(columns, [rivals(), setting()], 2)
    distances = np.nan_to_num((estimates - estimate[:, None]) / scale_of_entries[:, None])
    return Clues(estimate, scale_of_entries, distances, circumstances)
