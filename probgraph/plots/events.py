"""Pictures of a list of events: its nodes' embeddings, its steps' scores, and who links to whom."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.plots.canvas import BLUE, INK, MOST_LABELS, RED, Canvas, as_text, canvas, label_times, time_positions

if TYPE_CHECKING:
    from probgraph.models.links import LinkHMM4G

_MOST_POINTS = 2000
_MOST_CLASSES = 20  # that have a colour of their own
_GREY = "#b8c0ca"
_ALARM = 0.01
_MOST_STATES_WRITTEN = 12  # beyond which the numbers would not fit their cells


def _in_two_dimensions(points: Array) -> Array:
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    spread = points.std(0)
    varied = (points[:, spread > 0] / spread[spread > 0]).astype(np.float32)
    if min(varied.shape) < 3:
        return np.pad(varied[:, :2], ((0, 0), (0, 2)))[:, :2]
    reduced = PCA(min(50, *varied.shape), random_state=0).fit_transform(varied)
    return TSNE(perplexity=min(30, (len(points) - 1) / 3), max_iter=500, random_state=0).fit_transform(reduced)


def _node_labels(graph: TemporalGraph) -> pd.Series | None:
    """Each node's class at the last step, if the graph has any."""
    if graph.y is None:
        return None
    numbers = pd.Series(graph.y[-1, :, 0])
    return numbers if graph.classes is None else numbers.map(dict(enumerate(graph.classes)))


def embedding(embeddings: Array, graph: TemporalGraph, labels: Any = None, figure: Canvas | None = None) -> Figure:
    """Draw the nodes in two dimensions, by t-SNE of their standardised embeddings. Of many nodes, 2,000 are drawn.

    Parameters
    ----------
    embeddings : array of shape (N, D)
        As `transform` gives them with `pool`.
    graph : TemporalGraph
        The graph that they belong to.
    labels : list of N labels, optional
        What to colour the nodes by. By default, the graph's classes or targets.
    figure : matplotlib Figure or SubFigure, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure drawn on.

    Examples
    --------
    >>> graph = pg.datasets.simulate_contacts(30, 20)
    >>> model = pg.LinkHMM4G(3).fit(graph)
    >>> figure = pg.plots.embedding(model.transform(graph, pool="mean"), graph)
    """
    labels = _node_labels(graph) if labels is None else pd.Series(np.asarray(labels))
    if (
        np.ndim(embeddings) != 2
        or len(embeddings) != graph.n_nodes
        or (labels is not None and len(labels) != graph.n_nodes)
    ):
        raise ValueError(
            f"Give one embedding, and any one label, for each of the {graph.n_nodes} nodes. Use pool='mean'."
        )
    shown = np.sort(np.random.default_rng(0).permutation(graph.n_nodes)[:_MOST_POINTS])
    figure, points = canvas(figure, 8, 6), _in_two_dimensions(embeddings[shown])
    x, y = points.T
    axes, size = figure.subplots(), np.clip(6000 / len(shown), 8, 60)
    if labels is None:
        axes.scatter(x, y, s=size, c=BLUE, linewidths=0)
    elif labels.dtype.kind == "f" and labels.nunique() > _MOST_CLASSES:
        figure.colorbar(axes.scatter(x, y, s=size, c=labels.iloc[shown], linewidths=0))
    else:
        own = labels.iloc[shown]
        commonest = own.value_counts().index[:_MOST_CLASSES].sort_values(key=lambda names: names.astype(str))
        palette = colormaps["tab10" if len(commonest) <= 10 else "tab20"]
        others = ~own.isin(commonest)
        axes.scatter(x[others], y[others], s=size, c=_GREY, linewidths=0)
        marks = [
            axes.scatter(x[own == name], y[own == name], s=size, color=palette(n), linewidths=0)
            for n, name in enumerate(commonest)
        ]
        names = [as_text(f"{name:g}" if isinstance(name, float) else name) for name in commonest]
        axes.legend(marks, names, frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    if len(shown) <= MOST_LABELS:
        for node, point in zip(graph.nodes[shown], points, strict=True):
            axes.annotate(as_text(node), point, (0, 6), textcoords="offset points", ha="center", fontsize=7)
    axes.set_title("Node embeddings, by t-SNE", loc="left")
    axes.set(xticks=[], yticks=[])
    return figure


def step_scores(table: pd.DataFrame, figure: Canvas | None = None) -> Figure:
    """Draw each step's log-likelihood and number of edges, and ring the steps whose tail probability is below 1%.

    Parameters
    ----------
    table : DataFrame
        From `LinkHMM4G.anomalies` with `of="steps"`.
    figure : matplotlib Figure or SubFigure, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure drawn on.

    Examples
    --------
    >>> graph = pg.datasets.simulate_contacts(30, 20)
    >>> model = pg.LinkHMM4G(3).fit(graph)
    >>> figure = pg.plots.step_scores(model.anomalies(graph, of="steps"))
    """
    if not table["time"].is_unique or "edges" not in table:
        raise ValueError("step_scores takes the table of anomalies(graph, of='steps').")
    figure, times, unusual = canvas(figure, 10, 5), pd.Index(table["time"]), table["tail_probability"] < _ALARM
    positions, panels = time_positions(times), figure.subplots(2, sharex=True, height_ratios=(2, 1))
    for axes, values, name in zip(
        panels, (-table["surprise"], table["edges"]), ("log-likelihood", "edges"), strict=True
    ):
        axes.plot(positions, values, ".-", color=INK, linewidth=1, markersize=3)
        axes.scatter(positions[unusual], values[unusual], 90, facecolors="none", edgecolors=RED, linewidths=1.4)
        axes.set_ylabel(name)
    panels[0].set_title("Each step given those before it; ringed if its tail probability is below 1%", loc="left")
    label_times(panels[1], times)
    return figure


def links_by_state(model: "LinkHMM4G", graph: TemporalGraph, figure: Canvas | None = None) -> Figure:
    """Draw who links to whom: the share of pairs with an edge, by their two nodes' states at the step before.

    Parameters
    ----------
    model : LinkHMM4G
        Fitted. Its activity's states are ordered by their usual number of partners.
    graph : TemporalGraph
        The edges to count.
    figure : matplotlib Figure or SubFigure, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure drawn on.

    Examples
    --------
    >>> graph = pg.datasets.simulate_contacts(30, 20)
    >>> model = pg.LinkHMM4G(3).fit(graph)
    >>> figure = pg.plots.links_by_state(model, graph)
    """
    activity, means = model.activity(graph), model.activity_model_.emission_[-1]["mean"]
    states, n_states = model.activity_model_.filter(activity), len(means)
    edges, pairs = np.zeros((2, n_states, n_states))
    for step in range(1, len(graph)):
        before, (senders, receivers) = (
            states[step - 1] * graph.present[step, :, None],
            activity.flat_edges.at(step).pairs,
        )
        edges += before[senders].T @ before[receivers]
        pairs += np.outer(before.sum(0), before.sum(0)) - before.T @ before
    partners = np.expm1(means[:, activity.features.isin(["partners", "partners out", "partners in"])]).sum(1)
    order = partners.argsort()
    shares = np.ma.masked_where(edges < 0.5, 100 * edges / pairs.clip(1))[order][:, order]
    if not shares.count():
        raise ValueError("The graph has no edge after its first step, so there is nothing to draw.")

    figure = canvas(figure, 8, 6)
    axes, names = figure.subplots(), [f"{state} ({partners[state]:.1f})" for state in order]
    image = axes.imshow(shares, cmap="Blues", norm=(scale := LogNorm()))
    if n_states <= _MOST_STATES_WRITTEN:
        for row, column in np.argwhere(~np.ma.getmaskarray(shares)):
            colour = "white" if scale(shares[row, column]) > 0.6 else INK
            axes.text(column, row, f"{shares[row, column]:.2g}", color=colour, ha="center", va="center", fontsize=7)
    axes.set_xticks(range(n_states), names, fontsize=8, rotation=45, ha="right")
    axes.set_yticks(range(n_states), names, fontsize=8)
    ends = ("sender", "receiver") if model.directed_ else ("one end", "other end")
    axes.set(ylabel=f"{ends[0]}'s state (usual partners)", xlabel=f"{ends[1]}'s state (usual partners)")
    axes.set_title("Pairs that link at the next step, in percent", loc="left")
    figure.colorbar(image, label="percent of pairs")
    return figure
