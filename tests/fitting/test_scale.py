"""Data in blocks, checkpoints, and several processes."""

import errno
import os
import socket
import subprocess
import sys
import textwrap

import duckdb
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgraph as pg
from probgraph.data.export import write_result
from probgraph.fitting import spill as spilling
from probgraph.io import checkpoints
from probgraph.models import hmm4g
from probgraph.preprocessing import subsample
from tests.oracles.models import FAMILIES, family_graph, random_graph

TINY = 1e-4  # gigabytes: a few hundred node-steps
SETTINGS = {"n_states": 3, "max_iter": 4, "tol": 0, "device": "cpu"}


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_blocks_give_the_same_fit_and_results(family, timed):
    graphs = [family_graph(family, 13, 75, timed=timed), family_graph(family, 3, 4, seed=1)]
    settings = SETTINGS | FAMILIES[family] | {"dtype": "float64", "memory": [0.5]}
    whole, blocked = (pg.HMM4G(**settings, max_gigabytes=size).fit(graphs) for size in (None, TINY))
    assert len(list(blocked.iter_transform(graphs[0]))) > 2
    assert_allclose(blocked.history_, whole.history_, rtol=1e-9)

    def results(model):
        yield from (*model.transform(graphs), *model.predict(graphs), model.filter(graphs[0]))
        yield from (model.transform(graphs[0], pool) for pool in ("mean", "last"))
        yield from (model.score(graphs, 5), model.score(graphs, -2), model.score_samples(graphs[0]), model.bic(graphs))
        yield model.forecast(graphs[0], 1).mean
        yield model.stream(graphs[0]).update(graphs[0].x[0]).embedding
        yield np.concatenate([rows for _, rows in model.iter_transform(graphs[0])])

    for first, second in zip(results(blocked), results(whole), strict=True):
        assert_allclose(first, second, atol=1e-7)


def test_memory_mapped_input_streams_through_either_kernel(device, tmp_path, monkeypatch):
    monkeypatch.setattr(subsample, "_EXACT_ROWS", 10)
    monkeypatch.setattr(subsample, "_BAND_BITS", 50)
    source = random_graph(4, 70, timed=False, ragged=False)
    np.save(tmp_path / "x.npy", source.x)
    graph = pg.TemporalGraph(np.load(tmp_path / "x.npy", mmap_mode="r"), source.edges)
    settings = {"n_states": 2, "n_layers": 2, "max_iter": 2, "context": "concurrent", "device": device}
    assert_allclose(*(pg.HMM4G(**settings, max_gigabytes=size).fit(graph).history_ for size in (None, TINY / 5)), 1e-5)


@pytest.mark.parametrize("suffix", ["npy", "NPZ", "parquet"])
def test_embeddings_are_written_in_chunks(suffix, tmp_path):
    graph, path = random_graph(13, 75), tmp_path / f"e.{suffix}"
    model = pg.HMM4G(**SETTINGS, max_gigabytes=TINY).fit(graph)
    write_result(path, "embedding", model.iter_transform(graph), [graph])
    read = {"npy": np.load, "NPZ": lambda path: np.load(path)["embedding"]}.get(suffix)
    rows = read(path) if read else duckdb.read_parquet(str(path)).df().to_numpy()[:, 2:].reshape(13, 75, -1)
    assert_array_equal(rows, model.transform(graph))


def test_what_cannot_fit_is_refused_at_once():
    model, huge = pg.HMM4G(max_iter=1).fit(random_graph(n_features=1)), random_graph(2, 2, 1, timed=False)
    huge.x, huge.present = np.broadcast_to(0.0, (10**5, 10**6, 1)), np.broadcast_to(True, (10**5, 10**6))
    for call, route in [
        (model.transform, "132,000.0 GB.*iter_transform"),
        (model.smooth, "slice"),
        (pg.VariationalHMM4G().fit, "blocks"),
    ]:
        with pytest.raises(MemoryError, match=route):
            call(huge)


def test_a_full_disk_is_named(monkeypatch, tmp_path):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    model = pg.HMM4G(**SETTINGS).fit(random_graph())
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"Cannot write .*model: No space left"):
        model.save(tmp_path / "model")
    if os.path.exists("/dev/full"):  # noqa: PTH110
        monkeypatch.setattr(spilling.tempfile, "TemporaryFile", lambda: open("/dev/full", "r+b"))  # noqa: PTH123, SIM115
        with pytest.raises(OSError, match=r"Cannot spill .*No space left.*TMPDIR"):
            model.set_params(max_gigabytes=TINY).fit(random_graph(13, 75))


@pytest.mark.parametrize("stop_at", [2, 4, 6])
@pytest.mark.parametrize(
    "model", [pg.HMM4G(lags=1), pg.VariationalHMM4G(n_steps=2, n_draws=2)], ids=["em", "variational"]
)
def test_an_interrupted_fit_resumes_to_the_same_result(model, stop_at, tmp_path, monkeypatch):
    graph, path, calls = random_graph(), tmp_path / "checkpoint", []
    expected = model.set_params(**SETTINGS).fit(graph).transform(graph), model.history_
    expectations = hmm4g.LayerData.expectations

    def counted(data, layer):
        calls.append(layer.depth)
        if len(calls) == stop_at + 1:
            raise KeyboardInterrupt
        return expectations(data, layer)

    monkeypatch.setattr(checkpoints, "_SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(hmm4g.LayerData, "expectations", counted)
    with pytest.raises(KeyboardInterrupt):
        model.fit(graph, checkpoint=path)
    assert_array_equal(model.fit(graph, checkpoint=path).transform(graph), expected[0])
    assert model.history_ == expected[1]
    assert len(calls) <= 3 * (4 + hasattr(model, "n_draws")) + 2
    with pytest.raises(ValueError, match="not a checkpoint of these"):
        model.fit(random_graph(seed=1), checkpoint=path)


def start(code, folder, **environment):
    prelude = f"import sys; sys.path[:] = {sys.path}\nfrom tests.fitting.test_scale import *\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(code)]
    return subprocess.Popen(command, cwd=folder, env=os.environ | environment, stderr=subprocess.PIPE, text=True)


def test_a_process_killed_while_saving_leaves_the_earlier_file(tmp_path):
    graph = random_graph()
    (model := pg.HMM4G(**SETTINGS).fit(graph)).save(tmp_path / "model")
    code = "os.fsync = lambda file: (os.ftruncate(file, 99), os.kill(os.getpid(), 9))\n"
    code += "pg.HMM4G(2, 1).fit(random_graph()).save('model')"
    with start(code, tmp_path) as process:
        assert process.wait() == -9
    assert pg.load(tmp_path / "model").score(graph) == model.score(graph)


def on_ranks(code, n_ranks, folder):
    """Each process's exit status and standard error, with the environment that torchrun would give it."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": str(n_ranks)}
    shared |= {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    processes = [start(code, folder, RANK=str(rank), OMP_NUM_THREADS="1", **shared) for rank in range(n_ranks)]
    return [(process.communicate(timeout=200)[1], process.returncode)[::-1] for process in processes]


def cases():
    for index, family in enumerate(FAMILIES):
        for size in (None, TINY):
            graph = family_graph(family, 9, 90, timed=index % 3 > 0)
            yield f"{family}-{size}", graph, pg.HMM4G(**SETTINGS, **FAMILIES[family], max_gigabytes=size)


@pytest.mark.parametrize("sizes", [[70, 20], [1, 55, 34]])
def test_ranks_give_the_single_process_model(sizes, tmp_path):
    code = f"""
    for name, graph, model in cases():
        part = pg.distributed.shard(graph, {sizes})
        model.fit(part).save(f"{{name}}-{{part.ranks.rank}}")
        np.savez(f"{{name}}-{{part.ranks.rank}}.npz", rows=model.transform(part), score=model.score(part, 3))
    """
    for status, errors in on_ranks(code, len(sizes), tmp_path):
        assert status == 0, errors
    for name, graph, model in cases():
        model.set_params(max_gigabytes=None).fit(graph)
        parts = [np.load(tmp_path / f"{name}-{rank}.npz") for rank in range(len(sizes))]
        assert_allclose(np.concatenate([part["rows"] for part in parts], 1), model.transform(graph), atol=1e-4)
        assert_allclose([part["score"] for part in parts], model.score(graph, 3), atol=1e-5)
        assert_allclose(pg.load(tmp_path / f"{name}-1").transition_[2], model.transition_[2], atol=1e-4)


def test_a_killed_rank_ends_the_job_and_the_command_resumes(tmp_path):
    graph = random_graph(9, 90, timed=False, ragged=False)
    np.save(tmp_path / "x.npy", graph.x)
    np.save(tmp_path / "e.npy", graph.edges)
    code = """
    from probgraph import cli
    note = checkpoints.Checkpoint.note
    def dying(self, fitted):
        if os.environ["RANK"] == "1" and fitted.layer.depth == {}:
            os.kill(os.getpid(), 9)
        assert {} or fitted.layer.depth, "layer 0 was fitted again"
        note(self, fitted)
    checkpoints.Checkpoint.note = dying
    sys.argv[1:] = "fit x.npy -e e.npy --states 3 --max-iter 4 --checkpoint c --device cpu".split()
    cli.main()
    """
    (status, message), killed = on_ranks(code.format(1, True), 2, tmp_path)
    assert killed[0] == -9
    assert status != 0
    assert "\nError: Rank 0 lost contact" in message
    assert "Traceback" not in message
    assert [status for status, _ in on_ranks(code.format(-1, False), 2, tmp_path)] == [0, 0]
    expected = pg.HMM4G(3, max_iter=4).fit(pg.TemporalGraph(graph.x, graph.edges))
    assert_allclose(pg.load(tmp_path / "model.safetensors").transition_[2], expected.transition_[2], atol=1e-4)
