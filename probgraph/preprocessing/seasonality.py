"""Finding a cycle in data that came with no season."""

import numpy as np
from scipy.ndimage import median_filter

from probgraph._core.typing import Array
from probgraph._core.validation import check_numbers

_FEWEST_CYCLES = 3
_PADDING = 16  # frequencies tried per one that the length resolves
_MOST_SERIES = 256
_PROMINENCE = 4  # how many times the power of nearby frequencies a peak must have


def strongest_period(x: Array) -> float | None:
    """In steps, from the mean periodogram of the series in `x` [T, N, F]; None if no peak stands out."""
    series = np.ma.masked_invalid(x.reshape(len(x), -1).astype(float))
    series = ((series - series.mean(0)) / series.std(0)).filled(0)
    # Thinned in an order that does not depend on that of the nodes.
    series = series[:, np.abs(series).sum(0).argsort()[:: -(-series.shape[1] // _MOST_SERIES)]]
    size = _PADDING * len(x)
    power = np.square(np.abs(np.fft.rfft(series, size, 0))).sum(1)
    background = median_filter(power, 16 * _PADDING + 1, mode="mirror")
    excess = np.where(power > _PROMINENCE * background, power - background, 0)
    excess[: _FEWEST_CYCLES * _PADDING] = excess[:-1][power[:-1] < power[1:]] = excess[1:][power[1:] < power[:-1]] = 0
    if not excess.any():
        return None
    period = size / int(excess.argmax())
    # A whole number is likelier, if it drifts less than a tenth of a cycle from the estimate over the data.
    return float(round(period) if abs(len(x) / period - len(x) / round(period)) < 0.1 else period)


def seasons_of(season: object) -> list[float]:
    """The periods in a user's setting."""
    seasons = check_numbers("season", season, 0)
    if min(seasons, default=2) < 2:
        raise ValueError(f"season must be a number of steps of at least 2, not {season!r}.")
    return seasons
