import json
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from numpy.testing import assert_allclose, assert_array_equal

import probgraph as pg
from probgraph.io import format as storage
from tests.oracles.models import random_graph, replaced


@pytest.fixture
def path(tmp_path):
    pg.HMM4G(3, 2).fit(random_graph()).save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"emission": "categorical", "context": "concurrent"},
        {"dtype": "float64", "embedding": "unigram", "use_weights": False},
    ],
)
def test_round_trip(tmp_path, settings):
    graph = replaced(random_graph(categories=3), features=["=a", "é"])
    model = pg.HMM4G(np.int64(3), 2, **settings).fit(graph)
    model.save(tmp_path / "model")
    loaded = pg.load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    assert (loaded.history_, loaded.stop_reasons_) == (model.history_, model.stop_reasons_)
    assert loaded.features_.tolist() == ["=a", "é"]
    assert_array_equal(loaded.transform(graph), model.transform(graph))


def test_labels_may_exceed_what_a_safetensors_header_holds(tmp_path):
    graph = replaced(random_graph(), nodes=[letter * 15_000_000 + "é" for letter in "abcdefg"])
    model = pg.HMM4G(2, 1, max_iter=1, scale="node").fit(graph)
    model.save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size > 100e6
    assert pg.load(tmp_path / "model").score(graph) == model.score(graph)


def test_a_truncated_file_is_refused(path):
    content = path.read_bytes()
    for length in (0, 4, 100, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match="truncated"):
            pg.load(path)


def test_a_changed_byte_is_noticed(path):
    content = bytearray(path.read_bytes())
    content[-5] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        pg.load(path)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_text("time,node,value\n1,a,2\n"),
        lambda path: torch.save({"weights": torch.ones(2)}, path),
        lambda path: safetensors.numpy.save_file({"weights": np.ones(2)}, path),
    ],
)
def test_a_foreign_file_is_refused(path, write):
    write(path)
    with pytest.raises(ValueError, match="not a probgraph model"):
        pg.load(path)


def test_a_later_format_is_refused(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", 99)
        storage.write_saved(path, storage.Saved("HMM4G", {}, {}))
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        pg.load(path)


def test_tensors_of_the_wrong_shape_never_reach_a_kernel(path):
    saved = storage.read_saved(path)
    saved.tensors["layers.1.transition"] = saved.tensors["layers.1.transition"][:2]
    storage.write_saved(path, saved)
    with pytest.raises(ValueError, match="do not fit"):
        pg.load(path).score(random_graph())


def test_a_failed_save_leaves_the_earlier_file_whole(path, monkeypatch):
    def fail(descriptor):
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        pg.HMM4G(2, 1).fit(random_graph()).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


SAVED = Path(__file__).parents[1] / "saved"


@pytest.mark.parametrize(
    "file", sorted(set(SAVED.glob("*.safetensors")) - set(SAVED.glob("*-link*"))), ids=lambda file: file.stem
)
def test_files_of_every_release_open_and_give_what_they_gave(file):
    record = json.loads((SAVED / "expected.json").read_bytes())
    graph = pg.TemporalGraph(record["x"], record["edges"], nodes=["a", "b", "c"])
    opened = pg.load(file, "cpu")
    result = opened.update(graph.x[-1]).embedding if isinstance(opened, pg.Stream) else opened.predict(graph)[-1]
    assert_allclose(result, record[file.stem], rtol=1e-4, atol=1e-5)


def test_link_files_of_every_release_open_and_give_what_they_gave():
    record = json.loads((SAVED / "expected-links.json").read_bytes())
    model, stream = (pg.load(SAVED / f"v2-{name}.safetensors", "cpu") for name in ("links", "link-stream"))
    graph = pg.TemporalGraph(edges=record["edges"], nodes=stream.nodes)
    assert_allclose(model.score_samples(graph), record["scores"], rtol=1e-4)
    for resumed in (stream, model.stream(graph)):
        update = resumed.update(graph.edges[0])
        assert update.log_likelihood == pytest.approx(record["next_score"], rel=1e-4)
        assert_allclose(update.embedding[0], record["next_embedding"], atol=1e-4)
