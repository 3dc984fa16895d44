"""Long lists and arrays that go on under one name: into the next round of a loop, or into the next step."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.storage import memory
from mcdist.compiler.storage.stored import Stored

Cases = Sequence[tuple[Any, Stored]]  # each thing that a value may be, with the lanes in which it is


def class_and_shape(items: Stored) -> tuple[type, tuple[int, ...]]:
    return items.cls, items.shape


def are_alike(options: Sequence[Stored]) -> bool:
    """Whether one list or array can stand for them all."""
    are_of_one_type = options[0].cls is not np.ndarray or len({each.buffer.types for each in options}) == 1
    return len(set(map(class_and_shape, options))) == 1 and are_of_one_type


def room_for(options: Sequence[Stored]) -> Stored:
    types = frozenset().union(*[each.buffer.types for each in options])
    bounds = max((each.buffer.bounds for each in options), key=lambda bounds: bounds.size)
    return memory.allocate(*class_and_shape(options[0]), types, bounds)


def merged(cases: Cases) -> Stored:
    made = room_for([source for _, source in cases])
    _move(made, cases)
    return made


def _move(target: Stored, cases: Cases) -> None:
    for lanes, source in cases:
        memory.copy_into(target, source, lanes)


def _is_there(source: Stored, target: Stored) -> bool:
    return source.buffer.region == target.buffer.region and source.is_whole


def move_all(moves: Sequence[tuple[Stored, Cases]]) -> None:
    """Fill each target from its sources, as if all at once."""
    waiting = [(target, [case for case in cases if not _is_there(case[1], target)]) for target, cases in moves]
    while waiting:
        needed = {source.buffer.region for _, cases in waiting for _, source in cases}
        place = next((at for at, (target, _) in enumerate(waiting) if target.buffer.region not in needed), None)
        if place is None:
            waiting = [(target, [_set_aside(*case) for case in cases]) for target, cases in waiting]
        else:
            _move(*waiting.pop(place))


def _set_aside(lanes: Any, source: Stored) -> tuple[Any, Stored]:
    with numbers.only_where(lanes):
        return lanes, memory.copy_of(source)
