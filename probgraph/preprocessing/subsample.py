"""A sample of rows that does not depend on the order of nodes or graphs, or on how they are cut into blocks."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from probgraph._core.collectives import ProcessGroup
from probgraph._core.tensors import block_rows, is_observed

_SAMPLE_SIZE = 2048
_EXACT_ROWS = 200_000
_BAND_BITS = 42  # of a float64, which leaves bands a thousandth of their position wide


def _in_order(x: Tensor) -> tuple[Tensor, Tensor]:
    """The rows of `x` [M, F] that have a value, in order along one fixed direction, and the bits of their positions."""
    slopes = torch.tensor(np.random.default_rng(0).uniform(1, 2, x.shape[1]), device=x.device)
    position = torch.cat([block.nan_to_num(0.123).mul_(slopes).sum(1) for block in x.split(block_rows(x, x.shape[1]))])
    observed = is_observed(x).view(torch.uint8).amax(1).bool()
    # Any fixed order will do, and integers sort several times faster than floats. Infinity sorts last.
    bits = position.masked_fill_(~observed, torch.inf).view(torch.int64)
    order = bits.argsort() if x.is_cuda else torch.from_numpy(bits.numpy().argsort())
    return order[: int(observed.count_nonzero())], bits


def representative_sample(blocks: Iterable[Tensor], n_rows: int, ranks: ProcessGroup) -> Tensor:
    """Evenly spaced observed rows along one fixed direction, on the CPU, however the `n_rows` are cut into blocks."""
    summaries = []
    for x in (piece for block in blocks for piece in block.split(_EXACT_ROWS)):  # sorted within the cache
        order, bits = _in_order(x)
        counts = torch.ones_like(order)
        if n_rows > _EXACT_ROWS:  # the first row of each narrow band stands for the others in it
            counts = (bits[order] >> _BAND_BITS).unique_consecutive(return_counts=True)[1]
            order = order[counts.cumsum(0) - counts]
        summaries.append(torch.cat([x[order], counts[:, None]], 1).cpu())
    rows, counts = ranks.all_gather(torch.cat(summaries)).split([summaries[0].shape[1] - 1, 1], 1)
    if len(summaries) > 1 or ranks:
        order, bits = _in_order(rows)
        rows, counts = rows[order], counts[order]
        if n_rows > _EXACT_ROWS:
            bands = bits[order] >> _BAND_BITS
            rows = rows[torch.searchsorted(bands, bands)]
    ends = counts[:, 0].long().cumsum(0)
    size = min(count := int(ends[-1]), _SAMPLE_SIZE)
    return rows[torch.searchsorted(ends, (2 * torch.arange(size) + 1) * count // (2 * size), right=True)]
