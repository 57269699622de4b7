"""The DIAN paper's three synthetic tasks. It gives no constants, so these are ours; docs/neural.md lists them."""

from typing import NamedTuple

import numpy as np

from probgraph._core.typing import Array
from probgraph._core.validation import check_choice, check_integer, seeded_generator
from probgraph.data.graph import TemporalGraph

TASKS = ("dynamic_noise", "time_shifted", "noise_time_shifted")
_STEPS = 10
_NEIGHBOURS = 4
_SPLIT_SIZES = (10_000, 2_000, 2_000)


class Examples(NamedTuple):
    """Each example is a star of its own. The centres come first, and only they have `y`."""

    graph: TemporalGraph
    relevant: Array  # [E]: whether each edge's sender says anything about the target


class _Stars(NamedTuple):
    """S stars, each with room for M neighbours. docs/neural.md explains the ranges that they are drawn from."""

    centres: Array  # [T, S]
    neighbours: Array  # [T, S, M]
    targets: Array  # [T, S]
    exists: Array  # [S, M]
    relevant: Array  # [S, M]


def _dynamic_noise(count: int, rng: np.random.Generator) -> _Stars:
    """The first neighbour is noise. The target is the sum of the centre and the others."""
    own = rng.uniform(0, 1, (_STEPS, count)).cumsum(0) + rng.uniform(0, 2, count)
    shape = _STEPS, count, _NEIGHBOURS
    others = own[..., None] * rng.uniform(0.5, 1.5, shape[1:]) + rng.uniform(0, 0.2, shape).cumsum(0)
    others[..., 0] = rng.uniform(0, 10, shape[:2])
    exists = np.arange(_NEIGHBOURS) < rng.integers(1, _NEIGHBOURS + 1, (count, 1))
    relevant = exists & (np.arange(_NEIGHBOURS) > 0)
    return _Stars(own, others, own + (others * relevant).sum(2), exists, relevant)


def _waves(count: int, rng: np.random.Generator, most_noisy: int) -> _Stars:
    """Neighbours run ahead of the centre's triangle wave, but for up to `most_noisy`. The target is its next value."""
    shape = _STEPS, count, _NEIGHBOURS
    period, phase, level = rng.uniform(6, 14, (count, 1)), rng.uniform(0, 1, (count, 1)), rng.uniform(-2, 2, (count, 1))

    def wave(lead: Array | int) -> Array:
        """It rises and falls by 1 a step."""
        position = (np.arange(_STEPS)[:, None, None] + lead) / period + phase
        return level + period * np.abs(position % 1 - 0.5)

    relevant = np.arange(_NEIGHBOURS) >= rng.integers(0, most_noisy + 1, (count, 1))
    shifted = wave(rng.integers(1, 4, shape[1:])) + rng.uniform(-2, 2, shape[1:])
    others = np.where(relevant, shifted, rng.uniform(-3, 8, shape))
    return _Stars(wave(0)[..., 0], others, wave(1)[..., 0], np.ones_like(relevant), relevant)


def examples(task: str, count: int, random_state: int | None = 0) -> Examples:
    """Draw examples of one task, each a star of 10 steps.

    Parameters
    ----------
    task : {"dynamic_noise", "time_shifted", "noise_time_shifted"}
        Which to draw.
    count : int
        How many stars.
    random_state : int or None
        The seed.

    Returns
    -------
    Examples
        One graph of all the stars, and which of its edges are relevant.

    Examples
    --------
    >>> from probgraph.neural import synthetic
    >>> synthetic.examples("time_shifted", 3).graph
    TemporalGraph(steps=10, nodes=15, features=1, edges=12)
    """
    check_choice("task", task, TASKS)
    rng, count = seeded_generator(random_state), check_integer("count", count, 1)
    if task == "dynamic_noise":
        stars = _dynamic_noise(count, rng)
    else:
        stars = _waves(count, rng, most_noisy=2 if task == "noise_time_shifted" else 0)
    receivers = stars.exists.nonzero()[0]
    senders = count + np.arange(len(receivers))
    x = np.hstack([stars.centres, stars.neighbours[:, stars.exists]])
    y = np.pad(stars.targets, ((0, 0), (0, len(senders))), constant_values=np.nan)
    return Examples(TemporalGraph(x, np.stack([senders, receivers]), y=y), stars.relevant[stars.exists])


def splits(task: str) -> list[Examples]:
    """The examples of the paper's experiment, always the same ones.

    Parameters
    ----------
    task : str
        As for `examples`.

    Returns
    -------
    list of three Examples
        10,000 for training, 2,000 for validation and 2,000 for testing.

    Examples
    --------
    >>> from probgraph.neural import synthetic
    >>> [part.graph.n_nodes for part in synthetic.splits("time_shifted")]
    [50000, 10000, 10000]
    """
    return [examples(task, count, seed) for seed, count in enumerate(_SPLIT_SIZES)]
