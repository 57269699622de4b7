"""The two small matrix products that take most of the CPU kernel's time, blocked to stay in registers.

Blocks come in three sizes whatever the number of states: one that overhangs repeats the last state.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from probgraph._core.memory import aligned_empty
from probgraph._core.typing import Array
from probgraph.kernels.contract import LANES
from probgraph.kernels.cpu.compiling import inner
from probgraph.kernels.cpu.simd import CONTRACT, address, is_any, read, splat, write

# numba keys its disk cache on this same description, so cached code always matches these sizes.
_TRIPLE, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
REGISTER_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
_N_REGISTERS = 32 if REGISTER_BYTES == 64 or not _TRIPLE.startswith("x86") else 16
_BLOCK_SIZES = (6, 5, 4)
_OVERHANG = max(_BLOCK_SIZES) - 1


class _Emitter:
    """Loops, array access and running sums for an intrinsic whose arguments are arrays and integers."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Any) -> None:
        self.context, self.builder = context, builder
        self.args = [self._argument(kind, value) for kind, value in zip(signature.args, args, strict=True)]
        dtype = signature.args[0].dtype
        self.width = REGISTER_BYTES * 8 // dtype.bitwidth
        self.zero = ir.VectorType(context.get_value_type(dtype), self.width)(None)

    def _argument(self, kind: Any, value: Any) -> Any:
        if isinstance(kind, types.Array):
            return kind, value
        return None if kind == types.none else self.context.cast(self.builder, value, kind, types.intp)

    def integer(self, value: Any) -> Any:
        return self.context.get_constant(types.intp, value) if isinstance(value, int) else value

    def plus(self, left: Any, right: Any) -> Any:
        return self.builder.add(left, self.integer(right))

    def length(self, array: Any, axis: int) -> Any:
        view = self.context.make_array(array[0])(self.context, self.builder, array[1])
        return self.builder.extract_value(view.shape, axis)

    def smaller(self, left: Any, right: Any) -> Any:
        return self.builder.select(self.builder.icmp_signed("<", left, right), left, right)

    def block_sizes(self, count: Any) -> Iterator[int]:
        """Emit the loop's body for each block size; the largest of those that overhang `count` least will run."""
        builder = self.builder
        overhangs = [
            builder.srem(builder.mul(count, self.integer(size - 1)), self.integer(size)) for size in _BLOCK_SIZES
        ]
        least, is_done = reduce(self.smaller, overhangs), cgutils.false_bit
        for size, overhang in zip(_BLOCK_SIZES, overhangs, strict=True):
            is_least = builder.icmp_signed("==", overhang, least)
            with builder.if_then(builder.and_(is_least, builder.not_(is_done))):
                yield size
            is_done = builder.or_(is_done, is_least)

    def block(self, first: Any, size: int, count: Any) -> list[Any]:
        return [self.smaller(self.plus(first, offset), self.plus(count, -1)) for offset in range(size)]

    @contextmanager
    def loop(self, stop: Any, step: int = 1, start: Any = 0) -> Iterator[Any]:
        bounds = [self.integer(value) for value in (start, stop, step)]
        with cgutils.for_range_slice(self.builder, *bounds) as (index, _):
            yield index

    def at(self, array: Any, *indices: Any) -> Any:
        return address(self.context, self.builder, array[0], array[1], [self.integer(index) for index in indices])

    def register(self, array: Any, *indices: Any) -> Any:
        return read(self.builder, self.at(array, *indices), self.width)

    def sums(self, rows: int, columns: int) -> dict[tuple[int, int], Any]:
        cells = product(range(rows), range(columns))
        return {cell: cgutils.alloca_once_value(self.builder, self.zero) for cell in cells}

    def add_product(self, total: Any, left: Any, right: Any) -> None:
        term = self.builder.fmul(left, right, flags=CONTRACT)
        self.builder.store(self.builder.fadd(self.builder.load(total), term, flags=CONTRACT), total)

    def unless_zero(self, *registers: Any) -> Any:
        masks = [self.builder.fcmp_unordered("!=", register, self.zero) for register in registers]
        found = masks[0]
        for mask in masks[1:]:
            found = self.builder.or_(found, mask)
        return self.builder.if_then(is_any(self.builder, found), likely=True)


def padded(weights: Array, dtype: np.dtype[Any]) -> Array:
    """A copy of [slots, sources, states] with room for a block that overhangs, so that its offsets are constants."""
    result = np.zeros((*weights.shape[:2], weights.shape[2] + _OVERHANG), dtype)
    result[..., :-_OVERHANG] = weights
    return result


@intrinsic
def mix(
    _: Any, weights: Any, context: Any, row: Any, source: Any, source_row: Any, n_sources: Any, out: Any, out_row: Any
) -> Any:
    """out[out_row, i] = sum over j and k < n_sources of context[row, j] * source[source_row, k] * weights[j, k, i].

    `weights` comes from `padded`. A `context` of None stands for one slot.
    """

    def build(*numba_args: Any) -> Any:
        emit = _Emitter(*numba_args)
        builder = emit.builder
        weights, context, row, source, source_row, n_sources, out, out_row = emit.args
        n_states = emit.plus(emit.length(weights, 2), -_OVERHANG)

        def of_slot(slot: Any, first: Any, size: int, lanes: list[Any]) -> dict[tuple[int, int], Any]:
            sums = emit.sums(size, 2)
            with emit.loop(n_sources) as previous:
                masses = [emit.register(source, source_row, previous, lane) for lane in lanes]
                for (i, half), total in sums.items():
                    weight = builder.load(emit.at(weights, slot, previous, emit.plus(first, i)))
                    emit.add_product(total, splat(builder, weight, emit.width), masses[half])
            return sums

        def of_all_slots(first: Any, size: int, lanes: list[Any]) -> dict[tuple[int, int], Any]:
            sums = emit.sums(size, 2)
            with emit.loop(emit.length(weights, 0)) as slot:
                shares = [emit.register(context, row, slot, lane) for lane in lanes]
                with emit.unless_zero(*shares):  # the no-neighbour slot is usually empty
                    for (i, half), partial in of_slot(slot, first, size, lanes).items():
                        emit.add_product(sums[i, half], shares[half], builder.load(partial))
            return sums

        for size in emit.block_sizes(n_states):
            with emit.loop(LANES, 2 * emit.width) as lane, emit.loop(n_states, size) as first:
                lanes, states = [lane, emit.plus(lane, emit.width)], emit.block(first, size, n_states)
                totals = of_slot(0, first, size, lanes) if context is None else of_all_slots(first, size, lanes)
                for (i, half), total in reversed(totals.items()):  # so that the last state is written after its repeats
                    write(builder, emit.at(out, out_row, states[i], lanes[half]), builder.load(total))
        return emit.context.get_dummy_value()

    return types.none(weights, context, row, source, source_row, n_sources, out, out_row), build


def _pair_adder(*, is_symmetric: bool) -> Any:
    def typer(_: Any, sums: Any, context: Any, left: Any, right: Any, n_steps: Any, n_left: Any, n_right: Any) -> Any:
        return types.none(sums, context, left, right, n_steps, n_left, n_right), build

    def build(*numba_args: Any) -> Any:
        emit = _Emitter(*numba_args)
        builder = emit.builder
        sums, context, left, right, n_steps, n_left, n_right = emit.args
        for size in emit.block_sizes(n_right):
            # As many as the registers hold, but few where every block at the diagonal is partly wasted.
            height = min((_N_REGISTERS - 1) // (size + 1), 3 if is_symmetric else size)
            with emit.loop(n_right, size) as first_i, emit.loop(n_left, height) as first_k:
                ks, states = emit.block(first_k, height, n_left), emit.block(first_i, size, n_right)
                with emit.loop(emit.length(sums, 0), start=first_k if is_symmetric else 0) as slot:
                    totals = emit.sums(height, size)
                    with emit.loop(n_steps) as step, emit.loop(LANES, emit.width) as lane:
                        share = None if context is None else emit.register(context, step, slot, lane)
                        with nullcontext() if is_symmetric or share is None else emit.unless_zero(share):
                            weighted = [emit.register(left, step, k, lane) for k in ks]
                            if share is not None:
                                weighted = [builder.fmul(share, mass) for mass in weighted]
                            for i, state in enumerate(states):
                                ratio = emit.register(right, step, state, lane)
                                for k, mass in enumerate(weighted):
                                    emit.add_product(totals[k, i], mass, ratio)
                    for (k, i), total in totals.items():
                        cell = emit.at(sums, slot, emit.plus(first_k, k), emit.plus(first_i, i))
                        write(builder, cell, builder.fadd(read(builder, cell, emit.width), builder.load(total)))
        return emit.context.get_dummy_value()

    return intrinsic(typer)


# add_pairs(sums, context, left, right, n_steps, n_left, n_right), with `sums` from `pair_sums`, does
#     sums[j, k, i] += sum over t < n_steps of context[t, j] * left[t, k] * right[t, i].
# A `context` of None stands for one slot.
add_pairs = _pair_adder(is_symmetric=False)
add_symmetric_pairs = _pair_adder(is_symmetric=True)  # where `context` is `left`: only the entries with j >= k


def pair_sums(n_slots: int, n_left: int, n_right: int, dtype: np.dtype[Any]) -> Array:
    """Zeros, with room for the blocks that overhang. The last axis is one register wide, and `flush` adds it up."""
    sums = aligned_empty((n_slots, n_left + _OVERHANG, n_right + _OVERHANG, REGISTER_BYTES // dtype.itemsize), dtype)
    sums.fill(0)
    return sums


@inner
def flush(partial: Array, totals: Array, rows: int, columns: int) -> None:
    """Move the sums over the last axis of `partial[:, :rows, :columns]` into `totals`."""
    for outer in range(len(partial)):
        for row in range(rows):
            for column in range(columns):
                total = 0.0
                for lane in range(partial.shape[3]):
                    total += partial[outer, row, column, lane]
                    partial[outer, row, column, lane] = 0
                totals[outer, row, column] += total
