"""HMM4G with its settings chosen on the tail of the training data."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from probgraph._core.progress import bars
from probgraph._core.validation import check_integer, check_number
from probgraph.data.graph_lists import Graphs, require_unsharded
from probgraph.emissions import Emission
from probgraph.io.format import Saved, restore_settings
from probgraph.models.auto_search import Settings, SettingsSearch, hold_out, likely_seasons, try_settings
from probgraph.models.base import BaseHMM4G
from probgraph.models.hmm4g import HMM4G
from probgraph.models.settings import AutoSettings
from probgraph.preprocessing.seasonality import seasons_of

_FINAL_ITERATIONS = 25


@dataclass(eq=False, repr=False)
class AutoHMM4G(BaseHMM4G, AutoSettings):
    """An HMM4G that chooses its emission, root, seasons, lags and depth, then refits on all the data.

    Settings are compared by the CRPS of forecasts of the tail of the training data, because a density
    cannot be compared with a probability mass, and a narrow state wins any contest of likelihoods on repeated values.

    It has the methods of `HMM4G`.

    Parameters
    ----------
    season : float or list of float, optional
        Periods in steps that the model must use. None takes them from dates and the periodogram.
    validation : float
        The share of the values held out: the last graphs of a long enough list, else the last steps.
    lookahead : int
        Settings are compared by forecasts of up to this many steps.
    nonnegative, embedding, use_weights, memory, dtype, device, max_gigabytes, random_state, verbose : optional
        As for `HMM4G`.

    Attributes
    ----------
    best_params_ : dict
        The chosen settings.
    best_estimator_ : HMM4G
        The model fitted with them.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> pg.AutoHMM4G().fit(graph).forecast(graph, horizon=2).mean.shape
    (2, 8, 1)
    """

    def fit(self, graphs: Graphs, y: None = None) -> Self:
        """Search, then fit the best settings on all the data.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            The training data.
        y : None
            Ignored.

        Returns
        -------
        AutoHMM4G
            This model, fitted.
        """
        items = require_unsharded(graphs, "AutoHMM4G")
        items = [graph.with_features(items[0].features) for graph in items]
        given = seasons_of(self.season)
        seasons = given or likely_seasons(items)
        fixed = {
            name: value
            for name, value in self.get_params().items()
            if name not in ("season", "validation", "lookahead")
        }
        split = hold_out(items, check_number("validation", self.validation, 0, 1), seasons)
        with bars(self.verbose, ["trials"], None) as report:
            search = SettingsSearch(
                split, check_integer("lookahead", self.lookahead, 1), fixed | {"verbose": False}, report
            )
            try_settings(search, items, seasons, bool(given))
        return self._adopt(
            HMM4G(**search.best, **fixed, max_iter=_FINAL_ITERATIONS).fit(items), search.best, search.trials
        )

    def _adopt(self, model: HMM4G, chosen: Settings, trials: list[Settings]) -> Self:
        self.best_estimator_, self.best_params_, self._trials, self._stack = model, chosen, trials, model._stack
        self.history_, self.stop_reasons_, self._fitted_with = model.history_, model.stop_reasons_, self.get_params()
        return self

    @property
    def trials_(self) -> pd.DataFrame:
        """A table of all that was tried. Its `crps` is in standard deviations of each feature."""
        self._up_to()
        chosen = [self.best_params_.items() <= trial.items() for trial in self._trials]
        return pd.DataFrame(self._trials).assign(chosen=chosen)

    def _to_saved(self) -> Saved:
        settings = self._saved_settings()
        _, description, tensors = self.best_estimator_._to_saved()
        search = {"settings": settings, "chosen": self.best_params_, "trials": self._trials}
        return Saved("AutoHMM4G", description | {"search": search}, tensors)

    @classmethod
    def _from_saved(cls, saved: Saved, device: str, emission: Emission | None) -> Self:
        search = saved.description["search"]
        model = cls(**restore_settings(search["settings"])).set_params(device=device)
        chosen, *trials = map(restore_settings, [search["chosen"], *search["trials"]])
        return model._adopt(HMM4G._from_saved(saved, device, emission), chosen, trials)
