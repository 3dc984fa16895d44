"""Short vectors that a kernel treats as single numbers: 4 or 8 float64, or 16 uint32.

The number of lanes in a sum is fixed, so it needs no `fastmath` and has the same bits on every CPU.
LLVM maps most operations to whatever instructions there are, and `forms.py` has the rest.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from mcdist.kernels import forms
from mcdist.kernels.forms import I32, I64

FLOAT_LANES, WORD_LANES = 8, 16


class Lanes(types.Type):
    """Numba's type for a vector."""

    def __init__(self, scalar: Any, element: ir.Type, count: int) -> None:
        self.scalar, self.vector = scalar, ir.VectorType(element, count)
        super().__init__(name=f"Lanes({scalar}, {count})")


register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))
_FLOATS = Lanes(types.float64, ir.DoubleType(), FLOAT_LANES)
_QUAD = Lanes(types.float64, ir.DoubleType(), 4)
WORDS = Lanes(types.uint32, I32, WORD_LANES)
_FLAGS = Lanes(types.boolean, ir.IntType(1), WORD_LANES)


def _kind(scalar: Any) -> Lanes:
    return _FLOATS if scalar == types.float64 else WORDS


def _register() -> Lanes:
    """The floats that fill one of the CPU's registers."""
    return _FLOATS if forms.register_floats() == FLOAT_LANES else _QUAD


def operation(typer: Callable[..., Any]) -> Callable[[Any], Any]:
    """An intrinsic, from a rule for its signature and a function (builder, *values) for its code."""

    def define(emit: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            plain = [
                context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
                for kind, value in zip(signature.args, values, strict=True)
            ]
            return emit(builder, *plain)

        def name(*_: Any) -> None:
            raise TypeError("lanes exist only inside kernels")

        type_callable(name)(lambda _: typer)
        lower_builtin(name, types.VarArg(types.Any))(generate)
        return name

    return define


def _vector_of(element: ir.Type) -> ir.VectorType:
    return (_FLOATS if element == ir.DoubleType() else WORDS).vector


def _load(builder: IRBuilder, data: Value, start: Value, vector: ir.VectorType) -> Value:
    return builder.load(builder.bitcast(builder.gep(data, [start]), vector.as_pointer()), align=4)


def _store(builder: IRBuilder, data: Value, start: Value, lanes: Value) -> None:
    builder.store(lanes, builder.bitcast(builder.gep(data, [start]), lanes.type.as_pointer()), align=4)


def _scalars(builder: IRBuilder, vector: Value) -> list[Value]:
    return [builder.extract_element(vector, I32(index)) for index in range(vector.type.count)]


@operation(lambda array, start: _kind(array.dtype)(array, types.intp))
def load(builder: IRBuilder, data: Value, start: Value) -> Value:
    return _load(builder, data, start, _vector_of(data.type.pointee))


@operation(lambda array, start, lanes: types.none(array, types.intp, lanes))
def store(builder: IRBuilder, data: Value, start: Value, lanes: Value) -> None:
    _store(builder, data, start, lanes)


@operation(lambda array, start, words, flags: types.none(array, types.intp, words, flags))
def store_compressed(builder: IRBuilder, data: Value, start: Value, words: Value, flags: Value) -> None:
    """Store the flagged words side by side. Junk may follow them, up to a whole vector."""
    forms.store_compressed(builder, builder.gep(data, [start]), words, flags)


@operation(lambda array, index: types.none(array, types.intp))
def prefetch(builder: IRBuilder, data: Value, index: Value) -> None:
    """Begin to bring array[index] into the cache, to be written."""
    address = builder.bitcast(builder.gep(data, [index]), ir.PointerType())
    forms.call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(1), I32(3), I32(1))


@operation(lambda value: _kind(value)(_kind(value).scalar))
def spread(builder: IRBuilder, value: Value) -> Value:
    """One number in every lane."""
    return forms.spread(builder, value, _vector_of(value.type).count)


@operation(lambda values: (_QUAD if len(values) == 4 else _FLOATS)(types.UniTuple(types.float64, len(values))))
def join(builder: IRBuilder, values: Value) -> Value:
    """A vector of these 4 or 8 floats."""
    return forms.from_scalars(builder, cgutils.unpack_tuple(builder, values))


@operation(lambda array, start: _QUAD(array, types.intp))
def load_four(builder: IRBuilder, data: Value, start: Value) -> Value:
    return _load(builder, data, start, _QUAD.vector)


@operation(lambda a, b, c, d: types.UniTuple(_QUAD, 4)(a, b, c, d))
def transposed(builder: IRBuilder, *rows: Value) -> Value:
    """The columns of four rows of four floats."""
    return cgutils.pack_array(builder, forms.transposed(builder, *rows))


@operation(lambda: types.intp())
def register_lanes(builder: IRBuilder) -> Value:
    """4 or 8: how many of a vector's floats to take at a time, where many vectors must stay in registers."""
    return I64(_register().vector.count)


@operation(lambda array, start: _register()(array, types.intp))
def load_register(builder: IRBuilder, data: Value, start: Value) -> Value:
    return _load(builder, data, start, _register().vector)


@operation(lambda value: _register()(types.float64))
def spread_register(builder: IRBuilder, value: Value) -> Value:
    return forms.spread(builder, value, _register().vector.count)


@operation(lambda: WORDS())
def lane_numbers(builder: IRBuilder) -> Value:
    return WORDS.vector(list(range(WORD_LANES)))


@operation(lambda array, start: types.UniTuple(WORDS, 2)(array, types.intp))
def load_halves(builder: IRBuilder, data: Value, start: Value) -> Value:
    """The even and the odd words of twice as many."""
    words = _load(builder, data, start, ir.VectorType(I32, 2 * WORD_LANES))
    halves = [forms.shuffle(builder, words, words, range(half, 2 * WORD_LANES, 2)) for half in (0, 1)]
    return cgutils.pack_array(builder, halves)


@operation(lambda array, start, even, odd: types.none(array, types.intp, even, odd))
def store_halves(builder: IRBuilder, data: Value, start: Value, even: Value, odd: Value) -> None:
    """The reverse of load_halves."""
    order = [lane + half * WORD_LANES for lane in range(WORD_LANES) for half in (0, 1)]
    _store(builder, data, start, forms.shuffle(builder, even, odd, order))


@operation(lambda array, index, start: _kind(array.dtype)(array, index, types.intp))
def pick(builder: IRBuilder, data: Value, index: Value, start: Value) -> Value:
    """array[index[start:]]."""
    lanes = _vector_of(data.type.pointee).count
    return forms.from_scalars(builder, forms.look_up(builder, data, builder.gep(index, [start]), lanes))


@operation(lambda array, index, start: types.UniTuple(_kind(array.dtype), 2)(array, index, types.intp))
def pick_pairs(builder: IRBuilder, data: Value, index: Value, start: Value) -> Value:
    """Both columns of array[index[start:]]. A uint64 counts as a row of two words, the low one first."""
    columns = forms.look_up_pairs(builder, data, builder.gep(index, [start]), _vector_of(data.type.pointee))
    return cgutils.pack_array(builder, columns)


@operation(lambda flags, yes, no: yes(flags, yes, no))
def where(builder: IRBuilder, flags: Value, yes: Value, no: Value) -> Value:
    return builder.select(flags, yes, no)


@operation(lambda flags: types.intp(flags))
def count(builder: IRBuilder, flags: Value) -> Value:
    return forms.count(builder, flags)


@operation(lambda flags: types.boolean(flags))
def seldom(builder: IRBuilder, flags: Value) -> Value:
    """Whether a condition holds, or holds in any lane. It is rare, so the code for it is moved out of the way."""
    if isinstance(flags.type, ir.VectorType):
        mask = builder.bitcast(flags, ir.IntType(WORD_LANES))
        flags = builder.icmp_unsigned("!=", mask, mask.type(0))
    return forms.call(builder, "llvm.expect.i1", flags.type, flags, flags.type(False))


@operation(lambda addresses, rows, count: types.int64(addresses, rows, types.int64))
def call_rows(builder: IRBuilder, addresses: Value, rows: Value, count: Value) -> Value:
    """Call the machine code at addresses[0] on (rows, count, addresses[1:])."""
    kind = ir.FunctionType(I64, [rows.type, I64, addresses.type])
    function = builder.inttoptr(builder.load(addresses), kind.as_pointer())
    return builder.call(function, [rows, count, builder.gep(addresses, [I64(1)])])


def _larger(builder: IRBuilder, left: Value, right: Value) -> Value:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _across_lanes(combine: Any) -> Any:
    """An operation that combines a vector's floats in pairs, until one is left."""

    def emit(builder: IRBuilder, lanes: Value) -> Value:
        values = _scalars(builder, lanes)
        while len(values) > 1:
            values = [combine(builder, *values[i : i + 2]) for i in range(0, len(values), 2)]
        return values[0]

    return operation(lambda lanes: types.float64(lanes))(emit)


larger = operation(lambda left, right: left(left, right))(_larger)
total = _across_lanes(IRBuilder.fadd)
largest = _across_lanes(_larger)


def _lowering(emit: Callable[..., Value]) -> Callable[..., Value]:
    return lambda context, builder, signature, values: emit(builder, *values)


def _define(symbol: Any, result: Lanes | None, emit: dict[Lanes, Any]) -> None:
    """An operator on two vectors of one kind. Its result is of that kind too, unless `result` names another."""

    def typer(left: Any, right: Any) -> Any:
        return (result or left) if left == right and left in emit else None

    type_callable(symbol)(lambda _: typer)
    for kind, instruction in emit.items():
        lower_builtin(symbol, kind, kind)(_lowering(instruction))


def _compare(symbol: str) -> Any:
    return lambda builder, left, right: builder.icmp_unsigned(symbol, left, right)


_define(operator.add, None, {_FLOATS: IRBuilder.fadd, _QUAD: IRBuilder.fadd, WORDS: IRBuilder.add})
_define(operator.sub, None, {_FLOATS: IRBuilder.fsub, _QUAD: IRBuilder.fsub})
_define(operator.mul, None, {_FLOATS: IRBuilder.fmul, _QUAD: IRBuilder.fmul})
_define(operator.xor, None, {WORDS: IRBuilder.xor})
_define(operator.and_, None, {WORDS: IRBuilder.and_, _FLAGS: IRBuilder.and_})
_define(operator.rshift, None, {WORDS: IRBuilder.lshr})
_define(operator.lt, _FLAGS, {WORDS: _compare("<")})
_define(operator.eq, _FLAGS, {WORDS: _compare("==")})
_define(operator.ne, _FLAGS, {WORDS: _compare("!=")})
