"""The measures of a comparison: their names, how splits pool, and how a report shows them."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import pandas as pd

from probgraph._core.typing import Array

Tally = tuple[float, int]  # a sum, and what to divide it by
_DIGITS, _MOST_DECIMALS = 4, 6  # significant ones of a column's smallest number; beyond the decimals, exponents


def tally(terms: Array) -> Tally:
    return float(terms.sum()), terms.size


class Metric(NamedTuple):
    """A measure that is a function of a mean, so that splits pool by adding their tallies."""

    name: str  # its column in `Comparison.table`
    heading: str  # in a report
    finish: Callable[[float], float] = float  # from the mean to the measure
    has_std: bool = False  # whether the table also has its deviation over seeds
    is_share: bool = False  # shown as a percentage
    higher_is_better: bool = False

    @property
    def std_name(self) -> str:
        return f"{self.name}_std"

    @property
    def columns(self) -> list[str]:
        return [self.name, self.std_name] if self.has_std else [self.name]

    def pool(self, tallies: Iterable[Sequence[float]]) -> float:
        """The measure over all the cases that were tallied."""
        total, count = map(sum, zip(*tallies, strict=True))
        return self.finish(total / count) if count else math.nan

    def number_format(self, values: pd.Series) -> str:
        """One for a whole column, so that its decimal points line up."""
        if self.is_share:
            return ".1%"
        sizes = values.abs()[values.abs().between(0, math.inf, "neither")]
        if sizes.empty:
            return ".3f"
        smallest = sizes.min()
        decimals = 3 if 0.1 <= smallest < 1 else max(0, _DIGITS - 1 - math.floor(math.log10(smallest)))
        return f".{decimals}f" if decimals <= _MOST_DECIMALS and sizes.max() < 1e10 else ".2e"


MSE = Metric("mse", "MSE", has_std=True)
RMSE = Metric("rmse", "RMSE", math.sqrt, has_std=True)
MAE = Metric("mae", "MAE", has_std=True)
LOG_LIKELIHOOD = Metric("log_likelihood", "Log-lik.", higher_is_better=True)
CRPS = Metric("crps", "CRPS")
COVERAGE = Metric("coverage", "Coverage", is_share=True)
