"""How `AutoHMM4G` holds data out, and which settings it tries on it."""

import math
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch

from probgraph._core.progress import Report
from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.emissions.base import LARGEST_COUNT
from probgraph.models.hmm4g import HMM4G
from probgraph.preprocessing.seasonality import seasons_of, strongest_period

Settings = dict[str, Any]
_FIRST_TRIAL = {"n_states": 4, "n_layers": 1, "emission": "gaussian", "scale": "pooled", "lags": 4, "shrinkage": 400}
_SEARCH_ITERATIONS = 30
_SEARCH_VALUES = 500_000  # the search reads only the latest steps of larger data,
_FEWEST_STEPS = 100  # but at least these
_LONGEST_LAG = 32
_DEEPEST = 3
_PRICE = 0.001  # the share by which CRPS must fall to pay for twice the parameters


class Holdout(NamedTuple):
    training: list[TemporalGraph]
    held_out: list[TemporalGraph]  # scored from `starts` on
    starts: list[int]


def _values(graph: TemporalGraph) -> Array:
    return graph.where_present(graph.x)


def hold_out(graphs: list[TemporalGraph], share: float) -> Holdout:
    """Hold out the last graphs if there are enough, else the last steps of each, by their share of the values."""
    kept = _SEARCH_VALUES / sum(graph.x.size for graph in graphs)
    recent = [graph[-max(_FEWEST_STEPS, int(kept * len(graph))) :] for graph in graphs]
    for candidates in (recent, graphs):
        counts = [np.isfinite(_values(graph)).sum(1).cumsum(0) for graph in candidates]  # each [T, F]
        n_held_out = int(share * len(graphs))
        by_graph = [len(graph) for graph in candidates[: len(graphs) - n_held_out]] + [0] * n_held_out
        by_step = [_start(count, share) for count in counts]
        for starts in (by_graph, by_step):
            learned = sum(count[start - 1] for count, start in zip(counts, starts, strict=True) if start)
            if np.all(learned) and np.sum(learned) < sum(count[-1].sum() for count in counts):
                pairs = list(zip(candidates, starts, strict=True))
                scored = [(graph, start) for graph, start in pairs if start < len(graph)]
                training = [graph[:start] for graph, start in pairs if start]
                return Holdout(training, [graph for graph, _ in scored], [start for _, start in scored])
    raise ValueError("AutoHMM4G needs every feature observed at a step before the last one with values. Use HMM4G.")


def _start(counts: Array, share: float) -> int:
    """The first step to hold out, given each feature's running count of values; never before a feature begins."""
    totals = counts.sum(1)
    return max(int(totals.searchsorted((1 - share) * totals[-1], "right")), int((counts > 0).argmax(0).max()) + 1)


class SettingsSearch:
    """Changes one setting at a time, and keeps a change if it lowers the held-out CRPS."""

    def __init__(self, split: Holdout, fixed: Settings, report: Report) -> None:
        self.split, self.fixed, self.report = split, fixed, report
        self.trials: list[Settings] = []
        self.best: Settings = {}
        self._least_cost = math.inf
        self._tried: list[Settings] = []
        values = np.concatenate([_values(graph).reshape(-1, graph.n_features) for graph in split.training])
        spread = np.nanstd(values, 0, dtype=float)
        self._units = torch.tensor(np.where(spread > 0, spread, 1))  # so that features weigh alike

    def consider(self, changes: Iterable[Settings]) -> bool:
        """Try each change to the best settings so far, and say whether one was better."""
        before = self.best
        for settings in (before | change for change in changes):
            if settings not in self._tried:
                self._tried.append(settings)
                self._run(settings)
        return self.best is not before

    def _run(self, settings: Settings) -> None:
        began = time.perf_counter()
        model = HMM4G(**settings, **self.fixed, max_iter=_SEARCH_ITERATIONS).fit(self.split.training)
        stack, batch = model._up_to(), model._batch(self.split.held_out)
        # A deeper fit begins with the shallower ones, so one fit tries every depth.
        first_depth = 1 if model.n_layers > 1 else 0  # one layer has been tried on its own
        for depth in range(first_depth, model.n_layers):
            prefix, tried = stack.up_to(depth), settings | {"n_layers": depth + 1}
            scores = torch.cat([part.flatten(0, 1) for part in prefix.crps(batch, self.split.starts)])
            crps = float((scores.cpu() / self._units).nanmean())
            self.trials.append(tried | {"crps": crps, "seconds": time.perf_counter() - began})
            freedom = prefix.n_parameters / math.sqrt(settings["shrinkage"])
            if (cost := crps * (1 + _PRICE * math.log2(freedom))) < self._least_cost:
                self.best, self._least_cost = tried, cost
            self.report(0, f"CRPS {crps:.4f}")


def _other_emissions(graphs: list[TemporalGraph]) -> list[str]:
    """Those whose support holds the data."""
    values = np.concatenate([np.nan_to_num(_values(graph)).ravel() for graph in graphs])
    names = ["full_gaussian"] if graphs[0].n_features > 1 else []
    if values.min() >= 0 and values.max() < LARGEST_COUNT and np.array_equal(values, values.round()):
        names.append("bernoulli" if values.max() == 1 else "poisson")
    return names


def try_settings(search: SettingsSearch, graphs: list[TemporalGraph], season: Any) -> None:
    """The order of the search. `season` is the user's, or None."""
    search.consider([_FIRST_TRIAL | {"season": season}])
    search.consider([{"scale": "node"}])
    periods = seasons_of(season)
    if not periods and (found := strongest_period(_values(max(search.split.training, key=len)))):
        periods = [found]
        search.consider([{"season": found}])
    # One lag past a period lets a value be compared with the change a cycle ago.
    cycles = [round(period) + 1 for period in periods if period < _LONGEST_LAG]
    search.consider({"lags": lags} for lags in (0, 1, 2, 8, *cycles))
    if season is None:
        plain = {"lags": 0, "season": None, "scale": "pooled"}
        search.consider(plain | {"emission": name} for name in _other_emissions(graphs))
    search.consider({"n_states": n_states} for n_states in (2, 8))
    if search.best["n_states"] != 4:
        search.consider([{"n_states": 1 if search.best["n_states"] == 2 else 16}])
    if search.best["n_states"] > 1 and search.best["lags"]:
        search.consider([{"shrinkage": 25}])
    if search.best["n_states"] > 1 and any(graph.flat_edges.pairs.size for graph in graphs):
        search.consider([{"n_layers": _DEEPEST}])
