"""Operations on vectors, as plain functions of an llvmlite builder.

Where LLVM alone does badly on some CPU, an operation has a form for each instruction set. They all stand here, and give
the same bits: tests/test_forms.py holds each to what NumPy gives.
"""

import functools
from collections.abc import Iterable

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba.core import cgutils

from mcdist.kernels.cpu import InstructionSet, instruction_set

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def register_floats() -> int:
    """How many floats to work on at a time, where a dozen vectors of them must stay in registers."""
    return 8 if instruction_set() is InstructionSet.AVX512 else 4


def call(builder: IRBuilder, name: str, result: ir.Type, *args: Value) -> Value:
    """Call one of LLVM's intrinsics."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def shuffle(builder: IRBuilder, left: Value, right: Value, lanes: Iterable[int]) -> Value:
    """These lanes of the two vectors, laid end to end."""
    order = list(lanes)
    return builder.shuffle_vector(left, right, ir.VectorType(I32, len(order))(order))


def pieces(builder: IRBuilder, vector: Value, width: int) -> list[Value]:
    return [shuffle(builder, vector, vector, range(i, i + width)) for i in range(0, vector.type.count, width)]


def joined(builder: IRBuilder, vectors: list[Value]) -> Value:
    """The reverse of `pieces`."""
    while len(vectors) > 1:
        lanes = range(2 * vectors[0].type.count)
        vectors = [shuffle(builder, vectors[i], vectors[i + 1], lanes) for i in range(0, len(vectors), 2)]
    return vectors[0]


def from_scalars(builder: IRBuilder, scalars: list[Value]) -> Value:
    vector = ir.VectorType(scalars[0].type, len(scalars))(None)
    for lane, scalar in enumerate(scalars):
        vector = builder.insert_element(vector, scalar, I32(lane))
    return vector


def spread(builder: IRBuilder, scalar: Value, lanes: int) -> Value:
    single = from_scalars(builder, [scalar])
    return shuffle(builder, single, single, [0] * lanes)


def unzipped(builder: IRBuilder, left: Value, right: Value) -> tuple[Value, Value]:
    """The even lanes, and the odd lanes, of words or floats.

    Each 128 bits of a result come from the same 128 bits of `left` and then of `right`, which is one quick shuffle.
    """
    lanes, group = left.type.count, 4 if left.type.element == I32 else 2
    starts = [start + side for start in range(0, lanes, group) for side in (0, lanes)]
    even = [start + lane for start in starts for lane in range(0, group, 2)]
    return shuffle(builder, left, right, even), shuffle(builder, left, right, [lane + 1 for lane in even])


def transposed(builder: IRBuilder, *rows: Value) -> list[Value]:
    """The columns of four rows of four floats."""
    upper, lower = unzipped(builder, *rows[:2]), unzipped(builder, *rows[2:])
    return [shuffle(builder, upper[i], lower[i], half) for half in ((0, 1, 4, 5), (2, 3, 6, 7)) for i in (0, 1)]


def _masks(builder: IRBuilder, flags: Value, width: int) -> list[Value]:
    """For each piece of so many flags, the 64-bit number whose bits they are."""
    if instruction_set() is InstructionSet.AVX2:  # where a flag is a whole word, which LLVM would first pack to a byte
        words = builder.sext(flags, ir.VectorType(I32, flags.type.count))
        signs = builder.bitcast(words, ir.VectorType(ir.FloatType(), flags.type.count))
        masks = [call(builder, "llvm.x86.avx.movmsk.ps.256", I32, piece) for piece in pieces(builder, signs, width)]
    else:
        masks = [builder.bitcast(piece, ir.IntType(width)) for piece in pieces(builder, flags, width)]
    return [builder.zext(mask, I64) for mask in masks]


def count(builder: IRBuilder, flags: Value) -> Value:
    """How many of 8 or 16 flags are set."""
    width = 8 if instruction_set() is InstructionSet.AVX2 else flags.type.count
    return functools.reduce(builder.add, [builder.ctpop(mask) for mask in _masks(builder, flags, width)])


def look_up(builder: IRBuilder, table: Value, places: Value, lanes: int) -> list[Value]:
    """table[places[lane]] for each lane, one at a time: on many CPUs the gather instruction is far slower."""
    found = []
    for lane in range(lanes):
        # A plain load, but one that LLVM does not merge with a later one, for which it would spill 16 registers.
        place = builder.load_atomic(builder.gep(places, [I64(lane)]), "monotonic", 4)
        found.append(builder.load(builder.gep(table, [builder.zext(place, I64)]), align=4))
    return found


def look_up_pairs(builder: IRBuilder, table: Value, places: Value, kind: ir.VectorType) -> tuple[Value, Value]:
    """The first and the second numbers of the pairs at these places, in a table of pairs of words or of floats.

    The pairs are dealt to two vectors, 128 bits at a time, so that `unzipped` leaves them in order.
    """
    if kind.element == I32:
        pairs = look_up(builder, builder.bitcast(table, ir.DoubleType().as_pointer()), places, kind.count)
        chunks = [from_scalars(builder, pairs[i : i + 2]) for i in range(0, kind.count, 2)]
    else:
        pair = ir.VectorType(kind.element, 2)
        chunks = look_up(builder, builder.bitcast(table, pair.as_pointer()), places, kind.count)
    return unzipped(builder, *(builder.bitcast(joined(builder, chunks[side::2]), kind) for side in (0, 1)))


def _orders(builder: IRBuilder, width: int, parts: int) -> Value:
    """A constant table. Row m lists the lanes whose bits are set in m, each as `parts` consecutive bytes."""
    name = f"mcdist.orders.{width}.{parts}"
    if name not in builder.module.globals:
        is_dropped = ~np.arange(1 << width)[:, None] >> np.arange(width) & 1
        lanes = np.argsort(is_dropped, axis=1, kind="stable")
        content = bytearray((parts * lanes[:, :, None] + np.arange(parts)).astype(np.uint8))
        table = ir.GlobalVariable(builder.module, ir.ArrayType(I8, len(content)), name)
        table.initializer = table.value_type(content)
        table.global_constant, table.linkage, table.align = True, "linkonce_odr", 64
    return builder.bitcast(builder.module.globals[name], ir.VectorType(I8, width * parts).as_pointer())


def _compressed_avx2(builder: IRBuilder, words: Value, mask: Value) -> Value:
    order = builder.load(builder.gep(_orders(builder, 8, 1), [mask]))
    return call(builder, "llvm.x86.avx2.permd", words.type, words, builder.zext(order, words.type))


def _compressed_neon(builder: IRBuilder, words: Value, mask: Value) -> Value:
    order = builder.load(builder.gep(_orders(builder, 4, 4), [mask]))
    moved = call(builder, "llvm.aarch64.neon.tbl1.v16i8", order.type, builder.bitcast(words, order.type), order)
    return builder.bitcast(moved, words.type)


def store_compressed(builder: IRBuilder, address: Value, words: Value, flags: Value) -> None:
    """Write the flagged ones of 8 or 16 words side by side, from a word's address. The others' room gets junk."""

    def write(value: Value) -> None:
        builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=4)

    if instruction_set() is InstructionSet.AVX512:
        name = f"llvm.experimental.vector.compress.v{words.type.count}i32"
        write(call(builder, name, words.type, words, flags, words.type(ir.Undefined)))
        return
    forms = {InstructionSet.AVX2: (8, _compressed_avx2), InstructionSet.NEON: (4, _compressed_neon)}
    width, compressed = forms.get(instruction_set(), (1, lambda builder, words, mask: words))
    for piece, mask in zip(pieces(builder, words, width), _masks(builder, flags, width), strict=True):
        write(compressed(builder, piece, mask))
        address = builder.gep(address, [builder.ctpop(mask)])
