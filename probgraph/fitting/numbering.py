"""Numbering a fitted layer's states from low values to high."""

from collections.abc import Callable
from dataclasses import replace

import torch

from probgraph.emissions.base import Emission
from probgraph.inference.layer import Layer
from probgraph.inference.occupancy import Occupancy
from probgraph.inference.preprocessor import Preprocessor


def from_low_to_high(layer: Layer, preprocessor: Preprocessor, occupancy: Callable[[Layer], Occupancy]) -> Layer:
    """By the mean of the first feature, with empty states last.

    Where the parameters do not say what that is, it is measured by `occupancy`, and the layer keeps the measures.
    """
    family, measures = preprocessor.family, {}
    if preprocessor.regressors or not preprocessor.scaling.nodes.empty or type(family).mean is Emission.mean:
        _, means, stds = occupancy(layer)
        measures = {"mean": means, "std": stds}
    else:
        means = family.mean(layer.emission)
    order = means[:, 0].argsort(stable=True)
    rows = torch.cat([order, order.new_tensor([layer.n_states])])  # the last is the initial distribution
    return replace(
        layer,
        transition=layer.transition[:, rows][..., order],
        emission=family.select_states(layer.emission, order),
        measures={name: values[order] for name, values in measures.items()},
    )
