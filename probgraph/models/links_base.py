"""How `LinkHMM4G` is fitted, kept and saved."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from probgraph._core.progress import bars
from probgraph._core.typing import Array, StrPath
from probgraph._core.validation import check_choice, check_integer, seeded_generator
from probgraph.data.graph import TemporalGraph
from probgraph.data.graph_lists import Graphs, as_graph_list
from probgraph.emissions.base import Emission
from probgraph.inference.chunking import ChunkedRunner
from probgraph.io.format import Saved, restore_settings, write_saved
from probgraph.kernels.placement import choose_device
from probgraph.links.events import EdgeRules, Step
from probgraph.links.fitting import RateData, fit_rates
from probgraph.links.model import Follower, LinkModel, follow_steps, read_graph
from probgraph.links.positions import Anchors
from probgraph.links.saving import describe_links, rebuild_links, saved_stacks
from probgraph.models.hmm4g import HMM4G
from probgraph.models.settings import CommonSettings, HMM4GSettings, LinkSettings

_ACTIVITY_VARIANCE = 0.25  # a high floor: most counts are exactly 0, and a state of only those would be a spike
_MOST_NODE_STEPS = 1_000_000  # that one layer of states learns from; a random share of the nodes is plenty
_FOR_THE_ACTIVITY = (
    "n_states",
    "n_layers",
    "max_iter",
    "tol",
    "pseudocount",
    *(item.name for item in fields(CommonSettings)),
)


class LinkEstimator(BaseEstimator, LinkSettings):
    """Part of `LinkHMM4G`."""

    activity_model_: HMM4G
    values_model_: HMM4G | None

    def __init_subclass__(cls) -> None:
        """scikit-learn would add a `set_fit_request` and the like for each method, taking `graphs` for metadata."""

    def fit(self, graphs: Graphs, y: None = None) -> Self:
        """Fit the states, then the rates, then the positions.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            The training data. Graphs in a list may differ in steps and nodes; a label they share is one node.
        y : None
            Ignored.

        Returns
        -------
        LinkHMM4G
            This model, fitted.
        """
        items = self._graphs(graphs)
        has_values, rng = items[0].n_features > 0, seeded_generator(self.random_state)
        settings = self._values_settings(has_values)
        width = check_integer("n_positions", self.n_positions, 0)
        rules = EdgeRules.learn(items, check_choice("directed", self.directed, (None, True, False)), self.use_weights)
        readings = [read_graph(graph, rules, has_values) for graph in items]

        stacks = [self._fit_activity([reading.observed[0] for reading in readings], rng)]
        if has_values:
            stacks.append(HMM4G(**settings).fit(items))
        runners = [stack._runner() for stack in stacks]
        steps = [reading.steps for reading in readings]
        with bars(self.verbose, ["edges"], sum(map(len, items))) as report:

            def followed() -> Iterator[tuple[Follower, Step]]:
                for reading in readings:
                    for known in follow_steps(reading, runners, Follower.empty(reading.graph.n_nodes, runners, rules)):
                        report(0, "")
                        yield known

            data = RateData.collect(followed(), list(itertools.chain(*steps)), rng)
        readings.clear()  # the activity is large, and no longer needed
        rates = fit_rates(data, self.max_iter, self.tol)

        self._adopt(LinkModel(rules, runners, rates.weights, Anchors.learn(items, steps, width, rng)), stacks)
        self.history_ = [*(history for stack in stacks for history in stack.history_), rates.history]
        self.stop_reasons_ = [*(reason for stack in stacks for reason in stack.stop_reasons_), rates.stop_reason]
        return self

    def _values_settings(self, has_values: bool) -> dict[str, Any]:
        """Those of the `HMM4G` for the graph's own values."""
        settings = {item.name: getattr(self, item.name) for item in fields(HMM4GSettings)}
        HMM4G(**settings)._check_settings()
        if self.context != "lagged":
            raise ValueError("LinkHMM4G needs context='lagged', since a step's score must be a true probability.")
        for name in () if has_values else ("emission", "scale", "lags", "season", "root"):
            if settings[name] != getattr(HMM4GSettings, name):
                raise ValueError(f"{name} applies to a graph's own values, and this one has only edges.")
        return settings

    def _fit_activity(self, graphs: list[TemporalGraph], rng: np.random.Generator) -> HMM4G:
        share = _MOST_NODE_STEPS / sum(graph.present.size for graph in graphs)
        if share < 1 and self.n_layers == 1:  # a later layer needs each node's neighbours too
            sizes = [math.ceil(share * graph.n_nodes) for graph in graphs]
            graphs = [
                graph.replace(edges=None).select_nodes(rng.permutation(graph.n_nodes) < size)
                for graph, size in zip(graphs, sizes, strict=True)
            ]
        settings = {name: getattr(self, name) for name in _FOR_THE_ACTIVITY}
        return HMM4G(**settings, min_variance=_ACTIVITY_VARIANCE).fit(graphs)

    def _adopt(self, model: LinkModel, stacks: Sequence[HMM4G]) -> None:
        self._model, self._fitted_with = model, self.get_params(deep=False)
        self.activity_model_, self.values_model_ = stacks[0], stacks[1] if len(stacks) > 1 else None

    def _graphs(self, graphs: Graphs) -> list[TemporalGraph]:
        items = as_graph_list(graphs, needs_values=False)
        if items[0].ranks:
            raise ValueError("LinkHMM4G needs a whole graph in one process, not a shard.")
        return items

    def _graph(self, graph: TemporalGraph) -> TemporalGraph:
        """For the methods that take no list."""
        return self._graphs([graph])[0]

    def _fitted(self, width: int = 0) -> LinkModel:
        """On the device and within the memory that the settings now name, for results of `width` values a node-step."""
        if not hasattr(self, "_model"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        stacks = [runner.stack for runner in self._model.runners]
        device = choose_device(self.device, stacks[0].preprocessor.dtype)
        runners = [ChunkedRunner.within(self.max_gigabytes, stack, device, width) for stack in stacks]
        return replace(self._model, runners=runners)

    @property
    def directed_(self) -> bool:
        """Whether the edges were taken to run one way."""
        return self._fitted().rules.directed

    @property
    def rates_(self) -> dict[str, Array]:
        """Each signal's weights B [C, C], by the sender's state and then the receiver's."""
        model = self._fitted()
        names = Follower.empty(1, model.runners, model.rules).outlook(np.ones(1, bool)).names
        return dict(zip(names, model.weights.copy(), strict=True))

    def save(self, path: StrPath) -> None:
        """Write the fitted model as one safetensors file, which `probgraph.load` opens.

        Parameters
        ----------
        path : path
            The file, which is replaced atomically.
        """
        model, stacks = self._fitted(), filter(None, [self.activity_model_, self.values_model_])
        description, tensors = describe_links(model, [stack._to_saved() for stack in stacks])
        settings = self._fitted_with | {"embedding": self.embedding, "memory": self.memory, "device": "auto"}
        settings["emission"] = settings["emission"] if isinstance(settings["emission"], str) else None
        description |= {"settings": settings, "history": self.history_, "stop_reasons": self.stop_reasons_}
        write_saved(path, Saved("LinkHMM4G", description, tensors))

    @classmethod
    def _from_saved(cls, saved: Saved, device: str, emission: Emission | None) -> Self:
        settings = restore_settings(saved.description["settings"])
        model = cls(**settings).set_params(device=device, emission=settings["emission"] or emission)
        stacks = [HMM4G._from_saved(part, device, emission) for part in saved_stacks(saved)]
        model._adopt(rebuild_links(saved, [stack._runner() for stack in stacks]), stacks)
        model.history_, model.stop_reasons_ = saved.description["history"], saved.description["stop_reasons"]
        return model
