"""The usual names of columns. Each role has groups of them, and earlier groups win."""

import re
from collections.abc import Hashable, Sequence
from functools import lru_cache

from probgraph.reading import parsing

Usual = Sequence[str]


def _with_endings(stems: str, *endings: str) -> str:
    return " ".join(stem + ending for stem in stems.split() for ending in endings)


_WEEKS = "week epiweek mmwrweek isoweek"
TIME = (
    "time timestamp date datetime ds",
    f"day {_WEEKS} yearweek month yearmonth quarter year hour period timeperiod step timestep snapshot t ts unixtime",
    "index",
)
# Columns that make up one time between them.
TIME_PARTS = {
    "year": ("year yr mmwryear epiyear isoyear",),
    "quarter": ("quarter qtr",),
    "month": ("month",),
    "week": (f"{_WEEKS} weekofyear weeknumber",),
    "day": ("day dayofmonth",),
    "day of the year": ("doy dayofyear",),
    "hour": ("hour hr",),
    "minute": ("minute",),
}
SPARE_TIME = (TIME[0], "day weekday dayofweek week month year")  # beside the column of times, these hold no values
_PLACES = (
    "node site station sensor detector county region district location account user vertex area zone city country state"
)
NODE = ("node", _with_endings(_PLACES, "", "id", "name", "code") + " uniqueid fips", "id name")
_ACTORS = "node id user person author account"
# The second groups may also head values, and the third are two kinds of node.
SOURCE = (
    _with_endings("source src from origin sender caller", "", "id", "node", "nodeid", "name"),
    "who follower start u i name1 " + _with_endings(_ACTORS, "1", "a", "1id"),
    _with_endings("user customer author", "", "id"),
)
TARGET = (
    _with_endings("target dst to dest destination receiver recipient callee", "", "id", "node", "nodeid", "name"),
    "whom followee end v j name2 " + _with_endings(_ACTORS, "2", "b", "2id"),
    _with_endings("item product movie book song page article paper", "", "id"),
)
WEIGHT = ("weight weights w strength",)
LATITUDE, LONGITUDE = ("lat latitude",), ("lon lng long longitude",)


@lru_cache(maxsize=1 << 16, typed=True)
def key(name: Hashable) -> str:
    """Letter case and punctuation do not count."""
    return re.sub(r"[\W_]", "", parsing.label(name)).lower()


def rank(name: str, usual: Usual) -> int:
    """The number of the first group that has the name; the number of groups if none has."""
    word = f" {key(name)} "
    return next((number for number, group in enumerate(usual) if word in f" {group} "), len(usual))


def is_among(name: str, usual: Usual) -> bool:
    return rank(name, usual) < len(usual)


def likeliest(offered: Sequence[str], usual: Usual) -> list[str]:
    """Those in the first group that has any."""
    return next(filter(None, ([name for name in offered if is_among(name, [group])] for group in usual)), [])


def is_usual(name: str) -> bool:
    """In any role."""
    return is_among(name, (*TIME, *NODE, *SOURCE[:2], *TARGET[:2], *WEIGHT, *LATITUDE, *LONGITUDE))


def is_id(name: str) -> bool:
    """Such a column holds labels, even if they are numbers. Not so a bare "ID", which is also Idaho."""
    is_usual_id = is_among(name, NODE[:2]) and key(name).endswith(("id", "code", "node", "fips"))
    return is_usual_id or bool(re.search(r"[_ ](id|Id|ID)$|[a-z]I[dD]$", name))
