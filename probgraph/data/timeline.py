"""The regular grid of steps on which times lie.

A grid of dates counts fixed durations, or days, working days, weeks or months on the wall clock of its own time zone.
That calendar is the grid's `freq`, so slices keep it and forecasts continue it.
"""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probgraph._core.typing import Array

# A mistyped year must not become millions of empty steps.
_STEPS_PER_TIME = 10
_SPARE_STEPS = 1000
_FEWEST_USUAL_GAPS = 3  # one stray time makes two short gaps
_FEWEST_WEEKS = 3  # that show a working week other than Monday to Friday
_MONTHLY = (pd.offsets.MonthBegin, pd.offsets.MonthEnd, pd.offsets.BusinessMonthBegin, pd.offsets.BusinessMonthEnd)
_WORKING_DAYS = "working days "  # a clock's kind, which the days follow, as in "1111100"


class IrregularTimesError(ValueError):
    """Times that lie on no grid. `time` is the first that is out of place."""

    def __init__(self, message: str, time: Any = None) -> None:
        super().__init__(message)
        self.time = time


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


def usual_gap(positions: Array) -> Any:
    """The commonest gap between sorted distinct numbers, or a shorter one that is at least half as common."""
    gaps = np.diff(positions)
    alike = np.log(gaps).round(5) if gaps.dtype.kind == "f" else gaps  # floats differ in their last digits
    _, examples, counts = np.unique(alike, return_index=True, return_counts=True)
    is_usual = counts >= min(counts.max(), max(counts.max() / 2, _FEWEST_USUAL_GAPS))
    return gaps[examples[is_usual.argmax()]]


def _steps(times: pd.Index, positions: Array) -> tuple[Array, Any]:
    """Each time's step and the length of a step, given each time's position in any unit."""
    gap = usual_gap(positions)
    ratios = np.diff(positions) / gap
    if (is_uneven := np.abs(ratios - ratios.round()) > 1e-5 * ratios).any():
        odd, usual = int(is_uneven.argmax()), int(np.abs(ratios - 1).argmin())
        is_first_astray = odd == 0 and not is_uneven[1]
        raise IrregularTimesError(
            f"The times are not evenly spaced: the gap from {times[odd]} to {times[odd + 1]} is no multiple of the "
            f"usual one, as from {times[usual]} to {times[usual + 1]}.",
            times[0 if is_first_astray else odd + 1],
        )
    if ratios.sum() >= max(_STEPS_PER_TIME * len(times), len(times) + _SPARE_STEPS):
        longest = int(ratios.argmax())
        raise IrregularTimesError(
            f"{len(times):,} distinct times would need {ratios.sum() + 1:,.0f} steps, nearly all empty. The longest "
            f"gap runs from {times[longest]} to {times[longest + 1]}: is one of them mistyped?",
            times[longest + 1 if 2 * longest >= len(ratios) - 1 else longest],
        )
    return np.concatenate([[0], ratios.round().astype(np.int64).cumsum()]), gap


def _with_freq(grid: pd.Index, freq: Any) -> pd.Index:
    """pandas refuses a `freq` whose steps a clock change has moved; `following` then finds the calendar anew."""
    with suppress(ValueError):
        return pd.DatetimeIndex(grid, freq=freq)
    return grid


def in_zone(wall: pd.DatetimeIndex, zone: Any, freq: Any = None) -> pd.Index:
    """Wall-clock times in a zone. One that a clock change skips moves on, and one that it repeats is the first."""
    if zone is None:
        return wall
    return _with_freq(wall.tz_localize(zone, ambiguous=np.ones(len(wall), bool), nonexistent="shift_forward"), freq)


def _even_grid(times: Any, extra: int) -> pd.Index:
    """Steps of one length, and `extra` more after the last time."""
    steps, gap = _steps(times, times.to_numpy() if times.dtype.kind in "iuf" else times.asi8)
    length = gap if isinstance(times, pd.PeriodIndex) else (times[1:] - times[:-1]).min()
    # Counting on from the latest given time keeps the given ones exact, even as floats.
    wanted = np.arange(steps[-1] + 1 + extra)
    latest = steps.searchsorted(wanted, "right") - 1
    grid = times[latest] + pd.Index(wanted - steps[latest]) * length
    return _with_freq(grid, length) if isinstance(grid, pd.DatetimeIndex) else grid


def _monthly_grid(times: pd.DatetimeIndex, wall: pd.DatetimeIndex, extra: int) -> pd.Index | None:
    """For dates that all have the same place in their month."""
    offset = next((kind for kind in _MONTHLY if all(map(kind().is_on_offset, wall))), None)
    latest_day = int(np.argmax(wall.day))
    if offset is None and not np.array_equal(wall.day, np.minimum(wall.day[latest_day], wall.days_in_month)):
        return None
    steps, gap = _steps(times, (wall.year * 12 + wall.month).to_numpy())
    count, months = int(steps[-1]) + 1 + extra, int(gap)
    if offset is not None:
        return in_zone(pd.date_range(wall[0], periods=count, freq=offset(months)), times.tz, offset(months))
    # Each from one date, or the 30th would stay the 28th after February.
    shifts = (np.arange(count) - steps[latest_day]) * months
    grid = pd.DatetimeIndex([wall[latest_day] + pd.DateOffset(months=shift) for shift in shifts.tolist()])
    if wall.day[latest_day] > 28:
        return in_zone(grid, times.tz)
    return _with_freq(in_zone(grid, times.tz), pd.DateOffset(months=months))


def _working_week(wall: pd.DatetimeIndex, days: Array) -> Any:
    """The offset that skips the days of the week which these dates always skip, if they show any."""
    is_worked = np.isin(np.arange(7), wall.day_of_week)
    skips_weekends = not is_worked[5:].any() and len(days) >= 5 and days[-1] + wall[0].day_of_week >= 7
    if skips_weekends and usual_gap(days) == 1 and (is_worked[:5].all() or days[-1] < 7 * _FEWEST_WEEKS):
        return pd.offsets.BusinessDay()
    is_mostly_filled = len(days) >= 0.8 * is_worked.sum() * days[-1] / 7
    if 1 < is_worked.sum() < 7 and days[-1] >= 7 * _FEWEST_WEEKS and is_mostly_filled:
        return pd.offsets.CustomBusinessDay(weekmask="".join(map(str, is_worked.astype(int))))
    return None


def _worked_days(freq: Any) -> str | None:
    """Such as "1111100", Monday first; None unless `freq` counts working days."""
    if not isinstance(freq, pd.offsets.BusinessDay):
        return None
    is_worked = getattr(getattr(freq, "calendar", None), "weekmask", [1, 1, 1, 1, 1, 0, 0])
    return "".join(str(int(day)) for day in is_worked)


def _daily_grid(times: pd.DatetimeIndex, wall: pd.DatetimeIndex, extra: int) -> pd.Index:
    days = (wall - wall[0]).days.to_numpy()
    if (offset := _working_week(wall, days)) is not None:
        dates = wall.to_numpy("datetime64[D]")
        days = np.busday_count(dates[0], dates, str(_worked_days(offset)))
    steps, gap = _steps(times, days)
    if offset is None and gap % 7 == 0:
        offset = pd.offsets.Week(int(gap) // 7, weekday=wall[0].day_of_week)
    else:
        offset = (pd.offsets.Day() if offset is None else offset) * int(gap)
    return in_zone(pd.date_range(wall[0], periods=steps[-1] + 1 + extra, freq=offset), times.tz, offset)


def _grid(times: pd.Index, extra: int) -> pd.Index:
    """Through two or more sorted, distinct times, and `extra` steps beyond."""
    if not isinstance(times, pd.DatetimeIndex):
        return _even_grid(times, extra)
    wall = times.tz_localize(None)
    if wall.is_unique and (wall - wall.normalize()).nunique() == 1:
        monthly = _monthly_grid(times, wall, extra)
        return _daily_grid(times, wall, extra) if monthly is None else monthly
    try:
        return _even_grid(times, extra)
    except IrregularTimesError:
        if times.tz is None or not (wall.is_unique and wall.is_monotonic_increasing):
            raise
    # Such as every six hours of local time, through a clock change.
    return in_zone(pd.DatetimeIndex(_even_grid(wall, extra)), times.tz)


def regular_grid(times: pd.Index) -> pd.Index:
    """Every step from the earliest time to the latest, gaps included. A step is the usual gap."""
    distinct = times.unique().sort_values()
    return distinct if len(distinct) == 1 else _grid(distinct, 0)


def following(times: pd.Index, count: int, first_step: int) -> pd.Index:
    """The next `count` times; step numbers where the labels show no way to go on."""
    ahead = np.arange(1, count + 1)
    if isinstance(times, pd.DatetimeIndex) and times.freq:
        if isinstance(times.freq, pd.offsets.Tick):
            return pd.date_range(times[-1], periods=count + 1, freq=times.freq)[1:]
        wall = pd.date_range(times[-1].tz_localize(None), periods=count + 1, freq=times.freq)
        return in_zone(wall[1:], times.tz, times.freq)
    if len(times) > 1 and (times.dtype.kind in "iufmM" or isinstance(times, pd.PeriodIndex)):
        try:
            grid = _grid(times, count)
        except IrregularTimesError:
            gaps = (times[1:] - times[:-1]).sort_values()
            return times[[-1] * count] + pd.Index(ahead) * gaps[(len(gaps) - 1) // 2]
        return grid[len(grid) - count :]
    if isinstance(times, pd.PeriodIndex):
        return times[[-1] * count] + ahead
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


def _count_working_days(origin: pd.Index, worked_days: str) -> float:
    """Since 1970."""
    date = pd.DatetimeIndex(origin).tz_localize(None).to_numpy("datetime64[D]")[0]
    return float(np.busday_count(np.datetime64("1970-01-01"), date, worked_days))


class Clock(NamedTuple):
    """The training data's time axis, which keeps the seasons in phase on data that was read separately."""

    kind: str  # "dates" in seconds, "numbers", "labels", or such as "working days 1111100" in those days
    origin: float  # the time of step 0
    step: float

    @classmethod
    def of(cls, times: pd.Index, origin: pd.Index) -> "Clock":
        freq: Any = getattr(times, "freq", None)
        if isinstance(times, pd.DatetimeIndex) and (worked_days := _worked_days(freq)):
            return cls(_WORKING_DAYS + worked_days, _count_working_days(origin, worked_days), float(freq.n))
        kind, values = _reading(times)
        gaps = np.diff(values) if len(values) > 1 else np.ones(1)
        return cls(kind, float(_reading(origin)[1][0]), float(gaps[gaps < 1.5 * gaps.min()].mean()))  # months vary

    def position(self, origin: pd.Index) -> int:
        """The step of the one time in `origin`; 0 if it is of another kind."""
        kind, values = _reading(origin)
        if self.kind.startswith(_WORKING_DAYS) and isinstance(origin, pd.DatetimeIndex):
            return round((_count_working_days(origin, self.kind.removeprefix(_WORKING_DAYS)) - self.origin) / self.step)
        return round((values[0] - self.origin) / self.step) if kind == self.kind else 0
