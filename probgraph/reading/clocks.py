"""The columns that tell a row's time, and the times in them."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probgraph._core.typing import Array
from probgraph.reading import columns, dates, labels, names, parsing, periods
from probgraph.reading.request import Names
from probgraph.reading.tables import Table

_FIRST_COLUMNS = 20  # among which dates are looked for
_SPREADSHEET_DAYS = (20_000, 80_000)  # 1954 to 2119


class Times(NamedTuple):
    """The time of each row of a table. Rows share few times, so the work is done on `distinct`."""

    codes: Array  # [rows]: positions in `distinct`
    distinct: pd.Index  # sorted
    rows: pd.Index  # the rows' numbers
    table: str
    is_local: bool = False  # whether they were given a zone, in which the clocks may repeat an hour

    def at(self, codes: Array, times: pd.Index) -> "Times":
        """The same rows, at those positions in `times`, which may repeat and come in any order."""
        if not (times.is_monotonic_increasing and times.is_unique):
            order, distinct = times.factorize(sort=True)
            codes, times = order.astype(np.int32)[codes], pd.Index(distinct)
        return self._replace(codes=codes, distinct=times)

    def row_of(self, position: int) -> str:
        """How a message names the first row with that one of `distinct`."""
        return f"Row {self.rows[int((self.codes == position).argmax())]} of {self.table}"


def holds_unix_times(table: Table, name: str) -> bool:
    numbers = pd.to_numeric(pd.Index(table.cells[name]), errors="coerce")
    return table.kind(name) in ("whole", "fractions") and dates.unix_unit(numbers) is not None


def _parts(offered: list[str]) -> dict[str, str]:
    """The columns that are named as parts of a time, by part."""
    return {part: name for part, usual in names.TIME_PARTS.items() for name in names.likeliest(offered, usual)}


def _hours(table: Table, unnamed: Sequence[str] = ()) -> list[str]:
    """The column with times of day, such as 9:30, if there is one."""
    named = [name for name in table.columns if names.key(name) in ("time", "hour")]
    return [name for name in [*named, *unnamed] if table.kind(name) == "hours"][:1]


def _year_and_parts(table: Table) -> list[str]:
    """A year with its finest division, such as a week, or a month and a day."""
    parts = _parts(table.columns)
    lack_years = {part for part, name in parts.items() if not re.search(r"\d{4}", " ".join(table.cells[name]))}
    for division in (["month", "day"], ["day of the year"], ["week"], ["month"], ["quarter"]):
        if "year" in parts and lack_years.issuperset(division):
            hours = ["hour", "minute"] if "hour" in parts and division[-1].startswith("day") else []
            return [parts[part] for part in ("year", *division, *hours) if part in parts]
    return []


def _with_hour(table: Table, date: str) -> list[str]:
    """A column of whole dates goes with the time of day: in one so named, or in the next if it divides the days."""
    if ":" in "".join(table.cells[date]) or names.key(date) in ("time", "timestamp"):
        return [date]
    days, beside = table.cells[date], table.columns[table.columns.index(date) + 1 :][:1]
    beside = [name for name in beside if len(set(zip(days, table.cells[name], strict=True))) > len(set(days))]
    if hours := _hours(table, beside):
        return [date, *hours]
    parts = _parts(table.columns)
    if "hour" in parts and all(re.fullmatch(r"[01]?\d|2[0-4]", cell) for cell in table.cells[parts["hour"]]):
        return [date, *(parts[part] for part in ("hour", "minute") if part in parts)]
    return [date]


def time_columns(table: Table, option: str, given: Names, others: list[str]) -> list[str]:
    """Those that were named, or else those among `others` that have the usual names or hold dates."""
    whole = _year_and_parts(table)
    if given is not None:
        chosen = columns.find_all(table, option, given)
        if len(chosen) == 1 and chosen[0] in whole[1:] and len(set(table.cells[whole[0]])) > 1:
            raise ValueError(
                f"{chosen[0]!r} of {table.name} starts anew in each {whole[0]!r}, so alone it would put the rows out "
                f"of order. Give {option}={whole!r}."
            )
        return chosen
    named = [name for name in names.likeliest(others, names.TIME[:1]) if table.kind(name) != "hours"]
    dated = named or [name for name in others[:_FIRST_COLUMNS] if table.kind(name) == "dates"]
    counted = [name for name in whole or names.likeliest(others, names.TIME[1:2]) if names.key(name) != "hour"]
    if not named and any(len(set(table.cells[name])) > 1 for name in counted):  # the day of an export is no clock
        dated = [name for name in dated if len(set(table.cells[name])) > 1]
    if len(dated) == 1:
        return _with_hour(table, dated[0])
    if whole and not named:
        return list(dict.fromkeys(whole + _hours(table)))
    return columns.only(table, option, names.likeliest(dated or others, names.TIME) or dated)


def _from_parts(table: Table, cells: dict[str, pd.Index], style: dates.Style) -> pd.Index:
    """`cells` has the texts of several columns, by name."""
    parts = {part: cells[name] for part, name in _parts(list(cells)).items()}
    numbers: dict[str, Any] = {
        part: texts.str.extract(r"^\D*(\d+)$")[0].to_numpy(float) for part, texts in parts.items()
    }
    first, *later = cells.values()
    if "year" in parts and len(parts) == len(cells) and "%" not in (style.form or ""):
        year = periods.in_full(numbers["year"]) if np.nanmax(numbers["year"], initial=0) < 100 else numbers["year"]
        if "week" in parts:
            system = style.form if "week" in (style.form or "") else periods.unit_in(style.hint)
            days = periods.on_periods(year, numbers["week"], str(system))
            if system == "week" and days.min().day_of_week == 0:
                table.request.note(
                    f"Took the weeks of {table.name} for ISO's. For the CDC's, give time_format='epiweek'."
                )
        elif "day of the year" in parts:
            days = periods.on_periods(year, numbers["day of the year"], "day")
        elif "month" in parts:
            month = np.fmax(numbers["month"], parts["month"].map(periods.month_number))
            days = periods.on_dates(year, month, numbers.get("day", 1))
        else:
            days = periods.on_periods(year, numbers.get("quarter", np.nan), "quarter")
    elif len(later) == sum(part in parts and not parts[part].str.contains(":").any() for part in ("hour", "minute")):
        days = pd.DatetimeIndex(dates.from_texts(first, style._replace(hint="date")))
    else:
        return dates.from_texts(pd.Index(list(map(" ".join, zip(first, *later, strict=True)))), style)
    return days + pd.to_timedelta(60 * numbers.get("hour", 0) + numbers.get("minute", np.zeros(len(days))), "min")


def _from_column(cells: pd.Index, style: dates.Style) -> pd.Index:
    """The distinct cells may be dates or numbers already."""
    if cells.dtype.kind in "mM" or isinstance(cells, pd.PeriodIndex):
        return cells
    is_dotted_year = cells.dtype.kind == "f" and 1000 < cells.min() <= cells.max() < 10_000  # as in 2015.01
    if cells.dtype.kind in "iuf" and style.form is None and not is_dotted_year:
        is_whole = cells.dtype.kind != "f" or (np.abs(cells).max() < 2**53 and (cells.to_numpy() % 1 == 0).all())
        return dates.from_numbers(cells.astype(np.int64 if is_whole else float), style)
    return dates.from_texts(pd.Index(list(map(parsing.label, cells.tolist())), dtype=str), style)


def _check_counts(table: Table, numbers: pd.Index, hint: str) -> None:
    """Of times that are plain numbers, in the order of the file."""
    falls = np.flatnonzero(np.diff(numbers) < 0)
    comes_round = len(numbers) > 3 and len(falls) == 1 and numbers[-1] <= numbers[0]
    if hint in ("week", "month") and comes_round and numbers[falls[0]] in (12, 52, 53) and numbers[falls[0] + 1] == 1:
        raise ValueError(
            f"The {hint}s in {table.name} run from {numbers[0]} round to {numbers[-1]}, so without their years they "
            "would be out of order. Name a column of years too, with time=, or give time_format='number'."
        )
    step = table.request.step  # under a duration, numbers are otherwise seconds
    is_suspect = isinstance(step, pd.offsets.BaseOffset) or (isinstance(step, pd.Timedelta) and numbers.dtype == float)
    if is_suspect and _SPREADSHEET_DAYS[0] < numbers.min() and numbers.max() < _SPREADSHEET_DAYS[1]:
        raise ValueError(
            f"The times of {table.name}, such as {numbers[0]}, could be seconds or a spreadsheet's dates. Give "
            "time_format='number' or time_format='spreadsheet'."
        )


def read_times(table: Table, frame: pd.DataFrame, chosen: list[str], grid: pd.Index | None = None) -> Times:
    """The times in the `chosen` columns, of the same kind as a `grid` that they must join."""
    request = table.request
    zone = request.timezone if grid is None else getattr(grid, "tz", None)
    is_wall_clock = zone is None and (grid is not None or isinstance(request.step, pd.offsets.BaseOffset))
    style = dates.Style(names.key(" ".join(chosen)), request.time_format, request.dayfirst, zone, is_wall_clock)
    if grid is not None and holds_unix_times(table, chosen[0]):
        style = style._replace(form=None)  # the format is that of the values
    for name in chosen:
        if frame[name].hasnans:
            row = frame.index[frame[name].isna()][0]
            raise ValueError(f"Row {row} of {table.name} has nothing in column {name!r}.")
    codes, cells = labels.coded(frame[chosen[0]]) if len(chosen) == 1 else labels.distinct_rows(frame[chosen])
    try:
        times = _from_parts(table, cells, style) if isinstance(cells, dict) else _from_column(cells, style)
    except ValueError as error:
        raise ValueError(f"In {columns.listed(chosen)} of {table.name}: {error}") from None
    if (is_unread := ~np.isfinite(times) if times.dtype.kind == "f" else times.isna()).any():
        row = int(is_unread[codes].argmax())
        text = " ".join(parsing.label(frame[name].iloc[row]) for name in chosen)
        raise ValueError(
            f"Row {frame.index[row]} of {table.name} has {text!r} in column {columns.listed(chosen)}, which is not a "
            f"date or a step number like {style.form or 'the others'}. Say how times are written with time_format=."
        )
    if times.dtype.kind in "iuf" and style.form is None:
        _check_counts(table, times, style.hint)
        # A step that is a number keeps Unix times as numbers.
        wants_dates = not isinstance(request.step, int | float) if grid is None else isinstance(grid, pd.DatetimeIndex)
        times = dates.from_unix(times, zone) if wants_dates and dates.unix_unit(times) else times
    result = Times(codes, times, frame.index, table.name)
    if isinstance(times, pd.DatetimeIndex):
        if table.is_text or frame[chosen[0]].dtype.kind != "M":
            times = times.as_unit("us")  # whatever the spelling
        if times.tz is None and zone is not None:
            return _in_zone(result.at(codes, times), zone)
        if times.tz is not None and (zone is not None or grid is not None):
            times = times.tz_localize(None) if zone is None else times.tz_convert(zone)
    return result.at(codes, times)


def _in_zone(times: Times, zone: Any) -> Times:
    """Of an hour that the clocks repeat, the first is taken."""
    wall, is_summer = pd.DatetimeIndex(times.distinct), np.ones(len(times.distinct), bool)
    if (is_skipped := wall.tz_localize(zone, is_summer, "NaT").isna() & (wall != wall.normalize())).any():
        place = int(is_skipped.argmax())
        raise ValueError(f"{times.row_of(place)} has {wall[place]}, which the clocks of {zone} skip. Check timezone=.")
    return times.at(times.codes, wall.tz_localize(zone, is_summer, "shift_forward"))._replace(is_local=True)


def with_repeated_hours(times: Times, nodes: pd.Categorical | None) -> Times:
    """A node's second row in an hour that the clocks repeat is the later one, unless the file runs backwards."""
    if not times.is_local:
        return times
    summer = pd.DatetimeIndex(times.distinct)
    winter = summer.tz_localize(None).tz_localize(summer.tz, np.zeros(len(summer), bool))
    repeated = np.flatnonzero((summer != winter)[times.codes])
    rows = pd.DataFrame({"time": times.codes[repeated], "node": 0 if nodes is None else nodes.codes[repeated]})
    codes = times.codes.astype(np.int64)
    codes[repeated[rows.duplicated(keep="first" if codes[0] <= codes[-1] else "last")]] += len(summer)
    codes, used = pd.factorize(codes)
    return times.at(codes, summer.append(winter)[used])
