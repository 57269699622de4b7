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
    out: Annotated[Path | None, out_option(f"Also write every row's score. {RESULT_FORMATS}")] = None,
    plot: Plot = None,
    model: ModelFile = None,
    start: Start = None,
    top: Annotated[int, typer.Option(min=0, help="How many of the most surprising rows to list.")] = 10,
    of: Annotated[
        str | None, typer.Option(help="For events, what to list: edges, nodes or steps.", show_default="edges")
    ] = None,
) -> None:
    """Print the log-likelihood, and the most surprising values or edges."""
    import pandas as pd

    from probgraph._core.validation import check_choice, check_integer
    from probgraph.cli.fitting import fit_model, is_link_model, open_model
    from probgraph.cli.inputs import load_graphs, steps_from
    from probgraph.cli.outputs import check_outputs, is_density, print_scores, write_plot
    from probgraph.data.export import RESULTS

    check_outputs(data, model, out, RESULTS, plot)
    check_choice("--of", of, (None, "edges", "nodes", "steps"))
    saved = open_model(model, fitting, "anomalies") if model else None
    graphs = load_graphs(data)
    times = graphs[0].times.append([graph.times for graph in graphs[1:]])
    if start is None:
        start = 0 if model else len(times) * 4 // 5
    check_integer("--start", start, 0, len(times) - 1)
    fitted: Any = saved or fit_model(fitting, graphs, until=start or None, usual_kind="auto")
    if is_link_model(fitted):
        _score_events(fitted, graphs, times, start, of or "edges", top, out, plot)
        return
    if of:
        raise ValueError("--of applies to a list of events, or with --kind links.")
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


def _score_events(
    model: "pg.LinkHMM4G",
    graphs: list["pg.TemporalGraph"],
    times: "pd.Index",
    start: int,
    of: str,
    top: int,
    out: Path | None,
    plot: Path | None,
) -> None:
    """A table takes the anomalies, and an array each step's log-likelihood."""
    import numpy as np
    import pandas as pd

    from probgraph.cli.outputs import write_plot
    from probgraph.data.export import TABLES, write_labelled, write_table

    def anomalies(of: str) -> pd.DataFrame:
        table = pd.concat(model.anomalies(graphs, of), ignore_index=True)
        return table[table["time"].isin(times[start:])]

    scores = np.concatenate(model.score_samples(graphs))[start:]
    typer.echo(f"Log-likelihood per step, steps {start} to {len(times) - 1}: {scores.mean():.4f}")
    writes_table = out is not None and out.suffix.lower() in TABLES
    table = anomalies(of) if top or writes_table else None
    if top and table is not None and len(table):
        _print_rarest(table, top)
    if out:
        if writes_table and table is not None:
            write_table(out, table)
        else:
            write_labelled(out, "log_likelihood", scores, "time", times[start:])
        typer.echo(f"Wrote the scores to {out}")
    if plot:
        steps = table if of == "steps" and table is not None else anomalies("steps")
        write_plot(plot, [partial(pg.plots.step_scores, steps)])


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
