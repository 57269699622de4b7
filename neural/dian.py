"""The Dynamic Interaction Attention Network."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from probgraph.neural.cells import GRU, Network, Output, State, edge_softmax, encoder, scan, with_history
from probgraph.neural.snapshots import EdgeList, Snapshots, total_by

_NARROWEST_HEAD = 8


class DIANNetwork(Network):
    """A node's encoding attends over its current neighbours' encodings at the last `window` steps."""

    hops = 1

    def __init__(
        self,
        width: int,
        n_predicted: int,
        hidden: int,
        heads: int,
        window: int,
        max_neighbours: int,
        abstain: bool,
        *,
        feedback: bool = True,
        recurrent: bool = True,
    ) -> None:
        super().__init__(2 * hidden, n_predicted)
        self.heads, self.window, self.max_neighbours, self.feedback = heads, window, max_neighbours, feedback
        self.abstain = abstain
        inner = heads * max(hidden // heads, min(hidden, _NARROWEST_HEAD))
        self.own = encoder(width + n_predicted * feedback, hidden, recurrent)
        self.others = encoder(width, hidden, recurrent)
        self.query, self.key_and_value = nn.Linear(hidden, inner, False), nn.Linear(hidden, 2 * inner, False)
        self.mix, self.norm = nn.Linear(inner, hidden), nn.LayerNorm(hidden)
        nn.init.ones_(self.mix.bias)  # near 0, the norm magnifies noise and the ReLUs before it soon die

    def _chosen(self, edges: EdgeList, n_nodes: int) -> tuple[EdgeList, Tensor]:
        """The edges to attend over, which in training are a sample at hubs, and the paper's scale for each."""
        degrees = torch.bincount(edges.receivers, minlength=n_nodes)
        if self.training and degrees.max() > self.max_neighbours:
            shuffled = torch.randperm(len(edges.receivers)).to(degrees.device)
            order = shuffled[edges.receivers[shuffled].argsort(stable=True)]
            ranks = (
                torch.arange(len(order), device=order.device) - (degrees.cumsum(0) - degrees)[edges.receivers[order]]
            )
            edges = edges.select(order[ranks < self.max_neighbours])
        return edges, degrees[edges.receivers, None].to(edges.weights.dtype).rsqrt()

    def _windows(self, data: Snapshots, table: Tensor, mask: Tensor, n_padded: int) -> Iterator[tuple[Any, ...]]:
        """Per step: the receivers, the scale, and the senders' keys, values and mask, each [window, width, E].

        Edges come last, because the other axes are too short to vectorise.
        """
        parts = [*table.chunk(2, 2), mask]
        if data.steps is None:  # gather along the edges once
            edges, scale = self._chosen(data.edges, data.n_outputs)
            parts = [part.index_select(1, edges.senders).mT.contiguous() for part in parts]
        rows = [part.unbind() for part in parts]
        for step in range(len(data.x)):
            seen = [torch.stack(row[max(step, n_padded) : step + self.window]) for row in rows]
            if data.steps is not None:
                edges, scale = self._chosen(data.edges_at(step), data.n_outputs)
                seen = [part.index_select(1, edges.senders).mT.contiguous() for part in seen]
            yield edges.receivers, scale, *seen

    def forward(self, data: Snapshots, state: State = None, influence: list[Tensor] | None = None) -> Output:
        """`influence` gains, per step, each edge's attention: summed over the window, and averaged over heads."""
        own_state, others_state, history = state or (None, None, None)
        n_nodes, hidden, n_predicted = data.n_outputs, self.mix.out_features, self.head.out_features
        # Each neighbour is encoded once, however many nodes listen to it.
        encoded, others_state = self.others(data, data.x, others_state)
        table, mask, history = with_history(data, self.key_and_value(encoded.relu()), self.window, history)
        windows = self._windows(data, table, mask, 0 if state else self.window - 1)
        n_silent = mask[:, :n_nodes, 0].exp().unfold(0, self.window, 1).sum(2)
        own_step = self.own.stepper(data) if isinstance(self.own, GRU) else None

        def step(index: int, x: Tensor, embedding: Tensor, own: Tensor, prediction: Tensor) -> tuple[Tensor, ...]:
            inputs = torch.cat([x, prediction], 1) if self.feedback else x
            if own_step and isinstance(self.own, GRU):
                (own,) = own_step(index, *self.own.drives(data, inputs), own)
            else:
                own, _ = self.own(data, inputs)
            active, (receivers, scale, keys, values, hide) = own.relu(), next(windows)
            query = (self.query(active).index_select(0, receivers) * scale).T.contiguous()
            scores = (keys * query).unflatten(1, (self.heads, -1)).sum(2) + hide
            shares = edge_softmax(scores, receivers, n_nodes, n_silent[index] if self.abstain else None)
            heard = (shares[:, :, None] * values.unflatten(1, (self.heads, -1))).sum(0).flatten(0, 1)
            if influence is not None:
                influence.append(shares.sum(0).mean(0))
            around = self.norm(self.mix(total_by(receivers, heard.T, n_nodes)).relu_())
            embedding = torch.cat([active, around], 1)
            return embedding, own, self.head(embedding)

        own_state = own_state or tuple(data.x.new_zeros(n_nodes, width) for width in (2 * hidden, hidden, n_predicted))
        embeddings, own_state = scan(step, [data.x[:, :n_nodes]], own_state, data.present)
        return Output(embeddings, self.head(embeddings), (own_state, others_state, history))
