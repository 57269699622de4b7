"""Fitting one layer by expectation-maximisation."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from probgraph import kernels
from probgraph._core.collectives import ProcessGroup
from probgraph._core.tensors import to_host
from probgraph.emissions.base import Emission
from probgraph.inference.batch import TiledBatch
from probgraph.inference.evidence import EvidenceSource
from probgraph.inference.layer import Layer
from probgraph.kernels.contract import Chains


class Fitted(NamedTuple):
    """A layer, and how its fit went."""

    layer: Layer
    history: list[float]  # the objective per observed node-step before each update
    stop_reason: str  # empty while the fit goes on


class Schedule(NamedTuple):
    """How EM runs."""

    max_iter: int
    tol: float
    pseudocount: float


def start_layer(
    depth: int, n_slots: int, n_states: int, family: Emission, sample: Tensor, rng: np.random.Generator
) -> Layer:
    """Sticky transitions, a little noisy so that states that start alike can part."""
    shape = (n_slots, n_states + 1, n_states)
    rows = rng.uniform(0.9, 1.1, shape) / n_states + np.eye(*shape[1:])
    return Layer(depth, torch.tensor(rows / rows.sum(2, keepdims=True)), family.start(sample, n_states, rng))


def count_and_jacobian(batch: TiledBatch) -> Tensor:
    """[2]: the observed node-steps and the log-Jacobian, which add up over batches and ranks."""
    return torch.tensor([int(batch.observed.count_nonzero()), batch.log_jacobian], dtype=torch.float64)


@dataclass(frozen=True)
class LayerData:
    """All that one layer learns from. The sums are over all parts, on all ranks."""

    family: Emission
    device: torch.device
    n_observed: int
    log_jacobian: float
    parts: Callable[[], Iterable[tuple[Chains, EvidenceSource]]]
    ranks: ProcessGroup

    @classmethod
    def of(cls, batch: TiledBatch, depth: int, n_states: int, context: Tensor | None) -> "LayerData":
        part = batch.chains(depth, n_states, context), batch.evidence
        n_observed, log_jacobian = batch.ranks.all_reduce([count_and_jacobian(batch)])[0].tolist()
        return cls(batch.family, batch.device, int(n_observed), log_jacobian, lambda: [part], batch.ranks)

    def expectations(self, layer: Layer) -> Sequence[Tensor]:
        """The E-step: the log-likelihood of standardised values, the transition counts, and the family's statistics."""
        sums: list[Tensor] = []
        for chains, source in self.parts():
            evidence = source.given(layer.emission, layer.n_states)
            expected = kernels.forward_backward(chains, layer.transition, evidence, keep_smoothed=source.needs_smoothed)
            terms = [expected.log_likelihood, expected.counts, source.statistics(layer.emission, expected)]
            sums = [total + term for total, term in zip(sums, terms, strict=True)] if sums else terms
        # The M-step is a few dozen tiny operations, which the CPU does sooner than a GPU can launch them.
        return self.ranks.all_reduce(to_host(sums))


def fit_layer(start: Fitted, data: LayerData, schedule: Schedule, watch: Callable[[Fitted], None]) -> Fitted:
    """EM, going on from `start`'s history. `watch` sees the fit after each iteration but the last.

    Even on small tensors, torch's `log`, `matmul` and `solve` wake its threads, which then spin for milliseconds on
    the cores that the kernels need. So the M-steps that follow fast kernels do without them.
    """
    max_iter, tol, pseudocount = schedule
    layer, family, history = start.layer, data.family, list(start.history)
    while True:
        log_likelihood, counts, statistics = data.expectations(layer)
        emission = layer.emission if history else family.anchored(layer.emission, statistics)
        log_prior = torch.xlogy(pseudocount, layer.transition).sum() + family.log_prior(emission)
        counts, emission = counts + pseudocount, family.update(emission, statistics)
        layer = Layer(layer.depth, counts / counts.sum(2, keepdim=True), emission)
        history.append((float(log_likelihood + log_prior) + data.log_jacobian) / data.n_observed)
        if not math.isfinite(history[-1]):
            raise ValueError(
                f"The objective of layer {layer.depth} is {history[-1]} at iteration {len(history) - 1}: "
                f"{type(family).__name__} gave some value no finite density under any state."
            )
        converged = tol > 0 and len(history) > 1 and history[-1] - history[-2] < tol
        if converged or len(history) == max_iter:
            return Fitted(layer, history, "converged" if converged else "max_iter")
        watch(Fitted(layer, history, ""))
