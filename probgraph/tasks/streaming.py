"""A fitted model fed one step at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from probgraph._core.tensors import add_prefix, take_prefixed, to_device
from probgraph._core.typing import Array, StrPath
from probgraph.data import labels
from probgraph.data.edges import Edges, check_edges
from probgraph.data.graph import TemporalGraph
from probgraph.emissions import Emission
from probgraph.inference.batch import TiledBatch
from probgraph.inference.carry import NO_PAST, Carry
from probgraph.inference.chunking import ChunkedRunner
from probgraph.inference.embedding import EmbeddingSpec, embed
from probgraph.inference.stack import Stack
from probgraph.io.format import Saved, write_saved
from probgraph.io.stack import describe_stack, rebuild_stack
from probgraph.kernels.placement import choose_device
from probgraph.preprocessing.aggregation import Neighbours
from probgraph.preprocessing.seasonality import position_on


class Update(NamedTuple):
    """One step's results, for the nodes in the order they were given.

    Attributes
    ----------
    embedding : array of shape (N, D)
        As a row of `transform`.
    log_likelihood : array of shape (N,)
        As a row of `score_samples`; a pseudo-likelihood under the concurrent context.
    nodes : Index
        Their labels.
    """

    embedding: Array
    log_likelihood: Array
    nodes: pd.Index


@dataclass(eq=False)
class Stream:
    """A fitted model fed one step at a time. It keeps a fixed amount per node it has seen, and nothing per step.

    A model's `stream` makes it.

    Attributes
    ----------
    nodes : Index
        The labels of all nodes seen so far.
    step : int
        The number of the next step.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> stream = pg.HMM4G(3, 1).fit(graph[:30]).stream(graph[:30])
    >>> stream.update(graph.x[30]).log_likelihood.shape
    (8,)
    """

    _stack: Stack = field(repr=False)
    _spec: EmbeddingSpec = field(repr=False)
    _neighbours: Neighbours = field(repr=False)
    _carry: Carry = field(repr=False)
    nodes: pd.Index
    step: int

    @classmethod
    def _begin(cls, runner: ChunkedRunner, spec: EmbeddingSpec, graph: TemporalGraph | None, start: Any) -> "Stream":
        """At the end of `graph`, or else with no past at the time `start`."""
        stack = runner.stack
        if graph is None:
            nobody = Neighbours(check_edges(None, None, 1, 0), 0, stack.preprocessor.use_weights, runner.device)
            return cls(stack, spec, nobody, NO_PAST, pd.Index([]), _first_position(stack, start))
        if start is not None:
            raise ValueError("start is for a stream with no past. This one starts after the graph's last step.")

        def catch_up(batch: TiledBatch) -> tuple[Stream, Carry]:
            # The smallest embedding that has the same memory leaves the same carry.
            _, _, carry = embed(stack, batch, spec._replace(bigrams=False), "last")
            last = batch.graphs[0].last_step()
            return cls(stack, spec, last.neighbours, carry, labels.storable(graph.nodes), last.position + 1), carry

        return runner.last(graph, catch_up)

    def update(
        self,
        x: ArrayLike,
        edges: Any = None,
        nodes: Any = None,
        *,
        weights: Any = None,
        present: ArrayLike | None = None,
        covariates: Any = None,
    ) -> Update:
        """Take one step. After an error the stream is as it was.

        Parameters
        ----------
        x : array of shape (N,) or (N, F)
            The step's values.
        edges : array of shape (2, E), optional
            By the rows of `x`. Without them the last edges hold.
        nodes : sequence of N labels, optional
            By default all seen so far, in the order of `self.nodes`. A new label joins, and one left out is absent.
        weights : array of shape (E,), optional
            Of those edges.
        present : bool array of shape (N,), optional
            Which of the given nodes are there.
        covariates : dict, or array of shape (K,) or (N, K), optional
            The step's, if the model has any. A dict holds a number, or one per node, under each name.

        Returns
        -------
        Update
            The step's `embedding` and `log_likelihood`, for the given nodes.
        """
        if nodes is None and len(self.nodes):
            if np.shape(x)[:1] != (len(self.nodes),):
                raise ValueError(
                    f"x has shape {list(np.shape(x))}, but the stream knows {len(self.nodes)} nodes. "
                    "Say which these are with nodes=."
                )
            nodes = self.nodes
        given = TemporalGraph(
            np.asanyarray(x)[None],
            edges,
            weights,
            present=None if present is None else np.asarray(present)[None],
            nodes=nodes,
            times=pd.RangeIndex(self.step, self.step + 1),
            covariates=one_step_covariates(covariates),
        )
        graph, rows = among_known_nodes(given, self.nodes)
        neighbours, carry, n_new = self._neighbours, self._carry, graph.n_nodes - len(self.nodes)
        if edges is not None or n_new:
            flat = neighbours.edges if edges is None else graph.flat_edges.at(0)
            neighbours = replace(neighbours, edges=flat, n_nodes=graph.n_nodes)
        if n_new:
            carry = carry.map(lambda value: torch.cat([value, value.new_zeros(n_new, *value.shape[1:])]))
        prepared = self._stack.prepare(graph, neighbours.device, position=self.step)._replace(neighbours=neighbours)
        batch = self._stack.batch([prepared], carry)
        (embedding,), output, carry = embed(self._stack, batch, self._spec)
        (log_density,) = batch.log_densities(output.log_density)

        self._neighbours, self._carry, self.nodes = neighbours, carry, labels.storable(graph.nodes)
        self.step += 1
        return Update(embedding.cpu().numpy()[0, rows], log_density.cpu().numpy()[0, rows], given.nodes)

    def _filtered(self) -> Array:
        """[N, C]: the top layer's latest filtered states, for all of `self.nodes`."""
        return self._carry.filtered[self._stack.top.depth].mean(1).cpu().numpy()

    def save(self, path: StrPath) -> None:
        """Write the stream, model included, so that `probgraph.load` resumes it.

        Parameters
        ----------
        path : path
            The file, which is replaced atomically.
        """
        write_saved(path, self._to_saved())

    def _to_saved(self) -> Saved:
        description, tensors = describe_stack(self._stack)
        description |= {"recipe": self._spec._asdict(), "nodes": labels.to_json(self.nodes), "step": self.step}
        edges = {name: torch.tensor(array) for name, array in vars(self._neighbours.edges).items() if array is not None}
        tensors |= add_prefix("edges.", edges) | add_prefix("carry.", self._carry.to_tensors())
        return Saved("Stream", description, tensors)

    @classmethod
    def _from_saved(cls, saved: Saved, device: str, emission: Emission | None) -> "Stream":
        _, description, tensors = saved
        stack, nodes = rebuild_stack(description, tensors, emission), labels.from_json(description["nodes"])
        edges = {name: value.numpy() for name, value in take_prefixed("edges.", tensors).items()}
        place = choose_device(device, stack.preprocessor.dtype)
        neighbours = Neighbours(
            Edges(edges["pairs"], edges.get("weights"), None), len(nodes), stack.preprocessor.use_weights, place
        )
        carry = Carry.from_tensors(to_device(take_prefixed("carry.", tensors), place))
        return cls(stack, EmbeddingSpec(**description["recipe"]), neighbours, carry, nodes, description["step"])


def _first_position(stack: Stack, start: Any) -> int:
    clock = stack.preprocessor.clock
    if not stack.preprocessor.has_seasons:
        return 0
    if start is None:
        raise ValueError("This model has seasons, so a stream needs the past, or the time of its first step as start=.")
    is_text = isinstance(start, str) and clock.kind not in ("numbers", "labels")
    return position_on(clock, TemporalGraph([[np.nan]], times=[pd.Timestamp(start) if is_text else start]))


def one_step_covariates(covariates: Any) -> Any:
    """One step's covariates, as a graph takes them."""
    if isinstance(covariates, Mapping | pd.DataFrame | pd.Series):
        return {name: np.asarray(values)[None] for name, values in covariates.items()}
    return None if covariates is None else np.array(covariates, ndmin=2)[None]


def among_known_nodes(given: TemporalGraph, known: pd.Index) -> tuple[TemporalGraph, Any]:
    """A step with the `known` nodes in their usual places and then any new ones; and where the given ones are in it."""
    names = labels.storable(given.nodes)
    if known.empty or names.equals(known):
        return given, slice(None)
    newcomers = names[known.get_indexer(names) < 0]
    nodes = known.append(newcomers) if len(newcomers) else known
    return given.replace(nodes=names).select_nodes(nodes, add_absent=True), nodes.get_indexer(names)
