"""A fitted stack as JSON and tensors. docs/files.md describes the layout."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import torch

from probgraph._core.devices import DTYPES
from probgraph._core.tensors import add_prefix, take_prefixed
from probgraph._core.typing import Tensors
from probgraph.data import labels
from probgraph.data.timeline import Clock
from probgraph.emissions import Emission
from probgraph.emissions.registry import CLASSES
from probgraph.emissions.tracked import Tracked
from probgraph.inference.context import Context
from probgraph.inference.dependence import Dependence
from probgraph.inference.layer import Layer
from probgraph.inference.preprocessor import CovariateScaling, Preprocessor
from probgraph.inference.stack import Stack
from probgraph.preprocessing.regressors import Covariates, Lags, Regressors, Seasons
from probgraph.preprocessing.roots import Root
from probgraph.preprocessing.scaling import Scaling
from probgraph.preprocessing.seasonality import Calendar
from probgraph.preprocessing.tracking import Tracker


def _flat(layer: Layer) -> Tensors:
    return {"transition": layer.transition} | add_prefix("emission.", layer.emission)


def _layer(depth: int, tensors: Tensors) -> Layer:
    stacked = take_prefixed("draws.", tensors)
    draws = [_layer(depth, dict(zip(stacked, values, strict=True))) for values in zip(*stacked.values(), strict=True)]
    emission, posterior, measures = (
        take_prefixed(f"{part}.", tensors) for part in ("emission", "posterior", "measures")
    )
    return Layer(depth, tensors["transition"], emission, draws, posterior, measures)


def layer_tensors(layers: Sequence[Layer]) -> Tensors:
    """All the layers' parameters, by their names in a file."""
    tensors: Tensors = {}
    for layer in layers:
        own = _flat(layer) | add_prefix("posterior.", layer.posterior) | add_prefix("measures.", layer.measures)
        tensors |= add_prefix(f"layers.{layer.depth}.", own)
        for name in _flat(layer) if layer.draws else ():
            tensors[f"layers.{layer.depth}.draws.{name}"] = torch.stack([_flat(draw)[name] for draw in layer.draws])
    return tensors


def layers_from(tensors: Tensors, n_layers: int) -> list[Layer]:
    """The inverse of `layer_tensors`."""
    return [_layer(depth, take_prefixed(f"layers.{depth}.", tensors)) for depth in range(n_layers)]


def _describe_regressors(regressors: Regressors) -> dict[str, Any]:
    """The fields of all the parts, side by side."""
    fields = vars(Lags(0, ())) | vars(Seasons(()))
    for part in regressors.parts:
        fields |= vars(part)
    return fields


def _describe_tracker(tracker: Tracker) -> dict[str, Any]:
    fields = {name: getattr(tracker, name) for name in ("lags", "decays", "is_counts", "attributes")}
    return fields | {
        "calendar": tracker.calendar._asdict(),
        "root": tracker.root._asdict(),
        "nodes": labels.to_json(tracker.nodes),
    }


def _rebuild_regressors(saved: dict[str, Any], tensors: Tensors) -> Regressors | Tracker | None:
    if fields := saved.get("tracker"):
        parts = {
            "calendar": Calendar(**fields["calendar"]),
            "root": Root(**fields["root"]),
            "nodes": labels.from_json(fields["nodes"]),
        }
        return Tracker(**fields | parts, fitted=take_prefixed("tracker.", tensors))
    if past := saved["past"]:
        lags = Lags(past["lags"], past["decays"], past["persistence"], past["first_stretch"])
        return Regressors.of(lags, Seasons(past["seasons"]), Covariates(past.get("covariates", ())))
    return None


def describe_stack(stack: Stack) -> tuple[dict[str, Any], Tensors]:
    """The stack as entries of a file's description, and tensors."""
    preprocessor, family, scaling = stack.preprocessor, stack.preprocessor.family, stack.preprocessor.scaling
    regressors, covariates = preprocessor.regressors, preprocessor.covariates
    name = next((name for name, kind in CLASSES.items() if type(family) is kind), None)
    description = {
        "family": {"name": name, "settings": vars(family)} if name else {"class": type(family).__name__},
        "features": labels.to_json(preprocessor.features),
        "scaled_nodes": scaling.nodes.tolist(),
        "past": _describe_regressors(regressors) if isinstance(regressors, Regressors) else None,
        "clock": preprocessor.clock._asdict(),
        "use_weights": preprocessor.use_weights,
        "dtype": str(preprocessor.dtype).removeprefix("torch."),
        "nonnegative": preprocessor.nonnegative,
        "lagged": stack.context.lagged,
        "n_layers": len(stack.layers),
    }
    tensors = {"scaling.centre": scaling.centre, "scaling.spread": scaling.spread}
    if isinstance(regressors, Tracker):
        description["tracker"] = _describe_tracker(regressors)
        tensors |= add_prefix("tracker.", regressors.fitted)
    if covariates:
        description["covariates"] = labels.to_json(covariates.names)
        tensors |= {"covariates.centre": covariates.scaling.centre, "covariates.spread": covariates.scaling.spread}
    if stack.dependence:
        description["dependent_nodes"] = labels.to_json(stack.dependence.nodes)
        tensors["dependence.loadings"] = stack.dependence.loadings
    return {"stack": description}, tensors | layer_tensors(stack.layers)


def _family(saved: dict[str, Any], own: Emission | None) -> Emission:
    if "name" in saved:
        return CLASSES[saved["name"]](**saved["settings"])
    # A file never names code to run, so the user hands the family in again.
    if not isinstance(own, Emission) or type(own).__name__ != saved["class"]:
        raise ValueError(f"This model has an emission of your own: load it with emission={saved['class']}(...).")
    return own


def rebuild_stack(description: dict[str, Any], tensors: Tensors, own_family: Emission | None) -> Stack:
    """The inverse of `describe_stack`. `own_family` is needed if the saved one was not built in."""
    saved = description["stack"]
    family, regressors = _family(saved["family"], own_family), _rebuild_regressors(saved, tensors)
    if isinstance(family, Tracked) and isinstance(regressors, Tracker):  # a subclass comes back without what it learned
        family = replace(family, root=regressors.root.degree, knees=regressors.root.knees)
    covariates = dependence = None
    if "covariates" in saved:
        scaling = Scaling(tensors["covariates.centre"], tensors["covariates.spread"], pd.Index([]))
        covariates = CovariateScaling(labels.from_json(saved["covariates"]), scaling)
    if "dependent_nodes" in saved:
        dependence = Dependence(labels.from_json(saved["dependent_nodes"]), tensors["dependence.loadings"])
    preprocessor = Preprocessor(
        family.with_regressors(regressors.names) if regressors else family,
        labels.from_json(saved["features"]),
        Scaling(tensors["scaling.centre"], tensors["scaling.spread"], labels.from_json(saved["scaled_nodes"])),
        regressors,
        Clock(**saved["clock"]),
        saved["use_weights"],
        DTYPES[saved["dtype"]],
        saved.get("nonnegative", ()),  # format 1 did not record it, and its answers stand
        covariates,
    )
    return Stack(preprocessor, Context(saved["lagged"]), layers_from(tensors, saved["n_layers"]), dependence)
