"""`probgraph forecast`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import probgraph as pg
from probgraph.cli.options import Data, ModelFile, Plot, out_option, parse_numbers
from probgraph.cli.settings import Fitting


def forecast(
    data: Data,
    fitting: Fitting,
    horizon: Annotated[int, typer.Option(min=1, help="How many steps ahead.")] = 10,
    out: Annotated[Path, out_option("Ends in .csv or .parquet.")] = Path("forecast.csv"),
    plot: Plot = None,
    model: ModelFile = None,
    quantiles: Annotated[str, typer.Option(help="Levels parted by commas.")] = "0.05,0.5,0.95",
) -> None:
    """Write the mean and quantiles of the steps after the last."""
    from probgraph._core.validation import check_quantiles
    from probgraph.cli.fitting import fit_model, open_model
    from probgraph.cli.inputs import load_graphs
    from probgraph.cli.outputs import check_outputs, write_plot
    from probgraph.data.export import TABLES, write_table

    check_outputs(data, model, out, TABLES, plot)
    levels = check_quantiles(parse_numbers("--quantiles", quantiles))
    if not levels:
        raise ValueError("--quantiles needs at least one level.")
    saved = open_model(model, fitting, "forecast") if model else None
    graphs = load_graphs(data)
    fitted: Any = saved or fit_model(fitting, graphs, usual_kind="auto")
    result = fitted.forecast(graphs[-1], horizon)
    write_table(out, result.to_frame(levels))
    first, last = result.times[[0, -1]].astype(str)
    typer.echo(f"Wrote a forecast from {first} to {last} to {out}")
    if plot:
        write_plot(plot, [partial(pg.plots.forecast, result, graphs[-1])])
