"""Drawing future steps: each draw is filtered by every layer, so uncertainty travels along the edges."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probgraph._core.memory import require_memory
from probgraph._core.tensors import block_rows
from probgraph._core.typing import Array
from probgraph._core.validation import check_integer, seeded_generator
from probgraph.data.edges import Edges
from probgraph.data.graph import TemporalGraph
from probgraph.emissions.tracked import Tracked
from probgraph.fitting.copula import learn_dependence
from probgraph.inference.batch import TiledBatch
from probgraph.inference.carry import Carry
from probgraph.inference.chunking import ChunkedRunner
from probgraph.inference.dependence import normal_scores
from probgraph.inference.predictive import Mixture
from probgraph.inference.preprocessor import PreparedGraph
from probgraph.inference.stack import Stack
from probgraph.preprocessing.aggregation import Neighbours
from probgraph.preprocessing.tracking import SHARED_BY_PATHS
from probgraph.tasks.forecast_result import Forecast
from probgraph.tasks.future import Future, edges_by_step, future_covariates
from probgraph.tasks.skimming import skim_early_steps

_FEWEST_PATHS, _MOST_PATHS = 200, 1000
_USUAL_DRAWS = 6_000  # per step, between those limits
_TAIL_PATHS, _TAIL_DRAWS = 20_000, 1_500_000  # the most that far quantiles draw when they are asked for
_BYTES_PER_DRAW = 16  # a float64, standardised and then in the user's units


class Origin(NamedTuple):
    """All that the future needs from the past."""

    last: PreparedGraph  # the latest step, with its presence and edges
    carry: Carry
    outlook: Mixture  # of the next step, [1, N, ...]

    @classmethod
    def after(cls, stack: Stack, batch: TiledBatch) -> tuple["Origin", Carry]:
        """The origin at the end of a batch of one graph."""
        (predicted,), carry = stack.predict(batch)
        return cls(batch.graphs[0].last_step(), carry, predicted.select(lambda rows: rows[-1:].clone())), carry

    def of_draw(self, stack: Stack, draw: int) -> tuple[Stack, "Origin"]:
        """As one posterior draw sees it. A path keeps to one draw, so that its parameters are wrong in one way."""
        stack = stack.of_draw(draw)
        top = stack.top.to(self.last.x.device)
        weights = self.outlook.weights.split(top.n_states, 2)[draw]
        outlook = replace(self.outlook, parameters=top.emission, weights=weights)
        return stack, Origin(self.last, self.carry.of_draw(draw), outlook)

    def quantiles(self, levels: Sequence[float]) -> Array:
        """[Q, N, F] of the next step, in the user's units."""
        return self.last.in_user_units(self.outlook.quantiles(levels)[0]).cpu().numpy()


class Plan(NamedTuple):
    """What all paths share."""

    neighbours: Sequence[Neighbours]  # at each step
    covariates: Tensor | None  # [steps, N, K], standardised
    loadings: Tensor  # [N, F, factors]

    @classmethod
    def of(
        cls, stack: Stack, last: PreparedGraph, nodes: pd.Index, edges: Sequence[Edges | None], covariates: Array | None
    ) -> "Plan":
        neighbours, device, scaling = [last.neighbours], last.x.device, stack.preprocessor.covariates
        for given in edges:
            neighbours.append(neighbours[-1] if given is None else replace(last.neighbours, edges=given))
        known = scaling.standardised(covariates, device) if scaling and covariates is not None else None
        loadings = stack.dependence.of(nodes) if stack.dependence else last.x.new_zeros(*last.x.shape[1:], 0)
        return cls(neighbours[1:], known, loadings.to(device))


def seeded(random_state: int | None, device: torch.device) -> torch.Generator:
    return torch.Generator(device).manual_seed(int(seeded_generator(random_state).integers(2**63)))


def _copies(carry: Carry, n_paths: int) -> Carry:
    shared = {name: value for name, value in carry.regressors.items() if name == SHARED_BY_PATHS}
    own = replace(carry, regressors={name: value for name, value in carry.regressors.items() if name not in shared})
    own = own.map(lambda value: value.repeat_interleave(n_paths, 0))
    return replace(own, regressors=own.regressors | shared)


def _draw(outlook: Mixture, loadings: Tensor, n_paths: int, generator: torch.Generator) -> Tensor:
    """[1, N * paths, F]"""
    if not outlook.family.has_latent and not loadings.shape[2]:
        return outlook.map(lambda rows: rows.draw(generator))
    scores = normal_scores(loadings, n_paths, generator).flatten(0, 1)
    return outlook.map(lambda rows, own: rows.draw_at(own, generator), scores[None])


def paths(stack: Stack, origin: Origin, plan: Plan, n_paths: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Standardised draws [H, N, paths, F], and the sum over paths of the means they were drawn around.

    The paths run as independent copies of the graph, with each node's copies side by side.
    """
    last, carry = origin.last, _copies(origin.carry, n_paths)
    outlook = origin.outlook.select(lambda rows: rows.repeat_interleave(n_paths, 1))
    absent = None if last.absent is None else last.absent.repeat_interleave(n_paths, 1)
    draws, means = [], []
    for step, neighbours in enumerate(plan.neighbours, 1):
        draws.append(_draw(outlook, plan.loadings, n_paths, generator))
        # Averaging means leaves less noise, but those with a root or a bound are dear, and their draws are stratified.
        is_dear = outlook.family.has_latent and (outlook.floor is not None or isinstance(outlook.family, Tracked))
        means.append(draws[-1] if is_dear else outlook.mean())
        if step < len(plan.neighbours):
            drawn = last._replace(
                x=draws[-1] if absent is None else draws[-1].masked_fill(absent, torch.nan),
                absent=absent,
                neighbours=neighbours,
                position=last.position + step,
                covariates=None if plan.covariates is None else plan.covariates[step - 1 : step + 1],
                n_drawn=step,
            )
            (outlook,), carry = stack.predict(stack.batch([drawn], carry))
    values, expected = (torch.cat(rows).unflatten(1, (-1, n_paths)) for rows in (draws, means))
    if not (finite := values.isfinite().flatten(1).all(1)).all():
        raise ValueError(f"The fitted model is explosive: its paths overflow after {int(finite.sum())} steps.")
    return values, expected.sum(2)


def _draws(
    stack: Stack, origin: Origin, plan: Plan, horizon: int, n_paths: int, generator: torch.Generator
) -> tuple[Array, Array]:
    """The mean [H, N, F] and the paths [n_paths, H, N, F] of the plan's last `horizon` steps, in the user's units."""
    last = origin.last
    paths_at_once = max(1, block_rows(last.x, 2) // last.x.shape[1])
    paths_per_draw = np.bincount(np.arange(n_paths) % len(stack.top.posterior_draws)).tolist()
    blocks = [
        paths(*origin.of_draw(stack, draw), plan, len(block), generator)
        for draw, count in enumerate(paths_per_draw)
        for block in np.array_split(range(count), -(-count // paths_at_once))
    ]
    samples = torch.cat([values[-horizon:].permute(2, 0, 1, 3) for values, _ in blocks])
    mean = torch.stack([total for _, total in blocks]).sum(0) / n_paths
    mean[:1] = origin.outlook.mean()
    if origin.outlook.floor is not None:  # against rounding
        mean = mean.maximum(origin.outlook.floor)
    return last.in_user_units(mean[-horizon:]).cpu().numpy(), last.in_user_units(samples).cpu().numpy()


def _tail_paths(stack: Stack, origin: Origin, plan: Plan, horizon: int, n_paths: int, seed: int | None) -> Array:
    return _draws(stack, origin, plan, horizon, n_paths, seeded(seed, origin.last.x.device))[1]


def with_dependence(runner: ChunkedRunner, past: TemporalGraph) -> Stack:
    """The runner's stack, knowing how the nodes of this graph move together."""
    stack = runner.stack
    if stack.dependence is not None and stack.dependence.knows_most(past.nodes):
        return stack
    return replace(stack, dependence=learn_dependence(runner, [past]))


def forecast(runner: ChunkedRunner, future: Future, n_samples: int | None, random_state: int | None) -> Forecast:
    """The runner's stack answers."""
    upcoming = None if future.covariates is None else future.covariates[0]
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
        *_draws(stack, origin, plan, horizon, n_paths, seeded(random_state, origin.last.x.device)),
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
    values, _ = paths(stack, origin, plan, 1, seeded(random_state, device))
    x = origin.last.in_user_units(values[:, :, 0]).cpu().numpy()
    return TemporalGraph(x, edges, weights, nodes=nodes, features=features, covariates=known, covariate_names=names)
