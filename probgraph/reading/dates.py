"""What the distinct cells of a column of times mean. A cell that is unlike the others comes back missing."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probgraph.reading.periods import count_gaps, in_full, month_number, on_dates, on_periods, unit_in

NAMED_FORMATS = ("number", "unix", "spreadsheet", "isoweek", "epiweek", "quarter")
_OFFSET = r"(?<=:\d\d)(\.\d+)? ?(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"
_THREE_NUMBERS = r"^(\d{1,2})([./-]) ?(\d{1,2})\2 ?(\d{4}|\d{2})(?:,?[ T](.*))?$"
_YEAR_LAST = r"^([A-Za-z]{0,4} ?\d\d?)\W(\d{4})$|^([MQ]\d\d?)(\d{4})$"  # Q1 2024
_PERIOD = r"^(\d{4})(?=\D)[-/_ ]?(M|Q|W|EW|week)?[ -]?(\d{1,2}|\d{4})$"  # 2024-05, 2024Q1, 2019/20
_UNITS = {"M": "month", "Q": "quarter", "W": "week", "WEEK": "week", "EW": "epiweek"}
_UNIX_UNITS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_UNIX_SECONDS = (1e8, 4.2e9)  # 1973 to 2103
_COUNTERS = ("step", "timestep", "index", "snapshot")
_LONG_FORMS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # by the number of digits
# A year and a quarter, month, week or day; or a date with a short year.
_MAY_BE_DATE = r"(19|20)\d\d([1-4]|[0-5]\d|[0-3]\d\d|\.\d\d?)|\d\d[01]\d[0-3]\d|[0-3]?\d[0-3]\d(19|20)\d\d"
_SAMPLE = 200


class Style(NamedTuple):
    """What is known of a column before its cells are read."""

    hint: str = ""  # its name, as `names.key` gives it
    form: str | None = None  # time_format=
    dayfirst: bool | None = None
    zone: Any = None
    prefers_wall_clock: bool = False  # of times whose offsets from UTC differ


def _mostly(texts: pd.Index, pattern: str) -> bool:
    sample = texts[:: 1 + len(texts) // _SAMPLE]
    return 2 * sum(bool(re.search(pattern, text, re.IGNORECASE)) for text in sample) >= len(sample)


def _groups(texts: pd.Index, pattern: str) -> list[pd.Series]:
    return [group for _, group in texts.str.extract(pattern, flags=re.IGNORECASE).items()]


def unix_unit(numbers: Any) -> str | None:
    """The unit in which all these numbers are Unix times of our era."""
    lowest, highest = _UNIX_SECONDS
    fits = (unit for unit, n in _UNIX_UNITS.items() if lowest * n <= numbers.min() and numbers.max() < highest * n)
    return next(fits, None)


def from_unix(numbers: pd.Index, zone: Any) -> pd.Index:
    """In UTC, and marked as such only by a `zone` to convert them to."""
    unit: Any = unix_unit(numbers) or "s"
    times = pd.DatetimeIndex(pd.to_datetime(numbers, unit=unit, errors="coerce"))
    times = times.round("us") if numbers.dtype.kind == "f" else times
    return times if zone is None else times.tz_localize("UTC").tz_convert(zone)


def from_numbers(numbers: pd.Index, style: Style, texts: pd.Index | None = None) -> pd.Index:
    """As they are, unless they spell dates, such as 20240131, or 202405 under "week". `texts` are as written."""
    if numbers.hasnans or style.hint in _COUNTERS or numbers.max() < 1000:
        return numbers
    sample = (numbers if texts is None else texts)[:: 1 + len(numbers) // _SAMPLE].astype(str)
    form = _LONG_FORMS.get(len(sample[0])) if _mostly(sample, r"^(18\d{6}|(19|20)\d{6,12})$") else None
    if _mostly(sample, r"^(18|19|20)\d{3,4}$"):
        form = unit_in(style.hint)
    if "date" in style.hint and _mostly(sample, r"^[34]\d{4}(\.\d+)?$"):
        form = "spreadsheet"
    # One mistyped date is reported, but a count that merely passes through such numbers stays a count.
    if form and np.mean(_in_format(sample, form).isna()) < 0.1:
        return _in_format(numbers.astype(str), form)
    is_called_date = ("date" in style.hint or unit_in(style.hint)) and len(sample[0]) > 4
    if unix_unit(numbers) is None and (
        is_called_date or (sample.str.fullmatch(_MAY_BE_DATE).all() and count_gaps(numbers) > 0)
    ):
        raise ValueError(
            f"{sample[0]!r} could be a number, or a date in one of several forms. Say which, as in "
            "time_format='%Y%m', '%Y.%m', '%y%m%d', '%d%m%Y', '%Y%j', 'isoweek', 'quarter', 'unix' or 'number'."
        )
    return numbers


def _only_reading(readings: dict[str, pd.Index], texts: pd.Index) -> pd.Index:
    """The one reading that gives valid times, or the one that leaves no gap. Keys are their formats."""
    fewest = min(np.count_nonzero(times.isna()) for times in readings.values())
    valid = {form: times for form, times in readings.items() if np.count_nonzero(times.isna()) == fewest}
    first = next(iter(valid.values()))
    if fewest or not (rivals := {form: times for form, times in valid.items() if not times.equals(first)}):
        return first
    gapless = [times for times in (first, *rivals.values()) if times.nunique() > 2 and count_gaps(times) == 0]
    if len(gapless) == 1:
        return gapless[0]
    other_form, second = rivals.popitem()
    text = texts[first != second][0]
    if other_form.startswith("%y"):
        raise ValueError(f"{text!r} could begin with its year. Give time_format={other_form!r}, or else dayfirst=.")
    raise ValueError(f"{text!r} could have its day or its month first. Say which with dayfirst=True or dayfirst=False.")


def _day_and_month(texts: pd.Index, dayfirst: bool | None) -> pd.Index:
    """Such as 31/01/2024, 1/31/24 10:00 or 24-01-31."""
    first, marks, second, last, clock = _groups(texts, _THREE_NUMBERS)
    codes, clocks = ("2000-01-01 " + clock.fillna("")).factorize()
    hours = (pd.DatetimeIndex(pd.to_datetime(clocks, format="mixed", errors="coerce")) - pd.Timestamp("2000"))[codes]
    is_short, mark = last.str.len() == 2, marks.dropna().iloc[0]
    year = np.where(is_short, in_full(last.where(is_short).astype(float)), last.astype(float))
    readings: dict[str, pd.Index] = {}
    if dayfirst is not False:
        readings[mark.join(["%d", "%m", "%y"])] = on_dates(year, second, first) + hours
    if dayfirst is False or (dayfirst is None and mark != "."):
        readings[mark.join(["%m", "%d", "%y"])] = on_dates(year, first, second) + hours
    if dayfirst is None and is_short.any() and (first.str.len() == 2).all():
        # The year seldom comes first, except with dashes. But read the wrong way, days become years.
        year_first = on_dates(in_full(first), second, last) + hours
        spans = [times.max() - times.min() for times in readings.values() if not times.hasnans]
        is_shorter = not spans or year_first.max() - year_first.min() < min(spans)
        is_oddly_yearly = second.nunique() == last.nunique() == 1 and not year_first.is_year_start.all()
        is_regular = year_first.nunique() > 2 and count_gaps(year_first) <= year_first.nunique() / 2
        if is_shorter or (is_regular and (mark == "-" or not is_oddly_yearly)):
            readings[mark.join(["%y", "%m", "%d"])] = year_first
    return _only_reading(readings, texts)


def _named_months(texts: pd.Index) -> pd.Index:
    """Such as Jan-15, which is a day of no year unless the months follow one another."""
    name, year = _groups(texts, r"^([a-z]+)\W+(\d\d)$")
    months = on_dates(in_full(year), name.fillna("").map(month_number))
    known = months.dropna()
    is_in_order = known.is_monotonic_increasing or known.is_monotonic_decreasing or count_gaps(known) == 0
    are_months = len(known) > 2 and is_in_order and np.median(np.abs(np.diff(known.year))) < 1
    return months.where(np.full(len(months), are_months))


def _periods(texts: pd.Index, hint: str) -> pd.Index:
    """Labels of weeks, months, quarters and years, as statistics offices write them."""
    years, letters, numbers = _groups(texts, _PERIOD)
    letters = letters.fillna("").str.upper()
    letter, named = letters.mode().iloc[0], unit_in(hint)
    year, number = years.where(letters == letter).to_numpy(float), numbers.to_numpy(float)
    unit = _UNITS.get(letter) or named or "month"
    if not letter and (number % 100 == (year + 1) % 100).all() and (len(texts) > 1 or (number[0] > 12 and not named)):
        return on_dates(year)  # a year that runs into the next
    if not (letter or named) and years.nunique() > 1 and set(numbers) == set("1234"):
        raise ValueError(f"{texts[0]!r} could be a month or a quarter. Give time_format='%Y-%m' or 'quarter'.")
    if unit == "week" and named in ("isoweek", "epiweek"):
        unit = named
    elif unit == "week" and letter == "W" and not on_periods(year, number, "isoweek").hasnans:
        unit = "isoweek"
    return on_periods(year, number, unit)


def _with_short_years(times: pd.DatetimeIndex) -> pd.Index:
    """Dates whose century a parser has made up."""
    return on_dates(in_full(times.year % 100), times.month, times.day) + (times - times.normalize())


def _in_format(texts: pd.Index, form: str, zone: Any = None) -> pd.Index:
    if form in ("number", "unix", "spreadsheet"):
        numbers = pd.Index(pd.to_numeric(texts.tolist(), errors="coerce"))
        if form == "spreadsheet":
            return pd.DatetimeIndex(pd.to_datetime(numbers, unit="D", origin="1899-12-30")).round("s")
        return numbers if form == "number" else from_unix(numbers, zone)
    if "%" not in form:
        year, number = _groups(texts.str.replace(_YEAR_LAST, r"\2\4 \1\3", regex=True), r"^(\d{4})\D*(\d\d?)$")
        return on_periods(year.to_numpy(float), number.to_numpy(float), form)
    if re.search("%[UVW]", form) and not re.search("%[aAuw]", form):  # strptime dates a week only by one of its days
        texts, form = texts + (" 0" if "%U" in form else " 1"), form + " %w"
        form = form.replace("%Y", "%G") if "%V" in form else form
    times = pd.DatetimeIndex(pd.to_datetime(texts, format=form, errors="coerce"))
    return _with_short_years(times) if "%y" in form else times


def _wall_clock(texts: pd.Index, style: Style) -> pd.Index:
    if style.form is not None:
        return _in_format(texts, style.form, style.zone)
    if _mostly(texts, r"^-?\d+(?:[.,]\d+)?(?:e[+-]?\d+)?$"):
        numbers = pd.Index(pd.to_numeric(texts.str.replace(",", ".").tolist(), errors="coerce"))
        return from_numbers(numbers, style, texts)
    if _mostly(texts, _THREE_NUMBERS):
        return _day_and_month(texts, style.dayfirst)
    if _mostly(texts, _PERIOD):
        return _periods(texts, style.hint)
    if _mostly(texts, r"^([MQW]\d\d?\W?|\d\d?[./-])\d{4}$"):
        return _periods(texts.str.replace(_YEAR_LAST, r"\2\4 \1\3", regex=True), style.hint)
    if _mostly(texts, pattern := r"^(\d{4}) \[YR\d{4}\]$"):  # the World Bank's
        return on_dates(_groups(texts, pattern)[0])
    if _mostly(texts, r"^[a-z]{3,9}\W+\d\d$"):
        return _named_months(texts)
    if _mostly(texts, pattern := r"^\d\d?[ /-]?[A-Za-z]{3,}[ /-]?\d\d(?: |$)"):
        dated = pd.Index(texts.where(texts.str.contains(pattern), ""))
        return _with_short_years(pd.DatetimeIndex(pd.to_datetime(dated, format="mixed", errors="coerce")))
    # Without a whole year, the parser would make one up. And an offset from UTC is unlike the others here.
    whole = pd.Index(texts.where(texts.str.contains(r"\d{4}\D|\D\d{4}") & (texts.str.count(_OFFSET) == 0), ""))
    is_iso = _mostly(texts, r"^\d{4}[-/]\d\d[-/]\d\d(?:[T ][\d:.]+)?$")
    return pd.to_datetime(whole, format="ISO8601" if is_iso else "mixed", errors="coerce")


def from_texts(texts: pd.Index, style: Style) -> pd.Index:
    """Numbers or dates. Dates with an offset from UTC come in `style.zone` if there is one."""
    if (is_day_end := texts.str.contains(" 24:00", regex=False)).any():  # as meters write the next midnight
        return from_texts(texts.str.replace(" 24:00", " 00:00"), style) + pd.to_timedelta(is_day_end.astype(int), "D")
    if not _mostly(texts, _OFFSET):
        return _wall_clock(texts, style)
    form = style.form and re.sub(r" ?(%z|%Z|Z)$", "", style.form)
    wall = pd.DatetimeIndex(_wall_clock(texts.str.replace(_OFFSET, r"\1", regex=True), style._replace(form=form)))
    codes, written = texts.str.extract(_OFFSET)[1].str.replace("GMT", "UTC").factorize()
    zones = [pd.Timestamp(f"2000-01-01 00:00 {offset}").tz for offset in written]
    offsets = pd.to_timedelta([*(zone and zone.utcoffset(None) for zone in zones), None])
    instants = (wall - offsets[codes]).tz_localize("UTC")
    if style.zone is not None or offsets.nunique() == 1:
        return instants.tz_convert(zones[0] if style.zone is None else style.zone)
    # Offsets name no zone. Days and longer steps are then those of the wall clock, and shorter ones are in UTC.
    is_by_wall_clock = wall.dropna().unique().sort_values().to_series().diff().median() > pd.Timedelta(hours=20)
    return wall.where(instants.notna()) if style.prefers_wall_clock or is_by_wall_clock else instants


def are_dates(cells: Sequence[str]) -> bool:
    """Whether most are, in either order of day and month."""
    if not any(re.search(r"\d\d", cell) for cell in cells):
        return False
    readings = (from_texts(pd.Index(cells, dtype=str), Style(dayfirst=dayfirst)) for dayfirst in (True, False))
    try:
        return any(times.dtype.kind == "M" and np.mean(times.notna()) > 0.5 for times in readings)
    except ValueError:
        return False
