"""What is known of the steps to forecast: their edges and covariates."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probgraph._core.typing import Array
from probgraph._core.validation import check_integer
from probgraph.data.edges import Edges, check_edges
from probgraph.data.graph import TemporalGraph
from probgraph.data.timeline import following
from probgraph.inference.preprocessor import CovariateScaling


class Future(NamedTuple):
    """The steps after the last that has a value. Only the last `len(times)` of them are asked for."""

    past: TemporalGraph
    times: pd.Index
    edges: list[Edges | None]  # None where the last ones hold
    covariates: Array | None  # [steps, N, K]

    @classmethod
    def of(
        cls,
        graph: TemporalGraph,
        horizon: int,
        edges: Any,
        weights: Any,
        covariates: Any,
        scaling: CovariateScaling | None,
    ) -> "Future":
        """Blank last steps are drawn like later ones. If they alone have covariates, they are the future."""
        check_integer("horizon", horizon, 1)
        n_blank = blank_steps(graph)
        past, blank = graph[: len(graph) - n_blank], graph[-n_blank:] if n_blank else None
        if scaling and blank and covariates is None:
            if n_blank < horizon:
                raise ValueError(
                    f"The covariates {scaling.names.tolist()} go on for {n_blank} steps after the last value, but the "
                    f"horizon is {horizon}."
                )
            graph, covariates, blank = past, blank[:horizon], None
        times = (
            covariates.times[:horizon]
            if isinstance(covariates, TemporalGraph)
            else following(graph.times, horizon, graph.first_step)
        )
        is_timed = graph.flat_edges.offsets is not None
        by_step = [blank.flat_edges.at(step) if is_timed else None for step in range(len(blank))] if blank else []
        by_step += edges_by_step(edges, weights, horizon, graph.n_nodes)
        known = future_covariates(scaling, covariates, times, graph.nodes)
        if scaling and blank and known is not None:
            known = np.concatenate([scaling.of(blank), known])
        return cls(past, times, by_step, known)


def blank_steps(graph: TemporalGraph) -> int:
    """How many of the last steps have no value, if an earlier one has."""
    for step in reversed(range(len(graph))):
        if not np.isnan(graph.x[step][graph.present[step]]).all():
            return len(graph) - 1 - step
    return 0


def edges_by_step(edges: Any, weights: Any, n_steps: int, n_nodes: int) -> list[Edges | None]:
    if edges is None and weights is None:
        return [None] * n_steps
    given = check_edges(edges, weights, n_steps, n_nodes)
    return (
        [given.at(step) for step in range(n_steps)] if given.offsets is not None else [given, *[None] * (n_steps - 1)]
    )


def future_covariates(scaling: CovariateScaling | None, given: Any, times: pd.Index, nodes: pd.Index) -> Array | None:
    """[len(times), N, K], with nothing missing."""
    if scaling is None:
        if given is not None:
            raise ValueError("The model was fitted without covariates, so it cannot use these.")
        return None
    if given is None:
        raise ValueError(
            f"The model needs the covariates {scaling.names.tolist()} for each future step. Give them as "
            "covariates=, or as rows after the last value."
        )
    if isinstance(given, TemporalGraph):
        given = scaling.of(given[: len(times)].select_nodes(nodes))
    elif isinstance(given, pd.DataFrame | pd.Series):
        is_by_time = isinstance(given.index, pd.DatetimeIndex | pd.PeriodIndex) or times.isin(given.index).all()
        given = given.reindex(times) if is_by_time else given
    if isinstance(given, pd.DataFrame | Mapping) and all(name in given for name in scaling.names):
        given = {name: given[name] for name in scaling.names}
    steps = TemporalGraph(np.empty((len(times), len(nodes), 0)), nodes=nodes, times=times, covariates=given)
    values = scaling.of(steps)
    steps = steps.replace(covariates=values, covariate_names=scaling.names)
    steps.refuse(np.isnan(values), "future covariates must all be known", "covariates")
    return values
