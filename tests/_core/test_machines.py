"""Ordinary machines that are not a developer's: nowhere to write, and processes that fork."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import probgraph as pg

PROGRAM = """
import multiprocessing, torch, probgraph as pg

def score(_):
    return pg.HMM4G(2, 2, max_iter=2, device="cpu").fit(graph).score(graph)

torch.set_num_threads(2)
graph = pg.datasets.simulate_outbreak(400, 100)  # large enough for torch to start its threads
print(pg.__file__, score(0), sep="\\n", flush=True)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(*pool.map_async(score, range(2)).get(timeout=60), sep="\\n")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_read_only_install_with_no_home_fits_and_so_does_a_pool_forked_afterwards(tmp_path):
    # Permissions do not bind root, so a file stands wherever a folder would have to be made.
    package, home = tmp_path / "probgraph", tmp_path / "home"
    shutil.copytree(Path(pg.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for blocked in [home, *(path.with_name("__pycache__") for path in package.rglob("__init__.py"))]:
        blocked.touch()
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "OMP_WAIT_POLICY": "passive", "NUMBA_OPT": "0"}

    run = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, env=environment, capture_output=True, text=True)

    assert run.returncode == 0, run.stderr
    imported, parent, *children = run.stdout.splitlines()
    assert Path(imported).parent == package
    graph = pg.datasets.simulate_outbreak(400, 100)
    expected = pg.HMM4G(2, 2, max_iter=2, device="cpu").fit(graph).score(graph)
    assert list(map(float, [parent, *children])) == pytest.approx([expected] * 3, abs=1e-5)
