"""A game, compiled: two functions on rows of 16 episodes."""

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from mcdist.compiler import aliases, numbers, scalars, values
from mcdist.compiler.bounds import FLAG, Bounds
from mcdist.compiler.code import Code, Dead, Unsupported, current, show, writing
from mcdist.compiler.instructions import Word
from mcdist.compiler.known import Private, is_sequence
from mcdist.compiler.numbers import EXACT, Varying, kind_of, labelled, operand, types_of
from mcdist.compiler.tracer import call
from mcdist.errors import McdistError
from mcdist.problems.simulator.draws import VaryingRandom
from mcdist.problems.simulator.game import Game, Progress, rebuilt
from mcdist.problems.simulator.stage import Stage
from mcdist.problems.simulator.wave import ALWAYS_CARRIED, PAIR, PROGRESS, REWARD, STREAMS, TERMINATED


def leaves(value: Any) -> list[Any]:
    if not is_sequence(value):
        return [value]
    found = []
    for part in value:
        if is_sequence(part):
            found += leaves(part)
        else:
            found.append(part)
    return found


def filled(form: Any, numbers: Iterator[Any], rebuild: Callable[[Any, list[Any]], Any]) -> Any:
    """A value like `form`, with these numbers for its own."""
    if is_sequence(form):
        return rebuild(form, [filled(part, numbers, rebuild) for part in form])
    return next(numbers)


def compiler_failed(title: str, error: str, where: str = ".") -> McdistError:
    return McdistError(
        f"{title} cannot be compiled: mcdist's compiler failed ({error[:200]}){where}\n"
        "That is a fault or a gap of the compiler, not of your code. "
        "Give the Simulator compile=False to run it as plain Python."
    )


class Program:
    """`forms` are the ways in which a Progress is packed (its state as a tuple, say), with types for its numbers.

    They share their columns. If there are several, a last column tells which one an episode has.
    """

    def __init__(self, game: Game) -> None:
        self.forms: list[Any] = []
        self.kinds: list[type] = []  # of the columns
        self.chances, self.aliased = 0, False  # whether a part of the state may have another name
        try:
            with np.errstate(all="ignore"):
                self._compile(game)
        except Unsupported as refusal:
            raise McdistError(
                f"{game.simulator.title} cannot be compiled: it {refusal.reason}."
                f"{show(refusal.places)}\n{refusal.way_out}"
            ) from None
        except Exception as error:
            raise compiler_failed(game.simulator.title, f"{type(error).__name__}: {error}") from error

    def _numbers(self, lane: np.ndarray) -> list[Any]:
        """Those of a lane's Progress, in order, and then the place of its form if there are several."""
        words = lane[PROGRESS : self.carried]
        both = zip(self.kinds, words.view(np.float64).tolist(), words.view(np.int64).tolist(), strict=True)
        return [real if kind is float else whole for kind, real, whole in both]

    def progress(self, lane: np.ndarray) -> Any:
        """As plain Python would have it."""
        found = self._numbers(lane)
        place = found[-1] if len(self.forms) > 1 else 0
        return filled(self.forms[place], map(operator.call, self._types[place], found), rebuilt)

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
        self._types = [[*map(scalars.widest_type, leaves(form))] for form in self.forms]
        self.carried = PROGRESS + len(self.kinds)
        self.columns = max(self.carried + self.chances, ALWAYS_CARRIED)
        self.begin, self.advance = Stage(begin, self.columns), Stage(advance, self.columns)
        _ = self.begin.machine, self.advance.machine  # now, so that a failure of LLVM's is explained too

    def _findings(self) -> list[Any]:
        return [self.aliased, *map(leaves, self.forms)]

    def _flattened(self, progress: Progress) -> tuple[Any, ...]:
        """Its numbers, and last the place of its form."""
        foreign = any(id(found) not in current().owned for found in aliases.references(progress.state))
        self.aliased |= foreign or bool(aliases.named_twice(progress.state))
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
            aliases.share(aliases.references(now.state) if self.aliased else [])
            later, step = call(game.advance, now, *streams)
            with numbers.only_where(step.going), _at_start_of(game.simulator.step):
                with contextlib.suppress(Dead):
                    return self._flattened(later), step
                return self._flattened(later._replace(state=now.state)), step  # no episode goes on

        forms = list(self.forms)
        later, step = values.each_case(advance, values.Picked(forms, loaded[-1])) if len(forms) > 1 else advance(first)
        with numbers.only_where(step.going), _at_start_of(game.simulator.step):
            self._store_progress(later, loaded)
        current().ended = operand(numbers.negate(step.going), bool)
        _store(TERMINATED, step.terminated, int)
        _store(PAIR, step.pair, int)
        _store(REWARD, step.reward, float)
        for column, chance in enumerate(step.chances, PROGRESS + len(loaded)):
            _store(column, chance, float)
        self.chances = len(step.chances)

    def _store_progress(self, flat: tuple[Any, ...], loaded: Sequence[Varying] = ()) -> None:
        for at, (number, kind) in enumerate(zip(flat, self.kinds, strict=False)):
            if not (at < len(loaded) and operand(number, kind) == loaded[at].register):
                _store(PROGRESS + at, numbers.within(number, EXACT), kind)


def _with(whole: Any, at: int, part: Any) -> Any:
    parts = leaves(whole)
    parts[at] = part
    return filled(whole, iter(parts), values.rebuild)


def _packing(form: Any) -> Any:
    """Its containers, and the types that its arrays hold."""
    if isinstance(form, np.ndarray):
        return set(form.flat)
    return (type(form), *map(_packing, form)) if is_sequence(form) else None


@contextlib.contextmanager
def _function(code: Code) -> Iterator[list[VaryingRandom]]:
    """Write a function's body, given the env's and the policy's streams. If it always fails, it ends there."""
    with writing(code), contextlib.suppress(Dead):
        words = [_load(STREAMS + at, Word) for at in range(4)]
        streams = [VaryingRandom(aliases.own(Private(words[:2]))), VaryingRandom(aliases.own(Private(words[2:])))]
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
    if is_sequence(value):
        parts = [_storable(part, None if form is None else form[place]) for place, part in enumerate(value)]
        return values.rebuild(value, parts)
    if not kind_of(value):
        raise Unsupported(f"has a {type(value).__name__} in its state, where only numbers can be")
    return value


def _length(value: Any) -> int | None:
    return len(value) if is_sequence(value) else None


def _load(column: int, kind: Any, inside: range | None = None) -> Any:
    if kind is bool:
        return numbers.emit("load", int, bounds=FLAG, detail=column) != 0
    bounds = Bounds(inside[0], inside[-1]) if inside else EXACT
    return numbers.emit("load", kind, bounds=bounds if kind is int else None, detail=column)


def _store(column: int, value: Any, kind: Any) -> None:
    current().outputs[column] = operand(value, int if kind is bool else kind)
