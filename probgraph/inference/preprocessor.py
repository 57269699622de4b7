"""From a user's graph to standardised tensors on a device, by rules fixed at training time."""

from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from probgraph._core.memory import allocate
from probgraph._core.tensors import to_tensor
from probgraph._core.typing import Tensors
from probgraph.data.graph import TemporalGraph
from probgraph.data.timeline import Clock
from probgraph.emissions import Emission
from probgraph.preprocessing.aggregation import Neighbours
from probgraph.preprocessing.regressors import Regressors, Series
from probgraph.preprocessing.scaling import Scaling

_FARTHEST = 1e12  # standard deviations; much further, and a squared distance overflows float32


class PreparedGraph(NamedTuple):
    """A graph as the layers read it."""

    x: Tensor  # [T, N, F] float64, standardised; NaN where missing or absent
    absent: Tensor | None  # [T, N, 1]; None if every node is always present
    centre: Tensor  # [N, F] or [1, F]
    spread: Tensor
    neighbours: Neighbours
    position: int  # of the first step, in the seasons

    @property
    def present(self) -> Tensor:
        """[T, N, 1] booleans."""
        return torch.ones_like(self.x[..., :1], dtype=torch.bool) if self.absent is None else ~self.absent

    def last_step(self) -> "PreparedGraph":
        """A copy of the last step, which does not keep the others in memory."""
        step = len(self.x) - 1
        return self._replace(
            x=self.x[step:].clone(),
            absent=None if self.absent is None else self.absent[step:].clone(),
            neighbours=self.neighbours.at(step),
            position=self.position + step,
        )

    def in_user_units(self, values: Tensor) -> Tensor:
        """Standardised `values` [..., N, F] in the units of the data."""
        return torch.addcmul(self.centre, values, self.spread)


@dataclass(frozen=True)
class Preprocessor:
    """All that a fit learns before its first layer."""

    family: Emission
    features: pd.Index
    scaling: Scaling
    regressors: Regressors | None
    clock: Clock
    use_weights: bool
    dtype: torch.dtype

    @property
    def n_regressors(self) -> int:
        return len(self.regressors.names) if self.regressors else 0

    def prepare(self, graph: TemporalGraph, parameters: Tensors | None, device: torch.device) -> PreparedGraph:
        """Check and standardise a graph. `parameters` is any layer's emission, once there is one."""
        graph = graph.with_features(self.features)
        x, absent = load_values(graph, self.family, parameters, device)
        centre, spread = self.scaling.of(graph.nodes, x.device)
        if self.family.standardised:
            x.sub_(centre).div_(spread)
            reason = f"that is over {_FARTHEST:g} standard deviations from the training mean"
            graph.refuse((x > _FARTHEST) | (x < -_FARTHEST), reason)
        neighbours = Neighbours(graph.flat_edges, graph.n_nodes, self.use_weights, x.device, graph.ranks)
        position = graph.first_step + self.clock.position(graph.origin) if self.regressors else 0
        return PreparedGraph(x, absent, centre, spread, neighbours, position)

    def inputs(self, graph: PreparedGraph, carry: Tensors) -> tuple[Tensors, Tensors]:
        """What the emission reads beside x, for T + 1 steps; and the regressors' next carry."""
        if self.regressors is None:
            return {}, {}
        return self.regressors.inputs(Series(graph.x, graph.neighbours, graph.position), carry)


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
