"""Which of a layer's states the data do not need: remove them one at a time, and see what is lost."""

import math
from dataclasses import replace

import pandas as pd
import torch
from torch import Tensor

from probgraph import kernels
from probgraph.emissions.base import Emission
from probgraph.fitting.em import Fitted, LayerData, Schedule, fit_layer
from probgraph.inference.batch import TiledBatch
from probgraph.inference.layer import Layer

_REFIT = Schedule(max_iter=20, tol=1e-5, pseudocount=0.1)


def _without(layer: Layer, state: int, family: Emission) -> Layer:
    rows = torch.tensor([row for row in range(layer.n_states + 1) if row != state])  # the last is the initial one
    states = rows[:-1]
    transition, emission = layer.transition[:, rows][..., states], family.select_states(layer.emission, states)
    return Layer(layer.depth, transition / transition.sum(2, keepdim=True), emission)


def state_usage(layer: Layer, batch: TiledBatch, context: Tensor | None) -> pd.DataFrame:
    """The table that `HMM4G.state_usage` describes."""
    family, n_observed = batch.family, int(batch.observed.count_nonzero())
    if not n_observed:
        raise ValueError("Nothing is observed.")

    def log_likelihood(candidate: Layer) -> float:
        return float(kernels.forward(*candidate.kernel_inputs(batch, context)).log_density.sum(dtype=torch.float64))

    shares = kernels.forward_backward(*layer.kernel_inputs(batch, context)).counts.sum((0, 1)).cpu()
    table = pd.DataFrame({"share": shares / shares.sum(), "loss": math.inf, "needed": True}).rename_axis("state")
    remaining, layer = list(range(layer.n_states)), replace(layer, draws=())
    best, previous, removed = math.inf, math.nan, -1
    while True:
        data = LayerData.of(batch, layer.depth, layer.n_states, context)
        layer = fit_layer(Fitted(layer, [], ""), data, _REFIT, lambda fitted: None).layer
        fit = log_likelihood(layer)
        if removed >= 0:
            table.loc[removed, "loss"] = (previous - fit) / n_observed
        if (bic := math.log(n_observed) * layer.n_parameters(family) - 2 * fit) < best:
            best, table["needed"] = bic, table.index.isin(remaining)
        if len(remaining) == 1:
            return table
        smaller = [_without(layer, state, family) for state in range(len(remaining))]
        cheapest = max(range(len(smaller)), key=lambda state: log_likelihood(smaller[state]))
        layer, removed, previous = smaller[cheapest], remaining.pop(cheapest), fit
