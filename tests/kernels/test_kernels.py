"""Enumeration checks the reference, autograd checks its counts, and the reference checks each kernel."""

import os
import platform
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from probgraph import kernels
from probgraph.kernels.contract import FIRST, LANES, LOOKUP, OBSERVED, PLAIN, PRESENT, QUADRATIC, Chains, Evidence
from probgraph.kernels.cpu import launch
from probgraph.kernels.tiling import Tiling
from tests.conftest import needs_triton
from tests.oracles.reference import enumerate_paths, for_all_nodes, forward_backward


class Case(NamedTuple):
    initial: np.ndarray
    transition: np.ndarray
    context: np.ndarray
    log_emission: np.ndarray
    present: np.ndarray
    observed: np.ndarray
    form: int
    values: np.ndarray
    table: np.ndarray
    features: np.ndarray  # [T,N,entries,C,terms]: the statistics are its smoothed-weighted sum

    def solve(self, oracle):
        return for_all_nodes(oracle, *self[:5])


def make_case(n_steps, n_nodes, n_states, n_slots, form=QUADRATIC, seed=0, concentration=1.0):
    rng = np.random.default_rng(seed)
    rows = rng.dirichlet(np.full(n_states, concentration), (n_slots, n_states + 1)) + 1e-10
    rows /= rows.sum(-1, keepdims=True)
    context = rng.dirichlet(np.ones(n_slots), (n_steps, n_nodes))
    context[rng.random((n_steps, n_nodes)) < 0.2] = np.eye(n_slots)[-1]
    context[n_steps // 2] = np.eye(n_slots)[0]
    present = rng.random((n_steps, n_nodes)) < 0.8
    seen = present[..., None] & (rng.random((n_steps, n_nodes, 2)) < 0.8)
    if form == QUADRATIC:
        values = rng.normal(size=seen.shape) * 2
        table = np.stack([rng.normal(size=(2, n_states)), *rng.uniform(0.5, 2, (2, 2, n_states))], -1)
        distance = values[..., None] - table[..., 0]
        log_emission = (seen[..., None] * (table[..., 2] - (table[..., 1] * distance) ** 2)).sum(2)
        features = seen[..., None, None] * distance[..., None] ** np.arange(3)
    else:
        values = rng.integers(70, size=seen.shape)
        table = rng.normal(size=(70, n_states, 1)) * 2
        features = (seen[..., None] * np.eye(70)[values]).sum(2)[..., None, None]
        log_emission = features[..., 0, 0] @ table[..., 0]
    values = np.where(seen, values, np.nan)
    if form == PLAIN:
        values, table, features = log_emission, table[:0], features[:, :, :0]
    return Case(rows[:, -1], rows[:, :-1], context, log_emission, present, seen.any(2), form, values, table, features)


def kernel_inputs(case, device, dtype, steps=slice(None), carried=None, cut_at=None):
    tiling = Tiling([case.present[steps].shape], torch.device(device), cut_at)

    def pack(array, fill, dtype=dtype):
        return tiling.pack([torch.tensor(array[steps], device=device)], array.shape[2], fill, dtype)

    first = case.present & (case.present.cumsum(0) == 1)
    flags = PRESENT * case.present + FIRST * first + OBSERVED * case.observed
    n_slots, n_states = case.initial.shape
    chains = Chains(
        tiling.offsets,
        pack(flags[..., None], 0, torch.uint8)[:, 0],
        pack(case.context, 0) if n_slots > 1 else None,
        torch.zeros(tiling.n_tiles, n_states, LANES, dtype=dtype, device=device) if carried is None else carried,
        tiling.joins,
    )
    transition = torch.tensor(np.concatenate([case.transition, case.initial[:, None]], 1), device=device)
    values = pack(case.values, 0 if case.form == PLAIN else np.nan)
    return tiling, (chains, transition, Evidence(case.form, values, torch.tensor(case.table, device=device)))


def assert_kernel_matches(case, expected, device, dtype=torch.float32, tolerance=1e-4, cut_at=None):
    tiling, inputs = kernel_inputs(case, device, dtype, cut_at=cut_at)
    filtering = kernels.forward(*inputs)
    result = kernels.forward_backward(*inputs, keep_smoothed=True)

    def check(actual, desired):
        assert_allclose(actual.cpu().numpy(), desired, rtol=tolerance, atol=tolerance, equal_nan=False)

    check(tiling.unpack(filtering.filtered, 0), expected.filtered)
    check(tiling.unpack(filtering.log_density[:, None], 0)[..., 0], expected.log_density)
    check(tiling.unpack(result.smoothed, 0), expected.smoothed)
    check(result.log_likelihood, expected.log_density.sum())
    check(result.counts[:, -1], expected.initial_counts)
    check(result.counts[:, :-1], expected.transition_counts)
    check(result.statistics, (expected.smoothed[:, :, None, :, None] * case.features).sum((0, 1)))
    joint = tiling.unpack(filtering.predicted, 0).cpu().numpy() * np.exp(
        case.log_emission - expected.log_density[..., None]
    )
    check(torch.tensor(joint[case.present]), expected.filtered[case.present])


tiny_cases = st.builds(
    make_case,
    n_steps=st.integers(1, 4),
    n_nodes=st.integers(1, 3),
    n_states=st.integers(1, 3),
    n_slots=st.integers(1, 3),
    form=st.sampled_from([PLAIN, QUADRATIC, LOOKUP]),
    seed=st.integers(0, 999),
    concentration=st.sampled_from([0.02, 1.0]),
)


@given(tiny_cases)
def test_reference_equals_enumeration(case):
    for actual, expected in zip(case.solve(forward_backward), case.solve(enumerate_paths), strict=True):
        assert_allclose(actual, expected, atol=1e-11)


def test_reference_counts_are_the_gradient_of_the_likelihood():
    case = make_case(6, 1, 3, 4)._replace(present=np.ones((6, 1), bool))
    log_initial, log_transition = (torch.tensor(np.log(rows), requires_grad=True) for rows in case[:2])
    context, emission = torch.tensor(case.context[:, 0]), torch.tensor(case.log_emission[:, 0]).exp()
    joint = context[0] @ log_initial.exp() * emission[0]
    for step in range(1, 6):
        joint = torch.einsum("j,k,jki->i", context[step], joint, log_transition.exp()) * emission[step]
    joint.sum().log().backward()
    expected = case.solve(forward_backward)
    assert_allclose(log_initial.grad, expected.initial_counts, atol=1e-12)
    assert_allclose(log_transition.grad, expected.transition_counts, atol=1e-12)


@given(tiny_cases, st.sampled_from([None, 1, 2, 3]))
def test_float64_kernel_equals_enumeration(case, cut_at):
    assert_kernel_matches(case, case.solve(enumerate_paths), "cpu", torch.float64, 1e-11, cut_at)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-10)])
@pytest.mark.parametrize("chain", ["mixing", "sticky", "left to right", "cyclic"])
def test_joined_segments_equal_one_chain(chain, dtype, tolerance, monkeypatch):
    case, stay = make_case(1700, 5, 3, 2, PLAIN), np.eye(3)
    if chain != "mixing":  # evidence so weak that these never forget
        rows = {"sticky": stay + 1e-5, "left to right": stay + 1e-3 * np.eye(3, k=1), "cyclic": np.roll(stay, 1, 1)}
        transition = np.tile(rows[chain] / rows[chain].sum(1, keepdims=True) + 1e-20, (2, 1, 1))
        case = case._replace(transition=transition, values=case.values / 500, log_emission=case.log_emission / 500)
    sweeps, over_tiles = [], launch._over_tiles
    monkeypatch.setattr(launch, "_over_tiles", lambda *arguments: sweeps.append(1) or over_tiles(*arguments))
    assert_kernel_matches(case, case.solve(forward_backward), "cpu", dtype, tolerance, cut_at=200)
    assert (len(sweeps) == 2 + 3) == (chain == "mixing")  # the first guesses held, when filtering and when smoothing


def test_a_state_that_only_later_steps_favour_crosses_a_join():
    case = make_case(600, 1, 2, 1, PLAIN)
    log_emission = np.zeros((600, 1, 2))
    log_emission[:200, 0, 1], log_emission[200:, 0, 0] = -0.15, -0.075  # both states are as likely, by the end
    always, stay = np.ones((600, 1), bool), np.eye(2)[None] + 1e-20
    case = case._replace(
        transition=stay, present=always, observed=always, values=log_emission, log_emission=log_emission
    )
    assert_kernel_matches(case, case.solve(forward_backward), "cpu", cut_at=200)


@pytest.mark.parametrize("form", [PLAIN, QUADRATIC, LOOKUP])
@pytest.mark.parametrize("n_slots", [1, 3])
def test_kernels_equal_enumeration(device, form, n_slots):
    case = make_case(4, 3, 2, n_slots, form, concentration=0.05)
    assert_kernel_matches(case, case.solve(enumerate_paths), device)


@pytest.mark.parametrize("has_context", [False, True])
@pytest.mark.parametrize(
    ("n_steps", "n_nodes", "n_states", "form"),
    [
        (1, 1, 1, QUADRATIC),
        (1, 65, 3, LOOKUP),
        (35, 1, 2, PLAIN),
        (17, 33, 7, QUADRATIC),
        (5, 32, 16, LOOKUP),
        (4, 31, 17, QUADRATIC),
        (3, 5, 33, PLAIN),
        (3, 2, 64, QUADRATIC),
    ],
)
def test_kernels_equal_reference_at_awkward_sizes(device, n_steps, n_nodes, n_states, form, has_context):
    case = make_case(n_steps, n_nodes, n_states, n_states + 1 if has_context else 1, form)
    assert_kernel_matches(case, case.solve(forward_backward), device)


@pytest.mark.parametrize("n_states", range(1, 65))
def test_cpu_kernel_for_every_number_of_states(n_states):
    case = make_case(18, 3, n_states, n_states + 1, seed=n_states, concentration=0.1)
    assert_kernel_matches(case, case.solve(forward_backward), "cpu")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize(("processor", "features"), [("haswell", "+avx,+avx2,+fma"), ("generic", "")])
def test_cpu_kernel_with_narrower_registers(processor, features):
    command = [sys.executable, "-m", "pytest", "-q", "-n0", f"{__file__}::test_cpu_kernel_for_every_number_of_states"]
    environment = os.environ | {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": features}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("n_threads", [1, 3])
def test_cpu_kernel_across_threads_and_flushes(monkeypatch, n_threads):
    monkeypatch.setattr(torch, "get_num_threads", lambda: n_threads)
    case = make_case(1500, 97, 3, 4)
    assert_kernel_matches(case, case.solve(forward_backward), "cpu")


@pytest.mark.parametrize("n_slots", [1, 4])
def test_carried_state_continues_a_chain(device, n_slots):
    case = make_case(7, 35, 3, n_slots)
    expected = case.solve(forward_backward)
    carried = kernels.forward(*kernel_inputs(case, device, torch.float32, slice(1))[1]).carried
    tiling, inputs = kernel_inputs(case, device, torch.float32, slice(1, None), carried)
    result = kernels.forward_backward(*inputs, keep_smoothed=True)
    assert_allclose(tiling.unpack(kernels.forward(*inputs).filtered, 0).cpu(), expected.filtered[1:], atol=1e-5)
    assert_allclose(tiling.unpack(result.smoothed, 0).cpu(), expected.smoothed[1:], atol=1e-5)
    assert_allclose(result.counts[:, :-1].cpu(), expected.transition_counts, atol=1e-4)


def test_cpu_kernel_leaves_subnormal_numbers_switched_on():
    kernels.forward_backward(*kernel_inputs(make_case(2, 2, 2, 1), "cpu", torch.float32)[1])
    assert sys.float_info.min / 2 > 0


@given(
    st.lists(st.tuples(st.integers(1, 9), st.integers(1, 100)), min_size=1, max_size=6),
    st.booleans(),
    st.sampled_from([None, 1, 4]),
)
def test_tiling_round_trips(shapes, node_major, cut_at):
    tiling = Tiling(shapes, torch.device("cpu"), cut_at)
    arrays = [torch.rand(*shape, 2) + 1 for shape in shapes]
    packed = tiling.pack(arrays, 2, 0, torch.float32)
    assert packed.count_nonzero() == sum(array.numel() for array in arrays)
    for graph, array in enumerate(arrays):
        assert_array_equal(tiling.unpack(packed, graph, node_major=node_major), array)
        assert_array_equal(packed[:, 0].flatten()[tiling.places(graph)], array[..., 0])


def test_one_long_graph_does_not_pad_many_short_ones():
    assert Tiling([(2, 3200), (1000, 1)], torch.device("cpu")).n_rows == 1000 + 100 * 2


@needs_triton
def test_triton_kernels_compile_for_real_gpus():
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    script = Path(__file__).with_name("compile_gpu.py")
    result = subprocess.run([sys.executable, script, "--quick"], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert {line.split()[0] for line in result.stdout.splitlines()} == {"sm_80", "sm_90", "sm_100", "sm_120"}
