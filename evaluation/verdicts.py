"""Whether a model is really worse than the best, from an interval for the ratio of their losses.

A ratio, unlike a difference, is not blurred by units whose losses are large for both models.
"""

import math
from collections.abc import Mapping

import numpy as np
from scipy import stats

from probgraph._core.typing import Array

BEST, WORSE, TIED, UNKNOWN = "best", "worse", "within noise", "too little test data to tell"
_CONFIDENCE = 0.985  # one-sided. Either of two equal models may come out best, so errors are twice as frequent.
_WIDEST_TIE = 1.5  # a tie must rule out this ratio
_MOST_BLOCKS = 16  # of steps: few and long, so that they are nearly independent
_CAP, _FEWEST_TO_CAP = 4, 8  # a ratio within one unit, and a number of units
_FEWEST_OF_FURTHER_UNITS = 5
_NEGLIGIBLE = 1e-12  # as a share of the losses; keeps the ratio to a perfect model finite

Losses = Mapping[str, Array]  # [units] for each kind of unit, such as "step"; the held-out kind comes first


def _blocks(losses: Array, horizon: int) -> Array:
    """Sums over runs of steps. Forecasts less than `horizon` apart share errors, so no run is shorter."""
    n_blocks = min(_MOST_BLOCKS, max(1, len(losses) // horizon))
    return np.array([block.sum() for block in np.array_split(losses, n_blocks)])


def _interval(own: Array, best: Array, *, ordered: bool) -> tuple[float, float]:
    """For log(sum(own) / sum(best)), by leaving out each unit in turn."""
    count = len(own)
    if count < 2:
        return -math.inf, math.inf
    floor = _NEGLIGIBLE * (own.sum() + best.sum())
    left_out = np.log((own.sum() - own + floor) / (best.sum() - best + floor))
    deviations = left_out - left_out.mean()
    squares = deviations @ deviations
    if ordered:  # neighbouring blocks that move together tell less
        squares += 2 * max(0, deviations[1:] @ deviations[:-1])
    margin = stats.t.ppf(_CONFIDENCE, count - 1) * math.sqrt(squares * (count - 1) / count)
    centre = math.log((own.sum() + floor) / (best.sum() + floor))
    return centre - margin, centre + margin


def _bounds(own: Array, best: Array, unit: str, horizon: int) -> tuple[float, float]:
    ordered = unit == "step"
    if ordered:
        own, best = _blocks(own, horizon), _blocks(best, horizon)
    low, high = _interval(own, best, ordered=ordered)
    if len(own) >= _FEWEST_TO_CAP:
        # One disaster widens the interval, and must not excuse a model that is worse without it.
        low = max(low, _interval(np.minimum(own, _CAP * best), best, ordered=ordered)[0])
    return low, high


def _verdict(own: Losses, best: Losses, horizon: int) -> str:
    held_out, *further = own
    if not own[held_out].any():
        return TIED  # both are perfect
    # Held-out nodes share their steps and their graph, so the gap must hold over those too.
    units = [held_out, *(unit for unit in further if own[unit].size >= _FEWEST_OF_FURTHER_UNITS)]
    lows, highs = zip(*(_bounds(own[unit], best[unit], unit, horizon) for unit in units), strict=True)
    if min(lows) > _NEGLIGIBLE:
        return WORSE
    return TIED if max(highs) < math.log(_WIDEST_TIE) else UNKNOWN


def verdicts(losses: Mapping[str, Losses], horizon: int = 1) -> dict[str, str]:
    """Each model's verdict, the best first. None ties with the best from behind one that is worse."""
    ranked = sorted(losses, key=lambda name: next(iter(losses[name].values())).mean())
    result = dict.fromkeys(ranked[:1], BEST)
    for name in ranked[1:]:
        verdict = _verdict(losses[name], losses[ranked[0]], horizon)
        result[name] = UNKNOWN if verdict == TIED and WORSE in result.values() else verdict
    return result
