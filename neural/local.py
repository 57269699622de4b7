"""The DIAN paper's baselines, which look no further than a node's neighbours."""

import torch
from torch import Tensor, nn
from torch.nn.functional import elu, leaky_relu

from probgraph.neural.cells import Network, State, edge_softmax, encoder
from probgraph.neural.snapshots import Snapshots, total_by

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
        encoded = data.by_node(encoded.relu())
        weights = self.project.weight.unflatten(0, self.scores.shape[1:])  # [heads, hidden, hidden]
        sending, receiving = (encoded @ part.T for part in torch.einsum("shd,hdi->shi", self.scores, weights))
        scores = leaky_relu(sending.index_select(0, senders) + receiving.index_select(0, receivers), _LEAKY_SLOPE)
        shares = edge_softmax(scores.flatten(1).T[None], receivers, size)[0].T.reshape(scores.shape)
        messages = shares[..., None] * encoded.index_select(0, senders)[:, :, None]
        # Projecting after the sum gives the same, and leaves out the nodes that need no result.
        heard = data.by_step(total_by(receivers, messages, size))[:, : data.n_outputs]
        return elu(torch.einsum("tnhi,hdi->tnhd", heard, weights).flatten(2)), state
