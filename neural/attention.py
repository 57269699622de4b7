"""Attention of each node, jointly over its senders and their latest steps: in plain PyTorch, and fused for the CPU."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from probgraph._core.typing import Array
from probgraph.kernels.contract import LANES
from probgraph.neural import attention_kernel
from probgraph.neural.cells import HIDDEN_SCORE
from probgraph.neural.snapshots import EdgeList, total_by


class Incoming(NamedTuple):
    """Edges in the order of their receivers."""

    senders: Tensor  # [E]
    receivers: Tensor  # [E]
    offsets: Tensor  # [N + 1]: where each receiver's begin


class Attention:
    """Over one run of T steps. A score is a query times a key, plus the lag's bias and the sender's mask.

    `table` [W - 1 + T, M, 2, H, K] has the M senders' keys and values for H heads, and `mask` [W - 1 + T, M, 1] hides
    the absent ones. `bias` [W, H] begins with the window's oldest step.
    """

    def __init__(self, table: Tensor, mask: Tensor, bias: Tensor) -> None:
        self.table, self.mask, self.bias = table, mask, bias

    def masses(self, step: int, queries: Tensor, edges: Incoming | EdgeList) -> tuple[Tensor, Tensor, Tensor]:
        """exp(score - peak) [W, E, H], the values [W, E, H, K], and each receiver's highest score, [N, H, 1]."""
        seen, mask = (part[step : step + len(self.bias), edges.senders] for part in (self.table, self.mask))
        keys, values = seen.unbind(2)
        scores = (keys * queries[edges.receivers]).sum(3) + mask + self.bias[:, None]
        highest = scores.detach().amax(0)
        peaks = queries.new_full(queries.shape[:2], HIDDEN_SCORE)
        peaks.scatter_reduce_(0, edges.receivers[:, None].expand_as(highest), highest, "amax")
        return (scores - peaks[edges.receivers]).exp(), values, peaks[..., None]

    def __call__(self, step: int, queries: Tensor, edges: Incoming) -> tuple[Tensor, Tensor]:
        """For `queries` [N, H, K], the sums [N, H, K + 1] of the values and of 1, weighted by `masses`; and the peaks.

        The peaks only keep exp from overflowing, and have no gradient.
        """
        masses, values, peaks = self.masses(step, queries, edges)
        by_edge = (masses[..., None] * pad(values, (0, 1), value=1)).sum(0)
        return total_by(edges.receivers, by_edge, len(queries)), peaks


class FusedAttention(Attention):
    """The same sums on the CPU, where copying a window for every edge would take most of the time."""

    def __init__(self, table: Tensor, mask: Tensor, bias: Tensor) -> None:
        super().__init__(table, mask, bias)
        n_heads = bias.shape[1]
        self._table = table.permute(1, 2, 4, 0, 3).contiguous().flatten(3)
        self._mask = mask[..., 0].T.repeat_interleave(n_heads, 1).contiguous()
        # A window shorter than a vector is filled from the front, so that no later step is ever read.
        n_spare = max(LANES - bias.numel(), 0)
        if n_spare:
            self._table, self._mask = (pad(part, (n_spare, 0)) for part in (self._table, self._mask))
        # The last vector ends with the window. The lanes that it shares with the one before are hidden.
        firsts = torch.arange(0, bias.numel(), LANES)
        self._starts = firsts.clamp(max=n_spare + bias.numel() - LANES)
        places = self._starts[:, None] + torch.arange(LANES) - n_spare
        self._bias = bias.flatten()[places.clamp(min=0)].where(places >= firsts[:, None], HIDDEN_SCORE).flatten()
        self._heads = places.flatten() % n_heads

    def __call__(self, step: int, queries: Tensor, edges: Incoming) -> tuple[Tensor, Tensor]:
        starts = self._starts + step * queries.shape[1]
        given = self._table, self._mask, self._bias, self._heads, starts, edges.senders, edges.offsets, queries
        self._table, sums, peaks = _Fused.apply(*given)
        return sums, peaks


def _for_kernel(*items: Tensor) -> list[Array]:
    return [item.detach().contiguous().numpy() for item in items]


class _Fused(torch.autograd.Function):
    """It hands the table on to the next step, so that all steps add their gradients to one array."""

    @staticmethod
    def forward(ctx: Any, *given: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        table, _, bias, *_, offsets, queries = ctx.arguments = _for_kernel(*given)
        n_nodes, n_heads, width = queries.shape
        peaks = ctx.peaks = np.full((n_nodes, n_heads, 1), HIDDEN_SCORE, table.dtype)
        sums = np.zeros((n_nodes, n_heads, width + 1), table.dtype)
        scratch, scores = (np.empty((rows, len(bias)), table.dtype) for rows in (width + 1, np.diff(offsets).max()))
        attention_kernel.attend(*ctx.arguments, peaks, sums, scratch, scores)
        constant = torch.from_numpy(peaks)
        ctx.mark_non_differentiable(constant)
        return given[0], torch.from_numpy(sums), constant

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_table: Tensor, d_sums: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        _, _, bias, *_, queries = ctx.arguments
        d_table, d_bias, d_queries = d_table.contiguous(), np.zeros_like(bias), np.zeros_like(queries)
        scratch = np.empty((4, d_sums.shape[2], len(bias)), bias.dtype)
        attention_kernel.add_gradients(
            *ctx.arguments, ctx.peaks, *_for_kernel(d_sums, d_table), d_bias, d_queries, scratch
        )
        return d_table, None, torch.from_numpy(d_bias), None, None, None, None, torch.from_numpy(d_queries)
