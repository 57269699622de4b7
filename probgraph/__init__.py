"""Hidden Markov models for values on a network that change over time."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from probgraph import datasets, distributed, emissions, evaluation, neural, plots, reading, variational
    from probgraph.data.converters import from_networkx, from_pyg, from_scipy
    from probgraph.data.export import to_frame
    from probgraph.data.graph import TemporalGraph
    from probgraph.emissions import Emission
    from probgraph.io.loading import load
    from probgraph.links.streaming import LinkStream
    from probgraph.models.auto import AutoHMM4G
    from probgraph.models.hmm4g import HMM4G
    from probgraph.models.links import LinkHMM4G
    from probgraph.reading import read
    from probgraph.tasks.anomalies import incidents
    from probgraph.tasks.forecast_result import Forecast
    from probgraph.tasks.streaming import Stream
    from probgraph.variational import VariationalHMM4G

__version__ = "0.1.0"
__all__ = [
    "HMM4G",
    "AutoHMM4G",
    "Emission",
    "Forecast",
    "LinkHMM4G",
    "LinkStream",
    "Stream",
    "TemporalGraph",
    "VariationalHMM4G",
    "datasets",
    "distributed",
    "emissions",
    "evaluation",
    "from_networkx",
    "from_pyg",
    "from_scipy",
    "incidents",
    "load",
    "neural",
    "plots",
    "read",
    "reading",
    "to_frame",
    "variational",
]

# Names load on first use, so that `probgraph --help` does not wait for torch.
_MODULES = {
    "AutoHMM4G": "models.auto",
    "Emission": "emissions",
    "Forecast": "tasks.forecast_result",
    "LinkHMM4G": "models.links",
    "LinkStream": "links.streaming",
    "Stream": "tasks.streaming",
    "HMM4G": "models.hmm4g",
    "TemporalGraph": "data.graph",
    "VariationalHMM4G": "variational",
    **{
        name: name
        for name in ("datasets", "distributed", "emissions", "evaluation", "neural", "plots", "reading", "variational")
    },
    **dict.fromkeys(("from_networkx", "from_pyg", "from_scipy"), "data.converters"),
    "read": "reading",
    "to_frame": "data.export",
    "incidents": "tasks.anomalies",
    "load": "io.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'probgraph' has no attribute {name!r}")
    module = import_module(f"probgraph.{_MODULES[name]}")
    return module if name == _MODULES[name] else getattr(module, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
