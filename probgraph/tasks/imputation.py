"""Filling missing values: the model's smoothed mean, corrected by what neighbours saw at the same step.

The model cannot use same-step neighbours and stay a density. Here a regression adds them. It learns from the
graph itself, by hiding values that are known and predicting them as if they were missing.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from probgraph._core.tensors import is_observed
from probgraph.emissions.tracked import Tracked
from probgraph.inference.predictive import MixtureRows
from probgraph.inference.preprocessor import PreparedGraph
from probgraph.inference.stack import Stack
from probgraph.preprocessing.aggregation import Neighbours
from probgraph.preprocessing.moving_averages import decayed_averages, steps_since

_HIDDEN_RUNS = {1: 0.08, 4: 0.03, 24: 0.03}  # length of a run of steps: share of the values hidden in such runs
_EXAMPLES = 20_000  # per feature; a smaller graph is hidden several times over
_MOST_ROUNDS = 6
_FEWEST_EXAMPLES = 100  # for one regression; with fewer, the smoothed mean stands
_DECAYS = (0, 0.7, 0.95)


def _best_guess(smoothed: MixtureRows, x: Tensor) -> Tensor:
    """[M, F]: the mean given the observed features, or the likeliest category."""
    family, parameters, weights, inputs, _ = smoothed
    if not family.unordered:
        return smoothed.average(family.conditional_mean(parameters, x, **inputs))
    likeliest = smoothed.category_probabilities(weights[..., None].expand(-1, -1, x.shape[1])).argmax(2)
    return family.categories(parameters).T.gather(0, likeliest)


def _smoothed_mean(stack: Stack, graph: PreparedGraph, x: Tensor) -> Tensor:
    batch = stack.batch([graph._replace(x=x)])
    (mixture,) = stack.mixtures(batch, stack.smooth(batch))
    return mixture.map(_best_guess, x)


def _both_sides(values: Tensor) -> tuple[Tensor, Tensor]:
    """Interpolations [T, N, F, decays] between averages of earlier and later values; the steps to the nearest."""

    def from_before(series: Tensor) -> tuple[Tensor, Tensor]:
        seen = is_observed(series)
        averages, counts = decayed_averages(series, seen, _DECAYS)
        closeness = (counts > 0) / (steps_since(seen) + 1)
        return averages[:-1].mT, closeness[:-1, ..., None]

    earlier, near_earlier = from_before(values)
    later, near_later = (rows.flip(0) for rows in from_before(values.flip(0)))
    share = (near_later / (near_earlier + near_later)).nan_to_num(0).to(values.dtype)
    return torch.lerp(earlier, later, share), 1 / torch.maximum(near_earlier, near_later)[..., 0]


def _clues(z: Tensor, estimate: Tensor, neighbours: Neighbours) -> tuple[Tensor, Tensor]:
    """Regressors [T, N, F, P] for the missing entries of `z`, and the kind of gap that each lies in."""
    own, distance = _both_sides(z)
    around = neighbours.mean(z)
    alone = around.isnan()
    # Those further off count too, but never a node's own value coming back.
    wider = neighbours.mean(torch.where(is_observed(z), around, torch.nan))
    surprise = neighbours.mean(z - own[..., 0])
    everyone = z.nanmean(1, keepdim=True).expand_as(z)
    offset, _ = _both_sides(z - around)
    plain = torch.stack([torch.ones_like(z), estimate, around, wider, surprise, everyone], 3)
    remoteness = (distance > 1).long() + (distance > 3) + distance.isinf()
    kind = 2 * remoteness + alone
    return torch.cat([plain, own, offset], 3).nan_to_num_(0), kind


def _hiding(x: Tensor, rng: np.random.Generator) -> Tensor:
    """[T, N, F]: which observed values to hide, in runs of several lengths."""
    hidden = np.zeros(x.shape, bool)
    for length, share in _HIDDEN_RUNS.items():
        runs = rng.random((len(x) // length + 2, x.shape[1], x.shape[2] if length == 1 else 1)) < share
        hidden |= runs.repeat(length, 0)[rng.integers(length) :][: len(x)]
    # Dealt out by the nodes' values, so that their order does not matter.
    ranks = x.nansum((0, 2)).argsort().argsort()
    return torch.from_numpy(hidden).to(x.device)[:, ranks] & (is_observed(x))


class _Examples(NamedTuple):
    """Entries of one feature, in each node's standard deviations."""

    clues: Tensor  # [M, P]
    kinds: Tensor  # [M]: of gap
    estimates: Tensor  # [M]: the smoothed mean
    truths: Tensor  # [M]; NaN where really missing


def _regressed(gaps: _Examples, known: _Examples) -> Tensor:
    """[M]: the estimates of `gaps`, corrected by a regression per kind of gap on the `known` examples."""
    estimates = gaps.estimates.clone()
    for kind in gaps.kinds.unique():
        rows = known.kinds == kind
        if rows.sum() < _FEWEST_EXAMPLES:  # borrow from the other kinds that have as many neighbours: none, or some
            rows = known.kinds % 2 == kind % 2
        if rows.sum() >= _FEWEST_EXAMPLES:
            design, errors = known.clues[rows], (known.truths - known.estimates)[rows]
            gram = design.T @ design
            gram.diagonal().add_(10 * errors.square().mean() + 1e-9)  # a ridge towards no correction
            estimates[gaps.kinds == kind] += gaps.clues[gaps.kinds == kind] @ torch.linalg.solve(
                gram, design.T @ errors
            )
    return estimates


def _corrected(x: Tensor, smoothed_mean: Callable[[Tensor], Tensor], neighbours: Neighbours) -> Tensor:
    """[T, N, F], whose entries are estimates where `x` is NaN."""
    centre = x.nanmean(0)
    centre = torch.where(centre.isnan(), x.nanmean((0, 1)), centre).nan_to_num(0)
    spread = (x - centre).square().nanmean(0).sqrt()
    spread = torch.where(spread > 0, spread, spread.nanmedian(0).values.nan_to_num(1).clamp(min=1e-12))

    def examples(visible: Tensor, wanted: Tensor) -> list[_Examples]:
        """For each feature, the `wanted` entries as they look from the `visible` values."""
        estimate = (smoothed_mean(visible) - centre) / spread
        arrays = *_clues((visible - centre) / spread, estimate, neighbours), estimate, (x - centre) / spread
        features, steps, nodes = wanted.permute(2, 0, 1).nonzero(as_tuple=True)
        sizes = wanted.sum((0, 1)).tolist()
        columns = (array[steps, nodes, features].split(sizes) for array in arrays)
        return [_Examples(*parts) for parts in zip(*columns, strict=True)]

    rng, missing = np.random.default_rng(0), x.isnan()
    per_round = sum(_HIDDEN_RUNS.values()) * int((~missing).sum()) / x.shape[2]
    masks = (_hiding(x, rng) for _ in range(min(_MOST_ROUNDS, 1 + int(_EXAMPLES / (per_round + 1)))))
    rounds = [examples(x.masked_fill(hidden, torch.nan), hidden) for hidden in masks]
    filled = x.clone()
    for feature, gaps in enumerate(examples(x, missing)):
        known = _Examples(*map(torch.cat, zip(*(by_feature[feature] for by_feature in rounds), strict=True)))
        filled[..., feature][missing[..., feature]] = _regressed(gaps, known)
    return torch.addcmul(centre, filled, spread)


def impute(stack: Stack, graph: PreparedGraph) -> Tensor:
    """[T, N, F] in the user's units; only the entries where `graph.x` is NaN mean anything."""
    family, x = stack.preprocessor.family, graph.x
    if family.unordered:
        return _smoothed_mean(stack, graph, x)
    filled = _corrected(x, partial(_smoothed_mean, stack, graph), graph.neighbours)
    if not family.standardised and not isinstance(
        family, Tracked
    ):  # counts and the like have bounds, which a regression does not know
        support = torch.cat([x, _smoothed_mean(stack, graph, x)]).flatten(0, 1)
        filled = filled.clamp(support.nan_to_num(torch.inf).amin(0), support.nan_to_num(-torch.inf).amax(0))
    floors, _ = stack.preprocessor.floors(graph, None)
    return graph.in_user_units(filled if floors is None else filled.maximum(floors[-1]))
