"""Dates from their parts: years with quarters, months, weeks or days. A period is dated by its first day."""

import datetime
from typing import Any

import numpy as np
import pandas as pd

from probgraph._core.typing import Array
from probgraph.data.timeline import IrregularTimesError, regular_grid

_FIRST_WEEKDAYS = {"isoweek": 0, "epiweek": 6}  # Monday; and Sunday, in US epidemiological weeks
_MONTH_NAMES = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]


def count_gaps(times: pd.Index) -> float:
    """How many steps these times leave empty; infinite if they lie on no grid."""
    try:
        return np.inf if times.hasnans else len(regular_grid(times)) - times.nunique()
    except IrregularTimesError:
        return np.inf


def on_dates(year: Any, month: Any = 1, day: Any = 1) -> pd.DatetimeIndex:
    """Missing where the parts make no date."""
    year, month, day = np.broadcast_arrays(*(np.asarray(part, float) for part in (year, month, day)))
    is_valid = (year >= 1000) & (year <= 9999) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    months = np.where(is_valid, (year - 1970) * 12 + month - 1, 0).astype(np.int64).astype("datetime64[M]")
    days = months + np.where(is_valid, day - 1, 0).astype(np.int64).astype("timedelta64[D]")
    is_valid &= days.astype("datetime64[M]") == months
    return pd.DatetimeIndex(np.where(is_valid, days.astype("datetime64[us]"), np.datetime64("NaT")))


def on_periods(year: Array, number: Array, unit: str) -> pd.DatetimeIndex:
    """The day, week, month or quarter of that number. A plain "week" is ISO, unless the years with a 53rd deny it."""
    if unit in ("month", "quarter"):
        return on_dates(year, number if unit == "month" else 3 * number - 2)
    if unit == "week":
        readings = [on_periods(year, number, system) for system in _FIRST_WEEKDAYS]
        return min(readings, key=lambda weeks: (np.count_nonzero(weeks.isna()), count_gaps(weeks)))

    def start(years: Array) -> pd.DatetimeIndex:
        if unit == "day":
            return on_dates(years)
        fourth = on_dates(years, 1, 4)  # in both systems, week 1 is the one that holds 4 January
        return fourth - pd.to_timedelta((fourth.day_of_week - _FIRST_WEEKDAYS[unit]) % 7, "D")

    days = np.where((number >= 1) & (number <= 366), number - 1, np.nan) * (1 if unit == "day" else 7)
    starts = start(year) + pd.to_timedelta(days, "D")
    return pd.DatetimeIndex(starts.where(starts < start(year + 1)))


def unit_in(hint: str) -> str | None:
    """The kind of period that a column's name tells."""
    if "week" in hint:
        return "epiweek" if "epi" in hint or "mmwr" in hint else "isoweek" if "iso" in hint else "week"
    return next((unit for unit in ("month", "quarter") if unit in hint), None)


def month_number(text: str) -> float:
    """From an English name."""
    return _MONTH_NAMES.index(text[:3].lower()) + 1 if text[:3].lower() in _MONTH_NAMES else np.nan


def in_full(short_years: Any) -> Array:
    """Two-digit years, as the latest that lie in the past and keep a run of years together."""
    years, this_year = np.asarray(short_years, float), datetime.date.today().year
    ages = (this_year - years) % 100
    distinct = np.unique(ages[~np.isnan(ages)])
    if len(distinct) > 1:
        gaps, gap_at_present = np.diff(distinct), distinct[0] + 100 - distinct[-1]
        if gaps.max() > 4 * gap_at_present:  # the run passes through this year's digits, so it is a century old
            ages = np.where(ages <= distinct[gaps.argmax()], ages + 100, ages)
    return this_year - ages
