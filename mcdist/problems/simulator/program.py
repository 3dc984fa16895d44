"""A game, compiled: two functions on rows of 16 episodes."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mcdist.errors import McdistError
from mcdist.problems.simulator.compiler import numbers, values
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
from mcdist.problems.simulator.compiler.numbers import EXACT, Varying, Word, kind_of, operand, vector
from mcdist.problems.simulator.compiler.tracer import call
from mcdist.problems.simulator.draws import VaryingRandom
from mcdist.problems.simulator.game import Game, Progress, rebuilt
from mcdist.problems.simulator.wave import GOING, PAIR, PROGRESS, REWARD, STATUS, STREAMS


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
    """`form` is a Progress of zeros, which shows the kind of each number that an episode carries."""

    def __init__(self, game: Game) -> None:
        try:
            self._compile(game)
        except Unsupported as refusal:
            raise McdistError(
                f"{game.simulator.title} cannot be compiled: it {refusal.reason}."
                f"{show(refusal.places)}\n{refusal.way_out}"
            ) from None
        self.kinds = [kind_of(leaf) for leaf in leaves(self.form)]

    def _compile(self, game: Game) -> None:
        begin, start = Code(), None
        self.form: Any = Progress(0.0, 0.0, (), 0.0, 0)
        with _function(begin) as (rng, _):
            begun = call(game.begin, rng)
            with _at_start_of(game.simulator.reset):
                start = _storable(begun, None)
                self.form = _widened(start, start)
        self.chances = 0
        while True:  # a part that starts as an integer may become a float
            advance, form = Code(), self.form
            with _function(advance) as streams:
                if start is not None:  # or else no episode gets that far
                    self._trace_advance(game, streams)
            if [*map(kind_of, leaves(form))] == [*map(kind_of, leaves(self.form))]:
                break
        if start is not None:
            with writing(begin):
                self._store_progress(start)
        self.carried = PROGRESS + len(leaves(self.form))
        self.columns = self.carried + self.chances
        self.begin, self.advance = Stage(begin, self.columns), Stage(advance, self.columns)

    def _trace_advance(self, game: Game, streams: list[VaryingRandom]) -> None:
        zeros = leaves(self.form)
        bounds = dict(enumerate(game.ranges, len(zeros) - len(leaves(self.form.state))))
        loaded = [_load(PROGRESS + at, kind_of(zero), bounds.get(at)) for at, zero in enumerate(zeros)]
        now = filled(self.form, iter(loaded), values.rebuild)
        later, step = call(game.advance, now, *streams)
        with numbers.only_where(step.status == GOING), _at_start_of(game.simulator.step):
            try:
                later = _storable(later, self.form)
            except Dead:  # no episode goes on
                later = later._replace(state=now.state)
            self.form = _widened(self.form, later)
            self._store_progress(later, loaded)
        _store(STATUS, step.status, int)
        _store(PAIR, step.pair, int)
        _store(REWARD, step.reward, float)
        for column, chance in enumerate(step.chances, PROGRESS + len(loaded)):
            _store(column, chance, float)
        self.chances = len(step.chances)

    def _store_progress(self, progress: Progress, loaded: list[Varying] | None = None) -> None:
        for at, (number, zero) in enumerate(zip(leaves(progress), leaves(self.form), strict=True)):
            if loaded is None or number is not loaded[at]:
                _store(PROGRESS + at, numbers.within(number, EXACT), kind_of(zero))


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
        return values.settle(values.each_case(lambda case: _storable(case, form), value))
    if value is None or (form is not None and _length(value) != _length(form)):
        numbers.fail_unless(False, "has a state of another form than its first")
        raise Dead
    if values.is_sequence(value):
        parts = [_storable(part, None if form is None else form[place]) for place, part in enumerate(value)]
        return values.rebuild(value if form is None else form, parts)
    if not kind_of(value):
        raise Unsupported(f"has a {type(value).__name__} in its state, where only numbers can be")
    return value


def _length(value: Any) -> int | None:
    return len(value) if values.is_sequence(value) else None


def _widened(form: Any, value: Any) -> Any:
    """Zeros of the kinds that hold both."""
    if kind_of(form) and kind_of(value):
        return numbers.widest(form, value)(0)
    if not (values.is_sequence(form) and values.is_sequence(value) and len(form) == len(value)):
        raise Unsupported("has states of different lengths")
    return rebuilt(form, [_widened(a, b) for a, b in zip(form, value, strict=True)])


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
