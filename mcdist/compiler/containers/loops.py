"""Loops that compiled code runs, as their number of rounds is large or differs from lane to lane.

A loop carries each number that it changes in a *slot*, and each long list or array that it replaces in a *room*, which
is a buffer of its own. Its *form* is its variables with a slot or a room in each such place. Begin with `roll`.
"""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.arithmetic.numbers import Varying, kind_of, operand, types_of, widest
from mcdist.compiler.arithmetic.scalars import Types
from mcdist.compiler.code import Mistake, Unsupported, current
from mcdist.compiler.containers import symbols
from mcdist.compiler.containers.values import (
    NOTHING,
    LoopState,
    may_be_stored,
    members,
    outline,
    rebuild,
    same,
    settle,
    stored_cases,
)
from mcdist.compiler.known import is_a
from mcdist.compiler.storage import memory, moves
from mcdist.compiler.storage.aliases import contents, named_twice, own, references, refill, share
from mcdist.compiler.storage.stored import Buffer, Stored
from mcdist.compiler.storage.sweeps import new_slot

ENDLESS = "has a loop that does not end"


def _differences(combine: Callable[[Any, Any], Any], old: Any, new: Any) -> Any:
    """`old`, with combine(a, b) in each place where `new` has something else."""
    if new is NOTHING or same(old, new) or _has_the_same_items(old, new):
        return old
    if may_be_stored(new) or may_be_stored(old):
        return combine(old, new)
    given = [new] if old is NOTHING else [old, new]
    if all(map(symbols.is_scalar, given)) and (form := symbols.scalar_form(*given)).symbols:
        old_place, old_number = (NOTHING, NOTHING) if old is NOTHING else form.split(old)
        new_place, new_number = form.split(new)
        return form.joined(combine(old_place, new_place), _differences(combine, old_number, new_number))
    old, new = settle(old), settle(new)
    if old is NOTHING and outline(new):
        return rebuild(new, [_differences(combine, NOTHING, part) for part in members(new)])
    if outline(old) and outline(old) == outline(new):
        return rebuild(old, [_differences(combine, a, b) for a, b in zip(members(old), members(new), strict=True)])
    if old is NOTHING or (kind_of(old) and kind_of(new)):
        return combine(old, new)
    raise _changed_form()


def _has_the_same_items(old: Any, new: Any) -> bool:
    """A quick test for the contents of the many containers that a loop does not touch."""
    return type(old) is type(new) is tuple and len(old) == len(new) and all(map(operator.is_, old, new))


def _changed_form() -> Unsupported:
    return Unsupported(
        "has a loop that changes a variable's form, such as the length of a tuple or the keys of a dict",
        "Give the variable its whole form before the loop. Build a list with `append` or a comprehension in brackets.",
    )


def _cases(*values: Any) -> list[moves.Cases]:
    """Of long lists or arrays that a loop is to carry in one place."""
    found = [[] if value is NOTHING else stored_cases(value) for value in values]
    if None in found or len({moves.class_and_shape(option) for cases in found for _, option in cases or ()}) != 1:
        raise _changed_form()
    return [cases or [] for cases in found]


def _replaced(old: Any, new: Any) -> list[Any]:
    """The lists and arrays in the places where the two differ. The loop carries a copy for each such place."""
    if new is NOTHING or isinstance(new, LoopState) or same(old, new):
        return []
    if old is NOTHING and is_a(new, tuple):
        old = (NOTHING,) * len(new)
    if is_a(old, tuple) and is_a(new, tuple) and len(old) == len(new):
        return [found for a, b in zip(old, new, strict=True) for found in _replaced(a, b)]
    return references((old, new))


def _has_other_names(containers: list[Any], groups: tuple[Any, ...]) -> bool:
    """If none has, the copies are as good as the originals. `groups` are the variables of different lanes."""
    code = current()
    names = {id(found) for frame in code.frames[:-1] if frame for found in references((frame.variables, frame.items))}
    names = names.union(*map(named_twice, groups))
    return any(key in names or key in code.shared or key not in code.owned for key in map(id, containers))


def _move_in_all_lanes(wanted: list[tuple[Stored, moves.Cases]]) -> None:
    """A lane that never enters the loop also reads what the loop carries, once that is over."""
    with current().under(True):
        moves.move_all(wanted)


class _Attempt:
    """One try at writing a loop. It holds if its body changes nothing but the numbers that were given slots."""

    def __init__(self) -> None:
        self.slots: dict[int, Varying] = {}  # by the number of the register that is read from each
        self.rooms: dict[Buffer, Types] = {}  # the same for long lists and arrays, with the types they have room for
        self.moves: list[tuple[Stored, moves.Cases]] = []
        self.holds = True

    def _open_room(self, first: Any, later: Any) -> Stored:
        firsts, laters = _cases(first, later)
        room = moves.room_for([option for _, option in (*firsts, *laters)])
        memory.put(room.buffer, 0, 0)  # so that it is kept from here on, even with nothing in it
        _move_in_all_lanes([(room, firsts)])
        self.rooms[room.buffer] = room.buffer.types
        return room

    def _store_in_room(self, old: Any, new: Any) -> Stored:
        olds, news = _cases(old, new)
        wider = moves.room_for([option for _, option in (*olds, *news)])
        is_open = isinstance(old, Stored) and self.rooms.get(old.buffer) == wider.buffer.types
        self.holds &= is_open
        self.moves.append((old, news))
        return old if is_open else wider

    def close_rooms(self) -> None:
        self.holds &= all(buffer.types == types for buffer, types in self.rooms.items())
        if self.holds:
            _move_in_all_lanes(self.moves)

    def open_slot(self, first: Any, later: Any) -> Any:
        if isinstance(later, Stored):
            return self._open_room(first, later)
        if not kind_of(later):
            return later
        first = numbers.labelled(0, types_of(later)) if first is NOTHING else first
        value = new_slot(widest(first, later), types_of(first, later), first)
        self.slots[value.register.number] = value
        self.store(value, first)
        return value

    def store(self, old: Any, new: Any) -> Any:
        if may_be_stored(old) or may_be_stored(new):
            return self._store_in_room(old, new)
        if not kind_of(new):
            self.holds = False
            return new
        kind = widest(new) if old is NOTHING else widest(old, new)
        types = types_of(new) if old is NOTHING else types_of(old, new)
        if isinstance(old, Varying) and old.register.number in self.slots and old.types == types:
            current().add("write", operand(numbers.within(new, old.register.bounds), kind), detail=old.register.number)
            return old
        self.holds = False
        return new_slot(kind, types)

    def load(self) -> None:
        for number, value in self.slots.items():
            current().add("read", result=value.register, detail=number)


class _Surroundings:
    """The variables and the containers as they were before a loop, from which each attempt at it starts."""

    def __init__(self, variables: Any) -> None:
        self.owned = dict(current().owned)
        self.containers = [each for each, _ in self.owned.values() if not isinstance(each, Buffer)]
        self.buffers = {each: dataclasses.replace(each) for each, _ in self.owned.values() if isinstance(each, Buffer)}
        self.before = self.with_contents(variables)
        self.is_aliased = False  # whether the loop replaces a container that has another name

    def with_contents(self, variables: Any) -> tuple[Any, tuple[Any, ...]]:
        """All that a loop may change: these variables, and what each container now holds."""
        return variables, tuple(map(contents, self.containers))

    def _fill(self, held: tuple[Any, ...]) -> None:
        for container, items in zip(self.containers, held, strict=True):
            refill(container, items)

    def enter(self, form: Any) -> Any:
        """The variables, as copies that a round may change. The containers get their slots too."""
        variables, held = _differences(lambda _, carried: own(carried), self.before, form)
        self._fill(held)
        if self.is_aliased:
            share(_replaced(self.before, (variables, held)))
        return variables

    def shared(self) -> set[int]:
        """The containers that may not be written to."""
        return self.owned.keys() & current().shared

    def note_aliases(self, after: Any) -> bool:
        """Whether it is news that a replaced container has another name. The round may then have written to it."""
        replaced = _replaced(self.before, after)
        was_known = self.is_aliased
        if replaced and (was_known or _has_other_names(replaced, (*self.before[0], *after[0]))):
            share(replaced)
            self.is_aliased = True
        return self.is_aliased and not was_known

    def widened(self) -> list[Buffer]:
        """Those to which a round has given other types."""
        return [each for each, old in self.buffers.items() if (each.types, each.region) != (old.types, old.region)]

    def widen_beforehand(self, buffer: Buffer) -> None:
        """Do once, before the loop, what its round has done to the buffer's types."""
        old, types = self.buffers[buffer], buffer.types
        buffer.types, buffer.region, buffer.constants = old.types, old.region, old.constants
        memory.prepare(buffer, types)
        self.buffers[buffer] = dataclasses.replace(buffer)

    def restore(self) -> None:
        current().owned = dict(self.owned)
        self._fill(self.before[1])


def roll(variables: Any, going: Callable[[Any], Any], body: Callable[[Any], Any]) -> Any:
    """While going(variables) holds in any lane, variables = body(variables).

    Which numbers the body changes, and to what kind, is found by writing it again until nothing more shows.
    """
    code, surroundings = current(), _Surroundings(variables)
    outer_mask, before_outer_loop = code.mask, code.before_loop
    later = surroundings.before
    while True:
        start, attempt = code.mark(), _Attempt()
        code.mask = outer_mask
        form = _differences(attempt.open_slot, surroundings.before, later)
        code.add("loop", detail=code.fault(ENDLESS, Mistake))
        attempt.load()
        entering = surroundings.enter(form)
        mask = going(entering)
        code.add("while", operand(mask, bool))

        first_of_body, shared = len(code.instructions), surroundings.shared()
        code.before_loop = set(code.owned)
        after = surroundings.with_contents(body(entering))
        code.before_loop = before_outer_loop
        attempt.holds &= not surroundings.note_aliases(after)
        attempt.holds &= shared == surroundings.shared()

        code.mask = mask
        later = _differences(attempt.store, form, after)
        widened = surroundings.widened()
        attempt.holds &= not widened
        code.mask = outer_mask  # with the lanes that have just left
        attempt.close_rooms()
        surroundings.restore()
        if attempt.holds:
            code.add("repeat", operand(mask, bool))
            code.expire(first_of_body)
            return surroundings.enter(form)

        code.take_back(start)
        for buffer in widened:
            surroundings.widen_beforehand(buffer)
