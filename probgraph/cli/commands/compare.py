"""`probgraph compare`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

import probgraph as pg
from probgraph.cli.options import Count, Data, Plot, Report, Searching, Text

_FURTHEST_HORIZON = 100_000


def _horizons(text: str) -> int | list[int]:
    """A number, or a list if the text has commas or ranges."""
    horizons: list[int] = []
    for part in text.split(","):
        first, dash, last = (piece.strip() for piece in part.partition("-"))
        last = last if dash else first
        if not (first.isdecimal() and last.isdecimal() and 1 <= int(first) <= int(last) <= _FURTHEST_HORIZON):
            raise ValueError(f"--horizon takes 1 to {_FURTHEST_HORIZON:,} steps, as 4, 1-4 or 1,2,4, not {text!r}.")
        horizons += range(int(first), int(last) + 1)
    return horizons[0] if text.strip().isdecimal() else horizons


def compare(
    data: Data,
    searching: Searching,
    out: Report = None,
    plot: Plot = None,
    task: Annotated[Text, typer.Option(help="values, classes or links.", show_default="what the data holds")] = None,
    horizon: Annotated[str, typer.Option(help="How many steps ahead to predict; or several, as 1-4 or 1,2,4.")] = "1",
    origins: Annotated[Count, typer.Option(min=1, help="Backtest on this many periods, not just the last.")] = None,
    by_node: Annotated[bool, typer.Option("--by-node", help="Hold out nodes, not steps.")] = False,
) -> None:
    """Compare probabilistic and neural models with simple baselines, on held-out data."""
    from probgraph.cli.inputs import load_graphs
    from probgraph.cli.outputs import check_outputs, report_comparisons
    from probgraph.evaluation.report import REPORT_SUFFIXES

    check_outputs(data, None, out, REPORT_SUFFIXES, plot)
    if origins and by_node:
        raise ValueError("--origins and --by-node are different splits: give one.")
    arguments = searching.given()
    arguments.update(task=task, horizon=_horizons(horizon))
    graphs = load_graphs(data, predicts_targets=True)
    if origins:
        arguments["split"] = pg.evaluation.rolling_origins(graphs[0], origins)
    if by_node:
        arguments["split"] = pg.evaluation.node_split(graphs[0])
    result = pg.evaluation.compare(graphs if len(graphs) > 1 else graphs[0], **arguments)
    targets = f", target {data.targets}" if data.targets and task != "links" else ""
    report_comparisons([replace(result, title=f"{Path(data.data).name}{targets}: {result.title}")], out, plot)
