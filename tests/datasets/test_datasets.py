"""Readers on small made-up files, downloads from a local server, and real data where PROBGRAPH_DATA has it."""

import functools
import hashlib
import json
import os
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pooch
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge

import probgraph as pg
from probgraph.datasets import benchmarks as datasets
from probgraph.evaluation import ridge_readout

VISITS = [[1, 10], [2, 30], [6, 20]]
WIKIMATHS = {"edges": [[0, 1]], "weights": [3], "time_periods": 3} | {str(t): {"y": y} for t, y in enumerate(VISITS)}


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Serve a document as a data set from this machine, with an empty cache and no data folder."""
    (tmp_path / "server").mkdir()
    server = HTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "server"))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setattr(datasets, "_URL", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("PROBGRAPH_DATA", raising=False)

    def write(name, document):
        content, source = json.dumps(document).encode(), datasets._SOURCES[name]
        monkeypatch.setitem(
            datasets._SOURCES, name, source._replace(checksum=f"sha256:{hashlib.sha256(content).hexdigest()}")
        )
        (tmp_path / "server" / source.file).write_bytes(content)
        return tmp_path / "server" / source.file

    yield write
    server.shutdown()
    server.server_close()


def test_wikimaths_downloads_once_and_is_standardised_per_page(publish):
    served = publish("wikimaths", WIKIMATHS)
    datasets.load("wikimaths")
    served.unlink()
    graph = datasets.load("wikimaths")
    expected = np.array([[-2, -10], [-1, 10], [3, 0]]) / np.sqrt([14 / 3, 200 / 3])
    assert_allclose(graph.x[..., 0], expected[:2])
    assert_allclose(graph.targets()[..., 0], expected[1:])
    assert (graph.edges.tolist(), graph.weights.tolist()) == ([[0], [1]], [3])


@pytest.mark.parametrize("name", ["tennis", "tennis_uo17"])
def test_tennis_features_and_targets(publish, name):
    steps = {
        "0": {"edges": [[1, 0]], "weights": [2], "y": [0, 1], "X": [[0, 0.0], [2, 0.35]]},
        "1": {"edges": [], "weights": [], "y": [3, 7], "X": [[500, 1.0], [1, 0.0]]},
    }
    publish(name, steps | {"time_periods": 2, "node_ids": {"b": 1, "a": 0}})
    graph = datasets.load(name)
    assert_array_equal(graph.x.nonzero()[2].reshape(2, 2, 2), [[[0, 5], [2, 8]], [[4, 15], [1, 5]]])
    assert_allclose(graph.targets()[..., 0], np.log([[4, 8], [4, 8]]))
    assert graph.nodes.tolist() == ["a", "b"]
    assert [pairs.tolist() for pairs in graph.edges] == [[[1], [0]], [[], []]]


def test_a_failed_download_says_where_to_put_the_file(publish, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"chickenpox\.json.*cache or in the folder that PROBGRAPH_DATA"):
        datasets.load("chickenpox")
    assert not list((tmp_path / "cache").iterdir())


def test_a_wrong_file_is_refused_and_not_cached(publish, tmp_path, monkeypatch):
    publish("wikimaths", WIKIMATHS).write_text("{}")
    with pytest.raises(ValueError, match="The download does not have the checksum"):
        datasets.load("wikimaths")
    assert not list((tmp_path / "cache").iterdir())
    monkeypatch.setenv("PROBGRAPH_DATA", str(tmp_path / "server"))
    with pytest.raises(ValueError, match=r"mathematics\.json does not have the checksum"):
        datasets.load("wikimaths")


def test_git_blob_checksums():
    # From `echo hello | git hash-object --stdin`.
    source = datasets._SOURCES["wikimaths"]._replace(checksum="git-blob:ce013625030ba8dba906f756967f9e9ca394464a")
    assert source.matches(b"hello\n")
    assert not source.matches(b"hello")


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match="'chickenpox', 'pedalme'"):
        datasets.load("measles")


def test_ridge_readout_equals_scikit_learn():
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(30, 300, 6)) + 2
    targets = embeddings @ rng.normal(size=(6, 2)) * 0.02 + rng.normal(size=(30, 300, 2))
    targets[:, 0], targets[25:] = np.nan, np.inf
    readout = ridge_readout(embeddings, targets, 20, 25)
    peer = Ridge(readout.penalties).fit(embeddings[:20, 1:].reshape(-1, 6), targets[:20, 1:].reshape(-1, 2))
    expected = peer.predict(embeddings[20:25, 1:].reshape(-1, 6)).reshape(5, 299, 2)
    assert_allclose(readout.predict(embeddings[20:25, 1:]), expected)
    assert_allclose(readout.validation_errors, np.mean((expected - targets[20:25, 1:]) ** 2, (0, 1)))


@pytest.mark.parametrize(
    ("name", "shape", "baselines", "bound"),
    [
        ("chickenpox", (520, 20, 1), [1.117, 0.952], 0.91),
        ("tennis", (120, 1000, 16), [0.481, 0.356], 0.31),
        ("pedalme", (34, 15, 1), [1.484, 1.499], 1.50),
    ],
)
def test_real_data_gives_the_papers_baselines_and_embeddings_meet_their_bounds(name, shape, baselines, bound):
    if not (Path(os.environ.get("PROBGRAPH_DATA", "")) / datasets._SOURCES[name].file).is_file():
        pytest.skip("not in PROBGRAPH_DATA")
    graph = datasets.load(name)
    assert graph.x.shape == shape
    validation, test = int(0.8 * len(graph)), int(0.9 * len(graph))
    y, (result,) = graph.targets(), pg.evaluation.reproduce(name, ["mean", "linear"])
    assert result.table.loc[["Mean", "Linear"], "mse"].round(3).tolist() == baselines
    errors = []
    for seed in range(5):
        embeddings = pg.HMM4G(random_state=seed).fit(graph[:validation]).transform(graph)
        errors.append((ridge_readout(embeddings, y, validation, test).predict(embeddings[test:]) - y[test:]) ** 2)
    assert np.mean(errors) <= bound
