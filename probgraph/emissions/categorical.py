"""Categorical emissions with independent features."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from probgraph._core.tensors import is_observed
from probgraph._core.typing import Tensors
from probgraph.emissions.base import Emission


def _ranks(parameters: Tensors, x: Tensor, *, inclusive: bool = False) -> Tensor:
    """[F, M]: how many categories lie below each value, which for a category is its position."""
    return torch.searchsorted(parameters["categories"], x.T.nan_to_num(-1).contiguous(), right=inclusive)


def _look_up(table: Tensor, ranks: Tensor) -> Tensor:
    """[M, C, F] from a table [C, F, K]."""
    return table.gather(2, ranks.expand(len(table), -1, -1)).permute(2, 0, 1)


@dataclass(frozen=True)
class Categorical(Emission):
    """Independent features, whose categories are the whole numbers that each took in training.

    Its parameters are `categories` [F, K], sorted and padded with infinity, and `probability` [C, F, K].

    Parameters
    ----------
    pseudocount : float
        The prior count of each category.
    """

    pseudocount: float
    unordered = True
    prior = "dirichlet"
    stateless = ("categories",)

    def invalid(self, parameters: Tensors | None, x: Tensor) -> tuple[Tensor, str] | None:
        if parameters is None:
            return super().invalid(parameters, x)
        categories = parameters["categories"].to(x.device)
        known = torch.stack([torch.isin(x[..., feature], row) for feature, row in enumerate(categories)], -1)
        return ~known & (is_observed(x)), "that category did not occur in the training data"

    def start(self, sample: Tensor, n_states: int, rng: np.random.Generator) -> Tensors:
        found = [column[is_observed(column)].unique() for column in sample.T]
        parameters = {"categories": pad_sequence(found, batch_first=True, padding_value=torch.inf)}
        frequency = self.statistics(parameters, sample, sample.new_ones(len(sample), 1))
        return self.update(parameters, frequency * torch.tensor(rng.exponential(size=(n_states, *frequency.shape[1:]))))

    def log_density(self, parameters: Tensors, x: Tensor, **inputs: Tensor) -> Tensor:
        return _look_up(parameters["probability"].log(), _ranks(parameters, x))

    def statistics(self, parameters: Tensors, x: Tensor, weights: Tensor, **inputs: Tensor) -> Tensor:
        features, rows = is_observed(x).T.nonzero(as_tuple=True)
        counts = weights.new_zeros(*parameters["categories"].shape, weights.shape[1])
        places = features, _ranks(parameters, x)[features, rows]
        return counts.index_put_(places, weights[rows], accumulate=True).permute(2, 0, 1)

    def update(self, parameters: Tensors, statistics: Tensor) -> Tensors:
        counts = (statistics + self.pseudocount) * parameters["categories"].isfinite()
        return {"categories": parameters["categories"], "probability": counts / counts.sum(2, keepdim=True)}

    def log_prior(self, parameters: Tensors) -> Tensor:
        return self.pseudocount * parameters["probability"].log().nan_to_num(neginf=0).sum()

    def mean(self, parameters: Tensors, **inputs: Tensor) -> Tensor:
        return (parameters["probability"] * parameters["categories"].nan_to_num(posinf=0)).sum(2)

    def cdf(self, parameters: Tensors, x: Tensor, **inputs: Tensor) -> Tensor:
        cumulative = torch.nn.functional.pad(parameters["probability"].cumsum(2), (1, 0))
        return _look_up(cumulative, _ranks(parameters, x, inclusive=True))

    def sample(self, parameters: Tensors, states: Tensor, generator: torch.Generator, **inputs: Tensor) -> Tensor:
        chances = parameters["probability"][states]
        ranks = torch.multinomial(chances.flatten(0, 1), 1, generator=generator).view(len(states), -1)
        return parameters["categories"].T.gather(0, ranks)

    def n_parameters(self, parameters: Tensors) -> int:
        n_states, n_features, _ = parameters["probability"].shape
        return n_states * (int(parameters["categories"].isfinite().sum()) - n_features)
