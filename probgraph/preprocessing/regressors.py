"""What an autoregressive emission knows about the past: lags, decayed averages and the season."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from probgraph._core.collectives import ProcessGroup
from probgraph._core.memory import allocate
from probgraph._core.tensors import is_observed
from probgraph._core.typing import Tensors
from probgraph.preprocessing.aggregation import Neighbours
from probgraph.preprocessing.moving_averages import decayed_averages, steps_since

NEIGHBOUR_LAGS = 4  # further ones cost time and add little
_HARMONICS = 3
_LEVEL_DECAY = 0.95  # of the average that a value fades towards during a gap


@dataclass(frozen=True)
class Past:
    lags: int
    decays: Sequence[float]
    seasons: Sequence[float]
    persistence: Sequence[float] = ()  # per feature: how much of its distance from its level a value keeps per step
    first_stretch: Sequence[float] = ()  # per feature: how much wider the prediction of a node's first value is

    @property
    def names(self) -> list[str]:
        """Of the regressors, in order."""
        names = ["intercept"]
        for whose, lags in (("own", self.lags), ("neighbours", min(self.lags, NEIGHBOUR_LAGS))):
            names += [f"{whose} lag {lag + 1}" for lag in range(lags)]
            names += [f"{whose} average {decay:g}" for decay in self.decays if lags]
        return names + [f"{wave} {period:g}" for wave in ("sin", "cos") for period in self._periods]

    @property
    def _periods(self) -> list[float]:
        periods = [season / harmonic for season in self.seasons for harmonic in range(1, _HARMONICS + 1)]
        return [period for period in periods if period >= 2]

    def learned(self, xs: Iterable[Tensor], ranks: ProcessGroup) -> "Past":
        """With the rule for gaps fitted to standardised training values, as a first-order autoregression."""
        sums = []
        for x in xs:
            level = decayed_averages(x, is_observed(x), [_LEVEL_DECAY])[0][1:-1, :, 0]
            now, later = x[:-1] - level + 0 * x[1:], x[1:] - level + 0 * x[:-1]
            sums.append(torch.stack([term.nansum((0, 1)) for term in (now * now, now * later, later**2, now * 0 + 1)]))
        before, cross, after, count = ranks.all_reduce([torch.stack(sums).sum(0)])[0]
        persistence = (cross / before).nan_to_num(0).clamp(-0.99, 0.99)
        one_step_variance = ((after - 2 * persistence * cross + persistence**2 * before) / count).nan_to_num(1)
        first_stretch = one_step_variance.clamp(1e-8, 1).rsqrt()
        return replace(self, persistence=persistence.tolist(), first_stretch=first_stretch.tolist())

    def inputs(self, x: Tensor, neighbours: Neighbours, position: int, before: Tensors) -> tuple[Tensors, Tensors]:
        """The emission's inputs for T + 1 steps, row t from the steps before t, and the carry after step T - 1.

        `position` is the first step's place in the seasons.
        """
        regressors = allocate((len(x) + 1, *x.shape[1:], len(self.names)), x.dtype, x.device)
        regressors[..., 0] = 1
        steps = torch.arange(position, position + len(regressors), dtype=x.dtype, device=x.device)
        angles = 2 * math.pi * steps[:, None] / x.new_tensor(self._periods)
        lagged = regressors.shape[3] - 2 * len(self._periods)
        regressors[..., lagged:] = torch.cat([angles.sin(), angles.cos()], 1)[:, None, None]
        if not self.lags:
            return {"regressors": regressors, "stretch": x.new_ones(regressors.shape[:3])}, {}
        stretch, after = self._write_lags(regressors[..., 1:lagged], x, neighbours, before)
        return {"regressors": regressors, "stretch": stretch}, after

    def _write_lags(self, out: Tensor, x: Tensor, neighbours: Neighbours, before: Tensors) -> tuple[Tensor, Tensors]:
        seen = is_observed(x)
        own, own_count = decayed_averages(
            x, seen, [0, _LEVEL_DECAY, *self.decays], before.get("own"), before.get("own_count")
        )
        latest, level, known = own[:, :, 0], own[:, :, 1], own_count > 0
        gap = steps_since(seen, before.get("gap"))
        persistence = x.new_tensor(self.persistence)
        kept = persistence**gap
        filled = torch.lerp(level, latest, kept).masked_fill_(~known, torch.nan)[1:]
        stretch = ((1 - (kept * persistence).square_()) / (1 - persistence**2)).sqrt_()

        mean = neighbours.mean(x)
        mean = torch.where(mean.isnan(), filled, mean)
        around, around_count = decayed_averages(
            mean, is_observed(mean), self.decays, before.get("around"), before.get("around_count")
        )

        recent = x.new_full((self.lags, *x.shape[1:], 2), torch.nan)
        if "recent" in before:
            recent = torch.where(before["recent_known"], before["recent"], torch.nan).transpose(0, 1)
        series = torch.cat([recent, torch.stack([filled, mean], 3)])
        columns = iter(out.unbind(3))
        for whose, (n_lags, averages) in enumerate(
            [(self.lags, own[:, :, 2:]), (min(self.lags, NEIGHBOUR_LAGS), around)]
        ):
            for lag in range(1, n_lags + 1):
                values = series[self.lags - lag :][: len(out), ..., whose]
                # A lag from before the node's first value takes the level known by now.
                torch.where(values.isnan(), level, values, out=next(columns))
            for average in averages.unbind(2):
                next(columns).copy_(average)

        recent = series[-self.lags :].transpose(0, 1)
        last_rows = {"own": own, "own_count": own_count, "gap": gap, "around": around, "around_count": around_count}
        after = {name: rows[-1].clone() for name, rows in last_rows.items()}
        after |= {"recent": recent.nan_to_num(0), "recent_known": is_observed(recent)}
        return torch.where(known, stretch, x.new_tensor(self.first_stretch)), after
