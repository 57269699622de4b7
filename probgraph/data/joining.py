"""Several graphs as one: the work behind `TemporalGraph.concatenate`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from probgraph._core.typing import Array
from probgraph._core.validation import check_choice
from probgraph.data.edges import Edges
from probgraph.data.fields import PER_NODE_STEP

if TYPE_CHECKING:
    from probgraph.data.graph import TemporalGraph


def _joined_labels(parts: Sequence[pd.Index]) -> pd.Index:
    """Default labels go on counting from the first graph's."""
    if all(isinstance(part, pd.RangeIndex) and part.step == 1 for part in parts):
        return pd.RangeIndex(parts[0][0], parts[0][0] + sum(map(len, parts)))
    return parts[0].append(list(parts[1:]))


def _joined_arrays(graphs: Sequence["TemporalGraph"], join: Callable[[list[Array], Any], Array]) -> dict[str, Array]:
    names = [name for name in PER_NODE_STEP if getattr(graphs[0], name) is not None]
    return {name: join([getattr(graph, name) for graph in graphs], PER_NODE_STEP[name]) for name in names}


def _joined_attributes(graphs: Sequence["TemporalGraph"]) -> pd.DataFrame | None:
    """Every graph's rows, one after another."""
    if all(graph.attributes is None for graph in graphs):
        return None
    return pd.concat(pd.DataFrame(graph.attributes, graph.nodes) for graph in graphs)


def concatenated(graphs: Sequence["TemporalGraph"], axis: str) -> "TemporalGraph":
    check_choice("axis", axis, ("time", "node"))
    if not graphs or any(graph.ranks for graph in graphs):
        raise ValueError("concatenate needs at least one graph, and no shards.")
    if len({graph.y is None for graph in graphs}) > 1:
        raise ValueError("Either every graph has y, or none has.")
    if len({None if graph.classes is None else tuple(graph.classes) for graph in graphs}) > 1:
        raise ValueError("The graphs must have the same classes, in the same order.")
    if len({len(graph.covariate_names) for graph in graphs}) > 1:
        raise ValueError("The graphs must have the same covariates.")
    graphs = [graph.with_features(graphs[0].features).with_covariates(graphs[0].covariate_names) for graph in graphs]
    return one_after_another(graphs) if axis == "time" else beside_each_other(graphs)


def one_after_another(graphs: Sequence["TemporalGraph"]) -> "TemporalGraph":
    first, attributes = graphs[0], _joined_attributes(graphs)
    if not all(graph.nodes.equals(first.nodes) for graph in graphs):
        nodes = first.nodes.append([graph.nodes for graph in graphs[1:]]).unique()
        graphs = [graph.select_nodes(nodes, add_absent=True) for graph in graphs]
    joined = graphs[0].replace(
        **_joined_arrays(graphs, lambda arrays, blank: np.concatenate(arrays)),
        edges=Edges.one_after_another([(graph.flat_edges, len(graph)) for graph in graphs]),
        times=_joined_labels([graph.times for graph in graphs]),
        attributes=None if attributes is None else attributes.groupby(level=0, sort=False).last(),
    )
    joined.origin, joined.first_step = first.origin, first.first_step
    return joined


def beside_each_other(graphs: Sequence["TemporalGraph"]) -> "TemporalGraph":
    longest, nodes = max(graphs, key=len), _joined_labels([graph.nodes for graph in graphs])
    attributes = _joined_attributes(graphs)
    return longest.replace(
        **_joined_arrays(graphs, side_by_side),
        edges=Edges.beside_each_other([(graph.flat_edges, graph.n_nodes) for graph in graphs], len(longest)),
        nodes=nodes,
        attributes=None if attributes is None else attributes.set_axis(nodes),
    )


def side_by_side(arrays: Sequence[Array], fill: float) -> Array:
    """Each graph's [T, N, ...] along the node axis, with the shorter ones padded."""
    if len(arrays) == 1:
        return arrays[0]
    bounds = np.cumsum([0, *(array.shape[1] for array in arrays)])
    result = np.full((max(map(len, arrays)), bounds[-1], *arrays[0].shape[2:]), fill, type(fill))
    for array, start in zip(arrays, bounds, strict=False):
        result[: len(array), start : start + array.shape[1]] = array
    return result
