"""Pictures of what a model expects, and of what it did not."""

import math
from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.plots.canvas import BLUE, INK, RED, Canvas, as_text, canvas, heatmap, label_times, time_positions
from probgraph.tasks.forecast_result import Forecast

_DEFAULT_PANELS = 6
_GAP_PANELS, _GAP_STEPS = 4, 300
_LEAST_PAST_STEPS = 30
_PAST_PER_FUTURE_STEP = 4
_DARKEST_RARITY = 5  # a tail probability of 1e-5, or any less


def forecast(
    result: Forecast,
    graph: TemporalGraph,
    nodes: Iterable[Hashable] | None = None,
    feature: int = 0,
    figure: Canvas | None = None,
) -> Figure:
    """Draw recent values, then the forecast's mean with 50% and 90% intervals.

    Parameters
    ----------
    result : Forecast
        From `model.forecast(graph, horizon)`.
    graph : TemporalGraph
        The steps before the forecast.
    nodes : list of labels, optional
        A panel is drawn for each. By default, the six nodes with the highest forecasts.
    feature : int, default 0
        The position of the feature to show.
    figure : matplotlib Figure or SubFigure, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure drawn on.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> model = pg.HMM4G(n_states=3, n_layers=2).fit(graph)
    >>> figure = pg.plots.forecast(model.forecast(graph, 5), graph, ["town-0", "town-3"])
    """
    mean = result.mean[..., feature]
    if nodes is None:
        chosen = np.argsort(-mean.mean(0))[:_DEFAULT_PANELS].tolist()
    else:
        chosen = [result.nodes.get_loc(node) for node in nodes]
    q05, q25, q75, q95 = result.quantile([0.05, 0.25, 0.75, 0.95])[..., feature]
    n_past = max(_LEAST_PAST_STEPS, _PAST_PER_FUTURE_STEP * len(result.times))
    n_before = len(graph) - int(graph.times.isin(result.times).sum())  # a graph may go on into the forecast's steps
    recent = graph.with_features(result.features)[: max(n_before, 1)][-n_past:]
    values = np.where(recent.present, recent.x[..., feature], np.nan)
    past, future = np.split(time_positions(recent.times.append(result.times)), [len(recent)])

    n_columns = min(len(chosen), 2)
    n_rows = math.ceil(len(chosen) / n_columns)
    figure = canvas(figure, 10, 0.6 + 2.1 * n_rows)
    for panel, node in enumerate(chosen, start=1):
        axes = figure.add_subplot(n_rows, n_columns, panel)
        axes.update_datalim([(past[0], 0)], updatey=False)  # so that a blank past shows as a gap
        axes.plot(past, values[:, node], ".-", color=INK, linewidth=1, markersize=3)
        for low, high in [(q05, q95), (q25, q75)]:
            if len(future) > 1:
                axes.fill_between(future, low[:, node], high[:, node], color=BLUE, alpha=0.22, linewidth=0)
            else:  # a band over one step would have no width
                axes.vlines(future, low[:, node], high[:, node], color=BLUE, alpha=0.22, linewidth=8)
        axes.plot(future, mean[:, node], ".-", color=BLUE, markersize=3)
        axes.set_title(as_text(result.nodes[node]), loc="left", fontsize=10)
        label_times(axes, recent.times)
    name = "" if isinstance(result.features, pd.RangeIndex) else f" of {as_text(result.features[feature])}"
    figure.suptitle(f"Forecast{name}: mean, with 50% and 90% intervals")
    return figure


def gaps(
    filled: Array,
    graph: TemporalGraph,
    interval: Array | None = None,
    nodes: Iterable[Hashable] | None = None,
    feature: int = 0,
    figure: Canvas | None = None,
) -> Figure:
    """Draw the observed values of some nodes, and the estimates in their gaps.

    Each panel shows up to 300 steps, where that node has the most separate gaps.

    Parameters
    ----------
    filled : array of shape (T, N, F)
        From `model.impute(graph)`.
    graph : TemporalGraph
        The data, with its gaps.
    interval : array of shape (2, T, N, F), optional
        From `model.impute_quantile(graph, [0.05, 0.95])`, say.
    nodes : list of labels, optional
        A panel is drawn for each. By default, the four nodes with the most separate gaps.
    feature : int, default 0
        The position of the feature to show.
    figure : matplotlib Figure or SubFigure, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure drawn on.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> graph.x[10:15, 2] = np.nan
    >>> figure = pg.plots.gaps(pg.HMM4G(3, 1).fit(graph).impute(graph), graph, nodes=["town-2"])
    """
    values, positions = graph.where_present(graph.x)[..., feature], time_positions(graph.times)
    is_gap = np.isnan(values) & graph.present
    n_gaps = (np.diff(is_gap.astype(np.int8), axis=0, prepend=0) > 0).cumsum(0)
    chosen = np.argsort(-n_gaps[-1])[:_GAP_PANELS] if nodes is None else [graph.nodes.get_loc(node) for node in nodes]
    figure, length = canvas(figure, 10, 0.6 + 1.7 * len(chosen)), min(_GAP_STEPS, len(graph))
    for axes, node in zip(figure.subplots(len(chosen), squeeze=False).ravel(), chosen, strict=True):
        counts = np.append(0, n_gaps[:, node])
        start = int((counts[length:] - counts[:-length]).argmax())
        steps = slice(start, start + length)
        times, inside = positions[steps], is_gap[steps, node]
        if interval is not None:
            low, high = interval[:, steps, node, feature]
            axes.fill_between(times, low, high, color=BLUE, alpha=0.25, linewidth=0)
        axes.plot(times, values[steps, node], ".-", color=INK, linewidth=1, markersize=2)
        axes.plot(times, np.where(inside, filled[steps, node, feature], np.nan), ".-", color=RED, lw=1, markersize=3)
        axes.set_title(as_text(graph.nodes[node]), loc="left", fontsize=10)
        label_times(axes, graph.times)
    name = "" if isinstance(graph.features, pd.RangeIndex) else f" in {as_text(graph.features[feature])}"
    figure.suptitle(f"Gaps{name}: estimates in red" + ", with their interval" * (interval is not None))
    return figure


def anomalies(table: pd.DataFrame, graph: TemporalGraph, count: int = 10, figure: Canvas | None = None) -> Figure:
    """Draw how rare each node-step is, and ring the rarest.

    Parameters
    ----------
    table : pandas.DataFrame
        From `model.anomalies`. Rows at times that `graph` lacks are left out.
    graph : TemporalGraph
        The steps and nodes to show.
    count : int, default 10
        How many node-steps to ring.
    figure : matplotlib Figure or SubFigure, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure drawn on.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> model = pg.HMM4G(n_states=3, n_layers=2).fit(graph)
    >>> figure = pg.plots.anomalies(model.anomalies(graph), graph, count=3)
    """
    table = table[table["time"].isin(graph.times)]
    steps = graph.times.get_indexer(pd.Index(table["time"]))
    nodes = graph.nodes.get_indexer(pd.Index(table["node"]))
    tails = table["tail_probability"].to_numpy(float)
    rarity = np.full(graph.present.shape, np.nan)
    rarity[steps, nodes] = -np.log10(tails.clip(min=np.finfo(float).tiny))

    figure = canvas(figure, 10, 5)
    axes = figure.subplots()
    image = heatmap(axes, rarity, graph.times, graph.nodes, keep_peaks=True, cmap="Blues", vmin=0, vmax=_DARKEST_RARITY)
    axes.set_title("Anomalies", loc="left")
    rarest = tails.argsort()[:count]
    ring_times = time_positions(graph.times)[steps[rarest]]
    axes.scatter(ring_times, nodes[rarest], s=110, facecolors="none", edgecolors=RED, linewidths=1.4)
    powers = range(_DARKEST_RARITY + 1)
    key = figure.colorbar(image, label="tail probability", extend="max")
    key.set_ticks(powers, labels=[f"{10.0**-power:g}" for power in powers])
    return figure
