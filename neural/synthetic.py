"""The DIAN paper's three synthetic tasks. It gives no constants, so these are ours; docs/neural.md lists them."""

from typing import NamedTuple

import numpy as np

from probgraph._core.typing import Array
from probgraph._core.validation import check_choice, check_integer, seeded_generator
from probgraph.data.graph import TemporalGraph

TASKS = ("dynamic_noise", "time_shifted", "noise_time_shifted")
_STEPS = 10
_NEIGHBOURS = 4


class Examples(NamedTuple):
    """Each example is a star of its own. The centres come first, and only they have `y`."""

    graph: TemporalGraph
    relevant: Array  # [E]: whether each edge's sender says anything about the target


def _dynamic_noise(count: int, rng: np.random.Generator) -> tuple[Array, ...]:
    own = rng.uniform(0, 1, (_STEPS, count)).cumsum(0) + rng.uniform(0, 2, count)
    shape = _STEPS, count, _NEIGHBOURS
    others = own[..., None] * rng.uniform(0.5, 1.5, shape[1:]) + rng.uniform(0, 0.2, shape).cumsum(0)
    others[..., 0] = rng.uniform(0, 10, shape[:2])
    exists = np.arange(_NEIGHBOURS) < rng.integers(1, _NEIGHBOURS + 1, (count, 1))
    relevant = exists & (np.arange(_NEIGHBOURS) > 0)
    return own, others, own + (others * relevant).sum(2), exists, relevant


def _waves(count: int, rng: np.random.Generator, most_noisy: int) -> tuple[Array, ...]:
    shape = _STEPS, count, _NEIGHBOURS
    period, phase, level = rng.uniform(6, 14, (count, 1)), rng.uniform(0, 1, (count, 1)), rng.uniform(-2, 2, (count, 1))

    def wave(lead: Array | int) -> Array:
        """It rises and falls by 1 a step."""
        position = (np.arange(_STEPS)[:, None, None] + lead) / period + phase
        return level + period * np.abs(position % 1 - 0.5)

    relevant = np.arange(_NEIGHBOURS) >= rng.integers(0, most_noisy + 1, (count, 1))
    shifted = wave(rng.integers(1, 4, shape[1:])) + rng.uniform(-2, 2, shape[1:])
    others = np.where(relevant, shifted, rng.uniform(-3, 8, shape))
    return wave(0)[..., 0], others, wave(1)[..., 0], np.ones_like(relevant), relevant


def examples(task: str, count: int, random_state: int | None = 0) -> Examples:
    rng, count = seeded_generator(random_state), check_integer("count", count, 1)
    own, others, target, exists, relevant = (
        _dynamic_noise(count, rng)
        if check_choice("task", task, TASKS) == "dynamic_noise"
        else _waves(count, rng, 2 * task.startswith("noise"))
    )
    centres = exists.nonzero()[0]
    y = np.pad(target, ((0, 0), (0, len(centres))), constant_values=np.nan)
    graph = TemporalGraph(
        np.hstack([own, others[:, exists]]), np.stack([count + np.arange(len(centres)), centres]), y=y
    )
    return Examples(graph, relevant[exists])


def splits(task: str) -> list[Examples]:
    """10,000 examples for training, 2,000 for validation and 2,000 for testing; always the same ones."""
    return [examples(task, count, seed) for seed, count in enumerate((10_000, 2_000, 2_000))]
