"""What the distinct cells of a column of times mean. A cell that is unlike the others comes back missing."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probgraph.reading.periods import count_gaps, in_full, on_dates, on_quarters, on_weeks, week_system

NAMED_FORMATS = ("number", "unix", "spreadsheet", "isoweek", "epiweek", "quarter")
_OFFSET = r"(?<=:\d\d)(\.\d+)? ?(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"
_THREE_NUMBERS = r"^(\d{1,2})([./-]) ?(\d{1,2})\2 ?(\d{4}|\d{2})(?:,?[ T](.*))?$"
_MONTH_NAMES = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_UNIX_UNITS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_UNIX_SECONDS = (1e8, 4.2e9)  # 1973 to 2103
SPREADSHEET_DAYS = (20_000, 80_000)  # 1954 to 2119
_COUNTERS = ("step", "timestep", "index", "snapshot")
_PERIODS = {"week": "week", "month": "%Y%m", "quarter": "quarter"}  # by a word in the column's name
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


def _numbers(texts: pd.Index, pattern: str) -> Any:
    """One array of floats for each group of the pattern."""
    return texts.str.extract(pattern, flags=re.IGNORECASE).astype(float).to_numpy().T


def _only_reading(readings: dict[str, pd.Index], texts: pd.Index, advice: str = "") -> pd.Index:
    """The one reading that gives valid times, or the one that leaves no gap. Keys are their formats."""
    fewest = min(np.count_nonzero(times.isna()) for times in readings.values())
    valid: dict[str, pd.Index] = {}
    for form, times in readings.items():
        if np.count_nonzero(times.isna()) == fewest and not any(map(times.equals, valid.values())):
            valid[form] = times
    (form, first), *others = valid.items()
    if fewest or not others:
        return first
    gapless = [times for times in valid.values() if times.nunique() > 2 and count_gaps(times) == 0]
    if len(gapless) == 1:
        return gapless[0]
    other_form, second = others[-1]
    place = int((first != second).argmax())
    if advice and len(others) == 1 and not other_form.startswith("%y"):
        raise ValueError(f"{texts[place]!r} {advice}")
    raise ValueError(
        f"{texts[place]!r} could be {first[place]:%Y-%m-%d} or {second[place]:%Y-%m-%d}. Say which, as in "
        f"time_format={form!r} or time_format={other_form!r}."
    )


def unix_unit(numbers: pd.Index) -> str | None:
    """The unit in which all these numbers are Unix times of our era."""
    lowest, highest = _UNIX_SECONDS
    fits = (unit for unit, n in _UNIX_UNITS.items() if lowest * n <= numbers.min() and numbers.max() < highest * n)
    return next(fits, None)


def from_unix(numbers: pd.Index, zone: Any) -> pd.Index:
    """In UTC, and marked as such only by a `zone` to convert them to."""
    unit: Any = unix_unit(numbers) or "s"
    times = pd.DatetimeIndex(pd.to_datetime(numbers, unit=unit, errors="coerce"))
    times = times.round("us").as_unit("us") if numbers.dtype.kind == "f" or unit != "ns" else times
    return times if zone is None else times.tz_localize("UTC").tz_convert(zone)


def from_numbers(numbers: pd.Index, style: Style, texts: pd.Index | None = None) -> pd.Index:
    """As they are, unless they spell dates, such as 20240131, or 202405 under "week". `texts` are as written."""
    if numbers.hasnans or style.hint in _COUNTERS or numbers.max() < 1000:
        return numbers
    sample = (numbers if texts is None else texts)[:: 1 + len(numbers) // _SAMPLE].astype(str)
    form = _LONG_FORMS.get(len(sample[0])) if _mostly(sample, r"^(18\d{6}|(19|20)\d{6,12})$") else None
    if _mostly(sample, r"^(18|19|20)\d{3,4}$"):
        form = next((form for word, form in _PERIODS.items() if word in style.hint), None)
    if "date" in style.hint and _mostly(sample, r"^[34]\d{4}(\.\d+)?$"):
        form = "spreadsheet"
    # One mistyped date is reported, but a count that merely passes through such numbers stays a count.
    if form and np.mean(_in_format(sample, style._replace(form=form)).isna()) < 0.1:
        return _in_format(numbers.astype(str), style._replace(form=form))
    is_called_date = any(word in style.hint for word in ("date", *_PERIODS)) and len(sample[0]) > 4
    if unix_unit(numbers) is None and (
        is_called_date or (sample.str.fullmatch(_MAY_BE_DATE).all() and count_gaps(numbers) > 0)
    ):
        raise ValueError(
            f"{sample[0]!r} could be a number, or a date in one of several forms. Say which, as in "
            "time_format='%Y%m', '%Y.%m', '%y%m%d', '%d%m%Y', '%Y%j', 'isoweek', 'quarter', 'unix' or 'number'."
        )
    return numbers


def _day_and_month(texts: pd.Index, style: Style) -> pd.Index:
    """Such as 31/01/2024, 1/31/24 10:00 or 24-01-31."""
    first, marks, second, last, clock = (column for _, column in texts.str.extract(_THREE_NUMBERS).items())
    hours = pd.to_timedelta(np.zeros(len(texts)))
    if clock.notna().any():
        codes, clocks = ("2000-01-01 " + clock.fillna("")).factorize()
        hours = (pd.DatetimeIndex(pd.to_datetime(clocks, format="mixed", errors="coerce")) - pd.Timestamp("2000"))[
            codes
        ]
    is_short, mark = last.str.len() == 2, marks.mode().iloc[0] if marks.notna().any() else "/"
    year = np.where(is_short, in_full(last.where(is_short).astype(float)), last.astype(float))
    readings: dict[str, pd.Index] = {}
    if style.dayfirst is not False:
        readings[mark.join(["%d", "%m", "%y"])] = on_dates(year, second, first) + hours
    if style.dayfirst is False or (style.dayfirst is None and mark != "."):
        readings[mark.join(["%m", "%d", "%y"])] = on_dates(year, first, second) + hours
    if style.dayfirst is None and is_short.any() and (first.str.len() == 2).all():
        # The year seldom comes first, except with dashes. But read the wrong way, days become years.
        year_first = on_dates(in_full(first), second, last) + hours
        spans = [times.max() - times.min() for times in readings.values() if not times.hasnans]
        is_shorter = not spans or year_first.max() - year_first.min() < min(spans)
        is_oddly_yearly = second.nunique() == last.nunique() == 1 and not year_first.is_year_start.all()
        is_regular = year_first.nunique() > 2 and count_gaps(year_first) <= year_first.nunique() / 2
        if is_shorter or (is_regular and (mark == "-" or not is_oddly_yearly)):
            readings[mark.join(["%y", "%m", "%d"])] = year_first
    advice = "could have its day or its month first. Say which with dayfirst=True or dayfirst=False."
    return _only_reading(readings, texts, advice)


def month_numbers(texts: pd.Index) -> Any:
    """From numbers or English names."""
    numbers = {name: number for number, name in enumerate(_MONTH_NAMES, 1)}
    return [float(text) if text.isdecimal() else numbers.get(text[:3].lower(), np.nan) for text in texts.fillna("")]


def _named_months(texts: pd.Index) -> pd.Index:
    """Such as Jan-15, which is a day of no year unless the months follow one another."""
    parts = texts.str.extract(r"^([A-Za-z]+)\W+(\d\d)$")
    months = on_dates(in_full(parts[1]), month_numbers(pd.Index(parts[0])))
    known = months.dropna()
    is_in_order = known.is_monotonic_increasing or known.is_monotonic_decreasing or count_gaps(known) == 0
    are_months = len(known) > 2 and is_in_order and np.median(np.abs(np.diff(known.year))) < 1
    return months.where(np.full(len(months), are_months))


def _year_and_number(texts: pd.Index, style: Style) -> pd.Index:
    """Such as 2024-05: a month, a week, or a year that runs into the next, as 2019-20 does."""
    year, number = _numbers(texts, r"^(\d{4})[-/_. ](\d{1,2}|\d{4})$")
    if (len(texts) > 1 or (number[0] > 12 and "week" not in style.hint)) and (number % 100 == (year + 1) % 100).all():
        return on_dates(year)
    if "week" in style.hint:
        return on_weeks(year, number, week_system(style.hint))
    return on_quarters(year, number) if "quarter" in style.hint else on_dates(year, number)


def _periods(texts: pd.Index, style: Style) -> pd.Index | None:
    """Labels of weeks, months, quarters and years, as statistics offices write them."""
    if _mostly(texts, pattern := r"^(\d{4})[-_ ]?(?:W|EW|week)[ -]?(\d\d?)$"):
        year, week = _numbers(texts, pattern)
        is_iso = _mostly(texts, r"\d-?W\d") and not on_weeks(year, week, "iso").hasnans
        return on_weeks(year, week, week_system(style.hint) or ("iso" if is_iso else None))
    for letters, months in [("M", 1), ("Q", 3)]:
        for pattern, order in [(rf"^(\d{{4}})\W?[{letters}](\d\d?)$", 1), (rf"^[{letters}](\d\d?)\W?(\d{{4}})$", -1)]:
            if _mostly(texts, pattern):
                year, number = _numbers(texts, pattern)[::order]
                return on_dates(year, (number - 1) * months + 1)
    if _mostly(texts, pattern := r"^(\d\d?)[./-](\d{4})$"):
        return _year_and_number(texts.str.replace(pattern, r"\2-\1", regex=True), style)
    if _mostly(texts, r"^\d{4}[-/_ ](\d{1,2}|\d{4})$"):
        return _year_and_number(texts, style)
    if _mostly(texts, pattern := r"^(\d{4}) \[YR\d{4}\]$"):  # the World Bank's
        return on_dates(_numbers(texts, pattern)[0])
    return _named_months(texts) if _mostly(texts, r"^[a-z]{3,9}\W+\d\d$") else None


def _with_short_years(times: pd.DatetimeIndex) -> pd.Index:
    """Dates whose century a parser has made up."""
    return on_dates(in_full(times.year % 100), times.month, times.day) + (times - times.normalize())


def _in_format(texts: pd.Index, style: Style) -> pd.Index:
    form = str(style.form)
    if form in ("number", "unix", "spreadsheet"):
        numbers = pd.Index(pd.to_numeric(texts.tolist(), errors="coerce"))
        if form == "spreadsheet":
            return pd.DatetimeIndex(pd.to_datetime(numbers, unit="D", origin="1899-12-30")).round("s")
        return numbers if form == "number" else from_unix(numbers, style.zone)
    if form in (*NAMED_FORMATS, "week"):
        year, number = _numbers(
            texts.str.replace(r"^\D*(\d\d?)\D+(\d{4})$", r"\2 \1", regex=True), r"^(\d{4})\D*(\d\d?)$"
        )
        return (
            on_quarters(year, number)
            if form == "quarter"
            else on_weeks(year, number, form[:3] if form != "week" else week_system(style.hint))
        )
    if "%" not in form:
        raise ValueError(f"time_format= takes codes such as '%d/%m/%Y', or one of {', '.join(NAMED_FORMATS)}.")
    if re.search("%[UVW]", form) and not re.search("%[aAuw]", form):  # strptime dates a week only by one of its days
        texts, form = texts + (" 0" if "%U" in form else " 1"), form + " %w"
        form = form.replace("%Y", "%G") if "%V" in form else form
    times = pd.DatetimeIndex(pd.to_datetime(texts, format=form, errors="coerce"))
    return _with_short_years(times) if "%y" in form else times


def _wall_clock(texts: pd.Index, style: Style) -> pd.Index:
    if style.form is not None:
        return _in_format(texts, style)
    if _mostly(texts, r"^-?\d+(?:[.,]\d+)?(?:e[+-]?\d+)?$"):
        numbers = pd.Index(pd.to_numeric(texts.str.replace(",", ".").tolist(), errors="coerce"))
        return from_numbers(numbers, style, texts)
    if _mostly(texts, r"^\d{1,2}[./-] ?\d{1,2}[./-] ?\d{2}"):
        return _day_and_month(texts, style)
    if (periods := _periods(texts, style)) is not None:
        return periods
    if _mostly(texts, pattern := r"^\d\d?[ /-]?[A-Za-z]{3,}[ /-]?\d\d(?: |$)"):
        dated = pd.Index(texts.where(texts.str.contains(pattern), ""))
        return _with_short_years(pd.DatetimeIndex(pd.to_datetime(dated, format="mixed", errors="coerce")))
    # Without a whole year, the parser would make one up.
    whole = pd.Index(texts.where(texts.str.contains(r"\d{4}\D|\D\d{4}"), ""))
    is_iso = _mostly(texts, r"^\d{4}[-/]\d\d[-/]\d\d(?:[T ][\d:.]+)?$")
    return pd.to_datetime(whole, format="ISO8601" if is_iso else "mixed", errors="coerce")


def from_texts(texts: pd.Index, style: Style) -> pd.Index:
    """Numbers or dates. Dates with an offset from UTC come in `style.zone` if there is one."""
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


def are_dates(texts: pd.Index) -> bool:
    """Whether most are, in either order of day and month."""
    if not _mostly(texts, r"\d"):
        return False
    readings = (from_texts(texts, Style(dayfirst=dayfirst)) for dayfirst in (True, False))
    try:
        return any(times.dtype.kind == "M" and np.mean(times.notna()) > 0.5 for times in readings)
    except ValueError:
        return False
