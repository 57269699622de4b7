"""Large graphs: a million nodes, growth with size and into blocks, and two ranks beside one.

python benchmarks/scale.py [million] [growth] [blocks] [ranks]
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from report import median_seconds, peak_megabytes, print_header, print_row, seconds

import probgraph as pg


def mapped_graph(folder: str, n_nodes: int, n_steps: int, n_edges: int) -> pg.TemporalGraph:
    """Noisy sticky regimes in a file, on random edges: the worst case for the cache and for a shard's boundary."""
    path, rng = Path(folder) / f"{n_nodes}-{n_steps}.npy", np.random.default_rng(0)
    if not path.exists():
        x, regimes = (
            np.lib.format.open_memmap(path, "w+", np.float32, (n_steps, n_nodes)),
            rng.integers(6, size=n_nodes),
        )
        for row in x:
            regimes = (regimes + (rng.random(n_nodes) < 0.1)) % 6
            row[:] = regimes + 0.5 * rng.standard_normal(n_nodes, np.float32)
    return pg.TemporalGraph(np.load(path, "r"), np.random.default_rng(1).integers(n_nodes, size=(2, n_edges)))


def model() -> pg.HMM4G:
    return pg.HMM4G(10, 3, max_iter=10, tol=0, device="cpu", verbose=False)


def million(folder: str) -> None:
    graph, times = mapped_graph(folder, 10**6, 100, 10**7), []
    peak = peak_megabytes(lambda: times.append(seconds(lambda: model().fit(graph))))[1]
    print_header("1,000,000 nodes x 100 steps, 10,000,000 edges, 3 layers of 10 iterations", "Fit", "Peak resident")
    print_row(f"{times[0]:.0f} s", f"{peak / 1024:.1f} GB")


def costs(folder: str, size: tuple[int, int, int]) -> list[tuple[float, float]]:
    graph = mapped_graph(folder, *size)
    fitted = model().fit(mapped_graph(folder, 100, 10, 100))
    calls = [
        lambda: model().fit(graph),
        lambda: fitted.transform(graph),
        lambda: fitted.score(graph),
        lambda: fitted.forecast(graph, 4, n_samples=20),
    ]
    memory = [peak_megabytes(call) for call in calls]
    return [(median_seconds(call), peak - before) for call, (before, peak) in zip(calls, memory, strict=True)]


def growth(folder: str) -> None:
    base = 5000, 100, 50_000
    sizes = {"nodes": (50_000, 100, 500_000), "steps": (5000, 1000, 50_000), "edges": (5000, 100, 500_000)}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        small = pool.submit(costs, folder, base).result()
        print_header(
            "Time / added memory, over that at 5,000 nodes x 100 steps",
            "Ten times the",
            "fit",
            "transform",
            "score",
            "forecast",
        )
        for name, size in sizes.items():
            ratios = np.divide(pool.submit(costs, folder, size).result(), small)
            print_row(name, *(f"{time:.1f}x / {memory:.1f}x" for time, memory in ratios))


def blocks(folder: str) -> None:
    """The smaller graph is fitted in memory, and the larger in blocks on disk."""
    fit = model().set_params(n_layers=2, max_iter=4).fit
    fit(mapped_graph(folder, 100, 10, 100))
    small, large = (median_seconds(partial(fit, mapped_graph(folder, n, 100, 6 * n))) for n in (15_000, 150_000))
    print_header("100 steps, 6 edges a node, 2 layers of 4 iterations", "15,000 nodes", "150,000", "Ratio")
    print_row(f"{small:.2f} s", f"{large:.2f} s", f"{large / small:.1f}x")


def one_rank(folder: str) -> None:
    torch.set_num_threads(1)
    model().fit(mapped_graph(folder, 100, 10, 100))
    scattered = mapped_graph(folder, 50_000, 100, 500_000)
    senders, receivers = scattered.edges
    nearby = pg.TemporalGraph(
        scattered.x, np.stack([(receivers + senders % 1001 - 500) % scattered.n_nodes, receivers])
    )
    for graph in (nearby, scattered):
        part = pg.distributed.shard(graph) if int(os.environ["WORLD_SIZE"]) > 1 else graph
        elapsed = min(seconds(partial(model().set_params(max_iter=20).fit, part)) for _ in range(2))
        if part.ranks.rank == 0:
            print(elapsed)


def ranks(folder: str) -> None:
    for size in ((100, 10, 100), (50_000, 100, 500_000)):
        mapped_graph(folder, *size)
    launch = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--nproc-per-node"]
    outputs = (subprocess.check_output([*launch, n, __file__, folder], stderr=subprocess.DEVNULL) for n in "12")
    print_header("50,000 nodes x 100 steps, 3 layers of 20 iterations", "Edges", "One rank", "Two", "Ratio")
    times = (map(float, output.split()) for output in outputs)
    for name, one, two in zip(("Within 500 node numbers", "At random"), *times, strict=True):
        print_row(name, f"{one:.1f} s", f"{two:.1f} s", f"{one / two:.2f}x")


if __name__ == "__main__":
    if "RANK" in os.environ:
        one_rank(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            for part in (million, growth, blocks, ranks):
                if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                    part(scratch)
