"""The twenty models: each one's own settings, and its network. `NeuralModel` has the settings that they share."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch

from probgraph._core.typing import Array
from probgraph._core.validation import check_number
from probgraph.data.graph import TemporalGraph
from probgraph.neural import training
from probgraph.neural.base import NeuralModel
from probgraph.neural.cells import GRU, LSTM, PLAIN, Filter, Network, detached
from probgraph.neural.convolutional import (
    CellNetwork,
    DyGrAENetwork,
    EvolveGCNNetwork,
    MPNNLSTMNetwork,
    ReservoirNetwork,
    TGCNNetwork,
)
from probgraph.neural.dian import DIANNetwork
from probgraph.neural.local import GATNetwork, SimpleNetwork, StructuralNetwork
from probgraph.neural.snapshots import total_by
from probgraph.neural.training import Lesson
from probgraph.preprocessing.ridge import Moments, best_ridge


@dataclass(eq=False, repr=False, kw_only=True)
class DIAN(NeuralModel):
    """Attention with `heads` heads, jointly over a node's neighbours and their last `window` steps.

    In training, a node with more than `max_neighbours` attends to a fresh sample of that many. With `abstain`, each
    node also has a silent neighbour, whose keys and values are 0. Attention alone only averages, so without it a
    node cannot tell one useful neighbour from three, nor ignore an only neighbour that is noise.
    """

    name = "DIAN"
    _parts: ClassVar[dict[str, bool]] = {}

    heads: int = 4
    window: int = 10
    max_neighbours: int = 32
    abstain: bool = True

    @classmethod
    def paper(cls, *, synthetic: bool = False, **settings: Any) -> Self:
        """With the paper's attention, sizes and optimiser."""
        preset = {"hidden": 5 if synthetic else 128, "window": 20, "truncation": 20, "optimiser": "adagrad"}
        return cls(abstain=False, learning_rate=0.01, max_epochs=100, patience=100).set_params(**preset | settings)

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        sizes = self.hidden, self.heads, self.window, self.max_neighbours, self.abstain
        return DIANNetwork(n_inputs, n_predicted, *sizes, **self._parts)

    @torch.no_grad()
    def attention(self, graph: TemporalGraph) -> Array | list[Array]:
        """Each edge's share of the attention that its receiver pays: [T, E], or T arrays if the edges change."""
        network, union, device = self._ready(graph)
        data, flat, state = union.snapshots(np.arange(graph.n_nodes), device), graph.flat_edges, None
        shares: list[torch.Tensor] = []
        for start in range(0, len(graph), self.truncation):
            state = detached(network(data.during(start, start + self.truncation), state, shares).state)
        result = np.zeros((len(graph) if flat.offsets is None else 1, flat.pairs.shape[1]))
        for step, paid in enumerate(shares):
            edges, sizes = data.edges_at(step), paid.double().clamp(min=1e-300)
            share = sizes / total_by(edges.receivers, sizes, graph.n_nodes)[edges.receivers]
            result[step % len(result), edges.numbers.cpu().numpy()] = share.cpu().numpy()
        return result if flat.offsets is None else flat.by_step(result[0])


class DIANNoFeedback(DIAN):
    """Without the connection from its output to its input."""

    name = "DIAN-rec"
    _parts: ClassVar[dict[str, bool]] = {"feedback": False}


class DIANMLP(DIAN):
    """With MLPs for encoders."""

    name = "DIAN-trans"
    _parts: ClassVar[dict[str, bool]] = {"recurrent": False}


class SimpleRNN(NeuralModel):
    name = "Simple-RNN"

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return SimpleNetwork(n_inputs, n_predicted, self.hidden, recurrent=True)


class SimpleFF(NeuralModel):
    name = "Simple-FF"

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return SimpleNetwork(n_inputs, n_predicted, self.hidden, recurrent=False)


class StructuralRNN(NeuralModel):
    name = "Structural-RNN"

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return StructuralNetwork(n_inputs, n_predicted, self.hidden, recurrent=True)


class StructuralFF(NeuralModel):
    name = "Structural-FF"

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return StructuralNetwork(n_inputs, n_predicted, self.hidden, recurrent=False)


@dataclass(eq=False, repr=False, kw_only=True)
class GAT(NeuralModel):
    name = "GAT"

    heads: int = 4

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return GATNetwork(n_inputs, n_predicted, self.hidden, self.heads, recurrent=False)


class RNNGAT(GAT):
    name = "RNNGAT"

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return GATNetwork(n_inputs, n_predicted, self.hidden, self.heads, recurrent=True)


@dataclass(eq=False, repr=False, kw_only=True)
class _Filtered(NeuralModel):
    """Filters reach `order` - 1 edges, so an order of 1 ignores the graph."""

    order: int = 2

    @property
    def _chebyshev(self) -> Filter:
        return Filter(("chebyshev",), self.order)


class DCRNN(_Filtered):
    name = "DCRNN"

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        diffusion = Filter(("mean", "reverse_mean"), self.order)
        return CellNetwork(GRU(n_inputs, self.hidden, diffusion, diffusion), n_predicted)


class GCRNGRU(_Filtered):
    name = "GCRN-GRU"

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return CellNetwork(GRU(n_inputs, self.hidden, self._chebyshev, self._chebyshev), n_predicted)


class GCRNLSTM(_Filtered):
    name = "GCRN-LSTM"

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return CellNetwork(LSTM(n_inputs, self.hidden, self._chebyshev, self._chebyshev, peepholes=True), n_predicted)


class GCLSTM(_Filtered):
    name = "GC-LSTM"

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return CellNetwork(LSTM(n_inputs, self.hidden, PLAIN, self._chebyshev), n_predicted)


class DyGrAE(NeuralModel):
    name = "DyGrAE"

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return DyGrAENetwork(n_inputs, n_predicted, self.hidden)


class EvolveGCNH(NeuralModel):
    name = "EvolveGCN-H"

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return EvolveGCNNetwork(n_inputs, n_predicted, self.hidden, reads_nodes=True)


class EvolveGCNO(NeuralModel):
    name = "EvolveGCN-O"

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return EvolveGCNNetwork(n_inputs, n_predicted, self.hidden, reads_nodes=False)


class TGCN(NeuralModel):
    name = "T-GCN"

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return TGCNNetwork(n_inputs, n_predicted, self.hidden)


@dataclass(eq=False, repr=False, kw_only=True)
class A3TGCN(NeuralModel):
    name = "A3T-GCN"

    window: int = 6

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return TGCNNetwork(n_inputs, n_predicted, self.hidden, self.window)


class MPNNLSTM(NeuralModel):
    name = "MPNN-LSTM"

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return MPNNLSTMNetwork(n_inputs, n_predicted, self.hidden)


@dataclass(eq=False, repr=False, kw_only=True)
class DynGESN(NeuralModel):
    """A fixed random reservoir, and a ridge readout whose penalty is chosen on validation. It needs no optimiser.

    `leak` is the share of a state renewed per step, and `radius` the spectral radius of the weights times the
    graph's norm. A Gaussian head has one deviation per target: that of the validation errors.
    """

    name = "DynGESN"

    hidden: int = 128
    n_layers: int = 2
    leak: float = 0.3
    radius: float = 0.9
    input_scale: float = 0.5
    batch_size: int = 1 << 20

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        leak = 1 if self.leak == 1 else check_number("leak", self.leak, 0, 1)
        scales = (check_number(name, getattr(self, name), 0) for name in ("radius", "input_scale"))
        return ReservoirNetwork(n_inputs, n_predicted, self.hidden, self.n_layers, leak, *scales)

    @torch.no_grad()
    def _learn(self, network: Network, lessons: list[Lesson], checks: list[Lesson], rng: Any) -> dict[str, list[float]]:
        assert isinstance(network, ReservoirNetwork)
        network.stabilise([run for lesson in lessons for run in lesson.runs])

        def moments(items: list[Lesson]) -> Moments:
            return Moments.of(
                (output.embedding, targets)
                for lesson in items
                for output, targets in zip(training.outputs(network, lesson.runs), lesson.targets, strict=True)
            )

        learned = moments(lessons)
        readout = best_ridge(learned, moments(checks) if checks else learned)
        n_targets, head = len(readout.intercept), network.head
        head.weight.zero_()[:n_targets] = torch.tensor(readout.weights.T)
        # The bias of a Gaussian head goes through softplus.
        spreads = np.log(np.expm1(np.sqrt(readout.validation_errors).clip(1e-6, 500)))
        head.bias[:] = torch.tensor([*readout.intercept, *spreads][: len(head.bias)])
        gaussian = self.head == "gaussian"
        pairs = {"training": lessons, "validation": checks or lessons}
        return {name: [training.evaluate(network, items, gaussian, 0)] for name, items in pairs.items()}


MODELS: dict[str, type[NeuralModel]] = dict(NeuralModel._by_name)
