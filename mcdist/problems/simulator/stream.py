"""One episode's random numbers, one at a time: the `rng` that a simulator receives.

Its first 16 words are the episode's Philox outputs 0 to 3, made for 16 episodes at once. Later words come
64 at a time, from outputs 16 to 31, then 32 to 47: their first words, then their second words, and so on.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload_method

from mcdist.kernels.jit import inline, kernel, signed
from mcdist.kernels.lanes import WORD_LANES, lane_numbers, spread, store
from mcdist.kernels.philox import philox, stretch

WORDS = 4 * WORD_LANES
AHEAD = 16
_FIELDS = ("at", "stride", "end", "batch", "seed", "run", "index", "lanes", "lane")
_STATE = np.dtype([("words", np.uint32, AHEAD * WORD_LANES + WORDS), *((name, np.int64) for name in _FIELDS)])


class Stream(NamedTuple):
    state: Any  # a record, which Numba passes as a bare pointer

    @classmethod
    def new(cls, seed: int) -> "Stream":
        state = np.zeros(1, _STATE).view(np.recarray)[0]
        state.seed = seed
        return cls(state)

    def integers(self, n: int) -> int:
        return int(_from_python(self, n))

    def random(self) -> float:
        return float(_from_python(self, None))


@kernel
def fill(words: np.ndarray, seed: int, run: int, index: int, batch: int) -> None:
    draws = lane_numbers() + spread(batch * WORD_LANES)
    for j, output in enumerate(philox(seed, spread(index), spread(index >> 32), draws, spread(run))):
        store(words, j * WORD_LANES, output)


@kernel
def fill_many(words: np.ndarray, seed: int, first: int, run_length: int) -> None:
    for e in range(len(words)):
        run, index = divmod(first + e, run_length)
        fill(words[e], seed, run, index, 0)


@kernel
def _prepare(rng: Stream, position: int, run_length: int) -> None:
    state = rng.state
    run, index, lanes = stretch(position, run_length, WORD_LANES)
    low = lane_numbers() + spread(index)
    for draw in range(AHEAD // 4):
        for j, output in enumerate(philox(state.seed, low, spread(index >> 32), spread(draw), spread(run))):
            store(state.words[:], (4 * draw + j) * WORD_LANES, output)
    state.run, state.index, state.lanes, state.lane = run, index, lanes, 0


@kernel
def begin(rng: Stream, position: int, run_length: int) -> None:
    """Move to the next episode or, if the stream is new, to any."""
    state = rng.state
    state.lane, state.index = state.lane + 1, state.index + 1
    if state.lane >= state.lanes:
        _prepare(rng, position, run_length)
    state.at, state.stride, state.end, state.batch = state.lane, WORD_LANES, AHEAD * WORD_LANES, 0


@kernel
def _refill(rng: Stream) -> None:
    state = rng.state
    state.at, state.stride, state.end, state.batch = AHEAD * WORD_LANES, 1, len(state.words), state.batch + 1
    fill(state.words[state.at :], state.seed, state.run, state.index, state.batch)


@inline
def _word(rng: Stream) -> np.uint64:
    state = rng.state
    word = state.words[np.uint64(state.at)]
    state.at += state.stride
    if state.at >= state.end:
        _refill(rng)
    return np.uint64(word)


@inline
def _integers(rng: Stream, n: int) -> int:
    """Lemire's method, which has no bias."""
    if not 0 < n <= 1 << 32:
        raise ValueError("rng.integers(n) needs n from 1 to 2^32")
    while True:
        product = _word(rng) * np.uint64(n)
        low = signed(product & np.uint64(0xFFFFFFFF))
        if low >= n or low >= (1 << 32) % n:
            return signed(product >> np.uint64(32))


@inline
def _random(rng: Stream) -> float:
    return signed((_word(rng) << np.uint64(21)) ^ (_word(rng) >> np.uint64(11))) * 2.0**-53


@kernel
def _from_python(rng: Stream, n: int | None) -> Any:
    return _random(rng) if n is None else _integers(rng, n)


def _method(name: str, implementation: Any) -> None:
    def choose(rng, *args):  # type: ignore[no-untyped-def]  # Numba compares the two signatures
        return (lambda rng, *args: implementation(rng, *args)) if rng.instance_class is Stream else None

    overload_method(types.BaseNamedTuple, name, jit_options={"forceinline": True})(choose)


_method("integers", _integers)
_method("random", _random)
