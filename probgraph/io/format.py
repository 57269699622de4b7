"""probgraph's file format: safetensors, with a versioned and checksummed JSON description."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
import torch

from probgraph._core.atomic import replace_atomically
from probgraph._core.typing import StrPath, Tensors

FORMAT_VERSION = 2  # it only adds entries to version 1, whose readers would ignore them
_LONGEST_IN_HEADER = 10_000_000  # characters of a description; safetensors' whole header ends at 100 MB


class Saved(NamedTuple):
    """The contents of a file."""

    kind: str
    description: dict[str, Any]
    tensors: Tensors


def restore_settings(saved: dict[str, Any]) -> dict[str, Any]:
    """An estimator's saved settings, with the tuples that JSON made into lists."""
    return {name: tuple(value) if isinstance(value, list) else value for name, value in saved.items()}


def _checksum(kind: str, description: str, tensors: Tensors) -> str:
    digest = hashlib.sha256((kind + description).encode())
    for name, value in sorted(tensors.items()):
        array = value.numpy()
        digest.update(f"{name}{array.dtype}{array.shape}".encode() + array.tobytes())
    return digest.hexdigest()


def write_saved(path: StrPath, saved: Saved) -> None:
    tensors = {name: value.cpu().contiguous().clone() for name, value in saved.tensors.items()}
    description = json.dumps(saved.description, default=lambda scalar: scalar.tolist())
    metadata = {
        "format": "probgraph",
        "version": str(FORMAT_VERSION),
        "kind": saved.kind,
        "sha256": _checksum(saved.kind, description, tensors),
    }
    if len(description) <= _LONGEST_IN_HEADER:
        metadata["description"] = description
    else:
        tensors["description"] = torch.frombuffer(bytearray(description, "ascii"), dtype=torch.uint8)
    with replace_atomically(path) as partial:
        partial.write_bytes(safetensors.torch.save(tensors, metadata))


def read_saved(path: StrPath) -> Saved:
    if not Path(path).expanduser().is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        with safetensors.safe_open(Path(path).expanduser(), "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != "probgraph":
                raise ValueError(f"{path} is a safetensors file, but not a probgraph model.")
            if metadata.get("version") not in [str(version + 1) for version in range(FORMAT_VERSION)]:
                raise ValueError(
                    f"{path} has format version {metadata.get('version')}, and this probgraph reads versions "
                    f"up to {FORMAT_VERSION}. Upgrade probgraph."
                )
            # Copied, because the library maps the file into memory and it may be replaced later.
            tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is truncated, or is not a probgraph model file ({error}).") from None
    kind, description = metadata.get("kind", ""), metadata.get("description", "")
    if "description" in tensors:
        description = tensors.pop("description").numpy().tobytes().decode("latin-1")  # which takes any byte
    if metadata.get("sha256") != _checksum(kind, description, tensors):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum.")
    return Saved(kind, json.loads(description), tensors)
