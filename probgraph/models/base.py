"""What every fitted stack offers its user, however it was fitted."""

import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from operator import truediv
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probgraph._core.memory import require_memory
from probgraph._core.typing import Array, StrPath
from probgraph._core.validation import check_choice, check_integer, check_quantiles
from probgraph.data.graph import TemporalGraph
from probgraph.data.graph_lists import (
    Graphs,
    PerGraph,
    as_graph_list,
    check_start,
    require_unsharded,
    sum_and_count,
    to_numpy_like,
)
from probgraph.fitting.pruning import state_usage
from probgraph.inference.chunking import fits
from probgraph.inference.embedding import EmbeddingSpec, embed, pooled
from probgraph.inference.layer import Layer
from probgraph.inference.predictive import Mixture
from probgraph.inference.stack import Stack
from probgraph.io.format import Saved, write_saved
from probgraph.models.running import Runner
from probgraph.tasks import forecasting
from probgraph.tasks.anomalies import tail_probabilities
from probgraph.tasks.forecasting import Forecast, Origin
from probgraph.tasks.imputation import impute
from probgraph.tasks.streaming import Stream


class BaseHMM4G(Runner):
    """Methods take one graph or a list, and answer in kind. `layer` picks the layer that answers; -1 is the last.

    Results are in the units of the data. Subclasses fit `_stack`, and say how it is saved.
    """

    _fitted_with: dict[str, Any]
    embedding: str
    memory: Sequence[float]

    def fit(self, graphs: Graphs, y: None = None) -> Self:
        raise NotImplementedError

    def _to_saved(self) -> Saved:
        raise NotImplementedError

    def save(self, path: StrPath) -> None:
        """Write the fitted model as one safetensors file, which `probgraph.load` opens."""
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
        """Per layer, the emission parameters by name. With scale="node", they are those of an unseen node."""
        return [self._emission(layer) for layer in self._up_to().layers]

    @property
    def regressors_(self) -> list[str]:
        """What an autoregressive emission's `coefficients` multiply, in order, all standardised."""
        past = self._up_to().preprocessor.past
        return past.names if past else []

    def transform(self, graphs: Graphs, pool: str | None = None) -> PerGraph:
        """[T, N, D] embeddings, where row t uses steps up to t only.

        Each layer gives its filtered distribution and then, for "unibigram", the outer product of that with the
        sum of the in-neighbours'. `memory` averages follow. `pool` "mean" or "last", over a node's present
        steps, gives [N, D].
        """
        check_choice("pool", pool, (None, "mean", "last"))
        stack, recipe, items = self._up_to(), EmbeddingSpec.of(self.embedding, self.memory), as_graph_list(graphs)
        width = sum(recipe.widths(stack))
        if pool is None:
            size = sum(graph.present.size for graph in items) * width * stack.preprocessor.dtype.itemsize
            require_memory(
                size, "These embeddings", "Take them a few steps at a time from iter_transform, or pool them."
            )
            on_device = width * (self._device().type != "cpu")  # on the CPU, the result is not working memory
            return to_numpy_like(
                graphs, self._over_time(graphs, lambda batch: embed(stack, batch, recipe)[0], on_device)
            )
        if fits(items, self._room()):
            return to_numpy_like(graphs, embed(stack, self._batch(graphs), recipe, pool)[0])
        return to_numpy_like(
            graphs, (pooled(stack, (run.batch for run in self._runs(item)), recipe, pool) for item in items)
        )

    def iter_transform(self, graph: TemporalGraph) -> Iterator[tuple[TemporalGraph, Array]]:
        """`transform` in bounded memory: consecutive slices of the graph, each with its rows of the embedding."""
        stack, recipe = self._up_to(), EmbeddingSpec.of(self.embedding, self.memory)
        for start, batch in self._runs(graph, sum(recipe.widths(stack))):
            (rows,), _ = embed(stack, batch, recipe)
            yield graph[start : start + len(rows)], rows.cpu().numpy()

    def fit_transform(self, graphs: Graphs, y: None = None, pool: str | None = None) -> PerGraph:
        return self.fit(graphs).transform(graphs, pool)

    def filter(self, graphs: Graphs, layer: int = -1) -> PerGraph:
        """[T, N, C]: P(state at t | steps up to t). All zeros before a node's first appearance."""
        stack = self._up_to(layer)
        return to_numpy_like(
            graphs, self._over_time(graphs, lambda batch: batch.tiling.unpack_all(stack.filter(batch).filtered))
        )

    def smooth(self, graphs: Graphs, layer: int = -1) -> PerGraph:
        """[T, N, C]: P(state at t | all of the node's steps and contexts). This sees the future."""
        stack, batch = self._up_to(layer), self._batch(graphs)
        mean = reduce(Tensor.add_, stack.smooth(batch)).div_(len(stack.layers[-1].posterior_draws))
        return to_numpy_like(graphs, batch.tiling.unpack_all(mean))

    def decode(self, graphs: Graphs, layer: int = -1) -> PerGraph:
        """[T, N]: each node's likeliest path of states (Viterbi); -1 before it appears. This sees the future."""
        batch = self._batch(graphs)
        paths = batch.tiling.unpack_all(self._up_to(layer).decode(batch)[:, None])
        return to_numpy_like(graphs, (path[..., 0].long() for path in paths))

    def score_samples(self, graphs: Graphs, layer: int = -1) -> PerGraph:
        """[T, N]: log p(x[t, u] | all earlier steps); NaN where nothing was observed."""
        return to_numpy_like(graphs, self._log_densities(self._density("score_samples", layer), graphs))

    def score(self, graphs: Graphs, start: int = 0, layer: int = -1) -> float:
        """The mean of `score_samples` from position `start` on, given all the steps before it."""
        return truediv(*self._total(self._density("score", layer), graphs, start))

    def conditional_log_densities(self, graphs: Graphs, layer: int = -1) -> PerGraph:
        """[T, N]: the terms of `pseudo_log_likelihood`."""
        return to_numpy_like(graphs, self._log_densities(self._up_to(layer), graphs))

    def pseudo_log_likelihood(self, graphs: Graphs, start: int = 0, layer: int = -1) -> float:
        """The mean of log p(x[t, u] | the node's own past and contexts) from position `start` on.

        With the lagged context this is `score`. With the concurrent one it is no density, because a node's
        value comes back to it through its neighbours, so do not compare it across models or layers.
        """
        return truediv(*self._total(self._up_to(layer), graphs, start))

    def aic(self, graphs: Graphs, layer: int = -1) -> float:
        """2 * parameters - 2 * log-likelihood, counting this layer, those below it and per-node scales."""
        stack = self._density("aic", layer)
        return 2 * stack.n_parameters - 2 * self._total(stack, graphs)[0]

    def bic(self, graphs: Graphs, layer: int = -1) -> float:
        """As `aic`, with log(observed node-steps) per parameter in place of 2."""
        stack = self._density("bic", layer)
        total, count = self._total(stack, graphs)
        return math.log(count) * stack.n_parameters - 2 * total

    def state_usage(self, graphs: Graphs, layer: int = -1) -> pd.DataFrame:
        """Which of a layer's states the data need: a table of each state's `share` of the steps, `loss` and `needed`.

        States are removed one by one, the least missed first, and the rest refitted by EM. `loss` is the fall in
        log-likelihood per observed node-step at a state's removal. The `needed` ones remain where BIC is least.
        """
        stack, batch = self._up_to(layer), self._batch(require_unsharded(graphs, "state_usage"))
        return state_usage(stack.layers[-1], batch, stack.context(batch))

    def predict(self, graphs: Graphs, layer: int = -1) -> PerGraph:
        """[T, N, F]: row t is the mean of x[t + 1] given steps up to t, should the node be present then."""
        return to_numpy_like(graphs, self._predicted(self._density("predict", layer), graphs, Mixture.mean))

    def predict_quantile(self, graphs: Graphs, q: float | Sequence[float], layer: int = -1) -> PerGraph:
        """As `predict`, but the exact quantile `q`: [T, N, F], or [Q, T, N, F] for several levels."""
        wanted, stack = check_quantiles(q), self._density("predict_quantile", layer)
        results = zip(
            *(self._predicted(stack, graphs, partial(Mixture.quantile, level=level)) for level in wanted), strict=True
        )
        return to_numpy_like(graphs, (torch.stack(result) if np.ndim(q) else result[0] for result in results))

    def crps_samples(self, graphs: Graphs, layer: int = -1) -> PerGraph:
        """[T, N, F]: the terms of `crps`; NaN where nothing was observed."""
        stack, batch = self._density("crps_samples", layer), self._batch(graphs)
        return to_numpy_like(graphs, stack.crps(batch, [0] * len(batch.graphs)))

    def crps(self, graphs: Graphs, start: int = 0, layer: int = -1) -> float:
        """The mean continuous ranked probability score of one-step forecasts of the steps from `start` on.

        Lower is better. It is exact for Gaussian emissions, and estimated from seeded draws for the others.
        """
        stack, batch = self._density("crps", layer), self._batch(graphs)
        check_start(start, batch.tiling.shapes)
        return truediv(*sum_and_count(stack.crps(batch, [start] * len(batch.graphs)), batch.ranks))

    def anomalies(self, graphs: Graphs, layer: int = -1) -> pd.DataFrame | list[pd.DataFrame]:
        """A table of the observed node-steps in time order: time, node, surprise and tail_probability.

        Surprise is -log p(x[t, u] | all earlier steps). The tail probability is that of a value at least as far
        into either tail, or of a run of identical values as long; where the model is right, a share p of the rows
        fall below p.
        """
        stack, batch = self._density("anomalies", layer), self._batch(graphs)
        mixtures, top = stack.one_step_predictive(batch)
        columns = batch.graphs, batch.log_densities(top.log_density), mixtures
        tables = [
            _anomaly_table(graph, density, tail_probabilities(mixture, prepared))
            for graph, prepared, density, mixture in zip(as_graph_list(graphs), *columns, strict=True)
        ]
        return tables[0] if isinstance(graphs, TemporalGraph) else tables

    def impute(self, graphs: Graphs, layer: int = -1) -> PerGraph:
        """[T, N, F]: `x` with the missing values of present nodes estimated. This sees the future.

        The estimate is the smoothed mean, corrected by a regression on nearby steps and on neighbours at the same
        step, which is learned from the graph's own observed values. A category is the likeliest one.
        """
        stack, results = self._up_to(layer), []
        for graph in require_unsharded(graphs, "impute"):
            x = graph.with_features(self.features_).x
            wanted = np.isnan(x) & graph.present[..., None]
            prepared = stack.prepare(graph, self._device())
            results.append(
                torch.tensor(np.where(wanted, impute(stack, prepared).cpu().numpy() if wanted.any() else 0, x))
            )
        return to_numpy_like(graphs, results)

    def forecast(
        self,
        graphs: Graphs,
        horizon: int = 1,
        *,
        edges: Any = None,
        weights: Any = None,
        n_samples: int = 200,
        random_state: int | None = 0,
        layer: int = -1,
    ) -> Forecast | list[Forecast]:
        """The `horizon` steps after the graph's last, as a mean, quantiles and `n_samples` joint paths.

        `edges` and `weights` are those of the future steps, as `TemporalGraph` takes them; by default the last
        ones hold. A node absent at the last step sends nothing, and is forecast as if it returned.
        """
        stack = self._density("forecast", layer)
        check_integer("horizon", horizon, 1)
        results = []
        for graph in require_unsharded(graphs, "forecast"):
            size = 16 * horizon * check_integer("n_samples", n_samples, 1) * graph.x[0].size
            require_memory(size, "These paths", "Lower n_samples or the horizon.")
            for _, batch in self._runs(graph):
                origin = Origin.after(stack, batch)
            results.append(forecasting.forecast(stack, origin, graph, horizon, edges, weights, n_samples, random_state))
        return results[0] if isinstance(graphs, TemporalGraph) else results

    def sample(
        self,
        edges: Any,
        n_nodes: int,
        n_steps: int,
        random_state: int | None = 0,
        *,
        weights: Any = None,
        nodes: Any = None,
        layer: int = -1,
    ) -> TemporalGraph:
        """Draw a new graph on the given edges. With scale="node", the labels `nodes` select the scales."""
        stack = self._density("sample", layer)
        labels = TemporalGraph(np.zeros((1, check_integer("n_nodes", n_nodes, 1))), nodes=nodes).nodes
        check_integer("n_steps", n_steps, 1)
        return forecasting.simulate(stack, edges, weights, labels, n_steps, random_state, self._device())

    def stream(self, graph: TemporalGraph | None = None) -> Stream:
        """Go on from the end of `graph`, or from nothing, one step at a time."""
        stack, recipe = self._up_to(), EmbeddingSpec.of(self.embedding, self.memory)
        past = (
            run.batch
            for item in ([] if graph is None else require_unsharded(graph, "stream"))
            for run in self._runs(item)
        )
        return Stream.begin(stack, recipe, self._device(), past, pd.Index([]) if graph is None else graph.nodes)

    def _emission(self, layer: Layer) -> dict[str, Array]:
        family, scaling = self._stack.preprocessor.family, self._stack.preprocessor.scaling
        described = family.describe(layer.emission, scaling.centre[-1], scaling.spread[-1])
        return {name: value.numpy().copy() for name, value in described.items()}

    def _parameters(self, layer: Layer) -> dict[str, Array]:
        rows = layer.transition.numpy().copy()
        return {"initial": rows[:, -1], "transition": rows[:, :-1]} | self._emission(layer)

    def _saved_settings(self) -> dict[str, Any]:
        """Those of the fit, but for the ones that apply afterwards."""
        self._up_to()
        return self._fitted_with | {"embedding": self.embedding, "memory": self.memory, "device": "auto"}

    def _density(self, method: str, layer: int) -> Stack:
        stack = self._up_to(layer)
        if not stack.lagged:
            raise ValueError(
                f"{method} needs context='lagged'. With the concurrent context a node's value comes back to it through "
                "its neighbours, so the model is not a normalised density; it has only pseudo_log_likelihood."
            )
        return stack


def _anomaly_table(graph: TemporalGraph, log_density: Tensor, tail: Tensor) -> pd.DataFrame:
    surprise = -log_density.cpu().numpy()
    steps, nodes = cells = np.nonzero(~np.isnan(surprise))
    labels = {"time": graph.times[steps], "node": graph.nodes[nodes]}
    return pd.DataFrame(labels | {"surprise": surprise[cells], "tail_probability": tail.cpu().numpy()[cells]})
