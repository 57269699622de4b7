"""HMM4G with its settings chosen on the tail of the training data."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch

from probgraph._core.progress import Report, bars
from probgraph._core.validation import number_between
from probgraph.data.edges import Array
from probgraph.data.graph import TemporalGraph
from probgraph.data.labels import with_features
from probgraph.emissions import Emission
from probgraph.io import format as storage
from probgraph.models.base import Model
from probgraph.models.hmm4g import HMM4G
from probgraph.models.running import Graphs, whole
from probgraph.preprocessing.regressors import seasons_of
from probgraph.preprocessing.seasonality import strongest_period

Settings = dict[str, Any]

_FIRST_TRIAL = {"n_states": 4, "n_layers": 1, "emission": "gaussian", "scale": "pooled", "lags": 4, "shrinkage": 400}
_SEARCH_ITERATIONS, _FINAL_ITERATIONS = 30, 80
_SEARCH_VALUES = 500_000  # the search reads only the latest steps of larger data,
_FEWEST_STEPS = 100  # but at least these
_LONGEST_LAG = 32
_DEEPEST = 3
_PRICE = 0.001  # the share by which CRPS must fall to pay for twice the parameters


class _Split(NamedTuple):
    training: list[TemporalGraph]
    held_out: list[TemporalGraph]  # scored from `starts` on
    starts: list[int]


def _values(graph: TemporalGraph) -> Array:
    return graph.where_present(graph.x)


def _split(graphs: list[TemporalGraph], share: float) -> _Split:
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
                return _Split(training, [graph for graph, _ in scored], [start for _, start in scored])
    raise ValueError("AutoHMM4G needs every feature observed at a step before the last one with values. Use HMM4G.")


def _start(counts: Array, share: float) -> int:
    """The first step to hold out, given each feature's running count of values; never before a feature begins."""
    totals = counts.sum(1)
    return max(int(totals.searchsorted((1 - share) * totals[-1], "right")), int((counts > 0).argmax(0).max()) + 1)


class _Search:
    """Changes one setting at a time, and keeps a change if it lowers the held-out CRPS."""

    def __init__(self, split: _Split, fixed: Settings, report: Report) -> None:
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
        for depth in range(model.n_layers > 1, model.n_layers):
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
    if values.min() >= 0 and values.max() < 2**40 and np.array_equal(values, values.round()):
        names.append("bernoulli" if values.max() == 1 else "poisson")
    return names


def _choose(search: _Search, graphs: list[TemporalGraph], season: Any) -> None:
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
        search.consider([{"n_states": {2: 1, 8: 16}[search.best["n_states"]]}])
    if search.best["n_states"] > 1 and search.best["lags"]:
        search.consider([{"shrinkage": 25}])
    if search.best["n_states"] > 1 and any(graph.flat_edges.pairs.size for graph in graphs):
        search.consider([{"n_layers": _DEEPEST}])


@dataclass(eq=False, repr=False)
class AutoHMM4G(Model):
    """An HMM4G that chooses its states, depth, lags, season, scaling and emission, then refits on all the data.

    Settings are compared by the CRPS of one-step forecasts of the tail of the training data, because a density
    cannot be compared with a probability mass, and a narrow state wins any contest of likelihoods on repeated values.

    Parameters
    ----------
    season : a period in steps, or several, that the model must use. None looks for one.
    validation : the share of the values held out: the last graphs of a long enough list, else the last steps.
    embedding, use_weights, memory, dtype, device, max_gigabytes, random_state, verbose : as for `HMM4G`.

    Attributes
    ----------
    best_params_ : the chosen settings.
    best_estimator_ : the `HMM4G` fitted with them.
    trials_ : a table of all that was tried. Its `crps` is in standard deviations of each feature.
    """

    season: float | Sequence[float] | None = None
    _: KW_ONLY
    validation: float = 0.2
    embedding: str = "unibigram"
    use_weights: bool = True
    memory: Sequence[float] = ()
    dtype: str = "float32"
    device: str = "auto"
    max_gigabytes: float | None = None
    random_state: int | None = 0
    verbose: bool | None = None

    def fit(self, graphs: Graphs, y: None = None) -> Self:
        """Search, then fit the best settings on all of `graphs`."""
        items = whole(graphs, "AutoHMM4G")
        items = [with_features(graph, items[0].features) for graph in items]
        seasons = seasons_of(self.season)
        fixed = {name: value for name, value in self.get_params().items() if name not in ("season", "validation")}
        split = _split(items, number_between("validation", self.validation, 0, 1))
        with bars(self.verbose, ["trials"], None) as report:
            search = _Search(split, fixed | {"verbose": False}, report)
            _choose(search, items, seasons[0] if len(seasons) == 1 else tuple(seasons) or None)
        return self._adopt(
            HMM4G(**search.best, **fixed, max_iter=_FINAL_ITERATIONS).fit(items), search.best, search.trials
        )

    def _adopt(self, model: HMM4G, chosen: Settings, trials: list[Settings]) -> Self:
        self.best_estimator_, self.best_params_, self._trials, self._stack = model, chosen, trials, model._stack
        self.history_, self.stop_reasons_, self._fitted_with = model.history_, model.stop_reasons_, self.get_params()
        return self

    @property
    def trials_(self) -> pd.DataFrame:
        self._up_to()
        chosen = [self.best_params_.items() <= trial.items() for trial in self._trials]
        return pd.DataFrame(self._trials).assign(chosen=chosen)

    def to_saved(self) -> storage.Saved:
        settings = self._saved_settings()
        _, description, tensors = self.best_estimator_.to_saved()
        search = {"settings": settings, "chosen": self.best_params_, "trials": self._trials}
        return storage.Saved("AutoHMM4G", description | {"search": search}, tensors)

    @classmethod
    def from_saved(cls, saved: storage.Saved, device: str, emission: Emission | None) -> Self:
        search = saved.description["search"]
        model = cls(**storage.settings(search["settings"])).set_params(device=device)
        chosen, *trials = map(storage.settings, [search["chosen"], *search["trials"]])
        return model._adopt(HMM4G.from_saved(saved, device, emission), chosen, trials)
