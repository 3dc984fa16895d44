"""From one sample a step to one sample per episode and cell, for when a cell can recur."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from mcdist.core.episodes import sort_by_episode
from mcdist.estimators.moments import CUT, power
from mcdist.estimators.returns import Samples
from mcdist.kernels.jit import kernel, signed
from mcdist.kernels.lanes import Scratch


class Visits(NamedTuple):
    """Visit numbers follow the order of episodes, and within one the order of first arrival."""

    order: np.ndarray  # the steps, one episode after another
    number: np.ndarray  # the visit that each of those belongs to
    first_step: np.ndarray  # by visit
    outcome: np.ndarray
    episode: np.ndarray
    ends: np.ndarray  # by episode: where its steps end in `order`
    latest: np.ndarray  # by cell: its latest visit, counted over all blocks. The last entry is that count.


def visit_buffers(scratch: Scratch, name: str, steps: int, episodes: int, cells: int) -> Visits:
    order, number, first_step, outcome, episode = (scratch(name + str(i), steps, np.uint32) for i in range(5))
    ends = scratch(name + "ends", episodes + 1, np.uint32)
    # Stamps from earlier blocks are harmless only while the count after them keeps its place.
    latest = scratch(f"{name}latest{cells.bit_length()}", (1 << cells.bit_length()) + 1, np.int64)
    return Visits(order, number, first_step, outcome, episode, ends, latest)


@kernel
def find_visits(episode: np.ndarray, outcome: np.ndarray, episodes: int, cell_of: np.ndarray, visits: Visits) -> int:
    order, ends, latest = visits.order, visits.ends, visits.latest
    sort_by_episode(episode, order, ends[: episodes + 1])
    base, found, begin = latest[-1] + 1, 0, 0
    for e in range(episodes):
        opening = base + found
        for place in range(begin, ends[e]):
            step = order[uint64(place)]
            cell = cell_of[outcome[step]]
            new = latest[cell] < opening
            # Written every time and kept only if new, as a branch here would mispredict.
            visits.first_step[uint64(found)], visits.outcome[uint64(found)] = step, outcome[step]
            visits.episode[uint64(found)] = e
            latest[cell] += new * (base + found - latest[cell])
            visits.number[uint64(place)] = latest[cell] - base
            found += new
        begin = signed(ends[e])
    latest[-1] += found
    return found


@kernel
def collect(visits: Visits, found: int, x: np.ndarray, d: Any, exponent: Any, every: bool, out: Samples) -> None:
    """Each visit's first sample, or the sum of all. With d=None, D counts the samples."""
    for v in range(found):
        step = visits.first_step[v]
        out.x[v], out.d[v] = x[step], 1.0 if d is None else d[step]
        if exponent is not None:
            out.exponent[v] = exponent[step]
    for place in range(len(x) if every else 0):
        step, v = visits.order[place], visits.number[place]
        later = 1.0 * (step != visits.first_step[v])
        share = later
        if exponent is not None:
            if exponent[step] != out.exponent[v] and (x[step] != 0 if d is None else d[step] != 0):
                empty = out.x[v] == 0 if d is None else out.d[v] == 0
                if empty or exponent[step] > out.exponent[v]:
                    shrink = 0.0 if empty else power(out.exponent[v] - exponent[step])
                    out.x[v], out.exponent[v] = out.x[v] * shrink, exponent[step]
                    if d is not None:
                        out.d[v] *= shrink
                share = power(exponent[step] - out.exponent[v])
        out.x[v] += share * x[step]
        out.d[v] += later if d is None else share * d[step]


@kernel
def count_cuts(
    records: np.ndarray, cell_of: np.ndarray, outcome: np.ndarray, episode: np.ndarray, cut: np.ndarray
) -> None:
    for i in range(len(outcome)):
        records[cell_of[outcome[i]], CUT] += cut[episode[i]]
