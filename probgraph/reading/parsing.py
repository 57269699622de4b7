"""What the text in a cell means: a label or a number."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

# In a column of numbers only: as a label, NA is Namibia.
MISSING = ["", "NA", "N/A", "n/a", "na", "NaN", "nan", "NULL", "null", "None", "#N/A"]
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{3}})+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
}
_FLAGS = re.compile(r"(?<=[\d:]) [bcdefmnprsuz]{1,3}$")
_WHOLE_FLOAT, _INTEGER = re.compile(r"-?\d+\.0"), re.compile(r"0|-?[1-9]\d{0,17}")


def label(value: Any) -> str:
    """The form in which labels are compared, so that 7, 7.0 and " 7" meet, but 007 stays apart."""
    text = unicodedata.normalize("NFC", str(value)).strip()
    return text[:-2] if text.endswith(".0") and _WHOLE_FLOAT.fullmatch(text) else text


def label_or_blank(cell: Any) -> str:
    """Of a DataFrame's cell, which may be missing."""
    return "" if pd.isna(cell) is True else label(cell)


def looks(text: str) -> str:
    """Labels that look the same are the same: a no-break space is a space, and a full-width digit a digit."""
    return text if text.isascii() else unicodedata.normalize("NFKC", text)


def plain_labels(texts: Iterable[str]) -> list[Any]:
    """As integers, if that loses nothing."""
    texts = list(texts)
    return [int(text) for text in texts] if all(map(_INTEGER.fullmatch, texts)) else texts


def number(text: str, mark: str) -> float | str:
    """With `mark` as the decimal mark; the text itself if it is no number."""
    plain = unicodedata.normalize("NFKC", text).strip().replace("\N{MINUS SIGN}", "-")
    if plain in MISSING:
        return np.nan
    if plain.lower() in ("true", "false"):
        return float(plain.lower() == "true")
    return float(re.sub(rf"[^\deE+{mark}-]", "", plain).replace(",", ".")) if _NUMBER[mark].fullmatch(plain) else text


def is_number(text: str) -> bool:
    """With either decimal mark. A missing value is none."""
    return text not in MISSING and any(isinstance(number(text, mark), float) for mark in ".,")


def without_flags(text: str) -> str:
    """Eurostat, which writes ":" for a missing value, puts letters after some: "14 p" is provisional."""
    return _FLAGS.sub("", text.strip())


def decimal_marks(texts: Iterable[str]) -> tuple[list[str], str | None]:
    """The marks that read the most of these as numbers, and a text on whose value the two disagree."""
    counts, disputed = {".": 0, ",": 0}, None
    for text in texts:
        if "." in text or "," in text:
            values = {mark: value for mark in counts if isinstance(value := number(text, mark), float)}
            counts |= {mark: counts[mark] + 1 for mark in values}
            disputed = disputed or (text if len(set(values.values())) > 1 else None)
    return [mark for mark, count in counts.items() if count == max(counts.values())], disputed
