"""Passing quickly over the early steps of a long past, on the way to a forecast."""

import zlib
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from probgraph._core.typing import Tensors
from probgraph.data.graph import TemporalGraph
from probgraph.inference.carry import NO_PAST, Carry
from probgraph.inference.chunking import ChunkedRunner
from probgraph.preprocessing.regressors import Series
from probgraph.preprocessing.tracking import Tracker

_REMEMBERED_STEPS = 200


class _Skimmed(NamedTuple):
    n_steps: int
    checksum: int
    carry: Tensors


# In a backtest each past extends the one before, so a tracker's latest result is kept for as long as it lives.
_latest: WeakKeyDictionary[Tracker, _Skimmed] = WeakKeyDictionary()


def _checksum(series: Series, n_steps: int) -> int:
    """Of all that a tracker's carry depends on after those first steps."""
    timed = (rows[:n_steps].cpu().numpy() for rows in (series.x, series.covariates) if rows is not None)
    total = 0
    for array in (np.array(series.position), *series.facts, *timed):
        total = zlib.crc32(np.ascontiguousarray(array).data, total)
    return total


def _skim_from_start(tracker: Tracker, series: Series) -> Tensors:
    done, checksum, carry = _latest.get(tracker, _Skimmed(0, 0, {}))
    if done > len(series.x) or checksum != _checksum(series, done):
        done, carry = 0, {}
    if done < len(series.x):
        covariates = None if series.covariates is None else series.covariates[done:]
        rest = series._replace(x=series.x[done:], position=series.position + done, covariates=covariates)
        carry = tracker.skim(rest, carry)
        _latest[tracker] = _Skimmed(len(series.x), _checksum(series, len(series.x)), carry)
    return carry


def skim_early_steps(runner: ChunkedRunner, past: TemporalGraph) -> tuple[Carry, int]:
    """The carry after the steps that only a tracker needs to read, and their number.

    With a tracker, the states only say how a node strays, and so by the end have long forgotten those steps.
    """
    preprocessor, carry, n_steps = runner.stack.preprocessor, NO_PAST, len(past) - _REMEMBERED_STEPS
    if not isinstance(tracker := preprocessor.regressors, Tracker) or n_steps <= _REMEMBERED_STEPS // 2:
        return carry, 0
    for start, run in runner.prepared_runs(past[:n_steps]):
        followed = tracker.skim(run.series, carry.regressors) if start else _skim_from_start(tracker, run.series)
        carry = Carry(negative=preprocessor.floors(run, carry.negative)[1], regressors=followed)
    return carry, n_steps
