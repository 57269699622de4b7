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
    """Fit both kinds of temporal graph, simulated: values on a network, and a list of events."""
    from probgraph.cli.outputs import print_scores, write_embeddings
    from probgraph.data.export import RESULTS, check_suffix

    check_suffix(out, RESULTS)
    graph = pg.datasets.simulate_outbreak(random_state=seed)
    n_weeks, n_towns = len(graph), graph.n_nodes
    n_fitted = n_weeks * 4 // 5
    typer.echo(
        f"Simulated data, values: an outbreak spreading among {n_towns} towns for {n_weeks} weeks (seed {seed})."
    )
    typer.echo(f"Fitting the first {n_fitted} weeks; the rest are held out. Layer 0 ignores the network.")
    model = pg.HMM4G(n_states=4, device=device, random_state=seed).fit(graph[:n_fitted])
    print_scores(model, [graph], n_fitted)
    write_embeddings(model, [graph], out)
    _demo_events(seed, device)


def _demo_events(seed: int, device: str) -> None:
    graph = pg.datasets.simulate_contacts(random_state=seed)
    n_fitted = len(graph) * 4 // 5
    typer.echo(f"\nSimulated data, events: who meets whom among {graph.n_nodes} people for {len(graph)} hours.")
    model = pg.LinkHMM4G(device=device, random_state=seed).fit(graph[:n_fitted])
    n_edges = graph[n_fitted:].flat_edges.pairs.shape[1] / 2  # each is listed both ways
    per_edge = model.score_samples(graph)[n_fitted:].sum() / n_edges
    typer.echo(f"Log-likelihood per meeting in the last {len(graph) - n_fitted} hours, held out: {per_edge:.4f}")
    likeliest = model.predict_edges(graph, k=1).query("source < target").nlargest(3, "probability")
    typer.echo("The likeliest meetings of the next hour:")
    for source, target, probability in likeliest[["source", "target", "probability"]].to_numpy():
        typer.echo(f"  {source} and {target}  {probability:.0%}")
