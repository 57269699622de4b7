"""Wording for the terminal, where Python's arguments are options."""

import os
import re
from dataclasses import fields

import typer

from probgraph.cli.options import Data

# torchrun sets these. Only the first process speaks and writes.
RANK = int(os.environ.get("RANK", 0))
N_RANKS = int(os.environ.get("WORLD_SIZE", 1))

SHORT_NAMES = {"n_states": "states", "n_layers": "layers", "random_state": "seed", "dayfirst": "day-first"}
_READING = "|".join(field.name for field in fields(Data)[1:])
_ARGUMENT = re.compile(rf"\b(?P<name>{_READING})=(?P<value>'[^']+'|\[[^\]]+\]|-?\d+(\.\d+)?)?")


def note(message: str) -> None:
    """Tell of progress, on standard error."""
    if RANK == 0:
        typer.echo(message, err=True)


def flag(name: str) -> str:
    """The option that stands for an argument: "max_iter" is "--max-iter"."""
    return "--" + SHORT_NAMES.get(name, name).replace("_", "-")


def counted(count: int, noun: str) -> str:
    """Such as "1 step" or "1,200 steps"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def in_options(message: str) -> str:
    """A message of the library on one line, with `time='day'` turned into `--time 'day'`."""

    def as_option(found: re.Match[str]) -> str:
        value = found["value"] or ""
        if value.startswith("["):  # ['year', 'week'] is 'year,week'
            value = re.sub("'?, '?", ",", value[1:-1])
        return f"{flag(found['name'])} {value}".strip()

    message = message.replace("dayfirst=True or dayfirst=False", "--day-first or --month-first")
    message = message.replace("bipartite=True", "--bipartite").replace("bipartite=False", "--no-bipartite")
    return _ARGUMENT.sub(as_option, " ".join(message.splitlines()))
