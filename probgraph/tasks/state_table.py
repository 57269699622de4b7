"""A layer's states as a table that a person can read."""

import numpy as np
import pandas as pd

from probgraph._core.typing import Array
from probgraph.inference.occupancy import Occupancy

_FEWEST_MOVES = 0.5  # expected; a state with fewer was never left
_LEAST_EVIDENCE = 3  # of a push, in standard deviations of a count


def state_table(occupancy: Occupancy, features: pd.Index) -> pd.DataFrame:
    """The table that `HMM4G.describe_states` describes."""
    counts, means, stds = (tensor.double().numpy() for tensor in occupancy)
    visits = counts.sum((0, 1))
    table = pd.DataFrame({"share": visits / max(visits.sum(), 1)}).rename_axis("state")
    for feature, mean, std in zip(features, means.T, stds.T, strict=True):
        suffix = f"_{feature}" if len(features) > 1 else ""
        table[f"mean{suffix}"], table[f"std{suffix}"] = mean, std

    steps = counts[:, :-1]  # [slot, from, to], without the first step of each node
    moves = steps.sum(0) * (1 - np.eye(len(visits)))
    exits = np.where(moves.sum(1) >= _FEWEST_MOVES, moves.sum(1), np.nan)
    table["duration"] = steps.sum((0, 2)) / exits
    table["next"] = pd.Series(moves.argmax(1), dtype="Int64").mask(np.isnan(exits))
    table["next_share"] = moves.max(1) / exits
    table["pushed_by"], table["push"] = _pushes(steps)
    return table


def _pushes(steps: Array) -> tuple[pd.Series, Array]:
    """For each state, the neighbours' state with the most entries beyond chance, and its entries over those."""
    n_states = steps.shape[1]
    is_move = 1 - np.eye(n_states)
    usual = steps.sum(0) / steps.sum((0, 2)).clip(min=1e-9)[:, None]
    entries, expected = (steps * is_move).sum(1), steps.sum(2) @ (usual * is_move)
    excess = entries - expected
    excess[-1] = 0  # the slot for no neighbour
    excess[excess < _LEAST_EVIDENCE * np.sqrt(expected + 1)] = 0
    best, is_pushed = (excess.argmax(0), np.arange(n_states)), excess.any(0)
    ratios = np.where(is_pushed, entries[best] / expected[best].clip(min=1e-9), np.nan)
    return pd.Series(best[0], dtype="Int64").where(is_pushed), ratios
