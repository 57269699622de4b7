"""VariationalHMM4G: held-out likelihood beside EM's, coverage of its intervals, and a step beside DiscreteHMM's."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pyro.distributions as dist
import torch
from pyro.infer import Trace_ELBO
from report import median_seconds, peak_megabytes, print_header, print_row
from speed import simulate
from torch import Tensor

import probgraph as pg
from probgraph._core.typing import Tensors

SEEDS = range(10)


def held_out() -> None:
    pedalme, chickenpox = pg.datasets.load("pedalme"), pg.datasets.load("chickenpox")
    print_header("Held-out log-likelihood, mean of 10 seeds", "Data", "Fitted on", "Scored on", "Variational", "EM")
    for name, graph, n_steps, starts in [
        ("PedalMe", pedalme, 27, [27, 30]),
        ("Chickenpox", chickenpox, 20, [20, 468]),
        ("Chickenpox", chickenpox, 416, [468]),
    ]:
        fits = [
            [kind(random_state=seed, verbose=False).fit(graph[:n_steps]) for seed in SEEDS]
            for kind in (pg.VariationalHMM4G, pg.HMM4G)
        ]
        for start in starts:
            means = (f"{np.mean([model.score(graph, start) for model in models]):.3f}" for models in fits)
            print_row(name, f"steps before {n_steps}", f"steps from {start}", *means)


def coverage() -> None:
    """Each data set has parameters of its own: 3 overlapping states, 20 nodes and 100 steps."""
    hits: dict[str, list[float]] = {"mean": [], "variance": [], "transition": []}
    for seed in range(100):
        rng = np.random.default_rng(seed)
        mean, variance = np.arange(3) * 2.5 + rng.uniform(-0.3, 0.3, 3), rng.uniform(0.3, 1, 3)
        transition = np.array([rng.dirichlet(2 + 20 * row) for row in np.eye(3)])
        states = [rng.integers(3, size=20)]
        for _ in range(99):
            states.append((rng.random((20, 1)) > transition[states[-1]].cumsum(1)[:, :-1]).sum(1))
        graph = pg.TemporalGraph(rng.normal(mean[states], np.sqrt(variance[states])))
        model = pg.VariationalHMM4G(3, 1, random_state=seed, verbose=False).fit(graph)
        rank = model.emission_[0]["mean"].ravel().argsort().argsort()
        truth = {"mean": mean[rank, None], "variance": variance[rank, None], "transition": transition[rank][:, rank]}
        for name, (low, high) in model.credible_intervals(0.9).items():
            if name in truth:
                hits[name].append(np.mean((low < truth[name]) & (truth[name] < high)))
    print_header("Coverage of 90% credible intervals on 100 simulated data sets", *hits)
    print_row(*(f"{np.mean(shares):.1%}" for shares in hits.values()))


class OnDiscreteHMM:
    """Stands in for a layer's likelihood. DiscreteHMM moves before it emits, so the first move is the opening."""

    def __init__(self, model: pg.VariationalHMM4G, graph: pg.TemporalGraph, layer: int) -> None:
        batch = model._batch(graph)
        context = model._up_to(layer).context(batch)
        self.context = None if context is None else batch.tiling.unpack(context, 0).transpose(0, 1)
        self.x, self.log_jacobian = batch.graphs[0].x.transpose(0, 1).float(), batch.log_jacobian

    def __call__(self, log_transition: Tensor, emission: Tensors, minibatch: None) -> Tensor:
        rows, n_states = log_transition.exp().float().clamp(min=1e-20), log_transition.shape[2]
        context = torch.ones(1, self.x.shape[1], 1) if self.context is None else self.context
        opening = (context[:, :1] @ rows[:, -1])[:, :, None].expand(-1, -1, n_states, -1)
        moves = torch.cat([opening, torch.einsum("ntj,jki->ntki", context[:, 1:], rows[:, :-1])], 1)
        states = dist.Normal(emission["mean"].float(), emission["variance"].sqrt().float()).to_event(1)
        chains = dist.DiscreteHMM(torch.zeros(n_states), moves.log(), states, validate_args=False)
        return chains.log_prob(self.x).double().sum() + self.log_jacobian


def measure_step(layer: int, on_peer: bool) -> tuple[float, float, float]:
    """Seconds, the MB that steps add to the resident memory at their peak (Linux), and the ELBO per value."""
    graph = simulate(256, 731, 1)
    fitted = pg.VariationalHMM4G(10, 2, max_iter=5, n_steps=5, n_draws=1, device="cpu", verbose=False).fit(graph)
    model, guide = fitted.pyro_layer(graph, layer)
    if on_peer:
        model.likelihood = OnDiscreteHMM(fitted, graph, layer)
    optimiser = torch.optim.Adam(guide.parameters(), 1e-3, fused=True)

    def step() -> float:
        optimiser.zero_grad()
        loss = Trace_ELBO().differentiable_loss(model, guide)
        loss.backward()
        optimiser.step()
        return -loss.item() / graph.x.size

    torch.manual_seed(0)
    elbos: list[float] = []
    before, peak = peak_megabytes(lambda: elbos.extend(step() for _ in range(3)))
    return median_seconds(step), peak - before, elbos[0]


def step_cost() -> None:
    print_header("One gradient step at 256 nodes x 731 steps, 10 states", "Layer", "probgraph", "DiscreteHMM", "Ratios")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for layer in (0, 1):
            ours, theirs = (pool.submit(measure_step, layer, on_peer).result() for on_peer in (False, True))
            if not abs(ours[2] - theirs[2]) < 1e-4:
                raise SystemExit(f"The ELBOs differ: {ours[2]} and {theirs[2]}.")
            cells = (f"{seconds * 1e3:.3g} ms, {megabytes:.0f} MB" for seconds, megabytes, _ in (ours, theirs))
            print_row(layer, *cells, f"{theirs[0] / ours[0]:.0f}x in time, {theirs[1] / ours[1]:.0f}x in memory")


if __name__ == "__main__":
    step_cost()
    held_out()
    coverage()
