"""What the link model remembers of past edges: decayed averages for pairs and nodes, and the strongest partners."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from probgraph._core.typing import Array
from probgraph.links import kernels
from probgraph.links.events import Step
from probgraph.links.kernels import N_PARTNERS
from probgraph.links.sparse import Sparse


class Average(NamedTuple):
    """One running average of the adjacency matrix. Each step weighs `decay` times the next."""

    decay: float
    weighted: bool  # whether an edge counts by its strength, or as 1


AVERAGES = (Average(0, True), Average(0.3, True), Average(0.7, False), Average(0.98, True))
SQUARED = (2, 3)  # the averages whose squares are signals too: a pair that meets at every step is nearly sure to again
WALKED = (1, 3)  # the averages along whose strongest ties walks run
_ARRIVAL_DECAY = 0.3


def newest_shares(decays: Array, n_steps: int | Array) -> Array:
    """The share of the latest of `n_steps` in each decayed average."""
    return (1 - decays) / (1 - decays**n_steps)


def with_rows(array: Array, n_rows: int, fill: float = 0, axis: int = 0) -> Array:
    """A copy of `array` with rows added at the end of that axis, for nodes that have just joined."""
    shape = [*array.shape[:axis], n_rows - array.shape[axis], *array.shape[axis + 1 :]]
    return np.concatenate([array, np.full(shape, fill, array.dtype)], axis)


@dataclass
class PairMemory:
    """All that the rates need from earlier edges. `advance` changes it in place, since it can be very large.

    A step costs one pass over the remembered pairs. Undirected pairs are kept once, from their lower node.
    """

    n_steps: int
    seen: Array  # [N]: whether a node has been present yet
    sent: Array  # [N, averages]: each average's sums over a node's edges out
    received: Array  # and over its edges in
    arrivals: Array  # [2]: decayed counts of the nodes that found a first partner, and of all that had none
    # The remembered pairs, as in `Sparse`, with room to spare at the end. Values are the averages, then the squares.
    offsets: Array
    columns: Array
    values: Array
    # For each walked average, a node's strongest partners in either direction. Only ties above its cutoff count, so
    # that equal ties stay or go together, and nothing depends on how nodes are numbered.
    partners: Array  # [walked, N, N_PARTNERS]
    ties: Array
    cutoffs: Array  # [walked, N]

    @classmethod
    def empty(cls, n_nodes: int) -> "PairMemory":
        slots = len(WALKED), n_nodes, N_PARTNERS
        return cls(
            n_steps=0,
            seen=np.zeros(n_nodes, bool),
            sent=np.zeros((n_nodes, len(AVERAGES))),
            received=np.zeros((n_nodes, len(AVERAGES))),
            arrivals=np.zeros(2),
            offsets=np.zeros(n_nodes + 1, np.int64),
            columns=np.empty(0, np.int32),
            values=np.empty((0, len(AVERAGES) + len(SQUARED)), np.float32),
            partners=np.full(slots, -1, np.int32),
            ties=np.zeros(slots, np.float32),
            cutoffs=np.zeros(slots[:2], np.float32),
        )

    def __post_init__(self) -> None:
        # The next step is written here, since fresh memory is slow.
        self._spare = self.columns[:0].copy(), self.values[:0].copy()

    @property
    def pairs(self) -> Sparse:
        """The averages and squares of every remembered pair. It is valid until the next `advance`."""
        size = self.offsets[-1]
        return Sparse(self.offsets, self.columns[:size], self.values[:size], len(self.seen))

    @property
    def unlinked(self) -> Array:
        """[N]: whether a node has had no edge yet."""
        return self.sent[:, -1] + self.received[:, -1] == 0

    @property
    def arrival_rate(self) -> float:
        """The share of the unlinked nodes that lately found a first partner in a step."""
        return float((self.arrivals[0] + 1) / (self.arrivals[1] + 2))

    def normalised_ties(self, walk: int) -> Sparse:
        """One matrix: each strong tie of a walked average, over the square roots of the degrees at both its ends."""
        n_nodes, average = len(self.seen), WALKED[walk]
        scales = (self.sent[:, average] + self.received[:, average]).clip(kernels.FORGOTTEN) ** -0.5
        offsets = np.empty(n_nodes + 1, np.int64)
        columns, values = np.empty(n_nodes * N_PARTNERS, np.int32), np.empty(n_nodes * N_PARTNERS, np.float32)
        lists = self.partners[walk], self.ties[walk], self.cutoffs[walk]
        kernels.list_partners(*lists, scales, offsets, columns, values)
        return Sparse(offsets, columns[: offsets[-1]], values[: offsets[-1], None], n_nodes)

    def circles(self, inner: Sparse, ties: Sparse) -> Sparse:
        """One matrix, whose rows share 1 evenly among the closest nodes that lie one of `ties` beyond a node's `inner`.

        Only a node that still has room for all its partners has a circle. Walks from the others reach far enough.
        """
        n_nodes, wanted = len(self.seen), self.cutoffs[-1] == 0
        offsets, columns = np.empty(n_nodes + 1, np.int64), np.empty(wanted.sum() * N_PARTNERS, np.int32)
        scratch = np.zeros(n_nodes), np.empty(N_PARTNERS**2 + 1, np.int32), np.empty(N_PARTNERS + 1, np.float32)
        matrices = [(matrix.offsets, matrix.columns, matrix.values.ravel()) for matrix in (inner, ties)]
        kernels.list_circles(*matrices, wanted, scratch, (offsets, columns))
        sizes = np.diff(offsets)
        return Sparse(offsets, columns[: offsets[-1]], 1 / sizes.astype(np.float32).repeat(sizes)[:, None], n_nodes)

    def advance(self, step: Step) -> None:
        """Take in one step's edges."""
        self.n_steps += 1
        self.seen |= step.present
        waiting = self.unlinked & step.present
        shares = newest_shares(np.array([average.decay for average in AVERAGES]), self.n_steps).astype(np.float32)
        additions = shares * np.where([average.weighted for average in AVERAGES], step.strengths[:, None], 1)
        for sums, nodes in ((self.sent, step.senders), (self.received, step.receivers)):
            sums *= 1 - shares
            for column, added in zip(sums.T, additions.T, strict=True):
                np.add.at(column, nodes, added.astype(float))
        self.arrivals = _ARRIVAL_DECAY * self.arrivals + [
            np.count_nonzero(waiting & ~self.unlinked),
            np.count_nonzero(waiting),
        ]
        self._average_pairs(step, additions, 1 - shares)
        self._offer_partners(step, 1 - shares)

    def _average_pairs(self, step: Step, additions: Array, keep: Array) -> None:
        (columns, values), needed = self._spare, self.offsets[-1] + len(step.senders)
        if len(columns) < needed:
            columns, values = np.empty(2 * needed, np.int32), np.empty((2 * needed, values.shape[1]), np.float32)
        old, new = (self.offsets, self.columns, self.values), (np.empty_like(self.offsets), columns, values)
        kernels.average_pairs(old, new, step.senders, step.receivers, additions, tuple(keep), SQUARED)
        self._spare = self.columns, self.values
        self.offsets, self.columns, self.values = new

    def _offer_partners(self, step: Step, keep: Array) -> None:
        """All ties decay alike, so only this step's edges can change who the strongest partners are."""
        offers = self.pairs.at(step.senders, step.receivers) + self.pairs.at(step.receivers, step.senders)
        for walk, average in enumerate(WALKED):
            lists = self.partners[walk], self.ties[walk], self.cutoffs[walk]
            kernels.decay(self.ties[walk].ravel(), keep[average])
            kernels.decay(self.cutoffs[walk], keep[average])
            kernels.offer_partners(*lists, step.senders, step.receivers, offers[:, average])
            kernels.offer_partners(*lists, step.receivers, step.senders, offers[:, average])

    def add_nodes(self, n_nodes: int) -> None:
        """Make room for nodes with no past, up to `n_nodes` in all."""
        self.offsets = with_rows(self.offsets, n_nodes + 1, self.offsets[-1])
        self.seen, self.sent, self.received = (
            with_rows(rows, n_nodes) for rows in (self.seen, self.sent, self.received)
        )
        self.partners = with_rows(self.partners, n_nodes, -1, axis=1)
        self.ties, self.cutoffs = (with_rows(rows, n_nodes, axis=1) for rows in (self.ties, self.cutoffs))

    def is_sound(self) -> bool:
        """Whether every index is in range, which the kernels take on trust."""
        n_nodes, offsets = len(self.seen), self.offsets
        is_ordered = offsets[0] == 0 and (np.diff(offsets) >= 0).all()
        is_within = all((nodes >= -1).all() and (nodes < n_nodes).all() for nodes in (self.columns, self.partners))
        is_filled = (
            (self.columns >= 0).all() and (self.partners[self.ties > 0] >= 0).all() and (self.cutoffs >= 0).all()
        )
        return bool(is_ordered and is_within and is_filled and offsets[-1] == len(self.columns) == len(self.values))

    def trimmed(self) -> "PairMemory":
        """Without the spare room, for saving. It shares this one's arrays."""
        return replace(self, columns=self.pairs.columns, values=self.pairs.values)
