"""A forecast as its user holds it: paths, quantiles, totals and tables."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from probgraph._core.typing import Array
from probgraph._core.validation import check_quantiles

HUB_LEVELS = (0.01, 0.025, *(step / 20 for step in range(1, 20)), 0.975, 0.99)
_FAR_TAIL = 0.04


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
    >>> forecast.quantile([0.05, 0.95]).shape, forecast.total().mean.shape
    ((2, 4, 8, 1), (4, 1, 1))
    """

    mean: Array
    samples: Array
    times: pd.Index
    nodes: pd.Index
    features: pd.Index
    _is_discrete: bool = field(repr=False)
    _first_quantiles: Callable[[Sequence[float]], Array] | None = field(repr=False)  # [Q, N, F], where they are known
    _attributes: pd.DataFrame | None = field(repr=False)
    _draw_more: Callable[[], Array] | None = field(repr=False)  # many more paths, which only the far tails need

    @cached_property
    def _more_samples(self) -> Array:
        return self._draw_more() if self._draw_more else self.samples

    def _sample_quantiles(self, samples: Array, levels: Array) -> Array:
        ordered, count = np.sort(np.moveaxis(samples, 0, -1)), len(samples)
        # With Weibull's positions a new draw falls below the quantile with probability q, however few the paths.
        places = np.ceil(levels * count - 1e-9) - 1 if self._is_discrete else levels * (count + 1) - 1
        places = places.clip(0, count - 1)
        below, above = (ordered[..., rounded(places).astype(int)] for rounded in (np.floor, np.ceil))
        return np.moveaxis(below + places % 1 * (above - below), -1, 0)

    def quantile(self, q: float | Sequence[float]) -> Array:
        """Quantiles of each value. Those of the step after the last value are exact, and others come from the paths.

        Parameters
        ----------
        q : float or list of float
            Levels strictly between 0 and 1.

        Returns
        -------
        array of shape (H, N, F), or (Q, H, N, F) for a list
            The least values whose cumulative probability reaches each level.
        """
        levels = np.array(check_quantiles(q))
        result = self._sample_quantiles(self.samples, levels)
        if self._draw_more and (is_far := np.abs(levels - 0.5) > 0.5 - _FAR_TAIL).any():
            far = self._sample_quantiles(self._more_samples, levels[is_far])
            low, high = self._sample_quantiles(self.samples, np.array([_FAR_TAIL, 1 - _FAR_TAIL]))
            result[is_far] = np.where(levels[is_far, None, None, None] < 0.5, far.clip(max=low), far.clip(min=high))
        if self._first_quantiles and len(levels):
            result[:, 0] = self._first_quantiles(levels.tolist())
        return result if np.ndim(q) else result[0]

    def total(self, groups: Any = None) -> "Forecast":
        """The forecast of sums over nodes. Its intervals allow for how the nodes move together.

        Parameters
        ----------
        groups : dict, Series, sequence of N labels, or name of a node attribute, optional
            Each node's group. A node with none is left out. By default all are in one, named "total".

        Returns
        -------
        Forecast
            With the groups for its nodes.
        """
        if isinstance(groups, str):
            if self._attributes is None or groups not in self._attributes:
                raise ValueError(f"The graph has no node attribute {groups!r}.")
            groups = self._attributes[groups]
        if isinstance(groups, Mapping | pd.Series):
            groups = pd.Series(groups)
            if len(unknown := groups.index.difference(self.nodes)):
                raise ValueError(f"The forecast has no node {unknown.tolist()[0]!r}.")
            groups = groups.astype(object).reindex(self.nodes)
        codes, names = pd.Index(["total"] * len(self.nodes) if groups is None else list(groups)).factorize()
        if len(codes) != len(self.nodes) or not len(names):
            raise ValueError(f"groups must give a group for each of {len(self.nodes)} nodes.")
        members = np.flatnonzero(codes >= 0)
        adding = csr_array((np.ones(len(members)), (codes[members], members)), (len(names), len(codes)))

        def summed(values: Array) -> Array:
            by_node = np.moveaxis(values, -2, 0)
            return np.moveaxis((adding @ by_node.reshape(len(codes), -1)).reshape(-1, *by_node.shape[1:]), 0, -2)

        sums = {"mean": summed(self.mean), "samples": summed(self.samples)}
        return replace(self, **sums, nodes=pd.Index(names), _first_quantiles=None, _attributes=None, _draw_more=None)  # type: ignore[arg-type]

    def to_frame(self, quantiles: Sequence[float] = (0.05, 0.5, 0.95)) -> pd.DataFrame:
        """The forecast as a table.

        Parameters
        ----------
        quantiles : list of float
            The levels to include.

        Returns
        -------
        DataFrame
            One row per time, node and feature, with the mean, a column such as "q0.05" per quantile, and the
            `horizon`, which is 1 at the first time.
        """
        index = pd.MultiIndex.from_product([self.times, self.nodes, self.features], names=["time", "node", "feature"])
        named = zip(quantiles, self.quantile(list(quantiles)), strict=True)
        columns = {"mean": self.mean, **{f"q{level:g}": values for level, values in named}}
        columns["horizon"] = np.arange(1, len(self.times) + 1).repeat(self.mean[0].size)
        return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index).reset_index()

    def to_hub_frame(self, quantiles: Sequence[float] = HUB_LEVELS) -> pd.DataFrame:
        """The quantiles as forecast hubs such as FluSight take them.

        Parameters
        ----------
        quantiles : list of float
            The levels to include; by default the hubs' 23.

        Returns
        -------
        DataFrame
            `reference_date`, `target`, `horizon`, `target_end_date`, `location`, `output_type`, `output_type_id` and
            `value`. The reference date is the first time, whose horizon is 0, and the targets are the features.
        """
        axes = [range(len(self.times)), self.nodes, self.features, list(quantiles)]
        horizon, location, target, level = map(pd.MultiIndex.from_product(axes).get_level_values, range(4))
        columns = {"reference_date": self.times[0], "target": target, "horizon": horizon}
        columns |= {"target_end_date": self.times[horizon], "location": location, "output_type": "quantile"}
        values = np.moveaxis(self.quantile(list(quantiles)), 0, -1).ravel()
        return pd.DataFrame(columns | {"output_type_id": level, "value": values})
