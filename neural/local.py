"""The DIAN paper's baselines, which look no further than a node's neighbours."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import elu, embedding_bag, leaky_relu

from probgraph._core.tensors import sorting_order
from probgraph.neural.base import NeuralModel
from probgraph.neural.cells import Network, State, encoder
from probgraph.neural.snapshots import Snapshots

_LEAKY_SLOPE = 0.2


class SimpleNetwork(Network):
    """Ignores the graph."""

    hops = 0

    def __init__(self, width: int, n_predicted: int, hidden: int, *, recurrent: bool) -> None:
        super().__init__(hidden, n_predicted)
        self.own = encoder(width, hidden, recurrent)

    def encode(self, data: Snapshots, state: State) -> tuple[Tensor, State]:
        encoded, state = self.own(data, data.x[:, : data.n_outputs], state)
        return encoded.relu(), state


class StructuralNetwork(Network):
    """Jain et al.: one encoder for a node's own series, one for the sum of its edges' features, one to join them.

    An edge's features are those of its receiver and its sender.
    """

    hops = 1

    def __init__(self, width: int, n_predicted: int, hidden: int, *, recurrent: bool) -> None:
        super().__init__(hidden, n_predicted)
        self.temporal, self.spatial = encoder(width, hidden, recurrent), encoder(2 * width, hidden, recurrent)
        self.node = encoder(width + 2 * hidden, hidden, recurrent)

    def encode(self, data: Snapshots, state: State) -> tuple[Tensor, State]:
        temporal_state, spatial_state, node_state = state or (None, None, None)
        x = data.x[:, : data.n_outputs]
        # Summing a column of ones gives each node's total edge weight.
        sums = data.operator("sum")(torch.cat([torch.ones_like(data.x[..., :1]), data.x], 2))[:, : data.n_outputs]
        total_weight, sent = sums[..., :1], sums[..., 1:]
        temporal, temporal_state = self.temporal(data, x, temporal_state)
        spatial, spatial_state = self.spatial(data, torch.cat([total_weight * x, sent], 2), spatial_state)
        encoded, node_state = self.node(data, torch.cat([x, temporal.relu(), spatial.relu()], 2), node_state)
        return encoded.relu(), (temporal_state, spatial_state, node_state)


def _edge_softmax(scores: Tensor, receivers: Tensor, n_nodes: int) -> Tensor:
    """Normalise `scores` [M, E] over each receiver's edges."""
    empty, index = scores.new_zeros(len(scores), n_nodes), receivers.expand_as(scores)
    peaks = empty.scatter_reduce(1, index, scores.detach(), "amax", include_self=False)
    # Less each receiver's highest score, so that nothing overflows.
    masses = (scores - peaks.gather(1, index)).exp_()
    return masses / empty.scatter_add(1, index, masses).gather(1, index)


def _attended(values: Tensor, shares: Tensor, senders: Tensor, receivers: Tensor) -> Tensor:
    """[N, T, heads, D]: sums of the senders' `values` [N, T, D], weighted by `shares` [T, heads, E].

    The edges are sorted by receiver. As one sparse product, it holds no message per edge.
    """
    (n_nodes, n_steps, _), (_, n_heads, n_edges), device = values.shape, shares.shape, values.device
    rows = (torch.arange(n_steps, device=device)[:, None, None] * n_nodes + senders).expand(shares.shape)
    starts = torch.searchsorted(receivers, torch.arange(n_nodes, device=device))
    offsets = torch.arange(n_steps * n_heads, device=device)[:, None] * n_edges + starts
    table = values.transpose(0, 1).flatten(0, 1)
    sums = embedding_bag(rows.flatten(), table, offsets.flatten(), mode="sum", per_sample_weights=shares.flatten())
    return sums.unflatten(0, (n_steps, n_heads, n_nodes)).permute(2, 0, 1, 3)


class GATNetwork(Network):
    """Veličković et al.'s attention within each step, over a node and its neighbours, after one shared encoder."""

    hops = 1

    def __init__(self, width: int, n_predicted: int, hidden: int, heads: int, *, recurrent: bool) -> None:
        super().__init__(heads * hidden, n_predicted)
        self.shared, self.project = encoder(width, hidden, recurrent), nn.Linear(hidden, heads * hidden, bias=False)
        self.scores = nn.Parameter(torch.randn(2, heads, hidden) / hidden**0.5)  # of a sender, then of a receiver

    def encode(self, data: Snapshots, state: State) -> tuple[Tensor, State]:
        encoded, state = self.shared(data, data.x, state)
        senders, receivers, size = data.joined
        # Every node gets exactly one self-loop.
        loops, kept = torch.arange(size, device=senders.device), senders != receivers
        senders, receivers = torch.cat([senders[kept], loops]), torch.cat([receivers[kept], loops])
        order = sorting_order(receivers, size)
        senders, receivers, encoded = senders[order], receivers[order], data.by_node(encoded.relu())
        weights = self.project.weight.unflatten(0, self.scores.shape[1:])  # [heads, hidden, hidden]
        sending, receiving = (encoded @ part.T for part in torch.einsum("shd,hdi->shi", self.scores, weights))
        scores = leaky_relu(sending.index_select(0, senders) + receiving.index_select(0, receivers), _LEAKY_SLOPE)
        shares = _edge_softmax(scores.flatten(1).T, receivers, size).unflatten(0, scores.shape[1:])
        # Projecting after the sum gives the same, and leaves out the nodes that need no result.
        heard = data.by_step(_attended(encoded, shares, senders, receivers))[:, : data.n_outputs]
        return elu(torch.einsum("tnhi,hdi->tnhd", heard, weights).flatten(2)), state


class SimpleRNN(NeuralModel):
    """A GRU on each node alone.

    The settings are those of `NeuralModel`.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> pg.neural.SimpleRNN(hidden=4, max_epochs=1).fit(graph).predict(graph).shape
    (40, 8, 1)
    """

    name = "Simple-RNN"

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return SimpleNetwork(n_inputs, n_predicted, self.hidden, recurrent=True)


class SimpleFF(NeuralModel):
    """An MLP on each node's current values alone.

    The settings are those of `NeuralModel`.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> pg.neural.SimpleFF(hidden=4, max_epochs=1).fit(graph).predict(graph).shape
    (40, 8, 1)
    """

    name = "Simple-FF"

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return SimpleNetwork(n_inputs, n_predicted, self.hidden, recurrent=False)


class StructuralRNN(NeuralModel):
    """GRUs on a node and on the sum of its edges' features, joined by a third.

    The settings are those of `NeuralModel`.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> pg.neural.StructuralRNN(hidden=4, max_epochs=1).fit(graph).predict(graph).shape
    (40, 8, 1)
    """

    name = "Structural-RNN"

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return StructuralNetwork(n_inputs, n_predicted, self.hidden, recurrent=True)


class StructuralFF(NeuralModel):
    """`StructuralRNN` with MLPs for GRUs, so it has no memory.

    The settings are those of `NeuralModel`.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> pg.neural.StructuralFF(hidden=4, max_epochs=1).fit(graph).predict(graph).shape
    (40, 8, 1)
    """

    name = "Structural-FF"

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return StructuralNetwork(n_inputs, n_predicted, self.hidden, recurrent=False)


@dataclass(eq=False, repr=False, kw_only=True)
class GAT(NeuralModel):
    """An MLP on each node, then attention over its neighbours within the step.

    The other settings are those of `NeuralModel`.

    Parameters
    ----------
    heads : int
        Attention heads, which are concatenated.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> pg.neural.GAT(hidden=4, max_epochs=1).fit(graph).predict(graph).shape
    (40, 8, 1)
    """

    name = "GAT"

    heads: int = 4

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return GATNetwork(n_inputs, n_predicted, self.hidden, self.heads, recurrent=False)


class RNNGAT(GAT):
    """A GRU on each node, then attention over its neighbours within the step.

    The other settings are those of `NeuralModel`.

    Parameters
    ----------
    heads : int
        Attention heads, which are concatenated.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> pg.neural.RNNGAT(hidden=4, max_epochs=1).fit(graph).predict(graph).shape
    (40, 8, 1)
    """

    name = "RNNGAT"

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return GATNetwork(n_inputs, n_predicted, self.hidden, self.heads, recurrent=True)
