"""Exponentially decayed averages along time, which can be continued from where they stopped."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from probgraph._core.memory import allocate

_SHORTEST_STRETCH = 12
_WIDE = 1024  # values per step


def decayed_averages(
    values: Tensor, seen: Tensor, decays: Sequence[float], earlier: Tensor | None = None, count: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Averages [T + 1, N, D, K] of `values` [T, N, K] over the steps `seen`, and how many those are, [T + 1, N, .].

    Row t covers the steps before t. Each seen value weighs `decay` times the next, so a decay of 0 gives the
    latest one. The average of nothing is 0. `earlier` and `count` are an earlier call's last rows.
    """
    counts = allocate((len(seen) + 1, *seen.shape[1:]), torch.int64, values.device)
    counts[0], counts[1:] = 0 if count is None else count, seen
    counts.cumsum_(0)
    averages = allocate((len(counts), values.shape[1], len(decays), values.shape[2]), values.dtype, values.device)
    averages[0] = 0 if earlier is None else earlier
    if not decays:
        return averages, counts
    # The newest value's share depends only on how many came before it, and soon stops changing.
    n_shares = min(int(counts[-1].max()), int(40 / (1 - max(decays))))
    decay = values.new_tensor(decays, dtype=torch.float64)[:, None]
    shares = ((1 - decay) / (1 - decay ** torch.arange(n_shares + 1, device=values.device))).to(values.dtype)
    shares[:, 0] = 0
    rates = shares.T[(counts[1:] * seen).clamp_(max=n_shares)].transpose(2, 3)
    _blend(averages, values.nan_to_num(0)[:, :, None], rates)
    return averages, counts


def _blend(out: Tensor, values: Tensor, rates: Tensor) -> None:
    """out[t + 1] = lerp(out[t], values[t], rates[t]).

    With few nodes, a call per step costs more than its arithmetic. Then stretches of time run side by side from 0,
    and each is corrected by what remains of the value before it.
    """
    done, length = 0, math.isqrt(len(values))
    if length >= _SHORTEST_STRETCH and out[0].numel() < _WIDE:
        done = len(values) // length * length
        inner, own_values, own_rates = (part[:done].unflatten(0, (-1, length)) for part in (out[1:], values, rates))
        latest = torch.zeros_like(inner[:, 0])
        for value, rate, after in zip(own_values.unbind(1), own_rates.unbind(1), inner.unbind(1), strict=True):
            latest = torch.lerp(latest, value, rate, out=after)
        for before, stretch, rate in zip(out[:done:length], inner, own_rates, strict=True):
            stretch.addcmul_((1 - rate).cumprod_(0), before)
    rows = out[done:].unbind()
    for before, value, rate, after in zip(rows, values[done:], rates[done:], rows[1:], strict=False):
        torch.lerp(before, value, rate, out=after)


def carried_forward(x: Tensor) -> Tensor:
    """[T, N, F] with each NaN replaced by the latest value before it, if there is one."""
    if not (gaps := x.isnan()).any():
        return x.clone()
    return x.gather(0, torch.arange(len(x), device=x.device)[:, None, None].where(~gaps, 0).cummax(0).values)


def steps_since(seen: Tensor, earlier: Tensor | None = None) -> Tensor:
    """[T + 1, ...]: how many of the steps just before t were not `seen`. `earlier` is an earlier call's last row."""
    steps = torch.arange(len(seen) + 1, device=seen.device).view(-1, *[1] * (seen.ndim - 1))
    first = torch.zeros_like(seen[0], dtype=torch.int64) if earlier is None else -earlier
    return steps - torch.cat([first[None], torch.where(seen, steps[1:], first)]).cummax(0).values
