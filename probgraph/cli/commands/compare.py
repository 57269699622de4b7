"""`probgraph compare`."""

from typing import Annotated

import typer

import probgraph as pg
from probgraph.cli.options import Count, Data, Plot, Report, Searching


def compare(
    data: Data,
    searching: Searching,
    out: Report = None,
    plot: Plot = None,
    horizon: Annotated[int, typer.Option(min=1, help="How many steps ahead to predict.")] = 1,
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
    graphs = load_graphs(data, predicts_targets=True)
    if origins:
        arguments["split"] = pg.evaluation.rolling_origins(graphs[0], origins)
    if by_node:
        arguments["split"] = pg.evaluation.node_split(graphs[0])
    result = pg.evaluation.compare(graphs if len(graphs) > 1 else graphs[0], horizon=horizon, **arguments)
    report_comparisons([result], out, plot)
