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

_INCIDENT_LEVEL = 0.001
Start = Annotated[
    str | None,
    typer.Option(
        help="First step to score, by its number or date. A new fit uses those before it, or all if it is 0.",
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
    incidents: Annotated[bool, typer.Option("--incidents", help="List runs of rare rows, not single ones.")] = False,
    of: Annotated[
        str | None, typer.Option(help="For events, what to list: edges, nodes or steps.", show_default="edges")
    ] = None,
) -> None:
    """Print the log-likelihood, and the most surprising values or edges."""
    import pandas as pd

    from probgraph._core.validation import check_choice, check_integer
    from probgraph.cli.fitting import fit_model, is_link_model, open_model
    from probgraph.cli.inputs import load_graphs, step_of, with_starts
    from probgraph.cli.outputs import check_outputs, is_density, print_anomalies, print_scores, write_plot
    from probgraph.data.export import RESULTS
    from probgraph.tasks.anomalies import rarest

    check_outputs(data, model, out, RESULTS, plot)
    check_choice("--of", of, (None, "edges", "nodes", "steps"))
    saved = open_model(model, fitting, "anomalies") if model else None
    graphs = load_graphs(data)
    times = graphs[0].times.append([graph.times for graph in graphs[1:]])
    first = step_of("--start", start, times) if start else 0 if model else len(times) * 4 // 5
    check_integer("--start", first, 0, len(times) - 1)
    fitted: Any = saved or fit_model(fitting, graphs, until=first or None, usual_kind="auto")
    if is_link_model(fitted):
        if incidents:
            raise ValueError("--incidents applies to values, not to a list of events.")
        _score_events(fitted, graphs, times, first, of or "edges", top, out, plot)
        return
    if of:
        raise ValueError("--of applies to a list of events, or with --kind links.")
    print_scores(fitted, graphs, first)

    scored = with_starts(graphs, first)
    if top and is_density(fitted):
        wanted = {"below": _INCIDENT_LEVEL} if incidents else {"top": top}
        table = pd.concat([fitted.anomalies(graph, start=own, **wanted) for graph, own in scored], ignore_index=True)
        typer.echo("Incidents:" if incidents else "Most surprising:")
        print_anomalies(pg.incidents(table, _INCIDENT_LEVEL).head(top) if incidents else rarest(table, top))
    if out:
        _write_scores(out, fitted, scored)
    if plot:
        graph, own = scored[-1]
        write_plot(plot, [partial(pg.plots.anomalies, fitted.anomalies(graph, start=own), graph[own:], top)])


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

    from probgraph.cli.outputs import print_anomalies, write_plot
    from probgraph.data.export import TABLES, write_labelled, write_table
    from probgraph.tasks.anomalies import rarest

    def anomalies(of: str) -> pd.DataFrame:
        table = pd.concat(model.anomalies(graphs, of), ignore_index=True)
        return table[table["time"].isin(times[start:])]

    scores = np.concatenate(model.score_samples(graphs))[start:]
    typer.echo(f"Log-likelihood per step, steps {start} to {len(times) - 1}: {scores.mean():.4f}")
    writes_table = out is not None and out.suffix.lower() in TABLES
    table = anomalies(of) if top or writes_table else None
    if top and table is not None and len(table):
        typer.echo("Most surprising:")
        print_anomalies(rarest(table, top))
    if out:
        if writes_table and table is not None:
            write_table(out, table)
        else:
            write_labelled(out, "log_likelihood", scores, "time", times[start:])
        typer.echo(f"Wrote the scores to {out}")
    if plot:
        steps = table if of == "steps" and table is not None else anomalies("steps")
        write_plot(plot, [partial(pg.plots.step_scores, steps)])


def _write_scores(out: Path, model: Any, scored: list[tuple["pg.TemporalGraph", int]]) -> None:
    """The table of anomalies, or an array of the log-densities, of each graph from its step on."""
    from probgraph.data.export import TABLES, write_result, write_table

    if out.suffix.lower() in TABLES:
        tables = (table for graph, first in scored for table in model.iter_anomalies(graph, start=first) if len(table))
        write_table(out, next(tables), tables)
    else:
        parts = [(graph[first:], model.score_samples(graph)[first:]) for graph, first in scored]
        write_result(out, "log_likelihood", parts, [graph for graph, _ in parts])
    typer.echo(f"Wrote the last layer's scores to {out}")
