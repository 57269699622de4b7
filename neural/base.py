"""What every neural model offers its user."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from torch import Tensor

from probgraph._core.devices import DTYPES, choose_device, private_generator
from probgraph._core.progress import bars
from probgraph._core.tensors import add_prefix, take_prefixed
from probgraph._core.typing import StrPath
from probgraph._core.validation import check_choice, check_integer, check_number, check_quantiles, seeded_generator
from probgraph.data.graph import TemporalGraph
from probgraph.data.graph_lists import Graphs, PerGraph, as_graph_list, mean_from, require_unsharded, to_numpy_like
from probgraph.emissions.scores import HALF_LOG_TWO_PI, mean_magnitude
from probgraph.io.format import Saved, write_saved
from probgraph.neural import training
from probgraph.neural.batches import Union
from probgraph.neural.cells import Network
from probgraph.neural.preprocessor import Rules, split, targets_of
from probgraph.neural.snapshots import Snapshots
from probgraph.neural.training import OPTIMISERS, Lesson

_INFERENCE_NODES = 4096
_COUNTS = ("hidden", "horizon", "max_epochs", "patience", "truncation", "batch_size")
_COUNTS_OF_SOME = ("order", "heads", "window", "max_neighbours", "n_layers")


@dataclass(eq=False, repr=False, kw_only=True)
class NeuralModel(BaseEstimator):
    """Row t of `predict` estimates row t of `graph.targets(horizon)` from the steps up to t.

    Parameters
    ----------
    hidden : units per layer.
    horizon : how far ahead a graph without `y` is predicted.
    head : "point" learns by squared error; "gaussian" learns a deviation too, and has a likelihood and intervals.
    scale : "pooled" or "node", as for `HMM4G`; it applies to inputs and targets.
    use_weights : whether edge weights count. Attention never reads them.
    optimiser, learning_rate, weight_decay : "adam" or "adagrad", and its settings.
    max_epochs, patience : training stops after `patience` epochs with no better validation loss, and keeps the best.
    truncation : steps per gradient update. The state carries on; the gradient does not.
    batch_size : about how many nodes with targets go into one update. Nodes that need each other stay together.
    dtype, device, random_state, verbose : as for `HMM4G`.

    Attributes
    ----------
    network_ : the `torch.nn.Module`.
    history_ : each epoch's "training" and "validation" loss, on standardised targets.
    """

    name: ClassVar[str]  # in tables and saved files
    _by_name: ClassVar[dict[str, type["NeuralModel"]]] = {}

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
        """A new, untrained network."""
        raise NotImplementedError

    def _check_settings(self) -> None:
        for name, value in self.get_params().items():
            if name in _COUNTS + _COUNTS_OF_SOME:
                check_integer(name, value, 1)
        for name, choices in [("head", ("point", "gaussian")), ("scale", ("pooled", "node")), ("dtype", DTYPES)]:
            check_choice(name, getattr(self, name), choices)
        check_choice("optimiser", self.optimiser, OPTIMISERS)
        check_number("learning_rate", self.learning_rate, 0)
        if self.weight_decay != 0:
            check_number("weight_decay", self.weight_decay, 0)

    def _new_network(self, rules: Rules) -> Network:
        return self.build(rules.n_inputs, rules.n_targets * (1 + (self.head == "gaussian"))).to(DTYPES[self.dtype])

    def _lessons(self, network: Network, union: Union, targets: Tensor, size: int, rng: Any) -> list[Lesson]:
        device = choose_device(self.device, DTYPES[self.dtype])
        batches = union.partition(network, targets.isfinite().any(2).any(0).numpy(), size, rng)
        return [
            Lesson.of(
                union.snapshots(nodes, device, with_edges=network.hops != 0),
                targets[:, nodes].to(device),
                self.truncation,
            )
            for nodes in batches
        ]

    def _learn(self, network: Network, lessons: list[Lesson], checks: list[Lesson], rng: Any) -> dict[str, list[float]]:
        optimiser = OPTIMISERS[self.optimiser](
            network.parameters(), self.learning_rate, weight_decay=self.weight_decay, foreach=True
        )
        with bars(self.verbose, [self.name], self.max_epochs) as report:
            schedule = self.head == "gaussian", self.max_epochs, self.patience
            return training.train(network, optimiser, lessons, checks, *schedule, rng, report)

    def fit(self, graphs: Graphs, validation: Any = None) -> Self:
        """`validation` is the first held-out step, some nodes' labels, or further graphs.

        By default it is the last tenth of the steps. A training row whose target lies past the split is dropped.
        """
        self._check_settings()
        data, dtype, rng = (
            split(require_unsharded(graphs, self.name), validation, self.horizon),
            DTYPES[self.dtype],
            seeded_generator(self.random_state),
        )
        rules = Rules.learn(data, self.horizon, self.scale == "node", self.use_weights)
        union, (centre, spread) = rules.union(data.graphs, dtype), rules.target_units(data.graphs)
        targets = targets_of(data.graphs, self.horizon).sub_(centre).div_(spread).to(dtype)
        learned, held_out = (targets.where(torch.tensor(mask[..., None]), torch.nan) for mask in data[2:])
        if validation is not None and held_out.isnan().all():
            raise ValueError("The validation rows have no targets.")
        with private_generator(rng):
            network = self._new_network(rules).to(choose_device(self.device, dtype))
            lessons = self._lessons(network, union, learned, self.batch_size, rng)
            history = self._learn(
                network, lessons, self._lessons(network, union, held_out, _INFERENCE_NODES, None), rng
            )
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
        dtype = DTYPES[self._setting("dtype")]
        device = choose_device(self.device, dtype)
        network = self.network_ if device.type == "cpu" else copy.deepcopy(self.network_).to(device)
        return network.eval(), self._rules.union(as_graph_list(graphs), dtype), device

    def snapshots(self, graphs: Graphs) -> Snapshots:
        """The graphs side by side on the CPU, as `network_` reads them."""
        union = self._ready(graphs)[1]
        return union.snapshots(np.arange(sum(union.sizes)), torch.device("cpu"))

    @torch.no_grad()
    def _run(self, graphs: Graphs, field: str) -> Tensor:
        """One field of the network's output, for the graphs side by side."""
        network, union, device = self._ready(graphs)
        result, length = None, self._setting("truncation")
        for nodes in union.partition(network, np.ones(sum(union.sizes)), _INFERENCE_NODES, None):
            data, starts = union.snapshots(nodes, device, with_edges=network.hops != 0), range(0, len(union.x), length)
            runs = [data.during(start, start + length) for start in starts]
            for start, output in zip(starts, training.outputs(network, runs), strict=True):
                part = getattr(output, field).cpu()
                result = part.new_empty(*union.present.shape, part.shape[2]) if result is None else result
                result[start : start + length, nodes] = part
        assert result is not None
        if not result.isfinite().all():
            step = int((~result.isfinite()).flatten(1).any(1).long().argmax())
            raise ValueError(f"The network's output is not finite at step {step}: look there for extreme values.")
        return result

    def transform(self, graphs: Graphs) -> PerGraph:
        """[T, N, D]: what the output layer reads."""
        return to_numpy_like(graphs, _apart(graphs, self._run(graphs, "embedding")))

    def predict(self, graphs: Graphs) -> PerGraph:
        """[T, N, K], in the units of the targets."""
        prediction = self._run(graphs, "prediction")
        centre, spread = self._rules.target_units(as_graph_list(graphs))
        return to_numpy_like(graphs, _apart(graphs, prediction[..., : self._rules.n_targets] * spread + centre))

    def _gaussian(self, graphs: Graphs, method: str) -> tuple[Tensor, Tensor]:
        if self._setting("head") != "gaussian":
            raise ValueError(f"{method} needs a model fitted with head='gaussian'.")
        mean, deviation = training.mean_and_deviation(self._run(graphs, "prediction").double())
        centre, spread = self._rules.target_units(as_graph_list(graphs))
        return mean * spread + centre, deviation * spread

    def predict_deviation(self, graphs: Graphs) -> PerGraph:
        """[T, N, K]: the standard deviation around `predict`."""
        return to_numpy_like(graphs, _apart(graphs, self._gaussian(graphs, "predict_deviation")[1]))

    def predict_quantile(self, graphs: Graphs, q: float | Sequence[float]) -> PerGraph:
        """[T, N, K], or [Q, T, N, K] for several levels."""
        z = torch.special.ndtri(torch.tensor(check_quantiles(q), dtype=torch.float64))
        mean, deviation = self._gaussian(graphs, "predict_quantile")
        parts = (part.movedim(3, 0) for part in _apart(graphs, mean[..., None] + deviation[..., None] * z))
        return to_numpy_like(graphs, (part if np.ndim(q) else part[0] for part in parts))

    def _errors(self, graphs: Graphs, method: str) -> list[tuple[Tensor, Tensor]]:
        """Per graph, errors and deviations, in the rows of `y`, or else of the x that was predicted."""
        (mean, deviation), horizon = self._gaussian(graphs, method), self._setting("horizon")
        items = [graph.with_features(self._rules.features) for graph in as_graph_list(graphs)]
        both = torch.stack([targets_of(items, horizon, mean.shape[2]) - mean, deviation], 3)
        # The rows that roll round to the front have no target.
        parts = (part.roll(horizon * (items[0].y is None), 0) for part in _apart(graphs, both))
        return [(part[..., 0], part[..., 1]) for part in parts]

    def _log_densities(self, graphs: Graphs, method: str) -> list[Tensor]:
        terms = [-(e / s).square() / 2 - s.log() - HALF_LOG_TWO_PI for e, s in self._errors(graphs, method)]
        return [term.nansum(2).masked_fill_(term.isnan().all(2), torch.nan) for term in terms]

    def score_samples(self, graphs: Graphs) -> PerGraph:
        """[T, N]: log p(y[t]); without `y`, log p(x[t] | steps up to t - horizon), as `HMM4G` gives it."""
        return to_numpy_like(graphs, self._log_densities(graphs, "score_samples"))

    def score(self, graphs: Graphs, start: int = 0) -> float:
        """The mean of `score_samples` from position `start` on."""
        return mean_from(start, self._log_densities(graphs, "score"))

    def crps(self, graphs: Graphs, start: int = 0) -> float:
        """The mean continuous ranked probability score, over the rows of `score`."""
        return mean_from(
            start, [mean_magnitude(e, s) - s / math.sqrt(math.pi) for e, s in self._errors(graphs, "crps")]
        )

    def save(self, path: StrPath) -> None:
        """Write the fitted model as one safetensors file, which `probgraph.load` opens."""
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
        model = cls._by_name[description["name"]](**description["settings"]).set_params(device=device)
        rules = Rules.rebuild(description["rules"], tensors)
        with private_generator(seeded_generator(0)):
            network = model._new_network(rules)
        network.load_state_dict(take_prefixed("network.", tensors))
        return model._adopt(network, rules, description["history"])


def _apart(graphs: Graphs, joined: Tensor) -> list[Tensor]:
    items: list[TemporalGraph] = as_graph_list(graphs)
    parts = joined.split([graph.n_nodes for graph in items], 1)
    return [part[: len(graph)] for graph, part in zip(items, parts, strict=True)]
