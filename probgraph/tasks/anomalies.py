"""Tail probabilities: how rarely the model expects a value as extreme, or a sensor as stuck, as the one observed."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probgraph._core.tensors import is_observed
from probgraph.data.graph import TemporalGraph
from probgraph.emissions.base import log_terms
from probgraph.inference.batch import TiledBatch
from probgraph.inference.predictive import Mixture, MixtureRows
from probgraph.inference.preprocessor import PreparedGraph
from probgraph.inference.stack import Stack


def _tails_and_cells(predicted: MixtureRows, x: Tensor, resolution: Tensor) -> Tensor:
    """[M, F, 2]: each value's two-sided tail, and the probability of reading exactly that value.

    A feature is judged given the earlier ones, which makes the tails independent of each other.
    """
    family, parameters, weights, inputs, _ = predicted
    terms = log_terms(family, parameters, x, inputs)
    earlier_terms = torch.nn.functional.pad(terms[..., :-1].cumsum(2), (1, 0))
    shares = (weights.log()[..., None] + earlier_terms).softmax(1)
    density = (shares * terms.exp()).sum(1)
    if family.unordered:  # no category is extreme, but some are rare
        chances = predicted.category_probabilities(shares)
        as_rare = chances <= density[..., None] * (1 + 1e-9)  # the value's own category, despite rounding
        tail = (chances * as_rare).sum(2)
    else:
        at_most = (shares * family.conditional_cdf(parameters, x, **inputs)).sum(1)
        at_least = 1 - at_most + density if family.discrete else 1 - at_most
        tail = 2 * torch.minimum(at_most, at_least)
    return torch.stack([tail, density if family.discrete else density * resolution], 2).clamp_(0, 1)


def _resolution(x: Tensor) -> Tensor:
    """[T, 1, F]: the smallest change of any node so far, which shows how finely values are recorded."""
    changes = x.diff(dim=0, prepend=x[:1]).abs()
    return changes.masked_fill_(~(changes > 0), torch.inf).amin(1, keepdim=True).cummin(0).values


def _count_before(flags: Tensor) -> Tensor:
    """[T, 1, F]: how many `flags` [T, N, F] are set, over all nodes, in the steps before each."""
    per_step = flags.sum(1, keepdim=True)
    return (per_step.cumsum(0) - per_step).double()


def _run_surprise(x: Tensor, cell: Tensor, is_discrete: bool) -> Tensor:
    """[T, N, F]: minus the log-probability of the run of identical values that ends at each step."""
    changes = x.diff(dim=0, prepend=torch.full_like(x[:1], torch.nan))
    repeats = changes == 0
    if not is_discrete:
        # Some nodes round more coarsely than the finest, so a repeat is at least as likely as runs have been so far.
        begins_run = repeats & repeats.diff(dim=0, prepend=repeats[:1])
        cell = cell.maximum(_count_before(begins_run) / (_count_before(is_observed(changes)) + 1))
    total = torch.where(repeats, -cell.nan_to_num(1).clamp(min=1e-300).log(), 0).cumsum(0)
    return total - torch.where(repeats, 0, total).cummax(0).values


def tail_probabilities(predicted: Mixture, graph: PreparedGraph) -> Tensor:
    """[T, N]: uniform on (0, 1) where the model is right, and conservative for discrete values."""
    x = graph.x
    resolution = (_resolution(graph.in_user_units(x)) / graph.spread).expand_as(x)
    tail, cell = predicted.map(_tails_and_cells, x, resolution).unbind(3)
    # A stuck sensor is all too predictable, so runs of one value are tested on their own. With their surprise halved,
    # chance repeats add only about level**2 to the false alarms at any level.
    run = _run_surprise(x, cell, predicted.family.discrete)
    log_tail = torch.minimum(tail.log(), -run / 2).masked_fill_(x.isnan(), 0)
    # Fisher's method, which for one feature changes nothing.
    return torch.special.gammaincc(is_observed(x).sum(2).clamp(min=1).double(), -log_tail.sum(2))


def anomaly_tables(stack: Stack, batch: TiledBatch, graphs: Sequence[TemporalGraph]) -> list[pd.DataFrame]:
    """The tables that `HMM4G.anomalies` describes, for the `graphs` that the batch was made of."""
    mixtures, output, _ = stack.one_step_predictive(batch)
    densities, tables = batch.log_densities(output.log_density), []
    for graph, prepared, predicted, density in zip(graphs, batch.graphs, mixtures, densities, strict=True):
        surprise, tail = -density.cpu().numpy(), tail_probabilities(predicted, prepared).cpu().numpy()
        steps, nodes = np.nonzero(~np.isnan(surprise))
        labels = {"time": graph.times[steps], "node": graph.nodes[nodes]}
        tables.append(
            pd.DataFrame(labels | {"surprise": surprise[steps, nodes], "tail_probability": tail[steps, nodes]})
        )
    return tables
