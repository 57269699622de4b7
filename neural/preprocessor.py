"""From users' graphs to standardised inputs and targets, by rules learned from training data alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probgraph._core.typing import Array, Tensors
from probgraph._core.validation import check_integer
from probgraph.data import labels
from probgraph.data.graph import TemporalGraph
from probgraph.data.graph_lists import as_graph_list
from probgraph.data.joining import side_by_side
from probgraph.neural.batches import Union
from probgraph.preprocessing.moving_averages import carried_forward
from probgraph.preprocessing.scaling import Scaling


class Split(NamedTuple):
    """Masks are [T, N] over the graphs side by side."""

    graphs: list[TemporalGraph]
    known: Array  # the inputs that training may see
    training: Array  # rows of targets
    validation: Array


def hold_out(graphs: list[TemporalGraph], validation: Any, horizon: int) -> Split:
    """`validation` is a step, node labels, further graphs, or None for the last tenth of the steps."""
    items = validation if isinstance(validation, list | tuple) else [validation]
    held_out = as_graph_list(validation) if items and isinstance(items[0], TemporalGraph) else []
    everything = [graph.with_features(graphs[0].features) for graph in graphs + held_out]
    sizes = [graph.n_nodes for graph in everything]
    n_steps = max(map(len, everything))
    if held_out:
        known = training = (np.arange(len(everything)) < len(graphs)).repeat(sizes)
    elif np.ndim(validation) == 0 and not isinstance(validation, set | frozenset):
        ahead = horizon if graphs[0].y is None else 0  # how many steps after its row a target is seen
        if validation is None:
            starts = np.repeat([len(graph) - ahead - max(1, len(graph) // 10) for graph in graphs], sizes)
            starts = np.where(starts > ahead, starts, n_steps + ahead)  # too short to spare any
        else:
            starts = np.array(check_integer("validation", validation, 1, n_steps - 1))
        steps = np.arange(n_steps)[:, None]
        known, training = steps < starts, steps < starts - ahead
    else:
        nodes, chosen = all_nodes(graphs), list(validation)
        if unknown := [label for label in chosen if label not in nodes]:
            raise ValueError(f"validation has the node {unknown[0]!r}, which is not in the graph.")
        known = training = ~nodes.isin(chosen)
    return Split(everything, *(np.broadcast_to(mask, (n_steps, sum(sizes))) for mask in (known, training, ~known)))


def only_rows(values: Tensor, rows: Array) -> Tensor:
    """`values` [T, N, K], with NaN outside the mask `rows` [T, N]."""
    return values.where(torch.tensor(rows[..., None]), torch.nan)


def all_nodes(graphs: Sequence[TemporalGraph]) -> pd.Index:
    return graphs[0].nodes.append([graph.nodes for graph in graphs[1:]])


def _where_present(graphs: Sequence[TemporalGraph], arrays: Sequence[Array]) -> Tensor:
    masked = [graph.where_present(array) for graph, array in zip(graphs, arrays, strict=True)]
    return torch.from_numpy(side_by_side(masked, np.nan)).double()


def values_of(graphs: Sequence[TemporalGraph]) -> Tensor:
    """[T, N, F], NaN where a value is missing or the node is absent."""
    return _where_present(graphs, [graph.x for graph in graphs])


def targets_of(graphs: Sequence[TemporalGraph], horizon: int, width: int | None = None) -> Tensor:
    """[T, N, K], NaN where there is none or the node is absent."""
    arrays = [graph.targets(horizon) for graph in graphs]
    width = width or arrays[0].shape[2]
    for index, (graph, array) in enumerate(zip(graphs, arrays, strict=True)):
        if array.shape[2] != width:
            raise ValueError(f"Graph {index} has {array.shape[2]} targets per node, but the model predicts {width}.")
        if (graph.y is None) != (graphs[0].y is None):
            raise ValueError(f"Of graphs 0 and {index}, only one has y.")
    return _where_present(graphs, arrays)


def class_numbers(graph: TemporalGraph) -> Array:
    """[T, N, 1]: the graph's `y`, checked."""
    if graph.classes is None or graph.y is None or graph.y.shape[2] != 1:
        raise ValueError("Learning classes needs a graph with `classes`, and one class number per node in `y`.")
    graph.refuse(~np.isin(graph.y, np.arange(len(graph.classes))) & ~np.isnan(graph.y), "no class has that number", "y")
    return graph.y


def with_one_hot_targets(graphs: Sequence[TemporalGraph]) -> list[TemporalGraph]:
    """From class numbers in `y` to a column per class."""
    ys = list(map(class_numbers, graphs))
    names, *others = {tuple(graph.classes) for graph in graphs if graph.classes is not None}
    if others:
        raise ValueError("The graphs must have the same classes, in the same order.")
    columns = (np.where(np.isnan(y), np.nan, y == np.arange(len(names))) for y in ys)
    return [graph.replace(y=y, classes=None) for graph, y in zip(graphs, columns, strict=True)]


@dataclass(frozen=True)
class Rules:
    """How graphs become a network's inputs, and how its outputs return to the targets' units."""

    features: pd.Index
    inputs: Scaling
    targets: Scaling
    flags_gaps: bool  # whether each feature gets a second input that says it is missing
    weight_unit: float | None  # the mean edge weight in training; None ignores the weights

    @classmethod
    def learn(cls, data: Split, horizon: int, per_node: bool, use_weights: bool) -> "Rules":
        graphs, known, training, _ = data
        x = values_of(graphs)
        nodes = [all_nodes(graphs)] if per_node else None
        present = side_by_side([graph.present for graph in graphs], False)
        gaps = bool(x[torch.tensor(known & present)].isnan().any())
        x, y = only_rows(x, known), only_rows(targets_of(graphs, horizon), training)
        for name, values in [("Feature", x), ("Target", y)]:
            if (unseen := values.isnan().all(0).all(0)).any():
                raise ValueError(f"{name} {int(unseen.long().argmax())} has no value in the training rows.")
        union = Union.of(graphs, x, 1.0)
        _, receivers, steps, _ = union.table
        weights = union.weights[known[steps, receivers]]
        mean_weight = float(weights.mean()) if len(weights) else 1.0
        unit = mean_weight if use_weights else None
        return cls(graphs[0].features, Scaling.learn([x], nodes), Scaling.learn([y], nodes), gaps, unit)

    @property
    def n_inputs(self) -> int:
        return 2 * len(self.features) if self.flags_gaps else len(self.features)

    @property
    def n_targets(self) -> int:
        return self.targets.centre.shape[1]

    def union(self, graphs: Sequence[TemporalGraph], dtype: torch.dtype) -> Union:
        """A missing value takes the node's latest one, or the mean if there is none yet."""
        graphs = [graph.with_features(self.features) for graph in graphs]
        centre, spread = self.inputs.of(all_nodes(graphs), torch.device("cpu"))
        x = values_of(graphs).sub_(centre).div_(spread).to(dtype)
        gaps = x.isnan()
        x = carried_forward(x).nan_to_num_(0, posinf=torch.inf, neginf=-torch.inf)  # an overflow must stay visible
        return Union.of(graphs, torch.cat([x, gaps], 2) if self.flags_gaps else x, self.weight_unit)

    def target_units(self, graphs: Sequence[TemporalGraph]) -> tuple[Tensor, Tensor]:
        """The targets' centre and spread, each [N, K] or [1, K], for the graphs side by side."""
        return self.targets.of(all_nodes(graphs), torch.device("cpu"))

    def describe(self) -> tuple[dict[str, Any], Tensors]:
        scalings = {"inputs": self.inputs, "targets": self.targets}
        description = {"features": labels.to_json(self.features), "scaled_nodes": self.inputs.nodes.tolist()}
        tensors = {f"scaling.{name}": torch.stack([item.centre, item.spread]) for name, item in scalings.items()}
        return description | {"flags_gaps": self.flags_gaps, "weight_unit": self.weight_unit}, tensors

    @classmethod
    def rebuild(cls, saved: dict[str, Any], tensors: Tensors) -> "Rules":
        pairs, nodes = (tensors["scaling.inputs"], tensors["scaling.targets"]), labels.from_json(saved["scaled_nodes"])
        # Classes have only the pooled row.
        inputs, targets = (Scaling(pair[0], pair[1], nodes[: pair.shape[1] - 1]) for pair in pairs)
        return cls(labels.from_json(saved["features"]), inputs, targets, saved["flags_gaps"], saved["weight_unit"])
