"""Forecasts from many origins at once, as copies of the graph, which costs little more than one of them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from probgraph.data.graph import TemporalGraph
from probgraph.inference.carry import NO_PAST, Carry
from probgraph.inference.chunking import ChunkedRunner
from probgraph.tasks.paths import Origin, Plan, paths
from probgraph.tasks.skimming import skim_early_steps


def _origins(runner: ChunkedRunner, graph: TemporalGraph, steps: Sequence[int]) -> Iterator[Origin]:
    stack, device, scaling = runner.stack, runner.device, runner.stack.preprocessor.covariates
    carry, done = skim_early_steps(runner, graph[: steps[0]]) if steps[0] else (NO_PAST, 0)
    for step in steps:
        # Before the first step comes one at which nobody is there yet.
        part = graph[done:step] if step else graph[:1].replace(present=np.zeros((1, graph.n_nodes), bool))
        prepared = stack.prepare(part, device, scaling.of(graph[step : step + 1])[0] if scaling else None)
        prepared = prepared if step else prepared._replace(position=prepared.position - 1)
        (origin, carry), done = Origin.after(stack, stack.batch([prepared], carry)), step
        yield origin


def _interleaved(parts: Sequence[Tensor], node_axis: int) -> Tensor:
    return torch.stack(list(parts), node_axis + 1).flatten(node_axis, node_axis + 1)


def _as_one(origins: Sequence[Origin]) -> Origin:
    """With a copy of each node for each origin. All take the first one's edges."""
    lasts, carries, outlooks = zip(*origins, strict=True)
    present, positions = _interleaved([last.present for last in lasts], 1), np.array([last.position for last in lasts])
    tensors, first = [carry.to_tensors() for carry in carries], outlooks[0]
    carry = Carry.from_tensors({name: _interleaved([own[name] for own in tensors], 0) for name in tensors[0]})
    outlook = replace(
        first,
        weights=_interleaved([own.weights for own in outlooks], 1),
        inputs={name: _interleaved([own.inputs[name] for own in outlooks], 1) for name in first.inputs},
        floor=None if first.floor is None else _interleaved([own.floor for own in outlooks], 1),
    )
    return Origin(lasts[0]._replace(absent=~present, position=positions), carry, outlook)


def backtest_paths(
    runner: ChunkedRunner, graph: TemporalGraph, steps: Sequence[int], horizon: int, n_paths: int
) -> Tensor:
    """[paths, origins, horizon, N, F]: the steps from each of the rising `steps` on, drawn given those before it.

    The family must take values as they are, and any seasons must be a tracker's.
    """
    stack, origin, known = runner.stack, _as_one(list(_origins(runner, graph, steps))), None
    if scaling := stack.preprocessor.covariates:
        rows = np.add.outer(range(horizon), steps).clip(max=len(graph) - 1)
        known = scaling.of(graph)[rows].swapaxes(1, 2).reshape(horizon, graph.n_nodes * len(steps), -1)
    plan = Plan.of(stack, origin.last, graph.nodes, [None] * horizon, known)
    plan = plan._replace(loadings=plan.loadings.repeat_interleave(len(steps), 0))
    drawn, _ = paths(stack, origin, plan, n_paths, np.random.default_rng(0))
    return drawn.unflatten(1, (graph.n_nodes, len(steps))).permute(3, 2, 0, 1, 4)
