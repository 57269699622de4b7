"""Pictures of how a fit went, what a network attends to, and how models compare."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from probgraph.data.graph import TemporalGraph
from probgraph.plots.canvas import BLUE, Canvas, as_text, canvas, heatmap

if TYPE_CHECKING:
    from probgraph.models.base import BaseHMM4G
    from probgraph.models.links import LinkHMM4G
    from probgraph.neural import DIAN, NeuralModel

_MOST_ERROR_CURVES = 5


def convergence(model: "BaseHMM4G | LinkHMM4G | NeuralModel", figure: Canvas | None = None) -> Figure:
    """Draw EM's objective or the ELBO for each layer, or a neural model's losses.

    Parameters
    ----------
    model : estimator
        A fitted model, whose `history_` is drawn.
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
    >>> figure = pg.plots.convergence(model)
    """
    history = model.history_
    if isinstance(history, dict):
        curves = history
        xlabel, ylabel = "epoch", "loss"
    else:
        curves = {f"layer {depth}": values for depth, values in enumerate(history)}
        if hasattr(model, "predict_edges"):
            curves["rates, per edge"] = curves.pop(f"layer {len(history) - 1}")
        is_variational = hasattr(model, "n_draws")
        xlabel, ylabel = (
            ("step", "ELBO per node-step") if is_variational else ("EM iteration", "objective per node-step")
        )
    figure = canvas(figure, 7, 4)
    axes = figure.subplots()
    for name, values in curves.items():
        axes.plot(range(1, len(values) + 1), values, label=name, linewidth=1.2)
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.legend(frameon=False)
    return figure


def attention(
    model: "DIAN", graph: TemporalGraph, node: Hashable | None = None, figure: Canvas | None = None
) -> Figure:
    """Draw the attention that one node pays to each of its neighbours over time.

    Parameters
    ----------
    model : DIAN
        A fitted network.
    graph : TemporalGraph
        The data to run it on.
    node : label, optional
        By default, the node that most edges lead to.
    figure : matplotlib Figure or SubFigure, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure drawn on.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> model = pg.neural.DIAN(hidden=4, max_epochs=1).fit(graph)
    >>> figure = pg.plots.attention(model, graph, "town-0")
    """
    senders, receivers = graph.flat_edges.pairs
    labels = graph.nodes.tolist()
    receiver = int(np.bincount(receivers, minlength=1).argmax()) if node is None else labels.index(node)
    neighbours = np.unique(senders[receivers == receiver])
    if not len(neighbours):
        raise ValueError(f"No edge leads to the node {labels[receiver]!r}.")
    paid = np.zeros((len(graph), len(neighbours)))
    for step, shares in enumerate(model.attention(graph)):
        senders, receivers = graph.flat_edges.at(step).pairs
        incoming = receivers == receiver
        np.add.at(paid[step], neighbours.searchsorted(senders[incoming]), shares[incoming])

    most = max(paid.max(), min(1, 2 / len(neighbours)))  # so that equal shares are not the darkest
    figure = canvas(figure, 10, 4)
    axes = figure.subplots()
    image = heatmap(axes, paid, graph.times, graph.nodes[neighbours], cmap="Blues", vmin=0, vmax=most)
    axes.set_title(f"Attention paid by {as_text(labels[receiver])}", loc="left")
    figure.colorbar(image, label="share")
    return figure


def comparison(table: pd.DataFrame, errors: pd.DataFrame, figure: Canvas | None = None) -> Figure:
    """Draw each model's test score, and how the five best gather loss beyond the best's.

    Parameters
    ----------
    table : pandas.DataFrame
        A `Comparison`'s `table`, with a row per model.
    errors : pandas.DataFrame
        Its `errors`, with a row per test step or node and a column per model.
    figure : matplotlib Figure or SubFigure, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure drawn on.

    Examples
    --------
    >>> result = pg.evaluation.compare(pg.datasets.simulate_outbreak(8, 40), ["mean"], n_seeds=1)
    >>> figure = pg.plots.comparison(result.table, result.errors)
    """
    measure, loss = table.columns[0], errors.columns.name or "MSE"
    ranked = table.dropna(subset=measure).sort_values(measure, ascending=measure != "auc")
    figure = canvas(figure, 12, max(3.5, 1 + 0.3 * len(ranked)))
    left, right = figure.subplots(1, 2)

    colours = ["#a9b4c0" if verdict == "worse" else BLUE for verdict in ranked["versus_best"]]
    left.barh(range(len(ranked)), ranked[measure], xerr=ranked[f"{measure}_std"].fillna(0), color=colours)
    left.set_yticks(range(len(ranked)), [as_text(name) for name in ranked.index])
    shown = "AUC" if measure == "auc" else loss
    left.set(xlabel=f"test {shown} (grey: worse than the best)", ylim=(len(ranked) - 0.4, -0.6))

    leaders = ranked.index[:_MOST_ERROR_CURVES]
    for name in leaders:
        right.plot((errors[name] - errors[leaders[0]]).cumsum())
    right.legend(right.lines, [as_text(name) for name in leaders], frameon=False)
    right.set(xlabel=errors.index.name, ylabel=f"{loss} above the best's, summed")
    return figure
