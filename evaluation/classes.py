"""The question of each node's class, which is fixed or changes over time."""

import warnings
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import ParameterGrid
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.evaluation.methods import Method, configured
from probgraph.evaluation.metrics import Metric, tally
from probgraph.evaluation.node_features import EdgeFeatures, spectral_positions
from probgraph.evaluation.predictions import Settings
from probgraph.evaluation.questions import OnGrid, Question, Scores, estimator_and_grid, require_one_graph
from probgraph.evaluation.splits import (
    NodeSplit,
    Split,
    Task,
    Test,
    has_fixed_targets,
    require_targets,
    time_split,
    without_targets,
)
from probgraph.models.hmm4g import HMM4G
from probgraph.models.links import LinkHMM4G
from probgraph.neural import NeuralModel
from probgraph.neural.preprocessor import class_numbers

# Arrays have a row per step if classes change, and else one row in all.
Classifier = Callable[[TemporalGraph], Array]  # gives probabilities [rows, N, C]
Embedder = Callable[[TemporalGraph], Array]  # gives [rows, N, D]

LOG_LOSS = Metric("log_loss", "Log-loss", has_std=True)
ACCURACY = Metric("accuracy", "Accuracy", has_std=True, is_share=True, higher_is_better=True)
MACRO_F1 = Metric("macro_f1", "Macro-F1", is_share=True, higher_is_better=True)
_N_FOLDS, _MOST_CLASSES = 5, 1000
_MOST_READOUT_ROWS = 20_000
_LEAST_PROBABILITY = 1e-15
_LOGISTIC = [{"readout": "logistic", "C": strength} for strength in (0.01, 0.1, 1.0, 10.0)]
_MLP = [{"readout": "mlp", "alpha": 1.0}]


def numbered(graph: TemporalGraph) -> TemporalGraph:
    """With class numbers in `y`. If the graph names no classes, each distinct value is one."""
    if graph.y is None or graph.y.shape[2] != 1:
        raise ValueError("Classes need one target per node: name its column with `targets`.")
    if graph.classes is not None:
        return graph.replace(y=class_numbers(graph))
    values = np.unique(graph.y[~np.isnan(graph.y)])
    if len(values) > _MOST_CLASSES:
        raise ValueError(f"The target has {len(values):,} values, and classes are limited to {_MOST_CLASSES:,}.")
    return graph.replace(y=np.where(np.isnan(graph.y), np.nan, values.searchsorted(graph.y)), classes=values)


@dataclass(frozen=True)
class Labelling:
    """How a graph's steps become cases: one per node if its class is fixed, else one per node and step."""

    n_classes: int
    is_fixed: bool

    def labels(self, targets: Array) -> Array:
        """[rows, N] from [T, N, 1]; NaN where there is none."""
        return np.fmax.reduce(targets[..., 0], keepdims=True) if self.is_fixed else targets[..., 0]

    def known(self, task: Task, *, final: bool) -> Array:
        """The labels to learn from."""
        return self.labels(task.targets(task.learned | task.checked if final else task.learned))

    def pooled(self, values: Array, graph: TemporalGraph) -> Array:
        """[rows, N, D] from [T, N, D]."""
        if not self.is_fixed:
            return values
        return (np.einsum("tnd,tn->nd", values, graph.present) / graph.present.sum(0).clip(1)[:, None])[None]

    def smoothed(self, probabilities: Array, n_cases: int) -> Array:
        """As if one more case had been of no class in particular, so that an unseen class is not impossible."""
        return (n_cases * probabilities + 1 / self.n_classes) / (n_cases + 1)


def _log_losses(probabilities: Array, labels: Array) -> Array:
    """Of each case that has a label."""
    seen = ~np.isnan(labels)
    return -np.log(probabilities[seen, labels[seen].astype(int)].clip(_LEAST_PROBABILITY))


@dataclass(kw_only=True)
class _ClassMethod(OnGrid):
    labelling: Labelling

    def validation_loss(self, predictor: Classifier, task: Task) -> float:
        labels = self.labelling.labels(task.targets(task.checked))
        return float(_log_losses(predictor(without_targets(task.graph)), labels).mean())


class LargestClass(_ClassMethod):
    """Gives every node the classes' shares."""

    is_random = False

    def learn(self, settings: Settings, task: Task, seed: int, *, final: bool) -> Classifier:
        labelling, known = self.labelling, self.labelling.known(task, final=final)
        counts = np.bincount(known[~np.isnan(known)].astype(int), minlength=labelling.n_classes)
        shares = labelling.smoothed(counts / counts.sum(), counts.sum())
        return lambda graph: np.broadcast_to(
            shares, (1 if labelling.is_fixed else len(graph), graph.n_nodes, len(shares))
        )


@dataclass(kw_only=True)
class _Readout(_ClassMethod):
    """Embeddings learned without labels, then a logistic regression or an MLP."""

    readouts: list[Settings] = field(default_factory=lambda: _LOGISTIC)

    @abstractmethod
    def embedder(self, settings: Settings, training: TemporalGraph, seed: int, device: str | None) -> Embedder:
        """Fitted to `training`."""

    def candidates(self, task: Task) -> list[list[Settings]]:
        return [[own | readout for readout in self.readouts] for own in ParameterGrid(self.grid)]

    def errors(self, group: list[Settings], task: Task) -> list[float]:
        embeddings = self._embedder(group[0], task.training, 0, task.device)(without_targets(task.graph))
        known, checked = self.labelling.known(task, final=False), self.labelling.labels(task.targets(task.checked))
        readouts = (self._readout(settings, embeddings, known, 0) for settings in group)
        return [float(_log_losses(readout(embeddings), checked).mean()) for readout in readouts]

    def learn(self, settings: Settings, task: Task, seed: int, *, final: bool) -> Classifier:
        embed, known = self._embedder(settings, task.graph, seed, task.device), self.labelling.known(task, final=final)
        readout = self._readout(settings, embed(without_targets(task.graph)), known, seed)
        return lambda graph: readout(embed(graph))

    def _embedder(self, settings: Settings, training: TemporalGraph, seed: int, device: str | None) -> Embedder:
        own = {name: value for name, value in settings.items() if name not in ("readout", "C", "alpha")}
        return self.embedder(own, without_targets(training), seed, device)

    def _readout(self, settings: Settings, embeddings: Array, labels: Array, seed: int) -> Callable[[Array], Array]:
        cases = np.flatnonzero(~np.isnan(labels))
        if len(cases) > _MOST_READOUT_ROWS:
            cases = np.random.default_rng(seed).choice(cases, _MOST_READOUT_ROWS, replace=False)
        if settings["readout"] == "logistic":
            classifier = LogisticRegression(C=settings["C"], max_iter=300)
        else:
            classifier = MLPClassifier((32,), solver="lbfgs", alpha=settings["alpha"], max_iter=100, random_state=seed)
        model, width = make_pipeline(StandardScaler(), classifier), embeddings.shape[2]
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # validation judges the result
            model.fit(embeddings.reshape(-1, width)[cases], labels.ravel()[cases].astype(int))

        def read(rows: Array) -> Array:
            probabilities = np.zeros((*rows.shape[:2], self.labelling.n_classes))
            probabilities[..., model.classes_] = model.predict_proba(rows.reshape(-1, width)).reshape(
                *rows.shape[:2], -1
            )
            return self.labelling.smoothed(probabilities, len(cases))

        return read


class Spectral(_Readout):
    is_random = False

    def embedder(self, settings: Settings, training: TemporalGraph, seed: int, device: str | None) -> Embedder:
        positions, is_fixed = spectral_positions(training, **settings), self.labelling.is_fixed
        return lambda graph: np.broadcast_to(positions, (1 if is_fixed else len(graph), *positions.shape))


class Embedded(_Readout):
    def embedder(self, settings: Settings, training: TemporalGraph, seed: int, device: str | None) -> Embedder:
        model = configured(self.estimator, settings, seed, device).fit(training)
        if self.labelling.is_fixed and isinstance(model, HMM4G | LinkHMM4G):  # they pool without holding every step
            return lambda graph: model.transform(graph, pool="mean")[None]
        return lambda graph: self.labelling.pooled(model.transform(graph), graph)


class CategoricalNetwork(_ClassMethod):
    """A node's fixed class gets the mean of its steps' probabilities."""

    def learn(self, settings: Settings, task: Task, seed: int, *, final: bool) -> Classifier:
        prepare = (lambda graph: graph) if task.graph.n_features else EdgeFeatures(task.training).added_to
        model = configured(self.estimator, settings | {"head": "categorical"}, seed, task.device)
        model.fit(prepare(task.graph), task.validation)
        return lambda graph: self.labelling.pooled(model.predict(prepare(graph)), graph)


@dataclass
class Classes(Question):
    metrics = (LOG_LOSS, ACCURACY, MACRO_F1)
    loss = LOG_LOSS
    note = "Models see the values and edges of held-out nodes, but never a held-out class."

    labelling: Labelling

    @classmethod
    def of(cls, graph: TemporalGraph) -> "Classes":
        """For a graph that is `numbered`."""
        assert graph.classes is not None
        if len(graph.classes) < 2:
            raise ValueError("The target must have at least two classes.")
        return cls(Labelling(len(graph.classes), has_fixed_targets(graph)))

    def title(self, graph: TemporalGraph) -> str:
        when = "" if self.labelling.is_fixed else " at each step"
        return f"Predicting each node's class{when}, out of {self.labelling.n_classes}"

    def default_splits(self, graph: TemporalGraph, grid: str) -> list[Split]:
        """Fixed classes are dealt evenly into folds. Each fold is tested once, while the next validates."""
        if not self.labelling.is_fixed:
            return [time_split(graph)]
        (labels,) = self.labelling.labels(graph.where_present(graph.targets()))
        nodes = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(labels)))
        if len(nodes) < _N_FOLDS:
            raise ValueError(f"Only {len(nodes)} nodes have a class, and a comparison needs at least {_N_FOLDS}.")
        nodes = nodes[labels[nodes].argsort(stable=True)]
        folds = [graph.nodes[nodes[fold::_N_FOLDS]].tolist() for fold in range(_N_FOLDS)]
        return [
            NodeSplit(folds[(fold + 1) % _N_FOLDS], folds[fold]) for fold in range(1 if grid == "quick" else _N_FOLDS)
        ]

    def cut(self, graph: TemporalGraph, split: Split) -> tuple[Task, Test]:
        require_one_graph(split, "Classes")
        task, test = split.apply(graph, 1)
        if test.by_node:  # held-out nodes stay in the graph, since their edges may be all that is known of them
            checked = np.broadcast_to(graph.nodes.isin(task.validation), test.rows.shape)
            learned = ~checked & ~test.rows
            visible, training = (
                graph.replace(y=np.where(rows[..., None], graph.targets(), np.nan)) for rows in (~test.rows, learned)
            )
            task = Task(visible, training, task.validation, learned, checked, 1, [visible], [training])
        elif self.labelling.is_fixed:
            raise ValueError("No node's class changes, so a split by time would test on known labels. Hold out nodes.")
        require_targets(task, test)
        return task, test

    def baselines(self, task: Task, grid: str) -> dict[str, Method]:
        sizes = sorted({self.labelling.n_classes, 16, 64})
        spectral = Spectral(grid={"n_positions": sizes}, labelling=self.labelling)
        return {"Largest class": LargestClass(labelling=self.labelling), "Spectral": spectral}

    def default_models(self, task: Task) -> list[str]:
        return ["HMM4G", "GCRN-GRU"]

    def method(self, model: Any, grid: str, task: Task) -> tuple[str, Method]:
        name, estimator, settings = estimator_and_grid(model, grid, HMM4G() if task.graph.n_features else LinkHMM4G())
        if isinstance(estimator, NeuralModel):
            return name, CategoricalNetwork(estimator, settings, labelling=self.labelling)
        readouts = _LOGISTIC if grid == "quick" else _LOGISTIC + _MLP
        return name, Embedded(estimator, settings, labelling=self.labelling, readouts=readouts)

    def score(self, predictor: Classifier, test: Test) -> Scores:
        probabilities, labels = predictor(without_targets(test.graphs[0])), self.labelling.labels(test.targets(1))
        seen, losses = ~np.isnan(labels), _log_losses(probabilities, labels)
        truth, guesses = labels[seen].astype(int), probabilities[seen].argmax(1)
        tallies = {
            LOG_LOSS.name: tally(losses),
            ACCURACY.name: tally(guesses == truth),
            MACRO_F1.name: (len(truth) * float(f1_score(truth, guesses, average="macro")), len(truth)),
        }
        return Scores(tallies, losses, test.units(*np.nonzero(seen)))
