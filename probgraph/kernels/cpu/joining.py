"""Running the segments of a long series side by side, with the results of one chain. See docs/maths.md."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from probgraph._core.threads import Result
from probgraph._core.typing import Array
from probgraph.kernels.contract import LANES
from probgraph.kernels.cpu.sweeps import Ends, Problem

_SHORTEST_WINDOW, _WINDOWS_PER_SEGMENT = 128, 16  # of the steps beside a join that its first guess is made from
_ROUNDINGS = 64  # by which the two sides of a join may differ, in epsilons
_NEGLIGIBLE = 1e-30  # a filtered probability that is far below what any transition brings to a state


def joined(
    problem: Problem, joins: Tensor | None, sweep: Callable[[Problem, Ends], Result], *, smooths: bool
) -> Result:
    """The result of `sweep`, once every chain starts and ends as the chains that it is joined to say.

    `sweep` runs all tiles and fills in the `Ends`; the smoothed ones only if it `smooths`.
    """
    ends = Ends(*np.zeros((3, *problem.carried.shape), problem.carried.dtype))
    if joins is None:
        return sweep(problem, ends)
    earlier, later = ((chains // LANES, slice(None), chains % LANES) for chains in joins.numpy())
    problem = problem._replace(carried=problem.carried.copy())

    # A chain usually forgets where it began, so a few steps on each side of a join give a guess that holds.
    window = problem.lengths.clip(max=max(_SHORTEST_WINDOW, problem.lengths.max() // _WINDOWS_PER_SEGMENT))
    anywhere: Array = np.full_like(problem.carried, 1 / problem.carried.shape[1])
    sweep(problem._replace(starts=problem.starts + problem.lengths - window, lengths=window, carried=anywhere), ends)
    problem.carried[later] = ends.filtered_last[earlier]
    if smooths:
        sweep(problem._replace(lengths=window), ends)
        ends.smoothed_last[earlier] = ends.smoothed_before[later]

    # If it does not hold, each pass makes at least one more join exact: first forwards, then backwards.
    tolerance = _ROUNDINGS * np.finfo(anywhere.dtype).eps
    for _ in range(2 * joins.shape[1] + 1):
        result = sweep(problem, ends)
        filtered, smoothed = ends.filtered_last[earlier], ends.smoothed_before[later]
        # Later values can make any state likely, so even a tiny filtered probability must have its digits.
        is_off = np.abs(problem.carried[later] - filtered) > tolerance * filtered + _NEGLIGIBLE
        if not np.any(is_off | (np.abs(ends.smoothed_last[earlier] - smoothed) > tolerance)):
            break
        problem.carried[later], ends.smoothed_last[earlier] = filtered, smoothed
    return result
