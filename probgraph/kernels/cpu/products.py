"""The two small matrix products that take most of the CPU kernel's time, blocked to stay in registers.

Blocks come in two sizes whatever the number of states: one that overhangs repeats the last state.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from probgraph.kernels.contract import LANES
from probgraph.kernels.cpu.simd import CONTRACT, address, is_any, read, splat, write

# numba keys its disk cache on this same description, so cached code always matches these sizes.
_TRIPLE, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
REGISTER_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
_HAS_32_REGISTERS = REGISTER_BYTES == 64 or not _TRIPLE.startswith("x86")
PAIR_BLOCK = 5 if _HAS_32_REGISTERS else 3


class _Emitter:
    """Loops, array access and running sums for an intrinsic whose arguments are arrays and integers."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Any) -> None:
        self.context, self.builder = context, builder
        self.args = [
            (kind, value) if isinstance(kind, types.Array) else context.cast(builder, value, kind, types.intp)
            for kind, value in zip(signature.args, args, strict=True)
        ]
        dtype = signature.args[0].dtype
        self.width = REGISTER_BYTES * 8 // dtype.bitwidth
        self.zero = ir.VectorType(context.get_value_type(dtype), self.width)(None)

    def integer(self, value: Any) -> Any:
        return self.context.get_constant(types.intp, value) if isinstance(value, int) else value

    def plus(self, left: Any, right: Any) -> Any:
        return self.builder.add(left, self.integer(right))

    def length(self, array: Any, axis: int) -> Any:
        view = self.context.make_array(array[0])(self.context, self.builder, array[1])
        return self.builder.extract_value(view.shape, axis)

    def block_sizes(self, largest: int, count: Any) -> Iterator[int]:
        """Emit the loop's body for two block sizes; the one that overhangs `count` less will run."""
        builder, sizes = self.builder, (largest, largest - 1)
        rests = [builder.srem(self.plus(count, size - 1), self.integer(size)) for size in sizes]
        padded = [builder.sub(self.plus(count, size - 1), rest) for size, rest in zip(sizes, rests, strict=True)]
        with builder.if_else(builder.icmp_signed("<=", *padded)) as branches:
            for size, branch in zip(sizes, branches, strict=True):
                with branch:
                    yield size

    def block(self, first: Any, size: int, count: Any) -> list[Any]:
        last = self.plus(count, -1)
        indices = [self.plus(first, offset) for offset in range(size)]
        return [self.builder.select(self.builder.icmp_signed("<", i, last), i, last) for i in indices]

    @contextmanager
    def loop(self, stop: Any, step: int = 1) -> Iterator[Any]:
        bounds = [self.integer(value) for value in (0, stop, step)]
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


@intrinsic
def mix(_: Any, weights: Any, context: Any, row: Any, source: Any, source_row: Any, out: Any, out_row: Any) -> Any:
    """out[out_row, i] = sum over j, k of context[row, j] * source[source_row, k] * weights[j, k, i]."""

    def build(*numba_args: Any) -> Any:
        emit = _Emitter(*numba_args)
        builder = emit.builder
        weights, context, row, source, source_row, out, out_row = emit.args
        n_states = emit.length(weights, 2)
        for size in emit.block_sizes(5, n_states):
            with emit.loop(LANES, 2 * emit.width) as lane, emit.loop(n_states, size) as first:
                lanes = [lane, emit.plus(lane, emit.width)]
                states = emit.block(first, size, n_states)
                totals = emit.sums(size, 2)
                with emit.loop(emit.length(weights, 0)) as slot:
                    shares = [emit.register(context, row, slot, lane) for lane in lanes]
                    with emit.unless_zero(*shares):  # the no-neighbour slot is usually empty
                        partials = emit.sums(size, 2)
                        with emit.loop(n_states) as previous:
                            masses = [emit.register(source, source_row, previous, lane) for lane in lanes]
                            for (i, half), partial in partials.items():
                                weight = builder.load(emit.at(weights, slot, previous, states[i]))
                                emit.add_product(partial, splat(builder, weight, emit.width), masses[half])
                        for (i, half), total in totals.items():
                            emit.add_product(total, shares[half], builder.load(partials[i, half]))
                for (i, half), total in totals.items():
                    write(builder, emit.at(out, out_row, states[i], lanes[half]), builder.load(total))
        return emit.context.get_dummy_value()

    return types.none(weights, context, row, source, source_row, out, out_row), build


@intrinsic
def add_pairs(
    _: Any, sums: Any, context: Any, left: Any, right: Any, n_steps: Any, n_states: Any, is_symmetric: Any
) -> Any:
    """sums[j, k, i] += sum over t < n_steps of context[t, j] * left[t, k] * right[t, i].

    `sums` is padded to whole blocks, and its last axis is one register wide: the caller adds that up.
    If `is_symmetric`, only the entries with k <= i are complete.
    """

    def build(*numba_args: Any) -> Any:
        emit = _Emitter(*numba_args)
        builder = emit.builder
        sums, context, left, right, n_steps, n_states, is_symmetric = emit.args
        for size in emit.block_sizes(PAIR_BLOCK, n_states):
            with (
                emit.loop(n_states, size) as first_k,
                emit.loop(n_states, size) as first_i,
                builder.if_then(builder.icmp_signed(">=", first_i, builder.mul(first_k, is_symmetric)), likely=True),
                emit.loop(emit.length(sums, 0)) as slot,
            ):
                ks, states = emit.block(first_k, size, n_states), emit.block(first_i, size, n_states)
                totals = emit.sums(size, size)
                with emit.loop(n_steps) as step, emit.loop(LANES, emit.width) as lane:
                    share = emit.register(context, step, slot, lane)
                    with emit.unless_zero(share):
                        weighted = [builder.fmul(share, emit.register(left, step, k, lane)) for k in ks]
                        for i, state in enumerate(states):
                            ratio = emit.register(right, step, state, lane)
                            for k, mass in enumerate(weighted):
                                emit.add_product(totals[k, i], mass, ratio)
                for (k, i), total in totals.items():
                    cell = emit.at(sums, slot, emit.plus(first_k, k), emit.plus(first_i, i))
                    write(builder, cell, builder.fadd(read(builder, cell, emit.width), builder.load(total)))
        return emit.context.get_dummy_value()

    return types.none(sums, context, left, right, n_steps, n_states, is_symmetric), build
