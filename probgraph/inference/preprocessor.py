"""From a user's graph to standardised tensors on a device, by rules fixed at training time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probgraph._core.memory import allocate
from probgraph._core.tensors import to_tensor
from probgraph._core.typing import Array, Tensors
from probgraph.data.graph import TemporalGraph
from probgraph.data.timeline import Clock
from probgraph.emissions import Emission
from probgraph.preprocessing.aggregation import Neighbours
from probgraph.preprocessing.regressors import Regressors, Series
from probgraph.preprocessing.scaling import Scaling
from probgraph.preprocessing.seasonality import position_on
from probgraph.preprocessing.tracking import NodeFacts, Tracker

_FARTHEST = 1e12  # standard deviations; much further, and a squared distance overflows float32


class PreparedGraph(NamedTuple):
    """A graph as the layers read it."""

    x: Tensor  # [T, N, F] float64, standardised; NaN where missing or absent
    absent: Tensor | None  # [T, N, 1]; None if every node is always present
    centre: Tensor  # [N, F] or [1, F]
    spread: Tensor
    neighbours: Neighbours
    # Of the first step, in the seasons. Where each node has a copy for each of several origins, an array of theirs.
    position: Any
    covariates: Tensor | None = None  # [T + 1, N, K], standardised; 0, which is the mean, where missing
    facts: NodeFacts | None = None
    n_drawn: int = 0  # how far into a drawn path the steps are; 0 for real values

    @property
    def present(self) -> Tensor:
        """[T, N, 1] booleans."""
        return torch.ones_like(self.x[..., :1], dtype=torch.bool) if self.absent is None else ~self.absent

    @property
    def series(self) -> Series:
        return Series(self.x, self.neighbours, self.position, self.covariates, self.facts, self.n_drawn)

    @property
    def zero(self) -> Tensor:
        """[N, F] or [1, F]: what 0 is standardised to."""
        return -self.centre / self.spread

    def last_step(self) -> "PreparedGraph":
        """A copy of the last step, which does not keep the others in memory."""
        step = len(self.x) - 1
        return self._replace(
            x=self.x[step:].clone(),
            absent=None if self.absent is None else self.absent[step:].clone(),
            neighbours=self.neighbours.at(step),
            position=self.position + step,
            covariates=None if self.covariates is None else self.covariates[step:].clone(),
        )

    def in_user_units(self, values: Tensor) -> Tensor:
        """Standardised `values` [..., N, F] in the units of the data. `zero` becomes exactly 0."""
        return (values - self.zero).mul_(self.spread).add_(0.0)  # adding turns -0.0 into 0.0


class CovariateScaling(NamedTuple):
    """The covariates of the training data."""

    names: pd.Index
    scaling: Scaling

    def standardised(self, values: Array, device: torch.device) -> Tensor:
        """[..., K]"""
        centre, spread = self.scaling.of(pd.Index([]), device)
        return ((to_tensor(values, device) - centre) / spread).nan_to_num_(0)

    def of(self, graph: TemporalGraph) -> Array:
        """The graph's covariates [T, N, K], in the order of the training data's."""
        if graph.covariates is None:
            raise ValueError(
                f"The model was fitted with the covariates {self.names.tolist()}, and this graph has none."
            )
        return np.asarray(graph.with_covariates(self.names).covariates)


@dataclass(frozen=True)
class Preprocessor:
    """All that a fit learns before its first layer."""

    family: Emission
    features: pd.Index
    scaling: Scaling
    regressors: Regressors | Tracker | None
    clock: Clock
    use_weights: bool
    dtype: torch.dtype
    nonnegative: Sequence[bool] = ()  # per feature, whether predictions stop at 0; empty if none do
    covariates: CovariateScaling | None = None
    is_fitting: bool = False  # a fit sees wild values drawn in, so that no state is spent on them

    @property
    def n_regressors(self) -> int:
        return len(self.regressors.names) if self.regressors else 0

    @property
    def has_seasons(self) -> bool:
        return self.regressors is not None and bool(self.regressors.seasons)

    def prepare(
        self,
        graph: TemporalGraph,
        parameters: Tensors | None,
        device: torch.device,
        upcoming: Array | None = None,
        position: int | None = None,
    ) -> PreparedGraph:
        """Check and standardise a graph.

        `parameters` is any layer's emission, once there is one. `upcoming` [N, K] holds the next step's covariates.
        `position` is that of the first step in the seasons, if the graph's times do not say.
        """
        graph = graph.with_features(self.features)
        x, absent = load_values(graph, self.family, parameters, device)
        centre, spread = self.scaling.of(graph.nodes, x.device)
        if self.family.standardised:
            x.sub_(centre).div_(spread)
            reason = f"that is over {_FARTHEST:g} standard deviations from the training mean"
            graph.refuse((x > _FARTHEST) | (x < -_FARTHEST), reason)
        neighbours = Neighbours(graph.flat_edges, graph.n_nodes, self.use_weights, x.device, graph.ranks)
        if position is None:
            position = position_on(self.clock, graph) if self.has_seasons else graph.first_step
        covariates = facts = None
        if self.covariates:
            known = self.covariates.of(graph)
            last = np.full_like(known[0], np.nan) if upcoming is None else upcoming
            covariates = self.covariates.standardised(np.concatenate([known, last[None]]), x.device)
        if isinstance(self.regressors, Tracker):
            facts = self.regressors.facts_of(graph)
            graph.refuse(self.regressors.is_beyond(x, _FARTHEST), f"that is over {_FARTHEST:g} times the data's size")
        return PreparedGraph(x, absent, centre, spread, neighbours, position, covariates, facts)

    def floors(self, graph: PreparedGraph, negative: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
        """[T + 1, N, F]: the least value to predict at each step; and which series [N, F] have gone below 0."""
        if not any(self.nonnegative):
            return None, None
        x, is_bounded = graph.x, torch.tensor(self.nonnegative, device=graph.x.device)
        negative = torch.zeros_like(x[0], dtype=torch.bool) if negative is None else negative
        zero = graph.zero.repeat_interleave(x.shape[1] // len(graph.zero), 0)
        floors = zero.masked_fill(negative | ~is_bounded, -torch.inf).expand(len(x) + 1, -1, -1)
        if not (x < floors[0]).view(torch.uint8).max():
            return floors, negative
        has_been = torch.cat([negative[None], x < zero]).cumsum(0) > 0
        return floors.masked_fill(has_been, -torch.inf), has_been[-1]

    def inputs(self, graph: PreparedGraph, carry: Tensors) -> tuple[Tensors, Tensors]:
        """What the emission reads beside x, for T + 1 steps; and the regressors' next carry."""
        if self.regressors is None:
            return {}, {}
        return self.regressors.inputs(graph.series, carry)


def load_values(
    graph: TemporalGraph, family: Emission, parameters: Tensors | None, device: torch.device
) -> tuple[Tensor, Tensor | None]:
    """A float64 copy of `x` that is NaN where absent and lies in the family's support; and `absent` [T, N, 1]."""
    x = allocate(graph.x.shape, torch.float64, device).copy_(to_tensor(graph.x, device))
    absent = None if graph.present.all() else ~to_tensor(graph.present, device)[..., None]
    if absent is not None:
        x.masked_fill_(absent, torch.nan)
    if fault := family.invalid(parameters, x):
        graph.refuse(*fault)
    return x, absent
