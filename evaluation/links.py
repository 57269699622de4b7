"""The question of which pairs of nodes link at the next step."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from sklearn.metrics import average_precision_score, roc_auc_score

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.evaluation.methods import Method, configured
from probgraph.evaluation.metrics import LOG_LIKELIHOOD, Metric, Tally, tally
from probgraph.evaluation.node_features import EdgeFeatures, normalised
from probgraph.evaluation.predictions import Settings
from probgraph.evaluation.questions import OnGrid, Question, Scores, estimator_and_grid, require_one_graph
from probgraph.evaluation.splits import Split, Task, Test, TimeSplit
from probgraph.links.events import EdgeRules
from probgraph.models.links import LinkHMM4G
from probgraph.neural import NeuralModel
from probgraph.neural.links import LinkHead

AUC = Metric("auc", "AUC", has_std=True, is_share=True, higher_is_better=True)
PRECISION = Metric("average_precision", "AP", is_share=True, higher_is_better=True)
MRR = Metric("mrr", "MRR", higher_is_better=True)
_OF_ALL = (AUC, PRECISION, MRR, LOG_LIKELIHOOD)
_OF_NEW = tuple(
    item._replace(name=f"new_{item.name}", heading=f"New {item.heading}", has_std=False) for item in _OF_ALL
)
_MOST_PAIRS = 250_000  # scored per step
_FEWEST_TEST_STEPS = 3
_KATZ_DECAYS = (0.5, 0.7, 0.9, 0.98)
_LEAST_PROBABILITY = 1e-15

Scorer = Callable[[Array], Array]  # from S senders to their scores with every receiver, [S, N]


class Linker(NamedTuple):
    """A fitted method."""

    scorers: Callable[[TemporalGraph, int], Iterator[Scorer]]  # for each step from that one on, given those before it
    gives_probabilities: bool


def _adjacencies(graph: TemporalGraph, directed: bool) -> Iterator[csr_array]:
    """For each step, 1 where two different nodes link."""
    rules, shape = EdgeRules(directed, None, has_circles=False), (graph.n_nodes, graph.n_nodes)
    for step in rules.steps(graph):
        linked = csr_array((np.ones(len(step.senders)), (step.senders, step.receivers)), shape)
        yield linked if directed else linked + linked.T


def _is_directed(training: TemporalGraph) -> bool:
    return EdgeRules.learn([training], directed=None, use_weights=False).directed


def _senders(linked: csr_array, present: Array, step: int) -> Array:
    """All present nodes; or of too many, a sample that is the same for every model and has an edge if any can."""
    senders, count = np.flatnonzero(present), max(1, _MOST_PAIRS // len(present))
    if len(senders) <= count:
        return senders
    rng = np.random.default_rng(step)
    while True:
        sample = rng.choice(senders, count, replace=False)
        if not linked.nnz or linked[sample].nnz:
            return sample


def _reciprocal_ranks(scores: Array, truth: Array, counted: Array) -> Array:
    """Of each edge among its sender's non-edges. A tie counts as half."""
    ranks = []
    for sender in np.flatnonzero((truth & counted).any(1)):
        others = np.sort(scores[sender, counted[sender] & ~truth[sender]])
        own = scores[sender, counted[sender] & truth[sender]]
        ranks.append(1 + len(others) - (others.searchsorted(own, "left") + others.searchsorted(own, "right")) / 2)
    return 1 / np.concatenate(ranks)


def _step_tallies(scores: Array, truth: Array, counted: Array, are_probabilities: bool) -> list[Tally]:
    """In the order of `_OF_ALL`, over the `counted` pairs. All three arrays are [S, N]."""
    own, linked = scores[counted], truth[counted]
    likelihood = 0.0, 0
    if are_probabilities:
        likelihood = float(np.log(np.where(linked, own, 1 - own).clip(_LEAST_PROBABILITY)).sum()), int(linked.sum())
    if linked.all() or not linked.any():  # nothing to rank
        return [(0.0, 0)] * 3 + [likelihood]
    by_step = [(float(measure(linked, own)), 1) for measure in (roc_auc_score, average_precision_score)]
    return [*by_step, tally(_reciprocal_ranks(scores, truth, counted)), likelihood]


def score_links(linker: Linker, graph: TemporalGraph, start: int) -> Scores:
    """On the steps from `start` on."""
    adjacencies = _adjacencies(graph[start - 1 :], _is_directed(graph[:start]))
    before, rows = next(adjacencies), []
    for step, linked, scorer in zip(range(start, len(graph)), adjacencies, linker.scorers(graph, start), strict=False):
        senders = _senders(linked, graph.present[step], step)
        scores, truth = np.asarray(scorer(senders), float), linked[senders].toarray() > 0
        counted = graph.present[step] & (senders[:, None] != np.arange(graph.n_nodes))
        parts = counted, counted & (before[senders].toarray() == 0)
        rows.append([item for part in parts for item in _step_tallies(scores, truth, part, linker.gives_probabilities)])
        before = linked
    table = np.array(rows)  # [steps, metrics, 2]
    totals = zip(_OF_ALL + _OF_NEW, table.sum(0).tolist(), strict=True)
    ranked = np.flatnonzero(table[:, 0, 1])
    if not len(ranked):
        raise ValueError("No held-out step has both an edge and a pair without one.")
    return Scores(
        {item.name: (total, int(n)) for item, (total, n) in totals}, 1 - table[ranked, 0, 0], {"step": ranked}
    )


class _LinkMethod(OnGrid):
    def validation_loss(self, predictor: Linker, task: Task) -> float:
        return float(score_links(predictor, task.graph, task.validation).losses.mean())


def _decayed_sums(graph: TemporalGraph, start: int, decay: float) -> Iterator[csr_array]:
    """For each step from `start` on, the sum of the earlier adjacencies, weighted decay^age."""
    past = csr_array((graph.n_nodes, graph.n_nodes))
    for step, linked in enumerate(_adjacencies(graph, _is_directed(graph[:start]))):
        if step >= start:
            yield past
        past = decay * past + linked


class EdgeBank(_LinkMethod):
    """1 for a pair that has ever linked."""

    is_random = False

    def learn(self, settings: Settings, task: Task, seed: int, *, final: bool) -> Linker:
        def scorer(past: csr_array) -> Scorer:
            return lambda senders: past[senders].toarray() > 0

        return Linker(lambda graph, start: map(scorer, _decayed_sums(graph, start, 1)), gives_probabilities=False)


def decayed_katz(graph: TemporalGraph, start: int, decay: float) -> Iterator[Scorer]:
    """P + P^2 / 2 + P^3 / 4, for the normalised, decayed sum P of the past adjacencies, taken both ways."""

    def scores(walk: csr_array, senders: Array) -> Array:
        first = walk[senders].toarray()
        second = first @ walk
        return first + second / 2 + second @ walk / 4

    return (partial(scores, normalised(past + past.T)) for past in _decayed_sums(graph, start, decay))


class DecayedKatz(_LinkMethod):
    is_random = False

    def learn(self, settings: Settings, task: Task, seed: int, *, final: bool) -> Linker:
        return Linker(partial(decayed_katz, **settings), gives_probabilities=False)


class Streamed(_LinkMethod):
    """`LinkHMM4G`, which is given each step only after it has predicted it."""

    def learn(self, settings: Settings, task: Task, seed: int, *, final: bool) -> Linker:
        model = configured(self.estimator, settings, seed, task.device).fit(task.graph if final else task.training)

        def scorers(graph: TemporalGraph, start: int) -> Iterator[Scorer]:
            stream, size = model.stream(graph[:start]), graph.n_nodes

            def scores(senders: Array) -> Array:
                pairs = senders.repeat(size), np.tile(np.arange(size), len(senders))
                return stream.edge_probability(pairs).reshape(len(senders), size)

            for step in range(start, len(graph)):
                yield scores
                x = graph.x[step] if graph.n_features else None
                stream.update(x, graph.flat_edges.at(step), present=graph.present[step])

        return Linker(scorers, gives_probabilities=True)


class LinkNetwork(_LinkMethod):
    def learn(self, settings: Settings, task: Task, seed: int, *, final: bool) -> Linker:
        features = EdgeFeatures(task.training)
        model = configured(self.estimator, settings, seed, task.device)
        head = LinkHead(model, features.added_to(task.graph), task.validation, directed=features.rules.directed)
        return Linker(lambda graph, start: head.scorers(features.added_to(graph), start), gives_probabilities=True)


@dataclass
class Links(Question):
    metrics = _OF_ALL + _OF_NEW
    loss = Metric("ranking_error", "1 - AUC")
    note = (
        "AUC and average precision (AP) set a step's edges against its non-edges. Mean reciprocal rank (MRR) ranks an "
        "edge among its sender's non-edges. Log-likelihood is per edge, and needs a model that predicts probabilities. "
        "New pairs had no edge at the step before."
    )

    def title(self, graph: TemporalGraph) -> str:
        return "Predicting links, 1 step ahead"

    def default_splits(self, graph: TemporalGraph, grid: str) -> list[Split]:
        """The last fifth is tested, or three steps if those are more and can be spared."""
        first_test = max(min(int(0.8 * len(graph)), len(graph) - _FEWEST_TEST_STEPS), 3)
        return [TimeSplit(first_test - max(1, len(graph) // 10), first_test)]

    def cut(self, graph: TemporalGraph, split: Split) -> tuple[Task, Test]:
        require_one_graph(split, "Links")
        if graph.flat_edges.offsets is None:
            raise ValueError("These edges never change, so there are no links to predict. Give each edge a time.")
        if not isinstance(split, TimeSplit):
            raise ValueError("Links are predicted from earlier steps, so they need a split by time.")
        if len(graph) <= _FEWEST_TEST_STEPS:
            raise ValueError(f"Comparing links needs at least 4 steps, and the graph has {len(graph)}.")
        task, test = split.apply(graph.replace(y=None, classes=None, covariates=None), 1)
        tested = graph[split.test : split.stop]
        for name, part in [
            ("training", task.training),
            ("validation", task.graph[split.validation :]),
            ("test", tested),
        ]:
            if not part.flat_edges.pairs.size:
                raise ValueError(f"The {name} steps have no edges. Choose another split, or longer steps.")
        return task, test

    def baselines(self, task: Task, grid: str) -> dict[str, Method]:
        return {"EdgeBank": EdgeBank(), "Decayed Katz": DecayedKatz(grid={"decay": _KATZ_DECAYS})}

    def default_models(self, task: Task) -> list[str]:
        return ["HMM4G", "GCRN-GRU"]

    def method(self, model: Any, grid: str, task: Task) -> tuple[str, Method]:
        name, estimator, settings = estimator_and_grid(model, grid, LinkHMM4G())
        if not isinstance(estimator, NeuralModel | LinkHMM4G):
            raise ValueError(f"{name} does not predict links. Use LinkHMM4G or a network.")
        return name, (LinkNetwork if isinstance(estimator, NeuralModel) else Streamed)(estimator, settings)

    def score(self, predictor: Linker, test: Test) -> Scores:
        steps = test.steps
        return score_links(predictor, test.graphs[0][: steps.stop], steps.start)
