"""A fitted stack as JSON and tensors. docs/files.md describes the layout."""

from collections.abc import Sequence
from typing import Any

import torch

from probgraph._core.devices import DTYPES
from probgraph._core.tensors import add_prefix, take_prefixed
from probgraph._core.typing import Tensors
from probgraph.data import labels
from probgraph.data.timeline import Clock
from probgraph.emissions import Emission
from probgraph.emissions.registry import CLASSES
from probgraph.inference.layer import Layer
from probgraph.inference.preprocessor import Preprocessor
from probgraph.inference.stack import Stack
from probgraph.preprocessing.regressors import Past
from probgraph.preprocessing.scaling import Scaling


def _flat(layer: Layer) -> Tensors:
    return {"transition": layer.transition} | add_prefix("emission.", layer.emission)


def _layer(depth: int, tensors: Tensors) -> Layer:
    stacked = take_prefixed("draws.", tensors)
    draws = [_layer(depth, dict(zip(stacked, values, strict=True))) for values in zip(*stacked.values(), strict=True)]
    return Layer(
        depth, tensors["transition"], take_prefixed("emission.", tensors), draws, take_prefixed("posterior.", tensors)
    )


def layer_tensors(layers: Sequence[Layer]) -> Tensors:
    tensors: Tensors = {}
    for layer in layers:
        tensors |= add_prefix(f"layers.{layer.depth}.", _flat(layer) | add_prefix("posterior.", layer.posterior))
        for name in _flat(layer) if layer.draws else ():
            tensors[f"layers.{layer.depth}.draws.{name}"] = torch.stack([_flat(draw)[name] for draw in layer.draws])
    return tensors


def layers_from(tensors: Tensors, n_layers: int) -> list[Layer]:
    return [_layer(depth, take_prefixed(f"layers.{depth}.", tensors)) for depth in range(n_layers)]


def describe_stack(stack: Stack) -> tuple[dict[str, Any], Tensors]:
    preprocessor = stack.preprocessor
    name = next((name for name, family in CLASSES.items() if type(preprocessor.family) is family), None)
    description = {
        "family": {"name": name, "settings": vars(preprocessor.family)}
        if name
        else {"class": type(preprocessor.family).__name__},
        "features": labels.to_json(preprocessor.features),
        "scaled_nodes": preprocessor.scaling.nodes.tolist(),
        "past": preprocessor.past and vars(preprocessor.past),
        "clock": preprocessor.clock._asdict(),
        "use_weights": preprocessor.use_weights,
        "dtype": str(preprocessor.dtype).removeprefix("torch."),
        "lagged": stack.lagged,
        "n_layers": len(stack.layers),
    }
    tensors = {"scaling.centre": preprocessor.scaling.centre, "scaling.spread": preprocessor.scaling.spread}
    return {"stack": description}, tensors | layer_tensors(stack.layers)


def _family(saved: dict[str, Any], own: Emission | None) -> Emission:
    if "name" in saved:
        return CLASSES[saved["name"]](**saved["settings"])
    # A file never names code to run, so the user hands the family in again.
    if not isinstance(own, Emission) or type(own).__name__ != saved["class"]:
        raise ValueError(f"This model has an emission of your own: load it with emission={saved['class']}(...).")
    return own


def rebuild_stack(description: dict[str, Any], tensors: Tensors, own_family: Emission | None) -> Stack:
    saved = description["stack"]
    preprocessor = Preprocessor(
        _family(saved["family"], own_family),
        labels.from_json(saved["features"]),
        Scaling(tensors["scaling.centre"], tensors["scaling.spread"], labels.from_json(saved["scaled_nodes"])),
        saved["past"] and Past(**saved["past"]),
        Clock(**saved["clock"]),
        saved["use_weights"],
        DTYPES[saved["dtype"]],
    )
    return Stack(preprocessor, saved["lagged"], layers_from(tensors, saved["n_layers"]))
