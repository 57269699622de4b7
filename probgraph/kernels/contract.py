"""What the CPU and GPU kernels take and return.

Every node is one chain, or several that are joined end to end. Chains run side by side in tiles of `LANES`, and a *row*
is one step of one tile, so all arrays are [rows, width, LANES]. `Tiling` converts to and from (time, node, feature).
"""

from typing import NamedTuple

import torch
from torch import Tensor

LANES = 32
MAX_STATES = 64
LEAST_PROBABILITY = 1e-20  # of a transition; with less, sums of 1 / probability overflow float32

# Bits of `Chains.flags`.
PRESENT = 1  # the chain advances; without this bit it keeps its state
FIRST = 2  # its first step, which draws from the initial distribution
OBSERVED = 4  # the step adds to the likelihood

# Forms of `Evidence`.
PLAIN = 0
QUADRATIC = 1
LOOKUP = 2


class Chains(NamedTuple):
    """The part of a layer's input that EM does not change."""

    offsets: Tensor  # [tiles + 1] int64: each tile's first row
    flags: Tensor  # [rows, LANES] uint8
    context: Tensor | None  # [rows, slots, LANES], summing to 1 over slots; None means one slot
    carried: Tensor  # [tiles, states, LANES]: the filtered state before the first row, else zeros
    # [2, joins] int64: pairs of chains, as tile * LANES + lane, of which the second goes on from the first's last row.
    # Only on the CPU, and not for Viterbi.
    joins: Tensor | None = None

    def of_tiles(self, tiles: Tensor) -> tuple["Chains", Tensor]:
        """Some of the tiles, and the rows that they came from. There must be no joins."""
        lengths = self.offsets.diff()[tiles]
        offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
        shifts = (self.offsets[tiles] - offsets[:-1]).repeat_interleave(lengths)
        rows = shifts + torch.arange(len(shifts), device=tiles.device)
        context = None if self.context is None else self.context.index_select(0, rows)
        return Chains(offsets, self.flags.index_select(0, rows), context, self.carried[tiles]), rows


class Evidence(NamedTuple):
    """Log emission densities, in a form that the kernels evaluate without knowing the family.

    PLAIN      `values[:, state]` is the log-density itself, 0 where nothing was observed.
               `table` is [0, states, 1], and the statistics are as empty.
    QUADRATIC  `table[feature, state]` is (centre, scale, peak), and a value x adds
               peak - (scale * (x - centre))**2. The statistics are the smoothed-weighted sums of
               1, x - centre and (x - centre)**2: centred, so that float32 keeps narrow states exact.
    LOOKUP     A value is a row number, and adds `table[value, state, 0]`. The statistics are the
               smoothed-weighted counts of each row.

    In the last two forms a NaN value adds nothing, and values must be NaN wherever a chain is absent.
    """

    form: int
    values: Tensor  # [rows, width, LANES]
    table: Tensor  # [entries, states, terms]


class Disposable(Evidence):
    """PLAIN evidence that nothing reads again, so that an E-step may write `smoothed` over it."""


class Filtering(NamedTuple):
    """The forward pass. Distributions are all zeros before a chain's first step."""

    filtered: Tensor  # [rows, states, LANES]: P(state | steps up to this one)
    predicted: Tensor  # [rows, states, LANES]: P(state | earlier steps), meaningful where PRESENT
    log_density: Tensor  # [rows, LANES]: log p(this step | earlier steps), 0 unless OBSERVED
    carried: Tensor  # [tiles, states, LANES]: where a later call carries on from


class Expectations(NamedTuple):
    """The E-step. All but `smoothed` are float64 sums over chains."""

    log_likelihood: Tensor  # []
    counts: Tensor  # like `transition`: the expected number of uses of each entry
    statistics: Tensor  # like `Evidence.table`
    smoothed: Tensor | None  # [rows, states, LANES]: P(state | all steps), if asked for
