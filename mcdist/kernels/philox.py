"""The random stream: Philox4x32-7 (Salmon et al., 2011), a pure function of key and counter.

The key is the seed. The counter is (episode, low half; episode, high half; draw; run).
"""

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils

from mcdist.kernels import forms
from mcdist.kernels.forms import I32, I64
from mcdist.kernels.jit import inline, signed
from mcdist.kernels.lanes import WORD_LANES, WORDS, operation

STREAM = "philox4x32-7/1"  # change it whenever a seed would give other episodes
ROUNDS = 7
FACTOR_0, FACTOR_1 = 0xD2511F53, 0xCD9E8D57


def _swapped(builder: IRBuilder, words: Value) -> Value:
    """The middle two of each four lanes change places."""
    return forms.shuffle(builder, words, words, (i + j for i in range(0, WORD_LANES, 4) for j in (0, 2, 1, 3)))


def _swapped_high_words(builder: IRBuilder, words: Value, factor: int) -> Value:
    """The high words of the products, in the order of `_swapped`, which takes one shuffle where their own takes two."""
    pairs = builder.bitcast(words, ir.VectorType(I64, WORD_LANES // 2))
    halves = builder.and_(pairs, pairs.type(0xFFFFFFFF)), builder.lshr(pairs, pairs.type(32))
    even, odd = (builder.bitcast(builder.mul(half, pairs.type(factor)), words.type) for half in halves)
    return forms.unzipped(builder, even, odd)[1]


@operation(lambda seed, c0, c1, c2, c3: types.UniTuple(WORDS, 4)(types.int64, c0, c1, c2, c3))
def philox(builder: IRBuilder, seed: Value, c0: Value, c1: Value, c2: Value, c3: Value) -> Value:
    """Four words for each lane's counter.

    The lanes of c1 and c3 stand swapped against those of c0 and c2, and each round swaps them all.
    """
    key0, key1 = builder.trunc(seed, I32), builder.trunc(builder.lshr(seed, I64(32)), I32)
    c1, c3 = _swapped(builder, c1), _swapped(builder, c3)
    for _ in range(ROUNDS):
        low0, high0 = builder.mul(c0, c0.type(FACTOR_0)), _swapped_high_words(builder, c0, FACTOR_0)
        low1, high1 = builder.mul(c2, c2.type(FACTOR_1)), _swapped_high_words(builder, c2, FACTOR_1)
        c0 = builder.xor(high1, builder.xor(c1, forms.spread(builder, key0, WORD_LANES)))
        c2 = builder.xor(high0, builder.xor(c3, forms.spread(builder, key1, WORD_LANES)))
        c1, c3 = low1, low0
        key0, key1 = builder.add(key0, I32(0x9E3779B9)), builder.add(key1, I32(0xBB67AE85))
    return cgutils.pack_array(builder, [_swapped(builder, c0), c1, _swapped(builder, c2), c3])  # ROUNDS is odd


@inline
def stretch(position: int, run_length: int, most: int) -> tuple[int, int, int]:
    """The run and index at a position, and how many episodes from there differ only in the low half.

    Episode i of run r has the position r * run_length + i.
    """
    run, index = divmod(position, run_length)
    return run, index, signed(min(most, run_length - index, (1 << 32) - (index & 0xFFFFFFFF)))
