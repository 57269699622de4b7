"""The fields of a graph, and how they are kept consistent with each other."""

from typing import Any

import numpy as np
import pandas as pd

from probgraph._core.typing import Array
from probgraph.data.edges import Edges, check_edges
from probgraph.data.fields import (
    all_present,
    check_attributes,
    check_covariates,
    check_increasing,
    check_labels,
    check_values,
    has_infinity,
)

# In the order of the arguments of `TemporalGraph`.
FIELDS = (
    "x",
    "edges",
    "weights",
    "y",
    "present",
    "nodes",
    "times",
    "features",
    "attributes",
    "classes",
    "covariates",
    "covariate_names",
)


class CheckedFields:
    """What a `TemporalGraph` holds."""

    x: Array
    y: Array | None
    present: Array
    flat_edges: Edges
    nodes: pd.Index
    times: pd.Index
    features: pd.Index
    attributes: pd.DataFrame | None
    classes: pd.Index | None
    covariates: Array | None
    covariate_names: pd.Index
    # A slice remembers the first time of the graph it was cut from, and how many steps later it begins.
    origin: pd.Index
    first_step: int

    @property
    def n_steps(self) -> int:
        return self.x.shape[0]

    @property
    def n_nodes(self) -> int:
        return self.x.shape[1]

    @property
    def n_features(self) -> int:
        return self.x.shape[2]

    def _assign(self, given: dict[str, Any]) -> None:
        """Set and check the fields that are given. The others are only checked to still fit."""
        if "x" in given:
            self.x = check_values(given["x"], "x")
        if "y" in given:
            self.y = None if given["y"] is None else check_values(given["y"], "y")
        if "present" in given:
            self.present = all_present(self.x.shape[:2]) if given["present"] is None else np.asarray(given["present"])
        for name, count in zip(("times", "nodes", "features"), self.x.shape, strict=True):
            if name in given or len(getattr(self, name)) != count:
                setattr(self, name, check_labels(given[name] if name in given else getattr(self, name), count, name))
        if "attributes" in given:
            self.attributes = check_attributes(given["attributes"], self.nodes)
        elif "nodes" in given and self.attributes is not None:
            self.attributes = self.attributes.set_axis(self.nodes)
        if "classes" in given:
            names = given["classes"]
            self.classes = None if names is None else check_labels(names, len(names), "classes")
        if "covariates" in given or "covariate_names" in given:
            self._assign_covariates(given)
        if "times" in given:
            check_increasing(self.times)
            self.origin, self.first_step = self.times[:1], 0
        if "edges" in given:
            self.flat_edges = check_edges(given["edges"], given.get("weights"), self.n_steps, self.n_nodes)
        for name, array in (("y", self.y), ("present", self.present[..., None]), ("covariates", self.covariates)):
            if array is not None and array.shape[:-1] != self.x.shape[:2]:
                raise ValueError(
                    f"x has {self.n_steps} steps and {self.n_nodes} nodes, but {name} has {list(array.shape[:-1])}."
                )
        if self.present.dtype != bool:
            self.refuse(~np.isin(self.present, (0, 1)), "it must be true or false", "present")
            self.present = self.present.astype(bool)
        for name, array in (("x", self.x), ("y", self.y), ("covariates", self.covariates)):
            if name in given and array is not None and has_infinity(array):
                self.refuse(np.isinf(array), "values must be finite, or NaN where missing", name)

    def _assign_covariates(self, given: dict[str, Any]) -> None:
        """Names that are given come first, then those of a table, and then the earlier ones if they still fit."""
        values, own_names = (vars(self) | given)["covariates"], None
        if values is not None:
            values, own_names = check_covariates(values, self.n_steps, self.n_nodes)
        count, names = 0 if values is None else values.shape[2], given.get("covariate_names")
        if names is None:
            is_kept = own_names is None and "covariate_names" not in given and len(self.covariate_names) == count
            names = self.covariate_names if is_kept else own_names
        self.covariates, self.covariate_names = values, check_labels(names, count, "covariate_names")

    def refuse(self, faulty: Any, reason: str, name: str = "x") -> None:
        """Raise a ValueError naming the first true place in `faulty`, an array or tensor shaped like `name`."""
        if not faulty.any():
            return
        index = np.unravel_index(int((faulty * 1).argmax()), faulty.shape)
        last = ("covariate", self.covariate_names) if name == "covariates" else ("feature", self.features)
        axes = [("step", self.times), ("node", self.nodes), ("feature", None) if name == "y" else last]
        place = ", ".join(
            f"{axis} {position}" + ("" if labels is None or labels[position] == position else f" ({labels[position]})")
            for (axis, labels), position in zip(axes, map(int, index), strict=False)
        )
        raise ValueError(f"{name} is {getattr(self, name)[index]} at {place}: {reason}.")
