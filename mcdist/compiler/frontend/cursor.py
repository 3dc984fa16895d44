"""The state of a `for` loop."""

import contextlib
import copy
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.code import Unreachable
from mcdist.compiler.containers import values
from mcdist.compiler.containers.iterators import (
    DictView,
    LazyItems,
    VaryingRange,
    box,
    can_be_indexed,
    dict_view,
    elements,
    frozen_parts,
    gathered_early,
    item_at,
    rounds_over,
)
from mcdist.compiler.containers.values import NOTHING, Picked, apply
from mcdist.compiler.known import PrivateList, is_a, is_record, is_sequence
from mcdist.compiler.storage.aliases import is_owned, parts_of
from mcdist.compiler.storage.stored import Stored


class Cursor(values.LoopState):
    """Where a `for` loop has got to. All its lanes keep in step."""

    def __init__(self, items: Any) -> None:
        self.inputs = (items,)
        self.frozen = frozen_parts(items)
        self.at_first = _readable(self.frozen)
        self.items = _by_position(items)
        self.position = box(0)
        self.is_within = False  # whether every lane that comes is known to have another round

    def held(self) -> tuple[Any, ...]:
        """An iterator's inputs, and whatever it has given of them or made from them."""
        is_gathered = self.items is not self.inputs[0] and not isinstance(self.items, LazyItems)
        return (*self.inputs, *parts_of(self.items)) if is_gathered else self.inputs

    def restarted(self) -> "Cursor":
        other = copy.copy(self)
        other.position = box(0)
        return other

    @property
    def length(self) -> Any:
        """That of a range whose ends vary may be negative."""
        return self.items.length if isinstance(self.items, VaryingRange) else rounds_over(self.items)

    @property
    def reads_names(self) -> bool:
        """Whether its items hold texts or records, which a loop that is not unrolled would have to pick among."""
        is_listed = type(self.items) in (LazyItems, DictView) or is_a(self.items, tuple, list)
        return is_listed and any(map(_holds_names, elements(self.items)[:1]))

    def has_more(self) -> Any:
        return self.position[0] < self.length

    def advance(self) -> tuple[Any, Any]:
        """The next item, and the lanes that have one."""
        now = _readable(self.frozen)
        if len(now) != len(self.at_first) or not all(map(values.same, now, self.at_first)):
            numbers.fail_if(True, "changes what an iterator is reading (make a list of it first)")
        position, length = self.position[0], self.length
        more = self.is_within or position < length
        if more is False:
            return NOTHING, False
        position = numbers.known_below(position, length)
        self.position[0] = position + 1
        if isinstance(self.items, VaryingRange | range):
            return item_at(self.items, position), more
        with numbers.only_where(more), contextlib.suppress(Unreachable):
            return item_at(self.items, position), more
        return NOTHING, False  # no lane can have an item

    def finish(self) -> None:
        """Let the next round find no item."""
        self.items = []
        self.position = PrivateList([0])
        self.is_within = False


def _by_position(items: Any) -> Any:
    """In a form of which a loop can take any round's item."""
    items = gathered_early(dict_view(dict.keys, items) if type(items) is dict else items)
    if isinstance(items, Picked):
        return items if can_be_indexed(items) else apply(lambda case: tuple(elements(case)), items)
    has_positions = isinstance(items, VaryingRange | LazyItems | Stored | range) or is_sequence(items)
    return items if has_positions else elements(items)


def _holds_names(value: Any) -> bool:
    return any(map(_holds_names, value)) if is_a(value, tuple) else isinstance(value, str) or is_record(value)


def _readable(value: Any, within: tuple[int, ...] = ()) -> list[Any]:
    """All that can be read through a value, and that traced code could change."""
    if id(value) in within or (is_a(value, list, np.ndarray, dict) and not is_owned(value)):
        return []
    if isinstance(value, Stored):
        return [value.buffer.version]
    parts = tuple(value.flat) if is_a(value, np.ndarray) else parts_of(value)
    if isinstance(value, Picked):
        parts = value.index, *parts
    return [found for part in parts for found in _readable(part, (*within, id(value)))] if parts else [value]
