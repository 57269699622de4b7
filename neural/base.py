"""What every neural model offers its user."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.random import Generator
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from torch import Tensor

from probgraph._core.devices import DTYPES, private_generator
from probgraph._core.memory import memory_errors
from probgraph._core.progress import bars
from probgraph._core.tensors import add_prefix, take_prefixed
from probgraph._core.typing import StrPath
from probgraph._core.validation import check_choice, check_integer, check_number, check_quantiles, seeded_generator
from probgraph.data.graph import TemporalGraph
from probgraph.data.graph_lists import Graphs, PerGraph, as_graph_list, mean_from, require_unsharded, to_numpy_like
from probgraph.emissions.scores import gaussian_crps, gaussian_log_density
from probgraph.io.format import Saved, write_saved
from probgraph.kernels.placement import NETWORK_COST, choose_device
from probgraph.neural import training
from probgraph.neural.batches import Union
from probgraph.neural.cells import Network
from probgraph.neural.preprocessor import Rules, hold_out, only_rows, targets_of, with_one_hot_targets
from probgraph.neural.snapshots import Snapshots
from probgraph.neural.training import OPTIMISERS, Lesson
from probgraph.preprocessing.scaling import Scaling

_INFERENCE_NODES = 4096  # per batch, where no gradient is kept
# The settings that must be positive integers: those of every model, and those of some.
_COUNTS = ("hidden", "horizon", "max_epochs", "patience", "truncation", "batch_size")
_COUNTS_OF_SOME = ("order", "heads", "window", "max_neighbours", "n_layers")


@dataclass(eq=False, repr=False, kw_only=True)
class NeuralModel(BaseEstimator):
    """What all networks share. Row t of `predict` estimates row t of `graph.targets(horizon)` from the steps up to t.

    Methods take one graph or a list, and answer in kind. A subclass sets `name` and writes `build`.

    Parameters
    ----------
    hidden : int
        Units per layer.
    horizon : int
        How far ahead a graph without `y` is predicted.
    head : {"point", "gaussian", "categorical"}
        "point" learns by squared error. "gaussian" learns a deviation too, and has a likelihood and intervals.
        "categorical" learns the class numbers in `y`, and `predict` gives each class's probability.
    scale : {"pooled", "node"}
        Whether inputs and targets are standardised over all nodes, or for each node label separately.
    use_weights : bool
        Whether edge weights count. Attention never reads them.
    optimiser : {"adam", "adagrad"}
        Which of PyTorch's trains the network.
    learning_rate, weight_decay : float
        The optimiser's.
    max_epochs, patience : int
        Training stops after `patience` epochs with no better validation loss, and keeps the best weights.
    truncation : int
        Steps per gradient update. The state carries on; the gradient does not.
    batch_size : int
        About how many nodes with targets go into one update. Nodes that need each other stay together.
    dtype : {"float32", "float64"}
        Of the network.
    device : str
        "auto", "cpu", "cuda" or "cuda:N".
    random_state : int or None
        Seed of the starting weights and the batches. None draws a fresh one.
    verbose : bool, optional
        Whether to show a progress bar. By default, on a terminal.

    Attributes
    ----------
    network_ : torch.nn.Module
        The trained network.
    history_ : dict of lists
        Each epoch's "training" and "validation" loss, on standardised targets.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> pg.neural.GCRNGRU(hidden=4, max_epochs=1).fit(graph).predict(graph).shape
    (40, 8, 1)
    """

    name: ClassVar[str]  # in tables and saved files
    _by_name: ClassVar[dict[str, type["NeuralModel"]]] = {}
    _format_1_settings: ClassVar[dict[str, Any]] = {}  # what a file means by not naming a setting

    hidden: int = 32
    horizon: int = 1
    head: str = "point"
    scale: str = "pooled"
    use_weights: bool = True
    optimiser: str = "adam"
    learning_rate: float = 0.01
    weight_decay: float = 0.0
    max_epochs: int = 200
    patience: int = 20
    truncation: int = 32
    batch_size: int = 256
    dtype: str = "float32"
    device: str = "auto"
    random_state: int | None = 0
    verbose: bool | None = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" in vars(cls):
            cls._by_name[cls.name] = cls

    def build(self, n_inputs: int, n_predicted: int) -> Network:
        """Make a new, untrained network.

        Parameters
        ----------
        n_inputs, n_predicted : int
            How many values it reads and writes, per node and step.

        Returns
        -------
        Network
            Of this model's size.
        """
        raise NotImplementedError

    def _check_settings(self) -> None:
        for name, value in self.get_params().items():
            if name in _COUNTS + _COUNTS_OF_SOME:
                check_integer(name, value, 1)
        for name, choices in [("head", training.HEADS), ("scale", ("pooled", "node")), ("dtype", DTYPES)]:
            check_choice(name, getattr(self, name), choices)
        check_choice("optimiser", self.optimiser, OPTIMISERS)
        check_number("learning_rate", self.learning_rate, 0)
        if self.weight_decay != 0:
            check_number("weight_decay", self.weight_decay, 0)

    def _new_network(self, rules: Rules) -> Network:
        n_predicted = training.head_width(rules.n_targets, gaussian=self.head == "gaussian")
        return self.build(rules.n_inputs, n_predicted).to(DTYPES[self.dtype])

    def _device(self, union: Union) -> torch.device:
        return choose_device(self.device, union.x.dtype, [union.x.shape], cost=NETWORK_COST)

    def _lessons(
        self, network: Network, union: Union, targets: Tensor, size: int, rng: Generator | None
    ) -> list[Lesson]:
        """Batches of about `size` nodes with targets; in random order if there is an `rng`."""
        device = self._device(union)
        has_target = targets.isfinite().any(2).any(0).numpy()
        lessons = []
        for nodes in union.partition(network, has_target, size, rng):
            data = union.snapshots(nodes, device, with_edges=network.hops != 0)
            lessons.append(Lesson.of(data, targets[:, nodes].to(device), self.truncation))
        return lessons

    def _learn(
        self, network: Network, lessons: list[Lesson], checks: list[Lesson], rng: Generator
    ) -> dict[str, list[float]]:
        return self._descend(network, lessons, checks, partial(training.head_loss, self.head), rng)

    def _descend(
        self, network: Network, lessons: list[Lesson], checks: list[Lesson], loss: training.Loss, rng: Generator
    ) -> dict[str, list[float]]:
        optimiser = OPTIMISERS[self.optimiser](
            network.parameters(), self.learning_rate, weight_decay=self.weight_decay, foreach=True
        )
        with bars(self.verbose, [self.name], self.max_epochs) as report:
            return training.train(
                network, optimiser, lessons, checks, loss, self.max_epochs, self.patience, rng, report
            )

    @memory_errors("Lower batch_size or truncation")
    def fit(self, graphs: Graphs, validation: Any = None) -> Self:
        """Train the network, and keep the weights that do best on validation.

        Parameters
        ----------
        graphs : TemporalGraph, or a list of them
            The targets are `y`, or else x at `horizon` steps ahead.
        validation : int, node labels, or graphs, optional
            The first held-out step, the held-out nodes, or further graphs. By default, the last tenth of the steps.
            A training row whose target lies past the split is dropped.

        Returns
        -------
        self
            Fitted.
        """
        self._check_settings()
        data = hold_out(require_unsharded(graphs, self.name), validation, self.horizon)
        if self.head == "categorical":
            data = data._replace(graphs=with_one_hot_targets(data.graphs))
        dtype, rng = DTYPES[self.dtype], seeded_generator(self.random_state)
        rules = Rules.learn(data, self.horizon, self.scale == "node", self.use_weights)
        if self.head == "categorical":
            rules = replace(rules, targets=Scaling.identity(rules.n_targets))
        union = rules.union(data.graphs, dtype)
        centre, spread = rules.target_units(data.graphs)
        targets = targets_of(data.graphs, self.horizon).sub_(centre).div_(spread).to(dtype)
        learned, held_out = only_rows(targets, data.training), only_rows(targets, data.validation)
        if validation is not None and held_out.isnan().all():
            raise ValueError("The validation rows have no targets.")
        with private_generator(rng):
            network = self._new_network(rules).to(self._device(union))
            lessons = self._lessons(network, union, learned, self.batch_size, rng)
            checks = self._lessons(network, union, held_out, _INFERENCE_NODES, None)
            history = self._learn(network, lessons, checks, rng)
        return self._adopt(network, rules, history)

    def _adopt(self, network: Network, rules: Rules, history: dict[str, list[float]]) -> Self:
        self.network_, self._rules, self.history_ = network.cpu().eval(), rules, history
        self._fitted_with = self.get_params()
        return self

    def _setting(self, name: str) -> Any:
        """As it was at the fit."""
        if not hasattr(self, "network_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        return self._fitted_with[name]

    def _ready(self, graphs: Graphs) -> tuple[Network, Union, torch.device]:
        """The network on its device, and the graphs as its inputs."""
        dtype = DTYPES[self._setting("dtype")]
        union = self._rules.union(as_graph_list(graphs), dtype)
        device = self._device(union)
        network = self.network_ if device.type == "cpu" else copy.deepcopy(self.network_).to(device)
        return network.eval(), union, device

    def snapshots(self, graphs: Graphs) -> Snapshots:
        """Prepare data for calling `network_` yourself.

        Parameters
        ----------
        graphs : TemporalGraph, or a list of them
            With the features of the fit.

        Returns
        -------
        Snapshots
            The graphs side by side on the CPU, standardised.
        """
        union = self._ready(graphs)[1]
        return union.snapshots(np.arange(sum(union.sizes)), torch.device("cpu"))

    @torch.no_grad()
    def _run(self, graphs: Graphs, field: str) -> Tensor:
        """One field of the network's output, for the graphs side by side."""
        network, union, device = self._ready(graphs)
        result, length = None, self._setting("truncation")
        for nodes in union.partition(network, np.ones(sum(union.sizes)), _INFERENCE_NODES, None):
            data = union.snapshots(nodes, device, with_edges=network.hops != 0)
            starts = range(0, len(union.x), length)
            runs = [data.during(start, start + length) for start in starts]
            for start, output in zip(starts, training.outputs(network, runs), strict=True):
                part = getattr(output, field).cpu()
                if result is None:  # only now is the width known
                    result = part.new_empty(*union.present.shape, part.shape[2])
                result[start : start + length, nodes] = part
        assert result is not None
        if not result.isfinite().all():
            step = int((~result.isfinite()).flatten(1).any(1).long().argmax())
            raise ValueError(f"The network's output is not finite at step {step}: look there for extreme values.")
        return result

    def transform(self, graphs: Graphs) -> PerGraph:
        """Embed each node at each step, from the steps up to it.

        Parameters
        ----------
        graphs : TemporalGraph, or a list of them
            With the features of the fit.

        Returns
        -------
        array of shape (T, N, D), or a list of them
            What the output layer reads.
        """
        return to_numpy_like(graphs, _apart(graphs, self._run(graphs, "embedding")))

    def predict(self, graphs: Graphs) -> PerGraph:
        """Estimate each row of targets from the steps up to it.

        Parameters
        ----------
        graphs : TemporalGraph, or a list of them
            With the features of the fit.

        Returns
        -------
        array of shape (T, N, K), or a list of them
            In the units of the targets.
        """
        prediction = self._run(graphs, "prediction")
        if self._setting("head") == "categorical":
            prediction = prediction.double().softmax(2)
        centre, spread = self._rules.target_units(as_graph_list(graphs))
        return to_numpy_like(graphs, _apart(graphs, prediction[..., : self._rules.n_targets] * spread + centre))

    def _gaussian(self, graphs: Graphs, method: str) -> tuple[Tensor, Tensor]:
        """The mean and deviation for the graphs side by side. `method` names the caller in an error."""
        if self._setting("head") != "gaussian":
            raise ValueError(f"{method} needs a model fitted with head='gaussian'.")
        mean, deviation = training.mean_and_deviation(self._run(graphs, "prediction").double())
        centre, spread = self._rules.target_units(as_graph_list(graphs))
        return mean * spread + centre, deviation * spread

    def predict_deviation(self, graphs: Graphs) -> PerGraph:
        """The standard deviation around `predict`. It needs head="gaussian".

        Parameters
        ----------
        graphs : TemporalGraph, or a list of them
            With the features of the fit.

        Returns
        -------
        array of shape (T, N, K), or a list of them
            In the units of the targets.
        """
        return to_numpy_like(graphs, _apart(graphs, self._gaussian(graphs, "predict_deviation")[1]))

    def predict_quantile(self, graphs: Graphs, q: float | Sequence[float]) -> PerGraph:
        """Quantiles of each row of targets. It needs head="gaussian".

        Parameters
        ----------
        graphs : TemporalGraph, or a list of them
            With the features of the fit.
        q : float, or a list of them
            Levels between 0 and 1.

        Returns
        -------
        array of shape (T, N, K), or a list of them
            Or (Q, T, N, K), for Q levels.
        """
        z = torch.special.ndtri(torch.tensor(check_quantiles(q), dtype=torch.float64))
        mean, deviation = self._gaussian(graphs, "predict_quantile")
        parts = (part.movedim(3, 0) for part in _apart(graphs, mean[..., None] + deviation[..., None] * z))
        return to_numpy_like(graphs, (part if np.ndim(q) else part[0] for part in parts))

    def _errors(self, graphs: Graphs, method: str) -> list[tuple[Tensor, Tensor]]:
        """Per graph, errors and deviations, in the rows of `y`, or else of the x that was predicted."""
        mean, deviation = self._gaussian(graphs, method)
        horizon = self._setting("horizon")
        items = [graph.with_features(self._rules.features) for graph in as_graph_list(graphs)]
        errors = targets_of(items, horizon, mean.shape[2]) - mean
        # The rows that roll round to the front have no target.
        shift = horizon if items[0].y is None else 0
        pairs = zip(_apart(graphs, errors), _apart(graphs, deviation), strict=True)
        return [(error.roll(shift, 0), spread.roll(shift, 0)) for error, spread in pairs]

    def _log_densities(self, graphs: Graphs, method: str) -> list[Tensor]:
        terms = [gaussian_log_density(error, deviation) for error, deviation in self._errors(graphs, method)]
        return [term.nansum(2).masked_fill_(term.isnan().all(2), torch.nan) for term in terms]

    def score_samples(self, graphs: Graphs) -> PerGraph:
        """The log-density of each node's targets. It needs head="gaussian".

        Parameters
        ----------
        graphs : TemporalGraph, or a list of them
            With the features of the fit.

        Returns
        -------
        array of shape (T, N), or a list of them
            log p(y[t] | steps up to t). Without `y`, log p(x[t] | steps up to t - horizon), in the rows that `HMM4G`
            uses. NaN where there is no target.
        """
        return to_numpy_like(graphs, self._log_densities(graphs, "score_samples"))

    def score(self, graphs: Graphs, start: int | None = None) -> float:
        """The mean of `score_samples`. It needs head="gaussian".

        Parameters
        ----------
        graphs : TemporalGraph, or a list of them
            With the features of the fit.
        start : int, optional
            The position of the first step that counts. By default, all do.

        Returns
        -------
        float
            Higher is better.
        """
        # A scikit-learn Pipeline passes its y, which is None, in the place of `start`.
        return mean_from(0 if start is None else start, self._log_densities(graphs, "score"))

    def crps(self, graphs: Graphs, start: int | None = None) -> float:
        """The mean continuous ranked probability score, over the rows of `score`. It needs head="gaussian".

        Parameters
        ----------
        graphs : TemporalGraph, or a list of them
            With the features of the fit.
        start : int, optional
            The position of the first step that counts. By default, all do.

        Returns
        -------
        float
            In the units of the targets. Lower is better.
        """
        terms = [gaussian_crps(error, deviation) for error, deviation in self._errors(graphs, "crps")]
        return mean_from(0 if start is None else start, terms)

    def save(self, path: StrPath) -> None:
        """Write the fitted model as one safetensors file, which `probgraph.load` opens.

        Parameters
        ----------
        path : path
            A file that is there already is replaced.
        """
        self._setting("dtype")
        rules, tensors = self._rules.describe()
        settings = self._fitted_with | {"device": "auto"}
        description = {"name": self.name, "settings": settings, "rules": rules, "history": self.history_}
        write_saved(
            path, Saved("NeuralModel", description, tensors | add_prefix("network.", self.network_.state_dict()))
        )

    @classmethod
    def _from_saved(cls, saved: Saved, device: str, emission: None) -> "NeuralModel":
        _, description, tensors = saved
        kind = cls._by_name[description["name"]]
        model = kind(**kind._format_1_settings | description["settings"]).set_params(device=device)
        rules = Rules.rebuild(description["rules"], tensors)
        with private_generator(seeded_generator(0)):
            network = model._new_network(rules)
        network.load_state_dict(take_prefixed("network.", tensors))
        return model._adopt(network, rules, description["history"])


def _apart(graphs: Graphs, joined: Tensor) -> list[Tensor]:
    """Each graph's own steps and nodes, of [T, N, ...] for the graphs side by side."""
    items: list[TemporalGraph] = as_graph_list(graphs)
    parts = joined.split([graph.n_nodes for graph in items], 1)
    return [part[: len(graph)] for graph, part in zip(items, parts, strict=True)]
