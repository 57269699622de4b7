"""A fitted model fed one step at a time."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from probgraph._core.devices import choose_device
from probgraph._core.tensors import add_prefix, take_prefixed, to_device
from probgraph._core.typing import Array, StrPath, Tensors
from probgraph.data import labels
from probgraph.data.edges import Edges, check_edges
from probgraph.data.graph import TemporalGraph
from probgraph.emissions import Emission
from probgraph.inference.batch import TiledBatch
from probgraph.inference.embedding import EmbeddingSpec, embed
from probgraph.inference.stack import Stack
from probgraph.io.format import Saved, write_saved
from probgraph.io.stack import describe_stack, rebuild_stack
from probgraph.preprocessing.aggregation import Neighbours


class Update(NamedTuple):
    """One step's results, for the nodes in the order they were given."""

    embedding: Array  # [N, D], as a row of `transform`
    log_likelihood: Array  # [N], as a row of `score_samples`; a pseudo-likelihood under the concurrent context
    nodes: pd.Index


@dataclass(eq=False)
class Stream:
    """Made by a model's `stream`. It keeps a fixed amount per node it has seen, and nothing per step."""

    _stack: Stack = field(repr=False)
    _recipe: EmbeddingSpec = field(repr=False)
    _neighbours: Neighbours = field(repr=False)
    _carry: Tensors = field(repr=False)
    nodes: pd.Index  # all seen so far
    step: int  # the number of the next one

    @classmethod
    def begin(
        cls, stack: Stack, recipe: EmbeddingSpec, device: torch.device, past: Iterable[TiledBatch], nodes: pd.Index
    ) -> "Stream":
        """`past` is the runs of one graph, or nothing."""
        neighbours, carry, step = (
            Neighbours(check_edges(None, None, 1, 0), 0, stack.preprocessor.use_weights, device),
            {},
            0,
        )
        for batch in past:
            embed(stack, batch, recipe._replace(bigrams=False), "last")  # only for the carry that it leaves
            last = batch.graphs[0].last_step()
            neighbours, carry, step = last.neighbours, batch.after, last.position + 1
        return cls(stack, recipe, neighbours, carry, labels.storable(nodes), step)

    def update(
        self,
        x: ArrayLike,
        edges: Any = None,
        nodes: Any = None,
        *,
        weights: Any = None,
        present: ArrayLike | None = None,
    ) -> Update:
        """Take one step. After an error the stream is as it was.

        `x` is [N] or [N, F], for the labels `nodes`, which default to all seen so far, in the order of `self.nodes`.
        A new label joins, and a known one that is left out, or not `present`, is absent. `edges` [2, E] number the
        rows of `x`; without them the last edges hold.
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
        )
        graph, rows = self._among_all_nodes(given)
        device, n_new = self._neighbours.device, graph.n_nodes - len(self.nodes)
        neighbours = self._neighbours
        if edges is not None or n_new:
            flat = neighbours.edges if edges is None else graph.flat_edges.at(0)
            neighbours = Neighbours(flat, graph.n_nodes, neighbours.use_weights, device)
        carry = self._carry
        if n_new:
            carry = {
                name: torch.cat([value, value.new_zeros(n_new, *value.shape[1:])]) for name, value in carry.items()
            }
        prepared = self._stack.prepare(graph, device)._replace(neighbours=neighbours, position=self.step)
        batch = self._stack.batch([prepared], carry)
        (embedding,), top = embed(self._stack, batch, self._recipe)
        (log_density,) = batch.log_densities(top.log_density)
        self._neighbours, self._carry, self.nodes, self.step = (
            neighbours,
            batch.after,
            labels.storable(graph.nodes),
            self.step + 1,
        )
        return Update(embedding.cpu().numpy()[0, rows], log_density.cpu().numpy()[0, rows], given.nodes)

    def _among_all_nodes(self, given: TemporalGraph) -> tuple[TemporalGraph, Any]:
        """The step with every known node in its usual place, and where the given ones are in it."""
        names = labels.storable(given.nodes)
        if self.nodes.empty or names.equals(self.nodes):
            return given, slice(None)
        newcomers = names[self.nodes.get_indexer(names) < 0]
        nodes = self.nodes.append(newcomers) if len(newcomers) else self.nodes
        return given.replace(nodes=names).select_nodes(nodes, add_absent=True), nodes.get_indexer(names)

    def save(self, path: StrPath) -> None:
        """Write the stream, model included, so that `probgraph.load` resumes it."""
        description, tensors = describe_stack(self._stack)
        description |= {"recipe": self._recipe._asdict(), "nodes": labels.to_json(self.nodes), "step": self.step}
        edges = {name: torch.tensor(array) for name, array in vars(self._neighbours.edges).items() if array is not None}
        write_saved(
            path,
            Saved("Stream", description, tensors | add_prefix("edges.", edges) | add_prefix("carry.", self._carry)),
        )

    @classmethod
    def _from_saved(cls, saved: Saved, device: str, emission: Emission | None) -> "Stream":
        _, description, tensors = saved
        stack, nodes = rebuild_stack(description, tensors, emission), labels.from_json(description["nodes"])
        edges = {name: value.numpy() for name, value in take_prefixed("edges.", tensors).items()}
        place = choose_device(device, stack.preprocessor.dtype)
        neighbours = Neighbours(
            Edges(edges["pairs"], edges.get("weights"), None), len(nodes), stack.preprocessor.use_weights, place
        )
        return cls(
            stack,
            EmbeddingSpec(**description["recipe"]),
            neighbours,
            to_device(take_prefixed("carry.", tensors), place),
            nodes,
            description["step"],
        )
