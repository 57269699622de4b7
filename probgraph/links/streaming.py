"""A fitted link model fed one step at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probgraph._core.memory import require_memory
from probgraph._core.typing import Array, StrPath
from probgraph.data import labels
from probgraph.data.graph import TemporalGraph
from probgraph.data.timeline import following
from probgraph.emissions.base import Emission
from probgraph.inference.chunking import ChunkedRunner
from probgraph.inference.embedding import EmbeddingSpec
from probgraph.io.format import Saved, write_saved
from probgraph.links.activity import Activity
from probgraph.links.events import Step, key_pairs
from probgraph.links.model import Follower, LinkModel, joined_states
from probgraph.links.partners import pair_probabilities
from probgraph.links.positions import MovingPositions
from probgraph.links.saving import describe_links, rebuild_links, rebuild_state, saved_stacks, state_tensors
from probgraph.tasks.arrivals import among_known_nodes, one_step_covariates
from probgraph.tasks.streaming import Stream, Update

_BYTES_PER_EVENT = 100  # while it is being drawn


class LinkUpdate(NamedTuple):
    """One step's results.

    Attributes
    ----------
    embedding : array of shape (N, D)
        As a row of `transform`, for the nodes in the order they were given.
    log_likelihood : float
        As an entry of `score_samples`.
    nodes : Index
        The labels of those nodes.
    """

    embedding: Array
    log_likelihood: float
    nodes: pd.Index


@dataclass(eq=False)
class LinkStream:
    """A `LinkHMM4G` fed one step at a time. It keeps a fixed amount per node and per recent pair, and nothing per step.

    The model's `stream` makes it.

    Attributes
    ----------
    nodes : Index
        The labels of all nodes seen so far.

    Examples
    --------
    >>> graph = pg.datasets.simulate_contacts(20, 40)
    >>> stream = pg.LinkHMM4G(3).fit(graph[:30]).stream(graph[:30])
    >>> update = stream.update(edges=graph.edges[30])
    >>> stream.edge_probability([[0, 0], [1, 2]]).shape
    (2,)
    """

    _model: LinkModel = field(repr=False)
    _streams: Sequence[Stream] = field(repr=False)  # one per stack
    _follower: Follower = field(repr=False)
    _activity: Activity = field(repr=False)
    _positions: MovingPositions = field(repr=False)
    nodes: pd.Index

    @classmethod
    def _begin(cls, model: LinkModel, spec: EmbeddingSpec, graph: TemporalGraph | None, start: Any) -> "LinkStream":
        """At the end of `graph`, or else with no past at the time `start`."""
        nodes = pd.Index([]) if graph is None else labels.storable(graph.nodes)
        positions = MovingPositions.at(model.anchors.of(nodes))
        if graph is None:
            streams = [Stream._begin(runner, spec, None, start, raises_alarms=False) for runner in model.runners]
            activity = Activity.empty(0, model.rules.directed)
            return cls(model, streams, Follower.empty(0, model.runners, model.rules), activity, positions, nodes)
        reading = model.read(graph)
        for step in reading.steps:
            positions.advance(step)
        pairs = zip(model.runners, reading.observed, strict=True)
        streams = [Stream._begin(runner, spec, observed, start, raises_alarms=False) for runner, observed in pairs]
        return cls(model, streams, model.follow(reading), reading.activity, positions, nodes)

    def update(
        self,
        x: ArrayLike | None = None,
        edges: Any = None,
        nodes: Any = None,
        *,
        weights: Any = None,
        present: ArrayLike | None = None,
        covariates: Any = None,
    ) -> LinkUpdate:
        """Take one step. After an error the stream is as it was.

        Parameters
        ----------
        x : array of shape (N,) or (N, F), optional
            The step's values, if the model has any. A model of edges alone also takes `update(edges)`.
        edges : array of shape (2, E), optional
            By position in `nodes`. Without them the step is empty.
        nodes : list of N labels, optional
            By default all seen so far, in the order of `self.nodes`; at the very first step, those of the training
            data. A new label joins, and one left out is absent.
        weights : array of shape (E,), optional
            Of those edges.
        present : bool array of shape (N,), optional
            Which of the given nodes are there.
        covariates : dict, or array of shape (K,) or (N, K), optional
            As for `Stream.update`, if the model of the values has any.

        Returns
        -------
        LinkUpdate
            The step's `embedding` and `log_likelihood`.
        """
        if len(self._streams) == 1 and edges is None:
            x, edges = None, x
        if nodes is None:
            nodes = self.nodes if len(self.nodes) else self._model.anchors.nodes
        given = TemporalGraph(
            np.empty((1, len(nodes), 0)) if x is None else np.asanyarray(x)[None],
            edges,
            weights,
            present=None if present is None else np.asarray(present)[None],
            nodes=nodes,
            covariates=one_step_covariates(covariates),
        )
        graph, rows = among_known_nodes(given, self.nodes)
        embedding, log_likelihood = self._advance(graph)
        return LinkUpdate(embedding[rows], log_likelihood, given.nodes)

    def _advance(self, graph: TemporalGraph) -> tuple[Array, float]:
        """Take a graph of one step, whose nodes begin with the known ones."""
        activity = self._activity.with_nodes(graph.n_nodes)
        reading = self._model.read(graph, activity)
        # The user's values come first: they may be refused, and nothing has changed yet.
        of_values = [_update(stream, graph) for stream in self._streams[1:]]
        updates = [_update(self._streams[0], reading.observed[0]), *of_values]
        if graph.n_nodes > len(self.nodes):
            self._follower.add_nodes(graph.n_nodes)
            self._positions.add_nodes(self._model.anchors.of(graph.nodes[len(self.nodes) :]))
        self._activity, self.nodes, (step,) = activity, labels.storable(graph.nodes), reading.steps

        log_likelihood = self._model.rates(self._follower, step.present).log_probability(step)
        log_likelihood += sum(float(np.nansum(update.log_likelihood)) for update in of_values)
        self._follower.advance(step, joined_states([stream._filtered() for stream in self._streams]))
        positions = self._positions.advance(step) * self._follower.memory.seen[:, None]
        return np.concatenate([*(update.embedding for update in updates), positions], 1), log_likelihood

    def edge_probability(self, pairs: ArrayLike) -> Array:
        """The probability of each of some edges at the next step, should both its ends be present.

        Parameters
        ----------
        pairs : array of shape (2, P)
            Senders and receivers, by position in `self.nodes`.

        Returns
        -------
        array of shape (P,)
            The probabilities; 0 from a node to itself.
        """
        return pair_probabilities(self._model.rates(self._follower, np.ones(len(self.nodes), bool)), pairs)

    def save(self, path: StrPath) -> None:
        """Write the stream, model included, so that `probgraph.load` resumes it.

        Parameters
        ----------
        path : path
            The file, which is replaced atomically.
        """
        description, tensors = describe_links(self._model, [stream._to_saved() for stream in self._streams])
        tensors |= state_tensors("memory.", self._follower.memory.trimmed())
        tensors |= state_tensors("activity.", self._activity) | state_tensors("positions.", self._positions)
        write_saved(path, Saved("LinkStream", description, tensors))

    @classmethod
    def _from_saved(cls, saved: Saved, device: str, emission: Emission | None) -> "LinkStream":
        streams = [
            replace(Stream._from_saved(part, device, emission), _raises_alarms=False) for part in saved_stacks(saved)
        ]
        runners = [ChunkedRunner.within(None, stream._stack, stream._neighbours.device) for stream in streams]
        model, nodes = rebuild_links(saved, runners), streams[0].nodes
        follower, tensors = Follower.empty(len(nodes), runners, model.rules), saved.tensors
        follower.memory = rebuild_state(follower.memory, "memory.", tensors)
        if len(follower.memory.seen) != len(nodes) or not follower.memory.is_sound():
            raise ValueError("The saved memory of pairs does not fit this stream's nodes.")
        if len(nodes):
            follower.states = joined_states([stream._filtered() for stream in streams])
        activity = rebuild_state(Activity.empty(len(nodes), model.rules.directed), "activity.", tensors)
        positions = rebuild_state(MovingPositions.at(model.anchors.of(nodes)), "positions.", tensors)
        return cls(model, streams, follower, activity, positions, nodes)


def _update(stream: Stream, graph: TemporalGraph) -> Update:
    """With a graph of one step."""
    covariates = (
        None if graph.covariates is None else dict(zip(graph.covariate_names, graph.covariates[0].T, strict=True))
    )
    return stream.update(
        graph.x[0], graph.flat_edges.at(0), graph.nodes, present=graph.present[0], covariates=covariates
    )


def sample_steps(
    stream: LinkStream,
    past: TemporalGraph,
    n_steps: int,
    draw_values: Callable[[TemporalGraph], Array] | None,
    rng: np.random.Generator,
) -> TemporalGraph:
    """Draw steps into a stream at the end of `past`. `draw_values` gives the next [1, N, F] after a graph."""
    model, present, times = stream._model, past.present[-1], following(past.times, n_steps, past.first_step)
    unknown_targets = None if past.y is None else np.full_like(past.y[-1:], np.nan)
    last, drawn = past[-1:].replace(y=unknown_targets), list[TemporalGraph]()
    for number in range(n_steps):
        rates = model.rates(stream._follower, present)
        require_memory(int(_BYTES_PER_EVENT * rates.total()), f"The edges of drawn step {number}", "Draw fewer steps.")
        keys = np.unique(model.rules.keys_of(*rates.draw(rng)))
        edges = model.rules.as_edges([Step(*key_pairs(keys), np.ones(len(keys), np.float32), present)])
        if model.rules.typical_weight not in (None, 1):
            edges = replace(edges, weights=np.full(edges.pairs.shape[1], model.rules.typical_weight))
        x = last.x if draw_values is None else draw_values(TemporalGraph.concatenate([past, *drawn]))
        drawn.append(last.replace(x=last.where_present(x), edges=edges, times=times[number : number + 1]))
        stream._advance(drawn[-1].replace(nodes=stream.nodes))
    return TemporalGraph.concatenate(drawn).replace(times=times)
