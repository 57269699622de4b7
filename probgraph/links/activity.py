"""Each node's activity as values, so that hidden states can describe a graph that has only edges."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from probgraph._core.memory import require_memory
from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.links.events import EdgeRules, Step
from probgraph.links.memory import newest_shares, with_rows

_DECAYS = np.array([0, 0.6, 0.9])
# Row n is the newest step's share among n, which no longer changes by the last row. Absent nodes take row 0.
_SHARES = np.vstack([np.zeros(len(_DECAYS)), newest_shares(_DECAYS, np.arange(1, 400)[:, None])])


def activity_names(directed: bool) -> list[str]:
    sides = ["partners out", "partners in"] if directed else ["partners"]
    return [f"{side} {decay:g}" if decay else side for side in sides for decay in _DECAYS] + ["new partners"]


@dataclass
class Activity:
    """Counts a node's partners: at this step, on average lately, and those that it did not have at the step before."""

    directed: bool
    averages: Array  # [N, sides, decays]
    n_steps: Array  # [N]: at which each node was present
    last_keys: Array  # of the previous step's edges

    @classmethod
    def empty(cls, n_nodes: int, directed: bool) -> "Activity":
        averages = np.zeros((n_nodes, 2 if directed else 1, len(_DECAYS)))
        return cls(directed, averages, np.zeros(n_nodes, np.int64), np.empty(0, np.int64))

    def advance(self, step: Step) -> Array:
        """[N, F]: the logarithm of 1 plus each count, named as by `activity_names`."""
        sent, received = step.per_node()
        counts = np.column_stack([sent, received]) if self.directed else (sent + received)[:, None]
        self.n_steps += step.present
        shares = _SHARES[self.n_steps.clip(max=len(_SHARES) - 1) * step.present, None]
        self.averages += shares * (counts[..., None] - self.averages)
        keys = step.keys
        new_sent, new_received = step.per_node(~np.isin(keys, self.last_keys, assume_unique=True, kind="sort"))
        self.last_keys = keys
        values = np.column_stack([self.averages.reshape(len(counts), -1), new_sent + new_received])
        return np.log1p(values, dtype=np.float32)

    def with_nodes(self, n_nodes: int) -> "Activity":
        """A copy, with room for nodes with no past, up to `n_nodes` in all."""
        return replace(self, averages=with_rows(self.averages, n_nodes), n_steps=with_rows(self.n_steps, n_nodes))


def activity_graph(graph: TemporalGraph, steps: Sequence[Step], rules: EdgeRules, activity: Activity) -> TemporalGraph:
    """The graph with the activity of its `steps` as values, and their edges. It advances `activity` over them."""
    names = activity_names(rules.directed)
    require_memory(4 * graph.present.size * len(names), "The activity of all nodes and steps", "Use longer steps.")
    x = np.empty((*graph.present.shape, len(names)), np.float32)
    for row, step in zip(x, steps, strict=True):
        row[:] = activity.advance(step)
    return graph.replace(x=x, features=names, edges=rules.as_edges(steps), covariates=None, attributes=None)
