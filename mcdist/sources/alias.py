"""Alias tables: one row per state, which folds the behavior policy into the transitions.

A row has a power of two of slots, and starts at a multiple of its width. Its address is
`start + width / 2 - 1`, from which `address ^ (address + 1)` recovers `width - 1`.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint32, uint64

from mcdist.jit import inline

END = 0xFFFFFFFF  # the address after an episode's last step


class Slots(NamedTuple):
    """A draw below a slot's threshold takes choice 2 * slot, and any other 2 * slot + 1."""

    threshold: np.ndarray
    fine: np.ndarray  # the threshold's next 32 bits
    choice: np.ndarray  # an outcome in the low half, its next row's address in the high half


class Rows(NamedTuple):
    """What rows are built from. Row r's action a has outcomes offsets[r * actions + a] onwards."""

    address: np.ndarray  # by row, and END last
    offsets: np.ndarray
    probability: np.ndarray
    next_state: np.ndarray
    mass: np.ndarray  # room to build the widest row
    stack: np.ndarray


def lay_out(sizes: np.ndarray) -> tuple[np.ndarray, Slots, int]:
    """Addresses, empty slots and the greatest width, for rows with these numbers of outcomes."""
    widths = 1 << np.frexp(np.maximum(sizes, 2) - 1)[1].astype(np.int64)
    widest_first = np.argsort(-widths, kind="stable")
    starts = np.empty_like(widths)
    starts[widest_first] = np.cumsum(widths[widest_first]) - widths[widest_first]
    size = widths.sum()
    slots = Slots(np.zeros(size, uint32), np.zeros(size, uint32), np.zeros(2 * size, uint64))
    return np.append(starts + widths // 2 - 1, END).astype(uint32), slots, widths.max()


@inline
def fill_row(slots: Slots, rows: Rows, row: int, policy: np.ndarray) -> None:
    """Vose's method."""
    mass, stack, choice = rows.mass, rows.stack, slots.choice
    address = np.int64(rows.address[row])
    width = (address ^ (address + 1)) + 1
    start = address & -width
    used, likeliest, total = 0, 0, 0.0
    for action in range(len(policy)):
        if policy[action] > 0:
            pair = row * len(policy) + action
            for outcome in range(rows.offsets[pair], rows.offsets[pair + 1]):
                next_row = rows.address[rows.next_state[outcome]]
                choice[2 * (start + used)] = uint64(outcome) | (uint64(next_row) << uint64(32))
                mass[used] = policy[action] * rows.probability[outcome]
                likeliest = used if mass[used] > mass[likeliest] else likeliest
                total += mass[used]
                used += 1
    light, heavy = 0, width  # two stacks, from the two ends of one array
    for j in range(width):
        slot = start + j
        mass[j] = mass[j] * width / total if j < used else 0.0
        if j >= used:  # padding names a real outcome, so rounding cannot draw an impossible one
            choice[2 * slot] = choice[2 * (start + likeliest)]
        choice[2 * slot + 1] = choice[2 * slot]
        slots.threshold[slot], slots.fine[slot] = j, 0
        if mass[j] < 1:
            stack[light] = j
            light += 1
        else:
            heavy -= 1
            stack[heavy] = j
    while light > 0 and heavy < width:
        light -= 1
        j, donor = stack[light], stack[heavy]
        # A draw's low bits pick the slot. The threshold repeats them, so one compare decides.
        scaled = mass[j] * (2.0**32 / width)
        whole = np.int64(scaled)
        slots.threshold[start + j] = whole * width + j
        slots.fine[start + j] = np.int64((scaled - whole) * 2.0**32)
        choice[2 * (start + j) + 1] = choice[2 * (start + donor)]
        mass[donor] = (mass[donor] + mass[j]) - 1
        if mass[donor] < 1:
            heavy += 1
            stack[light] = donor
            light += 1
