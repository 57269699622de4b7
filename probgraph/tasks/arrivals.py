"""Placing newly arrived rows after the steps that a stream has seen."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.data.labels import storable
from probgraph.data.timeline import following, regular_grid

_KEPT_TIMES = 40  # enough to show a calendar


class RecentTimes(NamedTuple):
    """The last times that a stream was told; none, if it was told none that lie on a grid."""

    times: pd.Index
    step: int  # the number of the step after them

    @classmethod
    def of(cls, times: pd.Index, step: int) -> "RecentTimes":
        has_grid = times.dtype.kind in "iufM" or isinstance(times, pd.PeriodIndex)
        return cls(times[-_KEPT_TIMES:] if has_grid else pd.Index([]), step)

    def before(self, step: int) -> pd.Index:
        """With those of the steps since, which came without times."""
        if step == self.step or self.times.empty:
            return self.times
        return self.times.append(following(self.times, step - self.step, 0))[-_KEPT_TIMES:]

    def to_json(self) -> dict[str, Any]:
        times, saved = self.times, dict[str, Any](step=self.step)
        if isinstance(times, pd.PeriodIndex):
            times, saved["period"] = times.to_timestamp(), times.freqstr
        if not isinstance(times, pd.DatetimeIndex):
            return saved | {"numbers": times.tolist()}
        if times.tz:  # a zone with no name keeps its instants
            saved["zone"] = getattr(times.tz, "key", None) or getattr(times.tz, "zone", "UTC")
        return saved | {"dates": [time.isoformat() for time in times]}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "RecentTimes":
        if "dates" not in saved:
            return cls(pd.Index(saved["numbers"]), saved["step"])
        dates = pd.DatetimeIndex(pd.to_datetime(saved["dates"], format="ISO8601", utc="zone" in saved))
        dates = dates.tz_convert(saved["zone"]) if "zone" in saved else dates
        return cls(dates.to_period(saved["period"]) if "period" in saved else dates, saved["step"])


def _kind(times: pd.Index) -> str:
    if isinstance(times, pd.DatetimeIndex):
        return "dates with a time zone" if times.tz else "dates with no time zone"
    return "numbers" if times.dtype.kind in "iuf" else f"of type {times.dtype}"


def unseen_steps(graph: TemporalGraph, seen: pd.Index) -> tuple[TemporalGraph | None, pd.Index]:
    """The graph from the step after the times `seen` to its last value, with no step skipped; and all those times.

    Blank last steps are left, as their values may yet come.
    """
    with_values = np.flatnonzero(~np.isnan(graph.where_present(graph.x)).all((1, 2)))
    is_new = np.arange(len(graph)) <= with_values.max(initial=-1)
    if len(seen):
        if _kind(seen) != _kind(graph.times):
            raise ValueError(f"The stream's times are {_kind(seen)}, and these are {_kind(graph.times)}.")
        if isinstance(seen, pd.DatetimeIndex) and isinstance(graph.times, pd.DatetimeIndex) and seen.tz:
            seen = seen.tz_convert(graph.times.tz)
        is_new &= np.asarray(graph.times > seen[-1])
    if not is_new.any():
        return None, seen
    new = graph[int(is_new.argmax()) : int(is_new.argmax() + is_new.sum())]
    if seen.empty:
        return new, new.times
    grid = regular_grid(seen.append(new.times))
    times = grid[grid > seen[-1]]
    return new if len(times) == len(new) else _spread_over(new, times), grid


def _spread_over(graph: TemporalGraph, times: pd.Index) -> TemporalGraph:
    """With blank steps at the further `times`."""
    places, edges = times.get_indexer(graph.times), graph.flat_edges

    def spread(values: Array, blank: Any) -> Array:
        result = np.full((len(times), *values.shape[1:]), blank)
        result[places] = values
        return result

    if edges.offsets is not None:
        edges = replace(edges, offsets=np.append(0, spread(np.diff(edges.offsets), 0).cumsum()))
    return graph.replace(
        x=spread(graph.x, np.nan),
        y=None,
        edges=edges,
        present=spread(graph.present, True),
        times=times,
        covariates=None if graph.covariates is None else spread(graph.covariates, np.nan),
    )


def one_step_covariates(covariates: Any) -> Any:
    """One step's covariates, as a graph takes them."""
    if isinstance(covariates, Mapping | pd.DataFrame | pd.Series):
        return {name: np.asarray(values)[None] for name, values in covariates.items()}
    return None if covariates is None else np.array(covariates, ndmin=2)[None]


def among_known_nodes(given: TemporalGraph, known: pd.Index) -> tuple[TemporalGraph, Any]:
    """With the `known` nodes in their usual places and then any new ones; and where the given ones are among them."""
    names = storable(given.nodes)
    if known.empty or names.equals(known):
        return given, slice(None)
    newcomers = names[known.get_indexer(names) < 0]
    nodes = known.append(newcomers) if len(newcomers) else known
    return given.replace(nodes=names).select_nodes(nodes, add_absent=True), nodes.get_indexer(names)
