"""Centring and scaling of features, learned from training data alone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor

from probgraph._core.collectives import ALONE, ProcessGroup
from probgraph._core.memory import allocate
from probgraph._core.tensors import is_observed, moved
from probgraph.data.labels import storable

_FEWEST_VALUES = 5  # that a node needs for a scale of its own


@dataclass(frozen=True)
class Scaling:
    centre: Tensor  # [len(nodes) + 1, F] float64; the last row is pooled over nodes
    spread: Tensor
    nodes: pd.Index  # those with a row of their own

    @classmethod
    def identity(cls, n_features: int) -> "Scaling":
        zeros = torch.zeros(1, n_features, dtype=torch.float64)
        return cls(zeros, zeros + 1, pd.Index([]))

    @classmethod
    def learn(cls, xs: Iterable[Tensor], nodes: Sequence[pd.Index] | None, ranks: ProcessGroup = ALONE) -> "Scaling":
        """From blocks of nodes [T, N, F]. With `nodes`, their labels, each label gets its own scale."""
        own = torch.cat([torch.stack(_node_moments(x), 1).cpu() for x in xs])
        count, centre, squares = _pooled(ranks.all_gather(torch.stack(_pooled(own), 1)))
        if not (spread := _spread(count, centre, squares)).isfinite().all():
            feature = int(spread[0].isfinite().long().argmin())
            raise ValueError(f"Feature {feature} has values too large to square. Rescale it.")
        # A constant feature takes its own size as its scale, so that its units still do not matter.
        spread = torch.where(spread > 0, spread, torch.where(centre != 0, centre.abs(), 1))
        if nodes is None:
            return cls(centre, spread, pd.Index([]))
        names = storable(nodes[0].append(list(nodes[1:])))
        if ranks:
            names = pd.Index([label for part in ranks.all_gather_object(names.tolist()) for label in part])
        groups, labels = names.factorize()
        moments = _merge(ranks.all_gather(own), torch.tensor(groups))
        enough, own_spread = moments[0] >= _FEWEST_VALUES, _spread(*moments)
        own_centre = torch.where(enough, moments[1], centre)
        own_spread = torch.where(enough & (own_spread > 0), own_spread, spread)
        return cls(torch.cat([own_centre, centre]), torch.cat([own_spread, spread]), pd.Index(labels))

    def of(self, nodes: pd.Index, device: torch.device) -> tuple[Tensor, Tensor]:
        """The centre and spread of these nodes, [N, F], or [1, F] if all share them."""
        if self.nodes.empty:
            return moved(self.centre, device), moved(self.spread, device)
        rows = torch.tensor(self.nodes.get_indexer(storable(nodes)))  # -1, for an unseen node, is the pooled row
        return moved(self.centre[rows], device), moved(self.spread[rows], device)


def _node_moments(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    counts = is_observed(x).sum(0, dtype=torch.int32).double()
    means = x.nansum(0) / counts.clamp(min=1)
    return counts, means, torch.sub(x, means, out=allocate(x.shape, x.dtype, x.device)).square_().nansum(0)


def _merge(moments: Tensor, groups: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each group's count, mean and sum of squared deviations, from those of its members [M, 3, F]."""
    counts, means, squares = moments.unbind(1)

    def total(values: Tensor) -> Tensor:
        return values.new_zeros(int(groups.max()) + 1, values.shape[1]).index_put_((groups,), values, accumulate=True)

    count = total(counts)
    mean = total(counts * means) / count.clamp(min=1)
    return count, mean, total(squares + counts * (means - mean[groups]).square())


def _pooled(moments: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return _merge(moments, torch.zeros(len(moments), dtype=torch.long))


def _spread(count: Tensor, mean: Tensor, squares: Tensor) -> Tensor:
    """0 if it is only rounding."""
    spread = (squares / count.clamp(min=1)).sqrt()
    return spread.masked_fill_(spread <= 1e-11 * mean.abs(), 0)
