"""A training epoch beside PyTorch Geometric Temporal's at equal size, and DIAN's time and memory.

python benchmarks/neural_speed.py [dian] [hub] [epochs]

The last needs: pip install torch_geometric && pip install --no-deps torch-geometric-temporal==0.56.2
"""

import importlib.util
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from everything import graph_of
from report import median_seconds, peak_megabytes, print_header, print_row

import probgraph as pg
from probgraph import neural

HIDDEN, ORDER, TRUNCATION, EPOCHS = 32, 2, 32, 4
PEERS = {
    "DCRNN": ("dcrnn", "DCRNN"),
    "GCRN-GRU": ("gconv_gru", "GConvGRU"),
    "GCRN-LSTM": ("gconv_lstm", "GConvLSTM"),
    "T-GCN": ("temporalgcn", "TGCN"),
}


def peer_layer(file: str, name: str, n_features: int) -> Any:
    """Loaded from its file, because importing the package needs torch_sparse."""
    package = Path(importlib.util.find_spec("torch_geometric_temporal").origin).parent
    spec = importlib.util.spec_from_file_location(file, package / "nn" / "recurrent" / f"{file}.py")
    module = sys.modules[file] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, name)(n_features, HIDDEN, *([] if name == "TGCN" else [ORDER]))


def peer_epoch_seconds(name: str, graph: pg.TemporalGraph) -> float:
    layer, head = peer_layer(*PEERS[name], graph.n_features), torch.nn.Linear(HIDDEN, 1)
    optimiser = torch.optim.Adam([*layer.parameters(), *head.parameters()], 0.01)
    x, y = (torch.tensor(array, dtype=torch.float32) for array in (graph.x, graph.targets()))
    snapshots = [graph.flat_edges.at(step) for step in range(len(graph))]
    edges = [torch.tensor(item.pairs) for item in snapshots]
    weights = [torch.ones(item.pairs.shape[1]) for item in snapshots]
    if name == "DCRNN":  # it takes the number of nodes from the edges, and divides by each degree
        edges = [torch.cat([pairs, torch.arange(graph.n_nodes).expand(2, -1)], 1).unique(dim=1) for pairs in edges]
        weights = [torch.ones(pairs.shape[1]) for pairs in edges]

    def epoch() -> None:
        state: list[torch.Tensor] = []
        for start in range(0, len(graph), TRUNCATION):
            loss, state = torch.zeros(()), [part.detach() for part in state]
            for step in range(start, min(start + TRUNCATION, len(graph))):
                result = layer(x[step], edges[step], weights[step], *state)
                state = list(result) if isinstance(result, tuple) else [result]
                loss = loss + (head(state[0]) - y[step]).square().mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()

    epoch()
    return median_seconds(epoch)


def our_epoch_seconds(name: str, graph: pg.TemporalGraph) -> float:
    """What a further epoch adds to `fit`. Validation is on one further step, so that it costs next to nothing."""

    def fit(max_epochs: int) -> float:
        model = neural.MODELS[name](hidden=HIDDEN, truncation=TRUNCATION, max_epochs=max_epochs, batch_size=10**6)
        model.set_params(device="cpu", verbose=False)
        return median_seconds(lambda: model.fit(graph, graph[:1]))

    return (fit(1 + EPOCHS) - fit(1)) / EPOCHS


def hub_megabytes(n_steps: int) -> float:
    spokes = np.stack([np.zeros(5000, int), np.arange(1, 5001)])
    graph = pg.TemporalGraph(np.random.default_rng(0).normal(size=(n_steps, 5001)), np.hstack([spokes, spokes[::-1]]))
    return peak_megabytes(lambda: neural.DIAN(max_epochs=1, device="cpu", verbose=False).fit(graph).predict(graph))[1]


def dian() -> None:
    """In CPU time, to set beside another version's. The large shape is cut as in everything.py."""
    graph, model = graph_of("large")[:93], neural.DIAN(max_epochs=1, device="cpu", verbose=False)
    model.fit(graph[:10])  # compilation
    print_header("CPU seconds of DIAN, on 1,068 nodes x 93 steps with 25 edges per node", "One epoch", "predict")
    print_row(*(f"{cpu_seconds(call, graph):.1f}" for call in (model.fit, model.predict)))


def cpu_seconds(call: Callable[[pg.TemporalGraph], object], graph: pg.TemporalGraph) -> float:
    start = time.process_time()
    call(graph)
    return time.process_time() - start


def hub() -> None:
    print_header("Peak resident memory of DIAN with a hub of 5,000 neighbours", "Steps", "MB")
    for n_steps in (50, 100, 200):
        print_row(n_steps, f"{hub_megabytes(n_steps):.0f}")


def epochs() -> None:
    print_header("One training epoch", "Data", "Model", "probgraph", "PyTorch Geometric Temporal", "Ratio")
    for data in ("chickenpox", "tennis"):
        graph = pg.datasets.load(data)
        graph = graph[: int(0.8 * len(graph))]
        for name in PEERS:
            ours, theirs = our_epoch_seconds(name, graph), peer_epoch_seconds(name, graph)
            print_row(data, name, f"{ours * 1e3:.0f} ms", f"{theirs * 1e3:.0f} ms", f"{theirs / ours:.1f}x")


if __name__ == "__main__":
    parts = {"dian": dian, "hub": hub, "epochs": epochs}
    for part in sys.argv[1:] or parts:
        parts[part]()
