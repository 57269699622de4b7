"""What the user asked of `read`, and what they are told back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

Name = str | int  # of a column, or its position from 1
Names = Name | Sequence[Name] | None


def as_list(given: Any) -> list[Any]:
    """None, one or several, as a list."""
    if given is None:
        return []
    return [given] if isinstance(given, str | int | float) else list(given)


@dataclass(frozen=True)
class Request:
    """The arguments of `read`, less its tables."""

    step: Any
    aggregate: str | None
    time: Names
    node: Names
    features: Names
    targets: Names
    covariates: Names
    source: Name | None
    target: Name | None
    weight: Name | None
    edge_time: Names
    directed: bool
    bipartite: bool | None
    coordinates: Names
    neighbours: int
    max_gap: int | None
    time_format: str | None
    timezone: Any
    dayfirst: bool | None
    decimal: str | None
    missing: list[str]
    encoding: str
    header: int | None  # 0 for none
    notes: list[str] = field(default_factory=list)

    def note(self, message: str) -> None:
        """Report something that was left out, or read in one of several ways."""
        if message not in self.notes:
            self.notes.append(message)
