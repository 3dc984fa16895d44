"""From one sample a step to one for each episode and cell, for when a cell can recur.

A visit here is all of an episode's steps in one cell. The steps are sorted by cell, so that the visits to a cell form a
run, which is summed as vectors and added to the cell's record at once.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from mcdist.estimators.terms.samples import MaybeArray, Samples, power
from mcdist.kernels.jit import inline, kernel, signed
from mcdist.kernels.lanes import WORD_LANES, count, lane_numbers, pick, seldom, spread, store_compressed
from mcdist.kernels.scratch import Scratch


class SortedVisits(NamedTuple):
    """A block's visits, one cell's after another's."""

    first_step: np.ndarray  # by visit
    repeat_step: np.ndarray  # by repeat, which is a step of a visit other than its first
    repeat_visit: np.ndarray
    cells: np.ndarray  # by run
    ends: np.ndarray  # by run: where its visits end
    # Room to work in:
    order: np.ndarray  # the steps, one cell's after another's, each with its episode in the high word
    latest: np.ndarray  # by episode: its latest visit
    place: np.ndarray  # by cell: where its next step goes in `order`. It is 0 between calls.


def visit_buffers(scratch: Scratch, name: str, steps: int, episodes: int, cells: int) -> SortedVisits:
    first_step, repeat_step, repeat_visit, run_cells, ends = (
        scratch(name + field, steps, np.uint32) for field in SortedVisits._fields[:5]
    )
    order = scratch(name + "order", steps, uint64)
    latest = scratch(name + "latest", episodes, np.uint32)
    place = scratch(name + "place", cells, np.uint32)
    return SortedVisits(first_step, repeat_step, repeat_visit, run_cells, ends, order, latest, place)


@inline
def _sort_by_cell(episode: np.ndarray, outcome: np.ndarray, cell_of: np.ndarray, visits: SortedVisits) -> int:
    """Fill in `cells` and `order`, and in `ends` where each cell's steps end there. Returns the number of cells."""
    cell_of_step = visits.first_step  # which is free until the visits are found
    place = visits.place
    runs, steps = uint64(0), uint64(0)
    for i in range(len(outcome)):
        cell = cell_of_step[i] = cell_of[outcome[i]]
        earlier = place[cell]
        place[cell] = earlier + 1
        if seldom(earlier == 0):
            visits.cells[runs] = cell
            runs += uint64(1)
    for run in range(runs):
        cell = visits.cells[run]
        place[cell], steps = steps, steps + place[cell]
        visits.ends[run] = steps
    for i in range(len(outcome)):
        cell = cell_of_step[i]
        k = place[cell]
        place[cell] = k + 1
        visits.order[k] = uint64(i) | uint64(episode[i]) << uint64(32)
    for cell in visits.cells[:runs]:
        place[cell] = 0
    return int(runs)


@kernel
def find_visits(episode: np.ndarray, outcome: np.ndarray, cell_of: np.ndarray, visits: SortedVisits) -> tuple[int, int]:
    """Returns the number of runs, and of visits."""
    runs = _sort_by_cell(episode, outcome, cell_of, visits)
    latest = visits.latest.view(np.int32)
    for e in range(len(latest)):
        latest[e] = -1
    found, repeats, end = 0, uint64(0), uint64(0)
    for run in range(runs):
        earlier = found  # the visits to other cells
        begin, end = end, uint64(visits.ends[run])
        for k in range(begin, end):
            step, e = np.uint32(visits.order[k]), visits.order[k] >> uint64(32)
            visit = signed(latest[e])
            # Listed both as a first step and as a repeat, and kept as one of them: a branch would mispredict.
            visits.first_step[uint64(found)] = visits.repeat_step[repeats] = step
            visits.repeat_visit[repeats] = visit
            is_repeat = visit >= earlier
            latest[e] = found + is_repeat * (visit - found)
            found = found + 1 - is_repeat
            repeats += uint64(is_repeat)
        visits.ends[run] = found
    return signed(runs), found


@kernel
def find_steps(outcome: np.ndarray, cell_of: np.ndarray, cell: int, steps: np.ndarray) -> int:
    """List the steps that are taken in one cell. Returns their number."""
    found, whole = 0, len(outcome) & -WORD_LANES
    for i in range(0, whole, WORD_LANES):
        is_there = pick(cell_of, outcome, i) == spread(cell)
        store_compressed(steps, found, lane_numbers() + spread(i), is_there)
        found += count(is_there)
    for i in range(whole, len(outcome)):
        steps[found] = i
        found += cell_of[outcome[i]] == cell
    return found


@kernel
def take_samples(steps: np.ndarray, x: np.ndarray, d: MaybeArray, exponent: MaybeArray, out: Samples) -> None:
    """One array at a time, which keeps more of it in the cache."""
    for k in range(len(steps)):
        out.x[k] = x[steps[k]]
    if d is not None:
        for k in range(len(steps)):
            out.d[k] = d[steps[k]]
    if exponent is not None:
        for k in range(len(steps)):
            out.exponent[k] = exponent[steps[k]]


@kernel
def add_samples(
    steps: np.ndarray, numbers: np.ndarray, x: np.ndarray, d: MaybeArray, exponent: MaybeArray, out: Samples
) -> None:
    """Add the sample of each step to the one in `out` that has its number. With d=None, D counts the samples."""
    for k in range(len(steps)):
        i, v, share = steps[k], numbers[k], 1.0
        if exponent is not None:  # the sum takes the larger scale
            if exponent[i] != out.exponent[v] and (x[i] != 0 if d is None else d[i] != 0):
                empty = out.x[v] == 0 if d is None else out.d[v] == 0
                if empty or exponent[i] > out.exponent[v]:
                    shrink = 0.0 if empty else power(out.exponent[v] - exponent[i])
                    out.x[v], out.exponent[v] = out.x[v] * shrink, exponent[i]
                    if d is not None:
                        out.d[v] *= shrink
                share = power(exponent[i] - out.exponent[v])
        out.x[v] += share * x[i]
        out.d[v] += 1.0 if d is None else share * d[i]
