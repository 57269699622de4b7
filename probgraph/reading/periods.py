"""Dates from their parts: years with quarters, months, weeks or days. A period is dated by its first day."""

import datetime
from typing import Any

import numpy as np
import pandas as pd

from probgraph._core.typing import Array
from probgraph.data.timeline import IrregularTimesError, regular_grid

_ISO_START, _EPI_START = 0, 6  # weeks begin on Monday, and US epidemiological weeks on Sunday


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


def on_quarters(year: Any, quarter: Any) -> pd.DatetimeIndex:
    return on_dates(year, 3 * np.asarray(quarter, float) - 2)


def on_days_of_year(year: Any, day: Any) -> pd.DatetimeIndex:
    days = on_dates(year) + pd.to_timedelta(np.asarray(day, float) - 1, "D")
    return days.where(days.year == np.asarray(year, float))


def _weeks(year: Array, week: Array, first_weekday: int) -> pd.DatetimeIndex:
    """In both systems, week 1 is the one that holds 4 January."""

    def first_week(years: Array) -> pd.DatetimeIndex:
        fourth = on_dates(years, 1, 4)
        return fourth - pd.to_timedelta((fourth.day_of_week - first_weekday) % 7, "D")

    starts = first_week(year) + pd.to_timedelta(np.where(week <= 53, 7 * (week - 1), np.nan), "D")
    return pd.DatetimeIndex(starts.where((week >= 1) & (starts < first_week(year + 1))))


def on_weeks(year: Any, week: Any, system: str | None) -> pd.DatetimeIndex:
    """`system` is "iso" or "epi". Without it, ISO, unless the years that have a week 53 show the other."""
    year, week = np.asarray(year, float), np.asarray(week, float)
    iso, epi = _weeks(year, week, _ISO_START), _weeks(year, week, _EPI_START)
    if system is not None:
        return iso if system == "iso" else epi
    return min(iso, epi, key=lambda weeks: (np.count_nonzero(weeks.isna()), count_gaps(weeks)))


def week_system(hint: str) -> str | None:
    """As a column's name tells it."""
    if "epi" in hint or "mmwr" in hint:
        return "epi"
    return "iso" if "iso" in hint else None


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
