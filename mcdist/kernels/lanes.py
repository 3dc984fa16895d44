"""Short vectors that a kernel treats as single numbers: 8 float64, or 16 uint32.

The number of lanes is fixed, so a sum over lanes needs no `fastmath` and has the same bits on every
CPU. LLVM maps each operation to whatever instructions there are.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from mcdist.kernels import forms

FLOAT_LANES, WORD_LANES = 8, 16
_I32, _I64 = ir.IntType(32), ir.IntType(64)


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
        super().__init__(name=f"Lanes({scalar})")


register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))
_FLOATS = Lanes(types.float64, ir.DoubleType(), FLOAT_LANES)
_WORDS = Lanes(types.uint32, _I32, WORD_LANES)
_PADDED = Lanes(types.uint64, _I64, WORD_LANES)  # a word in each low half; the rest is junk
_FLAGS = Lanes(types.boolean, ir.IntType(1), WORD_LANES)


def _kind(scalar: Any) -> Lanes:
    return _FLOATS if scalar == types.float64 else _WORDS


def _operation(typer: Callable[..., Any]) -> Callable[[Any], Any]:
    """An intrinsic, from a rule for its signature and a function (builder, *values) for its code."""

    def define(emit: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            plain = [
                context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
                for kind, value in zip(signature.args, values, strict=True)
            ]
            return emit(builder, *plain)

        def operation(*_: Any) -> None:
            raise TypeError("lanes exist only inside kernels")

        type_callable(operation)(lambda _: typer)
        lower_builtin(operation, types.VarArg(types.Any))(generate)
        return operation

    return define


def _vector_of(element: ir.Type) -> ir.VectorType:
    return (_FLOATS if element == ir.DoubleType() else _WORDS).vector


def _address(builder: Any, data: Any, start: Any) -> Any:
    return builder.bitcast(builder.gep(data, [start]), _vector_of(data.type.pointee).as_pointer())


def _from_scalars(builder: Any, scalars: list[Any]) -> Any:
    vector = ir.VectorType(scalars[0].type, len(scalars))(None)
    for index, scalar in enumerate(scalars):
        vector = builder.insert_element(vector, scalar, _I32(index))
    return vector


def _order(lanes: Iterable[int]) -> Any:
    return _WORDS.vector(list(lanes))


def _scalars(builder: Any, vector: Any) -> list[Any]:
    return [builder.extract_element(vector, _I32(index)) for index in range(vector.type.count)]


@_operation(lambda array, start: _kind(array.dtype)(array, types.intp))
def load(builder: Any, data: Any, start: Any) -> Any:
    return builder.load(_address(builder, data, start), align=4)


@_operation(lambda array, start, lanes: types.none(array, types.intp, lanes))
def store(builder: Any, data: Any, start: Any, lanes: Any) -> None:
    if isinstance(lanes.type, ir.VectorType):
        builder.store(lanes, _address(builder, data, start), align=4)
    else:  # what `compress` gives
        forms.store_compressed(builder, builder.gep(data, [start]), *cgutils.unpack_tuple(builder, lanes))


@_operation(lambda array, index: types.none(array, types.intp))
def prefetch(builder: Any, data: Any, index: Any) -> None:
    """Begin to bring array[index] into the cache, to be written."""
    address = builder.bitcast(builder.gep(data, [index]), ir.PointerType())
    forms.call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(1), _I32(3), _I32(1))


@_operation(lambda value: _kind(value)(_kind(value).scalar))
def spread(builder: Any, value: Any) -> Any:
    """One number in every lane."""
    return _from_scalars(builder, [value] * _vector_of(value.type).count)


@_operation(lambda values: _FLOATS(types.UniTuple(types.float64, FLOAT_LANES)))
def join(builder: Any, values: Any) -> Any:
    """One number for each lane."""
    return _from_scalars(builder, cgutils.unpack_tuple(builder, values))


@_operation(lambda: _WORDS())
def lane_numbers(builder: Any) -> Any:
    return _order(range(WORD_LANES))


def _halves(builder: Any, wide: Any) -> Any:
    words = builder.bitcast(wide, ir.VectorType(_I32, 2 * WORD_LANES))
    halves = [builder.shuffle_vector(words, words, _order(range(i, 2 * WORD_LANES, 2))) for i in (0, 1)]
    return cgutils.pack_array(builder, halves)


@_operation(lambda array, start: types.UniTuple(_WORDS, 2)(array, types.intp))
def load_halves(builder: Any, data: Any, start: Any) -> Any:
    """The even and the odd words of twice as many."""
    address = builder.bitcast(builder.gep(data, [start]), _PADDED.vector.as_pointer())
    return _halves(builder, builder.load(address, align=4))


@_operation(lambda array, start, even, odd: types.none(array, types.intp, even, odd))
def store_halves(builder: Any, data: Any, start: Any, even: Any, odd: Any) -> None:
    """The reverse of load_halves."""
    order = [lane + half * WORD_LANES for lane in range(WORD_LANES) for half in (0, 1)]
    words = builder.shuffle_vector(even, odd, ir.VectorType(_I32, 2 * WORD_LANES)(order))
    builder.store(words, builder.bitcast(builder.gep(data, [start]), words.type.as_pointer()), align=4)


def _gather(builder: Any, data: Any, index: Any) -> Any:
    element = data.type.pointee
    addresses = builder.gep(data, [_I32(0)])
    # llvmlite cannot type a vector of addresses, so the index goes in afterwards.
    addresses.indices, addresses.type = [index], ir.VectorType(ir.PointerType(), WORD_LANES)
    result = ir.VectorType(element, WORD_LANES)
    name = f"llvm.masked.gather.v16{element}.v16p0"
    return forms.call(builder, name, result, addresses, _I32(4), _FLAGS.vector(True), result(None))


@_operation(lambda array, index: _WORDS(array, index))
def gather(builder: Any, data: Any, index: Any) -> Any:
    """array[index], of uint32."""
    return _gather(builder, data, index)


@_operation(lambda array, index: types.UniTuple(_WORDS, 2)(array, index))
def gather_halves(builder: Any, data: Any, index: Any) -> Any:
    """The low and high halves of array[index], of uint64."""
    return _halves(builder, _gather(builder, data, index))


@_operation(lambda array, index, start: _FLOATS(array, index, types.intp))
def pick(builder: Any, data: Any, index: Any, start: Any) -> Any:
    """array[index[start:]], of float64, fetched one at a time: that beats the gather instruction."""
    places = (builder.load(builder.gep(index, [builder.add(start, _I64(lane))])) for lane in range(FLOAT_LANES))
    return _from_scalars(builder, [builder.load(builder.gep(data, [builder.zext(p, _I64)])) for p in places])


@_operation(lambda words: _PADDED(words))
def pad(builder: Any, words: Any) -> Any:
    """Words with room for a product. Even lanes come first, which costs one shift."""
    pairs = builder.bitcast(words, ir.VectorType(_I64, WORD_LANES // 2))
    return builder.shuffle_vector(pairs, builder.lshr(pairs, pairs.type(32)), _order(range(16)))


@_operation(lambda padded: _WORDS(padded))
def unpad(builder: Any, padded: Any) -> Any:
    words = builder.bitcast(padded, ir.VectorType(_I32, 2 * WORD_LANES))
    return builder.shuffle_vector(words, words, _order(i + 15 * (i % 2) for i in range(16)))


@_operation(lambda padded, factor: types.UniTuple(_PADDED, 2)(padded, types.uint64))
def multiply(builder: Any, padded: Any, factor: Any) -> Any:
    """The low and high words of the products with a 32-bit factor."""
    words = builder.and_(padded, padded.type(0xFFFFFFFF))
    product = builder.mul(words, _from_scalars(builder, [factor] * WORD_LANES))
    return cgutils.pack_array(builder, [product, builder.lshr(product, product.type(32))])


@_operation(lambda word: _PADDED(types.uint64))
def spread_padded(builder: Any, word: Any) -> Any:
    return _from_scalars(builder, [word] * WORD_LANES)


@_operation(lambda flags, yes, no: yes(flags, yes, no))
def where(builder: Any, flags: Any, yes: Any, no: Any) -> Any:
    return builder.select(flags, yes, no)


@_operation(lambda lanes, flags: types.Tuple((lanes, flags))(lanes, flags))
def compress(builder: Any, lanes: Any, flags: Any) -> Any:
    """For `store`: the flagged lanes, moved to the front, and then junk."""
    return cgutils.make_anonymous_struct(builder, [lanes, flags])


@_operation(lambda flags: types.intp(flags))
def count(builder: Any, flags: Any) -> Any:
    return builder.ctpop(forms.bits(builder, flags))


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@_operation(lambda addresses, rows, count: types.int64(addresses, rows, types.int64))
def call_rows(builder: Any, addresses: Any, rows: Any, count: Any) -> Any:
    """Call the machine code at addresses[0] on (rows, count, addresses[1:])."""
    kind = ir.FunctionType(_I64, [rows.type, _I64, addresses.type])
    function = builder.inttoptr(builder.load(addresses), kind.as_pointer())
    return builder.call(function, [rows, count, builder.gep(addresses, [_I64(1)])])


def _across_lanes(combine: Any) -> Any:
    def emit(builder: Any, lanes: Any) -> Any:
        values = _scalars(builder, lanes)
        while len(values) > 1:
            values = [combine(builder, *values[i : i + 2]) for i in range(0, len(values), 2)]
        return values[0]

    return _operation(lambda lanes: types.float64(lanes))(emit)


larger = _operation(lambda left, right: left(left, right))(_larger)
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
_define(operator.add, None, {_FLOATS: _B.fadd, _WORDS: _B.add})
_define(operator.sub, None, {_FLOATS: _B.fsub})
_define(operator.mul, None, {_FLOATS: _B.fmul})
_define(operator.xor, None, {_WORDS: _B.xor, _PADDED: _B.xor})
_define(operator.and_, None, {_WORDS: _B.and_, _FLAGS: _B.and_})
_define(operator.rshift, None, {_WORDS: _B.lshr})
_define(operator.lt, _FLAGS, {_WORDS: _compare("<")})
_define(operator.eq, _FLAGS, {_WORDS: _compare("==")})
