"""The block of episodes that every source yields, and every estimator reads."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mcdist.jit import inline, kernel
from mcdist.lanes import Scratch

MAX_BLOCK_STEPS = 1 << 25  # so also the limit on one episode
STRANDS = 4
MIN_PROBABILITY = 1e-200  # a smaller behavior probability would overflow a ratio


class Outcomes:
    """What each outcome id stands for. In a log or a simulation, each step is its own outcome."""

    swing = math.inf  # a bound on |log2 ratio|, over the ratios that are not 0

    def __init__(
        self,
        pair: np.ndarray,
        shape: tuple[int, int],
        reward: np.ndarray,
        behavior: np.ndarray,
        targets: Sequence[np.ndarray | None],
    ) -> None:
        self.states, self.actions = shape
        self.pair, self.reward = pair, reward  # pair = state * actions + action
        self._behavior, self._targets = behavior, targets

    def behavior(self) -> np.ndarray:
        """The probability of each outcome's action under the behavior."""
        return self._behavior

    def target(self, index: int) -> np.ndarray | None:
        """The same under a target, or None if that is the behavior."""
        return self._targets[index]

    def ratio(self, index: int) -> np.ndarray | None:
        if index not in self._ratios:
            self._ratios[index] = self._ratio(index)
        return self._ratios[index]

    def _ratio(self, index: int) -> np.ndarray | None:
        target = self.target(index)
        return None if target is None else target / self.behavior()

    @functools.cached_property
    def _ratios(self) -> dict[int, np.ndarray | None]:
        return {}

    @functools.cached_property
    def state(self) -> np.ndarray:
        return self.pair // np.uint32(self.actions)


@dataclass(slots=True)
class Episodes:
    """Steps of many episodes, interleaved at will, but each episode's in time order.

    The arrays may be a source's own buffers: they hold only until the next block is asked for.
    """

    first: int  # the position of episode 0 in the plan
    episode: np.ndarray  # by step, counting from 0 in this block
    outcome: np.ndarray  # by step
    cut: np.ndarray  # by episode: stopped by a limit, not ended
    longest: int
    outcomes: Outcomes


@functools.lru_cache(maxsize=4)
def _counting(size: int) -> np.ndarray:
    return np.arange(size, dtype=np.uint32)


def counting(size: int) -> np.ndarray:
    """0 to size - 1, shared: do not write to it."""
    return _counting(1 << max(size.bit_length(), 18))[:size]


@kernel
def _interleave(lengths: np.ndarray, owner: np.ndarray, episode: np.ndarray, outcome: np.ndarray) -> None:
    """Deal the rows out from STRANDS stretches in turn, so that no step has to wait for the one before."""
    row = np.uint64(0)
    for e in range(len(lengths)):
        owner[row] = 1
        row += np.uint64(lengths[e])
    number = -1
    for i in range(len(owner)):
        number += owner[i]
        owner[i] = number
    share = max(len(owner) // STRANDS - 24, 0)  # a power of two would put all strands in one cache set
    begin = 0
    # Strand k starts at the first episode from row k * share on, and each deals out `common` rows.
    common = share
    for k in range(STRANDS):
        end = _boundary(owner, (k + 1) * share) if k + 1 < STRANDS else len(owner)
        common, begin = min(common, end - begin), end
    dealt, begin = STRANDS * common, 0
    for k in range(STRANDS):
        end = _boundary(owner, (k + 1) * share) if k + 1 < STRANDS else len(owner)
        for j in range(common):
            outcome[np.uint64(STRANDS * j + k)] = begin + j
        for j in range(begin + common, end):
            outcome[np.uint64(dealt)] = j
            dealt += 1
        begin = end
    for i in range(len(owner)):
        episode[i] = owner[outcome[i]]


@inline
def _boundary(owner: np.ndarray, row: int) -> int:
    while 0 < row < len(owner) and owner[row] == owner[row - 1]:
        row += 1
    return row


def in_order(first: int, lengths: np.ndarray, cut: np.ndarray, outcomes: Outcomes, scratch: Scratch) -> Episodes:
    """A block whose outcomes are rows, one episode's after another's."""
    owner, episode, outcome = (scratch(name, len(outcomes.pair), np.uint32) for name in ("owner", "episode", "outcome"))
    owner[:] = 0
    _interleave(lengths.astype(np.int64, copy=False), owner, episode, outcome)
    return Episodes(first, episode, outcome, cut, int(lengths.max()), outcomes)


@kernel
def _look_up(table: np.ndarray, index: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(index)):
        out[i] = table[index[i]]


def look_up(table: np.ndarray, index: np.ndarray) -> np.ndarray:
    """table.take(index) for uint32 indices that are in range, which NumPy would first copy and check."""
    out = np.empty(len(index), table.dtype)
    _look_up(table.ravel(), index, out)
    return out


@kernel
def sort_by_episode(episode: np.ndarray, order: np.ndarray, ends: np.ndarray) -> None:
    """The steps, one episode after another, and where each episode ends. `ends` has a spare entry."""
    for e in range(len(ends)):
        ends[e] = 0
    for i in range(len(episode)):
        ends[np.uint64(episode[i]) + np.uint64(1)] += 1
    for e in range(1, len(ends)):
        ends[e] += ends[e - 1]
    for i in range(len(episode)):
        order[ends[episode[i]]] = i
        ends[episode[i]] += 1
