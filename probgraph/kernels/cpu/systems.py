"""Many small positive definite systems, a tile of them at a time. LAPACK takes ten times as long over each."""

import numpy as np

from probgraph._core.memory import aligned_empty
from probgraph._core.threads import in_parallel, row_bounds
from probgraph._core.typing import Array
from probgraph.kernels.contract import LANES
from probgraph.kernels.cpu.compiling import entry, inner
from probgraph.kernels.cpu.simd import load, store


@inner
def _sweep(tile: Array, column: Array) -> None:
    """Gauss and Jordan's elimination on the lower triangle of a matrix whose last row is the right-hand side.

    That row becomes the solution, and the others minus the inverse.
    """
    size = len(tile) - 1
    for pivot in range(size):
        inverse = 1 / load(tile, (pivot, pivot))
        for row in range(size + 1):
            store(column, (row,), load(tile, (max(row, pivot), min(row, pivot))))
        for row in range(size + 1):
            factor = load(column, (row,)) * inverse
            for other in range(row + 1):
                store(tile, (row, other), load(tile, (row, other)) - factor * load(column, (other,)))
        for row in range(size + 1):
            store(tile, (max(row, pivot), min(row, pivot)), load(column, (row,)) * inverse)
        store(tile, (pivot, pivot), 0 - inverse)


@entry
def _solve(grams: Array, added: Array, targets: Array, tile: Array, column: Array, out: Array) -> None:
    n_systems, size = targets.shape
    for start in range(0, n_systems, LANES):
        for lane in range(LANES):
            system = min(start + lane, n_systems - 1)
            for row in range(size):
                for other in range(row + 1):
                    tile[row, other, lane] = grams[system, row, other]
                tile[row, row, lane] += added[system, row]
                tile[size, row, lane] = targets[system, row]
        store(tile, (size, size), 0)
        _sweep(tile, column)
        for system in range(start, min(start + LANES, n_systems)):
            for row in range(size):
                out[system, 0, row] = tile[size, row, system - start]
                out[system, 1, row] = -tile[row, row, system - start]


def solve_ridged(grams: Array, added: Array, targets: Array) -> tuple[Array, Array]:
    """For each of `grams` [S, P, P] with `added` [S, P] on its diagonal: the solution, and the inverse's diagonal."""
    (n_systems, size), dtype = targets.shape, np.dtype(float)
    result = np.empty((n_systems, 2, size))

    def run(first: int, stop: int) -> None:
        parts = (np.ascontiguousarray(array[first:stop], dtype) for array in (grams, added, targets))
        scratch = aligned_empty((size + 1, size + 1, LANES), dtype), aligned_empty((size + 1, LANES), dtype)
        _solve(*parts, *scratch, result[first:stop])

    in_parallel(row_bounds(n_systems, size**3 // LANES), run)
    return result[:, 0], result[:, 1]
