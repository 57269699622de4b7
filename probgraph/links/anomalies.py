"""Unusual edges, nodes and steps.

An edge is unusual if few of the edges that the model expects at its step are as unlikely, unless its ends share
company then. The edges of a node or a step are unusual if there are too many or too few, or if together they are too
unlikely. A step is also unusual if its nodes pair up more randomly than at other steps, as when edges are rewired.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from scipy.sparse import csr_array

from probgraph._core.memory import require_memory
from probgraph._core.typing import Array
from probgraph.links import kernels
from probgraph.links.calibration import Calibration
from probgraph.links.events import Step
from probgraph.links.model import LinkModel, Reading
from probgraph.links.rates import Rates, edge_probability, log_odds

UNITS = ("edges", "nodes", "steps")
_DRAWS = 500  # pairs drawn by their rates, and as many evenly, that stand for all pairs of a step
_SAME_RATE = 1e-9  # rates closer than this share differ by rounding only
# Edges come in bursts, and resemble each other within a step. Without these allowances for the variance that a group's
# edges share, the busiest nodes and steps would take all the alarms.
_SHARED_VOLUME_VARIANCE = 0.03
_SHARED_PATTERN_VARIANCE = 0.05
_USUAL = 0.05  # the tail above which an edge can be company


def _edge_tails(rates: Rates, step: Step, own: Array, total: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """The share of the expected edges that are less likely than each of the rates `own`, and at most as likely.

    It is estimated by importance sampling. The even draws resolve the far tail.
    """
    if not len(own):
        return own, own
    nodes, scale = np.flatnonzero(step.present), _DRAWS / total
    first = rng.integers(len(nodes), size=_DRAWS)
    second = (first + rng.integers(1, len(nodes), _DRAWS)) % len(nodes)
    senders, receivers = rates.draw(rng, scale)
    drawn = np.sort(rates.at(np.append(senders, nodes[first]), np.append(receivers, nodes[second])))
    n_pairs = len(nodes) * (len(nodes) - 1) / (1 if rates.outlook.directed else 2)
    running = np.append(0, (edge_probability(drawn) / (scale * drawn + _DRAWS / n_pairs)).cumsum())
    below, up_to = (running[drawn.searchsorted(own * (1 + side * _SAME_RATE))] for side in (-1, 1))
    # The edge itself is among those that are at most as likely, whether it was drawn or not.
    return below / running[-1], np.minimum(1, np.maximum(up_to, below + edge_probability(own)) / running[-1])


def _edge_surprises(step: Step, tails: Array) -> Array:
    """[E], from the model's `tails`. Strangers who are both with a third node are far less surprising.

    Only usual edges count as company, so that a ring of strangers cannot vouch for itself.
    """
    usual, n_nodes, n_shared = tails > _USUAL, len(step.present), np.zeros(len(tails))
    one_way = csr_array((np.ones(usual.sum()), (step.senders[usual], step.receivers[usual])), (n_nodes, n_nodes))
    company = (one_way + one_way.T).tocsr().sorted_indices()
    kernels.count_shared(company.indptr, company.indices, step.senders, step.receivers, n_shared)
    return np.log1p(1 / (tails * (1 + n_shared) ** 2))


def _least(tails: Array, others: Array) -> Array:
    """The tail of the lesser of two independent tails."""
    least = np.minimum(tails, others)
    return least * (2 - least)


def _standardised(sums: Array, n_edges: Array) -> Array:
    """For sums over each group's edges of terms with mean 0 and a variance of about 1."""
    return sums / np.sqrt(n_edges + _SHARED_PATTERN_VARIANCE * n_edges**2)


class _Groups:
    """Tests the edges of each node, or of each step as a whole, against the same of earlier steps."""

    def __init__(self) -> None:
        self._volume, self._pattern = Calibration(), Calibration()

    def advance(self, sums: Array, expected: Array) -> dict[str, Array]:
        """`sums` [4, groups] are those of `_edge_terms`, and `expected` the sums of the rates."""
        n_edges, events, scores, odds = sums
        damping = 1 + _SHARED_VOLUME_VARIANCE * expected
        count, mean = events / damping, expected / damping
        at_least, at_most = np.where(count > 0, special.gammainc(count, mean), 1), special.gammaincc(count + 1, mean)
        tails = self._volume.advance(-np.log((2 * np.minimum(at_least, at_most)).clip(1e-300, 1)))

        linked = n_edges > 0
        pattern = self._pattern.advance(-special.log_ndtr(_standardised(scores[linked], n_edges[linked])))
        tails[linked] = _least(tails[linked], pattern)
        volume = np.divide(events, expected, out=np.ones(len(events)), where=expected > 0)
        return {"edges": n_edges.astype(int), "volume": volume, "surprise": expected - odds, "tail_probability": tails}


class _Pairing:
    """Tests by how much a step's log-rates beat those of its edges' ends paired at random, against earlier steps."""

    def __init__(self) -> None:
        self._calibration, self._total_gain, self._n_edges = Calibration(), 0.0, 0

    def advance(self, rates: Rates, step: Step, own: Array, rng: np.random.Generator) -> Array:
        """[1]: the tail probability of a step that has edges, whose rates are `own`."""
        senders, receivers = step.senders, step.receivers
        if not rates.outlook.directed:
            senders = receivers = np.append(senders, receivers)
        shuffled = rates.at(rng.choice(senders, _DRAWS), rng.choice(receivers, _DRAWS))
        gain = float(np.log(own).mean() - np.log(shuffled[shuffled > 0]).mean())
        # This step's own gain counts too, so that the first has something to be compared with.
        self._total_gain, self._n_edges = self._total_gain + len(own) * gain, self._n_edges + len(own)
        n_edges = np.array([len(own)])
        excess = n_edges * (gain - self._total_gain / self._n_edges)
        return self._calibration.advance(-special.log_ndtr(_standardised(excess, n_edges)))


def _edge_terms(own: Array, below: Array, up_to: Array) -> Array:
    """[4, E]: 1; the expected number of events behind the edge; the normal score of its tail; and its log-odds."""
    return np.stack([np.ones(len(own)), own / edge_probability(own), special.ndtri((below + up_to) / 2), log_odds(own)])


def anomaly_table(model: LinkModel, reading: Reading, of: str) -> pd.DataFrame:
    """The table that `LinkHMM4G.anomalies` describes."""
    graph, parts = reading.graph, []
    edges, groups, pairing = Calibration(), _Groups(), _Pairing()
    if of == "nodes":
        require_memory(128 * graph.present.size, "This table", "Pass a slice of the graph.")
    for number, (rates, step) in enumerate(model.rates_by_step(reading)):
        own, total, rng = rates.at(step.senders, step.receivers), rates.total(), np.random.default_rng(number)
        below, up_to = _edge_tails(rates, step, own, total, rng)
        if of == "edges":
            columns = {"source": step.senders, "target": step.receivers, "probability": edge_probability(own)}
            columns["surprise"] = -np.log(columns["probability"])
            columns["tail_probability"] = edges.advance(_edge_surprises(step, up_to))
        elif of == "nodes":
            sums = np.array([np.add(*step.per_node(term)) for term in _edge_terms(own, below, up_to)], float)
            nodes = np.flatnonzero(step.present)
            columns = {"node": nodes} | groups.advance(sums[:, nodes], np.add(*rates.per_node())[nodes])
        else:
            columns = groups.advance(_edge_terms(own, below, up_to).sum(1, keepdims=True), np.array([total]))
            if len(own):
                columns["tail_probability"] = _least(
                    columns["tail_probability"], pairing.advance(rates, step, own, rng)
                )
        parts.append({"time": np.full(len(columns["surprise"]), number)} | columns)

    table: dict[str, Any] = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    for name in table.keys() & {"time", "node", "source", "target"}:
        table[name] = (graph.times if name == "time" else graph.nodes)[table[name]]
    if of == "steps":
        table["surprise"] -= model.value_log_densities(reading)
    return pd.DataFrame(table)
