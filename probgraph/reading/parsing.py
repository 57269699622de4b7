"""What the text in a cell means: a label or a number."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

# In a column of numbers only: as a label, NA is Namibia.
MISSING = ["", "NA", "N/A", "n/a", "na", "NaN", "nan", "NULL", "null", "None", "#N/A"]
# Eurostat, which writes ":" for a missing value, puts letters after some: "14 p" is provisional.
FLAGS = re.compile(r"(?<=[\d:]) [bcdefmnprsuz]{1,3}$")
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
}
_UNITS = "%$€£ "  # that a spreadsheet writes beside a number
_WHOLE_FLOAT, _INTEGER = re.compile(r"-?\d+\.0"), re.compile(r"0|-?[1-9]\d{0,17}")
# A word processor's quotes and dashes, and characters that show as nothing.
_AS_TYPED = str.maketrans(
    "\u2018\u2019\u201c\u201d\u2010\u2013\u2014\u2212", "''\"\"----", "\u00ad\u200b\u200e\u200f\u2060\ufeff"
)


def label(value: Any) -> str:
    """The form in which labels are kept, so that 7, 7.0 and " 7" meet, but 007 stays apart."""
    text = unicodedata.normalize("NFC", str(value)).strip()
    return text[:-2] if text.endswith(".0") and _WHOLE_FLOAT.fullmatch(text) else text


def looks(text: str) -> str:
    """Texts that look the same are the same: a no-break space is a space, and a curly quote a quote."""
    return text if text.isascii() else unicodedata.normalize("NFKC", text).translate(_AS_TYPED).strip()


def plain_labels(texts: Iterable[str]) -> list[Any]:
    """As integers, if that loses nothing."""
    texts = list(texts)
    return [int(text) for text in texts] if all(map(_INTEGER.fullmatch, texts)) else texts


def number(text: str, mark: str) -> float | str:
    """With `mark` as the decimal mark; the text itself if it is no number."""
    plain = looks(text).strip()
    if plain in MISSING:
        return np.nan
    if plain.lower() in ("true", "false"):
        return float(plain.lower() == "true")
    is_valid = _NUMBER[mark].fullmatch(plain.strip(_UNITS))
    return float(re.sub(rf"[^\deE+{mark}-]", "", plain).replace(",", ".")) if is_valid else text


def is_number(text: str) -> bool:
    """With either decimal mark. A missing value is none."""
    return text not in MISSING and (isinstance(number(text, "."), float) or isinstance(number(text, ","), float))


def decimal_marks(texts: Iterable[str]) -> tuple[list[str], str | None]:
    """The marks that read the most of these as numbers, and a text on whose value the two disagree."""
    counts, disputed = {".": 0, ",": 0}, None
    for text in texts:
        if "." in text or "," in text:
            values = {mark: value for mark in counts if isinstance(value := number(text, mark), float)}
            counts |= {mark: counts[mark] + 1 for mark in values}
            disputed = disputed or (text if len(set(values.values())) > 1 else None)
    return [mark for mark, count in counts.items() if count == max(counts.values())], disputed
