"""Drawing future steps: each draw is filtered by every layer, so uncertainty travels along the edges."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probgraph._core.tensors import block_rows
from probgraph._core.typing import Array
from probgraph._core.validation import check_quantiles, seeded_generator
from probgraph.data.edges import check_edges
from probgraph.data.graph import TemporalGraph
from probgraph.data.timeline import following
from probgraph.inference.batch import TiledBatch
from probgraph.inference.carry import Carry
from probgraph.inference.predictive import Mixture
from probgraph.inference.preprocessor import PreparedGraph
from probgraph.inference.stack import Stack
from probgraph.preprocessing.aggregation import Neighbours


class Origin(NamedTuple):
    """All that the future needs from the past."""

    last: PreparedGraph  # the latest step, with its presence and edges
    carry: Carry
    outlook: Mixture  # of the next step, [1, N, ...]

    @classmethod
    def after(cls, stack: Stack, batch: TiledBatch) -> tuple["Origin", Carry]:
        """The origin at the end of a batch of one graph."""
        (predicted,), carry = stack.predict(batch)
        return cls(batch.graphs[0].last_step(), carry, predicted.select(lambda rows: rows[-1:].clone())), carry

    def of_draw(self, stack: Stack, draw: int) -> tuple[Stack, "Origin"]:
        """As one posterior draw sees it. A path keeps to one draw, so that its parameters are wrong in one way."""
        stack = stack.of_draw(draw)
        top = stack.top.to(self.last.x.device)
        weights = self.outlook.weights.split(top.n_states, 2)[draw]
        outlook = replace(self.outlook, parameters=top.emission, weights=weights)
        return stack, Origin(self.last, self.carry.of_draw(draw), outlook)


@dataclass(frozen=True)
class Forecast:
    """The next H steps, in the units of the data. A model's `forecast` makes it.

    Attributes
    ----------
    mean : array of shape (H, N, F)
        The expected values.
    samples : array of shape (paths, H, N, F)
        Each path is one joint draw of all steps and nodes.
    times, nodes, features : Index
        The labels of those axes.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> forecast = pg.HMM4G(3, 1).fit(graph).forecast(graph, horizon=4)
    >>> forecast.quantile([0.05, 0.95]).shape
    (2, 4, 8, 1)
    """

    mean: Array
    samples: Array
    times: pd.Index
    nodes: pd.Index
    features: pd.Index
    _origin: Origin = field(repr=False)

    def quantile(self, q: float | Sequence[float]) -> Array:
        """Quantiles of each value. Those of the first step are exact, and later ones come from the paths.

        Parameters
        ----------
        q : float or list of float
            Levels strictly between 0 and 1.

        Returns
        -------
        array of shape (H, N, F), or (Q, H, N, F) for a list
            The least values whose cumulative probability reaches each level.
        """
        outlook, wanted = self._origin.outlook, check_quantiles(q)
        # With Weibull's positions a new draw falls below the quantile with probability q, however few the paths.
        result = np.quantile(self.samples, wanted, 0, method="inverted_cdf" if outlook.family.discrete else "weibull")
        for row, level in zip(result, wanted, strict=True):
            row[:1] = self._origin.last.in_user_units(outlook.quantile(level)).cpu().numpy()
        return result if np.ndim(q) else result[0]

    def to_frame(self, quantiles: Sequence[float] = (0.05, 0.5, 0.95)) -> pd.DataFrame:
        """The forecast as a table.

        Parameters
        ----------
        quantiles : list of float
            The levels to include.

        Returns
        -------
        DataFrame
            One row per time, node and feature, with the mean and a column such as "q0.05" per quantile.
        """
        index = pd.MultiIndex.from_product([self.times, self.nodes, self.features], names=["time", "node", "feature"])
        named = zip(quantiles, self.quantile(list(quantiles)), strict=True)
        columns = {"mean": self.mean, **{f"q{level:g}": values for level, values in named}}
        return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index).reset_index()


def _generator(random_state: int | None, device: torch.device) -> torch.Generator:
    return torch.Generator(device).manual_seed(int(seeded_generator(random_state).integers(2**63)))


def _future(last: PreparedGraph, edges: Any, weights: Any, n_steps: int) -> list[Neighbours]:
    """Each future step's edges: those given, or else the last known."""
    if edges is None and weights is None:
        return [last.neighbours] * n_steps
    given = replace(last.neighbours, edges=check_edges(edges, weights, n_steps, last.neighbours.n_nodes))
    return [given.at(step) for step in range(n_steps)]


def _paths(
    stack: Stack, origin: Origin, future: Sequence[Neighbours], n_paths: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Standardised draws [H, N, paths, F], and the sum over paths of the means they were drawn around.

    The paths run as independent copies of the graph, with each node's copies side by side.
    """
    last = origin.last
    carry = origin.carry.map(lambda value: value.repeat_interleave(n_paths, 0))
    outlook = origin.outlook.select(lambda rows: rows.repeat_interleave(n_paths, 1))
    absent = None if last.absent is None else last.absent.repeat_interleave(n_paths, 1)
    draws, means = [], []
    for step, neighbours in enumerate(future, 1):
        draws.append(outlook.draw(generator))
        means.append(outlook.mean())
        if step < len(future):
            x = draws[-1] if absent is None else draws[-1].masked_fill(absent, torch.nan)
            drawn = last._replace(x=x, absent=absent, neighbours=neighbours, position=last.position + step)
            (outlook,), carry = stack.predict(stack.batch([drawn], carry))
    paths, expected = (torch.cat(rows).unflatten(1, (-1, n_paths)) for rows in (draws, means))
    if not (finite := paths.isfinite().flatten(1).all(1)).all():
        raise ValueError(f"The fitted model is explosive: its paths overflow after {int(finite.sum())} steps.")
    return paths, expected.sum(2)


def forecast(
    stack: Stack,
    origin: Origin,
    graph: TemporalGraph,
    horizon: int,
    edges: Any,
    weights: Any,
    n_samples: int,
    random_state: int | None,
) -> Forecast:
    """`graph` is the one that ends at the origin, and gives the labels."""
    last = origin.last
    future, generator = _future(last, edges, weights, horizon), _generator(random_state, last.x.device)
    paths_at_once = max(1, block_rows(last.x, 2) // graph.n_nodes)
    paths_per_draw = np.bincount(np.arange(n_samples) % len(stack.top.posterior_draws)).tolist()
    blocks = [
        _paths(*origin.of_draw(stack, draw), future, min(paths_at_once, count - done), generator)
        for draw, count in enumerate(paths_per_draw)
        for done in range(0, count, paths_at_once)
    ]
    samples = torch.cat([paths.permute(2, 0, 1, 3) for paths, _ in blocks])
    # Averaging the means, not the draws, leaves less noise.
    mean = torch.stack([total for _, total in blocks]).sum(0) / n_samples
    mean[:1] = origin.outlook.mean()
    arrays = (last.in_user_units(values).cpu().numpy() for values in (mean, samples))
    times = following(graph.times, horizon, graph.first_step)
    return Forecast(next(arrays), next(arrays), times, graph.nodes, stack.preprocessor.features, origin)


def simulate(
    stack: Stack,
    edges: Any,
    weights: Any,
    nodes: pd.Index,
    n_steps: int,
    random_state: int | None,
    device: torch.device,
) -> TemporalGraph:
    """A graph drawn from the model, starting with no past."""
    features = stack.preprocessor.features
    stack = stack.of_draw(int(seeded_generator(random_state).integers(len(stack.top.posterior_draws))))
    # The origin is a step at which nobody is there yet.
    nothing = np.full((1, len(nodes), len(features)), np.nan)
    before = stack.prepare(TemporalGraph(nothing, present=np.zeros(nothing.shape[:2], bool), nodes=nodes), device)
    origin, _ = Origin.after(stack, stack.batch([before._replace(position=before.position - 1)]))
    origin = origin._replace(last=origin.last._replace(absent=None))
    paths, _ = _paths(stack, origin, _future(origin.last, edges, weights, n_steps), 1, _generator(random_state, device))
    x = origin.last.in_user_units(paths[:, :, 0]).cpu().numpy()
    return TemporalGraph(x, edges, weights, nodes=nodes, features=features)
