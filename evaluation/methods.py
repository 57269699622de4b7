"""What a comparison can run: a model with a grid of settings, and a way from it to the targets."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid
from sklearn.pipeline import Pipeline

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.data.joining import side_by_side
from probgraph.data.timeline import following
from probgraph.evaluation.predictions import INTERVAL_LEVELS, Cases, Prediction, Predictor, Settings
from probgraph.evaluation.readouts import MLP, MLPSettings, train_mlps
from probgraph.evaluation.splits import Task, without_targets
from probgraph.models.base import BaseHMM4G
from probgraph.models.hmm4g import HMM4G
from probgraph.neural import NeuralModel
from probgraph.preprocessing.ridge import Moments, Ridge, best_ridge

Grid = dict[str, Sequence[Any]] | list[dict[str, Sequence[Any]]]
_MLP_PREFIX = "mlp_"  # marks a setting as the readout's


class Method(ABC):
    """Anything that `compare` can tune and score. Subclass it where `Direct` and `WithReadout` do not fit.

    Attributes
    ----------
    is_random : bool
        Whether final runs with other seeds would differ.

    Examples
    --------
    >>> class Zero(pg.evaluation.Method):
    ...     def candidates(self, task):
    ...         return [[{}]]
    ...
    ...     def errors(self, group, task):
    ...         return [np.nanmean(task.targets(task.checked) ** 2)]
    ...
    ...     def fit(self, settings, task, seed):
    ...         return lambda graph: pg.evaluation.Prediction(np.zeros(graph.x.shape))
    >>> pg.evaluation.compare(pg.datasets.simulate_outbreak(8, 40), Zero()).table.index[-1]
    'Zero'
    """

    is_random = True

    @abstractmethod
    def candidates(self, task: Task) -> list[list[Settings]]:
        """List the settings to try.

        Parameters
        ----------
        task : Task
            The training and validation data.

        Returns
        -------
        list of lists of dict
            The grid, in groups that share work. Each group is one job.
        """

    @abstractmethod
    def errors(self, group: list[Settings], task: Task) -> list[float]:
        """Try one group of settings.

        Parameters
        ----------
        group : list of dict
            One of those from `candidates`.
        task : Task
            The training and validation data.

        Returns
        -------
        list of float
            Each setting's mean squared error on the rows `task.checked`.
        """

    @abstractmethod
    def fit(self, settings: Settings, task: Task, seed: int) -> Predictor:
        """Make one final fit.

        Parameters
        ----------
        settings : dict
            The chosen ones.
        task : Task
            The training and validation data.
        seed : int
            Of this run.

        Returns
        -------
        callable
            From one graph to its `Prediction`.
        """


def validation_error(mean: Array, task: Task) -> float:
    """The mean squared error of `mean` [T, N, K] on the validation rows."""
    return float(np.square(Cases.of(Prediction(mean), task.targets(task.checked)).errors).mean())


def predicts_own_values(task: Task) -> bool:
    """Whether the targets are just the next step's x, as HMM4G predicts without a readout."""

    def is_next_x(graph: TemporalGraph) -> bool:
        if graph.y is None:
            return task.horizon == 1
        return graph.y.shape == graph.x.shape and np.array_equal(graph.y[:-1], graph.x[1:], equal_nan=True)

    return all(map(is_next_x, task.graphs))


def configured(estimator: Any, settings: Settings, seed: int, device: str | None) -> Any:
    """A quiet, seeded and unfitted copy. A `device` replaces its own, and those of a pipeline's steps."""
    model = clone(estimator).set_params(**settings)
    extra: Settings = {"random_state": seed, "verbose": False}
    if device is not None:
        extra |= {name: device for name in model.get_params() if name.rpartition("__")[2] == "device"}
    return model.set_params(**{name: value for name, value in extra.items() if name in model.get_params()})


def _grouped_by_depth(estimator: Any, grid: Grid) -> list[list[Settings]]:
    """A deeper HMM4G begins with the shallower one, so settings that differ only in depth share a fit."""
    groups: dict[str, list[Settings]] = {}
    for settings in ParameterGrid(grid):
        shared = settings | {"n_layers": 0} if isinstance(estimator, HMM4G) else settings
        groups.setdefault(repr(shared), []).append(settings)
    return list(groups.values())


def _fit_deepest(estimator: Any, group: list[Settings], task: Task) -> tuple[Any, list[int]]:
    """The one fit that serves a whole group, and each setting's depth."""
    depths = [settings.get("n_layers", getattr(estimator, "n_layers", 0)) for settings in group]
    deepest = configured(estimator, group[int(np.argmax(depths))], 0, task.device)
    return fitted_to(deepest, task), depths


def _takes_lists(model: Any) -> bool:
    """A user's own estimator need take only one graph."""
    if isinstance(model, Pipeline):
        return all(_takes_lists(step) for _, step in model.steps)
    return isinstance(model, BaseHMM4G | NeuralModel)


def fitted_to(model: Any, task: Task, *, learn_validation: bool = False) -> Any:
    """A network never learns from the validation part, which it needs to stop early."""
    if isinstance(model, NeuralModel):
        has_validation_graphs = len(task.graphs) > len(task.training_graphs)
        graphs = task.training_graphs if has_validation_graphs else task.graphs
        return model.set_params(horizon=task.horizon).fit(graphs, task.validation)
    joined, graphs = (task.graph, task.graphs) if learn_validation else (task.training, task.training_graphs)
    return model.fit(graphs if len(graphs) > 1 and _takes_lists(model) else joined)


def _answers(model: Any, method: str, task: Task, **options: Any) -> Array:
    """[T, N, ...] over `task.graph`: what that method of the model gives for each graph in it."""
    ask = partial(getattr(model, method), **options)
    graphs = list(map(without_targets, task.graphs))
    arrays = ask(graphs) if _takes_lists(model) else [ask(graph) for graph in graphs]
    return side_by_side(arrays, arrays[0].dtype.type(0))


@dataclass
class Direct(Method):
    """A model's own `predict`. HMM4G needs no validation data to fit, so its final runs learn from that too.

    Parameters
    ----------
    estimator : estimator
        With `fit` and `predict` methods that take a graph.
    grid : dict of lists, or a list of them
        The settings to try, as scikit-learn's `ParameterGrid` takes them.

    Examples
    --------
    >>> method = pg.evaluation.Direct(pg.HMM4G(n_layers=1), {"n_states": [2, 3]})
    >>> len(pg.evaluation.compare(pg.datasets.simulate_outbreak(8, 40), method, n_seeds=1).trials)
    2
    """

    estimator: Any
    grid: Grid = field(default_factory=dict)

    def _suits(self, task: Task) -> bool:
        return not isinstance(self.estimator, BaseHMM4G) or predicts_own_values(task)

    def candidates(self, task: Task) -> list[list[Settings]]:
        if not self._suits(task):
            raise ValueError("HMM4G predicts only the next step's x. For other targets, use WithReadout.")
        return _grouped_by_depth(self.estimator, self.grid)

    def errors(self, group: list[Settings], task: Task) -> list[float]:
        model, depths = _fit_deepest(self.estimator, group, task)
        layers = [{"layer": depth - 1} if isinstance(model, HMM4G) else {} for depth in depths]
        return [validation_error(_answers(model, "predict", task, **layer), task) for layer in layers]

    def fit(self, settings: Settings, task: Task, seed: int) -> Predictor:
        model = fitted_to(configured(self.estimator, settings, seed, task.device), task, learn_validation=True)

        def predict(graph: TemporalGraph) -> Prediction:
            if isinstance(model, BaseHMM4G):
                return _mixture_prediction(model, graph)
            if getattr(model, "head", None) != "gaussian":
                return Prediction(model.predict(without_targets(graph)))
            inputs = without_targets(graph)
            mean, deviation = model.predict(inputs), model.predict_deviation(inputs)
            return Prediction.gaussian(mean, deviation, graph.targets(task.horizon))

        return predict


def _mixture_prediction(model: BaseHMM4G, graph: TemporalGraph) -> Prediction:
    """HMM4G scores the x of each step, so the last row's target becomes one more step, whose edges do not matter."""
    targets = graph.targets()
    last_target = graph[-1:].replace(x=targets[-1:], times=following(graph.times, 1, graph.first_step))
    longer = TemporalGraph.concatenate([graph, last_target])
    low, high = model.predict_quantile(graph, INTERVAL_LEVELS)
    return Prediction(
        mean=model.predict(graph),
        log_density=model.score_samples(longer)[1:],
        crps=model.crps_samples(longer)[1:],
        covered=(low <= targets) & (targets <= high),
        chosen=getattr(model, "best_params_", None),
    )


@dataclass
class WithReadout(Method):
    """A model's `transform`, then a ridge regression or an MLP from those embeddings to the targets.

    Parameters
    ----------
    estimator : estimator
        With `fit` and `transform` methods that take a graph.
    grid : dict of lists, or a list of them
        The estimator's settings to try.
    mlp : dict of lists, or a list of them, optional
        The settings of `mlp_readout` to try. Without it, the readout is a ridge regression.

    Examples
    --------
    >>> method = pg.evaluation.WithReadout(pg.HMM4G(n_states=2), {"n_layers": [1, 2]})
    >>> len(pg.evaluation.compare(pg.datasets.simulate_outbreak(8, 40), method, n_seeds=1).trials)
    2
    """

    estimator: Any
    grid: Grid = field(default_factory=dict)
    mlp: Grid | None = None

    def candidates(self, task: Task) -> list[list[Settings]]:
        readouts = [
            {_MLP_PREFIX + name: value for name, value in settings.items()}
            for settings in ParameterGrid(self.mlp or {})
        ]
        groups = _grouped_by_depth(self.estimator, self.grid)
        return [[own | readout for own in group for readout in readouts] for group in groups]

    def errors(self, group: list[Settings], task: Task) -> list[float]:
        model, depths = _fit_deepest(self.estimator, list(map(_model_settings, group)), task)
        embeddings = _answers(model, "transform", task)
        learned, checked = task.targets(task.learned), task.targets(task.checked)
        if self.mlp is None:
            training, validation = moments_of(embeddings, learned), moments_of(embeddings, checked)
            n_checked = validation.sums[:, 0, 0]  # of each target
        errors = np.empty(len(group))
        for depth in set(depths):
            columns = _columns_up_to(model, depth, embeddings.shape[2])
            members = np.flatnonzero(np.equal(depths, depth))
            if self.mlp is None:
                ridge = best_ridge(training.of_columns(columns), validation.of_columns(columns))
                errors[members] = np.average(ridge.validation_errors, weights=n_checked)
            else:
                grid = [_mlp_settings(group[member]) for member in members]
                mlps = train_mlps(embeddings[..., columns], learned, checked, grid, 0, task.device)
                errors[members] = [mlp.validation_error for mlp in mlps]
        return errors.tolist()

    def fit(self, settings: Settings, task: Task, seed: int) -> Predictor:
        model = fitted_to(configured(self.estimator, _model_settings(settings), seed, task.device), task)
        embeddings = _answers(model, "transform", task)
        learned, checked = task.targets(task.learned), task.targets(task.checked)
        readout: Ridge | MLP
        if self.mlp is None:
            readout = best_ridge(moments_of(embeddings, learned), moments_of(embeddings, checked))
        else:
            (readout,) = train_mlps(embeddings, learned, checked, [_mlp_settings(settings)], seed, task.device)
        return lambda graph: Prediction(readout.predict(model.transform(without_targets(graph))))


def _model_settings(settings: Settings) -> Settings:
    return {name: value for name, value in settings.items() if not name.startswith(_MLP_PREFIX)}


def _mlp_settings(settings: Settings) -> MLPSettings:
    own = {name.removeprefix(_MLP_PREFIX): value for name, value in settings.items() if name.startswith(_MLP_PREFIX)}
    return MLPSettings(**own)


def moments_of(embeddings: Array, targets: Array) -> Moments:
    """Over the steps from the first target to the last."""
    steps = np.flatnonzero(~np.isnan(targets).all((1, 2)))
    rows = slice(steps[0], steps[-1] + 1)
    return Moments.of([(embeddings[rows], targets[rows])])


def _columns_up_to(model: Any, depth: int, width: int) -> Array:
    """Of an embedding, those that a stack of this depth would give: its layers' states, then their memories."""
    if not isinstance(model, HMM4G):
        return np.arange(width)
    state_width = model.n_states + (model.n_states**2 if model.embedding == "unibigram" else 0)
    first_memory = model.n_layers * state_width
    memory_width = (width - first_memory) // model.n_layers
    return np.concatenate([np.arange(depth * state_width), first_memory + np.arange(depth * memory_width)])


@dataclass
class Either(Method):
    """Lets validation choose among several methods. Those that cannot predict the targets are left out.

    Parameters
    ----------
    methods : dict of Method
        By the name that the setting "method" will show.

    Examples
    --------
    >>> from probgraph.evaluation import Direct, Either, WithReadout, compare
    >>> either = Either({"own": Direct(pg.HMM4G(2, 1)), "ridge": WithReadout(pg.HMM4G(2, 1))})
    >>> compare(pg.datasets.simulate_outbreak(8, 40), either, n_seeds=1).trials["settings"].tolist()
    ['method=own', 'method=ridge']
    """

    methods: dict[str, Method]

    def candidates(self, task: Task) -> list[list[Settings]]:
        return [
            [{"method": name} | settings for settings in group]
            for name, method in self.methods.items()
            if not isinstance(method, Direct) or method._suits(task)
            for group in method.candidates(task)
        ]

    def errors(self, group: list[Settings], task: Task) -> list[float]:
        return self.methods[group[0]["method"]].errors(list(map(_without_method, group)), task)

    def fit(self, settings: Settings, task: Task, seed: int) -> Predictor:
        return self.methods[settings["method"]].fit(_without_method(settings), task, seed)


def _without_method(settings: Settings) -> Settings:
    return {name: value for name, value in settings.items() if name != "method"}
