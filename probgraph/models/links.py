"""The estimator for graphs whose edges are the data."""

import copy
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probgraph._core.memory import require_memory
from probgraph._core.typing import Array
from probgraph._core.validation import check_choice, check_integer, seeded_generator
from probgraph.data.graph import TemporalGraph
from probgraph.data.graph_lists import Graphs, PerGraph, check_start, in_kind, one_or_list
from probgraph.inference.embedding import POOLS, EmbeddingSpec
from probgraph.links.anomalies import UNITS, anomaly_table
from probgraph.links.embedding import embed_pooled_steps, embed_steps, embedding_width
from probgraph.links.model import filtered_states
from probgraph.links.partners import likeliest_partners, pair_probabilities
from probgraph.links.streaming import LinkStream, sample_steps
from probgraph.models.links_base import LinkEstimator

_VALUES_PER_SLICE = 1 << 22  # of `iter_transform`


@dataclass(eq=False, repr=False)
class LinkHMM4G(LinkEstimator):
    """A model of who links to whom, and when, fitted without labels and with no need for tuning.

    Hidden states describe each node's activity. With signals from the past edges, they give every pair of different
    nodes a probability of an edge at the next step, and so every step an exact likelihood. After `fit`, call:

    - `transform` for node embeddings, which hold both what a node does and where it lies;
    - `score` and `score_samples` for log-likelihoods, and `anomalies` for unusual edges, nodes and steps;
    - `edge_probability`, `predict_edges` and `sample` for the future, and `stream` to go on step by step;
    - `save`, and later `probgraph.load`.

    The likelihood is that of which pairs have an edge, given which nodes are present. Self-loops are no pairs, and are
    ignored, as are the edges of absent nodes. If the graph has values too, an `HMM4G` models them, its states join the
    activity's, and its term is added to each step's score.

    Parameters
    ----------
    n_states : int
        Hidden states per layer, from 1 to 64.
    n_layers : int
        Depth of the stack.
    directed : bool, optional
        Whether edges run one way. By default they do, unless every training edge has its reverse in the same step. An
        undirected model takes an edge in either direction for the pair.
    n_positions : int
        The most values in the embedding's position block; there are no more than nodes with an edge in training.
    use_weights : bool
        Whether a heavy edge says more about the next steps than a light one.
    embedding : {"unigram", "unibigram"}
        As for `HMM4G`. Bigrams say little that the positions do not, so they are left out by default.
    memory, max_iter, tol, pseudocount, dtype, device, max_gigabytes, random_state, verbose : optional
        As for `HMM4G`. Rates and positions are computed on the CPU.
    emission, context, scale, lags, season, root, nonnegative, decays, shrinkage, min_variance : optional
        As for `HMM4G`, for the graph's own values only.

    Attributes
    ----------
    activity_model_ : HMM4G
        The model of the graph that `activity` gives.
    values_model_ : HMM4G or None
        The model of the graph's own values.
    history_ : list of lists of float
        EM's objective at each iteration: for each layer of those models, and last for the rates, per edge.
    stop_reasons_ : list of str
        For each of those fits, "converged" or "max_iter".

    Examples
    --------
    >>> graph = pg.datasets.simulate_contacts(n_nodes=30, n_steps=60)
    >>> model = pg.LinkHMM4G().fit(graph[:50])
    >>> model.transform(graph, pool="mean").shape
    (30, 38)
    >>> held_out_log_likelihood = model.score(graph, start=50)
    >>> model.predict_edges(graph, k=2).columns.tolist()
    ['source', 'target', 'rank', 'probability']
    """

    @in_kind
    def transform(self, graphs: Graphs, pool: str | None = None) -> PerGraph:
        """Embed every node at every step, from the fitted model and the steps up to that one.

        The states come first, as in `HMM4G.transform`, and the position last.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            A list gives a list of results.
        pool : {None, "mean", "last"}
            Whether to pool over each node's present steps.

        Returns
        -------
        array of shape (T, N, D), or (N, D) if pooled
            The embeddings; zeros before a node's first appearance.
        """
        check_choice("pool", pool, POOLS)
        return one_or_list(graphs, [self._embedded(graph, pool) for graph in self._graphs(graphs)])

    def _embedded(self, graph: TemporalGraph, pool: str | None) -> Array:
        model, spec = self._fitted(), EmbeddingSpec.of(self.embedding, self.memory)
        if pool:
            return embed_pooled_steps(model, model.read(graph), spec, pool)
        width, dtype = embedding_width(model, spec), np.dtype(self._fitted_with["dtype"])
        advice = "Take them a few steps at a time from iter_transform, or pool them."
        require_memory(graph.present.size * width * dtype.itemsize, "These embeddings", advice)
        embeddings = np.empty((*graph.present.shape, width), dtype)
        for number, rows in enumerate(embed_steps(self._fitted(width), model.read(graph), spec)):
            embeddings[number] = rows
        return embeddings

    def iter_transform(self, graph: TemporalGraph) -> Iterator[tuple[TemporalGraph, Array]]:
        """Embed a graph as `transform` does, without holding all steps' embeddings.

        Parameters
        ----------
        graph : TemporalGraph
            The data.

        Yields
        ------
        TemporalGraph, array of shape (t, N, D)
            Consecutive slices of the graph, each with its rows of the embedding.
        """
        spec = EmbeddingSpec.of(self.embedding, self.memory)
        model = self._fitted(width := embedding_width(self._fitted(), spec))
        steps = embed_steps(model, model.read(self._graph(graph)), spec)
        length = math.ceil(_VALUES_PER_SLICE / (graph.n_nodes * width))
        for start in range(0, len(graph), length):
            yield graph[start : start + length], np.stack(list(itertools.islice(steps, length)))

    @in_kind
    def fit_transform(self, graphs: Graphs, y: None = None, pool: str | None = None) -> PerGraph:
        """Fit the model, then embed the same graphs.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            A list gives a list of results.
        y : None
            Ignored.
        pool : {None, "mean", "last"}
            Whether to pool over each node's present steps.

        Returns
        -------
        array of shape (T, N, D), or (N, D) if pooled
            As `transform` gives it.
        """
        return self.fit(graphs).transform(graphs, pool)

    @in_kind
    def filter(self, graphs: Graphs) -> PerGraph:
        """Each node's distribution of states, given the steps so far: what the next step's rates read.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            A list gives a list of results.

        Returns
        -------
        array of shape (T, N, C)
            The activity's states, and then those of any values, scaled to sum to 1 together.
        """
        model = self._fitted()
        states = [np.stack(list(filtered_states(model.read(graph), model.runners))) for graph in self._graphs(graphs)]
        return one_or_list(graphs, states)

    def activity(self, graph: TemporalGraph) -> TemporalGraph:
        """The values that the states describe, for use with `activity_model_`.

        Parameters
        ----------
        graph : TemporalGraph
            The data.

        Returns
        -------
        TemporalGraph
            Its named features are log(1 + a count of partners): at the step, decayed, and new since the step before.
        """
        return self._fitted().read(self._graph(graph)).observed[0]

    @in_kind
    def score_samples(self, graphs: Graphs) -> PerGraph:
        """The log-likelihood of each step.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            A list gives a list of results.

        Returns
        -------
        array of shape (T,)
            Each is log P(the step's edges, and no others | earlier steps), plus the log-density of any values.
        """
        model, scores = self._fitted(), []
        for reading in map(model.read, self._graphs(graphs)):
            of_edges = [rates.log_probability(step) for rates, step in model.rates_by_step(reading)]
            scores.append(of_edges + model.value_log_densities(reading))
        return one_or_list(graphs, scores)

    def score(self, graphs: Graphs, start: int | None = 0) -> float:
        """The log-likelihood per step.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            The data. `score_graphs` keeps the graphs of a list apart.
        start : int
            The position of the first step to score. Those before it are its past.

        Returns
        -------
        float
            The mean of `score_samples` from `start` on. Higher is better.
        """
        return float(np.concatenate(self._scores_from(graphs, start)).mean())

    def score_graphs(self, graphs: Graphs, start: int = 0) -> Array:
        """A score for each graph of a list.

        Parameters
        ----------
        graphs : list of TemporalGraph
            The data.
        start : int
            The position of the first step to score. Those before it are its past.

        Returns
        -------
        array of shape (graphs,)
            Each one's `score`; NaN for one that ends before `start`.
        """
        return np.array([own.mean() if len(own) else np.nan for own in self._scores_from(graphs, start)])

    def _scores_from(self, graphs: Graphs, start: int | None) -> list[Array]:
        items = self._graphs(graphs)
        first = check_start(start, (graph.x.shape for graph in items))
        return [scores[first:] for scores in self.score_samples(items)]

    @in_kind
    def anomalies(self, graphs: Graphs, of: str = "edges") -> pd.DataFrame | list[pd.DataFrame]:
        """Say how unusual each edge, node or step is, given the steps before it.

        An edge is tested on how unlikely it is and whether its ends share company; a node or a step, on the number of
        its edges and how likely they are. Each test is calibrated on the graph's earlier steps, and sharpens as they
        pass. On usual data, at most about a share p of the rows fall below p. For unusual values, ask `values_model_`.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            A list gives a list of results.
        of : {"edges", "nodes", "steps"}
            What a row is.

        Returns
        -------
        DataFrame
            In time order, with `time`, `surprise` (minus the log-probability) and `tail_probability`. Edges have their
            `source`, `target` and `probability`. Nodes and steps have their number of `edges`, and their `volume` as a
            multiple of what was expected.
        """
        check_choice("of", of, UNITS)
        model = self._fitted()
        return one_or_list(graphs, [anomaly_table(model, model.read(graph), of) for graph in self._graphs(graphs)])

    def edge_probability(self, graph: TemporalGraph, pairs: ArrayLike) -> Array:
        """The probability of each of some edges at the step after the graph's last, should both its ends be present.

        Parameters
        ----------
        graph : TemporalGraph
            The steps so far.
        pairs : array of shape (2, P)
            Senders and receivers, as node numbers.

        Returns
        -------
        array of shape (P,)
            The probabilities; 0 from a node to itself.
        """
        model = self._fitted()
        follower = model.follow(model.read(self._graph(graph)))
        return pair_probabilities(model.rates(follower, np.ones(graph.n_nodes, bool)), pairs)

    def predict_edges(self, graph: TemporalGraph, k: int = 10) -> pd.DataFrame:
        """Each node's likeliest partners at the step after the graph's last, among the nodes present at that last step.

        Up to 2,000 nodes, all pairs are ranked. Beyond that, the candidates are a node's strongest past partners, their
        strongest partners, and the most sought nodes.

        Parameters
        ----------
        graph : TemporalGraph
            The steps so far.
        k : int
            How many partners for each node.

        Returns
        -------
        DataFrame
            `source`, `target`, `rank` from 1, and the exact `probability`.
        """
        check_integer("k", k, 1)
        model = self._fitted()
        follower, present = model.follow(model.read(self._graph(graph))), graph.present[-1]
        return likeliest_partners(model.rates(follower, present), follower.memory, present, graph.nodes, k)

    def sample(self, graph: TemporalGraph, n_steps: int, random_state: int | None = 0) -> TemporalGraph:
        """Draw the steps after the graph's last. Each drawn step is the past of the next.

        Parameters
        ----------
        graph : TemporalGraph
            The steps so far.
        n_steps : int
            How many to draw.
        random_state : int or None
            Seed of the draws; None takes a fresh one.

        Returns
        -------
        TemporalGraph
            The new steps only, with the nodes present as at the last one. Edges have the typical training weight.
        """
        check_integer("n_steps", n_steps, 1)
        stream, rng, values_model = self.stream(self._graph(graph)), seeded_generator(random_state), self.values_model_
        if values_model is None:
            return sample_steps(stream, graph, n_steps, None, rng)
        values_model = copy.copy(values_model).set_params(device=self.device, max_gigabytes=self.max_gigabytes)

        def draw_values(past: TemporalGraph) -> Array:
            return values_model.forecast(past, n_samples=1, random_state=int(rng.integers(2**63))).samples[0]

        return sample_steps(stream, graph.with_features(values_model.features_), n_steps, draw_values, rng)

    def stream(self, graph: TemporalGraph | None = None, start: Any = None) -> LinkStream:
        """Go on one step at a time.

        Parameters
        ----------
        graph : TemporalGraph, optional
            The past. Without it, the stream starts from nothing.
        start : time, optional
            With no past, the time of the first step. Only values with seasons need it.

        Returns
        -------
        LinkStream
            Its `update` gives what `transform` and `score_samples` would.
        """
        spec = EmbeddingSpec.of(self.embedding, self.memory)
        return LinkStream._begin(self._fitted(), spec, None if graph is None else self._graph(graph), start)
