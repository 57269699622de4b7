"""The bridge from an emission family to the kernels: a batch's values in the fastest form the family allows."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Self

import torch
from torch import Tensor

from probgraph._core.memory import allocate
from probgraph._core.tensors import block_rows, is_observed, stacked_rows
from probgraph._core.typing import Tensors
from probgraph.emissions.autoregressive import Autoregressive
from probgraph.emissions.base import Emission, log_terms
from probgraph.emissions.distinct import distinct_rows
from probgraph.emissions.gaussian import Gaussian
from probgraph.kernels.contract import LANES, LOOKUP, PLAIN, QUADRATIC, Evidence, Expectations
from probgraph.kernels.tiling import Tiling


class EvidenceSource(ABC):
    """PreparedGraph once, for all layers and iterations."""

    needs_smoothed = False

    values: Tensor  # [rows, ...]

    @abstractmethod
    def table(self, parameters: Tensors, n_states: int) -> Tensor:
        """All that the kernels need of the parameters, as a differentiable function of them."""

    @abstractmethod
    def as_evidence(self, table: Tensor) -> Evidence: ...

    @abstractmethod
    def statistics(self, parameters: Tensors, expectations: Expectations) -> Tensor:
        """What the family's `statistics` gives for the whole batch."""

    @abstractmethod
    def gradient(self, table: Tensor, expectations: Expectations) -> Tensor:
        """Of the log-likelihood with respect to `table`."""

    def evidence(self, parameters: Tensors, n_states: int) -> Evidence:
        return self.as_evidence(self.table(parameters, n_states))

    def of_rows(self, rows: Tensor) -> Self:
        part = copy.copy(self)
        part.values = self.values.index_select(0, rows)
        return part


class GaussianEvidence(EvidenceSource):
    """The kernels evaluate a diagonal Gaussian themselves."""

    def __init__(self, family: Gaussian, xs: Sequence[Tensor], tiling: Tiling, dtype: torch.dtype) -> None:
        self.family, self.values = family, tiling.pack(xs, xs[0].shape[2], torch.nan, dtype)

    def table(self, parameters: Tensors, n_states: int) -> Tensor:
        return self.family.quadratic_table(parameters)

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
        n_features, (self.rows, codes) = x.shape[1], distinct_rows(x)
        parts = codes.to(dtype).masked_fill_(x.isnan(), torch.nan).split(tiling.sizes)
        arrays = (part.view(like.shape) for part, like in zip(parts, xs, strict=True))
        self.family, self.values = family, tiling.pack(arrays, n_features, torch.nan, dtype)

    def table(self, parameters: Tensors, n_states: int) -> Tensor:
        return log_terms(self.family, parameters, self.rows).sum(2, keepdim=True)

    def as_evidence(self, table: Tensor) -> Evidence:
        return Evidence(LOOKUP, self.values, table)

    def gradient(self, table: Tensor, expectations: Expectations) -> Tensor:
        return expectations.statistics

    def statistics(self, parameters: Tensors, expectations: Expectations) -> Tensor:
        return self.family.statistics(parameters, self.rows, expectations.statistics[..., 0])


class RegressionEvidence(EvidenceSource):
    """An autoregression on the CPU, where it has kernels of its own."""

    needs_smoothed = True

    def __init__(
        self,
        family: Autoregressive,
        xs: Sequence[Tensor],
        inputs: Sequence[Tensors],
        tiling: Tiling,
        dtype: torch.dtype,
    ) -> None:
        n_features = xs[0].shape[2]
        self.family, self.dtype = family, dtype
        shape = n_features, tiling.n_rows, family.n_regressors + 1, LANES
        self.columns = allocate(shape, torch.float64, tiling.device).zero_()
        for graph, (x, given) in enumerate(zip(xs, inputs, strict=True)):
            for feature, columns in enumerate(self.columns):
                tiling.write(columns[:, :-1], graph, given["regressors"][:, :, feature])
                tiling.write(columns[:, -1:], graph, x[..., feature, None].nan_to_num(0))
        factors = ((is_observed(x)) / given["stretch"] for x, given in zip(xs, inputs, strict=True))
        factor = tiling.pack(factors, n_features, 0, torch.float64)
        self.columns *= factor.transpose(0, 1)[:, :, None]
        self.values = factor.masked_fill_(factor == 0, 1).log_().sum(1)  # what stretching adds to the log-density

    def table(self, parameters: Tensors, n_states: int) -> Tensor:
        table = self.family.linear_table(parameters)
        if table.shape != (len(self.columns), n_states, self.columns.shape[2] + 1):  # the kernel checks no bounds
            raise ValueError(f"Coefficients {list(parameters['coefficients'].shape)} do not fit this model.")
        return table

    def as_evidence(self, table: Tensor) -> Evidence:
        from probgraph.kernels.cpu import regression

        return _plain(regression.log_densities(self.columns, self.values, table, self.dtype))

    def statistics(self, parameters: Tensors, expectations: Expectations) -> Tensor:
        from probgraph.kernels.cpu import regression

        assert expectations.smoothed is not None
        return regression.moments(self.columns, expectations.smoothed)

    def gradient(self, table: Tensor, expectations: Expectations) -> Tensor:
        statistics = self.statistics({}, expectations).transpose(0, 1)
        by_weights = -2 * self.family.moments(statistics) @ table[..., :-1, None]
        return torch.cat([by_weights[..., 0], statistics[..., :1]], 2)

    def of_rows(self, rows: Tensor) -> Self:
        part = super().of_rows(rows)
        part.columns = self.columns.index_select(1, rows)
        return part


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

    def _blocks(self, parameters: Tensors, n_states: int) -> Iterator[tuple[Tensors, Tensor, Tensor]]:
        size = block_rows(self.x, self.x.shape[1] * max(n_states, 16))
        for start in range(0, max(len(self.x), 1), size):
            rows = slice(start, start + size)
            yield (
                parameters | {name: value[rows] for name, value in self.inputs.items()},
                self.x[rows],
                self.places[rows],
            )

    def _buffer(self, *shape: int) -> Tensor:
        return allocate((self.n_rows, *shape), self.dtype, self.x.device)

    def table(self, parameters: Tensors, n_states: int) -> Tensor:
        by_lane = self._buffer(LANES, n_states).zero_()
        if len(self.x):
            blocks = self._blocks(parameters, n_states)
            parts = [log_terms(self.family, given, x).sum(2).to(self.dtype) for given, x, _ in blocks]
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
        n_states = expectations.smoothed.shape[1]
        weights = self._buffer(LANES, n_states).copy_(expectations.smoothed.mT).view(-1, n_states)
        parts = (
            self.family.statistics(given, x, weights.index_select(0, places).double())
            for given, x, places in self._blocks(parameters, n_states)
        )
        return sum(parts, next(parts))


def _plain(log_densities: Tensor) -> Evidence:
    return Evidence(PLAIN, log_densities, log_densities.new_empty(0, log_densities.shape[1], 1))


def observe(
    family: Emission, xs: Sequence[Tensor], inputs: Sequence[Tensors], tiling: Tiling, dtype: torch.dtype
) -> EvidenceSource:
    """`xs` holds each graph's [T, N, F], and `inputs` what else the family reads at each [T, N]."""
    if type(family) is Gaussian:
        return GaussianEvidence(family, xs, tiling, dtype)
    if type(family) is Autoregressive and tiling.device.type == "cpu":
        return RegressionEvidence(family, xs, inputs, tiling, dtype)
    return (
        LookupEvidence(family, xs, tiling, dtype)
        if family.discrete
        else GenericEvidence(family, xs, inputs, tiling, dtype)
    )
