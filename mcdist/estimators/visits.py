"""From one sample a step to one for each episode and cell, for when a cell can recur.

A visit here is all of an episode's steps in one cell. The steps are sorted by cell, so that the visits to a cell form a
run, which is summed as vectors and added to the cell's record at once.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from mcdist.estimators.moments import power
from mcdist.estimators.returns import Samples
from mcdist.kernels.jit import inline, kernel, signed
from mcdist.kernels.lanes import Scratch


class Visits(NamedTuple):
    number: np.ndarray  # by step: its visit
    first_step: np.ndarray  # by visit
    cells: np.ndarray  # by run
    ends: np.ndarray  # by run: where its visits end
    # Room to work in:
    order: np.ndarray  # the steps, one cell's after another's
    latest: np.ndarray  # by episode: its latest visit, counted from 1
    place: np.ndarray  # by cell: where its next step goes in `order`. It is 0 between calls.


def visit_buffers(scratch: Scratch, name: str, steps: int, episodes: int, cells: int) -> Visits:
    sizes = zip(Visits._fields, [steps] * 5 + [episodes, cells], strict=True)
    return Visits(*(scratch(name + field, size, np.uint32) for field, size in sizes))


@inline
def _sort_by_cell(outcome: np.ndarray, cell_of: np.ndarray, visits: Visits) -> int:
    """Fill in `cells` and `order`, and in `ends` where each cell's steps end there. Returns the number of cells."""
    cell_of_step, place, runs, steps = visits.number, visits.place, uint64(0), uint64(0)
    for i in range(len(outcome)):
        cell = cell_of_step[i] = cell_of[outcome[i]]
        if place[cell] == 0:
            visits.cells[runs] = cell
            runs += uint64(1)
        place[cell] += 1
    for run in range(runs):
        cell = visits.cells[run]
        place[cell], steps = steps, steps + place[cell]
        visits.ends[run] = steps
    for i in range(len(outcome)):
        cell = cell_of_step[i]
        visits.order[place[cell]] = i
        place[cell] += 1
    for cell in visits.cells[:runs]:
        place[cell] = 0
    return int(runs)


@kernel
def find_visits(episode: np.ndarray, outcome: np.ndarray, cell_of: np.ndarray, visits: Visits) -> tuple[int, int]:
    """Returns the number of runs, and of visits."""
    runs, latest = _sort_by_cell(outcome, cell_of, visits), visits.latest
    for e in range(len(latest)):
        latest[e] = 0
    found, end = uint64(0), uint64(0)
    for run in range(runs):
        earlier, begin, end = found, end, uint64(visits.ends[run])
        for k in range(begin, end):
            step = visits.order[k]
            visit = uint64(latest[episode[step]])
            # Written every time and kept only if new, as a branch here would mispredict.
            visits.first_step[found] = step
            is_new = uint64(visit <= earlier)
            found += is_new
            visit += is_new * (found - visit)
            latest[episode[step]], visits.number[step] = visit, visit - uint64(1)
        visits.ends[run] = found
    return signed(runs), signed(found)


@kernel
def find_steps(outcome: np.ndarray, cell_of: np.ndarray, cell: int, steps: np.ndarray) -> int:
    """List the steps that are taken in one cell. Returns their number."""
    found = uint64(0)
    for i in range(len(outcome)):
        steps[found] = i
        found += uint64(cell_of[outcome[i]] == cell)
    return signed(found)


@kernel
def take_samples(steps: np.ndarray, x: np.ndarray, d: Any, exponent: Any, out: Samples) -> None:
    for k in range(len(steps)):
        i = steps[k]
        out.x[k] = x[i]
        if d is not None:
            out.d[k] = d[i]
        if exponent is not None:
            out.exponent[k] = exponent[i]


@kernel
def sum_samples(number: np.ndarray, steps: Any, x: np.ndarray, d: Any, exponent: Any, out: Samples) -> None:
    """Add the sample of each step i, or of those in `steps`, to out[number[i]]. With d=None, D counts the samples."""
    for v in range(len(out.x)):
        out.x[v], out.d[v] = 0.0, 0.0
        if exponent is not None:
            out.exponent[v] = 0
    for k in range(len(number) if steps is None else len(steps)):
        i = uint64(k if steps is None else steps[k])
        v, share = number[i], 1.0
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
