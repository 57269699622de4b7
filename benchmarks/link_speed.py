"""Time LinkHMM4G beside node2vec on DBLP, and on a large simulated list of events.

python benchmarks/link_speed.py node2vec [PYTHON]    # PYTHON has pecanpy, which needs an older NumPy
python benchmarks/link_speed.py large [NODES]        # 50 events a node over 100 steps; also at a tenth of the nodes
"""

import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from events import load
from links import accuracy
from report import print_header, print_row

import probgraph as pg

N_STEPS, EVENTS_PER_NODE = 100, 50

# Its defaults: 128 dimensions, and 10 walks of 80 nodes from each node. Reading the graph and compiling are not timed.
NODE2VEC = """
import os, sys, time, numpy
from pecanpy import pecanpy
model = pecanpy.FirstOrderUnweighted(workers=os.cpu_count(), random_state=0)
model.read_edg(sys.argv[1], weighted=False, directed=False)
model.embed(num_walks=1, walk_length=2)
began = time.perf_counter()
vectors = model.embed()
numpy.savez(sys.argv[2], vectors=vectors, nodes=numpy.array(model.nodes, int), seconds=time.perf_counter() - began)
"""


def beside_node2vec(python: str = sys.executable) -> None:
    graph = load("dblp_coauthors")
    pg.LinkHMM4G().fit_transform(graph[:2], pool="mean")  # to compile
    began = time.perf_counter()
    ours = pg.LinkHMM4G().fit_transform(graph, pool="mean")
    seconds = time.perf_counter() - began
    with tempfile.TemporaryDirectory() as folder:
        edges, result = Path(folder, "edges.edg"), Path(folder, "result.npz")
        np.savetxt(edges, np.unique(graph.flat_edges.pairs, axis=1).T, "%d", "\t")
        subprocess.run([python, "-c", NODE2VEC, edges, result], check=True)
        peer = dict(np.load(result))
    theirs = np.zeros((graph.n_nodes, peer["vectors"].shape[1]))
    theirs[peer["nodes"]] = peer["vectors"]
    print_header("Fitting and embedding dblp_coauthors", "Model", "Seconds", "Accuracy")
    print_row("LinkHMM4G", f"{seconds:.1f}", f"{accuracy(ours, graph, 0):.3f}")
    print_row(
        "node2vec", f"{peer['seconds']:.1f} ({peer['seconds'] / seconds:.1f}x)", f"{accuracy(theirs, graph, 0):.3f}"
    )


def write_events(path: Path, n_nodes: int) -> None:
    """Half the events go to a few nearby nodes and half to anyone, and a quarter of all nodes write to one hub."""
    rng, n_events = np.random.default_rng(0), EVENTS_PER_NODE * n_nodes
    source = rng.integers(n_nodes, size=n_events)
    nearby = (source + rng.geometric(0.1, n_events)) % n_nodes
    target = np.where(rng.random(n_events) < 0.5, nearby, rng.integers(n_nodes, size=n_events))
    source[: n_nodes // 4], target[: n_nodes // 4] = np.arange(1, n_nodes // 4 + 1), 0
    events = pd.DataFrame({"source": source, "target": target, "step": rng.integers(N_STEPS, size=n_events)})
    duckdb.from_df(events).write_csv(str(path))


def whole_job(path: Path, directed: bool) -> list[float]:
    """The seconds of each stage, then the process's peak in GB."""
    pg.LinkHMM4G().fit_transform(pg.datasets.simulate_contacts(), pool="mean")  # to compile
    marks = [time.perf_counter()]
    graph = pg.read(edges=path, directed=directed)
    marks.append(time.perf_counter())
    model = pg.LinkHMM4G().fit(graph)
    marks.append(time.perf_counter())
    model.score(graph)
    marks.append(time.perf_counter())
    model.transform(graph, pool="mean")
    marks.append(time.perf_counter())
    return [*np.diff(marks), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9]


def large(nodes: str = "200000") -> None:
    print_header(
        "Seconds for a whole job", "Nodes", "Events", "Edges", "Read", "Fit", "Score", "Pool", "All", "Peak GB"
    )
    processes = multiprocessing.get_context("spawn")
    for n_nodes in (int(nodes) // 10, int(nodes)):
        with tempfile.TemporaryDirectory() as folder, processes.Pool(1, maxtasksperchild=1) as pool:
            pool.apply(write_events, (path := Path(folder, "events.csv"), n_nodes))
            for directed in (True, False):
                *stages, peak = pool.apply(whole_job, (path, directed))
                sizes = f"{n_nodes:,}", f"{EVENTS_PER_NODE * n_nodes:,}", "directed" if directed else "undirected"
                print_row(*sizes, *(f"{value:.1f}" for value in (*stages, sum(stages), peak)))


if __name__ == "__main__":
    {"node2vec": beside_node2vec, "large": large}[sys.argv[1]](*sys.argv[2:])
