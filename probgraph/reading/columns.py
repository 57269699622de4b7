"""Finding a table's columns by name."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from probgraph.reading import names, parsing
from probgraph.reading.request import Name, Names, as_list
from probgraph.reading.tables import Table

_MOST_NAMED = 12  # in a message


def listed(items: Sequence[Any]) -> str:
    return ", ".join(map(repr, items[:_MOST_NAMED])) + ", ..." * (len(items) > _MOST_NAMED)


def apart_from(table: Table, used: Iterable[str | None]) -> list[str]:
    taken = set(used)
    return [name for name in table.columns if name not in taken]


def matching(table: Table, given: Name) -> str | None:
    """The column of that name, in any letter case, or else at that position."""
    if (text := parsing.label(given)) in table.cells:
        return text
    if len(alike := [name for name in table.columns if names.key(name) == names.key(text)]) == 1:
        return alike[0]
    return table.columns[int(text) - 1] if text.isdecimal() and 1 <= int(text) <= len(table.columns) else None


def find(table: Table, option: str, given: Name | None, usual: names.Usual = ()) -> str | None:
    """The column that was named, or else the one with a usual name."""
    if given is None:
        return next(iter(only(table, option, names.likeliest(table.columns, usual))), None)
    if (name := matching(table, given)) is None:
        raise missing(table, option, f"no column {given!r}" + " (positions count from 1)" * str(given).isdecimal())
    return name


def find_all(table: Table, option: str, given: Names) -> list[str]:
    if len(several := as_list(given)) > 1 and (whole := ",".join(map(str, several))) in table.cells:
        return [whole]  # a name that the command line parted at its commas
    return [str(find(table, option, name)) for name in several]


def only(table: Table, option: str, rivals: list[str]) -> list[str]:
    """These columns, unless several could have the role."""
    if len(rivals) > 1:
        raise ValueError(
            f"In {table.name}, {rivals[0]!r} or {rivals[1]!r} could be the {option}. Say which with {option}=."
        )
    return rivals


def is_declined(table: Table, given: Names) -> bool:
    """Whether the user said that no column has this role."""
    return [str(name).lower() for name in as_list(given)] == ["none"] and matching(table, "none") is None


def missing(table: Table, option: str, what: str, advice: str = "") -> ValueError:
    if table.is_text and not any(map(names.is_usual, table.columns)):
        advice += " If those words are a title, give the number of the row with the columns' names as header=."
    return ValueError(
        f"{table.name} has {what}; its columns are {listed(table.columns)}. Name the right one with {option}=.{advice}"
    )


def note_unused(table: Table, used: Collection[str | None], advice: str = "") -> None:
    if unused := apart_from(table, used):
        table.request.note(f"Left out the column{'s' * (len(unused) > 1)} {listed(unused)} of {table.name}.{advice}")
