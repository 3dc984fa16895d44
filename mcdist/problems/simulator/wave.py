"""Plays a block of episodes as a wave: all live ones take a step, and a lane whose episode has ended takes the next."""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros
from numpy import uint64

from mcdist.kernels.jit import inline, kernel, signed
from mcdist.kernels.lanes import (
    FLOAT_LANES,
    call_rows,
    lane_numbers,
    load,
    load_halves,
    spread,
    store,
    store_halves,
    where,
)
from mcdist.kernels.lanes import WORD_LANES as LANES
from mcdist.kernels.philox import philox, stretch

DONE, NO_ROOM, FAULT_AT_START, FAULT_AT_STEP = range(4)

# A row has a column of 16 words for each number. After the two random streams come the numbers of the episode's
# LiveEpisode, which start with its length, gain and weights, and then the chances of its latest action.
TERMINATED, PAIR, REWARD, EPISODE, STREAMS = range(5)
PROGRESS = STREAMS + 4
ALWAYS_CARRIED = PROGRESS + 3
FIRST_WEIGHT = 2  # among the numbers of a LiveEpisode, and the rows of totals
MANY_COLUMNS = 64


class Block(NamedTuple):
    """Which episodes to play."""

    seed: int
    first: int
    run_length: int


class EpisodeTotals(NamedTuple):
    """What is kept of each episode."""

    cut: np.ndarray
    sums: np.ndarray  # rows of lengths, returns, weights and figures

    @property
    def lengths(self) -> np.ndarray:
        return self.sums[0]

    @property
    def gains(self) -> np.ndarray:
        return self.sums[1]

    def weights(self, count: int) -> np.ndarray:
        return self.sums[FIRST_WEIGHT : FIRST_WEIGHT + count]


class StepRecord(NamedTuple):
    """What is kept of each step. Each array has room for a row of lanes more than `room`."""

    room: int
    episode: np.ndarray
    pair: np.ndarray
    reward: np.ndarray
    chances: np.ndarray  # [policy, step]
    first_column: int = -1  # if given, `chances` gets a lane's columns from this one on instead


NO_RECORD = StepRecord(0, np.empty(0, np.uint32), np.empty(0, np.uint32), np.empty(0), np.empty((0, 0)))


class LaneRows(NamedTuple):
    """Rows of lanes, as flat words."""

    live: np.ndarray
    fresh: np.ndarray  # episodes that have begun, and wait for a lane
    ended: np.ndarray  # a bit for each lane whose episode has just ended
    columns: int
    carried: int  # the columns up to this one move with an episode


@inline
def _place(lane: int, columns: int) -> int:
    return (lane >> 4) * columns * LANES + (lane & 15)


@inline
def _counters(block: Block, first: int) -> tuple[Any, Any, Any]:
    """For a row of episodes: the low and high words of each one's index, and its run."""
    low, high, runs, lane = spread(0), spread(0), spread(0), 0
    while lane < LANES:  # once, unless a run ends within the row
        run, index, width = stretch(block.first + first + lane, block.run_length, LANES - lane)
        earlier = lane_numbers() < spread(lane)
        low = where(earlier, low, lane_numbers() + spread(index - lane))
        high, runs = where(earlier, high, spread(index >> 32)), where(earlier, runs, spread(run))
        lane += width
    return low, high, runs


@kernel
def seed_rows(rows: np.ndarray, columns: int, block: Block, begun: int, lanes: int) -> None:
    """Give these lanes the next episodes' numbers and random streams."""
    for lane in range(0, lanes, LANES):
        row, (low, high, runs) = lane * columns, _counters(block, begun + lane)
        store_halves(rows, row + EPISODE * LANES, lane_numbers() + spread(begun + lane), spread(0))
        for stream in range(2):
            a, b, c, d = philox(block.seed, low, high, spread(stream), runs)
            store_halves(rows, row + (STREAMS + 2 * stream) * LANES, a, b)
            store_halves(rows, row + (STREAMS + 2 * stream + 1) * LANES, c, d)


@inline
def _move(rows: LaneRows, source: np.ndarray, lane: int, target: np.ndarray, to: int) -> None:
    at, to = _place(lane, rows.columns), _place(to, rows.columns)
    for column in range(EPISODE, ALWAYS_CARRIED):  # a constant count, which LLVM unrolls
        target[uint64(to + column * LANES)] = source[uint64(at + column * LANES)]
    column = ALWAYS_CARRIED
    while column < rows.carried:
        target[uint64(to + column * LANES)] = source[uint64(at + column * LANES)]
        column += 1


@inline
def _can_move_a_row(others: int, bit: int, taken: int, waiting: int) -> bool:
    """Whether the lane of this bit is a row's last, all its others have ended too, and a whole fresh row is next."""
    if bit % LANES != LANES - 1 or taken % LANES or taken + LANES > waiting:
        return False
    return signed(others >> uint64(bit - LANES + 1)) == (1 << (LANES - 1)) - 1


@inline
def _move_row(rows: LaneRows, fresh: int, live: int) -> None:
    """Move a whole row. Moving its lanes one by one would read every cache line of a long state once for each."""
    source, target = rows.fresh[fresh * rows.columns :], rows.live[live * rows.columns :]
    for column in range(EPISODE, rows.carried):
        for lane in range(LANES):
            target[uint64(column * LANES + LANES - 1 - lane)] = source[uint64(column * LANES + lane)]


@inline
def _pad(rows: LaneRows, words: np.ndarray, lanes: int) -> None:
    """Fill the last row with copies of an episode, so that compiled code need not ask which lanes are in use."""
    for spare in range(lanes, (lanes + LANES - 1) & -LANES):
        _move(rows, words, lanes - 1, words, spare)


@inline
def _record(rows: LaneRows, live: int, record: StepRecord, steps: int) -> None:
    floats = rows.live.view(np.float64)
    first = rows.carried if record.first_column < 0 else record.first_column
    for lane in range(0, live, LANES):
        row = lane * rows.columns
        store(record.episode, steps + lane, load_halves(rows.live, row + EPISODE * LANES)[0])
        store(record.pair, steps + lane, load_halves(rows.live, row + PAIR * LANES)[0])
        for half in range(0, LANES, FLOAT_LANES):
            store(record.reward, steps + lane + half, load(floats, row + REWARD * LANES + half))
            for k in range(len(record.chances)):
                store(record.chances[k], steps + lane + half, load(floats, row + (first + k) * LANES + half))


@inline
def _total(rows: LaneRows, lane: int, totals: EpisodeTotals) -> None:
    at, floats = _place(lane, rows.columns), rows.live.view(np.float64)
    episode = rows.live[uint64(at + EPISODE * LANES)]
    totals.cut[episode] = rows.live[uint64(at + TERMINATED * LANES)] == 0
    totals.sums[0, episode] = floats[uint64(at + PROGRESS * LANES)]
    totals.sums[1, episode] = floats[uint64(at + (PROGRESS + 1) * LANES)]
    for k in range(FIRST_WEIGHT, len(totals.sums)):
        totals.sums[k, episode] = floats[uint64(at + (PROGRESS + k) * LANES)]


@kernel
def play(
    begin: np.ndarray, advance: np.ndarray, block: Block, rows: LaneRows, totals: EpisodeTotals, record: StepRecord
) -> tuple[int, int]:
    """Play the block's episodes. Returns DONE and the steps taken, or a fault and its result.

    The lane at fault has changed only its long arrays.
    """
    episodes, width = len(totals.cut), len(rows.live) // rows.columns
    begun = taken = waiting = steps = 0
    live = min(width, episodes)
    for word in range((live + 63) >> 6):
        rows.ended[word] = ~uint64(0)
    while True:
        was_live, has_changed = live, False
        for word in range((was_live - 1) >> 6, -1, -1):  # backwards, as the last live lane may fill a hole
            bits = rows.ended[word] & (~uint64(0) >> uint64(max(64 * word + 64 - was_live, 0)))
            rows.ended[word] = 0
            while bits:
                bit = 63 - signed(leading_zeros(bits))
                bits ^= uint64(1) << uint64(bit)
                lane, has_changed = 64 * word + bit, True
                if steps:
                    _total(rows, lane, totals)
                if taken == waiting and begun < episodes:
                    taken, waiting = 0, min(width, episodes - begun)
                    seed_rows(rows.fresh, rows.columns, block, begun, waiting)
                    _pad(rows, rows.fresh, waiting)
                    result = call_rows(begin, rows.fresh, waiting)
                    if result:
                        return FAULT_AT_START, result
                    begun += waiting
                if rows.carried > MANY_COLUMNS and _can_move_a_row(bits, bit, taken, waiting):
                    for other in range(lane - LANES + 1, lane if steps else 0):
                        _total(rows, other, totals)
                    _move_row(rows, taken, lane - LANES + 1)
                    bits &= (uint64(1) << uint64(bit - LANES + 1)) - uint64(1)
                    taken += LANES
                elif taken < waiting:
                    _move(rows, rows.fresh, taken, rows.live, lane)
                    taken += 1
                else:
                    live -= 1
                    _move(rows, rows.live, live, rows.live, lane)
        if live == 0:
            return DONE, steps
        if has_changed:
            _pad(rows, rows.live, live)
        result = call_rows(advance, rows.live, live)
        if result:
            return FAULT_AT_STEP, result
        if record.room:
            if steps + live > record.room:
                return NO_ROOM, 0
            _record(rows, live, record, steps)
        steps += live


@kernel
def repeat(advance: np.ndarray, row: np.ndarray, steps: int) -> None:
    """Take so many steps of the episode that fills this row, which is known to have taken them before."""
    for _ in range(steps):
        if call_rows(advance, row, 1):
            return
