"""A fitted link model, and following a graph through it."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.inference.chunking import ChunkedRunner
from probgraph.links.activity import Activity, activity_graph
from probgraph.links.events import EdgeRules, Step
from probgraph.links.memory import PairMemory, with_rows
from probgraph.links.positions import Anchors
from probgraph.links.rates import Outlook, Rates
from probgraph.links.signals import signals_from


class Reading(NamedTuple):
    """A graph as the link model reads it."""

    graph: TemporalGraph
    steps: list[Step]
    # What each stack models: the activity, and then the graph's own values if the model has them.
    observed: list[TemporalGraph]
    activity: Activity  # after the last step


def read_graph(graph: TemporalGraph, rules: EdgeRules, has_values: bool, activity: Activity | None = None) -> Reading:
    """`activity` is that of the steps before, if there were any. It is advanced."""
    if has_values and not graph.n_features:
        raise ValueError("The model was fitted on a graph with values, but this one has none.")
    if graph.n_features and not has_values:
        raise ValueError("The model was fitted on edges alone, but this graph has values. Use graph.replace(x=None).")
    steps, activity = rules.steps(graph), activity or Activity.empty(graph.n_nodes, rules.directed)
    of_activity = activity_graph(graph, steps, rules, activity)
    return Reading(graph, steps, [of_activity, graph] if has_values else [of_activity], activity)


@dataclass(frozen=True)
class LinkModel:
    """All that was fitted, with a runner for each stack.

    The states that the rates read are the top layers' of all stacks, side by side and scaled to sum to 1.
    """

    rules: EdgeRules
    runners: Sequence[ChunkedRunner]
    weights: Array  # B [M, C, C]
    anchors: Anchors

    def read(self, graph: TemporalGraph, activity: Activity | None = None) -> Reading:
        return read_graph(graph, self.rules, len(self.runners) > 1, activity)

    def rates(self, follower: "Follower", present: Array) -> Rates:
        """Of the step after those that `follower` has taken."""
        return Rates(follower.outlook(present), self.weights)

    def rates_by_step(self, reading: Reading) -> Iterator[tuple[Rates, Step]]:
        """Each step, with its rates from the steps before it. They are valid until the next is asked for."""
        start = Follower.empty(reading.graph.n_nodes, self.runners, self.rules)
        for follower, step in follow_steps(reading, self.runners, start):
            yield self.rates(follower, step.present), step

    def follow(self, reading: Reading) -> "Follower":
        """To the end of a graph."""
        follower = Follower.empty(reading.graph.n_nodes, self.runners, self.rules)
        deque(follow_steps(reading, self.runners, follower), maxlen=0)
        return follower

    def value_log_densities(self, reading: Reading) -> Array:
        """[T]: the log-density of each step's own values, given the steps before it; zeros if there are none."""
        if len(self.runners) == 1:
            return np.zeros(len(reading.steps))
        runs = self.runners[1].runs(reading.graph, self.runners[1].stack.log_densities)
        return torch.cat([rows.nansum(1) for _, (rows,) in runs]).cpu().numpy()


@dataclass
class Follower:
    """What the rates of the next step depend on."""

    rules: EdgeRules
    memory: PairMemory
    states: Array  # [N, C] at the last step; zeros before a node's first
    first_states: Array  # [C]: what stands in for those zeros

    @classmethod
    def empty(cls, n_nodes: int, runners: Sequence[ChunkedRunner], rules: EdgeRules) -> "Follower":
        # A newcomer is in its initial distribution, with no neighbour.
        first = np.concatenate([runner.stack.top.transition[-1, -1].numpy() for runner in runners]) / len(runners)
        return cls(rules, PairMemory.empty(n_nodes), np.zeros((n_nodes, len(first))), first)

    def outlook(self, present: Array) -> Outlook:
        states = np.where(self.memory.seen[:, None], self.states, self.first_states)
        return Outlook(signals_from(self.memory, present, self.rules), states * present[:, None], self.rules.directed)

    def advance(self, step: Step, states: Array) -> None:
        self.memory.advance(step)
        self.states = states

    def add_nodes(self, n_nodes: int) -> None:
        self.memory.add_nodes(n_nodes)
        self.states = with_rows(self.states, n_nodes)


def joined_states(by_stack: Sequence[Array]) -> Array:
    """[N, C] float64, from each stack's filtered states."""
    return np.concatenate(by_stack, 1, dtype=float) / len(by_stack)


def filtered_states(reading: Reading, runners: Sequence[ChunkedRunner]) -> Iterator[Array]:
    """Each step's [N, C], without holding them all."""

    def rows(runner: ChunkedRunner, graph: TemporalGraph) -> Iterator[Array]:
        for _, (run,) in runner.runs(graph, runner.stack.filtered_states):
            yield from run.cpu().numpy()

    return map(joined_states, zip(*map(rows, runners, reading.observed), strict=True))


def follow_steps(
    reading: Reading, runners: Sequence[ChunkedRunner], follower: Follower
) -> Iterator[tuple[Follower, Step]]:
    """Each step, with the `follower` as it stands just before it."""
    for step, states in zip(reading.steps, filtered_states(reading, runners), strict=True):
        yield follower, step
        follower.advance(step, states)
