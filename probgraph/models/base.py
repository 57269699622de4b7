"""What every model of values offers its user, however it was fitted."""

from typing import Self

from probgraph.data.graph_lists import Graphs, PerGraph, in_kind
from probgraph.models.gaps import GapMethods
from probgraph.models.prediction import PredictionMethods
from probgraph.models.scoring import ScoringMethods
from probgraph.models.states import StateMethods


class BaseHMM4G(StateMethods, ScoringMethods, PredictionMethods, GapMethods):
    """The methods that `HMM4G`, `AutoHMM4G` and `VariationalHMM4G` share.

    They take one graph or a list and answer in kind, in the units of the data.
    """

    history_: list[list[float]]
    stop_reasons_: list[str]

    def fit(self, graphs: Graphs, y: None = None) -> Self:
        raise NotImplementedError

    @in_kind
    def fit_transform(self, graphs: Graphs, y: None = None, pool: str | None = None) -> PerGraph:
        """Fit the model, then embed the same graphs.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            A list gives a list of results.
        y : None
            Ignored.
        pool : {None, "mean", "last"}
            Whether to pool over each node's present steps.

        Returns
        -------
        array of shape (T, N, D), or (N, D) if pooled
            As `transform` gives it.
        """
        return self.fit(graphs).transform(graphs, pool)
