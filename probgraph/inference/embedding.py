"""Node embeddings from each layer's filtered distributions."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from probgraph._core.memory import allocate
from probgraph._core.validation import check_choice, check_numbers
from probgraph.inference.batch import TiledBatch
from probgraph.inference.context import LayerOutput
from probgraph.inference.preprocessor import PreparedGraph
from probgraph.inference.stack import Stack
from probgraph.preprocessing.moving_averages import decayed_averages


class EmbeddingSpec(NamedTuple):
    bigrams: bool
    memory: Sequence[float]

    @classmethod
    def of(cls, embedding: str, memory: Sequence[float]) -> "EmbeddingSpec":
        bigrams = check_choice("embedding", embedding, ("unibigram", "unigram")) == "unibigram"
        return cls(bigrams, check_numbers("memory", memory, 0, 1))

    def widths(self, stack: Stack) -> list[int]:
        """Of the embedding's parts, in order."""
        n_layers, n_states = len(stack.layers), stack.layers[0].n_states
        return [n_states, *[n_states**2] * self.bigrams] * n_layers + [2 * n_states * len(self.memory)] * n_layers


def _present(graph: PreparedGraph) -> Tensor:
    return torch.ones_like(graph.x[..., :1], dtype=torch.bool) if graph.absent is None else ~graph.absent


def _step_weights(graph: PreparedGraph, pool: str) -> Tensor:
    """[T, N, 1]: each step's share in a node's pooled embedding. Absent steps have none."""
    present = _present(graph)
    counts = present.sum(0).double()
    return present / counts.clamp(min=1) if pool == "mean" else present & (present.cumsum(0) == counts)


def _memory(messages: LayerOutput, index: int, decays: Sequence[float]) -> Tensor:
    """[T, N, decays * 2 * C]: decayed averages of a node's distribution, and of the sum of its neighbours'."""
    batch, name = messages.batch, f"memory.{messages.depth}"
    states = torch.cat([messages.own[index], messages.received(index, weighted=False)], 2)
    earlier = batch.before.get(name), batch.before.get("memory_count")
    averages, counts = decayed_averages(states, _present(batch.graphs[index]), decays, *earlier)
    batch.after |= {name: averages[-1].clone(), "memory_count": counts[-1].clone()}
    return averages[1:].flatten(2)


def pooled(stack: Stack, runs: Iterable[TiledBatch], recipe: EmbeddingSpec, pool: str) -> Tensor:
    """[N, D], for one graph that comes in runs of steps."""
    result, seen = torch.zeros(()), torch.zeros(())
    for batch in runs:
        (part,), count = embed(stack, batch, recipe, pool)[0], _present(batch.graphs[0]).sum(0)
        seen = seen + count
        result = result + (count / seen.clamp(min=1) if pool == "mean" else count > 0) * (part - result)
    return result


def embed(
    stack: Stack, batch: TiledBatch, recipe: EmbeddingSpec, pool: str | None = None
) -> tuple[list[Tensor], LayerOutput]:
    """Per graph, [T, N, D], or [N, D] if pooled over time without building the former; and the top layer's pass."""
    n_layers, n_states = len(stack.layers), stack.layers[0].n_states
    widths = recipe.widths(stack)
    outputs = [
        allocate((*shape[bool(pool) :], sum(widths)), batch.dtype, batch.device) for shape in batch.tiling.shapes
    ]
    parts = [output.split(widths, -1) for output in outputs]
    shares = [_step_weights(graph, pool).to(batch.dtype) for graph in batch.graphs] if pool else []
    for messages in stack.filter_layers(batch):
        first = messages.depth * (1 + recipe.bigrams)
        for index, columns in enumerate(parts):
            own = messages.own[index] * shares[index] if pool else messages.own[index]
            columns[first].copy_(own.sum(0) if pool else own)
            if recipe.bigrams:
                around, out = messages.received(index, weighted=False), columns[first + 1].unflatten(-1, (n_states, -1))
                if pool:
                    out.copy_(torch.einsum("tni,tnj->nij", own, around))
                else:
                    torch.mul(own[..., None], around[..., None, :], out=out)
            if recipe.memory:
                averages = _memory(messages, index, recipe.memory)
                columns[messages.depth - n_layers].copy_((averages * shares[index]).sum(0) if pool else averages)
    return outputs, messages
