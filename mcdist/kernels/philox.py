"""The random stream: Philox4x32-7 (Salmon et al., 2011), a pure function of key and counter.

The key is the seed. The counter is (episode, low half; episode, high half; draw; run).
"""

from typing import Any

from mcdist.kernels.jit import inline, signed
from mcdist.kernels.lanes import multiply, pad, spread_padded, unpad

STREAM = "philox4x32-7/1"  # change it whenever a seed would give other episodes
ROUNDS = 7


@inline
def philox(seed: int, c0: Any, c1: Any, c2: Any, c3: Any) -> tuple[Any, Any, Any, Any]:
    """Four words for each lane's counter."""
    key0, key1 = seed, seed >> 32
    c0, c1, c2, c3 = pad(c0), pad(c1), pad(c2), pad(c3)
    for _ in range(ROUNDS):
        low0, high0 = multiply(c0, 0xD2511F53)
        low1, high1 = multiply(c2, 0xCD9E8D57)
        c0, c1, c2, c3 = high1 ^ c1 ^ spread_padded(key0), low1, high0 ^ c3 ^ spread_padded(key1), low0
        key0, key1 = key0 + 0x9E3779B9, key1 + 0xBB67AE85
    return unpad(c0), unpad(c1), unpad(c2), unpad(c3)


@inline
def stretch(position: int, run_length: int, most: int) -> tuple[int, int, int]:
    """The run and index at a position, and how many episodes from there differ only in the low half.

    Episode i of run r has the position r * run_length + i.
    """
    run, index = divmod(position, run_length)
    return run, index, signed(min(most, run_length - index, (1 << 32) - (index & 0xFFFFFFFF)))
