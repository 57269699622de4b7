"""A fitted model fed one step at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from probgraph._core.tensors import add_prefix, take_prefixed, to_device
from probgraph._core.typing import Array, StrPath
from probgraph._core.validation import check_level
from probgraph.data import labels
from probgraph.data.edges import Edges, check_edges
from probgraph.data.graph import TemporalGraph
from probgraph.data.graph_lists import require_unsharded
from probgraph.emissions import Emission
from probgraph.inference.carry import NO_PAST, Carry
from probgraph.inference.chunking import ChunkedRunner
from probgraph.inference.embedding import EmbeddingSpec, embed
from probgraph.inference.preprocessor import PreparedGraph
from probgraph.inference.stack import Stack
from probgraph.io.format import Saved, write_saved
from probgraph.io.stack import describe_stack, rebuild_stack
from probgraph.kernels.placement import choose_device
from probgraph.preprocessing.aggregation import Neighbours
from probgraph.preprocessing.seasonality import position_on
from probgraph.tasks.anomalies import Verdicts
from probgraph.tasks.arrivals import RecentTimes, among_known_nodes, one_step_covariates, unseen_steps
from probgraph.tasks.forecast_result import Forecast
from probgraph.tasks.forecasting import forecast_from, with_dependence
from probgraph.tasks.future import Future
from probgraph.tasks.paths import Origin

_VALUES_AT_ONCE = 200_000


@dataclass(frozen=True)
class Update:
    """One step's results, for the nodes in the order they were given.

    Attributes
    ----------
    embedding : array of shape (N, D)
        As a row of `transform`.
    log_likelihood : array of shape (N,)
        As a row of `score_samples`; a pseudo-likelihood under the concurrent context.
    nodes : Index
        Their labels.
    tail_probability : array of shape (N,)
        As in `anomalies`. It is NaN where nothing was observed, and for a model that has no `anomalies`.
    """

    embedding: Array
    log_likelihood: Array
    nodes: pd.Index
    tail_probability: Array
    _alerts: Callable[[float], pd.DataFrame] = field(repr=False)

    def alerts(self, below: float = 0.001) -> pd.DataFrame:
        """The step's rare values, and the nodes that have fallen silent.

        Parameters
        ----------
        below : float
            The highest tail probability to list.

        Returns
        -------
        DataFrame
            As from `Stream.monitor`, with the step's number for its time.
        """
        return self._alerts(check_level(below))


class _Taken(NamedTuple):
    """What a stream made of some steps."""

    embedding: Tensor  # [T, N, D]
    log_density: Tensor  # [T, N]
    verdicts: Verdicts | None


@dataclass(eq=False)
class Stream:
    """A fitted model fed one step at a time. It keeps a fixed amount per node it has seen, and nothing per step.

    A model's `stream` makes it.

    Attributes
    ----------
    nodes : Index
        The labels of all nodes seen so far.
    step : int
        The number of the next step.

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(8, 40)
    >>> stream = pg.HMM4G(3, 1).fit(graph[:30]).stream(graph[:30])
    >>> stream.update(graph.x[30]).log_likelihood.shape
    (8,)
    """

    _stack: Stack = field(repr=False)
    _spec: EmbeddingSpec = field(repr=False)
    _neighbours: Neighbours = field(repr=False)
    _carry: Carry = field(repr=False)
    nodes: pd.Index
    step: int
    _times: RecentTimes = field(repr=False)
    _absent: Tensor | None = field(default=None, repr=False)  # [1, N, 1], at the last step
    _raises_alarms: bool = field(default=True, repr=False)

    def __post_init__(self) -> None:
        family = self._stack.preprocessor.family
        self._raises_alarms &= self._stack.context.lagged and (family.unordered or type(family).cdf is not Emission.cdf)

    @classmethod
    def _waiting(cls, runner: ChunkedRunner, spec: EmbeddingSpec, raises_alarms: bool = True) -> "Stream":
        """With no past, and so far no place in time."""
        stack, nothing = runner.stack, pd.Index([])
        nobody = Neighbours(check_edges(None, None, 1, 0), 0, stack.preprocessor.use_weights, runner.device)
        return cls(stack, spec, nobody, NO_PAST, nothing, 0, RecentTimes(nothing, 0), None, raises_alarms)

    @classmethod
    def _begin(
        cls, runner: ChunkedRunner, spec: EmbeddingSpec, graph: TemporalGraph | None, start: Any, raises_alarms: bool
    ) -> "Stream":
        """At the end of `graph`, or else with no past at the time `start`."""
        stream = cls._waiting(runner, spec, raises_alarms)
        if graph is None:
            stream.step = _first_position(runner.stack, start)
            return stream
        if start is not None:
            raise ValueError("start is for a stream with no past. This one starts after the graph's last step.")
        if stream._raises_alarms:  # so it can forecast too
            stream._stack = with_dependence(runner, graph)
        for _, run in runner.prepared_runs(graph):
            stream._take(run, "last")
        stream.nodes, stream._times = labels.storable(graph.nodes), RecentTimes.of(graph.times, stream.step)
        return stream

    def _take(self, prepared: PreparedGraph, pool: str | None = None) -> _Taken:
        """Move past those steps, whose nodes begin with the known ones. Nothing can be refused any more."""
        carry, verdicts = self._carry, None
        if carry.started is not None and (n_new := prepared.x.shape[1] - len(carry.started)):
            carry = carry.map(lambda value: torch.cat([value, value.new_zeros(n_new, *value.shape[1:])]))
        batch = self._stack.batch([prepared], carry)
        # The smallest embedding that has the same memory leaves the same carry.
        spec = self._spec._replace(bigrams=False) if pool else self._spec
        (embedding,), output, carry = embed(self._stack, batch, spec, pool, self._raises_alarms)
        (log_density,) = batch.log_densities(output.log_density)
        if self._raises_alarms:
            verdicts, carry = Verdicts.of(self._stack, batch, output.predicted, log_density, carry)
        last = len(prepared.x) - 1
        self._neighbours, self._carry, self.step = prepared.neighbours.at(last), carry, prepared.position + last + 1
        self._absent = None if prepared.absent is None else prepared.absent[last:].clone()
        return _Taken(embedding, log_density, verdicts)

    def _prepared(self, graph: TemporalGraph, has_edges: bool) -> PreparedGraph:
        """The next steps. Unless they have edges, the last ones hold."""
        prepared = self._stack.prepare(graph, self._neighbours.device, position=self.step)
        if has_edges:
            return prepared
        held = self._neighbours  # which has sorted its edges already
        return prepared._replace(
            neighbours=held if held.n_nodes == graph.n_nodes else replace(held, n_nodes=graph.n_nodes)
        )

    def update(
        self,
        x: ArrayLike,
        edges: Any = None,
        nodes: Any = None,
        *,
        weights: Any = None,
        present: ArrayLike | None = None,
        covariates: Any = None,
    ) -> Update:
        """Take one step. After an error the stream is as it was.

        Parameters
        ----------
        x : array of shape (N,) or (N, F)
            The step's values.
        edges : array of shape (2, E), optional
            By the rows of `x`. Without them the last edges hold.
        nodes : sequence of N labels, optional
            By default all seen so far, in the order of `self.nodes`. A new label joins, and one left out is absent.
        weights : array of shape (E,), optional
            Of those edges.
        present : bool array of shape (N,), optional
            Which of the given nodes are there.
        covariates : dict, or array of shape (K,) or (N, K), optional
            The step's, if the model has any. A dict holds a number, or one per node, under each name.

        Returns
        -------
        Update
            The step's `embedding`, `log_likelihood` and `tail_probability`, for the given nodes, and its `alerts()`.
        """
        if nodes is None and len(self.nodes):
            if np.shape(x)[:1] != (len(self.nodes),):
                raise ValueError(
                    f"x has shape {list(np.shape(x))}, but the stream knows {len(self.nodes)} nodes. "
                    "Say which these are with nodes=."
                )
            nodes = self.nodes
        given = TemporalGraph(
            np.asanyarray(x)[None],
            edges,
            weights,
            present=None if present is None else np.asarray(present)[None],
            nodes=nodes,
            times=pd.RangeIndex(self.step, self.step + 1),
            covariates=one_step_covariates(covariates),
        )
        graph, rows = among_known_nodes(given, self.nodes)
        graph = graph if edges is None else graph.replace(edges=graph.flat_edges.at(0))
        step, (embedding, log_density, verdicts) = self.step, self._take(self._prepared(graph, edges is not None))
        self.nodes = labels.storable(graph.nodes)
        embedding, log_density = (values.cpu().numpy()[0, rows] for values in (embedding, log_density))
        tail = verdicts.tail_probability[0, rows] if verdicts else np.full(given.n_nodes, np.nan)
        graph = graph.with_features(self._stack.preprocessor.features)
        return Update(embedding, log_density, given.nodes, tail, partial(_alerts, verdicts, graph, step))

    def monitor(self, graph: TemporalGraph, below: float = 0.001) -> pd.DataFrame:
        """Take those of a graph's steps that are later than the stream's. After an error the stream is as it was.

        Skipped times are blank steps, and a known node that the graph lacks has missing values.

        Parameters
        ----------
        graph : TemporalGraph
            New rows, which may overlap the earlier ones. If it has no edges, the last ones hold.
        below : float
            The highest tail probability to list.

        Returns
        -------
        DataFrame
            The rare rows, as in a model's `anomalies`, and a row with the reason "silent" where a node stops reporting.
        """
        below, preprocessor = check_level(below), self._stack.preprocessor
        given = require_unsharded(graph, "monitor")[0].with_features(preprocessor.features)
        new, times = unseen_steps(given, self._times.before(self.step))
        ahead = replace(self)
        if new is None:  # a blank step gives the table its columns
            return ahead._watch(given[:1].replace(x=np.full_like(given.x[:1], np.nan)), below)[:0]
        if preprocessor.has_seasons and (len(self._times.times) or self.nodes.empty):
            grid = TemporalGraph(np.zeros((len(times), 1)), times=times)
            ahead.step = position_on(preprocessor.clock, grid) + len(times) - len(new)
        alerts = ahead._watch(new, below)
        vars(self).update(vars(ahead), _times=RecentTimes.of(times, ahead.step))
        return alerts

    def _watch(self, given: TemporalGraph, below: float) -> pd.DataFrame:
        """Take all the steps, and return their alerts."""
        graph, rows = among_known_nodes(given, self.nodes)
        # So that it does not matter how the rows are cut into files, a node is there from its first value on.
        present = np.logical_or.accumulate(~np.isnan(graph.x).all(2))
        if self._carry.started is not None:
            present[:, : len(self.nodes)] |= self._carry.started.cpu().numpy().T
        present[:, rows] &= given.present
        graph, length, tables = graph.replace(present=present), max(1, _VALUES_AT_ONCE // graph.x[0].size), []
        for start in range(0, len(graph), length):
            part, step = graph[start : start + length], self.step
            taken = self._take(self._prepared(part, has_edges=given.flat_edges.pairs.size > 0), "last")
            tables.append(_alerts(taken.verdicts, part, step, below))
        self.nodes = labels.storable(graph.nodes)
        return pd.concat(tables, ignore_index=True)

    def forecast(
        self,
        horizon: int = 1,
        covariates: Any = None,
        *,
        edges: Any = None,
        weights: Any = None,
        n_samples: int | None = None,
        random_state: int | None = 0,
    ) -> Forecast:
        """Forecast the next steps of all of `self.nodes`. The stream stays where it is.

        Parameters
        ----------
        horizon, covariates, edges, weights, n_samples, random_state : optional
            As for a model's `forecast`.

        Returns
        -------
        Forecast
            The one that the model would give from the same past.
        """
        stack, preprocessor, times = self._stack, self._stack.preprocessor, self._times.before(self.step)
        if self.nodes.empty or not stack.context.lagged:
            raise ValueError("To forecast, a stream needs a model with context='lagged', and at least one step.")
        times = times if len(times) else pd.RangeIndex(self.step - 1, self.step)
        nothing = np.full((len(times), len(self.nodes), len(preprocessor.features)), np.nan)
        past = TemporalGraph(nothing, nodes=self.nodes, times=times)
        future = Future.of(past, horizon, edges, weights, covariates, preprocessor.covariates)
        # The next step's distribution is the one that a blank step there is judged by.
        upcoming = past[-1:].replace(covariates=None if future.covariates is None else future.covariates[:1])
        blank = self._prepared(upcoming, has_edges=False)
        (outlook,), _, _ = stack.one_step_predictive(stack.batch([blank], self._carry))
        last = blank._replace(position=self.step - 1, absent=self._absent)
        return forecast_from(
            stack, Origin(last, replace(self._carry, watch=None), outlook), future, n_samples, random_state
        )

    def _has_model_of(self, other: "Stream") -> bool:
        return torch.equal(self._stack.top.transition, other._stack.top.transition)

    def _filtered(self) -> Array:
        """[N, C]: the top layer's latest filtered states, for all of `self.nodes`."""
        return self._carry.filtered[self._stack.top.depth].mean(1).cpu().numpy()

    def save(self, path: StrPath) -> None:
        """Write the stream, model included, so that `probgraph.load` resumes it.

        Parameters
        ----------
        path : path
            The file, which is replaced atomically.
        """
        write_saved(path, self._to_saved())

    def _to_saved(self) -> Saved:
        description, tensors = describe_stack(self._stack)
        description |= {"recipe": self._spec._asdict(), "nodes": labels.to_json(self.nodes), "step": self.step}
        edges = {name: torch.tensor(array) for name, array in vars(self._neighbours.edges).items() if array is not None}
        tensors |= add_prefix("edges.", edges) | add_prefix("carry.", self._carry.to_tensors())
        description["times"] = self._times.to_json()
        tensors |= {} if self._absent is None else {"absent": self._absent}
        return Saved("Stream", description, tensors)

    @classmethod
    def _from_saved(cls, saved: Saved, device: str, emission: Emission | None) -> "Stream":
        _, description, tensors = saved
        stack, nodes = rebuild_stack(description, tensors, emission), labels.from_json(description["nodes"])
        edges = {name: value.numpy() for name, value in take_prefixed("edges.", tensors).items()}
        place = choose_device(device, stack.preprocessor.dtype)
        neighbours = Neighbours(
            Edges(edges["pairs"], edges.get("weights"), None), len(nodes), stack.preprocessor.use_weights, place
        )
        carry = Carry.from_tensors(to_device(take_prefixed("carry.", tensors), place))
        spec, step = EmbeddingSpec(**description["recipe"]), description["step"]
        times = RecentTimes.from_json(description.get("times", {"numbers": [], "step": step}))  # format 1 has none
        return cls(
            stack,
            spec,
            neighbours,
            carry,
            nodes,
            step,
            times,
            tensors["absent"].to(place) if "absent" in tensors else None,
        )


def _alerts(verdicts: Verdicts | None, graph: TemporalGraph, first_step: int, below: float) -> pd.DataFrame:
    if verdicts is None:
        raise ValueError("Alerts need a model with context='lagged', whose emission has a cdf.")
    return verdicts.table((verdicts.tail_probability <= below) | verdicts.has_fallen_silent, graph, first_step)


def _first_position(stack: Stack, start: Any) -> int:
    clock = stack.preprocessor.clock
    if not stack.preprocessor.has_seasons:
        return 0
    if start is None:
        raise ValueError("This model has seasons, so a stream needs the past, or the time of its first step as start=.")
    is_text = isinstance(start, str) and clock.kind not in ("numbers", "labels")
    return position_on(clock, TemporalGraph([[np.nan]], times=[pd.Timestamp(start) if is_text else start]))
