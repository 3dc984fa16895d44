"""Short vectors that a kernel treats as single numbers: 4 or 8 float64, or 16 uint32.

The number of lanes in a sum is fixed, so it needs no `fastmath` and has the same bits on every CPU.
LLVM maps most operations to whatever instructions there are, and `forms.py` has the rest.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from mcdist.kernels import forms
from mcdist.kernels.forms import I32, I64

FLOAT_LANES, WORD_LANES = 8, 16


def aligned(size: int, dtype: Any = np.float64) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    padded = np.zeros(size + 64, dtype)
    skip = -padded.ctypes.data % 64 // padded.itemsize
    return padded[skip : skip + size]


class Scratch:
    """Named buffers that a worker reuses. They start as zeros, and grow on demand."""

    def __init__(self) -> None:
        self._buffers: dict[str, np.ndarray] = {}
        self.room = 0  # the most steps that a block has needed

    def __call__(self, name: str, size: int, dtype: Any = np.float64) -> np.ndarray:
        buffer = self._buffers.get(name)
        if buffer is None or len(buffer) < size:
            # Staggered, because arrays at the same offset in their pages stall each other's loads.
            stagger = 80 * (len(self._buffers) % 12)
            buffer = self._buffers[name] = aligned(size + size // 8 + stagger, dtype)[stagger:]
        return buffer[:size]


class Lanes(types.Type):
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


def _load(builder: Any, data: Any, start: Any, vector: ir.VectorType) -> Any:
    return builder.load(builder.bitcast(builder.gep(data, [start]), vector.as_pointer()), align=4)


def _store(builder: Any, data: Any, start: Any, lanes: Any) -> None:
    builder.store(lanes, builder.bitcast(builder.gep(data, [start]), lanes.type.as_pointer()), align=4)


def _scalars(builder: Any, vector: Any) -> list[Any]:
    return [builder.extract_element(vector, I32(index)) for index in range(vector.type.count)]


@operation(lambda array, start: _kind(array.dtype)(array, types.intp))
def load(builder: Any, data: Any, start: Any) -> Any:
    return _load(builder, data, start, _vector_of(data.type.pointee))


@operation(lambda array, start, lanes: types.none(array, types.intp, lanes))
def store(builder: Any, data: Any, start: Any, lanes: Any) -> None:
    _store(builder, data, start, lanes)


@operation(lambda array, start, words, flags: types.none(array, types.intp, words, flags))
def store_compressed(builder: Any, data: Any, start: Any, words: Any, flags: Any) -> None:
    """Store the flagged words side by side. Junk may follow them, up to a whole vector."""
    forms.store_compressed(builder, builder.gep(data, [start]), words, flags)


@operation(lambda array, index: types.none(array, types.intp))
def prefetch(builder: Any, data: Any, index: Any) -> None:
    """Begin to bring array[index] into the cache, to be written."""
    address = builder.bitcast(builder.gep(data, [index]), ir.PointerType())
    forms.call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(1), I32(3), I32(1))


@operation(lambda value: _kind(value)(_kind(value).scalar))
def spread(builder: Any, value: Any) -> Any:
    """One number in every lane."""
    return forms.spread(builder, value, _vector_of(value.type).count)


@operation(lambda values: (_QUAD if len(values) == 4 else _FLOATS)(types.UniTuple(types.float64, len(values))))
def join(builder: Any, values: Any) -> Any:
    """A vector of these 4 or 8 floats."""
    return forms.from_scalars(builder, cgutils.unpack_tuple(builder, values))


@operation(lambda array, start: _QUAD(array, types.intp))
def load_four(builder: Any, data: Any, start: Any) -> Any:
    return _load(builder, data, start, _QUAD.vector)


@operation(lambda a, b, c, d: types.UniTuple(_QUAD, 4)(a, b, c, d))
def transposed(builder: Any, *rows: Any) -> Any:
    """The columns of four rows of four floats."""
    return cgutils.pack_array(builder, forms.transposed(builder, *rows))


@operation(lambda: types.intp())
def register_lanes(builder: Any) -> Any:
    """4 or 8: how many of a vector's floats to take at a time, where many vectors must stay in registers."""
    return I64(_register().vector.count)


@operation(lambda array, start: _register()(array, types.intp))
def load_register(builder: Any, data: Any, start: Any) -> Any:
    return _load(builder, data, start, _register().vector)


@operation(lambda value: _register()(types.float64))
def spread_register(builder: Any, value: Any) -> Any:
    return forms.spread(builder, value, _register().vector.count)


@operation(lambda: WORDS())
def lane_numbers(builder: Any) -> Any:
    return WORDS.vector(list(range(WORD_LANES)))


@operation(lambda array, start: types.UniTuple(WORDS, 2)(array, types.intp))
def load_halves(builder: Any, data: Any, start: Any) -> Any:
    """The even and the odd words of twice as many."""
    words = _load(builder, data, start, ir.VectorType(I32, 2 * WORD_LANES))
    halves = [forms.shuffle(builder, words, words, range(half, 2 * WORD_LANES, 2)) for half in (0, 1)]
    return cgutils.pack_array(builder, halves)


@operation(lambda array, start, even, odd: types.none(array, types.intp, even, odd))
def store_halves(builder: Any, data: Any, start: Any, even: Any, odd: Any) -> None:
    """The reverse of load_halves."""
    order = [lane + half * WORD_LANES for lane in range(WORD_LANES) for half in (0, 1)]
    _store(builder, data, start, forms.shuffle(builder, even, odd, order))


@operation(lambda array, index, start: _kind(array.dtype)(array, index, types.intp))
def pick(builder: Any, data: Any, index: Any, start: Any) -> Any:
    """array[index[start:]]."""
    lanes = _vector_of(data.type.pointee).count
    return forms.from_scalars(builder, forms.look_up(builder, data, builder.gep(index, [start]), lanes))


@operation(lambda array, index, start: types.UniTuple(_kind(array.dtype), 2)(array, index, types.intp))
def pick_pairs(builder: Any, data: Any, index: Any, start: Any) -> Any:
    """Both columns of array[index[start:]]. A uint64 counts as a row of two words, the low one first."""
    columns = forms.look_up_pairs(builder, data, builder.gep(index, [start]), _vector_of(data.type.pointee))
    return cgutils.pack_array(builder, columns)


@operation(lambda flags, yes, no: yes(flags, yes, no))
def where(builder: Any, flags: Any, yes: Any, no: Any) -> Any:
    return builder.select(flags, yes, no)


@operation(lambda flags: types.intp(flags))
def count(builder: Any, flags: Any) -> Any:
    return forms.count(builder, flags)


@operation(lambda flags: types.boolean(flags))
def seldom(builder: Any, flags: Any) -> Any:
    """Whether a condition holds, or holds in any lane. It is rare, so the code for it is moved out of the way."""
    if isinstance(flags.type, ir.VectorType):
        mask = builder.bitcast(flags, ir.IntType(WORD_LANES))
        flags = builder.icmp_unsigned("!=", mask, mask.type(0))
    return forms.call(builder, "llvm.expect.i1", flags.type, flags, flags.type(False))


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@operation(lambda addresses, rows, count: types.int64(addresses, rows, types.int64))
def call_rows(builder: Any, addresses: Any, rows: Any, count: Any) -> Any:
    """Call the machine code at addresses[0] on (rows, count, addresses[1:])."""
    kind = ir.FunctionType(I64, [rows.type, I64, addresses.type])
    function = builder.inttoptr(builder.load(addresses), kind.as_pointer())
    return builder.call(function, [rows, count, builder.gep(addresses, [I64(1)])])


def _across_lanes(combine: Any) -> Any:
    def emit(builder: Any, lanes: Any) -> Any:
        values = _scalars(builder, lanes)
        while len(values) > 1:
            values = [combine(builder, *values[i : i + 2]) for i in range(0, len(values), 2)]
        return values[0]

    return operation(lambda lanes: types.float64(lanes))(emit)


larger = operation(lambda left, right: left(left, right))(_larger)
total = _across_lanes(ir.IRBuilder.fadd)
largest = _across_lanes(_larger)


def _define(symbol: Any, result: Lanes | None, emit: dict[Lanes, Any]) -> None:
    def typer(left: Any, right: Any) -> Any:
        return (result or left) if left == right and left in emit else None

    type_callable(symbol)(lambda _: typer)
    for kind, instruction in emit.items():
        lower_builtin(symbol, kind, kind)(lambda _c, b, _s, args, f=instruction: f(b, *args))


def _compare(symbol: str) -> Any:
    return lambda builder, left, right: builder.icmp_unsigned(symbol, left, right)


_B = ir.IRBuilder
_define(operator.add, None, {_FLOATS: _B.fadd, _QUAD: _B.fadd, WORDS: _B.add})
_define(operator.sub, None, {_FLOATS: _B.fsub, _QUAD: _B.fsub})
_define(operator.mul, None, {_FLOATS: _B.fmul, _QUAD: _B.fmul})
_define(operator.xor, None, {WORDS: _B.xor})
_define(operator.and_, None, {WORDS: _B.and_, _FLAGS: _B.and_})
_define(operator.rshift, None, {WORDS: _B.lshr})
_define(operator.lt, _FLAGS, {WORDS: _compare("<")})
_define(operator.eq, _FLAGS, {WORDS: _compare("==")})
_define(operator.ne, _FLAGS, {WORDS: _compare("!=")})
