"""Checks of arguments, with messages that name the argument."""

import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np


def check_integer(name: str, value: object, lowest: int, highest: float = math.inf) -> int:
    """`value` as an int. Both ends are allowed."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not lowest <= int(value) <= highest:
        allowed = f"of at least {lowest}" if highest == math.inf else f"from {lowest} to {highest}"
        raise ValueError(f"{name} must be a whole number {allowed}, not {value!r}.")
    return int(value)


def check_number(name: str, value: object, low: float, high: float = math.inf) -> float:
    """`value` as a float. Both ends are excluded."""
    if isinstance(value, bool) or not isinstance(value, Real) or not low < float(value) < high:
        allowed = f"above {low:g}" if high == math.inf else f"strictly between {low:g} and {high:g}"
        raise ValueError(f"{name} must be a number {allowed}, not {value!r}.")
    return float(value)


def check_choice(name: str, value: Any, choices: Collection[Any]) -> Any:
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def check_numbers(name: str, values: object, low: float, high: float = math.inf) -> list[float]:
    """One number, several or None, as a list. Both ends are excluded."""
    if values is None:
        return []
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [check_number(name, values, low, high)]
    return [check_number(name, value, low, high) for value in values]


def seeded_generator(random_state: int | None) -> np.random.Generator:
    return np.random.default_rng(None if random_state is None else check_integer("random_state", random_state, 0))


def check_quantiles(q: object) -> list[float]:
    return check_numbers("A quantile", q, 0, 1)


def check_level(below: float) -> float:
    """A tail probability under which rows are listed."""
    return 1.0 if below == 1 else check_number("below", below, 0, 1)
