"""A link head for any network: two nodes' outputs at one step give the probability of their edge at the next."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from probgraph._core.devices import DTYPES, private_generator
from probgraph._core.typing import Array
from probgraph._core.validation import seeded_generator
from probgraph.data.graph import TemporalGraph
from probgraph.kernels.placement import NETWORK_COST, choose_device
from probgraph.neural.base import NeuralModel
from probgraph.neural.preprocessor import Rules, hold_out
from probgraph.neural.training import Lesson

_WIDTH = 16  # of the vectors whose product says how well two nodes go together
_NEGATIVES_PER_EDGE = 10


class LinkHead:
    """Trains `model` on the edges before the step `validation`, and stops early on those from there on."""

    def __init__(self, model: NeuralModel, graph: TemporalGraph, validation: int, *, directed: bool) -> None:
        model._check_settings()
        self.model, self.directed = model, directed
        edges = graph.flat_edges
        # Each edge as (step, sender, receiver), with the step that predicts it.
        table = np.vstack([edges.steps - 1, edges.pairs])[:, (edges.steps > 0) & (edges.pairs[0] != edges.pairs[1])]
        n_learned = np.count_nonzero(table[0] < validation - 1)
        if not n_learned:
            raise ValueError("No training step after the first has an edge.")
        self.draws_per_pair = _NEGATIVES_PER_EDGE * n_learned / ((validation - 1) * graph.n_nodes**2)

        dtype, rng = DTYPES[model.dtype], seeded_generator(model.random_state)
        device = choose_device(model.device, dtype, [graph.present.shape], cost=NETWORK_COST)
        rules = Rules.learn(hold_out([graph], validation, 1), 1, model.scale == "node", model.use_weights)
        data = rules.union([graph], dtype).snapshots(np.arange(graph.n_nodes), device)

        def lesson(first: int, stop: int) -> Lesson:
            """Its targets are the first step of each run that counts, and the run's edges."""
            starts = range(0, stop, model.truncation)
            runs = [data.during(start, min(start + model.truncation, stop)) for start in starts]
            targets = []
            for start, run in zip(starts, runs, strict=True):
                own = table[:, (table[0] >= max(first, start)) & (table[0] < start + len(run.x))] - [[start], [0], [0]]
                targets.append((max(first - start, 0), torch.tensor(own, device=device)))
            return Lesson(runs, targets)

        with private_generator(rng):
            network = model.build(rules.n_inputs, (_WIDTH + 1) * (2 if directed else 1)).to(device, dtype)
            learned, checked = lesson(0, validation - 1), lesson(validation - 1, len(graph) - 1)
            model._adopt(network, rules, model._descend(network, [learned], [checked], self._loss, rng))

    def _sides(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Of nodes as senders and as receivers, such that a pair's product is its fit plus both ends' activity."""
        senders, receivers = outputs.chunk(2, -1) if self.directed else (outputs, outputs)
        ones = torch.ones_like(senders[..., :1])
        return torch.cat([senders, ones], -1), torch.cat([receivers[..., :-1], ones, receivers[..., -1:]], -1)

    def _loss(self, outputs: Tensor, targets: tuple[int, Tensor]) -> tuple[Tensor, int]:
        """The logistic loss of the edges against random non-edges. Validation always draws the same ones."""
        (first, edges), (n_steps, size, _) = targets, outputs.shape
        if first >= n_steps:
            return outputs.new_zeros(()), 0
        generator = None if torch.is_grad_enabled() else torch.Generator().manual_seed(0)
        count = math.ceil(self.draws_per_pair * (n_steps - first) * size**2)
        drawn = torch.randint(first * size**2, n_steps * size**2, (count,), generator=generator).to(edges.device)
        linked = (edges[0] * size + edges[1]) * size + edges[2]
        keys = torch.cat([linked, drawn[~torch.isin(drawn, linked)]])
        senders, receivers = (side.flatten(0, 1) for side in self._sides(outputs))
        logits = (senders[keys // size] * receivers[keys // size**2 * size + keys % size]).sum(1)
        return softplus(-logits[: len(linked)]).sum() + softplus(logits[len(linked) :]).sum(), len(keys)

    def scorers(self, graph: TemporalGraph, start: int) -> Iterator[Callable[[Array], Array]]:
        """For each step from `start` on, a function from S senders to their probabilities of each edge, [S, N]."""
        for outputs in self.model._run(graph, "prediction")[start - 1 : -1]:
            yield partial(self._probabilities, *self._sides(outputs.double()))

    def _probabilities(self, senders: Tensor, receivers: Tensor, chosen: Array) -> Array:
        # Training met only some of the non-edges, which raised all odds by one factor.
        return (senders[chosen] @ receivers.T + math.log(self.draws_per_pair)).sigmoid().numpy()
