"""The Dynamic Interaction Attention Network."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.neural.attention import Attention, FusedAttention, Incoming
from probgraph.neural.base import NeuralModel
from probgraph.neural.cells import GRU, Network, Output, State, detached, encoder, scan, with_history
from probgraph.neural.snapshots import EdgeList, Snapshots, total_by

_NARROWEST_HEAD = 8
_LAG_GAIN = 3  # a score must move by several units to single out a lag, and an update moves a weight by about 0.01
_LEAST_ATTENTION = 1e-300  # so that a node that abstains entirely still has shares that sum to 1


def _share_of_a_mass(mass: Tensor, peaks: Tensor, n_silent: Tensor) -> Tensor:
    """1 over the whole: the neighbours' `mass`, and `n_silent` scores of 0. Both are relative to exp(peak)."""
    # A node's highest score has a mass of 1, so the clamp only spares a node with no neighbours from dividing by 0.
    return (mass + (n_silent.log() - peaks).exp()).clamp(min=0.5).reciprocal()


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

    def _incoming(self, edges: EdgeList, n_nodes: int) -> tuple[Incoming, Tensor]:
        """The edges to attend over, which in training are a sample at hubs, and the paper's scale for each node."""
        counts = degrees = torch.bincount(edges.receivers, minlength=n_nodes)
        if self.training and degrees.max() > self.max_neighbours:
            edges = edges.select(torch.randperm(len(edges.receivers)).to(degrees.device))
            counts = degrees.clamp(max=self.max_neighbours)
        receivers, order = edges.receivers.sort(stable=True)
        # Each edge's place among its receiver's.
        places = torch.arange(len(order), device=order.device) - (degrees.cumsum(0) - degrees)[receivers]
        kept = places < counts[receivers]
        incoming = Incoming(edges.senders[order[kept]], receivers[kept], pad(counts.cumsum(0), (1, 0)))
        return incoming, degrees.clamp(min=1).to(edges.weights.dtype).rsqrt()[:, None, None]

    def _attention(self, table: Tensor, mask: Tensor) -> Attention:
        bias = table.new_zeros(self.window, self.heads) if self.lag_bias is None else _LAG_GAIN * self.lag_bias[..., 0]
        return (FusedAttention if table.is_cpu else Attention)(table.unflatten(2, (2, self.heads, -1)), mask, bias)

    def forward(self, data: Snapshots, state: State = None, influence: list[Tensor] | None = None) -> Output:
        """`influence` gains, per step, each edge's attention: summed over the window, and averaged over heads."""
        own_state, others_state, history = state or (None, None, None)
        n_nodes, hidden, n_predicted = data.n_outputs, self.mix.out_features, self.head.out_features
        # Each neighbour is encoded once, however many nodes listen to it.
        encoded, others_state = self.others(data, data.x, others_state)
        recent, mask, history = with_history(data, encoded.relu(), self.window, history)
        attention = self._attention(self.key_and_value(recent), mask)
        fixed_edges = self._incoming(data.edges, n_nodes) if data.steps is None else None
        # The silent neighbour has one entry for each step of the window at which the node itself was present.
        n_silent = self.abstain * mask[:, :n_nodes, :, None].exp().unfold(0, self.window, 1).sum(4)
        own_step = self.own.stepper(data) if isinstance(self.own, GRU) else None

        def step(index: int, x: Tensor, embedding: Tensor, own: Tensor, prediction: Tensor) -> tuple[Tensor, ...]:
            inputs = torch.cat([x, prediction], 1) if self.feedback else x
            if own_step and isinstance(self.own, GRU):
                (own,) = own_step(index, *self.own.drives(data, inputs), own)
            else:
                own, _ = self.own(data, inputs)
            active = own.relu()
            edges, scale = fixed_edges or self._incoming(data.edges_at(index), n_nodes)
            queries = self.query(active).unflatten(1, (self.heads, -1)) * scale
            sums, peaks = attention(index, queries, edges)
            values, mass = sums.split([queries.shape[2], 1], 2)
            unit = _share_of_a_mass(mass, peaks, n_silent[index])
            if influence is not None:
                listed = data.edges_at(index)
                by_edge = attention.masses(index, queries, listed)[0].sum(0)
                influence.append((by_edge * unit[listed.receivers, :, 0]).mean(1))
            around = self.norm(self.mix((values * unit).flatten(1)).relu_())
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
