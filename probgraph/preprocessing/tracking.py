"""Regressors measured from each node's own level and scale, which follow its past."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probgraph._core.memory import allocate
from probgraph._core.tensors import is_observed
from probgraph._core.threads import in_parallel, row_bounds
from probgraph._core.typing import Array, Tensors
from probgraph.data.graph import TemporalGraph
from probgraph.data.labels import storable
from probgraph.preprocessing.aggregation import Neighbours
from probgraph.preprocessing.regressors import Series
from probgraph.preprocessing.roots import Root
from probgraph.preprocessing.seasonality import Calendar

SHARED_BY_PATHS = "profile"  # the part of the carry that drawn paths only read, and so need not copy
_SENT = ("lag 1", "lag 2", "average")
_WORK_PER_VALUE = 100  # in vector operations


class NodeFacts(NamedTuple):
    """What training says about each of a graph's nodes."""

    usual: Array  # [N, F, 7]; see the kernel
    effects: Array  # [N, F, waves + covariates + 1]; the last is a constant, which makes the mean in training 0

    @property
    def known_spreads(self) -> Array:
        """[N, F]: the deviations of the roots in training; 0 for a new node."""
        from probgraph.preprocessing.tracking_kernel import IS_KNOWN, SPREAD

        return self.usual[..., SPREAD] * self.usual[..., IS_KNOWN]


@dataclass(frozen=True, eq=False)
class Tracker:
    """Gives the inputs `offset`, `regressors` and `stretch` from a robust filter of each series.

    A state's mean is the offset, which is the node's level and seasonal part, plus a regression on distances from
    that level. So nothing depends on a node's size, and one wild value changes little.
    """

    lags: int
    decays: Sequence[float]
    calendar: Calendar
    root: Root
    is_counts: bool
    # The rest is learned.
    nodes: pd.Index = field(default_factory=lambda: pd.Index([]))
    attributes: Sequence[str] = ()  # those that say how large a new node is
    # `usual` and `effects` have a row for each of `nodes`, and a last one for others. `slopes`, `widening`, `gains`
    # and `sizes` have one per feature.
    fitted: Tensors = field(default_factory=dict)

    @property
    def _own_names(self) -> list[str]:
        lags = [f"own lag {lag}" for lag in range(1, self.lags + 1)]
        return [
            "intercept",
            *lags,
            *(f"own average {decay:g}" for decay in self.decays),
            "own lag 1 squared",
            "own habit of lag 1",
            "own habit of the average",
            "own median",
        ]

    @property
    def names(self) -> list[str]:
        return self._own_names + [f"{whose} {name}" for whose in ("neighbours", "everyone") for name in _SENT]

    @property
    def _state_width(self) -> int:
        from probgraph.preprocessing.tracking_kernel import LEVEL

        return LEVEL + 2 * (1 + self.lags + len(self.decays))

    @property
    def seasons(self) -> Sequence[float]:
        return self.calendar.seasons

    def is_beyond(self, x: Tensor, factor: float) -> Tensor:
        """Where `x` [..., F] is over `factor` times the size of the training data."""
        sizes = self.fitted["usual"][..., :2].abs().sum(2).amax(0)
        return x.abs() > factor * self.root.inverse(sizes).to(x.device)

    def facts_of(self, graph: TemporalGraph) -> NodeFacts:
        """By label. A new node's size is guessed from its attributes."""
        from probgraph.preprocessing.tracking_kernel import IS_KNOWN

        rows = self.nodes.get_indexer(storable(graph.nodes))  # -1, for a new node, is the last row
        usual, effects = (self.fitted[name].numpy()[rows] for name in ("usual", "effects"))
        if self.attributes and not usual[..., IS_KNOWN].all():
            sizes = np.exp(
                np.einsum("na,fak->nfk", log_attributes(graph, self.attributes), self.fitted["sizes"].numpy())
            )
            centre, spread, step = np.moveaxis(sizes, 2, 0)
            guess = np.stack(
                [centre, spread, step, centre - 2 * spread, centre + 2 * spread, 0 * centre, 0 * centre], 2
            )
            usual = np.where(np.isfinite(guess).all(2, keepdims=True) & (usual[..., IS_KNOWN, None] == 0), guess, usual)
        return NodeFacts(usual, effects)

    def effects(self, facts: NodeFacts, covariates: Array | None, steps: Array) -> Array:
        """[F, rows, N * origins]: the part of each value that is known in advance, at `steps` [rows, origins]."""
        waves, (n_rows, n_origins) = self.calendar.waves(steps), steps.shape
        by_wave, by_covariate, constant = np.split(facts.effects, [waves.shape[2], -1], 2)
        result = (waves.reshape(steps.size, -1) @ by_wave.transpose(1, 2, 0)).reshape(
            -1, n_rows, n_origins, len(by_wave)
        )
        result = result.swapaxes(2, 3).reshape(len(result), n_rows, -1)
        result += constant[..., 0].T.repeat(n_origins, 1)[:, None]
        if covariates is not None:
            result += np.einsum("tnk,nfk->ftn", covariates, by_covariate.repeat(n_origins, 0))
        return result

    def run(
        self, feature: int, values: Array, effects: Array, usual: Array, steps: Array, n_drawn: int, *arrays: Array
    ) -> None:
        """The kernel, on one feature. `arrays` are those that it changes."""
        from probgraph.preprocessing import tracking_kernel as kernel

        slopes, widening, gains = (self.fitted[name][feature].numpy() for name in ("slopes", "widening", "gains"))
        count_root = self.root.degree if self.is_counts else 0
        settings = kernel.Settings(slopes, np.array(self.decays, float), widening, gains, count_root, n_drawn)
        given = [np.ascontiguousarray(part) for part in (values, effects, self.calendar.slots(steps), usual)]
        bounds = row_bounds(len(usual), _WORK_PER_VALUE * values.size // len(usual))
        in_parallel(bounds, lambda first, stop: kernel.track(first, stop, *given, settings, *arrays))

    def blank(self, n_features: int, n_chains: int, n_nodes: int) -> tuple[Array, Array]:
        """The states [F, chains, .] and seasonal tables [F, N, slots, 3] of nodes with no past."""
        states = np.zeros((n_features, n_chains, self._state_width))
        return states, np.zeros((n_features, n_nodes, self.calendar.n_slots, 3))

    def _filtered(self, series: Series, carry: Tensors, n_kept: int) -> tuple[list[Tensor], Tensors]:
        """The kernel's outputs [F, rows, chains, .], with room for `n_kept` steps; and the next carry."""
        from probgraph.preprocessing import tracking_kernel as kernel

        facts, values = series.facts, self.root.forward(series.x).cpu().numpy()
        n_steps, n_chains, n_features = values.shape
        states, tables = (
            self._resumed(carry, series.n_drawn) if carry else self.blank(n_features, n_chains, len(facts.usual))
        )
        if states.shape != (n_features, n_chains, self._state_width):
            raise ValueError("The saved state of the filter does not fit this model.")
        covariates = None if series.covariates is None else series.covariates.cpu().numpy()
        steps = np.add.outer(np.arange(n_steps + 1), np.atleast_1d(series.position))
        effects, usual = self.effects(facts, covariates, steps), facts.usual.repeat(steps.shape[1], 0)
        shapes = (n_kept + 1, len(self.names)), (n_kept + 1, kernel.N_RESULTS), (n_kept, kernel.N_SENT)
        cpu = torch.device("cpu")
        outputs = [allocate((n_features, length, n_chains, width), torch.float64, cpu) for length, width in shapes]
        for feature in range(n_features):
            changed = states[feature], tables[feature], *(output[feature].numpy() for output in outputs)
            known = effects[feature], usual[:, feature], steps, series.n_drawn
            self.run(feature, values[..., feature], *known, *changed)
        arrays = {"state": states, SHARED_BY_PATHS: tables}
        return outputs, {name: torch.from_numpy(array).transpose(0, 1) for name, array in arrays.items()}

    def skim(self, series: Series, carry: Tensors) -> Tensors:
        """The carry of `inputs` at a fraction of the cost, but for what the last step's neighbours said."""
        return self._filtered(series, carry, 1)[1]

    def inputs(self, series: Series, carry: Tensors) -> tuple[Tensors, Tensors]:
        """As `Regressors.inputs`, and two more: the values as `accepted` for a fit, and their `seasonal` part."""
        from probgraph.preprocessing import tracking_kernel as kernel

        outputs, next_carry = self._filtered(series, carry, len(series.x))
        columns, rows, sent = (output.to(series.x.device).permute(1, 2, 0, 3) for output in outputs)
        heard = _heard(sent, series.neighbours)
        others, unit = columns[..., len(self._own_names) :], rows[..., kernel.UNIT, None]
        torch.mul(heard, unit[1:], out=others[1:])
        others[0] = carry["heard"] * unit[0] if "heard" in carry else 0
        inputs = {"regressors": columns, "offset": rows[..., kernel.OFFSET], "stretch": rows[..., kernel.STRETCH]}
        inputs |= {"accepted": rows[..., kernel.ACCEPTED], "seasonal": rows[:-1, ..., kernel.SEASONAL]}
        return inputs, next_carry | {"heard": heard[-1].clone()}

    @staticmethod
    def _resumed(carry: Tensors, n_drawn: int) -> tuple[Array, Array]:
        """Arrays that the kernel may change, with the features first."""
        states, tables = (carry[name].cpu().numpy().swapaxes(0, 1) for name in ("state", SHARED_BY_PATHS))
        if n_drawn:  # paths have states of their own, and only read the tables
            return np.ascontiguousarray(states), np.ascontiguousarray(tables)
        return states.copy(), tables.copy()


def log_attributes(graph: TemporalGraph, names: Sequence[str]) -> Array:
    """[N, 1 + len(names)]: 1, and the logarithm of each of those attributes; NaN unless it is a positive number."""
    table = pd.DataFrame(graph.attributes, graph.nodes).rename(columns=str).reindex(columns=list(names))
    values = table.apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)
    return np.column_stack([np.ones(graph.n_nodes), np.log(np.where(values > 0, values, np.nan))])


def _heard(sent: Tensor, neighbours: Neighbours) -> Tensor:
    """[T, N, F, 6]: the means of what the neighbours and all nodes `sent`. Everyone stands in for silent neighbours."""
    seen = is_observed(sent[..., :1])
    weighted = torch.cat([sent.nan_to_num(0), seen], 3)
    by_copy = weighted.unflatten(1, (neighbours.n_nodes, -1))
    (totals,) = neighbours.ranks.all_reduce([by_copy.sum(1, keepdim=True)])
    everyone = (
        (totals[..., :-1] / totals[..., -1:].clamp(min=1)).expand(-1, neighbours.n_nodes, -1, -1, -1).flatten(1, 2)
    )
    sums = neighbours.sum(weighted.flatten(2), weighted=True).unflatten(2, weighted.shape[2:])
    around = torch.where(sums[..., -1:] > 0, sums[..., :-1] / sums[..., -1:], everyone)
    return torch.cat([around, everyone], 3)
