"""`probgraph impute`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import probgraph as pg
from probgraph.cli.messages import counted
from probgraph.cli.options import Data, ModelFile, Plot, out_option, parse_numbers
from probgraph.cli.settings import Fitting


def impute(
    data: Data,
    fitting: Fitting,
    out: Annotated[
        Path | None,
        out_option("Ends in .csv or .parquet for a table, or in .npy or .npz. By default, filled.csv or .npy."),
    ] = None,
    plot: Plot = None,
    model: ModelFile = None,
    quantiles: Annotated[str, typer.Option(help="Levels to add for the filled cells, such as 0.05,0.95.")] = "",
) -> None:
    """Write the table back with its gaps filled, and a column that marks them for each column of values."""
    import numpy as np

    from probgraph._core.validation import check_quantiles
    from probgraph.cli.filled_table import write_filled
    from probgraph.cli.fitting import fit_model, is_link_model, open_model
    from probgraph.cli.inputs import load_graphs
    from probgraph.cli.outputs import check_outputs, write_plot
    from probgraph.data.export import RESULTS, TABLES, write_result
    from probgraph.reading.layout import TracedFile

    out = out or Path("filled.npy" if data.data.lower().endswith(".npy") else "filled.csv")
    check_outputs(data, model, out, RESULTS, plot)
    levels = check_quantiles(parse_numbers("--quantiles", quantiles)) if quantiles else []
    saved, source = open_model(model, fitting, "impute") if model else None, TracedFile(Path(data.data))
    graphs = load_graphs(data, source=source)
    if not graphs[0].n_features or is_link_model(saved) or fitting.kind == "links":
        raise ValueError("impute fills gaps in values, and does not take a list of events or a model of the edges.")
    layout = source.layout if out.suffix.lower() in TABLES else None
    if levels and not layout:
        raise ValueError("--quantiles needs a table to read and a table to write. For arrays, call impute_quantile.")
    fitted: Any = saved or fit_model(fitting, graphs)
    filled = fitted._imputed(graphs, [*levels, 0.05, 0.95] if plot else levels)

    # The model may hold the features in another order than the file.
    as_fitted = [graph.with_features(fitted.features_) for graph in graphs]
    order = as_fitted[0].features.get_indexer(graphs[0].features)
    written = [own[: 1 + len(levels), ..., order] for own in filled]
    if layout:
        write_filled(out, layout, graphs, written, levels)
    else:
        write_result(out, "value", [(graph, own[0]) for graph, own in zip(graphs, written, strict=True)], graphs)
    n_filled = sum(np.sum(np.isnan(graph.x) & ~np.isnan(own[0])) for graph, own in zip(graphs, written, strict=True))
    typer.echo(f"Filled {counted(int(n_filled), 'cell')}, and wrote all to {out}")
    if plot:
        write_plot(plot, [partial(pg.plots.gaps, filled[-1][0], as_fitted[-1], filled[-1][-2:])])
