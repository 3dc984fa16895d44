"""The random numbers of episodes that are played in Python: a seed for the env, and a draw for each action."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mcdist.errors import McdistError
from mcdist.kernels import philox
from mcdist.kernels.jit import kernel, signed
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


class EpisodeSpan(NamedTuple):
    """So many episodes from the position `first`, which are numbered from 0."""

    seed: int
    first: int
    size: int
    run_length: int
    given_seeds: Sequence[int] = ()  # the user's own, for the first episodes of the run

    def env_seeds(self) -> list[int]:
        given = list(self.given_seeds[self.first : self.first + self.size])
        return given + env_seeds(self.seed, self.first, self.size)[len(given) :]

    def generator(self, episode: int) -> np.random.Generator:
        """The episode's own generator, for a plain policy that draws."""
        return np.random.default_rng([self.seed, self.first + episode, 2])

    def draws(self) -> Iterator[Iterator[float]]:
        """For each episode, a uniform draw for each of its steps."""
        for episode, batch in enumerate(self._batches(0, self.size, 0)):
            yield itertools.chain(batch.tolist(), self._later_draws(episode))

    def _later_draws(self, episode: int) -> Iterator[float]:
        for batch in itertools.count(1):
            yield from self._batches(episode, 1, batch)[0].tolist()

    def _batches(self, episode: int, count: int, batch: int) -> np.ndarray:
        words = np.empty((count, 2 * DRAWS), np.uint32)
        _fill(words, self.seed, self.first + episode, self.run_length, batch)
        return (words.view(np.uint64) >> np.uint64(11)) * 2.0**-53


@kernel
def _draw(
    chances: np.ndarray,
    slots: np.ndarray,
    episode: np.ndarray,
    age: np.ndarray,
    words: np.ndarray,
    span: tuple[int, ...],
    chosen: np.ndarray,
) -> None:
    """Fill in a choice for each row of chances. Rounding never picks one whose probability is 0."""
    bits = words.view(np.uint64)
    seed, first, _, run_length = span
    for row, slot in enumerate(slots):
        batch, place = divmod(age[slot], DRAWS)
        if place == 0:
            _fill(words[slot : slot + 1], seed, first + signed(episode[slot]), run_length, batch)
        draw = (bits[slot, place] >> np.uint64(11)) * 2.0**-53
        total, choice = 0.0, 0
        for later in range(1, chances.shape[1]):
            total += chances[row, later - 1]
            choice = later if (total <= draw) & (chances[row, later] > 0) else choice
        chosen[row] = choice


@kernel
def _advance(
    age: np.ndarray, slots: np.ndarray, ended: np.ndarray, stopped: np.ndarray, limit: int, over: np.ndarray
) -> int:
    count = 0
    for row, slot in enumerate(slots):
        age[slot] += 1
        over[count] = slot
        count += ended[row] | stopped[row] | (age[slot] >= limit)
    return count


class SlotDraws:
    """The draws of episodes that are played side by side. Each gets those that it would get alone."""

    def __init__(self, span: EpisodeSpan, started: int, slots: int) -> None:
        self.span = span
        self.started = started + slots  # episodes, in all
        self.episode = np.arange(started, self.started, dtype=np.uint32)  # by slot
        self.age = np.zeros(slots, np.int64)  # by slot: the steps that its episode has taken
        self.rng = np.random.default_rng([span.seed, span.first + started, 1])  # for a batched policy that draws
        self._words = np.empty((slots, 2 * DRAWS), np.uint32)
        self._rngs: dict[int, np.random.Generator] = {}

    def draw(self, slots: np.ndarray, chances: np.ndarray) -> np.ndarray:
        chosen = np.empty(len(slots), np.uint32)
        _draw(chances, slots, self.episode, self.age, self._words, self.span[:4], chosen)
        return chosen

    def generator(self, slot: int) -> np.random.Generator:
        if self.age[slot] == 0:
            self._rngs[slot] = self.span.generator(int(self.episode[slot]))
        return self._rngs[slot]

    def advance(self, slots: np.ndarray, ended: np.ndarray, stopped: np.ndarray, limit: int) -> np.ndarray:
        """Count a step in these slots. Returns those whose episode is over."""
        over = np.empty_like(slots)
        return over[: _advance(self.age, slots, ended, stopped, limit, over)]

    def restart(self, slots: np.ndarray) -> None:
        self.episode[slots] = np.arange(self.started, self.started + len(slots))
        self.age[slots] = 0
        self.started += len(slots)
