"""The options that commands share. Those that set up a model are in `settings`."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.models import OptionInfo

from probgraph._core.choices import DATA_SETS

RESULT_FORMATS = "Ends in .csv, .parquet, .npz or .npy."


def out_option(description: str) -> OptionInfo:
    return typer.Option("--out", "-o", help=description)


def _reading(description: str, *names: str, default: str | bool = False) -> OptionInfo:
    """`default` is only shown: an option that is not given is None, which leaves it to `probgraph.read`."""
    return typer.Option(*names, help=description, show_default=default, rich_help_panel="Reading files")


Text = str | None
Count = int | None
Switch = bool | None
ModelFile = Annotated[Path | None, typer.Option("--model", "-m", help="A saved model; without it, one is fitted now.")]
Until = Annotated[Count, typer.Option(help="Fit on the steps before this one.", rich_help_panel="Fitting")]
Plot = Annotated[Path | None, typer.Option(help="Also draw the result: .png, .svg or .pdf.")]
Report = Annotated[Path | None, out_option("Also write a report (.html, .md, .tex) or the table (.csv, .parquet).")]


@dataclass
class Data:
    """What to read. All but the first are arguments of `probgraph.read`."""

    data: Annotated[
        str,
        typer.Argument(
            help=f"Values or a list of events, as text, xlsx, Parquet or .npy; or one of {', '.join(DATA_SETS)}."
        ),
    ]
    edges: Annotated[
        Path | None, _reading("A list of edges or events, an adjacency matrix, or coordinates.", "--edges", "-e")
    ] = None
    step: Annotated[Text, _reading("Its length: 10min, 1D, week, month, 600, ...", default="the usual gap")] = None
    nodes: Annotated[Path | None, _reading("A row per node: its label, and any attributes or targets.")] = None
    time: Annotated[Text, _reading("The column of times. Part several columns by commas, here and below.")] = None
    node: Annotated[Text, _reading("The columns of node labels, or none.")] = None
    features: Annotated[Text, _reading("The columns of values.", default="all with numbers")] = None
    targets: Annotated[
        Text, _reading("The columns that compare predicts; or of --nodes, such as classes.", default="later values")
    ] = None
    covariates: Annotated[Text, _reading("The columns that are known in advance, such as holidays.")] = None
    aggregate: Annotated[Text, _reading("For several values in a step: mean, sum or last.", default="mean")] = None
    source: Annotated[Text, _reading("The column of each edge's sender.")] = None
    target: Annotated[Text, _reading("The column of each edge's receiver.")] = None
    weight: Annotated[Text, _reading("The column of edge weights, or none.")] = None
    edge_time: Annotated[Text, _reading("The column of times in --edges, or none.")] = None
    directed: Annotated[
        Switch, _reading("Whether edges run one way.", "--directed/--undirected", default="directed")
    ] = None
    bipartite: Annotated[
        Switch, _reading("Whether senders and receivers are two kinds of node.", "--bipartite/--no-bipartite")
    ] = None
    coordinates: Annotated[Text, _reading("The columns that place a node.", default="lat,lon or x,y")] = None
    neighbours: Annotated[Count, _reading("How many nearest nodes send to each.", default="4")] = None
    max_gap: Annotated[Count, _reading("Split the series where more steps than this are empty.")] = None
    time_format: Annotated[
        Text, _reading("Such as %d/%m/%y; or number, unix, spreadsheet, isoweek, epiweek or quarter.")
    ] = None
    timezone: Annotated[Text, _reading("Of the times, such as Europe/Berlin.")] = None
    dayfirst: Annotated[Switch, _reading("How to read 01/02/2024.", "--day-first/--month-first")] = None
    decimal: Annotated[Text, _reading("The decimal mark: . or ,")] = None
    missing: Annotated[Text, _reading("Further marks of a missing value, parted by commas.")] = None
    encoding: Annotated[Text, _reading("Of the text.", default="utf-8")] = None
    header: Annotated[Text, _reading("The number of DATA's row of column names, or none.")] = None

    def given(self) -> dict[str, Any]:
        """The arguments of `probgraph.read` that the user set."""
        return {name: value for name, value in vars(self).items() if name != "data" and value is not None}


@dataclass
class Searching:
    """Which models to compare, and how hard to tune them."""

    models: Annotated[Text, typer.Option(help="Names parted by commas, such as mean,hmm4g,dian,gcrn-gru.")] = None
    quick: Annotated[bool, typer.Option("--quick", help="One setting, one seed and short training.")] = False
    grid: Annotated[Text, typer.Option(help="full or small.", show_default="small; full for reproduce")] = None
    seeds: Annotated[Count, typer.Option(min=1, help="Final runs per model.")] = None
    store: Annotated[Path | None, typer.Option(help="A folder that keeps finished trials, to resume from.")] = None
    jobs: Annotated[int, typer.Option(help="Trials at a time; -1 is one per core.")] = 1
    device: Annotated[Text, typer.Option(help="auto, cpu, cuda or cuda:N.", show_default="auto")] = None

    def given(self) -> dict[str, Any]:
        """The arguments of `evaluation.compare` that the user set."""
        if self.quick and self.grid:
            raise ValueError("--quick is a grid of its own, so it cannot go with --grid.")
        arguments = {
            "models": self.models.split(",") if self.models else None,
            "grid": self.grid,
            "n_seeds": self.seeds,
            "store": self.store,
            "n_jobs": self.jobs,
            "device": self.device,
        }
        if self.quick:
            arguments |= {"grid": "quick", "n_seeds": self.seeds or 1}
        return {name: value for name, value in arguments.items() if value is not None}


def parse_numbers(option: str, text: str) -> tuple[float, ...]:
    """Numbers parted by commas. Empty text is no numbers."""
    try:
        return tuple(float(part) for part in text.split(",")) if text.strip() else ()
    except ValueError:
        raise ValueError(f"{option} takes numbers parted by commas, not {text!r}.") from None


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each dataclass argument as options, and gather them again for the command."""
    groups: dict[str, type] = {}
    shown: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            shown += inspect.signature(parameter.annotation).parameters.values()
        else:
            shown.append(parameter)

    @functools.wraps(command)
    def flat(**options: object) -> None:
        for name, group in groups.items():
            options[name] = group(**{field: options.pop(field) for field in inspect.signature(group).parameters})
        command(**options)

    signature = inspect.Signature([parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in shown])
    flat.__signature__ = signature  # type: ignore[attr-defined]
    flat.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
    return flat
