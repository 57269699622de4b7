"""Checking where results will go, and the results that several commands give."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import typer

import probgraph as pg
from probgraph._core.atomic import destination, replace_atomically
from probgraph._core.typing import Array
from probgraph.cli.inputs import with_starts
from probgraph.cli.options import Data
from probgraph.data.export import check_suffix, write_labelled, write_result
from probgraph.data.graph import TemporalGraph

if TYPE_CHECKING:
    import pandas as pd

    from probgraph.evaluation import Comparison

_PICTURES = (".png", ".svg", ".pdf")
_PLOT_WIDTH, _PANEL_HEIGHT, _MARGINS = 10, 4.5, 1.5  # in inches
_DOTS_PER_INCH = 130


def check_outputs(
    data: Data | None, model: Path | None, out: Path | None, suffixes: Sequence[str], plot: Path | None = None
) -> None:
    """Refuse, before any long work, a path that cannot be written or that another file of the command has."""
    in_use = {"the model": model}
    if data:
        in_use |= {"the data": Path(data.data), "the edges": data.edges, "the nodes": data.nodes}
    for path, allowed in [(out, suffixes), (plot, _PICTURES)]:
        if path is None:
            continue
        final = destination(path)
        for name, other in in_use.items():
            if other is not None and final == other.expanduser().resolve():
                raise ValueError(f"Writing {path} would overwrite {name}.")
        if allowed:
            check_suffix(path, allowed)
        in_use["the other output"] = path


def is_density(model: object) -> bool:
    """Whether the model has a true likelihood, which the concurrent context has not."""
    return getattr(model, "context", "lagged") == "lagged"


def print_scores(model: Any, graphs: list[TemporalGraph], start: int) -> None:
    """Each layer's mean log-density of the steps from `start` on, counted through all the graphs."""
    n_steps, totals = sum(map(len, graphs)), np.zeros((len(model.history_), 2))
    for graph, first in with_starts(graphs, start):
        for depth, total in enumerate(totals):
            rows = model.conditional_log_densities(graph, depth)[first:]
            total += np.nansum(rows), np.count_nonzero(~np.isnan(rows))
    if not totals[0, 1]:
        raise ValueError("Nothing is observed in the steps to score.")
    measure = "Log-likelihood" if is_density(model) else "Pseudo-log-likelihood"
    typer.echo(f"{measure} per observed node-step, steps {start} to {n_steps - 1}:")
    for depth, (total, count) in enumerate(totals):
        typer.echo(f"  layer {depth}  {total / count:9.4f}")


def print_anomalies(table: "pd.DataFrame") -> None:
    """Without the columns that a reader can spare."""
    spare = ["step"] + (["feature"] if "feature" in table and table["feature"].isin([0]).all() else [])
    formats: Any = {name: "{:.6g}".format for name in ("value", "expected", "lower", "upper") if name in table}
    shown = table.drop(columns=spare, errors="ignore")
    typer.echo(shown.to_string(index=False, formatters=formats, float_format="{:.3g}".format, na_rep="-"))


def write_embeddings(model: Any, graphs: list[TemporalGraph], out: Path) -> None:
    """A few steps at a time, where the model can give them so."""

    def parts() -> Iterator[tuple[TemporalGraph, Array]]:
        for graph in graphs:
            if hasattr(model, "iter_transform"):
                yield from model.iter_transform(graph)
            else:
                yield graph, model.transform(graph)

    n_steps, n_nodes, width = write_result(out, "embedding", parts(), graphs)
    typer.echo(f"Wrote embeddings of {n_steps} steps x {n_nodes} nodes x {width} values to {out}")


def write_pooled(model: Any, graphs: list[TemporalGraph], pool: str, out: Path) -> Array:
    """Write one embedding per node, and return them. The runs that --max-gap makes are joined again."""
    if not hasattr(model, "iter_transform"):
        raise ValueError(f"A {type(model).__name__} has no --pool.")
    embeddings = model.transform(TemporalGraph.concatenate(graphs) if len(graphs) > 1 else graphs[0], pool)
    write_labelled(out, "embedding", embeddings, "node", graphs[0].nodes)
    typer.echo(f"Wrote embeddings of {len(embeddings)} nodes x {embeddings.shape[1]} values to {out}")
    return embeddings


def write_plot(path: Path, panels: Sequence[Callable[..., object]]) -> None:
    """Draw the panels one above another. Each is a function of `pg.plots` that lacks only its `figure`."""
    from matplotlib.figure import Figure

    figure = Figure((_PLOT_WIDTH, _MARGINS + _PANEL_HEIGHT * len(panels)), layout="constrained")
    parts = figure.subfigures(len(panels), squeeze=False).ravel()
    for draw, part in zip(panels, parts, strict=True):
        draw(figure=part)
    with replace_atomically(path) as partial_path:
        figure.savefig(partial_path, dpi=_DOTS_PER_INCH)
    typer.echo(f"Wrote the plot to {path}")


def report_comparisons(results: list["Comparison"], out: Path | None, plot: Path | None) -> None:
    """Print the tables, and write them and their plot where asked."""
    from probgraph.evaluation.report import save_together

    typer.echo("\n\n".join(map(str, results)))
    if out:
        save_together(results, out)
        typer.echo(f"Wrote the results to {out}")
    if plot:
        write_plot(plot, [partial(pg.plots.comparison, result.table, result.errors) for result in results])
