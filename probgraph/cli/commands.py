"""The commands."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import probgraph as pg
from probgraph._core.validation import check_quantiles
from probgraph.cli.options import Data, Fitting, Searching, with_groups

app = typer.Typer(
    help="Embeddings, anomalies, forecasts and comparisons for values on a network that change over time.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _out(text: str) -> Any:
    return typer.Option("--out", "-o", help=text)


ModelFile = Annotated[Path | None, typer.Option("--model", "-m", help="A saved model; without it, one is fitted now.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Until = Annotated[int | None, typer.Option(help="Fit on the steps before this one.", rich_help_panel="Fitting")]
Plot = Annotated[Path | None, typer.Option(help="Also draw the result: .png, .svg or .pdf.")]
Report = Annotated[Path | None, _out("Also write a report (.html) or the table (.csv, .parquet).")]
_FORMATS = "Ends in .csv, .parquet, .npz or .npy."


def _print_scores(model: Any, graphs: list[Any], start: int) -> None:
    import numpy as np

    rows = [
        np.concatenate(model.conditional_log_densities(graphs, depth))[start:] for depth in range(len(model.history_))
    ]
    if np.isnan(rows[0]).all():
        raise ValueError("Nothing is observed in the steps to score.")
    measure = "Log-likelihood" if getattr(model, "context", "lagged") == "lagged" else "Pseudo-log-likelihood"
    typer.echo(f"{measure} per observed node-step, steps {start} to {start + len(rows[0]) - 1}:")
    for depth, values in enumerate(rows):
        typer.echo(f"  layer {depth}  {np.nanmean(values):9.4f}")


def _write_embeddings(model: Any, graphs: list[Any], out: Path) -> None:
    from probgraph.data.export import write_result

    in_runs = getattr(model, "iter_transform", lambda graph: [(graph, model.transform(graph))])
    shape = write_result(out, "embedding", (part for graph in graphs for part in in_runs(graph)), graphs)
    typer.echo("Wrote embeddings of {} steps x {} nodes x {} values to {}".format(*shape, out))


@app.command()
def demo(
    out: Annotated[Path, _out(_FORMATS)] = Path("demo-embeddings.npz"),
    seed: Annotated[int, typer.Option(min=0, help="Seed of the simulation and the fit.")] = 0,
    device: Device = "cpu",
) -> None:
    """Fit a simulated outbreak, print held-out likelihood per layer and write embeddings."""
    from probgraph.data.export import RESULTS, check_suffix
    from probgraph.datasets.outbreak import simulate_outbreak

    check_suffix(out, RESULTS)
    graph = simulate_outbreak(random_state=seed)
    split = len(graph) * 4 // 5
    typer.echo(
        f"Simulated data: an outbreak spreading among {graph.n_nodes} towns for {len(graph)} weeks (seed {seed})."
    )
    typer.echo(f"Fitting the first {split} weeks; the rest are held out. Layer 0 ignores the network.")
    model = pg.HMM4G(n_states=4, device=device, random_state=seed).fit(graph[:split])
    _print_scores(model, [graph], split)
    _write_embeddings(model, [graph], out)


@app.command()
@with_groups
def fit(
    data: Data,
    fitting: Fitting,
    out: Annotated[Path, _out("Where to save the model.")] = Path("model.safetensors"),
    plot: Plot = None,
    until: Until = None,
    checkpoint: Annotated[Path | None, typer.Option(help="Keep progress in this file, and resume from it.")] = None,
    device: Device = "auto",
) -> None:
    """Fit a model without labels and save it. Under torchrun, each process takes a share of the nodes."""
    from probgraph.cli import common

    common.check_outputs(data, None, out, (), plot)
    common.check_outputs(data, out, checkpoint, ())
    model = common.fit_model(fitting, common.load(data, may_share=True), until, device, checkpoint=checkpoint)
    if common.RANK:
        return
    model.save(out)
    typer.echo(f"Wrote the model to {out}")
    n_panels = min(2, len(model.initial_))
    common.draw(
        plot, lambda plots: [partial(panel, model) for panel in (plots.convergence, plots.transitions)[:n_panels]]
    )


@app.command()
@with_groups
def embed(
    data: Data,
    fitting: Fitting,
    out: Annotated[Path, _out(_FORMATS)] = Path("embeddings.npz"),
    plot: Plot = None,
    model: ModelFile = None,
    embedding: Annotated[str | None, typer.Option(help="unibigram or unigram.", show_default="the model's")] = None,
    until: Until = None,
    device: Device = "auto",
) -> None:
    """Write an embedding of every node at every step."""
    from probgraph.cli import common
    from probgraph.data.export import RESULTS

    common.check_outputs(data, model, out, RESULTS, plot)
    saved, graphs = model and common.open_model(model, fitting, until, device, "transform"), common.load(data)
    fitted: Any = saved or common.fit_model(fitting, graphs, until, device)
    _write_embeddings(fitted.set_params(embedding=embedding) if embedding else fitted, graphs, out)

    def panels(plots: Any) -> list[Any]:
        if hasattr(fitted, "decode"):
            return [partial(panel, fitted, graphs[-1]) for panel in (plots.states, plots.network)]
        return [
            partial(plots.attention, fitted, graphs[-1])
            if hasattr(fitted, "attention")
            else partial(plots.convergence, fitted)
        ]

    common.draw(plot, panels)


@app.command()
@with_groups
def score(
    data: Data,
    fitting: Fitting,
    out: Annotated[Path | None, _out(f"Also write every node-step's score. {_FORMATS}")] = None,
    plot: Plot = None,
    model: ModelFile = None,
    start: Annotated[
        int | None,
        typer.Option(
            help="First step to score. A new fit uses those before it, or all if it is 0.",
            show_default="0 with --model, else the last fifth",
        ),
    ] = None,
    top: Annotated[int, typer.Option(min=0, help="How many of the most surprising node-steps to list.")] = 10,
    device: Device = "auto",
) -> None:
    """Print each layer's log-likelihood, and the most surprising node-steps."""
    import numpy as np
    import pandas as pd

    from probgraph._core.validation import check_integer
    from probgraph.cli import common
    from probgraph.data.export import RESULTS, TABLES, write_result, write_table

    common.check_outputs(data, model, out, RESULTS, plot)
    saved, graphs = model and common.open_model(model, fitting, None, device, "anomalies"), common.load(data)
    times = graphs[0].times.append([graph.times for graph in graphs[1:]])
    start = check_integer(
        "--start", (0 if model else len(times) * 4 // 5) if start is None else start, 0, len(times) - 1
    )
    fitted: Any = saved or common.fit_model(fitting, graphs, start or None, device, prefer_auto=True)
    _print_scores(fitted, graphs, start)
    if (not top or getattr(fitted, "context", "lagged") != "lagged") and not out and not plot:
        return
    table = pd.concat(fitted.anomalies(graphs), ignore_index=True)
    table = table[table["time"].isin(times[start:])]
    if top:
        rarest = table.nsmallest(top, "tail_probability", keep="all").sort_values(
            ["tail_probability", "surprise"], ascending=[True, False]
        )
        typer.echo("Most surprising:\n" + rarest.head(top).to_string(index=False, float_format="{:.3g}".format))
    scored = [
        graph[max(0, len(graph) + start - end) :]
        for graph, end in zip(graphs, np.cumsum(list(map(len, graphs))), strict=True)
        if end > start
    ]
    if out is not None:
        if out.suffix.lower() in TABLES:
            write_table(out, table)
        else:
            rows = (
                own[-len(graph) :]
                for graph, own in zip(scored, fitted.score_samples(graphs)[-len(scored) :], strict=True)
            )
            write_result(out, "log_likelihood", zip(scored, rows, strict=True), scored)
        typer.echo(f"Wrote the last layer's scores to {out}")
    common.draw(plot, lambda plots: [partial(plots.anomalies, table, scored[-1], top)])


@app.command()
@with_groups
def forecast(
    data: Data,
    fitting: Fitting,
    horizon: Annotated[int, typer.Option(min=1, help="How many steps ahead.")] = 10,
    out: Annotated[Path, _out("Ends in .csv or .parquet.")] = Path("forecast.csv"),
    plot: Plot = None,
    model: ModelFile = None,
    quantiles: Annotated[str, typer.Option(help="Levels parted by commas.")] = "0.05,0.5,0.95",
    device: Device = "auto",
) -> None:
    """Write the mean and quantiles of the steps after the last."""
    from probgraph.cli import common
    from probgraph.data.export import TABLES, write_table

    common.check_outputs(data, model, out, TABLES, plot)
    wanted = check_quantiles(
        [float(text) if text.strip().replace(".", "", 1).isdecimal() else text for text in quantiles.split(",")]
    )
    saved, graphs = model and common.open_model(model, fitting, None, device, "forecast"), common.load(data)
    fitted: Any = saved or common.fit_model(fitting, graphs, None, device, prefer_auto=True)
    result = fitted.forecast(graphs[-1], horizon)
    write_table(out, result.to_frame(wanted))
    typer.echo("Wrote a forecast from {} to {} to {}".format(*result.times[[0, -1]].astype(str), out))
    common.draw(plot, lambda plots: [partial(plots.forecast, result, graphs[-1])])


def _report(results: list[Any], out: Path | None, plot: Path | None) -> None:
    from probgraph.cli import common
    from probgraph.evaluation.report import save_together

    typer.echo("\n\n".join(map(str, results)))
    if out is not None:
        save_together(results, out)
        typer.echo(f"Wrote the results to {out}")
    common.draw(plot, lambda plots: [partial(plots.comparison, result.table, result.errors) for result in results])


@app.command()
@with_groups
def compare(
    data: Data,
    searching: Searching,
    out: Report = None,
    plot: Plot = None,
    horizon: Annotated[int, typer.Option(min=1, help="How many steps ahead to predict.")] = 1,
    origins: Annotated[
        int | None, typer.Option(min=1, help="Backtest on this many periods, not just the last.")
    ] = None,
    by_node: Annotated[bool, typer.Option("--by-node", help="Hold out nodes, not steps.")] = False,
) -> None:
    """Compare probabilistic and neural models with simple baselines, on held-out data."""
    from probgraph import evaluation
    from probgraph.cli import common
    from probgraph.evaluation.report import REPORT_SUFFIXES

    common.check_outputs(data, None, out, REPORT_SUFFIXES, plot)
    options, graphs = common.search_options(searching), common.load(data)
    if origins and by_node:
        raise ValueError("--origins and --by-node are different splits: give one.")
    if origins or by_node:
        options["split"] = (
            evaluation.rolling_origins(graphs[0], origins) if origins else evaluation.node_split(graphs[0])
        )
    _report([evaluation.compare(graphs if len(graphs) > 1 else graphs[0], horizon=horizon, **options)], out, plot)


@app.command()
@with_groups
def reproduce(
    name: Annotated[
        str, typer.Argument(help="chickenpox, tennis, pedalme, wikimaths, synthetic, energy, traffic or sensitivity.")
    ],
    searching: Searching,
    out: Report = None,
    plot: Plot = None,
) -> None:
    """Run an experiment of the HMM4G or DIAN paper, and print it beside the published figures."""
    from probgraph import evaluation
    from probgraph.cli import common
    from probgraph.evaluation.report import REPORT_SUFFIXES

    common.check_outputs(None, None, out, REPORT_SUFFIXES, plot)
    _report(evaluation.reproduce(name, **common.search_options(searching)), out, plot)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"probgraph {pg.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass
