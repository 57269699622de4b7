"""A link model, and the state of its stream, as JSON and tensors. docs/files.md describes the layout."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any, TypeVar

import torch

from probgraph._core.tensors import add_prefix, take_prefixed
from probgraph._core.typing import Tensors
from probgraph.data import labels
from probgraph.inference.chunking import ChunkedRunner
from probgraph.io.format import Saved
from probgraph.links.events import EdgeRules
from probgraph.links.model import LinkModel
from probgraph.links.positions import Anchors

State = TypeVar("State")


def describe_links(model: LinkModel, stacks: Sequence[Saved]) -> tuple[dict[str, Any], Tensors]:
    """`stacks` are the saved forms of whatever holds each of the model's stacks."""
    description = {
        "rules": vars(model.rules),
        "anchored_nodes": labels.to_json(model.anchors.nodes),
        "stacks": [[saved.kind, saved.description] for saved in stacks],
    }
    tensors = {"rates": torch.tensor(model.weights), "anchors": torch.tensor(model.anchors.vectors)}
    for index, saved in enumerate(stacks):
        tensors |= add_prefix(f"stacks.{index}.", saved.tensors)
    return {"links": description}, tensors


def saved_stacks(saved: Saved) -> list[Saved]:
    """The `stacks` that `describe_links` was given."""
    return [
        Saved(kind, description, take_prefixed(f"stacks.{index}.", saved.tensors))
        for index, (kind, description) in enumerate(saved.description["links"]["stacks"])
    ]


def rebuild_links(saved: Saved, runners: Sequence[ChunkedRunner]) -> LinkModel:
    """The inverse of `describe_links`."""
    description = saved.description["links"]
    anchors = Anchors(labels.from_json(description["anchored_nodes"]), saved.tensors["anchors"].numpy())
    return LinkModel(EdgeRules(**description["rules"]), runners, saved.tensors["rates"].numpy(), anchors)


def state_tensors(prefix: str, state: Any) -> Tensors:
    """The fields of a dataclass of arrays and numbers."""
    return {prefix + item.name: torch.tensor(getattr(state, item.name)) for item in fields(state)}


def rebuild_state(empty: State, prefix: str, tensors: Tensors) -> State:
    """The inverse of `state_tensors`. Each array must be shaped as in `empty`, but for an axis that is empty there."""
    values = {}
    for name, like in take_prefixed(prefix, state_tensors(prefix, empty)).items():
        value = tensors[prefix + name]
        fits = value.ndim == like.ndim and all(
            size in (0, own) for size, own in zip(like.shape, value.shape, strict=True)
        )
        if not fits or value.dtype != like.dtype:
            raise ValueError(f"The saved {prefix}{name}, of shape {list(value.shape)}, does not fit this stream.")
        values[name] = value.numpy() if value.ndim else value.item()
    return type(empty)(**values)
