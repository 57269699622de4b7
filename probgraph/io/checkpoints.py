"""A fit's progress on disk, so that starting it again goes on from there and ends the same."""

import json
import time
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from probgraph._core.atomic import destination
from probgraph._core.typing import StrPath
from probgraph.data.graph import TemporalGraph
from probgraph.fitting.em import Fitted
from probgraph.io.format import Saved, read_saved, write_saved
from probgraph.io.stack import layer_tensors, layers_from

_SECONDS_BETWEEN_SAVES = 1.0


def _digest(graphs: Sequence[TemporalGraph]) -> int:
    """A checksum of the data, so that a checkpoint is never resumed on other data."""
    total = 0
    for graph in graphs:
        labels = [str(graph.x.shape), str(graph.origin), graph.first_step, graph.features.astype(str).tolist()]
        total = zlib.crc32(json.dumps(labels).encode(), total)
        covariates = () if graph.covariates is None else graph.covariates
        for array in (*graph.x, *graph.present, *vars(graph.flat_edges).values(), *covariates):
            total = total if array is None else zlib.crc32(np.ascontiguousarray(array).ravel().data, total)
    return total


class Checkpoint:
    """`layers` are those so far. The last one's stop reason is empty if it is still being fitted."""

    def __init__(self, path: StrPath | None, settings: dict[str, Any], graphs: Sequence[TemporalGraph]) -> None:
        self.layers: list[Fitted] = []
        self._path: Path | None = None
        if path is None:
            return
        ranks, final = graphs[0].ranks, destination(path)
        self._identity = json.loads(json.dumps([settings, ranks.all_gather_object(_digest(graphs))], default=_plain))
        self._path, self._last_save = final if ranks.rank == 0 else None, time.monotonic()
        if final.exists():
            kind, description, tensors = read_saved(final)
            if kind != "Checkpoint" or description["identity"] != self._identity:
                raise ValueError(
                    f"{path} is not a checkpoint of these settings, data and ranks. Remove it, or name another."
                )
            layers = layers_from(tensors, len(description["progress"]))
            self.layers = [
                Fitted(layer, *progress) for layer, progress in zip(layers, description["progress"], strict=True)
            ]
        if len({str(item) for item in ranks.all_gather_object([len(layer.history) for layer in self.layers])}) > 1:
            raise ValueError(
                f"The ranks do not all see the same {path}. Put the checkpoint in a folder that they share."
            )

    def note(self, fitted: Fitted) -> None:
        """Record a layer's progress, and save it if the layer is finished or the last save is old."""
        self.layers[fitted.layer.depth :] = [fitted]
        if self._path and (fitted.stop_reason or time.monotonic() - self._last_save > _SECONDS_BETWEEN_SAVES):
            description = {"identity": self._identity, "progress": [item[1:] for item in self.layers]}
            tensors = layer_tensors([item.layer for item in self.layers])
            write_saved(self._path, Saved("Checkpoint", description, tensors))
            self._last_save = time.monotonic()


def _plain(setting: Any) -> Any:
    """For the settings that JSON does not know: NumPy's numbers, and an emission of the user's own."""
    if isinstance(setting, np.generic | np.ndarray):
        return setting.tolist()
    return setting.__name__ if isinstance(setting, type) else [type(setting).__name__, repr(vars(setting))]
