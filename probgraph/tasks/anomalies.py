"""Tail probabilities: how rarely the model expects a value as extreme, or a sensor as stuck, as the one observed."""

from functools import partial

import torch
from torch import Tensor

from probgraph._core.tensors import is_observed
from probgraph._core.typing import Tensors
from probgraph.emissions.base import Emission, log_terms
from probgraph.inference.predictive import Mixture
from probgraph.inference.preprocessor import PreparedGraph


def _tails_and_cells(family: Emission, parameters: Tensors, weights: Tensor, x: Tensor, resolution: Tensor) -> Tensor:
    """[M, F, 2]: each value's two-sided tail, and the probability of reading exactly that value.

    A feature is judged given the earlier ones, which makes the tails independent of each other.
    """
    terms = log_terms(family, parameters, x)
    shares = (weights.log()[..., None] + torch.nn.functional.pad(terms[..., :-1].cumsum(2), (1, 0))).softmax(1)
    density = (shares * terms.exp()).sum(1)
    if family.unordered:  # no category is extreme, but some are rare
        chances = torch.einsum("mcf,cfk->mfk", shares, parameters["probability"])
        tail = (chances * (chances <= density[..., None] * (1 + 1e-9))).sum(2)
    else:
        below = (shares * family.conditional_cdf(parameters, x)).sum(1)
        tail = 2 * torch.minimum(below, 1 - below + density * family.discrete)
    return torch.stack([tail, density if family.discrete else density * resolution], 2).clamp_(0, 1)


def _resolution(x: Tensor) -> Tensor:
    """[T, 1, F]: the smallest change of any node so far, which shows how finely values are recorded."""
    changes = x.diff(dim=0, prepend=x[:1]).abs()
    return changes.masked_fill_(~(changes > 0), torch.inf).amin(1, keepdim=True).cummin(0).values


def tail_probabilities(predicted: Mixture, graph: PreparedGraph) -> Tensor:
    """[T, N]: uniform on (0, 1) where the model is right, and conservative for discrete values."""
    x, family = graph.x, predicted.family
    resolution = (_resolution(graph.in_user_units(x)) / graph.spread).expand_as(x)
    tail, cell = predicted.map(partial(_tails_and_cells, family), x, resolution).unbind(3)

    # A stuck sensor is all too predictable, so runs of one value are tested on their own.
    changes = x.diff(dim=0, prepend=torch.full_like(x[:1], torch.nan))
    repeats = changes == 0
    # Some nodes round more coarsely than the finest, so a repeat is at least as likely as runs have been so far.
    beginnings, chances = (
        (flags.sum(1, keepdim=True).cumsum(0) - flags.sum(1, keepdim=True)).double()
        for flags in (repeats & repeats.diff(dim=0, prepend=repeats[:1]), is_observed(changes))
    )
    cell = cell if family.discrete else cell.maximum(beginnings / (chances + 1))
    evidence = torch.where(repeats, -cell.nan_to_num(1).clamp(min=1e-300).log(), 0).cumsum(0)
    run = evidence - torch.where(repeats, 0, evidence).cummax(0).values
    # Halved, chance repeats add only about level**2 to the false alarms at any level.
    log_tail = torch.minimum(tail.log(), -run / 2).masked_fill_(x.isnan(), 0)

    # Fisher's method, which for one feature changes nothing.
    return torch.special.gammaincc(is_observed(x).sum(2).clamp(min=1).double(), -log_tail.sum(2))
