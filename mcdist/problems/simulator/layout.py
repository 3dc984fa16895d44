"""How a LiveEpisode lies in the columns of a row."""

import itertools
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mcdist.compiler.arithmetic import numbers, scalars
from mcdist.compiler.arithmetic.numbers import EXACT, Varying, kind_of, labelled, types_of
from mcdist.compiler.code import Unreachable, Unsupported, current
from mcdist.compiler.containers import values
from mcdist.compiler.containers.symbols import MAX_SYMBOLS, is_symbol
from mcdist.compiler.containers.values import Picked, each_case, options
from mcdist.compiler.functions import growing, growing_methods
from mcdist.compiler.growth import Growth
from mcdist.compiler.instructions import Region
from mcdist.compiler.known import Growing, Instance, class_of, is_a, is_frozen
from mcdist.compiler.storage import aliases, memory, moves, queues
from mcdist.compiler.storage.stored import ENDS, MAX_SIZE, Buffer, Stored, new_window
from mcdist.problems.simulator import states
from mcdist.problems.simulator.game import LiveEpisode
from mcdist.problems.simulator.states import State, fields, filled, leaves, parts, rebuilt, traced

MAX_FORMS = 16
Path = tuple[int, ...]  # to a part of the state, by its place within each that holds it
Number = Any  # Python's own, or one that varies


class Numbers(frozenset[type]):
    """A leaf of a form that is a number, of one of these types."""

    width = 1

    @property
    def types(self) -> scalars.Types:
        return frozenset(self)

    def widened(self, other: "Numbers") -> "Numbers":
        return Numbers(self | other)

    def traced(self, column: Varying, symbols: list[State]) -> State:
        return labelled(column, self.types)

    def real(self, column: float, symbols: list[State]) -> State:
        return scalars.widest_type(self.types)(column)


class Symbols(frozenset[int]):
    """A leaf that is a text, None or a member of an enum. Its column holds one of these places among the symbols."""

    types = frozenset([int])
    width = 1

    def widened(self, other: "Symbols") -> "Symbols":
        return Symbols(self | other)

    def traced(self, column: Varying, symbols: list[State]) -> State:
        codes = sorted(self)
        place = sum(column >= code for code in codes[1:])
        options = [symbols[code] for code in codes]
        return Picked(options, place) if isinstance(place, Varying) else options[place]

    def real(self, column: float, symbols: list[State]) -> State:
        return symbols[int(column)]


@dataclass(frozen=True)
class Items(states.Leaf):
    """A leaf that is a long list or array, or a deque. It has a column for each number, and is changed in place."""

    cls: type
    shape: tuple[int, ...]
    types: scalars.Types

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def widened(self, other: "Items") -> "Items":
        return replace(self, types=self.types | other.types)

    def traced(self, region: Region, symbols: list[State]) -> State:
        buffer = Buffer(self.width, self.types, EXACT, region)
        current().owned[id(buffer)] = buffer, True  # all lanes can see it, also those of another form
        return Stored(self.cls, buffer, new_window(self.shape))

    def real(self, columns: np.ndarray, symbols: list[State]) -> State:
        number = scalars.widest_type(self.types or frozenset([int]))
        if self.cls is np.ndarray:
            return columns.astype(number).reshape(self.shape)
        return queues.real(columns.tolist(), number) if self.cls is deque else [*map(number, columns.tolist())]


class Placement(NamedTuple):
    """Where a leaf lies among the columns of a LiveEpisode."""

    column: int
    kind: type
    width: int | None = None  # of Items


class Layout:
    """The columns of a LiveEpisode. Its `forms` are the ways to pack it, such as with its state as a tuple.

    Their leaves are Numbers, Symbols or Items. They share their columns, and if there are several, a last column tells
    which one an episode has.
    """

    def __init__(self, growth: Growth) -> None:
        self.growth = growth
        self.forms: list[LiveEpisode] = []
        self.leaves: list[list[State]] = []  # by form and part
        self.parts: list[Placement] = []
        self.width = 0
        self.symbols: list[State] = []
        self.shared: set[Path] = set()  # the lists, arrays and records that may have another name
        self._read_only: set[int] = set()  # the ids of those, in the step that is being traced

    def findings(self) -> list[object]:
        """All that tracing a step can add to."""
        return [set(self.shared), *map(leaves, self.forms)]

    @property
    def has_items(self) -> bool:
        return any(part.width for part in self.parts)

    def real(self, words: np.ndarray) -> LiveEpisode:
        """The LiveEpisode in these words, as plain Python would have it."""
        by_kind = {int: words.view(np.int64), bool: words.view(np.int64), float: words.view(np.float64)}
        columns = [
            by_kind[kind][column : column + width] if width else by_kind[kind][column].item()
            for column, kind, width in self.parts
        ]
        place = int(columns[-1]) if len(self.forms) > 1 else 0
        found = (leaf.real(column, self.symbols) for leaf, column in zip(self.leaves[place], columns, strict=False))
        progress: LiveEpisode = filled(self.forms[place], found, self._real)
        return progress

    def _real(self, like: State, items: list[State]) -> State:
        made = rebuilt(like, items)
        return growing.real(made, self.growth) if isinstance(made, Growing) else made

    def traced(self, form: LiveEpisode, columns: Sequence[Varying | Region]) -> LiveEpisode:
        """The LiveEpisode of this form in these columns, as the compiler takes it."""
        found = (leaf.traced(column, self.symbols) for leaf, column in zip(leaves(form), columns, strict=False))
        progress: LiveEpisode = filled(form, found, traced)
        shared = [each for path in self.shared for each in _containers(_part_at(progress.state, path))]
        aliases.share(shared)
        _note_births(progress.state, ())
        self._read_only = set(map(id, shared))
        return progress

    def numbered_state(self) -> State:
        """The first form's state, with each leaf's place among the parts for that leaf."""
        form = self.forms[0]
        if isinstance(form.state, Items):
            return [None] * form.state.shape[0]
        return filled(form, itertools.count(), rebuilt).state

    def flattened(self, progress: LiveEpisode) -> tuple[Number, ...]:
        """The LiveEpisode's leaves as they are stored, and last the place of its form."""
        first = self.forms[0].state if self.forms else None
        suspects = aliases.named_twice(progress.state) | self._read_only
        state = self._storable(progress.state, first, (), suspects)
        flat: tuple[Number, ...] = self._noted(progress._replace(state=state))
        self._arrange()
        return flat

    def _arrange(self) -> None:
        self.leaves = [leaves(form) for form in self.forms]
        self.parts = []
        self.width = 0
        for alike in zip(*self.leaves, strict=True):
            types = frozenset().union(*(leaf.types for leaf in alike))
            if isinstance(alike[0], Items):
                self.parts.append(Placement(self.width, memory.storage_kind(types), alike[0].width))
            else:
                self.parts.append(Placement(self.width, scalars.kind_of_type(scalars.widest_type(types))))
            self.width += alike[0].width
        first = self.forms[0].state
        if (size := sum(leaf.width for leaf in leaves(first))) > MAX_SIZE:
            raise Unsupported(f"has a state of {size:,} numbers, where the limit is {MAX_SIZE:,}")
        if len(self.forms) > 1:
            self.parts.append(Placement(self.width, int))
            self.width += 1

    def _storable(self, value: State, first: State, path: Path, suspects: set[int]) -> State:
        """The value with the parts that the first state has. Lanes that have other parts are at fault."""
        if any(id(each) in suspects or not aliases.is_owned(each) for each in _containers(value)):
            self.shared.add(path)
        if _varies_in_length(value, first, path):
            self.growth.promote([("state", path)])
        if ("state", path) in self.growth.families:
            value = self._grown(value, path)
        value = value if any(map(_belongs_in_memory, options(value))) else values.settle(value)
        if isinstance(value, Picked):
            return each_case(lambda case: self._storable(case, first, path, suspects), value)
        value = _in_memory(value) if _belongs_in_memory(value) else values.apart(value)
        _check_type(value)
        _check_length(value, first)
        is_over = value is None and not path and isinstance(first, Numbers)  # as a last step may return
        if is_over or (first is not None and _outline(value) != _outline(first)):
            numbers.fail_if(True, f"has a state of another form than its first: {_change(first, value)}")
            raise Unreachable
        inner = parts(value)
        if inner is None:
            return value
        firsts = parts(first) or [None] * len(inner)
        return traced(value, [self._storable(inner[at], firsts[at], (*path, at), suspects) for at in range(len(inner))])

    def _grown(self, value: State, path: Path) -> State:
        """The value as a list of the family that stands at this place."""
        if isinstance(value, Picked):
            return each_case(lambda case: self._grown(case, path), value)
        if path in self.shared:
            self.shared |= {(*path, 0), (*path, 1)}  # its attributes
        if growing.is_growing(value):
            growing.unite([self.growth.family(("state", path)), growing.family_of(value)])
        elif class_of(value) in growing_methods.CLASSES and getattr(value, "maxlen", None) is None:
            return growing.make(growing_methods.CLASSES[class_of(value)], ("state", path), values.apart(value))
        return value

    def _noted(self, progress: LiveEpisode) -> Any:
        """What `flattened` returns. The form is added to those that are known."""
        found = leaves(progress)
        for at, leaf in enumerate(found):
            if isinstance(leaf, Picked) and not _is_one_leaf(options(leaf)):
                return each_case(lambda case: self._noted(_with(progress, at, case)), leaf)  # noqa: B023
        if self.forms and _shape(progress) != _shape(self.forms[0]):
            raise Unsupported("has states of different lengths or keys", "Give all states the same parts.")
        form = filled(progress, map(self._leaf, found), rebuilt)
        return *map(self._column, found), self._place_of(form)

    def _leaf(self, value: State) -> Numbers | Symbols | Items:
        if values.may_be_stored(value):
            types = frozenset().union(*[each.buffer.types for each in options(value)])
            return Items(*moves.class_and_shape(options(value)[0]), types)
        return Numbers(types_of(value)) if kind_of(value) else Symbols(map(self._column, options(value)))

    def _column(self, leaf: State) -> Number:
        if kind_of(leaf) or values.may_be_stored(leaf):
            return leaf
        if isinstance(leaf, Picked):
            return each_case(self._column, leaf)
        known = [(type(symbol), symbol) for symbol in self.symbols]
        if (type(leaf), leaf) in known:
            return known.index((type(leaf), leaf))
        if len(known) == MAX_SYMBOLS:
            raise Unsupported(f"has more than {MAX_SYMBOLS} different texts in its state", "Number them instead.")
        self.symbols.append(leaf)
        return len(known)

    def _place_of(self, form: LiveEpisode) -> int:
        """Among the forms, which are widened to hold this one."""
        packings = [*map(_packing, self.forms)]
        if _packing(form) in packings:
            place = packings.index(_packing(form))
            pairs = zip(leaves(form), leaves(self.forms[place]), strict=True)
            self.forms[place] = filled(form, (new.widened(old) for new, old in pairs), rebuilt)
            return place
        if len(packings) == MAX_FORMS:
            raise Unsupported(
                f"has states of more than {MAX_FORMS} forms",
                "Where a part is sometimes None and sometimes a number, write -1 or math.inf for None.",
            )
        self.forms.append(form)
        return len(packings)


def _varies_in_length(value: State, first: State, path: Path) -> bool:
    """Whether this part is a list whose length varies. A tuple that is the whole state must keep its length."""
    held = options(value)
    if any(growing.is_growing(each) or (type(each) is deque and each.maxlen is None) for each in held):
        return True
    kinds = (list, tuple) if path else (list,)
    sequences = [each for each in (*held, first) if (each.cls if isinstance(each, Items) else class_of(each)) in kinds]
    return len(set(map(_outline, sequences))) > 1


def _note_births(state: State, path: Path) -> None:
    """Tell the compiler where each list stands in the state, in case its length turns out to vary."""
    if class_of(state) is list:
        current().births[id(state)] = state, ("state", path)
    for place, part in enumerate(parts(state) or ()):
        _note_births(part, (*path, place))


def _belongs_in_memory(value: State) -> bool:
    return type(value) is deque or memory.is_long(value)


def _in_memory(value: State) -> Stored:
    return queues.make(value, value.maxlen) if type(value) is deque else memory.stored(value)


def _is_one_leaf(held: list[State]) -> bool:
    """Whether one leaf of a form can stand for any of these."""
    return all(map(is_symbol, held)) or (all(isinstance(each, Stored) for each in held) and moves.are_alike(held))


def _check_length(value: State, first: State) -> None:
    """Refuse a part that is in memory in only one of two states, as a tuple never is: they cannot share columns."""
    is_stored_otherwise = first is not None and isinstance(value, Stored) != isinstance(first, Items)
    if is_stored_otherwise and _outline(value) == _outline(first):
        raise Unsupported(
            f"has a state with {_described(value)} where the first has {_described(first)}",
            "Give reset and step the same kind of list or array.",
        )


def _containers(value: State) -> list[State]:
    """What a write to the value itself, and not to one of its parts, may change."""
    found = []
    for option in options(value):
        is_fixed = is_a(option, tuple) or is_frozen(class_of(option))
        if not is_fixed and (
            is_a(option, list, np.ndarray) or type(option) in (Stored, deque) or states.has_fields(option)
        ):
            found.append(option.fields if isinstance(option, Instance) else aliases.root_of(option))
    return found


def _part_at(state: State, path: Path) -> State:
    for place in path:
        state = (parts(state) or [])[place]
    return state


def _check_type(value: State) -> None:
    name = class_of(value).__name__
    if parts(value) is None and not (kind_of(value) or is_symbol(value) or isinstance(value, Stored)):
        raise Unsupported(
            f"has a {name} in its state",
            "A state holds numbers, texts and enums, in tuples, lists, arrays, dicts and objects. For a set, keep a "
            "flag for each member that it could have. Or give the Simulator compile=False to run it as plain Python.",
        )
    is_constant_object = states.has_fields(value) and not isinstance(value, dict | Instance)
    if is_constant_object and not states.goes_by_value(class_of(value)):
        raise Unsupported(
            f"has a {name} in its state that all episodes would share",
            "Make it in reset, make its class a dataclass, or keep it out of the state.",
        )


def _outline(value: State) -> object:
    """The length or the keys of a container, or None for a leaf."""
    if isinstance(value, Stored | Items):
        return (deque, value.shape) if value.cls is deque else value.shape[0]
    named = fields(value)
    inner = parts(value)
    if named is not None:
        return set(map(repr, named))
    return None if inner is None else len(inner)


def _shape(value: State) -> object:
    """The outlines of a value and of all its parts."""
    if isinstance(value, Stored | Items) or values.may_be_stored(value):
        return _outline(options(value)[0]), options(value)[0].shape
    return _outline(value), *map(_shape, parts(value) or ())


def _change(first: State, value: State) -> str:
    old = fields(first)
    new = fields(value)
    if old is not None and new is not None:
        odd = sorted(set(map(repr, old)) ^ set(map(repr, new)))
        return f"only one of them has {odd[0]} (give the state all its parts in reset)"
    return f"{_described(value)} stands where that had {_described(first)} (each part must keep its length)"


def _described(value: State) -> str:
    if isinstance(value, Stored | Items):
        return f"a {value.cls.__name__} of {value.shape[0] - ENDS * (value.cls is deque)}"
    inner = parts(value)
    return "a single value" if inner is None else f"a {class_of(value).__name__} of {len(inner)}"


def _with(whole: State, at: int, leaf: State) -> State:
    found = leaves(whole)
    found[at] = leaf
    return filled(whole, iter(found), traced)


def _packing(form: State) -> object:
    """A key for a form: its containers, the order of its keys, its arrays' types, and which leaves are symbols."""
    if isinstance(form, np.ndarray):
        return set(form.flat)
    if isinstance(form, Items):
        return form if form.cls is np.ndarray else form.cls
    order = list(form) if type(form) is dict else None
    return type(form), order, *map(_packing, parts(form) or ())
