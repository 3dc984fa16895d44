"""A table's episodes as blocks that hold only each one's return and weight."""

from typing import NamedTuple

import numpy as np

from mcdist.core.episodes import MAX_BLOCK_STEPS
from mcdist.kernels.jit import kernel
from mcdist.kernels.lanes import WORD_LANES
from mcdist.kernels.philox import stretch
from mcdist.kernels.scratch import Scratch
from mcdist.problems.table import forward
from mcdist.problems.table.wavefront import Walk, Wave


class EpisodeSums(NamedTuple):
    """By episode. Whole vectors are written past the ends of the first two."""

    gain: np.ndarray
    weight: np.ndarray  # filled in only off-policy
    product: np.ndarray  # likewise
    exponent: np.ndarray  # the power of two that was taken out of the weight, filled in only if any was
    cut: np.ndarray


def make_sums(scratch: Scratch, episodes: int) -> EpisodeSums:
    gain, weight = (scratch(name, episodes + WORD_LANES)[:episodes] for name in ("summed gain", "summed weight"))
    product, exponent = scratch("summed product", episodes), scratch("summed exponent", episodes, np.int32)
    return EpisodeSums(gain, weight, product, exponent, scratch("cut", episodes, bool))


@kernel
def play_waves(
    walk: Walk, effects: forward.Effects, room: forward.WaveBuffers, wave_size: int, first: int, out: EpisodeSums
) -> tuple[int, bool]:
    """Returns the steps, or -1 if a wave has more than a block may, and whether `exponent` was filled in."""
    done, steps, scaled = 0, 0, False
    for e in range(len(out.cut)):
        out.cut[e] = False
    while done < len(out.cut):
        run, index, size = stretch(first + done, walk.run_length, min(wave_size, len(out.cut) - done))
        gain, weight, product = out.gain[done:], out.weight[done:], out.product[done:]
        played = forward.play(walk, Wave(index, index >> 32, run), size, effects, room, (gain, weight))
        if played.steps > MAX_BLOCK_STEPS:
            return -1, False
        if effects.by_outcome.shape[1] > forward.WEIGHT:
            for e in range(size):  # while the wave is in the nearest cache
                product[e] = weight[e] * gain[e]
        for e in room.live[: played.cuts]:
            out.cut[done + e] = True
        if played.scaled:
            for e in range(0 if scaled else len(out.exponent)):
                out.exponent[e] = 0
            for e in range(size):
                out.exponent[done + e] = room.exponent[e]
            scaled = True
        done, steps = done + size, steps + played.steps
    return steps, scaled
