"""The rate of every pair at one step, from the past alone.

    rate(u, v) = sum over signals m of  s_m(u, v) * states[u]' B_m states[v]          P(edge) = 1 - exp(-rate)

In an undirected graph each B is symmetric, and a pair's signal is the sum of its two directions'.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probgraph._core.typing import Array
from probgraph.links.events import Step
from probgraph.links.signals import Signals

_BLOCK_VALUES = 1 << 16  # of pairs of states worked on at once, which stay in cache
_BLOCK_PAIRS = 1 << 17


class PairFeatures(NamedTuple):
    """All that the rates of P pairs depend on."""

    signals: Array  # [P, M]
    sender_states: Array  # [P, C]
    receiver_states: Array

    def blocks(self) -> Iterator[tuple[Array, Array]]:
        """The signals [p, M], and the products of the two ends' states [p, C * C], a few pairs at a time."""
        size = max(1, _BLOCK_VALUES // self.sender_states.shape[1] ** 2)
        for start in range(0, len(self.signals), size):
            signals, senders, receivers = (array[start : start + size] for array in self)
            yield signals, np.einsum("pi,pj->pij", senders, receivers).reshape(len(signals), -1)


def block_rates(signals: Array, state_pairs: Array, weights: Array) -> Array:
    """[p], for one of `PairFeatures.blocks` and the `weights` B [M, C, C]."""
    return np.einsum("pm,pm->p", state_pairs @ weights.reshape(len(weights), -1).T, signals)


def edge_probability(rates: Array) -> Array:
    return -np.expm1(-rates)


def log_odds(rates: Array) -> Array:
    """log(exp(rate) - 1): what an edge adds to the log-probability of the step in which no pair has one."""
    return rates + np.log(edge_probability(rates))


@dataclass(frozen=True)
class Outlook:
    """What is known of a step before it comes. It is valid until its memory advances."""

    groups: Sequence[Signals]
    states: Array  # [N, C] float64: filtered at the step before; zeros for a node that will be absent
    directed: bool

    @property
    def names(self) -> list[str]:
        return [name for group in self.groups for name in group.names]

    def features(self, senders: Array, receivers: Array) -> PairFeatures:
        """Of pairs of different nodes."""
        signals = np.column_stack([group.at(senders, receivers) for group in self.groups])
        if not self.directed:
            signals += np.column_stack([group.at(receivers, senders) for group in self.groups])
        return PairFeatures(signals, self.states[senders], self.states[receivers])

    def exposure(self) -> Array:
        """[M, C, C]: the sum of all pairs' rates is that of this times B."""
        sums = np.concatenate([group.exposure(self.states) for group in self.groups])
        return sums.clip(0)  # taking the diagonal away can leave a rounding error


@dataclass(frozen=True)
class Rates:
    """An outlook with fitted `weights` B [M, C, C]."""

    outlook: Outlook
    weights: Array

    def at(self, senders: Array, receivers: Array) -> Array:
        """[P]: the rates of those pairs; 0 from a node to itself."""
        senders, receivers = senders.astype(np.int32, copy=False), receivers.astype(np.int32, copy=False)
        rates = [np.empty(0)]
        for start in range(0, len(senders), _BLOCK_PAIRS):
            pairs = slice(start, start + _BLOCK_PAIRS)
            features = self.outlook.features(senders[pairs], receivers[pairs])
            rates += [block_rates(*block, self.weights) for block in features.blocks()]
        return np.concatenate(rates) * (senders != receivers)

    def total(self) -> float:
        """The sum of all pairs' rates."""
        return float(np.vdot(self.outlook.exposure(), self.weights))

    def log_probability(self, step: Step) -> float:
        """Of exactly these edges, and no others."""
        return float(log_odds(self.at(step.senders, step.receivers)).sum()) - self.total()

    def _by_group(self) -> Iterator[tuple[Signals, Array]]:
        ends = np.cumsum([len(group.names) for group in self.outlook.groups])
        return zip(self.outlook.groups, np.split(self.weights, ends[:-1]), strict=True)

    def per_node(self) -> tuple[Array, Array]:
        """[N] twice: the sums of the rates out of each node, and into it. If undirected, add them up."""
        states = self.outlook.states
        sent, received = np.zeros((2, len(states)))
        for group, weights in self._by_group():
            sent += (np.tensordot(group.times(states), weights, ((1, 2), (0, 2))) * states).sum(1)
            received += (np.tensordot(group.times(states, transposed=True), weights, 2) * states).sum(1)
        return sent.clip(0), received.clip(0)

    def draw(self, rng: np.random.Generator, scale: float = 1) -> tuple[Array, Array]:
        """Senders and receivers, in which each pair comes a Poisson number of times, of mean `scale` times its rate.

        Undirected pairs come either way round.
        """
        drawn = [_draw_group(group, scale * weights, self.outlook.states, rng) for group, weights in self._by_group()]
        senders, receivers = np.concatenate(drawn, 1)
        return senders[senders != receivers], receivers[senders != receivers]


def _draw_group(group: Signals, weights: Array, states: Array, rng: np.random.Generator) -> Array:
    """[2, D]. An event picks its sender, signal and receiver's state, and then goes through the signal's factors."""
    factors = group.factors()
    onwards = [states[:, None]]  # onwards[k]: the mass that lies ahead of each row of factors[k], and then of each node
    for factor in reversed(factors):
        onwards.insert(0, factor.times(onwards[0]))
    running = (np.tensordot(states, weights, (1, 1)) * onwards[0]).cumsum()
    picks = running.searchsorted(rng.random(rng.poisson(running[-1])) * running[-1], "right")
    draws = np.column_stack(np.unravel_index(picks, onwards[0].shape))
    senders = draws[:, 0].astype(np.int32)
    for factor, mass, further in zip(factors, onwards, onwards[1:], strict=False):
        draws[:, 0] = factor.choose(further, draws, rng.random(len(draws)) * mass[tuple(draws.T)])
    return np.stack([senders, draws[:, 0].astype(np.int32)])
