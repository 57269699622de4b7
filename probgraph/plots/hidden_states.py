"""Pictures of a model's hidden states: over time, on the network, and how they follow each other."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from scipy.sparse.csgraph import shortest_path

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.models.base import BaseHMM4G
from probgraph.plots.canvas import INK, MOST_LABELS, NO_VALUE, Canvas, as_text, canvas, heatmap

_MOST_NODES = 400  # that the network is laid out with
_MOST_TICKS = 16  # on the key of states


class _Colouring(NamedTuple):
    """States are coloured in order of their first feature's mean, which older models' numbers do not follow."""

    ranks: Array  # [T, N]: the place of each node-step's state in `means`; NaN where the node has no value
    means: pd.Series  # of the first feature, by state, from low to high
    feature: str
    depth: int

    @classmethod
    def of(cls, model: BaseHMM4G, graph: TemporalGraph, layer: int) -> "_Colouring":
        paths, means = np.asarray(model.decode(graph, layer)), model.describe_states(graph, layer).iloc[:, 1]
        means = means.sort_values(kind="stable")
        has_value = graph.present & ~np.isnan(graph.x).all(2)
        feature = as_text(model.features_[0]) if isinstance(model.features_[0], str) else "value"
        return cls(
            np.where(has_value, means.index.argsort()[paths], np.nan), means, feature, layer % len(model.history_)
        )

    @property
    def style(self) -> dict[str, Any]:
        palette = ListedColormap(colormaps["viridis"](np.linspace(0, 1, len(self.means))))
        return {"cmap": palette.with_extremes(bad=NO_VALUE), "norm": Normalize(-0.5, len(self.means) - 0.5)}

    def add_key(self, figure: Figure, image: ScalarMappable) -> None:
        ticks = range(0, len(self.means), math.ceil(len(self.means) / _MOST_TICKS))
        labels = [f"{state}" if np.isnan(mean) else f"{state}: {mean:.4g}" for state, mean in self.means.items()]
        labels = labels[:: ticks.step]
        figure.colorbar(image, label=f"state: its mean {self.feature}").set_ticks(ticks, labels=labels)


def states(model: BaseHMM4G, graph: TemporalGraph, layer: int = -1, figure: Canvas | None = None) -> Figure:
    """Draw each node's likeliest path of states.

    Parameters
    ----------
    model : HMM4G, AutoHMM4G or VariationalHMM4G
        A fitted model.
    graph : TemporalGraph
        The data to decode.
    layer : int, default -1
        The layer whose states are shown.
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
    >>> pg.plots.states(model, graph).savefig("states.png")
    """
    figure = canvas(figure, 10, 5)
    colours, axes = _Colouring.of(model, graph, layer), figure.subplots()
    image = heatmap(axes, colours.ranks, graph.times, graph.nodes, **colours.style)
    axes.set_title(f"States of layer {colours.depth} over time", loc="left")
    colours.add_key(figure, image)
    return figure


def network(
    model: BaseHMM4G,
    graph: TemporalGraph,
    step: int | None = None,
    positions: ArrayLike | None = None,
    layer: int = -1,
    figure: Canvas | None = None,
) -> Figure:
    """Draw the graph at one step, with its nodes coloured by state.

    Parameters
    ----------
    model : HMM4G, AutoHMM4G or VariationalHMM4G
        A fitted model.
    graph : TemporalGraph
        The data to decode.
    step : int, optional
        The position of the step to show. By default, the last at which a node has a value.
    positions : array_like of shape [N, 2], optional
        Where each node lies. Without it, the 400 nodes with the most edges are laid out along those edges.
    layer : int, default -1
        The layer whose states are shown.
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
    >>> figure = pg.plots.network(model, graph, step=20)
    """
    figure = canvas(figure, 7, 6)
    colours, axes = _Colouring.of(model, graph, layer), figure.subplots()
    if step is None:
        step = -1 - int(np.all(np.isnan(colours.ranks), axis=1)[::-1].argmin())
    edges = graph.flat_edges.at(range(len(graph))[step]).pairs
    if positions is None:
        shown, edges = _busiest(edges, graph.n_nodes)
        points = _layout(edges, len(shown))
    else:
        shown, points = np.arange(graph.n_nodes), np.asarray(positions)
    axes.add_collection(LineCollection(list(points[edges.T]), colors="#b8c0ca", linewidths=0.7, zorder=1))
    dots = axes.scatter(
        points[:, 0],
        points[:, 1],
        s=np.clip(4000 / len(shown), 12, 160),
        c=colours.ranks[step, shown],
        plotnonfinite=True,
        edgecolors=INK,
        linewidths=0.4,
        **colours.style,
    )
    if len(shown) <= MOST_LABELS:
        for label, point in zip(graph.nodes[shown], points, strict=True):
            axes.annotate(as_text(label), point, (0, 8), textcoords="offset points", ha="center", fontsize=7)
    axes.set_title(f"States of layer {colours.depth} at {as_text(graph.times[[step]].astype(str)[0])}", loc="left")
    if np.isnan(colours.ranks[step, shown]).any():
        axes.set_title("grey: no value", loc="right", fontsize=8)
    axes.set_axis_off()
    colours.add_key(figure, dots)
    return figure


def _busiest(edges: Array, n_nodes: int) -> tuple[Array, Array]:
    """The nodes with the most edges, in order, and the edges among them, numbered by place in that list."""
    degrees = np.bincount(edges.ravel(), minlength=n_nodes)
    nodes = np.sort(np.argsort(-degrees, stable=True)[:_MOST_NODES])
    among_them = np.isin(edges, nodes).all(0)
    return nodes, nodes.searchsorted(edges[:, among_them])


def _layout(edges: Array, n_nodes: int) -> Array:
    """[N, 2]: points whose distances on the page follow those along the edges."""
    from sklearn.manifold import smacof

    if n_nodes == 1:
        return np.zeros((1, 2))
    adjacency = csr_array((np.ones(edges.shape[1]), (edges[0], edges[1])), shape=(n_nodes, n_nodes))
    hops = shortest_path(adjacency, directed=False, unweighted=True)
    hops[np.isinf(hops)] = hops[np.isfinite(hops)].max() + 1  # separate parts lie just beyond the farthest pair
    points, _ = smacof(hops, n_init=4, random_state=0)
    return points


def transitions(model: BaseHMM4G, layer: int = -1, figure: Canvas | None = None) -> Figure:
    """Draw how each state of the neighbours changes the transitions, against their mean over those states.

    Parameters
    ----------
    model : HMM4G, AutoHMM4G or VariationalHMM4G
        A fitted model.
    layer : int, default -1
        Any layer but 0, which does not see the neighbours.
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
    >>> figure = pg.plots.transitions(model)
    """
    if len(model.transition_[layer]) == 1:
        raise ValueError("Layer 0 does not see the neighbours: plot a later layer.")
    matrices = model.transition_[layer][:-1]  # the last slot is "no neighbour"
    changes = matrices - matrices.mean(0)
    limit = max(np.abs(changes).max(), 1e-9)
    n_columns = min(len(changes), max(5, math.isqrt(len(changes))))
    n_rows = math.ceil(len(changes) / n_columns)
    figure = canvas(figure, 1.6 + 1.9 * n_columns, 1.2 + 1.9 * n_rows)
    panels = figure.subplots(n_rows, n_columns, squeeze=False, sharex=True, sharey=True).ravel()
    for state, (axes, change) in enumerate(zip(panels, changes, strict=False)):
        image = axes.imshow(change, aspect="auto", cmap="RdBu_r", vmin=-limit, vmax=limit)
        axes.set_title(f"neighbours in {state}", fontsize=9)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    for axes in panels[len(changes) :]:
        axes.set_visible(False)
    depth = layer % len(model.history_)
    figure.suptitle(
        f"How the neighbours' states in layer {depth - 1} change the transitions of layer {depth}", fontsize=11
    )
    figure.supxlabel("next state", fontsize=10)
    figure.supylabel("state", fontsize=10)
    figure.colorbar(image, ax=panels.tolist(), label="change in probability")
    return figure
