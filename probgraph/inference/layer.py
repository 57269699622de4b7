"""The parameters of one input-output HMM."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from probgraph import kernels
from probgraph._core.tensors import to_device
from probgraph._core.typing import Tensors
from probgraph.emissions.base import Emission
from probgraph.inference.batch import TiledBatch
from probgraph.inference.context import LayerOutput
from probgraph.kernels.contract import Chains, Evidence, Filtering


@dataclass(frozen=True)
class Layer:
    depth: int
    transition: Tensor  # [slots, states + 1, states] float64; the last row is the initial distribution
    emission: Tensors
    # A variational layer's parameters are its posterior mean, and its results average over these draws.
    draws: Sequence["Layer"] = ()
    posterior: Tensors = field(default_factory=dict)
    # The `mean` and `std` [C, F] of each state's training values, where the parameters are in other units.
    measures: Tensors = field(default_factory=dict)

    @property
    def n_states(self) -> int:
        return self.transition.shape[2]

    @property
    def posterior_draws(self) -> Sequence["Layer"]:
        """What results average over. A layer fitted by EM is its own one draw."""
        return self.draws or [self]

    def n_parameters(self, family: Emission) -> int:
        return self.transition[..., 1:].numel() + family.n_parameters(self.emission)

    def to(self, device: torch.device | str) -> "Layer":
        """The parameters on that device, without the draws."""
        return Layer(self.depth, self.transition.to(device), to_device(self.emission, device))

    def kernel_inputs(
        self, batch: TiledBatch, context: Tensor | None, draw: int = 0
    ) -> tuple[Chains, Tensor, Evidence]:
        """The arguments of every kernel. `draw` says whose carried states to go on from."""
        evidence = batch.evidence.given(self.emission, self.n_states)
        return batch.chains(self.depth, self.n_states, context, draw), self.transition, evidence

    def filterings(self, batch: TiledBatch, context: Tensor | None) -> Iterator[Filtering]:
        """One forward pass per posterior draw."""
        for index, draw in enumerate(self.posterior_draws):
            yield kernels.forward(*draw.kernel_inputs(batch, context, index))

    def filter(self, batch: TiledBatch, context: Tensor | None, keep_predicted: bool = False) -> LayerOutput:
        """The forward pass, averaged over the draws."""
        return LayerOutput(batch, self.depth, self.filterings(batch, context), keep_predicted)

    def all_emissions(self, family: Emission) -> Tensors:
        """The draws' states one after another, as the parameters of one mixture."""
        return family.merge_states([draw.emission for draw in self.draws], torch.cat) if self.draws else self.emission
