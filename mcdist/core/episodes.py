"""The block of episodes that every source yields, and every estimator reads."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mcdist.core.features import Features
from mcdist.core.metrics import Aggregate
from mcdist.kernels.jit import kernel
from mcdist.kernels.lanes import WORD_LANES, count, lane_numbers, load, spread, store_compressed
from mcdist.kernels.scratch import Scratch

MAX_BLOCK_STEPS = 1 << 25  # so also the limit on one episode
MIN_PROBABILITY = 1e-200  # a smaller behavior probability would overflow a ratio


class NeverTaken(NamedTuple):
    """A target's probability on actions that the whole log lacks."""

    by_row: np.ndarray
    actions: np.ndarray  # whether each is one of those


class Outcomes:
    """What each outcome id stands for. In a log or a simulation, each step is its own outcome."""

    log_ratio_bound = math.inf  # a bound on |log2 ratio|, over the ratios that are not 0
    # By outcome, and None unless the run needs them:
    legal: np.ndarray | None = None  # the mask: [outcome, action], true for the actions that could be taken
    features: Features | None = None  # what fitted models and batched policies are shown
    users: np.ndarray | None = None  # [outcome, column], for a log's columns that may show recurring users
    never_taken: Mapping[int, NeverTaken] = {}  # by target, where it takes actions that a log never took
    next_state: np.ndarray | None = None  # a state's number, or -1 where it is not known
    policy_columns: Mapping[str, np.ndarray] = {}  # those that a target reads its probabilities from
    outputs: Mapping[str, np.ndarray] = {}  # floats by outcome, for metrics, with NaN at a step that gave none
    state_parts: Mapping[str, pa.Array] = {}  # for saving: Arrow arrays of the parts of a state that its label lacks
    # For saving: more columns, as batches by outcome. They replace the usual ones, and None leaves one out.
    saved_columns: Mapping[str, Any] = {}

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

    def pair_cells(self) -> tuple[np.ndarray, int]:
        """Each outcome's place in a table by state and action, and the size of that table."""
        return self.pair, self.states * self.actions

    def cells(self, scope: str) -> tuple[np.ndarray, int]:
        """Each outcome's place in a table of the values of "states" or of "actions", and the size of that table."""
        return (self.state, self.states) if scope == "states" else self.pair_cells()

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
    summed_steps: int | None = None  # where each episode is summed into one step: how many it really took
    player: int | None = None  # where each target plays its own episodes: whose these are
    # By episode, and None unless the data have them:
    count: np.ndarray | None = None  # how many times it occurred
    cluster: np.ndarray | None = None  # episodes with the same number are not independent
    segment: np.ndarray | None = None  # the number of its row in the table of segments
    aggregates: Mapping[Aggregate, np.ndarray] = field(default_factory=dict)  # those that the source carried itself
    warmup: int = 0  # the steps that have been taken off the start of each episode
    copy: int = 0  # which of the parts of `dealt` this is

    @property
    def steps(self) -> int:
        return len(self.episode) if self.summed_steps is None else self.summed_steps

    def by_episode(self) -> np.ndarray:
        """The places of the steps, one episode's after another's."""
        return _sorted_by(self.episode, len(self.cut))[0]

    def dealt(self, folds: int) -> Iterator["Episodes"]:
        """The block once for each fold, with its counts shared out, so that an episode's copies reach every fold."""
        if self.count is None or folds == 1:
            yield self
            return
        each, left_over = np.divmod(self.count, folds)
        for copy in range(folds):
            count = each + (copy < left_over)
            if count.any():
                yield replace(self, count=count, copy=copy)

    def by_segment(self) -> Iterator[tuple[int, "Episodes"]]:
        """Each segment's number, and a block of its episodes alone."""
        if self.segment is None:
            return
        segment = self.segment.astype(np.uint32, copy=False)
        segments = int(segment.max()) + 1
        episodes, bounds = _sorted_by(segment, segments)
        steps, step_bounds = _sorted_by(look_up(segment, self.episode), segments)
        place = np.empty(len(segment), np.uint32)  # of each episode within its segment
        place[episodes] = counting(len(episodes)) - np.repeat(bounds[:-1], np.diff(bounds))
        ordered = self._only(episodes, look_up(place, look_up(self.episode, steps)), look_up(self.outcome, steps))
        for number in np.flatnonzero(np.diff(bounds)).tolist():
            own = slice(bounds[number], bounds[number + 1])
            own_steps = slice(step_bounds[number], step_bounds[number + 1])
            yield number, ordered._only(own, ordered.episode[own_steps], ordered.outcome[own_steps])

    def _only(self, episodes: np.ndarray | slice, episode: np.ndarray, outcome: np.ndarray) -> "Episodes":
        """A block of some of the episodes, with these steps and no segments."""
        return replace(
            self,
            episode=episode,
            outcome=outcome,
            cut=self.cut[episodes],
            count=None if self.count is None else self.count[episodes],
            cluster=None if self.cluster is None else self.cluster[episodes],
            segment=None,
            aggregates={key: values[episodes] for key, values in self.aggregates.items()},
        )


class SummedOutcomes(Outcomes):
    """Each episode as one step, with its return as the reward and its weight as the ratio."""

    # A source with one off-policy target may give these too, if it keeps the weights as the backward pass would:
    product: np.ndarray | None = None  # of the weight and the return
    exponent: np.ndarray | None = None  # the power of two that was taken out of the weight

    def __init__(self, gain: np.ndarray, weights: Sequence[np.ndarray | None]) -> None:
        self.reward, self._weights = gain, weights

    def ratio(self, index: int) -> np.ndarray | None:
        return self._weights[index]

    def block(self, first: int, cut: np.ndarray, steps: int) -> Episodes:
        return Episodes(first, counting(len(cut)), counting(len(cut)), cut, 1, self, steps)


def _sorted_by(keys: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The places of keys below `size`, in a stable order, and the size + 1 bounds between the keys there."""
    order = np.empty(len(keys), np.uint32)
    bounds = np.zeros(size + 2, np.uint32)
    sort_by_episode(keys, order, bounds[1:])
    return order, bounds[:-1]


def step_numbers(episode: np.ndarray) -> np.ndarray:
    """For steps that stand one episode's after another's: how many of its episode came before each."""
    return np.arange(len(episode)) - np.searchsorted(episode, episode)


@functools.lru_cache(maxsize=4)
def _counting(size: int) -> np.ndarray:
    return np.arange(size, dtype=np.uint32)


def counting(size: int) -> np.ndarray:
    """0 to size - 1, shared: do not write to it."""
    return _counting(1 << max(size.bit_length(), 18))[:size]


@kernel
def _interleave(starts: np.ndarray, episodes: int, episode: np.ndarray, outcome: np.ndarray) -> None:
    """Deal out the rows of 16 episodes in turn, so that no step has to wait for the one before."""
    dealt = 0
    for e in range(0, episodes, WORD_LANES):
        row, end, numbers = load(starts, e), load(starts, e + 1), lane_numbers() + spread(e)
        while count(row < end):
            going = row < end
            store_compressed(episode, dealt, numbers, going)
            store_compressed(outcome, dealt, row, going)
            dealt, row = dealt + count(going), row + spread(1)


def in_order(first: int, lengths: np.ndarray, cut: np.ndarray, outcomes: Outcomes, scratch: Scratch) -> Episodes:
    """A block whose outcomes are rows, one episode's after another's."""
    steps, episodes = len(outcomes.reward), len(lengths)
    episode, outcome = (scratch(name, steps + WORD_LANES, np.uint32) for name in ("episode", "outcome"))
    starts = scratch("starts", episodes + 1 + WORD_LANES, np.uint32)
    np.cumsum(lengths, dtype=np.uint32, out=starts[1 : episodes + 1])
    starts[0], starts[episodes + 1 :] = 0, steps  # idle lanes have no rows
    _interleave(starts, episodes, episode, outcome)
    return Episodes(first, episode[:steps], outcome[:steps], cut, int(lengths.max()), outcomes)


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
