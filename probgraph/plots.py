"""Pictures. Each function returns a matplotlib figure, or draws into the `figure` or subfigure that it is given."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps, dates
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.sparse import csr_array
from scipy.sparse.csgraph import shortest_path

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.models.base import BaseHMM4G
from probgraph.tasks.forecasting import Forecast

_MOST_LABELS = 40
_MOST_NODES = 400  # that the network is drawn with
_BLUE, _RED, _INK = "#2a6fb0", "#c8402f", "#30363d"


def _text(label: object) -> str:
    """Two dollar signs would begin a formula."""
    return str(label).replace("$", r"\$")


def _canvas(figure: Any, width: float, height: float) -> Any:
    return Figure((width, height), layout="constrained") if figure is None else figure


def _positions(times: pd.Index) -> Array:
    if isinstance(times, pd.PeriodIndex):
        times = times.to_timestamp()
    if isinstance(times, pd.DatetimeIndex):
        return dates.date2num(times.tz_localize(None))
    return times.to_numpy(float) if times.dtype.kind in "iuf" else np.arange(len(times))


def _time_axis(axes: Any, times: pd.Index) -> None:
    if isinstance(times, pd.DatetimeIndex | pd.PeriodIndex):
        axes.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=7))
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))


def _heatmap(
    figure: Any, values: Array, times: pd.Index, rows: Iterable[object], title: str, **style: Any
) -> tuple[Any, Any]:
    """`values` is [T, rows]."""
    axes, places = figure.subplots(), _positions(times)
    half = (places[-1] - places[0]) / (2 * len(places) - 2) if len(places) > 1 else 0.5
    extent = places[0] - half, places[-1] + half, values.shape[1] - 0.5, -0.5
    image = axes.imshow(values.T, aspect="auto", interpolation="nearest", extent=extent, **style)
    every = -(-values.shape[1] // _MOST_LABELS)
    axes.set_yticks(range(0, values.shape[1], every), list(map(_text, rows))[::every], fontsize=7)
    axes.set_title(title, loc="left")
    _time_axis(axes, times)
    return axes, image


def _state_colours(model: BaseHMM4G, graph: TemporalGraph, layer: int) -> tuple[Array, Array, dict[str, Any]]:
    """Each node-step's rank of state, the states in order of their first feature's mean, and how to colour them."""
    paths, n_states = model.decode(graph, layer), model.initial_[layer].shape[1]
    x = graph.with_features(model.features_).x[..., 0]
    seen = graph.present & ~np.isnan(x)
    order = (np.bincount(paths[seen], x[seen], n_states) / np.bincount(paths[seen], None, n_states).clip(1)).argsort()
    palette = ListedColormap(colormaps["viridis"](np.linspace(0, 1, n_states)))
    return (
        np.where(graph.present, order.argsort()[paths], np.nan),
        order,
        {"cmap": palette, "vmin": -0.5, "vmax": n_states - 0.5},
    )


def _state_key(figure: Any, image: Any, order: Array) -> None:
    ticks = range(0, len(order), -(-len(order) // 16))
    figure.colorbar(image, label="state, from low values to high").set_ticks(ticks, labels=order[ticks])


def states(model: BaseHMM4G, graph: TemporalGraph, layer: int = -1, figure: Any = None) -> Any:
    """Each node's likeliest path of states."""
    figure, (ranks, order, style) = _canvas(figure, 10, 5), _state_colours(model, graph, layer)
    _state_key(figure, _heatmap(figure, ranks, graph.times, graph.nodes, "States over time", **style)[1], order)
    return figure


def _layout(pairs: Array, n_nodes: int) -> Array:
    """Distances on the page follow those along the edges."""
    from sklearn.manifold import smacof

    hops = shortest_path(
        csr_array((np.ones(pairs.shape[1]), tuple(pairs)), (n_nodes,) * 2), directed=False, unweighted=True
    )
    hops[np.isinf(hops)] = hops[np.isfinite(hops)].max() + 1
    return smacof(hops, n_init=4, random_state=0)[0] if n_nodes > 1 else np.zeros((1, 2))


def network(
    model: BaseHMM4G, graph: TemporalGraph, step: int = -1, positions: Any = None, layer: int = -1, figure: Any = None
) -> Any:
    """The graph at one step, coloured by state. Without `positions` [N, 2], only its 400 busiest nodes."""
    figure, (ranks, order, style) = _canvas(figure, 7, 6), _state_colours(model, graph, layer)
    pairs, shown = graph.flat_edges.at(range(len(graph))[step]).pairs, np.arange(graph.n_nodes)
    if positions is None:
        shown = np.sort(np.argsort(-np.bincount(pairs.ravel(), minlength=graph.n_nodes), stable=True)[:_MOST_NODES])
        pairs = shown.searchsorted(pairs[:, np.isin(pairs, shown).all(0)])
    points, axes = _layout(pairs, len(shown)) if positions is None else np.asarray(positions), figure.subplots()
    axes.add_collection(LineCollection(list(points[pairs.T]), colors="#b8c0ca", linewidths=0.7, zorder=1))
    image = axes.scatter(
        *points.T, np.clip(4000 / len(shown), 12, 160), ranks[step, shown], edgecolors=_INK, linewidths=0.4, **style
    )
    for label, point in zip(graph.nodes[shown], points, strict=True) if len(shown) <= _MOST_LABELS else ():
        axes.annotate(_text(label), point, (0, 8), textcoords="offset points", ha="center", fontsize=7)
    axes.set_title(f"States at {_text(graph.times[[step]].astype(str)[0])}", loc="left")
    axes.set_axis_off()
    _state_key(figure, image, order)
    return figure


def forecast(result: Forecast, graph: TemporalGraph, nodes: Any = None, feature: int = 0, figure: Any = None) -> Any:
    """Recent values, then the mean with 50% and 90% intervals. By default, for the six highest forecasts."""
    largest = np.argsort(-result.mean[..., feature].mean(0))[:6]
    chosen = largest if nodes is None else [result.nodes.get_loc(node) for node in nodes]
    n_columns, recent = min(len(chosen), 2), graph.with_features(result.features)[-max(30, 4 * len(result.times)) :]
    n_rows, bands = -(-len(chosen) // n_columns), result.quantile([0.05, 0.25, 0.75, 0.95])[..., feature]
    figure, places = _canvas(figure, 10, 0.6 + 2.1 * n_rows), _positions(recent.times.append(result.times))
    past, future = np.split(places, [len(recent)])
    for panel, node in enumerate(chosen):
        axes, values = (
            figure.add_subplot(n_rows, n_columns, panel + 1),
            np.where(recent.present, recent.x[..., feature], np.nan),
        )
        axes.plot(past, values[:, node], ".-", color=_INK, linewidth=1, markersize=3)
        for low, high in (bands[[0, 3], :, node], bands[[1, 2], :, node]):
            (axes.fill_between if len(future) > 1 else axes.vlines)(
                future, low, high, color=_BLUE, alpha=0.22, linewidth=8 * (len(future) == 1)
            )
        axes.plot(future, result.mean[:, node, feature], ".-", color=_BLUE, markersize=3)
        axes.set_title(_text(result.nodes[node]), loc="left", fontsize=10)
        _time_axis(axes, recent.times)
    name = "" if isinstance(result.features, pd.RangeIndex) else f" of {_text(result.features[feature])}"
    figure.suptitle(f"Forecast{name}: mean, with 50% and 90% intervals")
    return figure


def anomalies(table: pd.DataFrame, graph: TemporalGraph, count: int = 10, figure: Any = None) -> Any:
    """The table of `model.anomalies`, with the `count` rarest node-steps ringed."""
    figure, rarity = _canvas(figure, 10, 5), np.full(graph.present.shape, np.nan)
    steps, nodes = graph.times.get_indexer(pd.Index(table["time"])), graph.nodes.get_indexer(pd.Index(table["node"]))
    tails = table["tail_probability"].to_numpy()
    rarity[steps[steps >= 0], nodes[steps >= 0]] = -np.log10(tails[steps >= 0].clip(1e-300))
    axes, image = _heatmap(figure, rarity, graph.times, graph.nodes, "Anomalies", cmap="Blues", vmin=0, vmax=5)
    rarest = [row for row in tails.argsort() if steps[row] >= 0][:count]
    axes.scatter(
        _positions(graph.times)[steps[rarest]], nodes[rarest], 110, facecolors="none", edgecolors=_RED, linewidths=1.4
    )
    figure.colorbar(image, label="tail probability", extend="max").set_ticks(
        range(6), labels=[f"{10.0**-k:g}" for k in range(6)]
    )
    return figure


def transitions(model: BaseHMM4G, layer: int = -1, figure: Any = None) -> Any:
    """How each state of the neighbours changes the transitions, against their mean over those states."""
    matrices = model.transition_[layer]
    if len(matrices) == 1:
        raise ValueError("Layer 0 does not see the neighbours: plot a later layer.")
    changes, n_columns = (
        matrices[:-1] - matrices[:-1].mean(0),
        min(len(matrices) - 1, max(5, int(len(matrices) ** 0.5))),
    )
    n_rows, reach = -(-len(changes) // n_columns), max(np.abs(changes).max(), 1e-9)
    figure = _canvas(figure, 1.6 + 1.9 * n_columns, 1.2 + 1.9 * n_rows)
    panels = figure.subplots(n_rows, n_columns, squeeze=False, sharex=True, sharey=True).ravel()
    for state, (axes, change) in enumerate(zip(panels, changes, strict=False)):
        image = axes.imshow(change, aspect="auto", cmap="RdBu_r", vmin=-reach, vmax=reach)
        axes.set_title(f"neighbours in {state}", fontsize=9)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    for axes in panels[len(changes) :]:
        axes.set_visible(False)
    figure.supxlabel("next state", fontsize=10)
    figure.supylabel("state", fontsize=10)
    figure.colorbar(image, ax=panels.tolist(), label="change in probability")
    return figure


def convergence(model: Any, figure: Any = None) -> Any:
    """EM's objective or the ELBO for each layer, or a neural model's losses."""
    figure, history = _canvas(figure, 7, 4), model.history_
    axes = figure.subplots()
    curves = (
        history if isinstance(history, dict) else {f"layer {depth}": values for depth, values in enumerate(history)}
    )
    for name, values in curves.items():
        axes.plot(range(1, len(values) + 1), values, label=name, linewidth=1.2)
    names = (
        ("epoch", "loss")
        if curves is history
        else ("step", "ELBO per node-step")
        if hasattr(model, "n_draws")
        else ("EM iteration", "objective per node-step")
    )
    axes.set(xlabel=names[0], ylabel=names[1])
    axes.legend(frameon=False)
    return figure


def attention(model: Any, graph: TemporalGraph, node: Any = None, figure: Any = None) -> Any:
    """What one node of a DIAN pays to each of its neighbours. By default, the node with the most edges."""
    figure, shares, (senders, receivers) = _canvas(figure, 10, 4), model.attention(graph), graph.flat_edges.pairs
    number = int(np.bincount(receivers, minlength=1).argmax()) if node is None else graph.nodes.tolist().index(node)
    heard = np.unique(senders[receivers == number])
    if not len(heard):
        raise ValueError(f"No edge leads to the node {graph.nodes.tolist()[number]!r}.")
    paid = np.zeros((len(graph), len(heard)))
    for step, (row, share) in enumerate(zip(paid, shares, strict=True)):
        senders, receivers = graph.flat_edges.at(step).pairs
        np.add.at(row, heard.searchsorted(senders[receivers == number]), share[receivers == number])
    title = f"Attention paid by {_text(graph.nodes[number])}"
    figure.colorbar(
        _heatmap(figure, paid, graph.times, graph.nodes[heard], title, cmap="Blues", vmin=0)[1], label="share"
    )
    return figure


def comparison(table: pd.DataFrame, errors: pd.DataFrame, figure: Any = None) -> Any:
    """From a `Comparison`: each model's test MSE, and how the five best gather error beyond the best's."""
    ranked = table.dropna(subset="mse").sort_values("mse")
    figure = _canvas(figure, 12, max(3.5, 1 + 0.3 * len(ranked)))
    left, right = figure.subplots(1, 2)
    colours = ["#a9b4c0" if verdict == "worse" else _BLUE for verdict in ranked["versus_best"]]
    left.barh(range(len(ranked)), ranked["mse"], xerr=ranked["mse_std"].fillna(0), color=colours)
    left.set_yticks(range(len(ranked)), map(_text, ranked.index))
    left.set(xlabel="test MSE (blue: the best, or within noise of it)", ylim=(len(ranked) - 0.4, -0.6))
    lines = [right.plot((errors[name] - errors[ranked.index[0]]).cumsum())[0] for name in ranked.index[:5]]
    right.legend(lines, list(map(_text, ranked.index[:5])), frameon=False)
    right.set(xlabel=errors.index.name, ylabel="running sum of MSE above the best's")
    return figure
