"""The columns that tell a row's time, and the times in them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probgraph._core.typing import Array
from probgraph.reading import columns, dates, names, parsing, periods
from probgraph.reading.request import Names
from probgraph.reading.tables import Table

_FIRST_COLUMNS = 20  # among which dates are looked for


class Times(NamedTuple):
    """The time of each row of a table. Rows share few times, so the work is done on `distinct`."""

    codes: Array  # [rows]: positions in `distinct`
    distinct: pd.Index  # sorted
    rows: pd.Index  # the rows' numbers
    table: str

    @classmethod
    def of(cls, codes: Array, times: pd.Index, rows: pd.Index, table: str) -> "Times":
        """From positions in `times`, which may repeat and come in any order."""
        if not (times.is_monotonic_increasing and times.is_unique):
            order, distinct = times.factorize(sort=True)
            codes, times = order.astype(np.int32)[codes], pd.Index(distinct)
        return cls(codes, times, rows, table)

    def row_of(self, position: int) -> str:
        """How a message names the first row with that one of `distinct`."""
        return f"Row {self.rows[int((self.codes == position).argmax())]} of {self.table}"


def _parts(candidates: list[str]) -> dict[str, str]:
    """The columns that are named as parts of a time, by part."""
    roles = (
        (part, name) for name in candidates for part, usual in names.TIME_PARTS.items() if names.is_among(name, usual)
    )
    return dict(roles)


def _holds_small_numbers(table: Table, name: str) -> bool:
    """Or words, such as Q1 or March: anything but a time that is whole without a year."""
    return not table.sample[name].str.contains(r"\d{4}").any()


def _year_and_parts(table: Table) -> list[str]:
    """A year with its finest division, such as a week, or a month and a day."""
    parts = _parts(table.columns)
    for division in (["month", "day"], ["day of the year"], ["week"], ["month"], ["quarter"]):
        if "year" in parts and all(part in parts and _holds_small_numbers(table, parts[part]) for part in division):
            hours = [part for part in ("hour", "minute") if "hour" in parts and division[-1].startswith("day")]
            return [parts[part] for part in ("year", *division, *hours) if part in parts]
    return []


def _with_hour(table: Table, date: str) -> list[str]:
    """A column of whole dates goes with one that holds the time of day."""
    if table.sample[date].str.contains(":").any() or names.key(date) in ("time", "timestamp"):
        return [date]
    parts = _parts(table.columns)
    for name in table.columns:
        if names.key(name) in ("time", "hour") and columns.holds_hours(table.cells[name]):
            return [date, name]
    if "hour" in parts and table.sample[parts["hour"]].str.fullmatch(r"[01]?\d|2[0-4]").all():
        return [date, *(parts[part] for part in ("hour", "minute") if part in parts)]
    return [date]


def time_columns(table: Table, option: str, given: Names, others: list[str]) -> list[str]:
    """Those that were named, or else those among `others` that have the usual names or hold dates."""
    if given is not None:
        chosen = columns.find_all(table, option, given)
        whole = _year_and_parts(table)
        if len(chosen) == 1 and chosen[0] in whole[1:] and table.sample[whole[0]].nunique() > 1:
            raise ValueError(
                f"{chosen[0]!r} of {table.name} starts anew in each {whole[0]!r}, so alone it would put the rows out "
                f"of order. Give {option}={whole!r}."
            )
        return chosen
    named = [name for name in others if names.is_among(name, names.TIME[:1])]
    for name in named:
        if set(named) <= set(with_hour := _with_hour(table, name)):  # "date" and "time"
            return with_hour
    dated = named or [name for name in others[:_FIRST_COLUMNS] if columns.holds_dates(table.sample[name])]
    if len(dated) == 1:
        return _with_hour(table, dated[0])
    if not named and (parts := _year_and_parts(table)):
        return parts
    usual = ([name for name in dated or others if names.is_among(name, [group])] for group in names.TIME)
    if len(matches := next(filter(None, usual), dated)) > 1:
        raise ValueError(
            f"In {table.name}, {matches[0]!r} or {matches[1]!r} could be the time. Say which with {option}=, or both."
        )
    return matches


def _from_parts(cells: dict[str, pd.Index], style: dates.Style) -> pd.Index:
    """`cells` has the texts of several columns, by name."""
    parts = {part: cells[name] for part, name in _parts(list(cells)).items()}
    numbers = {part: texts.str.extract(r"^\D*(\d+)$")[0].astype(float).to_numpy() for part, texts in parts.items()}
    first, *later = cells.values()
    hours = ("hour", "minute")
    if "year" in parts and len(parts) == len(cells) and "%" not in (style.form or ""):
        year = periods.in_full(numbers["year"]) if np.nanmax(numbers["year"], initial=0) < 100 else numbers["year"]
        if "week" in parts:
            system = periods.week_system(style.form or style.hint)
            days = periods.on_weeks(year, numbers["week"], system)
        elif "day of the year" in parts:
            days = periods.on_days_of_year(year, numbers["day of the year"])
        elif "month" in parts:
            days = periods.on_dates(year, dates.month_numbers(parts["month"]), numbers.get("day", 1))
        else:
            days = periods.on_quarters(year, numbers.get("quarter", np.nan))
    elif len(later) == sum(part in parts and not parts[part].str.contains(":").any() for part in hours):
        days = pd.DatetimeIndex(dates.from_texts(first, style._replace(hint="date")))
    else:
        return dates.from_texts(pd.Index(list(map(" ".join, zip(first, *later, strict=True)))), style)
    return days + pd.to_timedelta(60 * numbers.get("hour", 0) + numbers.get("minute", np.zeros(len(days))), "min")


def _texts(cells: pd.Index) -> pd.Index:
    return pd.Index([parsing.label(cell) for cell in cells.tolist()], dtype=str)


def read_times(
    table: Table, frame: pd.DataFrame, chosen: list[str], grid: pd.Index | None = None, series: Array | None = None
) -> Times:
    """The times in the `chosen` columns, of the same kind as a `grid` that they must join.

    `series` [rows] numbers the nodes of a table of values, in which an hour that a clock change repeats comes twice.
    """
    request = table.request
    zone = request.timezone if grid is None else getattr(grid, "tz", None)
    is_wall_clock = zone is None and (grid is not None or isinstance(request.step, pd.offsets.BaseOffset))
    style = dates.Style(names.key(" ".join(chosen)), request.time_format, request.dayfirst, zone, is_wall_clock)
    if grid is not None and columns.holds_unix_times(table.sample[chosen[0]]):
        style = style._replace(form=None)  # the format is that of the values

    codes, cells = _distinct_cells(table, frame, chosen)
    first = cells[chosen[0]]
    try:
        if len(chosen) > 1:
            times = _from_parts({name: _texts(column) for name, column in cells.items()}, style)
        elif first.dtype.kind in "mM" or isinstance(first, pd.PeriodIndex):
            times = first
        elif first.dtype.kind in "iu" and style.form is None:
            times = dates.from_numbers(first.astype(np.int64), style)
        elif first.dtype.kind == "f" and style.form is None and not 1000 < first.min() <= first.max() < 10_000:
            is_whole = np.abs(first).max() < 2**53 and (first.to_numpy() % 1 == 0).all()
            times = dates.from_numbers(first.astype(np.int64) if is_whole else first.astype(float), style)
        else:
            times = dates.from_texts(_texts(first), style)
    except ValueError as error:
        raise ValueError(f"In {columns.listed(chosen)} of {table.name}: {error}") from None
    if (is_unread := ~np.isfinite(times) if times.dtype.kind == "f" else times.isna()).any():
        row = int(is_unread[codes].argmax())
        text = " ".join(parsing.label(column[codes[row]]) for column in cells.values())
        raise ValueError(
            f"Row {frame.index[row]} of {table.name} has {text!r} in column {columns.listed(chosen)}, which is not a "
            f"date or a step number like {style.form or 'the others'}. Say how times are written with time_format=."
        )
    if times.dtype.kind in "iuf" and style.form is None:
        if style.hint in ("week", "month") and _runs_into_next_year(times):
            raise ValueError(
                f"The {style.hint}s in {table.name} run from {times[0]} round to {times[-1]}, so without their years "
                "they would be out of order. Name a column of years too, with time=, or give time_format='number'."
            )
        if _are_unix_times(times, request.step, grid):
            times = dates.from_unix(times, zone)
        elif _may_be_spreadsheet_days(times, request.step):
            raise ValueError(
                f"The times of {table.name}, such as {times[0]}, could be seconds or a spreadsheet's dates. Give "
                "time_format='number' or time_format='spreadsheet'."
            )
    if isinstance(times, pd.DatetimeIndex) and first.dtype.kind != "M" and times.unit != "us":
        times = times.as_unit("us")  # whatever the spelling
    result = Times.of(codes, times, frame.index, table.name)
    return _in_zone(result, zone, series, is_wall_clock=grid is not None)


def _are_unix_times(numbers: pd.Index, step: Any, grid: pd.Index | None) -> bool:
    """A step that is a number keeps them as numbers."""
    wants_dates = not isinstance(step, int | float) if grid is None else isinstance(grid, pd.DatetimeIndex)
    return wants_dates and dates.unix_unit(numbers) is not None


def _runs_into_next_year(numbers: pd.Index) -> bool:
    """Whether weeks or months, in the order of the file, rise to the year's end and rise again from its start."""
    falls = np.flatnonzero(np.diff(numbers) < 0)
    if len(numbers) < 4 or len(falls) != 1 or numbers[-1] > numbers[0]:
        return False
    return bool(numbers[falls[0]] in (12, 52, 53) and numbers[falls[0] + 1] == 1)


def _may_be_spreadsheet_days(numbers: pd.Index, step: Any) -> bool:
    """Under a duration, numbers are otherwise seconds."""
    lowest, highest = dates.SPREADSHEET_DAYS
    is_suspect = isinstance(step, pd.offsets.BaseOffset) or (
        isinstance(step, pd.Timedelta) and numbers.dtype.kind == "f"
    )
    return is_suspect and lowest < numbers.min() and numbers.max() < highest


def _distinct_cells(table: Table, frame: pd.DataFrame, chosen: list[str]) -> tuple[Array, dict[str, pd.Index]]:
    """Each row's number among the distinct rows of those columns, and each column's cells in these."""
    codings = {name: columns.coded(frame[name]) for name in chosen}
    for name, (codes, _) in codings.items():
        if (codes < 0).any():
            raise ValueError(f"Row {frame.index[int(codes.argmin())]} of {table.name} has nothing in column {name!r}.")
    if len(chosen) == 1:
        return codes, {name: codings[name][1]}
    sizes = [len(distinct) for _, distinct in codings.values()]
    codes, combinations = pd.factorize(np.ravel_multi_index([own for own, _ in codings.values()], sizes))
    positions = np.unravel_index(combinations, sizes)
    return codes, {name: codings[name][1][own] for name, own in zip(chosen, positions, strict=True)}


def _in_zone(times: Times, zone: Any, series: Array | None, is_wall_clock: bool) -> Times:
    """With no `zone`, dates keep their own, unless only their wall clock is wanted."""
    wall = times.distinct
    if not isinstance(wall, pd.DatetimeIndex) or (zone is None and (wall.tz is None or not is_wall_clock)):
        return times
    if wall.tz is not None:
        return Times.of(times.codes, wall.tz_localize(None) if zone is None else wall.tz_convert(zone), *times[2:])
    summer, winter = (
        wall.tz_localize(zone, ambiguous=np.full(len(wall), is_summer), nonexistent="NaT")
        for is_summer in (True, False)
    )
    if (is_skipped := summer.isna() & (wall != wall.normalize())).any():
        place = int(is_skipped.argmax())
        raise ValueError(f"{times.row_of(place)} has {wall[place]}, which the clocks of {zone} skip. Check timezone=.")
    summer = summer.where(summer.notna(), wall.tz_localize(zone, ambiguous="NaT", nonexistent="shift_forward"))
    repeated = np.flatnonzero((winter.notna() & (summer != winter))[times.codes])
    if series is None or not len(repeated):
        return Times.of(times.codes, summer, *times[2:])
    # A node's second row with such a time is the later one, unless the file runs backwards.
    rows = pd.DataFrame({"time": times.codes[repeated], "node": series[repeated]})
    is_later = rows.duplicated(keep="first" if times.codes[0] <= times.codes[-1] else "last").to_numpy()
    codes = times.codes.astype(np.int64)
    codes[repeated[is_later]] += len(wall)
    used, codes = np.unique(codes, return_inverse=True)
    return Times.of(codes, summer.append(winter)[used], *times[2:])
