"""`probgraph states`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import probgraph as pg
from probgraph.cli.options import Data, ModelFile, Plot, out_option
from probgraph.cli.settings import Fitting


def states(
    data: Data,
    fitting: Fitting,
    out: Annotated[Path | None, out_option("Also write the table. Ends in .csv or .parquet.")] = None,
    plot: Plot = None,
    model: ModelFile = None,
    layer: Annotated[int, typer.Option(help="The layer to describe, from 0.", show_default="the last")] = -1,
) -> None:
    """Print what each hidden state means: its share, its values, how long it lasts, and what leads to it."""
    from probgraph._core.validation import check_integer
    from probgraph.cli.fitting import fit_model, is_link_model, open_model
    from probgraph.cli.inputs import load_graphs
    from probgraph.cli.outputs import check_outputs, write_plot
    from probgraph.data.export import TABLES, write_table

    check_outputs(data, model, out, TABLES, plot)
    saved = open_model(model, fitting, "describe_states") if model else None
    graphs = load_graphs(data)
    fitted: Any = saved or fit_model(fitting, graphs)
    if is_link_model(fitted):  # its states are those of each node's activity
        graphs, fitted = [fitted.activity(graph) for graph in graphs], fitted.activity_model_
    n_layers = len(fitted.history_)
    depth = check_integer("--layer", layer, -n_layers, n_layers - 1) % n_layers
    table = fitted.describe_states(graphs, depth).reset_index()

    legend = f"States of layer {depth}. A state lasts `duration` steps on average, and then most often becomes `next`."
    if depth:
        legend += f"\nNeighbours in state `pushed_by` of layer {depth - 1} make entering it `push` times as likely."
    shown = (table if depth else table.drop(columns=["pushed_by", "push"])).astype(float)
    typer.echo(f"{legend}\n{shown.to_string(index=False, na_rep='-', float_format=_briefly)}")
    if out:
        write_table(out, table)
        typer.echo(f"Wrote the table to {out}")
    if plot:
        write_plot(plot, [partial(pg.plots.states, fitted, graphs[-1], depth)])


def _briefly(number: float) -> str:
    return f"{number:,.0f}" if 100 <= abs(number) < 1e12 else f"{number:.3g}"
