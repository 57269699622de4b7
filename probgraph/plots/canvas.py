"""What the pictures share: colours, figures, labels and the time axis."""

import math
from collections.abc import Iterable
from typing import Any, TypeAlias, cast

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.image import AxesImage

from probgraph._core.typing import Array

Canvas: TypeAlias = Figure | SubFigure

BLUE, RED, INK, NO_VALUE = "#2a6fb0", "#c8402f", "#30363d", "#c4c4c4"
_MOST_DOTS = 700, 350  # across and down, so that each has at least a pixel
MOST_LABELS = 40  # of nodes in one picture


def canvas(figure: Canvas | None, width: float, height: float) -> Figure:
    """The user's figure, or a new one of this size in inches. A subfigure is drawn on just as a figure is."""
    return Figure((width, height), layout="constrained") if figure is None else cast(Figure, figure)


def as_text(label: object) -> str:
    """A label as matplotlib will show it unchanged: two dollar signs would begin a formula."""
    return str(label).replace("$", r"\$")


def time_positions(times: pd.Index) -> Array:
    """[T]: where each step lies on an axis."""
    if isinstance(times, pd.PeriodIndex):
        times = times.to_timestamp()
    if isinstance(times, pd.DatetimeIndex):
        return dates.date2num(times.tz_localize(None))
    return times.to_numpy(float) if times.dtype.kind in "iuf" else np.arange(len(times))


def label_times(axes: Axes, times: pd.Index) -> None:
    """Write dates on the horizontal axis, if the times are dates."""
    if isinstance(times, pd.DatetimeIndex | pd.PeriodIndex):
        locator = dates.AutoDateLocator(minticks=3, maxticks=7)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))


def _means(values: Array, firsts: Array, axis: int) -> Array:
    """Of the stretches that begin at `firsts`; NaN where most of the values are."""
    parts = np.nan_to_num(values), ~np.isnan(values), np.isnan(values)
    total, n_seen, n_missing = (np.add.reduceat(part, firsts, axis, float) for part in parts)
    return total / np.where(n_seen >= n_missing, n_seen, np.nan)


def heatmap(
    axes: Axes, values: Array, times: pd.Index, labels: Iterable[object], *, keep_peaks: bool = False, **style: Any
) -> AxesImage:
    """Draw `values` [T, rows] with time running to the right and a label for each row. NaN is grey.

    Where there are more values than dots, each dot shows the mean of its values or, with `keep_peaks`, the greatest.
    `style` is `imshow`'s.
    """
    positions, n_rows = time_positions(times), values.shape[1]
    step = (positions[-1] - positions[0]) / (len(positions) - 1) if len(positions) > 1 else 1
    extent = (positions[0] - step / 2, positions[-1] + step / 2, n_rows - 0.5, -0.5)
    for axis, most in enumerate(_MOST_DOTS):
        if (length := values.shape[axis]) > most:
            firsts = np.arange(most) * length // most
            values = np.fmax.reduceat(values, firsts, axis) if keep_peaks else _means(values, firsts, axis)
    image = axes.imshow(values.T, aspect="auto", interpolation="nearest", extent=extent, **style)
    if np.isnan(values).any():
        axes.set_facecolor(NO_VALUE)
        axes.set_title("grey: no value", loc="right", fontsize=8)
    stride = math.ceil(n_rows / MOST_LABELS)
    axes.set_yticks(range(0, n_rows, stride), [as_text(label) for label in labels][::stride], fontsize=7)
    label_times(axes, times)
    return image
