"""The table sampler: a wave of episodes advances together, one step at a time, 16 to an instruction.

Draw 4k + j of an episode is word j of its k-th Philox output. A start state, unless there is only
one, takes the first draw, and each step takes the next.
"""

from typing import Any, NamedTuple

import numpy as np

from mcdist.kernels.jit import inline, kernel, signed
from mcdist.kernels.lanes import WORD_LANES as LANES
from mcdist.kernels.lanes import (
    Scratch,
    compress,
    count,
    gather,
    gather_halves,
    lane_numbers,
    load,
    load_halves,
    spread,
    store,
    where,
)
from mcdist.kernels.philox import philox, stretch
from mcdist.problems.table.alias import Slots

WAVE = 1024
ROOM = WAVE + LANES  # whole vectors are written past the last live episode
# A front holds, by live episode: four stretches of random words, the row, and the slot fetched.
ROWS, FETCHED, FRONT = 4 * ROOM, 5 * ROOM, 7 * ROOM
TIE_DRAWS = 1 << 31  # counters from here up settle ties


class Walk(NamedTuple):
    """A model under a behavior policy, ready to sample."""

    slots: Slots
    start_row: int
    draws_start: bool  # whether start_row is a row of start states, not a state's own
    max_steps: int
    seed: int
    run_length: int


class Room(NamedTuple):
    """The buffers of a block."""

    front: np.ndarray
    episode: np.ndarray
    outcome: np.ndarray
    cut: np.ndarray


def make_room(scratch: Scratch, episodes: int, steps: int) -> Room:
    episode, outcome = scratch("episode", steps, np.uint32), scratch("outcome", steps, np.uint32)
    return Room(scratch("front", FRONT, np.uint32), episode, outcome, scratch("cut", episodes, bool))


@inline
def _words(wave: Any, live: Any, draw: int) -> Any:
    seed, low, high, run = wave
    return philox(seed, live + spread(low), spread(high), spread(draw), spread(run))


@inline
def _refill(front: np.ndarray, wave: Any, live: np.ndarray, draw: int) -> None:
    for i in range(0, len(live), LANES):
        words = _words(wave, load(live, i), draw >> 2)
        for j in range(4):
            store(front, j * ROOM + i, words[j])


@inline
def _fetch(slots: Slots, front: np.ndarray, alive: int, draw: int) -> None:
    """Replace each live episode's row by the slot that its word picks, and fetch that slot."""
    for i in range(0, alive, LANES):
        row, word = load(front, ROWS + i), load(front, (draw & 3) * ROOM + i)
        store(front, ROWS + i, row ^ ((row ^ word) & (row ^ (row + spread(1)))))
    picked, fetched = front[ROWS:], front[FETCHED:].view(np.uint64)
    for i in range(0, alive, LANES):
        for lane in range(LANES):  # one at a time: twice as fast as the gather instruction
            fetched[np.uint64(i + lane)] = slots.words[picked[np.uint64(i + lane)]]


@inline
def _advance(
    walk: Walk, front: np.ndarray, wave: Any, live: np.ndarray, drawn: np.ndarray, later: np.ndarray, draw: int
) -> int:
    """Record each episode's outcome, and move those that go on to the head of each list."""
    kept, slots, end = 0, walk.slots, spread(walk.slots.end)
    top, half = spread(-1 << (32 - slots.threshold_bits)), spread(32 - slots.choice_bits)
    above, within = spread(-1 << slots.choice_bits), spread((1 << slots.choice_bits) - 1)
    for i in range(0, len(live), LANES):
        first, second = load_halves(front, FETCHED + 2 * i)
        word, threshold = load(front, (draw & 3) * ROOM + i) & top, (first & above) ^ ((second & above) >> half)
        below, tied = word < threshold, word == threshold
        if count(tied):  # 64 more bits settle it
            high, low, _, _ = _words(wave, load(live, i), TIE_DRAWS + draw)
            fine_low, fine_high = gather_halves(slots.fine, load(front, ROWS + i))
            below = where(tied, where(high == fine_high, low < fine_low, high < fine_high), below)
        choice = where(below, first, second) & within
        store(drawn, i, choice >> spread(slots.row_bits))
        store(front, ROWS + i, choice & end if slots.row_bits else gather(slots.next_row, choice))
    for i in range(0, len(live), LANES):
        row = load(front, ROWS + i)
        going = (row < end) & (lane_numbers() < spread(len(live) - i))
        store(front, ROWS + kept, compress(row, going))
        store(later, kept, compress(load(live, i), going))
        for j in range(1, 4):
            if j > draw & 3:
                store(front, j * ROOM + kept, compress(load(front, j * ROOM + i), going))
        kept += count(going)
    store(front, ROWS + kept, spread(walk.start_row))  # idle lanes need a real address
    return kept


@kernel
def sample(
    walk: Walk, front: np.ndarray, first: int, episode: np.ndarray, outcome: np.ndarray, cut: np.ndarray
) -> tuple[int, int]:
    """Fill in len(cut) episodes from position `first`.

    Returns their steps, or -1 if the columns are too short, and the longest one's length.
    """
    steps, longest, begin = 0, 0, 0
    for e in range(len(cut)):
        cut[e] = False
    while begin < len(cut):
        run, index, size = stretch(first + begin, walk.run_length, min(WAVE, len(cut) - begin))
        wave = (walk.seed, index - begin, index >> 32, run)
        alive, length, draw = size, 0, signed(0)  # a literal 0 would compile each part twice
        if steps + alive + LANES > len(episode):
            return -1, 0
        # The episode column doubles as the list of live episodes.
        for i in range(0, alive, LANES):
            store(episode, steps + i, lane_numbers() + spread(begin + i))
            store(front, ROWS + i, spread(walk.start_row))
        while alive > 0 and length < walk.max_steps:
            if steps + 2 * alive + LANES > len(episode):
                return -1, 0
            live = episode[steps : steps + alive]
            if draw & 3 == 0:
                _refill(front, wave, live, draw)
            _fetch(walk.slots, front, alive, draw)
            # Drawing a start is a step that the next one overwrites.
            taken = 0 if draw == 0 and walk.draws_start else alive
            alive = _advance(walk, front, wave, live, outcome[steps:], episode[steps + taken :], draw)
            steps, length, draw = steps + taken, length + (taken > 0), draw + 1
        for i in range(alive):
            cut[episode[steps + i]] = True
        longest, begin = max(longest, length), begin + size
    return steps, longest
