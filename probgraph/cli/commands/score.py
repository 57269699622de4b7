"""`probgraph score`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import probgraph as pg
from probgraph.cli.options import RESULT_FORMATS, Data, ModelFile, Plot, out_option
from probgraph.cli.settings import Fitting

if TYPE_CHECKING:
    import pandas as pd

Start = Annotated[
    int | None,
    typer.Option(
        help="First step to score. A new fit uses those before it, or all if it is 0.",
        show_default="0 with --model, else the last fifth",
    ),
]


def score(
    data: Data,
    fitting: Fitting,
    out: Annotated[Path | None, out_option(f"Also write every node-step's score. {RESULT_FORMATS}")] = None,
    plot: Plot = None,
    model: ModelFile = None,
    start: Start = None,
    top: Annotated[int, typer.Option(min=0, help="How many of the most surprising node-steps to list.")] = 10,
) -> None:
    """Print each layer's log-likelihood, and the most surprising node-steps."""
    import pandas as pd

    from probgraph._core.validation import check_integer
    from probgraph.cli.fitting import fit_model, open_model
    from probgraph.cli.inputs import load_graphs, steps_from
    from probgraph.cli.outputs import check_outputs, is_density, print_scores, write_plot
    from probgraph.data.export import RESULTS

    check_outputs(data, model, out, RESULTS, plot)
    saved = open_model(model, fitting, "anomalies") if model else None
    graphs = load_graphs(data)
    times = graphs[0].times.append([graph.times for graph in graphs[1:]])
    if start is None:
        start = 0 if model else len(times) * 4 // 5
    check_integer("--start", start, 0, len(times) - 1)
    fitted: Any = saved or fit_model(fitting, graphs, until=start or None, usual_kind="auto")
    print_scores(fitted, graphs, start)

    lists_rarest = top > 0 and is_density(fitted)
    if not (lists_rarest or out or plot):
        return
    table = pd.concat(fitted.anomalies(graphs), ignore_index=True)
    table = table[table["time"].isin(times[start:])]
    scored = steps_from(graphs, start)
    if lists_rarest:
        _print_rarest(table, top)
    if out:
        _write_scores(out, table, fitted, graphs, scored)
    if plot:
        write_plot(plot, [partial(pg.plots.anomalies, table, scored[-1], top)])


def _print_rarest(table: "pd.DataFrame", count: int) -> None:
    """Ties in the tail probability go to the greater surprise."""
    rarest = table.nsmallest(count, "tail_probability", keep="all")
    rarest = rarest.sort_values(["tail_probability", "surprise"], ascending=[True, False]).head(count)
    typer.echo("Most surprising:\n" + rarest.to_string(index=False, float_format="{:.3g}".format))


def _write_scores(
    out: Path, table: "pd.DataFrame", model: Any, graphs: list["pg.TemporalGraph"], scored: list["pg.TemporalGraph"]
) -> None:
    """The table of anomalies, or an array of the log-densities of `scored`, which is the end of `graphs`."""
    from probgraph.data.export import TABLES, write_result, write_table

    if out.suffix.lower() in TABLES:
        write_table(out, table)
    else:
        log_densities = model.score_samples(graphs)[-len(scored) :]
        parts = [(graph, rows[-len(graph) :]) for graph, rows in zip(scored, log_densities, strict=True)]
        write_result(out, "log_likelihood", parts, scored)
    typer.echo(f"Wrote the last layer's scores to {out}")
