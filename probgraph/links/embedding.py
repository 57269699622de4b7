"""Embeddings of the link model: each stack's, and then the position."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.inference.chunking import ChunkedRunner
from probgraph.inference.embedding import EmbeddingSpec, embed_pooled, embed_rows
from probgraph.links.model import LinkModel, Reading
from probgraph.links.positions import MovingPositions, pooled_positions


def embedding_width(model: LinkModel, spec: EmbeddingSpec) -> int:
    return sum(spec.width(runner.stack) for runner in model.runners) + model.anchors.vectors.shape[1]


def embed_steps(model: LinkModel, reading: Reading, spec: EmbeddingSpec) -> Iterator[Array]:
    """Each step's [N, D], without holding them all."""

    def rows(runner: ChunkedRunner, graph: TemporalGraph) -> Iterator[Array]:
        for _, (run,) in runner.runs(graph, partial(embed_rows, runner.stack, spec)):
            yield from run.cpu().numpy()

    moving, has_appeared = MovingPositions.at(model.anchors.of(reading.graph.nodes)), False
    for step, *states in zip(reading.steps, *map(rows, model.runners, reading.observed), strict=True):
        has_appeared = step.present | has_appeared
        yield np.concatenate([*states, moving.advance(step) * has_appeared[:, None]], 1)


def embed_pooled_steps(model: LinkModel, reading: Reading, spec: EmbeddingSpec, pool: str) -> Array:
    """[N, D], over each node's present steps."""
    pairs = zip(model.runners, reading.observed, strict=True)
    states = [embed_pooled(runner, [graph], spec, pool)[0].cpu().numpy() for runner, graph in pairs]
    return np.concatenate([*states, pooled_positions(model.anchors.of(reading.graph.nodes), reading.steps, pool)], 1)
