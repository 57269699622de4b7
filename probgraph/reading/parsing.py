"""What the text in a cell means: a label, a number or a time."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from probgraph.data.timeline import regular_grid

# In a column of numbers only: as a label, NA is Namibia.
MISSING = ["", "NA", "N/A", "n/a", "na", "NaN", "nan", "NULL", "null", "None", "#N/A"]
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{3}})+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
}
_DAY_AND_MONTH = r"^(\d{1,2})([./-]) ?(\d{1,2})\2 ?(\d{4}|\d{2})(?:,? (.*))?$"


def label(value: Any) -> str:
    """The form in which labels are compared, so that 7, 7.0 and " 7" meet, but 007 stays apart."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", unicodedata.normalize("NFC", str(value)).strip())


def plain_labels(texts: Iterable[str]) -> list[Any]:
    """As integers, if that loses nothing."""
    texts = list(texts)
    return [int(text) for text in texts] if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", text) for text in texts) else texts


def number(text: str, mark: str) -> float | str:
    """With `mark` as the decimal mark; the text itself if it is no number."""
    plain = unicodedata.normalize("NFKC", text).strip().replace("\N{MINUS SIGN}", "-")
    if plain in MISSING:
        return np.nan
    if plain.lower() in ("true", "false"):
        return float(plain.lower() == "true")
    return float(re.sub(rf"[^\deE+{mark}-]", "", plain).replace(",", ".")) if _NUMBER[mark].fullmatch(plain) else text


def decimal_marks(texts: Iterable[str]) -> tuple[list[str], str | None]:
    """The marks that read the most of these as numbers, and a text on whose value the two disagree."""
    counts, disputed = {".": 0, ",": 0}, None
    for text in texts:
        if "." in text or "," in text:
            values = {mark: value for mark in counts if isinstance(value := number(text, mark), float)}
            counts |= {mark: counts[mark] + 1 for mark in values}
            disputed = disputed or (text if len(set(values.values())) > 1 else None)
    return [mark for mark, count in counts.items() if count == max(counts.values())], disputed


def _dates(texts: pd.Index, form: str) -> pd.Index:
    zoned = texts.str.contains(r":\d\d(?:\.\d+)? ?(?:Z|[+-]\d\d(?::?\d\d)?)$").any()
    return pd.to_datetime(texts, format=form, errors="coerce", utc=bool(zoned))


def _is_gapless(times: pd.Index) -> bool:
    try:
        return len(regular_grid(times)) == times.nunique()
    except ValueError:
        return False


def _day_and_month(texts: pd.Index, dayfirst: bool | None) -> pd.Index:
    first, marks, second, year, clock = (column for _, column in texts.str.extract(_DAY_AND_MONTH).items())
    year = year.where(year.str.len() == 4, year.lt("69").map({True: "20", False: "19"}) + year)

    def reading(day: pd.Series, month: pd.Series) -> pd.Index:
        valid = month.astype(float) <= 12  # or the parser would swap them
        return _dates(
            pd.Index((year + "-" + month + "-" + day + " " + clock.fillna("")).where(valid, "").str.strip()), "mixed"
        )

    european, american = reading(first, second), reading(second, first)
    if dayfirst is not None or (marks == ".").any():
        return american if dayfirst is False else european
    if european.hasnans or american.hasnans or european.equals(american):
        return min(european, american, key=lambda times: np.count_nonzero(times.isna()))
    if len(texts) > 2 and _is_gapless(european) != _is_gapless(american):
        return european if _is_gapless(european) else american
    example = texts[european != american][0]
    raise ValueError(
        f"{example!r} could have its day or its month first. Say which with dayfirst=True or dayfirst=False."
    )


def _coded_dates(numbers: pd.Index, is_called_date: bool) -> pd.Index:
    """Numbers as they are, unless all are such as 20240131, 202401, or a spreadsheet's count of days."""
    if numbers.dtype.kind in "iu":
        if numbers.min() > 1900_00_00 and numbers.max() < 2100_00_00:
            dates = _dates(numbers.astype(str), "%Y%m%d")
            return numbers if np.mean(dates.isna()) > 0.5 else dates
        last = numbers.to_numpy() % 100
        if numbers.min() > 1900_00 and numbers.max() < 2100_00 and last.min() > 0 and last.max() <= 53:
            return (
                _dates(numbers.astype(str) + "1", "%G%V%u") if last.max() > 12 else _dates(numbers.astype(str), "%Y%m")
            )
    if is_called_date and numbers.min() > 20_000 and numbers.max() < 80_000:
        return pd.DatetimeIndex(pd.to_datetime(numbers, unit="D", origin="1899-12-30")).round("s")
    return numbers


def times(texts: pd.Index, dayfirst: bool | None = None, is_called_date: bool = False) -> pd.Index:
    """Numbers or dates, in the form that most of `texts` have; missing where one has not."""

    def mostly(pattern: str) -> bool:
        return bool(texts.str.contains(pattern).mean() >= 0.5)

    if mostly(r"^-?\d+(?:[.,]\d+)?$"):
        numbers = pd.Index(pd.to_numeric(texts.str.replace(",", ".").tolist(), errors="coerce"))
        return numbers if numbers.hasnans else _coded_dates(numbers, is_called_date)
    if mostly(r"^\d{1,2}[./-] ?\d{1,2}[./-] ?\d{2}"):
        return _day_and_month(texts, dayfirst)
    if mostly(r"^\d{4}[ -]?W\d\d?$"):
        return _dates(texts.str.replace(r"[ -]?W", " ", regex=True) + " 1", "%G %V %u")
    if mostly(r"^\d\d?[./-]\d{4}$"):
        return _dates(texts.str.replace(r"\D", " ", regex=True), "%m %Y")
    # Without a whole year, the parser would make one up.
    whole = pd.Index(texts.where(texts.str.contains(r"\d{4}|^\d\d?[ -][A-Za-z]{3,}[ -]\d\d$"), ""))
    return _dates(whole, "ISO8601" if mostly(r"^\d{4}-\d\d(?:-\d\d(?:[T ][\d:.]+(?:Z|[+-][\d:]+)?)?)?$") else "mixed")
