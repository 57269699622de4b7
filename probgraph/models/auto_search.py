"""How `AutoHMM4G` holds data out, and which settings it tries on it."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from probgraph._core.progress import Report
from probgraph._core.threads import own_threads_only
from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.emissions.base import LARGEST_COUNT
from probgraph.emissions.scores import crps_from_draws
from probgraph.fitting.calibration import tamed
from probgraph.inference.chunking import ChunkedRunner
from probgraph.inference.dependence import Dependence
from probgraph.models.hmm4g import HMM4G
from probgraph.preprocessing.seasonality import calendar_seasons, strongest_period
from probgraph.tasks.backtesting import backtest_paths

Settings = dict[str, Any]
_FIRST_TRIAL = {"n_states": 6, "n_layers": 1, "lags": 8, "shrinkage": 60}
_SEARCH_ITERATIONS = 10
_SEARCH_VALUES = 50_000  # the search reads only the latest steps of larger data, and then only some nodes,
_FEWEST_STEPS, _FEWEST_CYCLES, _FEWEST_NODES = 100, 4, 50  # but at least these
_PERIODOGRAM_STEPS = 10_000
_ORIGINS, _PATHS = 24, 16
_EVIDENCE = 1.0  # standard errors by which a change must lower the loss,
_PRICE = 0.005  # and the least share of it
_ODD_CYCLES = 8  # that dated values must show of a cycle that is not the calendar's
_SURE_CYCLES = 3  # with fewer, a season must earn its place


class Holdout(NamedTuple):
    training: list[TemporalGraph]
    held_out: list[TemporalGraph]  # scored from `starts` on
    starts: list[int]


def _values(graph: TemporalGraph) -> Array:
    return graph.where_present(graph.x)


def _part_to_search(graphs: list[TemporalGraph], seasons: Sequence[float]) -> list[TemporalGraph]:
    kept, fewest = _SEARCH_VALUES / sum(graph.x.size for graph in graphs), _FEWEST_CYCLES * max(seasons, default=0)
    recent = [graph[-int(max(_FEWEST_STEPS, fewest, kept * len(graph))) :] for graph in graphs]
    kept = _SEARCH_VALUES / sum(graph.x.size for graph in recent)
    # Nodes that are listed together tend to be linked, so a run of them keeps more of its edges than a sample would.
    return [graph.select_nodes(slice(max(_FEWEST_NODES, int(kept * graph.n_nodes)))) for graph in recent]


def hold_out(graphs: list[TemporalGraph], share: float, seasons: Sequence[float]) -> Holdout:
    """Hold out the last graphs if there are enough, else the last steps of each, by their share of the values."""
    recent = _part_to_search(graphs, seasons)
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


class _Trial(HMM4G):
    """How nodes move together hardly depends on the settings, so it is learned in the first trial only."""

    known: Dependence | None = None

    def _dependence(self, runner: ChunkedRunner, graphs: list[TemporalGraph]) -> Dependence:
        return self.known or super()._dependence(runner, graphs)


class SettingsSearch:
    """Changes one setting at a time, and keeps a change if it clearly lowers the CRPS of held-out forecasts."""

    def __init__(self, split: Holdout, horizon: int, fixed: Settings, report: Report) -> None:
        self.split, self.horizon, self.fixed, self.report = split, horizon, fixed, report
        self.trials: list[Settings] = []
        self.best: Settings = {}
        self._losses = np.empty(0)  # of the best settings, at each origin
        self._tried: list[Settings] = []
        self._dependence: Dependence | None = None
        values = np.concatenate([tamed(_values(graph))[0].reshape(-1, graph.n_features) for graph in split.training])
        spread = np.nanstd(values, 0, dtype=float)
        self._units = np.where(spread > 0, spread, 1)  # so that features weigh alike
        self._origins = _origins(split)
        # A gain in an unusually quiet stretch says little about the busy ones, where most of the loss arises.
        recent = [graph[start:] for graph, start in zip(split.held_out, split.starts, strict=True)]
        usual, held_out = (_mean_change(graphs, self._units) for graphs in (split.training, recent))
        self._price = _PRICE * (max(1, usual / held_out) if held_out else 1)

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
        model = _Trial(**settings, **self.fixed, max_iter=_SEARCH_ITERATIONS)
        model.known = self._dependence
        runner = model.fit(self.split.training)._runner()
        self._dependence = self._dependence or runner.stack.dependence
        losses = np.array(list(self._held_out_losses(runner)))
        self.trials.append(settings | {"crps": float(losses.mean()), "seconds": time.perf_counter() - began})
        if not self.best or self._is_clearly_better(losses):
            self.best, self._losses = settings, losses
        self.report(0, f"CRPS {losses.mean():.4f}")

    def _held_out_losses(self, runner: ChunkedRunner) -> Iterator[float]:
        """The mean CRPS from each origin. Wild values are drawn in, or they would drown every difference."""
        for graph, origins in self._origins:
            truth = np.pad(tamed(_values(graph))[0], ((0, self.horizon), (0, 0), (0, 0)), constant_values=np.nan)
            actual = torch.tensor(truth[np.add.outer(origins, range(self.horizon))], dtype=torch.float64)
            scores = crps_from_draws(backtest_paths(runner, graph, origins, self.horizon, _PATHS).cpu(), actual)
            yield from (scores / torch.tensor(self._units)).nanmean((1, 2, 3)).nan_to_num(0).tolist()

    def _is_clearly_better(self, losses: Array) -> bool:
        gains = self._losses - losses
        return bool(
            gains.mean() > max(_EVIDENCE * gains.std() / np.sqrt(len(gains)), self._price * self._losses.mean())
        )


def _mean_change(graphs: list[TemporalGraph], units: Array) -> float:
    changes = np.concatenate([np.abs(np.diff(tamed(_values(graph))[0], axis=0) / units).ravel() for graph in graphs])
    return float(np.nansum(changes) / max(1, np.isfinite(changes).sum()))


def _origins(split: Holdout) -> list[tuple[TemporalGraph, list[int]]]:
    """Held-out steps to forecast from, by graph. They are scattered, since even spacing might fall in with a season."""
    places = []
    for index, (graph, start) in enumerate(zip(split.held_out, split.starts, strict=True)):
        steps = np.flatnonzero(np.isfinite(_values(graph)).any((1, 2)))
        places += [(index, step) for step in steps[steps >= start].tolist()]
    slices = np.array_split(np.arange(len(places)), min(_ORIGINS, len(places)))
    chosen = [places[rows[int(len(rows) * (order * 0.618 % 1))]] for order, rows in enumerate(slices)]
    by_graph: dict[int, list[int]] = {}
    for index, step in chosen:
        by_graph.setdefault(index, []).append(step)
    return [(split.held_out[index], steps) for index, steps in by_graph.items()]


def likely_seasons(graphs: list[TemporalGraph]) -> list[float]:
    """Those of the calendar, and then the periodogram's, unless it is one of their harmonics."""
    longest = max(graphs, key=len)
    seasons = calendar_seasons([graph.times for graph in graphs])
    found = strongest_period(tamed(_values(longest[-_PERIODOGRAM_STEPS:]))[0])
    if found is None or any(
        abs(season / found - max(1, round(season / found))) < 0.1 * season / found for season in seasons
    ):
        return seasons
    is_dated = isinstance(longest.times, pd.DatetimeIndex | pd.PeriodIndex)
    return seasons if is_dated and len(longest) < _ODD_CYCLES * found else [*seasons, found]


@own_threads_only()
def try_settings(search: SettingsSearch, graphs: list[TemporalGraph], seasons: Sequence[float], is_given: bool) -> None:
    """The order of the search. The `seasons` are the user's if `is_given`, and else may be left out."""
    blocks = [np.nan_to_num(_values(graph)) for graph in graphs]
    is_whole = all(np.array_equal(x, x.round()) and np.abs(x).max() < LARGEST_COUNT for x in blocks)
    is_positive = sum((x < 0).sum() for x in blocks) <= 0.001 * sum(x.size for x in blocks)  # but for a few sentinels
    first = {"emission": "counts" if is_whole else "gaussian", "root": 2 if is_positive else 1}
    sure = [season for season in seasons if is_given or _SURE_CYCLES * season <= sum(map(len, graphs))]
    search.consider([_FIRST_TRIAL | first | {"season": as_setting(sure)}])
    if is_positive and not search.consider([{"root": 1}]):
        search.consider([{"root": 3}])
    if seasons and not is_given:
        search.consider({"season": as_setting(some)} for some in (seasons, seasons[:-1]))
    if not is_whole:  # counts cost several times as much a state
        search.consider([{"n_states": 12, "shrinkage": 15}])
    if any(graph.flat_edges.pairs.size for graph in graphs):
        search.consider([{"n_layers": 2}])
    if (
        is_whole
        and all(x.min() >= 0 and x.max() <= 1 for x in blocks)
        and graphs[0].covariates is None
        and not is_given
    ):
        search.consider([{"emission": "bernoulli", "root": None, "lags": 0, "season": None}])


def as_setting(seasons: Sequence[float]) -> float | tuple[float, ...] | None:
    return seasons[0] if len(seasons) == 1 else tuple(seasons) or None
