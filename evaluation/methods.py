"""What a comparison can run: a model with a grid of settings, and a way from it to the targets."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.evaluation.readouts import MLPSettings, train_mlps
from probgraph.evaluation.splits import Task
from probgraph.models.base import BaseHMM4G
from probgraph.models.hmm4g import HMM4G
from probgraph.neural import NeuralModel
from probgraph.preprocessing.ridge import Moments, best_ridge

Settings = dict[str, Any]
Grid = dict[str, Sequence[Any]] | list[dict[str, Sequence[Any]]]
COVERAGE = 0.9


class Prediction(NamedTuple):
    """Of every row of targets. The other fields judge a predictive distribution, where there is one."""

    mean: Array  # [T, N, K]
    log_density: Array | None = None  # [T, N]
    crps: Array | None = None  # [T, N, K]
    covered: Array | None = None  # [T, N, K]: whether the central interval holds the target
    chosen: Settings | None = None  # by the model itself

    @classmethod
    def gaussian(cls, mean: Array, deviation: Array, targets: Array) -> "Prediction":
        z = (targets - mean) / deviation
        crps = deviation * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
        covered = np.abs(z) <= stats.norm.ppf((1 + COVERAGE) / 2)
        return cls(mean, np.nansum(stats.norm.logpdf(z) - np.log(deviation), 2), crps, covered)


Predictor = Callable[[TemporalGraph], Prediction]


class Method(ABC):
    is_random = True  # whether final runs with other seeds would differ

    @abstractmethod
    def candidates(self, task: Task) -> list[list[Settings]]:
        """The grid, in groups that share work. Each group is one job."""

    @abstractmethod
    def errors(self, group: list[Settings], task: Task) -> list[float]:
        """Each one's mean squared error on the validation rows."""

    @abstractmethod
    def fit(self, settings: Settings, task: Task, seed: int) -> Predictor: ...


def validation_error(mean: Array, task: Task) -> float:
    targets = task.targets(task.checked)
    return float(np.square(mean - targets)[~np.isnan(targets)].mean())


def predicts_own_values(task: Task) -> bool:
    """Whether the targets are just the next step's x, as HMM4G predicts without a readout."""
    x, y = task.graph.x, task.graph.y
    return task.horizon == 1 if y is None else y.shape == x.shape and np.array_equal(y[:-1], x[1:], equal_nan=True)


def _made(estimator: Any, settings: Settings, seed: int) -> Any:
    model = clone(estimator).set_params(**settings)
    extra = {"random_state": seed, "verbose": False}
    return model.set_params(**{name: value for name, value in extra.items() if name in model.get_params()})


def _by_depth(estimator: Any, grid: Grid) -> list[list[Settings]]:
    """A deeper HMM4G begins with the shallower one, so settings that differ only in depth share a fit."""
    groups: dict[str, list[Settings]] = {}
    for settings in ParameterGrid(grid):
        shared = settings | {"n_layers": 0} if isinstance(estimator, HMM4G) else settings
        groups.setdefault(repr(shared), []).append(settings)
    return list(groups.values())


def _deepest(estimator: Any, group: list[Settings], task: Task) -> tuple[Any, list[int]]:
    depths = [settings.get("n_layers", getattr(estimator, "n_layers", 0)) for settings in group]
    return _fitted(_made(estimator, group[int(np.argmax(depths))], 0), task), depths


def _fitted(model: Any, task: Task) -> Any:
    if isinstance(model, NeuralModel):
        return model.set_params(horizon=task.horizon).fit(task.graph, task.validation)
    return model.fit(task.training)


@dataclass
class Direct(Method):
    """A model's own `predict`. HMM4G needs no validation data to fit, so its final runs learn from that too."""

    estimator: Any
    grid: Grid = field(default_factory=dict)

    def candidates(self, task: Task) -> list[list[Settings]]:
        if isinstance(self.estimator, BaseHMM4G) and not predicts_own_values(task):
            raise ValueError("HMM4G predicts only the next step's x. For other targets, use WithReadout.")
        return _by_depth(self.estimator, self.grid)

    def errors(self, group: list[Settings], task: Task) -> list[float]:
        model, depths = _deepest(self.estimator, group, task)
        layers = [{"layer": depth - 1} if isinstance(model, HMM4G) else {} for depth in depths]
        return [validation_error(model.predict(task.graph, **layer), task) for layer in layers]

    def fit(self, settings: Settings, task: Task, seed: int) -> Predictor:
        model = _fitted(_made(self.estimator, settings, seed), task._replace(training=task.graph))

        def predict(graph: TemporalGraph) -> Prediction:
            if isinstance(model, BaseHMM4G):
                return _mixture_prediction(model, graph)
            if getattr(model, "head", None) != "gaussian":
                return Prediction(model.predict(graph))
            return Prediction.gaussian(
                model.predict(graph), model.predict_deviation(graph), graph.targets(task.horizon)
            )

        return predict


def _mixture_prediction(model: BaseHMM4G, graph: TemporalGraph) -> Prediction:
    targets, longer = graph.targets(), copy.copy(graph)
    # The last target is a step of its own, whose edges do not matter.
    longer.x, longer.present = (
        np.concatenate([graph.x, targets[-1:]]),
        np.concatenate([graph.present, graph.present[-1:]]),
    )
    if (offsets := graph.flat_edges.offsets) is not None:
        longer.flat_edges = replace(graph.flat_edges, offsets=np.append(offsets, offsets[-1]))
    low, high = model.predict_quantile(graph, [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2])
    crps, covered = model.crps_samples(longer)[1:], (low <= targets) & (targets <= high)
    chosen = getattr(model, "best_params_", None)
    return Prediction(model.predict(graph), model.score_samples(longer)[1:], crps, covered, chosen)


@dataclass
class WithReadout(Method):
    """A model's `transform`, then a ridge regression, or an MLP if `mlp` is a grid of `MLPSettings`."""

    estimator: Any
    grid: Grid = field(default_factory=dict)
    mlp: Grid | None = None

    def candidates(self, task: Task) -> list[list[Settings]]:
        readouts = [{f"mlp_{name}": value for name, value in item.items()} for item in ParameterGrid(self.mlp or {})]
        return [
            [own | readout for own in group for readout in readouts] for group in _by_depth(self.estimator, self.grid)
        ]

    def errors(self, group: list[Settings], task: Task) -> list[float]:
        model, depths = _deepest(self.estimator, [_parts(settings)[0] for settings in group], task)
        embeddings, targets = model.transform(task.graph), (task.targets(task.learned), task.targets(task.checked))
        moments = [_moments(embeddings, part) for part in targets if self.mlp is None]
        errors = np.empty(len(group))
        for depth in set(depths):
            columns, rows = _columns(model, depth, embeddings.shape[2]), np.flatnonzero(np.equal(depths, depth))
            if moments:
                ridge = best_ridge(*(part.of_columns(columns) for part in moments))
                errors[rows] = np.average(ridge.validation_errors, weights=moments[1].sums[:, 0, 0])
            else:
                mlps = train_mlps(embeddings[..., columns], *targets, [_parts(group[row])[1] for row in rows])
                errors[rows] = [mlp.validation_error for mlp in mlps]
        return errors.tolist()

    def fit(self, settings: Settings, task: Task, seed: int) -> Predictor:
        own, mlp = _parts(settings)
        model = _fitted(_made(self.estimator, own, seed), task)
        embeddings, targets = model.transform(task.graph), (task.targets(task.learned), task.targets(task.checked))
        readout = (
            best_ridge(*(_moments(embeddings, part) for part in targets))
            if self.mlp is None
            else train_mlps(embeddings, *targets, [mlp], seed)[0]
        )
        return lambda graph: Prediction(readout.predict(model.transform(graph)))


def _parts(settings: Settings) -> tuple[Settings, MLPSettings]:
    mlp = {name.removeprefix("mlp_"): value for name, value in settings.items() if name.startswith("mlp_")}
    return {name: value for name, value in settings.items() if not name.startswith("mlp_")}, MLPSettings(**mlp)


def _moments(embeddings: Array, targets: Array) -> Moments:
    steps = np.flatnonzero(~np.isnan(targets).all((1, 2)))
    rows = slice(steps[0], steps[-1] + 1)
    return Moments.of([(embeddings[rows], targets[rows])])


def _columns(model: Any, depth: int, width: int) -> Array:
    """Of an embedding, those that a stack of this depth would give: its layers' states, then their memories."""
    if not isinstance(model, HMM4G):
        return np.arange(width)
    plain = model.n_layers * model.n_states * (1 + model.n_states * (model.embedding == "unibigram"))
    return np.r_[: plain * depth // model.n_layers, plain : plain + (width - plain) * depth // model.n_layers]


@dataclass
class Either(Method):
    """Lets validation choose among several methods. Those that cannot predict the targets are left out."""

    methods: dict[str, Method]

    def _groups(self, task: Task) -> Iterator[list[Settings]]:
        for name, method in self.methods.items():
            if (
                not isinstance(method, Direct)
                or not isinstance(method.estimator, BaseHMM4G)
                or predicts_own_values(task)
            ):
                yield from ([{"method": name} | settings for settings in group] for group in method.candidates(task))

    def _own(self, settings: Settings) -> Settings:
        return {name: value for name, value in settings.items() if name != "method"}

    def candidates(self, task: Task) -> list[list[Settings]]:
        return list(self._groups(task))

    def errors(self, group: list[Settings], task: Task) -> list[float]:
        return self.methods[group[0]["method"]].errors(list(map(self._own, group)), task)

    def fit(self, settings: Settings, task: Task, seed: int) -> Predictor:
        return self.methods[settings["method"]].fit(self._own(settings), task, seed)
