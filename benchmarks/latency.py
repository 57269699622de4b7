"""Times that users wait for: streams, the automatic search, forecasts, and commands."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from report import median_seconds, print_header, print_row, seconds
from speed import simulate

import probgraph as pg
from probgraph.datasets import table_path


def command(folder: str, *arguments: object) -> float:
    line, environment = (
        [sys.executable, "-m", "probgraph", *map(str, arguments)],
        os.environ | {"NUMBA_CACHE_DIR": folder},
    )
    return seconds(lambda: subprocess.run(line, cwd=folder, env=environment, check=True, capture_output=True))


if __name__ == "__main__":
    print_header("Waiting times", "Job", "Time")
    graph = simulate(1000, 50, 1)
    for name, settings in [("default", {}), ("4 lags", {"lags": 4})]:
        model = pg.HMM4G(max_iter=5, verbose=False, **settings).fit(graph)
        stream = model.stream(graph)
        held, new = (median_seconds(lambda e=e, s=stream: s.update(graph.x[0], e)) * 1e3 for e in (None, graph.edges))
        print_row(
            f"A stream's step: 1,000 nodes, 25,000 edges, 3 layers, {name}",
            f"{held:.2f} ms; {new:.2f} ms with new edges",
        )
        print_row(
            f"A forecast of them: 12 steps, 200 paths, {name}",
            f"{median_seconds(lambda m=model: m.forecast(graph, 12)):.2f} s",
        )
    long = simulate(200, 2000, 1)
    drifting = pg.TemporalGraph(long.x + np.sin(np.arange(2000) / 4)[:, None, None] + long.x.cumsum(0) / 30, long.edges)
    print_row(
        "AutoHMM4G: 200 nodes x 2,000 steps", f"{seconds(lambda: pg.AutoHMM4G(verbose=False).fit(drifting)):.1f} s"
    )
    with tempfile.TemporaryDirectory() as folder:
        print_row(
            "probgraph demo", f"{command(folder, 'demo'):.1f} s with compilation, then {command(folder, 'demo'):.1f} s"
        )
        print_row("probgraph score --help", f"{command(folder, 'score', '--help'):.2f} s")
        files = [
            Path(table_path(f"hungary_chickenpox/hungary_{name}.csv")).resolve()
            for name in ("chickenpox", "county_edges")
        ]
        bare = median_seconds(lambda: subprocess.run([sys.executable, "-c", "import torch"], check=True))
        for name in ("embed", "score", "forecast"):
            # The best of three, since the first may compile.
            best = min(command(folder, name, files[0], "-e", files[1]) for _ in range(3))
            print_row(f"probgraph {name} on hungary_chickenpox", f"{best:.1f} s, {best / bare:.1f}x `import torch`")
        for name in ("chickenpox", "tennis"):
            for options in ("--models mean,linear,hmm4g --quick", "--models hmm4g-ridge"):
                print_row(
                    f"probgraph reproduce {name} {options}",
                    f"{command(folder, 'reproduce', name, *options.split()):.0f} s",
                )
