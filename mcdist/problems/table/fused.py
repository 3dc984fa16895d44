"""A table's start value under the default estimators, with no Python between waves.

A wave's samples are tallied while they are in a core's own cache, and threads do not queue for the interpreter.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mcdist.core.episodes import MAX_BLOCK_STEPS
from mcdist.estimators.tallies import moments
from mcdist.kernels.jit import kernel
from mcdist.kernels.lanes import Scratch
from mcdist.kernels.philox import stretch
from mcdist.problems.source import LONG_BLOCK_STEPS, Shard, StartSums
from mcdist.problems.table import forward
from mcdist.problems.table.wavefront import WAVE, Walk, Wave

if TYPE_CHECKING:
    from mcdist.problems.table.source import TableSource

CALL_STEPS = 1 << 25  # between looks for Ctrl-C
POSITION, STEPS, CUTS = range(3)  # the entries of `progress`
DONE, TOO_LONG, NEEDS_GUARD = range(3)


class Pass(NamedTuple):
    """What stays the same through a shard."""

    walk: Walk
    effects: forward.Effects
    room: forward.Room
    wave_size: int
    stop: int
    ends: np.ndarray
    weighted: np.ndarray  # records, by segment


@kernel
def _tally_waves(work: Pass, weight: Any, exponent: Any, ordinary: Any, progress: np.ndarray) -> int:
    """`weight` and `exponent` are the room's, or None so that their code is not compiled."""
    pause = progress[STEPS] + CALL_STEPS
    while progress[POSITION] < work.stop and progress[STEPS] < pause:
        first = progress[POSITION]
        run, index, size = stretch(first, work.walk.run_length, min(work.wave_size, work.stop - first))
        played = forward.play(work.walk, Wave(index, index >> 32, run), size, work.effects, work.room)
        if played.steps > MAX_BLOCK_STEPS:
            return TOO_LONG
        x = work.room.by_episode[forward.GAIN][:size]
        if weight is not None:
            for e in range(size):
                x[e] *= weight[e]
        if not played.scaled:
            moments.add_by_stretch(work.weighted, work.ends, first, x, weight, None, True)
            if ordinary is not None:
                moments.add_by_stretch(ordinary, work.ends, first, x, None, None, False)
        elif exponent is None:
            return NEEDS_GUARD
        else:
            moments.add_by_stretch(work.weighted, work.ends, first, x, weight, exponent, True)
            if ordinary is not None:
                moments.add_by_stretch(ordinary, work.ends, first, x, None, exponent, False)
        progress[POSITION] += size
        progress[STEPS] += played.steps
        progress[CUTS] += played.cuts
    return DONE


def add_starts(
    source: "TableSource", sums: StartSums, shard: Shard, scratch: Scratch, check: Callable[[], None]
) -> tuple[int, int] | None:
    """The shard's steps and cut episodes. None, with `sums` spoilt, if a wave has more steps than a block may."""
    outcomes, room, progress = source.outcomes, forward.make_room(scratch), np.array([shard.first, 0, 0])
    effects = forward.Effects(outcomes.effects(), sums.gamma, outcomes.log_ratio_bound)
    wave_size = min(WAVE, source.block_size(LONG_BLOCK_STEPS))
    work = Pass(source.walk(), effects, room, wave_size, shard.stop, sums.ends, sums.weighted)
    weight, exponent = None if source.on_policy[0] else room.by_episode[forward.WEIGHT], None
    while progress[POSITION] < shard.stop:
        check()
        status = _tally_waves(work, weight, exponent, sums.ordinary, progress)
        if status == TOO_LONG:
            return None
        if status == NEEDS_GUARD:
            exponent = room.exponent
    return int(progress[STEPS]), int(progress[CUTS])
