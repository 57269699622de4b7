"""Asking about the next step: the probability of given pairs, and each node's likeliest partners."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probgraph._core.memory import require_memory
from probgraph._core.typing import Array
from probgraph.data.edges import check_edges
from probgraph.links.events import key_pairs, pair_keys
from probgraph.links.kernels import N_PARTNERS
from probgraph.links.memory import PairMemory
from probgraph.links.rates import Rates, edge_probability

MOST_NODES_FOR_ALL_PAIRS = 2000
_CANDIDATES_PER_PARTNER = 3  # from each source
_BLOCK_PAIRS = 1 << 20


def pair_probabilities(rates: Rates, pairs: ArrayLike) -> Array:
    """[P], for `pairs` [2, P] of node numbers as a user gives them."""
    senders, receivers = check_edges(np.asarray(pairs), None, 1, len(rates.outlook.states)).pairs
    return edge_probability(rates.at(senders, receivers))


def _best(senders: Array, scores: Array, count: int) -> Array:
    """The places of each sender's `count` highest scores, by sender and then from the highest down."""
    order = np.lexsort((-scores, senders))
    ranks = np.arange(len(order)) - senders[order].searchsorted(senders[order])
    return order[ranks < count]


def _candidates(rates: Rates, memory: PairMemory, present: Array, count: int) -> Iterator[tuple[Array, Array]]:
    """Pairs to rank, for a block of senders at a time.

    In a large graph they are a node's strongest past partners, their strongest partners, and the most sought nodes.
    """
    nodes = np.flatnonzero(present)
    if len(nodes) <= max(MOST_NODES_FOR_ALL_PAIRS, count):
        for block in np.array_split(nodes, 1 + len(nodes) ** 2 // _BLOCK_PAIRS):
            yield block.repeat(len(nodes)), np.tile(nodes, len(block))
        return
    sent, received = rates.per_node()
    demand = received if rates.outlook.directed else sent + received
    sought = nodes[np.argsort(-demand[nodes], stable=True)[:count]]
    met = memory.pairs.to_scipy(memory.pairs.values.sum(1))
    met = (met + met.T).tocsr()
    strongest = memory.normalised_ties(-1)
    ties = strongest.to_scipy(strongest.values[:, 0])
    for block in np.array_split(nodes, 1 + len(nodes) * max(N_PARTNERS**2, count) // _BLOCK_PAIRS):
        keys = [pair_keys(block.repeat(len(sought)), np.tile(sought, len(block)))]
        for nearby in (met[block].tocoo(), (ties[block] @ ties).tocoo()):
            kept = _best(nearby.row, nearby.data * present[nearby.col], count)
            keys.append(pair_keys(block[nearby.row[kept]], nearby.col[kept]))
        yield key_pairs(np.unique(np.concatenate(keys)))


def likeliest_partners(rates: Rates, memory: PairMemory, present: Array, nodes: pd.Index, k: int) -> pd.DataFrame:
    """The table that `LinkHMM4G.predict_edges` describes."""
    k = min(k, len(nodes))
    require_memory(64 * k * len(nodes), "This table", "Lower k.")
    parts = []
    for senders, receivers in _candidates(rates, memory, present, _CANDIDATES_PER_PARTNER * k):
        is_pair = (senders != receivers) & present[receivers]
        senders, receivers = senders[is_pair], receivers[is_pair]
        pair_rates = rates.at(senders, receivers)
        kept = _best(senders, pair_rates, k)
        parts.append((senders[kept], receivers[kept], pair_rates[kept]))
    senders, receivers, pair_rates = map(np.concatenate, zip(*parts, strict=True))
    ranks = np.arange(len(senders)) - senders.searchsorted(senders) + 1
    columns = {"source": nodes[senders], "target": nodes[receivers], "rank": ranks}
    return pd.DataFrame(columns | {"probability": edge_probability(pair_rates)})
