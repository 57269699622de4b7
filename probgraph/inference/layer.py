"""One input-output HMM, and its fit by expectation-maximisation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from probgraph import kernels
from probgraph._core.tensors import to_device
from probgraph._core.typing import Tensors
from probgraph.emissions import Emission
from probgraph.inference.batch import TiledBatch
from probgraph.kernels.contract import Chains, Evidence, Filtering


@dataclass(frozen=True)
class Layer:
    depth: int
    transition: Tensor  # [slots, states + 1, states] float64; the last row is the initial distribution
    emission: Tensors
    # A variational layer's parameters are its posterior mean, and its results average over these draws.
    draws: Sequence["Layer"] = ()
    posterior: Tensors = field(default_factory=dict)

    @property
    def n_states(self) -> int:
        return self.transition.shape[2]

    @property
    def posterior_draws(self) -> Sequence["Layer"]:
        return self.draws or [self]

    def n_parameters(self, family: Emission) -> int:
        return self.transition[..., 1:].numel() + family.n_parameters(self.emission)

    def to(self, device: torch.device | str) -> "Layer":
        return Layer(self.depth, self.transition.to(device), to_device(self.emission, device))

    def kernel_inputs(
        self, batch: TiledBatch, context: Tensor | None, draw: int = 0
    ) -> tuple[Chains, Tensor, Evidence]:
        layer = self.to(batch.device)
        evidence = batch.observations.evidence(layer.emission, self.n_states)
        return batch.chains(self.depth, self.n_states, context, draw), layer.transition, evidence

    def filterings(self, batch: TiledBatch, context: Tensor | None) -> Iterator[Filtering]:
        """One forward pass per member."""
        for draw, member in enumerate(self.posterior_draws):
            yield kernels.forward(*member.kernel_inputs(batch, context, draw))

    def all_emissions(self, family: Emission) -> Tensors:
        """The members' states one after another, as the parameters of one mixture."""
        if not self.draws:
            return self.emission
        return {
            name: value if name in family.stateless else torch.cat([draw.emission[name] for draw in self.draws])
            for name, value in self.emission.items()
        }
