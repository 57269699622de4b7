"""The regular grid of steps on which times lie."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probgraph._core.typing import Array

# A mistyped year must not become millions of empty steps.
_STEPS_PER_TIME = 10
_SPARE_STEPS = 1000


def as_times(column: pd.Series, table: str) -> pd.Index:
    """A column as numbers, dates or periods. Text must be ISO 8601, which cannot be misread."""
    times = pd.Index(column.to_numpy() if isinstance(column.dtype, pd.CategoricalDtype) else column).infer_objects()
    if times.dtype.kind not in "iufmM" and not isinstance(times, pd.PeriodIndex):
        times = pd.to_datetime(times, format="ISO8601", errors="coerce")
    unreadable = ~np.isfinite(times.to_numpy(float, na_value=np.nan)) if times.dtype.kind == "f" else times.isna()
    if unreadable.any():
        row = int(unreadable.argmax())
        raise ValueError(
            f"Row {column.index[row]} of {table} has the time {column.tolist()[row]!r}, which is neither a number nor "
            "a date such as 2024-01-31. Convert the column with pandas.to_numeric or pandas.to_datetime."
        )
    return times


def _steps(times: pd.Index, positions: Array) -> Array:
    """Each time's step, given its position in any unit. A step is the shortest gap between two times."""
    gaps = np.diff(positions)
    span = positions[-1] - positions[0]
    if span / gaps.min() >= max(_STEPS_PER_TIME * len(times), len(times) + _SPARE_STEPS):
        shortest, longest = int(gaps.argmin()), int(gaps.argmax())
        raise ValueError(
            f"{len(times)} distinct times would need {span / gaps.min() + 1:,.0f} steps, nearly all empty. The "
            f"shortest gap, from {times[shortest]} to {times[shortest + 1]}, sets the step, and the longest runs from "
            f"{times[longest]} to {times[longest + 1]}. Correct a mistyped time, or split the table."
        )
    ratios = gaps / gaps.min()
    uneven = np.abs(ratios - ratios.round()) > 1e-6 * ratios
    if uneven.any():
        odd, shortest = int(uneven.argmax()), int(gaps.argmin())
        raise ValueError(
            f"The times are not evenly spaced: the gap from {times[odd]} to {times[odd + 1]} is no multiple of the "
            f"shortest, from {times[shortest]} to {times[shortest + 1]}. Round or resample them."
        )
    return np.concatenate([[0], ratios.round().astype(np.int64).cumsum()])


def _calendar_step(clock: pd.DatetimeIndex) -> tuple[Any, Array] | None:
    """Days and months vary in length, so they are counted on the wall clock: a unit, and each time in that unit."""
    if len(set(clock.time)) > 1:
        return None
    months = (clock.year * 12 + clock.month).to_numpy()
    if clock.is_month_end.all():
        return pd.offsets.MonthEnd(), months
    if len(set(clock.day)) == 1:
        return pd.DateOffset(months=1), months
    return pd.Timedelta(days=1), (clock - clock[0]).days.to_numpy()


def _on_calendar(start: pd.Timestamp, step: tuple[Any, Array], counts: Array, zone: Any) -> pd.Index:
    unit, positions = step
    grid = pd.DatetimeIndex([start + unit * count for count in (counts * np.diff(positions).min()).tolist()])
    return grid.tz_localize(zone, ambiguous=np.ones(len(grid), bool), nonexistent="shift_forward")


def _date_grid(times: pd.DatetimeIndex) -> pd.Index:
    if (step := _calendar_step(clock := times.tz_localize(None))) is None:
        return _even_grid(times)
    return _on_calendar(clock[0], step, np.arange(_steps(times, step[1])[-1] + 1), times.tz)


def _even_grid(times: Any) -> pd.Index:
    positions = times.to_numpy() if times.dtype.kind in "iuf" else times.asi8
    steps = _steps(times, positions)
    # Counting on from the latest given time keeps the given ones exact, even as floats.
    latest = steps.searchsorted(np.arange(steps[-1] + 1), "right") - 1
    beyond = np.arange(steps[-1] + 1) - steps[latest]
    if isinstance(times, pd.PeriodIndex):
        return times[latest] + beyond * np.diff(positions).min()
    return times[latest] + pd.Index(beyond) * (times[1:] - times[:-1]).min()


def regular_grid(times: pd.Index) -> pd.Index:
    """Every step from the earliest time to the latest, gaps included."""
    distinct = times.unique().sort_values()
    if len(distinct) == 1:
        return distinct
    return _date_grid(distinct) if isinstance(distinct, pd.DatetimeIndex) else _even_grid(distinct)


def following(times: pd.Index, count: int, first_step: int) -> pd.Index:
    """The next `count` times; step numbers where the labels show no way to go on."""
    ahead = np.arange(1, count + 1)
    if isinstance(times, pd.DatetimeIndex):
        if times.freq:
            return pd.date_range(times[-1], periods=count + 1, freq=times.freq)[1:]
        if len(times) > 1 and (step := _calendar_step(clock := times.tz_localize(None))):
            return _on_calendar(clock[-1], step, ahead, times.tz)
    if isinstance(times, pd.PeriodIndex):
        return times[[-1] * count] + ahead * (np.diff(times.asi8).min() if len(times) > 1 else 1)
    if times.dtype.kind in "iufmM" and len(times) > 1:
        return times[[-1] * count] + pd.Index(ahead) * (times[1:] - times[:-1]).min()
    return pd.Index(ahead + (times[-1] if times.dtype.kind in "iu" else first_step + len(times) - 1))


def _reading(times: pd.Index) -> tuple[str, Array]:
    """What kind the times are, and each as a number."""
    if isinstance(times, pd.PeriodIndex):
        times = times.to_timestamp()
    if isinstance(times, pd.DatetimeIndex):
        return "dates", (times.tz_convert(None) if times.tz else times).to_numpy("datetime64[us]").astype(
            np.int64
        ) / 1e6
    return ("numbers", times.to_numpy(float)) if times.dtype.kind in "iuf" else ("labels", np.arange(len(times)))


class Clock(NamedTuple):
    """The training data's time axis, which keeps the seasons in phase on data that was read separately."""

    kind: str
    origin: float  # the time of step 0
    step: float

    @classmethod
    def of(cls, times: pd.Index, origin: pd.Index) -> "Clock":
        kind, values = _reading(times)
        gaps = np.diff(values) if len(values) > 1 else np.ones(1)
        return cls(kind, float(_reading(origin)[1][0]), float(gaps[gaps < 1.5 * gaps.min()].mean()))  # months vary

    def position(self, origin: pd.Index) -> int:
        """The step of the one time in `origin`; 0 if it is of another kind."""
        kind, values = _reading(origin)
        return round((values[0] - self.origin) / self.step) if kind == self.kind else 0
