"""Learning how nodes move together, from the normal scores of one-step forecasts. The cost is linear in the nodes."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.data.labels import storable
from probgraph.emissions.base import log_terms
from probgraph.emissions.scores import interval_moments
from probgraph.inference.batch import TiledBatch
from probgraph.inference.carry import Carry
from probgraph.inference.chunking import ChunkedRunner
from probgraph.inference.dependence import Dependence
from probgraph.inference.predictive import MixtureRows

_VALUES = 200_000  # of the latest steps are read, within these limits:
_FEWEST_STEPS, _MOST_STEPS = 64, 2000
_LEAST_EVIDENCE = 8  # steps
_FURTHER_FACTORS = 7
_LONGEST_LOADING = 0.995
_EDGE = 1e-4  # the least probability of a tail, so that no one value counts for much


def _scores(predicted: MixtureRows, x: Tensor) -> Tensor:
    """[M, F, 2]: the expected normal score of each value given the earlier features, and what is unknown of it."""
    family, parameters, weights, inputs, _ = predicted
    shares = weights[..., None]
    if x.shape[1] > 1:
        earlier = torch.nn.functional.pad(log_terms(family, parameters, x, inputs)[..., :-1].cumsum(2), (1, 0))
        shares = (shares.log() + earlier).softmax(1)

    def score_of(values: Tensor) -> Tensor:
        below = (shares * family.conditional_cdf(parameters, values.nan_to_num(0), **inputs)).sum(1)
        return torch.special.ndtri(below.clamp_(_EDGE, 1 - _EDGE))

    upper = score_of(x)
    first, unknown = upper, torch.zeros_like(upper)
    if family.discrete:
        _, first, second = interval_moments(score_of(x - 1).minimum(upper - 1e-3), upper)
        unknown = second - first.square()
    return torch.stack([first, unknown], 2).masked_fill_(x.isnan()[..., None], torch.nan)


def _loadings(scores: Array, unknown: Array) -> Array:
    """[N, factors] from `scores` [T, N]: a common factor that matches the variance of the sum, then principal ones."""
    seen = ~np.isnan(scores)
    counts = seen.sum(0).clip(1)
    z = np.nan_to_num(scores - np.nansum(scores, 0) / counts)
    variances, hidden = np.square(z).sum(0) / counts, np.nansum(unknown, 0) / counts
    # Gaps and rounding both dilute a correlation, each by the share of the score that they leave.
    z /= np.sqrt(variances + hidden + 1e-9)
    shares = (seen.mean(0) * variances / (variances + hidden + 1e-9)).clip(1e-6)
    clarity = seen * shares / seen.mean(0).clip(1e-6)
    cross = (z * (z.sum(1, keepdims=True) - z)).sum(0)
    pairs = (clarity * (clarity.sum(1, keepdims=True) - clarity)).sum(0)
    loadings = np.zeros((z.shape[1], 1 + _FURTHER_FACTORS))
    noise = np.sqrt(2 * pairs.sum())  # of the sum of `cross`, between independent nodes
    if cross.sum() > 2 * noise > 0:
        mean = cross.sum() / pairs.sum()
        # Each node's own estimate counts for more, the more it was seen and the stronger the factor is.
        doubt = 4 * pairs.sum() / (shares.sum() * len(z)) * (1 / (mean * shares.sum()) + 1) / mean
        loadings[:, 0] = (cross + doubt * mean) / (pairs + doubt) / math.sqrt(mean)
    common = loadings[:, 0].clip(-_LONGEST_LOADING, _LONGEST_LOADING)
    factor = z @ common / (clarity @ common**2 + 1e-9)
    rest = (z - clarity * factor[:, None] * common) / np.sqrt(len(z))
    small = rest @ rest.T if len(rest) < rest.shape[1] else rest.T @ rest
    strengths, vectors = (part[..., ::-1][..., :_FURTHER_FACTORS] for part in np.linalg.eigh(small))
    vectors = rest.T @ vectors / np.sqrt(strengths.clip(1e-12)) if len(rest) < rest.shape[1] else vectors
    # Only what stands above Marchenko and Pastur's edge is more than noise.
    energy = np.square(rest).sum(0)
    level = np.square(energy).sum() / (energy.sum() + 1e-12)
    edge = 1.1 * level * (1 + np.sqrt(energy.sum() / (level + 1e-12) / len(rest))) ** 2
    further = vectors * np.sqrt((strengths - edge).clip(0)) / np.sqrt(shares.clip(0.25))[:, None]
    further *= np.sign(np.power(further, 3).sum(0))  # the sign of an eigenvector is arbitrary
    room = np.sqrt(_LONGEST_LOADING**2 - common**2) / (np.linalg.norm(further, axis=1) + 1e-12)
    loadings[:, 0], loadings[:, 1 : 1 + further.shape[1]] = common, further * room.clip(max=1)[:, None]
    return loadings


def learn_dependence(runner: ChunkedRunner, graphs: Sequence[TemporalGraph]) -> Dependence:
    """From the latest steps of those graphs that have the nodes of the last."""
    last, stack = graphs[-1], runner.stack
    n_steps = int(np.clip(_VALUES // last.x[0].size, _FEWEST_STEPS, _MOST_STEPS))
    none = Dependence(storable(last.nodes), torch.zeros(last.n_nodes, last.n_features, 0, dtype=torch.float64))
    if last.n_nodes < 2 or stack.preprocessor.family.unordered:
        return none

    def latest(batch: TiledBatch) -> tuple[Tensor, Carry]:
        (predicted,), _, carry = stack.one_step_predictive(batch)
        return predicted.select(lambda rows: rows[-n_steps:]).map(_scores, batch.graphs[0].x[-n_steps:]).cpu(), carry

    scores = torch.empty(0, last.n_nodes, last.n_features, 2)
    for graph in (graph for graph in reversed(graphs) if graph.nodes.equals(last.nodes)):
        own = scores[:0]
        try:
            for _, rows in runner.runs(graph if stack.preprocessor.regressors else graph[-n_steps:], latest):
                own = torch.cat([own, rows])[-n_steps:]
        except NotImplementedError:  # a family of the user's own, with no cdf
            return none
        if len(scores := torch.cat([own, scores])[-n_steps:]) == n_steps:
            break
    if len(scores) < _LEAST_EVIDENCE:
        return none
    loadings = np.stack([_loadings(*own) for own in scores.permute(2, 3, 0, 1).numpy()], 1)
    n_factors = np.flatnonzero(loadings.any((0, 1))).max(initial=-1) + 1
    return none._replace(loadings=torch.tensor(loadings[..., :n_factors]))
