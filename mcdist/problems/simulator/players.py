"""Plays a game's episodes, as plain Python or compiled, and holds the one to the other."""

import contextlib
import functools
import gc
import math
import pickle
import random
import sys
import time
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import numpy as np

from mcdist.errors import McdistError, UserCodeError
from mcdist.io.usercode import user_code
from mcdist.kernels.lanes import Scratch
from mcdist.policies.reader import BrokenRule
from mcdist.problems.simulator import wave
from mcdist.problems.simulator.compiler.code import LANES, LIBRARIES, PACKAGE, Places, show
from mcdist.problems.simulator.compiler.tracer import GENERATORS
from mcdist.problems.simulator.draws import Random
from mcdist.problems.simulator.game import Game, Progress, Step, rebuilt
from mcdist.problems.simulator.program import Program, Stage, filled, leaves
from mcdist.problems.simulator.wave import CUT, GOING, PAIR, PROGRESS, REWARD, STATUS, STREAMS, Block, Record, Totals
from mcdist.problems.source import endless

WAVE_BYTES = 32_000  # the live rows stay in the first cache
CHECKED_EPISODES, CHECKED_STEPS, CHECKED_SECONDS = 16, 128, 2.0
CLOSE = 1e-6  # wide enough for float32, as each step is compared from the same state
T = TypeVar("T")
Move = dict[str, Any]  # what a start or a step led to, by the words that a message has for each part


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


def _last_return(part: Callable[[], Any]) -> Places:
    """Run part of the game again, slowly, to find the line from which the user's code last returned."""
    places: Places = ()

    def note(frame: Any, event: str, _: Any) -> None:
        nonlocal places
        file = frame.f_code.co_filename
        if event == "return" and frame.f_back.f_code.co_filename.startswith(PACKAGE) and not file.startswith(PACKAGE):
            library = str(frame.f_globals.get("__name__")).split(".")[0]
            if library not in LIBRARIES and not library.startswith("namedtuple_"):
                places = ((file, frame.f_lineno),)

    previous = sys.getprofile()
    with contextlib.suppress(Exception), np.errstate(all="ignore"):
        sys.setprofile(note)
        part()
    sys.setprofile(previous)
    return places


def _in_python(game: Game, part: Callable[[], T]) -> T:
    """Run part of the game, which can be repeated. An error gets the user's line."""
    with user_code(game.simulator.title):
        try:
            return game.simulator.probe.run(part)
        except BrokenRule as error:
            raise UserCodeError(f"{error}{show(_last_return(part))}") from None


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

    def _episode(self, lane: np.ndarray, most: float = math.inf) -> tuple[Progress, list[Step]]:
        def play() -> tuple[Progress, list[Step]]:
            rng, policy_rng = _streams(lane)
            now, steps, status = self.game.begin(rng), [], GOING
            while status == GOING and now.length < most:
                now, step = self.game.advance(now, rng, policy_rng)
                steps.append(step)
                status = step.status
            return now, steps

        return _in_python(self.game, play)

    def play(self, block: Block, totals: Totals, record: Record, scratch: Scratch) -> int | None:
        """The steps taken, or None if the record has no room for them."""
        generators, count, taken = _other_generators(self.game), len(totals.cut), 0
        rows = _seeded(block, count, PROGRESS)
        for episode in range(count):
            now, steps = self._episode(_lane(rows, episode))
            totals.cut[episode], totals.sums[:, episode] = steps[-1].status == CUT, (now.length, now.gain, *now.weights)
            if totals.cut[episode] and self.game.max_steps is None:
                raise endless(self.game.limit)
            own, taken = slice(taken, taken + len(steps)), taken + len(steps)
            if 0 < record.room < taken:
                return None
            if record.room:
                _, record.pair[own], record.reward[own], chances = zip(*steps, strict=True)
                record.episode[own], record.chances[:, own] = episode, np.transpose(chances)
        if _other_generators(self.game) != generators:  # which another thread may have used
            self.check(block, count, math.inf)
        return taken

    def check(self, block: Block, episodes: int = CHECKED_EPISODES, steps: float = CHECKED_STEPS) -> None:
        """Play the first episodes twice."""
        rows = _seeded(block, episodes, PROGRESS)
        for episode in range(episodes):
            first, second = (self._episode(_lane(rows, episode), steps)[1] for _ in range(2))
            if first != second:
                raise McdistError(
                    f"{self.game.simulator.title} played episode {(block.first + episode) % block.run_length} in two "
                    "ways from one seed, so no run could be repeated. It must draw only from rng, not from random or "
                    "np.random, and remember only the state."
                )
            steps -= len(first)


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

    def _plain_move(self, stage: Stage, lane: np.ndarray, own: Any = None) -> Move:
        """`own` is the state that Python's last move gave."""
        rng, policy_rng = _streams(lane)
        if stage is self.program.begin:
            now, step = self.game.begin(rng), None
        else:
            now = self.program.progress(lane)
            if own is not None:
                now = now._replace(state=filled(own, map(_rounded_alike, leaves(own), leaves(now.state)), rebuilt))
            now, step = self.game.advance(now, rng, policy_rng)
        return _move(step, now.state, rng.words + policy_rng.words)

    def _compiled_move(self, stage: Stage, lane: np.ndarray) -> Move:
        floats = lane.view(np.float64).tolist()
        step = Step(int(lane[STATUS]), int(lane[PAIR]), floats[REWARD], tuple(floats[self.program.carried :]))
        state = self.program.progress(lane).state if step.status == GOING else None
        return _move(None if stage is self.program.begin else step, state, lane[STREAMS:PROGRESS].tolist())

    def _explain(self, stage: Stage, result: int, rows: np.ndarray, block: Block) -> NoReturn:
        fault, lane = stage.fault(result)
        move = functools.partial(self._plain_move, stage, _lane(rows, lane))
        with np.errstate(all="ignore"):
            _in_python(self.game, move)  # which shows Python's own error, if it has one
        raise self._refusal(f"it {fault.reason}", stage, _lane(rows, lane), block, fault.places or _last_return(move))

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
        move = functools.partial(self._plain_move, stage, before, own)
        plain = _in_python(self.game, move)
        if result := stage.run(rows, 1):
            self._explain(stage, result, rows, block)
        if difference := _difference(plain, self._compiled_move(stage, _lane(rows, 0))):
            raise self._refusal(difference, stage, before, block, _last_return(move))
        return plain["the next state"]


def _rounded_alike(own: Any, compiled: Any) -> Any:
    return type(own)(compiled) if isinstance(own, float | np.floating) else own


def _move(step: Step | None, state: Any, words: list[int]) -> Move:
    if step is None:
        return {"the next state": state, "draws": words}
    return {
        "the number of the state and action": step.pair,
        "the action's probabilities": step.chances,
        "the reward": step.reward,
        "terminated": step.status != GOING,
    } | _move(None, state if step.status == GOING else None, words)


def _difference(plain: Move, compiled: Move) -> str | None:
    for name in plain:
        a, b = leaves(plain[name]), leaves(compiled[name])
        if a != b and name == "draws":
            return "it makes other draws, as a generator may that is read in parts"
        if a != b and (len(a) != len(b) or not all(map(_close, a, b))):
            return f"{name} is {str(compiled[name])[:200]} compiled and {str(plain[name])[:200]} in Python"
    return None


def _close(plain: Any, compiled: Any) -> bool:
    if isinstance(compiled, float | np.floating) and isinstance(plain, int | float | np.number):
        return bool(np.isclose(plain, compiled, CLOSE, CLOSE, equal_nan=True))
    return bool(plain == compiled)
