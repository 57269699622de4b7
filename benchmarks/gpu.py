"""Check every public call on a GPU against the CPU, and print the GPU's speed tables. It needs no data files.

python benchmarks/gpu.py               # on a card; Pyro and dynamax are used if they are installed
python benchmarks/gpu.py --simulate    # with no card, at tiny sizes: only the checks and the counts mean anything
"""

import argparse
import os
import sys
import tempfile
import traceback
from contextlib import nullcontext
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch
from report import print_header, print_row, seconds
from speed import SIZE_COLUMNS, SIZES, compare_iterations, simulate

import probgraph as pg
from probgraph.kernels.placement import choose_device

sys.path.append(str(Path(__file__).parents[1]))
from tests.kernels.launch_counts import of_a_streams_step, of_an_iteration
from tests.kernels.public_calls import cases, check_against_cpu
from tests.kernels.simulated_gpu import simulated_gpu

TOLERANCE = 2e-3
NODES = 500, 2_000, 8_000, 32_000  # around the size from which "auto" takes a GPU
STEPS = 250


def check_everything(n_steps: int, n_nodes: int) -> list[str]:
    """The names of the cases that failed."""
    chosen = cases(n_steps, n_nodes, 3)
    if not find_spec("pyro"):
        chosen = {name: case for name, case in chosen.items() if "variational" not in name}
    # The kernels are compiled for 16, 32 and 64 states, and for three forms of evidence.
    for n_states in (20, 40):
        larger = cases(n_steps, n_nodes, n_states)
        chosen |= {f"{name}, {n_states} states": larger[name] for name in ("gaussian", "poisson", "full_gaussian")}

    print_header("Every public call beside the CPU", "Model", "Calls that agree")
    failed = []
    for name, case in chosen.items():
        skipped = ["state_usage"] if name.endswith("states") else []  # it would refit once for each state
        with tempfile.TemporaryDirectory() as folder:
            try:
                print_row(name, check_against_cpu(*case(), Path(folder), TOLERANCE, skipped=skipped))
            except Exception:  # time on a card is dear, so one run reports every fault
                traceback.print_exc()
                failed.append(name)
    return failed


def compare_devices(n_nodes: int, n_steps: int) -> None:
    graph, cells = simulate(n_nodes, n_steps, 1), []
    for lags in (0, 4):
        models = [
            pg.HMM4G(n_layers=2, max_iter=10, tol=0, lags=lags, device=name, verbose=False) for name in ("cpu", "cuda")
        ]
        for method in ("fit", "score"):
            # The better of two, since the first may compile.
            on_cpu, on_gpu = (
                min(seconds(partial(getattr(model, method), graph)) for _ in range(2)) for model in models
            )
            cells.append(f"{on_cpu / on_gpu:.1f}x")
    print_row(f"{n_nodes} x {n_steps}", choose_device("auto", torch.float32, [graph.x.shape]).type, *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--simulate", action="store_true")
    is_simulated = parser.parse_args().simulate
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # JAX shares the card with torch
    torch.backends.cudnn.allow_tf32 = False  # or a network's check would measure its rounding

    with simulated_gpu() if is_simulated else nullcontext():
        try:
            start = seconds(partial(choose_device, "cuda", torch.float32))
        except ValueError as error:
            sys.exit(str(error))
        print(f"On {torch.cuda.get_device_name()}, beside {torch.get_num_threads()} CPU threads.")
        print(f"Starting it and passing its trial took {start:.1f} s.")
        failed = check_everything(*(8, 4) if is_simulated else (40, 70))

        title = "The CPU's time over the GPU's, with 2 layers of 10 iterations"
        print_header(title, "Nodes x steps", '"auto" takes', "fit", "score", "fit with 4 lags", "score with 4 lags")
        for n_nodes, n_steps in [(40, 20)] if is_simulated else [(n_nodes, STEPS) for n_nodes in NODES]:
            compare_devices(n_nodes, n_steps)

        peers = ["torch loop", "dynamax"] if not is_simulated and jax_has_a_gpu() else ["torch loop"]
        print_header(
            "One EM iteration, and how many times longer each peer takes", *SIZE_COLUMNS, "Layer", "probgraph", *peers
        )
        for size in [(40, 20, 3, 1)] if is_simulated else SIZES["cuda"]:
            compare_iterations(size, "cuda", peers)

    if is_simulated:
        print_header("What a GPU is asked to do, for 64 nodes", "Job", "Launches", "Host waits")
        for name, count in [("An EM iteration", of_an_iteration), ("A stream's step, 3 layers", of_a_streams_step)]:
            for lags in (0, 4):
                print_row(f"{name} with {lags} lags" if lags else name, *(tally.total() for tally in count(lags)))
    sys.exit(f"These differ from the CPU, or failed: {', '.join(failed)}" if failed else 0)


def jax_has_a_gpu() -> bool:
    if not find_spec("dynamax"):
        return False
    import jax

    return jax.default_backend() == "gpu"


if __name__ == "__main__":
    main()
