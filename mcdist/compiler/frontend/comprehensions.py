"""A comprehension of costly numbers, as one loop that fills memory. Written out, it would be slow to compile.

Its first round is written out, and shows what the others are like. The loop stands only if it is like that round, with
no further check that could stop a run. Otherwise tracing starts again, and writes out every round.
"""

import contextlib
from collections.abc import Hashable, Iterator
from typing import Any

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.arithmetic.numbers import Varying, types_of
from mcdist.compiler.bounds import INT64
from mcdist.compiler.code import Mark, Unsupported, current
from mcdist.compiler.containers.loops import ENDLESS
from mcdist.compiler.frontend.cursor import Cursor
from mcdist.compiler.growth import Retrace
from mcdist.compiler.storage import memory

LEAST_SAVING = 1500  # instructions: about a tenth of a second of compiling
COST_OF_AN_ITEM = 8  # the instructions that a loop still takes for each
MOST_COST_OF_A_ROUND = 1.5  # of the loop, over that of the round that is written out


class Comprehension:
    """`items` is the list so far. The round that has made its last item began at `start`, and has just ended."""

    def __init__(self, site: Hashable, items: Any, cursor: Cursor, start: Mark) -> None:
        code = current()
        self.site, self.items, self.cursor = site, items, cursor
        self.size_of_round = len(code.instructions) - start.instructions
        self.checks = set(code.faults[start.faults :])

    def is_worth_a_loop(self) -> bool:
        if self.site in current().growth.written_out or type(self.items) is not list:
            return False
        saving = (self.cursor.length - len(self.items)) * (self.size_of_round - COST_OF_AN_ITEM)
        return saving >= LEAST_SAVING and isinstance(self.items[-1], Varying) and not self.cursor.reads_names

    @contextlib.contextmanager
    def filling(self) -> Iterator[None]:
        """Within, the other rounds are traced as a loop. The list has their items afterwards."""
        code, length = current(), self.cursor.length
        types, bounds = types_of(self.items[-1]), numbers.bounds_of(self.items[-1])
        start, shared = code.mark(), len(code.shared)

        def keep(position: Any, value: Any) -> None:
            nonlocal bounds
            if types_of(value) != types:
                raise Retrace
            bounds = bounds.union(numbers.bounds_of(value))
            memory.put(buffer, position, value, code.mask)

        with code.growth.on_trial(self.site, Unsupported):
            buffer = memory.allocate(list, (length,), types, INT64).buffer
            self.cursor.keep = keep
            yield
            if len(code.shared) > shared or not self._is_like_its_round(start):
                raise Retrace
        later = [memory.get(buffer, position, bounds) for position in range(len(self.items), length)]
        self.items += [numbers.labelled(number, types) for number in later]

    def _is_like_its_round(self, start: Mark) -> bool:
        """Whether the loop that has been written since is about as cheap, and can fail in no other way."""
        code = current()
        is_as_cheap = len(code.instructions) - start.instructions <= MOST_COST_OF_A_ROUND * self.size_of_round
        new_checks = set(code.faults[start.faults :]) - self.checks
        return is_as_cheap and all(check.reason == ENDLESS for check in new_checks)
