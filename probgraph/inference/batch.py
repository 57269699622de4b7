"""Prepared graphs in the kernels' layout."""

import copy
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from probgraph._core.tensors import is_observed
from probgraph._core.typing import Tensors
from probgraph.emissions.tracked import Tracked
from probgraph.inference.carry import NO_PAST, Carry
from probgraph.inference.evidence import EvidenceSource, evidence_source
from probgraph.inference.preprocessor import PreparedGraph, Preprocessor
from probgraph.kernels.contract import FIRST, LANES, OBSERVED, PRESENT, Chains
from probgraph.kernels.tiling import Tiling, segment_length


class TiledBatch:
    """Graphs that run through the kernels together. Nothing changes a batch once it is made.

    A batch of one graph can go on from the `carry` that an earlier one returned, which is how streams, forecasts and
    large graphs move a few steps at a time.
    """

    def __init__(self, graphs: Sequence[PreparedGraph], preprocessor: Preprocessor, carry: Carry = NO_PAST) -> None:
        self.graphs, self.carry = graphs, carry
        self.family, self.dtype = preprocessor.family, preprocessor.dtype
        self.device, self.ranks = graphs[0].x.device, graphs[0].neighbours.ranks
        self.tiling = _tiling(graphs, self.device)
        flags, started = zip(*(_flags(graph, carry.started) for graph in graphs), strict=True)
        self.flags = self.tiling.pack(flags, 1, 0, torch.uint8)[:, 0]
        inputs, remembered = zip(*(preprocessor.inputs(graph, carry.regressors) for graph in graphs), strict=True)
        floors, negative = zip(*(preprocessor.floors(graph, carry.negative) for graph in graphs), strict=True)
        accepted = [given.pop("accepted", None) for given in inputs]
        self.seasonal = [given.pop("seasonal", None) for given in inputs]  # [T, N, F], of the roots, with a tracker
        if isinstance(self.family, Tracked):
            for given, floor in zip(inputs, floors, strict=True):
                given["floor"] = torch.full_like(given["offset"], -torch.inf) if floor is None else floor
            if preprocessor.is_fitting:
                self.graphs = [
                    _tamed(graph, self.family, roots[:-1]) for graph, roots in zip(graphs, accepted, strict=True)
                ]
        # Per graph, what the emission reads beside x, and the least values to predict: T + 1 rows, the last for the
        # step after the end.
        self.inputs: Sequence[Tensors] = inputs
        self.floors: Sequence[Tensor | None] = floors
        # The part of the next carry that needs no layer. Each layer adds its own.
        self.input_carry = Carry(started[0], negative[0], remembered[0]) if self.can_continue else NO_PAST

    def uncut(self) -> "TiledBatch":
        """The same graphs with each node as one chain, however few there are."""
        if self.tiling.joins is None:
            return self
        whole = copy.copy(self)
        whole.tiling = Tiling(self.tiling.shapes, self.device)
        whole.flags = whole.tiling.pack(self.tiling.unpack_all(self.flags[:, None]), 1, 0, torch.uint8)[:, 0]
        for in_old_layout in ("evidence", "observed"):
            vars(whole).pop(in_old_layout, None)
        return whole

    @property
    def can_continue(self) -> bool:
        return len(self.graphs) == 1

    @cached_property
    def evidence(self) -> EvidenceSource:
        """The values, in the fastest form that the family allows."""
        inputs = [{name: rows[:-1] for name, rows in graph.items()} for graph in self.inputs]
        return evidence_source(self.family, [graph.x for graph in self.graphs], inputs, self.tiling, self.dtype)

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
        """The kernels' input for the layer at `depth`, starting from the states that the carry holds."""
        carried = torch.zeros(self.tiling.n_tiles * LANES, n_states, dtype=self.dtype, device=self.device)
        if (filtered := self.carry.filtered.get(depth)) is not None:
            carried[: len(filtered)] = filtered[:, draw]
        carried = carried.view(-1, LANES, n_states).mT.contiguous()
        return Chains(self.tiling.offsets, self.flags, context, carried, self.tiling.joins)


def _tiling(graphs: Sequence[PreparedGraph], device: torch.device) -> Tiling:
    """With time cut into segments, where that helps."""
    shapes = [(len(graph.x), graph.x.shape[1]) for graph in graphs]
    length = segment_length(shapes) if device.type == "cpu" else None
    # An absent node forgets nothing, so each segment that it misses would cost the joins another pass.
    if length and any(graph.absent is not None and graph.absent.sum(0).max() >= length for graph in graphs):
        length = None
    return Tiling(shapes, device, length)


def _tamed(graph: PreparedGraph, family: Tracked, accepted: Tensor) -> PreparedGraph:
    """The graph with the values whose roots are `accepted`."""
    values = family.link.inverse(accepted)
    values = values.round() if family.discrete else values
    return graph._replace(x=torch.where(family.link.forward(graph.x) == accepted, graph.x, values))


def _flags(graph: PreparedGraph, started: Tensor | None) -> tuple[Tensor, Tensor]:
    """The kernels' flags [T, N, 1], and which nodes [N, 1] have `started` by the end."""
    flags = is_observed(graph.x).view(torch.uint8).amax(2, keepdim=True).mul_(OBSERVED).add_(PRESENT)
    started = torch.zeros_like(flags[0], dtype=torch.bool) if started is None else started
    opening = (~started).view(torch.uint8) * FIRST
    if graph.absent is None:
        flags[0] += opening
        return flags, torch.ones_like(started)
    first_present = graph.absent.view(torch.uint8).argmin(0, keepdim=True)
    flags.scatter_(0, first_present, flags.gather(0, first_present) + opening)
    return flags.masked_fill_(graph.absent, 0), started | ~graph.absent.all(0)
