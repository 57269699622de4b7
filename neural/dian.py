"""The Dynamic Interaction Attention Network."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.neural.base import NeuralModel
from probgraph.neural.cells import GRU, Network, Output, State, detached, edge_softmax, encoder, scan, with_history
from probgraph.neural.snapshots import EdgeList, Snapshots, total_by

_NARROWEST_HEAD = 8
_LAG_GAIN = 3  # a score must move by several units to single out a lag, and an update moves a weight by about 0.01
_LEAST_ATTENTION = 1e-300  # so that a node that abstains entirely still has shares that sum to 1


class _Window(NamedTuple):
    """What one step's attention reads. Edges come last, because the other axes are too short to vectorise."""

    receivers: Tensor  # [E]
    scale: Tensor  # [E, 1]
    keys: Tensor  # [window, width, E], of the senders
    values: Tensor  # [window, width, E]
    mask: Tensor  # [window, 1, E]: added to the scores, to hide absent senders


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
        lag_bias: bool,
        *,
        feedback: bool = True,
        recurrent: bool = True,
    ) -> None:
        super().__init__(2 * hidden, n_predicted)
        self.heads, self.window, self.max_neighbours, self.feedback = heads, window, max_neighbours, feedback
        self.abstain = abstain
        head_width = max(hidden // heads, min(hidden, _NARROWEST_HEAD))
        inner = heads * head_width
        self.own = encoder(width + n_predicted if feedback else width, hidden, recurrent)
        self.others = encoder(width, hidden, recurrent)
        self.query = nn.Linear(hidden, inner, bias=False)
        self.key_and_value = nn.Linear(hidden, 2 * inner, bias=False)
        self.mix, self.norm = nn.Linear(inner, hidden), nn.LayerNorm(hidden)
        nn.init.ones_(self.mix.bias)  # near 0, the norm magnifies noise and the ReLUs before it soon die
        self.lag_bias = nn.Parameter(torch.zeros(window, heads, 1)) if lag_bias else None  # the oldest step first

    def _chosen(self, edges: EdgeList, n_nodes: int) -> tuple[EdgeList, Tensor]:
        """The edges to attend over, which in training are a sample at hubs, and the paper's scale for each."""
        degrees = torch.bincount(edges.receivers, minlength=n_nodes)
        if self.training and degrees.max() > self.max_neighbours:
            shuffled = torch.randperm(len(edges.receivers)).to(degrees.device)
            order = shuffled[edges.receivers[shuffled].argsort(stable=True)]
            first_edges = degrees.cumsum(0) - degrees
            # Each edge's place among its receiver's, in random order.
            ranks = torch.arange(len(order), device=order.device) - first_edges[edges.receivers[order]]
            edges = edges.select(order[ranks < self.max_neighbours])
        return edges, degrees[edges.receivers, None].to(edges.weights.dtype).rsqrt()

    def _windows(self, data: Snapshots, table: Tensor, mask: Tensor, n_padded: int) -> Iterator[_Window]:
        """One per step, from the nodes' keys and values in `table`. Its first `n_padded` rows precede any data."""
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
            yield _Window(edges.receivers, scale, *seen)

    def _attend(self, own: Tensor, window: _Window, n_silent: Tensor | None) -> tuple[Tensor, Tensor]:
        """What nodes encoded as `own` [N, hidden] hear, [N, hidden], and the shares of attention [window, heads, E]."""
        query = (self.query(own).index_select(0, window.receivers) * window.scale).T.contiguous()
        scores = (window.keys * query).unflatten(1, (self.heads, -1)).sum(2) + window.mask
        if self.lag_bias is not None:
            scores = scores + _LAG_GAIN * self.lag_bias[-len(scores) :]
        shares = edge_softmax(scores, window.receivers, len(own), n_silent)
        by_edge = (shares[:, :, None] * window.values.unflatten(1, (self.heads, -1))).sum(0).flatten(0, 1)
        heard = total_by(window.receivers, by_edge.T, len(own))
        return self.norm(self.mix(heard).relu_()), shares

    def forward(self, data: Snapshots, state: State = None, influence: list[Tensor] | None = None) -> Output:
        """`influence` gains, per step, each edge's attention: summed over the window, and averaged over heads."""
        own_state, others_state, history = state or (None, None, None)
        n_nodes, hidden, n_predicted = data.n_outputs, self.mix.out_features, self.head.out_features
        # Each neighbour is encoded once, however many nodes listen to it.
        encoded, others_state = self.others(data, data.x, others_state)
        table, mask, history = with_history(data, self.key_and_value(encoded.relu()), self.window, history)
        windows = self._windows(data, table, mask, 0 if state else self.window - 1)
        # The silent neighbour has one entry for each step of the window at which the node itself was present.
        n_silent = mask[:, :n_nodes, 0].exp().unfold(0, self.window, 1).sum(2)
        own_step = self.own.stepper(data) if isinstance(self.own, GRU) else None

        def step(index: int, x: Tensor, embedding: Tensor, own: Tensor, prediction: Tensor) -> tuple[Tensor, ...]:
            inputs = torch.cat([x, prediction], 1) if self.feedback else x
            if own_step and isinstance(self.own, GRU):
                (own,) = own_step(index, *self.own.drives(data, inputs), own)
            else:
                own, _ = self.own(data, inputs)
            active = own.relu()
            around, shares = self._attend(active, next(windows), n_silent[index] if self.abstain else None)
            if influence is not None:
                influence.append(shares.sum(0).mean(0))
            embedding = torch.cat([active, around], 1)
            return embedding, own, self.head(embedding)

        own_state = own_state or tuple(data.x.new_zeros(n_nodes, width) for width in (2 * hidden, hidden, n_predicted))
        embeddings, own_state = scan(step, [data.x[:, :n_nodes]], own_state, data.present)
        return Output(embeddings, self.head(embeddings), (own_state, others_state, history))


@dataclass(eq=False, repr=False, kw_only=True)
class DIAN(NeuralModel):
    """Attention, jointly over a node's neighbours and their recent steps.

    The other settings are those of `NeuralModel`.

    Parameters
    ----------
    heads : int
        Attention heads.
    window : int
        How many of the neighbours' latest steps are attended to.
    max_neighbours : int
        In training, a node with more attends to a fresh sample of this many.
    abstain : bool
        Whether each node also has a silent neighbour, whose keys and values are 0. Attention alone only averages, so
        without it a node cannot tell one useful neighbour from three, nor ignore an only neighbour that is noise.
    lag_bias : bool
        Whether each head learns a score for each lag. Without it, attention cannot tell one step of the window from
        another.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> pg.neural.DIAN(hidden=4, max_epochs=1).fit(graph).predict(graph).shape
    (40, 8, 1)
    """

    name = "DIAN"
    _ablation: ClassVar[dict[str, bool]] = {}
    _format_1_settings: ClassVar[dict[str, Any]] = {"lag_bias": False}

    heads: int = 4
    window: int = 10
    max_neighbours: int = 32
    abstain: bool = True
    lag_bias: bool = True

    @classmethod
    def paper(cls, *, synthetic: bool = False, **settings: Any) -> Self:
        """Make a model with the paper's attention, sizes and optimiser.

        Parameters
        ----------
        synthetic : bool
            Whether to take the small size of the paper's synthetic tasks.
        **settings
            Any that should differ.

        Returns
        -------
        DIAN
            Not yet fitted.
        """
        preset = {"hidden": 5 if synthetic else 128, "window": 20, "truncation": 20, "optimiser": "adagrad"}
        model = cls(abstain=False, lag_bias=False, learning_rate=0.01, max_epochs=100, patience=100)
        return model.set_params(**preset | settings)

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        sizes = self.hidden, self.heads, self.window, self.max_neighbours, self.abstain, self.lag_bias
        return DIANNetwork(n_inputs, n_predicted, *sizes, **self._ablation)

    @torch.no_grad()
    def attention(self, graph: TemporalGraph) -> Array | list[Array]:
        """Each edge's share of the attention that its receiver pays.

        Parameters
        ----------
        graph : TemporalGraph
            With the features of the fit.

        Returns
        -------
        array of shape (T, E), or a list of T arrays if the edges change
            In the order of `graph.edges`.
        """
        network, union, device = self._ready(graph)
        data = union.snapshots(np.arange(graph.n_nodes), device)
        influence: list[Tensor] = []
        state = None
        for start in range(0, len(graph), self.truncation):
            state = detached(network(data.during(start, start + self.truncation), state, influence).state)
        flat = graph.flat_edges
        is_timed = flat.offsets is not None
        # Timed edges are numbered through all the steps, so they share one row.
        result = np.zeros((1 if is_timed else len(graph), flat.pairs.shape[1]))
        for step, paid in enumerate(influence):
            edges, sizes = data.edges_at(step), paid.double().clamp(min=_LEAST_ATTENTION)
            shares = sizes / total_by(edges.receivers, sizes, graph.n_nodes)[edges.receivers]
            result[0 if is_timed else step, edges.numbers.cpu().numpy()] = shares.cpu().numpy()
        return flat.by_step(result[0]) if is_timed else result


class DIANNoFeedback(DIAN):
    """`DIAN` without the connection from its output to its input.

    The settings are those of `DIAN`.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> pg.neural.DIANNoFeedback(hidden=4, max_epochs=1).fit(graph).predict(graph).shape
    (40, 8, 1)
    """

    name = "DIAN-rec"
    _ablation: ClassVar[dict[str, bool]] = {"feedback": False}


class DIANMLP(DIAN):
    """`DIAN` with MLPs for encoders.

    The settings are those of `DIAN`.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> pg.neural.DIANMLP(hidden=4, max_epochs=1).fit(graph).predict(graph).shape
    (40, 8, 1)
    """

    name = "DIAN-trans"
    _ablation: ClassVar[dict[str, bool]] = {"recurrent": False}
