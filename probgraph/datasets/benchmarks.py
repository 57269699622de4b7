"""The benchmarks of the HMM4G paper, prepared as in docs/datasets.md."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pooch
from numpy.typing import ArrayLike

from probgraph._core.atomic import replace_atomically
from probgraph._core.choices import DATA_SETS
from probgraph._core.validation import check_choice
from probgraph.data.graph import TemporalGraph

_URL = (
    "https://raw.githubusercontent.com/benedekrozemberczki/pytorch_geometric_temporal/"
    "adefe44265ad8faf239fd6cf3b59b95ca3ee60aa/dataset/"
)
_DEGREE_BINS, _TRANSITIVITY_BINS = 5, 11  # of the tennis players' one-hot features


def _node_labels(document: dict[str, Any]) -> list[str] | None:
    numbers = document.get("node_ids")
    return None if numbers is None else sorted(numbers, key=numbers.get)


def _next_step_task(document: dict[str, Any], series: ArrayLike) -> TemporalGraph:
    """A graph whose target at each step is the next row of `series` [T + 1, N]."""
    values = np.asarray(series, float)
    edges = np.transpose(document["edges"])
    return TemporalGraph(values[:-1], edges, document.get("weights"), y=values[1:], nodes=_node_labels(document))


def _snapshots(document: dict[str, Any]) -> list[dict[str, Any]]:
    return [document[str(step)] for step in range(document["time_periods"])]


def _wikimaths(document: dict[str, Any]) -> TemporalGraph:
    visits = np.array([snapshot["y"] for snapshot in _snapshots(document)], float)
    spread = visits.std(0)
    return _next_step_task(document, (visits - visits.mean(0)) / np.where(spread > 0, spread, 1))


def _tennis(document: dict[str, Any]) -> TemporalGraph:
    snapshots = _snapshots(document)
    degree, transitivity = np.array([snapshot["X"] for snapshot in snapshots]).transpose(2, 0, 1)
    degree_bin = np.minimum(np.ceil(np.log(degree + 1)), _DEGREE_BINS - 1)
    transitivity_bin = np.floor((_TRANSITIVITY_BINS - 1) * transitivity)
    one_hot_degree = degree_bin[..., None] == np.arange(_DEGREE_BINS)
    one_hot_transitivity = transitivity_bin[..., None] == np.arange(_TRANSITIVITY_BINS)
    x = np.concatenate([one_hot_degree, one_hot_transitivity], axis=2)
    mentions = np.log1p([snapshot["y"] for snapshot in snapshots])
    return TemporalGraph(
        x.astype(np.float32),
        [np.reshape(snapshot["edges"], (-1, 2)).T for snapshot in snapshots],
        [snapshot["weights"] for snapshot in snapshots],
        y=np.concatenate([mentions[1:], mentions[-1:]]),
        nodes=_node_labels(document),
    )


class _Source(NamedTuple):
    file: str
    checksum: str
    read: Callable[[dict[str, Any]], TemporalGraph]

    def matches(self, content: bytes) -> bool:
        kind, expected = self.checksum.split(":")
        if kind == "git-blob":
            return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest() == expected
        return hashlib.sha256(content).hexdigest() == expected


_SOURCES = {
    "chickenpox": _Source(
        "chickenpox.json",
        "sha256:724b48cfb274b2ecbb855bdb99b970b5ef9dd3671694fa477435dc1e08293735",
        lambda document: _next_step_task(document, document["FX"]),
    ),
    "pedalme": _Source(
        "pedalme_london.json",
        "sha256:8c42b893441901fb805c4f0f937543d5bb9297884ac3dec7622a3e9f7c35a79b",
        lambda document: _next_step_task(document, document["X"]),
    ),
    "tennis": _Source(
        "twitter_tennis_rg17.json", "sha256:1f9c3501a96881bbc26c899483c3fce73f36081f2df29d91fcd33c6dc4edf9c8", _tennis
    ),
    "tennis_uo17": _Source(
        "twitter_tennis_uo17.json", "sha256:1c566bf220272c9a6f8b83161b432a77c9f8973e34f748e1d0c8f6d5ee138579", _tennis
    ),
    "wikimaths": _Source("wikivital_mathematics.json", "git-blob:28aefd607de34627e194f40a80fb50cf549904f4", _wikimaths),
}
NAMES = DATA_SETS


def _checked(source: _Source, path: Path, origin: object) -> bytes:
    content = path.read_bytes()
    if not source.matches(content):
        raise ValueError(
            f"{origin} does not have the checksum {source.checksum}, so it is damaged or another file. "
            f"The right one is {_URL}{source.file}."
        )
    return content


def _content(source: _Source) -> bytes:
    cached = Path(pooch.os_cache("probgraph")) / source.file
    folder = os.environ.get("PROBGRAPH_DATA")
    for path in [Path(folder).expanduser() / source.file, cached] if folder else [cached]:
        if path.is_file():
            return _checked(source, path, path)
    try:
        cached.parent.mkdir(parents=True, exist_ok=True)
        with replace_atomically(cached) as partial:
            pooch.HTTPDownloader(timeout=30)(_URL + source.file, str(partial), None)
            return _checked(source, partial, "The download")
    except OSError as error:
        raise FileNotFoundError(
            f"Could not download {source.file} ({type(error).__name__}). Fetch {_URL}{source.file} yourself, and put "
            f"it in {cached.parent} or in the folder that PROBGRAPH_DATA names (now {folder or 'unset'})."
        ) from error


def table_path(name: str) -> Path:
    """Find a file that has no download, in the folder that PROBGRAPH_DATA names.

    Parameters
    ----------
    name : str
        Its path within that folder.

    Returns
    -------
    pathlib.Path
        A file that exists.

    Examples
    --------
    >>> readings = pg.read(pg.datasets.table_path("pems_i405/readings.csv"))  # doctest: +SKIP
    """
    path = Path(os.environ.get("PROBGRAPH_DATA", ".")).expanduser() / name
    if not path.is_file():
        raise FileNotFoundError(f"Put {name} in the folder that PROBGRAPH_DATA names; docs/datasets.md describes it.")
    return path


def load(name: str) -> TemporalGraph:
    """Load a benchmark from the folder that PROBGRAPH_DATA names, else the cache, else a download.

    Parameters
    ----------
    name : {"chickenpox", "pedalme", "tennis", "tennis_uo17", "wikimaths"}
        One of `NAMES`.

    Returns
    -------
    TemporalGraph
        With values `x` [T, N, F], and the paper's targets as `y`.

    Examples
    --------
    >>> pg.datasets.load("chickenpox").x.shape  # doctest: +SKIP
    (520, 20, 1)
    """
    source = _SOURCES[check_choice("The data set", name, NAMES)]
    return source.read(json.loads(_content(source)))
