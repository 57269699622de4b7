"""Several sparse matrices that share one pattern of entries."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from probgraph._core.threads import in_parallel, row_bounds
from probgraph._core.typing import Array
from probgraph.links import kernels


class Sparse(NamedTuple):
    """Q matrices in CSR form, or their transposes. Dense operands are [., Q, C], or [., 1, C] if all share one."""

    offsets: Array  # [rows + 1] int64
    columns: Array  # [entries] int32
    values: Array  # [entries, Q]
    n_columns: int
    transposed: bool = False

    @classmethod
    def column(cls, values: Array) -> "Sparse":
        """Matrices of one column, from `values` [rows, Q]."""
        return cls(np.arange(len(values) + 1), np.zeros(len(values), np.int32), values, 1)

    @property
    def T(self) -> "Sparse":
        return self._replace(transposed=not self.transposed)

    def times(self, x: Array) -> Array:
        n_rows, x = len(self.offsets) - 1, np.ascontiguousarray(x, float)
        out = np.zeros((self.n_columns if self.transposed else n_rows, self.values.shape[1], x.shape[2]))

        def run(first: int, stop: int) -> Array:
            # Any row of a transposed matrix may add to any sum, so each thread needs sums of its own.
            own_sums = np.zeros_like(out) if self.transposed and first else out
            terms, sums = (x[first:stop], own_sums) if self.transposed else (x, out[first:stop])
            kernels.multiply(self.offsets[first : stop + 1], self.columns, self.values, terms, sums, self.transposed)
            return own_sums

        parts = in_parallel(row_bounds(n_rows, self.values.size // n_rows), run) if n_rows else []
        for part in parts[1:] if self.transposed else ():
            out += part
        return out

    def at(self, rows: Array, columns: Array) -> Array:
        """[P, Q]: those entries. Each row's columns must be sorted."""
        rows, columns = (columns, rows) if self.transposed else (rows, columns)
        out = np.zeros((len(rows), self.values.shape[1]), self.values.dtype)
        kernels.look_up(self.offsets, self.columns, self.values, rows, columns, out)
        return out

    def to_scipy(self, entries: Array) -> csr_array:
        """One matrix with this pattern and those `entries`."""
        matrix = csr_array((entries, self.columns, self.offsets), (len(self.offsets) - 1, self.n_columns))
        return matrix.T.tocsr() if self.transposed else matrix

    def choose(self, x: Array, draws: Array, thresholds: Array) -> Array:
        """For each of `draws` [D, 3], a (row, matrix, state): the column where the row's sum in `times(x)` passes its
        threshold. With thresholds uniform up to that sum, columns are drawn in proportion to their terms.
        """
        offsets, columns, values = self.offsets, self.columns, self.values
        if self.transposed:
            places = self.to_scipy(np.arange(len(columns)))
            offsets, columns, values = (
                places.indptr.astype(np.int64),
                places.indices.astype(np.int32),
                values[places.data],
            )
        order = np.lexsort((thresholds, *draws.T[::-1]))
        chosen = np.empty(len(draws), np.int32)
        kernels.choose_columns(offsets, columns, values, x, draws[order], thresholds[order], chosen)
        return chosen[order.argsort()]
