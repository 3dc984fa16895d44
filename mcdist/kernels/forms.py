"""Operations on vectors that LLVM, left alone, does badly on some CPU.

Each is a plain function of an llvmlite builder, with all its forms. The portable form is the reference: the others
give the same bits, and tests/test_forms.py holds them to it.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from mcdist.kernels.cpu import InstructionSet, instruction_set

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def call(builder: Any, name: str, result: ir.Type, *args: Any) -> Any:
    """Call one of LLVM's intrinsics."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def shuffle(builder: Any, left: Any, right: Any, lanes: Any) -> Any:
    """These lanes of the two vectors, laid end to end."""
    lanes = list(lanes)
    return builder.shuffle_vector(left, right, ir.VectorType(I32, len(lanes))(lanes))


def pieces(builder: Any, vector: Any, width: int) -> list[Any]:
    return [shuffle(builder, vector, vector, range(i, i + width)) for i in range(0, vector.type.count, width)]


def bits(builder: Any, flags: Any) -> Any:
    """The flags as a 64-bit number, with the first lane's lowest."""
    return builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), I64)


def _orders(builder: Any, width: int, parts: int) -> Any:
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


def _compressed_avx2(builder: Any, words: Any, mask: Any) -> Any:
    order = builder.load(builder.gep(_orders(builder, 8, 1), [mask]))
    return call(builder, "llvm.x86.avx2.permd", words.type, words, builder.zext(order, words.type))


def _compressed_neon(builder: Any, words: Any, mask: Any) -> Any:
    order = builder.load(builder.gep(_orders(builder, 4, 4), [mask]))
    moved = call(builder, "llvm.aarch64.neon.tbl1.v16i8", order.type, builder.bitcast(words, order.type), order)
    return builder.bitcast(moved, words.type)


def store_compressed(builder: Any, address: Any, words: Any, flags: Any) -> None:
    """Write the flagged ones of 8 or 16 words side by side, from a word's address. The others' room gets junk."""

    def write(value: Any) -> None:
        builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=4)

    if instruction_set() is InstructionSet.AVX512:
        name = f"llvm.experimental.vector.compress.v{words.type.count}i32"
        write(call(builder, name, words.type, words, flags, words.type(ir.Undefined)))
        return
    forms = {InstructionSet.AVX2: (8, _compressed_avx2), InstructionSet.NEON: (4, _compressed_neon)}
    width, compressed = forms.get(instruction_set(), (1, lambda builder, words, mask: words))
    for piece, its_flags in zip(pieces(builder, words, width), pieces(builder, flags, width), strict=True):
        mask = bits(builder, its_flags)
        write(compressed(builder, piece, mask))
        address = builder.gep(address, [builder.ctpop(mask)])
