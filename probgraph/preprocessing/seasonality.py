"""Seasons: those that dates imply, a cycle in undated data, and each step's place in them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.ndimage import median_filter

from probgraph._core.typing import Array
from probgraph._core.validation import check_numbers
from probgraph.data.graph import TemporalGraph
from probgraph.data.timeline import Clock

_DAYS = (1, 7, 365.2425)
_FEWEST_CALENDAR_CYCLES = 2.5  # two to learn from, and some steps to check them on
_HARMONICS, _YEARLY_HARMONICS = 8, 3  # of a season of whole steps, and of another
_MOST_SLOTS = 400  # a longer season has harmonics, but no table
_FEWEST_CYCLES = 3
_PADDING = 16  # frequencies tried per one that the length resolves
_MOST_SERIES = 256
_PROMINENCE = 4  # how many times the power of nearby frequencies a peak must have


def strongest_period(x: Array) -> float | None:
    """In steps, from the mean periodogram of the series in `x` [T, N, F]; None if no peak stands out."""
    series = np.ma.masked_invalid(x.reshape(len(x), -1).astype(float))
    series = ((series - series.mean(0)) / series.std(0)).filled(0)
    # Thinned in an order that does not depend on that of the nodes.
    series = series[:, np.abs(series).sum(0).argsort()[:: -(-series.shape[1] // _MOST_SERIES)]]
    size = _PADDING * len(x)
    power = np.square(np.abs(np.fft.rfft(series, size, 0))).sum(1)
    background = median_filter(power, 16 * _PADDING + 1, mode="mirror")
    excess = np.where(power > _PROMINENCE * background, power - background, 0)
    excess[: _FEWEST_CYCLES * _PADDING] = excess[:-1][power[:-1] < power[1:]] = excess[1:][power[1:] < power[:-1]] = 0
    if not excess.any():
        return None
    period = size / int(excess.argmax())
    # A whole number is likelier, if it drifts less than a tenth of a cycle from the estimate over the data.
    return float(round(period) if abs(len(x) / period - len(x) / round(period)) < 0.1 else period)


def seasons_of(season: object) -> list[float]:
    """The periods in a user's setting."""
    seasons = check_numbers("season", season, 0)
    if min(seasons, default=2) < 2:
        raise ValueError(f"season must be a number of steps of at least 2, not {season!r}.")
    return seasons


def calendar_seasons(runs: Sequence[pd.Index]) -> list[float]:
    """The day, the week and the year in steps, if these runs of times are dates that are fine and long enough."""
    dated = [dates for dates in map(_dates, runs) if dates is not None]
    if len(dated) < len(runs) or len(dates := max(dated, key=len)) < 2:
        return []
    days = (dates[-1] - dates[0]) / pd.Timedelta(days=1) / (len(dates) - 1)  # a step; business days take 7 / 5
    n_steps = len(np.unique(np.concatenate([run.as_unit("us").asi8 for run in dated])))
    seasons = []
    for length in _DAYS:
        period = length / days
        is_whole = abs(period - round(period)) < (0.002 if length > 7 and days < 28 else 0.03) * period
        if period >= 1.9 and n_steps >= _FEWEST_CALENDAR_CYCLES * period:
            seasons.append(float(round(period)) if is_whole and (length <= 7 or days >= 28) else round(period, 4))
    return [max(season, 2.0) for season in seasons]


def _pace(clock: Clock) -> tuple[str, float]:
    """The kind of the times and their step, with working days as dates."""
    return ("dates", 86_400 * clock.step) if clock.kind.startswith("working") else (clock.kind, clock.step)


def position_on(clock: Clock, graph: TemporalGraph) -> int:
    """The step of the training data's `clock` at which the graph begins. Times that cannot say are refused."""
    (kind, step), (own_kind, own_step) = _pace(clock), _pace(own := Clock.of(graph.times, graph.origin))
    if own_kind != kind or (own.kind != clock.kind and own.kind != own_kind):  # plain dates may be working days too
        raise ValueError(
            f"The model's seasons were fitted on times that are {clock.kind}, and these times are {own.kind}, so their "
            "place in the seasons is unknown. Give the graph its times."
        )
    if len(graph) > 2 and not 0.85 < own_step / step < 1.15:  # months vary
        steps = [pd.Timedelta(seconds=length) if kind == "dates" else f"{length:g}" for length in (step, own_step)]
        raise ValueError(f"The model's seasons were fitted on steps of {steps[0]}, and these are steps of {steps[1]}.")
    return graph.first_step + clock.position(graph.origin)


def _dates(times: pd.Index) -> pd.DatetimeIndex | None:
    if isinstance(times, pd.PeriodIndex):
        return times.to_timestamp()
    return times if isinstance(times, pd.DatetimeIndex) else None


class Calendar(NamedTuple):
    """Where each step lies in the seasons."""

    seasons: Sequence[float]  # in steps
    monday: int | None = None  # a position at which a week begins, if the steps are dated parts of a day

    @classmethod
    def of(cls, seasons: Sequence[float], times: pd.Index, position: int) -> "Calendar":
        """`position` is that of the first of `times`."""
        dates, day = _dates(times), min(seasons, default=0)
        if dates is None or len(dates) < 2 or 7 * day not in seasons:
            return cls(seasons)
        if abs((dates[1] - dates[0]) * day - pd.Timedelta(days=1)) > pd.Timedelta(seconds=1):
            return cls(seasons)
        days_since_monday = dates[0].dayofweek + (dates[0] - dates[0].normalize()) / pd.Timedelta(days=1)
        return cls(seasons, position - int(days_since_monday * day + 1e-6))

    def waves(self, steps: Array) -> Array:
        """[..., W]: the first harmonics of each season, at the positions `steps`."""
        periods = {
            season / harmonic
            for season in self.seasons
            for harmonic in range(1, 1 + (_HARMONICS if season % 1 == 0 else _YEARLY_HARMONICS))
        }
        angles = 2 * np.pi * steps[..., None] / sorted(p for p in periods if p >= 2)
        return np.concatenate([np.sin(angles), np.cos(angles)], -1)

    @property
    def table_sizes(self) -> list[int]:
        """A table has a slot for each step of a whole season. One more tells weekdays, Saturdays and Sundays apart."""
        sizes = sorted(int(season) for season in self.seasons if season % 1 == 0 and season <= _MOST_SLOTS)
        return sizes if self.monday is None or not sizes else [sizes[0], 3 * sizes[0], *sizes[1:]]

    @property
    def n_slots(self) -> int:
        return sum(self.table_sizes)

    def slots(self, steps: Array) -> Array:
        """[..., tables]: each step's slot in each table, numbered through all of them."""
        sizes = np.array(self.table_sizes, int)
        slots = steps[..., None] % sizes
        if self.monday is not None and len(sizes):
            kind_of_day = ((steps - self.monday) // sizes[0] % 7 - 4).clip(0)
            slots[..., 1] = kind_of_day * sizes[0] + slots[..., 0]
        return slots + sizes.cumsum() - sizes
