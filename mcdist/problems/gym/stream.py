"""The random words of episodes that are played in Python."""

import numpy as np

from mcdist.kernels.jit import kernel
from mcdist.kernels.lanes import WORD_LANES, lane_numbers, spread, store
from mcdist.kernels.philox import philox

WORDS = 4 * WORD_LANES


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
