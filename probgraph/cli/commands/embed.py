"""`probgraph embed`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import probgraph as pg
from probgraph.cli.options import RESULT_FORMATS, Data, ModelFile, Plot, Until, out_option
from probgraph.cli.settings import Fitting


def embed(
    data: Data,
    fitting: Fitting,
    out: Annotated[Path, out_option(RESULT_FORMATS)] = Path("embeddings.npz"),
    plot: Plot = None,
    model: ModelFile = None,
    until: Until = None,
    pool: Annotated[str | None, typer.Option(help="mean or last: one embedding per node, over its steps.")] = None,
) -> None:
    """Write an embedding of every node at every step, or pooled over them."""
    from probgraph._core.validation import check_choice
    from probgraph.cli.fitting import fit_model, is_link_model, open_model
    from probgraph.cli.inputs import load_graphs
    from probgraph.cli.outputs import check_outputs, write_embeddings, write_plot, write_pooled
    from probgraph.data.export import RESULTS

    check_outputs(data, model, out, RESULTS, plot)
    check_choice("--pool", pool, (None, "mean", "last"))
    saved = open_model(model, fitting, "transform", until) if model else None
    graphs = load_graphs(data)
    fitted: Any = saved or fit_model(fitting, graphs, until)
    pooled = write_pooled(fitted, graphs, pool, out) if pool else None
    if not pool:
        write_embeddings(fitted, graphs, out)
    if not plot:
        return
    last = graphs[-1]
    if pool or is_link_model(fitted):
        embeddings = fitted.transform(last, "mean") if pooled is None else pooled
        write_plot(plot, [partial(pg.plots.embedding, embeddings, last)])
    elif hasattr(fitted, "decode"):
        write_plot(plot, [partial(pg.plots.states, fitted, last), partial(pg.plots.network, fitted, last)])
    elif hasattr(fitted, "attention"):
        write_plot(plot, [partial(pg.plots.attention, fitted, last)])
    else:
        write_plot(plot, [partial(pg.plots.convergence, fitted)])
