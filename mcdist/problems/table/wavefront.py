"""The table sampler: a wave of episodes advances together, one step at a time, 16 to an instruction.

Draw 4k + j of an episode is word j of its k-th Philox output. A start state, unless there is only
one, takes the first draw, and each step takes the next.

`sample` records every step. `forward.py` advances the same waves, and keeps only returns and weights.
"""

from typing import Any, NamedTuple

import numpy as np

from mcdist.kernels.jit import inline, kernel, signed
from mcdist.kernels.lanes import WORD_LANES as LANES
from mcdist.kernels.lanes import (
    count,
    lane_numbers,
    load,
    pick,
    pick_pairs,
    seldom,
    spread,
    store,
    store_compressed,
    where,
)
from mcdist.kernels.philox import philox, stretch
from mcdist.kernels.scratch import Scratch
from mcdist.problems.table.alias import Slots

WAVE = 1024
ROOM = WAVE + LANES  # whole vectors are written past the last lane in use
ROWS, FRONT = 4 * ROOM, 5 * ROOM  # a front holds, by lane: four stretches of random words, and the row
TIE_DRAWS = 1 << 31  # counters from here up settle ties


class Walk(NamedTuple):
    """A model under a behavior policy, ready to sample."""

    slots: Slots
    start_row: int
    draws_start: bool  # whether start_row is a row of start states, not a state's own
    max_steps: int
    seed: int
    run_length: int


class BlockBuffers(NamedTuple):
    """The buffers of a block."""

    front: np.ndarray
    episode: np.ndarray
    outcome: np.ndarray
    cut: np.ndarray


def make_room(scratch: Scratch, episodes: int, steps: int) -> BlockBuffers:
    episode, outcome = scratch("episode", steps, np.uint32), scratch("outcome", steps, np.uint32)
    return BlockBuffers(scratch("front", FRONT, np.uint32), episode, outcome, scratch("cut", episodes, bool))


class Wave(NamedTuple):
    """Episodes whose counters differ only in the low half of the index, which is `low` more than their number."""

    low: int
    high: int
    run: int


@inline
def _words(walk: Walk, wave: Wave, numbers: Any, draw: int) -> Any:
    return philox(walk.seed, numbers + spread(wave.low), spread(wave.high), spread(draw), spread(wave.run))


@inline
def _below_after_ties(walk: Walk, wave: Wave, numbers: Any, slot: np.ndarray, i: int, draw: int) -> Any:
    """Whether 64 more random bits are below the rest of the threshold."""
    high, low, _, _ = _words(walk, wave, numbers, TIE_DRAWS + draw)
    fine_low, fine_high = pick_pairs(walk.slots.fine, slot, i)
    return where(high == fine_high, low < fine_low, high < fine_high)


@inline
def step(walk: Walk, wave: Wave, front: np.ndarray, live: np.ndarray, drawn: np.ndarray, length: int) -> int:
    """After `length` steps, draw an outcome in each lane, and go to its next row. Returns how many episodes go on."""
    draw = length + walk.draws_start
    slots, rows, words = walk.slots, front[ROWS:], front[(draw & 3) * ROOM :]
    end, idle = spread(slots.end), spread(len(slots.words) - 1)
    for i in range(0, 0 if draw & 3 else len(live), LANES):  # words for four draws
        fresh = _words(walk, wave, load(live, i), draw >> 2)
        for j in range(4):
            store(front, j * ROOM + i, fresh[j])
    for i in range(0, len(live), LANES):  # each row gives way to the slot that the word picks in it
        row = load(rows, i)
        store(rows, i, where(row == end, idle, row ^ ((row ^ load(words, i)) & (row ^ (row + spread(1))))))
    top, half = spread(-1 << (32 - slots.threshold_bits)), spread(32 - slots.choice_bits)
    above, within = spread(-1 << slots.choice_bits), spread((1 << slots.choice_bits) - 1)
    ended = 0
    for i in range(0, len(live), LANES):  # one of the slot's two choices
        first, second = pick_pairs(slots.words, rows, i)
        word, threshold = load(words, i) & top, (first & above) ^ ((second & above) >> half)
        choice = where(word < threshold, first, second)
        if seldom(word == threshold):
            below = _below_after_ties(walk, wave, load(live, i), rows, i, draw)
            choice = where((word == threshold) & below, first, choice)
        store(drawn, i, (choice & within) >> spread(slots.row_bits))
        if slots.row_bits:
            store(rows, i, choice & end)
            ended += count((choice & end) == end)
    for i in range(0, 0 if slots.row_bits else len(live), LANES):  # a large table's choices have no room for the row
        row = where(load(rows, i) == idle, end, pick(slots.next_row, drawn, i))
        store(rows, i, row)
        ended += count(row == end)
    return (len(live) + LANES - 1) // LANES * LANES - ended  # the last vector's spare lanes count as ended


@inline
def begin_wave(walk: Walk, front: np.ndarray, live: np.ndarray, number: int) -> int:
    """List in `live` the episodes from this number on. Returns their length: -1 if a first step must draw the start."""
    for i in range(0, len(live), LANES):
        store(live, i, lane_numbers() + spread(number + i))
        store(front, ROWS + i, spread(walk.start_row))
    store(front, ROWS + len(live), spread(walk.slots.end))
    return -1 if walk.draws_start else 0


@inline
def squeeze(walk: Walk, front: np.ndarray, live: np.ndarray, later: np.ndarray, length: int) -> None:
    """After `length` steps, move the episodes that go on to the head of the front, and list them in `later`."""
    kept, end, last_used = 0, spread(walk.slots.end), (length + walk.draws_start - 1) & 3
    for i in range(0, len(live), LANES):
        row = load(front, ROWS + i)
        going = row != end
        store_compressed(front, ROWS + kept, row, going)
        store_compressed(later, kept, load(live, i), going)
        for j in range(1, 4):
            if j > last_used:
                store_compressed(front, j * ROOM + kept, load(front, j * ROOM + i), going)
        kept += count(going)
    store(front, ROWS + kept, end)
    store(later, kept, spread(0))  # idle lanes need the number of a real episode


@kernel
def sample(
    walk: Walk, front: np.ndarray, first: int, episode: np.ndarray, outcome: np.ndarray, cut: np.ndarray
) -> tuple[int, int]:
    """Fill in len(cut) episodes from position `first`.

    Returns their steps, or -1 if the columns are too short, and the longest one's length.
    """
    steps, longest, begin = 0, 0, signed(0)  # a literal 0 would compile each part twice
    for e in range(len(cut)):
        cut[e] = False
    while begin < len(cut):
        run, index, size = stretch(first + begin, walk.run_length, min(WAVE, len(cut) - begin))
        wave = Wave(index - begin, index >> 32, run)
        if steps + size + LANES > len(episode):
            return -1, 0
        # The episode column doubles as the list of live episodes.
        alive, length = size, begin_wave(walk, front, episode[steps : steps + size], begin)
        while alive > 0 and length < walk.max_steps:
            if steps + 2 * alive + LANES > len(episode):
                return -1, 0
            live = episode[steps : steps + alive]
            alive = step(walk, wave, front, live, outcome[steps:], length)
            length += 1
            if length > 0:  # or else it drew the starts, and the next step overwrites it
                steps += len(live)
                squeeze(walk, front, live, episode[steps:], length)
        for i in range(alive):
            cut[episode[steps + i]] = True
        longest, begin = max(longest, length), begin + size
    return steps, longest
