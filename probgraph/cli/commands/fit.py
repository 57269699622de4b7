"""`probgraph fit`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import probgraph as pg
from probgraph.cli.messages import RANK
from probgraph.cli.options import Data, Plot, Until, out_option
from probgraph.cli.settings import Fitting


def fit(
    data: Data,
    fitting: Fitting,
    out: Annotated[Path, out_option("Where to save the model.")] = Path("model.safetensors"),
    plot: Plot = None,
    until: Until = None,
    checkpoint: Annotated[Path | None, typer.Option(help="Keep progress in this file, and resume from it.")] = None,
) -> None:
    """Fit a model without labels and save it. Under torchrun, each process takes a share of the nodes."""
    from probgraph.cli.fitting import fit_model
    from probgraph.cli.inputs import load_graphs
    from probgraph.cli.outputs import check_outputs, write_plot

    check_outputs(data, None, out, (), plot)
    check_outputs(data, out, checkpoint, ())
    graphs = load_graphs(data, may_share=True)
    model = fit_model(fitting, graphs, until, checkpoint=checkpoint)
    if RANK != 0:
        return
    model.save(out)
    typer.echo(f"Wrote the model to {out}")
    if plot:
        panels = [partial(pg.plots.convergence, model)]
        if isinstance(model, pg.LinkHMM4G):
            panels.append(partial(pg.plots.links_by_state, model, graphs[-1]))
        elif len(model.transition_) > 1:  # layer 0 does not see the neighbours
            panels.append(partial(pg.plots.transitions, model))
        write_plot(plot, panels)
