"""Alias tables: one row per state, which folds the behavior policy into the transitions.

A row has a power of two of slots, and starts at a multiple of its width. Its address is
`start + width / 2 - 1`, from which `address ^ (address + 1)` recovers `width - 1`.

Look-ups are most of a step's cost, so a slot is two words that one look-up fetches. Each holds one of
its two choices in the low bits, and half of a coarse threshold above them. A choice is an outcome
and, if there is room, the address of the next row below it.

After the rows comes the idle slot. Lanes whose episode has ended take it, and it leaves them ended.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint32, uint64

from mcdist.kernels.jit import inline, signed

MOST_CHOICE_BITS = 28


class Slots(NamedTuple):
    """A draw whose top bits are below the threshold takes the first choice."""

    words: np.ndarray  # the two words, as one uint64
    fine: np.ndarray  # the threshold's next 64 bits
    next_row: np.ndarray  # by outcome
    end: int  # the address after an episode's last step
    choice_bits: int
    row_bits: int  # of a choice; 0 if the address must be looked up
    threshold_bits: int


class StateRows(NamedTuple):
    """What rows are built from. Row r's action a has the outcomes from offsets[r * actions + a]."""

    address: np.ndarray
    offsets: np.ndarray
    probability: np.ndarray
    first_outcome: int  # the number of the outcome at offset 0
    mass: np.ndarray  # room to build the widest row
    stack: np.ndarray
    choice: np.ndarray


def lay_out(sizes: np.ndarray, next_state: np.ndarray, idle_outcome: int) -> tuple[np.ndarray, Slots, int]:
    """Addresses, empty slots and the greatest width, for rows with these numbers of outcomes.

    The idle slot draws `idle_outcome`, which must be one of those in `next_state`.
    """
    widths = 1 << np.frexp(np.maximum(sizes, 2) - 1)[1].astype(np.int64)
    widest_first = np.argsort(-widths, kind="stable")
    starts = np.empty_like(widths)
    starts[widest_first] = np.cumsum(widths[widest_first]) - widths[widest_first]
    size, widest = int(widths.sum()), int(widths.max())
    outcome_bits, row_bits = (len(next_state) - 1).bit_length(), (size - 1).bit_length()
    end = (1 << row_bits) - 1
    row_bits *= outcome_bits + row_bits <= MOST_CHOICE_BITS
    choice_bits = max(outcome_bits + row_bits, 24)
    threshold_bits = min(2 * (32 - choice_bits), 33 - widest.bit_length())  # the draw's low bits pick the slot
    address = np.append(starts + widths // 2 - 1, end).astype(uint32)
    words, fine = np.zeros(size + 1, uint64), np.zeros(size + 1, uint64)
    idle = idle_outcome << row_bits | end if row_bits else idle_outcome
    words[size] = idle | idle << 32
    return address, Slots(words, fine, address[next_state], end, choice_bits, row_bits, threshold_bits), widest


@inline
def _set(slots: Slots, slot: int, share: float, first: int, second: int) -> None:
    scaled = share * (1 << slots.threshold_bits)
    whole, half = signed(scaled), 32 - slots.choice_bits
    top = whole << (32 - slots.threshold_bits)
    first, second = first | top >> slots.choice_bits << slots.choice_bits, second | top << half & 0xFFFFFFFF
    slots.words[slot], slots.fine[slot] = first | second << 32, uint64((scaled - whole) * 2.0**64)


@inline
def fill_row(slots: Slots, rows: StateRows, row: int, policy: np.ndarray) -> None:
    """Vose's method."""
    mass, stack, choice = rows.mass, rows.stack, rows.choice
    address = signed(rows.address[row])
    width = (address ^ (address + 1)) + 1
    start = address & -width
    used, likeliest, total = 0, 0, 0.0
    for action in range(len(policy)):
        if policy[action] > 0:
            pair = row * len(policy) + action
            for offset in range(rows.offsets[pair], rows.offsets[pair + 1]):
                outcome = rows.first_outcome + offset
                choice[used] = outcome << slots.row_bits | slots.next_row[outcome] if slots.row_bits else outcome
                mass[used] = policy[action] * rows.probability[offset]
                likeliest = used if mass[used] > mass[likeliest] else likeliest
                total += mass[used]
                used += 1
    light, heavy = 0, width  # two stacks, from the two ends of one array
    for j in range(width):
        mass[j] = mass[j] * width / total if j < used else 0.0
        if j >= used:  # padding names a real outcome, so rounding cannot draw an impossible one
            choice[j] = choice[likeliest]
        _set(slots, start + j, 0.0, choice[j], choice[j])
        if mass[j] < 1:
            stack[light] = j
            light += 1
        else:
            heavy -= 1
            stack[heavy] = j
    while light > 0 and heavy < width:
        light -= 1
        j, donor = stack[light], stack[heavy]
        _set(slots, start + j, mass[j], choice[j], choice[donor])
        mass[donor] = (mass[donor] + mass[j]) - 1
        if mass[donor] < 1:
            heavy += 1
            stack[light] = donor
            light += 1
