"""Matching nodes and features by label."""

import copy
from typing import Any

import pandas as pd

from probgraph.data.graph import TemporalGraph


def storable(labels: pd.Index) -> pd.Index:
    """Labels that JSON gives back unchanged: whatever is not a number or text becomes text."""
    if labels.dtype.kind in "iu" or labels.inferred_type == "string":
        return labels
    return pd.Index([label if isinstance(label, str | int | float) else str(label) for label in labels.tolist()])


def to_json(labels: pd.Index) -> list[Any] | int:
    """Default labels are saved as their count, so that they stay unnamed."""
    return (
        len(labels)
        if isinstance(labels, pd.RangeIndex) and labels.equals(pd.RangeIndex(len(labels)))
        else storable(labels).tolist()
    )


def from_json(saved: list[Any] | int) -> pd.Index:
    return pd.RangeIndex(saved) if isinstance(saved, int) else pd.Index(saved)


def with_features(graph: TemporalGraph, features: pd.Index) -> TemporalGraph:
    """The graph with its features in a model's order: by name if both name them, else by position."""
    if graph.n_features != len(features):
        raise ValueError(f"The graph has {graph.n_features} features, but the model has {len(features)}.")
    if (
        isinstance(features, pd.RangeIndex)
        or isinstance(graph.features, pd.RangeIndex)
        or features.equals(graph.features)
    ):
        return graph
    order = storable(graph.features).get_indexer(storable(features))
    if (order < 0).any():
        raise ValueError(
            f"The graph has the features {graph.features.tolist()}, but the model has {features.tolist()}."
        )
    reordered = copy.copy(graph)
    reordered.x, reordered.features = graph.x[..., order], graph.features[order]
    return reordered
