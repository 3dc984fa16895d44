"""The random numbers of episodes that are played in Python: a seed for the env, and a draw for each action."""

import numpy as np

from mcdist.errors import McdistError
from mcdist.kernels import philox
from mcdist.kernels.jit import kernel
from mcdist.kernels.lanes import WORD_LANES, lane_numbers, spread, store
from mcdist.settings.groups import MAX_EPISODES

STREAM = f"{philox.STREAM}, gymnasium/2"  # change it whenever a seed would give other episodes
DRAWS = 2 * WORD_LANES  # in one batch
MAX_SEEDS = 1 << 31  # episodes; the other half of all 32-bit seeds is for those that judge a learned policy


@kernel
def _fill(words: np.ndarray, seed: int, first: int, run_length: int, batch: int) -> None:
    for e in range(len(words)):
        run, index = divmod(first + e, run_length)
        counters = lane_numbers() + spread(batch * WORD_LANES)
        for j, output in enumerate(philox.philox(seed, spread(index), spread(index >> 32), counters, spread(run))):
            store(words[e], j * WORD_LANES, output)


def uniforms(seed: int, first: int, count: int, run_length: int, batch: int) -> np.ndarray:
    """A batch of draws for each episode from the position `first`."""
    words = np.empty((count, 2 * DRAWS), np.uint32)
    _fill(words, seed, first, run_length, batch)
    return (words.view(np.uint64) >> np.uint64(11)) * 2.0**-53


def env_seeds(seed: int, first: int, count: int) -> list[int]:
    """32-bit seeds, which every library takes. Each step here can be undone, so no two positions share a seed."""
    later_run, position = divmod(first, MAX_EPISODES)
    if position + count > MAX_SEEDS:
        raise McdistError(f"A Gymnasium env is limited to {MAX_SEEDS:,} episodes, each with a seed of its own.")
    seeds = (later_run * MAX_SEEDS + position + np.arange(count)).astype(np.uint32)
    for key in np.random.SeedSequence(seed).generate_state(3):
        seeds = (seeds ^ key) * np.uint32(0x9E3779B1)
        seeds ^= seeds >> np.uint32(15)
    return list(seeds.tolist())
