"""Forecasts and simulations, from drawn paths."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from probgraph._core.memory import require_memory
from probgraph._core.threads import own_threads_only
from probgraph._core.typing import Array
from probgraph._core.validation import check_integer, seeded_generator
from probgraph.data.graph import TemporalGraph
from probgraph.fitting.copula import learn_dependence
from probgraph.inference.chunking import ChunkedRunner
from probgraph.inference.stack import Stack
from probgraph.tasks.forecast_result import Forecast
from probgraph.tasks.future import Future, edges_by_step, future_covariates
from probgraph.tasks.paths import Origin, Plan, paths
from probgraph.tasks.skimming import skim_early_steps

_FEWEST_PATHS, _MOST_PATHS = 200, 1000
_USUAL_DRAWS = 6_000  # per step, between those limits
_TAIL_PATHS, _TAIL_DRAWS = 20_000, 1_500_000  # the most that far quantiles draw when they are asked for
_SMALL_PAST = 1 << 21  # values
_BYTES_PER_DRAW = 16  # a float64, standardised and then in the user's units


def _draws(
    stack: Stack, origin: Origin, plan: Plan, horizon: int, n_paths: int, random_state: int | None
) -> tuple[Array, Array]:
    """The mean [H, N, F] and the paths [n_paths, H, N, F] of the plan's last `horizon` steps, in the user's units."""
    last, rng = origin.last, seeded_generator(random_state)
    paths_per_draw = np.bincount(np.arange(n_paths) % len(stack.top.posterior_draws)).tolist()
    parts = [paths(*origin.of_draw(stack, draw), plan, count, rng) for draw, count in enumerate(paths_per_draw)]
    samples = torch.cat([values[-horizon:].permute(2, 0, 1, 3) for values, _ in parts])
    mean = torch.stack([total for _, total in parts]).sum(0) / n_paths
    mean[:1] = origin.outlook.mean()
    if origin.outlook.floor is not None:  # against rounding
        mean = mean.maximum(origin.outlook.floor)
    return last.in_user_units(mean[-horizon:]).cpu().numpy(), last.in_user_units(samples).cpu().numpy()


def _tail_paths(stack: Stack, origin: Origin, plan: Plan, horizon: int, n_paths: int, seed: int | None) -> Array:
    return _draws(stack, origin, plan, horizon, n_paths, seed)[1]


def with_dependence(runner: ChunkedRunner, past: TemporalGraph) -> Stack:
    """The runner's stack, knowing how the nodes of this graph move together."""
    stack = runner.stack
    if stack.dependence is not None and stack.dependence.knows_most(past.nodes):
        return stack
    return replace(stack, dependence=learn_dependence(runner, [past]))


def forecast(runner: ChunkedRunner, future: Future, n_samples: int | None, random_state: int | None) -> Forecast:
    """The runner's stack answers."""
    upcoming = None if future.covariates is None else future.covariates[0]
    with own_threads_only() if future.past.x.size <= _SMALL_PAST else nullcontext():
        carry, n_skimmed = skim_early_steps(runner, future.past)
        origin = runner.last(future.past[n_skimmed:], partial(Origin.after, runner.stack), upcoming, carry)
        return forecast_from(with_dependence(runner, future.past), origin, future, n_samples, random_state)


def forecast_from(
    stack: Stack, origin: Origin, future: Future, n_samples: int | None, random_state: int | None
) -> Forecast:
    """Without `n_samples`, there are more paths where they are cheap."""
    past, horizon, n_steps = future.past, len(future.times), len(future.edges)
    n_values = past.n_nodes * len(stack.preprocessor.features)
    if n_samples is None:
        n_paths = int(np.clip(_USUAL_DRAWS // n_values // 100 * 100, _FEWEST_PATHS, _MOST_PATHS))
    else:
        n_paths = check_integer("n_samples", n_samples, 1)
    require_memory(_BYTES_PER_DRAW * n_paths * n_values * n_steps, "These paths", "Lower n_samples or the horizon.")
    plan = Plan.of(stack, origin.last, past.nodes, future.edges, future.covariates)
    n_for_tails = min(_TAIL_PATHS, _TAIL_DRAWS // (n_values * n_steps)) if n_samples is None and n_steps > 1 else 0
    return Forecast(
        *_draws(stack, origin, plan, horizon, n_paths, random_state),
        future.times,
        past.nodes,
        stack.preprocessor.features,
        stack.preprocessor.family.discrete,
        origin.quantiles if n_steps == horizon else None,
        past.attributes,
        partial(_tail_paths, stack, origin, plan, horizon, n_for_tails, random_state)
        if n_for_tails > n_paths
        else None,
    )


def simulate(
    stack: Stack,
    edges: Any,
    weights: Any,
    covariates: Any,
    nodes: pd.Index,
    n_steps: int,
    random_state: int | None,
    device: torch.device,
) -> TemporalGraph:
    """A graph drawn from the model, starting with no past at the seasons' first step."""
    features, scaling = stack.preprocessor.features, stack.preprocessor.covariates
    stack = stack.of_draw(int(seeded_generator(random_state).integers(len(stack.top.posterior_draws))))
    known = future_covariates(scaling, covariates, pd.RangeIndex(n_steps), nodes)
    upcoming, names = (known[0], scaling.names) if scaling and known is not None else (None, None)
    # The origin is a step at which nobody is there yet.
    nothing = np.full((1, len(nodes), len(features)), np.nan)
    before = TemporalGraph(
        nothing, present=np.zeros(nothing.shape[:2], bool), nodes=nodes, covariates=None if known is None else known[:1]
    )
    origin, _ = Origin.after(stack, stack.batch([stack.prepare(before, device, upcoming, position=-1)]))
    origin = origin._replace(last=origin.last._replace(absent=None))
    plan = Plan.of(stack, origin.last, nodes, edges_by_step(edges, weights, n_steps, len(nodes)), known)
    values, _ = paths(stack, origin, plan, 1, seeded_generator(random_state))
    x = origin.last.in_user_units(values[:, :, 0]).cpu().numpy()
    return TemporalGraph(x, edges, weights, nodes=nodes, features=features, covariates=known, covariate_names=names)
