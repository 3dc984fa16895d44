"""A comprehension or a `for` loop that appends a costly number in each round, as one loop that fills memory.

Written out, it would be slow to compile. Its first round is written out all the same, and shows what the others are
like. The loop stands only if it is like that round, and has no further check that could stop a run. Otherwise tracing
starts again, and writes out every round.
"""

import contextlib
from collections.abc import Hashable, Iterator
from typing import Any

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.arithmetic.numbers import Varying, types_of
from mcdist.compiler.bounds import INT64
from mcdist.compiler.code import Unsupported, current
from mcdist.compiler.containers.loops import ENDLESS
from mcdist.compiler.containers.values import same, varies
from mcdist.compiler.frontend.cursor import Cursor
from mcdist.compiler.frontend.waiting import WaitingLanes
from mcdist.compiler.growth import Retrace
from mcdist.compiler.storage import memory
from mcdist.compiler.storage.aliases import own

LEAST_SAVING = 1500  # instructions: about a tenth of a second of compiling
COST_OF_AN_ITEM = 8  # the instructions that a loop still takes for each
MOST_COST_OF_A_ROUND = 1.5  # of the loop, over that of the round that is written out


class _LaterItems:
    """Those that the loop's rounds append to one list. They must have the types of its last item so far."""

    def __init__(self, items: list[Any], rounds: int) -> None:
        self.items = items
        self.types, self.bounds = types_of(items[-1]), numbers.bounds_of(items[-1])
        self.buffer = memory.allocate(list, (rounds,), self.types, INT64).buffer

    def keep(self, appended: Any, position: Any, lanes: Any) -> None:
        """`appended` is what a round has made of an empty list."""
        if type(appended) is not list or len(appended) != 1 or types_of(appended[0]) != self.types:
            raise Retrace
        self.bounds = self.bounds.union(numbers.bounds_of(appended[0]))
        memory.put(self.buffer, position, appended[0], lanes)

    def append_all(self, positions: range) -> None:
        self.items += [numbers.labelled(memory.get(self.buffer, at, self.bounds), self.types) for at in positions]


class ListLoop:
    """It is made before a round that is written out, from the lanes that begin that round."""

    def __init__(self, site: Hashable, lanes: WaitingLanes) -> None:
        self.site, self.lanes, self.start = site, lanes, current().mark()
        self.cursor: Cursor = lanes.stack[-1]
        self.lengths = {place: len(items) for place, items in lanes.new_lists().items() if type(items) is list}
        self.later: dict[int, _LaterItems] = {}  # by the place of each list

    def _lengthened(self, lanes: WaitingLanes) -> dict[int, list[Any]]:
        """The lists to which the round has appended one number that varies."""
        lists = {place: items for place, items in lanes.new_lists().items() if type(items) is list}
        longer = {place: items for place, items in lists.items() if len(items) - 1 == self.lengths.get(place)}
        return {place: items for place, items in longer.items() if isinstance(items[-1], Varying)}

    def pays(self, lanes: WaitingLanes) -> bool:
        """Whether to try the other rounds as a loop. These lanes have ended the round that is written out."""
        code = current()
        if self.site in code.growth.written_out or not self._lengthened(lanes):
            return False
        saving_of_a_round = len(code.instructions) - self.start.instructions - COST_OF_AN_ITEM
        rounds = self.cursor.length - self.cursor.position[0]
        return rounds * saving_of_a_round >= LEAST_SAVING and not self.cursor.reads_names

    @contextlib.contextmanager
    def filling(self, lanes: WaitingLanes) -> Iterator[None]:
        """Within, the other rounds are traced as a loop. The lists have their items afterwards."""
        code, positions = current(), range(self.cursor.position[0], self.cursor.length)
        first, shared = code.mark(), len(code.shared)
        with code.growth.on_trial(self.site, Unsupported):
            self.lanes = lanes
            self.later = {place: _LaterItems(items, positions.stop) for place, items in self._lengthened(lanes).items()}
            yield
            size_of_round = first.instructions - self.start.instructions
            is_as_cheap = len(code.instructions) - first.instructions <= MOST_COST_OF_A_ROUND * size_of_round
            new_checks = set(code.faults[first.faults :]) - set(code.faults[self.start.faults : first.faults])
            if not is_as_cheap or len(code.shared) > shared or any(check.reason != ENDLESS for check in new_checks):
                raise Retrace
        for later in self.later.values():
            later.append_all(positions)

    def entering(self, lanes: WaitingLanes) -> WaitingLanes:
        """For a round of the loop, with an empty list in place of each that it appends to."""
        return lanes.with_lists({place: own([]) for place in self.later})

    def leaving(self, lanes: WaitingLanes | None) -> WaitingLanes:
        """After that round, with the lists themselves again. A variable that was a constant must still be that one."""
        if lanes is None:
            raise Retrace
        for place, later in self.later.items():
            later.keep(lanes.new_lists()[place], self.cursor.position[0] - 1, lanes.mask)
        lanes = lanes.with_lists({place: later.items for place, later in self.later.items()})
        pairs = zip(self.lanes.variables, lanes.variables, strict=True)
        if not all(varies(old.value) or same(old.value, new.value) for old, new in pairs):
            raise Retrace
        return lanes
