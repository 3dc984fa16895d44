"""A game, compiled: two functions on rows of 16 episodes."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from mcdist.errors import McdistError
from mcdist.problems.simulator.compiler import numbers, scalars, values
from mcdist.problems.simulator.compiler.code import (
    LANES,
    Code,
    Dead,
    Fault,
    Machine,
    Unsupported,
    current,
    machine,
    show,
    writing,
)
from mcdist.problems.simulator.compiler.numbers import (
    EXACT,
    Varying,
    Word,
    kind_of,
    labelled,
    operand,
    types_of,
    vector,
)
from mcdist.problems.simulator.compiler.tracer import call
from mcdist.problems.simulator.draws import VaryingRandom
from mcdist.problems.simulator.game import Game, Progress, rebuilt
from mcdist.problems.simulator.wave import ALWAYS_CARRIED, GOING, PAIR, PROGRESS, REWARD, STATUS, STREAMS


def leaves(value: Any) -> list[Any]:
    return [leaf for part in value for leaf in leaves(part)] if values.is_sequence(value) else [value]


def filled(form: Any, numbers: Iterator[Any], rebuild: Callable[[Any, list[Any]], Any]) -> Any:
    """A value like `form`, with these numbers for its own."""
    if values.is_sequence(form):
        return rebuild(form, [filled(part, numbers, rebuild) for part in form])
    return next(numbers)


class Stage:
    """One compiled function. It travels as text, so that every worker runs the code that was checked."""

    def __init__(self, code: Code, columns: int) -> None:
        self.text, self.tables, self.faults = code.text(columns), code.tables, code.faults

    def __getstate__(self) -> dict[str, Any]:
        return {"text": self.text, "tables": self.tables, "faults": self.faults}

    @functools.cached_property
    def machine(self) -> Machine:
        return machine(self.text)

    @functools.cached_property
    def addresses(self) -> np.ndarray:
        """The function's, and then those of its tables."""
        return np.array([self.machine.address, *(table.ctypes.data for table in self.tables)], np.int64)

    def run(self, rows: np.ndarray, lanes: int) -> int:
        return int(self.machine.run(rows.ctypes.data, lanes, self.addresses[1:].ctypes.data))

    def fault(self, result: int) -> tuple[Fault, int]:
        """From a result that is not 0: the check that failed, and the first lane in which it did."""
        first, bits = divmod(result & 0xFFFFFFFF, 1 << LANES)
        return self.faults[(result >> 32) - 1], first + (bits & -bits).bit_length() - 1


class Program:
    """`forms` are the ways in which a Progress is packed (its state as a tuple, say), with types for its numbers.

    They share their columns. If there are several, a last column tells which one an episode has.
    """

    def __init__(self, game: Game) -> None:
        self.forms: list[Any] = []
        self.kinds: list[type] = []  # of the columns
        self.chances, self.aliased = 0, False  # whether a part of the state may have another name
        try:
            self._compile(game)
        except Unsupported as refusal:
            raise McdistError(
                f"{game.simulator.title} cannot be compiled: it {refusal.reason}."
                f"{show(refusal.places)}\n{refusal.way_out}"
            ) from None

    def progress(self, lane: np.ndarray) -> Any:
        """As plain Python would have it."""
        words = lane[PROGRESS : self.carried]
        both = zip(self.kinds, words.view(np.float64).tolist(), words.view(np.int64).tolist(), strict=True)
        found = [real if kind is float else whole for kind, real, whole in both]
        form = self.forms[found[-1] if len(self.forms) > 1 else 0]
        typed = (scalars.widest_type(types)(number) for types, number in zip(leaves(form), found, strict=False))
        return filled(form, typed, rebuilt)

    def _compile(self, game: Game) -> None:
        begin, advance, start = Code(), Code(), None
        with _function(begin) as (rng, _):
            begun = call(game.begin, rng)
            with _at_start_of(game.simulator.reset):
                start = self._flattened(begun)
        known = None
        while self.forms and known != self._findings():  # a step may bring new forms and types
            advance, known = Code(), self._findings()
            with _function(advance) as streams:
                self._trace_advance(game, streams)
        if start is not None:  # or else no episode gets that far
            with writing(begin):
                self._store_progress(start)
        self.carried = PROGRESS + len(self.kinds)
        self.columns = max(self.carried + self.chances, ALWAYS_CARRIED)
        self.begin, self.advance = Stage(begin, self.columns), Stage(advance, self.columns)

    def _findings(self) -> list[Any]:
        return [self.aliased, *map(leaves, self.forms)]

    def _flattened(self, progress: Progress) -> tuple[Any, ...]:
        """Its numbers, and last the place of its form."""
        foreign = any(id(found) not in current().owned for found in values.references(progress.state))
        self.aliased |= foreign or bool(values.named_twice(progress.state))
        flat: tuple[Any, ...] = self._noted(_storable(progress, self.forms[0] if self.forms else None))
        columns = [frozenset.union(*column) for column in zip(*map(leaves, self.forms), strict=True)]
        self.kinds = [scalars.kind_of_type(scalars.widest_type(types)) for types in columns]
        if len(self.forms) > 1:
            self.kinds.append(int)
        return flat

    def _noted(self, progress: Progress) -> Any:
        parts = leaves(progress)
        for at, part in enumerate(parts):
            if isinstance(part, values.Picked):
                return values.each_case(lambda case: self._noted(_with(progress, at, case)), part)  # noqa: B023
        if self.forms and len(parts) != len(leaves(self.forms[0])):
            raise Unsupported("has states of different lengths")
        form = filled(progress, map(types_of, parts), rebuilt)
        packings = [*map(_packing, self.forms)]
        if _packing(form) not in packings:
            self.forms.append(form)
            return *parts, len(packings)
        place = packings.index(_packing(form))
        self.forms[place] = filled(form, map(frozenset.union, leaves(form), leaves(self.forms[place])), rebuilt)
        return *parts, place

    def _trace_advance(self, game: Game, streams: list[VaryingRandom]) -> None:
        first = self.forms[0]
        bounds = dict(enumerate(game.ranges, len(leaves(first)) - len(leaves(first.state))))
        loaded = [_load(PROGRESS + at, kind, bounds.get(at)) for at, kind in enumerate(self.kinds)]

        def advance(form: Any) -> Any:
            now = filled(form, map(labelled, loaded, leaves(form)), values.rebuild)
            values.share(values.references(now.state) if self.aliased else [])
            later, step = call(game.advance, now, *streams)
            with numbers.only_where(step.status == GOING), _at_start_of(game.simulator.step):
                with contextlib.suppress(Dead):
                    return self._flattened(later), step
                return self._flattened(later._replace(state=now.state)), step  # no episode goes on

        forms = list(self.forms)
        later, step = values.each_case(advance, values.Picked(forms, loaded[-1])) if len(forms) > 1 else advance(first)
        with numbers.only_where(step.status == GOING), _at_start_of(game.simulator.step):
            self._store_progress(later, loaded)
        _store(STATUS, step.status, int)
        _store(PAIR, step.pair, int)
        _store(REWARD, step.reward, float)
        for column, chance in enumerate(step.chances, PROGRESS + len(loaded)):
            _store(column, chance, float)
        self.chances = len(step.chances)

    def _store_progress(self, flat: tuple[Any, ...], loaded: Sequence[Varying] = ()) -> None:
        for at, (number, kind) in enumerate(zip(flat, self.kinds, strict=False)):
            if not (at < len(loaded) and getattr(number, "name", None) == loaded[at].name):
                _store(PROGRESS + at, numbers.within(number, EXACT), kind)


def _with(whole: Any, at: int, part: Any) -> Any:
    parts = leaves(whole)
    parts[at] = part
    return filled(whole, iter(parts), values.rebuild)


def _packing(form: Any) -> Any:
    """Its containers, and the types that its arrays hold."""
    if isinstance(form, np.ndarray):
        return set(form.flat)
    return (type(form), *map(_packing, form)) if values.is_sequence(form) else None


@contextlib.contextmanager
def _function(code: Code) -> Iterator[list[VaryingRandom]]:
    """Write a function's body, given the env's and the policy's streams. If it always fails, it ends there."""
    with writing(code), contextlib.suppress(Dead):
        lanes = Varying(int, f"<{', '.join(f'i64 {lane}' for lane in range(LANES))}>")
        code.mask = lanes < _spread("%left")
        words = [_load(STREAMS + at, Word) for at in range(4)]
        streams = [VaryingRandom(values.own(words[:2])), VaryingRandom(values.own(words[2:]))]
        yield streams
        for at, word in enumerate(streams[0].words + streams[1].words):
            if word is not words[at]:
                _store(STREAMS + at, word, Word)


@contextlib.contextmanager
def _at_start_of(function: Any) -> Iterator[None]:
    """Faults are put down to this function, which has returned by now."""
    code = getattr(function, "__code__", None)
    current().places = ((code.co_filename, code.co_firstlineno),) if code else ()
    yield
    current().places = ()


def _storable(value: Any, form: Any) -> Any:
    """Nothing but numbers, in sequences of a fixed form. Lanes that have anything else are at fault."""
    value = values.settle(value)
    if isinstance(value, values.Picked):
        return values.each_case(lambda case: _storable(case, form), value)
    if value is None or (form is not None and _length(value) != _length(form)):
        numbers.fail_unless(False, "has a state of another form than its first")
        raise Dead
    if values.is_sequence(value):
        parts = [_storable(part, None if form is None else form[place]) for place, part in enumerate(value)]
        return values.rebuild(value, parts)
    if not kind_of(value):
        raise Unsupported(f"has a {type(value).__name__} in its state, where only numbers can be")
    return value


def _length(value: Any) -> int | None:
    return len(value) if values.is_sequence(value) else None


def _spread(name: str) -> Varying:
    first = current().emit(f"insertelement {vector(int)} poison, i64 {name}, i32 0")
    shuffle = f"shufflevector {vector(int)} {first}, {vector(int)} poison, <{LANES} x i32> zeroinitializer"
    return Varying(int, current().emit(shuffle))


def _column(column: int) -> str:
    return current().emit(f"getelementptr i64, ptr %row, i64 {column * LANES}")


def _load(column: int, kind: Any, inside: range | None = None) -> Any:
    if kind is bool:
        return _load(column, int) != 0
    bound = max(abs(inside.start), abs(inside.stop)) if inside else EXACT
    return Varying(kind, current().emit(f"load {vector(kind)}, ptr {_column(column)}, align 8"), bound)


def _store(column: int, value: Any, kind: Any) -> None:
    kind = int if kind is bool else kind
    current().lines.append(f"store {vector(kind)} {operand(value, kind)}, ptr {_column(column)}, align 8")
