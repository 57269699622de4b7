"""What every estimator with a fitted stack has: its parameters, its file, and a way to run it."""

from collections.abc import Sequence
from inspect import isfunction
from typing import Any

import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from torch import Tensor

from probgraph._core.memory import memory_errors
from probgraph._core.typing import Array, StrPath
from probgraph._core.validation import check_integer
from probgraph.data.graph import TemporalGraph
from probgraph.data.graph_lists import Graphs, as_graph_list
from probgraph.inference.batch import TiledBatch
from probgraph.inference.chunking import ChunkedRunner, Computation, device_for, ranks_of, whole_bytes
from probgraph.inference.layer import Layer
from probgraph.inference.stack import Stack
from probgraph.io.format import Saved, write_saved


class StackEstimator(BaseEstimator):
    """Subclasses fit `_stack`, and say how it is saved."""

    _stack: Stack
    _fitted_with: dict[str, Any]  # the settings at the time of the fit
    embedding: str
    memory: Sequence[float]
    device: str
    max_gigabytes: float | None

    def __init_subclass__(cls) -> None:
        """Let each public method say when memory runs out.

        scikit-learn's own would add a `set_fit_request` and the like for each, taking `graphs` for metadata.
        """
        for name, method in vars(cls).items():
            if isfunction(method) and not name.startswith("_"):
                setattr(cls, name, memory_errors()(method))

    def save(self, path: StrPath) -> None:
        """Write the fitted model as one safetensors file, which `probgraph.load` opens.

        Parameters
        ----------
        path : path
            The file, which is replaced atomically.
        """
        write_saved(path, self._to_saved())

    @property
    def features_(self) -> pd.Index:
        """The features' labels, in the order of every result."""
        return self._up_to().preprocessor.features

    @property
    def initial_(self) -> list[Array]:
        """Per layer, [J, C]: P(first state | context slot). J is 1 at layer 0, then C + 1."""
        return [self._parameters(layer)["initial"] for layer in self._up_to().layers]

    @property
    def transition_(self) -> list[Array]:
        """Per layer, [J, C, C]: P(state | context slot, previous state). The last slot is "no neighbour"."""
        return [self._parameters(layer)["transition"] for layer in self._up_to().layers]

    @property
    def emission_(self) -> list[dict[str, Array]]:
        """Per layer, the emission parameters by name, with the states from low values to high.

        With scale="node", lags, seasons or covariates, `mean` and `std` are those of each state's training values.
        With scale="node", the others are those of a node of average level and spread.
        """
        return [
            self._emission(layer) | {name: values.numpy().copy() for name, values in layer.measures.items()}
            for layer in self._up_to().layers
        ]

    @property
    def regressors_(self) -> list[str]:
        """What an autoregressive emission's `coefficients` multiply, in order, all standardised."""
        regressors = self._up_to().preprocessor.regressors
        return regressors.names if regressors else []

    def _up_to(self, layer: int = -1) -> Stack:
        """The fitted stack, with that layer on top."""
        if not hasattr(self, "_stack"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        n_layers = len(self._stack.layers)
        return self._stack.up_to(check_integer("layer", layer, -n_layers, n_layers - 1) % n_layers)

    def _density(self, method: str, layer: int) -> Stack:
        """`_up_to`, for a method that needs the model to be a normalised density."""
        stack = self._up_to(layer)
        if not stack.context.lagged:
            raise ValueError(
                f"{method} needs context='lagged'. With the concurrent context a node's value comes back to it through "
                "its neighbours, so the model is not a normalised density; it has only pseudo_log_likelihood."
            )
        return stack

    def _device(self, graphs: Sequence[TemporalGraph] = (), *, whole: bool = False) -> torch.device:
        """For work on these graphs, which may need to be held `whole`."""
        stack = self._up_to()
        return device_for(self.device, stack.preprocessor.dtype, graphs, whole_bytes(stack) if whole else 0)

    def _runner(self, graphs: Sequence[TemporalGraph] = (), width: int = 0, *, whole: bool = False) -> ChunkedRunner:
        """For these graphs and within the memory allowed, with results of `width` values per node-step."""
        device = self._device(graphs, whole=whole)
        return ChunkedRunner.within(self.max_gigabytes, self._up_to(), device, width, ranks_of(graphs))

    def _over_time(self, graphs: Graphs, compute: Computation[list[Tensor]]) -> list[Tensor]:
        """For the methods that can take a few steps at a time."""
        items = as_graph_list(graphs)
        return self._runner(items).over_time(items, compute)

    def _batch(self, graphs: Graphs) -> TiledBatch:
        """For the methods that need all steps at once."""
        items = as_graph_list(graphs)
        return self._runner(items, whole=True).whole(items)

    def _emission(self, layer: Layer) -> dict[str, Array]:
        family, scaling = self._stack.preprocessor.family, self._stack.preprocessor.scaling
        rows = slice(None if scaling.nodes.empty else -1)  # the last row is pooled, and far wider than a node's own
        described = family.describe(layer.emission, scaling.centre[rows].mean(0), scaling.spread[rows].mean(0))
        return {name: value.numpy().copy() for name, value in described.items()}

    def _parameters(self, layer: Layer) -> dict[str, Array]:
        rows = layer.transition.numpy().copy()
        return {"initial": rows[:, -1], "transition": rows[:, :-1]} | self._emission(layer)

    def _saved_settings(self) -> dict[str, Any]:
        """Those of the fit, but for the ones that apply afterwards."""
        self._up_to()
        return self._fitted_with | {"embedding": self.embedding, "memory": self.memory, "device": "auto"}

    def _to_saved(self) -> Saved:
        raise NotImplementedError
