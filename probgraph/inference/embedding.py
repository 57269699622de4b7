"""Node embeddings from each layer's filtered distributions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from probgraph._core.choices import EMBEDDINGS
from probgraph._core.memory import allocate
from probgraph._core.validation import check_choice, check_numbers
from probgraph.data.graph import TemporalGraph
from probgraph.inference.batch import TiledBatch
from probgraph.inference.carry import Carry
from probgraph.inference.chunking import ChunkedRunner, fits
from probgraph.inference.context import LayerOutput
from probgraph.inference.preprocessor import PreparedGraph
from probgraph.inference.stack import Stack
from probgraph.preprocessing.moving_averages import decayed_averages

POOLS = (None, "mean", "last")


class EmbeddingSpec(NamedTuple):
    """What an embedding holds: each layer's states and perhaps bigrams, and then each layer's memory."""

    bigrams: bool
    memory: Sequence[float]  # decays

    @classmethod
    def of(cls, embedding: str, memory: Sequence[float]) -> "EmbeddingSpec":
        """From the estimator's settings of the same names."""
        bigrams = check_choice("embedding", embedding, EMBEDDINGS) == "unibigram"
        return cls(bigrams, check_numbers("memory", memory, 0, 1))

    def widths(self, stack: Stack) -> list[int]:
        """Of the states, the bigrams and the memory of one layer."""
        n_states = stack.top.n_states
        return [n_states, n_states**2 if self.bigrams else 0, 2 * n_states * len(self.memory)]

    def width(self, stack: Stack) -> int:
        return len(stack.layers) * sum(self.widths(stack))

    def columns(self, stack: Stack, embedding: Tensor, depth: int) -> tuple[Tensor, Tensor, Tensor]:
        """Views of one layer's states, bigrams [..., C, C] and memory in `embedding` [..., D]."""
        n_states, n_bigrams, n_averages = self.widths(stack)
        first = depth * (n_states + n_bigrams)
        first_average = len(stack.layers) * (n_states + n_bigrams) + depth * n_averages
        bigrams = embedding.narrow(-1, first + n_states, n_bigrams).unflatten(-1, (n_states, n_bigrams // n_states))
        return embedding.narrow(-1, first, n_states), bigrams, embedding.narrow(-1, first_average, n_averages)


def _step_weights(graph: PreparedGraph, pool: str) -> Tensor:
    """[T, N, 1]: each step's share in a node's pooled embedding. Absent steps have none."""
    present = graph.present
    counts = present.sum(0).double()
    return present / counts.clamp(min=1) if pool == "mean" else present & (present.cumsum(0) == counts)


def _memory(output: LayerOutput, index: int, decays: Sequence[float]) -> tuple[Tensor, Tensor]:
    """Decayed averages [T, N, decays, 2 C] of a node's distribution and its neighbours' sum; and their last count."""
    batch = output.batch
    states = torch.cat([output.own[index], output.received(index, weighted=False)], 2)
    earlier, count = batch.carry.memory.get(output.depth), batch.carry.memory_count
    averages, counts = decayed_averages(states, batch.graphs[index].present, decays, earlier, count)
    return averages[1:], counts[-1].clone()


def embed(
    stack: Stack, batch: TiledBatch, spec: EmbeddingSpec, pool: str | None = None, keep_predicted: bool = False
) -> tuple[list[Tensor], LayerOutput, Carry]:
    """Per graph, [T, N, D], or [N, D] if pooled over time without building the former; and the top layer's output."""
    shapes = [(n_nodes,) if pool else (n_steps, n_nodes) for n_steps, n_nodes in batch.tiling.shapes]
    embeddings = [allocate((*shape, spec.width(stack)), batch.dtype, batch.device) for shape in shapes]
    shares = [_step_weights(graph, pool).to(batch.dtype) for graph in batch.graphs] if pool else []
    last_averages, count = {}, None
    for output, carry in stack.filter_layers(batch, keep_predicted):  # noqa: B007
        for index, embedding in enumerate(embeddings):
            states, bigrams, memory = spec.columns(stack, embedding, output.depth)
            own = output.own[index] * shares[index] if pool else output.own[index]
            states.copy_(own.sum(0) if pool else own)
            if spec.bigrams and pool:
                bigrams.copy_(torch.einsum("tni,tnj->nij", own, output.received(index, weighted=False)))
            elif spec.bigrams:
                torch.mul(own[..., None], output.received(index, weighted=False)[..., None, :], out=bigrams)
            if spec.memory:
                averages, count = _memory(output, index, spec.memory)
                last_averages[output.depth] = averages[-1].clone()
                memory.copy_((averages.flatten(2) * shares[index]).sum(0) if pool else averages.flatten(2))
    return embeddings, output, replace(carry, memory=last_averages, memory_count=count)


def embed_rows(stack: Stack, spec: EmbeddingSpec, batch: TiledBatch) -> tuple[list[Tensor], Carry]:
    """`embed`, in the form that a `ChunkedRunner` takes."""
    embeddings, _, carry = embed(stack, batch, spec)
    return embeddings, carry


def embed_pooled(
    runner: ChunkedRunner, graphs: Sequence[TemporalGraph], spec: EmbeddingSpec, pool: str
) -> list[Tensor]:
    """Per graph, [N, D], in the runner's memory."""
    if fits(graphs, runner.room):
        return embed(runner.stack, runner.whole(graphs), spec, pool)[0]

    def one_run(batch: TiledBatch) -> tuple[tuple[Tensor, Tensor], Carry]:
        (pooled,), _, carry = embed(runner.stack, batch, spec, pool)
        return (pooled, batch.graphs[0].present.sum(0)), carry

    results = []
    for graph in graphs:
        result, n_steps = torch.zeros(()), torch.zeros(())
        for _, (pooled, count) in runner.runs(graph, one_run):
            n_steps = n_steps + count
            share = count / n_steps.clamp(min=1) if pool == "mean" else count > 0
            result = result + share * (pooled - result)
        results.append(result)
    return results
