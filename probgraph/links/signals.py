"""The signals s(u, v) that a pair's rate is a weighted sum of. Each is an N x N matrix that is never built."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from probgraph._core.threads import in_parallel, row_bounds
from probgraph._core.typing import Array
from probgraph.links import kernels
from probgraph.links.events import EdgeRules
from probgraph.links.memory import AVERAGES, SQUARED, WALKED, PairMemory
from probgraph.links.sparse import Sparse

_BUSY = (2, 3)  # the averages whose sums say how busy a node is
_WORK_PER_WALK = 50  # in the units of `row_bounds`


class Signals(ABC):
    """Q signals, each the product of its sparse `factors`, less the diagonal."""

    names: list[str]

    @abstractmethod
    def factors(self) -> list[Sparse]:
        """From the sender's side to the receiver's."""

    @abstractmethod
    def at(self, senders: Array, receivers: Array) -> Array:
        """[P, Q]: the products' entries. On the diagonal too, they are what the factors give."""

    def diagonal(self, n_nodes: int) -> Array:
        """[N, Q]: the entries that `factors` include, but that belong to no pair."""
        nodes = np.arange(n_nodes, dtype=np.int32)
        return self.at(nodes, nodes)

    def times(self, states: Array, *, transposed: bool = False) -> Array:
        """[N, Q, C]: for each node, the sum over all others of the signal times their `states` [N, C]."""
        sums = states[:, None]
        for factor in [factor.T for factor in self.factors()] if transposed else reversed(self.factors()):
            sums = factor.times(sums)
        sums -= self.diagonal(len(states))[..., None] * states[:, None]
        return sums

    def exposure(self, states: Array) -> Array:
        """[Q, C, C]: the sum over all pairs of the signal times the sender's state i and the receiver's state j."""
        return np.tensordot(states, self.times(states), (0, 0)).transpose(1, 0, 2)


def _own_exposure(states: Array, diagonal: Array) -> Array:
    """[Q, C, C]: what the `diagonal` [N, Q] would add to an exposure."""
    sums = np.zeros((diagonal.shape[1], states.shape[1], states.shape[1]))
    kernels.add_own_products(states, diagonal, sums)
    return sums


@dataclass
class Remembered(Signals):
    """How much each pair has met."""

    names: list[str]
    pairs: Sparse

    def factors(self) -> list[Sparse]:
        return [self.pairs]

    def at(self, senders: Array, receivers: Array) -> Array:
        return self.pairs.at(senders, receivers)

    def exposure(self, states: Array) -> Array:
        # No node is remembered with itself, and the reversed pairs' exposure is the others' transposed.
        sums = np.tensordot(states, self.pairs._replace(transposed=False).times(states[:, None]), (0, 0))
        return sums.transpose(1, 2, 0) if self.pairs.transposed else sums.transpose(1, 0, 2)


@dataclass
class Products(Signals):
    """Something about the sender times something about the receiver, each [N, Q]."""

    names: list[str]
    sending: Array
    receiving: Array

    def factors(self) -> list[Sparse]:
        return [Sparse.column(self.sending), Sparse.column(self.receiving).T]

    def at(self, senders: Array, receivers: Array) -> Array:
        return self.sending[senders] * self.receiving[receivers]

    def exposure(self, states: Array) -> Array:
        sent, received = self.sending.T @ states, self.receiving.T @ states
        return sent[:, :, None] * received[:, None] - _own_exposure(states, self.sending * self.receiving)


@dataclass
class Walks(Signals):
    """Partners in common, and partners who are partners: a G G' b and a G G G' b, for the `ties` G and [N] a and b."""

    names: list[str]
    ties: Sparse
    sending: Array
    receiving: Array

    def factors(self) -> list[Sparse]:
        offsets, columns, values, n_nodes, _ = self.ties
        counts, nodes = np.diff(offsets), np.arange(n_nodes, dtype=np.int32)
        first, last = (
            self.ties._replace(values=np.tile(values * ends.repeat(counts)[:, None], 2))
            for ends in (self.sending, self.receiving)
        )
        # The shorter walk stays where it is for one step, so each row gains a loop that only it uses.
        entries = np.insert(np.column_stack([np.zeros(len(values)), values]), offsets[:-1], [1, 0], 0)
        middle = Sparse(offsets + np.arange(n_nodes + 1), np.insert(columns, offsets[:-1], nodes), entries, n_nodes)
        return [first, middle, last.T]

    def at(self, senders: Array, receivers: Array) -> Array:
        offsets, columns, values, n_nodes, _ = self.ties
        sums = np.empty((len(senders), 2))

        def run(first: int, stop: int) -> None:
            pairs = senders[first:stop], receivers[first:stop]
            kernels.sum_walks(offsets, columns, values.ravel(), *pairs, np.zeros(n_nodes, np.uint8), sums[first:stop])

        if len(senders):
            in_parallel(row_bounds(len(senders), _WORK_PER_WALK), run)
        return sums * (self.sending[senders] * self.receiving[receivers])[:, None]

    def exposure(self, states: Array) -> Array:
        # Meeting in the middle takes fewer products than going from one end to the other.
        sent = self.ties.T.times((self.sending[:, None] * states)[:, None])
        is_symmetric = self.receiving is self.sending
        received = sent if is_symmetric else self.ties.T.times((self.receiving[:, None] * states)[:, None])
        sums = np.stack([sent[:, 0].T @ far[:, 0] for far in (received, self.ties.times(received))])
        return sums - _own_exposure(states, self.diagonal(len(states)))


def _remembered(memory: PairMemory, directed: bool) -> list[Signals]:
    names = [f"pair {average.decay:g}" for average in AVERAGES]
    names += [f"{names[average]} squared" for average in SQUARED]
    replies = [Remembered([f"reversed {name}" for name in names], memory.pairs.T)] if directed else []
    return [Remembered(names, memory.pairs), *replies]


def _products(memory: PairMemory, sent: Array, received: Array, n_nodes: int, directed: bool) -> Signals:
    """Each is scaled so that a node's sum over all others does not grow with their number."""
    anyone = np.full(len(sent), 1 / n_nodes)
    pairs = {"constant": (np.ones(len(sent)), anyone)}
    # Nodes find their first partners quickly at first, and then ever more slowly. The constant must not learn that.
    for name, nodes in (("new", ~memory.seen), ("unlinked", memory.unlinked * memory.arrival_rate)):
        pairs[f"{name} sender"] = nodes, anyone
        if directed:
            pairs[f"{name} receiver"] = anyone, nodes
    for average in _BUSY:
        decay, sending, receiving = AVERAGES[average].decay, sent[:, average], received[:, average]
        pairs[f"both busy {decay:g}"] = sending, receiving / (receiving.sum() + kernels.FORGOTTEN)
        pairs[f"busy sender {decay:g}"] = sending, anyone
        if directed:
            pairs[f"busy receiver {decay:g}"] = anyone, receiving
    return Products(list(pairs), *(np.column_stack(side) for side in zip(*pairs.values(), strict=True)))


def _walks(memory: PairMemory, rules: EdgeRules) -> list[Signals]:
    """Walks ignore direction, but begin at nodes that send and end at those that receive."""
    degrees = (memory.sent + memory.received).clip(kernels.FORGOTTEN)

    def along(name: str, ties: Sparse, average: int, ends: Array) -> Signals:
        sending = receiving = ends
        if rules.directed:
            sending, receiving = (
                ends * side[:, average] / degrees[:, average] for side in (memory.sent, memory.received)
            )
        return Walks([f"{length} {name}" for length in (2, 3)], ties, sending, receiving)

    (fast, slow), ones = WALKED, np.ones(len(degrees))
    recent, lasting = memory.normalised_ties(0), memory.normalised_ties(1)
    # A walk through the last few steps counts for more between busy nodes. The others say only how close they are.
    walks = [along("recent ties", recent, fast, degrees[:, fast] ** 0.5), along("lasting ties", lasting, slow, ones)]
    circles = lasting
    for name in ("circles", "wider circles") if rules.has_circles else ():
        circles = memory.circles(circles, lasting)
        walks.append(along(name, circles, slow, ones))
    return walks


def signals_from(memory: PairMemory, present: Array, rules: EdgeRules) -> list[Signals]:
    """All signals for the next step. Who is `present` [N] then matters only before anyone has been seen."""
    sent, received, directed = memory.sent, memory.received, rules.directed
    if not directed:
        sent = received = sent + received
    n_nodes = int(memory.seen.sum()) or int(present.sum()) or 1
    products = _products(memory, sent, received, n_nodes, directed)
    return [*_remembered(memory, directed), products, *_walks(memory, rules)]
