"""Explicit SIMD for kernels.

`tiles(array, width)` views a C-contiguous float32 array as a sequence of `width`-wide values.
These have arithmetic and live in registers, which Numba's loop vectoriser cannot arrange for an
accumulator. LLVM splits them into whatever the processor has: SSE, AVX2, AVX-512 or NEON.

A view is a bare pointer with no bounds, so take it only of a kernel's arguments, which the caller
keeps alive. Element-wise results do not depend on the width.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model
from numba.np.arrayobj import populate_array

from tabgrove.runtime.kernels import INLINED

Lanes = Any  # to a type checker; the compiler sees _LanesType and _TilesType
Tiles = Any

_FLOAT = ir.FloatType()
_INDEX = ir.IntType(32)
_BITS_OF_ROOT_HALF = 0x3F3504F3
# Fast-math flags would let rounding differ between widths.
_INLINED = INLINED | {"fastmath": False}


class _LanesType(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(name=f"Lanes{width}")


class _TilesType(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(name=f"Tiles{width}")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _LanesType) -> None:
        super().__init__(manager, lanes, ir.VectorType(_FLOAT, lanes.width))


@register_model(_TilesType)
class _TilesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, view: _TilesType) -> None:
        super().__init__(manager, view, _FLOAT.as_pointer())


@intrinsic(prefer_literal=True)
def tiles(typing: Any, array: Any, width: Any) -> Any:
    """View `array` as consecutive tiles; `width` must be a constant."""
    if not isinstance(width, types.IntegerLiteral):
        return None
    if array.dtype != types.float32 or array.layout != "C":
        return None

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return _TilesType(width.literal_value)(array, width), build


@intrinsic
def after(typing: Any, view: Any, count: Any) -> Any:
    """The same view without its first `count` tiles."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _address(builder, args[0], args[1], view.width)

    return view(view, types.intp), build


@intrinsic
def skip(typing: Any, view: Any, count: Any) -> Any:
    """The same view without its first `count` floats."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _address(builder, args[0], args[1], 1)

    return view(view, types.intp), build


@intrinsic
def as_matrix(typing: Any, array: Any, first: Any, n_lines: Any, length: Any) -> Any:
    """View a C-contiguous array, from its cell `first` on, as [n_lines, length]."""
    result = array.copy(ndim=2)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _reshaped(context, builder, array, result, args[0], args[1], args[2:])

    return (result(array, types.intp, types.intp, types.intp), build) if array.is_c_contig else None


@intrinsic
def as_flat(typing: Any, array: Any) -> Any:
    """View a C-contiguous array as one line. Numba's `reshape` costs a call at run time."""
    result = array.copy(ndim=1)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        size = context.make_array(array)(context, builder, args[0]).nitems
        return _reshaped(context, builder, array, result, args[0], size.type(0), [size])

    return (result(array), build) if array.is_c_contig else None


@intrinsic
def transpose_square(
    typing: Any, source: Any, source_stride: Any, target: Any, target_stride: Any
) -> Any:
    """Copy a square of tiles with rows and columns swapped. The strides count floats."""
    width, half = source.width, source.width // 2

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def line(start: Any, stride: Any, number: int) -> Any:
            first = _address(builder, start, stride, number)
            return _tile_pointer(builder, first, stride.type(0), width)

        def interleaved(left: Any, right: Any, first: int) -> Any:
            lanes = [first + lane // 2 + lane % 2 * width for lane in range(width)]
            return builder.shuffle_vector(left, right, ir.VectorType(_INDEX, width)(lanes))

        lines = [builder.load(line(args[0], args[1], number), align=4) for number in range(width)]
        for _ in range(width.bit_length() - 1):
            pairs = zip(lines[:half], lines[half:], strict=True)
            lines = [interleaved(*pair, first) for pair in pairs for first in (0, half)]
        for number, values in enumerate(lines):
            builder.store(values, line(args[2], args[3], number), align=4)
        return context.get_dummy_value()

    return types.void(source, types.intp, target, types.intp), build


@intrinsic
def width_of(typing: Any, view: Any) -> Any:
    return types.intp(view), lambda context, *_: context.get_constant(types.intp, view.width)


@intrinsic
def splat(typing: Any, view: Any, value: Any) -> Any:
    """`value` in every lane, as wide as `view`, which is a vector or has them as tiles."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _widen(context, builder, args[1], value, view.width)

    return _LanesType(view.width)(view, value), build


@intrinsic
def dot(typing: Any, left: Any, right: Any) -> Any:
    """The sum over lanes of `left * right`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = ("reassoc", "contract", "nsz")
        product = builder.fmul(*args, flags=flags)
        name = f"llvm.vector.reduce.fadd.v{left.width}f32"
        function = _declare(builder, name, _FLOAT, [_FLOAT, product.type])
        return builder.call(function, [_FLOAT(-0.0), product], fastmath=flags)

    return types.float32(left, right), build


@intrinsic
def partial_dot(typing: Any, view: Any, left: Any, right: Any) -> Any:
    """`left * right`, summed down to the width of `view`. `tile_sums` finishes many at once."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total, kind = None, ir.VectorType(_INDEX, view.width)
        for first in range(0, left.width, view.width):
            lanes = kind(list(range(first, first + view.width)))
            pair = [builder.shuffle_vector(each, each, lanes) for each in args[1:]]
            total = _llvm("fmuladd")(builder, *pair, total) if first else builder.fmul(*pair)
        return total

    return _LanesType(view.width)(view, left, right), build


@intrinsic
def tile_sums(typing: Any, view: Any) -> Any:
    """Lane `i` is the sum of tile `i`. That takes a third of the work of summing each alone."""
    width = view.width
    evens, odds = (ir.VectorType(_INDEX, width)(list(range(i, 2 * width, 2))) for i in (0, 1))

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        places = (_tile_pointer(builder, args[0], _INDEX(i), width) for i in range(width))
        sums = [builder.load(place, align=4) for place in places]
        while len(sums) > 1:
            sums = [
                builder.fadd(*(builder.shuffle_vector(*pair, half) for half in (evens, odds)))
                for pair in zip(sums[::2], sums[1::2], strict=True)
            ]
        return sums[0]

    return _LanesType(width)(view), build


@intrinsic
def any_set(typing: Any, lanes: Any) -> Any:
    """Whether any lane has a bit set, so differs from +0."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], ir.VectorType(_INDEX, lanes.width))
        name = f"llvm.vector.reduce.or.v{lanes.width}i32"
        merged = builder.call(_declare(builder, name, _INDEX, [bits.type]), [bits])
        return builder.icmp_unsigned("!=", merged, _INDEX(0))

    return types.boolean(lanes), build


@intrinsic
def set_lanes(typing: Any, lanes: Any) -> Any:
    """A bit for each of up to 32 lanes that is not zero, the first lowest."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        are_set = builder.fcmp_unordered("!=", args[0], args[0].type(None))
        return builder.zext(builder.bitcast(are_set, ir.IntType(lanes.width)), ir.IntType(64))

    return types.int64(lanes), build


@intrinsic
def fma(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """`left * right + addend`; numbers are spread over the lanes."""
    return _elementwise(_llvm("fmuladd"), left, right, addend)


@intrinsic
def sqrt(typing: Any, lanes: Any) -> Any:
    return _elementwise(_llvm("sqrt"), lanes)


@intrinsic
def log(typing: Any, lanes: Any) -> Any:
    """The C library's, a lane at a time, so it is far slower than `exp`."""
    return _elementwise(_llvm("log"), lanes)


@intrinsic
def quick_log(typing: Any, lanes: Any) -> Any:
    """To a few units in the last place, of positive finite numbers that are not denormal."""

    def emit(builder: Any, x: Any) -> Any:
        whole = ir.VectorType(_INDEX, lanes.width)

        def each(value: float, kind: Any = x.type) -> Any:
            return kind([value] * lanes.width)

        bits, multiply_add = builder.bitcast(x, whole), _llvm("fmuladd")
        twos = builder.ashr(builder.sub(bits, each(_BITS_OF_ROOT_HALF, whole)), each(23, whole))
        near_one = builder.bitcast(builder.sub(bits, builder.shl(twos, each(23, whole))), x.type)
        ratio = builder.fdiv(builder.fsub(near_one, each(1)), builder.fadd(near_one, each(1)))
        square, series = builder.fmul(ratio, ratio), each(2 / 9)
        for power in (7, 5, 3, 1):  # of the inverse hyperbolic tangent
            series = multiply_add(builder, series, square, each(2 / power))
        of_twos = builder.fmul(builder.sitofp(twos, x.type), each(math.log(2)))
        return multiply_add(builder, series, ratio, of_twos)

    return _elementwise(emit, lanes)


@intrinsic
def exp(typing: Any, lanes: Any) -> Any:
    """To a few units in the last place. It levels off beyond ±40, far from any denormal."""

    def emit(builder: Any, x: Any) -> Any:
        def each(value: float) -> Any:
            return x.type([value] * lanes.width)

        multiply_add, whole = _llvm("fmuladd"), ir.VectorType(_INDEX, lanes.width)
        x = _clip(builder, x, each(-40), each(40))
        twos = _llvm("rint")(builder, builder.fmul(x, each(1 / math.log(2))))
        rest = multiply_add(builder, twos, each(-math.log(2)), x)
        series = each(1 / math.factorial(6))
        for power in range(5, -1, -1):
            series = multiply_add(builder, series, rest, each(1 / math.factorial(power)))
        exponent = builder.add(builder.fptosi(twos, whole), whole([127] * lanes.width))
        scale = builder.bitcast(builder.shl(exponent, whole([23] * lanes.width)), x.type)
        return builder.fmul(series, scale)

    return _elementwise(emit, lanes)


@intrinsic
def clip(typing: Any, lanes: Any, low: Any, high: Any) -> Any:
    """Clip to a range; NaN stays NaN."""
    return _elementwise(_clip, lanes, low, high)


@intrinsic
def at_least(typing: Any, lanes: Any, bound: Any) -> Any:
    """1 in the lanes that are at least `bound`, and 0 in the others."""

    def emit(builder: Any, value: Any, bound: Any) -> Any:
        ones, zeros = value.type([1.0] * lanes.width), value.type(None)
        return builder.select(builder.fcmp_ordered(">=", value, bound), ones, zeros)

    return _elementwise(emit, lanes, bound)


@intrinsic
def lowest_bit(typing: Any, number: Any) -> Any:
    """The position of the lowest set bit of a whole number that is not zero."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.intp(types.intp), build


@intrinsic
def take_flags(typing: Any, flags: Any, first: Any) -> Any:
    """Clear 64 bytes from `first`, and return a bit for each that was set, the first lowest."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), 64)
        start = builder.gep(context.make_array(flags)(context, builder, args[0]).data, [args[1]])
        pointer = builder.bitcast(start, vector.as_pointer())
        are_set = builder.icmp_unsigned("!=", builder.load(pointer, align=1), vector(None))
        builder.store(vector(None), pointer, align=1)
        return builder.bitcast(are_set, ir.IntType(64))

    return types.int64(flags, types.intp), build


@intrinsic
def _load(typing: Any, view: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_tile_pointer(builder, args[0], args[1], view.width), align=4)

    return _LanesType(view.width)(view, types.intp), build


@intrinsic
def _store(typing: Any, view: Any, index: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _tile_pointer(builder, args[0], args[1], view.width), align=4)
        return context.get_dummy_value()

    return types.void(view, types.intp, _LanesType(view.width)), build


@overload(operator.getitem, jit_options=_INLINED, strict=False)
def _getitem(view: Any, index: Any) -> Any:
    return (lambda view, index: _load(view, index)) if isinstance(view, _TilesType) else None


@overload(operator.setitem, jit_options=_INLINED, strict=False)
def _setitem(view: Any, index: Any, lanes: Any) -> Any:
    if isinstance(view, _TilesType):
        return lambda view, index, lanes: _store(view, index, lanes)
    return None


def _define_operators(instruction: str, *operators: Callable[..., Any]) -> None:
    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        return _elementwise(lambda builder, a, b: getattr(builder, instruction)(a, b), left, right)

    def choose(left: Any, right: Any) -> Any:
        if isinstance(left, _LanesType) or isinstance(right, _LanesType):
            return lambda left, right: apply(left, right)
        return None

    for symbol in operators:
        overload(symbol, jit_options=_INLINED, strict=False)(choose)


_define_operators("fadd", operator.add, operator.iadd)
_define_operators("fsub", operator.sub, operator.isub)
_define_operators("fmul", operator.mul, operator.imul)
_define_operators("fdiv", operator.truediv)


def _elementwise(emit: Callable[..., Any], *operands: Any) -> Any:
    result = next(operand for operand in operands if isinstance(operand, _LanesType))

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, operands, strict=True)
        return emit(builder, *(_widen(context, builder, *pair, result.width) for pair in pairs))

    return result(*operands), build


def _widen(context: Any, builder: Any, value: Any, kind: Any, width: int) -> Any:
    if isinstance(kind, _LanesType):
        return value
    empty = ir.VectorType(_FLOAT, width)(ir.Undefined)
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(empty, number, _INDEX(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_INDEX, width)(None))


def _clip(builder: Any, value: Any, low: Any, high: Any) -> Any:
    value = builder.select(builder.fcmp_ordered(">", low, value), low, value)
    return builder.select(builder.fcmp_ordered("<", high, value), high, value)


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *values: Any) -> Any:
        vector = values[0].type
        full_name = f"llvm.{name}.v{vector.count}f32"
        return builder.call(_declare(builder, full_name, vector, [vector] * len(values)), values)

    return emit


def _declare(builder: Any, name: str, result: Any, arguments: list[Any]) -> Any:
    return cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, arguments), name)


def _address(builder: Any, pointer: Any, index: Any, width: int) -> Any:
    return builder.gep(pointer, [builder.mul(index, index.type(width))])


def _reshaped(
    context: Any, builder: Any, kind: Any, new_kind: Any, array: Any, first: Any, shape: Any
) -> Any:
    old, new = context.make_array(kind)(context, builder, array), context.make_array(new_kind)
    view, strides = new(context, builder), [old.itemsize]
    for size in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], size))
    data = builder.gep(old.data, [first])
    populate_array(view, data, list(shape), strides, old.itemsize, meminfo=None)
    return view._getvalue()  # noqa: SLF001 (Numba has no public name for it)


def _tile_pointer(builder: Any, pointer: Any, index: Any, width: int) -> Any:
    vector = ir.VectorType(_FLOAT, width)
    return builder.bitcast(_address(builder, pointer, index, width), vector.as_pointer())
