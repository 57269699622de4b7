"""A numba value that holds one number per chain of a tile, with its arithmetic.

It is an LLVM vector, so the kernels are vectorised on any processor by construction. Leaving that to the
optimiser would need loop lengths known at compile time, and so one compilation per number of states.
Operators accept a scalar on either side, and keep the left vector's precision. Nothing here checks bounds.
"""

import math
import operator
import platform
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model
from numpy.polynomial import chebyshev
from scipy.special import erfcx

from probgraph.kernels.contract import LANES

INT32 = ir.IntType(32)
# Fused multiply-add is the only liberty taken: NaN marks missing values, so it must survive.
CONTRACT = ("contract",)


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), LANES))


def splat(builder: Any, scalar: Any, count: int = LANES) -> Any:
    """`count` copies of an LLVM scalar."""
    single = builder.insert_element(ir.VectorType(scalar.type, count)(ir.Undefined), scalar, INT32(0))
    return builder.shuffle_vector(single, single, ir.VectorType(INT32, count)([0] * count))


def address(context: Any, builder: Any, array_type: Any, array: Any, indices: Sequence[Any]) -> Any:
    """The pointer to an element; indices left out are 0."""
    padding = [context.get_constant(types.intp, 0)] * (array_type.ndim - len(indices))
    view = context.make_array(array_type)(context, builder, array)
    return cgutils.get_item_pointer(context, builder, array_type, view, [*indices, *padding])


def read(builder: Any, pointer: Any, count: int = LANES) -> Any:
    vector = ir.VectorType(pointer.type.pointee, count)
    return builder.load(builder.bitcast(pointer, vector.as_pointer()), align=1)


def write(builder: Any, pointer: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=1)


def is_any(builder: Any, mask: Any) -> Any:
    bits = ir.IntType(mask.type.count)
    return builder.icmp_unsigned("!=", builder.bitcast(mask, bits), bits(0))


def _constant(like: Any, value: float) -> Any:
    return like.type([value] * LANES)


def _as_lanes(context: Any, builder: Any, value: Any, value_type: Any, lanes: Lanes) -> Any:
    if value_type == lanes:
        return value
    if isinstance(value_type, Lanes):
        convert = builder.fpext if lanes.dtype == types.float64 else builder.fptrunc
        return convert(value, context.get_value_type(lanes))
    return splat(builder, context.cast(builder, value, value_type, lanes.dtype))


def _row_address(context: Any, builder: Any, array_type: Any, array: Any, index_type: Any, index: Any) -> Any:
    indices = [
        context.cast(builder, value, value_type, types.intp)
        for value, value_type in zip(cgutils.unpack_tuple(builder, index), index_type, strict=True)
    ]
    return address(context, builder, array_type, array, indices)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """`array[index]`, where the tuple `index` leaves out only the last axis, of length LANES."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return read(builder, _row_address(context, builder, array, args[0], index, args[1]))

    return Lanes(array.dtype)(array, index), build


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """`array[index] = value`."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        vector = _as_lanes(context, builder, args[2], value, Lanes(array.dtype))
        write(builder, _row_address(context, builder, array, args[0], index, args[1]), vector)
        return context.get_dummy_value()

    return types.none(array, index, value), build


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring `array[index]` into the second-level cache. The index may be out of bounds."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        first = builder.bitcast(_row_address(context, builder, array, args[0], index, args[1]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for offset in range(0, LANES * array.dtype.bitwidth // 8, 64):
            builder.call(function, [builder.gep(first, [INT32(offset)]), INT32(0), INT32(2), INT32(1)])
        return context.get_dummy_value()

    return types.none(array, index), build


@intrinsic
def full(_: Any, like: Any, value: Any) -> Any:
    """`value` in every lane, with the dtype of the array `like`."""
    lanes = Lanes(like.dtype)
    return lanes(like, value), lambda context, builder, _, args: _as_lanes(context, builder, args[1], value, lanes)


def _binary(emit: Callable[..., Any], *, is_test: bool = False) -> Any:
    def typer(_: Any, left: Any, right: Any) -> Any:
        lanes = left if isinstance(left, Lanes) else right

        def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
            pairs = zip(args, (left, right), strict=True)
            return emit(builder, *(_as_lanes(context, builder, value, kind, lanes) for value, kind in pairs))

        return (Lanes(types.boolean) if is_test else lanes)(left, right), build

    return intrinsic(typer)


def _define_operator(symbol: Any, function: Any) -> None:
    @overload(symbol, inline="always")
    def _(left: Any, right: Any) -> Any:
        def apply(left: Any, right: Any) -> Any:
            return function(left, right)

        return apply if isinstance(left, Lanes) or isinstance(right, Lanes) else None


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _has_bits(builder: Any, flags: Any, bits: Any) -> Any:
    return builder.icmp_unsigned("!=", builder.and_(flags, bits), _constant(flags, 0))


_define_operator(operator.add, _binary(lambda builder, a, b: builder.fadd(a, b, flags=CONTRACT)))
_define_operator(operator.sub, _binary(lambda builder, a, b: builder.fsub(a, b, flags=CONTRACT)))
_define_operator(operator.mul, _binary(lambda builder, a, b: builder.fmul(a, b, flags=CONTRACT)))
_define_operator(operator.truediv, _binary(lambda builder, a, b: builder.fdiv(a, b)))
maximum = _binary(_larger)
equal = _binary(lambda builder, a, b: builder.fcmp_ordered("==", a, b), is_test=True)
less = _binary(lambda builder, a, b: builder.fcmp_ordered("<", a, b), is_test=True)
has = _binary(_has_bits, is_test=True)


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.select(args[0], args[1], _as_lanes(context, builder, args[2], otherwise, chosen))

    return chosen(mask, chosen, otherwise), build


@intrinsic
def any_lane(_: Any, mask: Any) -> Any:
    return types.boolean(mask), lambda context, builder, _, args: is_any(builder, args[0])


def add_across(builder: Any, vector: Any) -> Any:
    """The sum of an LLVM vector's elements, by halving."""
    while (half := vector.type.count // 2) > 0:
        low, high = (
            builder.shuffle_vector(vector, vector, ir.VectorType(INT32, half)(list(range(start, start + half))))
            for start in (0, half)
        )
        vector = builder.fadd(low, high)
    return builder.extract_element(vector, INT32(0))


@intrinsic
def sum_lanes(_: Any, value: Any) -> Any:
    return value.dtype(value), lambda context, builder, _, args: add_across(builder, args[0])


def _multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return builder.fadd(builder.fmul(left, right, flags=CONTRACT), addend, flags=CONTRACT)


def _polynomial(builder: Any, x: Any, coefficients: Sequence[float]) -> Any:
    result = _constant(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = _multiply_add(builder, result, x, _constant(x, coefficient))
    return result


def _float_format(lanes: Lanes) -> tuple[Any, int, int]:
    """The same-sized integer vector, the mantissa's bits and the exponent's bias."""
    integers = ir.VectorType(ir.IntType(lanes.dtype.bitwidth), LANES)
    return (integers, 23, 127) if lanes.dtype == types.float32 else (integers, 52, 1023)


@intrinsic
def exp(_: Any, value: Any) -> Any:
    """exp(x) for x <= 0, as 2**n * exp(r) with |r| <= log(2) / 2. Gives exactly 0 on underflow."""
    integers, mantissa_bits, bias = _float_format(value)
    taylor = [1 / math.factorial(power) for power in range(8 if value.dtype == types.float32 else 14)]

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        x = _larger(builder, args[0], _constant(args[0], -bias * math.log(2)))
        # Adding this rounds to a whole number, and leaves the biased exponent in the lowest bits.
        rounder = _constant(x, 1.5 * 2**mantissa_bits + bias)
        shifted = _multiply_add(builder, x, _constant(x, 1 / math.log(2)), rounder)
        remainder = _multiply_add(builder, builder.fsub(shifted, rounder), _constant(x, -math.log(2)), x)
        power = builder.shl(builder.bitcast(shifted, integers), integers([mantissa_bits] * LANES))
        return builder.fmul(_polynomial(builder, remainder, taylor), builder.bitcast(power, x.type))

    return value(value), build


@intrinsic
def log(_: Any, value: Any) -> Any:
    """log(x) for normal x > 0, as n * log(2) + 2 * atanh((m - 1) / (m + 1)) with m near 1."""
    integers, mantissa_bits, _bias = _float_format(value)
    series = [2 / (2 * term + 1) for term in range(5 if value.dtype == types.float32 else 11)]

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        x, one, shift = args[0], _constant(args[0], 1.0), integers([mantissa_bits] * LANES)
        bits = builder.bitcast(x, integers)
        lowest_mantissa = builder.bitcast(_constant(x, math.sqrt(0.5)), integers)
        exponent = builder.ashr(builder.sub(bits, lowest_mantissa), shift)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), x.type)
        ratio = builder.fdiv(builder.fsub(mantissa, one), builder.fadd(mantissa, one))
        near_one = builder.fmul(ratio, _polynomial(builder, builder.fmul(ratio, ratio), series))
        return _multiply_add(builder, builder.sitofp(exponent, x.type), _constant(x, math.log(2)), near_one)

    return value(value), build


@intrinsic
def mills_ratio(_: Any, value: Any) -> Any:
    """P(Z > x) over the density at x >= 0, for a standard Gaussian Z.

    Times x + 4, it is a smooth function of (x - 4) / (x + 4), which a polynomial matches to rounding on all of [-1, 1].
    """

    def smooth(t: Any) -> Any:
        x = 4 * (1 + t) / (1 - t)
        return (x + 4) * math.sqrt(math.pi / 2) * erfcx(x / math.sqrt(2))

    series = chebyshev.cheb2poly(chebyshev.chebinterpolate(smooth, 10 if value.dtype == types.float32 else 22))

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        x, one = args[0], _constant(args[0], 1.0)
        inverse = builder.fdiv(one, builder.fadd(x, _constant(x, 4.0)))
        t = _multiply_add(builder, inverse, _constant(x, -8.0), one)
        return builder.fmul(inverse, _polynomial(builder, t, series.tolist()))

    return value(value), build


FLUSH_SUBNORMALS = 0x8040


@intrinsic
def swap_subnormal_mode(_: Any, mode: Any) -> Any:
    """Set this thread's flush-to-zero bits, and return what they were.

    Unlikely states make subnormal numbers all the time, and many x86 processors take a hundred times
    longer over each. Other processors do not, so there this does nothing.
    """

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        if platform.machine().lower() not in ("x86_64", "amd64"):
            return args[0]
        slot = cgutils.alloca_once(builder, INT32)
        accessor = ir.FunctionType(ir.VoidType(), [slot.type])
        builder.call(cgutils.get_or_insert_function(builder.module, accessor, "llvm.x86.sse.stmxcsr"), [slot])
        before = builder.load(slot)
        builder.store(builder.or_(builder.and_(before, INT32(~FLUSH_SUBNORMALS)), args[0]), slot)
        builder.call(cgutils.get_or_insert_function(builder.module, accessor, "llvm.x86.sse.ldmxcsr"), [slot])
        return builder.and_(before, INT32(FLUSH_SUBNORMALS))

    return types.int32(types.int32), build
