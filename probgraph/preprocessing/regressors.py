"""What an emission may know beside the state: a constant, the past, and the season."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeAlias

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
_MOST_PERSISTENCE = 0.99

Blocks: TypeAlias = Callable[[], Iterable[Tensor]]  # gives the standardised training values, as blocks [T, n, F]


class Series(NamedTuple):
    """What regressors are made from."""

    x: Tensor  # [T, N, F], standardised
    neighbours: Neighbours
    position: Any  # of the first step, in the seasons; see `PreparedGraph`
    covariates: Tensor | None = None  # [T + 1, nodes, K], standardised. Copies of a node share its row.
    facts: Any = None  # what a `Tracker` knows of these nodes
    n_drawn: int = 0  # how far into a drawn path the steps are; 0 for real values


class Regressor(ABC):
    """A group of columns that a state's mean may be linear in."""

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """One per column."""

    def learned(self, blocks: Blocks, ranks: ProcessGroup) -> Self:
        """With whatever it takes from the training data."""
        return self

    @abstractmethod
    def write(self, columns: Tensor, stretch: Tensor, series: Series, carry: Tensors) -> Tensors:
        """Fill `columns` [T + 1, N, F, len(names)], row t from the steps before t, and return the next carry.

        Where the columns are uncertain, also multiply `stretch` [T + 1, N, F] by how much that widens a prediction.
        The tensors of a carry have nodes on their first axis, and zeros describe a node with no past.
        """


@dataclass(frozen=True)
class Regressors:
    """The inputs of an emission: a constant, then each part's columns."""

    parts: Sequence[Regressor]

    @classmethod
    def of(cls, *parts: Regressor) -> "Regressors | None":
        """From those parts that have any columns; None if none has."""
        used = [part for part in parts if part.names]
        return cls(used) if used else None

    @property
    def names(self) -> list[str]:
        return ["intercept", *(name for part in self.parts for name in part.names)]

    @property
    def seasons(self) -> list[float]:
        return [season for part in self.parts if isinstance(part, Seasons) for season in part.seasons]

    def learned(self, blocks: Blocks, ranks: ProcessGroup) -> "Regressors":
        return Regressors([part.learned(blocks, ranks) for part in self.parts])

    def inputs(self, series: Series, carry: Tensors) -> tuple[Tensors, Tensors]:
        """The inputs for T + 1 steps, of which the last is the one after the end; and the next carry."""
        x, widths = series.x, [len(part.names) for part in self.parts]
        regressors = allocate((len(x) + 1, *x.shape[1:], 1 + sum(widths)), x.dtype, x.device)
        regressors[..., 0] = 1
        stretch = x.new_ones(regressors.shape[:3])
        next_carry: Tensors = {}
        for part, columns in zip(self.parts, regressors[..., 1:].split(widths, 3), strict=True):
            next_carry |= part.write(columns, stretch, series, carry)
        return {"regressors": regressors, "stretch": stretch}, next_carry


@dataclass(frozen=True)
class Seasons(Regressor):
    """The first harmonics of each season."""

    seasons: Sequence[float]  # in steps

    @property
    def _periods(self) -> list[float]:
        periods = [season / harmonic for season in self.seasons for harmonic in range(1, _HARMONICS + 1)]
        return [period for period in periods if period >= 2]

    @property
    def names(self) -> list[str]:
        return [f"{wave} {period:g}" for wave in ("sin", "cos") for period in self._periods]

    def write(self, columns: Tensor, stretch: Tensor, series: Series, carry: Tensors) -> Tensors:
        x = series.x
        steps = torch.arange(series.position, series.position + len(columns), dtype=x.dtype, device=x.device)
        angles = 2 * math.pi * steps[:, None] / x.new_tensor(self._periods)
        columns[:] = torch.cat([angles.sin(), angles.cos()], 1)[:, None, None]
        return {}


@dataclass(frozen=True)
class Covariates(Regressor):
    """What is known of a step in advance."""

    covariates: Sequence[str]

    @property
    def names(self) -> list[str]:
        return list(self.covariates)

    def write(self, columns: Tensor, stretch: Tensor, series: Series, carry: Tensors) -> Tensors:
        assert series.covariates is not None
        columns.unflatten(1, (series.covariates.shape[1], -1))[:] = series.covariates[:, :, None, None]
        return {}


@dataclass(frozen=True)
class Lags(Regressor):
    """Past values and decayed averages, of the node itself and then of its neighbours' mean.

    During a gap, the latest value fades towards the node's level as a first-order autoregression would, and the
    prediction widens to match. A node with no observed neighbour stands in for them.
    """

    lags: int
    decays: Sequence[float]
    persistence: Sequence[float] = ()  # per feature: how much of its distance from its level a value keeps per step
    first_stretch: Sequence[float] = ()  # per feature: how much wider the prediction of a node's first value is

    @property
    def _neighbour_lags(self) -> int:
        return min(self.lags, NEIGHBOUR_LAGS)

    @property
    def names(self) -> list[str]:
        if not self.lags:
            return []
        names = []
        for whose, n_lags in (("own", self.lags), ("neighbours", self._neighbour_lags)):
            names += [f"{whose} lag {lag}" for lag in range(1, n_lags + 1)]
            names += [f"{whose} average {decay:g}" for decay in self.decays]
        return names

    def learned(self, blocks: Blocks, ranks: ProcessGroup) -> Self:
        """With the autoregression that bridges gaps fitted to pairs of consecutive values."""
        sums = torch.stack([_consecutive_moments(x) for x in blocks()]).sum(0)
        earlier_squares, cross, later_squares, count = ranks.all_reduce([sums])[0]
        persistence = (cross / earlier_squares).nan_to_num(0).clamp(-_MOST_PERSISTENCE, _MOST_PERSISTENCE)
        squared_errors = later_squares - 2 * persistence * cross + persistence**2 * earlier_squares
        # With no past, the variance is the data's, which is 1.
        first_stretch = (squared_errors / count).nan_to_num(1).clamp(1e-8, 1).rsqrt()
        return replace(self, persistence=persistence.tolist(), first_stretch=first_stretch.tolist())

    def write(self, columns: Tensor, stretch: Tensor, series: Series, carry: Tensors) -> Tensors:
        x, seen = series.x, is_observed(series.x)
        own, own_count = decayed_averages(
            x, seen, [0, _LEVEL_DECAY, *self.decays], carry.get("own"), carry.get("own_count")
        )
        latest, level, has_past = own[:, :, 0], own[:, :, 1], own_count > 0

        gap, persistence = steps_since(seen, carry.get("gap")), x.new_tensor(self.persistence)
        kept = persistence**gap
        filled = torch.lerp(level, latest, kept).masked_fill_(~has_past, torch.nan)[1:]
        widening = ((1 - (kept * persistence).square_()) / (1 - persistence**2)).sqrt_()
        stretch *= torch.where(has_past, widening, x.new_tensor(self.first_stretch))

        neighbours_mean = series.neighbours.mean(x)
        neighbours_mean = torch.where(neighbours_mean.isnan(), filled, neighbours_mean)
        around, around_count = decayed_averages(
            neighbours_mean, is_observed(neighbours_mean), self.decays, carry.get("around"), carry.get("around_count")
        )

        # [lags + T, N, F, 2]: both series, preceded by what the carry remembers of them.
        history = torch.cat([self._remembered(x, carry), torch.stack([filled, neighbours_mean], 3)])
        n_own = self.lags + len(self.decays)
        self._write_series(columns[..., :n_own], history[..., 0], self.lags, own[:, :, 2:], level)
        self._write_series(columns[..., n_own:], history[..., 1], self._neighbour_lags, around, level)

        recent = history[-self.lags :].transpose(0, 1)
        running = {"own": own, "own_count": own_count, "gap": gap, "around": around, "around_count": around_count}
        next_carry = {name: rows[-1].clone() for name, rows in running.items()}
        return next_carry | {"recent": recent.nan_to_num(0), "recent_known": is_observed(recent)}

    def _remembered(self, x: Tensor, carry: Tensors) -> Tensor:
        if "recent" not in carry:
            return x.new_full((self.lags, *x.shape[1:], 2), torch.nan)
        return torch.where(carry["recent_known"], carry["recent"], torch.nan).transpose(0, 1)

    def _write_series(self, columns: Tensor, history: Tensor, n_lags: int, averages: Tensor, level: Tensor) -> None:
        for lag in range(1, n_lags + 1):
            values = history[self.lags - lag :][: len(columns)]
            # A lag from before the node's first value takes the level known by now.
            torch.where(values.isnan(), level, values, out=columns[..., lag - 1])
        columns[..., n_lags:] = averages.transpose(2, 3)


def _consecutive_moments(x: Tensor) -> Tensor:
    """[4, F]: over consecutive values a and b, measured from their node's level, the sums of a*a, a*b, b*b and 1."""
    seen = is_observed(x)
    level, both_observed = decayed_averages(x, seen, [_LEVEL_DECAY])[0][1:-1, :, 0], seen[:-1] & seen[1:]
    earlier, later = (torch.where(both_observed, values - level, 0) for values in (x[:-1], x[1:]))
    terms = earlier * earlier, earlier * later, later * later, both_observed
    return torch.stack([term.sum((0, 1), dtype=x.dtype) for term in terms])
