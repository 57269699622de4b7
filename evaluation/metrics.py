"""The measures of a comparison. The search, the table and the report all read `METRICS`."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from probgraph._core.typing import Array
from probgraph.evaluation.predictions import Cases

_FIXED_POINT_FROM, _FIXED_POINT_BELOW = 0.1, 1000  # the sizes that read well with three decimals


def format_number(value: float, deviation: float = math.nan) -> str:
    """As a report shows it, with its deviation if it has one. NaN is blank."""
    if pd.isna(value):
        return ""
    is_moderate = _FIXED_POINT_FROM <= abs(value) < _FIXED_POINT_BELOW
    text = f"{value:.3f}" if is_moderate else f"{value:.4g}"
    if pd.isna(deviation):
        return text
    return f"{text} ± {deviation:.3f}" if is_moderate else f"{text} ± {deviation:.2g}"


def _format_share(value: float, deviation: float) -> str:
    return "" if pd.isna(value) else f"{value:.1%}"


class Metric(NamedTuple):
    """A measure that is a function of the mean of some terms, so that splits pool by adding their tallies."""

    name: str  # its column in `Comparison.table`
    heading: str  # in a report
    terms: Callable[[Cases], Array | None]  # None if the prediction lacks what it needs
    finish: Callable[[float], float] = float  # from the mean of the terms to the measure
    has_std: bool = False  # whether the table also has its deviation over seeds
    format: Callable[[float, float], str] = format_number

    @property
    def std_name(self) -> str:
        return f"{self.name}_std"

    @property
    def columns(self) -> list[str]:
        return [self.name, self.std_name] if self.has_std else [self.name]

    def tally(self, cases: Cases) -> tuple[float, int]:
        """The sum of the terms, and their number."""
        terms = self.terms(cases)
        return (math.nan, 0) if terms is None else (float(terms.sum()), terms.size)

    def pool(self, tallies: Iterable[Sequence[float]]) -> float:
        """The measure over all the cases that were tallied."""
        total, count = map(sum, zip(*tallies, strict=True))
        return self.finish(total / count) if count else math.nan

    def measure(self, cases: Cases) -> float:
        return self.pool([self.tally(cases)])


def _squared_errors(cases: Cases) -> Array:
    return np.square(cases.errors)


def _where_observed(values: Array | None, cases: Cases) -> Array | None:
    return None if values is None else values[cases.observed]


# The one that chooses settings and names the best model. Lower is better.
LOSS = Metric("mse", "MSE", _squared_errors, has_std=True)
METRICS = [
    LOSS,
    Metric("rmse", "RMSE", _squared_errors, finish=math.sqrt, has_std=True),
    Metric("mae", "MAE", lambda cases: np.abs(cases.errors), has_std=True),
    Metric("log_likelihood", "Log-lik.", lambda cases: cases.predicted.log_density),
    Metric("crps", "CRPS", lambda cases: _where_observed(cases.predicted.crps, cases)),
    Metric("coverage", "Coverage", lambda cases: _where_observed(cases.predicted.covered, cases), format=_format_share),
]
VALIDATION_COLUMN = f"validation_{LOSS.name}"  # of `Comparison.trials`
