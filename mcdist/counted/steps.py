"""From a block of episodes to the records of its transitions."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from mcdist.core.episodes import Episodes, look_up, sort_by_episode
from mcdist.core.table import END
from mcdist.counted.transitions import CHANCE, CUT, SPAN, START, keys_of, records_of
from mcdist.kernels.jit import kernel, signed
from mcdist.kernels.scratch import Scratch

LARGEST_RATIO = 10.0  # in an episode's past, as a few rows must not decide the test for a memory


class ByOutcome(NamedTuple):
    pair: np.ndarray
    state: np.ndarray
    reward: np.ndarray
    ratio: np.ndarray


class ByStep(NamedTuple):
    """One episode's steps after another's."""

    keys: np.ndarray
    reward: np.ndarray
    past: np.ndarray


@kernel
def _follow(outcome: np.ndarray, ends: np.ndarray, after_last: np.ndarray, known: ByOutcome, steps: ByStep) -> None:
    """Fill the steps from their outcomes."""
    total = 0.0  # of the excess ratios, over the whole block
    end = uint64(0)
    for episode in range(len(ends)):
        first, end = end, uint64(ends[episode])
        at_start = 0.0
        for step in range(first, end):
            o, following = outcome[step], step + uint64(1)
            excess = min(known.ratio[o], LARGEST_RATIO) - 1
            total += excess
            if step == first:
                at_start = total - excess
            after = after_last[episode] if following == end else signed(known.state[outcome[following]])
            steps.keys[step] = known.pair[o] * SPAN + after - CHANCE
            steps.reward[step] = known.reward[o]
            steps.past[step] = total - excess - at_start


def records_of_block(block: Episodes, ratio: np.ndarray, scratch: Scratch) -> tuple[np.ndarray, np.ndarray]:
    """The records of its steps, and those of its starts. `ratio` is by outcome."""
    outcomes, size = block.outcomes, len(block.episode)
    order = scratch("transition order", size, np.uint32)
    ends = np.empty(len(block.cut) + 1, np.uint32)
    sort_by_episode(block.episode, order, ends)
    ends = ends[:-1].astype(np.int64)
    lengths = np.diff(ends, prepend=0)
    outcome = look_up(block.outcome, order)

    after_cut = np.full(len(ends), CUT)
    if outcomes.next_state is not None:
        logged = outcomes.next_state[outcome[ends - 1]]
        after_cut = np.where(logged >= 0, logged, after_cut)
    known = ByOutcome(outcomes.pair, outcomes.state, outcomes.reward, ratio)
    steps = ByStep(
        keys=scratch("transition keys", size, np.int64),
        reward=scratch("transition reward", size),
        past=scratch("transition past", size),
    )
    _follow(outcome, ends, np.where(block.cut, after_cut, END), known, steps)

    count = None if block.count is None else np.repeat(block.count, lengths)
    starts = keys_of(outcomes.pair[outcome[ends - lengths]], START)
    return records_of(steps.keys, steps.reward, count, steps.past), records_of(starts, 1.0 * block.cut, block.count)
