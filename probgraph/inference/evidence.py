"""The bridge from an emission family to the kernels: a batch's values in the fastest form the family allows."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, Self

import torch
from torch import Tensor

from probgraph._core.memory import allocate
from probgraph._core.tensors import block_rows, is_observed, stacked_rows, to_device
from probgraph._core.typing import Tensors
from probgraph._core.validation import check_choice
from probgraph.emissions.autoregressive import as_statistics, moments_of_values
from probgraph.emissions.base import Emission, log_terms
from probgraph.emissions.distinct import distinct_rows
from probgraph.emissions.tracked import Counts, Tracked
from probgraph.kernels.contract import LANES, LOOKUP, PLAIN, QUADRATIC, Disposable, Evidence, Expectations
from probgraph.kernels.gpu import regression as gpu_regression
from probgraph.kernels.tiling import Tiling


class EvidenceSource(ABC):
    """A batch's values, laid out once for all layers and iterations. Parameters may come from the CPU."""

    needs_smoothed = False  # whether `statistics` reads each row's smoothed states, not just the kernel's sums

    values: Tensor  # [rows, ...]

    @abstractmethod
    def table(self, parameters: Tensors, n_states: int) -> Tensor:
        """All that the kernels need of the parameters, as a differentiable function of them."""

    @abstractmethod
    def as_evidence(self, table: Tensor) -> Evidence:
        """What the kernels read, given that table."""

    @abstractmethod
    def statistics(self, parameters: Tensors, expectations: Expectations) -> Tensor:
        """What the family's `statistics` gives for the whole batch."""

    @abstractmethod
    def gradient(self, table: Tensor, expectations: Expectations) -> Tensor:
        """Of the log-likelihood with respect to `table`."""

    def given(self, parameters: Tensors, n_states: int) -> Evidence:
        """What the kernels read, given these parameters."""
        return self.as_evidence(self.table(parameters, n_states))

    def of_rows(self, rows: Tensor) -> Self:
        """Just those rows of the tiling, for a minibatch."""
        part = copy.copy(self)
        part.values = self.values.index_select(0, rows)
        return part


class GaussianEvidence(EvidenceSource):
    """The kernels evaluate a diagonal Gaussian themselves."""

    def __init__(self, family: Emission, xs: Sequence[Tensor], tiling: Tiling, dtype: torch.dtype) -> None:
        self.family, self.values = family, tiling.pack(xs, xs[0].shape[2], torch.nan, dtype)

    def table(self, parameters: Tensors, n_states: int) -> Tensor:
        return self.family.kernel_table(parameters)

    def as_evidence(self, table: Tensor) -> Evidence:
        return Evidence(QUADRATIC, self.values, table)

    def gradient(self, table: Tensor, expectations: Expectations) -> Tensor:
        scale, (mass, first, second) = table[..., 1], expectations.statistics.unbind(2)
        return torch.stack([2 * scale.square() * first, -2 * scale * second, mass], 2)

    def statistics(self, parameters: Tensors, expectations: Expectations) -> Tensor:
        return expectations.statistics


class LookupEvidence(EvidenceSource):
    """A discrete family sees each distinct value of each feature once."""

    def __init__(self, family: Emission, xs: Sequence[Tensor], tiling: Tiling, dtype: torch.dtype) -> None:
        x = stacked_rows(xs)
        self.rows, codes = distinct_rows(x)
        parts = codes.to(dtype).masked_fill_(x.isnan(), torch.nan).split(tiling.sizes)
        arrays = (part.view(like.shape) for part, like in zip(parts, xs, strict=True))
        self.family, self.values = family, tiling.pack(arrays, x.shape[1], torch.nan, dtype)

    def table(self, parameters: Tensors, n_states: int) -> Tensor:
        return log_terms(self.family, to_device(parameters, self.rows.device), self.rows, {}).sum(2, keepdim=True)

    def as_evidence(self, table: Tensor) -> Evidence:
        return Evidence(LOOKUP, self.values, table)

    def gradient(self, table: Tensor, expectations: Expectations) -> Tensor:
        return expectations.statistics

    def statistics(self, parameters: Tensors, expectations: Expectations) -> Tensor:
        return self.family.statistics(
            to_device(parameters, self.rows.device), self.rows, expectations.statistics[..., 0]
        )


class RegressionEvidence(EvidenceSource):
    """An autoregression, which has kernels of its own. `kernels.cpu.regression` describes the arrays."""

    needs_smoothed = True

    def __init__(
        self, family: Emission, xs: Sequence[Tensor], inputs: Sequence[Tensors], tiling: Tiling, dtype: torch.dtype
    ) -> None:
        n_features, n_regressors = inputs[0]["regressors"].shape[2:]
        self.family = family
        self.columns = allocate((n_features, tiling.n_rows, n_regressors + 1, LANES), dtype, tiling.device).zero_()
        self.widths = self.columns.new_empty(0, tiling.n_rows, LANES)
        factors = [is_observed(x) / given["stretch"] for x, given in zip(xs, inputs, strict=True)]
        for graph, (x, given, factor) in enumerate(zip(xs, inputs, factors, strict=True)):
            size = block_rows(x, x.shape[1] * n_regressors)
            for feature, start in product(range(n_features), range(0, len(x), size)):
                place, columns = (slice(start, start + size), slice(None), feature), self.columns[feature]
                # Divided in float64, since the user's units need not fit float32.
                tiling.write(columns[:, :-1], graph, given["regressors"][place] * factor[place][..., None], start)
                tiling.write(columns[:, -1:], graph, (x[place].nan_to_num(0) * factor[place])[..., None], start)
        stretching = (factor.masked_fill_(factor == 0, 1).log_().sum(2, keepdim=True) for factor in factors)
        self.values = tiling.pack(stretching, 1, 0, dtype)[:, 0]  # what all states add to the log-density

    def table(self, parameters: Tensors, n_states: int) -> Tensor:
        table = self.family.kernel_table(parameters)
        if table.shape != (len(self.columns), n_states, self.columns.shape[2] + 1):  # the kernel checks no bounds
            raise ValueError(f"Coefficients {list(table.shape)} do not fit this model.")
        return table

    def as_evidence(self, table: Tensor) -> Evidence:
        if self.columns.is_cuda:
            return _plain(gpu_regression.log_densities(self.columns, table, self.values))
        from probgraph.kernels.cpu import regression

        return Disposable(*_plain(regression.log_densities(self.columns, self.widths, table, self.values)))

    def _moments(self, table: Tensor, expectations: Expectations) -> tuple[Tensor, Tensor]:
        """[C, F]: the mass; and [C, F, K, K]: the expected products of the columns."""
        assert expectations.smoothed is not None
        if self.columns.is_cuda:
            return gpu_regression.moments(self.columns, expectations.smoothed)
        from probgraph.kernels.cpu import regression

        mass, around_mean = regression.moments(self.columns, self.widths, table, expectations.smoothed)
        weights = table.transpose(0, 1)[..., :-1]
        deviation = -math.sqrt(0.5) / weights[..., -1]
        return mass, moments_of_values(around_mean, -weights[..., :-1] / weights[..., -1:], deviation)

    def statistics(self, parameters: Tensors, expectations: Expectations) -> Tensor:
        return as_statistics(*self._moments(self.family.kernel_table(parameters), expectations))

    def gradient(self, table: Tensor, expectations: Expectations) -> Tensor:
        mass, moments = self._moments(table, expectations)
        by_weights = -2 * moments.transpose(0, 1) @ table[..., :-1, None]
        return torch.cat([by_weights[..., 0], mass.T[..., None]], 2)

    def of_rows(self, rows: Tensor) -> Self:
        part = super().of_rows(rows)
        part.columns, part.widths = self.columns.index_select(1, rows), self.widths.index_select(1, rows)
        return part


class TrackedEvidence(RegressionEvidence):
    """The regression is that of a root of each value, less its offset."""

    def __init__(
        self, family: Tracked, xs: Sequence[Tensor], inputs: Sequence[Tensors], tiling: Tiling, dtype: torch.dtype
    ) -> None:
        roots = [family.link.forward(x) - given["offset"] for x, given in zip(xs, inputs, strict=True)]
        super().__init__(family, roots, inputs, tiling, dtype)
        if family.root > 1:
            slopes = (family.link.log_slope(x).nansum(2, keepdim=True) for x in xs)
            self.values += tiling.pack(slopes, 1, 0, dtype)[:, 0]


class RoundedEvidence(RegressionEvidence):
    """The regression's value is known only to lie in an interval, which ends at the last of the `columns`."""

    def __init__(
        self, family: Counts, xs: Sequence[Tensor], inputs: Sequence[Tensors], tiling: Tiling, dtype: torch.dtype
    ) -> None:
        lower, upper, log_shares = zip(*map(family.interval, xs, inputs), strict=True)
        super().__init__(family, upper, inputs, tiling, dtype)
        widths = ((high - low) / given["stretch"] for low, high, given in zip(lower, upper, inputs, strict=True))
        packed = tiling.pack((width.nan_to_num(1, 1e9) for width in widths), xs[0].shape[2], 1, dtype)
        self.widths = packed.transpose(0, 1).contiguous()
        self.values = tiling.pack((share.sum(2, keepdim=True) for share in log_shares), 1, 0, dtype)[:, 0]


class GenericEvidence(EvidenceSource):
    """Any family: torch evaluates it on the observed node-steps, in blocks that stay in cache."""

    needs_smoothed = True

    def __init__(
        self, family: Emission, xs: Sequence[Tensor], inputs: Sequence[Tensors], tiling: Tiling, dtype: torch.dtype
    ) -> None:
        x = stacked_rows(xs)
        kept = is_observed(x).any(1).nonzero()[:, 0]

        def observed(arrays: Sequence[Tensor]) -> Tensor:
            rows = stacked_rows(arrays)
            if len(kept) == len(rows):
                return rows
            return torch.index_select(rows, 0, kept, out=allocate((len(kept), *rows.shape[1:]), rows.dtype, x.device))

        self.family, self.n_rows, self.dtype, self.x = family, tiling.n_rows, dtype, observed(xs)
        self.inputs = {name: observed([graph[name] for graph in inputs]) for name in inputs[0]}
        self.places = observed([tiling.places(graph) for graph in range(len(xs))])

    def _blocks(self, n_states: int) -> Iterator[tuple[Tensor, Tensors, Tensor]]:
        """Each block's values, inputs, and places in the tiling."""
        widest = max((math.prod(value.shape[1:]) for value in self.inputs.values()), default=0)
        size = block_rows(self.x, max(widest, self.x.shape[1] * max(n_states, 16)))
        for start in range(0, max(len(self.x), 1), size):
            rows = slice(start, start + size)
            yield self.x[rows], {name: value[rows] for name, value in self.inputs.items()}, self.places[rows]

    def _buffer(self, *shape: int) -> Tensor:
        return allocate((self.n_rows, *shape), self.dtype, self.x.device)

    def table(self, parameters: Tensors, n_states: int) -> Tensor:
        parameters, by_lane = to_device(parameters, self.x.device), self._buffer(LANES, n_states).zero_()
        if len(self.x):
            blocks = self._blocks(n_states)
            parts = [log_terms(self.family, parameters, x, inputs).sum(2).to(self.dtype) for x, inputs, _ in blocks]
            by_lane.view(-1, n_states).index_copy_(0, self.places, torch.cat(parts))
        return self._buffer(n_states, LANES).copy_(by_lane.mT)

    def as_evidence(self, table: Tensor) -> Evidence:
        return _plain(table)

    def gradient(self, table: Tensor, expectations: Expectations) -> Tensor:
        assert expectations.smoothed is not None
        return expectations.smoothed

    def of_rows(self, rows: Tensor) -> Self:
        part, renumbered = copy.copy(self), rows.new_full((self.n_rows,), -1)
        renumbered[rows] = torch.arange(len(rows), device=rows.device)
        places = renumbered[self.places // LANES] * LANES + self.places % LANES
        kept = (places >= 0).nonzero()[:, 0]
        part.n_rows, part.x, part.places = len(rows), self.x[kept], places[kept]
        part.inputs = {name: value[kept] for name, value in self.inputs.items()}
        return part

    def statistics(self, parameters: Tensors, expectations: Expectations) -> Tensor:
        assert expectations.smoothed is not None
        parameters, n_states = to_device(parameters, self.x.device), expectations.smoothed.shape[1]
        weights = self._buffer(LANES, n_states).copy_(expectations.smoothed.mT).view(-1, n_states)
        parts = (
            self.family.statistics(parameters, x, weights.index_select(0, places).double(), **inputs)
            for x, inputs, places in self._blocks(n_states)
        )
        return sum(parts, next(parts))


def _plain(log_densities: Tensor) -> Evidence:
    return Evidence(PLAIN, log_densities, log_densities.new_empty(0, log_densities.shape[1], 1))


def evidence_source(
    family: Emission, xs: Sequence[Tensor], inputs: Sequence[Tensors], tiling: Tiling, dtype: torch.dtype
) -> EvidenceSource:
    """The fastest form that the family allows, for each graph's `x` [T, N, F] and inputs [T, N, ...]."""
    regressions: dict[str | None, Any] = {
        "linear": RegressionEvidence,
        "tracked": TrackedEvidence,
        "rounded": RoundedEvidence,
    }
    form = check_choice(f"{type(family).__name__}.fused_as", family.fused_as, ("quadratic", *regressions, None))
    has_inputs = bool(inputs[0])
    if form == "quadratic" and not has_inputs:
        return GaussianEvidence(family, xs, tiling, dtype)
    if form in regressions and has_inputs and (form != "rounded" or tiling.device.type == "cpu"):
        return regressions[form](family, xs, inputs, tiling, dtype)
    if family.discrete and not has_inputs:
        return LookupEvidence(family, xs, tiling, dtype)
    return GenericEvidence(family, xs, inputs, tiling, dtype)
