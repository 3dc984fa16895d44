"""Each episode's return and weight, carried along as its wave advances, for estimators that need no more.

Nothing is recorded by step, so an ended episode can idle in its lane until the idling has cost as much as a squeeze.
When that comes changes no bit: each episode's rewards are added, and its ratios multiplied, in the order of time.
"""

from typing import NamedTuple

import numpy as np

from mcdist.core.episodes import MAX_BLOCK_STEPS
from mcdist.estimators.terms.backward import WINDOW, out_of_window, rescale
from mcdist.kernels.jit import inline, signed
from mcdist.kernels.lanes import FLOAT_LANES, load, pick, pick_pairs, spread, store
from mcdist.kernels.scratch import Scratch
from mcdist.problems.table.wavefront import FRONT, ROOM, Walk, Wave, begin_wave, squeeze, step

GAIN, WEIGHT = range(2)
Carried = tuple[np.ndarray, np.ndarray]  # those two, with room for a whole vector past the end
FLOAT_REACH = 672  # a weight in the window, times a product of ratios within 2^±this, is still a float
LONGEST_STRETCH = 1024  # steps between squeezes


class Effects(NamedTuple):
    """What a step does to a return and a weight."""

    by_outcome: np.ndarray  # a column of rewards, and off-policy one of ratios. The idle outcome has 0 and 1
    gamma: float
    log_ratio_bound: float


class WaveBuffers(NamedTuple):
    """The buffers of a wave."""

    front: np.ndarray
    live: np.ndarray
    drawn: np.ndarray
    by_lane: Carried
    exponent: np.ndarray  # by episode: the power of two that was taken out of its weight


def make_room(scratch: Scratch) -> WaveBuffers:
    live, drawn = (scratch(name, ROOM, np.uint32) for name in ("live", "drawn"))
    by_lane = scratch("lane gain", ROOM), scratch("lane weight", ROOM)
    front, exponent = scratch("front", FRONT, np.uint32), scratch("exponent", ROOM, np.int32)
    return WaveBuffers(front, live, drawn, by_lane, exponent)


class Played(NamedTuple):
    steps: int  # more than MAX_BLOCK_STEPS if the wave was given up
    cuts: int
    scaled: bool  # or else `exponent` was not filled in, and stands for 0


@inline
def _carry(by_outcome: np.ndarray, drawn: np.ndarray, discount: float, carried: Carried, length: int) -> None:
    """Take in the step that brings the episodes to this length. The first one finds junk in `carried`."""
    gain, weight = carried[GAIN], carried[WEIGHT]
    for i in range(0, len(drawn), FLOAT_LANES):
        if by_outcome.shape[1] == 1:
            reward = pick(by_outcome, drawn, i)
        else:
            reward, ratio = pick_pairs(by_outcome, drawn, i)
            store(weight, i, ratio if length == 1 else load(weight, i) * ratio)
        store(gain, i, reward if length == 1 else load(gain, i) + spread(discount) * reward)


@inline
def _into_window(live: np.ndarray, weight: np.ndarray, exponent: np.ndarray, scaled: bool) -> bool:
    """Rescale the weights that have left the window. Returns whether any has been so far."""
    for lane in range(len(live)):
        if out_of_window(weight[lane]):
            for other in range(0 if scaled else len(exponent)):
                exponent[other] = 0
            e, scaled = live[lane], True
            _, weight[lane], exponent[e] = rescale(0.0, weight[lane], signed(exponent[e]), weight[lane])
    return scaled


@inline
def _put_away(room: WaveBuffers, by_episode: Carried, lanes: int, rows: int) -> None:
    for row in range(rows):
        own, by_lane = by_episode[row], room.by_lane[row]
        for lane in range(lanes):
            own[room.live[lane]] = by_lane[lane]


@inline
def _take_up(room: WaveBuffers, by_episode: Carried, lanes: int, rows: int) -> None:
    for row in range(rows):
        own, by_lane = by_episode[row], room.by_lane[row]
        for i in range(0, lanes, FLOAT_LANES):
            store(by_lane, i, pick(own, room.live, i))


@inline
def play(walk: Walk, wave: Wave, size: int, effects: Effects, room: WaveBuffers, by_episode: Carried) -> Played:
    """Fill in `by_episode` and the room's `exponent` for so many episodes."""
    front, live, drawn, rows = room.front, room.live, room.drawn, effects.by_outcome.shape[1]
    length = begin_wave(walk, front, live[:size], signed(0))
    stretch = max(signed(min(FLOAT_REACH / effects.log_ratio_bound, LONGEST_STRETCH)), 1)
    alive, steps, discount = size, 0, 1.0
    scaled = bool(np.bool_(False))  # a literal would compile a part twice
    while alive > 0 and length < walk.max_steps and steps <= MAX_BLOCK_STEPS:
        is_first = length <= 0  # until the first squeeze, each episode's lane has its number
        carried = by_episode if is_first else room.by_lane
        lanes, idled, pause = alive, 0, min(max(length, 0) + stretch, walk.max_steps)
        while idled < lanes and length < pause:
            going = step(walk, wave, front, live[:lanes], drawn, length)
            length += 1
            if length > 0:  # or else it drew the starts
                _carry(effects.by_outcome, drawn[:lanes], discount, carried, length)
                steps, discount = steps + alive, discount * effects.gamma
                alive, idled = going, idled + lanes - going
        if rows > WEIGHT and length * effects.log_ratio_bound >= WINDOW:
            scaled = _into_window(live[:lanes], carried[WEIGHT], room.exponent, scaled)
        if not is_first:
            _put_away(room, by_episode, lanes, rows)
        squeeze(walk, front, live[:lanes], live, length)
        _take_up(room, by_episode, alive, rows)
    return Played(steps, alive, scaled)
