"""What a comparison asks of its models. Each question has its own splits, baselines and measures."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from sklearn.model_selection import ParameterGrid

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.evaluation.catalogue import letters_and_digits, named
from probgraph.evaluation.methods import Direct, Grid, Method, WithReadout
from probgraph.evaluation.metrics import Metric, Tally
from probgraph.evaluation.predictions import Settings
from probgraph.evaluation.splits import GraphSplit, Split, Task, Test
from probgraph.neural import NeuralModel


class Scores(NamedTuple):
    """Of one fitted model, on the held-out cases."""

    tallies: dict[str, Tally]  # by the name of a metric; one that the model lacks is left out
    losses: Array  # [R]: the terms of the question's loss
    units: dict[str, Array]  # each [R], as `Test.units` gives them
    chosen: Settings | None = None  # by the model itself


class Question(ABC):
    """All that differs between comparing values, horizons, classes and links."""

    metrics: ClassVar[Sequence[Metric]]  # the first ranks the models
    loss: ClassVar[Metric]  # chooses settings and gives the verdicts; lower is better
    note: ClassVar[str]  # explains the measures to a report's reader
    horizon: int = 1  # the furthest

    @abstractmethod
    def title(self, graph: TemporalGraph) -> str:
        """What is predicted."""

    @abstractmethod
    def default_splits(self, graph: TemporalGraph, grid: str) -> list[Split]: ...

    @abstractmethod
    def cut(self, graph: TemporalGraph, split: Split) -> tuple[Task, Test]:
        """It refuses a split that does not suit the question, or leaves a part with nothing to predict."""

    @abstractmethod
    def baselines(self, task: Task, grid: str) -> dict[str, Method]: ...

    @abstractmethod
    def default_models(self, task: Task) -> list[str]: ...

    @abstractmethod
    def method(self, model: Any, grid: str, task: Task) -> tuple[str, Method]:
        """The default name of what a user gave, and how to run it."""

    @abstractmethod
    def score(self, predictor: Any, test: Test) -> Scores:
        """Of what a method's `fit` returned."""


def require_one_graph(split: Split, what: str) -> None:
    if isinstance(split, GraphSplit):
        raise ValueError(f"{what} are compared on one graph, not on a list of them.")


def name_of(model: Any) -> str:
    if not hasattr(model, "fit") or isinstance(model, type):
        raise ValueError(f"A model must be a name, an estimator or a Method, not {model!r}.")
    return getattr(model, "name", type(model).__name__)


def estimator_and_grid(model: Any, grid: str, hmm4g: Any) -> tuple[str, Any, Grid]:
    """Its name, then the estimator and its settings. Every name of an HMM4G means `hmm4g`, which suits the question."""
    name = None
    if isinstance(model, str):
        model = "HMM4G" if letters_and_digits(model) == "linkhmm4g" else model
        name, model = named(model, grid)
        if "HMM4G" in name:
            return name_of(hmm4g), hmm4g, {}
        if not isinstance(getattr(model, "estimator", None), NeuralModel):
            raise ValueError(f"{name} is a baseline for values at one horizon. This comparison brings its own.")
    if isinstance(model, Direct | WithReadout):
        return name or name_of(model.estimator), model.estimator, model.grid
    if isinstance(model, Method):
        raise ValueError(f"A Method such as {type(model).__name__} predicts values at one horizon. Give an estimator.")
    return name_of(model), model, {}


@dataclass
class OnGrid(Method):
    """A method whose settings share no work."""

    estimator: Any = None
    grid: Grid = field(default_factory=dict)

    def candidates(self, task: Task) -> list[list[Settings]]:
        return [[settings] for settings in ParameterGrid(self.grid)]

    def errors(self, group: list[Settings], task: Task) -> list[float]:
        return [self.validation_loss(self.learn(settings, task, 0, final=False), task) for settings in group]

    def fit(self, settings: Settings, task: Task, seed: int) -> Any:
        return self.learn(settings, task, seed, final=True)

    @abstractmethod
    def learn(self, settings: Settings, task: Task, seed: int, *, final: bool) -> Any:
        """A predictor. Only a `final` one may learn from the validation part."""

    @abstractmethod
    def validation_loss(self, predictor: Any, task: Task) -> float: ...
