"""From the rows' times to steps: on the grid that they show, or on the one that `step=` asks for."""

import math
import re
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from probgraph._core.typing import Array
from probgraph.data.timeline import IrregularTimesError, following, in_zone, regular_grid
from probgraph.reading.clocks import Times
from probgraph.reading.request import Request

# A step is absurd if it makes more than the first, or more than the second and more than there are rows.
_MOST_STEPS, _MOST_SPARSE_STEPS = 10_000_000, 100_000
_DAY = pd.Timedelta(days=1)
_CALENDAR_STEPS = {
    "d D day days daily": pd.offsets.Day(),
    "B workday workdays workingday workingdays businessday businessdays": pd.offsets.BusinessDay(),
    "w W week weeks weekly isoweek": pd.offsets.Week(weekday=0),
    "epiweek epiweeks": pd.offsets.Week(weekday=6),
    "M MS ME mo month months monthly": pd.offsets.MonthBegin(),
    "Q QS QE quarter quarters quarterly": pd.offsets.QuarterBegin(startingMonth=1),
    "y Y YS YE year years yearly": pd.offsets.YearBegin(),
}
_ROUND_DURATIONS = {"1s": 1, "10s": 10, "1min": 60, "10min": 600, "1h": 3600, "1D": 86_400, "1W": 604_800}
_SUGGESTED_STEPS = 500  # at most
_JITTER = 0.25  # of a step


def parse_step(step: Any) -> Any:
    """A positive number, a Timedelta shorter than a day or not in whole days, or an offset on the calendar."""
    if step is None:
        return None
    try:
        parsed = step.freqstr if isinstance(step, pd.offsets.BaseOffset) else step
        parsed = _parse_text(parsed.strip()) if isinstance(parsed, str) else parsed
        if isinstance(parsed, Real) and not isinstance(parsed, np.timedelta64):
            number = float(parsed)
            is_valid, parsed = 0 < number < math.inf, int(number) if number.is_integer() else number
        elif isinstance(parsed, pd.offsets.BaseOffset):
            is_valid = parsed.n > 0
        else:
            parsed = pd.Timedelta(parsed)
            is_valid = parsed > pd.Timedelta(0)
            parsed = pd.offsets.Day(parsed.days) if parsed == parsed.floor("D") else parsed
    except (ValueError, TypeError, OverflowError):
        is_valid = False
    if not is_valid or isinstance(step, bool):
        raise ValueError(
            f"step= takes a number above 0, or a length of time such as '10min', '1D', 'working day', 'week', "
            f"'epiweek' or '3 months', not {step!r}."
        )
    return parsed


def _parse_text(text: str) -> Any:
    if re.fullmatch(r"[\d.e+-]+", text):
        return float(text)
    if found := re.fullmatch(r"(\d*) ?([A-Za-z ]+)(-JAN|-DEC)?", text):
        count, unit = int(found[1] or 1), found[2].replace(" ", "")
        for words, offset in _CALENDAR_STEPS.items():
            if (unit.lower() if len(unit) > 2 else unit) in words.split():
                return offset * count
        return pd.Timedelta(f"{count} {unit.lower().replace('hourly', 'h')}")
    return to_offset(text) if "W-" in text else pd.Timedelta(text)  # "W-SAT", or "1h30min"


def _seconds(step: Any) -> float:
    """About, for a step on the calendar."""
    if isinstance(step, pd.Timedelta):
        return step / pd.Timedelta(seconds=1)
    start = pd.Timestamp("2001-01-01") + step
    return (start + step * 5 - start).total_seconds() / 5


def _length(step: Any, times: pd.Index) -> Any:
    """In the unit of these times, which are durations, or numbers that a duration takes for seconds."""
    if isinstance(step, int | float):
        return step
    return pd.Timedelta(seconds=_seconds(step)) if times.dtype.kind == "m" else parse_step(_seconds(step))


def _suggestion(times: pd.Index) -> str:
    """A round step that makes a few hundred steps at most."""
    if times.dtype.kind in "iuf":
        return f"step={10.0 ** math.ceil(math.log10((times[-1] - times[0]) / _SUGGESTED_STEPS)):.15g}"
    span = (times[-1] - times[0]).total_seconds()
    fitting = (name for name, seconds in _ROUND_DURATIONS.items() if span / seconds <= _SUGGESTED_STEPS)
    return f"step={next(fitting, 'month')!r}"


def _check_count(count: float, times: Times) -> int:
    if count > min(_MOST_STEPS, max(_MOST_SPARSE_STEPS, len(times.codes))):
        raise ValueError(
            f"The {len(times.codes):,} rows of {times.table}, from {times.distinct[0]} to {times.distinct[-1]}, would "
            f"make {count:,.0f} steps. Correct a mistyped time, or give a longer step, such as "
            f"{_suggestion(times.distinct)}."
        )
    return int(count)


def _date_bounds(times: Times, step: Any) -> pd.Index:
    """From a round time, to past the last."""
    first, last = times.distinct[0], times.distinct[-1]
    count = _check_count((last - first).total_seconds() / _seconds(step), times)
    midnight, zone = pd.DatetimeIndex([first.tz_localize(None).normalize()]), first.tz
    if isinstance(step, pd.Timedelta):
        start = in_zone(midnight, zone)[0]
        return pd.date_range(start + (first - start) // step * step, periods=count + 3, freq=step)
    start = step.base.rollback(midnight[0])
    return in_zone(pd.date_range(start, last.tz_localize(None) + step * 2, freq=step), zone, step)


def _bins(times: Times, step: Any) -> tuple[pd.Index, Array]:
    """The starts of the steps, with some to spare; and how far along them each distinct time is, in steps."""
    distinct: Any = times.distinct.to_timestamp() if isinstance(times.distinct, pd.PeriodIndex) else times.distinct
    is_number = isinstance(step, int | float)
    if isinstance(distinct, pd.DatetimeIndex) and not is_number:
        bounds = _date_bounds(times._replace(distinct=distinct), step)
        steps = bounds.searchsorted(distinct, "right") - 1
        return bounds, steps + np.asarray((distinct - bounds[steps]) / (bounds[1:] - bounds[:-1])[steps])
    if is_number and distinct.dtype.kind not in "iuf":
        raise ValueError(f"The times of {times.table} are not numbers, so a step needs a unit, as in step='{step}s'.")
    if not is_number:
        if not isinstance(step, pd.Timedelta | pd.offsets.Day | pd.offsets.Week):
            raise ValueError(f"The times of {times.table} are no dates, so step= must be a number or a fixed duration.")
        step = _length(step, distinct)
        if len(distinct) > 2 and distinct.dtype.kind in "iuf" and distinct[-1] - distinct[0] < step:
            raise ValueError(
                f"As seconds, the times of {times.table}, {distinct[0]} to {distinct[-1]}, all fall in one step. If "
                "they count something else, give step= as a number."
            )
    places = np.asarray((distinct - distinct[0]) / step)
    places = places.round(9) if distinct.dtype.kind == "f" else places  # or 0.3 / 0.1 would fall short of 3
    return distinct[0] + pd.Index(np.arange(_check_count(places[-1] + 1, times) + 1)) * step, places


def _count_cells(steps: Array, times: Times, series: Array) -> int:
    return len(pd.unique(steps[times.codes] * (int(series.max()) + 1) + series))


def on_steps(times: Times, step: Any, series: Array | None = None) -> tuple[pd.Index, Array]:
    """The grid of that step, and each distinct time's step: the one that it falls in.

    The values of `series` [rows] that jitter about the steps' starts go to the nearest instead: 9:59:58 is 10:00.
    """
    bounds, places = _bins(times, step)
    steps, nearest = np.floor(places).astype(np.int64), places.round().astype(np.int64)
    is_jitter = np.mean(np.abs(places - nearest) <= _JITTER) >= 0.9 and 0 < np.mean(nearest > steps) < 1
    if series is not None and is_jitter and _count_cells(nearest, times, series) >= _count_cells(steps, times, series):
        steps = nearest
    return bounds[steps[0] : steps[-1] + 1], steps - steps[0]


def _without_drift(times: Times, series: Array) -> tuple[str, pd.Index] | None:
    """The day or month of each date, if those of the node with the most rows are a whole number of such apart."""
    dates, own = pd.DatetimeIndex(times.distinct), np.unique(times.codes[series == np.bincount(series).argmax()])
    wall = dates.tz_localize(None)
    gaps = np.asarray((wall[own][1:] - wall[own][:-1]) / _DAY)
    if len(gaps) < 2 or np.median(gaps) < 0.75:
        return None
    for unit, half in [("D", _DAY / 2), ("M", 15 * _DAY)]:
        # Times about midnight, or days about the first, belong to the nearest.
        readings = [(wall + shift).to_numpy().astype(f"datetime64[{unit}]") for shift in (0 * half, half)]
        counts = [np.diff(reading[own]).astype(np.int64) for reading in readings]
        shares = [np.mean(count == np.median(count)) * count.all() for count in counts]
        best = int(np.argmax(shares))
        is_weekdays = unit == "D" and counts[best].all() and np.median(counts[best]) == 1
        starts = pd.DatetimeIndex(readings[best].astype("datetime64[us]"))
        is_monthly = unit == "D" and np.median(gaps) > 27 and len(np.unique(counts[best])) > 1
        if (shares[best] >= 0.75 or is_weekdays) and not is_monthly and (unit == "D" or np.median(gaps) > 27):
            return "day" if unit == "D" else "month", in_zone(starts, dates.tz)
    return None


def steps_of_values(times: Times, series: Array, request: Request) -> tuple[pd.Index, Array]:
    """The grid, and each distinct time's step. `series` [rows] numbers each row's node."""
    if request.step is not None:
        return on_steps(times, request.step, series)
    distinct, grid, problem = times.distinct, None, None
    try:
        grid = regular_grid(distinct)
    except IrregularTimesError as error:
        problem = error
    # A grid may fit and still be wrong: daily readings at 8:00 here and 9:00 there are not hourly.
    may_drift = isinstance(distinct, pd.DatetimeIndex) and (grid is None or len(grid) > 2 * len(distinct))
    if may_drift and (drift := _without_drift(times, series)):
        unit, starts = drift
        with suppress(IrregularTimesError):
            coarser = regular_grid(starts)
            if grid is None or 2 * len(coarser) < len(grid):
                request.note(f"The times of {times.table} drift within each {unit}, so only the {unit} was kept.")
                return coarser, coarser.get_indexer(starts)
    if grid is None:
        assert problem is not None
        row = times.row_of(int(distinct.get_indexer(pd.Index([problem.time]))[0]))
        raise ValueError(
            f"{row} has the time {problem.time}. {problem} Correct it, put the times on a grid with step=, or say "
            "how they are written with time_format=."
        )
    if len(grid) > 2 * len(distinct) and request.max_gap is None:
        request.note(
            f"Only {len(distinct):,} of the {len(grid):,} steps have rows in {times.table}. To change that, give "
            "step=, max_gap= or time_format=."
        )
    return grid, grid.get_indexer(distinct)


def steps_of_events(times: Times, step: Any) -> tuple[pd.Index, Array]:
    """The grid, and each distinct time's step. With no `step`, the times must show a grid, and fill much of it."""
    distinct = times.distinct
    if step is not None:
        return on_steps(times, step)
    most_steps = max(3 * len(distinct), 20)
    if len(distinct) <= _MOST_SPARSE_STEPS:
        if distinct.dtype.kind in "iu" and distinct[-1] - distinct[0] < most_steps and 1 in np.diff(distinct):
            return on_steps(times, 1)
        with suppress(IrregularTimesError):
            if len(grid := regular_grid(distinct)) <= most_steps:
                return grid, grid.get_indexer(distinct)
    raise ValueError(
        f"The times of {times.table}, from {distinct[0]} to {distinct[-1]}, lie on no clear grid. Give the length of "
        f"a step, such as {_suggestion(distinct)}."
    )


def steps_on_grid(times: Times, grid: pd.Index, step: Any) -> Array:
    """Each distinct time's step among those of the values."""
    distinct = times.distinct
    if isinstance(grid, pd.PeriodIndex) and isinstance(distinct, pd.DatetimeIndex):
        distinct = distinct.to_period(grid.freqstr)
    if (distinct.dtype.kind in "iuf") != (grid.dtype.kind in "iuf"):
        raise ValueError(
            f"{times.row_of(0)} has the time {distinct[0]}, but the values have times such as {grid[0]}. Name the "
            "edges' column of times with edge_time=, or give edge_time='none' for edges that always hold."
        )
    steps = grid.get_indexer(distinct)
    # A date such as a month's or a week's last may name the time before it, so only some steps have a clear start.
    freq = getattr(grid, "freq", None)
    starts = pd.offsets.Tick | pd.offsets.BusinessDay | pd.offsets.MonthBegin
    if step is not None or isinstance(freq, starts) or freq == pd.offsets.Day():
        steps = grid.searchsorted(distinct, "right") - 1
        is_lone_number = len(grid) == 1 and not isinstance(grid, pd.DatetimeIndex)  # which shows no step
        end = grid[0] + _length(step, grid) if is_lone_number else following(grid, 1, 0)[0]
        steps[distinct >= end] = -1
    if (steps < 0).any():
        place = int(steps.argmin())
        advice = "Give step= to put both on one grid." if grid[0] < distinct[place] < grid[-1] else ""
        raise ValueError(
            f"{times.row_of(place)} has the unknown time {distinct[place]}: the steps of the values run from "
            f"{grid[0]} to {grid[-1]}. {advice}".strip()
        )
    return steps
