"""Fitting the weights B of the rates by EM.

An edge stands for at least one event of a Poisson process. The E-step shares its expected count, rate / P(edge), among
the terms of its rate, and the M-step divides each term's count by its exposure. Three fits follow one another, each
the centre of the next one's Gamma prior: one weight per signal; that times a propensity for each end's state; and a
free weight for every pair of states. So a pair of states with few edges borrows from all that share either state.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probgraph._core.typing import Array
from probgraph.links.events import Step
from probgraph.links.model import Follower
from probgraph.links.rates import PairFeatures, block_rates, edge_probability, log_odds

# EM reads about this many edges. Of a larger graph it reads a random share of the steps, but not too few, and of
# those a random share of the edges, against as much of the exposure.
_MOST_EDGES = 100_000
_FEWEST_STEPS = 16

# The strengths of the three priors, in edges.
_SIGNAL_PRIOR = 1.0
_PROPENSITY_PRIOR = 1.5
_PAIR_PRIOR = 4.0
_MOST_PRIOR_SHARE = 0.05  # of the edges, that the first prior is worth over all signals
# The first fit costs little per iteration, and needs many, since signals are much alike.
_SIGNAL_ITERATIONS = 10


@dataclass(frozen=True)
class RateData:
    """All that the rates learn from."""

    edges: PairFeatures
    exposure: Array  # [M, C, C]
    directed: bool

    @classmethod
    def collect(
        cls, followed: Iterable[tuple[Follower, Step]], steps: Sequence[Step], rng: np.random.Generator
    ) -> "RateData":
        """`followed` gives each of `steps` in turn, with all that was known before it."""
        sizes = np.array([len(step.senders) for step in steps])
        n_read = max(_FEWEST_STEPS, _MOST_EDGES / sizes.sum() * len(steps))
        is_read = rng.permutation(len(steps)) < n_read
        is_read[[0, int(np.argmax(sizes > 0))]] = True  # the first step is where most nodes are new
        share, parts, exposure = min(1, _MOST_EDGES / sizes[is_read].sum()), [], np.zeros(())
        for follower, step in itertools.compress(followed, is_read):
            outlook, kept = follower.outlook(step.present), rng.random(len(step.senders)) < share
            parts.append(outlook.features(step.senders[kept], step.receivers[kept]))
            exposure = exposure + share * outlook.exposure()
        return cls(PairFeatures(*map(np.concatenate, zip(*parts, strict=True))), exposure, outlook.directed)

    def without_states(self) -> "RateData":
        one_state = np.ones((len(self.edges.signals), 1))
        edges = self.edges._replace(sender_states=one_state, receiver_states=one_state)
        return RateData(edges, self.exposure.sum((1, 2), keepdims=True), self.directed)

    def expectations(self, weights: Array) -> tuple[float, Array, Array]:
        """The E-step: the log-likelihood, and each weight's expected count and exposure."""
        log_likelihood, shares = -float(np.vdot(self.exposure, weights)), np.zeros((len(weights), weights[0].size))
        for signals, state_pairs in self.edges.blocks():
            rates = block_rates(signals, state_pairs, weights)
            log_likelihood += log_odds(rates).sum()
            shares += (signals / edge_probability(rates)[:, None]).T @ state_pairs
        counts, exposure = weights * shares.reshape(weights.shape), self.exposure
        if not self.directed:  # B[i, j] and B[j, i] are one parameter
            counts, exposure = (counts + counts.mT) / 2, (exposure + exposure.mT) / 2
        return float(log_likelihood), counts, exposure


class FittedRates(NamedTuple):
    weights: Array
    history: list[float]  # the objective per edge before each update
    stop_reason: str


def _log_gamma_prior(ratios: Array, strength: float) -> float:
    """Up to a constant, for ratios to the prior's mode."""
    return strength * float((np.log(ratios) - ratios + 1).sum())


def _iterate(update: Callable[[], float], n_edges: int, max_iter: int, tol: float) -> tuple[list[float], str]:
    """Call `update`, which returns the objective that it started from, until that stops rising."""
    history: list[float] = []
    while len(history) < max_iter:
        history.append(update() / n_edges)
        if tol > 0 and len(history) > 1 and history[-1] - history[-2] < tol:
            return history, "converged"
    return history, "max_iter"


def _fit_free(data: RateData, centre: Array, strength: float, max_iter: int, tol: float) -> FittedRates:
    """Every weight on its own, under a prior whose mode is `centre`."""
    weights = centre.copy()

    def update() -> float:
        log_likelihood, counts, exposure = data.expectations(weights)
        objective = log_likelihood + _log_gamma_prior(weights / centre, strength)
        weights[:] = (counts + strength) / (exposure + strength / centre)
        return objective

    return FittedRates(weights, *_iterate(update, len(data.edges.signals), max_iter, tol))


def _fit_propensities(data: RateData, per_signal: Array, max_iter: int, tol: float) -> Array:
    """[M, C, C]: `per_signal` [M, 1, 1], times a factor for the sender's state and one for the receiver's."""
    sending, receiving = np.ones_like(data.exposure[:, :, :1]), np.ones_like(data.exposure[:, :1])

    def update() -> float:
        weights = per_signal * sending * receiving
        log_likelihood, counts, exposure = data.expectations(weights)
        objective = log_likelihood + sum(_log_gamma_prior(side, _PROPENSITY_PRIOR) for side in (sending, receiving))
        for side, other_axis in ((sending, 2), (receiving, 1)):
            observed = counts.sum(other_axis, keepdims=True) + _PROPENSITY_PRIOR
            expected = (weights * exposure).sum(other_axis, keepdims=True) + _PROPENSITY_PRIOR * side
            side *= np.sqrt(observed / expected)  # both move at once, so each goes half the way
        return objective

    _iterate(update, len(data.edges.signals), max_iter, tol)
    return per_signal * sending * receiving


def fit_rates(data: RateData, max_iter: int, tol: float) -> FittedRates:
    """The last of the three fits; the first, if there is only one state."""
    n_signals, n_states, _ = data.exposure.shape
    equal_shares = np.full((n_signals, 1, 1), 1 / n_signals)
    strength = min(_SIGNAL_PRIOR, _MOST_PRIOR_SHARE * len(data.edges.signals) / n_signals)
    stateless = _fit_free(
        data.without_states(), equal_shares, strength, _SIGNAL_ITERATIONS * max_iter, tol / _SIGNAL_ITERATIONS
    )
    if n_states == 1:
        return stateless
    return _fit_free(data, _fit_propensities(data, stateless.weights, max_iter, tol), _PAIR_PRIOR, max_iter, tol)
