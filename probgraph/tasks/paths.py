"""Drawing future steps: each draw is filtered by every layer, so uncertainty travels along the edges."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probgraph._core.memory import allocate
from probgraph._core.tensors import block_rows
from probgraph._core.threads import map_in_threads
from probgraph._core.typing import Array
from probgraph.data.edges import Edges
from probgraph.emissions.tracked import Tracked
from probgraph.inference.batch import TiledBatch
from probgraph.inference.carry import Carry
from probgraph.inference.dependence import fill_normal_scores
from probgraph.inference.predictive import Mixture
from probgraph.inference.preprocessor import PreparedGraph
from probgraph.inference.stack import Stack
from probgraph.preprocessing.aggregation import Neighbours
from probgraph.preprocessing.tracking import SHARED_BY_PATHS

_FEATURES_COUNTED = 4  # in a block's size; some work is done feature by feature, and would crawl on shorter ones
_VALUES_AT_ONCE = 1 << 21  # per step, in all threads together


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


def paths(stack: Stack, origin: Origin, plan: Plan, n_paths: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Standardised draws [H, N, paths, F], and the sum over paths of the means they were drawn around.

    Blocks of paths run side by side. Their sizes and seeds do not depend on the number of threads.
    """
    x, generator = origin.last.x, _seeded(rng, origin.last.x.device)
    n_nodes, n_features, _ = plan.loadings.shape
    values = allocate((len(plan.neighbours), n_nodes, n_paths, n_features), x.dtype, x.device)
    for step in values:  # each holds its normal scores until it is drawn
        fill_normal_scores(step, plan.loadings, generator)

    chains_per_block = block_rows(x, 2 * min(n_features, _FEATURES_COUNTED))
    n_blocks = 1 << max(0, math.ceil(math.log2(n_nodes * n_paths / chains_per_block)))  # so that threads share evenly
    blocks = [(block, _seeded(rng, x.device)) for block in values.tensor_split(min(n_blocks, n_paths), 2)]
    n_at_once = 1 if x.is_cuda else _VALUES_AT_ONCE // blocks[0][0][0].numel()
    totals = map_in_threads(lambda block: _fill(stack, origin, plan, *block), blocks, n_at_once)
    if not (finite := values.flatten(1).sum(1).isfinite()).all():
        raise ValueError(f"The fitted model is explosive: its paths overflow after {int(finite.sum())} steps.")
    return values, torch.stack(totals).sum(0)


def _seeded(rng: np.random.Generator, device: torch.device) -> torch.Generator:
    return torch.Generator(device).manual_seed(int(rng.integers(2**63)))


def _fill(stack: Stack, origin: Origin, plan: Plan, block: Tensor, generator: torch.Generator) -> Tensor:
    """Turn the normal scores in `block` [H, N, paths, F] into draws. Returns the sum of their means, [H, N, F].

    The paths run as independent copies of the graph, with each node's copies side by side.
    """
    n_paths, totals = block.shape[2], []
    last, carry = origin.last, _copies(origin.carry, n_paths)
    outlook = origin.outlook.select(lambda rows: rows.repeat_interleave(n_paths, 1))
    absent = None if last.absent is None else last.absent.repeat_interleave(n_paths, 1)
    for step, (neighbours, scores) in enumerate(zip(plan.neighbours, block, strict=True), 1):
        if outlook.family.has_latent or plan.loadings.shape[2]:
            draws = outlook.map(lambda rows, own: rows.draw_at(own, generator), scores.flatten(0, 1)[None])
        else:
            draws = outlook.map(lambda rows: rows.draw(generator))
        scores.copy_(draws.view(scores.shape))
        # Averaging means leaves less noise, but those with a root or a bound are dear, and their draws are stratified.
        is_dear = outlook.family.has_latent and (outlook.floor is not None or isinstance(outlook.family, Tracked))
        totals.append((draws if is_dear else outlook.mean()).view(scores.shape).sum(1))
        if step < len(block):
            drawn = last._replace(
                x=draws if absent is None else draws.masked_fill(absent, torch.nan),
                absent=absent,
                neighbours=neighbours,
                position=last.position + step,
                covariates=None if plan.covariates is None else plan.covariates[step - 1 : step + 1],
                n_drawn=step,
            )
            (outlook,), carry = stack.predict(stack.batch([drawn], carry))
    return torch.stack(totals)


def _copies(carry: Carry, n_paths: int) -> Carry:
    shared = {name: value for name, value in carry.regressors.items() if name == SHARED_BY_PATHS}
    own = replace(carry, regressors={name: value for name, value in carry.regressors.items() if name not in shared})
    own = own.map(lambda value: value.repeat_interleave(n_paths, 0))
    return replace(own, regressors=own.regressors | shared)
