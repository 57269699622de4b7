"""A layer's log-likelihood, with the states summed out by the kernels, as a function that autograd can use."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from probgraph import kernels
from probgraph._core.tensors import to_device
from probgraph._core.typing import Tensors
from probgraph.fitting.em import LayerData
from probgraph.inference.evidence import EvidenceSource
from probgraph.kernels.contract import LANES, LEAST_PROBABILITY, Chains


class _ForwardBackward(torch.autograd.Function):
    """The gradient of a log-likelihood is that of the expected complete one, which an E-step sums."""

    @staticmethod
    def forward(ctx: Any, log_transition: Tensor, table: Tensor, chains: Chains, source: EvidenceSource) -> Tensor:
        transition, table = log_transition.detach().exp().clamp_(min=LEAST_PROBABILITY), table.detach()
        expected = kernels.forward_backward(
            chains, transition, source.as_evidence(table), keep_smoothed=source.needs_smoothed
        )
        ctx.save_for_backward(expected.counts, source.gradient(table, expected))
        return expected.log_likelihood

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None, None]:
        counts, by_table = ctx.saved_tensors
        return upstream * counts, upstream * by_table, None, None


class Likelihood:
    """Of one layer on fixed data and contexts, in the units of the data."""

    def __init__(self, data: LayerData) -> None:
        ((self._chains, self._source),) = data.parts()
        self._log_jacobian, self._device, self.n_observed = data.log_jacobian, data.device, data.n_observed
        # Of up to 32 nodes, which the kernels run side by side. Tiles that are joined cannot be parted.
        self.n_groups = len(self._chains.carried) if self._chains.joins is None else 1

    def minibatch(self, n_nodes: int, rng: np.random.Generator) -> Tensor | None:
        """Random groups that hold about `n_nodes` nodes; None if that is all of them."""
        size = math.ceil(n_nodes / LANES)
        return None if size >= self.n_groups else torch.from_numpy(np.sort(rng.choice(self.n_groups, size, False)))

    def __call__(self, log_transition: Tensor, emission: Tensors, minibatch: Tensor | None = None) -> Tensor:
        """A float64 scalar; from a `minibatch`, an unbiased estimate.

        `log_transition` is [slots, C + 1, C], with the initial distribution in row C. `emission` holds the family's
        parameters, for standardised values.
        """
        chains, source, scale = self._chains, self._source, 1.0
        if minibatch is not None:
            chains, rows = chains.of_tiles(minibatch.to(self._device))
            source, scale = source.of_rows(rows), self.n_groups / len(minibatch)
        table = source.table(to_device(emission, self._device), log_transition.shape[2])
        total = _ForwardBackward.apply(log_transition.to(self._device), table, chains, source)
        return scale * total.to(log_transition.device) + self._log_jacobian
