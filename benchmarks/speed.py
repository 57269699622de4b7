"""Time HMM4G's EM beside hmmlearn, dynamax and a torch loop, check that all agree, and print the ratios.

python benchmarks/speed.py                  # the CPU table
python benchmarks/speed.py --device cuda    # the GPU table
python benchmarks/speed.py lags long        # only some of: sizes, fits, lags, long
python benchmarks/speed.py --size 500 200 8 2    # nodes, steps, states, features
"""

import argparse
import logging
import os
import time
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import numpy as np
import scipy.sparse
import torch
from peers import PEERS, Problem, dynamax_regression_step, hmmlearn_data
from report import median_seconds, print_header, print_row, seconds

import probgraph as pg
from probgraph.fitting.em import LayerData
from probgraph.inference.layer import Layer

SIZES = {
    "cpu": [
        (1068, 731, 10, 1),
        (20, 520, 10, 1),
        (1068, 731, 5, 1),
        (1068, 731, 20, 1),
        (1068, 731, 32, 1),
        (1068, 731, 10, 16),
    ],
    "cuda": [(65536, 512, 10, 1), (1068, 731, 10, 1)],
}
LONG_SIZES = [(1, 200_000, 10, 1), (20, 50_000, 10, 1)]
TABLES = ("sizes", "fits", "lags", "long")
SIZE_COLUMNS = "Nodes x steps", "States", "Features"
AGREEMENT = 1e-4  # in log-likelihood per value
ITERATIONS = 20


def simulate(n_nodes: int, n_steps: int, n_features: int) -> pg.TemporalGraph:
    """Noisy values of six sticky regimes, on a random graph with up to 25 edges per node."""
    rng = np.random.default_rng(0)
    regimes = (rng.integers(6, size=n_nodes) + (rng.random((n_steps, n_nodes)) < 0.1).cumsum(0)) % 6
    x = rng.normal(size=(6, n_features))[regimes] + 0.5 * rng.standard_normal((n_steps, n_nodes, n_features))
    return pg.TemporalGraph(x.astype(np.float32), rng.integers(n_nodes, size=(2, n_nodes * min(25, n_nodes // 4))))


def our_iteration_seconds(graph: pg.TemporalGraph, **settings: Any) -> float:
    """The median time from one E-step of the top layer to the next, in a call of `fit`."""
    times, expectations = [], LayerData.expectations

    def timed(data: LayerData, layer: Layer) -> Sequence[torch.Tensor]:
        times.append(time.perf_counter())
        return expectations(data, layer)

    with patch.object(LayerData, "expectations", timed):
        pg.HMM4G(**settings, max_iter=1 + ITERATIONS, tol=0, verbose=False).fit(graph)
    return float(np.median(np.diff(times)[-ITERATIONS:]))


def require_agreement(name: str, theirs: float, ours: float, size: tuple[int, ...]) -> None:
    if not abs(theirs - ours) < AGREEMENT * size[3]:
        raise SystemExit(f"{name} scores {theirs} where probgraph scores {ours}, at {size}.")


def as_problem(model: pg.HMM4G, graph: pg.TemporalGraph, layer: int) -> Problem:
    context = None
    if layer:
        senders, receivers = graph.edges
        adjacency = scipy.sparse.csr_array((np.ones(len(senders)), (receivers, senders)), (graph.n_nodes,) * 2)
        context = np.zeros((graph.n_steps, graph.n_nodes, model.n_states + 1), np.float32)
        for step, filtered in enumerate(model.filter(graph, layer - 1)[:-1], 1):
            context[step, :, :-1] = adjacency @ filtered / adjacency.sum(1).clip(1)[:, None]
        context[..., -1] = ~context.any(2)
    return Problem(graph.x, context, model.initial_[layer], model.transition_[layer], **model.emission_[layer])


def compare_iterations(size: tuple[int, ...], device: str, peers: list[str], n_layers: int = 2) -> None:
    n_nodes, n_steps, n_states, n_features = size
    graph = simulate(n_nodes, n_steps, n_features)
    model = pg.HMM4G(n_states, n_layers, max_iter=3, device=device, verbose=False).fit(graph)
    for layer in range(n_layers):
        ours = our_iteration_seconds(graph, n_states=n_states, n_layers=layer + 1, device=device)
        problem, score = as_problem(model, graph, layer), model.score(graph, layer=layer)
        cells = [f"{n_nodes} x {n_steps}", n_states, n_features, "context" if layer else 0, f"{ours * 1e3:.3g} ms"]
        for name in peers:
            if layer and name == "hmmlearn":
                cells.append("cannot")
                continue
            torch.cuda.empty_cache()
            step = PEERS[name](problem, device)
            require_agreement(name, step() / (n_nodes * n_steps), score, size)
            cells.append(f"{median_seconds(step) / ours:.1f}x")
        print_row(*cells)


def compare_lags(size: tuple[int, ...], lags: int) -> None:
    """dynamax has no stretch, so it is given the regressors and values that are already divided by it."""
    n_nodes, n_steps, n_states, n_features = size
    graph, settings = simulate(n_nodes, n_steps, n_features), {"n_states": n_states, "n_layers": 1, "device": "cpu"}
    plain, ours = (our_iteration_seconds(graph, **settings, lags=count) for count in (0, lags))
    model = pg.HMM4G(**settings, lags=lags, max_iter=3, verbose=False).fit(graph)
    inputs = {name: rows[:-1].numpy() for name, rows in model._batch(graph).inputs[0].items()}
    stretch, fitted = inputs["stretch"], model.emission_[0]
    step = dynamax_regression_step(
        (graph.x - inputs["offset"]) / stretch,
        inputs["regressors"][:, :, 0] / stretch,
        *(model.initial_[0][0], model.transition_[0][0], fitted["coefficients"], fitted["variance"]),
    )
    require_agreement("dynamax", step() / stretch.size - np.log(stretch).mean(), model.score(graph), size)
    title = f"One EM iteration with {lags} lags, at {n_nodes} x {n_steps} with {n_states} states"
    print_header(title, "Regressors", "Plain", "With lags", "Over plain", "dynamax over ours")
    ratios = f"{ours / plain:.1f}x", f"{median_seconds(step) / ours:.1f}x"
    print_row(len(model.regressors_), f"{plain * 1e3:.3g} ms", f"{ours * 1e3:.3g} ms", *ratios)


def compare_whole_fit(size: tuple[int, ...]) -> None:
    from hmmlearn.hmm import GaussianHMM

    n_nodes, n_steps, n_states, n_features = size
    graph = simulate(n_nodes, n_steps, n_features)
    data = hmmlearn_data(graph.x)
    ours = median_seconds(
        lambda: pg.HMM4G(n_states, 1, max_iter=ITERATIONS, tol=0, device="cpu", verbose=False).fit(graph)
    )
    peer = GaussianHMM(n_states, "diag", n_iter=ITERATIONS, tol=-np.inf, implementation="scaling", random_state=0)
    print_row(
        f"{n_nodes} x {n_steps}",
        n_states,
        n_features,
        f"{ours * 1e3:.3g} ms",
        f"{seconds(lambda: peer.fit(*data)) / ours:.1f}x",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", choices=[*TABLES, "all"], default="all")
    parser.add_argument("--device", choices=SIZES, default="cpu")
    parser.add_argument("--size", nargs=4, type=int, action="append")
    arguments = parser.parse_args()
    device, sizes = arguments.device, arguments.size or SIZES[arguments.device]
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # JAX shares the card with torch
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    wanted = [name for name in PEERS if device == "cpu" or name != "hmmlearn"]
    peers = [name for name in wanted if find_spec(name.split()[0])]
    for name in set(wanted) - set(peers):
        print(f"{name} is not installed, so it is left out: pip install '.[bench]'")
    print("On", torch.cuda.get_device_name() if device == "cuda" else f"{torch.get_num_threads()} CPU threads")
    tables = TABLES if "all" in arguments.tables else arguments.tables
    if device != "cpu" or arguments.size:
        tables = [name for name in tables if name in ("sizes", "fits")]
    title, columns = (
        "One EM iteration, and how many times longer each peer takes",
        (*SIZE_COLUMNS, "Layer", "probgraph"),
    )
    if "sizes" in tables:
        print_header(title, *columns, *peers)
        for size in sizes:
            compare_iterations(size, device, peers)
    if "long" in tables:
        compiled = [name for name in peers if name != "torch loop"]
        print_header(title, *columns, *compiled)
        for size in LONG_SIZES:
            compare_iterations(size, device, compiled, n_layers=1)
    if "lags" in tables and "dynamax" in peers:
        compare_lags(sizes[0], lags=4)
    if "fits" in tables and "hmmlearn" in peers:
        print_header(f"A whole one-layer fit of {ITERATIONS} iterations", *SIZE_COLUMNS, "probgraph", "hmmlearn")
        for size in sizes:
            compare_whole_fit(size)


if __name__ == "__main__":
    main()
