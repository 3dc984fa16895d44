"""Plays a game's episodes, as plain Python or compiled, and holds the one to the other."""

import contextlib
import functools
import gc
import math
import pickle
import random
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np

from mcdist.errors import McdistError, UserCodeError
from mcdist.io.usercode import user_code
from mcdist.kernels.lanes import Scratch
from mcdist.problems.simulator import wave
from mcdist.problems.simulator.compiler.code import LANES, LIBRARIES, PACKAGE, Places, show
from mcdist.problems.simulator.compiler.tracer import GENERATORS
from mcdist.problems.simulator.draws import Random
from mcdist.problems.simulator.game import Game, Progress, Step, rebuilt
from mcdist.problems.simulator.program import Program, Stage, filled, leaves
from mcdist.problems.simulator.rules import BrokenRule
from mcdist.problems.simulator.wave import CUT, GOING, PROGRESS, STATUS, STREAMS, Block, Record, Totals
from mcdist.problems.source import endless

WAVE_BYTES = 32_000  # the live rows stay in the first cache
CHECKED_EPISODES, CHECKED_STEPS, CHECKED_SECONDS = 16, 128, 2.0
CLOSE = 1e-6  # wide enough for float32, as each step is compared from the same state


def _seeded(block: Block, count: int, columns: int) -> np.ndarray:
    """[row, column, lane]"""
    rows = np.zeros((-(-count // LANES), columns, LANES), np.uint64)
    wave.seed_rows(rows.ravel(), columns, block, 0, count)
    return rows


def _lane(rows: np.ndarray, lane: int) -> np.ndarray:
    return rows[lane // LANES, :, lane % LANES]


def _streams(lane: np.ndarray) -> tuple[Random, Random]:
    words = lane[STREAMS:PROGRESS].tolist()
    return Random(words[:2]), Random(words[2:])


@contextlib.contextmanager
def _watching() -> Iterator[list[Places]]:
    """Its one entry is the line from which the user's code last returned."""
    latest: list[Places] = [()]

    def note(frame: Any, event: str, _: Any) -> None:
        file = frame.f_code.co_filename
        if event == "return" and frame.f_back.f_code.co_filename.startswith(PACKAGE) and not file.startswith(PACKAGE):
            library = str(frame.f_globals.get("__name__")).split(".")[0]
            if library not in LIBRARIES and not library.startswith("namedtuple_"):
                latest[0] = ((file, frame.f_lineno),)

    previous = sys.getprofile()
    sys.setprofile(note)
    try:
        yield latest
    finally:
        sys.setprofile(previous)


def _replay(game: Game, part: Callable[[], Any]) -> Places:
    """Run part of the game again, slowly, so that an error has the user's line. If there is none, give that line."""
    with user_code(game.simulator.title), _watching() as latest, np.errstate(all="ignore"):
        try:
            part()
        except BrokenRule as error:
            raise UserCodeError(f"{error}{show(latest[0])}") from None
    return latest[0]


def _other_generators(game: Game) -> list[Any]:
    """The states of the global generators, and of those beside the simulator's functions."""
    nearby: list[Any] = []
    for function in (game.simulator.reset, game.simulator.step):
        nearby += getattr(getattr(function, "__self__", function), "__dict__", {}).values()
        if hasattr(function, "__globals__"):
            nearby += [*function.__globals__.values(), *gc.get_referents(*function.__closure__ or ())]
    own = [each for each in nearby if type(each) in GENERATORS]
    return [random.getstate(), pickle.dumps([np.random.get_state(), own])]


class PlainPlayer:
    def __init__(self, game: Game) -> None:
        self.game = game

    def _steps(self, lane: np.ndarray) -> Iterator[tuple[Progress, Step]]:
        rng, policy_rng = _streams(lane)
        now, status = self.game.begin(rng), GOING
        while status == GOING:
            now, step = self.game.advance(now, rng, policy_rng)
            status = step.status
            yield now, step

    def play(self, block: Block, totals: Totals, record: Record, scratch: Scratch) -> int | None:
        """The steps taken, or None if the record has no room for them."""
        generators = _other_generators(self.game)
        steps = self._play(block, totals, record)
        if steps is not None and _other_generators(self.game) != generators:  # which another thread may have used
            again = Totals(totals.cut.copy(), totals.sums.copy())
            self._play(block, again, wave.NO_RECORD)
            alike = (totals.sums[:2] == again.sums[:2]).all(axis=0)  # in length and return
            if not alike.all():
                raise self._unrepeatable((block.first + int(alike.argmin())) % block.run_length)
        return steps

    def _unrepeatable(self, episode: int) -> McdistError:
        return McdistError(
            f"{self.game.simulator.title} played episode {episode} in two ways from one seed, so no run could be "
            "repeated. It must draw only from rng, not from random or np.random, and remember only the state."
        )

    def _play(self, block: Block, totals: Totals, record: Record) -> int | None:
        rows, steps = _seeded(block, len(totals.cut), PROGRESS), 0
        for episode in range(len(totals.cut)):
            with self._explaining(_lane(rows, episode)):
                for now, step in self._steps(_lane(rows, episode)):  # noqa: B007
                    if record.room:
                        if steps == record.room:
                            return None
                        record.episode[steps], record.pair[steps] = episode, step.pair
                        record.reward[steps], record.chances[:, steps] = step.reward, step.chances
                    steps += 1
            totals.cut[episode], totals.sums[:, episode] = step.status == CUT, (now.length, now.gain, *now.weights)
            if step.status == CUT and self.game.max_steps is None:
                raise endless(self.game.limit)
        return steps

    @contextlib.contextmanager
    def _explaining(self, lane: np.ndarray) -> Iterator[None]:
        with user_code(self.game.simulator.title):
            try:
                yield
            except BrokenRule:
                _replay(self.game, lambda: list(self._steps(lane)))
                raise

    def check(self, block: Block) -> None:
        """Play the first episodes twice."""
        rows, left = _seeded(block, CHECKED_EPISODES, PROGRESS), CHECKED_STEPS
        for episode in range(CHECKED_EPISODES):
            lane = _lane(rows, episode)
            with self._explaining(lane):
                first, second = (
                    [step for _, (_, step) in zip(range(left), self._steps(lane), strict=False)] for _ in range(2)
                )
            if first != second:
                raise self._unrepeatable(episode)
            left -= len(first)


class Move(NamedTuple):
    """What a start or a step led to."""

    step: Step | None
    state: Any
    words: list[int]


class CompiledPlayer:
    def __init__(self, game: Game) -> None:
        self.game, self.program = game, Program(game)

    def play(self, block: Block, totals: Totals, record: Record, scratch: Scratch) -> int | None:
        """The steps taken, or None if the record has no room for them."""
        program, columns = self.program, self.program.columns
        width = max(WAVE_BYTES // (8 * columns * LANES), 2) * LANES
        live, fresh = (scratch(name, width * columns, np.uint64) for name in ("live lanes", "fresh lanes"))
        rows = wave.Rows(live, fresh, scratch("ended lanes", width + LANES, np.uint32), columns, program.carried)
        outcome, result = wave.play(program.begin.addresses, program.advance.addresses, block, rows, totals, record)
        if outcome == wave.FAULT_AT_START:
            self._explain(program.begin, result, fresh.reshape(-1, columns, LANES), block)
        if outcome == wave.FAULT_AT_STEP:
            self._explain(program.advance, result, live.reshape(-1, columns, LANES), block)
        if outcome == wave.NO_ROOM:
            return None
        if self.game.max_steps is None and totals.cut.any():
            raise endless(self.game.limit)
        return result

    def _in_python(self, stage: Stage, lane: np.ndarray, own: Any = None) -> Move:
        """`own` is the state that Python's last move gave."""
        rng, policy_rng = _streams(lane)
        if stage is self.program.begin:
            now, step = self.game.begin(rng), None
        else:
            now = self.program.progress(lane)
            if own is not None:
                now = now._replace(state=filled(own, map(_rounded_alike, leaves(own), leaves(now.state)), rebuilt))
            now, step = self.game.advance(now, rng, policy_rng)
        return Move(step, None if step and step.status != GOING else now.state, rng.words + policy_rng.words)

    def _as_compiled(self, stage: Stage, lane: np.ndarray) -> Move:
        step, floats = None, lane.view(np.float64).tolist()
        if stage is self.program.advance:
            step = Step(
                int(lane[STATUS]), int(lane[wave.PAIR]), floats[wave.REWARD], tuple(floats[self.program.carried :])
            )
        state = None if step and step.status != GOING else self.program.progress(lane).state
        return Move(step, state, lane[STREAMS:PROGRESS].tolist())

    def _explain(self, stage: Stage, result: int, rows: np.ndarray, block: Block) -> NoReturn:
        fault, lane = stage.fault(result)
        returned = _replay(self.game, lambda: self._in_python(stage, _lane(rows, lane)))
        raise self._refusal(f"it {fault.reason}", stage, _lane(rows, lane), block, fault.places or returned)

    def _refusal(self, what: str, stage: Stage, lane: np.ndarray, block: Block, places: Places) -> McdistError:
        when = f"at the start of episode {(block.first + int(lane[wave.EPISODE])) % block.run_length}"
        if stage is self.program.advance:
            now = self.program.progress(lane)
            when = when.replace("the start", f"step {now.length:.0f}") + f", in state {str(now.state)[:200]}"
        return UserCodeError(
            f"{self.game.simulator.title} does not do the same compiled as in Python: {what}, {when}."
            f"{show(places)}\nChange that, or give the Simulator compile=False to run it as plain Python."
        )

    def check(self, block: Block) -> None:
        """Take the first steps in both ways. Python keeps its own state, but for rounding, which must not build up."""
        left, deadline = CHECKED_STEPS, time.perf_counter() + CHECKED_SECONDS
        for episode in range(CHECKED_EPISODES):
            one = block._replace(first=block.first + episode)
            rows = _seeded(one, 1, self.program.columns)
            state = self._check_move(self.program.begin, rows, one, None)
            while left > 0 and rows[0, STATUS, 0] == GOING:
                state = self._check_move(self.program.advance, rows, one, state)
                if time.perf_counter() > deadline:
                    return
                left -= 1

    def _check_move(self, stage: Stage, rows: np.ndarray, block: Block, own: Any) -> Any:
        """Gives Python's next state."""
        before = _lane(rows, 0).copy()
        move = functools.partial(self._in_python, stage, before, own)
        try:
            plain = move()
        except Exception:
            _replay(self.game, move)
            raise
        if result := stage.run(rows, 1):
            self._explain(stage, result, rows, block)
        if difference := _difference(plain, self._as_compiled(stage, _lane(rows, 0))):
            raise self._refusal(difference, stage, before, block, _replay(self.game, move))
        return plain.state


def _rounded_alike(own: Any, compiled: Any) -> Any:
    return type(own)(compiled) if isinstance(own, float | np.floating) else own


def _difference(plain: Move, compiled: Move) -> str | None:
    compared = {"the next state": (plain.state, compiled.state)}
    if plain.step and compiled.step:
        compared = {
            "the number of the state and action": (plain.step.pair, compiled.step.pair),
            "the action's probabilities": (plain.step.chances, compiled.step.chances),
            "the reward": (plain.step.reward, compiled.step.reward),
            "terminated": (plain.step.status != GOING, compiled.step.status != GOING),
        } | compared
    for name, (ours, theirs) in compared.items():
        a, b = leaves(ours), leaves(theirs)
        if a != b and (len(a) != len(b) or not all(map(_close, a, b))):
            return f"{name} is {str(theirs)[:200]} compiled and {str(ours)[:200]} in Python"
    return None if plain.words == compiled.words else "it makes other draws, as a generator may that is read in parts"


def _close(plain: Any, compiled: Any) -> bool:
    if isinstance(compiled, float | np.floating) and isinstance(plain, int | float | np.number):
        return math.isclose(plain, compiled, rel_tol=CLOSE, abs_tol=CLOSE) or (
            math.isnan(plain) and math.isnan(compiled)
        )
    return bool(plain == compiled)
