"""Labels of nodes and features, in a form that survives saving."""

from typing import Any

import pandas as pd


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
