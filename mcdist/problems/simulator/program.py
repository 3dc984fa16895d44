"""A game, compiled: two functions on rows of 16 episodes."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mcdist.compiler import code
from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.arithmetic.numbers import EXACT, Varying, operand
from mcdist.compiler.bounds import FLAG, Bounds
from mcdist.compiler.code import Code, Crash, Unreachable, Unsupported, current, show, writing
from mcdist.compiler.containers import values
from mcdist.compiler.frontend.tracer import call
from mcdist.compiler.growth import Growth, Retrace
from mcdist.compiler.instructions import Region, Word
from mcdist.compiler.known import PrivateList
from mcdist.compiler.storage import aliases, moves
from mcdist.compiler.storage.stored import Buffer, Stored, new_window
from mcdist.envs.simulator import named_streams
from mcdist.envs.simulator.draws import Random
from mcdist.envs.simulator.named_streams import Name
from mcdist.envs.simulator.varying import VaryingRandom
from mcdist.errors import McdistError
from mcdist.problems.simulator.game import Game, LiveEpisode
from mcdist.problems.simulator.layout import Layout, Placement
from mcdist.problems.simulator.plain import streams
from mcdist.problems.simulator.stage import Stage
from mcdist.problems.simulator.wave import ALWAYS_CARRIED, PAIR, PROGRESS, REWARD, STREAMS, TERMINATED


def compiler_failed(title: str, error: str, where: str = ".") -> McdistError:
    return McdistError(
        f"{title} cannot be compiled: mcdist's compiler failed ({error[:200]}){where}\n"
        "That is a fault or a gap of the compiler, not of your code. "
        "Give the Simulator compile=False to run it as plain Python."
    )


@contextlib.contextmanager
def _explaining_failure(title: str) -> Iterator[None]:
    try:
        yield
    except Unsupported as refusal:
        raise McdistError(
            f"{title} cannot be compiled: it {refusal.reason}.{show(refusal.places)}\n{refusal.way_out}"
        ) from None
    except Crash as crash:
        cause = crash.__cause__
        raise compiler_failed(title, f"{type(cause).__name__}: {cause}", f".{show(crash.places)}") from cause
    except Exception as error:
        raise compiler_failed(title, f"{type(error).__name__}: {error}") from error


class Program:
    """The stages that begin an episode and take its steps, and the layout of the rows that they work on."""

    def __init__(self, game: Game) -> None:
        self.named: list[tuple[int, Name]] = []  # the streams of the env (0) and the policy (1), whose words come last
        self.title = game.simulator.title
        with _explaining_failure(self.title), np.errstate(all="ignore"):
            self._compile_either_way(game)

    def make_machine_code(self) -> None:
        """Playing would make it too, but would not explain a failure of LLVM's."""
        with _explaining_failure(self.title):
            _ = self.begin.machine, self.advance.machine

    def progress(self, lane: np.ndarray) -> LiveEpisode:
        """The lane's LiveEpisode, as plain Python would have it."""
        return self.layout.real(lane[PROGRESS : self.carried])

    def streams(self, lane: np.ndarray) -> tuple[Random, Random]:
        """The env's and the policy's random streams, in an episode that has begun."""
        generators = streams(lane)
        for (whose, name), column in zip(self.named, self._named_columns(), strict=True):
            generators[whose].stream(name).words = lane[column : column + 2].tolist()
        return generators

    def words(self, lane: np.ndarray) -> list[int]:
        """The words of all the lane's streams, the named ones last."""
        return [*lane[STREAMS:PROGRESS].tolist(), *lane[self._named_columns().start : self.carried].tolist()]

    def _named_columns(self) -> range:
        first = PROGRESS + self.layout.width
        return range(first, first + 2 * len(self.named), 2)

    def _compile_either_way(self, game: Game) -> None:
        """Compile with long arrays in memory, or else with a value for each item, which allows more of Python."""
        try:
            self._compile(game, code.LONG)
        except Unsupported:
            self._compile(game, code.MAX_ITEMS + 1)

    def _compile(self, game: Game, long: int) -> None:
        """Trace the game until it shows no new named stream, and no new list that grows."""
        known = None
        growth = Growth()
        while known != self.named:
            with contextlib.suppress(Retrace):
                named = list(self.named)
                begin, advance = self._trace(game, long, growth)
                known = named
        self.carried = self._named_columns().stop
        self.columns = max(self.carried + self.chances, ALWAYS_CARRIED)
        self.begin = Stage(begin, self.columns)
        self.advance = Stage(advance, self.columns)

    def _trace(self, game: Game, long: int, growth: Growth) -> tuple[Code, Code]:
        self.layout = Layout(growth)
        self.chances = 0
        begin = Code(long, growth)
        advance = Code(long, growth)
        start = None
        with _function(begin) as first_streams:
            for whose, name in self.named:
                rng = first_streams[whose]
                rng.named[name] = _stream(named_streams.first_words(rng.origin, name, _on_words), rng)
            rng = first_streams[0]
            begun = call(game.begin, rng)
            with _at_start_of(game.simulator.reset):
                start = self.layout.flattened(begun)
        known = None
        while self.layout.forms and known != self.layout.findings():  # a step may bring new forms and types
            advance = Code(long, growth)
            known = self.layout.findings()
            with _function(advance) as generators:
                self._load_named(generators)
                self._trace_advance(game, generators)
                self._store_named(generators)
        if start is not None:  # or else no episode gets that far
            with writing(begin):
                self._store_progress(start)
                self._store_named(first_streams)
        return begin, advance

    def _load_named(self, generators: list[VaryingRandom]) -> None:
        for (whose, name), column in zip(self.named, self._named_columns(), strict=True):
            generators[whose].named[name] = _stream([_load(column, Word), _load(column + 1, Word)], generators[whose])

    def _store_named(self, generators: list[VaryingRandom]) -> None:
        """Store the named streams, and note those that are new."""
        for (whose, name), column in zip(self.named, self._named_columns(), strict=True):
            for at, word in enumerate(generators[whose].named.get(name, generators[whose]).words):
                _store(column + at, word, Word)
        met = [(whose, name) for whose, rng in enumerate(generators) for name in rng.named]
        self.named = list(dict.fromkeys([*self.named, *met]))

    def _trace_advance(self, game: Game, generators: list[VaryingRandom]) -> None:
        layout = self.layout
        bounds = dict(zip(game.named_parts(layout.numbered_state()), game.ranges, strict=True))
        loaded = [_load_part(part, bounds.get(at)) for at, part in enumerate(layout.parts)]

        def advance(form: LiveEpisode) -> Any:
            later, step = call(game.advance, layout.traced(form, loaded), *generators)
            with numbers.only_where(step.going), _at_start_of(game.simulator.step):
                with contextlib.suppress(Unreachable):
                    return layout.flattened(later), step
                unchanged = layout.traced(form, loaded).state  # no episode goes on
                return layout.flattened(later._replace(state=unchanged)), step

        forms = list(layout.forms)
        if len(forms) > 1:
            later, step = values.each_case(advance, values.Picked(forms, loaded[-1]))
        else:
            later, step = advance(forms[0])
        with numbers.only_where(step.going), _at_start_of(game.simulator.step):
            self._store_progress(later, loaded)
        current().ended = operand(numbers.negate(step.going), bool)
        _store(TERMINATED, step.terminated, int)
        _store(PAIR, step.pair, int)
        _store(REWARD, step.reward, float)
        for column, chance in enumerate(step.chances, self._named_columns().stop):
            _store(column, chance, float)
        self.chances = len(step.chances)

    def _store_progress(self, flat: tuple[Any, ...], loaded: Sequence[Any] = ()) -> None:
        arrays = []
        for at, (leaf, part) in enumerate(zip(flat, self.layout.parts, strict=False)):
            if part.width:
                cases = values.stored_cases(leaf) or []
                arrays.append((_home(loaded[at] if at < len(loaded) else _load_part(part), cases[0][1]), cases))
            elif not (at < len(loaded) and operand(leaf, part.kind) == loaded[at].register):
                _store(PROGRESS + part.column, numbers.within(leaf, EXACT), part.kind)
        moves.move_all(arrays)


def _home(region: Region, like: Stored) -> Stored:
    return Stored(like.cls, Buffer(region.size, like.buffer.types, EXACT, region), new_window(like.shape))


def _stream(words: list[Varying], family: Random | None = None) -> VaryingRandom:
    return VaryingRandom(aliases.own(PrivateList(words)), family)


def _on_words(operation: str, a: Varying, b: Varying | int) -> Varying:
    return numbers.compute(operation, Word, a, b)


@contextlib.contextmanager
def _function(function: Code) -> Iterator[list[VaryingRandom]]:
    """Write a function's body, given the env's and the policy's streams. If it always fails, it ends there."""
    with writing(function), contextlib.suppress(Unreachable):
        words = [_load(STREAMS + at, Word) for at in range(4)]
        generators = [_stream(words[:2]), _stream(words[2:])]
        yield generators
        for at, word in enumerate(generators[0].words + generators[1].words):
            if word is not words[at]:
                _store(STREAMS + at, word, Word)


@contextlib.contextmanager
def _at_start_of(function: Any) -> Iterator[None]:
    """Put any fault down to this function, which has returned by now."""
    source = getattr(function, "__code__", None)
    current().places = ((source.co_filename, source.co_firstlineno),) if source else ()
    yield
    current().places = ()


def _load_part(part: Placement, inside: range | None = None) -> Any:
    if part.width:
        return current().region(part.kind, part.width, PROGRESS + part.column)
    return _load(PROGRESS + part.column, part.kind, inside)


def _load(column: int, kind: Any, inside: range | None = None) -> Any:
    if kind is bool:
        return numbers.emit("load", int, bounds=FLAG, detail=column) != 0
    bounds = Bounds(inside[0], inside[-1]) if inside else EXACT
    return numbers.emit("load", kind, bounds=bounds if kind is int else None, detail=column)


def _store(column: int, value: Any, kind: Any) -> None:
    current().outputs[column] = operand(value, int if kind is bool else kind)
