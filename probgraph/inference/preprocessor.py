"""From a user's graph to standardised tensors on a device, by rules fixed at training time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from probgraph._core.memory import allocate
from probgraph._core.tensors import is_observed, to_tensor
from probgraph._core.typing import Tensors
from probgraph.data.graph import TemporalGraph
from probgraph.data.timeline import Clock
from probgraph.emissions import Emission
from probgraph.emissions.distinct import distinct_rows
from probgraph.preprocessing.aggregation import Neighbours
from probgraph.preprocessing.regressors import Past
from probgraph.preprocessing.scaling import Scaling
from probgraph.preprocessing.subsample import representative_sample

_FARTHEST = 1e12  # standard deviations; much further, and a squared distance overflows float32


class PreparedGraph(NamedTuple):
    x: Tensor  # [T, N, F] float64, standardised; NaN where missing or absent
    absent: Tensor | None  # [T, N, 1]
    centre: Tensor  # [N, F] or [1, F]
    spread: Tensor
    neighbours: Neighbours
    position: int  # of the first step, in the seasons

    def last_step(self) -> "PreparedGraph":
        step = len(self.x) - 1
        return self._replace(
            x=self.x[step:].clone(),
            absent=None if self.absent is None else self.absent[step:].clone(),
            neighbours=self.neighbours.at(step),
            position=self.position + step,
        )

    def in_user_units(self, values: Tensor) -> Tensor:
        return torch.addcmul(self.centre, values, self.spread)


@dataclass(frozen=True)
class Preprocessor:
    family: Emission
    features: pd.Index
    scaling: Scaling
    past: Past | None
    clock: Clock
    use_weights: bool
    dtype: torch.dtype

    @property
    def n_regressors(self) -> int:
        return len(self.past.names) if self.past else 0

    @classmethod
    def learn(
        cls,
        graphs: Sequence[TemporalGraph],
        family: Emission,
        per_node: bool,
        past: Past | None,
        use_weights: bool,
        dtype: torch.dtype,
        device: torch.device,
        room: int,
    ) -> tuple["Preprocessor", Tensor]:
        """The rules, and the standardised rows that EM starts from. It holds about `room` node-steps at a time."""
        features, ranks = graphs[0].features, graphs[0].ranks
        parts = [part for graph in graphs for part in _node_blocks(graph.with_features(features), room)]

        def loaded() -> Iterator[Tensor]:
            return (_load(part, family, None, device)[0] for part in parts)

        whole = list(loaded()) if sum(part.present.size for part in parts) <= room else []
        counts = torch.stack([is_observed(x).sum((0, 1)) for x in whole or loaded()]).sum(0)
        n_rows = counts.new_tensor(sum(part.present.size for part in parts))
        counts, n_rows = ranks.all_reduce([counts, n_rows])
        if not counts.all():
            feature = features.tolist()[int(counts.argmin())]
            raise ValueError(f"Feature {feature!r} is never observed, so there is nothing to learn it from.")
        nodes, scaling = [graph.nodes for graph in graphs] if per_node else None, Scaling.identity(len(features))
        if family.standardised:
            scaling = Scaling.learn(whole or loaded(), nodes, ranks)

        def standardised(xs: Iterable[Tensor]) -> Iterator[Tensor]:
            for part, x in zip(parts, xs, strict=True):
                centre, spread = scaling.of(part.nodes, device)
                yield x.sub_(centre).div_(spread)

        whole = list(standardised(whole)) if whole else []
        past = past and past.learned(whole or standardised(loaded()), ranks)
        sample = representative_sample((x.flatten(0, 1) for x in whole or standardised(loaded())), int(n_rows), ranks)
        if family.unordered:  # so that no category is left out
            found = torch.cat([distinct_rows(x.flatten(0, 1))[0].cpu() for x in whole or loaded()])
            found = distinct_rows(ranks.all_gather(found))[0]
            sample = torch.cat([sample, found[is_observed(found).any(1)]])
        longest = max(graphs, key=len)
        return cls(family, features, scaling, past, Clock.of(longest.times, longest.origin), use_weights, dtype), sample

    def prepare(self, graph: TemporalGraph, parameters: Tensors | None, device: torch.device) -> PreparedGraph:
        """`parameters` is any layer's emission, once there is one."""
        graph = graph.with_features(self.features)
        x, absent = _load(graph, self.family, parameters, device)
        centre, spread = self.scaling.of(graph.nodes, x.device)
        if self.family.standardised:
            x.sub_(centre).div_(spread)
            reason = f"that is over {_FARTHEST:g} standard deviations from the training mean"
            graph.refuse((x > _FARTHEST) | (x < -_FARTHEST), reason)
        neighbours = Neighbours(graph.flat_edges, graph.n_nodes, self.use_weights, x.device, graph.ranks)
        position = graph.first_step + self.clock.position(graph.origin) if self.past else 0
        return PreparedGraph(x, absent, centre, spread, neighbours, position)


def _node_blocks(graph: TemporalGraph, room: int) -> list[TemporalGraph]:
    """The graph's values in blocks of nodes, each of about `room` node-steps, without edges."""
    size, values = max(1, room // len(graph)), graph.replace(edges=None)
    return [values.select_nodes(slice(start, start + size)) for start in range(0, graph.n_nodes, size)]


def _load(
    graph: TemporalGraph, family: Emission, parameters: Tensors | None, device: torch.device
) -> tuple[Tensor, Tensor | None]:
    x = allocate(graph.x.shape, torch.float64, device).copy_(to_tensor(graph.x, device))
    absent = None if graph.present.all() else ~to_tensor(graph.present, device)[..., None]
    if absent is not None:
        x.masked_fill_(absent, torch.nan)
    if fault := family.invalid(parameters, x):
        graph.refuse(*fault)
    return x, absent
