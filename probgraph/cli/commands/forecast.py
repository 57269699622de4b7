"""`probgraph forecast`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import probgraph as pg
from probgraph.cli.options import Data, ModelFile, Plot, out_option, parse_numbers
from probgraph.cli.settings import Fitting

_USUAL_HORIZON = 10


def forecast(
    data: Data,
    fitting: Fitting,
    horizon: Annotated[
        int | None, typer.Option(min=1, help="How many steps ahead.", show_default="10, or as far as the covariates go")
    ] = None,
    out: Annotated[Path, out_option("Ends in .csv or .parquet.")] = Path("forecast.csv"),
    plot: Plot = None,
    model: ModelFile = None,
    quantiles: Annotated[
        str | None, typer.Option(help="Levels parted by commas.", show_default="0.05,0.5,0.95, or the hubs' 23")
    ] = None,
    paths: Annotated[
        int | None, typer.Option(min=1, help="How many paths to draw.", show_default="200 to 1,000")
    ] = None,
    hub: Annotated[
        bool, typer.Option("--hub", help="Write the quantile format of forecast hubs, such as FluSight.")
    ] = False,
    partners: Annotated[int, typer.Option(min=1, help="For events, how many partners to list for each node.")] = 10,
) -> None:
    """Write the mean and quantiles of the steps after the last or, for events, the likeliest next edges."""
    from probgraph._core.validation import check_quantiles
    from probgraph.cli.fitting import fit_model, is_link_model, open_model
    from probgraph.cli.inputs import load_graphs
    from probgraph.cli.outputs import check_outputs, write_plot
    from probgraph.data.export import TABLES, write_table
    from probgraph.tasks.future import blank_steps

    check_outputs(data, model, out, TABLES, plot)
    levels = None if quantiles is None else check_quantiles(parse_numbers("--quantiles", quantiles))
    if levels is not None and not levels:
        raise ValueError("--quantiles needs at least one level.")
    saved = open_model(model, fitting, "forecast") if model else None
    graphs = load_graphs(data)
    last = graphs[-1]
    n_known = 0 if last.covariates is None else blank_steps(last)
    if last.covariates is not None and n_known < (horizon or 1) and not saved:  # said before a fit is spent
        raise ValueError(
            f"The covariates {last.covariate_names.tolist()} are needed for each step ahead, and go on for "
            f"{n_known} after the last value. Add rows with the time and the covariates, and leave the values blank."
        )
    fitted: Any = saved or fit_model(fitting, graphs, usual_kind="auto")
    if is_link_model(fitted):
        if (horizon or 1) > 1 or quantiles or paths or hub:
            raise ValueError("Edges are forecast one step ahead, with no --horizon, --quantiles, --paths or --hub.")
        _forecast_edges(fitted, last, partners, out, plot)
        return
    result = fitted.forecast(last, horizon or n_known or _USUAL_HORIZON, n_samples=paths)
    as_table = result.to_hub_frame if hub else result.to_frame
    write_table(out, as_table(levels) if levels else as_table())
    first, final = result.times[[0, -1]].astype(str)
    typer.echo(f"Wrote a forecast from {first} to {final} to {out}")
    if plot:
        write_plot(plot, [partial(pg.plots.forecast, result, last)])


def _forecast_edges(
    model: "pg.LinkHMM4G", graph: "pg.TemporalGraph", partners: int, out: Path, plot: Path | None
) -> None:
    from probgraph.cli.outputs import write_plot
    from probgraph.data.export import write_table
    from probgraph.data.timeline import following

    table, time = model.predict_edges(graph, partners), following(graph.times, 1, graph.first_step)
    table.insert(0, "time", time.repeat(len(table)))
    write_table(out, table)
    typer.echo(f"Wrote each node's likeliest partners at {time.astype(str)[0]} to {out}")
    if plot:
        write_plot(plot, [partial(pg.plots.links_by_state, model, graph)])
