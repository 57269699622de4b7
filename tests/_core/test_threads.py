import threading

import numpy as np
import pytest
import torch
from scipy.stats import norm
from threadpoolctl import threadpool_info, threadpool_limits

import probgraph as pg
from probgraph._core import tensors
from probgraph._core.threads import map_in_threads, n_threads, own_threads_only


def blas_threads():
    """NumPy's only: another library's BLAS may be loaded after ours has looked for them."""
    return {library["num_threads"] for library in threadpool_info() if "numpy" in library["filepath"]}


@pytest.fixture(autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    with threadpool_limits(2, "blas"):
        yield
    torch.set_num_threads(before)


def test_libraries_get_their_threads_back_after_an_error():
    before, inside = blas_threads(), []

    @own_threads_only()
    def fail():
        with own_threads_only():
            inside.append((n_threads(), torch.get_num_threads()))
        inside.append(blas_threads() - {1})
        raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert inside == [(2, 1), set()]
    assert (torch.get_num_threads(), blas_threads()) == (2, before)


def test_blas_gets_its_threads_back_when_the_first_to_enter_leaves_first():
    before, entered, may_leave = blas_threads(), threading.Event(), threading.Event()

    def stay():
        with own_threads_only():
            entered.set()
            may_leave.wait(30)

    with own_threads_only():
        (other := threading.Thread(target=stay)).start()
        assert entered.wait(30)
    may_leave.set()
    other.join()
    assert blas_threads() == before


def test_items_run_side_by_side_with_one_thread_each():
    both = threading.Barrier(2, timeout=30)

    def meet(item):
        both.wait()
        return item, n_threads(), torch.get_num_threads()

    assert map_in_threads(meet, "abcd", 2) == [(item, 1, 1) for item in "abcd"]
    assert map_in_threads(lambda _: n_threads(), "ab", 1) == [2, 2]


@pytest.mark.parametrize("settings", [{}, {"emission": "poisson"}, {"emission": "counts", "lags": 2}])
def test_paths_in_blocks_do_not_depend_on_the_threads(monkeypatch, settings):
    graph = pg.TemporalGraph(np.random.default_rng(0).poisson(5, (40, 8)), [[0, 1, 2], [1, 2, 3]])
    model = pg.HMM4G(3, 2, max_iter=3, verbose=False, **settings).fit(graph)
    monkeypatch.setattr(tensors, "_CPU_BLOCK", 400)
    in_threads = model.forecast(graph, 3, n_samples=100).samples
    torch.set_num_threads(1)
    np.testing.assert_array_equal(model.forecast(graph, 3, n_samples=100).samples, in_threads)
    assert not np.array_equal(in_threads[:25], in_threads[25:50])


def test_paths_are_stratified_through_all_blocks(monkeypatch):
    graph = pg.TemporalGraph(np.random.default_rng(0).normal(size=(40, 8)))
    model = pg.HMM4G(1, 1, verbose=False).fit(graph)
    monkeypatch.setattr(tensors, "_CPU_BLOCK", 400)
    draws, fitted = model.forecast(graph, 2, n_samples=100).samples, model.emission_[0]
    slices = np.floor(100 * norm.cdf(draws, fitted["mean"].item(), np.sqrt(fitted["variance"].item())))
    assert (np.arange(100) == np.sort(slices, 0).T).all()
