"""`probgraph demo`."""

from pathlib import Path
from typing import Annotated

import typer

import probgraph as pg
from probgraph.cli.options import RESULT_FORMATS, out_option
from probgraph.cli.settings import SETTINGS


def demo(
    out: Annotated[Path, out_option(RESULT_FORMATS)] = Path("demo-embeddings.npz"),
    seed: Annotated[int, typer.Option(min=0, help="Seed of the simulation and the fit.")] = 0,
    device: Annotated[str, typer.Option(help=SETTINGS["device"].metadata["description"])] = "cpu",
) -> None:
    """Fit a simulated outbreak, print held-out likelihood per layer and write embeddings."""
    from probgraph.cli.outputs import print_scores, write_embeddings
    from probgraph.data.export import RESULTS, check_suffix

    check_suffix(out, RESULTS)
    graph = pg.datasets.simulate_outbreak(random_state=seed)
    n_weeks, n_towns = len(graph), graph.n_nodes
    n_fitted = n_weeks * 4 // 5
    typer.echo(f"Simulated data: an outbreak spreading among {n_towns} towns for {n_weeks} weeks (seed {seed}).")
    typer.echo(f"Fitting the first {n_fitted} weeks; the rest are held out. Layer 0 ignores the network.")
    model = pg.HMM4G(n_states=4, device=device, random_state=seed).fit(graph[:n_fitted])
    print_scores(model, [graph], n_fitted)
    write_embeddings(model, [graph], out)
