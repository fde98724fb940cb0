"""Vector arithmetic for kernels: a `Lanes` value is a few doubles that the processor works on at once.

Numba vectorises long, simple loops only, and takes long to compile them. Lanes are LLVM's own vectors, which
it maps to the registers of any processor. They take + - * / < > & and abs, with one another and with numbers.
Keep widths to powers of two: LLVM takes other vectors apart between loop iterations.
"""

import ctypes
import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias, cast

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from nearfit.data.arrays import Floats

Lanes: TypeAlias = Any  # exists in compiled code only

NATIVE = 8 if binding.get_host_cpu_features().get("avx512f") else 4  # the width of one register

_DOUBLE, _INDEX = ir.DoubleType(), ir.IntType(32)


def aligned_empty(*shape: int) -> Floats:
    """An array that starts on a cache line. Lanes that straddle two lines take twice as long to load or store."""
    size = math.prod(shape)
    room = np.empty(size + 7)
    first = -ctypes.addressof(ctypes.c_char.from_buffer(room.data)) // 8 % 8
    return room[first : first + size].reshape(shape)


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, width: int, element: Any = _DOUBLE) -> None:
        self.width, self.vector = width, ir.VectorType(element, width)
        super().__init__(f"Lanes({width}, {element})")


register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def _instruction(define: Callable[..., Any]) -> Callable[..., Any]:
    """`define` takes the types of the arguments, and returns the signature and the code generator."""
    return cast(Callable[..., Any], intrinsic(prefer_literal=True)(define))


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INDEX, len(order)), order))


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, width: int) -> Any:
    if isinstance(kind, _LanesType):
        return value
    number = context.cast(builder, value, kind, types.float64)
    single = builder.insert_element(ir.VectorType(_DOUBLE, 1)(ir.Undefined), number, _INDEX(0))
    return _shuffle(builder, single, single, [0] * width)


def _define_operator(function: Any, emit: Callable[..., Any], element: Any = _DOUBLE) -> None:
    def result(left: Any, right: Any) -> Any:
        widths = {kind.width for kind in (left, right) if isinstance(kind, _LanesType)}
        return _LanesType(widths.pop(), element) if len(widths) == 1 else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        width = signature.return_type.width
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_broadcast(context, builder, value, kind, width) for value, kind in pairs))

    type_callable(function)(lambda _: result)
    for kinds in (_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType):
        lower_builtin(function, *kinds)(lower)


for _name, _code in ("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv"):
    for _prefix in "", "i":
        _define_operator(getattr(operator, _prefix + _name), getattr(ir.IRBuilder, _code))
_define_operator(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), ir.IntType(1))
_define_operator(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), ir.IntType(1))
_define_operator(operator.and_, ir.IRBuilder.and_, ir.IntType(1))


def _call(builder: Any, name: str, result: Any, arguments: Any) -> Any:
    shape = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), arguments)


def _lower_abs(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return _call(builder, f"llvm.fabs.v{signature.return_type.width}f64", values[0].type, values)


type_callable(abs)(lambda _: lambda kind: kind if isinstance(kind, _LanesType) else None)
lower_builtin(abs, _LanesType)(_lower_abs)
type_callable(operator.getitem)(lambda _: lambda kind, lane: types.float64 if isinstance(kind, _LanesType) else None)
lower_builtin(operator.getitem, _LanesType, types.Integer)(
    lambda _, builder, __, values: builder.extract_element(*values)
)


def _address(context: Any, builder: Any, kinds: Any, values: Any, lanes: Any) -> Any:
    array = context.make_array(kinds[0])(context, builder, values[0])
    index = cgutils.unpack_tuple(builder, values[1]) if isinstance(kinds[1], types.BaseTuple) else [values[1]]
    pointer = cgutils.get_item_pointer(context, builder, kinds[0], array, index)
    return builder.bitcast(pointer, lanes.vector.as_pointer())


@_instruction
def load(_: Any, array: Any, index: Any, width: Any) -> Any:
    """The `width` doubles that start at `array[index]`."""
    lanes = _LanesType(width.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature.args, values, lanes), align=8)

    return lanes(array, index, width), emit


@_instruction
def load_first(_: Any, array: Any, index: Any, width: Any, count: Any) -> Any:
    """As `load`, but only `count` doubles are read, and the other lanes are 0. Safe at the end of an array."""
    lanes = _LanesType(width.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        limit = _broadcast(context, builder, values[3], count, lanes.width)
        mask = builder.fcmp_ordered("<", lanes.vector([float(lane) for lane in range(lanes.width)]), limit)
        arguments = [_address(context, builder, signature.args, values, lanes), _INDEX(8), mask, lanes.vector(None)]
        return _call(builder, f"llvm.masked.load.v{lanes.width}f64.p0", lanes.vector, arguments)

    return lanes(array, index, width, count), emit


@_instruction
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write the lanes to the doubles that start at `array[index]`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature.args, values, lanes), align=8)

    return types.void(array, index, lanes), emit


@_instruction
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to fetch the cache line of `array[index]`, which need not exist."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature.args, values, _LanesType(1))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, _INDEX(0), _INDEX(2), _INDEX(1)])

    return types.void(array, index), emit


@_instruction
def splat(_: Any, number: Any, width: Any) -> Any:
    """One number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _broadcast(context, builder, values[0], number, width.literal_value)

    return _LanesType(width.literal_value)(number, width), emit


@_instruction
def join(_: Any, first: Any, second: Any) -> Any:
    """Two numbers, or two equally wide lanes, side by side."""
    width = getattr(first, "width", 1)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right = (_broadcast(context, builder, values[i], signature.args[i], width) for i in (0, 1))
        return _shuffle(builder, left, right, list(range(2 * width)))

    return _LanesType(2 * width)(first, second), emit


@_instruction
def where(_: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """As `numpy.where`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sides = (_broadcast(context, builder, values[i], signature.args[i], condition.width) for i in (1, 2))
        return builder.select(values[0], *sides)

    return _LanesType(condition.width)(condition, chosen, otherwise), emit


@_instruction
def total(_: Any, lanes: Any) -> Any:
    """The sum over the lanes, by halves."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, half = values[0], lanes.width // 2
        while half:
            parts = (_shuffle(builder, vector, vector, list(range(at, at + half))) for at in (0, half))
            vector, half = builder.fadd(*parts), half // 2
        return builder.extract_element(vector, _INDEX(0))

    return types.float64(lanes), emit


@_instruction
def totals(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The `total` of each of four values of four lanes, side by side."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def folded(first: Any, second: Any, *halves: list[int]) -> Any:
            return builder.fadd(*(_shuffle(builder, first, second, half) for half in halves))

        even, odd = (folded(values[i], values[i + 2], [0, 1, 4, 5], [2, 3, 6, 7]) for i in (0, 1))
        return folded(even, odd, [0, 4, 2, 6], [1, 5, 3, 7])

    return a(a, b, c, d), emit


@_instruction
def bits(_: Any, condition: Any) -> Any:
    """An integer whose bit k says whether a comparison holds in lane k."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(condition.width)), ir.IntType(64))

    return types.int64(condition), emit


@_instruction
def sqrt(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, f"llvm.sqrt.v{lanes.width}f64", lanes.vector, values)

    return lanes(lanes), emit


@_instruction
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, rounded once."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, f"llvm.fma.v{a.width}f64", a.vector, values)

    return a(a, b, c), emit


@_instruction
def registers(_: Any, count: Any, width: Any) -> Any:
    """`count` zeroed lanes on the stack, to be indexed like a list. LLVM keeps in registers what fits."""
    lanes = _LanesType(width.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        shape = ir.ArrayType(lanes.vector, count.literal_value)
        slots = cgutils.alloca_once_value(builder, shape(None))
        return builder.bitcast(slots, lanes.vector.as_pointer())

    return types.CPointer(lanes)(count, width), emit


@_instruction
def in_memory(_: Any, room: Any, like: Any) -> Any:
    """An aligned array, to be indexed by lanes as the `registers` in `like` are."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(context.make_array(room)(context, builder, values[0]).data, values[1].type)

    return like(room, like), emit


@_instruction
def keep_loops_rolled(_: Any) -> Any:
    """Ask LLVM not to unroll this kernel's loops. Short loops over lanes gain nothing, and compile slowly."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.function.attributes.add("optsize")

    return types.void(), emit


@_instruction
def exp(_: Any, lanes: Any) -> Any:
    """eˣ for |x| < 700, to an ulp or two: 2ᵏ times a Taylor series in x - k·log 2."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def each(number: float) -> Any:
            return lanes.vector([number] * lanes.width)

        whole = ir.VectorType(ir.IntType(64), lanes.width)
        rounder = each(1.5 * 2**52 + 1023)  # adding it leaves k + 1023, the exponent of 2ᵏ, in the low bits
        shifted = builder.fadd(builder.fmul(values[0], each(1.4426950408889634)), rounder)
        k, rest = builder.fsub(shifted, rounder), values[0]
        for part_of_log_2 in 0.6931471803691238, 1.9082149292705877e-10:
            rest = builder.fsub(rest, builder.fmul(k, each(part_of_log_2)))
        terms = [each(1 / math.factorial(order)) for order in range(14)]
        while len(terms) > 1:  # Estrin's scheme, whose steps do not wait for one another as Horner's do
            pairs = [builder.fadd(a, builder.fmul(b, rest)) for a, b in zip(terms[::2], terms[1::2], strict=False)]
            terms, rest = pairs + terms[2 * len(pairs) :], builder.fmul(rest, rest)
        power = builder.shl(builder.bitcast(shifted, whole), whole([52] * lanes.width))
        return builder.fmul(terms[0], builder.bitcast(power, lanes.vector))

    return lanes(lanes), emit
