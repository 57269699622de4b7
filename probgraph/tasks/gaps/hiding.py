"""Hiding known values in the pattern of the real gaps, to learn how well such gaps can be filled."""

import numpy as np

from probgraph._core.typing import Array

_HIDDEN_SHARE = 0.12
_LONGEST_SHARE = 0.2  # of the steps, that one copy of a gap may hide


def hide_like(gaps: Array, rng: np.random.Generator) -> Array:
    """[N, F, T] booleans: copies of the `gaps`, at other times and half of them at other nodes.

    Gaps that begin at one step are one *outage*, and move together.
    """
    n_nodes, _, n_steps = gaps.shape
    edges = np.diff(gaps.view(np.int8), prepend=0, append=0)
    nodes, features, starts = np.nonzero(edges > 0)
    lengths = (np.nonzero(edges < 0)[2] - starts).clip(max=1 + int(_LONGEST_SHARE * n_steps))
    by_start = starts.argsort(stable=True)
    _, firsts, n_members = np.unique(starts[by_start], return_index=True, return_counts=True)
    sizes = np.add.reduceat(lengths[by_start], firsts)

    # Large outages are drawn less often, or they would leave few examples of small ones.
    chances = sizes**-0.25 / np.sum(sizes**-0.25)
    outages = rng.choice(len(sizes), 1 + int(_HIDDEN_SHARE * gaps.size / (chances @ sizes)), p=chances)
    counts = n_members[outages]
    copied = by_start[np.arange(counts.sum()) + (firsts[outages] - counts.cumsum() + counts).repeat(counts)]
    new_starts = rng.integers(n_steps, size=len(outages)).repeat(counts)
    moves = (rng.integers(n_nodes, size=len(outages)) * rng.integers(2, size=len(outages))).repeat(counts)

    changes, series = np.zeros(edges.shape, np.int32), ((nodes[copied] + moves) % n_nodes, features[copied])
    np.add.at(changes, (*series, new_starts), 1)
    np.add.at(changes, (*series, (new_starts + lengths[copied]).clip(max=n_steps)), -1)
    return changes.cumsum(2)[..., :-1] > 0
