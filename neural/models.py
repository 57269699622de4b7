"""The HMM4G paper's baselines: each one's own settings, and its network from convolutional.py."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from probgraph._core.validation import check_number
from probgraph.neural import training
from probgraph.neural.base import NeuralModel
from probgraph.neural.cells import GRU, LSTM, PLAIN, Filter, Network
from probgraph.neural.convolutional import (
    CellNetwork,
    DyGrAENetwork,
    EvolveGCNNetwork,
    MPNNLSTMNetwork,
    ReservoirNetwork,
    TGCNNetwork,
)
from probgraph.neural.training import Lesson
from probgraph.preprocessing.ridge import Moments, best_ridge

# Of DynGESN's Gaussian head, in standardised units: outside these, the inverse of softplus is not finite.
_DEVIATION_LIMITS = (1e-6, 500)


@dataclass(eq=False, repr=False, kw_only=True)
class _Filtered(NeuralModel):
    """Filters reach `order` - 1 edges, so an order of 1 ignores the graph."""

    order: int = 2

    @property
    def _chebyshev(self) -> Filter:
        return Filter(("chebyshev",), self.order)


class DCRNN(_Filtered):
    """A GRU whose products are diffusions along and against the edges.

    The other settings are those of `NeuralModel`.

    Parameters
    ----------
    order : int
        A filter's number of terms. It reaches `order` - 1 edges, so 1 ignores the graph.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> pg.neural.DCRNN(hidden=4, max_epochs=1).fit(graph).predict(graph).shape
    (40, 8, 1)
    """

    name = "DCRNN"

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        diffusion = Filter(("mean", "reverse_mean"), self.order)
        return CellNetwork(GRU(n_inputs, self.hidden, diffusion, diffusion), n_predicted)


class GCRNGRU(_Filtered):
    """A GRU whose products are Chebyshev filters.

    The other settings are those of `NeuralModel`.

    Parameters
    ----------
    order : int
        A filter's number of terms. It reaches `order` - 1 edges, so 1 ignores the graph.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> pg.neural.GCRNGRU(hidden=4, max_epochs=1).fit(graph).predict(graph).shape
    (40, 8, 1)
    """

    name = "GCRN-GRU"

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return CellNetwork(GRU(n_inputs, self.hidden, self._chebyshev, self._chebyshev), n_predicted)


class GCRNLSTM(_Filtered):
    """An LSTM with peepholes, whose products are Chebyshev filters.

    The other settings are those of `NeuralModel`.

    Parameters
    ----------
    order : int
        A filter's number of terms. It reaches `order` - 1 edges, so 1 ignores the graph.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> pg.neural.GCRNLSTM(hidden=4, max_epochs=1).fit(graph).predict(graph).shape
    (40, 8, 1)
    """

    name = "GCRN-LSTM"

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return CellNetwork(LSTM(n_inputs, self.hidden, self._chebyshev, self._chebyshev, peepholes=True), n_predicted)


class GCLSTM(_Filtered):
    """An LSTM with Chebyshev filters on its hidden state.

    The other settings are those of `NeuralModel`.

    Parameters
    ----------
    order : int
        A filter's number of terms. It reaches `order` - 1 edges, so 1 ignores the graph.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> pg.neural.GCLSTM(hidden=4, max_epochs=1).fit(graph).predict(graph).shape
    (40, 8, 1)
    """

    name = "GC-LSTM"

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return CellNetwork(LSTM(n_inputs, self.hidden, PLAIN, self._chebyshev), n_predicted)


class DyGrAE(NeuralModel):
    """Two gated graph steps with summed messages, then an LSTM.

    The settings are those of `NeuralModel`.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> pg.neural.DyGrAE(hidden=4, max_epochs=1).fit(graph).predict(graph).shape
    (40, 8, 1)
    """

    name = "DyGrAE"

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return DyGrAENetwork(n_inputs, n_predicted, self.hidden)


class EvolveGCNH(NeuralModel):
    """Two graph convolutions, whose weights a GRU of the top nodes evolves.

    The settings are those of `NeuralModel`.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> pg.neural.EvolveGCNH(hidden=4, max_epochs=1).fit(graph).predict(graph).shape
    (40, 8, 1)
    """

    name = "EvolveGCN-H"

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return EvolveGCNNetwork(n_inputs, n_predicted, self.hidden, reads_nodes=True)


class EvolveGCNO(NeuralModel):
    """Two graph convolutions, whose weights an LSTM evolves.

    The settings are those of `NeuralModel`.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> pg.neural.EvolveGCNO(hidden=4, max_epochs=1).fit(graph).predict(graph).shape
    (40, 8, 1)
    """

    name = "EvolveGCN-O"

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return EvolveGCNNetwork(n_inputs, n_predicted, self.hidden, reads_nodes=False)


class TGCN(NeuralModel):
    """Two graph convolutions, then a GRU.

    The settings are those of `NeuralModel`.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> pg.neural.TGCN(hidden=4, max_epochs=1).fit(graph).predict(graph).shape
    (40, 8, 1)
    """

    name = "T-GCN"

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return TGCNNetwork(n_inputs, n_predicted, self.hidden)


@dataclass(eq=False, repr=False, kw_only=True)
class A3TGCN(NeuralModel):
    """`TGCN`, then attention over its recent states.

    The other settings are those of `NeuralModel`.

    Parameters
    ----------
    window : int
        How many states are attended to.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> pg.neural.A3TGCN(hidden=4, max_epochs=1).fit(graph).predict(graph).shape
    (40, 8, 1)
    """

    name = "A3T-GCN"

    window: int = 6

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return TGCNNetwork(n_inputs, n_predicted, self.hidden, self.window)


class MPNNLSTM(NeuralModel):
    """Two normalised graph convolutions feed two LSTMs, whose states join the input.

    The settings are those of `NeuralModel`.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> pg.neural.MPNNLSTM(hidden=4, max_epochs=1).fit(graph).predict(graph).shape
    (40, 8, 1)
    """

    name = "MPNN-LSTM"

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        return MPNNLSTMNetwork(n_inputs, n_predicted, self.hidden)


@dataclass(eq=False, repr=False, kw_only=True)
class DynGESN(NeuralModel):
    """A fixed random reservoir, and a ridge readout whose penalty is chosen on validation.

    It needs no optimiser. A Gaussian head has one deviation per target: that of the validation errors.

    The other settings are those of `NeuralModel`.

    Parameters
    ----------
    n_layers : int
        Depth of the reservoir.
    leak : float
        The share of a state that is renewed per step.
    radius : float
        The spectral radius of the recurrent weights, times the graph's norm.
    input_scale : float
        The size of the first layer's input weights.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> pg.neural.DynGESN(hidden=4, max_epochs=1).fit(graph).predict(graph).shape
    (40, 8, 1)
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

    def _descend(
        self,
        network: Network,
        lessons: list[Lesson],
        checks: list[Lesson],
        loss: training.Loss,
        rng: np.random.Generator,
    ) -> dict[str, list[float]]:
        """Classes and links have no ridge solution, so their output layer learns by gradient."""
        assert isinstance(network, ReservoirNetwork)
        network.stabilise([run for lesson in lessons for run in lesson.runs])
        network.head.requires_grad_()
        return super()._descend(network, lessons, checks, loss, rng)

    @torch.no_grad()
    def _learn(
        self, network: Network, lessons: list[Lesson], checks: list[Lesson], rng: np.random.Generator
    ) -> dict[str, list[float]]:
        if self.head == "categorical":
            return super()._learn(network, lessons, checks, rng)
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
        head.bias[:n_targets] = torch.tensor(readout.intercept)
        if self.head == "gaussian":
            deviations = np.sqrt(readout.validation_errors).clip(*_DEVIATION_LIMITS)
            head.bias[n_targets:] = torch.tensor(np.log(np.expm1(deviations)))  # the inverse of softplus
        pairs = {"training": lessons, "validation": checks or lessons}
        loss = partial(training.head_loss, self.head)
        return {name: [training.evaluate(network, items, loss, 0)] for name, items in pairs.items()}
