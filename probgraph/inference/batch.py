"""PreparedGraph graphs in the kernels' layout."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from probgraph._core.tensors import add_prefix, is_observed, take_prefixed
from probgraph._core.typing import Tensors
from probgraph.inference.evidence import EvidenceSource, observe
from probgraph.inference.preprocessor import PreparedGraph, Preprocessor
from probgraph.kernels.contract import FIRST, LANES, OBSERVED, PRESENT, Chains
from probgraph.kernels.tiling import Tiling


class TiledBatch:
    """Graphs that run through the kernels together.

    A batch of one graph can continue an earlier one, which is how streams and forecasts move a step at a
    time. Give it that batch's `after` as `before`, or {} to begin. Each tensor of such a *carry* has nodes
    on its first axis, and zeros describe a node with no past.
    """

    def __init__(
        self, graphs: Sequence[PreparedGraph], preprocessor: Preprocessor, before: Tensors | None = None
    ) -> None:
        self.graphs, self.dtype, self.device = graphs, preprocessor.dtype, graphs[0].x.device
        self.family, self.ranks = preprocessor.family, graphs[0].neighbours.ranks
        self.carries, self.before = before is not None, before or {}
        self.after: Tensors = {}
        self.tiling = Tiling([(len(graph.x), graph.x.shape[1]) for graph in graphs], self.device)
        self.flags = self.tiling.pack(map(self._flags, graphs), 1, 0, torch.uint8)[:, 0]
        # Per graph, what the emission reads beside x: T + 1 rows, the last for the step after the end.
        self.inputs: list[Tensors] = [{} for _ in graphs]
        if preprocessor.past:
            for index, graph in enumerate(graphs):
                earlier = take_prefixed("past.", self.before)
                self.inputs[index], after = preprocessor.past.inputs(graph.x, graph.neighbours, graph.position, earlier)
                self.after |= add_prefix("past.", after)

    @cached_property
    def observations(self) -> EvidenceSource:
        inputs = [{name: rows[:-1] for name, rows in graph.items()} for graph in self.inputs]
        return observe(self.family, [graph.x for graph in self.graphs], inputs, self.tiling, self.dtype)

    def _flags(self, graph: PreparedGraph) -> Tensor:
        flags = is_observed(graph.x).view(torch.uint8).amax(2, keepdim=True).mul_(OBSERVED).add_(PRESENT)
        started = self.before.get("started", torch.zeros_like(flags[0], dtype=torch.bool))
        opening = (~started).view(torch.uint8) * FIRST
        if graph.absent is None:
            flags[0] += opening
            self.after["started"] = torch.ones_like(started)
            return flags
        self.after["started"] = started | ~graph.absent.all(0)
        first = graph.absent.view(torch.uint8).argmin(0, keepdim=True)
        return flags.scatter_(0, first, flags.gather(0, first) + opening).masked_fill_(graph.absent, 0)

    @cached_property
    def observed(self) -> Tensor:
        """[rows, LANES]: whether a node-step has any value."""
        return self.flags >= OBSERVED

    @cached_property
    def log_jacobian(self) -> float:
        """What turns the log-likelihood of all standardised values into that of the user's."""
        terms = [(is_observed(graph.x).sum(0, dtype=torch.int32) * graph.spread.log()).sum() for graph in self.graphs]
        return -float(torch.stack(terms).sum())

    def log_densities(self, packed: Tensor) -> list[Tensor]:
        """Per graph, [T, N] float64 in the user's units, from the kernel's; NaN where nothing was observed."""
        packed = packed.masked_fill(~self.observed, torch.nan)[:, None]
        results = [values[..., 0].double() for values in self.tiling.unpack_all(packed)]
        for result, graph in zip(results, self.graphs, strict=True):
            for seen, log_spread in zip(is_observed(graph.x).unbind(2), graph.spread.log().T, strict=True):
                result.addcmul_(seen, log_spread, value=-1)
        return results

    def chains(self, depth: int, n_states: int, context: Tensor | None, draw: int = 0) -> Chains:
        carried = torch.zeros(self.tiling.n_tiles * LANES, n_states, dtype=self.dtype, device=self.device)
        if (filtered := self.before.get(f"filtered.{depth}")) is not None:
            carried[: len(filtered)] = filtered[:, draw]
        return Chains(self.tiling.offsets, self.flags, context, carried.view(-1, LANES, n_states).mT.contiguous())
