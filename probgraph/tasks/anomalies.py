"""Tail probabilities: how rarely a value is as extreme, a sensor as stuck or a level as shifted as the one observed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probgraph._core.tensors import is_observed
from probgraph._core.typing import Array
from probgraph._core.validation import check_level
from probgraph.data.graph import TemporalGraph
from probgraph.emissions.base import log_terms
from probgraph.emissions.tracked import Tracked
from probgraph.inference.batch import TiledBatch
from probgraph.inference.carry import Carry
from probgraph.inference.chunking import ChunkedRunner
from probgraph.inference.predictive import Mixture, MixtureRows
from probgraph.inference.preprocessor import PreparedGraph
from probgraph.inference.stack import Stack
from probgraph.preprocessing.roots import Root

REASONS = ("outlier", "stuck", "level shift", "silent", "usual")  # the kernel's, and then that of any other row
DIRECTIONS = ("low", "none", "high")
_LEVELS = (0.5, 0.025, 0.975)  # of the expected value and its interval
_USUAL = 0.05
_REACHES = 2.5  # mean distances, within which 95% of a Gaussian lies


def _tails(predicted: MixtureRows, x: Tensor) -> Tensor:
    """[M, F, 3]: each value's two-sided tail, its side of the median, and its density or mass.

    A feature is judged given the earlier ones, which makes the tails independent of each other.
    """
    family, parameters, weights, inputs, _ = predicted
    terms, shares = log_terms(family, parameters, x, inputs), weights[..., None]
    if x.shape[1] > 1:
        shares = (shares.log() + torch.nn.functional.pad(terms[..., :-1].cumsum(2), (1, 0))).softmax(1)
    density = (shares * terms.exp()).sum(1)
    if family.unordered:  # no category is extreme, but some are rare
        chances = predicted.category_probabilities(shares)
        as_rare = chances <= density[..., None] * (1 + 1e-9)  # the value's own category, despite rounding
        tail, side = (chances * as_rare).sum(2), torch.zeros_like(x)
    else:
        at_most = (shares * family.conditional_cdf(parameters, x, **inputs)).sum(1)
        at_least = 1 - at_most + density if family.discrete else 1 - at_most
        tail, side = 2 * torch.minimum(at_most, at_least), (at_most - at_least).sign()
    return torch.stack([tail.clamp_(0, 1), side, density], 2)


def _expectations(predicted: MixtureRows) -> Tensor:
    """[M, F, 3]: the median and the ends of an interval; or the likeliest category, which has none."""
    if not predicted.family.unordered:
        return predicted.quantiles(_LEVELS)
    categories = predicted.family.categories(predicted.parameters)
    likeliest = predicted.category_probabilities(predicted.weights[..., None]).argmax(2)
    return torch.nn.functional.pad(categories.T.gather(0, likeliest)[..., None], (0, 2), value=torch.nan)


@dataclass(frozen=True)
class Verdicts:
    """On some steps of a graph. The rest of a row's explanation is worked out only if a table asks for it."""

    prepared: PreparedGraph
    predicted: Mixture
    seasonal: Tensor | None  # [T, N, F]: the part of each value's root that is known in advance
    found: Array  # [T, N, F, .]; see the kernel
    surprise: Array  # [T, N]

    @classmethod
    def of(
        cls, stack: Stack, batch: TiledBatch, states: Sequence[Tensor], log_density: Tensor, carry: Carry
    ) -> tuple["Verdicts", Carry]:
        """For a batch of one graph, from the top layer's predicted `states` and its `log_density` [T, N]."""
        from probgraph.tasks import watch_kernel as kernel

        (graph,), (predicted,), (seasonal,) = batch.graphs, stack.mixtures(batch, states), batch.seasonal
        family, (n_steps, n_nodes, n_features) = batch.family, graph.x.shape
        plain = _root(predicted).forward(graph.x) - (0 if seasonal is None else seasonal)
        plain = torch.full_like(plain, torch.nan) if family.unordered else plain
        tail, side, density = predicted.map(_tails, graph.x).unbind(3)
        given = torch.stack([tail, side, density / graph.spread, graph.x * graph.spread, plain], 3).cpu().numpy()
        earlier = batch.carry.watch
        memory = np.zeros((n_nodes, n_features, kernel.N_FIELDS)) if earlier is None else earlier.cpu().numpy().copy()
        if memory.shape != (n_nodes, n_features, kernel.N_FIELDS):
            raise ValueError("The saved state of the alarms does not fit this model.")
        found = np.empty((n_steps, n_nodes, n_features, kernel.N_FINDINGS))
        spreads = np.zeros(memory.shape[:2]) if graph.facts is None else graph.facts.known_spreads
        kernel.watch(given, spreads, family.discrete, memory, found)
        surprise = -log_density.cpu().numpy()
        return cls(graph, predicted, seasonal, found, surprise), replace(carry, watch=torch.from_numpy(memory))

    @cached_property
    def tail_probability(self) -> Array:
        """[T, N]: uniform on (0, 1) where the model is right, and conservative for discrete values. NaN if unseen."""
        from probgraph.tasks.watch_kernel import SURPRISE

        total = self.found[..., SURPRISE].sum(2)
        if self.found.shape[2] == 1:
            tail = np.exp(-total)
        else:  # Fisher's method
            counts = is_observed(self.prepared.x).sum(2).clamp(min=1).double().cpu()
            tail = torch.special.gammaincc(counts, torch.from_numpy(total)).numpy()
        return np.where(np.isnan(self.surprise), np.nan, tail)

    @property
    def has_fallen_silent(self) -> Array:
        """[T, N]: whether a node has no value, and that is news."""
        from probgraph.tasks.watch_kernel import REASON, SILENT

        return (self.found[..., REASON] == SILENT).any(2) & np.isnan(self.surprise)

    def table(self, chosen: Array, graph: TemporalGraph, first_step: int) -> pd.DataFrame:
        """The rows where `chosen` [T, N] is true, each explained by its rarest feature. `graph` holds the labels."""
        from probgraph.tasks import watch_kernel as kernel

        steps, nodes = np.nonzero(chosen)
        rows, tail = np.arange(len(steps)), self.tail_probability[steps, nodes]
        found, value = self.found[steps, nodes], graph.where_present(graph.x)[steps, nodes]
        features = np.where(np.isnan(value), -1, found[..., kernel.SURPRISE]).argmax(1)
        expected = self._expected(steps, nodes, found)[:, rows, features] if len(steps) else np.empty((3, 0))
        value, reason = value[rows, features], found[rows, features, kernel.REASON].astype(np.int8)
        reason[tail >= _USUAL], reason[np.isnan(tail)] = len(REASONS) - 1, kernel.SILENT
        has_direction = (reason != kernel.STUCK) & (not self.predicted.family.unordered)
        direction = np.nan_to_num(np.sign(value - expected[0])).astype(np.int8) * has_direction
        columns = {
            "time": graph.times[steps],
            "node": graph.nodes[nodes],
            "surprise": self.surprise[steps, nodes],
            "tail_probability": tail,
            "feature": graph.features[features],
            "value": value,
            **dict(zip(("expected", "lower", "upper"), expected, strict=True)),
            "direction": pd.Categorical.from_codes(direction + 1, pd.Index(DIRECTIONS)),
            "reason": pd.Categorical.from_codes(reason, pd.Index(REASONS)),
            "step": first_step + steps,
        }
        return pd.DataFrame(columns, copy=False)

    def _expected(self, steps: Array, nodes: Array, found: Array) -> Array:
        """[3, rows, F] in the user's units. The model soon follows a shift, so there they are those from before it."""
        from probgraph.tasks.watch_kernel import BEFORE, REACH_BEFORE, REASON, SHIFT

        graph, device = self.prepared, self.prepared.x.device
        places, own = (
            tuple(torch.from_numpy(index).to(device) for index in (steps, nodes)),
            torch.tensor(found).to(device),
        )
        predicted = self.predicted.select(lambda values: values[places][None])
        expected = predicted.map(_expectations)[0].movedim(2, 0)
        if (found[..., REASON] == SHIFT).any():
            before = own[..., BEFORE] if self.seasonal is None else own[..., BEFORE] + self.seasonal[places]
            sides = before.new_tensor([0, -_REACHES, _REACHES])[:, None, None]
            before = _root(predicted).inverse(before + sides * own[..., REACH_BEFORE])
            before = before.round() if predicted.family.discrete else before
            before = before if predicted.floor is None else before.maximum(predicted.floor)
            expected = torch.where(own[..., REASON] == SHIFT, before, expected)
        centre, spread = (part.expand(graph.x.shape[1], -1)[places[1]] for part in (graph.centre, graph.spread))
        return graph._replace(centre=centre, spread=spread).in_user_units(expected).cpu().numpy()


def _root(predicted: Mixture) -> Root:
    return predicted.family.link if isinstance(predicted.family, Tracked) else Root(1, ())


def judge(stack: Stack, batch: TiledBatch) -> tuple[Verdicts, Carry]:
    """`Verdicts.of`, in the form that a `ChunkedRunner` takes."""
    output, carry = stack.filter(batch, keep_predicted=True)
    return Verdicts.of(stack, batch, output.predicted, batch.log_densities(output.log_density)[0], carry)


def anomaly_tables(
    runner: ChunkedRunner, graph: TemporalGraph, start: int, below: float, top: int | None
) -> Iterator[pd.DataFrame]:
    """The rows that `HMM4G.anomalies` describes, a few steps at a time. Each part has at most `top`, but for ties."""
    graph = graph.with_features(runner.stack.preprocessor.features)
    for first, verdicts in runner.runs(graph, partial(judge, runner.stack)):
        tail = verdicts.tail_probability
        chosen = tail <= below
        chosen[: max(0, start - first)] = False
        if top is not None and chosen.sum() > top:
            chosen &= tail <= np.partition(tail[chosen], top)[top]
        yield verdicts.table(chosen, graph[first : first + len(tail)], first)


def rarest(table: pd.DataFrame, count: int) -> pd.DataFrame:
    """The rows with the lowest tail probabilities, the rarest first. Ties go to the greater surprise."""
    table = table.nsmallest(count, "tail_probability", keep="all")
    return table.sort_values(["tail_probability", "surprise"], ascending=[True, False], ignore_index=True).head(count)


def incidents(anomalies: pd.DataFrame, below: float = 0.001) -> pd.DataFrame:
    """Group each node's anomalies at consecutive steps.

    Parameters
    ----------
    anomalies : DataFrame
        From a model's or a stream's `anomalies`.
    below : float
        The highest tail probability of a row that counts. A silence always does.

    Returns
    -------
    DataFrame
        A row per incident, the rarest first: its `node`, `start`, `end` and `n_steps`, and then the columns of its
        rarest row.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(80, 8))
    >>> model = pg.HMM4G(1, 1).fit(pg.TemporalGraph(x))
    >>> x[60:63, 2] += 20
    >>> pg.incidents(model.anomalies(pg.TemporalGraph(x)), 1e-6)[["node", "start", "end", "direction"]]
       node  start  end direction
    0     2     60   62      high
    """
    rows = anomalies[~(anomalies["tail_probability"] > check_level(below))].sort_values("time", ignore_index=True)
    begins = rows.groupby("node", sort=False)["step"].diff() != 1
    rows["incident"] = begins.cumsum().where(begins).groupby(rows["node"], sort=False).ffill()
    times = rows.groupby("incident")["time"]
    rows = rows.assign(start=times.transform("first"), end=times.transform("last"), n_steps=times.transform("size"))
    rows = rows.sort_values(["tail_probability", "surprise"], ascending=[True, False]).drop_duplicates("incident")
    first = ["node", "start", "end", "n_steps"]
    return rows[first + [name for name in anomalies if name not in ("node", "step")]].reset_index(drop=True)
