"""Which device a job runs on, and where its tensors are, on a simulated GPU."""

from types import SimpleNamespace
from unittest.mock import Mock, patch

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import probgraph as pg
from probgraph import kernels
from probgraph._core.collectives import ALONE
from probgraph.inference.chunking import capacity
from probgraph.kernels import placement
from probgraph.kernels.cpu import launch as cpu
from probgraph.kernels.placement import NETWORK_COST, choose_device
from tests.conftest import needs_triton
from tests.emissions.test_emissions import Exponential
from tests.kernels.launch_counts import of_a_streams_step, of_an_iteration
from tests.kernels.public_calls import cases, check_against_cpu
from tests.kernels.simulated_gpu import simulated_gpu
from tests.oracles.models import family_graph, random_graph

SLOW = "impute", "impute_quantile", "state_usage"  # asked of three models here, and of all in benchmarks/gpu.py
LARGE = [(512, 65_536)]


@pytest.fixture
def gpu():
    with simulated_gpu() as card:
        yield card


@pytest.mark.parametrize("name", cases())
def test_every_public_call_keeps_its_tensors_on_one_device(name, tmp_path):
    skipped = () if name in ("lags and covariates", "poisson", "in blocks") else SLOW
    assert check_against_cpu(*cases()[name](), tmp_path, 1e-4, simulated_gpu(), skipped) > 5


def test_so_do_checkpoints_own_emissions_and_readouts(gpu, tmp_path, monkeypatch):
    graph = family_graph("poisson")
    positive = graph.replace(x=graph.x + 1)
    model = pg.HMM4G(2, 2, max_iter=2, emission=Exponential, device="cuda")
    first, resumed = (model.fit(positive, checkpoint=tmp_path / "progress").score(positive) for _ in range(2))
    assert resumed == first == pytest.approx(model.set_params(device="cpu").fit(positive).score(positive))

    arguments = model.transform(positive), positive.targets(), 6, 9
    on_cpu = pg.evaluation.mlp_readout(*arguments, max_epochs=2).predict(arguments[0])
    monkeypatch.setattr(placement, "_FEWEST_NODES", 0)
    monkeypatch.setattr(placement, "_FEWEST_NODE_STEPS", 0)
    gpu.launches.clear()
    assert_allclose(pg.evaluation.mlp_readout(*arguments, max_epochs=2).predict(arguments[0]), on_cpu)
    assert gpu.launches["copy"]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda on_card: on_card + torch.ones(3),
        lambda on_card: on_card[1:].exp().numpy(),
        lambda on_card: np.sort(on_card),
        lambda on_card: torch.ones(3)[on_card.long()],
        lambda on_card: torch.stack([on_card.sum(), torch.tensor(1.0)]),
        lambda on_card: torch.zeros(()).add_(on_card.sum()),
        lambda on_card: torch.bernoulli(on_card, generator=torch.Generator()),
        lambda on_card: torch.nn.Linear(3, 1)(on_card),
    ],
)
def test_the_simulated_gpu_refuses_what_a_real_one_would(mistake, gpu):
    mistake(torch.ones(3))
    with pytest.raises((RuntimeError, TypeError), match=r"device|GPU"):
        mistake(torch.ones(3, device="cuda"))


@needs_triton
@pytest.mark.parametrize(("lags", "most"), [(0, 19), (4, 44)])
def test_an_iteration_makes_few_launches_and_waits_once(lags, most):
    launches, waits = of_an_iteration(lags)
    assert launches["filter_tiles"] == waits.total() == 1
    assert launches.total() <= most, launches


@needs_triton
def test_a_streams_step_makes_few_launches_and_waits():
    launches, waits = of_a_streams_step(0)
    assert launches["filter_tiles"] == 3
    assert launches.total() <= 124, launches
    assert waits.total() <= 13, waits


@needs_triton
def test_viterbi_is_launched_on_the_cards_tensors(gpu):
    graph = random_graph(5, 4, 1, timed=False, ragged=False)
    model = pg.HMM4G(2, 1, max_iter=1, device="cuda", verbose=False).fit(graph)
    assert gpu.count(lambda: model.decode(graph))[0]["decode_tiles"] == 1


def test_auto_takes_the_gpu_only_for_a_large_job_that_fits(gpu):
    def chosen(shapes, dtype=torch.float32, **others):
        return choose_device("auto", dtype, shapes, **others).type

    for small in ([], [(731, 1068)], [(10**6, 20)], [(10, 50_000)]):
        assert chosen(small) == "cpu"
    assert chosen(LARGE, torch.float64) == "cpu"
    assert not gpu.n_kernel_calls  # none of these touched the card
    assert chosen(LARGE) == chosen([(100, 50)] * 1000) == chosen([(10, 50_000)], cost=NETWORK_COST) == "cuda"
    assert (chosen(LARGE, bytes_each=100), chosen(LARGE, bytes_each=1000)) == ("cuda", "cpu")
    assert gpu.n_kernel_calls == 1  # the trial
    gpu.free_bytes = 10**9  # another program has nearly filled the card
    assert chosen(LARGE) == "cpu"


def test_estimators_tell_auto_their_size(gpu, monkeypatch):
    monkeypatch.setattr(placement, "_FEWEST_NODES", 7)
    monkeypatch.setattr(placement, "_FEWEST_NODE_STEPS", 70)
    choose_device("cuda", torch.float32)
    model, large, small = pg.HMM4G(2, 1, max_iter=1), random_graph(12, 7), random_graph(12, 6)
    for name in ("fit", "transform", "score", "filter", "smooth", "predict", "forecast", "anomalies", "impute"):
        for graph in (large, small):
            gpu.n_kernel_calls = 0
            getattr(model, name)(graph)
            assert bool(gpu.n_kernel_calls) == (graph is large), name


def no_compiler(result):
    raise RuntimeError("Failed to find C compiler.")


def wrong_sums(result):
    return result._replace(counts=result.counts * 1.02)


@pytest.mark.parametrize(("spoil", "reason"), [(no_compiler, "find C compiler"), (wrong_sums, "other numbers")])
def test_a_gpu_that_fails_its_trial_is_not_used(spoil, reason, gpu):
    working = gpu.backend(torch.device("cuda")).forward_backward
    broken = SimpleNamespace(forward_backward=lambda *arguments: spoil(working(*arguments)))
    with patch.object(kernels, "_backend", lambda device: cpu if device.type == "cpu" else broken):
        with pytest.warns(UserWarning, match=f"Running on the CPU.*{reason}"):
            assert choose_device("auto", torch.float32, LARGE).type == "cpu"
        with pytest.raises(ValueError, match=f"device='cuda' cannot be used.*{reason}"):
            pg.HMM4G(device="cuda").fit(random_graph())


def with_another_rank(*answers):
    """A group whose other rank gives these answers in turn."""
    remaining = iter(answers)
    return SimpleNamespace(all_gather_object=lambda own: [own, next(remaining)])


def test_ranks_agree_on_the_device_and_the_budget(gpu):
    card = torch.device("cuda")
    assert choose_device("auto", torch.float32, LARGE, with_another_rank(True, "", "another card", 10**10)) == card
    assert choose_device("auto", torch.float32, LARGE, with_another_rank(False)).type == "cpu"
    ranks = with_another_rank(True, "Triton is not installed.")
    with pytest.warns(UserWarning, match="Triton is not installed"):
        assert choose_device("auto", torch.float32, LARGE, ranks).type == "cpu"
    with pytest.raises(ValueError, match="2 ranks would share 1 of the GPUs"):
        choose_device("cuda", torch.float32, LARGE, with_another_rank("", "the only card"))
    with pytest.raises(ValueError, match="the last GPU is cuda:0"):
        choose_device("cuda:1", torch.float32)
    # Half of what is free on the fullest card.
    assert capacity(None, card, 1000, ALONE) == 5_000_000
    assert capacity(None, card, 1000, with_another_rank(2 * 10**9)) == 1_000_000


def test_running_out_of_memory_says_what_to_do(gpu, monkeypatch):
    graph = random_graph()
    model = pg.HMM4G(2, 1, max_iter=1, device="cuda").fit(graph)
    gpu.free_bytes = 1000
    with pytest.raises(MemoryError, match=r"are free on the GPU\. Pass a slice"):
        model.smooth(graph)

    monkeypatch.setattr(kernels, "_prepared", Mock(side_effect=torch.OutOfMemoryError("CUDA out of memory.")))
    for call in (model.fit, model.score, lambda graph: list(model.iter_transform(graph))):
        with pytest.raises(MemoryError, match=r"The GPU ran out of memory\. Lower max_gigabytes"):
            call(graph)
    monkeypatch.setattr(kernels, "_prepared", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(MemoryError, match="The machine ran out of memory"):
        model.set_params(device="cpu").score(graph)
