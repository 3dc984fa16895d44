"""A table's start value under the default estimators, with no Python between blocks.

It calls the kernels that the tallies would. Blocks can then be small enough to stay in a core's own cache,
and threads do not queue for the interpreter.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mcdist.core.episodes import MAX_BLOCK_STEPS
from mcdist.estimators import moments, returns
from mcdist.kernels.jit import inline, kernel
from mcdist.kernels.lanes import Scratch
from mcdist.problems.source import Shard, StartSums
from mcdist.problems.table import wavefront

if TYPE_CHECKING:
    from mcdist.problems.table.source import TableSource

BLOCK_STEPS = 1 << 15
CALL_STEPS = 1 << 25  # between looks for Ctrl-C
FLOAT_REACH = 800  # a weight within 2^±this, times any return, is still a float
POSITION, STEPS, CUTS = range(3)  # the entries of `progress`
DONE, NEEDS_ROOM, NEEDS_GUARD = range(3)


class Pass(NamedTuple):
    """What stays the same through a shard."""

    walk: wavefront.Walk
    reward: np.ndarray
    log_ratio_bound: float
    gamma: float
    ends: np.ndarray
    weighted: np.ndarray  # records, by segment


@inline
def _add(work: Pass, ordinary: Any, first: int, x: np.ndarray, d: Any, exponent: Any) -> None:
    moments.add_segments(work.weighted, work.ends, first, x, d, exponent, True)
    if ordinary is not None:
        moments.add_segments(ordinary, work.ends, first, x, None, exponent, False)


@inline
def _missed_guard(reach: float, d: np.ndarray) -> bool:
    """Whether an unguarded pass may have gone wrong, if no product of ratios was beyond 2^±reach."""
    missed = reach >= FLOAT_REACH
    for e in range(len(d) if reach >= returns.WINDOW else 0):
        missed |= returns.out_of_window(d[e])
    return missed


@kernel
def _tally_blocks(
    work: Pass, room: wavefront.Room, start: returns.Samples, on_policy: bool | None, ratio: Any, guard: Any,
    ordinary: Any, progress: np.ndarray, stop: int,
) -> int:  # fmt: skip
    """Either `on_policy` or `ratio` is None, so that only one pass is compiled."""
    while progress[POSITION] < stop:
        first = progress[POSITION]
        count = min(len(room.cut), stop - first)
        cut, x, d = room.cut[:count], start.x[:count], start.d[:count]
        size, longest = wavefront.sample(work.walk, room.front, first, room.episode, room.outcome, cut)
        if size < 0:
            return NEEDS_ROOM
        steps = returns.Steps(room.episode[:size], room.outcome[:size], work.reward)
        if on_policy is not None:
            returns.on_policy(steps, work.gamma, x, None)
            _add(work, None, first, x, None, None)
        if ratio is not None:
            if returns.off_policy(steps, ratio, work.gamma, None, None, x, d, guard, None, None):
                _add(work, ordinary, first, x, d, guard)
            elif guard is None and _missed_guard(longest * work.log_ratio_bound, d):
                return NEEDS_GUARD
            else:
                _add(work, ordinary, first, x, d, None)
        progress[POSITION], progress[STEPS] = first + count, progress[STEPS] + size
        for e in range(count if longest == work.walk.max_steps else 0):
            progress[CUTS] += cut[e]
    return DONE


def add_starts(
    source: "TableSource", sums: StartSums, shard: Shard, scratch: Scratch, check: Callable[[], None]
) -> tuple[int, int] | None:
    """The shard's steps and cut episodes. None, with `sums` spoilt, if its episodes are too long for one block."""
    outcomes, count = source.outcomes, source.block_size(BLOCK_STEPS)
    work = Pass(source.walk(), outcomes.reward, outcomes.log_ratio_bound, sums.gamma, sums.ends, sums.weighted)
    start, progress = returns.samples(scratch, "start", count), np.array([shard.first, 0, 0])
    ratio, guard = outcomes.ratio(0), None
    on_policy = True if ratio is None else None
    stride = count * max(int(CALL_STEPS / source.length / count), 1)
    while progress[POSITION] < shard.stop:
        check()
        steps = source.room_for(count, scratch)
        room, stop = wavefront.make_room(scratch, count, steps), min(int(progress[POSITION]) + stride, shard.stop)
        status = _tally_blocks(work, room, start, on_policy, ratio, guard, sums.ordinary, progress, stop)
        if status == NEEDS_GUARD:
            guard = start.exponent
        elif status == NEEDS_ROOM:
            if steps == MAX_BLOCK_STEPS:
                return None
            scratch.room = 4 * steps
    return int(progress[STEPS]), int(progress[CUTS])
